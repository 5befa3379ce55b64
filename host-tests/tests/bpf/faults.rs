//! What a fault tells the program's author, and that the instance goes on afterwards.

use std::time::Duration;

use stillpoint_bpf::{FaultKind, Image};
use stillpoint_tests::bpf::*;

use crate::lines;

/// Checks the explanation of a fault on every engine. Folders are left out of it.
#[track_caller]
fn check_explanation(image: &Image, expected: &str) {
    for engine in Engine::selected() {
        let program = load(image, engine);
        let fault = call(&mut instantiate(&program, &limits()), &mut [0; 8]).unwrap_err();
        let file = program.backtrace(&fault).next().unwrap().file;
        let text = program.explain(&fault).to_string();
        assert_eq!(
            if file.is_empty() { text } else { text.replace(file, "test.c") },
            expected,
            "{engine:?}"
        );
    }
}

#[test]
fn a_bounds_fault_has_its_line_its_callers_and_the_allocation() {
    let source = "\
__attribute__((noinline)) u32 get(u32 *items, u64 index) {
    return items[index];
}
u64 entry(u8 *mem) {
    u32 *items = gc_new_array(u32, 4);
    u64 last = get(items, mem[0] + 3);
    return last + get(items, mem[0] + 4);
}";
    let expected = "\
out of bounds: access of 4 bytes at offset 16 of an object of 16 bytes
  at test.c:2 in get: return items[index];
  called from test.c:7 in entry: return last + get(items, mem[0] + 4);
  the object was allocated at test.c:5 in entry: u32 *items = gc_new_array(u32, 4);";
    check_explanation(&compile_c(source), expected);
}

#[test]
fn every_kind_of_object_is_named() {
    for (setup, size, origin) in [
        ("mov r1, r10", 512, "is a function's frame"),
        ("add r1, 8", 8, "was lent by the host"),
        ("lddw r1, d+3", 3, "is the section .data"),
        ("lddw r1, f", 0, "is the function f"),
    ] {
        let image =
            assemble(&lines(&format!("{setup};ldxb r0, [r1];exit;f: exit;.data;d: .zero 3")));
        let expected = format!(
            "out of bounds: access of 1 byte at offset {size} of an object of {size} bytes\n  \
             at line 2: ldxb r0, [r1]\n  the object {origin}"
        );
        check_explanation(&image, &expected);
    }
}

#[test]
fn bytecode_has_instruction_numbers_instead_of_lines() {
    let bytes: Vec<_> = assemble(&lines("call f; exit; f: lddw r1, 8; stb [r1], 0; exit"))
        .bytecode()
        .flatten()
        .collect();
    let image = Image::from_bytecode(&bytes, &stillpoint_alloc::System).unwrap();
    check_explanation(&image, "null pointer\n  at instruction 4\n  called from instruction 0");
}

#[test]
fn a_deep_backtrace_is_cut_short() {
    let source = "mov r1, 40;call f;exit;f:;jeq r1, 0, bottom;sub r1, 1;call f;add r0, 1;exit;bottom:;stb [r1], 0;exit";
    let expected = "null pointer\n  at line 11 in f: stb [r1], 0\n  called from line 7 in f: call f (15 times)\n  \
                    and 26 more calls";
    check_explanation(&assemble(&lines(source)), expected);
}

#[test]
fn the_instance_runs_again_after_each_fault() {
    let source = "
        lddw r6, count; ldxdw r0, [r6]; add r0, 1; stxdw [r6], r0; ldxb r7, [r1];
        jeq r7, 1, spin; jeq r7, 2, fill; jne r7, 3, done; call recurse; done: exit;
        spin: ja spin;
        fill: mov r1, 1; mov r2, 512; call gc_calloc; stxdw [r0], r8; mov r8, r0; ja fill;
        recurse: call recurse; add r0, 1; exit; .bss; count: .zero 8";
    let image = assemble(&lines(source));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits().heap(1 << 20));
        let spun = call_within(&mut instance, &mut [1], Duration::from_millis(5));
        assert_eq!(spun.unwrap_err().kind(), FaultKind::Timeout);
        let calls = call(&mut instance, &mut [0]).unwrap();
        for (input, kind) in [(3, FaultKind::StackOverflow), (2, FaultKind::OutOfMemory)] {
            assert_eq!(call(&mut instance, &mut [input]).unwrap_err().kind(), kind, "{engine:?}");
            assert!(instance.verify_heap());
        }
        assert_eq!(call(&mut instance, &mut [0]), Ok(calls + 3), "{engine:?}");
    }
}

#[test]
fn a_cancellation_stands_until_it_stops_a_run_or_is_cleared() {
    let image = assemble(&lines("mov r0, r2; again: sub r0, 1; jsgt r0, 0, again; exit"));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        let canceller = instance.canceller();
        canceller.cancel();
        assert_eq!(call(&mut instance, &mut [0; 9]).unwrap_err().kind(), FaultKind::Timeout);
        assert_eq!(call(&mut instance, &mut [0; 9]), Ok(0), "{engine:?}");
        canceller.cancel();
        canceller.clear();
        assert_eq!(call(&mut instance, &mut [0; 9]), Ok(0), "{engine:?}");
        drop(instance);
        canceller.cancel();
    }
}

#[test]
fn a_program_can_let_go_of_a_heap_that_it_filled() {
    let source = "lddw r6, list; stdw [r6], 0; jeq r2, 0, done;
                  fill: mov r1, 8; mov r2, 1; call gc_calloc; ldxdw r1, [r6]; stxdw [r0], r1; stxdw [r6], r0; ja fill;
                  done: exit; .bss; list: .zero 8";
    for engine in Engine::selected().into_iter().filter(|&e| e != Engine::OptWithoutAnalysis) {
        let mut instance =
            instantiate(&load(&assemble(&lines(source)), engine), &limits().heap(256 << 10));
        for _ in 0..2 {
            assert_eq!(call(&mut instance, &mut [0]).unwrap_err().kind(), FaultKind::OutOfMemory);
            assert_eq!(call(&mut instance, &mut []), Ok(0), "{engine:?}");
        }
    }
}
