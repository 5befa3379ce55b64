//! Running other programs: the peers' tools, and the repository's own.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::table::Table;

pub const CLANG: &str = "clang-19";

/// A path from the root of the repository.
pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A path among what the main workspace builds.
pub fn in_target(path: &str) -> PathBuf {
    in_repository(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join(path)
}

/// The output of `command`, whether it succeeds or not.
fn output_of(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    command.output().with_context(|| format!("cannot run {program} (`make bench` installs it)"))
}

/// The output of `command`, which must succeed.
pub fn run(command: &mut Command) -> Result<Output> {
    let output = output_of(command)?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} has failed, with {}:\n{messages}", output.status);
    Ok(output)
}

/// The table that `command` prints. The command may fail for a figure in it, which is still true.
pub fn table_from(command: &mut Command) -> Result<Table> {
    let output = output_of(command)?;
    let messages = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        eprintln!("{command:?} has failed, with {}:\n{messages}", output.status);
    }
    let table = Table::parse(str::from_utf8(&output.stdout)?);
    table.with_context(|| format!("{command:?} printed no table"))
}

/// A command that runs in the root of the repository.
pub fn in_root(program: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).current_dir(in_repository(""));
    command
}

/// The optimised `lox` or `packet-cost`. They are built together, so that the libraries are built once.
pub fn optimised(name: &str) -> Result<PathBuf> {
    let mut cargo = in_root("cargo", &["build", "--release"]);
    cargo.args(["-p", "stillpoint-lox", "--bin", "lox"]);
    run(cargo.args(["-p", "stillpoint-tests", "--bin", "packet-cost"]))?;
    Ok(in_target("release").join(name))
}

/// The command `stillpoint`, to build programs with. That needs neither speed nor its kernel.
pub fn stillpoint() -> Result<PathBuf> {
    let mut cargo = in_root("cargo", &["build", "-p", "stillpoint", "--no-default-features"]);
    run(cargo.args(["--config", "profile.dev.opt-level=0"]))?;
    Ok(in_target("debug/stillpoint"))
}

/// `work` on each item, with a thread for each core. It is for what is not timed.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().expect("taking an item does not panic").next();
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while let Some((item, result)) = next() {
                    *result = Some(work(item));
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}

/// The contents of the section `name` of an ELF file.
pub fn section(elf: &[u8], name: &str) -> Result<Vec<u8>> {
    let file = object::File::parse(elf)?;
    Ok(file.section_by_name(name).with_context(|| format!("no {name} section"))?.data()?.to_vec())
}
