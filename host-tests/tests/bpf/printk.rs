//! `bpf_trace_printk`, against what Linux prints.

use std::fmt::Write;

use stillpoint_bpf::{FaultKind, Image};
use stillpoint_tests::bpf::*;

use crate::check;

fn printed(image: &Image, engine: Engine) -> Vec<u8> {
    let mut instance = instantiate(&load(image, engine), &limits());
    call(&mut instance, &mut [0; 64]).unwrap();
    instance.context().printed.clone()
}

/// The notation of `printk.txt`.
fn abridged(text: &[u8]) -> String {
    let mut shown = String::new();
    for run in text.chunk_by(|a, b| a == b) {
        match (run[0], run.len()) {
            (byte, len @ 40..) => write!(shown, "<{len} of {:?}>", char::from(byte)).unwrap(),
            (byte @ 0x7f.., len) => shown += &format!("\\x{byte:02x}").repeat(len),
            (byte, len) => shown.extend(std::iter::repeat_n(char::from(byte), len)),
        }
    }
    shown
}

#[test]
fn messages_results_and_errors_are_those_of_linux() {
    let path = stillpoint_tests::repository().join("host-tests/tests/bpf/printk.c");
    let image = read_elf(&Clang::default().file(&path));
    for engine in Engine::selected() {
        assert_eq!(abridged(&printed(&image, engine)), include_str!("printk.txt"), "{engine:?}");
    }
}

#[test]
fn a_pointer_is_shown_as_a_hash() {
    let image = compile_c(r#"void entry(u8 *p) { bpf_printk("%p %pK %px", p, p, p); }"#);
    for engine in Engine::selected() {
        let text = String::from_utf8(printed(&image, engine)).unwrap();
        let [plain, restricted, address] = text.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        assert!(plain.len() == 16 && plain.starts_with("00000000"), "{text}");
        assert!(plain == restricted && plain[8..] != address[8..], "{text}");
    }
}

#[test]
fn a_string_ends_with_its_object() {
    let image = compile_c(
        r#"void entry(void) {
               char *text = memcpy(gc_alloc(3), "abc", 3);
               bpf_printk("[%s] [%s] %pI4", text, text + 4, text);
           }"#,
    );
    for engine in Engine::selected() {
        assert_eq!(printed(&image, engine), b"[abc] [] 0.0.0.0", "{engine:?}");
    }
}

#[test]
fn a_format_is_bounded_by_its_object_and_by_the_limit() {
    let print = |letters: usize, len: usize| {
        let format = "a".repeat(letters);
        format!("lddw r1, f; mov r2, {len}; call 6; exit; .rodata; f: .asciz \"{format}\"")
    };
    check(&print(3, 5), Err(FaultKind::OutOfBounds));
    check(&print(4095, 4096), Ok(4095));
    check(&print(4096, 4097), Ok(-22i64 as u64));
}
