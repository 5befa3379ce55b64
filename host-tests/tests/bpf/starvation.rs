//! However little fuel its calls have, a program whose heap fills up is told so, and can let go.

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, compile_c, instantiate, limits};

/// A program that adds a node to a list in each call, after a `step` that says whether there is room. It
/// gives 0 when it drops the list.
fn hoarder(step: &str) -> Image<'static> {
    compile_c(&format!(
        "struct node {{ struct node *next; u64 words[100]; }} *volatile head, *volatile newest;
         void *volatile a, *volatile b;
         static int temporaries(int count) {{
             while (count--) if (a = NULL, !(a = gc_try_alloc(30000))) return 0;
             return 1;
         }}
         static void *volatile table[150];
         static void stores(int count) {{ for (void *young = gc_try_alloc(8); count--;) table[count] = young; }}
         static int spin(volatile int rounds) {{ while (rounds) rounds--; return 1; }}
         u64 entry(void) {{
             newest = head;
             struct node *node = ({step}) ? gc_try_new(struct node) : NULL;
             if (!node) {{ head = newest = NULL; return 0; }}
             node->next = head, head = node;
             return 1;
         }}"
    ))
}

fn metered<C: 'static>(
    image: &Image,
    helpers: &Helpers<'static, C>,
    engine: Engine,
) -> Program<'static, C> {
    let program = Program::new(image, helpers).unwrap();
    engine
        .options()
        .map_or(program.clone(), |it| program.compile(&it.metered(), &MappedCode).unwrap())
}

#[test]
fn calls_that_are_too_short_for_a_full_collection_still_get_their_null() {
    for (step, fuel) in [
        ("a = gc_try_new(struct node)", 20_000),
        ("a = b = NULL, (a = gc_try_alloc(50000)) && (b = gc_try_alloc(50000))", 20_000),
        (
            "a = b = NULL, (a = gc_try_alloc(30000), b = gc_try_alloc(30000), gc_try_alloc(30000)) && a && b",
            20_000,
        ),
        ("gc_room(2000) >= 2000", 2000),
        ("gc_available() >= 2000", 2000),
        ("gc_available(), 1", 2000),
        // Emptying the barrier's buffer takes all of the allowance.
        ("stores(150), gc_available() >= 2000", 2000),
        // Near the limit, each of these takes a collection.
        ("temporaries(5)", 300_000),
        // The run can pay for one, but not on top of its own work.
        ("temporaries(1) && spin(200)", 5000),
    ] {
        let image = hoarder(step);
        for (engine, idle_moments) in
            [(Engine::Opt, 0), (Engine::Fast, 3), (Engine::Opt, 200), (Engine::Interp, 0)]
        {
            let program = metered(&image, &Helpers::<()>::new(&System), engine);
            let limits = limits().gc_stress(0).heap(1 << 20).pause_work(128 << 10).fuel(fuel);
            let mut instance = instantiate(&program, &limits);
            let mut outcomes = std::iter::repeat_with(|| {
                (0..idle_moments).take_while(|_| instance.idle()).for_each(drop);
                instance.run(&mut []).ok()
            });
            let context = format!("{step} with {fuel} on {engine:?}");
            let before: Vec<_> =
                outcomes.by_ref().take(3000).take_while(|&it| it != Some(0)).collect();
            let passed = before.iter().flatten().count();
            assert!(before.len() < 3000 && passed > 600, "{passed} of {}: {context}", before.len());
            let passed = outcomes.take(100).filter(|&it| it == Some(1)).count();
            assert!(passed > 60, "{passed} afterwards: {context}");
        }
    }
}

#[test]
fn collections_take_none_of_a_run_s_own_fuel_and_still_bring_on_the_callback() {
    let image = compile_c(
        "static void **volatile kept;
         u64 entry(volatile u64 *count) {
             if (!kept) kept = gc_alloc(200000);
             for (int i = 0; i < count[1]; i++) *kept = gc_alloc(8), gc_available();
             for (;;) ++*count;
         }",
    );
    let mut helpers = Helpers::<u64>::new(&System);
    let count_poll = |polls: &mut u64| {
        *polls += 1;
        Ok(())
    };
    helpers.on_poll(20_000, count_poll).unwrap();
    for engine in [Engine::Opt, Engine::Fast, Engine::Interp] {
        let limits = limits().gc_stress(0).fuel(400_000);
        let mut instance = instantiate(&metered(&image, &helpers, engine), &limits);
        let [_, (count, polls), (count_after, more_polls)] = [0, 0, 6].map(|collections| {
            let mut memory = [0; 16];
            memory[8] = collections;
            *instance.context_mut() = 0;
            assert_eq!(instance.run(&mut memory).map_err(|it| it.kind()), Err(FaultKind::Timeout));
            (u64::from_le_bytes(memory[..8].try_into().unwrap()), *instance.context_mut())
        });
        assert!(count - count_after < 100, "{count} and {count_after} on {engine:?}");
        assert!(more_polls >= polls + 5, "{polls} and {more_polls} on {engine:?}");
    }
}

