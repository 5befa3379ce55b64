//! Each test plants one kind of fault in right allocations, and expects the checker to see it.

use stillpoint_mem::{Arena, Id};

use super::program::{HOT, Program};
use crate::regalloc::*;
use crate::x64::{Reg, RegSet};

/// The verdict after `plant` has changed the only map of `program`.
fn with_map(program: &Program, plant: impl FnOnce(&mut LiveRoots<'_>)) -> Result<(), AllocFlaw> {
    program.allocated(|allocation, _| {
        let mut map = allocation.maps[0];
        plant(&mut map);
        program.check(&Allocation { maps: &[map], ..*allocation })
    })
}

/// A number, a base and a reference derived from it, all live across a poll at instruction 3.
fn polling() -> (Program, [VReg; 3]) {
    let mut p = Program::new();
    let (number, base) = (p.define(VType::I64), p.define(VType::Ref));
    let derived = p.define(VType::Ref);
    p.values[derived.index()].origin = VOrigin::Derived(base);
    p.poll();
    p.read(&[number, base, derived]);
    (p, [number, base, derived])
}

#[test]
fn a_missing_root_is_caught() {
    let mut p = Program::new();
    let object = p.define(VType::Ref);
    p.call();
    p.read(&[object]);
    let lost = Err(AllocFlaw::NotThere(2, object));
    assert_eq!(with_map(&p, |map| map.registers = RegSet::EMPTY), lost);
    p.registers.call_roots = RegSet::EMPTY;
    assert_eq!(with_map(&p, |map| map.slots = RootSlots::Listed(0)), lost);
}

#[test]
fn a_missing_pair_or_base_is_caught() {
    let (p, [_, _, derived]) = polling();
    assert_eq!(with_map(&p, |map| map.pairs = &[]), Err(AllocFlaw::NotThere(6, derived)));
    assert_eq!(with_map(&p, |map| map.registers = RegSet::EMPTY), Err(AllocFlaw::Map(3)));
}

#[test]
fn a_root_that_is_a_number_or_derived_or_empty_is_caught() {
    let (p, _) = polling();
    let [number, derived] =
        [0, 2].map(|operand| p.allocated(|allocation, _| allocation.registers[operand]));
    for junk in [number, derived, Some(Reg::R14)] {
        let reg = junk.unwrap();
        assert_eq!(with_map(&p, |map| map.registers.insert(reg)), Err(AllocFlaw::Map(3)));
    }
}

#[test]
fn a_pair_that_is_listed_twice_is_caught() {
    let (p, _) = polling();
    p.allocated(|allocation, _| {
        let pairs = [allocation.maps[0].pairs[0]; 2];
        let maps = [LiveRoots { pairs: &pairs, ..allocation.maps[0] }];
        assert_eq!(p.check(&Allocation { maps: &maps, ..*allocation }), Err(AllocFlaw::Map(3)));
    });
}

#[test]
fn a_broken_constraint_is_caught() {
    let mut p = Program::new();
    let input = p.define(VType::I64);
    let output = p.update(input);
    p.read(&[output]);
    p.allocated(|allocation, _| {
        let mut registers = allocation.registers.to_vec();
        registers[2..].fill(Some(Reg::R9));
        let planted =
            Allocation { registers: &registers, used: RegSet::ALLOCATABLE, ..*allocation };
        assert_eq!(p.check(&planted), Err(AllocFlaw::Constraint(1, output)));
    });
}

/// `allocation`, with `plant` applied to each of its moves.
fn with_moves<'s>(
    allocation: &Allocation<'s>,
    plant: &dyn Fn(&Move) -> Move,
    arena: &'s Arena<'s>,
) -> Allocation<'s> {
    let moves =
        arena.collect(allocation.moves.iter().map(|(copy, next)| (plant(copy), *next))).unwrap();
    Allocation { moves, ..*allocation }
}

#[test]
fn a_shared_slot_and_a_lost_store_are_caught() {
    let mut p = Program::new();
    let values = [p.define(VType::F64), p.define(VType::F64)];
    p.call();
    p.read(&values);
    let only = |location| {
        if let Assigned::Slot(_) = location { Assigned::Slot(SpillSlot(0)) } else { location }
    };
    let share = |copy: &Move| Move { from: only(copy.from), to: only(copy.to), ..*copy };
    let skip_store = |copy: &Move| Move {
        to: if let Assigned::Reg(_) = copy.from { copy.from } else { copy.to },
        ..*copy
    };
    p.allocated(|allocation, arena| {
        for plant in [&share as &dyn Fn(&Move) -> Move, &skip_store] {
            let planted = with_moves(allocation, plant, arena);
            assert_eq!(p.check(&planted), Err(AllocFlaw::NotThere(3, values[0])));
        }
    });
}

#[test]
fn a_move_that_is_wrong_only_on_the_back_edge_is_caught() {
    let mut p = Program::new();
    let start = [p.define(VType::I64), p.define(VType::I64)];
    let [a, b] = [p.fresh(VType::I64), p.fresh(VType::I64)];
    p.branch(&[(1, &start)]);
    p.block(HOT, &[a, b]);
    p.read(&[a, b]);
    p.branch(&[(1, &[b, a])]);
    p.allocated(|allocation, arena| {
        let planted = with_moves(allocation, &|&copy| Move { from: copy.to, ..copy }, arena);
        assert_eq!(p.check(&planted), Err(AllocFlaw::NotThere(3, a)));
    });
}
