//! Maps and globals that instances, threads and the host share.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use stillpoint_alloc::{Budget, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, compile_c, instantiate, limits};

use crate::outcome;

fn map(name: &str, kind: &str, entries: u32) -> String {
    format!(
        r#"struct {{ __uint(type, BPF_MAP_TYPE_{kind}); __type(key, u32); __type(value, u64);
                     __uint(max_entries, {entries}); }} {name} SEC(".maps");"#
    )
}

fn link(image: &Image, engine: Engine) -> Program<'static> {
    engine.prepare(&Program::new(image, &Helpers::new(&System)).unwrap()).unwrap()
}

fn contents(map: &SharedMap, cpu: u32) -> Vec<(u32, u64)> {
    let mut entries = Vec::new();
    let add = |key: &[u8], value: &[u8]| {
        entries.push((
            u32::from_le_bytes(key.try_into().unwrap()),
            u64::from_le_bytes(value.try_into().unwrap()),
        ));
    };
    map.for_each(cpu, add).unwrap();
    entries
}

#[test]
fn two_threads_change_shared_maps_while_a_third_lists_them() {
    const ROUNDS: u32 = 20_000;
    // Keys 0 to 7 of `table` count, 8 is replaced, and the others come and go. Each of those has its own number.
    let image = compile_c(&format!(
        "{} {} {} {} u64 entry(u32 *in) {{
             u32 zero = 0, counted = in[0] % 8, replaced = 8, own = 100 + in[1] * 50 + in[0] % 50, recent = in[0] * 2 + in[1];
             u64 none = 0, eight = 8, value = own, stamp = recent;
             bpf_map_update_elem(&table, &counted, &none, BPF_NOEXIST);
             __sync_fetch_and_add((u64 *)bpf_map_lookup_elem(&table, &counted), 1);
             __sync_fetch_and_add((u64 *)bpf_map_lookup_elem(&total, &zero), 1);
             ++*(u64 *)bpf_map_lookup_elem(&each, &zero);
             return bpf_map_update_elem(&table, &replaced, &eight, BPF_ANY) | bpf_map_update_elem(&lru, &recent, &stamp, BPF_ANY)
                 | (in[0] / 50 % 2 ? bpf_map_delete_elem(&table, &own) : bpf_map_update_elem(&table, &own, &value, BPF_NOEXIST));
         }}",
        map("table", "HASH", 128), map("total", "ARRAY", 1), map("each", "PERCPU_ARRAY", 1), map("lru", "LRU_HASH", 64),
    ));
    for engine in Engine::selected() {
        let pool = Pool::new(&link(&image, engine), &limits().cpus(2), 1, |_| ()).unwrap();
        let [table, total, each, lru] =
            ["table", "total", "each", "lru"].map(|it| pool.map(it).unwrap());
        table.set(&8u32.to_le_bytes(), &8u64.to_le_bytes()).unwrap();
        thread::scope(|threads| {
            let pool = &pool;
            let workers = [0, 1].map(|cpu: u32| {
                threads.spawn(move || {
                    for round in 0..ROUNDS {
                        let result = pool
                            .enter(cpu)
                            .unwrap()
                            .run([round, cpu].map(u32::to_le_bytes).as_flattened_mut());
                        assert_eq!(result, Ok(0), "{engine:?}");
                    }
                })
            });
            while !workers.iter().all(|worker| worker.is_finished()) {
                let entries = [contents(table, 0), contents(lru, 0)];
                assert_eq!(entries[0].iter().filter(|entry| entry.0 == 8).count(), 1);
                let mut numbered =
                    entries[0].iter().filter(|entry| entry.0 >= 8).chain(&entries[1]);
                assert!(numbered.all(|&(key, value)| u64::from(key) == value), "{entries:?}");
            }
        });
        let expected = (0..8).map(|key| (key, u64::from(ROUNDS) / 4)).chain([(8, 8)]);
        assert_eq!(BTreeMap::from_iter(contents(table, 0)), expected.collect(), "{engine:?}");
        assert_eq!(contents(total, 0), [(0, u64::from(2 * ROUNDS))]);
        assert_eq!([0, 1].map(|cpu| contents(each, cpu)[0].1), [ROUNDS.into(); 2]);
        assert!((62..=64).contains(&contents(lru, 0).len()));
        assert!(pool.is_idle());
    }
}

