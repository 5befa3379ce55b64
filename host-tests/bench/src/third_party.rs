//! Other people's C, as Debian ships it. `programs/debian` has a small driver for each library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::tools::{self, in_parallel, in_repository, run};
use crate::workload::{Kind, OBJECT, Workload};

/// The instructions of eBPF from which a program counts as large.
const LARGE: usize = 3_000;

struct Driver {
    name: &'static str,
    input: &'static str,
    /// Whether no change of the compiler was chosen with an eye on it.
    is_unseen: bool,
}

const fn tuned_on(name: &'static str, input: &'static str) -> Driver {
    Driver { name, input, is_unseen: false }
}

const fn unseen(name: &'static str, input: &'static str) -> Driver {
    Driver { name, input, is_unseen: true }
}

const TEXT: &str = "/usr/share/common-licenses/GPL-3";

const DRIVERS: &[Driver] = &[
    tuned_on("deflate", TEXT),
    unseen("demangle", "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"),
    unseen("glyphs", "/usr/share/matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"),
    tuned_on("jpeg", "/usr/share/matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
    tuned_on("png", "/usr/share/matplotlib/mpl-data/sample_data/logo2.png"),
    unseen("regions", TEXT),
    unseen("tables", TEXT),
    tuned_on("trees", TEXT),
    tuned_on("words", TEXT),
    tuned_on("xxhash", TEXT),
    tuned_on("yescrypt", TEXT),
];

pub fn is_unseen(name: &str) -> bool {
    DRIVERS.iter().any(|driver| driver.name == name && driver.is_unseen)
}

/// Those whose names contain `only`, built by `stillpoint build`, which adds the C library.
fn programs(only: &str) -> Result<Vec<Workload>> {
    let wanted = Vec::from_iter(DRIVERS.iter().filter(|driver| driver.name.contains(only)));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let (stillpoint, clang) = (tools::stillpoint()?, clang_23());
    let gcc = gcc_sources()?;
    let folders = [gcc.join("include"), gcc, "/usr/src".into()];
    let searched = folders.iter().map(|folder| format!("-idirafter{}", folder.display()));
    let flags = Vec::from_iter(searched.chain(["-w".into()]));
    in_parallel(&wanted, |driver| {
        let source = in_repository(format!("host-tests/bench/programs/debian/{}.c", driver.name));
        let folder = tempfile::tempdir()?;
        let object = folder.path().join(OBJECT);
        let mut build = Command::new(&stillpoint);
        build.env("CLANG", &clang).arg("build").arg(&source).arg("-o").arg(&object);
        run(build.args(flags.iter().map(|flag| format!("--cflag={flag}"))))?;
        Ok(Workload {
            name: driver.name.into(),
            kind: Kind::ThirdParty,
            source,
            clang: clang.clone(),
            flags: flags.clone(),
            input: driver.input.into(),
            expected: OnceLock::new(),
            object: fs::read(object)?,
            folder,
        })
    })
}

/// The large programs whose names contain `only`, and the others.
pub fn by_size(only: &str) -> Result<(Vec<Workload>, Vec<Workload>)> {
    let (mut large, mut small) = (Vec::new(), Vec::new());
    for program in programs(only)? {
        if program.instructions()? >= LARGE { &mut large } else { &mut small }.push(program);
    }
    Ok((large, small))
}

/// No older clang compiles them all for eBPF. `scripts/install-clang-23` brings it.
fn clang_23() -> PathBuf {
    let installed = in_repository("target/clang-23/bin/clang-23");
    if installed.exists() { installed } else { "clang-23".into() }
}

/// The part of GCC's sources that has the demangler. It is kept, since the archive is slow to read.
fn gcc_sources() -> Result<PathBuf> {
    const ARCHIVE: &str = "/usr/src/gcc-12/gcc-12.2.0-dfsg.tar.xz";
    const TOP: &str = "gcc-12.2.0";
    let target = in_repository("host-tests/bench/target");
    let kept = target.join(TOP);
    if !kept.exists() {
        fs::create_dir_all(&target)?;
        let scratch = tempfile::tempdir_in(&target)?;
        let parts = ["include", "libiberty"].map(|part| Path::new(TOP).join(part));
        run(Command::new("tar").args(["xf", ARCHIVE]).args(parts).current_dir(&scratch))?;
        fs::rename(scratch.path().join(TOP), &kept).context("cannot keep GCC's sources")?;
    }
    Ok(kept)
}
