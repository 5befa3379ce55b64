//! What an update does to a value that the program has looked up, and its flags, as in Linux 6.12.

use stillpoint_bpf::{ErrorKind, Image, MapType};
use stillpoint_tests::bpf::{Clang, Engine, call, compile_c, instantiate, limits, load};

use crate::check_image;

const NO_PREALLOC: u32 = 1;
const WRONLY_PROG: u32 = 1 << 8;

/// A map `m` with two entries of `value`, and `body` as the entry.
fn source(kind: MapType, flags: u32, value: &str, body: &str) -> String {
    format!(
        r#"typedef {value} value;
           struct {{ __uint(type, {}); __type(key, u32); __type(value, value); __uint(max_entries, 2);
                     __uint(map_flags, {flags}); }} m SEC(".maps");
           #define set(k, v, flags) bpf_map_update_elem(&m, &(u32){{ k }}, &v, flags)
           #define get(k) ((volatile value *)bpf_map_lookup_elem(&m, &(u32){{ k }}))
           u64 entry(u8 *mem) {{ {body} }}"#,
        kind.0
    )
}

#[test]
fn a_value_that_was_looked_up_survives_an_update_where_it_does_in_linux() {
    let body = "value first = 10, second = 25;
                set(0, first, BPF_ANY), set(1, first, BPF_ANY);
                volatile value *old = get(1);
                if (set(1, second, BPF_EXIST)) return 0;
                return *old * 10000 + *get(1) * 100 + *get(0);";
    for (kind, flags, old) in [
        (MapType::HASH, 0, 10),
        (MapType::LRU_HASH, 0, 10),
        (MapType::HASH, NO_PREALLOC, 10),
        (MapType::PERCPU_HASH, 0, 25),
        (MapType::LRU_PERCPU_HASH, 0, 25),
        (MapType::ARRAY, 0, 25),
        (MapType::PERCPU_ARRAY, 0, 25),
    ] {
        check_image(&compile_c(&source(kind, flags, "u64", body)), Ok(old * 10000 + 2510));
    }
}

#[test]
fn a_store_to_a_replaced_value_does_not_reach_the_map() {
    let body = "value v = 1;
                set(1, v, BPF_ANY), set(0, v, BPF_ANY);
                for (int i = 0; i < 3000; i++) {
                    volatile value *old = get(1);
                    v = *old + 1, set(1, v, BPF_ANY), *old = 0;
                }
                return *get(1);";
    let image = compile_c(&source(MapType::HASH, 0, "u64", body));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        assert_eq!(call(&mut instance, &mut []), Ok(3001), "{engine:?}");
        let mut keys = Vec::new();
        instance.map("m").unwrap().for_each(|key, _| keys.push(key[0]));
        assert_eq!(keys, [1, 0], "a replaced entry keeps its place");
    }
}

#[test]
fn the_hosts_look_at_an_entry_does_not_save_it_from_eviction() {
    let image = compile_c(&source(MapType::LRU_HASH, 0, "u8", "return set(*mem, *mem, BPF_ANY);"));
    let mut instance = instantiate(&load(&image, Engine::Interp), &limits());
    for key in [0, 1, 2] {
        assert_eq!(call(&mut instance, &mut [key]), Ok(0));
        assert_eq!(instance.map("m").unwrap().get(&[0; 4]).is_some(), key < 2);
    }
}

#[test]
fn a_flag_of_a_map_that_would_not_be_obeyed_is_refused() {
    for (kind, flags, name) in [
        (MapType::HASH, 1 << 20, "map_flags"),
        (MapType::HASH, WRONLY_PROG, "BPF_F_WRONLY_PROG"),
        (MapType::ARRAY, WRONLY_PROG, "BPF_F_WRONLY_PROG"),
        (MapType(11), WRONLY_PROG, "BPF_F_WRONLY_PROG"),
    ] {
        let object = Clang::default().source(&source(kind, flags, "u8", "return !get(0);"));
        let helpers = stillpoint_tests::bpf::helpers();
        let image = Image::from_elf(&object, &stillpoint_alloc::System);
        let error = image.and_then(|it| stillpoint_bpf::Program::new(&it, &helpers)).unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::Unsupported(why) if why.contains(name)),
            "{error}"
        );
    }
}

/// A value with a spin lock between two numbers.
const LOCKED: &str = "struct { u32 before; struct bpf_spin_lock { u32 val; } lock; u32 after; }";

#[test]
fn a_locked_update_is_made_in_place_and_leaves_the_lock_alone() {
    let body = "value first = { 1, { 9 }, 2 }, second = { 3, { 9 }, 4 };
                if (set(1, first, 4)) return 0;
                volatile value *old = get(1);
                if (set(1, second, 4 | BPF_EXIST)) return 0;
                return old->before * 100 + old->lock.val * 10 + old->after;";
    for kind in [MapType::HASH, MapType::ARRAY] {
        check_image(&compile_c(&source(kind, 0, LOCKED, body)), Ok(304));
    }
}

#[test]
fn flags_give_the_errors_that_they_do_in_linux() {
    const ENOENT: i64 = -2;
    const E2BIG: i64 = -7;
    const EEXIST: i64 = -17;
    const EINVAL: i64 = -22;
    const FLAGS: [u64; 9] = [0, 1, 2, 3, 4, 5, 6, 8, 1 << 32];
    let unlocked =
        |[any, create, replace]: [i64; 3]| [any, create, replace, EINVAL, EINVAL, EINVAL, EINVAL];
    let either =
        |[any, create, replace]: [i64; 3]| [any, create, replace, EINVAL, any, create, replace];
    // Keys 0 and 1 are there, which fills the map, and 2 is not.
    for (kind, value, present, absent) in [
        (MapType::HASH, "u64", unlocked([0, EEXIST, 0]), unlocked([E2BIG, E2BIG, ENOENT])),
        (MapType::HASH, LOCKED, either([0, EEXIST, 0]), either([E2BIG, E2BIG, ENOENT])),
        (MapType::PERCPU_HASH, "u64", unlocked([0, EEXIST, 0]), unlocked([E2BIG, E2BIG, ENOENT])),
        (MapType::LRU_HASH, "u64", unlocked([0, EEXIST, 0]), unlocked([0, 0, ENOENT])),
        (MapType::ARRAY, LOCKED, either([0, EEXIST, 0]), either([E2BIG; 3])),
        (MapType::ARRAY, "u64", [0, EEXIST, 0, EINVAL, EINVAL, EEXIST, EINVAL], either([E2BIG; 3])),
    ] {
        let body = "value v = {}; u64 *in = (u64 *)mem;
                    set(0, v, BPF_ANY), set(1, v, BPF_ANY);
                    return set(in[0], v, in[1]);";
        let image = compile_c(&source(kind, 0, value, body));
        for engine in Engine::selected() {
            let program = load(&image, engine);
            for (key, expected) in [(1u64, present), (2, absent)] {
                let update = |flags: u64| {
                    let mut input = [key, flags].map(u64::to_le_bytes).concat();
                    call(&mut instantiate(&program, &limits()), &mut input).unwrap() as i64
                };
                let expected = [&expected[..], &[EINVAL; 2]].concat();
                assert_eq!(
                    FLAGS.map(update)[..],
                    expected,
                    "{kind} of {value}, key {key}, {engine:?}"
                );
            }
        }
    }
}
