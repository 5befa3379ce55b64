//! What clang does with pointers, the stack and copies. Each shape is in assembly, so that it stays
//! the same whatever clang is installed.

use std::fs;

use stillpoint_tests::bpf::Clang;

use crate::{COLLECT, check, new};

#[test]
fn a_derived_pointer_is_live_spilled_and_passed_while_its_base_is_dead() {
    let derived = format!("{}; stdw [r6+16], 7; add r6, 16", new("r6", 0));
    check(&format!("{derived}; {COLLECT}; ldxdw r0, [r6]; exit"), 7);
    check(
        &format!(
            "{derived}; stxdw [r10-8], r6; mov r6, 0; {COLLECT}; ldxdw r0, [r10-8]; \
             ldxdw r0, [r0]; exit"
        ),
        7,
    );
    check(
        &format!(
            "{derived}; mov r1, r6; call f; exit; f: mov r6, r1; {COLLECT}; ldxdw r0, [r6]; exit"
        ),
        7,
    );
}

#[test]
fn a_pointer_may_lie_far_outside_or_just_past_its_object() {
    for distance in [-8000, 32, 1 << 30] {
        let there_and_back = format!("add r6, {distance}; {COLLECT}; sub r6, {distance}");
        check(&format!("{}; {there_and_back}; ldxdw r0, [r6]; exit", new("r6", 7)), 7);
    }
}

#[test]
fn a_pointer_may_be_computed_from_null_and_never_used() {
    let maybe_null = format!("ldxb r7, [r1]; mov r6, 0; jeq r7, 0, on; {}; on:", new("r6", 7));
    check(
        &format!(
            "{maybe_null}; add r6, 8; {COLLECT}; mov r0, r6; jeq r7, 0, out; ldxdw r0, [r6]; \
             out: exit"
        ),
        8,
    );
}

#[test]
fn the_number_may_come_first_in_an_addition() {
    let index = "ldxb r7, [r1]; add r7, 8";
    check(
        &format!(
            "{index}; {}; stdw [r6+8], 7; add r7, r6; {COLLECT}; ldxdw r0, [r7]; exit",
            new("r6", 0)
        ),
        7,
    );
}

#[test]
fn or_stands_for_add_on_a_stack_address() {
    check("stw [r10-12], 7; mov r1, r10; add r1, -16; or r1, 4; ldxw r0, [r1]; exit", 7);
    check(
        "stb [r10-13], 7; ldxb r2, [r1]; add r2, 3; and r2, 7; mov r1, r10; add r1, -16; \
         or r1, r2; ldxb r0, [r1]; exit",
        7,
    );
}

#[test]
fn a_field_is_chosen_by_a_computed_offset() {
    let objects = format!("ldxb r9, [r1]; {}; {}; stdw [r6+16], 99", new("r6", 0), new("r7", 7));
    let choose = "mov r8, 8; jeq r9, 0, on; mov r8, 0; on: add r8, r6; stxdw [r8], r7; mov r7, 0";
    check(&format!("{objects}; {choose}; {COLLECT}; ldxdw r0, [r6+8]; ldxdw r0, [r0]; exit"), 7);
}

#[test]
fn the_address_of_a_first_field_is_the_object() {
    // r7 walks the links, from a global through each node, and is then read as a node.
    let append = format!("{}; stdw [r8+8], 7; stxdw [r7], r8; mov r7, r8", new("r8", 0));
    let build = format!("lddw r7, head; mov r9, 3; more: {append}; sub r9, 1; jne r9, 0, more");
    check(&format!("{build}; {COLLECT}; ldxdw r0, [r7+8]; exit; .bss; head: .zero 8"), 7);
}

