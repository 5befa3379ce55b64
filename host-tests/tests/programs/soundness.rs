//! Programs that set out to make a fact of the analysis false.

use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::FaultKind::{BadPointer, CorruptHeap, NullPointer, OutOfBounds};
use stillpoint_bpf::{Call, CompileOptions, Helpers, Program, Ptr, Target, Tier};
use stillpoint_tests::bpf::differential::{Comparison, compare};
use stillpoint_tests::bpf::{Engine, assemble, call, instantiate, limits, load};

use crate::{COLLECT, check, check_calls, new};

/// Runs `keep` in the first call and `follow` in the later ones, with the memory in `r9` and a
/// global in `r8`.
fn across_calls(keep: &str, follow: &str) -> String {
    let start = "mov r9, r1; lddw r8, kept; ldxdw r0, [r8+8]; stdw [r8+8], 1; jne r0, 0, later";
    format!("{start}; {keep}; mov r0, 0; exit; later: {follow}; exit; .bss; kept: .zero 16")
}

#[test]
fn lent_memory_that_is_kept_in_a_global_has_ended_in_the_next_call() {
    let outcomes = [Ok(0), Err(OutOfBounds), Err(OutOfBounds)];
    check_calls(&across_calls("stxdw [r8], r9", "ldxdw r0, [r8]; ldxb r0, [r0]"), &outcomes);
    // Neither a test of the new length, nor moving the pointer to the new address, revives it.
    check_calls(
        &across_calls("stxdw [r8], r9", "jlt r2, 8, +2; ldxdw r0, [r8]; ldxb r0, [r0]"),
        &outcomes,
    );
    let moved = "ldxdw r0, [r8]; mov r1, r9; sub r1, r0; mul r1, 1; add r0, r1; ldxb r0, [r0]";
    check_calls(&across_calls("stxdw [r8], r9", moved), &outcomes);
}

#[test]
fn lent_memory_ends_however_deep_it_is_kept() {
    let follow = "ldxdw r0, [r8]; ldxdw r0, [r0]; ldxb r0, [r0]";
    let in_object = format!("{}; stxdw [r6], r9; stxdw [r8], r6", new("r6", 0));
    let in_frame = "stxdw [r10-8], r9; mov r1, r10; add r1, -8; stxdw [r8], r1";
    let by_copy = format!(
        "{}; stxdw [r8], r6; stxdw [r10-8], r9; mov r1, r6; mov r2, r10; add r2, -8; mov r3, 8; \
         call memcpy",
        new("r6", 0)
    );
    for keep in [&in_object, in_frame, &by_copy] {
        check_calls(&across_calls(keep, follow), &[Ok(0), Err(OutOfBounds)]);
    }
}

#[test]
fn a_frame_that_is_kept_in_a_global_is_whole_in_the_next_call() {
    let keep = format!("{}; stxdw [r10-8], r6; stxdw [r8], r10", new("r6", 7));
    let follow =
        format!("stdw [r10-8], 0; {COLLECT}; ldxdw r0, [r8]; ldxdw r0, [r0-8]; ldxdw r0, [r0]");
    check_calls(&across_calls(&keep, &follow), &[Ok(0), Ok(7), Ok(7)]);
}

#[test]
fn a_frame_outlives_its_call_by_every_route() {
    let scribble = "call scribble; ldxdw r0, [r6-8]; exit; scribble: stdw [r10-8], 9; \
     mov r1, r10; ldxdw r0, [r1-8]; exit";
    let returned = "f: stdw [r10-8], 7; mov r0, r10; exit";
    check(&format!("call f; mov r6, r0; {scribble}; {returned}"), 7);
    check(&format!("lddw r1, f; callx r1; mov r6, r0; {scribble}; {returned}"), 7);
    for store in
        ["stxdw [r1], r10", "mov r2, r10; lock xchg [r1], r2", "mov r2, r10; lock add [r1], r2"]
    {
        let callee = format!("f: stdw [r10-8], 7; {store}; exit");
        check(
            &format!("mov r1, r10; add r1, -8; call f; ldxdw r6, [r10-8]; {scribble}; {callee}"),
            7,
        );
    }
    // The inner activation of one function leaves its frame in that of the outer.
    let inner = "inner: stdw [r10-8], 7; stxdw [r1-16], r10; exit";
    check(
        &format!(
            "mov r1, 0; call f; exit; f: jeq r1, 0, +3; {inner}; mov r1, r10; call f; \
             ldxdw r6, [r10-16]; {scribble}"
        ),
        7,
    );
}

