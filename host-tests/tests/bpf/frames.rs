//! Frames: whatever Linux's limits allow runs under the default ones, and a frame that is cut down to
//! what it uses still behaves as 512 zeroed bytes.

use std::fmt::Write;

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::{CompileOptions, FaultKind, Image, Limits, Program, Tier};
use stillpoint_tests::bpf::*;

use crate::{check, lines};

/// The most frames in a chain of calls, and the most bytes in all of them, that Linux takes.
const LINUX_DEPTH: usize = 8;
const LINUX_BYTES: usize = 512;

/// The program on the interpreter, and then on each tier with and without the analysis.
fn everywhere(image: &Image) -> Vec<(String, Program<'static, TestHost>)> {
    let program = load(image, Engine::Interp);
    let mut all = vec![("interp".into(), program.clone())];
    for tier in [Tier::Opt, Tier::Fast] {
        let options = CompileOptions::new().tier(tier);
        for (name, options) in [("", options), (" without analysis", options.without_analysis())] {
            all.push((format!("{tier:?}{name}"), program.compile(&options, &MappedCode).unwrap()));
        }
    }
    all
}

/// Runs under `Limits::new()`, with zeros for memory.
#[track_caller]
fn check_defaults(image: &Image, expected: u64) {
    for (engine, program) in everywhere(image) {
        for limits in [Limits::new(), Limits::new().gc_stress(1)] {
            let result = call(&mut instantiate(&program, &limits), &mut [0; 64]);
            let result = result.map_err(|fault| fault.kind());
            assert_eq!(result, Ok(expected), "{engine}:\n{}", image.disassembly());
        }
    }
}

/// What a function does with its part of the stack. It gets the memory in `r1`.
#[derive(Clone, Copy, Debug)]
enum Use {
    /// Keeps a number in each piece of this many bytes.
    Variables(usize),
    /// Keeps a pointer in each word.
    Pointers,
    /// Gives its address to a helper.
    Printed,
    /// Is indexed by a number that only a branch bounds.
    Indexed,
    /// Is indexed so, and holds a pointer.
    IndexedPointers,
    /// Is filled by a callee's `memset`.
    Filled,
}

impl Use {
    const ALL: [Use; 9] = [
        Use::Variables(1),
        Use::Variables(2),
        Use::Variables(4),
        Use::Variables(8),
        Use::Pointers,
        Use::Printed,
        Use::Indexed,
        Use::IndexedPointers,
        Use::Filled,
    ];

    /// A function that uses `bytes` of stack across its `calls`, and adds 1 to all that those give.
    fn function(self, name: &str, bytes: usize, calls: &[String]) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        // Linux learns the index's bound from the branch. No analysis can, since the sum may wrap.
        let index = format!(
            "ldxdw r2, [r6+8]; ldxdw r3, [r6+16]; add r3, r2; jne r3, r2, {name}_out;
             mov r3, r2; rsh r3, 3; jne r3, 0, {name}_out; mov r8, r10; add r8, -{bytes}; add r8, r2;"
        );
        match self {
            Use::Variables(size) => {
                let suffix = ["b", "h", "w", "dw"][size.ilog2() as usize];
                for at in (size..=bytes).step_by(size) {
                    _ = write!(before, "ldx{suffix} r2, [r6+{}];", at % 56);
                    _ = write!(before, "add r2, {at}; stx{suffix} [r10-{at}], r2;");
                    _ = write!(
                        after,
                        "ldx{suffix} r2, [r10-{at}]; sub r2, {at}; and r2, 255; add r7, r2;"
                    );
                }
            }
            Use::Pointers => {
                for at in (8..=bytes).step_by(8) {
                    _ = write!(
                        before,
                        "ldxb r2, [r6+{}]; add r2, r6; stxdw [r10-{at}], r2;",
                        at % 56
                    );
                    _ = write!(after, "ldxdw r2, [r10-{at}]; ldxb r2, [r2]; add r7, r2;");
                }
            }
            Use::Printed => {
                before = format!("stw [r10-{bytes}], 0x21;");
                after = format!("mov r1, r10; add r1, -{bytes}; mov r2, 2; call 6;");
            }
            Use::Indexed => {
                before = format!("{index} stb [r8], 9;");
                after = format!("ldxb r2, [r10-{bytes}]; sub r2, 9; add r7, r2;");
            }
            Use::IndexedPointers => {
                before = format!("{index} mov r2, r6; add r2, 1; stxdw [r8], r2;");
                after = format!("ldxdw r2, [r10-{bytes}]; ldxb r2, [r2]; add r7, r2;");
            }
            Use::Filled => {
                before = format!(
                    "mov r1, r10; add r1, -{bytes}; mov r2, 9; mov r3, {bytes}; call memset;"
                );
                after = "ldxb r2, [r10-1]; sub r2, 9; add r7, r2;".into();
            }
        }
        let calls: String =
            calls.iter().map(|callee| format!("mov r1, r6; call {callee}; add r7, r0;")).collect();
        format!(
            "{name}: mov r6, r1; mov r7, 1; {before} {calls} {after} {name}_out: mov r0, r7; exit;"
        )
    }
}

