//! Maps, from programs and from the host.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use stillpoint_alloc::{Budget, System};
use stillpoint_bpf::*;
use stillpoint_tests::bpf::{Engine, call, compile_c, helpers, instantiate, limits, load};

use crate::check_image;

const ENTRIES: usize = 4;

/// A map `m` from `u32` to `u64`, and `body` as the entry.
fn with_map(kind: MapType, body: &str) -> Image<'static> {
    compile_c(&format!(
        r#"struct {{ __uint(type, {}); __type(key, u32); __type(value, u64); __uint(max_entries, {ENTRIES}); }}
           m SEC(".maps");
           u64 entry(u8 *mem) {{ u32 key = mem[1]; u64 value = mem[2], *found; {body} }}"#,
        kind.0
    ))
}

/// The memory is an operation, a key, a value and flags. A lookup adds 1 to what it finds.
const OPERATE: &str = "
    if (mem[0] == 2) return bpf_map_update_elem(&m, &key, &value, mem[3]);
    if (mem[0] == 3) return bpf_map_delete_elem(&m, &key);
    return (found = bpf_map_lookup_elem(&m, &key)) ? ++*found : 0;";

/// What Linux documents, over a list with the entry used least recently first.
fn model(
    kind: MapType,
    entries: &mut Vec<(u8, i64)>,
    [operation, key, value, flags]: [u8; 4],
) -> i64 {
    let (is_array, is_lru) = (kind == MapType::ARRAY, kind == MapType::LRU_HASH);
    let found = entries.iter().position(|entry| entry.0 == key);
    let value = match (operation, found, flags) {
        (1, None, _) => return 0,
        (1, Some(at), _) => entries[at].1 + 1,
        (2, _, 3) => return -22,
        (2, None, _) if is_array => return -7,
        (2, Some(_), 1) => return -17,
        (2, None, 2) => return -2,
        (2, None, _) if entries.len() == ENTRIES && !is_lru => return -7,
        (2, ..) => value.into(),
        _ if is_array => return -22,
        (_, None, _) => return -2,
        (_, Some(at), _) => {
            entries.remove(at);
            return 0;
        }
    };
    if found.is_some() || entries.len() == ENTRIES {
        entries.remove(found.unwrap_or(0));
    }
    entries.push((key, value));
    if operation == 1 { value } else { 0 }
}

#[test]
fn random_operations_match_a_model() {
    for kind in [MapType::ARRAY, MapType::HASH, MapType::LRU_HASH] {
        let image = with_map(kind, OPERATE);
        for engine in Engine::selected() {
            let mut instance = instantiate(&load(&image, engine), &limits());
            let initial = if kind == MapType::ARRAY { ENTRIES as u8 } else { 0 };
            let mut entries: Vec<_> = (0..initial).map(|key| (key, 0)).collect();
            let mut random = fastrand::Rng::with_seed(kind.0.into());
            for _ in 0..3000 {
                let mut input = [random.u8(1..4), random.u8(..7), random.u8(..), random.u8(..4)];
                let expected = model(kind, &mut entries, input) as u64;
                assert_eq!(
                    call(&mut instance, &mut input),
                    Ok(expected),
                    "{kind} {engine:?} {input:?}"
                );
            }
            let mut listed = BTreeMap::new();
            instance.map("m").unwrap().for_each(|key, value| {
                listed.insert(key[0], i64::from_le_bytes(value.try_into().unwrap()));
            });
            assert_eq!(listed, entries.into_iter().collect());
        }
    }
}

#[test]
fn each_cpu_has_its_own_value() {
    for kind in [MapType::PERCPU_ARRAY, MapType::PERCPU_HASH, MapType::LRU_PERCPU_HASH] {
        let mut instance =
            instantiate(&load(&with_map(kind, OPERATE), Engine::Interp), &limits().cpus(2));
        let mut on_cpu = |cpu, mut input: [u8; 4]| {
            instance.set_cpu(cpu).unwrap();
            call(&mut instance, &mut input).unwrap()
        };
        assert_eq!(
            [on_cpu(1, [2, 0, 50, 0]), on_cpu(1, [1, 0, 0, 0]), on_cpu(0, [1, 0, 0, 0])],
            [0, 51, 1]
        );
        instance.map("m").unwrap().set(&[0; 4], &7u64.to_le_bytes()).unwrap();
        instance.set_cpu(1).unwrap();
        let refusal = instance.set_cpu(2).unwrap_err().to_string();
        assert_eq!(refusal, "no such CPU: the instance's limits allow for 2");
        assert_eq!(instance.map("m").unwrap().get(&[0; 4]), Some(&7u64.to_le_bytes()[..]));
    }
}

#[test]
fn the_host_is_told_the_sizes() {
    let mut instance =
        instantiate(&load(&with_map(MapType::HASH, OPERATE), Engine::Interp), &limits());
    assert!(instance.map("other").is_none());
    let mut map = instance.map("m").unwrap();
    assert_eq!(map.set(&[0; 3], &[0; 8]), Err(MapError::KeySize(4)));
    assert_eq!(map.set(&[0; 4], &[0; 9]), Err(MapError::ValueSize(8)));
    assert_eq!(map.remove(&[0; 4]), Err(MapError::NotFound));
}