#[test]
fn a_pointer_reaches_a_spill_slot_below_it() {
    let below = "ldxb r2, [r1]; add r2, 16; mov r1, r10; add r1, -8; sub r1, r2";
    check(&format!("stdw [r10-24], 1; {below}; stdw [r1], 7; ldxdw r0, [r10-24]; exit"), 7);
    check(&format!("stdw [r10-24], 7; {below}; ldxdw r0, [r1]; exit"), 7);
    // Each slot that is found to be reached holds the way to the next.
    let chain = "mov r2, r10; add r2, -8; sub r2, 8; stxdw [r10-8], r2; sub r2, 8; \
     stxdw [r10-16], r2; sub r2, 8; stxdw [r10-24], r2; sub r2, 8; stxdw [r10-32], r2; stdw [r10-40], 7";
    check(&format!("{chain}; ldxdw r0, [r10-8]; {}exit", "ldxdw r0, [r0]; ".repeat(4)), 7);
}

#[test]
fn an_index_that_wraps_reaches_other_fields() {
    // 24 times this is 8, modulo 2^64, so the store lands on the reference in the second word.
    let index = "ldxb r7, [r1]; lddw r2, 0x0aaaaaaaaaaaaaab; ldxdw r3, [r1]; add r2, r3; \
     mov r7, r2; mul r7, 24";
    let array = "mov r1, 24; mov r2, 100; call gc_calloc; mov r6, r0; stxdw [r6+8], r6";
    let source = format!(
        "{index}; {array}; add r7, r6; stdw [r7], 0x41414141; {COLLECT}; ldxdw r0, [r6+8]; \
         ldxdw r0, [r0]; exit"
    );
    check_calls(&source, &[Err(BadPointer)]);
}

#[test]
fn a_loop_that_steps_over_its_end_is_still_checked() {
    let walk = |step, test| {
        let array = "mov r1, 1; mov r2, 64; call gc_calloc";
        format!(
            "{array}; mov r6, 0; more: mov r1, r0; add r1, r6; stb [r1], 1; add r6, {step}; \
             {test}, more; mov r0, 7; exit"
        )
    };
    check(&walk(4, "jne r6, 64"), 7);
    check(&walk(1, "jlt32 r6, 64"), 7);
    for (step, test) in
        [(3, "jne r6, 64"), (1, "jle r6, 64"), (-1, "jslt r6, 64"), (1, "jne32 r6, 65")]
    {
        check_calls(&walk(step, test), &[Err(OutOfBounds)]);
    }
}

#[test]
fn an_index_that_passed_one_access_is_still_checked_at_the_next() {
    for (scale, step) in [("", 8), ("", -8), ("lsh r1, 3", 1), ("lsh r1, 3", -1), ("mul r1, 24", 1)]
    {
        let walk =
            format!("more: mov r1, r7; {scale}; add r1, r6; stxdw [r1+8], r6; add r7, {step}");
        let source = format!("{}; mov r7, 0; {walk}; ja more", new("r6", 0));
        check_calls(&source, &[Err(OutOfBounds)]);
    }
    // Eight times this index wraps to 0, so the access says nothing of its size.
    let start = format!("{}; ldxb r7, [r6]; lsh r7, 60; mov r8, 0", new("r6", 2));
    let walk = "more: mov r1, r7; lsh r1, 3; add r1, r6; ldxb r0, [r1]; mov r0, r7; add r7, 1";
    check(&format!("{start}; {walk}; add r8, 1; jne r8, 2, more; exit"), (1 << 61) + 1);
}

