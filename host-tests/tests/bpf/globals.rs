//! The initial contents of global data.

use stillpoint_alloc::{Budget, System};
use stillpoint_bpf::{Helpers, Image, Program};

use crate::{check, lines};

#[test]
fn zeros_take_no_memory_until_there_is_an_instance() {
    let padded = ".byte 1; .align 4096;".repeat(100);
    for data in [".zero 1073741000; .byte 1", ".byte 1; .zero 1073741000; .quad g", &padded] {
        let memory = Budget::new(System, 16 << 10);
        let source = lines(&format!("lddw r0, g; exit; .data; g: {data}"));
        let image = Image::from_assembly(&source, &memory).unwrap();
        Program::new(&image, &Helpers::<()>::new(&memory)).unwrap();
    }
}

#[test]
fn bytes_and_pointers_keep_their_places_between_zeros() {
    for gap in [0, 1, 7, 8, 31, 32, 33, 39, 40, 41, 4099] {
        let source = format!(
            "lddw r1, a; ldxb r0, [r1]; ldxb r2, [r1-1]; add r0, r2
             lddw r1, b; ldxh r2, [r1]; add r0, r2; ldxb r2, [r1-1]; add r0, r2
             lddw r1, p; ldxdw r1, [r1]; ldxb r2, [r1]; add r0, r2; exit
             .data; .zero 1, {gap}; a: .byte 1; .zero 1, {gap}; b: .short 0x300; .zero {gap}
             .align 8; p: .quad c; .zero {gap}; c: .byte 0x20; .zero {gap}"
        );
        check(&source, Ok(0x321));
    }
}
