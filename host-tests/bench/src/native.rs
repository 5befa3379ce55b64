//! The same C, compiled for this processor.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use stillpoint_codegen::Target;

use crate::job::Job;
use crate::measure::race;
use crate::tools::{CLANG, in_repository, run};
use crate::workload::{Kind, Workload};

const HARNESS: &str = "host-tests/workloads/native";

/// What Stillpoint's code is compared with: `-O2`, with the instructions that Stillpoint uses here.
///
/// clang turns a `cmov` into a branch where it guesses that to be faster, and on `heapsort` its guess
/// costs a third. So the program is also built without that pass, and the faster build is taken.
pub fn baseline(workload: &Workload, rounds: usize) -> Result<Job<'_>> {
    let target = Target::native();
    let features = [
        (target.bmi2, "-mbmi"),
        (target.bmi2, "-mbmi2"),
        (target.movbe, "-mmovbe"),
        (target.popcnt, "-mpopcnt"),
        (target.jcc_erratum, "-mbranches-within-32B-boundaries"),
    ];
    let mut flags = vec!["-O2", "-fno-vectorize", "-fno-slp-vectorize"];
    flags.extend(features.iter().filter(|feature| feature.0).map(|feature| feature.1));
    let usual = compile(workload, "usual", &flags)?;
    flags.extend(["-mllvm", "-x86-cmov-converter=false"]);
    let with_cmovs = compile(workload, "with-cmovs", &flags)?;
    if fs::read(&usual)? == fs::read(&with_cmovs)? {
        return link(workload, usual);
    }
    let [usual, with_cmovs] = [link(workload, usual)?, link(workload, with_cmovs)?];
    let calls = workload.calls();
    let times = race(rounds, &mut [usual.contestant(calls), with_cmovs.contestant(calls)])?;
    Ok(if times[0].value <= times[1].value { usual } else { with_cmovs })
}

/// The best that clang can do, with vectors.
pub fn vectorised(workload: &Workload) -> Result<Job<'_>> {
    link(workload, compile(workload, "vectorised", &["-O3", "-march=native"])?)
}

fn compile(workload: &Workload, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let object = workload.file(name).with_extension("o");
    let mut clang = Command::new(&workload.clang);
    // A clang from outside Debian would use headers of its own.
    clang.args(["--target=x86_64-linux-gnu", "--sysroot=/", "-c"]).args(flags);
    clang.args(&workload.flags).args(collector_flags(workload));
    run(clang.arg("-I").arg(in_repository(HARNESS)).arg(&workload.source).arg("-o").arg(&object))?;
    Ok(object)
}

fn link(workload: &Workload, object: PathBuf) -> Result<Job<'_>> {
    let (harness, binary) = (in_repository(HARNESS), object.with_extension(""));
    let mut clang = Command::new(CLANG);
    clang.args(["-O2", "-I"]).arg(&harness).arg(harness.join("main.c")).arg(object);
    clang.args(collector_flags(workload)).args(["-Wl,--as-needed,-znow", "-lgc", "-lm"]);
    run(clang.arg("-o").arg(&binary))?;
    Ok(Job::new(binary).with(&workload.input).giving(&workload.expected))
}

/// Boehm GC has its whole heap from the start, so it collects only when that is full.
fn collector_flags(workload: &Workload) -> Vec<String> {
    if workload.kind != Kind::Managed {
        return Vec::new();
    }
    let size = |which| format!("-DGC_{which}_HEAP_SIZE={}", workload.heap_bytes());
    vec!["-DUSE_BOEHM".into(), size("INITIAL"), size("MAXIMUM")]
}
