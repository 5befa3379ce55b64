//! The pass tables.
//!
//! ```text
//! the module:     verify, inline
//! each function:  OPTIMISATIONS, GC_PASSES, select, MACHINE_PASSES, emit    on the opt tier
//!                                GC_PASSES,                         emit    on the fast tier
//! ```

use stillpoint_mem::{Arena, Fallible};

use crate::analysis::SharedFlow;
use crate::ir::{Function, Module};
use crate::x64::Target;
use crate::{Error, Options, Tier, Verify, gc, inline};
#[cfg(feature = "opt")]
use crate::{opt, opt::Knowledge, x64::mir};

#[cfg(feature = "opt")]
#[rustfmt::skip]
const OPTIMISATIONS: &[IrPass] = &[
    ("narrow",         |u| Ok(opt::narrow(u.f, u.flow, u.arena)?)),
    ("simplify",       |u| Ok(opt::simplify(u.f, Knowledge::Local, u.flow, u.arena)?)),
    ("branches",       |u| Ok(opt::convert_branches(u.f, u.flow, u.arena)?)),
    ("hoist",          |u| Ok(opt::hoist_invariants(u.f, u.flow, u.arena)?)),
    ("ranges",         |u| Ok(opt::apply_ranges(u.f, !u.target.index_masking, u.flow, u.arena)?)),
    ("stride",         |u| Ok(opt::stride_loops(u.f, u.module, u.flow, u.arena)?)),
    ("checks",         |u| Ok(opt::merge_checks(u.f, u.arena)?)),
    ("expand",         |u| Ok(opt::expand_checks(u.f, u.arena)?)),
];
#[cfg(not(feature = "opt"))]
const OPTIMISATIONS: &[IrPass] = &[];

#[rustfmt::skip]
const GC_PASSES: &[IrPass] = &[
    ("place-polls",    |u| Ok(gc::place_polls(u.f, u.module, u.flow, u.arena)?)),
    ("inline-polls",   |u| Ok(inline::inline_polls(u.f, u.module)?)),
    ("statepoints",    |u| gc::resolve_statepoints(u.f, u.module, u.flow, u.arena)),
];

#[cfg(feature = "opt")]
#[rustfmt::skip]
pub(super) const MACHINE_PASSES: &[MachinePass] = &[
    ("allocate",       |code, o| mir::allocate(code, o.verify == Verify::EachPass)),
    ("merge-tails",    |code, o| if o.merge_tails { mir::merge_tails(code) } else { Ok(()) }),
    ("schedule",       |code, o| if o.schedule { mir::schedule(code) } else { Ok(()) }),
    ("lay-out",        |code, _| mir::lay_out(code)),
];

/// The passes over the IR that `tier` runs.
pub(super) fn ir_passes(tier: Tier) -> impl Iterator<Item = &'static IrPass> {
    if tier == Tier::Opt { OPTIMISATIONS } else { &[] }.iter().chain(GC_PASSES)
}

/// What a pass over the IR works with.
pub(super) struct Unit<'u, 'f, 'm, 's, 'a> {
    pub f: &'u mut Function<'f>,
    pub module: &'u Module<'m>,
    pub target: &'u Target,
    pub flow: &'u SharedFlow<'s>,
    /// Empty, and the pass's to use.
    pub arena: &'u mut Arena<'a>,
}

type IrPass = (&'static str, fn(Unit<'_, '_, '_, '_, '_>) -> Result<(), Error>);
#[cfg(feature = "opt")]
type MachinePass = (&'static str, fn(&mut mir::MFunction<'_>, &Options) -> Fallible);