#[test]
fn a_chain_of_calls_at_linuxs_limits_runs() {
    let last_is_wide = [16, 16, 16, 16, 16, 16, 16, 400];
    for usage in Use::ALL {
        for widths in [&[LINUX_BYTES / LINUX_DEPTH; LINUX_DEPTH][..], &last_is_wide, &[256, 256]] {
            let function = |(level, &bytes)| {
                let next = (level + 1 < widths.len()).then(|| format!("f{}", level + 1));
                usage.function(&format!("f{level}"), bytes, next.as_slice())
            };
            let source: String = widths.iter().enumerate().map(function).collect();
            check_defaults(&assemble(&lines(&source)), widths.len() as u64);
        }
    }
}

/// Code with no frame that computes `count` different values twice, and leaves `r0` as it was. The opt
/// tier keeps them all in between.
fn computing_twice(count: usize) -> String {
    let step = |i| format!("mov r2, r8; mul r2, {}; xor r0, r2; mul r0, 3;", 77 + 2 * i);
    let pass: String = (0..count).map(step).collect();
    format!("ldxb r8, [r6]; mov r7, r0; mov r0, 0; {pass} {pass} add r0, r7;")
}

#[test]
fn values_that_only_the_optimiser_keeps_do_not_overflow_the_stack() {
    // The counts are on both sides of what fits. In a chain, each frame would fit by itself.
    let alone = (420..=520).step_by(20).map(|count| (1, count));
    for (depth, count) in alone.chain([(LINUX_DEPTH, 50), (LINUX_DEPTH, 100)]) {
        let function = |level| {
            let call = if level + 1 < depth { format!("call f{};", level + 1) } else { "".into() };
            format!("f{level}: mov r6, r1; {call} add r0, 1; {} exit;", computing_twice(count))
        };
        let source: String = (0..depth).map(function).collect();
        check_defaults(&assemble(&lines(&source)), depth as u64);
    }
}

#[test]
fn the_opt_tier_gives_way_only_where_that_helps() {
    let is_optimised = |source: &str, options: CompileOptions| {
        let program = load(&assemble(&lines(source)), Engine::Interp);
        let size = |tier| {
            let compiled = program.compile(&options.tier(tier), &MappedCode).unwrap();
            compiled.machine_code().unwrap().len()
        };
        size(Tier::Opt) != size(Tier::Fast)
    };
    let wide = format!("mov r6, r1; {} exit;", computing_twice(600));
    assert!(!is_optimised(&wide, CompileOptions::new()));
    assert!(is_optimised(&wide, CompileOptions::new().stack(16 << 10)));
    // Neither tier's frame fits.
    assert!(is_optimised(&wide, CompileOptions::new().stack(4 << 10)));
    let recursive = format!("f: mov r6, r1; {} call f; exit;", computing_twice(100));
    assert!(is_optimised(&recursive, CompileOptions::new()));
}

/// At each level, two callees take all the stack that is left and a third goes deeper.
#[test]
fn wide_callees_beside_a_deep_chain_run() {
    for usage in [Use::Printed, Use::Indexed, Use::IndexedPointers] {
        let mut source = String::new();
        for level in 0..LINUX_DEPTH - 1 {
            let callees = [format!("a{level}"), format!("f{}", level + 1), format!("b{level}")];
            source += &usage.function(&format!("f{level}"), 16, &callees);
            for wide in [&callees[0], &callees[2]] {
                source += &usage.function(wide, LINUX_BYTES - 16 * (level + 1), &[]);
            }
        }
        source += &usage.function(&format!("f{}", LINUX_DEPTH - 1), 16, &[]);
        check_defaults(&assemble(&lines(&source)), 3 * LINUX_DEPTH as u64 - 2);
    }
}

#[test]
fn many_wide_callees_side_by_side_run() {
    let callees: Vec<String> = (0..24).map(|i| format!("g{i}")).collect();
    let mut source = Use::Printed.function("f", 16, &callees);
    for (i, callee) in callees.iter().enumerate() {
        let usage = [Use::Printed, Use::Indexed, Use::IndexedPointers, Use::Filled][i % 4];
        source += &usage.function(callee, LINUX_BYTES - 16 - 16 * (i % 5), &[]);
    }
    check_defaults(&assemble(&lines(&source)), 25);
}

