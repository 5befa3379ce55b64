//! Whole programs on every engine: the workloads, the cases, the shapes that clang emits, and what
//! the analysis makes of them.
//!
//! The slow combinations are sampled. `STILLPOINT_FULL=1` runs them all.

mod analysis;
mod cases;
mod pitfalls;
mod soundness;
mod workloads;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use stillpoint_bpf::{FaultKind, Image};
use stillpoint_tests::bpf::{Clang, Engine, assemble, call, instantiate, limits, load, read_elf};
use stillpoint_tests::repository;

/// The length of the memory that the C programs expect.
const MEMORY: usize = 1 << 20;

/// A C program and the result that it has natively.
struct Known {
    path: PathBuf,
    result: u64,
}

impl Known {
    /// Those that `expected.tsv` in `folder` lists under `kind`.
    fn all(folder: &str, kind: &str) -> Vec<Known> {
        let folder = repository().join("host-tests").join(folder);
        let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
        let rows = table.lines().filter(|row| row.starts_with(kind));
        let known: Vec<_> = rows
            .map(|row| {
                let (name, result) = row.split_once("\t0x").unwrap();
                Known { path: folder.join(name), result: u64::from_str_radix(result, 16).unwrap() }
            })
            .collect();
        assert_eq!(
            known.len(),
            fs::read_dir(folder.join(kind)).unwrap().count(),
            "one is unlisted"
        );
        known
    }

    /// Runs it once in a heap of 64 MiB, and gives how many collections that took.
    #[track_caller]
    fn check(&self, image: &Image, engine: Engine, stress: u32, how: &str) -> u64 {
        let limits = limits().heap(64 << 20).gc_stress(stress);
        let mut instance = instantiate(&load(image, engine), &limits);
        let result = call(&mut instance, &mut vec![0; MEMORY]).map_err(|fault| fault.kind());
        let name = self.path.display();
        assert_eq!(result, Ok(self.result), "{name} on {engine:?}, stress {stress} {how}");
        assert!(instance.verify_heap(), "{name} on {engine:?}");
        instance.stats().collections
    }
}

fn image_of(path: &Path) -> Image<'static> {
    read_elf(&Clang::default().file(path))
}

fn is_full() -> bool {
    env::var_os("STILLPOINT_FULL").is_some()
}

/// Every `step`th item, or all in a full run.
fn sample<T>(items: impl IntoIterator<Item = T>, step: usize) -> impl Iterator<Item = T> {
    items.into_iter().step_by(if is_full() { 1 } else { step })
}

/// Each installed clang, at each level of optimisation, for each processor.
fn compilers() -> Vec<Clang> {
    let mut installed: Vec<_> = Clang::VERSIONS.into_iter().filter_map(Clang::version).collect();
    if installed.is_empty() {
        installed.push(Clang::default());
    }
    let mut all = Vec::new();
    for clang in installed {
        // The matrix passes over what does not build, so a clang that builds nothing must fail here.
        clang.source("int entry(void) { return 0; }");
        for level in ["-O0", "-O1", "-O2", "-O3", "-Os"] {
            let cpus = ["-mcpu=v1", "-mcpu=v2", "-mcpu=v3", "-mcpu=v4"];
            all.extend(cpus.map(|cpu| clang.clone().with(&[level, cpu])));
        }
    }
    all
}

/// Runs a sample of the programs as each compiler builds them. The tiers take turns, unless the run
/// is full.
fn check_matrix(programs: &[Known], step: usize, stress: u32) {
    let (compilers, mut engines, mut built) = (compilers(), Engine::selected(), 0);
    engines.retain(|engine| is_full() || matches!(engine, Engine::Opt | Engine::Fast));
    let mut seen = HashSet::new();
    let pairs = programs.iter().flat_map(|known| compilers.iter().map(move |clang| (known, clang)));
    for (known, clang) in sample(pairs, step) {
        // clang 14 has no v4, and at -O0 a frame may outgrow 512 bytes.
        let Ok(object) = clang.try_file(&known.path) else { continue };
        let (image, turn) = (read_elf(&object), engines.iter().cycle().skip(built));
        built += 1;
        if seen.insert(object) {
            for &engine in sample(turn.take(engines.len()), Engine::ALL.len()) {
                known.check(&image, engine, stress, &format!("{clang:?}"));
            }
        }
    }
    assert!(2 * built >= programs.len() * compilers.len() / step, "only {built} were built");
}

/// Calls one instance of `source` once for each outcome, on every engine, while every allocation
/// and poll moves every object. The memory is 64 zeros.
#[track_caller]
fn check_calls(source: &str, outcomes: &[Result<u64, FaultKind>]) {
    let image = assemble(&source.replace(';', "\n"));
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits().gc_stress(1));
        for (number, expected) in outcomes.iter().enumerate() {
            let outcome = call(&mut instance, &mut [0; 64]).map_err(|fault| fault.kind());
            assert_eq!(outcome, *expected, "call {number} on {engine:?}");
            assert!(instance.verify_heap(), "call {number} on {engine:?}");
        }
    }
}

#[track_caller]
fn check(source: &str, result: u64) {
    check_calls(source, &[Ok(result)]);
}

/// Assembly that leaves in `register` a new object of four words, the first of which is `value`.
fn new(register: &str, value: u32) -> String {
    format!("mov r1, 32; mov r2, 1; call gc_calloc; mov {register}, r0; stdw [r0], {value}")
}

/// Assembly that moves every object. It overwrites `r0` to `r5`.
const COLLECT: &str = "mov r1, 8; mov r2, 1; call gc_calloc";
