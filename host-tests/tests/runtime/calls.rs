//! Entering compiled code, and the ways of leaving it.

use stillpoint_runtime::{Arguments, Trap};

use crate::{Loaded, Machine, cell, gc, imports};

#[test]
fn arguments_pass_in_and_out_in_registers_and_on_the_stack() {
    #[rustfmt::skip]
    extern "sysv64" fn digits(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, x: f64) -> f64 {
        assert!((&raw const *std::hint::black_box(&0u128)).is_aligned());
        [a, b, c, d, e, f, g, h, i].into_iter().fold(0, |all, digit| 10 * all + digit) as f64 + x
    }
    let source = "
        import @digits(i64, i64, i64, i64, i64, i64, i64, i64, i64, f64) -> f64 host
        import @stopped(i64, i64, i64, i64, i64, i64, i64, i64, i64, f64) -> f64 transition
        func @f(a: i64, b: i64, c: i64, d: i64, e: i64, f: i64, g: i64, h: i64, i: i64, x: f64, y: f64) -> i64, i64, i64, i64, f64, f64 gc gc0 {
            up = call @digits(a, b, c, d, e, f, g, h, i, x)
            down = call @stopped(i, h, g, f, e, d, c, b, a, y)
            return i, a, g, f, up, down
        }";
    let address = digits as *const () as u64;
    for loaded in Loaded::each_tier(source, &[("digits", address), ("stopped", address)]) {
        let floats = [0.5f64, 0.25].map(|float| [float.to_bits(), 0]);
        let arguments = Arguments::new(&[1, 2, 3, 4, 5, 6], &floats, &[7, 8, 9]);
        let results = Machine::new(&loaded).call_with("f", arguments).unwrap();
        assert_eq!(results.general, [9, 1, 7, 6]);
        assert_eq!([0, 1].map(|i| f64::from_bits(results.sse[i][0])), [123456789.5, 987654321.25]);
    }
}

#[test]
fn a_fault_unwinds_with_its_details_and_a_backtrace_through_inlined_calls() {
    let source = "
        func @check(x: i64) always_inline gc gc0 {
            guard x, fault 3 site 9 (x, 77)
            return
        }
        func @inner(x: i64) -> i64 never_inline gc gc0 {
            call @check(x)
            return x
        }
        func @outer(x: i64) -> i64 gc gc0 {
            y = call @inner(x)
            return y
        }";
    for loaded in Loaded::each_tier(source, &[]) {
        let machine = Machine::new(&loaded);
        for _ in 0..2 {
            assert_eq!(
                machine.call("outer", &[0]),
                Err(Trap::Fault { kind: 3, site: 9, details: [0, 77] })
            );
            assert_eq!(*machine.backtrace.borrow(), ["check:3", "inner:7", "outer:11"]);
            assert_eq!(machine.call("outer", &[5]), Ok(5));
        }
    }
}

#[test]
fn recursion_and_large_frames_overflow_with_or_without_a_strategy() {
    let function = |name, attributes, frame| {
        format!(
            "func @{name}(n: i64) -> i64 {attributes} {{
                slot $s size {frame} align 8
                store [$s], n volatile
                branch n, deeper, done
            deeper:
                m = sub n, 1
                below = call @{name}(m)
                sum = add below, 1
                return sum
            done:
                return 0
            }}\n"
        )
    };
    let functions = [("polled", "gc gc0", 8), ("plain", "", 8), ("large", "gc gc0", 5000)];
    let source: String = functions.map(|(name, gc, frame)| function(name, gc, frame)).concat();
    for loaded in Loaded::each_tier(&source, &[]) {
        let machine = Machine::new(&loaded);
        for (name, _, frame) in functions {
            assert_eq!(machine.call(name, &[1 << 40]), Err(Trap::StackOverflow));
            assert!(machine.backtrace.borrow().len() >= crate::STACK_BYTES / (frame + 128));
            assert_eq!(machine.call(name, &[3]), Ok(3));
        }
    }
}

const SPIN: &str = "
    import @again(i64) -> i64 host
    func @spin(flag: i64) gc gc0 {
        jump top
    top:
        store [flag], 1:i64 volatile
        jump top
    }
    func @nest() -> i64 gc gc0 {
        x = call @again(context)
        poll
        return x
    }";

extern "sysv64" fn again(machine: &Machine<'_>) -> u64 {
    machine.thread.cancel();
    let mut flag = 0u64;
    assert_eq!(machine.call("spin", &[&raw mut flag as u64]), Err(Trap::Cancelled));
    0
}

