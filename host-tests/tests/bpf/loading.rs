//! ELF objects and BTF as clang emits them, and what is refused.

use stillpoint_alloc::{Budget, System};
use stillpoint_bpf::{EntryKind, Image, MapDefinition, MapType, Program};
use stillpoint_tests::bpf::{Clang, Engine, compile_c, helpers, instantiate, limits, read_elf};

use crate::{check_image, refusal};

/// The oldest and the newest clang, each with and without optimisation.
#[track_caller]
pub fn check_c(source: &str, expected: u64) {
    for clang in Clang::version(14).into_iter().chain([Clang::default()]) {
        for level in ["-O0", "-O2"] {
            check_image(&read_elf(&clang.clone().with(&[level]).source(source)), Ok(expected));
        }
    }
}

fn refusal_of_c(flags: &[&str], source: &str) -> String {
    refusal(Image::from_elf(&Clang::default().with(flags).source(source), &System))
}

#[test]
fn the_addend_of_lddw_finds_the_second_string() {
    let source = r#"
        __attribute__((noinline)) u64 first(const char *text) { return *(volatile char *)text; }
        u64 entry(void) { return first("ab") * 0 + first("cd"); }"#;
    check_c(source, 0x63);
}

#[test]
fn statics_globals_and_bss_are_found_at_their_offsets() {
    let source = "
        static volatile u64 a = 1, b = 20, zeros[100];
        volatile u64 c = 300, d = 4000;
        static const volatile u8 aligned[3] __attribute__((aligned(256))) = { 5 };
        u64 entry(void) {
            volatile u64 address = (u64)aligned;
            return a + b + c + d + zeros[99] + zeros[0] + 10000 * aligned[0] + address % 256;
        }";
    check_c(source, 54321);
    let common = Clang::default()
        .with(&["-fcommon"])
        .source("volatile u64 n; u64 entry(void) { return ++n; }");
    check_image(&read_elf(&common), Ok(1));
}

#[test]
fn calls_of_every_linkage_work_wherever_the_entry_is() {
    let source = r#"
        #define APART __attribute__((noinline))
        static APART u64 local(volatile u8 *p) { return *p + 1; }
        APART u64 global(u8 *p) { return local(p) + 20; }
        static APART SEC("other") u64 elsewhere(u8 *p) { return local(p) * 300; }
        u64 entry(u8 *mem) { return global(mem) + elsewhere(mem) + 4000 * gc_len(gc_new(u8)); }"#;
    check_c(source, 4321);
}

#[test]
fn initialised_pointers_reach_data_and_functions() {
    let source = r#"
        static u64 one(void) { return 1; }
        u64 two(void) { return 2; }
        u64 numbers[] = { 10, 20 };
        struct __attribute__((packed)) { u8 pad; u64 *second; } volatile packed = { 0, &numbers[1] };
        u64 (*volatile table[])(void) = { one, two };
        const char *volatile names[] = { "x", "yd" + 1 };
        u64 entry(void) { return table[0]() + table[1]() + *packed.second + names[1][0]; }"#;
    check_c(source, 123);
}

#[test]
fn a_function_may_end_in_what_never_returns() {
    let source = "
        static __attribute__((noinline)) void hang(volatile u8 *mem) { for (;;) ++*mem; }
        __attribute__((noinline)) u64 pick(u8 n) {
            switch (n) { case 0: return 7; case 1: return 90; case 5: return 3; default: __builtin_unreachable(); }
        }
        u64 entry(u8 *mem, u64 len) { if (__builtin_expect(!len, 0)) hang(mem); return pick(*mem); }";
    check_c(source, 7);
}

#[test]
fn two_allocations_may_merge_into_one_of_variable_size() {
    let source = r#"
        void *merging(u64, u64) __asm__("gc_calloc");
        u64 entry(u8 *mem) {
            u64 **p = mem[0] ? merging(8, 1) : merging(8, 3);
            p[2] = (u64 *)p;
            return gc_len(*(u64 *volatile *)&p[2]);
        }"#;
    check_c(source, 3);
}

/// The optimiser drops and splits arguments, splits structs into globals and shrinks flags, and
/// BTF goes on describing the source.
#[test]
fn stale_btf_changes_nothing() {
    let source = "
        struct hidden;
        static struct { u64 count; u64 *cell; struct hidden *other; } state;
        static u64 flag;
        struct pair { u64 *left, *right; };
        static __attribute__((noinline)) u64 second(u64 unused, struct pair *pair) { return *pair->right; }
        __attribute__((noinline)) void set(void) {
            struct node { u64 *wrong; } *node = gc_new(struct node);
            flag = 1000, state.cell = gc_new(u64), state.other = (void *)node, state.count++;
            node->wrong = state.cell;
        }
        u64 entry(void) {
            struct node { u64 number; };
            set();
            *state.cell = 20;
            struct pair pair = { NULL, (u64 *)((struct node *)state.other)->number };
            return flag + second(7, &pair) + state.count;
        }";
    check_c(source, 1021);
    check_image(&read_elf(&Clang::default().with(&["-g0"]).source(source)), Ok(1021));
}

