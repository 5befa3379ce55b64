//! What only Stillpoint has to get right about Linux's maps: faults, cancels, threads and memory. The test `linux`
//! compares the rest with Linux.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use stillpoint_alloc::{Budget, FailNth, System};
use stillpoint_bpf::FaultKind::*;
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{
    Engine, TestHost, call, call_within, compile_c, limits, linux_helpers,
};

use crate::outcome;
use crate::reserved::Counted;

const MAPS: &str = r#"
    struct bpf_spin_lock { u32 val; };
    struct guarded { struct bpf_spin_lock lock; volatile u32 count; };
    struct prefix { u32 len, bits; };
    struct { __uint(type, 2); __type(key, u32); __type(value, struct guarded); __uint(max_entries, 2); } guarded SEC(".maps");
    struct { __uint(type, 27); __uint(max_entries, 4096); } ring SEC(".maps");
    struct { __uint(type, 4); } samples SEC(".maps");
    struct { __uint(type, 4); __uint(max_entries, 1); } narrow SEC(".maps");
    struct { __uint(type, 22); __type(value, u64); __uint(max_entries, 64); } queue SEC(".maps");
    struct { __uint(type, 11); __type(key, struct prefix); __type(value, u64); __uint(max_entries, 200); } trie SEC(".maps");
    struct { __uint(type, 14); __type(key, u32); __type(value, u32); __uint(max_entries, 2); } devices SEC(".maps");
    #define HELPER(number, ...) ((long (*)())number)(__VA_ARGS__)
    #define lock(value) HELPER(93, value)
    #define unlock(value) HELPER(94, value)
    #define output(map, bytes, len) HELPER(130, map, bytes, (u64)(len), 0L)
    #define reserve(len) ((volatile u8 *(*)(void *, u64, u64))131)(&ring, len, 0)
    #define submit(record) HELPER(132, record, 0L)
    #define AT(index) ((struct guarded *)bpf_map_lookup_elem(&guarded, &(u32){index}))
    static struct guarded own;
"#;

fn image(body: &str) -> Image<'static> {
    compile_c(&format!("{MAPS} u64 entry(u8 *mem) {{ {body} }}"))
}

/// A pool for two CPUs on each engine.
fn pools(body: &str) -> impl Iterator<Item = (Engine, Pool<'static, TestHost>)> {
    let program = Program::new(&image(body), &linux_helpers()).unwrap();
    Engine::selected().into_iter().map(move |engine| {
        let pool = Pool::new(&engine.prepare(&program).unwrap(), &limits().cpus(2), 1, |_| {
            TestHost::default()
        });
        (engine, pool.unwrap())
    })
}

fn run(pool: &Pool<TestHost>, cpu: u32, input: u8) -> Result<u64, FaultKind> {
    outcome(call(&mut pool.enter(cpu).unwrap(), &mut [input, 0, 0, 0]))
}

fn records(map: &SharedMap) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    while map.take_record(|record| records.push(record.to_vec())).is_ok() {}
    records
}

#[test]
fn a_lock_keeps_other_cpus_out() {
    let body = "for (int i = 0; i < 3000; i++) {
                    struct guarded *it = AT(0);
                    lock(it); u32 count = it->count; it->count = -1; it->count = count + 1; unlock(it);
                }
                return 0;";
    for (engine, pool) in pools(body) {
        let (pool, mut value) = (&pool, [0; 8]);
        thread::scope(|threads| {
            let runs =
                [0, 1].map(|cpu| threads.spawn(move || assert_eq!(run(pool, cpu, 0), Ok(0))));
            while runs.iter().any(|it| !it.is_finished()) {
                let is_read = pool.map("guarded").unwrap().get_locked(&[0; 4], &mut value).is_ok();
                assert!(!is_read || value[4..] != [0xff; 4], "{engine:?}");
                thread::yield_now();
            }
        });
        pool.map("guarded").unwrap().get_locked(&[0; 4], &mut value).unwrap();
        assert_eq!(u64::from_le_bytes(value), 6000 << 32, "{engine:?}");
    }
}

