//! A full heap is a state that a program can leave, and one that costs little to be in.

use std::cell::RefCell;

use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, TestHost, compile_c, helpers, instantiate, limits};

use crate::{check, check_image};

const HEAP: usize = 256 << 10;

/// `remember` adds a node with so many bytes of `payload`, and `drain` does what it says.
fn source(payload: usize, before: &str, drain: &str) -> String {
    format!(
        r#"struct {{ __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u64);
                     __uint(max_entries, 100); }} m SEC(".maps");
           struct node {{ struct node *next; u8 payload[{payload}]; }};
           struct node *list;
           void *volatile kept;
           volatile u64 packets;

           SEC("xdp") int remember(struct xdp_md *md) {{
               packets++;
               {before};
               struct node *node = gc_new(struct node);
               node->next = list, list = node;
               return XDP_PASS;
           }}
           u64 drain(u8 *mem) {{ {drain}; return 1; }}"#
    )
}

#[test]
fn as_many_objects_fit_as_in_release_0_1_0() {
    // The bytes of data of each, the limit in KiB, and how many that release held.
    let rows = [
        (16, 1024, 36_849),
        (488, 4096, 7819),
        (8008, 1024, 108),
        (8808, 200, 23),
        (8808, 3072, 353),
    ];
    for (size, limit, count) in rows {
        let image = compile_c(&format!(
            "struct node {{ struct node *next; u8 rest[{size} - 8]; }} *volatile list;
             u64 entry(void) {{
                 for (u32 i = 0; i < {count}; i++) {{ struct node *node = gc_new(struct node); node->next = list, list = node; }}
                 return 1;
             }}"
        ));
        let program = Engine::Opt.prepare(&Program::new(&image, &helpers()).unwrap()).unwrap();
        let outcome = instantiate(&program, &limits().heap(limit << 10).gc_stress(0)).run(&mut []);
        assert_eq!(
            outcome.map_err(|fault| fault.kind()),
            Ok(1),
            "{size} bytes each, in {limit} KiB"
        );
    }
}

#[test]
fn a_refusal_of_one_size_does_not_stop_smaller_garbage_from_being_collected() {
    let image = compile_c(
        "struct node { struct node *next; u8 rest[8000]; } *volatile list;
         u64 entry(void) {
             u64 refused = 0;
             for (struct node *node; (node = gc_try_new(struct node)); list = node) node->next = list;
             for (u32 i = 0; i < 10000; i++) { void *volatile tiny = gc_try_alloc(16); refused += !tiny; }
             return refused;
         }",
    );
    let program = Engine::Fast.prepare(&Program::new(&image, &helpers()).unwrap()).unwrap();
    assert_eq!(instantiate(&program, &limits().heap(1 << 20).gc_stress(0)).run(&mut []), Ok(0));
}

struct Running {
    instance: Instance<'static, TestHost>,
    context: String,
}

impl Running {
    fn on_each_engine(source: &str, entries: &[&str]) -> impl Iterator<Item = Running> {
        let program = Program::with_entries(&compile_c(source), &helpers(), entries).unwrap();
        Engine::selected().into_iter().map(move |engine| Running {
            instance: instantiate(&engine.prepare(&program).unwrap(), &limits().heap(HEAP)),
            context: format!("{engine:?}:\n{source}"),
        })
    }

    fn call(&mut self, name: &str) -> Result<u64, FaultKind> {
        let entry = self.instance.program().entry(name).unwrap();
        self.instance.call(entry, &mut [0; 64]).map_err(|fault| fault.kind())
    }

    /// Sends packets until a hundred have failed, and gives how many passed.
    fn fill(&mut self) -> usize {
        let (mut passed, mut failed) = (0, 0);
        while failed < 100 {
            match self.call("remember") {
                Ok(_) => passed += 1,
                Err(FaultKind::OutOfMemory) => failed += 1,
                Err(kind) => panic!("{kind} on {}", self.context),
            }
        }
        assert!(self.instance.verify_heap(), "{}", self.context);
        passed
    }

    fn collections_in(&mut self, work: impl FnOnce(&mut Self)) -> u64 {
        let before = self.instance.stats().collections;
        work(self);
        self.instance.stats().collections - before
    }
}

