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
//! | [`slots`] | which values share a slot |
//! | [`moves`] | where each value is stored |
//! | [`roots`], [`ranges`] | stack maps and debug locations |
//!
//! [`check`] proves a result right, and shares nothing with these.

mod check;
mod flow;
mod foresight;
mod input;
mod liveness;
mod moves;
mod output;
mod ranges;
mod replay;
mod roots;
mod slots;
mod state;
mod walk;

pub use check::{CheckError, check};
pub use input::{
    Block, Constraint, Edge, Function, Inst, Kind, Operand, Origin, RegisterFile, Role, Safepoint,
    Span, VReg, ValueInfo,
};
pub use output::{
    Allocation, Location, Move, Pair, RootSlots, Slot, SlotInfo, StackMap, ValueRange,
};

use stillpoint_mem::{Arena, Fallible, Groups, OutOfMemory, Vec};

use crate::register::{Reg, RegSet};
use flow::Flow;
use liveness::Liveness;
use replay::Replay;
use slots::Slots;
use state::State;
use walk::{Plan, Walk};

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
    let points = function.edges.len() + function.insts.len();
    if points >= NEVER as usize {
        return Err(OutOfMemory);
    }
    let mut allocation = Allocation {
        locations: &[],
        slots: &[],
        maps: &[],
        intervals: &[],
        moments: 0,
        ranges: &[],
        used: RegSet::EMPTY,
        moves: Groups::from_pairs(0, &[], out)?,
        edge_count: function.edges.len(),
    };
    let mut plan = Plan::new(out.memory());
    decide(function, watched, &mut plan, &mut allocation, out)?;
    // Values that came to share a slot need no move between them.
    plan.moves.retain(|(_, copy)| copy.from != copy.to);
    allocation.moves = Groups::from_pairs(points, &plan.moves, out)?;
    Ok(allocation)
}

/// Fills in all of `allocation` but the moves, which it leaves unsorted in `plan`. The tables about
/// values are freed before those are sorted, which keeps the peak of memory down.
#[inline(never)]
fn decide<'o>(
    function: &Function<'_>,
    watched: &[VReg],
    plan: &mut Plan<'_>,
    allocation: &mut Allocation<'o>,
    out: &'o Arena<'o>,
) -> Fallible {
    let arena = &Arena::new(out.memory());
    let flow = Flow::new(function, arena)?;
    let mut liveness = Liveness::new(function, &flow, arena)?;
    let mut state = State::new(function, arena)?;
    watched.iter().for_each(|&value| state[value].is_followed = true);
    let locations = out.slice(function.operands.len(), Location::Reg(Reg::from_index(0)))?;
    state = Walk::run(function, &flow, &liveness, state, !watched.is_empty(), locations, plan)?;
    liveness.imports = Vec::new(out.memory());

    moves::choose_stores(function, &liveness, plan, &mut state);
    let slots;
    (slots, allocation.slots) = Slots::assign(function, &liveness, plan, arena, out)?;
    for &operand in plan.in_slots.iter() {
        locations[operand as usize] = slots.resolve(locations[operand as usize]);
    }
    (allocation.locations, allocation.used) = (locations, plan.used);
    let replay = || Replay::new(function, &liveness, &plan.events, arena);
    if !plan.safepoints.is_empty() {
        roots::stack_maps(replay()?, &plan.safepoints, &mut state, &slots, allocation, arena, out)?;
    }
    if !watched.is_empty() {
        allocation.ranges =
            ranges::value_ranges(replay()?, watched, &plan.trace, &mut state, &slots, arena, out)?;
    }
    moves::complete(function, &liveness, plan, &state, &slots)
}

#[cfg(test)]
mod tests;