#[test]
fn a_loop_over_an_array_that_is_null_faults_at_its_first_access() {
    let holder = format!("ldxb r8, [r1]; {}; mov r1, 1; mov r2, r8; add r2, 16", new("r6", 0));
    let link = "call gc_calloc; jeq r8, 0, +1; stxdw [r6], r0";
    for (start, kind) in [(0, NullPointer), (5000, BadPointer)] {
        for load in ["ldxb", "ldxdw"] {
            let sum = format!("more: ldxdw r1, [r6]; add r1, r7; {load} r0, [r1]; add r7, 1");
            let test = format!("jlt r7, {}, more", start + 30);
            check_calls(
                &format!("{holder}; {link}; mov r7, {start}; {sum}; {test}; exit"),
                &[Err(kind)],
            );
        }
    }
}

#[test]
fn a_check_covers_only_its_own_paths_and_bytes() {
    for source in [
        "jne r2, 100, +1; ldxb r0, [r1+99]; ldxb r0, [r1+99]; exit",
        "ldxb r0, [r1]; ldxb r0, [r1+63]; ldxh r0, [r1+63]; exit",
        "ldxb r0, [r1]; ldxb r0, [r1+63]; ldxb r0, [r1-1]; exit",
        "more: ldxb r0, [r1]; ldxb r0, [r1+8]; add r1, 1; ldxb r0, [r1+4]; ja more",
    ] {
        check_calls(source, &[Err(OutOfBounds)]);
    }
}

#[test]
fn a_test_of_the_low_half_says_nothing_of_the_high_half() {
    let index = "ldxb r6, [r1]; xor r6, 1; lsh r6, 32";
    for test in [
        "jgt32 r6, 3, out",
        "mov r1, r6; lsh r1, 32; rsh r1, 32; jgt r1, 3, out",
        "mov32 r1, r6; jgt r1, 3, out",
    ] {
        let source =
            format!("{index}; {}; {test}; add r7, r6; ldxb r0, [r7]; out: exit", new("r7", 0));
        check_calls(&source, &[Err(OutOfBounds)]);
    }
}

#[test]
fn a_tested_length_covers_only_that_much_memory() {
    check("mov r0, 7; jlt r2, 64, out; ldxb r1, [r1+63]; out: exit", 7);
    check_calls("jlt r2, 64, out; ldxb r0, [r1+64]; out: exit", &[Err(OutOfBounds)]);
    // When the program itself calls its entry, r2 is no length.
    let source = "entry: jlt r2, 100, +2; ldxb r0, [r1+99]; exit; mov r2, 100; call entry; exit";
    check_calls(source, &[Err(OutOfBounds)]);
}

#[test]
fn a_section_keeps_its_own_bounds_under_an_index_that_seems_to_have_an_owner() {
    // The facts cannot tell that both operands of the subtraction have the same owner.
    let index = "mov r1, r6; add r1, r7; add r1, 64; sub r1, r6";
    let read = format!(
        "lddw r2, g; add r2, r1; ldxdw r0, [r2]; exit; .data; g:{}",
        "; .quad -1".repeat(8)
    );
    check_calls(&format!("ldxb r7, [r1]; {}; {index}; {read}", new("r6", 0)), &[Err(OutOfBounds)]);
}

#[test]
fn a_masked_index_finds_the_owner_of_the_right_word() {
    let array = "ldxb r7, [r1]; lsh r7, 3; mov r1, 8; mov r2, 4; call gc_calloc; add r7, r0";
    let halves = "stxw [r7], r6; rsh r6, 32; stxw [r7+4], r6; ldxw r0, [r7+4]; and r0, 0";
    let rebuilt = "ldxdw r1, [r7]; mul r1, 1; or r0, r1; ldxdw r0, [r0]; exit";
    let source = format!("{array}; {}; {halves}; {rebuilt}", new("r6", 7));
    check(&source, 7);
    let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
    for tier in [Tier::Opt, Tier::Fast] {
        let options = CompileOptions::new().tier(tier).target(Target::native().hardened(7));
        let compiled = program.compile(&options, &MappedCode).unwrap();
        assert_eq!(call(&mut instantiate(&compiled, &limits()), &mut [0]), Ok(7));
    }
}

