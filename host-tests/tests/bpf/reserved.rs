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
struct Counted(AtomicUsize);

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
        default: for (;;) { struct node *node = gc_new_array(struct node, 20); node->next = kept, kept = node; }
        }
    }"#;

#[test]
fn no_run_calls_the_allocator() {
    use FaultKind::*;
    let image = compile_c(GREEDY);
    for engine in Engine::selected() {
        let calls_with = |limits: Limits| {
            let memory = Counted::default();
            let mut helpers = Helpers::new(&memory);
            let keep = |call: &mut Call, object: Object| {
                call.scope.hold(object).and_then(|handle| call.scope.release(handle))
            };
            helpers.add_named("keep", keep).unwrap();
            let program = engine.prepare(&Program::new(&image, &helpers).unwrap()).unwrap();
            let mut instance = instantiate(&program, &limits);
            let before = memory.0.load(Relaxed);
            let outcomes = [0, 1, 2, 3, 4].map(|case| outcome(call(&mut instance, &mut [case])));
            let expected = [Ok(0), Ok(0), Ok(0), Err(StackOverflow), Err(OutOfMemory)];
            assert_eq!(outcomes, expected, "{engine:?}");
            memory.0.load(Relaxed) - before
        };
        let limits = limits().heap(1 << 20).loans(100 << 10).handles(4 << 10);
        assert_eq!(calls_with(limits.reserved()), 0, "{engine:?}");
        assert_ne!(calls_with(limits), 0, "{engine:?}");
    }
}
