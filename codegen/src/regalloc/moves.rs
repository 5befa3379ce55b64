//! The final list of moves.

use stillpoint_mem::Fallible;

use super::liveness::Liveness;
use super::slots::SlotMap;
use super::state::{RegState, Spill};
use super::walk::Decisions;
use super::{Assigned, Move, VReg};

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

/// Adds the chosen stores to the plan's moves, and gives all their real slots.
#[inline(never)]
pub fn complete(
    liveness: &Liveness<'_>,
    Decisions { moves, stores, spilled, .. }: &mut Decisions<'_>,
    state: &RegState<'_>,
    slots: &SlotMap<'_>,
) -> Fallible {
    let store = |value: VReg, from| Move {
        from: Assigned::Reg(from),
        to: Assigned::Slot(slots.of(value)),
        kind: state[value].kind,
    };
    for (_, copy) in moves.iter_mut() {
        (copy.from, copy.to) = (slots.resolve(copy.from), slots.resolve(copy.to));
    }
    moves.reserve_exact(stores.len())?;
    for late in stores.iter().filter(|late| state[late.value].spill == Spill::OnEviction) {
        moves.push((late.point, store(late.value, late.from)))?;
    }
    for &value in spilled.iter() {
        if let (Spill::AtDefinition, Some(from)) = (state[value].spill, state[value].def_reg) {
            let point = liveness.function.edges.len() as u32 + liveness.ranges[value].first;
            moves.push((point, store(value, from)))?;
        }
    }
    Ok(())
}
