//! The kind of a fault far from its object is the same on every engine, wherever each puts objects.

use stillpoint_bpf::FaultKind::{self, BadPointer, OutOfBounds};

use crate::check;

/// Each leaves a pointer in `r6`.
const OBJECTS: [&str; 5] = [
    "lddw r6, g",
    "lddw r6, f",
    "mov r6, r1",
    "mov r6, r10; sub r6, 512",
    "mov r1, 8; mov r2, 1; call gc_calloc; mov r6, r0",
];

fn check_each_object(source: &str, expected: FaultKind) {
    for object in OBJECTS {
        check(&format!("{object}; {source}; exit; f: exit; .data; g: .quad 0"), Err(expected));
    }
}

#[test]
fn a_pointer_less_a_power_of_two_is_out_of_bounds() {
    let powers = [16, 31, 32, 40, 41, 42, 44, 63].map(|exponent| 1u64 << exponent);
    for distance in powers.into_iter().chain([0x1_0001_0000]) {
        check_each_object(&format!("lddw r2, {distance}; sub r6, r2; ldxb r0, [r6]"), OutOfBounds);
    }
}

#[test]
fn so_is_one_that_has_lost_its_high_bits() {
    check_each_object("mov32 r6, r6; ldxb r0, [r6]", OutOfBounds);
    check_each_object("and r6, 0xffff; ldxb r0, [r6]", OutOfBounds);
}

#[test]
fn the_other_uses_of_a_far_pointer_agree_too() {
    for distance in [1u64 << 32, 1 << 44] {
        let far = format!("lddw r2, {distance}; sub r6, r2; mov r1, r6");
        check_each_object(&format!("{far}; mov r2, 0; mov r3, 5000; call memset"), OutOfBounds);
        check_each_object(&format!("{far}; callx r6"), BadPointer);
        check_each_object(&format!("{far}; mul r6, 1; ldxb r0, [r6]"), BadPointer);
    }
}

/// The optimiser takes the constant out of such a sum, and must not overflow as it does.
#[test]
fn a_loaded_index_plus_an_extreme_constant_is_out_of_bounds() {
    for distance in [i64::MIN, i64::MIN + 1, i64::MAX] {
        for object in OBJECTS {
            let index = format!("ldxdw r7, [r1]; lddw r3, {distance}; add r7, r3");
            let access = "add r6, r7; ldxb r0, [r6]; exit";
            check(
                &format!("{index}; {object}; {access}; f: exit; .data; g: .zero 64"),
                Err(OutOfBounds),
            );
        }
    }
}
