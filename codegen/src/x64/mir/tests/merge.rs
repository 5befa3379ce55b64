use std::format;

use stillpoint_alloc::{ExecutableCode, MappedCode};

use super::*;

/// Both arms store and then load. Only in the first may the two addresses be the same.
const ALIASING_IN_ONE_ARM: &str = "func @f(first: i64, p: i64, q: i64, x: i64) -> i64 leaf {
        branch first, may_alias, cannot_alias
    may_alias:
        store [p], x class 2
        a: i64 = load [q] class 2
        jump done(a)
    cannot_alias:
        store [p], x class 2
        b: i64 = load [q] class 3
        jump done(b)
    done(loaded: i64):
        return loaded
    }";

/// What the first arm loads from a word that held 1, after it has stored 2 there.
#[allow(unsafe_code)]
fn store_then_load(after_merging: impl FnOnce(&mut MFunction<'_>)) -> u64 {
    let object = allocated(ALIASING_IN_ONE_ARM, |code| {
        merge_tails(code).unwrap();
        assert_eq!(find(code, |op| op == Op::Store).len(), 1, "{code}");
        after_merging(code);
        schedule(code).unwrap();
        object(code)
    });
    let code = ExecutableCode::copy_of(&MappedCode, object.code()).unwrap();
    let mut word = 1u64;
    let address = &raw mut word;
    // SAFETY: the code starts with a leaf of this signature, which touches only `word`.
    unsafe {
        let f: extern "sysv64" fn(u64, *mut u64, *mut u64, u64) -> u64 =
            core::mem::transmute(code.address());
        f(1, address, address, 2)
    }
}

#[test]
fn a_merged_load_keeps_the_operands_of_both_tails() {
    let loaded = store_then_load(|code| {
        let [store, load] = [Op::Store, Op::ZeroExtend].map(|kind| find(code, |op| op == kind)[0]);
        assert_eq!((operands(code, store).len(), operands(code, load).len()), (1, 2));
    });
    assert_eq!(loaded, 2);
}

#[test]
fn keeping_the_operands_of_one_tail_lets_the_load_pass_the_store() {
    let loaded = store_then_load(|code| {
        for inst in code.insts.values_mut() {
            inst.memory.end = inst.memory.end.min(inst.memory.start + 1);
        }
    });
    assert_eq!(loaded, 1);
}

/// How many instructions that `counted` accepts are left of two arms that run `first` and `second`.
fn left_after_merging(first: &str, second: &str, counted: impl Fn(Op) -> bool) -> usize {
    let source = format!(
        "strategy gc0
        import @gc() host
        import @other() host
        func @f(which: i64, p: ref, n: i64) -> i64 gc gc0 {{
            branch which, one, two
        one:
            {first}
            jump done
        two:
            {second}
            jump done
        done:
            x: i64 = load [p]
            sum = add x, n
            return sum
        }}"
    );
    allocated(&source, |code| {
        merge_tails(code).unwrap();
        find(code, counted).len()
    })
}

#[test]
fn statepoints_merge_only_if_they_tell_the_same() {
    let call = "call @gc() deopt 1 (n, 5:i64)";
    assert_eq!(left_after_merging(call, call, Op::is_call), 1);
    for other in [
        "call @other() deopt 1 (n, 5:i64)",
        "call @gc() deopt 2 (n, 5:i64)",
        "call @gc() deopt 1 (n, 6:i64)",
        "call @gc() deopt 1 (n, 5:i32)",
        "call @gc() deopt 1 (n, 5:i64) !7",
        "call @gc() statepoint",
    ] {
        assert_eq!(left_after_merging(call, other, Op::is_call), 2, "{other}");
    }
}

#[test]
fn equal_code_with_different_maps_is_not_merged() {
    let source = |second_type| {
        format!(
            "func @f(which: i64, p: i64) -> i64 {{
                branch which, one, two
            one:
                a: ref = load [p]
                poll
                x: i64 = load [a]
                jump done(x)
            two:
                b: {second_type} = load [p]
                poll
                y: i64 = load [b]
                jump done(y)
            done(z: i64):
                return z
            }}"
        )
    };
    for (second_type, polls) in [("ref", 1), ("i64", 2)] {
        allocated(&source(second_type), |code| {
            // What is left to tell the tails apart is then the maps alone.
            code.placed.iter_mut().for_each(|operand| operand.kind = crate::regalloc::VType::I64);
            merge_tails(code).unwrap();
            assert_eq!(find(code, |op| op == Op::Poll).len(), polls, "{code}");
        });
    }
}

#[test]
fn guards_merge_only_if_they_report_the_same_place() {
    let is_guard = |op| matches!(op, Op::Guard(_));
    let guard = "guard n, fault 1 site 4 (n) !9";
    assert_eq!(left_after_merging(guard, guard, is_guard), 1);
    for other in ["guard n, fault 1 site 5 (n) !9", "guard n, fault 1 site 4 (n) !10"] {
        assert_eq!(left_after_merging(guard, other, is_guard), 2, "{other}");
    }
}

#[test]
fn tails_of_different_lengths_grow_into_a_tree() {
    let source = "func @f(which: i64, p: i64) {
            switch which, [a, b, c], d
        a:
            store [p], 1:i64
            store [p+8], 7:i64
            store [p+16], 9:i64
            jump done
        b:
            store [p+8], 8:i64
            store [p+16], 9:i64
            jump done
        c:
            store [p], 2:i64
            store [p+8], 7:i64
            store [p+16], 9:i64
            jump done
        d:
            store [p+8], 8:i64
            store [p+16], 9:i64
            jump done
        done:
            return
        }";
    allocated(source, |code| {
        merge_tails(code).unwrap();
        let stores = find(code, |op| op == Op::Store);
        let mut stored: Vec<_> =
            stores.iter().map(|&inst| code.insts[inst].form.immediate).collect();
        stored.sort_unstable();
        assert_eq!(stored, [1, 2, 7, 8, 9], "{code}");
    });
}
