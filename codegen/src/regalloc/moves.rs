//! The final list of moves.

use stillpoint_mem::Fallible;

use super::liveness::Liveness;
use super::slots::Slots;
use super::state::{Spill, State};
use super::walk::Plan;
use super::{Function, Location, Move, VReg};

/// Decides for each spilled value between one store after its definition and its provisional ones,
/// by which run less often.
pub fn choose_stores(
    function: &Function<'_>,
    liveness: &Liveness<'_>,
    plan: &Plan<'_>,
    state: &mut State<'_>,
) {
    plan.stores.iter().for_each(|store| state[store.value].stamp = 0);
    for store in plan.stores.iter() {
        let status = &mut state[store.value];
        status.stamp = status.stamp.saturating_add(store.weight);
        if status.stamp >= function.blocks[liveness.lives[store.value].block as usize].weight() {
            status.spill = Spill::AtBirth;
        }
    }
}

/// Adds the chosen stores to the plan's moves, and gives all their real slots.
#[inline(never)]
pub fn complete(
    function: &Function<'_>,
    liveness: &Liveness<'_>,
    Plan { moves, stores, spilled, .. }: &mut Plan<'_>,
    state: &State<'_>,
    slots: &Slots<'_>,
) -> Fallible {
    let store = |value: VReg, from| Move {
        from: Location::Reg(from),
        to: Location::Slot(slots.of(value)),
        kind: function.kind(value),
    };
    for (_, copy) in moves.iter_mut() {
        (copy.from, copy.to) = (slots.resolve(copy.from), slots.resolve(copy.to));
    }
    moves.reserve_exact(stores.len())?;
    for late in stores.iter().filter(|late| state[late.value].spill == Spill::OnEviction) {
        moves.push((late.point, store(late.value, late.from)))?;
    }
    for &value in spilled.iter() {
        if let (Spill::AtBirth, Some(from)) = (state[value].spill, state[value].born_in) {
            let point = function.edges.len() as u32 + liveness.lives[value].first;
            moves.push((point, store(value, from)))?;
        }
    }
    Ok(())
}
