//! However a program or its host stores references, the collector keeps up in slices.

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
