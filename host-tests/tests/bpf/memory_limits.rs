//! What a program can make its host hold besides the heap: globals, maps, loans and handles.

use stillpoint_alloc::{Budget, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, assemble, call, compile_c, instantiate, limits, load};

type Counted = Budget<System>;

/// Calls `check` for each engine, with a program whose allocator counts. The helper `keep` holds
/// its argument, and `walk` follows links until it is stopped.
fn on_each_engine(image: &Image, check: impl Fn(&Program<Vec<Handle>>, &Counted, Engine)) {
    for engine in Engine::selected() {
        let memory = Budget::unlimited(System);
        let mut helpers = Helpers::new(&memory);
        let keep = |call: &mut Call<Vec<Handle>>, object: Object| {
            call.scope.hold(object).map(|handle| call.context.push(handle))
        };
        let walk = |call: &mut Call<Vec<Handle>>, node: Object| {
            (0..1_000_000).try_fold(node, |node, _| call.scope.load(node))
        };
        helpers.add_named("keep", keep).unwrap();
        helpers.add_named("walk", walk).unwrap();
        let program = engine.prepare(&Program::new(image, &helpers).unwrap()).unwrap();
        memory.reset_peak();
        check(&program, &memory, engine);
    }
}

fn map(name: &str, kind: &str, value: &str, entries: u32) -> String {
    format!(
        r#"struct {{ __uint(type, BPF_MAP_TYPE_{kind}); __type(key, u32); __type(value, {value});
                     __uint(max_entries, {entries}); }} {name} SEC(".maps");"#
    )
}

#[test]
fn globals_past_the_limit_are_refused_before_they_are_allocated() {
    let with_zeros =
        |size| assemble(&format!("lddw r1, g\nldxb r0, [r1]\nexit\n.data\ng: .zero {size}"));
    on_each_engine(&with_zeros(1 << 30), |program, memory, _| {
        let error = Instance::new(program, Vec::new(), &Limits::new()).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::GlobalsTooLarge { needed: 1 << 30, limit: 64 << 20 });
        assert!(memory.peak() < 1 << 20);
    });
    on_each_engine(&with_zeros(4096), |program, _, _| {
        assert!(Instance::new(program, Vec::new(), &limits().globals(4095)).is_err());
        assert_eq!(call(&mut instantiate(program, &limits().globals(4096)), &mut []), Ok(0));
    });
}

#[test]
fn arrays_count_together_and_for_every_cpu() {
    let image = compile_c(&format!(
        "{} {} u64 entry(u32 *key) {{ return !bpf_map_lookup_elem(&a, key) + !bpf_map_lookup_elem(&b, key); }}",
        map("a", "ARRAY", "u32", 1000),
        map("b", "PERCPU_ARRAY", "u64", 1 << 16),
    ));
    on_each_engine(&image, |program, _, _| {
        let refusal = |limits: Limits| {
            Instance::new(program, Vec::new(), &limits).err().map(|error| error.kind().clone())
        };
        let needed = |cpus: usize| 4000 + cpus * (8 << 16);
        let too_large = |needed, limit| Some(ErrorKind::MapsTooLarge { needed, limit });
        assert_eq!(refusal(Limits::new().cpus(512)), too_large(needed(512), 256 << 20));
        assert_eq!(refusal(limits().maps(needed(1) - 1)), too_large(needed(1), needed(1) - 1));
        assert_eq!(refusal(limits().maps(needed(1))), None);
    });
}

#[test]
fn maps_that_no_code_uses_take_nothing_until_the_host_writes_them() {
    let image = compile_c(&format!(
        "{} {} {} {} u64 entry(u64 *mem) {{ return (u64)bpf_map_lookup_elem((void *)*mem, mem); }}",
        map("huge", "ARRAY", "u64", 80_000_000),
        map("other", "ARRAY", "u64", 80_000_000),
        map("small", "ARRAY", "u8", 3),
        map("table", "HASH", "u8", 80_000_000),
    ));
    on_each_engine(&image, |program, memory, _| {
        let mut instance = instantiate(program, &Limits::new());
        let (first, past_the_end) = ([0; 4], 80_000_000u32.to_le_bytes());
        assert_eq!(instance.map("huge").unwrap().get(&first), Some(&[0; 8][..]));
        assert_eq!(instance.map("huge").unwrap().get(&past_the_end), None);
        assert_eq!(instance.map("huge").unwrap().set(&first, &[1; 8]), Err(MapError::OutOfMemory));
        assert_eq!(instance.map("table").unwrap().remove(&first), Err(MapError::NotFound));
        assert!(memory.peak() < 1 << 20);

        for (name, before, after) in [("small", &[0; 3][..], &[7, 0, 0][..]), ("table", &[], &[7])]
        {
            let mut map = instance.map(name).unwrap();
            let values = |map: &mut MapView| {
                let mut values = Vec::new();
                map.for_each(|_, value| values.push(value[0]));
                values
            };
            assert_eq!(values(&mut map), before);
            map.set(&first, &[7]).unwrap();
            assert_eq!(values(&mut map), after);
        }
        let guessed = call(&mut instance, &mut 0x4d41_0000u64.to_le_bytes());
        assert_eq!(guessed.unwrap_err().kind(), FaultKind::BadPointer);
    });
}

