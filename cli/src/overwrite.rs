//! Keeps an output from overwriting an input, or another output.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::output::name;

/// Refuses an `output` that would overwrite `input`, under whatever name.
pub fn protect(input: &Path, output: Option<&Path>) -> Result<()> {
    let is_same = output.is_some_and(|output| is_same_file(input, output));
    ensure!(!is_same, "{} is an input, and the output would overwrite it", name(input));
    Ok(())
}

/// Whether two outputs would be one regular file, which need not exist yet.
pub fn would_collide(a: &Path, b: &Path) -> bool {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok().filter(|path| !path.exists())?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    is_same_file(a, b) || place(a).is_some_and(|a| Some(a) == place(b))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
