//! The corners of the rules for owners, one small program each.

use stillpoint_bpf::FaultKind::{self, *};

use crate::check;

/// Runs `source` with two objects of 32 bytes in `r6` and `r7`, whose first words hold 6 and 7,
/// and the memory in `r9`. It returns what `r0` points at.
#[track_caller]
fn follow(source: &str, expected: Result<u64, FaultKind>) {
    let new = |r| format!("mov r1, 8; mov r2, 4; call gc_calloc; mov r{r}, r0; stdw [r{r}], {r};");
    check(&format!("mov r9, r1; {} {} {source}; ldxdw r0, [r0]; exit", new(6), new(7)), expected);
}

#[test]
fn five_operations_keep_an_owner() {
    for step in ["add r0, 0", "sub r0, 0", "and r0, -1", "or r0, 0", "xor r0, 0"] {
        follow(&format!("mov r0, r6; {step}"), Ok(6));
    }
    follow("mov r0, 0; add r0, r6", Ok(6));
    follow("mov r1, r6; rsh r1, 32; lsh r1, 32; mov32 r0, r6; or r0, r1", Ok(6));
}

#[test]
fn the_others_drop_it() {
    for step in ["mul r0, 1", "div r0, 1", "lsh r0, 0", "arsh r0, 0", "neg r0; neg r0", "le64 r0"] {
        follow(&format!("mov r0, r6; {step}"), Err(BadPointer));
    }
    follow("mov r0, r6; lsh r0, 1; sub r0, r6", Err(BadPointer));
    follow("mov r0, r6; add r0, 8192; sub r0, r6", Err(BadPointer));
}

#[test]
fn of_two_owners_the_nearer_stays() {
    follow("mov r0, r6; sub r0, r7; add r0, r7", Ok(6));
    follow("mov r0, r7; sub r0, r6; add r0, r6", Ok(7));
    follow(
        "mov r0, r6; xor r0, -1; add r0, 1; mov r1, r6; mul r1, 1; add r0, r1; add r0, r7",
        Ok(7),
    );
}

#[test]
fn a_pointer_cannot_be_moved_to_another_object() {
    follow("mov r1, r7; sub r1, r6; mul r1, 1; mov r0, r6; add r0, r1", Err(OutOfBounds));
}

#[test]
fn faults_come_in_a_fixed_order() {
    follow("mov r0, 4095", Err(NullPointer));
    follow("mov r0, 4096", Err(BadPointer));
    follow("mov r0, r6; and r0, 0", Err(NullPointer));
    follow("mov r0, r6; add r0, 25", Err(OutOfBounds));
    follow("mov r0, r6; sub r0, 1", Err(OutOfBounds));
    let constant = |store| format!("lddw r1, c; {store}; exit; .rodata; c: .quad 1");
    check(&constant("stb [r1+7], 0"), Err(ReadOnly));
    check(&constant("sth [r1+7], 0"), Err(OutOfBounds));
    check(&constant("lock cmpxchg [r1], r2"), Err(ReadOnly));
}

#[test]
fn only_a_whole_word_store_clears_an_owner() {
    let stored = "stxdw [r6+8], r7; mov r1, r7; mul r1, 1;";
    follow(&format!("{stored} stxw [r6+8], r1; ldxdw r0, [r6+8]"), Ok(7));
    follow(&format!("{stored} stxdw [r6+8], r1; ldxdw r0, [r6+8]"), Err(BadPointer));
    follow(
        &format!(
            "{stored} stxdw [r6+16], r1; ldxb r0, [r6+15]; ldxdw r1, [r6+16]; and r0, 0; or r0, r1"
        ),
        Ok(7),
    );
}

#[test]
fn an_unaligned_pointer_belongs_to_its_first_word() {
    follow("stxdw [r6+12], r7; stxdw [r6+20], r6; ldxdw r0, [r6+12]", Ok(7));
    follow("stxdw [r10-12], r7; ldxdw r0, [r10-12]", Ok(7));
}

#[test]
fn lent_memory_keeps_no_owners() {
    follow("stxdw [r9], r6; ldxdw r0, [r9]", Err(BadPointer));
}

#[test]
fn atomics_carry_owners() {
    follow("stxdw [r6+8], r7; lock xchg [r6+8], r6; mov r0, r6", Ok(7));
    follow("mov r0, 0; lock cmpxchg [r6+8], r7; ldxdw r0, [r6+8]", Ok(7));
    follow("stxdw [r6+8], r7; mov r0, 0; lock cmpxchg [r6+8], r6", Ok(7));
    follow(
        "stdw [r7+8], 8; stxdw [r6+8], r7; mov r1, 8; lock add [r6+8], r1; ldxdw r0, [r6+8]",
        Ok(8),
    );
}

#[test]
fn copies_carry_owners() {
    let copy = |to: &str, from: &str, len| {
        let argument =
            |r, text: &str| format!("mov r{r}, {}; add r{r}, {};", &text[..2], &text[2..]);
        format!("{} {} mov r3, {len}; call memmove;", argument(1, to), argument(2, from))
    };
    let both = "stxdw [r6+8], r7; stxdw [r6+16], r6;";
    follow(&format!("{both} {} ldxdw r0, [r6+24]", copy("r6+16", "r6+8", 16)), Ok(6));
    follow(&format!("{both} {} ldxdw r0, [r6+16]", copy("r6+16", "r6+8", 16)), Ok(7));
    let through_unaligned = copy("r7+11", "r6+8", 16) + &copy("r6+16", "r7+11", 16);
    follow(&format!("{both} {through_unaligned} ldxdw r0, [r6+24]"), Ok(6));
    let through_loan = copy("r9+0", "r6+8", 8) + &copy("r6+8", "r9+0", 8);
    follow(&format!("{both} {through_loan} ldxdw r0, [r6+8]"), Err(BadPointer));
}

