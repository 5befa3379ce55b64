//! Register allocation.
//!
//! Needs SSA with operand constraints, and the machine's registers as a [`RegisterFile`]. Guarantees a
//! location for each operand that meets its constraint, the moves between them, the spill slots, and
//! stack maps that list exactly the live references.
//!
//! ```text
//! a: ref = ...          rbx = ...
//! x: f64 = ...          xmm0 = ...; slot0 = move xmm0
//! call            =>    call                             roots: rbx
//! use a, x              xmm0 = move slot0; use rbx, xmm0
//! ```
//!
//! Each phase is one pass:
//!
//! | phase | finds |
//! | --- | --- |
//! | [`flow`] | predecessors and loops |
//! | [`liveness`] | the values that are live into each block |
//! | [`next_use`] | last uses, next uses, hints and the pressure in loops |
//! | [`walk`] | the registers, and the moves that they call for |
//! | [`slots`] | which values share a slot |
//! | [`moves`] | where each value is stored |
//! | [`roots`], [`watched`] | stack maps and debug locations |
//!
//! [`check`] proves a result right, and shares nothing with these.

mod check;
mod flow;
mod input;
mod liveness;
mod moves;
mod next_use;
mod output;
mod replay;
mod roots;
mod slots;
mod state;
mod walk;
mod watched;

pub use check::{AllocFlaw, check};
pub use input::{
    Constraint, IxRange, RegisterFile, Role, SafepointKind, VBlock, VEdge, VFunction, VInst,
    VOperand, VOrigin, VReg, VType, ValueInfo,
};
pub use output::{
    Allocation, Assigned, DerivedPair, LiveRoots, Move, RootSlots, SlotInfo, SpillSlot, ValueRange,
};

use stillpoint_mem::{Arena, Fallible, Groups, OutOfMemory, Vec};

use crate::register::{Reg, RegSet};

use liveness::Liveness;
use replay::Replay;
use slots::SlotMap;
use state::RegState;
use walk::{Decisions, Walk};

/// The position of a use or a call that never comes.
const NEVER: u32 = (1 << 30) - 1;

/// Allocates `function`, and reports where the `watched` values are, which changes nothing else.
/// Only the result stays in `out`.
#[inline(never)]
pub fn allocate<'o>(
    function: &VFunction<'_>,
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
    let mut plan = Decisions::new(out.memory());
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
    function: &VFunction<'_>,
    watched: &[VReg],
    plan: &mut Decisions<'_>,
    allocation: &mut Allocation<'o>,
    out: &'o Arena<'o>,
) -> Fallible {
    let arena = &Arena::new(out.memory());
    let mut liveness = Liveness::new(function, arena)?;
    let mut state = RegState::new(function, arena)?;
    watched.iter().for_each(|&value| state[value].is_followed = true);
    let locations = out.slice(function.operands.len(), Assigned::Reg(Reg::from_index(0)))?;
    state = Walk::run(&liveness, state, !watched.is_empty(), locations, plan)?;
    liveness.exposed = Vec::new(out.memory());

    moves::choose_stores(&liveness, plan, &mut state);
    let slots;
    (slots, allocation.slots) = SlotMap::assign(&liveness, plan, arena, out)?;
    for &operand in plan.in_slots.iter() {
        locations[operand as usize] = slots.resolve(locations[operand as usize]);
    }
    (allocation.locations, allocation.used) = (locations, plan.used);
    let replay = || Replay::new(&liveness, &plan.events, arena);
    if !plan.safepoints.is_empty() {
        roots::stack_maps(replay()?, &plan.safepoints, &mut state, &slots, allocation, arena, out)?;
    }
    if !watched.is_empty() {
        allocation.ranges =
            watched::value_ranges(replay()?, watched, &plan.trace, &mut state, &slots, arena, out)?;
    }
    moves::complete(&liveness, plan, &state, &slots)
}

#[cfg(test)]
mod tests;
