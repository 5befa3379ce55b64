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
    helpers.add_direct(100, |_: &mut DirectCall, _: Bytes, _: u64| ()).unwrap();
    let read = |call: &mut Call, at: Ptr, len: u64| call.scope.bytes(at, len).map(drop);
    let write = |call: &mut Call, at: Ptr, len: u64| call.scope.bytes_mut(at, len).map(drop);
    let scan = |call: &mut Call, at: Ptr| call.scope.c_string(at).map(drop);
    let shuffle = |call: &mut Call, at: Object, len: u64| {
        (0..len).step_by(16).try_for_each(|offset| {
            let word = call.scope.load(at.skip(offset))?;
            call.scope.store(at.skip(offset + 8), word)
        })
    };
    helpers.add_named("shuffle", shuffle).unwrap();
    helpers.add_named("take", read).unwrap();
    helpers.add_named("put", write).unwrap();
    helpers.add_named("scan", scan).unwrap();
    helpers.add_named("make", |call: &mut Call, len: u64| call.scope.allocate(len, 1)).unwrap();
    for (work, most) in [
        ("memset(big, 1, sizeof big)", 13),
        ("memcmp(big, big, sizeof big)", 13),
        ("look(big, sizeof big)", 13),
        ("((void (*)(void *, u64))(100 + (u64)big[1]))(big, sizeof big)", 13),
        ("take(big, sizeof big)", 13),
        ("put(big, sizeof big)", 13),
        ("big[1] || memset(big, 1, sizeof big), big[0] = 1, scan(big)", 13),
        ("make(sizeof big)", 13),
        ("shuffle(big, sizeof big)", 13),
        ("bpf_map_update_elem(&wide, &(u32){ 0 }, big, BPF_ANY)", 13),
        ("bpf_map_update_elem(big[1] ? (void *)&locked : &wide, &(u32){ 0 }, big, BPF_ANY)", 13),
        ("gc_alloc(sizeof big)", 13),
        ("gc_try_alloc(sizeof big)", 13),
        ("big[1] = down(1000 + big[2])", 30),
    ] {
        let image = compile_c(&format!(
            r#"static u8 big[1 << 16];
             void look(void *, u64), take(void *, u64), put(void *, u64), scan(void *), *make(u64), shuffle(void *, u64);
             #define ARRAY(...) struct {{ __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, __VA_ARGS__); __uint(max_entries, 1); }}
             ARRAY(u8[1 << 16]) wide SEC(".maps");
             ARRAY(struct {{ struct bpf_spin_lock {{ u32 val; }} lock; }}) locked SEC(".maps");
             static __attribute__((noinline)) u64 down(u64 n) {{ return n ? down(n - 1) * 3 % 1000 + 1 : 0; }}
             u64 entry(volatile u64 *count) {{ for (;;) ++*count, {work}, big[0]++; }}"#
        ));
        for mut instance in metered(&image, &helpers, 100_000) {
            let count = count(&mut instance);
            assert!((1..=most).contains(&count), "{work}: {count}");
        }
    }
}

#[test]
fn collections_of_a_heap_that_stays_full_take_no_more_than_their_allowance() {
    for work in ["gc_try_alloc(2650 << 10)", "gc_available()"] {
        let image = compile_c(&format!(
            "static void **volatile kept;
             u64 entry(volatile u64 *count) {{
                 kept = kept ?: gc_alloc(1500 << 10);
                 for (;;) ++*count, *kept = gc_alloc(8), {work};
             }}"
        ));
        let instances = metered(&image, &Helpers::<()>::new(&System), 0);
        for (engine, metered) in Engine::selected().into_iter().zip(instances) {
            let limits = limits().heap(4 << 20).fuel(600_000).gc_stress(0);
            let mut instance = instantiate(metered.program(), &limits);
            assert!((0..3).all(|_| instance.run(&mut [0; 8]).is_err()));
            // Each collection that keeps the object takes 192,000.
            let stats = instance.stats();
            let whole =
                if engine == Engine::Interp { stats.collections } else { stats.full_collections };
            assert!(whole <= 24, "{work} on {engine:?}: {stats:?}");
        }
    }
}

#[test]
fn a_full_collection_stops_once_its_allowance_is_spent_and_goes_on_in_the_next_run() {
    let image = compile_c(
        "static struct node { struct node *next; u64 words[7]; } *volatile list;
         u64 entry(u8 *mem) {
             if (*mem) return gc_available();
             for (int i = 0; i < 1000; i++) { struct node *node = gc_new(struct node); node->next = list, list = node; }
             return 0;
         }",
    );
    let mut polling = Helpers::<()>::new(&System);
    polling.on_poll(400, |_| Ok(())).unwrap();
    for helpers in [Helpers::new(&System), polling] {
        let program = Program::new(&image, &helpers).unwrap();
        let program = program.compile(&CompileOptions::new().metered(), &MappedCode).unwrap();
        let limits = limits().gc_stress(0).pause_work(128 << 10).fuel(50_000);
        let mut instance = instantiate(&program, &limits);
        (0..50).for_each(|_| assert_eq!(instance.run(&mut [0]), Ok(0)));
        // Each run can pay for marking 400,000 bytes of the 3,600,000, and none for the slide.
        let before = instance.stats().moved_objects;
        for _ in 0..5 {
            assert!(instance.run(&mut [1]).is_ok());
            assert!(instance.verify_heap());
        }
        assert!(instance.stats().moved_objects < before + 5000);
        let pauses = |instance: &mut Instance<'_, ()>| {
            let before = instance.stats().full_collections;
            instance.run(&mut [1]).is_ok() && instance.stats().full_collections > before
        };
        let stopped = (0..30).take_while(|_| pauses(&mut instance)).count();
        assert!((1..30).contains(&stopped), "{stopped} more runs");
    }
}

#[test]
fn each_way_to_a_join_pays_for_its_own_instructions() {
    // A round has 6 instructions or 10, by turns.
    let source = "again: ldxdw r0, [r1]; add r0, 1; stxdw [r1], r0; jset r0, 1, odd
                  mov r2, 1; mov r2, 2; jeq r0, -2, out; mov r2, 3; odd: mov r2, 4; ja again; out: exit";
    for mut instance in metered(&assemble(&lines(source)), &Helpers::<()>::new(&System), 8000) {
        let count = count(&mut instance);
        assert!((1000..=1001).contains(&count), "{count}");
    }
}

#[test]
fn a_large_frame_takes_fuel() {
    let source = "mov r6, r1; again: ldxdw r0, [r6]; add r0, 1; stxdw [r6], r0; call deep; ja again
                  .function deep, frame 32768; mov r1, r10; stb [r10-32000], 1; exit; .end";
    for mut instance in metered(&assemble(&lines(source)), &Helpers::<()>::new(&System), 100_000) {
        assert_eq!(count(&mut instance), 25);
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
