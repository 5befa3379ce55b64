//! Compiles C for eBPF.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The flags that every host's objects are built with. `stillpoint run` adds more, by version.
const DEFAULT_FLAGS: [&str; 3] = ["-O2", "-g", "-fno-builtin"];

/// A clang and its flags.
#[derive(Clone, Debug)]
pub struct Clang {
    program: String,
    flags: Vec<String>,
}

impl Default for Clang {
    /// `$CLANG`, or else the newest that is installed.
    fn default() -> Clang {
        let newest = || (14..=30).rev().find_map(Clang::installed).map(|clang| clang.program);
        Clang::named(env::var("CLANG").ok().or_else(newest).unwrap_or("clang".into()))
    }
}

impl Clang {
    fn named(program: String) -> Clang {
        Clang { program, flags: DEFAULT_FLAGS.map(String::from).into() }
    }

    /// The versions that the tests cover.
    pub const VERSIONS: [u32; 4] = [14, 19, 22, 23];

    /// `clang-N`, from `PATH` or from where `scripts/install-clang-23` puts it. Its absence is a [`skip`](crate::skip).
    pub fn version(major: u32) -> Option<Clang> {
        let own = crate::repository().join(format!("target/clang-{major}/bin/clang-{major}"));
        let own = own.exists().then(|| Clang::named(own.display().to_string()));
        let clang = Clang::installed(major).or(own);
        if clang.is_none() {
            crate::skip(&format!("clang-{major} is not installed"));
        }
        clang
    }

    fn installed(major: u32) -> Option<Clang> {
        let name = format!("clang-{major}");
        let is_installed =
            env::split_paths(&env::var_os("PATH")?).any(|dir| dir.join(&name).exists());
        is_installed.then(|| Clang::named(name))
    }

    /// What to run, as for `$CLANG`.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// Adds flags, which override earlier ones.
    pub fn with(mut self, flags: &[&str]) -> Clang {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    /// The object for the file at `path`, or what clang said.
    pub fn try_file(&self, path: &Path) -> Result<Vec<u8>, String> {
        let output = Command::new(&self.program)
            .args(["-target", "bpf", "-c", "-o", "-", "-I"])
            .arg(crate::repository().join("bpf/include"))
            .args(&self.flags)
            .arg(path)
            .output()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.program));
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(String::from_utf8_lossy(&output.stderr).into()),
        }
    }

    /// The object for the file at `path`.
    pub fn file(&self, path: &Path) -> Vec<u8> {
        self.try_file(path).unwrap_or_else(|message| panic!("{self:?} failed:\n{message}"))
    }

    /// The object for `source`, which is `test.c` and includes `stillpoint.h` with its XDP part.
    pub fn source(&self, source: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join("test.c");
        fs::write(&path, source).expect("a temporary file");
        self.clone().with(&["-DSTILLPOINT_XDP", "-include", "stillpoint.h"]).file(&path)
    }
}
