//! With `Limits::reserved`, a run asks the allocator for nothing and gives it nothing back.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use stillpoint_alloc::{AllocError, Allocator, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, call, compile_c, instantiate, limits};

use crate::outcome;

/// Counts the calls of `System`.
#[derive(Default)]
pub struct Counted(pub AtomicUsize);

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl Allocator for Counted {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.0.fetch_add(1, Relaxed);
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.deallocate(block, layout) }
    }
}

/// Its first byte chooses among all that takes memory, up to each limit.
const GREEDY: &str = r#"
    struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, u32); __type(value, u64); __uint(max_entries, 300); }
        table SEC(".maps");
    struct node { struct node *next; };
    static struct node *kept;
    static u64 *volatile values[300];
    u64 keep(void *);
    static __attribute__((noinline)) u64 deep(u64 n) { return n ? deep(n - 1) * 3 ^ deep(0) : 1; }
    u64 entry(u8 *mem) {
        switch (*mem) {
        case 0: for (u32 i = 0; i < 2000; i++) {
                    u32 key = i, old = i - 250;
                    bpf_map_update_elem(&table, &key, &(u64){ i }, BPF_ANY), bpf_map_delete_elem(&table, &old);
                }
                return 0;
        case 1: for (u32 i = 1750; i < 2000; i++) values[i % 300] = bpf_map_lookup_elem(&table, &(u32){ i });
                return 0;
        case 2: for (u32 i = 0; i < 3000; i++) kept = gc_alloc(i % 100 ? 200 : 40000), keep(kept);
                return 0;
        case 3: return deep(1 << 20);
        case 5: return values[0] = bpf_map_lookup_elem(&table, &(u32){ 1999 }), !values[0];
        default: for (;;) { struct node *node = gc_new_array(struct node, 20); node->next = kept, kept = node; }
        }
    }"#;

/// How often `runs` calls the allocator, on a new instance of `image`.
fn calls_in(image: &Image, engine: Engine, limits: Limits, runs: fn(&mut Instance)) -> usize {
    let memory = Counted::default();
    let mut helpers = Helpers::new(&memory);
    let keep = |call: &mut Call, object: Object| {
        call.scope.hold(object).and_then(|handle| call.scope.release(handle))
    };
    helpers.add_named("keep", keep).unwrap();
    let program = engine.prepare(&Program::new(image, &helpers).unwrap()).unwrap();
    let mut instance = instantiate(&program, &limits);
    let before = memory.0.load(Relaxed);
    runs(&mut instance);
    memory.0.load(Relaxed) - before
}

fn small() -> Limits {
    limits().heap(1 << 20).loans(100 << 10).handles(4 << 10)
}

#[test]
fn no_run_calls_the_allocator() {
    use FaultKind::*;
    let (image, runs) = (compile_c(GREEDY), |instance: &mut Instance| {
        let outcomes = [0, 1, 2, 3, 4].map(|case| outcome(call(instance, &mut [case])));
        assert_eq!(outcomes, [Ok(0), Ok(0), Ok(0), Err(StackOverflow), Err(OutOfMemory)]);
    });
    for engine in Engine::selected() {
        assert_eq!(calls_in(&image, engine, small().reserved(), runs), 0, "{engine:?}");
        assert_ne!(calls_in(&image, engine, small(), runs), 0, "{engine:?}");
    }
}

#[test]
fn nor_does_one_with_few_loans() {
    let image = compile_c(GREEDY);
    for engine in Engine::selected() {
        let calls = calls_in(&image, engine, small().reserved(), |instance| {
            assert_eq!([0, 5, 5, 1].map(|case| outcome(call(instance, &mut [case]))), [Ok(0); 4]);
        });
        assert_eq!(calls, 0, "{engine:?}");
    }
}

#[test]
fn nor_does_one_that_is_given_more_stack_later() {
    let image = compile_c(GREEDY);
    for engine in Engine::selected() {
        // SAFETY: a test's thread has 2 MiB.
        let calls = calls_in(&image, engine, unsafe { small().stack(8 << 10) }.reserved(), |it| {
            // SAFETY: likewise.
            unsafe { it.set_stack(1 << 20) };
            assert_eq!(outcome(call(it, &mut [3])), Err(FaultKind::StackOverflow));
        });
        assert_eq!(calls, 0, "{engine:?}");
    }
}

#[test]
fn nor_does_one_that_only_asks_for_the_heaps_room() {
    let image = compile_c("u64 entry(void) { return gc_available() != 0; }");
    for engine in Engine::selected() {
        let run = |instance: &mut Instance| assert_eq!(call(instance, &mut []), Ok(1));
        assert_eq!(calls_in(&image, engine, small().reserved(), run), 0, "{engine:?}");
    }
}
