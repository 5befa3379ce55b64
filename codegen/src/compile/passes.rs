//! The pass tables.
//!
//! ```text
//! the module:     verify, inline
//! each function:  OPTIMISATIONS, GC_PASSES, select, MACHINE_PASSES, emit    on the opt tier
//!                                GC_PASSES,                         emit    on the fast tier
//! ```

use stillpoint_mem::Fallible;

use crate::analysis::Unit;
use crate::x64::Target;
use crate::{Error, Options, Tier, Verify, gc, inline};
#[cfg(feature = "opt")]
use crate::{opt, opt::Knowledge, x64::mir};

#[cfg(feature = "opt")]
#[rustfmt::skip]
const OPTIMISATIONS: &[IrPass] = &[
    ("narrow",         |u, _| Ok(opt::narrow(u)?)),
    ("simplify",       |u, _| Ok(opt::simplify(u.f, Knowledge::Local, u.flow, u.arena)?)),
    ("thread",         |u, _| Ok(opt::thread_jumps(u)?)),
    ("escape",         |u, _| Ok(opt::replace_objects(u)?)),
    ("branches",       |u, _| Ok(opt::convert_branches(u)?)),
    ("hoist",          |u, _| Ok(opt::hoist_invariants(u)?)),
    ("unswitch",       |u, _| Ok(opt::unswitch_loops(u)?)),
    ("peel",           |u, _| Ok(opt::peel_loops(u)?)),
    ("ranges",         |u, target| Ok(opt::apply_ranges(u, !target.index_masking)?)),
    ("stride",         |u, _| Ok(opt::stride_loops(u)?)),
    ("exit-checks",    |u, _| Ok(opt::merge_exit_checks(u)?)),
    ("checks",         |u, _| Ok(opt::merge_checks(u)?)),
    ("expand",         |u, _| Ok(opt::expand_checks(u)?)),
    ("strips",         |u, _| Ok(opt::cut_into_strips(u)?)),
];
#[cfg(not(feature = "opt"))]
const OPTIMISATIONS: &[IrPass] = &[];

const PLACE_POLLS: IrPass = ("place-polls", |u, _| Ok(gc::place_polls(u)?));
const INLINE_POLLS: IrPass = ("inline-polls", |u, _| Ok(inline::inline_polls(u.f, u.module)?));
const STATEPOINTS: IrPass = ("statepoints", |u, _| gc::resolve_statepoints(u));

pub(super) const GC_PASSES: &[IrPass] = &[PLACE_POLLS, INLINE_POLLS, STATEPOINTS];

/// The same for [`Compiler::compile_lean`](super::Compiler::compile_lean), which inlines no polls.
pub(super) const LEAN_GC_PASSES: &[IrPass] = &[PLACE_POLLS, STATEPOINTS];

/// The same on the fast tier, where no pass has moved a derived reference across a safepoint.
pub(super) const LEAN_FAST_GC_PASSES: &[IrPass] =
    &[PLACE_POLLS, (STATEPOINTS.0, |u, _| gc::mark_offsets(u))];

#[cfg(feature = "opt")]
#[rustfmt::skip]
pub(super) const MACHINE_PASSES: &[MachinePass] = &[
    ("allocate",       |code, o| mir::allocate(code, o.verify == Verify::EachPass)),
    ("merge-tails",    |code, o| if o.merge_tails { mir::merge_tails(code) } else { Ok(()) }),
    ("schedule",       |code, o| if o.schedule { mir::schedule(code) } else { Ok(()) }),
    ("unroll",         |code, _| mir::unroll(code)),
    ("lay-out",        |code, _| mir::lay_out(code)),
];

/// The passes over the IR that `tier` runs, which end with `gc_passes`.
pub(super) fn ir_passes(tier: Tier, gc_passes: &[IrPass]) -> impl Iterator<Item = &IrPass> {
    if tier == Tier::Opt { OPTIMISATIONS } else { &[] }.iter().chain(gc_passes)
}

pub(super) type IrPass = (&'static str, fn(Unit, &Target) -> Result<(), Error>);
#[cfg(feature = "opt")]
type MachinePass = (&'static str, fn(&mut mir::MFunction<'_>, &Options) -> Fallible);
