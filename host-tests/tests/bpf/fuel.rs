//! Runs that are bounded without a timer: fuel, the callback at polls, and the stack of each run.

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, compile_c, instantiate, limits};

use crate::{lines, outcome};

fn metered<C: Default + 'static>(
    image: &Image,
    helpers: &Helpers<'static, C>,
    fuel: u64,
) -> Vec<Instance<'static, C>> {
    let program = Program::new(image, helpers).unwrap();
    let prepare = |engine: Engine| match engine.options() {
        Some(options) => program.compile(&options.metered(), &MappedCode).unwrap(),
        None => program.clone(),
    };
    Engine::selected()
        .into_iter()
        .map(|it| instantiate(&prepare(it), &limits().fuel(fuel)))
        .collect()
}

/// How often a program counted in its memory before it was stopped.
fn count<C: 'static>(instance: &mut Instance<'static, C>) -> u64 {
    let mut memory = [0; 8];
    assert_eq!(outcome(instance.run(&mut memory)), Err(Timeout));
    u64::from_le_bytes(memory)
}

const COUNTING: &str = "again: ldxdw r0, [r1]; add r0, 1; stxdw [r1], r0; ja again";

#[test]
fn fuel_counts_instructions_and_stops_at_the_same_place_each_time() {
    for mut instance in metered(&assemble(&lines(COUNTING)), &Helpers::<()>::new(&System), 4000) {
        let first = count(&mut instance);
        assert!((999..=1000).contains(&first), "{first}");
        assert_eq!([count(&mut instance), count(&mut instance)], [first; 2]);
        instance.set_fuel(Some(8000)).unwrap();
        assert_eq!(count(&mut instance), first + 1000);
    }
}

#[test]
fn every_kind_of_long_work_takes_fuel() {
    let mut helpers = Helpers::new(&System);
    helpers.add_direct_named("look", |_: &mut DirectCall, _: Bytes, _: u64| ()).unwrap();
    for (work, most) in [
        ("memset(big, 1, sizeof big)", 13),
        ("memcmp(big, big, sizeof big)", 13),
        ("look(big, sizeof big)", 13),
        ("gc_alloc(sizeof big)", 13),
        ("gc_try_alloc(sizeof big)", 13),
        ("big[1] = down(1000 + big[2])", 30),
        ("kept = kept ?: gc_alloc(1 << 20), *kept = gc_alloc(8), gc_available()", 3),
    ] {
        let image = compile_c(&format!(
            "static u8 big[1 << 16]; static void **volatile kept; void look(void *, u64);
             static __attribute__((noinline)) u64 down(u64 n) {{ return n ? down(n - 1) * 3 % 1000 + 1 : 0; }}
             u64 entry(volatile u64 *count) {{ for (;;) ++*count, {work}, big[0]++; }}"
        ));
        for mut instance in metered(&image, &helpers, 100_000) {
            let count = count(&mut instance);
            assert!((1..=most).contains(&count), "{work}: {count}");
        }
    }
}

#[test]
fn enough_fuel_changes_nothing_and_a_refused_allocation_takes_none() {
    let image = compile_c(
        "u64 entry(u8 *mem) { u64 n = 0; for (int i = 0; i < *mem; i++) n += !gc_try_alloc(1ul << 40); return n; }",
    );
    for mut instance in metered(&image, &Helpers::<()>::new(&System), 1000) {
        assert_eq!([instance.run(&mut [20]), instance.run(&mut [20])], [Ok(20), Ok(20)]);
    }
}

#[test]
fn code_that_is_not_metered_has_no_trace_of_fuel_and_refuses_it() {
    let program = Program::new(&assemble(&lines(COUNTING)), &Helpers::<()>::new(&System)).unwrap();
    let ir = |options| {
        stillpoint_codegen::text::print(program.lower(&options).unwrap().module_mut()).to_string()
    };
    let traces = |ir: String| ["class 1", "stillpoint_bridge"].map(|it| ir.contains(it));
    assert_eq!(
        [CompileOptions::new(), CompileOptions::new().metered()].map(ir).map(traces),
        [[false; 2], [true; 2]]
    );
    let compiled = program.compile(&CompileOptions::new(), &MappedCode).unwrap();
    let refusal = Instance::new(&compiled, (), &Limits::new().fuel(1)).unwrap_err();
    assert!(refusal.to_string().contains("CompileOptions::metered"));
}

#[test]
fn the_host_is_called_at_polls_and_can_stop_the_run() {
    let mut helpers = Helpers::<u64>::new(&System);
    let poll = |polls: &mut u64| {
        *polls += 1;
        if *polls == 25 { Err(Timeout.into()) } else { Ok(()) }
    };
    helpers.on_poll(400, poll).unwrap();
    let image = assemble(&lines(COUNTING));
    for engine in Engine::selected() {
        let mut instance = instantiate(
            &engine.prepare(&Program::new(&image, &helpers).unwrap()).unwrap(),
            &limits(),
        );
        assert!((2500..2550).contains(&count(&mut instance)), "{engine:?}");
    }
    let unpolled = metered(&image, &Helpers::<()>::new(&System), 4000);
    for (mut polled, mut unpolled) in metered(&image, &helpers, 4000).into_iter().zip(unpolled) {
        assert_eq!((count(&mut polled), *polled.context()), (count(&mut unpolled), 9));
    }
}

#[test]
fn each_run_has_the_stack_that_the_host_last_gave() {
    let image = compile_c(
        "static __attribute__((noinline)) u64 down(u64 n) { return n ? down(n - 1) * 3 % 1000 + 1 : 0; }
         u64 entry(u8 *mem) { return down(*mem * 100) < 2000; }",
    );
    for engine in Engine::selected() {
        let program =
            engine.prepare(&Program::new(&image, &Helpers::<()>::new(&System)).unwrap()).unwrap();
        let mut instance = instantiate(&program, &limits());
        for (stack, expected) in [(1 << 20, Ok(1)), (8 << 10, Err(StackOverflow)), (1 << 20, Ok(1))]
        {
            // SAFETY: a test's thread has 2 MiB.
            unsafe { instance.set_stack(stack) };
            assert_eq!(outcome(instance.run(&mut [20])), expected, "{engine:?}");
        }
    }
}
