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
    Allocation, Assigned, DerivedPair, LiveRoots, Move, Moves, RootSlots, SlotInfo, SpillSlot,
    ValueRange,
};

use stillpoint_mem::{Arena, Fallible, OutOfMemory, Vec};

use liveness::Liveness;
use replay::Replay;
use state::RegState;
use walk::{Decisions, Walk};

/// The position of a use or a call that never comes.
const NEVER: u32 = (1 << 30) - 1;

/// Allocates `function`, and reports where the `watched` values are, which changes nothing else.
/// Only the result stays in `out`.
///
/// It declines a function in which so many references live through so many blocks that their
/// [liveness](Liveness::new) would not take linear time.
#[inline(never)]
pub fn allocate<'o>(
    function: &VFunction<'_>,
    watched: &[VReg],
    out: &'o Arena<'o>,
) -> Fallible<Option<&'o Allocation<'o>>> {
    if function.edges.len() + function.insts.len() >= NEVER as usize {
        return Err(OutOfMemory);
    }
    let allocation = &mut out.slice(1, Allocation::EMPTY)?[0];
    let mut plan = Decisions::new(out.memory());
    if !decide(function, watched, &mut plan, allocation, out)? {
        return Ok(None);
    }
    moves::file_by_point(function, &plan.moves, allocation, out)?;
    Ok(Some(allocation))
}

/// Fills in all of `allocation` but the moves, which it leaves in `plan`, unless it declines. The tables about
/// values are freed before the moves are filed, which keeps the peak of memory down.
#[inline(never)]
fn decide<'o>(
    function: &VFunction<'_>,
    watched: &[VReg],
    plan: &mut Decisions<'_>,
    allocation: &mut Allocation<'o>,
    out: &'o Arena<'o>,
) -> Fallible<bool> {
    let arena = &Arena::new(out.memory());
    // Taking it out of the result would keep two copies on the stack.
    let mut found = Liveness::new(function, arena);
    let Some(liveness) = found.as_mut().map_err(|error| *error)? else { return Ok(false) };
    let mut state = RegState::new(liveness, arena)?;
    watched.iter().for_each(|&value| state[value].is_followed = true);
    let registers = out.slice(function.operands.len(), None)?;
    state = Walk::run(liveness, state, !watched.is_empty(), registers, plan)?;
    (allocation.registers, allocation.used) = (registers, plan.used);
    liveness.exposed = Vec::new(out.memory());

    moves::choose_stores(liveness, plan, &mut state);
    let slots = slots::assign(liveness, plan, allocation, out)?;
    let replay = || Replay::new(liveness, &plan.events, arena);
    if !plan.safepoints.is_empty() {
        roots::stack_maps(replay()?, &plan.safepoints, &mut state, &slots, allocation, arena, out)?;
    }
    if !watched.is_empty() {
        allocation.ranges =
            watched::value_ranges(replay()?, watched, &plan.trace, &mut state, &slots, arena, out)?;
    }
    moves::add_stores(liveness, plan, &state).map(|()| true)
}

#[cfg(test)]
mod tests;
