//! Helpers that call back into the program.

use std::ptr::NonNull;
use std::time::Duration;

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::{Trap, *};
use stillpoint_tests::bpf::call_within;

use crate::{instances, outcome};

type Table = Box<[[u8; 2]; 3]>;

fn helpers() -> Helpers<'static, Table> {
    let mut helpers = Helpers::new(&System);
    let repeat = |_: &mut Call<Table>, count: u64, round: Callback, _: Passed<1>| match round.cursor
    {
        done if done == count || round.result.is_some_and(|it| it != 0) => Step::Return(done),
        index => Step::Call { cursor: index + 1, arguments: (index,) },
    };
    let for_each = |call: &mut Call<Table>, _: Passed<3>, round: Callback| -> Result<_, Trap> {
        let Some([key, value]) = call.context.get_mut(round.cursor as usize) else {
            return Ok(Step::Return(0));
        };
        *key = round.cursor as u8 + 1;
        let [key, value] =
            [key, value].map(|byte| NonNull::slice_from_raw_parts(NonNull::from(byte), 1));
        // SAFETY: the table outlives the call, and the program does not run while this uses it.
        let (key, value) = unsafe { (call.scope.lend(key, false)?, call.scope.lend(value, true)?) };
        Ok(Step::Call { cursor: round.cursor + 1, arguments: (key, 7, value) })
    };
    helpers.add(181, repeat).unwrap();
    helpers.add_named("for_each", for_each).unwrap();
    helpers
}

fn source(callbacks: &str, body: &str) -> String {
    format!(
        "static u64 (*const repeat)(u64, void *, void *) = (void *)181; u64 for_each(void *, void *);
         {callbacks} u64 entry(u8 *mem) {{ u64 total = 0; {body} }}"
    )
}

#[track_caller]
fn check(callbacks: &str, body: &str, expected: Result<u64, FaultKind>) {
    for (engine, mut instance) in
        instances(&source(callbacks, body), &helpers(), ContextLayout::MEMORY)
    {
        assert_eq!(outcome(instance.run(&mut [5])), expected, "{engine:?}: {body}");
    }
}

const ADD: &str = "static u64 add(u64 index, u64 *total) { return (*total += index) > 20; }";

#[test]
fn the_callback_gets_the_helpers_numbers_and_the_programs_pointer() {
    check(ADD, "u64 rounds = repeat(*mem, add, &total); return rounds * 100 + total;", Ok(510));
    check(ADD, "u64 rounds = repeat(50, add, &total); return rounds * 100 + total;", Ok(721));
    check(ADD, "return repeat(0, 0, 0);", Ok(0));
    check(ADD, "return repeat(1, 0, 0);", Err(NullPointer));
    check(ADD, "return repeat(1, mem, 0);", Err(BadPointer));
    check(ADD, "return repeat(1, add, mem);", Err(OutOfBounds));
}

#[test]
fn callbacks_nest_allocate_and_recurse() {
    let nested = format!(
        "{ADD} static u64 outer(u64 index, u64 *total) {{ gc_alloc(1 << 16); repeat(index, add, total); return 0; }}"
    );
    check(&nested, "repeat(5, outer, &total); return total;", Ok(10));
    check(
        "static u64 again(u64 index, void *self) { return repeat(1, self, self); }",
        "return again(0, again);",
        Err(StackOverflow),
    );
}

#[test]
fn the_callback_gets_loans() {
    let visit = |body| {
        format!(
            "static u64 visit(u8 *key, u64 seven, u8 *value, u64 *total) {{ {body} return 0; }}"
        )
    };
    let twice = "for_each(&total, visit); for_each(&total, visit); return total;";
    check(&visit("*total += *value += *key * seven;"), twice, Ok(126));
    check(&visit("*key = 0;"), twice, Err(ReadOnly));
    check(&visit("value[1] = 0;"), twice, Err(OutOfBounds));
}

#[test]
fn a_helper_with_a_callback_is_reached_by_its_number_in_a_register() {
    check(
        ADD,
        "u64 (*volatile it)(u64, void *, void *) = repeat; return it(3, add, &total) + total;",
        Ok(6),
    );
    let chosen = "u64 (*volatile it)(u64, void *, void *) = repeat;
                  if (*mem) *(volatile u8 *)&it = 0;
                  return it(3, add, &total);";
    check(ADD, chosen, Err(NullPointer));
}

#[test]
fn endless_rounds_can_be_cancelled() {
    let source = source("static u64 idle(void) { return 0; }", "return repeat(-1, idle, 0);");
    for (_, mut instance) in instances(&source, &helpers(), ContextLayout::MEMORY) {
        assert_eq!(
            outcome(call_within(&mut instance, &mut [], Duration::from_millis(5))),
            Err(Timeout)
        );
    }
}

#[test]
fn a_callback_and_a_step_go_together() {
    let mut helpers = Helpers::new(&System);
    assert!(helpers.add(1, |_: &mut Call, _: Callback| ()).is_err());
    assert!(helpers.add(1, |_: &mut Call| Step::<()>::Return(0)).is_err());
    assert!(
        helpers.add(1, |_: &mut Call, _: Callback, _: Passed<5>| Step::<()>::Return(0)).is_err()
    );
    assert!(
        helpers.add(1, |_: &mut Call, _: Callback, _: Passed<4>| Step::<()>::Return(0)).is_ok()
    );
}
