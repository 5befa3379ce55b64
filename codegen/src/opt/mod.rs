//! The opt tier's passes over the IR. `compile::passes` has their order.
//!
//! Each takes valid IR and leaves valid IR. None changes the order of stores, calls and faults, and
//! none moves a conversion between a reference and an integer across a safepoint, or across a place
//! where a poll may yet be put.
//!
//! `simplify` is made of smaller steps: `params` and congruence, then `number` with the rules of `fold`,
//! then dead-code elimination and `blocks`. `branches` is `switches` and then `selects`.

mod blocks;
mod checks;
mod division;
mod duplicate;
mod escape;
pub(crate) mod evaluate;
mod exit_checks;
mod expand;
mod fold;
mod hoist;
mod invariant_tests;
mod memory;
mod narrow;
mod number;
mod params;
mod ranges;
mod selects;
mod speculate;
mod stride;
mod strips;
mod switches;
mod thread;

pub(crate) use checks::merge_checks;
pub(crate) use escape::replace_objects;
pub(crate) use exit_checks::merge_exit_checks;
pub(crate) use expand::expand_checks;
pub(crate) use hoist::hoist_invariants;
pub(crate) use invariant_tests::{peel_loops, unswitch_loops};
pub(crate) use narrow::narrow;
pub(crate) use stride::stride_loops;
pub(crate) use strips::cut_into_strips;
pub(crate) use thread::thread_jumps;

use stillpoint_mem::{Arena, Fallible};

use crate::analysis::{Flow, SharedFlow, Unit};
use crate::cleanup::{clear_unreachable, merge_equal_params, remove_dead_code};
use crate::ir::{Cfg, Function, Node};

/// How often the function is simplified again because a branch went away.
const ROUNDS: usize = 3;
/// What the loss of one branch brings to light is worth another look at this many instructions.
const INSTRUCTIONS_PER_CUT: usize = 64;

/// What simplification goes by.
#[derive(Clone, Copy)]
pub(crate) enum Knowledge {
    /// Each instruction and the few that feed it.
    Local,
    /// Also the intervals of values and, if `trust_tests`, the branches and guards on the way. No
    /// load is moved after this, since it may remove what made one speculatable.
    Ranges { trust_tests: bool },
}

/// Folds constants and identities, numbers values, and removes what that leaves unused.
#[inline(never)]
pub(crate) fn simplify(
    f: &mut Function<'_>,
    knowledge: Knowledge,
    flow: &SharedFlow<'_>,
    arena: &mut Arena<'_>,
) -> Fallible {
    let mut cuts = simplify_once(f, knowledge, flow.get(f)?, arena)?;
    for _ in 1..ROUNDS {
        let pays = f.speculates() || cuts * INSTRUCTIONS_PER_CUT >= f.instruction_count();
        if cuts != 0 && pays {
            let newer = Arena::new(f.memory());
            cuts = simplify_once(f, Knowledge::Local, &Flow::new(f, &newer)?, arena)?;
        }
    }
    if cuts == 0 { Ok(()) } else { clean_up(f, arena) }
}

/// Gives the number of branches that went away. If there are any, it has left the cleaning up undone.
fn simplify_once(
    f: &mut Function<'_>,
    knowledge: Knowledge,
    flow: &Flow<'_>,
    arena: &mut Arena<'_>,
) -> Fallible<usize> {
    arena.reset();
    clear_unreachable(f, &flow.cfg);
    if matches!(knowledge, Knowledge::Local) {
        params::remove_needless_params(f, flow, arena)?;
        merge_equal_params(f, &flow.cfg, &|_, _| true, arena)?;
        arena.reset();
    }
    let cuts = number::number_values(f, flow, knowledge, arena)?;
    if cuts == 0 {
        sweep(f, &flow.cfg, arena)?;
    }
    Ok(cuts)
}

/// Simplifies again, knowing the ranges of values, if there is something that they can remove.
pub(crate) fn apply_ranges(Unit { f, flow, arena, .. }: Unit, trust_tests: bool) -> Fallible {
    let has = f.contents;
    let has_work = has.guards || has.bounds || has.divisions || has.truncations || f.speculates();
    if !(has_work || trust_tests && ranges::repeats_a_test(f, flow.get(f)?, arena)?) {
        return Ok(());
    }
    simplify(f, Knowledge::Ranges { trust_tests }, flow, arena)
}

/// Turns branches into the switches and selects that they spell out.
#[inline(never)]
pub(crate) fn convert_branches(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    let cfg = flow.cfg(f)?;
    if switches::recover_switches(f, cfg, arena)? {
        selects::make_selects(f, &Cfg::new(f, arena)?, arena)?;
        return clean_up(f, arena);
    }
    // Selects leave at most a condition dead, and no block cut off, and the blocks that remain keep their order.
    if selects::make_selects(f, cfg, arena)? {
        blocks::straighten(f, cfg.rpo(), arena)?;
        f.resolve_aliases();
    }
    Ok(())
}

/// Leaves no load speculatable.
fn pin_loads(f: &mut Function<'_>) {
    for inst in f.values() {
        if let Node::Load { access, addr, offset } = f[inst] {
            f.set(inst, Node::Load { access: access.pinned(), addr, offset });
        }
    }
}

/// Removes dead code and needless blocks after a pass that may have left some.
fn clean_up(f: &mut Function<'_>, arena: &mut Arena<'_>) -> Fallible {
    arena.reset();
    let cfg = Cfg::new(f, arena)?;
    clear_unreachable(f, &cfg);
    sweep(f, &cfg, &mut Arena::new(f.memory()))
}

fn sweep(f: &mut Function<'_>, cfg: &Cfg<'_>, scratch: &mut Arena<'_>) -> Fallible {
    scratch.reset();
    remove_dead_code(f, cfg, scratch)?;
    scratch.reset();
    join_blocks(f, cfg, scratch)
}

/// Removes the needless blocks.
fn join_blocks(f: &mut Function<'_>, cfg: &Cfg<'_>, arena: &Arena<'_>) -> Fallible {
    if blocks::straighten(f, cfg.rpo(), arena)? {
        f.resolve_aliases();
    }
    Ok(())
}

#[cfg(test)]
mod tests;
