//! Shapes in eBPF assembly.

use super::{Shape, repeat, shape};

pub(super) const SHAPES: &[Shape] = &[
    shape("call_chain.s", 5000, call_chain),
    shape("loading_chain.s", 5000, loading_chain),
    shape("colliding_constants.s", 50_000, colliding_constants),
    shape("long_body.s", 2000, long_body),
    shape("one_block.s", 50_000, one_block),
    shape("wide_switch.s", 10_000, wide_switch),
    Shape { spills_widely: true, ..shape("nested_branches.s", 10_000, nested_branches) },
    shape("nested_loops.s", 5000, nested_loops),
    shape("loops_in_a_row.s", 5000, loops_in_a_row),
    shape("tangled_jumps.s", 10_000, tangled_jumps),
    shape("live_frame.s", 3000, live_frame),
    shape("distinct_checks.s", 10_000, distinct_checks),
    shape("many_callees.s", 20_000, many_callees),
    shape("indirect_calls.s", 3000, indirect_calls),
    shape("allocation_sites.s", 5000, allocation_sites),
    shape("merged_sites.s", 3000, merged_sites),
    shape("compared_sites.s", 3000, compared_sites),
    shape("data_sections.s", 5000, data_sections),
    shape("escaping_frames.s", 3000, escaping_frames),
];

/// Each function simplifies to two instructions, and has all the earlier ones inlined into it.
fn call_chain(n: usize) -> String {
    format!("call f{n}\nexit\nf0: mov r0, r1\nexit\n")
        + &repeat(n, |i| format!("f{}: add r1, 1;call f{i};add r0, 1;exit", i + 1))
}

fn loading_chain(n: usize) -> String {
    repeat(n, |i| {
        format!("f{i}: mov r6, r1;call f{};ldxb r1, [r6+{}];add r0, r1;exit", i + 1, i % 5)
    }) + &format!("f{n}: exit\n")
}

/// The hashes of the constants agree in their low 26 bits.
fn colliding_constants(n: usize) -> String {
    /// The multiplier of rustc-hash.
    const MULTIPLIER: u64 = 0xf135_7aea_2e62_a9c5;
    // Each of Newton's steps doubles the bits that are right.
    let step = |x: u64, _| x.wrapping_mul(2u64.wrapping_sub(MULTIPLIER.wrapping_mul(x)));
    let inverse = (0..6).fold(1, step);
    assert_eq!(stillpoint_mem::hash_of(&inverse), 1 << 26, "the hash is another");
    repeat(n, |i| format!("lddw r3, {};xor r0, r3;mul r0, r2", inverse.wrapping_mul(i as u64 + 1)))
        + "exit\n"
}

fn long_body(n: usize) -> String {
    let body = repeat(n, |_| "mov r1, r6;mov r2, r7;mov r3, 4096;call memset".into());
    format!("mov r6, r1\nmov r7, 0\nagain:\n{body}add r7, 1\njlt r7, 65000, again\nexit\n")
}

fn one_block(n: usize) -> String {
    repeat(n, |_| "ldxb r2, [r1+1];add r0, r2;mul r0, r0;stxb [r1], r0".into()) + "exit\n"
}

fn wide_switch(n: usize) -> String {
    "ldxw r2, [r1]\n".to_string()
        + &repeat(n, |i| format!("jeq r2, {}, c{i}", i * 7919 % 10_007))
        + &repeat(n, |i| format!("c{i}: mov r0, {i};exit"))
}

fn nested_branches(n: usize) -> String {
    repeat(n, |i| format!("ldxh r2, [r1+{}];jeq r2, {i}, e{i}", i % 999))
        + &repeat(n, |i| format!("e{}: stxh [r1+2], r2", n - 1 - i))
        + "exit\n"
}

fn nested_loops(n: usize) -> String {
    repeat(n, |i| format!("l{i}: add r0, 1"))
        + &repeat(n, |i| format!("ldxb r2, [r1];jgt r2, r0, l{}", n - 1 - i))
        + "exit\n"
}

fn loops_in_a_row(n: usize) -> String {
    let body = "mov r4, r1;add r4, r3;ldxb r4, [r4];add r0, r4;add r3, 1";
    repeat(n, |i| format!("mov r3, 0;l{i}: {body};jlt r3, r2, l{i}")) + "exit\n"
}

