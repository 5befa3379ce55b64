//! Running the peers' command-line tools.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

pub const CLANG: &str = "clang-19";

/// A path from the root of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The output of `command`, which must succeed.
pub fn run(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    let advice = "the benchmarks need Debian's clang-19, llvm-19 and libgc-dev";
    let output = command.output().with_context(|| format!("cannot run {program} ({advice})"))?;
    ensure!(
        output.status.success(),
        "{program} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output)
}

/// The contents of the section `name` of an ELF file.
pub fn section(elf: &[u8], name: &str) -> Result<Vec<u8>> {
    let file = object::File::parse(elf)?;
    Ok(file.section_by_name(name).with_context(|| format!("no {name} section"))?.data()?.to_vec())
}
