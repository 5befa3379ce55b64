//! Tail calls, maps of maps, loops with a callback and the legacy packet loads, in what Linux cannot be the oracle
//! for: faults, what the host does, and programs that its verifier refuses.

use std::time::Duration;

use stillpoint_bpf::FaultKind::{self, *};
use stillpoint_bpf::{Image, Instance, Limits, Program, member_id};
use stillpoint_tests::bpf::*;

use crate::{lines, outcome};

const PRELUDE: &str = r#"
    static long (*tail_call)(void *, void *, u32) = (void *)12;
    static long (*for_each)(void *, void *, void *, u64) = (void *)164;
    static long (*loop)(u32, void *, void *, u64) = (void *)181;
    #define NOINLINE __attribute__((noinline))
    #define TABLE(kind, len, V) struct { __uint(type, kind); __uint(max_entries, len); __type(key, u32); __type(value, V); }
    #define HOLDER(kind, len, T) struct { __uint(type, kind); __uint(max_entries, len); __type(key, u32); __typeof__(T) *values[]; }
    #define PROGRAMS(len) HOLDER(3, len, u64(void *, u64))
    #define MAP SEC(".maps")
"#;

type TestInstance = Instance<'static, TestHost>;

fn image(source: &str) -> Image<'static> {
    compile_c(&format!("{PRELUDE}{source}"))
}

/// An instance on each engine, with the default stack.
fn instances(image: &Image, entries: &[&str]) -> impl Iterator<Item = TestInstance> + use<> {
    let program = Program::with_entries(image, &linux_helpers(), entries).unwrap();
    let instance =
        move |engine: Engine| instantiate(&engine.prepare(&program).unwrap(), &Limits::new());
    Engine::selected().into_iter().map(instance)
}

/// The entry gives each result for a memory that starts with that byte.
#[track_caller]
fn check(image: &Image, rows: &[(u8, Result<u64, FaultKind>)]) {
    for (engine, mut instance) in instances(image, &[]).enumerate() {
        for &(first, expected) in rows {
            assert_eq!(
                outcome(call(&mut instance, &mut [first, 0, 0, 0])),
                expected,
                "engine {engine}: {first}"
            );
        }
    }
}

fn refusal(image: &Image) -> String {
    Program::new(image, &linux_helpers()).unwrap_err().to_string()
}

const CHAIN: &str = "
    u64 entry(void *, u64), length(void *, u64), broken(void *, u64);
    static u64 deep(void *, u64);
    PROGRAMS(6) programs MAP = { .values = { entry, length, deep, broken } };
    TABLE(2, 1, u32) plain MAP;
    u64 entry(void *mem, u64 len) {
        u8 *bytes = mem;
        if (*bytes == 9) return !bpf_map_lookup_elem(&programs, mem);
        bytes[1]++;
        tail_call(*bytes == 7 ? mem + 1 : mem, *bytes == 8 ? (void *)&plain : &programs, *bytes);
        return 100 + bytes[1];
    }
    u64 length(void *mem, u64 len) { return len; }
    u64 other(void) { return 5; }
    u64 broken(void *mem, u64 len) { return ((u8 *)mem)[len]; }
    static u64 deep(void *mem, u64 len) {
        volatile u8 frame[480];
        frame[len] = ++((u8 *)mem)[1];
        tail_call(mem, &programs, 2);
        return frame[len];
    }";

#[test]
fn a_chain_of_tail_calls_takes_the_stack_of_one_program() {
    let rows = [
        (0, Ok(134)),
        (1, Ok(4)),
        (2, Ok(34)),
        (3, Err(OutOfBounds)),
        (0, Ok(134)),
        (4, Ok(101)),
        (6, Ok(101)),
        (7, Err(BadPointer)),
        (8, Err(BadPointer)),
        (9, Err(BadPointer)),
    ];
    check(&image(CHAIN), &rows);
    check(
        &read_elf(&Clang::default().with(&["-O0"]).source(&format!("{PRELUDE}{CHAIN}"))),
        &rows[..4],
    );
}

