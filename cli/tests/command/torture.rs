//! GCC's torture tests that run, from Debian's gcc-12-source, as clang 23 compiles them.
//!
//! Each returns 0, or calls `abort`. It takes a sample, and with `STILLPOINT_FULL=1` all of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use stillpoint_tests::bpf::Clang;

use crate::support::*;

const SOURCES: &str = "/usr/src/gcc-12/gcc-12.2.0-dfsg.tar.xz";
const SUITE: &str = "gcc-12.2.0/gcc/testsuite/gcc.c-torture/execute";
const SAMPLE_STEP: usize = 13;
/// How many must pass, of all and of the sample.
const LEAST: [usize; 2] = [1380, 100];

/// Most of the tests are older than C99.
const FLAGS: [&str; 5] = [
    "-w",
    "-std=gnu89",
    "-Wno-int-conversion",
    "-Wno-incompatible-pointer-types",
    "-Wno-return-mismatch",
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    /// clang cannot compile it for eBPF.
    NotCompiled,
    /// It uses something that libc lacks, or that the loader refuses.
    Refused,
    /// It relies on GCC, and fails when this clang compiles it for the host too.
    FailsNatively,
    Wrong,
}

/// The folder of the tests, which is unpacked once.
fn suite() -> PathBuf {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("torture");
    if !kept.exists() {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Outcome::of(Command::new("tar").args(["xf", SOURCES, SUITE]).current_dir(&folder), "")
            .success();
        fs::rename(folder.path().join(SUITE), &kept).unwrap();
    }
    kept
}

/// [`FLAGS`], and those of the test's own `dg-options` that change what its C means.
fn flags_of(test: &Path) -> Vec<String> {
    let text = String::from_utf8_lossy(&fs::read(test).unwrap()).into_owned();
    let directives = text.lines().filter(|line| line.contains("{ dg-") && line.contains("options"));
    let own = directives.flat_map(|line| line.split([' ', '"'])).filter(|word| {
        word.starts_with("-std=")
            || ["-fwrapv", "-fno-strict-overflow", "-fno-strict-aliasing"].contains(word)
    });
    FLAGS.into_iter().chain(own).map(String::from).collect()
}

fn passes_natively(test: &Path, clang: &Clang, folder: &Folder) -> bool {
    let succeeds = |command: &mut Command| {
        Outcome::of(command.current_dir(folder.path("")), "").status == Some(0)
    };
    let flags = ["-O2", "-fPIE", "-c", "-o", "native.o"];
    succeeds(Command::new(clang.program()).args(flags).args(flags_of(test)).arg(test))
        && succeeds(Command::new("cc").args(["native.o", "-lm", "-o", "native"]))
        && succeeds(Command::new("timeout").args(["60", "./native"]))
}

/// The verdict, and what the command said if that is not `Passed`.
fn judge(test: &Path, clang: &Clang) -> (Verdict, String) {
    let folder = Folder::new();
    let mut build = folder.command("build -o p.a");
    build.arg(test).args(flags_of(test).iter().map(|flag| format!("--cflag={flag}")));
    let built = Outcome::of(build.env("CLANG", clang.program()), "");
    if built.stderr.contains("did not compile it") {
        return (Verdict::NotCompiled, String::new());
    }
    let outcomes = match built.status {
        Some(0) => {
            TIERS.map(|tier| folder.run(&format!("run p.a --timeout 600000 --tier {tier}"))).into()
        }
        _ => vec![built],
    };
    let Some(failure) = outcomes.iter().find(|outcome| outcome.stdout != "0x0\n") else {
        return (Verdict::Passed, String::new());
    };
    let all_say = |status, words: &str| {
        outcomes.iter().all(|it| it.status == Some(status) && it.stderr.contains(words))
    };
    let verdict = match () {
        _ if all_say(1, "unknown extern") || all_say(1, "not supported") => Verdict::Refused,
        // Only a result or a fault can be excused, and never a crash of the command.
        _ if matches!(failure.status, Some(0 | 3)) && !passes_natively(test, clang, &folder) => {
            Verdict::FailsNatively
        }
        _ => Verdict::Wrong,
    };
    (verdict, format!("{}{}", failure.stdout, failure.stderr))
}

#[test]
fn none_goes_wrong() {
    let Some(clang) = Clang::version(23).filter(|_| is_installed(SOURCES)) else { return };
    let is_full = env::var_os("STILLPOINT_FULL").is_some();
    let mut tests: Vec<_> =
        fs::read_dir(suite()).unwrap().map(|file| file.unwrap().path()).collect();
    tests.retain(|path| path.extension().is_some_and(|it| it == "c"));
    tests.sort();

    let queue = Mutex::new(tests.iter().step_by(if is_full { 1 } else { SAMPLE_STEP }));
    let (next, counts) = (|| queue.lock().unwrap().next(), Mutex::new(BTreeMap::new()));
    let work = || {
        while let Some(test) = next() {
            let name = test.file_stem().unwrap().to_str().unwrap();
            let (verdict, said) = judge(test, &clang);
            if !said.is_empty() {
                println!("{name}: {verdict:?}: {}", said.trim_end());
            }
            *counts.lock().unwrap().entry(verdict).or_insert(0) += 1;
        }
    };
    let workers = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));

    let counts = counts.into_inner().unwrap();
    println!("{counts:?}");
    assert_eq!(counts.get(&Verdict::Wrong), None);
    assert!(counts[&Verdict::Passed] >= LEAST[usize::from(!is_full)]);
}