#[test]
fn a_value_changes_in_a_loop_with_two_entries() {
    let objects = format!("ldxb r9, [r1]; {}; {}", new("r6", 7), new("r7", 1));
    let source = format!(
        "{objects}; jeq r9, 0, b; a: add r9, 1; mov r7, r6; b: {COLLECT}; jlt r9, 2, a; \
         ldxdw r0, [r7]; exit"
    );
    check(&source, 7);
}

#[test]
fn no_part_of_a_real_address_can_be_read_or_written() {
    let linked = format!("{}; {}; stxdw [r6+8], r7", new("r6", 0), new("r7", 0));
    let same_bits = "sub r0, r7; exit";
    let halves = "ldxw r0, [r6+12]; lsh r0, 32; ldxw r1, [r6+8]; mul r1, 1; or r0, r1";
    check(&format!("{linked}; {COLLECT}; {halves}; {same_bits}"), 0);
    let through_memory = "mov r1, r9; mov r2, r6; mov r3, 32; call memcpy; ldxdw r0, [r9+8]";
    check(&format!("mov r9, r1; {linked}; {through_memory}; {same_bits}"), 0);
    let follow = format!("{COLLECT}; ldxdw r0, [r6+8]; ldxdw r0, [r0]; exit");
    let fill = |byte, len| {
        format!(
            "{linked}; mov r1, r6; add r1, 8; mov r2, {byte}; mov r3, {len}; call memset; {follow}"
        )
    };
    check_calls(&fill(0x41, 8), &[Err(BadPointer)]);
    check_calls(&fill(0x41, 7), &[Err(OutOfBounds)]);
    check_calls(&fill(0, 8), &[Err(NullPointer)]);
}

#[test]
fn unchecked_code_sees_the_bytes_that_it_copies_from_a_bare_address() {
    for len in [3, 8] {
        let copy = format!("mov r2, r1; mov r1, r10; add r1, -8; mov r3, {len}; call memcpy");
        let source = format!("{copy}; ldxb r0, [r10-6]; exit").replace(';', "\n");
        // SAFETY: the program reads 8 bytes of its memory at most.
        let options = unsafe { CompileOptions::new().unchecked() };
        let program = load(&assemble(&source), Engine::Interp).compile(&options, &MappedCode);
        assert_eq!(call(&mut instantiate(&program.unwrap(), &limits()), &mut [7; 8]), Ok(7));
    }
}

/// Runs `source` unchecked on each compiler, on memory that is not aligned and holds 1, 2, 3 and so on.
#[track_caller]
fn check_unchecked(source: &str, result: u64) {
    let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
    let run = |program| {
        let mut memory: Vec<u8> = (0..64).collect();
        call(&mut instantiate(&program, &limits().gc_stress(1)), &mut memory[1..])
    };
    assert_eq!(run(program.clone()), Ok(result));
    for options in Engine::ALL.into_iter().filter_map(Engine::options) {
        // SAFETY: the program has just run to its end with the checks in.
        let options = unsafe { options.unchecked() };
        assert_eq!(run(program.compile(&options, &MappedCode).unwrap()), Ok(result), "{options:?}");
    }
}

#[test]
fn unchecked_lent_memory_wins_against_the_owner_of_an_index() {
    for start in [&new("r6", 0), "mov r6, r10; add r6, -32", "lddw r6, g"] {
        let index = format!("mov r9, r1; {start}; mov r7, r6; add r7, 6; xor r6, -1; add r7, r6");
        for sum in [
            "add r9, r7",
            "add r7, r9; mov r9, r7",
            "stxdw [r10-8], r9; lock add [r10-8], r7; ldxdw r9, [r10-8]",
        ] {
            check_unchecked(&format!("{index}; {sum}; ldxb r0, [r9]; exit; .bss; g: .zero 8"), 6);
        }
    }
}

