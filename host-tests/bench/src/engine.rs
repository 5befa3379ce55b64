//! The ways in which an eBPF object is compiled and run.

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, Helpers, Image, Instance, Limits, Program, Target, Tier};

use crate::measure::timed;
use crate::tools::section;

/// The most memory that a program is called with, as in the native harness.
pub const MEMORY_BYTES: usize = 1 << 20;
const STACK_BYTES: usize = 8 << 20;
/// It is fixed so that counts repeat.
const BLINDING_SECRET: u64 = 0x9e37_79b9_7f4a_7c15;

/// Stillpoint with its defaults but for what the name says, or rbpf.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Engine {
    Default,
    Trusted,
    TrustedWithoutPolls,
    Unchecked,
    Hardened,
    WithoutTailMerging,
    WithScheduling,
    Fast,
    FastUnchecked,
    /// It checks no access.
    RbpfJit,
}

impl Engine {
    /// Stillpoint's options, unless it is the peer.
    pub fn options(self) -> Option<CompileOptions<'static>> {
        let default = CompileOptions::new().target(Target::native()).stack(STACK_BYTES);
        // SAFETY: the programs never fault, as the checked runs show.
        let unchecked = unsafe { default.unchecked() };
        Some(match self {
            Engine::Default => default,
            Engine::Trusted => default.trusted(),
            Engine::TrustedWithoutPolls => default.trusted().without_polls(),
            Engine::Unchecked => unchecked,
            Engine::Hardened => default.target(Target::native().hardened(BLINDING_SECRET)),
            Engine::WithoutTailMerging => default.without_tail_merging(),
            Engine::WithScheduling => default.with_scheduling(),
            Engine::Fast => default.tier(Tier::Fast),
            Engine::FastUnchecked => unchecked.tier(Tier::Fast),
            Engine::RbpfJit => return None,
        })
    }

    /// Goes from the bytes of an object to code that can be called, and frees that.
    pub fn load(self, object: &[u8]) -> Result<()> {
        match self.options() {
            Some(options) => compile(object, &options).map(drop),
            None => Ok(rbpf::EbpfVmRaw::new(Some(&bare_bytecode(object)?))?.jit_compile()?),
        }
    }

    /// Calls an object so many `times` on a copy of `input`. It gives the last result, and the time of
    /// the calls.
    pub fn run(self, object: &[u8], heap: usize, input: &[u8], times: usize) -> Result<(u64, f64)> {
        let Some(options) = self.options() else { return run_on_rbpf(object, input, times) };
        let program = compile(object, &options)?;
        let mut instance = Instance::new(&program, (), &limits().heap(heap))?;
        let (result, time) = with_memory(input, |memory| {
            timed(|| (0..times).try_fold(0, |_, _| instance.run(memory)))
        });
        Ok((result.map_err(|fault| anyhow!("{}", program.explain(&fault)))?, time))
    }
}

/// The validated and linked program, not yet compiled.
pub fn link(object: &[u8]) -> Result<Program<'static>> {
    Ok(Program::new(&Image::from_elf(object, &System)?, &Helpers::new(&System))?)
}

pub fn compile(object: &[u8], options: &CompileOptions<'_>) -> Result<Program<'static>> {
    Ok(link(object)?.compile(options, &MappedCode)?)
}

pub fn limits() -> Limits {
    // SAFETY: the benchmarks' thread has several times this much stack.
    unsafe { Limits::new().stack(STACK_BYTES) }
}

/// Calls `entry` with a copy of `input` that is aligned and mapped, as the native harness does.
pub fn with_memory<T>(input: &[u8], entry: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut buffer = vec![0u8; input.len() + 4096];
    let start = buffer.as_ptr().align_offset(4096);
    let memory = &mut buffer[start..][..input.len()];
    memory.copy_from_slice(input);
    entry(memory)
}

/// The instructions of an object that needs no linking, which rbpf does not do.
pub fn bare_bytecode(object: &[u8]) -> Result<Vec<u8>> {
    ensure!(section(object, ".rel.text").is_err(), "rbpf cannot load an object with relocations");
    section(object, ".text")
}

fn run_on_rbpf(object: &[u8], input: &[u8], times: usize) -> Result<(u64, f64)> {
    // This JIT leaves r2 unset, so the program starts with `r2 = input.len()`.
    let length = [0xb7, 0x02, 0, 0].into_iter().chain(u32::try_from(input.len())?.to_le_bytes());
    let bytecode: Vec<_> = length.chain(bare_bytecode(object)?).collect();
    with_memory(input, |memory| {
        let mut vm = rbpf::EbpfVmRaw::new(Some(&bytecode))?;
        vm.jit_compile()?;
        let memory = &raw mut *memory;
        // SAFETY: the programs stay inside their memory, as the checked runs show. rbpf wants that
        // borrowed for as long as the machine lives, but keeps nothing of it between calls.
        let call = |_, _| unsafe { vm.execute_program_jit(&mut *memory) };
        let (result, time) = timed(|| (0..times).try_fold(0, call));
        Ok((result?, time))
    })
}
