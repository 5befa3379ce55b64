//! Each instruction against Rust's own operators, and the faults that other eBPF JITs shipped.

use stillpoint_alloc::System;
use stillpoint_bpf::Image;
use stillpoint_tests::bpf::{Engine, assemble, call, instantiate, limits, load};

use crate::{check, check_image, lines, refusal};

const EDGES: [i64; 15] = [
    0,
    1,
    -1,
    2,
    7,
    31,
    32,
    66,
    -128,
    0x7fff_ffff,
    -0x8000_0000,
    0x8000_0000,
    0x7_0000_0000,
    i64::MIN,
    0x1234_5678_9abc_def1,
];

/// The meanings of the operations at one width.
macro_rules! model {
    ($name:ident, $unsigned:ty, $signed:ty) => {
        fn $name(op: &str, a: u64, b: u64) -> u64 {
            let (a, b, sa, sb) = (a as $unsigned, b as $unsigned, a as $signed, b as $signed);
            let result: $unsigned = match op {
                "mov" => b,
                "add" => a.wrapping_add(b),
                "sub" => a.wrapping_sub(b),
                "mul" => a.wrapping_mul(b),
                "div" | "sdiv" if b == 0 => 0,
                "mod" | "smod" if b == 0 => a,
                "div" => a / b,
                "mod" => a % b,
                "sdiv" => sa.wrapping_div(sb) as _,
                "smod" => sa.wrapping_rem(sb) as _,
                "and" => a & b,
                "or" => a | b,
                "xor" => a ^ b,
                "lsh" => a.wrapping_shl(b as _),
                "rsh" => a.wrapping_shr(b as _),
                "arsh" => sa.wrapping_shr(b as _) as _,
                "jeq" => (a == b).into(),
                "jne" => (a != b).into(),
                "jset" => (a & b != 0).into(),
                "jgt" => (a > b).into(),
                "jge" => (a >= b).into(),
                "jlt" => (a < b).into(),
                "jle" => (a <= b).into(),
                "jsgt" => (sa > sb).into(),
                "jsge" => (sa >= sb).into(),
                "jslt" => (sa < sb).into(),
                "jsle" => (sa <= sb).into(),
                _ => panic!("{op} has no model"),
            };
            result as _
        }
    };
}

model!(wide, u64, i64);
model!(narrow, u32, i32);

/// Runs `source` with each pair of edges in the first two words of memory, and compares the words
/// after them with `expected`.
fn for_all_edges(source: &str, expected: impl Fn(u64, u64) -> Vec<u64>) {
    let image = assemble(&lines(source));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        for (a, b) in EDGES.iter().flat_map(|&a| EDGES.map(|b| (a as u64, b as u64))) {
            let expected = expected(a, b);
            let mut memory = vec![[0; 8]; 2 + expected.len()];
            memory[..2].copy_from_slice(&[a, b].map(u64::to_le_bytes));
            call(&mut instance, memory.as_flattened_mut()).unwrap();
            let found: Vec<_> = memory[2..].iter().copied().map(u64::from_le_bytes).collect();
            assert_eq!(found, expected, "{engine:?} with {a:#x} and {b:#x}: {source}");
        }
    }
}

#[test]
fn arithmetic_and_branches_match_the_model() {
    let ops = "mov add sub mul div mod sdiv smod and or xor lsh rsh arsh \
               jeq jne jset jgt jge jlt jle jsgt jsge jslt jsle";
    let immediates: Vec<_> = EDGES.iter().filter_map(|&edge| i32::try_from(edge).ok()).collect();
    for op in ops.split(' ') {
        for (width, model) in [("", wide as fn(&str, u64, u64) -> u64), ("32", narrow)] {
            let mut source = String::from("ldxdw r6, [r1]; ldxdw r7, [r1+8];");
            let operands = immediates.iter().map(i32::to_string).chain(["r7".into()]);
            for (offset, operand) in (16..).step_by(8).zip(operands) {
                source += &match op.starts_with('j') {
                    true => format!("mov r0, 1; {op}{width} r6, {operand}, +1; mov r0, 0;"),
                    false => format!("mov r0, r6; {op}{width} r0, {operand};"),
                };
                source += &format!("stxdw [r1+{offset}], r0;");
            }
            let operands = |b| immediates.iter().map(|&imm| imm as u64).chain([b]);
            for_all_edges(&(source + "exit"), |a, b| {
                operands(b).map(|b| model(op, a, b)).collect()
            });
        }
    }
}

