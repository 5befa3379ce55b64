//! The C workloads, and each engine that runs them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use stillpoint_alloc::{MappedCode, System};
use stillpoint_bpf::{CompileOptions, Helpers, Image, Instance, Limits, Program, Target};
use tempfile::TempDir;

use crate::measure::{Contestant, cpu_ns, timed};
use crate::tools::{CLANG, in_repository, run, section};

const MEMORY_BYTES: usize = 1 << 20;

pub struct Workload {
    pub name: String,
    source: PathBuf,
    is_managed: bool,
    expected: u64,
    /// The eBPF object, which every eBPF engine is given.
    elf: Vec<u8>,
    folder: TempDir,
}

/// The workloads in the folder `kind` whose names contain `only`.
pub fn workloads(kind: &str, only: &str) -> Result<Vec<Workload>> {
    let root = in_repository("host-tests/workloads");
    let list = fs::read_to_string(root.join("expected.tsv"))?;
    let wanted = list.lines().filter_map(|line| {
        let (path, expected) = line.split_once('\t')?;
        let name = path.strip_prefix(kind)?.strip_prefix('/')?.strip_suffix(".c")?;
        name.contains(only).then_some((path, name, expected))
    });
    wanted
        .map(|(path, name, expected)| {
            Workload::new(name, root.join(path), hexadecimal(expected)?, kind != "plain")
        })
        .collect()
}

fn hexadecimal(text: &str) -> Result<u64> {
    Ok(u64::from_str_radix(text.trim().trim_start_matches("0x"), 16)?)
}

/// Calls `entry` with zeroed memory that is aligned and mapped, as the native harness does.
fn with_memory<T>(entry: impl FnOnce(&mut [u8]) -> T) -> (T, f64) {
    let mut buffer = vec![1; MEMORY_BYTES + 4096];
    buffer.fill(std::hint::black_box(0));
    let start = buffer.as_ptr().align_offset(4096);
    timed(|| entry(&mut buffer[start..][..MEMORY_BYTES]))
}

impl Workload {
    pub fn new(name: &str, source: PathBuf, expected: u64, is_managed: bool) -> Result<Workload> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("stillpoint.h"), stillpoint_bpf::HEADER)?;
        let flags = ["-target", "bpf", "-mcpu=v3", "-O2", "-fno-builtin", "-c", "-o", "-", "-I"];
        let elf = run(Command::new(CLANG).args(flags).arg(folder.path()).arg(&source))?.stdout;
        Ok(Workload { name: name.into(), source, is_managed, expected, elf, folder })
    }

    fn check(&self, engine: &str, result: u64) -> Result<()> {
        ensure!(
            result == self.expected,
            "{} gave {result:#x} on {engine}, not {:#x}",
            self.name,
            self.expected
        );
        Ok(())
    }

    /// The same C compiled for the host, on Boehm GC unless it is a plain workload.
    pub fn native(&self) -> Result<Contestant<'_>> {
        let (harness, binary) =
            (in_repository("host-tests/workloads/native"), self.folder.path().join("native"));
        let mut clang = Command::new(CLANG);
        clang.args(["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-o"]).arg(&binary);
        clang.args(Target::native().jcc_erratum.then_some("-mbranches-within-32B-boundaries"));
        clang.arg("-I").arg(&harness).arg(harness.join("main.c")).arg(&self.source);
        run(clang.args(if self.is_managed { &["-DUSE_BOEHM", "-lgc"][..] } else { &[] }))?;
        Ok(Box::new(move || {
            let output = run(Command::new(&binary).env("GC_MARKERS", "1"))?;
            self.check("clang", hexadecimal(str::from_utf8(&output.stdout)?)?)?;
            let time = str::from_utf8(&output.stderr)?.trim().rsplit_once("run_ns=");
            Ok(time.context("the harness printed no time")?.1.parse()?)
        }))
    }

    /// The validated and linked program, not yet compiled.
    pub fn load(&self) -> Result<Program<'static>> {
        Ok(Program::new(&Image::from_elf(&self.elf, &System)?, &Helpers::new(&System))?)
    }

    pub fn compile(&self, options: &CompileOptions<'_>) -> Result<Program<'static>> {
        self.load()?
            .compile(options, &MappedCode)
            .with_context(|| format!("cannot compile {}", self.name))
    }

    /// Runs `program` in a new instance, and gives that with the time.
    pub fn run(&self, program: &Program<'static>) -> Result<(Instance<'static>, f64)> {
        self.run_with(program, 0, cpu_ns)
    }

    /// The same with `input` as the first byte of the memory, and a `clock` for the collector.
    pub fn run_with(
        &self,
        program: &Program<'static>,
        input: u8,
        clock: fn() -> u64,
    ) -> Result<(Instance<'static>, f64)> {
        // SAFETY: the benchmarks' thread has several times this much stack.
        let limits = unsafe { Limits::new().clock(clock).stack(8 << 20) };
        let mut instance = Instance::new(program, (), &limits)?;
        let (result, time) = with_memory(|memory| {
            memory[0] = input;
            instance.run(memory)
        });
        let result =
            result.map_err(|fault| anyhow!("{}: {}", self.name, program.explain(&fault)))?;
        self.check("Stillpoint", result)?;
        Ok((instance, time))
    }

    /// Compiles anew for each round. Where code lies can change its time by a third, and this way no
    /// contestant keeps a good or a bad place.
    pub fn stillpoint(&self, options: CompileOptions<'static>) -> Contestant<'_> {
        Box::new(move || Ok(self.run(&self.compile(&options)?)?.1))
    }

    /// The instructions of a workload that is one function.
    pub fn bytecode(&self) -> Result<Vec<u8>> {
        section(&self.elf, ".text")
    }

    pub fn rbpf_jit(&self) -> Result<Contestant<'_>> {
        // This JIT leaves r2 unset, so the program starts with `r2 = MEMORY_BYTES`.
        let length = [0xb7, 0x02, 0, 0].into_iter().chain((MEMORY_BYTES as u32).to_le_bytes());
        let bytecode: Vec<_> = length.chain(self.bytecode()?).collect();
        Ok(Box::new(move || {
            let (result, time) = with_memory(|memory| {
                let mut vm = rbpf::EbpfVmRaw::new(Some(&bytecode))?;
                vm.jit_compile()?;
                // SAFETY: the workloads stay inside their memory, as the checked runs show.
                let (result, time) = timed(|| unsafe { vm.execute_program_jit(memory) });
                anyhow::Ok((result?, time))
            })
            .0?;
            self.check("rbpf's JIT", result).map(|()| time)
        }))
    }
}