#[test]
fn an_entry_that_frees_memory_runs_in_a_full_heap() {
    let drains = [
        "u64 count = 0; kept = &count; for (; list; list = list->next) ++*(u64 *)kept",
        "kept = mem; list = NULL",
        "for (u32 k = 0; k < 100; k++) kept = bpf_map_lookup_elem(&m, &k); list = NULL",
    ];
    // The last size is that of a large object.
    for (payload, drain) in [200, 20_000].into_iter().flat_map(|size| drains.map(|it| (size, it))) {
        for mut running in
            Running::on_each_engine(&source(payload, "", drain), &["remember", "drain"])
        {
            for _ in 0..2 {
                let bytes = running.fill() * payload;
                assert!(bytes > HEAP / 8, "{bytes} bytes fit on {}", running.context);
                assert_eq!(running.call("drain"), Ok(1), "{}", running.context);
                assert_eq!(running.call("remember"), Ok(2), "{}", running.context);
            }
        }
    }
}

#[test]
fn a_full_heap_does_not_collect_for_each_packet_that_fails() {
    let garbage = "*(volatile u64 *)gc_new(u64) = 1";
    for (payload, before) in [(200, ""), (20_000, ""), (200, garbage)] {
        let source = source(payload, before, "u64 count; kept = &count");
        for mut running in Running::on_each_engine(&source, &["remember", "drain"]) {
            running.fill();
            let collections = running.collections_in(|running| assert_eq!(running.fill(), 0));
            // With no analysis, each call makes a frame and loans in the nursery.
            let most = if running.context.starts_with("OptWithoutAnalysis") { 20 } else { 0 };
            assert!(collections <= most, "{collections} collections on {}", running.context);
        }
    }
}

#[test]
fn frames_that_die_in_a_full_heap_do_not_cost_a_collection_each() {
    const CALLS: u64 = 200;
    let source = "struct node { struct node *next; u64 payload[2]; } *list;
         void *volatile kept;
         u64 entry(void) {
             if (!list)
                 for (struct node *node; (node = gc_try_new(struct node)); list = node)
                     node->next = list;
             u64 local = 0;
             kept = &local, kept = NULL;
             return 1;
         }";
    for mut running in Running::on_each_engine(source, &["entry"]) {
        assert_eq!(running.call("entry"), Ok(1), "{}", running.context);
        let collections = running
            .collections_in(|it| (0..CALLS).for_each(|_| assert_eq!(it.call("entry"), Ok(1))));
        assert!(collections <= CALLS / 10, "{collections} collections on {}", running.context);
    }
}

#[test]
fn memory_is_found_however_the_program_lets_it_go() {
    for drain in [
        "list = NULL",
        "list->next = NULL",
        "list->next = list",
        "*(volatile u64 *)list = 5",
        "memset(list, 0, sizeof(*list))",
        "static struct node blank; memcpy(list, &blank, sizeof(blank))",
        "__sync_lock_test_and_set((u64 *)&list, 0)",
        "bpf_map_update_elem(&m, mem, list, 0), list->next = NULL",
    ] {
        for mut running in Running::on_each_engine(&source(200, "", drain), &["remember", "drain"])
        {
            running.fill();
            assert_eq!(running.call("drain"), Ok(1), "{}", running.context);
            assert_eq!(running.call("remember"), Ok(2), "{}", running.context);
        }
    }
}

#[test]
fn memory_is_found_that_only_a_register_or_a_handle_kept() {
    let hoard = "struct node *own = NULL, *node;
                 while ((node = gc_try_new(struct node))) node->next = own, own = node;
                 for (; own; own = own->next) packets++;
                 gc_new(struct node)";
    for mut running in Running::on_each_engine(&source(200, "", hoard), &["remember", "drain"]) {
        assert_eq!(running.call("drain"), Ok(1), "{}", running.context);
        let hold = |scope: &mut Scope| scope.allocate(1, 200).and_then(|it| scope.hold(it)).ok();
        let handles: Vec<_> =
            std::iter::from_fn(|| running.instance.scope(|it, _| hold(it))).collect();
        running.fill();
        let release = |it| running.instance.scope(|scope, _| scope.release(it)).unwrap();
        handles.into_iter().for_each(release);
        assert_eq!(running.call("remember"), Ok(2), "{}", running.context);
    }
}

