//! The code that is left where the analysis knows little: accesses, atomics and memory functions at their
//! edges, on each tier, with masks and without.

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::FaultKind::{self, BadPointer, NullPointer, OutOfBounds, ReadOnly};
use stillpoint_bpf::{CompileOptions, Program, Tier};
use stillpoint_tests::bpf::*;

use crate::{lines, outcome};

/// The program on the interpreter, and then compiled in each way.
fn everywhere(source: &str) -> Vec<(String, Program<'static, TestHost>)> {
    let program = load(&assemble(&lines(source)), Engine::Interp);
    let mut all = vec![("interp".into(), program.clone())];
    for tier in [Tier::Opt, Tier::Fast] {
        let masked = CompileOptions::new().tier(tier);
        let trusted = masked.trusted();
        let ways =
            [("masked", masked), ("trusted", trusted), ("plain", trusted.without_analysis())];
        for (way, options) in ways {
            all.push((format!("{tier:?} {way}"), program.compile(&options, &MappedCode).unwrap()));
        }
    }
    all
}

#[track_caller]
fn check_everywhere(source: &str, expected: Result<u64, FaultKind>) {
    for (engine, program) in everywhere(source) {
        let result = call(&mut instantiate(&program, &limits()), &mut [0; 64]);
        assert_eq!(outcome(result), expected, "{engine}");
    }
}

/// The pointer is at offset 1 of what is kept of the frame, and its bits make a shift by 49.
#[test]
fn a_shift_by_a_pointer_goes_by_its_bits() {
    let source = "ldxb r6, [r1]; add r6, 1; mov r3, r10; add r3, -15; stb [r3], 1; lsh r6, r3; \
         lddw r1, table; add r1, r6; stb [r1], 1; exit; .bss; table: .zero 8";
    check_everywhere(source, Err(OutOfBounds));
}

/// The last byte of a pointer to one object is overwritten with the first of a pointer to another. If the rest of
/// that one seemed to follow, in what an earlier call left on the stack, the word would change its owner.
#[test]
fn a_copy_into_a_frame_finds_zeros_after_its_target() {
    let source = "mov r1, 1; mov r2, 8; call gc_calloc; mov r6, r0; stb [r6], 42; \
         mov r1, 1; mov r2, 1024; call gc_calloc; add r0, 512; and r0, -256; mov r7, r0; \
         mov r1, r0; rsh r1, 8; call scribble; mov r1, r6; mov r2, r7; call copy; exit; \
         scribble: mov r2, r10; add r2, -256; more: stxdw [r2], r1; add r2, 8; jlt r2, r10, more; exit; \
         copy: stxdw [r10-8], r2; stxdw [r10-32], r1; mov r1, r10; add r1, -25; mov r2, r10; add r2, -8; \
         mov r3, 1; call memcpy; ldxdw r1, [r10-32]; ldxb r0, [r1]; exit";
    check_everywhere(source, Ok(42));
}

#[test]
fn an_atomic_does_the_same_at_every_alignment() {
    for width in ["", "32"] {
        let steps =
            ["fetch add", "fetch xor", "fetch or", "fetch and", "xchg", "cmpxchg", "cmpxchg"];
        let step = |op| {
            format!("add r2, 77; lock {op}{width} [r1+8], r2; mul r6, 31; add r6, r2; add r6, r0")
        };
        let steps = steps.map(step).join("; ");
        let source = format!("ldxb r3, [r1]; add r1, r3; {steps}; mov r0, r6; exit");
        let programs = everywhere(&source);
        for place in 0..8 {
            let run = |program| {
                let mut memory = [0xa5; 32];
                memory[0] = place;
                (outcome(call(&mut instantiate(program, &limits()), &mut memory)), memory)
            };
            let expected = run(&programs[0].1);
            assert!(expected.0.is_ok());
            for (engine, program) in &programs {
                assert_eq!(run(program), expected, "{engine} at {place}");
            }
        }
    }
}

