//! Masks, shown on the bytes. What a processor might do for a moment is made to happen for good: no
//! branch to a fault is taken, and each other branch is inverted in turn. A masked program may then
//! crash, but it must not give the secret that lies beside its object. A trusted one must.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use stillpoint_alloc::{AllocError, CodeMemory, CodeRegion, MappedCode};
use stillpoint_bpf::{CompileOptions, Image, Program, Target, Tier};
use stillpoint_codegen::context::Poison;
use stillpoint_tests::bpf::{
    Engine, TestHost, assemble, call, compile_c, instantiate, limits, load,
};
use stillpoint_tests::ir::isolate;

use crate::lines;

const SECRET: u8 = 0x5e;
const LENT: usize = 64;

const NOP: u8 = 0x90;
/// The opcodes with which a fault's exit starts.
const PUSHES: [u8; 2] = [0x68, 0x6a];

/// Code memory that runs these bytes, in place of those that the compiler wrote.
struct Mispredicting(Vec<u8>);

// SAFETY: the regions are those of `MappedCode`.
unsafe impl CodeMemory for Mispredicting {
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError> {
        MappedCode.reserve(size)
    }

    unsafe fn seal(&self, region: CodeRegion) -> Result<(), AllocError> {
        // SAFETY: the bytes are as many as the code's, which is still writable.
        unsafe {
            region.writable.as_ptr().copy_from(self.0.as_ptr(), self.0.len());
            MappedCode.seal(region)
        }
    }

    unsafe fn release(&self, region: CodeRegion) {
        // SAFETY: as the caller says.
        unsafe { MappedCode.release(region) }
    }
}

/// `code` with no branch to a fault: as it is, and with each of the other branches inverted.
fn mispredictions(code: &[u8]) -> Vec<Vec<u8>> {
    let (checks, others): (Vec<Instruction>, _) = Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .filter(|inst| inst.flow_control() == FlowControl::ConditionalBranch)
        .partition(|inst| {
            code.get(inst.near_branch64() as usize).is_some_and(|it| PUSHES.contains(it))
        });
    let mut unchecked = code.to_vec();
    checks.iter().for_each(|inst| unchecked[inst.ip() as usize..inst.next_ip() as usize].fill(NOP));
    let inverted = others.iter().map(|inst| {
        let mut code = unchecked.clone();
        code[inst.ip() as usize + usize::from(inst.is_jcc_near())] ^= 1;
        code
    });
    inverted.chain([unchecked.clone()]).collect()
}

/// Whether some misprediction gives the secret, for one of the `indices`. Each is also tried less the
/// poison, which cancels that if anything of the program's is added to what a mask gives.
fn leaks(program: &Program<'static, TestHost>, options: &CompileOptions, indices: &[i64]) -> bool {
    let honest = program.compile(options, &MappedCode).unwrap();
    mispredictions(honest.machine_code().unwrap()).into_iter().any(|code| {
        let code = Box::leak(Box::new(Mispredicting(code)));
        let mut instance = instantiate(&program.compile(options, code).unwrap(), &limits());
        let cancelling = indices.iter().map(|index| index.wrapping_sub_unsigned(Poison::BITS));
        indices.iter().copied().chain(cancelling).any(|index| {
            let mut buffer = [SECRET; 1024];
            let lent = &mut buffer[256..][..LENT];
            lent.fill(0);
            lent[..8].copy_from_slice(&index.to_le_bytes());
            let outcome = isolate(1, || match call(&mut instance, lent) {
                Ok(result) if result == SECRET.into() => Err("leaked".into()),
                _ => Ok(()),
            });
            outcome.is_err_and(|why| why == "leaked")
        })
    })
}

/// `body` has the index `i`, and hides the secret with `hide`.
#[track_caller]
fn check(declarations: &str, body: &str, indices: &[i64]) {
    let image = compile_c(&format!(
        "#include <stillpoint.h>
         #define KEEP __attribute__((noinline))
         #define hide(p, n) memset(p, {SECRET}, n)
         {declarations}
         u64 entry(u8 *mem, u64 len) {{ u64 i = *(u64 *)mem; {body} }}"
    ));
    check_image(&image, indices);
}

#[track_caller]
fn check_image(image: &Image<'static>, indices: &[i64]) {
    let program = load(image, Engine::Interp);
    for tier in [Tier::Opt, Tier::Fast] {
        // Choosing a target must not turn the masks off.
        let options = CompileOptions::new().tier(tier).target(Target::default());
        assert!(leaks(&program, &options.trusted(), indices), "{tier:?} has nothing to mask");
        assert!(!leaks(&program, &options, indices), "{tier:?} reads the secret");
    }
    let plain = CompileOptions::new().without_analysis();
    assert!(!leaks(&program, &plain, indices), "the general form reads the secret");
}

#[test]
fn a_kept_check_has_its_mask() {
    check("", "return mem[i];", &[100, -100]);
    check("", "return *(u64 *)(mem + i) >> 56;", &[60, -100]);
    check("", "return mem[150];", &[0]);
}