#[test]
fn a_backtrace_has_none_of_the_linkers_code() {
    for mut instance in instances(&image(CHAIN), &[]) {
        let fault = instance.run(&mut [3, 0]).unwrap_err();
        assert!(instance.program().backtrace(&fault).map(|it| it.function).eq(["broken"]));
    }
    let source = lines(
        "ldabsb 0; mov r1, 1; lddw r2, f; call 181; exit; f: may_goto +0; ldxb r0, [r2]; exit",
    );
    let image = assemble(&format!(".section tc\nentry: mov r6, r1\n{source}"));
    for mut instance in instances(&image, &[]) {
        let mut buffer = [0; 60];
        let entry = instance.program().entry("entry").unwrap();
        let fault = instance
            .call_frame(entry, &mut stillpoint_bpf::Packet::new(&mut buffer, 0..60))
            .unwrap_err();
        assert!(instance.program().backtrace(&fault).map(|it| it.instruction).eq([8, 5]));
    }
}

#[test]
fn the_host_changes_a_program_array() {
    let mut image = image(&format!(
        "{CHAIN} SEC(\"xdp\") int filter(void) {{ return 9; }} u64 late(void) {{ return 6; }}"
    ));
    image.set_member("programs", &[1, 0, 0, 0], "late").unwrap();
    for mut instance in instances(&image, &["entry", "other", "filter"]) {
        assert_eq!(instance.run(&mut [1, 0]), Ok(6));
        for (name, result) in [
            ("other", Ok(5)),
            ("late", Ok(6)),
            ("filter", Err(ForeignMember)),
            ("none", Err(ForeignMember)),
        ] {
            assert_eq!(instance.program().can_hold("programs", member_id(name)), name != "none");
            instance.map("programs").unwrap().set(&[5, 0, 0, 0], &member_id(name)).unwrap();
            assert_eq!(outcome(instance.run(&mut [5, 0])), result, "{name}");
        }
        instance.map("programs").unwrap().remove(&[1, 0, 0, 0]).unwrap();
        assert_eq!(instance.run(&mut [1, 0]), Ok(101));
    }

    let mut refusal =
        |map, key: &[u8], name| image.set_member(map, key, name).unwrap_err().to_string();
    assert_eq!(refusal("programs", &[0; 4], "none"), "`none`: no such function");
    assert!(refusal("programs", &[0], "late").contains("`key_size`"));
    assert!(refusal("plain", &[0; 4], "late").contains("only a program array"));
    image.set_member("programs", &[6, 0, 0, 0], "late").unwrap();
    let program = Program::new(&image, &linux_helpers()).unwrap();
    let error = Instance::new(&program, TestHost::default(), &limits()).unwrap_err();
    assert!(error.to_string().starts_with("`programs`: this map's members do not fit"));
}

/// Hosts keep ids in files and in other programs' maps.
#[test]
fn an_id_never_changes() {
    assert_eq!(member_id("entry"), [250, 236, 63, 16]);
}

#[test]
fn iproute2_fills_maps_by_their_ids() {
    let source = r#"
        struct old { u32 type, key, value, entries, flags, id, pinning, inner_id, inner_index; };
        struct old programs SEC("maps") = { 3, 4, 4, 32, .id = 2 };
        struct old outer SEC("maps") = { 12, 4, 4, 4, .inner_id = 5 };
        struct old inner SEC("maps") = { 2, 4, 8, 1, .id = 5, .inner_index = 3 };
        SEC("2/0x10") u64 sixteen(void) { return 16; }
        SEC("1/1") u64 stray(void) { return 1; }
        SEC("2/3") u64 three(u32 *key) { return bpf_map_lookup_elem(&outer, key) == &inner; }
        u64 entry(u8 *mem) { tail_call(mem, &programs, *mem); return 100; }"#;
    check(&image(source), &[(16, Ok(16)), (3, Ok(1)), (1, Ok(100))]);
}

