//! Frames of over 512 bytes.

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::OutOfBounds;
use stillpoint_bpf::{Image, Limits};
use stillpoint_tests::bpf::*;

use crate::{check, check_image, lines, refusal};

fn with_frame(bytes: u32, body: &str) -> String {
    format!(".function entry, frame {bytes}; {body}; exit; .end")
}

#[test]
fn a_frame_is_as_large_as_it_is_declared() {
    for bytes in [576, 1024, 4096, 32768] {
        let at = |below: u32| format!("mov r1, r10; sub r1, {below}; stb [r1], 5; ldxb r0, [r1]");
        check(&with_frame(bytes, &at(bytes)), Ok(5));
        check(&with_frame(bytes, &at(bytes + 1)), Err(OutOfBounds));
        check(&with_frame(bytes, &at(0)), Err(OutOfBounds));
    }
}

/// The lowest words may become variables, and those from the 64th on share a cell.
#[test]
fn every_word_keeps_its_own_pointer() {
    let offsets = [1024, 1016, 528, 520, 512, 504, 16, 8];
    let new = |at| {
        format!("mov r1, 8; mov r2, 1; call gc_calloc; stdw [r0], {at}; stxdw [r10-{at}], r0;")
    };
    let add = |at| format!("ldxdw r1, [r10-{at}]; ldxdw r1, [r1]; add r6, r1;");
    let body = offsets.map(new).concat() + "stdw [r10-24], 1;" + &offsets.map(add).concat();
    let image = assemble(&lines(&with_frame(1024, &(body + "mov r0, r6"))));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits().gc_stress(1));
        assert_eq!(call(&mut instance, &mut []), Ok(offsets.iter().sum()), "{engine:?}");
    }
}

#[test]
fn each_call_gets_a_zeroed_frame_and_takes_no_stack_for_it() {
    let deep =
        ".function deep, frame 32768; ldxdw r6, [r10-9000]; stdw [r10-9000], 1; jeq r1, 0, +2;
                sub r1, 1; call deep; add r0, r6; ldxdw r6, [r10-9000]; add r0, r6; exit; .end";
    let twice = "mov r1, 9; call deep; mov r6, r0; mov r1, 9; call deep; add r0, r6; exit";
    let image = assemble(&lines(&format!("{twice}; {deep}")));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &Limits::new());
        assert_eq!(call(&mut instance, &mut []), Ok(20), "{engine:?}");
    }
}

#[test]
fn the_linkers_words_count_against_the_limit() {
    for source in [with_frame(32769, "mov r0, 0"), with_frame(32768, "stdw [r11-8], 0")] {
        let message = refusal(Image::from_assembly(&lines(&source), &System));
        assert!(message.contains("too many bytes in a frame: the limit is 32768"), "{message}");
    }
}

#[test]
fn an_object_shows_the_size_by_its_code_or_states_it() {
    let Some(clang) = Clang::version(19) else { return };
    let clang = clang.with(&["-mllvm", "-bpf-stack-size=32768"]);
    let program = |argument: &str, index: &str| {
        format!(
            "__attribute__((noinline)) u64 use(volatile u8 *at) {{ at[{index}] = 7; return at[{index}]; }}
             u64 entry(void) {{ u8 bytes[3000]; return use({argument}); }}"
        )
    };
    check_image(&read_elf(&clang.source(&program("bytes", "0"))), Ok(7));
    check_image(&read_elf(&clang.source(&program("bytes + 2000", "-2000"))), Ok(7));
    // Only the array's end is ever named.
    let stated = clang.with(&["-fstack-size-section"]);
    check_image(&read_elf(&stated.source(&program("bytes + 3000", "-3000"))), Ok(7));
    check_image(&read_elf(&stated.source(&program("bytes + 3000", "-3100"))), Err(OutOfBounds));
}

#[test]
fn an_array_of_unstated_size_keeps_clear_of_the_linkers_words() {
    let Some(clang) = Clang::version(23) else { return };
    let object = clang.with(&["-mllvm", "-bpf-stack-size=32768"]).source(
        "#define CALLED __attribute__((noinline))
         volatile u64 count = 520, zero;
         CALLED u64 six(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f) { return a + b + c + d + e + f; }
         CALLED void fill(volatile u8 *end, int n) { for (int i = 1; i <= n; i++) end[-i] = 1; }
         CALLED u64 sum(volatile u8 *end, int n) { u64 s = 0; for (int i = 1; i <= n; i++) s += end[-i]; return s; }
         u64 entry(void) {
             u8 bytes[520];
             fill(bytes + 520, count);
             zero = six(zero, zero, zero, zero, zero, zero);
             return sum(bytes + 520, count);
         }",
    );
    check_image(&read_elf(&object), Ok(520));
}