#[test]
fn unchecked_lent_memory_replaces_the_owner_of_a_word_that_it_is_stored_in_by_halves() {
    let halves = "stxw [r6], r9; rsh r9, 32; stxw [r6+4], r9";
    let source = format!("mov r9, r1; {}; stxdw [r6], r6; {halves}", new("r6", 0));
    check_unchecked(&format!("{source}; ldxdw r0, [r6]; ldxb r0, [r0+2]; exit"), 3);
}

#[test]
fn a_helper_reads_the_virtual_address_in_a_read_only_pointer() {
    let sum = "lddw r1, table; mov r2, 8; call host_sum; lddw r1, g";
    let less_each_byte = "mov r2, r1; and r2, 255; sub r0, r2; rsh r1, 8; ".repeat(8);
    let data = ".rodata; table: .quad g; .bss; g: .zero 8";
    let source = format!("{sum}; {less_each_byte}exit; {data}").replace(';', "\n");
    assert_eq!(compare(&source, 0, &Engine::ALL), Comparison::Same(None));
}

#[test]
fn a_helper_that_skips_into_an_object_from_far_below_cannot_forge_a_reference() {
    let mut helpers = Helpers::new(&System);
    let fill = |call: &mut Call<()>, at: Ptr, skip: u64| {
        call.scope.bytes_mut(at.skip(skip), 8).map(|bytes| bytes.fill(0x41))
    };
    helpers.add_named("fill", fill).unwrap();
    let below = "lddw r2, 0x100000008; mov r1, r6; sub r1, r2; call fill";
    let follow = "ldxdw r0, [r6]; ldxdw r0, [r0]; exit";
    let source = format!("{}; stxdw [r6], r6; {below}; {follow}", new("r6", 0));
    let program = Program::new(&assemble(&source.replace(';', "\n")), &helpers).unwrap();
    for engine in Engine::selected() {
        let mut instance = instantiate(&engine.prepare(&program).unwrap(), &limits());
        assert_eq!(call(&mut instance, &mut []).unwrap_err().kind(), BadPointer, "{engine:?}");
    }
}

#[test]
fn the_host_can_link_objects_that_the_program_never_sees() {
    for engine in Engine::selected() {
        let program = load(&assemble("mov r0, 0\nexit"), engine);
        let byte = instantiate(&program, &limits().gc_stress(1)).scope(|scope, _| {
            let (outer, inner) = (scope.allocate(8, 1)?, scope.allocate(1, 1)?);
            scope.bytes_mut(inner, 1)?[0] = 7;
            scope.store(outer, inner)?;
            let found = scope.load(outer)?;
            scope.bytes(found, 1).map(|bytes| bytes[0])
        });
        assert_eq!(byte.ok(), Some(7), "{engine:?}");
    }
}

#[test]
fn a_context_keeps_up_with_a_packet_that_a_global_holds() {
    let keep = "mov r9, r1; ldxw r0, [r9]; lddw r1, kept; stxdw [r1], r0";
    let copy = "mov r1, r10; add r1, -8; mov r2, r9; mov r3, 8; call memcpy";
    let follow = "ldxw r1, [r10-8]; ldxb r0, [r1]";
    let source =
        format!("{keep}; {COLLECT}; {COLLECT}; {copy}; {follow}; exit; .bss; kept: .zero 8");
    let mut image = assemble(&source.replace(';', "\n"));
    image.treat_as_xdp();
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits().gc_stress(1));
        assert_eq!(call(&mut instance, &mut [7]), Ok(7), "{engine:?}");
    }
}

#[test]
fn stress_catches_a_missing_write_barrier() {
    let source = format!(
        "{}; {}; stxdw [r6+8], r7; {COLLECT}; ldxdw r0, [r6+8]; ldxdw r0, [r0]; exit",
        new("r6", 0),
        new("r7", 7)
    );
    check(&source, 7);
    let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
    for tier in [Tier::Opt, Tier::Fast] {
        // SAFETY: the instance is under stress.
        let options = unsafe { CompileOptions::new().tier(tier).without_barriers() };
        let mut instance =
            instantiate(&program.compile(&options, &MappedCode).unwrap(), &limits().gc_stress(1));
        assert_eq!(call(&mut instance, &mut []).unwrap_err().kind(), CorruptHeap);
    }
}