#[test]
fn a_call_that_has_had_its_null_finds_the_room_that_it_then_makes() {
    let image = compile_c(
        "struct node { struct node *next; u64 words[100]; } *volatile head, *volatile newest;
         u64 entry(void) {
             newest = head;
             struct node *node = gc_try_new(struct node);
             if (!node) return head = newest = NULL, 2 + !gc_try_alloc(50000);
             node->next = head, head = node;
             return 1;
         }",
    );
    for engine in [Engine::Opt, Engine::Interp] {
        let limits = limits().gc_stress(0).heap(1 << 20).fuel(20_000);
        let mut instance =
            instantiate(&metered(&image, &Helpers::<()>::new(&System), engine), &limits);
        let answer = (0..3000).filter_map(|_| instance.run(&mut []).ok()).find(|&it| it != 1);
        assert_eq!(answer, Some(2), "{engine:?}");
    }
}

#[test]
fn scanning_a_deep_stack_for_each_few_objects_is_paid_for() {
    let image = compile_c(
        "struct node { struct node *next; u64 words[100]; } *volatile head;
         static __attribute__((noinline)) u64 down(u64 depth) {
             if (depth) return down(depth - 1) * 3 % 1000;
             for (struct node *node; (node = gc_try_new(struct node)); head = node) node->next = head;
             for (int i = 0; i < 8; i++) head = head->next;
             for (;;) { void *volatile garbage = gc_try_alloc(800); }
         }
         u64 entry(void) { return down(5000); }",
    );
    for engine in [Engine::Opt, Engine::Fast] {
        let program = metered(&image, &Helpers::<()>::new(&System), engine);
        let mut instance =
            instantiate(&program, &limits().gc_stress(0).heap(1 << 20).fuel(300_000));
        assert_eq!(instance.run(&mut []).map_err(|it| it.kind()), Err(FaultKind::Timeout));
        // The stack has at least 80,000 bytes, and the allowance pays for 2,400,000.
        let collections = instance.stats().collections;
        assert!((3..70).contains(&collections), "{collections} on {engine:?}");
    }
}

/// Calls that allocate under a stack of 500 KB, after what they do `first`. Then they add to a list if they are to `hoard`.
fn deep_calls(
    hoard: bool,
    first: &str,
    limits: Limits,
    engine: Engine,
) -> impl Iterator<Item = Option<u64>> + use<> {
    let image = compile_c(&format!(
        "struct node {{ struct node *next; u64 words[900]; }} *volatile head;
         void *volatile garbage;
         static __attribute__((noinline)) u64 down(u64 depth) {{
             volatile u64 own[60];
             own[depth % 60] = 1;
             if (depth) return down(depth - 1) & own[depth % 60];
             for (int i = 0; i < 200; i++) if (garbage = NULL, !(garbage = gc_try_alloc(1000))) return 0;
             return 1;
         }}
         u64 entry(void) {{
             {first};
             struct node *node = down(1000) ? gc_try_new(struct node) : NULL;
             if (!node) {{ head = NULL; return 0; }}
             if ({hoard}) node->next = head, head = node;
             return 1;
         }}",
        hoard = u8::from(hoard)
    ));
    let program = metered(&image, &Helpers::<()>::new(&System), engine);
    let mut instance = instantiate(&program, &limits.gc_stress(0));
    std::iter::repeat_with(move || instance.run(&mut []).ok())
}

#[test]
fn a_deep_stack_neither_starves_a_full_heap_nor_costs_a_roomy_one() {
    for engine in [Engine::Opt, Engine::Fast] {
        let (full, roomy) =
            (limits().heap(1 << 20).fuel(70_000), limits().heap(64 << 20).fuel(70_000));
        assert!(deep_calls(true, "", full, engine).take(400).any(|it| it == Some(0)), "{engine:?}");
        assert!(deep_calls(false, "", roomy, engine).take(5).all(|it| it == Some(1)), "{engine:?}");
        let ask = "for (int i = 0; i < 40; i++) garbage = gc_alloc(8), gc_available()";
        let ask = format!("static void *volatile kept; kept = kept ?: gc_alloc(200000); {ask}");
        let mut calls = deep_calls(false, &ask, roomy.fuel(300_000), engine).take(5);
        assert!(calls.all(|it| it == Some(1)), "{engine:?}");
    }
}

#[test]
fn questions_for_room_do_not_get_routine_collections_refused() {
    let image = compile_c(
        "struct node { struct node *next; u64 words[100]; } *volatile head, *volatile garbage;
         static void add(int count) { while (count--) { struct node *node = gc_new(struct node); node->next = head, head = node; } }
         u64 entry(void) {
             add(200);
             for (int i = 0; i < 60; i++) garbage = gc_alloc(8), gc_available();
             for (int i = 0; i < 3000; i++) garbage = gc_alloc(800), add(i % 50 == 0);
             return 1;
         }",
    );
    for engine in [Engine::Opt, Engine::Interp] {
        let program = metered(&image, &Helpers::<()>::new(&System), engine);
        let mut instance =
            instantiate(&program, &limits().gc_stress(0).heap(2 << 20).fuel(1_000_000));
        assert_eq!(instance.run(&mut []).map_err(|it| it.kind()), Ok(1), "{engine:?}");
    }
}