#[test]
fn one_of_several_programs_is_chosen_by_name() {
    let image = compile_c(
        r#"void missing(void);
           SEC("xdp") int first(void) { return 1; }
           SEC("xdp") int second(void) { return 2; }
           SEC("xdp") int third(void) { missing(); return 3; }"#,
    );
    assert!(image.functions().eq(["first", "second", "third"].map(|name| (name, EntryKind::Xdp))));
    let link = |entries: &[&str]| Program::with_entries(&image, &helpers(), entries);
    for engine in Engine::selected() {
        let program = engine.prepare(&link(&["second", "first"]).unwrap()).unwrap();
        let mut instance = instantiate(&program, &limits());
        assert_eq!(instance.run(&mut []), Ok(2));
        assert_eq!(instance.call(program.entry("first").unwrap(), &mut []), Ok(1));
    }
    let message = |entries| link(entries).unwrap_err().to_string();
    assert!(message(&[]).starts_with("no entry: there are 3 programs"));
    assert!(message(&[]).ends_with("(the first is `first`)"));
    assert!(
        message(&["third"])
            .starts_with("line 4, instruction 4 in third: `missing`: unknown extern")
    );
    assert_eq!(message(&["fourth"]), "`fourth`: no such function to use as the entry");
}

#[test]
fn the_only_program_is_the_entry_even_beside_global_functions() {
    let source = r#"__attribute__((noinline)) int helper(volatile u8 *p) { return *p + 5; }
                    SEC("filter") int only(u8 *mem) { return helper(mem); }"#;
    check_image(&compile_c(source), Ok(5));
}

/// The offsets in DATASEC are all zero here, and clang 15 and later describe `wide` as ENUM64.
#[test]
fn maps_are_read_through_typedefs_and_past_enum64() {
    let image = compile_c(
        r#"enum wide { HUGE = 1ull << 40 };
           typedef const volatile struct { u8 bytes[3][2]; } key_t;
           struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, key_t); __type(value, enum wide);
                    __uint(max_entries, 7); __uint(pinning, 1); } first SEC(".maps");
           static struct { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(key_size, 4); __uint(value_size, 9);
                           __uint(max_entries, 2); } second SEC(".maps");
           u64 entry(void) { u32 key = 1; return ((u8 *)bpf_map_lookup_elem(&second, &key))[8] + 1; }"#,
    );
    let program = Program::new(&image, &helpers()).unwrap();
    let mut maps: Vec<_> = program.maps().collect();
    maps.sort_by_key(|(name, _)| *name);
    let first = MapDefinition::new(MapType::HASH, 6, 8, 7);
    assert_eq!(maps, [("first", first), ("second", MapDefinition::new(MapType::ARRAY, 4, 9, 2))]);
    check_image(&image, Ok(1));
}

#[test]
fn refusals_say_what_to_change() {
    let map = |fields| {
        format!(
            r#"struct {{ {fields} }} m SEC(".maps"); void *entry(void *k) {{ return bpf_map_lookup_elem(&m, k); }}"#
        )
    };
    let entry = "int entry(void) { return 0; }";
    let huge =
        "__uint(type, 2); __type(key, u32); __type(value, u64); __uint(max_entries, 1 << 30);";
    for (flags, source, message) in [
        (
            &["-target", "bpfeb"][..],
            entry,
            "a big-endian object: build it with `clang -target bpfel`",
        ),
        (&["-target", "x86_64"], entry, "not an eBPF object (its machine is 62)"),
        (&["-E"], entry, "not an ELF object"),
        (&[], "u64 unused = 1;", "no entry: define a global function named `main` or `entry`"),
        (&[], "extern u64 far; u64 entry(void) { return far; }", "`far`: unknown extern"),
        (
            &[],
            "long entry(void) { return ((long (*)(void))51)(); }",
            "unknown helper 51 (bpf_redirect_map)",
        ),
        (&[], &map("__uint(type, 15);"), "`m`: unsupported map type BPF_MAP_TYPE_SOCKMAP"),
        (&[], &map("__uint(type, 1);"), "`m`: a map needs a key, a value and `max_entries`"),
        (&[], &map("int type;"), "`m`: declare a map as a struct of `__uint` and `__type` fields"),
        (&[], &map(huge), "`m`: too many bytes in a map"),
        (&["-g0"], &map("__uint(type, 1);"), "maps need their types: compile with -g"),
        (&[], &map("int type;").replace(".maps", "maps"), "has under four fields"),
        (
            &[],
            "u8 big[1 << 30], more; u8 *entry(void) { return big; }",
            "too many bytes of global data",
        ),
    ] {
        let refusal = refusal_of_c(flags, source);
        assert!(refusal.contains(message), "{source}: {refusal}");
    }
}

/// Every cut of an object is refused, and no change of one byte makes the loader panic.
#[test]
fn damaged_objects_give_errors() {
    let object = Clang::default().source(
        r#"struct { __uint(type, 2); __type(key, u32); __type(value, u64); __uint(max_entries, 1); } m SEC(".maps");
           const char *name = "name";
           static __attribute__((noinline)) u64 f(void *k) { return !bpf_map_lookup_elem(&m, k); }
           u64 entry(void) { return f((void *)name) + gc_len(name); }"#,
    );
    let (memory, helpers) = (Budget::new(System, 1 << 20), helpers());
    let load = |bytes: &[u8]| {
        Image::from_elf(bytes, &memory).and_then(|image| Program::new(&image, &helpers))
    };
    assert!(load(&object).is_ok());
    assert!((0..object.len()).all(|len| load(&object[..len]).is_err()));
    let mut refused = 0;
    for (at, byte) in (0..object.len()).flat_map(|at| [0, 1, 0x80, 0xff].map(|byte| (at, byte))) {
        let mut damaged = object.clone();
        damaged[at] = byte;
        refused += usize::from(load(&damaged).is_err());
    }
    assert!(refused > 1000, "{refused}");
    assert_eq!(memory.live(), 0);
}

#[test]
fn a_call_of_the_c_library_is_told_what_to_use() {
    for (name, advice) in [("malloc", "stillpoint build"), ("other", "define it")] {
        let message = refusal(Image::from_assembly(&format!("call {name}\nexit"), &System));
        assert!(message.contains(&format!("`{name}`: unknown extern")) && message.contains(advice));
    }
}