#[test]
fn a_lock_is_released_however_its_call_ends() {
    let body = "struct guarded *it = AT(0); lock(it);
                switch (*mem) {
                case 1: return mem[4];
                case 2: for (;;) it->count++;
                case 3: lock(AT(1)); break;
                case 4: unlock(AT(1)); break;
                }
                return 7;";
    for (engine, pool) in pools(body) {
        let is_free = || pool.map("guarded").unwrap().set_locked(&[0; 4], &[0; 8]);
        for (input, expected) in
            [(0, Ok(7)), (1, Err(OutOfBounds)), (3, Err(BadPointer)), (4, Err(BadPointer))]
        {
            assert_eq!(
                (run(&pool, 0, input), is_free()),
                (expected, Ok(())),
                "{engine:?}, {input}"
            );
        }
        let cancelled =
            call_within(&mut pool.enter(0).unwrap(), &mut [2], Duration::from_millis(5));
        assert_eq!((outcome(cancelled), is_free()), (Err(Timeout), Ok(())), "{engine:?}");
    }
}

#[test]
fn a_wait_for_a_lock_can_be_cancelled() {
    let body = "struct guarded *it = AT(0); return *mem ? it->lock.val = 1 : lock(it);";
    for (engine, pool) in pools(body) {
        assert_eq!(run(&pool, 0, 1), Ok(1));
        let timeout = Duration::from_millis(5);
        let cancelled = call_within(&mut pool.enter(0).unwrap(), &mut [0], timeout);
        assert_eq!(outcome(cancelled), Err(Timeout), "{engine:?}");
        let locked = pool.map("guarded").unwrap().get_locked(&[0; 4], &mut [0; 8]);
        assert_eq!(locked, Err(MapError::Busy), "it has released a lock that it never got");
    }
}

#[test]
fn arguments_that_linux_would_refuse_are_faults() {
    for (body, expected) in [
        // Memory of the instance's own needs no lock, and a loan may not last until it is released.
        ("lock(&own); own.count = 3; unlock(&own); return own.count;", Ok(3)),
        (
            "struct guarded *it = gc_new(struct guarded); lock(it); gc_available(); return it->lock.val;",
            Ok(0),
        ),
        ("return lock(mem);", Err(BadPointer)),
        ("return lock(reserve(8));", Err(BadPointer)),
        ("return lock((u8 *)AT(0) + 1);", Err(BadPointer)),
        ("return lock((u8 *)AT(0) + 8);", Err(OutOfBounds)),
        ("return lock(AT(2));", Err(NullPointer)),
        ("return output(&queue, mem, 1);", Err(BadPointer)),
        ("return output(&samples, mem, 1);", Err(BadPointer)),
        ("return HELPER(88, &guarded, &own);", Err(BadPointer)),
        ("return !bpf_map_lookup_elem(&queue, mem);", Err(BadPointer)),
        ("return !bpf_map_lookup_elem(*mem ? (void *)&guarded : &ring, mem);", Err(BadPointer)),
        ("return bpf_map_update_elem(&queue, mem, &own, 0);", Err(BadPointer)),
        ("return bpf_map_delete_elem(&samples, mem);", Err(BadPointer)),
        ("return submit(AT(0));", Err(BadPointer)),
        ("volatile u8 *it = reserve(8); submit(it); return submit(it);", Err(BadPointer)),
        ("volatile u8 *it = reserve(8); submit(it); return *it;", Err(OutOfBounds)),
        ("return reserve(8)[-1];", Err(OutOfBounds)),
        ("return bpf_map_update_elem(&devices, &(u32){0}, &(u32){1}, 0);", Ok(-1i64 as u64)),
    ] {
        pools(body).for_each(|(engine, pool)| {
            assert_eq!(run(&pool, 0, 0), expected, "{engine:?}: {body}")
        });
    }
}

#[test]
fn a_record_that_is_never_submitted_holds_up_no_other() {
    let body = "u64 count = 0;
                while (count < *mem && reserve(8)) count++;
                output(&ring, mem, 1);
                return *mem == 1 ? mem[4] : count;";
    for (engine, pool) in pools(body) {
        assert_eq!(
            [1, 2, 100].map(|input| run(&pool, 0, input)),
            [Err(OutOfBounds), Ok(2), Ok(64)],
            "{engine:?}"
        );
        let ring = pool.map("ring").unwrap();
        assert_eq!((records(ring), ring.lost_records()), (vec![vec![1], vec![2], vec![100]], 1));
    }
}

