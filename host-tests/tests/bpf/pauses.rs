//! However a program or its host stores references, the collector keeps up in slices.

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, TestHost, compile_c, helpers, instantiate, limits};

const SOURCE: &str = "struct node { u64 number; } *table[40000], *young;
    u32 next;
    u64 fill(void) { for (u32 i = 0; i < 40000; i++) (table[i] = gc_new(struct node))->number = i; return 0; }
    u64 renew(void) { young = gc_new(struct node); return 0; }
    u64 store(void) { table[next++ % 40000] = young; return 0; }
    u64 copy(void) {
        table[0] = young;
        for (u32 len = 1; len <= 16384; len *= 2) memcpy(&table[len], table, 8 * len);
        return table[32767] == young;
    }
    u64 drop(void) { memset(table, 0, sizeof(table)); young = NULL; return 0; }";

fn each_tier(limits: &Limits) -> [Instance<'static, TestHost>; 2] {
    let entries = ["fill", "renew", "store", "copy", "drop"];
    let program = Program::with_entries(&compile_c(SOURCE), &helpers(), &entries).unwrap();
    [Engine::Opt, Engine::Fast].map(|it| instantiate(&it.prepare(&program).unwrap(), limits))
}

fn call(instance: &mut Instance<'static, TestHost>, name: &str) -> u64 {
    let entry = instance.program().entry(name).unwrap();
    instance.call(entry, &mut []).unwrap()
}

#[test]
fn stores_that_meet_no_allocation_and_no_poll_still_bring_on_a_pause() {
    for mut instance in each_tier(&limits().gc_stress(0)) {
        for (name, calls) in [("store", 5000), ("copy", 1)] {
            call(&mut instance, "renew");
            let before = instance.stats().collections;
            (0..calls).for_each(|_| _ = call(&mut instance, name));
            assert_eq!(instance.stats().collections, before + 1, "{name}");
        }
        assert!(instance.verify_heap());
    }
}

#[test]
fn a_helper_s_stores_bring_on_a_pause_before_the_next_helper() {
    let image = compile_c(
        "void spread(void *, void *), *volatile table;
         u64 entry(void) { table = gc_new_array(void *, 5000); spread(table, gc_alloc(8)); spread(table, NULL); return 0; }",
    );
    let mut helpers = Helpers::<()>::new(&stillpoint_alloc::System);
    let spread = |call: &mut Call, table: Object, value: Object| {
        (0..5000).try_for_each(|at| call.scope.store(table.skip(8 * at), value))
    };
    helpers.add_named("spread", spread).unwrap();
    let program = Engine::Fast.prepare(&Program::new(&image, &helpers).unwrap()).unwrap();
    let mut instance = instantiate(&program, &limits().gc_stress(0));
    assert_eq!(instance.run(&mut []), Ok(0));
    assert_eq!(instance.stats().collections, 1);
}

#[test]
fn idle_moments_free_what_a_program_has_let_go_of() {
    for mut instance in each_tier(&limits().gc_stress(0)) {
        call(&mut instance, "fill");
        assert!(instance.stats().used_bytes > 600_000);
        call(&mut instance, "drop");
        (0..10_000).for_each(|_| while instance.idle() {});
        let stats = instance.stats();
        assert!(stats.used_bytes < 1000 && stats.full_collections == 0, "{stats:?}");
    }
}

#[test]
fn a_lower_bound_makes_more_pauses() {
    let collections = [1 << 20, 128 << 10].map(|bytes| {
        let [mut instance, _] = each_tier(&limits().gc_stress(0).pause_work(bytes));
        call(&mut instance, "fill");
        instance.stats().collections
    });
    assert!(collections[1] > 2 * collections[0], "{collections:?}");
}

/// Moves the only reference to each node about: through locals, new objects, copies and large arrays. So
/// it needs every barrier and every last look at the stack, and stress fails it if one is missing.
const SHUFFLE: &str = "struct node { struct node *next; u64 number; } **table;
    static u64 state = 1;
    static u32 below(u32 bound) { state = state * 6364136223846793005ull + 1; return (state >> 33) % bound; }
    u64 entry(void) {
        enum { NODES = 100, STEP = 11 };
        struct node *held = NULL;
        u64 sum = 0;
        table = gc_new_array(struct node *, NODES * STEP);
        for (u32 i = 0; i < NODES; i++) (table[i * STEP] = gc_new(struct node))->number = i;
        (held = gc_new(struct node))->number = NODES;
        for (u32 round = 0; round < 3000; round++) {
            struct node **slot = &table[below(NODES) * STEP], *taken = *slot, *box = gc_new(struct node);
            switch (below(4)) {
            case 0: *slot = held, held = taken; break;
            case 1: box->next = taken, *slot = box; break;
            case 2: if (taken->next) *slot = taken->next; break;
            default: {
                struct node **other = &table[below(NODES) * STEP];
                memmove(slot, other, 8 + 8 * below(2)), *other = taken;
            }
            }
            if (below(100) == 0) table = memcpy(gc_new_array(struct node *, NODES * STEP), table, 8 * NODES * STEP);
        }
        for (u32 i = 0; i <= NODES; i++)
            for (struct node *node = i < NODES ? table[i * STEP] : held; node; node = node->next) sum += node->number;
        return sum;
    }";