#[test]
fn extensions_swaps_and_accesses_match_the_model() {
    type Model = fn(u64) -> u64;
    let rows: &[(&str, Model)] = &[
        ("neg r0", u64::wrapping_neg),
        ("neg32 r0", |a| (a as u32).wrapping_neg().into()),
        ("le16 r0", |a| a & 0xffff),
        ("le32 r0", |a| a & 0xffff_ffff),
        ("le64 r0", |a| a),
        ("be16 r0", |a| (a as u16).swap_bytes().into()),
        ("bswap32 r0", |a| (a as u32).swap_bytes().into()),
        ("be64 r0", u64::swap_bytes),
        ("movsx832 r0, r0", |a| (a as i8 as u32).into()),
        ("movsx1632 r0, r0", |a| (a as i16 as u32).into()),
        ("movsx864 r0, r0", |a| a as i8 as u64),
        ("movsx1664 r0, r0", |a| a as i16 as u64),
        ("movsx3264 r0, r0", |a| a as i32 as u64),
        ("ldxb r0, [r1+7]", |a| a >> 56),
        ("ldxh r0, [r1+1]", |a| a >> 8 & 0xffff),
        ("ldxw r0, [r1+3]", |a| a >> 24 & 0xffff_ffff),
        ("ldxsb r0, [r1]", |a| a as i8 as u64),
        ("ldxsh r0, [r1]", |a| a as i16 as u64),
        ("ldxsw r0, [r1+4]", |a| (a as i64 >> 32) as u64),
        ("stdw [r10-8], -2; stxh [r10-7], r0; ldxdw r0, [r10-8]", |a| {
            !0xff_ff01 | (a & 0xffff) << 8
        }),
        ("stxdw [r10-8], r0; stw [r10-8], -1; ldxdw r0, [r10-8]", |a| a | 0xffff_ffff),
    ];
    let row = |(offset, (text, _)): (u32, &(&str, Model))| {
        format!("ldxdw r0, [r1]; {text}; stxdw [r1+{offset}], r0;")
    };
    let source: String = (16..).step_by(8).zip(rows).map(row).collect();
    for_all_edges(&(source + "exit"), |a, _| rows.iter().map(|(_, model)| model(a)).collect());
}

#[test]
fn atomics_match_the_model() {
    let with = |atomic: &str| {
        format!(
            "ldxdw r2, [r1]; stxdw [r1+16], r2; ldxdw r2, [r1+8]; mov r0, -1; lock {atomic} [r1+16], r2;
             stxdw [r1+24], r2; stxdw [r1+32], r0; exit"
        )
    };
    for (width, mask) in [("", u64::MAX), ("32", 0xffff_ffff)] {
        let merge = |old: u64, new: u64| old & !mask | new & mask;
        for op in ["add", "and", "or", "xor"] {
            let new = |a, b| merge(a, wide(op, a, b));
            for_all_edges(&with(&format!("{op}{width}")), |a, b| vec![new(a, b), b, u64::MAX]);
            for_all_edges(&with(&format!("fetch {op}{width}")), |a, b| {
                vec![new(a, b), a & mask, u64::MAX]
            });
        }
        for_all_edges(&with(&format!("xchg{width}")), |a, b| vec![merge(a, b), a & mask, u64::MAX]);
        for_all_edges(&with(&format!("cmpxchg{width}")), |a, b| {
            vec![if a & mask == mask { merge(a, b) } else { a }, b, a & mask]
        });
    }
}

#[test]
fn a_32_bit_result_is_not_sign_extended() {
    check("mov32 r0, 0; add32 r0, -2; exit", Ok(0xffff_fffe));
}

#[test]
fn a_32_bit_divisor_is_tested_as_32_bits() {
    check("lddw r0, 0x500000009; lddw r2, 0x700000000; mod32 r0, r2; exit", Ok(9));
}

#[test]
fn a_shift_count_is_masked() {
    check("mov r0, -64; mov r2, 66; arsh r0, r2; exit", Ok(-16i64 as u64));
}

