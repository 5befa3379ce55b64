//! What the differential fuzz target makes of its bytes.
//!
//! ```text
//! | language | options | seed of the types and globals | a tape, or eBPF instructions ...
//!   1 byte     1 byte    2 bytes
//! ```
//!
//! A [`Tape`] steers one of the generators, whose programs get far. Raw instructions reach what no
//! generator was written for.

use std::fmt;

use stillpoint_alloc::System;
use stillpoint_bpf::Image;
use stillpoint_codegen::Tier;

use crate::bpf::differential::{Comparison, compare_fuzzed};
use crate::bpf::{Engine, generate};
use crate::choices::Tape;
use crate::ir::{Case, generate_from};

/// Gives raw instructions one object of each kind: lent memory in `r1` or an XDP context, a map's
/// value in `r6`, a global in `r7`, and heap objects in `r8` and `r9`.
const BEFORE_RAW: &str = "
    entry: stxdw [r10-8], r1
    stxdw [r10-16], r2
    lddw r1, map
    mov r2, r10
    add r2, -24
    call 1
    mov r6, r0
    lddw r7, global
    mov r1, 8
    mov r2, 4
    call gc_calloc
    mov r8, r0
    mov r1, 1
    ldxdw r2, [r10-16]
    and r2, 127
    call gc_calloc
    mov r9, r0
    mov r0, 0
    ldxdw r1, [r10-8]
    ldxdw r2, [r10-16]
";
const AFTER_RAW: &str = "
    exit
    audit: lddw r1, global
    mov r2, 40
    call host_sum
    exit
    .map map, array, 4, 24, 2
    .data
    global: .quad 1, -1, 0x80000000, 0x100000000, 0x8000000000000000
";

/// A program, with all that chooses its inputs and its options.
pub enum Program {
    /// Assembly, and the seed for [`compare_fuzzed`].
    Bpf(String, u64),
    /// A module.
    Ir(Box<Case>),
}

impl Program {
    /// `None` if the input is too short, or has bytes that are no instruction.
    pub fn decode(input: &[u8]) -> Option<Program> {
        let (&[language, options, low, high], rest) = input.split_first_chunk()?;
        let seed = u16::from_le_bytes([low, high]).into();
        let source = match language % 4 {
            0 => return Some(Program::Ir(Box::new(generate_from(seed, Tape::new(rest))))),
            1 => generate::program_from(seed, Tape::new(rest)),
            raw => {
                let code = Image::from_bytecode(&rest[..rest.len() / 8 * 8], &System).ok()?;
                let section = if raw == 2 { ".text" } else { "xdp" };
                format!(".section {section}{BEFORE_RAW}{}{AFTER_RAW}", code.disassembly())
            }
        };
        Some(Program::Bpf(source, options.into()))
    }

    /// Compares results, faults and memory between the interpreter and both tiers. Gives whether
    /// that could be done, or the difference.
    ///
    /// # Safety
    /// Wrong code can do anything, so the process is one whose crash does no harm.
    pub unsafe fn compare(&self) -> Result<bool, String> {
        match self {
            Program::Bpf(source, seed) => {
                let opt = if seed >> 5 == 7 { Engine::OptWithoutAnalysis } else { Engine::Opt };
                match compare_fuzzed(source, *seed, &[opt, Engine::Fast]) {
                    Comparison::Different(engine, how) => Err(format!("{engine:?}: {how}")),
                    comparison => Ok(matches!(comparison, Comparison::Same(_))),
                }
            }
            Program::Ir(case) => {
                let expected = case.expected()?;
                for tier in [Tier::Opt, Tier::Fast] {
                    // SAFETY: a crash of this process does no harm, and `expected` is this case's.
                    unsafe { case.agrees(tier, &expected) }
                        .map_err(|how| format!("{tier:?}: {how}"))?;
                }
                Ok(true)
            }
        }
    }
}

/// As a file for `ebpf-campaign`, or as a file test.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Program::Bpf(source, seed) => write!(f, "# ebpf-campaign --seed {seed} FILE\n{source}"),
            Program::Ir(case) => case.fmt(f),
        }
    }
}

/// An input to start from: a random tape, or a few instructions that use the registers that are set.
pub fn first_input(seed: u64) -> Vec<u8> {
    const LINES: [&str; 14] = [
        "ldxdw r0, [r7+16]",
        "ldxb r3, [r1+4]",
        "ldxw r4, [r6+8]",
        "stxdw [r8+8], r9\nldxdw r9, [r8+8]",
        "stxw [r10-32], r0\nldxsh r3, [r10-31]",
        "and r3, 7\nmov r4, r9\nadd r4, r3\nstxb [r4], r2",
        "jgt r3, 23, +3\nmov r4, r6\nadd r4, r3\nldxb r0, [r4]",
        "lddw r4, 0x80000000\nxor r0, r4",
        "mov r3, 0\nadd r3, 1\nadd r0, r3\njslt32 r3, 9, -3",
        "mov r3, 3\nlock fetch add [r7], r3",
        "mul r0, 24\narsh32 r0, 3",
        "smod r0, 7\nbe32 r0",
        "stxdw [r7+8], r0",
        "mov r1, r8\ncall local +1\nexit\nldxdw r0, [r1]",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let mut input = vec![seed as u8 % 4, random.u8(..), random.u8(..), random.u8(..)];
    if input[0] < 2 {
        input.extend((0..4 * random.usize(2..24)).map(|_| random.u8(..)));
    } else {
        let lines = (0..random.usize(2..8)).map(|_| LINES[random.usize(..LINES.len())]);
        let source = lines.collect::<Vec<_>>().join("\n");
        input.extend(crate::bpf::assemble(&source).bytecode().flatten());
    }
    input
}
