//! What clang emits beyond RFC 9669, in assembly, and the ways for a program to end early.

use stillpoint_alloc::System;
use stillpoint_bpf::FaultKind::{BadPointer, NullPointer, OutOfBounds, ReadOnly, Trap};
use stillpoint_bpf::Image;
use stillpoint_tests::bpf::*;

use crate::loading::check_c;
use crate::objects::{assembled, assert_refused, function};
use crate::{check, check_image, lines, refusal};

#[test]
fn gotox_reaches_each_label() {
    for count in 1..=9 {
        let labels: String = (0..count).map(|n| format!("l{n}: mov r0, {n}; exit;")).collect();
        let table: String = (0..count).map(|n| format!(".quad l{n};")).collect();
        for n in 0..count {
            let jump = format!("lddw r3, table; ldxdw r4, [r3+{}]; gotox r4", 8 * n);
            check(&format!(".function entry; {jump}; {labels} .end; .data; table: {table}"), Ok(n));
        }
    }
}

#[test]
fn gotox_reaches_the_first_instruction() {
    let body = "add r6, 1; lddw r1, entry; lddw r3, done; jgt r6, 4, +1; gotox r1; gotox r3";
    check(&format!(".function entry; {body}; done: mov r0, r6; exit; .end"), Ok(5));
}

#[test]
fn gotox_reaches_nothing_else() {
    for target in ["mov r1, 0", "mov r1, r10", "lddw r1, other", "lddw r1, here; add r1, 8"] {
        let body = format!("lddw r2, here; {target}; gotox r1; here: mov r0, 1; exit");
        check(&format!(".function entry; {body}; .end; other: exit"), Err(BadPointer));
    }
}

#[test]
fn a_jump_table_holds_offsets_into_the_section_that_uses_it() {
    let object = |entries: &str| {
        let body = "r1 = table ll; r1 = *(u64 *)(r1 + 8); .quad 0x010d; r0 = 1; exit; r0 = 2; exit";
        assembled(&format!(
            r#"{} {} .section .jumptables, ""; .globl table; table: .quad {entries}; .size table, 16"#,
            function("first", "exit"),
            function("entry", body),
        ))
    };
    check_image(&read_elf(&object("40, 56")), Ok(2));
    check_image(&read_elf(&object("40, 0")), Err(BadPointer));
    assert_refused(&object("40, 16"), "could jump into the middle of an `lddw`");
    for damaged in ["40", "40, 41", "40, 72"] {
        assert_refused(&object(damaged), "a jump table is cut off, or points outside its code");
    }
}

#[test]
fn a_label_may_be_known_only_by_its_distance_from_another() {
    for clang in [22, 23].into_iter().filter_map(Clang::version) {
        let object = clang.with(&["-mcpu=v4"]).source(
            "volatile int sum;
             int entry(u8 *mem) {
                 static const int distances[] = { &&one - &&none, &&both - &&none };
                 goto *(&&none + distances[mem[0] + 1]);
             both: sum += 2;
             one: sum += 1;
             none: return sum;
             }",
        );
        check_image(&read_elf(&object), Ok(3));
    }
}

#[test]
fn may_goto_jumps_once_a_call_has_spent_its_budget() {
    check("again: may_goto out; add r0, 1; jlt r0, 10, again; out: exit", Ok(10));
    let spend = "spend: may_goto out; add r0, 1; ja spend; out: may_goto +1; mov r0, 0; exit";
    let image =
        assemble(&lines(&format!("call spend; mov r6, r0; call spend; add r0, r6; exit; {spend}")));
    // The interpreter runs the same instructions, but an unoptimised build of it takes a minute.
    for engine in [Engine::Opt, Engine::Fast] {
        assert_eq!(run(&image, engine, &mut []), Ok(2 * (8 << 20)));
    }
}

