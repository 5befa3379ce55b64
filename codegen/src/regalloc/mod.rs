//! Register allocation.
//!
//! The input is SSA with operand constraints, and the output is a location for each operand, the
//! moves between them, the spill slots and the stack maps. Each phase is one pass:
//!
//! | phase | finds |
//! | --- | --- |
//! | [`flow`] | predecessors and loops |
//! | [`liveness`] | the values that are live into each block |
//! | [`foresight`] | last uses, next uses, hints and the pressure in loops |
//! | [`walk`] | the registers, and the moves that they call for |
//! | [`slots`] | where each value is stored, and which values share a slot |
//! | [`roots`], [`ranges`] | stack maps and debug locations |
//!
//! [`check`] proves a result right, and shares nothing with these.

mod check;
mod flow;
mod foresight;
mod input;
mod liveness;
mod output;
mod ranges;
mod replay;
mod roots;
mod slots;
mod state;
mod walk;

use core::iter;

pub use check::{CheckError, check};
pub use input::{
    Block, Constraint, Edge, Function, Inst, Kind, Operand, Origin, Role, Safepoint, Span, VReg,
    ValueInfo,
};
pub use output::{Allocation, Location, Move, Pair, Slot, SlotInfo, StackMap, ValueRange};

use crate::mem::{Arena, Fallible, OutOfMemory};
use crate::x64::Reg;
use replay::Replay;
use slots::Slots;
use state::State;
use walk::{Analyses, Walk};

/// The position of a use or a call that never comes.
const NEVER: u32 = (1 << 30) - 1;

/// Allocates `function`, and reports where the `watched` values are, which changes nothing else.
/// Only the result stays in `out`.
#[inline(never)]
pub fn allocate<'o>(
    function: &Function<'_>,
    watched: &[VReg],
    out: &'o Arena<'o>,
) -> Fallible<Allocation<'o>> {
    if function.insts.len() + function.edges.len() >= NEVER as usize {
        return Err(OutOfMemory);
    }
    let arena = &Arena::new(out.memory());
    let mut state = State::new(function, arena)?;
    watched.iter().for_each(|&value| state[value].is_followed = true);
    let analyses = Analyses::new(function, &mut state, arena)?;
    let (liveness, is_tracing) = (&analyses.liveness, !watched.is_empty());
    let locations = out.slice(function.operands.len(), Location::Reg(Reg::RAX))?;
    let (mut state, mut plan) =
        Walk::run(function, &analyses, state, is_tracing, locations, arena)?;

    slots::choose_stores(function, liveness, &plan, &mut state);
    let (slots, slot_infos) = Slots::assign(function, liveness, &plan, arena, out)?;
    for &operand in plan.in_slots.iter() {
        locations[operand as usize] = slots.resolve(locations[operand as usize]);
    }
    let (moves, groups) = slots::collect_moves(function, liveness, &mut plan, &state, &slots, out)?;
    let replay = || Replay::new(function, liveness, &analyses.sight.events, arena);
    let maps = roots::stack_maps(replay()?, &plan.safepoints, &mut state, &slots, arena, out)?;
    let ranges = match watched {
        [] => &[],
        _ => ranges::value_ranges(replay()?, watched, &plan.trace, &mut state, &slots, arena, out)?,
    };
    let (used, edge_count) = (plan.used, function.edges.len());
    Ok(Allocation { locations, slots: slot_infos, maps, ranges, used, moves, groups, edge_count })
}

/// The positions of the set bits of `words`, in ascending order.
fn ones(words: &[u32]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(i, &word)| {
        iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
            .take_while(|&word| word != 0)
            .map(move |word| i * 32 + word.trailing_zeros() as usize)
    })
}

/// Turns the sizes of groups into their ends, for a counting sort, and gives the total.
fn accumulate(counts: &mut [u32]) -> usize {
    let mut total = 0;
    for count in counts {
        total += *count;
        *count = total;
    }
    total as usize
}

#[cfg(test)]
mod tests;