#[test]
fn a_program_that_spins_on_a_shared_word_sees_it_change() {
    // It says that it has begun in the word after the one that it waits for.
    let spin = "words[1] = 1; while (!*words); return *words;";
    let in_map = format!(
        "{} u64 entry(void) {{ volatile u64 *words = bpf_map_lookup_elem(&m, &(u32){{ 0 }}); {spin} }}",
        map("m", "ARRAY", 1).replace("value, u64", "value, u64[2]")
    );
    let mut in_globals = compile_c(&format!("volatile u64 words[2]; u64 entry(void) {{ {spin} }}"));
    in_globals.share_globals();
    for (image, name) in [(compile_c(&in_map), "m"), (in_globals, ".bss")] {
        for engine in Engine::selected() {
            let mut instance = instantiate(&link(&image, engine), &limits());
            let (map, mut words) = (instance.share_map(name).unwrap(), [0; 16]);
            thread::scope(|threads| {
                let run = threads.spawn(|| instance.run(&mut []));
                while map.get(&[0; 4], 0, &mut words).is_ok() && words[8] == 0 {
                    thread::yield_now();
                }
                words[0] = 7;
                map.set(&[0; 4], &words).unwrap();
                assert_eq!(run.join().unwrap(), Ok(7), "{engine:?}");
            });
        }
    }
    let image = compile_c(&format!("u64 entry(volatile u64 *words) {{ {spin} }}"));
    for engine in Engine::selected() {
        let (mut instance, words) =
            (instantiate(&link(&image, engine), &limits()), [0, 0].map(AtomicU64::new));
        thread::scope(|threads| {
            threads.spawn(|| {
                while words[1].load(SeqCst) == 0 {
                    thread::yield_now();
                }
                words[0].store(7, SeqCst);
            });
            // SAFETY: as a host in C would, this lends words that are only ever accessed whole.
            let memory =
                unsafe { std::slice::from_raw_parts_mut(words.as_ptr().cast_mut().cast(), 16) };
            assert_eq!(instance.run(memory), Ok(7), "{engine:?}");
        });
    }
}

#[test]
fn an_interrupt_updates_the_map_that_it_has_interrupted_an_update_of() {
    static POOL: std::sync::OnceLock<Pool<'static>> = std::sync::OnceLock::new();
    static INTERRUPTS: AtomicU64 = AtomicU64::new(0);
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    fn churn(key: u32) {
        let result = POOL.get().unwrap().enter(0).map(|mut it| it.run(&mut key.to_le_bytes()));
        HAS_FAILED.fetch_or(result != Ok(Ok(0)), SeqCst);
    }
    extern "C" fn interrupt(_: i32) {
        churn(1);
        INTERRUPTS.fetch_add(1, SeqCst);
    }

    let image = compile_c(&format!(
        "{} u64 entry(u32 *key) {{
             u64 value = *key, failed = bpf_map_update_elem(&m, key, &value, BPF_NOEXIST) | bpf_map_update_elem(&m, key, &value, BPF_EXIST);
             return failed | !bpf_map_lookup_elem(&m, key) | bpf_map_delete_elem(&m, key);
         }}",
        map("m", "HASH", 2)
    ));
    POOL.set(Pool::new(&link(&image, Engine::Opt), &limits().reserved(), 2, |_| ()).unwrap())
        .unwrap();
    // SAFETY: the handler takes no lock and calls no allocator, which is what this tests.
    let target = unsafe {
        libc::signal(libc::SIGUSR2, interrupt as *const () as usize);
        libc::pthread_self()
    };
    thread::scope(|threads| {
        let sender = threads.spawn(move || {
            for sent in 0..300 {
                // SAFETY: the thread waits for this one.
                unsafe { libc::pthread_kill(target, libc::SIGUSR2) };
                while INTERRUPTS.load(SeqCst) == sent {
                    thread::sleep(std::time::Duration::from_micros(50));
                }
            }
        });
        while !sender.is_finished() {
            churn(2);
        }
    });
    assert!(!HAS_FAILED.load(SeqCst));
}

#[test]
fn a_reserved_map_never_calls_the_allocator() {
    for kind in [MapType::HASH, MapType::LRU_PERCPU_HASH] {
        let memory = Budget::unlimited(System);
        let map = SharedMap::new(
            MapDefinition::new(kind, 4, 8, 3000),
            &Limits::new().cpus(2).reserved(),
            &memory,
        )
        .unwrap();
        memory.reset_peak();
        let before = memory.live();
        for key in 0..20_000u32 {
            let _ = map.remove(&key.wrapping_sub(3000).to_le_bytes());
            (0..2).for_each(|_| map.set(&key.to_le_bytes(), &[1; 8]).unwrap());
        }
        assert_eq!((memory.live(), memory.peak()), (before, before));
    }
}