#[test]
fn entries_that_take_turns_and_store_pointers_do_not_collect_a_full_heap() {
    let source = "struct node { struct node *next; u8 payload[200]; } *list, *volatile seen;
        u64 fill(void) {
            for (struct node *node; (node = gc_try_new(struct node));) node->next = list, list = node;
            return 0;
        }
        u64 first(void) { volatile u8 own[400]; own[0] = 1; seen = list; return own[0]; }
        u64 second(void) { volatile u8 own[400]; own[0] = 1; seen = list->next; return own[0]; }";
    for mut running in Running::on_each_engine(source, &["fill", "first", "second"]) {
        running.call("fill").unwrap();
        let before = running.instance.stats();
        for name in ["first", "second"].repeat(100) {
            assert_eq!(running.call(name), Ok(1), "{}", running.context);
        }
        let after = running.instance.stats();
        let allowed = if running.context.starts_with("OptWithoutAnalysis") {
            // Each of its calls leaves a loan's record in the nursery, which has only the last KiB to fill.
            assert_eq!(after.full_collections, before.full_collections);
            20
        } else {
            2
        };
        let collections = after.collections - before.collections;
        assert!(collections <= allowed, "{collections} collections on {}", running.context);
        assert!(running.instance.verify_heap(), "{}", running.context);
    }
}

#[test]
fn a_program_can_ask_how_much_is_left() {
    let source = "struct node { struct node *next; u8 payload[200]; } *list;
        u64 available(void) { return gc_available(); }
        u64 glance(void) { return gc_room(0); }
        u64 litter(void) { for (int i = 0; i < 100; i++) *(volatile u8 *)gc_alloc(200) = 1; return 0; }
        u64 drain(void) { list = NULL; return 0; }
        u64 fill(void) {
            u64 bytes = 0;
            for (struct node *node; (node = gc_try_new(struct node)); bytes += sizeof(*node))
                node->next = list, list = node;
            return bytes;
        }";
    for mut running in
        Running::on_each_engine(source, &["available", "glance", "litter", "drain", "fill"])
    {
        let context = running.context.clone();
        let empty = running.call("available").unwrap();
        assert!((HEAP as u64 / 4..HEAP as u64).contains(&empty), "{empty} on {context}");
        running.call("litter").unwrap();
        let glance = |running: &mut Running| assert!(running.call("glance").unwrap() < empty);
        assert_eq!(running.collections_in(glance), 0, "{context}");
        assert!(running.call("available").unwrap() > empty - 5000, "{context}");

        let filled = running.call("fill").unwrap();
        assert!((empty / 3..empty * 3 / 2).contains(&filled), "{filled} of {empty} on {context}");
        let collections = running.collections_in(|running| {
            (0..4).for_each(|_| assert!(running.call("available").unwrap() < 1000, "{context}"));
        });
        assert!(collections <= 1, "{collections} collections on {context}");
        running.call("drain").unwrap();
        assert!(running.call("available").unwrap() > empty - 5000, "{context}");
    }
}

#[test]
fn an_allocation_that_may_fail_gives_null_or_an_ordinary_object() {
    for (size, count) in [(1u64 << 32, 1u64 << 32), (1, u64::MAX), (8, 1 << 29), (3, 1 << 28)] {
        let known = format!("lddw r1, {size}; lddw r2, {count}; call gc_try_calloc");
        check(&format!("{known}; exit"), Ok(0));
        check(&format!("{known}; ldxb r0, [r0]; exit"), Err(FaultKind::NullPointer));
        let hidden = "ldxdw r3, [r6]; add r1, r3; add r2, r3; call gc_try_calloc";
        let hidden = format!("mov r6, r1; lddw r1, {size}; lddw r2, {count}; {hidden}");
        check(&format!("{hidden}; exit"), Ok(0));
        check(&format!("{hidden}; mov r1, r0; call gc_len; exit"), Err(FaultKind::NullPointer));
    }
    let array = |rest| {
        format!("u64 entry(u8 *mem, u64 len) {{ u32 *a = gc_try_calloc(4 + *mem, len); {rest}; }}")
    };
    check_image(&compile_c(&array("a[63] = 5; return gc_len(a) + a[mem[1] + 63] + a[0]")), Ok(69));
    check_image(&compile_c(&array("return a[len]")), Err(FaultKind::OutOfBounds));
}

