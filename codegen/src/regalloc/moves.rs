//! The final list of moves.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use super::liveness::Liveness;
use super::state::{RegState, Spill};
use super::walk::{Decisions, PlannedMove};
use super::{Allocation, Move, VFunction};

/// Decides for each spilled value between one store after its definition and its provisional ones,
/// by which run less often.
pub fn choose_stores(liveness: &Liveness<'_>, plan: &Decisions<'_>, state: &mut RegState<'_>) {
    plan.stores.iter().for_each(|store| state[store.value].stamp = 0);
    for store in plan.stores.iter() {
        let status = &mut state[store.value];
        status.stamp = status.stamp.saturating_add(store.weight);
        if status.stamp >= liveness.weight_at_definition(store.value) {
            status.spill = Spill::AtDefinition;
        }
    }
}

/// Adds the chosen stores to the plan's moves.
#[inline(never)]
pub fn add_stores(
    liveness: &Liveness<'_>,
    Decisions { moves, stores, spilled, .. }: &mut Decisions<'_>,
    state: &RegState<'_>,
) -> Fallible {
    moves.reserve_exact(stores.len())?;
    for late in stores.iter().filter(|late| state[late.value].spill == Spill::OnEviction) {
        moves.push(PlannedMove::of(late.point, late.value, Some(late.from), None))?;
    }
    for &value in spilled.iter() {
        if let (Spill::AtDefinition, from @ Some(_)) = (state[value].spill, state[value].def_reg) {
            let point = liveness.function.edges.len() as u32 + liveness.ranges[value].first;
            moves.push(PlannedMove::of(point, value, from, None))?;
        }
    }
    Ok(())
}

/// Gives `allocation` a list of moves for each point, in the order of `planned` and with their real slots.
#[inline(never)]
pub fn file_by_point<'o>(
    function: &VFunction<'_>,
    planned: &[PlannedMove],
    allocation: &mut Allocation<'o>,
    out: &'o Arena<'o>,
) -> Fallible {
    const NONE: u32 = u32::MAX;
    let firsts = out.slice(function.edges.len() + function.insts.len(), NONE)?;
    let (mut moves, mut groups) = (ArenaVec::with_capacity(planned.len(), out)?, 0);
    for copy in planned.iter().rev() {
        let from = allocation.location(copy.source, copy.from);
        let to = allocation.location(copy.destination, copy.to);
        // Values that came to share a slot need no move between them.
        if copy.to.is_some() || from != to {
            let next = core::mem::replace(&mut firsts[copy.point as usize], moves.len() as u32);
            groups += usize::from(next == NONE);
            moves.push((Move { from, to, kind: function.kind(copy.destination) }, next))?;
        }
    }
    (allocation.moves, allocation.first_moves) = (moves.into_slice(), firsts);
    (allocation.move_groups, allocation.edge_count) = (groups, function.edges.len());
    Ok(())
}