#[test]
fn functions_with_a_map_key_each_run_side_by_side_and_nested() {
    let map = "
        struct {
            __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u64);
            __uint(max_entries, 16);
        } m SEC(\".maps\");
        #define F(n, rest) static __attribute__((noinline)) u64 f##n(u32 k) { \\
            k += n; u64 *v = bpf_map_lookup_elem(&m, &k); return v ? *v + 1 + rest : 0; }\n";
    let siblings = "
        F(0, 0) F(1, 0) F(2, 0) F(3, 0) F(4, 0) F(5, 0) F(6, 0) F(7, 0)
        u64 entry(u8 *mem) {
            u32 k = mem[0];
            return f0(k) + f1(k) + f2(k) + f3(k) + f4(k) + f5(k) + f6(k) + f7(k);
        }";
    let nested = "
        F(0, 0) F(1, f0(k - 1)) F(2, f1(k - 2)) F(3, f2(k - 3)) F(4, f3(k - 4)) F(5, f4(k - 5))
        F(6, f5(k - 6)) F(7, f6(k - 7))
        u64 entry(u8 *mem) { return f7(mem[0]); }";
    for functions in [siblings, nested] {
        let image = compile_c(&format!("{map}{functions}"));
        check_defaults(&image, 8);
        let lowering = load(&image, Engine::Interp).lower(&CompileOptions::new()).unwrap();
        assert!(!lowering.needs_heap());
    }
}

#[test]
fn a_recursion_does_not_pay_for_the_frame_of_a_callee_at_each_level() {
    let source = format!(
        "mov r2, 30; call f; exit;
         f: mov r0, 0; jeq r2, 0, out; mov r6, r1; mov r7, r2; call wide;
         mov r1, r6; mov r2, r7; sub r2, 1; call f; add r0, 1; out: exit; {}",
        Use::Printed.function("wide", LINUX_BYTES, &[])
    );
    check_defaults(&assemble(&lines(&source)), 30);
}

#[test]
fn a_frame_is_512_zeroed_bytes_however_little_is_used() {
    // The callee reaches down from the top.
    let reach = |by| format!("mov r1, r10; call f; exit; f: ldxb r0, [r1-{by}]; add r0, 1; exit");
    check(&reach(512), Ok(1));
    check(&reach(513), Err(FaultKind::OutOfBounds));
    // An address in the part that nothing accesses keeps its owner, its distance and its alignment.
    let start = "stdw [r10-8], 5; mov r6, r10; add r6, -512;";
    check(&format!("{start} ldxdw r0, [r6+504]; exit"), Ok(5));
    check(&format!("{start} mov r0, r10; sub r0, r6; exit"), Ok(512));
    check(&format!("{start} mov r0, r6; and r0, 63; exit"), Ok(0));
    check("stdw [r10-8], 5; mov r1, r10; add r1, -8; and r1, -64; ldxdw r0, [r1+56]; exit", Ok(5));
    // So does one that goes through memory that keeps no offset.
    let through = "mov r1, 8; mov r2, 1; call gc_calloc; stxdw [r0], r6; mov r1, r0; call f; exit;
                   f: ldxdw r1, [r1]; ldxdw r0, [r1+504]; exit";
    check(&format!("{start} {through}"), Ok(5));
}

#[test]
fn of_two_owners_a_frame_is_the_nearer_to_its_own_unused_start() {
    // `r1` is 0, and is owned by the frame that was made just before.
    let callee = "f: stdw [r10-8], 5; and r1, 0; mov r2, r10; add r2, -512; add r1, r2;
                  ldxdw r0, [r1+504]; exit";
    check(&format!("mov r1, r10; call f; exit; {callee}"), Ok(5));
}

/// The reference to `a`'s frame is loop-invariant, so it may be a root while `b` has the slot.
#[test]
fn a_collection_does_not_look_into_a_frame_that_a_sibling_has_taken_over() {
    let source = "
        #define CALLED static __attribute__((noinline))
        CALLED u64 first(volatile u64 *words) { return *words + *gc_new(u64); }
        CALLED u64 a(u64 *other, u64 i) { u64 x[2] = { i }; return first(i & 1 ? x : other); }
        CALLED u64 b(u64 i) {
            volatile u64 y[6] = { -1, -1, -1, -1, -1, -1 };
            return y[i % 6] + *gc_new(u64);
        }
        u64 entry(u8 *mem) {
            u64 sum = 0, *other = gc_new(u64);
            for (u64 i = 0; i < 10 + mem[0]; i++)
                sum += a(other, i) + b(i);
            return sum;
        }";
    check_defaults(&compile_c(source), 1 + 3 + 5 + 7 + 9 - 10);
}

#[test]
fn a_fault_describes_the_whole_frame() {
    for (offset, position) in [(0, 512), (-520, -8)] {
        let source = format!("stdw [r10-8], 1; mov r1, r10; ldxdw r0, [r1{offset:+}]; exit");
        for (engine, program) in everywhere(&assemble(&lines(&source))) {
            let fault = call(&mut instantiate(&program, &Limits::new()), &mut []).unwrap_err();
            let (text, wanted) = (program.explain(&fault).to_string(), "of an object of 512 bytes");
            assert!(text.contains(&format!("at offset {position} {wanted}")), "{engine}: {text}");
        }
    }
}
