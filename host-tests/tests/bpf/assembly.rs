//! The assembler's additions to the conformance suite's syntax, and its messages.

use stillpoint_alloc::System;
use stillpoint_bpf::limits::{MAX_INPUT_BYTES, MAX_INSTRUCTIONS};
use stillpoint_bpf::{EntryKind, Image};
use stillpoint_tests::bpf::assemble;

use crate::{check, check_image, lines, refusal};

#[test]
fn text_as_people_save_it_reads_like_clean_text() {
    let saved =
        "\u{feff}# sum\r\n\r\n\tMOV\t%R0 , 0X10 // sixteen\ragain:Add64 r0,-1;less\r\n  EXIT";
    let clean = "mov %r0, 16\nadd %r0, -1\nexit\n";
    assert!(assemble(saved).bytecode().eq(assemble(clean).bytecode()));
}

#[test]
fn data_directives_lay_out_bytes_and_pointers() {
    let read = |data: &str| format!("lddw r1, d; ldxdw r0, [r1]; exit; .data; {data}");
    check(&read("d: .byte 1, -1; .short 0x302; .long -2"), Ok(0xffff_fffe_0302_ff01));
    check(&read(r##"d: .ascii "a#\"\x7f"; .asciz "\n"; .zero 2"##), Ok(0x0a_7f22_2361));
    check(&read(".byte 1; .align 8; d: .zero 7; .byte 2"), Ok(2 << 56));
    check(
        "lddw r1, p; ldxdw r1, [r1]; ldxb r0, [r1]; exit; .rodata; s: .byte 4, 5; .data; p: .quad s+1",
        Ok(5),
    );
    check("lddw r1, z; .bss; z: .zero 8; .text; ldxdw r0, [r1]; exit", Ok(0));
}

#[test]
fn a_label_that_stands_apart_is_an_entry() {
    let image =
        assemble(&lines("f: ja inner; inner: exit; entry: mov r0, 2; exit; .section xdp; g: exit"));
    let (memory, xdp) = (EntryKind::Memory, EntryKind::Xdp);
    assert!(image.functions().any(|function| function == ("f", memory)));
    assert!(image.functions().any(|function| function == ("g", xdp)));
    check_image(&image, Ok(2));
    let crossed = assemble(&lines("jeq r1, 0, far; exit; passed: exit; far: exit"));
    assert_eq!(crossed.functions().count(), 0);
}

#[test]
fn the_disassembly_names_what_is_relocated() {
    let image = assemble(&lines("entry: lddw r1, s+1; call gc_len; exit; .rodata; s: .zero 4"));
    assert_eq!(
        image.disassembly().to_string(),
        "entry:\n    lddw %r1, .rodata+1\n    call gc_len\n    exit\n"
    );
}

#[test]
fn mistakes_are_refused_with_their_line() {
    for (source, message) in [
        ("exit; mvo r0, 1", "line 2: `mvo`: no such instruction"),
        ("mov r11, 1", "line 1: `r11`: expected a register from %r0 to %r10"),
        ("mov r0 1", "line 1: `1`: expected a comma and another operand"),
        ("mov r0, 1, 2", "line 1: expected the end of the line"),
        ("mov r0, 4294967295", "line 1: `4294967295`: expected a signed 32-bit number"),
        ("ldxb r0, [r1+32768]", "line 1: `+32768]`: expected an offset"),
        ("a: exit; a: exit", "line 2: `a`: this label is defined twice"),
        ("ja nowhere; exit", "line 1: `nowhere`: no such label"),
        ("ja end; end:", "line 1: `end`: no instruction follows this label"),
        ("call d; exit; .data; d: .byte 0", "line 1: `d`: this label is of data"),
        (".byte 1", "line 1: `.byte`: data among code"),
        (".data; exit", "line 2: `exit`: an instruction among data"),
        (".data; .byte 256", "line 2: `256`: expected a number that fits here"),
        (".data; .ascii \"open", "line 2: `\"open`: expected a string in double quotes"),
        (".data; .zero 0x40000001", "line 2: too many bytes of global data"),
        (".word 1", "line 1: `.word`: no such directive"),
        ("\u{1b}[2J", "line 1: `\\x1b[2J`: no such instruction"),
        ("mov r0, 0; call puts; exit", "line 2, instruction 1: `puts`: unknown extern"),
    ] {
        let refusal = refusal(Image::from_assembly(&lines(source), &System));
        assert!(refusal.starts_with(message), "{source}: {refusal}");
    }
}

#[test]
fn a_jump_that_is_too_far_names_the_long_form() {
    let source = |jump| format!("{jump} end\n{}end: exit", "mov r0, 1\n".repeat(32768));
    assert!(refusal(Image::from_assembly(&source("ja"), &System)).ends_with("use `ja32`"));
    check(&source("ja32"), Ok(0));
}

#[test]
fn input_past_a_limit_is_refused() {
    let too_long = refusal(Image::from_bytecode(&vec![0; 8 * (MAX_INSTRUCTIONS + 1)], &System));
    assert_eq!(too_long, "too many instructions: the limit is 2000000");
    let too_large = refusal(Image::from_elf(&vec![0; MAX_INPUT_BYTES + 1], &System));
    assert!(too_large.starts_with("too many bytes of input"));
    assert!(
        refusal(Image::from_assembly(&format!("ja {}", "x".repeat(513)), &System)).contains("512")
    );
}

#[test]
fn the_example_sums_its_list() {
    let source =
        std::fs::read_to_string(stillpoint_tests::repository().join("examples/list.s")).unwrap();
    check_image(&assemble(&source), Ok(100_000 * 100_001 / 2));
}
