//! The rarer parts of an ELF object: its symbols, sections and relocations.

use object::{Object, ObjectSection};
use stillpoint_alloc::System;
use stillpoint_bpf::{Call, FaultKind, Image, Program};
use stillpoint_tests::bpf::*;

use crate::loading::check_c;
use crate::{check_image, lines, refusal};

/// The object for [`lines`] of LLVM's assembly.
pub fn assembled(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.s");
    std::fs::write(&path, lines(source)).unwrap();
    Clang::default().with(&["-g0"]).file(&path)
}

/// A global function with its size, as a compiler writes it.
pub fn function(name: &str, body: &str) -> String {
    format!(".globl {name}; .type {name}, @function; {name}: {body}; .size {name}, . - {name};")
}

/// `object` with `new` wherever it has `old`.
pub fn patched(object: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut copy = object.to_vec();
    for (at, _) in object.windows(old.len()).enumerate().filter(|(_, bytes)| *bytes == old) {
        copy[at..][..old.len()].copy_from_slice(new);
    }
    assert_ne!(copy, object);
    copy
}

/// `object` with `new` at the offset `field` in the header of `section`.
fn with_header_field(object: &[u8], section: &str, field: usize, new: &[u8]) -> Vec<u8> {
    let index = object::File::parse(object).unwrap().section_by_name(section).unwrap().index().0;
    let table = usize::from_le_bytes(*object[0x28..].first_chunk().unwrap());
    let mut copy = object.to_vec();
    copy[table + 64 * index + field..][..new.len()].copy_from_slice(new);
    copy
}

/// Where the contents of `section` are in `object`.
pub fn range_of(object: &[u8], section: &str) -> std::ops::Range<usize> {
    let file = object::File::parse(object).unwrap();
    let (start, len) = file.section_by_name(section).unwrap().file_range().unwrap();
    start as usize..(start + len) as usize
}

#[track_caller]
pub fn assert_refused(object: &[u8], cause: &str) {
    let message = refusal(Image::from_elf(object, &System));
    assert!(message.contains(cause), "{message}");
}

#[test]
fn the_address_of_a_label_leaves_its_function_whole() {
    let source = "
        void *volatile where;
        u64 entry(u8 *mem) {
            u64 r = mem[0] + 1;
            static void *volatile mark = &&here;
            where = mark;
        here:
            return r + 41;
        }";
    check_c(source, 42);
}

#[test]
fn a_pointer_into_a_function_has_its_offset_and_cannot_be_called() {
    let object = |rest: &str| {
        let entry = function("entry", &format!("r1 = here ll; r2 = entry ll; here: {rest}; exit"));
        read_elf(&assembled(&format!("{entry} .data; odd: .quad entry + 3")))
    };
    check_image(&object("r0 = r1; r0 -= r2"), Ok(32));
    check_image(&object("r0 = odd ll; r0 = *(u64 *)(r0 + 0); r0 -= r2"), Ok(3));
    check_image(&object(".quad 0x018d"), Err(FaultKind::BadPointer));
}

#[test]
fn no_symbol_or_call_cuts_a_function_short() {
    let inner = ".globl inner; .type inner, @function; inner: r0 += 2; exit; .size inner, 16";
    let overlapping = function("entry", &format!("r0 = 40; {inner}"));
    let image = read_elf(&assembled(&(overlapping.clone() + &function("f", "call inner; exit"))));
    check_image(&image, Ok(42));
    let message =
        |name| Program::with_entries(&image, &helpers(), &[name]).unwrap_err().to_string();
    assert!(
        message("inner").starts_with("`inner`: this entry is empty, or inside another function")
    );
    assert!(message("f").ends_with("it calls into the middle of a function"));

    let apart = function("entry", "call inner; r0 += 2; exit; inner: r0 = 40; exit");
    check_image(&read_elf(&assembled(&apart)), Ok(42));
    let sizeless = ".globl entry; .globl inner; entry: r0 = 40; inner: r0 += 2; exit";
    assert_refused(&assembled(sizeless), "the function runs past its end");
}