#[test]
fn records_and_values_from_many_cpus_arrive_whole_and_in_order() {
    const COUNT: u64 = 1500;
    let body = "for (u64 i = 0; i < 1500; i++) {
                    volatile u8 *record;
                    while (!(record = reserve(2 + i % 50))) for (volatile int wait = 0; wait < 2000; wait++);
                    for (u64 at = 0; at < 2 + i % 50; at++) record[at] |= at ? i : *mem;
                    submit(record);
                    while (HELPER(87, &queue, &(u64){i << 1 | *mem}, 0L));
                }
                return 0;";
    let (engine, pool) = pools(body).last().unwrap();
    let (pool, mut in_ring, mut in_queue, mut value) = (&pool, [0; 2], [0; 2], [0; 8]);
    thread::scope(|threads| {
        let runs =
            [0, 1].map(|cpu| threads.spawn(move || assert_eq!(run(pool, cpu, cpu as u8), Ok(0))));
        let mut is_done = false;
        while !std::mem::replace(&mut is_done, runs.iter().all(|it| it.is_finished())) {
            for record in records(pool.map("ring").unwrap()) {
                let next: &mut u64 = &mut in_ring[usize::from(record[0])];
                assert_eq!(record[1..], vec![*next as u8; 1 + *next as usize % 50], "{engine:?}");
                *next += 1;
            }
            while pool.map("queue").unwrap().pop(&mut value).is_ok() {
                let next: &mut u64 = &mut in_queue[usize::from(value[0] & 1)];
                assert_eq!(u64::from_le_bytes(value) >> 1, std::mem::replace(next, *next + 1));
            }
            thread::sleep(Duration::from_micros(50));
        }
    });
    assert_eq!((in_ring, in_queue), ([COUNT; 2], [COUNT; 2]));
}

#[test]
fn a_perf_event_array_takes_the_records_of_a_cpu_past_its_size() {
    let body = "return HELPER(25, mem, &narrow, 0xffffffffL, mem, 1L);";
    for (engine, pool) in pools(body) {
        let outcome = (run(&pool, 1, 7), records(pool.map("narrow").unwrap()));
        assert_eq!(outcome, (Ok(0), vec![vec![7]]), "{engine:?}");
    }
}

#[test]
fn a_perf_event_array_takes_only_the_running_cpus_records() {
    let body = "return HELPER(25, mem, &samples, *mem == 9 ? 0xffffffffL : *mem, mem, 1L);";
    for (engine, pool) in pools(body) {
        let results = [9, 1, 0, 2].map(|index| run(&pool, 1, index).unwrap() as i64);
        assert_eq!(
            (results, records(pool.map("samples").unwrap())),
            ([0, 0, -95, -7], vec![vec![9], vec![1]]),
            "{engine:?}"
        );
    }
}

#[test]
fn reserved_maps_never_call_the_allocator() {
    let image = image(
        "u64 failed = 0;
         for (u32 i = 0; i < 3000; i++) {
             struct prefix key = {i % 200 / 8 + 8, i % 8 << 5};
             failed |= bpf_map_update_elem(&trie, &key, &failed, 0) | HELPER(87, &queue, &failed, 2L);
             if (i % 3 == 0) failed |= bpf_map_delete_elem(&trie, &key);
         }
         submit(reserve(100));
         return failed;",
    );
    let memory = Counted::default();
    let mut helpers = Helpers::new(&memory);
    helpers.add_linux().unwrap();
    let limits = limits().heap(1 << 20).loans(4096).handles(4096).reserved();
    for engine in Engine::selected() {
        let program = engine.prepare(&Program::new(&image, &helpers).unwrap()).unwrap();
        let mut instance = Instance::new(&program, TestHost::default(), &limits).unwrap();
        let before = memory.0.load(Relaxed);
        assert_eq!(
            (call(&mut instance, &mut []), memory.0.load(Relaxed)),
            (Ok(0), before),
            "{engine:?}"
        );
    }
}