#[test]
fn a_signed_test_of_an_extended_half_is_not_one_of_an_int() {
    let large = "stw [r1], -0x80000000; ldxw r2, [r1]; mov32 r3, r2";
    check(&format!("{large}; mov r0, 7; jsle r3, 5, +2; mov r0, r2; rsh r0, 31; exit"), 1);
    let far =
        "sth [r1], 0x4000; ldxh r2, [r1]; mov32 r3, r2; lddw r4, 0x100000008; jsge r3, r4, out";
    let store = "lddw r1, table; add r1, r2; stb [r1], 1; out: exit; .bss; table: .zero 8";
    check_calls(&format!("{far}; {store}"), &[Err(OutOfBounds)]);
}

#[test]
fn a_pointer_less_its_copy_has_no_owner_however_late_its_object_is_exposed() {
    let object = "mov r1, 1; mov r2, 16; call gc_calloc";
    let others = [1, 2, 3].map(|it| format!("{object}; jne r9, {it}, +1; mov r6, r0")).join("; ");
    let scattered = format!(
        "ldxdw r9, [r1]; {object}; mov r6, r0; {others}; mov r1, r6; add r1, r9; stxdw [r1], r6"
    );
    let linked = format!(
        "{object}; mov r7, r0; {object}; stxdw [r0], r7; stxdw [r6+8], r0; ldxdw r1, [r6+8]"
    );
    for (copy, fault) in [("ldxdw r2, [r1]", NullPointer), ("ldxb r2, [r1]; and r2, 7", BadPointer)]
    {
        let source = format!("{scattered}; {linked}; {copy}; sub r7, r2; ldxb r0, [r7]; exit");
        check_calls(&source, &[Err(fault)]);
    }
}

#[test]
fn the_owner_that_a_spill_leaves_behind_has_a_virtual_address() {
    let array = |count| format!("mov r1, 8; mov r2, {count}; call gc_calloc");
    // The pointer is moved far above both objects, so the later one is nearer.
    let source = format!(
        "stb [r1+7], 0x10; ldxdw r9, [r1]; {}; mov r6, r0; {}; stxdw [r10-8], r0; stw [r10-8], 0; \
         ldxw r2, [r10-8]; add r6, r9; xor r6, r2; mov r1, r6; call gc_len; exit",
        array(3),
        array(5)
    );
    let image = assemble(&source.replace(';', "\n"));
    for engine in [Engine::Interp, Engine::Fast, Engine::Opt] {
        let mut instance = instantiate(&load(&image, engine), &limits());
        assert_eq!(call(&mut instance, &mut [0; 8]), Ok(5), "{engine:?}");
    }
}

/// The value before the one that owns the piece looks like the prefix of a larger object at the same address.
#[test]
fn a_maps_value_that_owns_a_piece_is_not_taken_for_an_object_with_a_header() {
    let look = |map, key| {
        format!(
            "stw [r10-4], {key}; lddw r1, {map}; mov r2, r10; add r2, -4; call 1; jeq r0, 0, out"
        )
    };
    // In some of the compiles, the budget runs short during the delay.
    let (object, delay) = ("mov r1, 1; mov r2, 16; call gc_calloc", "add r9, 1; ".repeat(60));
    let source = format!(
        ".map a, array, 4, 16, 64; .map b, array, 4, 16, 64; entry:; ldxdw r9, [r1];
         {object}; mov r6, r0; {object}; jne r9, 1, +1; mov r6, r0;
         {}; mov r7, r0; {}; stxdw [r0], r6; stdw [r0+8], 64; jne r9, 9, +1; mov r0, r7; ldxb r0, [r0];
         {}; stxdw [r10-64], r0; stw [r10-64], 0; ldxw r8, [r10-64];
         {object}; jne r9, 2, +1; mov r6, r0; {delay}add r8, r6; ldxb r0, [r8+32]; out: exit",
        look("a", 0),
        look("b", 0),
        look("b", 1),
    );
    let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
    for step in (0..800).step_by(50) {
        for tier in [Tier::Opt, Tier::Fast] {
            let options = CompileOptions::new().tier(tier).impatient_from(step);
            let compiled = program.compile(&options, &MappedCode).unwrap();
            let outcome = call(&mut instantiate(&compiled, &limits()), &mut [0; 8]);
            assert_eq!(outcome.map_err(|it| it.kind()), Err(OutOfBounds), "{tier:?} {step}");
        }
    }
}