#[test]
fn an_index_is_refused_as_a_key_of_another_size() {
    let source = r#"
        struct old { u32 type, key, value, entries, flags, id, pinning, inner_id, inner_index; };
        struct old outer SEC("maps") = { 13, 24, 4, 4, .inner_id = 5 };
        struct old inner SEC("maps") = { 2, 4, 8, 1, .id = 5, .inner_index = 3 };
        u64 entry(void) { return 0; }"#;
    let error = Image::from_elf(
        &Clang::default().source(&format!("{PRELUDE}{source}")),
        &stillpoint_alloc::System,
    )
    .unwrap_err();
    assert!(error.to_string().contains("`inner_idx`"), "{error}");
}

#[test]
fn what_replaces_tail_calls_counts_toward_the_limit_on_instructions() {
    let (tail_call, exit) = ([0x85, 0, 0, 0, 12, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]);
    let bytecode = [tail_call.repeat(300_000), exit.into()].concat();
    let image = Image::from_bytecode(&bytecode, &stillpoint_alloc::System).unwrap();
    let error = Program::new(&image, &linux_helpers()).unwrap_err();
    assert!(error.to_string().contains("instructions after linking"), "{error}");
}

const NESTED: &str = "
    typedef TABLE(1, 2, u64) inner;
    inner first MAP;
    TABLE(1, 2, u8) narrow MAP;
    inner second MAP, spare MAP;
    HOLDER(13, 4, inner) outer MAP = { .values = { [1] = &first, [2] = &second } };
    u64 entry(u32 *key) {
        u32 zero = 0;
        u64 value = *key * 10, *found;
        void *map = bpf_map_lookup_elem(&outer, key);
        if (*key == 9) return *(u8 *)bpf_map_lookup_elem(&outer, &(u32){ 1 });
        if (*key == 8) return bpf_map_update_elem(&outer, key, key, 0);
        bpf_map_update_elem(map, &zero, &value, BPF_NOEXIST);
        found = bpf_map_lookup_elem(map, &zero);
        return ++*found;
    }";

#[test]
fn a_lookup_in_a_map_of_maps_gives_a_map() {
    let rows = [
        (1, Ok(11)),
        (2, Ok(21)),
        (1, Ok(12)),
        (3, Err(NullPointer)),
        (9, Err(BadPointer)),
        (8, Ok(-1i64 as u64)),
    ];
    check(&image(NESTED), &rows);

    // Here the maps are of two shapes, and one is a map of maps or not.
    let mixed = NESTED.replace("bpf_map_lookup_elem(&outer, key);", "bpf_map_lookup_elem(*key == 5 ? (void *)&first : &outer, key); if (*key == 4) map = &narrow;");
    check(
        &image(&mixed),
        &[(1, Ok(11)), (2, Ok(21)), (4, Err(OutOfBounds)), (5, Err(NullPointer))],
    );
}

#[test]
fn maps_of_one_shape_are_used_directly() {
    let source = "
        typedef TABLE(2, 1, u64) one;
        TABLE(2, 3, u64) longer MAP;
        one first MAP, second MAP;
        HOLDER(12, 2, one) outer MAP = { .values = { &first, &second } };
        static NOINLINE void *choose(u32 key) { return key == 3 ? &longer : bpf_map_lookup_elem(&outer, &key); }
        u64 entry(u8 *mem) {
            u32 index = *mem / 4;
            u64 *value = bpf_map_lookup_elem(choose(*mem % 4), &index);
            return value ? ++*value : 0;
        }";
    let image = image(source);
    check(
        &image,
        &[
            (0, Ok(1)),
            (1, Ok(1)),
            (0, Ok(2)),
            (3, Ok(1)),
            (4, Ok(0)),
            (11, Ok(1)),
            (15, Ok(0)),
            (2, Err(NullPointer)),
        ],
    );
    // A value that came over the bridge would count as a loan.
    let mut instance = instantiate(&load(&image, Engine::Opt), &limits().loans(0));
    assert_eq!(instance.run(&mut [1]), Ok(1));
}

