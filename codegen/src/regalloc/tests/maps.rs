//! The shapes on which other compilers' stack maps have gone wrong. The checker proves each map
//! sufficient and free of junk, and the counts here prove it exact.

use std::vec::Vec;

use stillpoint_mem::Id;

use super::program::{ENTRY, HOT, Program};
use crate::regalloc::*;
use crate::x64::RegSet;

/// Asserts how many bases each map lists, with roots in registers and without.
#[track_caller]
fn assert_roots(mut program: Program, expected: &[usize]) {
    for call_roots in [RegSet::CALLEE_SAVED, RegSet::EMPTY] {
        program.registers.call_roots = call_roots;
        let counts: Vec<_> = program.allocated(|allocation, _| {
            let count =
                |map: &LiveRoots<'_>| map.registers.len() + allocation.root_slots(map).count();
            allocation.maps.iter().map(count).collect()
        });
        assert_eq!(counts, expected);
    }
}

#[test]
fn liveness_follows_the_back_edge() {
    let mut p = Program::new();
    let outer = p.define(VType::Ref);
    p.branch(&[(1, &[])]);
    p.block(HOT, &[]);
    p.read(&[outer]);
    let inner = p.define(VType::Ref);
    p.call();
    p.read(&[inner]);
    p.branch(&[(1, &[])]);
    assert_roots(p, &[2]);
}

#[test]
fn a_loop_parameter_is_a_root_of_its_own() {
    let mut p = Program::new();
    let (first, old) = (p.define(VType::Ref), p.fresh(VType::Ref));
    p.branch(&[(1, &[first])]);
    p.block(HOT, &[old]);
    let current = p.allocate();
    p.call();
    p.read(&[old]);
    p.branch(&[(1, &[current])]);
    assert_roots(p, &[1, 2]);
}

#[test]
fn a_value_is_not_listed_on_a_path_that_never_set_it() {
    let mut p = Program::new();
    p.branch(&[(1, &[])]);
    p.block(HOT, &[]);
    p.branch(&[(2, &[]), (3, &[])]);
    p.block(HOT / 2, &[]);
    let one_armed = p.allocate();
    p.branch(&[(4, &[])]);
    p.block(HOT / 2, &[]);
    p.call();
    p.branch(&[(1, &[])]);
    p.block(HOT / 2, &[]);
    p.call();
    p.read(&[one_armed]);
    p.branch(&[(1, &[])]);
    assert_roots(p, &[0, 0, 1]);
}

#[test]
fn a_value_with_two_homes_lists_both() {
    let mut p = Program::new();
    p.registers.call_roots = RegSet::EMPTY;
    let object = p.define(VType::Ref);
    p.call();
    p.read(&[object]);
    let poll = p.poll();
    p.read(&[object]);
    p.call();
    p.read(&[object]);
    p.allocated(|allocation, _| {
        let map = allocation.map_at(poll).unwrap();
        assert_eq!((map.registers.len(), map.slots.listed().count()), (1, 1));
    });
}

#[test]
fn a_derived_reference_keeps_its_base_alive() {
    let mut p = Program::new();
    let base = p.define(VType::Ref);
    let derived = p.update(base);
    p.values[derived.index()].origin = VOrigin::Derived(base);
    p.call();
    p.read(&[derived]);
    p.call();
    p.allocated(|allocation, _| assert_eq!(allocation.maps[0].pairs.len(), 1));
    assert_roots(p, &[1, 0]);
}

#[test]
fn null_is_never_spilled_but_a_merge_with_it_is_a_root() {
    let mut p = Program::new();
    let (null, merged) = (p.value(VType::Ref, VOrigin::Constant), p.fresh(VType::Ref));
    p.read(&[null]);
    p.push(
        &[VOperand::late(null, Constraint::Anywhere)],
        RegSet::CALLER_SAVED,
        Some(SafepointKind::Call),
    );
    p.read(&[null]);
    let object = p.define(VType::Ref);
    p.branch(&[(1, &[null]), (1, &[object])]);
    p.block(ENTRY, &[merged]);
    p.call();
    p.read(&[merged]);
    p.allocated(|allocation, _| {
        assert_eq!(allocation.location(null, allocation.registers[1]), Assigned::Constant(null));
        assert!(allocation.slots.is_empty());
    });
    assert_roots(p, &[0, 1]);
}

#[test]
fn deopt_state_is_a_root_only_if_it_is_live_through() {
    let mut p = Program::new();
    let (through, into) = (p.define(VType::Ref), p.define(VType::Ref));
    let state =
        [VOperand::late(through, Constraint::Anywhere), VOperand::read(into, Constraint::Anywhere)];
    p.push(&state, RegSet::CALLER_SAVED, Some(SafepointKind::Call));
    assert_roots(p, &[1]);
}

#[test]
fn an_argument_in_memory_is_described_by_its_own_slot() {
    let mut p = Program::new();
    let argument = p.value(VType::Ref, VOrigin::Incoming(16));
    p.call();
    p.read(&[argument]);
    p.allocated(|allocation, _| {
        let incoming: Vec<_> = allocation.slots.iter().map(|slot| slot.incoming).collect();
        assert_eq!(incoming, [Some(16)]);
    });
    assert_roots(p, &[1]);
}

#[test]
fn a_pair_of_references_crosses_a_poll_in_a_wide_slot() {
    let mut p = Program::new();
    let both = p.define(VType::Ref2);
    p.poll();
    p.read(&[both]);
    p.allocated(|allocation, _| assert_eq!(allocation.slots[0].bytes, 16));
    assert_roots(p, &[1]);
}
