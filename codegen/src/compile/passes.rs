//! The pass table.
//!
//! ```text
//! the module:     verify, inline
//! each function:  IR_PASSES, then  select, MACHINE_PASSES, emit  on the opt tier
//!                                  emit                          on the fast tier
//! ```

use stillpoint_mem::{Arena, Fallible};

use super::{Options, Tier, Verify};
use crate::analysis::SharedFlow;
use crate::ir::{Function, Module};
use crate::opt::Knowledge;
use crate::x64::{Target, mir};
use crate::{Error, gc, opt};

#[rustfmt::skip]
pub(super) const IR_PASSES: &[IrPass] = &[
    opt_only("narrow",      |u| Ok(opt::narrow(u.f, u.flow, u.arena)?)),
    opt_only("simplify",    |u| Ok(opt::simplify(u.f, Knowledge::Local, u.flow, u.arena)?)),
    opt_only("branches",    |u| Ok(opt::convert_branches(u.f, u.flow, u.arena)?)),
    opt_only("hoist",       |u| Ok(opt::hoist_invariants(u.f, u.flow, u.arena)?)),
    opt_only("ranges",      |u| Ok(opt::apply_ranges(u.f, u.target, u.flow, u.arena)?)),
    opt_only("stride",      |u| Ok(opt::stride_loops(u.f, u.module, u.flow, u.arena)?)),
    opt_only("checks",      |u| Ok(opt::merge_checks(u.f, u.arena)?)),
    opt_only("expand",      |u| Ok(opt::expand_checks(u.f, u.arena)?)),
    both("place-polls",     |u| Ok(gc::place_polls(u.f, u.module, u.flow, u.arena)?)),
    both("inline-polls",    |u| Ok(gc::inline_polls(u.f, u.module)?)),
    both("statepoints",     |u| gc::resolve_statepoints(u.f, u.module, u.flow, u.arena)),
];

pub(super) const MACHINE_PASSES: &[MachinePass] = &[
    MachinePass {
        name: "allocate",
        run: |code, options| mir::allocate(code, options.verify == Verify::EachPass),
    },
    MachinePass {
        name: "merge-tails",
        run: |code, options| if options.merge_tails { mir::merge_tails(code) } else { Ok(()) },
    },
    MachinePass {
        name: "schedule",
        run: |code, options| if options.schedule { mir::schedule(code) } else { Ok(()) },
    },
    MachinePass { name: "lay-out", run: |code, _| mir::lay_out(code) },
];

/// What a pass over the IR works with.
pub(super) struct Unit<'u, 'f, 'm, 's, 'a> {
    pub f: &'u mut Function<'f>,
    pub module: &'u Module<'m>,
    pub target: &'u Target,
    pub flow: &'u SharedFlow<'s>,
    /// Empty, and the pass's to use.
    pub arena: &'u mut Arena<'a>,
}

type Run = fn(Unit<'_, '_, '_, '_, '_>) -> Result<(), Error>;

pub(super) struct IrPass {
    pub name: &'static str,
    pub run: Run,
    on_fast_tier: bool,
}

impl IrPass {
    pub fn runs_on(&self, tier: Tier) -> bool {
        self.on_fast_tier || tier == Tier::Opt
    }
}

const fn opt_only(name: &'static str, run: Run) -> IrPass {
    IrPass { name, run, on_fast_tier: false }
}

const fn both(name: &'static str, run: Run) -> IrPass {
    IrPass { name, run, on_fast_tier: true }
}

pub(super) struct MachinePass {
    pub name: &'static str,
    pub run: fn(&mut mir::Code<'_>, &Options) -> Fallible,
}