#[test]
fn a_map_is_still_known_after_a_spill_to_a_word_that_has_other_uses() {
    let source = "lddw r0, first; ldxb r2, [r1]; jeq r2, 0, +2; lddw r0, second
                  stxw [r10-16], r2; ldxw r6, [r10-16]; stxdw [r10-16], r0; stw [r10-4], 0
                  mov r2, r10; add r2, -4; ldxdw r1, [r10-16]; call 1
                  stw [r10-16], -1; ldxdw r1, [r10-16]; stb [r0], 1; mov r0, r1; add r0, r6; exit";
    let image = assemble(&lines(&format!(
        ".map first, array, 4, 8, 1; .map second, array, 4, 8, 2; {source}"
    )));
    check(&image, &[(0, Ok(0xffff_ffff)), (1, Ok(1 << 32))]);
    // A value that came over the bridge would count as a loan.
    let mut instance = instantiate(&load(&image, Engine::Opt), &limits().loans(0));
    assert_eq!(instance.run(&mut [1]), Ok(1 << 32));
}

#[test]
fn an_array_of_members_is_a_map_like_any_other_to_the_host() {
    use stillpoint_bpf::{MapDefinition, MapError, MapType, SharedMap, UpdateMode};
    let definition = MapDefinition::new(MapType::PROG_ARRAY, 4, 4, 3);
    let map = SharedMap::new(definition, &limits(), &stillpoint_alloc::System).unwrap();
    let update = |key, id, mode| map.update(&[key, 0, 0, 0], &[id; 4], mode, None);
    assert_eq!(update(1, 7, UpdateMode::Replace), Err(MapError::NotFound));
    assert_eq!([0, 1, 2].map(|key| update(key, key, UpdateMode::Create)), [Ok(()); 3]);
    assert_eq!(update(1, 7, UpdateMode::Create), Err(MapError::Exists));
    assert_eq!([2, 3].map(|key| update(key, 7, UpdateMode::Any)), [Ok(()), Err(MapError::Full)]);
    let removed = [1, 1, 3].map(|key| map.remove(&[key, 0, 0, 0]));
    assert_eq!(removed, [Ok(()), Err(MapError::NotFound), Err(MapError::Invalid)]);
    let mut listed = Vec::new();
    map.for_each(0, |key, id| listed.push((key[0], id[0]))).unwrap();
    assert_eq!(listed, [(0, 0), (2, 7)]);
}

#[test]
fn the_host_changes_a_map_of_maps() {
    let mut image = image(NESTED);
    image.set_member("outer", &[3, 0, 0, 0], "made").unwrap();
    image.set_max_entries("made", 77).unwrap();
    for mut instance in instances(&image, &[]) {
        assert_eq!(instance.run(&mut [3, 0, 0, 0]), Ok(31));
        assert_eq!(instance.map("made").unwrap().get(&[0; 4]), Some(&31u64.to_le_bytes()[..]));
        for (name, result) in [("spare", Ok(11)), ("made", Ok(32)), ("narrow", Err(ForeignMember))]
        {
            assert_eq!(instance.program().can_hold("outer", member_id(name)), result.is_ok());
            instance.map("outer").unwrap().set(&[1, 0, 0, 0], &member_id(name)).unwrap();
            assert_eq!(outcome(instance.run(&mut [1, 0, 0, 0])), result, "{name}");
        }
    }
    image.set_member("outer", &[0; 4], "narrow").unwrap();
    assert!(refusal(&image).starts_with("`narrow`: this map is not like those"));
}

