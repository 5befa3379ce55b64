//! What a good allocation leaves out.

use std::vec::Vec;

use super::program::{ENTRY, HOT, Program};
use crate::regalloc::*;
use crate::x64::{Reg, RegSet};

fn define_many(p: &mut Program, kind: VType, count: usize) -> Vec<VReg> {
    (0..count).map(|_| p.define(kind)).collect()
}

fn stores(moves: &[Move]) -> usize {
    moves.iter().filter(|copy| matches!(copy.to, Assigned::Slot(_))).count()
}

#[track_caller]
fn assert_no_moves(p: &Program, blocks: &[usize]) {
    let moves = p.allocated(|allocation, _| p.moves_in(allocation, blocks));
    assert!(moves.is_empty(), "{moves:?}");
}

#[test]
fn a_polling_loop_keeps_its_references_and_constants_in_registers() {
    let mut p = Program::new();
    let objects = define_many(&mut p, VType::Ref, 4);
    let wide = p.value(VType::I64, VOrigin::Constant);
    let (zero, count) = (p.value(VType::I64, VOrigin::Constant), p.fresh(VType::I64));
    p.call();
    p.branch(&[(1, &[zero])]);
    p.block(HOT, &[count]);
    p.read(&objects);
    p.read(&[wide]);
    let next = p.update(count);
    p.poll();
    p.branch(&[(1, &[next])]);
    assert_no_moves(&p, &[1]);
}

#[test]
fn what_a_loop_does_not_use_is_spilled_outside_it() {
    let mut p = Program::new();
    let used = define_many(&mut p, VType::I64, 6);
    let idle = define_many(&mut p, VType::I64, 20);
    p.branch(&[(1, &[])]);
    p.block(HOT, &[]);
    let temporaries = define_many(&mut p, VType::I64, 7);
    p.read(&used);
    p.read(&temporaries);
    p.branch(&[(1, &[]), (2, &[])]);
    p.block(ENTRY, &[]);
    p.read(&idle);
    assert_no_moves(&p, &[1]);
}

#[test]
fn cold_calls_cost_the_hot_path_nothing() {
    let mut p = Program::new();
    let start = define_many(&mut p, VType::Ref, 8);
    let carried: Vec<_> = start.iter().map(|_| p.fresh(VType::Ref)).collect();
    p.branch(&[(1, &start)]);
    p.block(HOT, &carried);
    for cold in [2, 4] {
        p.branch(&[(cold, &[]), (cold + 1, &[])]);
        p.block(0, &[]);
        p.call();
        p.branch(&[(cold + 1, &[])]);
        p.block(HOT, &[]);
    }
    let next: Vec<_> = carried.iter().map(|&value| p.update(value)).collect();
    p.branch(&[(1, &next)]);
    assert_no_moves(&p, &[0, 1, 3, 5]);
    p.allocated(|allocation, _| assert!((allocation.used & RegSet::CALLEE_SAVED).is_empty()));
}

#[test]
fn a_variable_stays_in_one_register_through_a_diamond() {
    let mut p = Program::new();
    let (start, top, bottom) = (p.define(VType::I64), p.fresh(VType::I64), p.fresh(VType::I64));
    p.branch(&[(1, &[start])]);
    p.block(HOT, &[top]);
    p.branch(&[(2, &[]), (3, &[])]);
    for _ in 0..2 {
        p.block(HOT / 2, &[]);
        let other = p.define(VType::I64);
        let value = p.define(VType::I64);
        p.read(&[other]);
        p.branch(&[(4, &[value])]);
    }
    p.block(HOT, &[bottom]);
    p.branch(&[(1, &[bottom])]);
    assert_no_moves(&p, &[1, 2, 3, 4]);
}

