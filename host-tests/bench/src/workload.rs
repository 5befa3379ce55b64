//! The programs in C that are measured.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use stillpoint_bpf::{CompileOptions, Instance, Program};
use tempfile::TempDir;

use crate::engine::{self, Engine, MEMORY_BYTES};
use crate::job::{Job, hexadecimal};
use crate::measure::timed;
use crate::tools::{CLANG, in_repository, run};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It works in the memory that it is given.
    Plain,
    /// It allocates and never frees, so natively it runs on Boehm GC.
    Managed,
    /// It is somebody else's library, which natively uses `malloc` and `free`.
    ThirdParty,
}

pub struct Workload {
    pub name: String,
    pub kind: Kind,
    pub source: PathBuf,
    /// What compiles the source, both for eBPF and natively, and the flags that it needs for both.
    pub clang: PathBuf,
    pub flags: Vec<String>,
    /// The file whose start it is called with.
    pub input: PathBuf,
    pub expected: OnceLock<u64>,
    /// The eBPF object, which every engine is given.
    pub object: Vec<u8>,
    /// It has what is built, and the object as [`OBJECT`].
    pub folder: TempDir,
}

pub const OBJECT: &str = "program.a";

/// The workloads whose names contain `only`, from this `folder` of `host-tests/workloads`, or from
/// all if it is empty.
pub fn workloads(folder: &str, only: &str) -> Result<Vec<Workload>> {
    let root = in_repository("host-tests/workloads");
    let list = fs::read_to_string(root.join("expected.tsv"))?;
    let wanted = list.lines().filter_map(|line| {
        let (path, expected) = line.split_once('\t')?;
        let (parent, name) = path.strip_suffix(".c")?.split_once('/')?;
        let is_wanted = (folder.is_empty() || parent == folder) && name.contains(only);
        is_wanted.then(|| (root.join(path), name, expected))
    });
    let build = |(source, name, expected)| {
        let is_managed = fs::read_to_string(&source)?.contains("gc_new");
        Workload::new(name, source, hexadecimal(expected)?, is_managed)
    };
    wanted.map(build).collect()
}

/// The workloads of one kind, from any folder.
pub fn of_kind(kind: Kind, only: &str) -> Result<Vec<Workload>> {
    let mut all = workloads("", only)?;
    all.retain(|workload| workload.kind == kind);
    Ok(all)
}

/// Compiles a file that needs no C library for eBPF.
pub fn compile_for_ebpf(source: &Path, object: &Path) -> Result<()> {
    let mut clang = Command::new(CLANG);
    clang.args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-fno-builtin", "-c", "-I"]);
    run(clang.arg(in_repository("bpf/include")).arg(source).arg("-o").arg(object)).map(drop)
}

impl Workload {
    /// One of the project's own, which is called with zeroed memory.
    pub fn new(name: &str, source: PathBuf, expected: u64, is_managed: bool) -> Result<Workload> {
        let folder = tempfile::tempdir()?;
        let object = folder.path().join(OBJECT);
        compile_for_ebpf(&source, &object)?;
        Ok(Workload {
            name: name.into(),
            kind: if is_managed { Kind::Managed } else { Kind::Plain },
            source,
            clang: CLANG.into(),
            flags: Vec::new(),
            input: "/dev/zero".into(),
            expected: expected.into(),
            object: fs::read(object)?,
            folder,
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn object_file(&self) -> PathBuf {
        self.file(OBJECT)
    }

    /// The calls in one timing. One of a third-party program takes only milliseconds.
    pub fn calls(&self) -> usize {
        if self.kind == Kind::ThirdParty { 10 } else { 1 }
    }

    /// The limit of the collector's heap. Where the peer is `malloc`, it is the default.
    pub fn heap_bytes(&self) -> usize {
        if self.kind == Kind::Managed { 16 << 20 } else { 256 << 20 }
    }

    /// The instructions of eBPF that its entry reaches.
    pub fn instructions(&self) -> Result<usize> {
        Ok(engine::link(&self.object)?.instructions())
    }

    pub fn suits_rbpf(&self) -> bool {
        self.kind == Kind::Plain && engine::bare_bytecode(&self.object).is_ok()
    }

    /// The job that runs it on `engine`.
    pub fn running(&self, engine: Engine) -> Result<Job<'_>> {
        let job = Job::task("Run")?.with_choice(engine).with(self.object_file());
        Ok(job.with(self.heap_bytes().to_string()).with(&self.input).giving(&self.expected))
    }

    pub fn compile(&self, options: &CompileOptions<'_>) -> Result<Program<'static>> {
        engine::compile(&self.object, options)
            .with_context(|| format!("cannot compile {}", self.name))
    }

    /// Runs `program` in this process, with default limits, `input` as the first byte of the memory,
    /// and a `clock` for the collector. It gives the instance and the time.
    pub fn run_with(
        &self,
        program: &Program<'static>,
        input: u8,
        clock: fn() -> u64,
    ) -> Result<(Instance<'static>, f64)> {
        let mut instance = Instance::new(program, (), &engine::limits().clock(clock))?;
        let (result, time) = engine::with_memory(&vec![0; MEMORY_BYTES], |memory| {
            memory[0] = input;
            timed(|| instance.run(memory))
        });
        let result =
            result.map_err(|fault| anyhow!("{}: {}", self.name, program.explain(&fault)))?;
        let expected = *self.expected.get_or_init(|| result);
        ensure!(result == expected, "{} gave {result:#x}, and not {expected:#x}", self.name);
        Ok((instance, time))
    }
}