#[test]
fn acquire_loads_and_release_stores() {
    for (size, expected) in [("b", 0xff), ("h", 0xffff), ("w", 0xffff_ffff), ("dw", u64::MAX)] {
        check(&format!("mov r2, -1; stlx{size} [r1+8], r2; ldxdw r0, [r1+8]; exit"), Ok(expected));
        check(&format!("stdw [r1+8], -1; ldax{size} r0, [r1+8]; exit"), Ok(expected));
        check(&format!("ldax{size} r0, [r1+64]; exit"), Err(OutOfBounds));
    }
    check("lddw r1, it; ldaxb r0, [r1]; stlxb [r1], r0; exit; .rodata; it: .byte 1", Err(ReadOnly));
}

#[test]
fn stack_arguments() {
    let difference = "difference: ldxdw r0, [r11+8]; ldxdw r1, [r11+16]; sub r0, r1; exit";
    let pass = "stdw [r11-8], 50; stdw [r11-16], 8";
    check(&format!("{pass}; call difference; exit; {difference}"), Ok(42));
    check(&format!("lddw r6, difference; {pass}; call r6; exit; {difference}"), Ok(42));
    check(&format!("call difference; exit; {difference}"), Err(NullPointer));

    // A function's own arguments outlast those that it passes on.
    let middle = "middle: stdw [r11-8], 7; stdw [r11-16], 4; call difference; ldxdw r1, [r11+8]";
    check(&format!("{pass}; call middle; exit; {middle}; add r0, r1; exit; {difference}"), Ok(53));

    let through = "through: ldxdw r1, [r11+8]; ldxb r0, [r1]; exit";
    let local = "stb [r10-1], 9; mov r1, r10; add r1, -1";
    check(&format!("{local}; stxdw [r11-8], r1; call through; exit; {through}"), Ok(9));
}

#[test]
fn r11_is_only_for_stack_arguments() {
    for misuse in
        ["ldxdw r0, [r11-8]", "stdw [r11+8], 1", "ldxw r0, [r11+4]", "lock add [r11-8], r1"]
    {
        let message = refusal(Image::from_assembly(&format!("{misuse}\nexit"), &System));
        assert!(message.contains("r11 is only for stack arguments"), "{misuse}: {message}");
    }
}

#[test]
fn a_fault_names_the_instruction_as_the_input_counts() {
    let source =
        "may_goto +0; stdw [r11-8], 0; call f; exit; f: ldxdw r1, [r11+8]; ldxb r0, [r1]; exit";
    for engine in Engine::selected() {
        let program = load(&assemble(&lines(source)), engine);
        let fault = call(&mut instantiate(&program, &limits()), &mut []).unwrap_err();
        let places: Vec<_> =
            program.backtrace(&fault).map(|it| (it.instruction, it.line)).collect();
        assert_eq!(places, [(5, Some(6)), (2, Some(3))], "{engine:?}");
    }
}

#[test]
fn exit_ends_the_call_from_any_depth() {
    let image = assemble(&lines("call f; mov r0, 1; exit; f: mov r1, -3; call _Exit; exit"));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        assert_eq!(
            [(); 2].map(|()| call(&mut instance, &mut [])),
            [Ok(-3i64 as u64), Ok(-3i64 as u64)]
        );
    }
    check("call abort; exit", Err(Trap));
    check_c("void exit(int); u64 entry(u8 *mem) { exit(mem[0] + 3); }", 3);
}

#[test]
fn main_gets_no_arguments_and_returns_an_int() {
    check_c(
        "int other(void) { return 1; } int main(int argc, char **argv) { return argv[argc] ? 0 : argc - 2; }",
        -2i64 as u64,
    );
    check_c("int main(void) { return 1; } int entry(void) { return 2; }", 2);
}

#[test]
fn gc_size_counts_bytes_from_the_pointer_on() {
    let new = "mov r1, 12; mov r2, 3; call gc_calloc; mov r1, r0";
    for (offset, expected) in [(0, 36), (10, 26), (36, 0), (37, 0), (-1, 0)] {
        check(&format!("{new}; add r1, {offset}; call gc_size; exit"), Ok(expected));
    }
    check("mov r1, r10; call gc_size; exit", Err(BadPointer));
    check("mov r1, 0; call gc_size; exit", Err(NullPointer));
}