#[test]
fn the_memory_functions_check_whole_ranges_unless_they_are_empty() {
    for function in ["memcpy", "memmove", "memset", "memcmp"] {
        check(&format!("mov r1, 0; mov r2, 0; mov r3, 0; call {function}; exit"), Ok(0));
        for len in [65, -1] {
            check(&format!("mov r2, r1; mov r3, {len}; call {function}; exit"), Err(OutOfBounds));
        }
    }
    check("stb [r1+9], 200; mov r2, r1; add r2, 8; mov r3, 4; call memcmp; exit", Ok(u64::MAX));
}

#[test]
fn only_heap_objects_have_a_length() {
    check(
        "mov r1, 12; mov r2, 5; call gc_calloc; mov r1, r0; add r1, 30; call gc_len; exit",
        Ok(5),
    );
    check("mov r1, 0; mov r2, 5; call gc_calloc; mov r1, r0; call gc_len; exit", Ok(5));
    check("mov r1, 8; mov r2, 0; call gc_calloc; ldxb r0, [r0]; exit", Err(OutOfBounds));
    check("call gc_len; exit", Err(BadPointer));
    check("mov r1, r10; call gc_len; exit", Err(BadPointer));
    check("mov r1, 0; call gc_len; exit", Err(NullPointer));
}

#[test]
fn an_impossible_allocation_is_out_of_memory() {
    for (size, count) in [(1u64 << 32, 1u64 << 32), (1, u64::MAX), (8, 1 << 29), (1, 1 << 32)] {
        check(
            &format!("lddw r1, {size}; lddw r2, {count}; call gc_calloc; exit"),
            Err(OutOfMemory),
        );
    }
}

#[test]
fn a_function_can_be_called_and_nothing_else() {
    let with_f = |source| format!("lddw r6, f; {source}; exit; f: mov r0, 3; exit");
    check(&with_f("stxdw [r10-8], r6; ldxdw r1, [r10-8]; callx r1"), Ok(3));
    check(&with_f("add r6, 8; callx r6"), Err(BadPointer));
    check(&with_f("mul r6, 1; callx r6"), Err(BadPointer));
    check(&with_f("ldxb r0, [r6]"), Err(OutOfBounds));
    check("callx r0; exit", Err(NullPointer));
    check("callx r10; exit", Err(BadPointer));
    check("lddw r4, memset; mov r2, 9; mov r3, 1; callx r4; ldxb r0, [r0]; exit", Ok(9));
}

#[test]
fn what_was_never_written_is_zero() {
    check("add r0, r3; add r0, r9; ldxdw r1, [r10-512]; add r0, r1; exit", Ok(0));
    check("mov r0, 1; mov r6, 1; call f; exit; f: add r0, r6; exit", Ok(0));
    check("mov r3, 1; call f; mov r0, r3; exit; f: mov r3, 2; exit", Ok(0));
    check("call f; call f; exit; f: ldxdw r0, [r10-8]; stdw [r10-8], 1; exit", Ok(0));
}

#[test]
fn a_frame_has_512_bytes_and_lives_while_it_is_pointed_at() {
    check("ldxb r0, [r10-513]; exit", Err(OutOfBounds));
    check("ldxb r0, [r10]; exit", Err(OutOfBounds));
    let escape = "f: stxdw [r10-8], r1; mov r0, r10; exit";
    check(
        &format!(
            "mov r1, 4; call f; mov r6, r0; mov r1, 5; call f; ldxdw r0, [r6-8]; exit; {escape}"
        ),
        Ok(4),
    );
}

/// Records of each size hold two pointers, and runs of them are moved at random. A table of numbers says
/// what each pointer should then lead to.
#[test]
fn copies_keep_packed_pointers_at_every_alignment() {
    let image = crate::compile_c(
        "#define COUNT 16
         static u64 **at(u8 *all, u64 size, u64 i) { return (u64 **)(all + i / 2 * size + (i % 2 ? size - 8 : size % 2)); }
         u64 entry(void) {
             u64 random = 1, right = 0;
             for (u64 size = 17; size < 28; size++) {
                 u8 *all = gc_alloc(COUNT * size), expected[2 * COUNT];
                 for (u64 round = 0; round < 24; round++) {
                     for (u64 i = round % 3; i < 2 * COUNT; i += round ? 3 : 1) {
                         u64 *new = gc_new(u64);
                         *new = expected[i] = round + i;
                         *at(all, size, i) = (u64 *)((u64)(new + i % 2) | round << 48);
                     }
                     random = random * 6364136223846793005 + 1;
                     u64 to = random >> 60, from = random >> 56 & 15;
                     u64 len = 1 + (random >> 32) % (COUNT - (to > from ? to : from));
                     memmove(all + to * size, all + from * size, len * size);
                     memmove(expected + 2 * to, expected + 2 * from, 2 * len);
                     for (u64 i = 0; i < 2 * COUNT; i++)
                         right += ((u64 *)((u64)*at(all, size, i) & 0xffffffffffff))[-(i % 2)] == expected[i];
                 }
             }
             return right;
         }",
    );
    crate::check_image(&image, Ok(11 * 24 * 32));
}
