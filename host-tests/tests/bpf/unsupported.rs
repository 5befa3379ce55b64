//! What valid objects may hold and we cannot run. It is refused with its place and its cause, and
//! only for an entry that reaches it.

use stillpoint_bpf::Program;
use stillpoint_tests::bpf::{Clang, Engine, call, helpers, instantiate, limits, read_elf};

use crate::objects::{assembled, assert_refused, function, patched, range_of};

/// The object's `entry` is refused for `cause`, and its function `other` returns 7.
#[track_caller]
fn assert_entry_refused(object: &[u8], cause: &str) {
    let image = read_elf(object);
    let message = Program::new(&image, &helpers()).unwrap_err().to_string();
    assert!(message.contains(cause) && !message.contains("damaged"), "{message}");
    let other = Program::with_entries(&image, &helpers(), &["other"]).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&other).unwrap(), &limits());
        assert_eq!(call(&mut instance, &mut []), Ok(7));
    }
}

#[track_caller]
fn assert_c_refused(source: &str, cause: &str) {
    for clang in Clang::version(14).into_iter().chain([Clang::default()]) {
        let object = clang.source(&format!("{source}\nint other(void) {{ return 7; }}"));
        assert_entry_refused(&object, cause);
    }
}

const CO_RE: &str = "struct md { u32 interface; } __attribute__((preserve_access_index));
                     enum action { DROP };";

#[test]
fn co_re_relocations_that_have_not_been_applied() {
    for (value, subject) in [
        ("md->interface", "md"),
        ("__builtin_preserve_field_info(md->interface, 2)", "md"),
        ("__builtin_preserve_type_info(*(struct md *)0, 0)", "md"),
        ("__builtin_preserve_enum_value(*(enum action *)DROP, 1)", "action"),
    ] {
        assert_c_refused(
            &format!("{CO_RE}\nu64 entry(struct md *md) {{ return {value}; }}"),
            &format!("line 3, instruction 0 in entry: `{subject}`: this CO-RE relocation has not"),
        );
    }
}

#[test]
fn co_re_relocations_that_cannot_be_placed() {
    let source = format!("{CO_RE} u64 entry(struct md *md) {{ return md->interface; }}");
    let object = Clang::default().source(&source);
    assert_refused(&patched(&object, b".BTF\0", b".OLD\0"), "has no certain place");

    // The length of the area of relocations.
    let mut hidden = object.clone();
    hidden[range_of(&object, ".BTF.ext").start + 28] = 0;
    assert_refused(&hidden, "`.BTF.ext`: it holds more than");
}

#[test]
fn externs_and_sections_that_only_linux_can_fill() {
    let reading = |declaration: &str| format!("{declaration}; u64 entry(void) {{ return it; }}");
    for (declaration, cause) in [
        (
            r#"extern int it __attribute__((section(".kconfig")))"#,
            "`it`: this `__kconfig` extern has no value",
        ),
        (r#"extern int it __attribute__((section(".ksyms")))"#, "`it`: unknown extern"),
        (r#"int it SEC(".struct_ops.link")"#, "`it`: `struct_ops` maps are not supported"),
        (r#"int it SEC(".addr_space.1")"#, "`it`: arenas are not supported"),
    ] {
        assert_c_refused(&reading(declaration), cause);
    }
}

#[test]
fn constructors_refuse_every_entry() {
    for attribute in ["constructor", "constructor(200)", "destructor"] {
        for flag in ["-fuse-init-array", "-fno-use-init-array"] {
            let object = Clang::default().with(&[flag]).source(&format!(
                "volatile int n; __attribute__(({attribute})) void set(void) {{ n = 1; }}
                 int entry(void) {{ return n; }}"
            ));
            assert_refused(&object, "constructors and destructors are not supported");
        }
    }
}

fn with_map(types: &str, fields: &str, initialiser: &str) -> String {
    format!(
        r#"{types}
           struct {{ __type(key, u32); __uint(max_entries, 1); {fields} }} m SEC(".maps") {initialiser};
           void *entry(void *key) {{ return bpf_map_lookup_elem(&m, key); }}"#
    )
}

#[test]
fn attributes_of_maps() {
    for (field, cause) in [
        ("__uint(map_extra, 3);", "`m`: `map_extra` is not supported"),
        ("__uint(max_entires, 3);", "`m`: this map has a field that its type does not know"),
        ("__uint(value_size, 4);", "`m`: this map states two different sizes"),
    ] {
        let fields = format!("__uint(type, 1); __type(value, u64); {field}");
        assert_c_refused(&with_map("", &fields, ""), cause);
    }
    let fields = "__uint(type, 15); int (*values[])(void);";
    let initialised = with_map("int other(void);", fields, "= { .values = { other } }");
    assert_c_refused(&initialised, "`m`: a map's `values` cannot be initialised");
}

#[test]
fn special_members_of_map_values() {
    let types = "struct bpf_timer { u64 opaque[2]; }; struct bpf_spin_lock { u32 val; };
                 typedef struct bpf_timer timer; struct task { int id; };";
    let fields = "__uint(type, 1); __type(value, struct value);";
    for members in [
        "struct bpf_timer timer;",
        "struct { const timer timers[2]; } inner;",
        "struct bpf_spin_lock lock; timer timer;",
        "struct bpf_spin_lock one, two;",
    ] {
        let source = with_map(&format!("{types} struct value {{ {members} }};"), fields, "");
        assert_c_refused(&source, "`m`: a value's only special member");
    }
    // clang 14 leaves a member's tags out of the BTF.
    let with_pointer = |to: &str| {
        let source = with_map(&format!("{types} struct value {{ {to} *pointer; }};"), fields, "");
        Clang::default().source(&source)
    };
    let tagged = with_pointer(r#"struct task __attribute__((btf_type_tag("kptr")))"#);
    assert_refused(&tagged, "`m`: a value's only special member");
    assert!(Program::new(&read_elf(&with_pointer("timer")), &helpers()).is_ok());
}

#[track_caller]
fn assert_assembly_refused(body: &str, data: &str, cause: &str) {
    let functions =
        function("entry", &format!("{body}; exit")) + &function("other", "r0 = 7; exit");
    assert_entry_refused(&assembled(&(functions + data)), cause);
}

#[test]
fn the_cast_of_an_address_space() {
    let cause = "instruction 0 in entry: arenas are not supported";
    assert_assembly_refused(".quad 0x1000110bf", "", cause);
}

#[test]
fn references_to_what_is_not_plain_data() {
    for (data, cause) in [
        (r#".section notes, ""; it: .quad 0"#, "`notes`: this section is not loaded"),
        (r#".section .tdata, "awT"; it: .quad 0"#, "thread-local variables are not supported"),
        (".data; it: .long entry", "`entry`: data can hold its address only as a 64-bit"),
        (".globl it; .type it, @object; it: .quad 0", "`it`: data in a section of code"),
        (".globl it; .type it, @gnu_indirect_function; it: exit", "`it`: `ifunc` is not"),
    ] {
        assert_assembly_refused("r0 = it ll", data, cause);
    }
    assert_assembly_refused(".quad memcpy", "", "`memcpy`: only `lddw` and `call` can refer");
}