#[test]
fn a_check_that_a_branch_removes_leaves_its_mask() {
    check("", "return i < len ? mem[i] : 0;", &[100]);
    check("", "return len > 200 ? mem[150] : 0;", &[0]);
}

#[test]
fn merged_and_hoisted_checks_leave_their_masks() {
    check("", "volatile u8 *p = mem + i; return p[0] | p[20] | p[40];", &[30]);
    let body = "u8 all = 0; for (u64 k = 0; k < 50; k++) all |= ((volatile u8 *)mem)[i + k];";
    check("", &format!("{body} return all;"), &[40]);
}

/// Each loop is behind a test of the length, which gives it a window.
#[test]
fn a_window_is_masked_and_so_is_each_position_in_it() {
    let in_loop = |length: u32, read: &str| {
        format!(
            "volatile u8 *p = mem; u8 all = 0; if (len < {length}) return 0;
             for (u64 k = 0; k != 2 + p[9]; k++) all |= {read}; return all;"
        )
    };
    check("", &in_loop(200, "p[150]"), &[0]);
    check("", &in_loop(256, "p[p[0]]"), &[100]);
    // These two windows are inside the object. Only the second has a length that is a power of two.
    for length in [60, 64] {
        let read = format!("(i = *(volatile u64 *)p) < {length} - 20 ? p[i + 20] : 0");
        check("", &in_loop(length, &read), &[44]);
        let read = format!("(i = *(volatile u64 *)p) < {length} ? p[i] : 0");
        check("", &in_loop(length, &read), &[64]);
    }
}

#[test]
fn a_mask_of_an_index_stops_at_the_last_whole_element() {
    check("", "return ((volatile u32 *)mem)[(u32)i] >> 24;", &[16, 40]);
}

#[test]
fn the_iterations_of_a_round_share_a_mask_that_covers_them_all() {
    // It falls, so that only its first round reaches past the end.
    let body = "volatile u8 *p = mem; u8 all = 0;
                for (u64 k = len / 2; k != 0; k--) all |= p[i + k]; return all;";
    check("", body, &[33]);
}

/// The loop has one round of four iterations, and then one more that reads the last byte.
#[test]
fn a_round_too_many_reads_nothing() {
    let body = "volatile u8 *p = mem; u8 all = 0;
                for (u64 k = 0; k != len / 16 + 1; k++) all |= p[i + k]; return all;";
    check("", body, &[59, 100]);
}

#[test]
fn neighbours_share_a_cursor_that_covers_them_all() {
    let body = "volatile u8 *p = mem + i; u8 all = 0;
                for (u64 k = 0; k != len / 4; k++) all |= p[k] | p[k - 9] | p[k + 9]; return all;";
    check("", body, &[8, 46]);
}

#[test]
fn globals_are_masked() {
    let globals = "u8 table[16]; u8 secret[400] = { 1 };";
    for result in ["table[i]", "i < 16 ? table[i] : 0"] {
        let body = format!("hide(secret, 400); table[len % 16] = len; return {result};");
        check(globals, &body, &[200, -200]);
    }
}

#[test]
fn heap_objects_are_masked() {
    let kept = "u8 *volatile kept;";
    let secret = "table[1] = len; kept = table; kept = gc_alloc(400); hide(kept, 400);";
    for (size, result) in [("16", "i < 16 ? table[i] : 0"), ("len / 4", "table[i]")] {
        check(kept, &format!("u8 *table = gc_alloc({size}); {secret} return {result};"), &[200]);
    }
}

#[test]
fn a_check_does_not_rule_out_the_smaller_of_two_objects() {
    let body =
        "kept = gc_alloc(400); kept[200] = len; kept = gc_alloc(8); volatile u8 *either = kept;
                secret = gc_alloc(400); hide(secret, 400);
                either[100]; return either[200];";
    check("u8 *volatile kept, *volatile secret;", body, &[0]);
}

#[test]
fn a_field_at_an_unknown_place_in_one_of_two_objects_is_masked() {
    let body = "kept = gc_alloc(400); kept[1] = len; kept = gc_alloc(16); u8 *either = kept;
                secret = gc_alloc(400); hide(secret, 400);
                return *(volatile u64 *)(either + i) >> 56;";
    check("u8 *volatile kept, *volatile secret;", body, &[200]);
}

/// The facts rule out the back edge, which alone takes the pointer off its alignment. The secret is the size
/// in the next object's header, which is the first byte after the object.
#[test]
fn a_loop_that_cannot_go_round_does_not_decide_an_alignment() {
    let source = format!(
        "ldxdw r9, [r1]; ldxb r8, [r1+8]; lddw r7, bit; mov r1, r9; and r1, 1; stxb [r7], r1;
         mov r1, 8; mov r2, 9; call gc_calloc; mov r6, r0; add r6, 56;
         mov r1, 8; mov r2, r8; add r2, 8; call gc_calloc; jne r8, 0, +1; mov r6, r0;
         mov r1, 1; mov r2, {SECRET}; call gc_calloc; lddw r1, kept; stxdw [r1], r0;
         stxdw [r6], r9; ldxb r9, [r7];
         more: ldxdw r0, [r6]; rsh r0, 56; jne r0, 0, out; add r6, 57; add r9, 2; jeq r9, 4, more;
         out: exit; .data; kept: .zero 8; .bss; bit: .zero 1"
    );
    let program = load(&assemble(&lines(&source)), Engine::Interp);
    assert!(leaks(&program, &CompileOptions::new().trusted(), &[0]));
    assert!(!leaks(&program, &CompileOptions::new(), &[0]));
}