#[test]
fn a_shared_lru_table_keeps_what_is_in_use() {
    let image = compile_c(&format!(
        "{} u64 entry(u32 *key) {{ u64 one = 1; return bpf_map_lookup_elem(&m, key) || bpf_map_update_elem(&m, key, &one, 0); }}",
        map("m", "LRU_HASH", 16)
    ));
    let pool = Pool::new(&link(&image, Engine::Opt), &limits(), 1, |_| ()).unwrap();
    let is_hit = |key: u32| pool.enter(0).unwrap().run(&mut key.to_le_bytes()) == Ok(1);
    let hits = (0..1000).filter(|&cold| !is_hit(100 + cold) & is_hit(cold % 4)).count();
    assert!(hits > 980, "{hits}");
    assert_eq!(contents(pool.map("m").unwrap(), 0).len(), 16);
}

#[test]
fn two_programs_share_a_map_that_suits_both() {
    let counter = |declaration: &str| {
        compile_c(&format!(
            "{declaration} u64 entry(u32 *key) {{ return ++*(u64 *)bpf_map_lookup_elem(&m, key); }}"
        ))
    };
    let shared =
        SharedMap::new(MapDefinition::new(MapType::PERCPU_ARRAY, 4, 8, 2), &Limits::new(), &System)
            .unwrap();
    let bind = |image: &Image, engine, limits| {
        Instance::with_maps(&link(image, engine), (), &limits, |map| map.share(&shared))
    };
    let image = counter(&map("m", "PERCPU_ARRAY", 2));
    for (count, engine) in (1..).zip(Engine::selected()) {
        assert_eq!(bind(&image, engine, limits()).unwrap().run(&mut [0; 4]), Ok(count));
    }
    let refusal = |image, limits| bind(image, Engine::Interp, limits).unwrap_err().to_string();
    assert!(refusal(&image, limits().cpus(2)).contains("fewer CPUs"));
    assert!(refusal(&counter(&map("m", "PERCPU_ARRAY", 3)), limits()).contains("sizes"));
    assert_eq!(shared.get(&[0; 4], 1, &mut [0; 8]), Err(MapError::Invalid));
}

#[test]
fn a_pool_gives_each_level_once_and_shares_globals_only_if_asked() {
    let mut image = compile_c(
        "u64 count = 40, zeros; const u64 step = 1; u64 entry(void) { return count += *(volatile u64 *)&step + zeros; }",
    );
    for expected in [[41, 41, 41], [41, 42, 43]] {
        for engine in Engine::selected() {
            let pool = Pool::new(&link(&image, engine), &limits().cpus(2), 2, |_| ()).unwrap();
            let mut entered = [0, 0, 1].map(|cpu| pool.enter(cpu).unwrap());
            assert_eq!(
                entered.each_mut().map(|it| it.run(&mut []).unwrap()),
                expected,
                "{engine:?}"
            );
            assert_eq!(
                [0, 2].map(|cpu| pool.enter(cpu).unwrap_err()),
                [PoolError::Busy, PoolError::NoSuchCpu]
            );
            assert!(!pool.is_idle());
        }
        image.share_globals();
    }
}

#[test]
fn shared_globals_keep_no_pointers() {
    let shared = |source| {
        let mut image = compile_c(source);
        image.share_globals();
        image
    };
    let image = shared("u8 *volatile kept; u64 entry(u8 *mem) { kept = mem; return *kept; }");
    for engine in Engine::selected() {
        assert_eq!(
            outcome(instantiate(&link(&image, engine), &limits()).run(&mut [1])),
            Err(FaultKind::BadPointer)
        );
    }
    let starts_with_one =
        shared(r#"const char *volatile name = "a"; u64 entry(void) { return *name; }"#);
    assert!(crate::refusal(Ok(starts_with_one)).contains("cannot start with pointers"));
    let points_at_one = shared(
        "u8 a, b; u8 *const both[] = { &a, &b }; u64 entry(u8 *mem) { return *both[*mem]; }",
    );
    assert!(crate::refusal(Ok(points_at_one)).contains("cannot point at a shared global"));
}

#[test]
fn a_program_is_told_the_cpu_that_it_was_entered_on() {
    use stillpoint_tests::bpf::{TestHost, assemble, load};

    for engine in Engine::selected() {
        let program = load(&assemble("call 8\nexit"), engine);
        let pool = Pool::new(&program, &limits().cpus(3), 1, |_| TestHost::default()).unwrap();
        let told = [0, 1, 2].map(|cpu| pool.enter(cpu).unwrap().run(&mut []).unwrap());
        assert_eq!(told, [0, 1, 2], "{engine:?}");
    }
}