/// The second access is tested by what the first has shown, which masks forbid.
#[test]
fn trusted_fields_from_an_unknown_place_are_checked_at_both_ends() {
    let objects = "ldxdw r9, [r1]; ldxb r8, [r1+8]; mov r1, 1; mov r2, 40; call gc_calloc; mov r6, r0; \
         mov r1, 1; mov r2, 20; call gc_calloc; jne r8, 0, +1; mov r6, r0; add r6, r9";
    for (first, width) in [("ldxb", 1), ("ldxw", 4)] {
        for second in [-8, -7, -6, 0, 1] {
            let source = format!("{objects}; {first} r0, [r6]; ldxdw r0, [r6{second:+}]; exit");
            let program = load(&assemble(&source.replace(';', "\n")), Engine::Interp);
            let compiled = program.compile(&CompileOptions::new().trusted(), &MappedCode).unwrap();
            let mut instance = instantiate(&compiled, &limits());
            for place in -9i64..22 {
                let outcome = call(&mut instance, &mut [place.to_le_bytes(), [0; 8]].concat());
                let is_inside = |start, width| 0 <= start && start + width <= 20;
                let passes = is_inside(place, width) && is_inside(place + second, 8);
                let expected = if passes { Ok(0) } else { Err(OutOfBounds) };
                assert_eq!(outcome.map_err(|it| it.kind()), expected, "{first} {second} {place}");
            }
        }
    }
}

/// The second lookup's map is no constant, and the two maps have one shape or not.
#[test]
fn one_value_of_a_map_is_one_owner_however_it_was_looked_up() {
    let look_up = "mov r2, r10; add r2, -4; call 1";
    for size in [16, 32] {
        let difference = format!(
            ".map a, array, 4, {size}, 4; .map b, array, 4, 16, 4; ldxdw r9, [r1]; \
             lddw r1, b; {look_up}; jeq r0, 0, out; mov r6, r0; \
             lddw r1, b; jeq r9, 0, go; lddw r1, a; go: {look_up}; jeq r0, 0, out; sub r6, r0"
        );
        check(&format!("{difference}; mov r0, r6; exit; out: mov r0, 7; exit"), 0);
        check_calls(&format!("{difference}; ldxb r0, [r6]; out: exit"), &[Err(NullPointer)]);
    }
}

#[test]
fn a_lookup_reads_the_key_that_was_last_stored_in_either_of_two_sections() {
    let look_up = "lddw r1, a; mov r2, r7; call 1";
    for (key, other) in [("g", "h"), ("h", "g")] {
        let source = format!(
            ".map a, array, 4, 8, 4; ldxdw r9, [r1]; lddw r7, {key}; jeq r9, 0, go; lddw r7, {other}; \
             go: mov r6, 0; more: lddw r1, {key}; stxw [r1], r6; {look_up}; jeq r0, 0, out; \
             add r6, 1; jlt r6, 9, more; out: mov r0, r6; exit; .data; g: .quad 0; .bss; h: .zero 8"
        );
        check(&source, 4);
    }
}

#[test]
fn a_missing_value_of_a_map_equals_no_section() {
    let source = ".map a, array, 4, 8, 4; ldxdw r9, [r1]; lddw r6, g; jeq r9, 0, go; lddw r6, h; \
         go: stw [r10-4], 9; lddw r1, a; mov r2, r10; add r2, -4; call 1; mov r1, r0; \
         mov r0, 2; jeq r1, r6, +1; mov r0, 1; exit; .data; g: .quad 0; .bss; h: .zero 8";
    check(source, 1);
}