/// A poisoned address would not do, since the poison of an access to the value could cancel it.
#[test]
fn a_mispredicted_lookup_gives_the_first_value_of_its_array() {
    let gives_the_one_at = |marked: u32| {
        let image = compile_c(&format!(
            "#include <stillpoint.h>
             struct {{ int (*type)[2]; int (*max_entries)[10]; u32 *key; u64 *value; }} m
                 __attribute__((section(\".maps\"), used));
             static u64 *(*lookup)(void *, const void *) = (void *)1;
             u64 entry(u32 *mem) {{
                 u32 marked = {marked}, key = *mem;
                 u64 *value = lookup(&m, &marked);
                 if (value) *value = {SECRET};
                 value = lookup(&m, &key);
                 return value ? *value : 0;
             }}"
        ));
        let program = load(&image, Engine::Interp);
        [Tier::Opt, Tier::Fast]
            .map(|tier| leaks(&program, &CompileOptions::new().tier(tier), &[10]))
    };
    assert_eq!([0, 9].map(gives_the_one_at), [[true; 2], [false; 2]]);
}

#[test]
fn frames_are_masked() {
    let callee =
        "static KEEP u64 get(u64 i) { volatile u8 t[16]; t[1] = i; return i < 16 ? t[i] : 0; }";
    let body = "u8 secret[400]; hide(secret, 400); u64 got = get(i); return secret[len] ? got : 0;";
    check(callee, body, &[-300, 300, 500]);
}

#[test]
fn the_memory_functions_are_masked() {
    check("u8 copy[64];", "memcpy(copy, mem + i, len / 2); return copy[31];", &[40, 100]);
    check("u8 copy[64];", "memcpy(copy, mem + i, 32); return copy[31];", &[40, 100]);
}

#[test]
fn a_number_is_not_used_as_an_address() {
    static HIDDEN: [u8; 8] = [SECRET; 8];
    let source = "ldxdw r2, [r1]; stxdw [r10-8], r2; mov r1, r10; add r1, -8; mov r3, 8;
                  call memcpy; ldxb r0, [r10-8]; exit";
    check_image(&assemble(&lines(source)), &[HIDDEN.as_ptr().expose_provenance() as i64]);
}

/// The branch makes a constant of 32 bits that may have an owner, and a size or an alignment follows from that.
#[test]
fn a_branch_does_not_decide_a_piece_that_a_mask_goes_by() {
    let piece = "stxdw [r10-8], r0; stxw [r10-8], r9; ldxw r2, [r10-8]";
    let secret = format!(
        "mov r1, 1; mov r2, 400; call gc_calloc; mov r1, r0; mov r2, {SECRET}; mov r3, 400; call memset;
         lddw r1, kept; stxdw [r1+8], r0"
    );
    let sized = "jne r2, 1024, out; mov r1, 1; call gc_calloc; mov r6, r0; mov r8, r7";
    let aligned = "jne r2, 0, out; mov r6, r0; lsh r7, 9; add r7, r2; mul r7, 1; mov r8, r7";
    for (tested, offset, index) in [(sized, 200, 8), (aligned, 200, 500)] {
        let source = format!(
            "ldxdw r9, [r1]; ldxb r7, [r1+8]; mov r1, 512; mov r2, r7; add r2, 1; call gc_calloc; {piece};
             {tested}; add r6, r8; stxb [r6], r9; {secret}; ldxb r0, [r6+{offset}]; exit;
             out: mov r0, 0; exit; .data; kept: .zero 16"
        );
        let program = load(&assemble(&lines(&source)), Engine::Interp);
        assert!(!leaks(&program, &CompileOptions::new(), &[index]), "{tested}");
    }
}

/// Of the counts that pass the branch, only one can be allocated. The count that is given is another.
#[test]
fn a_branch_does_not_decide_the_size_of_an_allocation() {
    let only_the_largest = "lddw r3, 0xffffffff; jslt r2, r3, out; mov r1, 1; call gc_calloc";
    let only_one = "jsle r2, 0, out; lddw r1, 0x80000000; call gc_calloc";
    for (allocation, count) in [(only_the_largest, 8), (only_one, 0)] {
        let source = format!(
            "ldxdw r2, [r1]; ldxb r7, [r1+8]; mov r0, 0; {allocation}; mov r6, r0; add r6, r7;
             stb [r6], 1; mov r1, 1; mov r2, 400; call gc_calloc;
             mov r1, r0; mov r2, {SECRET}; mov r3, 400; call memset;
             lddw r1, kept; stxdw [r1], r6; stxdw [r1+8], r0;
             ldxb r0, [r6+200]; out: exit;
             .data; kept: .zero 16"
        );
        check_image(&assemble(&lines(&source)), &[count]);
    }
}
