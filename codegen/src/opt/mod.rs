//! The opt tier's passes over the IR.
//!
//! None of them changes the order of stores, calls and faults, and none moves a conversion between a
//! reference and an integer across a safepoint, or across a place where a poll may yet be put.

mod blocks;
mod checks;
mod dce;
mod division;
pub(crate) mod evaluate;
mod fold;
mod hoist;
mod memory;
mod narrow;
mod number;
mod params;
mod ranges;
mod selects;
mod speculate;
mod stride;
mod switches;

pub(crate) use blocks::clear_unreachable;
pub(crate) use checks::merge_checks;
pub(crate) use dce::remove_dead_code;
pub(crate) use hoist::hoist_invariants;
pub(crate) use narrow::narrow;
pub(crate) use params::merge_equal_params;
pub(crate) use stride::stride_loops;

use crate::Target;
use crate::analysis::{Cfg, Flow};
use crate::ir::Function;
use crate::mem::{Arena, Fallible};

/// How often the function is simplified again because a branch went away.
const ROUNDS: usize = 3;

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
    mut knowledge: Knowledge,
    arena: &mut Arena<'_>,
) -> Fallible {
    for _ in 0..ROUNDS {
        let flow = Flow::new(f, arena)?;
        let mut scratch = Arena::new(f.memory());
        clear_unreachable(f, &flow.cfg);
        if matches!(knowledge, Knowledge::Local) {
            params::remove_needless_params(f, &flow.cfg, &scratch)?;
            merge_equal_params(f, &flow.cfg, &|_, _| true, &scratch)?;
            scratch.reset();
        }
        let cut_edges = number::number_values(f, &flow, knowledge, &scratch)?;
        knowledge = Knowledge::Local;
        scratch.reset();
        if !cut_edges {
            return sweep(f, &flow.cfg, &mut scratch);
        }
        arena.reset();
    }
    clean_up(f, arena)
}

/// Simplifies again, knowing the ranges of values, if there is something that they can remove.
pub(crate) fn apply_ranges(
    f: &mut Function<'_>,
    target: &Target,
    arena: &mut Arena<'_>,
) -> Fallible {
    if !(f.contents.guards || f.contents.divisions || f.contents.truncations) {
        return Ok(());
    }
    simplify(f, Knowledge::Ranges { trust_tests: !target.index_masking }, arena)
}

/// Turns branches into the switches and selects that they spell out.
#[inline(never)]
pub(crate) fn convert_branches(f: &mut Function<'_>, arena: &mut Arena<'_>) -> Fallible {
    let mut cfg = Cfg::new(f, arena)?;
    let made_switches = switches::recover_switches(f, &cfg, arena)?;
    if made_switches {
        cfg = Cfg::new(f, arena)?;
    }
    if selects::make_selects(f, &cfg)? || made_switches { clean_up(f, arena) } else { Ok(()) }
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
    blocks::straighten(f, cfg, scratch)
}