#[test]
fn a_value_is_checked_and_outlasts_its_entry() {
    let found = "value = 5; bpf_map_update_elem(&m, &key, &value, 0); found = bpf_map_lookup_elem(&m, &key);";
    let after = |rest| with_map(MapType::LRU_HASH, &format!("{found} {rest}"));
    check_image(&after("return found[1];"), Err(FaultKind::OutOfBounds));
    check_image(&after("return found == bpf_map_lookup_elem(&m, &key);"), Ok(1));
    check_image(&after("return bpf_map_update_elem(&m, found, found, 0) + *found;"), Ok(5));
    check_image(&after("return (u64)bpf_map_lookup_elem(mem, &key);"), Err(FaultKind::BadPointer));
    let churn = "bpf_map_delete_elem(&m, &key);
                 for (key = 1; key < 100; key++) value = key, bpf_map_update_elem(&m, &key, &value, 0);
                 return *found;";
    check_image(&after(churn), Ok(5));
}

#[test]
fn a_value_that_is_kept_for_the_next_call_is_out_of_bounds() {
    let body =
        "static u64 *volatile kept; if (!kept) kept = bpf_map_lookup_elem(&m, &key); return *kept;";
    let image = with_map(MapType::ARRAY, body);
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        assert_eq!(call(&mut instance, &mut [0; 4]), Ok(0));
        assert_eq!(call(&mut instance, &mut [0; 4]).unwrap_err().kind(), FaultKind::OutOfBounds);
    }
}

#[test]
fn churn_within_one_call_takes_bounded_memory() {
    let body = "for (key = 0; key < 50000; key++) {
                    if (bpf_map_update_elem(&m, &key, &value, 0)) return 0;
                    ++*(u64 *)bpf_map_lookup_elem(&m, &key);
                }
                return 1;";
    let (image, memory) = (with_map(MapType::LRU_HASH, body), Budget::unlimited(System));
    for engine in Engine::selected() {
        let program =
            engine.prepare(&Program::new(&image, &Helpers::<()>::new(&memory)).unwrap()).unwrap();
        let mut instance = instantiate(&program, &limits().heap(256 << 10));
        assert_eq!(call(&mut instance, &mut [0; 4]), Ok(1), "{engine:?}");
        assert!(memory.live() < 512 << 10, "{engine:?}: {}", memory.live());
    }
}

/// Every key has the one value.
struct Everywhere(&'static AtomicU64);

// SAFETY: the value outlives the map, which does not touch it.
unsafe impl Map for Everywhere {
    fn lookup(&mut self, _: &[u8], _: u32) -> Option<NonNull<[u8]>> {
        Some(NonNull::slice_from_raw_parts(NonNull::from(self.0).cast(), 8))
    }

    fn update(
        &mut self,
        _: &[u8],
        _: &[u8],
        _: UpdateMode,
        _: Option<u32>,
    ) -> Result<(), MapError> {
        Err(MapError::Full)
    }

    fn delete(&mut self, _: &[u8]) -> Result<(), MapError> {
        Err(MapError::NotFound)
    }

    fn for_each(&mut self, _: u32, _: &mut dyn FnMut(&[u8], &[u8])) {}
}

#[test]
fn the_host_plugs_in_a_type_that_is_not_built_in() {
    const SOCKHASH: MapType = MapType(18);
    let (image, mut helpers) = (with_map(SOCKHASH, OPERATE), helpers());
    assert_eq!(
        *Program::new(&image, &helpers).unwrap_err().kind(),
        ErrorKind::UnsupportedMap(SOCKHASH)
    );
    helpers.accept_map_type(SOCKHASH).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(
            &engine.prepare(&Program::new(&image, &helpers).unwrap()).unwrap(),
            &limits(),
        );
        assert_eq!(call(&mut instance, &mut [1, 0, 0, 0]), Ok(0));
        instance.plug_map("m", Everywhere(Box::leak(Box::new(41.into())))).unwrap();
        assert_eq!(call(&mut instance, &mut [1, 200, 0, 0]), Ok(42));
        assert_eq!(call(&mut instance, &mut [2, 0, 0, 0]), Ok(-7i64 as u64));
    }
}

#[test]
fn compiled_code_finds_keys_of_every_size_by_each_of_their_bytes() {
    use stillpoint_tests::bpf::{Engine, assemble, instantiate, limits, load};
    for size in (1..=17).chain([24, 25, 33, 40, 41, 48, 49]) {
        let lookup = "mov r2, r1\nlddw r1, m\ncall 1\njeq r0, 0, +1\nldxb r0, [r0]\nexit";
        let kind = if size % 2 == 0 { "hash" } else { "lru_hash" };
        let image = assemble(&format!(".map m, {kind}, {size}, 1, 64\n{lookup}"));
        let mut instance = instantiate(&load(&image, Engine::Opt), &limits());
        let key = |at: u8, byte: u8| -> Vec<u8> {
            (0..size).map(|it| if it == at { byte } else { 0 }).collect()
        };
        (0..size).for_each(|at| instance.map("m").unwrap().set(&key(at, 1), &[at + 1]).unwrap());
        for at in 0..size {
            let found = [1, 2].map(|byte| instance.run(&mut key(at, byte)));
            assert_eq!(found, [Ok(u64::from(at) + 1), Ok(0)], "byte {at} of {size}");
        }
    }
}
