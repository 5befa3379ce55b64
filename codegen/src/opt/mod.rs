//! The opt tier's passes over the IR.
//!
//! None of them changes the order of stores, calls and faults, and none moves a conversion between a
//! reference and an integer across a safepoint, or across a place where a poll may yet be put.

mod blocks;
mod dce;
pub(crate) mod evaluate;
mod fold;
mod memory;
mod number;
mod params;

pub(crate) use blocks::clear_unreachable;
pub(crate) use dce::remove_dead_code;
pub(crate) use params::merge_equal_params;

use crate::analysis::{Cfg, Flow};
use crate::ir::Function;
use crate::mem::{Arena, Fallible};

/// How often the function is simplified again because a branch went away.
const ROUNDS: usize = 3;

/// Folds constants and identities, numbers values, and removes what that leaves unused.
#[inline(never)]
pub(crate) fn simplify(f: &mut Function<'_>, arena: &mut Arena<'_>) -> Fallible {
    for _ in 0..ROUNDS {
        let flow = Flow::new(f, arena)?;
        let mut scratch = Arena::new(f.memory());
        clear_unreachable(f, &flow.cfg);
        params::remove_needless_params(f, &flow.cfg, &scratch)?;
        scratch.reset();
        let cut_edges = number::number_values(f, &flow, &scratch)?;
        scratch.reset();
        if !cut_edges {
            if merge_equal_params(f, &flow.cfg, &|_, _| true, &scratch)? {
                f.resolve_aliases();
            }
            return sweep(f, &flow.cfg, &mut scratch);
        }
        arena.reset();
    }
    clean_up(f, arena)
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