#[test]
fn an_atomic_is_locked_without_a_test_only_if_it_is_sure_to_be_aligned() {
    for (place, is_tested) in [("r10-16", false), ("r10-15", true), ("r1+8", true)] {
        let image = assemble(&lines(&format!("lock add [{place}], r2; exit")));
        let mut lowering = load(&image, Engine::Interp).lower(&CompileOptions::new()).unwrap();
        let text = stillpoint_codegen::text::print(lowering.module_mut()).to_string();
        assert!(text.contains("atomic add"), "{text}");
        assert_eq!(text.contains("branch"), is_tested, "{text}");
    }
}

/// Calls the program with each of `inputs` as the first words of 64 bytes of memory. Every engine must agree with
/// the interpreter, whose outcomes this gives.
#[track_caller]
fn compare_on<const N: usize>(source: &str, inputs: &[[i64; N]]) -> Vec<Result<u64, FaultKind>> {
    let run = |program: &Program<'static, TestHost>| {
        let mut instance = instantiate(program, &limits().gc_stress(1));
        let outcomes = inputs.iter().map(|words| {
            let mut memory = words.map(i64::to_le_bytes).concat();
            memory.resize(64, 0x11);
            outcome(call(&mut instance, &mut memory))
        });
        let outcomes = Vec::from_iter(outcomes);
        assert!(instance.verify_heap());
        outcomes
    };
    let programs = everywhere(source);
    let expected = run(&programs[0].1);
    for (engine, program) in &programs[1..] {
        for ((found, expected), input) in run(program).iter().zip(&expected).zip(inputs) {
            assert_eq!(found, expected, "{engine} on {input:?}:\n{source}");
        }
    }
    expected
}

/// Leaves the memory in `r9`, its second word in `r8`, and a pointer to a byte of 42 in `r7`. By the first word, `r6`
/// is a new object of 61 bytes, the memory, or null.
const EITHER: &str = "mov r9, r1; ldxdw r8, [r9+8]; mov r1, 1; mov r2, 61; call gc_calloc; mov r6, r0; \
     mov r1, 1; mov r2, 1; call gc_calloc; mov r7, r0; stb [r7], 42; \
     ldxdw r1, [r9]; jeq r1, 0, +3; mov r6, r9; jeq r1, 1, +1; mov r6, 0";

#[test]
fn what_may_be_lent_or_direct_has_its_own_bounds_and_owners() {
    let inputs = Vec::from_iter((0..3).flat_map(|kind| (-9..66).map(move |place| [kind, place])));
    // A piece is added to the pointer in the second, and a number in the first.
    let as_piece = "stxdw [r10-8], r7; add r8, 9; stxw [r10-8], r8; ldxw r8, [r10-8]; add r6, -9";
    for index in ["mov r0, 0", as_piece] {
        let start = format!("{EITHER}; {index}; add r6, r8");
        let bytes = compare_on(
            &format!("{start}; ldxb r0, [r6-1]; ldxh r1, [r6]; add r0, r1; exit"),
            &inputs,
        );
        assert_eq!(bytes.iter().filter(|it| it.is_ok()).count(), 59 + 62);
        let relay = "stxdw [r6], r7; ldxdw r1, [r6]; ldxb r0, [r1]; exit";
        let relayed = compare_on(&format!("{start}; {relay}"), &inputs);
        assert_eq!(relayed.iter().filter(|&&it| it == Ok(42)).count(), 54);
    }
}

#[test]
fn a_piece_wins_a_sum_that_is_nearer_to_its_owner() {
    let distance = "mov r3, r7; sub r3, r6; and r3, 0xffff; add r3, r8";
    for sum in ["add r6, r3", "add r3, r6; mov r6, r3"] {
        for choice in ["", "mov r6, r7; mov r7, r0"] {
            // The second choice leaves only objects of the heap.
            let fresh = if choice.is_empty() {
                "mov r0, 0"
            } else {
                "mov r1, 1; mov r2, 1; call gc_calloc; stb [r0], 42"
            };
            let source =
                format!("{EITHER}; {fresh}; {choice}; {distance}; {sum}; ldxb r0, [r6]; exit");
            assert_eq!(compare_on(&source, &[[0, 0], [0, 1]]), [Ok(42), Err(OutOfBounds)]);
        }
    }
}