/// Every register holds a number that the compiler cannot know, and all of them are summed.
#[test]
fn a_shift_or_a_division_spares_every_other_register() {
    let start: String = (1..10).map(|r| format!("mov r{r}, r0; add r{r}, {};", r + 1)).collect();
    let sum: String = (1..10).map(|r| format!("mul r0, 3; add r0, r{r};")).collect();
    for op in ["lsh", "div", "smod"] {
        for (dst, src) in (0..10).flat_map(|dst| [(dst, (dst + 3) % 10), (dst, dst)]) {
            let mut values: [u64; 10] = std::array::from_fn(|r| r as u64 + u64::from(r != 0));
            values[dst] = wide(op, values[dst], values[src]);
            let expected = values.into_iter().reduce(|sum, value| 3 * sum + value).unwrap();
            check(&format!("ldxb r0, [r1]; {start} {op} r{dst}, r{src}; {sum} exit"), Ok(expected));
        }
    }
}

#[test]
fn a_callee_has_a_frame_of_its_own() {
    check("stdw [r10-8], 5; call f; ldxdw r0, [r10-8]; exit; f: stdw [r10-8], 6; exit", Ok(5));
}

/// With this many live pointers and bytes, some are in r12, r13 and the registers that need REX.
#[test]
fn every_register_is_a_base_and_holds_a_byte() {
    let each = |text: &dyn Fn(u32) -> String| (2..10).map(text).collect::<String>();
    let bases = each(&|r| format!("ldxb r{r}, [r1+{r}]; add r{r}, r1; add r{r}, {};", 16 + r))
        + &each(&|r| format!("stb [r{r}], {r};"))
        + &each(&|r| format!("ldxb r{r}, [r{r}];"))
        + &each(&|r| format!("stxb [r1+{}], r{r};", 38 + r));
    check(&(bases + "ldxdw r0, [r1+40]; exit"), Ok(0x0908_0706_0504_0302));
}

#[test]
fn branches_reach_across_the_8_bit_edge() {
    for stores in 10..48 {
        let filler: String = (0..stores).map(|i| format!("stxb [r1+{}], r0;", 48 - i)).collect();
        let source =
            format!("ldxb r3, [r1]; top: add r0, 1; jeq r0, 2, over; {filler} over: add r3, 1;");
        check(&(source + "jlt r3, 2, top; ldxb r0, [r1+48]; exit"), Ok(1));
    }
}

#[test]
fn callx_takes_its_register_from_either_field() {
    let call_helper_5 = |callx| [[0xb7, 3, 0, 0, 5, 0, 0, 0], callx, [0x95, 0, 0, 0, 0, 0, 0, 0]];
    for callx in [[0x8d, 3, 0, 0, 0, 0, 0, 0], [0x8d, 0, 0, 0, 3, 0, 0, 0]] {
        check_image(
            &Image::from_bytecode(call_helper_5(callx).as_flattened(), &System).unwrap(),
            Ok(1),
        );
    }
    let both = call_helper_5([0x8d, 3, 0, 0, 3, 0, 0, 0]);
    assert!(refusal(Image::from_bytecode(both.as_flattened(), &System)).contains("imm field"));
}

#[test]
fn invalid_bytecode_is_refused_with_its_place() {
    const EXIT: &str = "9500000000000000";
    for (code, message) in [
        ("", "damaged input: there are no instructions"),
        ("95000000", "damaged input: the code is not a whole number of 8-byte slots"),
        ("ff00000000000000", "instruction 0: no instruction has this opcode"),
        ("b70b000000000000", "instruction 0: no such register"),
        ("b70a000000000000", "instruction 0: it writes r10"),
        ("dba1000001000000", "instruction 0: it writes r10"),
        ("2000000000000000", "instruction 0: a legacy packet load"),
        ("1810000000000000", "instruction 0: it holds a loader's own number"),
        ("1800000000000000", "instruction 0: the second slot of `lddw` is missing"),
        ("0500010000000000", "instruction 0: it jumps out of its function"),
        ("0500feff00000000", "instruction 0: it jumps out of its function"),
        (
            "050001000000000018000000000000000000000000000000",
            "instruction 0: it jumps into the middle",
        ),
        ("8510000007000000", "instruction 0: it calls outside the program"),
        ("8510000000000000", "instruction 0: the function runs past its end"),
        ("b7000000000000008500000004000000", "instruction 1: unknown helper 4 (bpf_probe_read)"),
    ] {
        let bytes =
            hex::decode(if code.len() < 16 { code.into() } else { format!("{code}{EXIT}") });
        let refusal = refusal(Image::from_bytecode(&bytes.unwrap(), &System));
        assert!(refusal.starts_with(message), "{code}: {refusal}");
    }
}