/// The flow is irreducible all over.
fn tangled_jumps(n: usize) -> String {
    repeat(n, |i| format!("l{i}: add r0, r2;xor r2, {i};jgt r0, r2, l{}", (i * 7919 + 13) % n))
        + "exit\n"
}

/// All the words of the frame are live across each branch, and one of them changes in it.
fn live_frame(n: usize) -> String {
    let word = |i: usize| 8 * (i % 64 + 1);
    repeat(64, |i| format!("ldxdw r3, [r1+{}];stxdw [r10-{}], r3", 8 * i, word(i)))
        + &repeat(n, |i| {
            format!(
                "ldxdw r3, [r10-{}];jgt r3, r2, +2;stxb [r1], r3;stxdw [r10-{}], r2",
                word(i),
                word(7 * i)
            )
        })
        + &repeat(64, |i| format!("ldxdw r3, [r10-{}];add r0, r3", word(i)))
        + "exit\n"
}

fn distinct_checks(n: usize) -> String {
    "ldxw r3, [r1]\nadd r1, r3\n".to_string()
        + &repeat(n, |i| format!("ldxb r2, [r1+{i}];add r0, r2;stxb [r1+{}], r0", i / 2))
        + "exit\n"
}

fn many_callees(n: usize) -> String {
    "entry: mov r6, r1\n".to_string()
        + &repeat(n, |i| format!("mov r1, r6;call f{i};add r7, r0"))
        + "mov r0, r7\nexit\n"
        + &repeat(n, |i| format!("f{i}: ldxb r0, [r1+{i}];jeq r0, 0, +1;stxb [r1], r0;exit"))
}

/// Each call may reach each function.
fn indirect_calls(n: usize) -> String {
    "entry: lddw r6, table\n".to_string()
        + &repeat(n, |i| format!("ldxdw r2, [r6+{}];mov r1, r0;callx r2", 8 * i))
        + "exit\n"
        + &repeat(n, |i| format!("f{i}: mov r0, r1;add r0, {i};exit"))
        + ".data\ntable:\n"
        + &repeat(n, |i| format!(".quad f{i}"))
}

const ALLOCATE: &str = "mov r1, 8;mov r2, 1;call gc_calloc";

fn allocation_sites(n: usize) -> String {
    repeat(n, |_| format!("{ALLOCATE};stxdw [r0], r6;mov r6, r0"))
        + &repeat(n, |_| "ldxdw r0, [r0]".into())
        + "exit\n"
}

/// After each branch the pointer may come from one more site.
fn merged_sites(n: usize) -> String {
    "mov r6, r1\nmov r7, r2\n".to_string()
        + &repeat(n, |i| format!("jeq r7, {i}, +4;{ALLOCATE};mov r6, r0;stxb [r6], r7"))
        + "mov r0, 0\nexit\n"
}

/// Each branch tests a pointer that may come from any of the sites, which meet in a balanced tree.
fn compared_sites(n: usize) -> String {
    let tree = repeat(n - 1, |i| {
        format!("t{i}: jset r2, {i}, +1;ja32 t{};ja32 t{}", 2 * i + 1, 2 * i + 2)
    });
    let up = |i: usize| format!("ja32 j{}", (i - 1) / 2);
    let sites = repeat(n, |i| format!("t{}: {ALLOCATE};{}", n - 1 + i, up(n - 1 + i)));
    let joins = repeat(n - 2, |i| format!("j{}: mov r3, 0;{}", i + 1, up(i + 1)));
    tree + &sites
        + &joins
        + "j0:\n"
        + &repeat(2 * n, |_| "jeq r0, 0, +0;jgt r0, 9, +0".into())
        + "mov r0, 7\nexit\n"
}

fn data_sections(n: usize) -> String {
    repeat(n, |i| format!("lddw r1, d{i};ldxdw r2, [r1];ldxb r2, [r2];add r0, r2"))
        + "exit\n"
        + &repeat(n, |i| format!(".section .data.{i};d{i}: .quad d{}", (i + 1) % n))
}

/// Each function links its frame to its caller's.
fn escaping_frames(n: usize) -> String {
    repeat(n, |i| format!("f{i}: stxdw [r10-8], r1;mov r1, r10;add r1, -8;call f{};exit", i + 1))
        + &format!("f{n}: ldxdw r1, [r1]\nldxb r0, [r1]\nexit\n")
}