#[test]
fn a_number_clears_an_owner_only_if_it_fills_the_word() {
    let source = format!(
        "{EITHER}; stxdw [r6+8], r7; add r8, r6; ldxdw r2, [r8+8]; mul r2, 1; \
         stxdw [r8+8], r2; ldxdw r1, [r6+8]; ldxb r0, [r1]; exit"
    );
    let outcomes = compare_on(&source, &[[0, -1], [0, 0], [0, 1]]);
    assert_eq!(outcomes, [Ok(42), Err(BadPointer), Ok(42)]);
}

/// The lengths lie on both sides of what a leaf takes, with owners and without.
#[test]
fn copies_and_fills_of_any_length_carry_and_clear_owners() {
    let lengths = [0, 7, 8, 9, 16, 256, 264, 4096, 4104, 4200, 4201, -1];
    let inputs = Vec::from_iter([0, 3].into_iter().flat_map(|skew| lengths.map(|len| [skew, len])));
    let buffer = "mov r1, 1; mov r2, 4200; call gc_calloc";
    let start = format!(
        "ldxdw r9, [r1]; ldxdw r8, [r1+8]; {buffer}; mov r6, r0; {buffer}; mov r7, r0; add r7, r9; \
         mov r1, 1; mov r2, 2; call gc_calloc; add r0, 1; stb [r0], 42; stxdw [r6], r0; \
         mov r1, r7; mov r2, r6; mov r3, r8; call memcpy"
    );
    let follow = "mov r1, 1; mov r2, 1; call gc_calloc; ldxdw r1, [r7]; ldxb r0, [r1]; exit";
    let copied = compare_on(&format!("{start}; {follow}"), &inputs);
    assert_eq!(copied[2..10], [Ok(42); 8]);
    assert_eq!(copied[10..12], [Err(OutOfBounds); 2]);
    let refill = "ldxdw r6, [r7]; mul r6, 1; mov r1, r7; mov r2, 0; mov r3, r8; call memset; \
         stxw [r7], r6; rsh r6, 32; stxw [r7+4], r6";
    let filled = compare_on(&format!("{start}; {refill}; {follow}"), &inputs[1..10]);
    assert_eq!(filled[..2], [Ok(42), Err(BadPointer)]);
}

#[test]
fn a_copy_of_pairs_does_not_write_a_constant() {
    let source = "ldxdw r3, [r1]; stxdw [r10-8], r10; lddw r1, constant; jne r3, 1, +2; mov r1, r10; \
         add r1, -16; mov r2, r10; add r2, -8; call memcpy; mov r0, 0; exit; .rodata; constant: .quad 0";
    assert_eq!(compare_on(source, &[[0], [1], [8]]), [Ok(0), Ok(0), Err(ReadOnly)]);
}

#[test]
fn gc_size_counts_from_the_pointer_to_the_end() {
    let source = format!("{EITHER}; mov r1, r6; add r1, r8; call gc_size; exit");
    let outcomes =
        compare_on(&source, &[[0, 0], [0, 60], [0, 61], [0, 62], [0, -1], [1, 0], [2, 0]]);
    assert_eq!(outcomes, [Ok(61), Ok(1), Ok(0), Ok(0), Ok(0), Err(BadPointer), Err(NullPointer)]);
}

/// A word is loaded, something else is stored nearby, and the first value is stored back with its owner.
#[test]
fn a_value_that_is_stored_back_restores_an_owner_that_has_changed_meanwhile() {
    let others = [
        "stxdw [r8+9], r9",
        "stxdw [r6+15], r9",
        "stdw [r6+8], 0",
        "stxdw [r6+16], r9",
        "lock xchg [r8+8], r9",
    ];
    for other in others {
        let source = format!(
            "{EITHER}; add r7, 1; stxdw [r6+8], r7; add r8, r6; jeq r1, 9, +1; stb [r6], 0; \
             ldxdw r1, [r6+8]; {other}; add r1, -1; stxdw [r6+8], r1; \
             mov r1, 1; mov r2, 1; call gc_calloc; ldxdw r1, [r6+8]; ldxb r0, [r1]; exit"
        );
        assert_eq!(compare_on(&source, &[[0, 0], [0, 16]]), [Ok(42); 2], "{other}");
    }
}