#[test]
fn maps_stay_within_their_limit() {
    let new = |kind, key, value, entries| {
        SharedMap::new(
            MapDefinition::new(kind, key, value, entries),
            &Limits::new().maps(1 << 20),
            &System,
        )
    };
    for refused in [
        new(MapType::RINGBUF, 0, 0, 1 << 20),
        new(MapType::PERF_EVENT_ARRAY, 4, 4, 0),
        new(MapType::STACK, 0, 1024, 1024),
    ] {
        assert!(matches!(refused.unwrap_err().kind(), ErrorKind::MapsTooLarge { .. }));
    }
    let (trie, key) = (new(MapType::LPM_TRIE, 8, 1024, 5000).unwrap(), |bits: u32| {
        [32, bits].map(u32::to_le_bytes).concat()
    });
    let count =
        (0..5000).take_while(|&bits| trie.set(&key(bits), &[1; 1024]).is_ok()).count() as u32;
    assert_eq!((count / 200, trie.set(&key(count), &[1; 1024])), (4, Err(MapError::OutOfMemory)));
    // A trie that has all its memory can still be emptied.
    (0..count).for_each(|bits| trie.remove(&key(bits)).unwrap());
}

#[test]
fn a_trie_loses_nothing_when_the_allocator_refuses() {
    for nth in 0.. {
        let memory = FailNth::new(Budget::unlimited(System), nth);
        let definition = MapDefinition::new(MapType::LPM_TRIE, 6, 512, 300);
        if let Ok(trie) = SharedMap::new(definition, &Limits::new(), &memory) {
            let keys = (0..200).map(|bits| [8 + bits % 9, 0, 0, 0, bits, 0]);
            let mut added: Vec<_> = keys.filter(|key| trie.set(key, &[1; 512]).is_ok()).collect();
            assert!(added.len() >= 199);
            trie.for_each_key(|key| {
                _ = added.remove(added.iter().position(|it| it == key).unwrap())
            });
            assert!(added.is_empty());
        }
        assert_eq!(memory.inner().live(), 0);
        if !memory.has_failed() {
            return assert!(nth > 10);
        }
    }
}

#[test]
fn a_queue_is_listed_from_its_oldest_value_on() {
    let mut instance = stillpoint_tests::bpf::instantiate(
        &Program::new(&image("return 0;"), &linux_helpers()).unwrap(),
        &limits(),
    );
    let (mut queue, mut listed) = (instance.map("queue").unwrap(), Vec::new());
    (1..=3).for_each(|value| queue.set(&[], &[value; 8]).unwrap());
    queue.remove(&[]).unwrap();
    queue.for_each(|key, value| listed.push((key.len(), value[0])));
    assert_eq!(listed, [(0, 2), (0, 3)]);
}

#[test]
fn a_host_that_accepts_a_type_keeps_its_maps_itself() {
    let (image, mut helpers) =
        (image("return !!bpf_map_lookup_elem(&samples, mem);"), linux_helpers());
    let instance = |helpers: &Helpers<'static, TestHost>| {
        Instance::new(
            &Program::new(&image, helpers).unwrap(),
            TestHost::default(),
            &limits().maps(4096),
        )
    };
    assert!(instance(&helpers).is_err());
    helpers.accept_map_type(MapType::PERF_EVENT_ARRAY).unwrap();
    assert_eq!(call(&mut instance(&helpers).unwrap(), &mut []), Ok(0));
}

#[test]
fn a_target_that_names_a_program_is_refused() {
    for kind in [MapType::DEVMAP, MapType::DEVMAP_HASH, MapType::CPUMAP] {
        let map =
            SharedMap::new(MapDefinition::new(kind, 4, 8, 2), &Limits::new(), &System).unwrap();
        let set = |program: i32| map.set(&[0; 4], &[1, program].map(i32::to_le_bytes).concat());
        assert_eq!([0, -1, 3].map(set), [Ok(()), Ok(()), Err(MapError::Invalid)], "{kind}");
    }
}