#[test]
fn hash_tables_stop_at_the_limit_with_all_their_overhead() {
    const LIMIT: usize = 512 << 10;
    for (kind, expected) in [("HASH", -12), ("PERCPU_HASH", -12), ("LRU_HASH", 0)] {
        let image = compile_c(&format!(
            "{} u64 entry(u8 *mem) {{
                long error = 0;
                for (u32 key = 0; key < 20000 && !error; key++)
                    error = bpf_map_update_elem(&m, &key, mem, BPF_ANY);
                return error;
            }}",
            map("m", kind, "u8", 20000)
        ));
        on_each_engine(&image, |program, memory, engine| {
            let before = memory.live();
            let mut instance = instantiate(program, &limits().maps(LIMIT).cpus(16));
            assert_eq!(call(&mut instance, &mut [1]), Ok(expected as u64), "{kind} {engine:?}");
            let taken = memory.peak() - before - instance.stats().reserved_bytes;
            assert!((LIMIT * 3 / 4..LIMIT + (16 << 10)).contains(&taken), "{kind}: {taken}");
            let has_newest = instance.map("m").unwrap().get(&19999u32.to_le_bytes()).is_some();
            assert_eq!(has_newest, expected == 0);
        });
    }
}

#[test]
fn large_values_that_are_evicted_while_lent_do_not_pile_up() {
    let image = compile_c(&format!(
        "struct v {{ u8 b[1 << 20]; }}; static struct v zero; {}
         u64 entry(void) {{
             for (u32 k = 0; k < 100; k++)
                 if (bpf_map_update_elem(&m, &k, &zero, 0) || !bpf_map_lookup_elem(&m, &k)) return 1;
             return 0;
         }}",
        map("m", "LRU_HASH", "struct v", 1)
    ));
    on_each_engine(&image, |program, memory, engine| {
        assert_eq!(call(&mut instantiate(program, &Limits::new()), &mut []), Ok(0));
        assert!(memory.peak() < 12 << 20, "{engine:?}: {}", memory.peak());
    });
}

#[test]
fn loans_are_bounded_and_leave_nothing_behind() {
    const LOANS: u64 = 10_000;
    // The loans' records are outside the heap, then pointed at by garbage, then in the heap.
    // A look at a value's address is what makes compiled code keep a record of it.
    for keep in ["", "*(u8 *volatile *)gc_new(u8 *) = value;", "kept = value;"] {
        let image = compile_c(&format!(
            "{} u8 *volatile kept;
             u64 entry(u64 *count) {{
                 u64 sum = 0;
                 for (u32 k = 0; k < *count; k++) {{
                     u8 *value = bpf_map_lookup_elem(&m, &k);
                     sum += *value + ((u64)value >> 12 != 0);
                     {keep}
                 }}
                 return sum;
             }}",
            map("m", "ARRAY", "u8", 2 * LOANS as u32)
        ));
        on_each_engine(&image, |program, memory, engine| {
            let limit = LOANS as usize * Limits::BYTES_PER_LOAN;
            let mut instance = instantiate(program, &limits().loans(limit).heap(4 << 20));
            let mut look_up = |count: u64| {
                let result = call(&mut instance, &mut count.to_le_bytes());
                assert!(instance.verify_heap());
                (
                    result.map_err(|fault| fault.kind()),
                    memory.live() - instance.stats().reserved_bytes,
                )
            };
            let (_, at_rest) = look_up(1);
            for (count, expected) in [(LOANS, Ok(LOANS)), (LOANS + 1, Err(FaultKind::OutOfMemory))]
            {
                let (result, kept) = look_up(count);
                assert_eq!(result, expected, "{engine:?} {keep}");
                assert!(kept < at_rest + (32 << 10), "{engine:?} {keep}: {kept} after {at_rest}");
            }
            assert!(memory.peak() < at_rest + limit + (4 << 20));
            assert_eq!(look_up(300).0, Ok(300));
        });
    }
}

#[test]
fn the_default_limit_stops_millions_of_loans_unless_they_need_no_records() {
    for (sum, expected) in
        [("(u64)value >> 60", Err(FaultKind::OutOfMemory)), ("++*value", Ok(4_000_000))]
    {
        let image = compile_c(&format!(
            "{} u64 entry(void) {{
                u64 sum = 0;
                for (u32 k = 0; k < 4000000; k++) {{ u8 *value = bpf_map_lookup_elem(&m, &k); sum += {sum}; }}
                return sum;
            }}",
            map("m", "ARRAY", "u8", 4_000_000)
        ));
        let mut instance = instantiate(&load(&image, Engine::Opt), &Limits::new());
        assert_eq!(crate::outcome(call(&mut instance, &mut [])), expected);
    }
}

#[test]
fn handles_are_bounded_and_leave_nothing_behind() {
    const HANDLES: usize = 5000;
    let image = compile_c(
        "void keep(void *), *walk(void *);
         u64 entry(u8 *mem) {
             void **ring = gc_new(void *);
             *ring = ring;
             if (*mem) walk(ring);
             for (u32 i = 0; i < 10000; i++) keep(ring);
             return 0;
         }",
    );
    on_each_engine(&image, |program, memory, engine| {
        let mut instance =
            instantiate(program, &limits().handles(HANDLES * Limits::BYTES_PER_HANDLE));
        let at_rest = memory.live() - instance.stats().reserved_bytes;
        for (walks, handles) in [(1, 0), (0, HANDLES)] {
            let result = instance.run(&mut [walks]);
            assert_eq!(result.unwrap_err().kind(), FaultKind::OutOfMemory, "{engine:?}");
            assert_eq!(instance.context().len(), handles, "{engine:?}");
        }
        let taken = memory.peak() - at_rest;
        assert!(taken < HANDLES * Limits::BYTES_PER_HANDLE + (512 << 10), "{engine:?}: {taken}");
        instance.scope(|scope, all| all.drain(..).try_for_each(|it| scope.release(it))).unwrap();
        instance.collect();
        assert!(
            memory.live() - instance.stats().reserved_bytes < at_rest + (16 << 10),
            "{engine:?}"
        );
    });
}