#[test]
fn a_cancel_stops_a_row_of_allocations_that_each_collect() {
    thread_local!(static ARMED: RefCell<Option<Canceller<'static>>> = const { RefCell::new(None) });
    // Each collection reads the clock.
    let clock = || ARMED.take().inspect(Canceller::cancel).map_or(0, |_| 1);
    for (payload, allocate) in [(200, "gc_try_new(struct node)"), (20_000, "gc_new(struct node)")] {
        let row = format!("kept = {allocate}; kept = mem; ").repeat(40);
        let first = if payload > 200 { "list = list->next" } else { "kept = mem" };
        let image = compile_c(&source(payload, "", &format!("{first}; {row}")));
        let program = Program::with_entries(&image, &helpers(), &["remember", "drain"]).unwrap();
        for engine in Engine::selected() {
            let limits = limits().heap(HEAP).clock(clock);
            let instance = instantiate(&engine.prepare(&program).unwrap(), &limits);
            let mut running = Running { instance, context: format!("{engine:?}: {allocate}") };
            running.fill();
            ARMED.set(Some(running.instance.canceller()));
            let mut result = Ok(0);
            let collections = running.collections_in(|running| result = running.call("drain"));
            assert!(collections <= 2, "{collections} collections on {}", running.context);
            assert_eq!(result, Err(FaultKind::Timeout), "{}", running.context);
            assert!(running.instance.verify_heap(), "{}", running.context);
        }
    }
}

#[test]
fn an_allocation_that_fails_uses_up_no_addresses() {
    let source = "struct node { struct node *next; u8 payload[200]; } *list;
        u64 entry(void) {
            u64 first = (u64)gc_alloc(8);
            for (struct node *node; (node = gc_try_new(struct node));) node->next = list, list = node;
            for (int i = 0; i < 1000; i++) if (gc_try_alloc(100000)) return -1;
            list = NULL;
            return (u64)gc_alloc(8) - first;
        }";
    for mut running in Running::on_each_engine(source, &["entry"]) {
        let distance = running.call("entry").unwrap();
        assert!(distance < 2 * HEAP as u64, "{distance} on {}", running.context);
    }
}

#[test]
fn a_chain_of_frames_that_asks_for_room_leaves_the_reserve_free() {
    let source = "void *volatile chain;
        u64 remember(void) {
            void *volatile link[16] = { chain };
            if (gc_room(1024) < 1024) return 0;
            chain = (void *)link;
            return 1;
        }
        u64 drain(void) { u64 last = 0; chain = &last; return 1; }";
    for mut running in Running::on_each_engine(source, &["remember", "drain"]) {
        let results: Vec<_> = (0..2000).map(|_| running.call("remember").unwrap()).collect();
        assert_eq!((results[0], results[1999]), (1, 0), "{}", running.context);
        assert_eq!(running.call("drain"), Ok(1), "{}", running.context);
        assert_eq!(running.call("remember"), Ok(1), "{}", running.context);
    }
}

#[test]
fn no_entry_can_use_up_the_reserve_of_another() {
    let source = "void *volatile chain, *volatile kept;
        static __attribute__((noinline)) void link(void) { void *volatile own[16] = { chain }; chain = (void *)own; }
        u64 remember(void) { void *volatile own[16] = { chain }; chain = (void *)own; return 1; }
        u64 hoard(void) { for (;;) link(); }
        u64 glance(void) { u64 last = 0; kept = &last; return 1; }
        u64 drain(void) { u64 last = 0; chain = &last; return 1; }";
    for mut running in Running::on_each_engine(source, &["remember", "hoard", "glance", "drain"]) {
        let context = running.context.clone();
        for first in ["remember", "hoard"] {
            let mut passed = usize::from(running.call(first).is_ok());
            while running.call("remember").is_ok() {
                passed += 1;
                if passed > 100 {
                    assert_eq!(running.call("glance"), Ok(1), "{context}");
                }
            }
            assert!(passed > 100 || first == "hoard", "{passed} on {context}");
            for _ in 0..3 {
                assert_eq!(running.call("hoard"), Err(FaultKind::OutOfMemory), "{context}");
                assert_eq!(running.call("glance"), Ok(1), "{context}");
                running.fill();
            }
            assert!(running.instance.stats().reserved_bytes < HEAP + (64 << 10), "{context}");
            assert_eq!(running.call("drain"), Ok(1), "{context}");
        }
    }
}