#[test]
fn nothing_runs_on_into_the_next_section() {
    let next = format!(r#".section next, "ax"; {}"#, function("f", "r0 = 1; exit"));
    let call_past_the_end = function("entry", ".quad 0x100001085; exit");
    assert_refused(&assembled(&(call_past_the_end + &next)), "it calls outside its section");
    assert_refused(&assembled(&(function("entry", "") + &next)), "this entry is empty");
}

#[test]
fn a_weak_extern_is_null_unless_the_host_has_it() {
    let declared = r#"extern int extra(int) __attribute__((section(".ksyms"), weak));
                      extern int count __attribute__((weak));
                      int (*volatile kept)(int) = extra;"#;
    let optional = format!("{declared} long entry(void) {{ return extra ? extra(1) : 42; }}");
    check_c(&optional, 42);
    check_c(&format!("{declared} long entry(void) {{ return (long)kept + (long)&count; }}"), 0);
    let unguarded = compile_c(&format!("{declared} long entry(void) {{ extra(1); return 1; }}"));
    check_image(&unguarded, Err(FaultKind::NullPointer));

    let mut helpers = helpers();
    helpers.add_named("extra", |_: &mut Call<TestHost>, n: u64| n + 6).unwrap();
    let program = Program::new(&compile_c(&optional), &helpers).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        assert_eq!(call(&mut instance, &mut []), Ok(7));
    }
}

/// Since version 21, clang calls this weak extern for `__builtin_trap` and what is unreachable.
#[test]
fn a_trap_faults_only_if_it_is_reached() {
    let object = |least: u32| {
        let entry =
            function("entry", &format!("if r2 >= {least} goto +1; call __bpf_trap; r0 = 42; exit"));
        read_elf(&assembled(&format!(".weak __bpf_trap; {entry}")))
    };
    check_image(&object(8), Ok(42));
    check_image(&object(100), Err(FaultKind::Trap));
}

#[test]
fn an_externs_address_keeps_its_addend() {
    let entry =
        function("entry", "r0 = p ll; r0 = *(u64 *)(r0 + 0); r1 = memcpy ll; r0 -= r1; exit");
    check_image(&read_elf(&assembled(&format!("{entry} .data; p: .quad memcpy + 5"))), Ok(5));
}

#[test]
fn a_name_stands_for_one_thing() {
    let both = |second| function("entry", "r0 = 1; exit") + &function(second, "r0 = 2; exit");
    let twice = patched(&assembled(&both("other")), b"other", b"entry");
    assert_refused(&twice, "`entry`: two functions have this name");

    let local = both("other").replace(".globl entry;", "");
    check_image(&read_elf(&patched(&assembled(&local), b"other", b"entry")), Ok(2));

    let call = assembled(&function("entry", "call memcpyX; exit"));
    assert_refused(&patched(&call, b"memcpyX", b"memcpy\xff"), "a name is not UTF-8");
}

#[test]
fn no_table_of_relocations_is_skipped() {
    const TYPE: usize = 4;
    const FLAGS: usize = 8;
    const LINK: usize = 40;
    const INFO: usize = 44;
    const ALIGNMENT: usize = 48;
    let entry = function("entry", "r0 = p ll; r1 = q ll; exit");
    let object = assembled(&format!("{entry} .data; p: .quad q; q: .quad p"));
    let (rela, crel, compressed) = (4, 0x4000_0014, 0x800);
    for (section, field, value, cause) in [
        (".rel.text", TYPE, rela, "`.rel.text`: only relocations of the type SHT_REL"),
        (".rel.data", TYPE, crel, "`.rel.data`: only relocations of the type SHT_REL"),
        (".rel.text", LINK, 1, "do not use the symbol table"),
        (".rel.text", INFO, 99, "these relocations are for no section"),
        (".data", FLAGS, compressed | 3, "`.data`: only debugging sections may be compressed"),
        (".data", ALIGNMENT, 24, "an alignment is not a power of two"),
        (".text", TYPE, 8, "the file does not hold this code"),
    ] {
        assert_refused(
            &with_header_field(&object, section, field, &u32::to_le_bytes(value)),
            cause,
        );
    }
    for (section, second_offset) in [(".rel.text", 0), (".rel.data", 4)] {
        let mut overlapping = object.clone();
        overlapping[range_of(&object, section).start + 16] = second_offset;
        assert_refused(&overlapping, "two relocations patch the same bytes");
    }
}

#[test]
fn an_offset_in_assembly_does_not_wrap() {
    let source = lines("lddw r0, g+0xffffffff; exit; .data; g: .byte 0");
    assert!(refusal(Image::from_assembly(&source, &System)).contains("less than 2 GiB"));
}

/// An update under `BPF_F_LOCK` needs a lock, and copies all but that.
#[test]
fn a_values_spin_lock_is_found_at_its_offset() {
    let source = r#"
        typedef struct bpf_spin_lock { u32 val; } lock_t;
        typedef struct { u32 flag : 1, before; lock_t lock; u32 after; } value_t;
        struct { __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, value_t);
                 __uint(max_entries, 1); } m SEC(".maps");
        long entry(u32 *key) {
            value_t new = { 0, 1, { 20 }, 300 }, *value = bpf_map_lookup_elem(&m, key);
            return bpf_map_update_elem(&m, key, &new, 4) ?: value->before + value->lock.val + value->after;
        }"#;
    check_c(source, 301);
}
