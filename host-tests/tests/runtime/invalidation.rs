//! Frames that the host takes over, and a stack overflow that is caught.

use std::cell::RefCell;

use stillpoint_runtime::{Arguments, Backtrace, Host, Results, Resumption, Thread, Trap, Value};

use crate::{Loaded, Machine, cell, imports, move_cells};

/// `@stale` has a reference and a number in its state, and would give -1 or -2 by itself. `@outer` keeps
/// values in the registers that `@stale` saves.
const SOURCE: &str = "
    strategy lazy invalidation no_entry_polls
    import @cell(i64) -> ref leaf
    import @invalidate(i64, i64) -> i64 host
    func @stale(n: i64, mode: i64) -> i64, f64 gc lazy never_inline {
        object = call @cell(n)
        more = add n, 1
        switch mode, [plain, plain, caught, polled, stateless, exit], plain
    plain:
        call @invalidate(context, mode) deopt 1 (object, more)
        return -1, 0.0
    caught:
        invoke @invalidate(context, 1) deopt 1 (object, more) to returned unwind landed
    returned(r: i64):
        return -1, 0.0
    landed(thrown: i64):
        return -2, 0.0
    polled:
        poll deopt 1 (object, more)
        return -1, 0.0
    stateless:
        done = call @invalidate(context, 0)
        return done, 0.0
    exit:
        left = call @invalidate(context, 0) deopt 1 (object, more) live_in
        return left, 0.0
    }
    func @outer(n: i64, mode: i64) -> i64 gc lazy {
        kept = call @cell(1000000)
        square = mul n, n
        invoke @stale(n, mode) to returned unwind landed
    returned(whole: i64, fraction: f64):
        rounded = to_i64 fraction
        both = add whole, rounded
        jump done(both)
    landed(thrown: i64):
        negative = neg thrown
        jump done(negative)
    done(result: i64):
        x: i64 = load [kept]
        sum = add x, result
        all = add sum, square
        return all
    }";

/// Invalidates the innermost frame and then collects. Gives whether it could, or in mode 1 throws.
extern "sysv64" fn invalidate(machine: &Machine<'_>, mode: u64) -> u64 {
    let (mut stack, mut is_first) = (machine.stack(), true);
    // SAFETY: `Interpreter::deoptimize` gives the results of `@stale`.
    let done = unsafe { stack.invalidate(|_| std::mem::take(&mut is_first)) };
    assert_eq!(stack.frames().map(|it| it.is_invalidated()).collect::<Vec<_>>(), [done, false]);
    move_cells([stack]);
    if mode == 1 {
        // SAFETY: this is a host function, and the edges take numbers.
        unsafe { machine.thread.throw(70) };
    }
    done.into()
}

struct Interpreter<'m> {
    machine: &'m Machine<'m>,
    /// What it ends with, in place of results.
    trap: Option<Trap>,
    frames: RefCell<Vec<u32>>,
}

impl Host for Interpreter<'_> {
    fn poll(&self, _: &Thread) -> Result<(), Trap> {
        invalidate(self.machine, 0);
        Ok(())
    }

    fn deoptimize(&self, _: &Thread, resumption: Resumption) -> Result<Results, Trap> {
        assert_eq!(move_cells([self.machine.stack()]), 2);
        let stack = self.machine.stack();
        let state = stack.frames().next().unwrap().deopt().next().unwrap();
        let [Value::Bits(object), Value::Bits(more)] = state.values().collect::<Vec<_>>()[..]
        else {
            panic!("a value is lost");
        };
        let mut results = Results::default();
        // SAFETY: the first value is a cell.
        results.general[0] = 1000 * unsafe { *(object as *const u64) } + 100 * more;
        results.general[0] += if let Resumption::Thrown(value) = resumption { value } else { 0 };
        results.sse[0][0] = 5f64.to_bits();
        self.trap.map_or(Ok(results), Err)
    }

    fn trap(&self, _: &Trap, backtrace: Backtrace<'_>) {
        self.frames.replace(backtrace.map(|frame| frame.function).collect());
    }
}

