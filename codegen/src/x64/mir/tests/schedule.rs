use std::format;

use super::*;
use crate::x64::mir::memory::{Effect, MemRegion};

/// Whether the scheduler puts the one load of `source` before the first instruction that `other`
/// accepts. It starts out after it.
fn load_passes(source: &str, other: impl Fn(Op) -> bool) -> bool {
    allocated(source, |code| {
        let is_first = |code: &MFunction<'_>| {
            let both = find(code, |op| op == Op::ZeroExtend || other(op));
            code.insts[both[0]].form.op == Op::ZeroExtend
        };
        assert!(!is_first(code), "{code}");
        schedule(code).unwrap();
        is_first(code)
    })
}

/// A load from `$s0` between two statepoints, into a register that the first leaves alone.
fn between_statepoints(slot: &str, ty: &str, first_call: &str) -> String {
    format!(
        "strategy gc0
        import @gc() host
        import @keep(i64) host
        func @f() -> {ty} gc gc0 {{
            slot $s0 size 8 align 8 {slot}
            {first_call}
            x: {ty} = load [$s0]
            call @gc() statepoint
            return x
        }}"
    )
}

#[test]
fn a_load_from_a_deopt_only_slot_crosses_the_statepoint() {
    let source = between_statepoints("", "i64", "call @gc() deopt 1 ($s0)");
    assert!(load_passes(&source, Op::is_call));
}

#[test]
fn a_load_from_a_root_or_an_escaped_slot_does_not() {
    for (slot, ty, call) in [
        ("roots 1 at 0", "ref", "call @gc() deopt 1 ($s0)"),
        ("roots 1 at 0", "i64", "call @gc() statepoint"),
        ("", "i64", "call @keep($s0) statepoint"),
    ] {
        assert!(!load_passes(&between_statepoints(slot, ty, call), Op::is_call), "{slot} {ty}");
    }
}

#[test]
fn no_reference_is_made_on_the_other_side_of_a_statepoint() {
    assert!(!load_passes(&between_statepoints("", "ref", "call @gc() statepoint"), Op::is_call));
}

#[test]
fn a_reload_crosses_a_statepoint_unless_its_slot_is_a_root() {
    for (ty, crosses) in [("i64", true), ("ref", false)] {
        let source = format!(
            "func @f(a: i64, b: i64, c: i64, d: i64, e: i64, f: i64, x: {ty}) -> {ty} {{
                poll
                return x
            }}"
        );
        allocated(&source, |code| {
            // Only the slot's operands are left to hold the reload back.
            code.placed.iter_mut().for_each(|operand| operand.kind = crate::regalloc::VType::I64);
            schedule(code).unwrap();
            let order = find(code, |op| matches!(op, Op::Move | Op::Poll));
            let reload = *order.iter().find(|&&inst| !code.is_statepoint(inst)).unwrap();
            let MemoryOperand { region, effect, .. } = operands(code, reload)[0];
            assert!(matches!((region, effect), (MemRegion::Spill(_), Effect::Load)));
            assert_eq!(order[0] == reload, crosses, "{code}");
        });
    }
}

#[test]
fn a_load_passes_only_the_stores_that_cannot_write_its_bytes() {
    for (store, load, passes) in [
        ("[p], x", "[p+8]", true),
        ("[p], x", "[p+7]", false),
        ("[p], x", "[q]", false),
        ("[p], x class 2", "[q] class 3", true),
        ("[p], x volatile class 2", "[q] class 3", false),
    ] {
        let source = format!(
            "func @f(p: i64, q: i64, x: i64) -> i64 {{
                store {store}
                y: i64 = load {load}
                return y
            }}"
        );
        assert_eq!(load_passes(&source, |op| op == Op::Store), passes, "{store}; {load}");
    }
}

#[test]
fn a_load_from_the_frame_passes_a_guard_only_if_it_is_inside_its_slot() {
    for (offset, passes) in [("+8", true), ("+9", false), ("-1", false), ("+0x10000000", false)] {
        let source = format!(
            "func @f(n: i64) -> i64 {{
                slot $s0 size 16 align 8
                guard n, fault 1
                y: i64 = load [$s0{offset}]
                return y
            }}"
        );
        assert_eq!(load_passes(&source, |op| matches!(op, Op::Guard(_))), passes, "{offset}");
    }
}

#[test]
fn a_load_stays_behind_a_guard_or_an_atomic() {
    for first in ["guard n, fault 1", "old: i64 = atomic add [q], n class 2"] {
        let source = format!(
            "func @f(p: i64, q: i64, n: i64) -> i64 {{
                {first}
                y: i64 = load [p] class 3
                return y
            }}"
        );
        assert!(!load_passes(&source, |op| matches!(op, Op::Guard(_) | Op::LockedUpdate(_))));
    }
}
