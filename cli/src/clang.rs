//! Turns C into an eBPF object, with the user's clang.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::TempDir;

use crate::arguments::ClangArgs;
use crate::output::note_text;

const OLDEST: u32 = 14;
const FLAGS: [&str; 5] = ["-target", "bpf", "-O2", "-g", "-fno-builtin"];
/// Where Debian keeps the `asm/` headers that `<linux/bpf.h>` needs. For eBPF, clang does not look.
const SYSTEM_HEADERS: &str = "/usr/include/x86_64-linux-gnu";
/// Without these, glibc's headers take eBPF for i386: they ask for a package that few have, and
/// then make `uintptr_t` 32 bits wide.
const GLIBC_FOR_BPF: [(&str, &str); 2] = [
    ("bits/wordsize.h", "#define __WORDSIZE 64\n#define __WORDSIZE_TIME64_COMPAT32 0\n"),
    ("gnu/stubs.h", ""),
];
const ADVICE: &str = "install clang 14 or later (`apt install clang`), or name one in $CLANG";

/// The object for the C file at `path`. clang's own messages go to standard error.
pub fn compile(path: &Path, options: &ClangArgs) -> Result<Vec<u8>> {
    let clang = find()?;
    let headers = headers().context("cannot make a folder for stillpoint.h")?;
    // Keeps the folder's random name out of the object and of backtraces.
    let mut prefix_map = OsString::from("-fdebug-prefix-map=");
    prefix_map.extend([headers.path().as_os_str(), "=.".as_ref()]);

    let output = Command::new(&clang)
        .args(FLAGS)
        .args(["-idirafter", SYSTEM_HEADERS, "-I"])
        .arg(headers.path())
        .args([prefix_map, "-fdebug-compilation-dir=.".into()])
        .args(&options.flags)
        .args(["-c", "-o", "-", "-x", "c"])
        .arg(as_operand(path))
        .output()
        .map_err(|error| anyhow!("cannot run clang as {}: {error}; {ADVICE}", clang.display()))?;
    // They quote the source, which a terminal must not obey.
    note_text(String::from_utf8_lossy(&output.stderr).into_owned());
    ensure!(output.status.success(), "{} did not compile it", clang.display());
    Ok(output.stdout)
}

/// A folder with the headers that we supply.
fn headers() -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, text) in GLIBC_FOR_BPF.into_iter().chain([("stillpoint.h", stillpoint_bpf::HEADER)])
    {
        let path = folder.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    Ok(folder)
}

/// The same path, spelt so that clang cannot take it for an option or a file of options.
fn as_operand(path: &Path) -> PathBuf {
    match path.as_os_str().as_encoded_bytes() {
        [b'-' | b'@', ..] => Path::new(".").join(path),
        _ => path.to_owned(),
    }
}

/// `$CLANG`, or else the newest clang on `PATH`, and of equals the first.
fn find() -> Result<PathBuf> {
    if let Some(clang) = env::var_os("CLANG").filter(|clang| !clang.is_empty()) {
        return Ok(clang.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let files = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let clangs = files.filter_map(|file| Some((version(&file.path())?, file.path())));
    match clangs.min_by_key(|&(version, _)| std::cmp::Reverse(version)) {
        Some((OLDEST.., clang)) => Ok(clang),
        Some((version, clang)) => bail!("{} is version {version}: {ADVICE}", clang.display()),
        None => bail!("C needs clang, and there is none on PATH: {ADVICE}"),
    }
}

/// The major version of `file`, if it is a clang.
fn version(file: &Path) -> Option<u32> {
    match file.file_name()?.to_str()?.strip_prefix("clang")? {
        "" => {
            let output = Command::new(file).arg("-dumpversion").output().ok()?;
            str::from_utf8(&output.stdout).ok()?.trim().split('.').next()?.parse().ok()
        }
        suffix => suffix.strip_prefix('-')?.parse().ok().filter(|_| file.is_file()),
    }
}