fn call(
    machine: &Machine<'_>,
    host: &dyn Host,
    name: &str,
    arguments: &[u64],
) -> Result<u64, Trap> {
    let code = machine.loaded.code();
    let call = machine.loaded.describe(name, &code, host);
    // SAFETY: the tests pass what their functions take, and run each machine on one thread.
    unsafe { machine.thread.call(&call, Arguments::integers(arguments)) }.map(|it| it.general[0])
}

#[test]
fn the_host_finishes_an_invalidated_frame_however_control_comes_back() {
    const OUTER: u64 = 1_000_009;
    const FINISHED: u64 = OUTER + 3405;
    for loaded in Loaded::each_tier(SOURCE, imports![cell, invalidate]) {
        let machine = Machine::new(&loaded);
        machine.thread.set_polling(true);
        let run = |mode, trap| {
            let host = Interpreter { machine: &machine, trap, frames: RefCell::default() };
            (call(&machine, &host, "outer", &[3, mode]), host.frames.take().len())
        };
        assert_eq!(run(0, None).0, Ok(FINISHED));
        // A throw passes through a frame that has no unwind edge.
        assert_eq!(run(1, None).0, Ok(OUTER - 70));
        assert_eq!(run(2, None).0, Ok(FINISHED + 70));
        assert_eq!(run(3, None).0, Ok(FINISHED));
        // A frame with no state goes on by itself.
        assert_eq!(run(4, None).0, Ok(OUTER));
        // So does one at a side exit, whose work the host would otherwise do twice.
        assert_eq!(run(5, None).0, Ok(OUTER));
        // What the host throws is not for the frame's own edge.
        assert_eq!(run(2, Some(Trap::Thrown(8))).0, Ok(OUTER - 8));
        assert_eq!(run(0, Some(Trap::OutOfMemory)), (Err(Trap::OutOfMemory), 1));
        assert_eq!(call(&machine, &(), "outer", &[3, 0]), Err(Trap::Invalidated));
    }
}

#[test]
fn no_frame_is_invalidated_unless_its_strategy_allows() {
    for loaded in Loaded::each_tier(&SOURCE.replace("invalidation", ""), imports![cell, invalidate])
    {
        assert_eq!(Machine::new(&loaded).call("outer", &[3, 0]), Ok(1_000_008));
    }
}

#[test]
fn a_stack_overflow_is_thrown_if_the_host_says_so() {
    struct Throws;
    impl Host for Throws {
        fn stack_overflow(&self) -> Option<u64> {
            Some(500)
        }
    }
    // By a poll, by a prologue's check, and by that of a large frame. A leaf cannot throw.
    let callees = [("gc gc0", 8, true), ("", 8, true), ("", 4000, true), ("leaf", 8, false)];
    for (attribute, size, is_caught) in callees {
        let source = format!(
            "func @down(n: i64) -> i64 never_inline {attribute} {{
                slot $s size {size}
                store [$s], n volatile
                more = add n, 1
                below = call @down(more)
                sum = add below, n
                return sum
            }}
            func @middle(n: i64) -> i64 never_inline {{
                r = call @down(n)
                return r
            }}
            func @catch(n: i64) -> i64 {{
                square = mul n, n
                invoke @middle(n) to returned unwind landed
            returned(r: i64):
                return 0
            landed(thrown: i64):
                sum = add thrown, square
                return sum
            }}"
        );
        for loaded in Loaded::each_tier(&source, &[]) {
            let machine = Machine::new(&loaded);
            let expected = if is_caught { Ok(549) } else { Err(Trap::StackOverflow) };
            assert_eq!(call(&machine, &Throws, "catch", &[7]), expected);
            assert_eq!(call(&machine, &Throws, "down", &[7]), expected.and(Err(Trap::Thrown(500))));
            assert_eq!(call(&machine, &(), "catch", &[7]), Err(Trap::StackOverflow));
        }
    }
}
