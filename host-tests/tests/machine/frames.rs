//! Prologues, stack checks, and calls from one tier to the other.

use iced_x86::{Mnemonic, Register};

use super::*;

fn limit_checks(compiled: &Compiled, name: &str) -> usize {
    let is_check =
        |it: &&Instruction| it.mnemonic() == Mnemonic::Cmp && it.op0_register() == Register::RSP;
    compiled.instructions(compiled.find(name)).iter().filter(is_check).count()
}

const SHAPES: &str = "
    strategy gc0
    func @leaf(x: i64) -> i64 never_inline {
        y = add x, 1
        return y
    }
    func @plain(x: i64) -> i64 never_inline {
        y = call @plain(x)
        z = add x, y
        return z
    }
    func @collected(x: i64) -> i64 gc gc0 never_inline {
        y = call @collected(x)
        z = add x, y
        return z
    }
    func @large(x: i64) -> i64 {
        slot $s size 40000 align 8
        store [$s], x volatile
        y: i64 = load [$s] volatile
        return y
    }
    func @huge(x: i64) -> i64 {
        slot $s size 60000000 align 8 roots 100 at 0
        store [$s+800], x volatile
        return x
    }";

#[test]
fn a_leaf_has_no_frame_and_a_caller_has_one_check() {
    for tier in TIERS {
        let compiled = Compiled::new(parse(SHAPES), tier, Target::default());
        let leaf = compiled.instructions(compiled.find("leaf"));
        assert!(leaf.iter().all(|it| !matches!(it.op0_register(), Register::RSP | Register::RBP)));
        let checks = ["leaf", "plain", "collected", "large"].map(|it| limit_checks(&compiled, it));
        assert_eq!(checks, [0, 1, 1, 1]);
    }
}

#[test]
fn the_check_stops_recursion_and_covers_the_frames_size() {
    for tier in TIERS {
        let loaded = Compiled::new(parse(SHAPES), tier, Target::default()).load();
        for name in ["plain", "collected", "huge"] {
            assert_eq!(loaded.call(name, &[1]), Err(Trap::StackOverflow), "{name} on {tier:?}");
        }
        assert_eq!(loaded.call("large", &[9]), Ok(9));
    }
}

const SIGNATURE: &str =
    "(ref, i32, i64, i64, i64, i64, i64, memory 20 align 4, ref, f64) -> ref, i32, f64, i64";

const CALLEE: &str = "
    strategy gc0
    import @shift() host
    func @inner(p: ref, a: i32, b: i64, c: i64, d: i64, e: i64, f: i64, m: memory 20 align 4, q: ref,
                x: f64) -> ref, i32, f64, i64 gc gc0 {
        call @shift()
        last: i64 = load.32 [m+16]
        store.32 [m+16], 0:i64
        wide = zext a
        s1 = add wide, b
        s2 = add s1, c
        s3 = add s2, d
        s4 = add s3, e
        s5 = add s4, f
        s6 = add s5, last
        at = ref_to_int p
        s7 = add s6, at
        y = fadd x, x
        return q, a, y, s7
    }";

const CALLER: &str = "
    func @outer(p: ref, q: ref, r: ref, n: i64) -> i64 gc gc0 {
        slot $m size 20 align 4
        store.32 [$m+16], 100:i64
        a = trunc n
        q2, a2, y, sum = call @inner(p, a, 1, 2, 3, 4, 5, $m, q, 1.5)
        kept: i64 = load.32 [$m+16]
        q3 = ref_to_int q2
        r2 = ref_to_int r
        a3 = zext a2
        y2 = to_i64 y
        t1 = add sum, kept
        t2 = add t1, q3
        t3 = add t2, r2
        t4 = add t3, a3
        t5 = add t4, y2
        return t5
    }";

const MOVED_BY: u64 = 1 << 20;

thread_local!(static THREAD: Thread = Thread::new());

/// A collector that moves every object by the same distance.
extern "C" fn shift() {
    // SAFETY: compiled code on this thread has called out.
    THREAD.with(|thread| unsafe { thread.stack() }.visit_roots(|root| *root += MOVED_BY as usize));
}

#[test]
fn the_tiers_call_each_other() {
    for (outer_tier, inner_tier) in TIERS.into_iter().flat_map(|a| TIERS.map(|b| (a, b))) {
        let mut inner = parse(&CALLEE.replace(",\n", ","));
        bind(&mut inner, "shift", shift as *const () as u64);
        let inner = Compiled::new(inner, inner_tier, with_sse()).load();
        let mut outer = parse(&format!("strategy gc0\nimport @inner{SIGNATURE}\n{CALLER}"));
        bind(&mut outer, "inner", inner.address("inner") as u64);
        let outer = Compiled::new(outer, outer_tier, with_sse()).load();

        let (code, [p, q, r]) = ([outer.describe(), inner.describe()], [0x1000, 0x2000, 0x4000]);
        let arguments = [p, q, r, 0xdead_0000_0007];
        let result = THREAD.with(|thread| call(thread, &code, outer.address("outer"), &arguments));
        let numbers = 7 + 15 + 100 + 100 + 7 + 3;
        assert_eq!(result, Ok(numbers + p + q + r + 3 * MOVED_BY), "{outer_tier:?} {inner_tier:?}");
    }
}