#[test]
fn loops_take_any_callback_and_fault_as_calls_do() {
    let source = "
        TABLE(2, 3, u64) array MAP;
        struct { __uint(type, 1); __uint(max_entries, 2); __type(key, u8[512]); __type(value, u8); } wide MAP;
        struct { __uint(type, 22); __uint(max_entries, 2); __type(value, u8); } queue MAP;
        u8 key[512] = { [511] = 7 };
        static u64 sum(u64 index, u64 *total) { *total += index; return 0; }
        static u64 stop(u64 index, u64 *total) { *total += 100; return index == 1; }
        static u64 last(void *map, u8 *key, u8 *value, u64 *total) { *total += key[511] * *value; return 0; }
        static u64 past(void *map, u32 *key, u64 *value) { return value[1]; }
        static u64 (*volatile callbacks[])(u64, u64 *) = { sum, stop, 0, (void *)key };
        static void *volatile maps[] = { &wide, &queue, key };
        u64 entry(u8 *mem) {
            u64 total = 0, rounds;
            bpf_map_update_elem(&wide, key, &key[511], 0);
            if (*mem < 4) rounds = loop(5, callbacks[*mem], &total, 0);
            else if (*mem < 7) rounds = for_each(maps[*mem - 4], last, &total, 0);
            else rounds = for_each(&array, past, 0, 0);
            return rounds * 1000 + total;
        }";
    let rows = [
        (0, Ok(5010)),
        (1, Ok(2200)),
        (2, Err(NullPointer)),
        (3, Err(BadPointer)),
        (4, Ok(1049)),
        (5, Err(BadPointer)),
        (6, Err(BadPointer)),
        (7, Err(OutOfBounds)),
    ];
    for flag in ["-O2", "-O0"] {
        let object = Clang::default().with(&[flag]).source(&format!("{PRELUDE}{source}"));
        let program = Program::new(&read_elf(&object), &linux_helpers()).unwrap();
        for engine in Engine::selected() {
            let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
            for (first, expected) in rows {
                assert_eq!(
                    outcome(instance.run(&mut [first])),
                    expected,
                    "{engine:?} {flag}: {first}"
                );
            }
        }
    }
}

#[test]
fn a_walk_leaves_the_order_of_eviction_alone() {
    let source = "
        TABLE(9, 2, u32) recent MAP;
        static u64 nothing(void) { return 0; }
        u64 entry(void) {
            u32 keys[] = { 1, 2, 3 };
            bpf_map_update_elem(&recent, &keys[0], keys, 0);
            bpf_map_update_elem(&recent, &keys[1], keys, 0);
            bpf_map_lookup_elem(&recent, &keys[0]);
            u64 count = for_each(&recent, nothing, 0, 0);
            bpf_map_update_elem(&recent, &keys[2], keys, 0);
            return bpf_map_lookup_elem(&recent, &keys[0]) ? count : 0;
        }";
    check(&image(source), &[(0, Ok(2))]);
}

#[test]
fn nested_loops_can_be_cancelled() {
    let source = "
        static u64 inner(u64 index, volatile u8 *mem) { return *mem; }
        static u64 outer(u64 index, u8 *mem) { loop(1 << 23, inner, mem, 0); return 0; }
        u64 entry(u8 *mem) { return loop(1 << 23, outer, mem, 0); }";
    for mut instance in instances(&image(source), &[]) {
        assert_eq!(
            outcome(call_within(&mut instance, &mut [0], Duration::from_millis(5))),
            Err(Timeout)
        );
    }
}

#[test]
fn a_legacy_packet_load_needs_a_socket_buffer() {
    let source = "    mov %r6, %r1\n    ldindh %r2, -1\n    ldabsw 3\n    exit\n";
    let image = assemble(source);
    assert_eq!(image.disassembly().to_string(), source);
    assert!(image.bytecode().map(|slot| slot[0]).eq([0xbf, 0x48, 0x20, 0x95]));
    check(&image, &[(0, Err(BadPointer))]);
}
