//! The code that is left where the analysis knows little: accesses, atomics and memory functions at their
//! edges, on each tier, with masks and without.

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::FaultKind::{self, OutOfBounds};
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
