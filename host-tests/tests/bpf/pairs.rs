//! Results of 16 bytes, which clang 23 returns in `r0` and `r2`. The assembly is what it writes.

use stillpoint_tests::bpf::{Clang, read_elf};

use crate::objects::{assembled, function, patched};
use crate::{check, check_image};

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

/// The entry starts with 64 in `r2`.
#[test]
fn a_pair_comes_back_without_btf() {
    for (body, expected) in [
        ("call skip; r0 = r2; exit", 50),
        ("call same; r0 = r2; exit", 64),
        ("call scratch; r0 = r2; exit", 7),
        ("call forward; if r0 == 0 goto +1; r0 = r2; exit", 50),
        ("call same; r1 = r0; call second; exit", 64),
        ("call same; r3 = second ll; .quad 0x038d; exit", 64),
        ("r6 = second ll; call forward; .quad 0x068d; exit", 50),
        ("r6 = second ll; call scratch; r1 = 4; .quad 0x068d; exit", 7),
        ("call half; r0 = r2; exit", 64),
        ("r3 = skip ll; .quad 0x038d; r0 = r2; exit", 50),
        ("call skip; call skip; r6 = r2; call scratch; r0 += r6; exit", 43),
        ("*(u8 *)(r1 + 3) = r2; r2 = r1; call half; r0 = *(u8 *)(r2 + 3); exit", 64),
    ] {
        check_image(&read_elf(&caller(body)), Ok(expected));
    }
}

#[test]
fn assembly_returns_a_pair_only_if_it_says_so() {
    for (attributes, expected) in [("", 0), (", pair", 9)] {
        let callee = format!(".function nine{attributes}; mov r2, 9; exit; .end");
        check(&format!("call nine; mov r0, r2; exit; {callee}"), Ok(expected));
    }
    // The host passes no area for the upper half.
    let countdown = ".function entry, pair; jeq r2, 60, +4; sub r2, 1; call entry; add r2, 2";
    check(&format!("{countdown}; mov r0, r2; exit; .end"), Ok(68));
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
    check_image(&read_elf(&wide), Ok(65));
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
        check_image(&read_elf(&object), Ok(8));
    }
}