/// The count indexes the two references after it, and each store makes it 2, which reaches the number.
#[test]
fn a_count_is_bounded_by_every_store_that_overlaps_it() {
    let stores = [
        "stw [r6+4], 2",
        "stb [r6+4], 2",
        "sth [r6+3], 0x200",
        "lddw r1, 0x200000000; stxdw [r6], r1",
        "mov r1, 2; lock add32 [r6+4], r1",
        "mov r1, r6; add r1, 4; mov r2, 2; mov r3, 1; call memset",
        "stw [r6], 2; mov r1, r6; add r1, 4; mov r2, r6; mov r3, 4; call memcpy",
        "ldxb r1, [r9]; lsh r1, 2; add r1, r6; stw [r1+4], 2",
    ];
    let homes = [
        "mov r1, 32; mov r2, 1; call gc_calloc; mov r6, r0",
        "mov r6, r10; add r6, -32",
        "lddw r6, g",
    ];
    let rest = format!(
        "stxdw [r6+8], r6; stdw [r6+24], 64; {COLLECT}; ldxw r1, [r6+4]; lsh r1, 3; add r1, r6; \
         ldxdw r0, [r1+8]; ldxb r0, [r0]; exit; .data; g: .zero 32; preset: .quad 0x200000000; .zero 24"
    );
    for (home, store) in homes.into_iter().flat_map(|home| stores.map(|store| (home, store))) {
        check_calls(&format!("mov r9, r1; {home}; {store}; {rest}"), &[Err(NullPointer)]);
    }
    check_calls(&format!("lddw r6, preset; {rest}"), &[Err(NullPointer)]);
}

#[test]
fn a_small_field_may_be_negative_once_its_sign_is_extended() {
    let unbounded = "ldxb r1, [r9]; lsh r1, 3; add r1, r6; stxdw [r1+16], r6";
    let source = format!(
        "mov r9, r1; {}; stb [r6+8], 0x80; stw [r6+24], 1; {unbounded}; ldxsb r0, [r6+8]; \
         jslt r0, 0, +1; mov r0, 1; exit",
        new("r6", 0)
    );
    check(&source, -0x80i64 as u64);
}

/// The rest of the first pointer is in a word that only `r10` names, and the copy must see it there.
#[test]
fn a_copy_of_bytes_finds_the_end_of_a_pointer_in_the_next_word() {
    let source = format!(
        "{}; {}; stxdw [r10-32], r7; stxb [r10-64], r6; mov r1, r6; rsh r1, 16; stxdw [r10-56], r1; \
         mov r1, r6; mul r1, 1; stxh [r10-58], r1; mov r1, r10; sub r1, 64; mov r2, r10; sub r2, 32; \
         mov r3, 1; call memcpy; ldxb r1, [r10-64]; and r1, 0; mul r6, 1; add r1, r6; ldxdw r0, [r1]; exit",
        new("r6", 11),
        new("r7", 0)
    );
    check(&source, 11);
}

/// Two such objects do not fit, and the collection between the two stores forgets the first one's report.
#[test]
fn an_overwrite_after_a_collection_is_reported_again() {
    let large = "mov r1, 1; mov r2, 2400000; call gc_try_calloc";
    let source = format!(
        "{large}; lddw r6, kept; stxdw [r6], r0; {large}; mov r7, r0; stdw [r6], 0; {large}; mov r1, r0; \
         mov r0, 0; jne r7, 0, +2; jeq r1, 0, +1; mov r0, 1; exit; .bss; kept: .zero 8"
    );
    let image = assemble(&source.replace(';', "\n"));
    for engine in [Engine::Opt, Engine::Fast] {
        let mut instance = instantiate(&load(&image, engine), &limits().heap(4 << 20));
        assert_eq!(call(&mut instance, &mut []), Ok(1), "{engine:?}");
    }
}