#[test]
fn a_value_is_stored_once_for_many_calls() {
    let mut p = Program::new();
    let values = define_many(&mut p, VType::Ref, 8);
    for _ in 0..5 {
        p.call();
        p.read(&values);
    }
    p.allocated(|allocation, _| assert_eq!(stores(&p.moves_in(allocation, &[0])), 8 - 4));
}

#[test]
fn slots_are_reused_and_read_in_place() {
    let mut p = Program::new();
    for _ in 0..10 {
        let value = p.define(VType::F32);
        p.call();
        p.inst(&[VOperand::read(value, Constraint::Any)]);
    }
    p.allocated(|allocation, _| {
        let moves = p.moves_in(allocation, &[0]);
        assert_eq!((allocation.slots.len(), moves.len(), stores(&moves)), (1, 10, 10));
    });
}

#[test]
fn parameters_in_memory_share_slots_with_their_arguments() {
    let mut p = Program::new();
    let mut values = define_many(&mut p, VType::I64, 40);
    for block in 1..6 {
        p.branch(&[(block, &values), (block, &values)]);
        values = values.iter().map(|_| p.fresh(VType::I64)).collect();
        p.block(ENTRY, &values);
    }
    p.read(&values);
    p.allocated(|allocation, _| {
        let is_slot = |location| matches!(location, Assigned::Slot(_));
        assert!(!p.all_moves(allocation).any(|copy| is_slot(copy.from) && is_slot(copy.to)));
    });
}

#[test]
fn results_arrive_undisturbed_on_both_edges_of_a_call() {
    let mut p = Program::new();
    let objects = define_many(&mut p, VType::Ref, 6);
    p.call();
    p.edge(1, &[]);
    p.edge(2, &[]);
    let arrivals = [ENTRY, 0].map(|frequency| {
        p.block(frequency, &[]);
        let result = p.fresh(VType::Ref);
        let arrival = p.inst(&[VOperand::write(result, Constraint::Fixed(Reg::RAX))]);
        p.read(&objects);
        p.read(&[result]);
        arrival
    });
    p.allocated(|allocation, _| {
        assert!((0..2).all(|edge| allocation.moves_on(edge).is_empty()));
        assert!(arrivals.iter().all(|&inst| allocation.moves_before(inst).is_empty()));
    });
}

#[test]
fn watching_values_finds_them_and_changes_nothing() {
    let mut p = Program::new();
    let value = p.define(VType::F64);
    p.read(&[value]);
    p.call();
    p.inst(&[]);
    p.read(&[value]);
    p.inst(&[]);
    let code = |p: &Program, allocation: &Allocation<'_>| {
        std::format!("{:?}", (allocation.registers, p.all_moves(allocation).collect::<Vec<_>>()))
    };
    let unwatched = p.allocated(|allocation, _| code(&p, allocation));
    p.watched.push(value);
    p.allocated(|allocation, _| {
        assert_eq!(code(&p, allocation), unwatched);
        let found: Vec<_> =
            allocation.ranges.iter().map(|range| (range.insts.range(), range.location)).collect();
        let (reg, slot) = (Assigned::Reg(Reg::xmm(0)), Assigned::Slot(SpillSlot(0)));
        assert_eq!(found, [(1..2, reg), (2..4, slot), (4..5, reg)]);
    });
}

#[test]
fn only_the_registers_that_are_given_are_used() {
    let (few, kept) = (RegSet::from_bits(0x8000_8030), Reg::from_index(15));
    let mut p = Program::new();
    let (caller_saved, call_roots) = (few.without(kept), kept.into());
    p.registers = RegisterFile { allocatable: few, caller_saved, call_roots };
    let values =
        [VType::Ref, VType::I64, VType::I64, VType::I64, VType::F64].map(|kind| p.define(kind));
    let call = p.push(&[], caller_saved, Some(SafepointKind::Call));
    p.read(&values);
    p.allocated(|allocation, _| {
        assert_eq!(allocation.used, few);
        assert_eq!(allocation.map_at(call).unwrap().registers, call_roots);
    });
}