#[test]
fn references_that_hide_from_the_marker_survive_stress() {
    let program = Program::new(&compile_c(SHUFFLE), &helpers()).unwrap();
    for engine in [Engine::Opt, Engine::Fast] {
        let compiled = engine.prepare(&program).unwrap();
        for period in [5, 31, 100] {
            let result = instantiate(&compiled, &limits().gc_stress(period)).run(&mut []);
            assert_eq!(result.map_err(|fault| fault.kind()), Ok(5050), "{engine:?} at {period}");
        }
    }
}

/// Both tiers' instances of `source`, metered and with no stress.
fn metered(source: &str, entries: &[&str], limits: Limits) -> [Instance<'static, TestHost>; 2] {
    let program = Program::with_entries(&compile_c(source), &helpers(), entries).unwrap();
    [Tier::Opt, Tier::Fast].map(|tier| {
        let options = CompileOptions::new().tier(tier).metered();
        instantiate(&program.compile(&options, &MappedCode).unwrap(), &limits.gc_stress(0))
    })
}

#[test]
fn a_question_for_much_room_stops_when_its_allowance_is_spent() {
    let source = "struct node { struct node *next; u64 words[5]; } *volatile head;
        u64 grow(void) {
            for (int i = 0; i < 50; i++) { struct node *node = gc_new(struct node); node->next = head, head = node; }
            return 0;
        }
        u64 ask(void) { return gc_room(3000000); }";
    for mut instance in metered(source, &["grow", "ask"], limits().heap(16 << 20).fuel(50_000)) {
        (0..4800).for_each(|_| _ = call(&mut instance, "grow"));
        let (ask, cycles) = (instance.program().entry("ask").unwrap(), instance.stats().cycles);
        // Unstopped, each question would do most of a cycle.
        for _ in 0..10 {
            assert!(instance.call(ask, &mut []).unwrap() < 3_000_000);
        }
        assert!(instance.stats().cycles <= cycles + 1, "{:?}", instance.stats());
    }
}

#[test]
fn idle_moments_free_what_a_call_held_when_it_ran_out_of_memory() {
    let source = "struct node { struct node *next; u64 words[20]; } *volatile never;
        u64 entry(u8 *mem, u64 len) {
            struct node *list = NULL;
            while (!*(volatile u8 *)mem) { struct node *node = gc_new(struct node); node->next = list, list = node; }
            return (never = list) != NULL;
        }";
    for mut instance in metered(source, &["entry"], limits().heap(4 << 20).fuel(1 << 40)) {
        assert_eq!(instance.run(&mut [0]).map_err(|it| it.kind()), Err(FaultKind::OutOfMemory));
        (0..10_000).for_each(|_| while instance.idle() {});
        let stats = instance.stats();
        assert!(stats.used_bytes < 1000 && stats.reserved_bytes < 1 << 20, "{stats:?}");
    }
}

#[test]
fn stopped_collections_do_not_get_a_later_request_refused() {
    let source = "struct node { struct node *next; u64 words[5]; } *volatile head, *volatile kept;
        u64 grow(void) {
            for (int i = 0; i < 50; i++) { struct node *node = gc_new(struct node); node->next = head, head = node; }
            return 0;
        }
        u64 overreach(void) { return !(kept = gc_try_alloc(3 << 20)); }
        u64 start_over(void) { head = NULL; return !(kept = gc_try_alloc(1400000)); }";
    let entries = ["grow", "overreach", "start_over"];
    for mut instance in metered(source, &entries, limits().heap(4 << 20).fuel(200_000)) {
        (0..1000).for_each(|_| _ = call(&mut instance, "grow"));
        let overreach = instance.program().entry("overreach").unwrap();
        for _ in 0..2 {
            assert!(instance.call(overreach, &mut []).is_err());
            while instance.idle() {}
        }
        assert_eq!(call(&mut instance, "start_over"), 0);
    }
}

#[test]
fn a_large_object_takes_no_fuel_for_the_cycle_that_it_advances() {
    let source = "struct node { struct node *next; u64 words[5]; } *volatile head, *volatile kept;
        u64 grow(void) {
            for (int i = 0; i < 50; i++) { struct node *node = gc_new(struct node); node->next = head, head = node; }
            return 0;
        }
        u64 replace(void) { return !(kept = gc_alloc(200000)); }";
    for mut instance in metered(source, &["grow", "replace"], limits().heap(64 << 20).fuel(30_000))
    {
        (0..2400).for_each(|_| _ = call(&mut instance, "grow"));
        assert!((0..100).all(|_| call(&mut instance, "replace") == 0));
    }
}