#[test]
fn stack_global_and_heap_addresses_merge() {
    let read = |pointer| format!("{pointer}; call read; lsh r7, 4; add r7, r0");
    let pointers =
        ["mov r1, r10; add r1, -8", "lddw r1, global", "mov r1, r6", "mov r1, r9"].map(read);
    let start = format!("mov r9, r1; stdw [r9], 4; stdw [r10-8], 1; {}", new("r6", 3));
    let function = format!("read: mov r6, r1; {COLLECT}; ldxdw r0, [r6]; exit");
    check(
        &format!(
            "{start}; {}; mov r0, r7; exit; {function}; .data; global: .quad 2",
            pointers.join(";")
        ),
        0x1234,
    );
}

#[test]
fn pointers_to_different_types_merge() {
    // The second word is a pointer in one and a number in the other.
    let objects = format!("{}; {}; stxdw [r6+8], r7; stdw [r7+8], 5", new("r6", 0), new("r7", 2));
    let reads =
        "mov r1, r7; call second; mov r8, r0; mov r1, r6; call second; ldxdw r0, [r0]; add r0, r8";
    check(&format!("{objects}; {COLLECT}; {reads}; exit; second: ldxdw r0, [r1+8]; exit"), 7);
}

#[test]
fn a_null_test_goes_through_a_flag_or_is_absent() {
    let maybe_null = format!("ldxb r7, [r1]; mov r6, 0; jne r7, 0, on; {}; on:", new("r6", 7));
    let flag = "mov r8, 1; jne r6, 0, set; mov r8, 0; set:";
    check(
        &format!(
            "{maybe_null}; {flag}; {COLLECT}; mov r0, 0; jeq r8, 0, out; ldxdw r0, [r6]; out: exit"
        ),
        7,
    );
    check(&format!("{maybe_null}; ldxdw r0, [r6]; exit"), 7);
}

#[test]
fn two_pointers_are_ored_to_test_both_for_null() {
    let test =
        "ldxdw r1, [r6+8]; ldxdw r2, [r6+16]; or r1, r2; lsh r8, 4; jeq r1, 0, +1; add r8, 1";
    let steps = format!("{test}; stxdw [r6+16], r6; {test}; stxdw [r6+8], r7; {test}");
    check(&format!("{}; {}; {steps}; mov r0, r8; exit", new("r6", 0), new("r7", 0)), 0x011);
}

#[test]
fn lengths_are_summed_and_complemented_through_pointers() {
    let spans =
        format!("{}; {}; mov r8, r6; add r8, 5; mov r9, r7; add r9, 2", new("r6", 0), new("r7", 0));
    check(&format!("{spans}; mov r0, r8; add r0, r9; sub r0, r6; sub r0, r7; exit"), 7);
    check(&format!("{spans}; mov r0, r6; xor r0, -1; add r0, r8; exit"), 4);
    check(
        &format!("{spans}; mov r7, 100; sub r7, r6; {COLLECT}; mov r0, r7; add r0, r8; exit"),
        105,
    );
}

#[test]
fn a_void_function_leaves_a_pointer_in_r0() {
    check(
        &format!(
            "call f; call g; {COLLECT}; mov r0, 7; exit; f: mov r0, r10; exit; g: {COLLECT}; exit"
        ),
        7,
    );
}

#[test]
fn a_callee_writes_a_reference_into_its_callers_frame() {
    let callee = format!("f: mov r6, r1; {}; stxdw [r6], r7; exit", new("r7", 7));
    check(
        &format!(
            "mov r1, r10; add r1, -8; call f; {COLLECT}; ldxdw r0, [r10-8]; ldxdw r0, [r0]; \
             exit; {callee}"
        ),
        7,
    );
}

#[test]
fn a_stack_array_of_references_is_indexed_by_data_and_partly_filled() {
    let element = "mov r8, r10; add r8, -64; add r8, r9";
    let fill = format!(
        "ldxb r9, [r1]; fill: {}; stxdw [r7], r9; {element}; stxdw [r8], r7; add r9, 16; \
         jlt r9, 48, fill",
        new("r7", 0)
    );
    check(
        &format!("{fill}; {COLLECT}; mov r9, 16; {element}; ldxdw r0, [r8]; ldxdw r0, [r0]; exit"),
        16,
    );
}