#[test]
fn another_thread_cancels_an_endless_loop() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    for loaded in Loaded::each_tier(SPIN, imports![again]) {
        let (machine, is_spinning) = (Machine::new(&loaded), AtomicU64::new(0));
        let thread = &machine.thread;
        for _ in 0..2 {
            is_spinning.store(0, Relaxed);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while is_spinning.load(Relaxed) == 0 {
                        std::thread::yield_now();
                    }
                    thread.cancel();
                });
                let outcome = machine.call("spin", &[is_spinning.as_ptr() as u64]);
                assert_eq!(outcome, Err(Trap::Cancelled));
            });
            assert!(!thread.is_cancelled());
        }
    }
}

#[test]
fn cancelling_ends_every_nested_call_and_no_later_one() {
    for loaded in Loaded::each_tier(SPIN, imports![again]) {
        let machine = Machine::new(&loaded);
        assert_eq!(machine.call("nest", &[]), Err(Trap::Cancelled));
        assert!(!machine.thread.is_cancelled());
    }
}

#[test]
fn an_interrupt_reaches_the_host_once_and_a_withdrawn_cancel_never() {
    let source = "func @f() -> i64 gc gc0 {\n poll\n poll\n return 1\n }";
    for loaded in Loaded::each_tier(source, &[]) {
        let machine = Machine::new(&loaded);
        machine.thread.cancel();
        machine.thread.clear_cancel();
        machine.thread.interrupt();
        assert_eq!([machine.call("f", &[]), machine.call("f", &[])], [Ok(1); 2]);
        assert_eq!(machine.polls.get(), 1);
    }
}

extern "sysv64" fn throw(machine: &Machine<'_>, value: u64) {
    gc(machine);
    // SAFETY: this is a host function, and throws a new cell or a number as the edge expects.
    unsafe { machine.thread.throw(if value < 100 { cell(value) as u64 } else { value }) }
}

/// Calls `@thrower` again, and passes on what that throws, plus 1.
extern "sysv64" fn reenter(machine: &Machine<'_>, value: u64) {
    let Err(Trap::Thrown(thrown)) = machine.call("thrower", &[value]) else { panic!("no throw") };
    throw(machine, thrown + 1);
}

const THROWS: &str = "
    import @cell(i64) -> ref leaf
    import @throw(i64, i64) host
    import @reenter(i64, i64) host
    func @thrower(value: i64) -> i64 never_inline gc gc0 {
        a = call @cell(1000)
        b = call @cell(2000)
        c = call @cell(3000)
        call @throw(context, value)
        x: i64 = load [a]
        y: i64 = load [b]
        z: i64 = load [c]
        xy = add x, y
        xyz = add xy, z
        return xyz
    }
    func @catch(value: i64, kept: i64) -> i64, i64, i64, i64 gc gc0 {
        a = call @cell(10)
        b = call @cell(20)
        past = offset b, 64
        invoke @thrower(value) to returned unwind caught
    returned(r: i64):
        return 0, 0, 0, 0
    caught(thrown: ref):
        t: i64 = load [thrown]
        x: i64 = load [a]
        y: i64 = load [past-64]
        return t, x, y, kept
    }
    func @catch_across_host(value: i64) -> i64 gc gc0 {
        a = call @cell(5)
        invoke @reenter(context, value) to returned unwind caught
    returned:
        return 0
    caught(thrown: i64):
        x: i64 = load [a]
        sum = add thrown, x
        return sum
    }";

#[test]
fn a_throw_lands_at_the_nearest_edge_with_registers_and_references_right() {
    for loaded in Loaded::each_tier(THROWS, imports![cell, throw, reenter]) {
        let results = Machine::new(&loaded).call_with("catch", Arguments::integers(&[7, 99]));
        assert_eq!(results.unwrap().general, [7, 10, 20, 99]);
    }
}

#[test]
fn a_throw_never_crosses_a_host_frame() {
    for loaded in Loaded::each_tier(THROWS, imports![cell, throw, reenter]) {
        let machine = Machine::new(&loaded);
        assert_eq!(machine.call("catch_across_host", &[100]), Ok(106));
        assert_eq!(*machine.backtrace.borrow(), ["thrower:9"]);
    }
}

#[test]
fn a_host_function_raises_a_trap_that_no_edge_catches() {
    extern "sysv64" fn throw(machine: &Machine<'_>) {
        // SAFETY: this is a host function.
        unsafe { machine.thread.raise(Trap::OutOfMemory) }
    }
    for loaded in Loaded::each_tier(THROWS, imports![cell, throw, reenter]) {
        let machine = Machine::new(&loaded);
        assert_eq!(machine.call("catch", &[7, 99]), Err(Trap::OutOfMemory));
        assert_eq!(*machine.backtrace.borrow(), ["thrower:9", "catch:21"]);
    }
}
