//! Results of 16 bytes, which clang 23 returns in `r0` and `r2`. The assembly is what it writes.

use stillpoint_alloc::System;
use stillpoint_bpf::Image;
use stillpoint_tests::bpf::{Clang, read_elf};

use crate::objects::{assembled, function, patched};
use crate::{check_image, refusal};

const PAIR: &str = "a result of 16 bytes, in r0 and r2, is not supported";

/// An object without BTF, whose entry has `body` and may call these functions.
fn caller(body: &str) -> Vec<u8> {
    let functions = [
        ("skip", "r0 = r1; r0 += 14; r2 += -14; exit"),
        ("same", "r0 = r1; exit"),
        ("forward", "call skip; exit"),
        ("second", "r0 = r2; exit"),
        ("first", "r0 = r1; exit"),
        ("scratch", "r2 = 7; r0 = r2; exit"),
        ("half", "exit"),
        ("cleared", "r2 = 7; call 8; exit"),
        ("entry", body),
    ];
    assembled(&functions.map(|(name, body)| function(name, body)).concat())
}

#[test]
fn a_pair_is_refused_without_btf() {
    for (body, callee) in [
        ("call skip; r0 = r2; exit", "`skip`: "),
        ("call same; r0 = r2; exit", "`same`: "),
        ("call scratch; r0 = r2; exit", "`scratch`: "),
        ("call forward; if r0 == 0 goto +1; r0 = r2; exit", "`forward`: "),
        ("call same; r1 = r0; call second; exit", "`same`: "),
        ("call same; r1 = r0; r3 = 1; call memcmp; exit", "`same`: "),
        ("call same; r3 = second ll; .quad 0x038d; exit", "`same`: "),
        ("r6 = second ll; call forward; .quad 0x068d; exit", "`forward`: "),
        ("r6 = second ll; call same; r1 = r0; .quad 0x068d; exit", "`same`: "),
        ("r6 = second ll; call scratch; r1 = 4; .quad 0x068d; exit", "`scratch`: "),
        ("call half; r0 = r2; exit", "`half`: "),
        ("r3 = skip ll; .quad 0x038d; r0 = r2; exit", "in entry: "),
    ] {
        let message = refusal(Image::from_elf(&caller(body), &System));
        assert!(message.contains(&format!("{callee}{PAIR}")), "{body}: {message}");
    }
}

#[test]
fn other_reads_of_r2_after_a_call_are_not() {
    for (body, expected) in [
        ("call skip; r0 = 1; exit", 1),
        ("call skip; r2 = 5; r0 = r2; exit", 5),
        ("call skip; r0 = r3; exit", 0),
        ("call skip; r1 = 3; call first; exit", 3),
        ("call 8; r0 = r2; exit", 0),
        ("call cleared; r0 = r2; exit", 0),
        ("call scratch; r2 = first ll; r1 = 6; .quad 0x028d; exit", 6),
    ] {
        check_image(&read_elf(&caller(body)), Ok(expected));
    }
}

#[test]
fn btf_settles_what_the_code_leaves_open() {
    let object = Clang::default().source(
        r#"__attribute__((noinline)) long same(u64 at, u64 len) { return at; }
           u64 entry(u64 at, u64 len) {
               u64 second;
               asm volatile("call same; %0 = r2" : "=r"(second) :: "r0", "r1", "r2", "r3", "r4", "r5");
               return second + 1;
           }"#,
    );
    check_image(&read_elf(&object), Ok(1));

    let signed_integer = |bytes: u32| [1 << 24, bytes, 1 << 24 | 64].map(u32::to_le_bytes).concat();
    let wide = patched(&object, &signed_integer(8), &signed_integer(16));
    let message = refusal(Image::from_elf(&wide, &System));
    assert!(
        message.starts_with(&format!("line 4, instruction 2 in entry: `same`: {PAIR}")),
        "{message}"
    );
}

/// `entry` reads `r2` after a call of `leave`, as for a variable that is not yet set.
fn after_call_of(leave: &str, flags: &[&str]) -> Vec<u8> {
    Clang::default().with(flags).source(&format!(
        r#"{leave}
           u64 entry(void) {{
               u64 unset;
               asm volatile("call leave; %0 = r2" : "=r"(unset) :: "r0", "r1", "r2", "r3", "r4", "r5");
               return unset + 1;
           }}"#
    ))
}

#[test]
fn void_is_believed_unless_it_may_stand_for_a_type_that_btf_lacks() {
    let leave = r#"void leave(void) { asm volatile("r0 = 7; r2 = r0" ::: "r0", "r2"); }"#;
    check_image(&read_elf(&after_call_of(leave, &[])), Ok(1));

    let stripped = patched(&after_call_of(leave, &[]), b".debug_str\0", b".debug_xxx\0");
    let with_complex = after_call_of(&format!("_Complex long number; {leave}"), &[]);
    for object in [stripped, with_complex, after_call_of(leave, &["-gline-tables-only"])] {
        let message = refusal(Image::from_elf(&object, &System));
        assert!(message.contains(&format!("`leave`: {PAIR}")), "{message}");
    }
}