#[test]
fn one_slot_holds_a_reference_and_later_a_number() {
    for address_taken in ["", "mov r1, r10; add r1, -8; ldxdw r1, [r1]"] {
        let reference = format!(
            "{}; stxdw [r10-8], r6; {COLLECT}; ldxdw r6, [r10-8]; ldxdw r6, [r6]",
            new("r6", 7)
        );
        let number =
            format!("stdw [r10-8], 0x70000000; {address_taken}; {COLLECT}; ldxdw r0, [r10-8]");
        check(&format!("{reference}; {number}; add r0, r6; exit"), 0x7000_0007);
    }
}

/// `r6` has a number, a pointer to 7 and two 32-bit fields, and `r7` is new.
fn source_and_target() -> String {
    let fields = "stxdw [r6+8], r8; stw [r6+16], 1; stw [r6+20], 2";
    format!("{}; {}; {}; {fields}; mov r8, 0", new("r6", 5), new("r7", 0), new("r8", 7))
}

#[test]
fn a_struct_is_copied_by_untyped_words_that_span_fields() {
    let moves = [0, 8, 16].map(|at| format!("ldxdw r1, [r6+{at}]; stxdw [r7+{at}], r1")).join(";");
    let read = "ldxdw r0, [r7+8]; ldxdw r0, [r0]; ldxw r1, [r7+20]; lsh r1, 4; add r0, r1";
    check(&format!("{}; {moves}; {COLLECT}; {read}; exit", source_and_target()), 0x27);
}

#[test]
fn one_zero_register_clears_pointers_and_numbers() {
    let clear = "mov r1, 0; stxdw [r6], r1; stxdw [r6+8], r1; stxw [r6+16], r1";
    let read = "ldxdw r0, [r6]; ldxdw r1, [r6+8]; add r0, r1; ldxdw r1, [r6+16]; add r0, r1";
    check(&format!("{}; {clear}; {COLLECT}; {read}; exit", source_and_target()), 2 << 32);
}

#[test]
fn a_pointer_is_moved_and_cleared_in_halves_across_a_call() {
    let load = "ldxw r8, [r6+8]; ldxw r1, [r6+12]; stxw [r10-4], r1; stw [r6+8], 0; stw [r6+12], 0";
    let store = "stxw [r7+8], r8; ldxw r1, [r10-4]; stxw [r7+12], r1; mov r8, 0";
    let read = "ldxdw r0, [r7+8]; ldxdw r0, [r0]; ldxdw r1, [r6+8]; jeq r1, 0, +1; mov r0, 0";
    check(
        &format!("{}; {load}; {COLLECT}; {store}; {COLLECT}; {read}; exit", source_and_target()),
        7,
    );
}

fn clang_accepts(source: &str, flags: &[&str]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.c");
    fs::write(&path, format!("#include <stillpoint.h>\n{source}")).unwrap();
    Clang::default().with(flags).try_file(&path).is_ok()
}

#[test]
fn a_clearing_loop_compiles_only_without_builtins() {
    let source = "void entry(u8 *mem, u64 len) { for (u64 i = 0; i < len; i++) mem[i] = 0; }";
    assert!(clang_accepts(source, &[]));
    assert!(!clang_accepts(source, &["-fbuiltin"]));
}

#[test]
fn clang_refuses_large_frames_a_sixth_argument_and_returned_structs() {
    let frame = |bytes| format!("u64 entry(u8 *mem) {{ volatile u8 a[{bytes}]; return a[*mem]; }}");
    assert!(clang_accepts(&frame(504), &[]) && !clang_accepts(&frame(520), &[]));
    let call = |arguments| format!("u64 f(u64, ...); u64 entry(void) {{ return f({arguments}); }}");
    assert!(
        clang_accepts(&call("1, 2, 3, 4, 5"), &[])
            && !clang_accepts(&call("1, 2, 3, 4, 5, 6"), &[])
    );
    assert!(!clang_accepts(
        "struct s { u64 a, b, c; }; struct s f(u64 x) { return (struct s){ x }; }",
        &[]
    ));
}
