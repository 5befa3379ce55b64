//! Runs the user's clang, with the flags that make the most C work on its version.

use std::ffi::OsString;
use std::hash::Hash;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use tempfile::TempDir;

use super::library::{self, LibraryFile};
use super::{advice, cache, narrow_arguments};
use crate::output::note_text;

const OLDEST: u32 = 14;
/// Each row is for a version and all later ones, and overrides those above it.
const FLAGS: [(u32, &[&str]); 8] = [
    // Without `-fno-builtin`, clang makes a `memset` of a loop, and before version 23 then refuses it.
    (0, &["-target", "bpf", "-O2", "-g", "-fno-builtin", "-mcpu=v3"]),
    // The loader could only guess the size of a frame from the code.
    (0, &["-fstack-size-section"]),
    // An instance runs on one thread at a time, and has its own globals.
    (0, &["-D_Thread_local=", "-D__thread="]),
    (17, &["-mllvm", "-bpf-stack-size=32768"]),
    (18, &["-mcpu=v4"]),
    // The linker would make a search of the table's jump, and clang's own needs no load.
    (22, &["-fno-jump-tables"]),
    (23, &["-mllvm", "-bpf-allows-libcalls"]),
    // Old C calls `malloc` or `memset` undeclared, and only a built-in then gets the right type. Our
    // `memcpy` allows overlap, and clang's does not.
    (23, &["-fbuiltin", "-fno-builtin-memcpy"]),
];
/// Where Debian keeps the `asm/` headers that `<linux/bpf.h>` needs. For eBPF, clang does not look.
const SYSTEM_HEADERS: &str = "/usr/include/x86_64-linux-gnu";
const ADVICE: &str = "install clang 14 or later (`apt install clang`), or name one in $CLANG";
/// The folder that holds the library, as backtraces show it.
const LIBRARY: &str = "libc";

/// How C is compiled.
#[derive(Args)]
pub struct ClangArgs {
    /// Pass this on to clang, such as -DSIZE=8, -Iinclude or -mcpu=v3
    #[arg(long = "cflag", value_name = "FLAG", allow_hyphen_values = true)]
    pub flags: Vec<OsString>,
}

pub struct Clang {
    program: PathBuf,
    version: u32,
    /// Whether the program defines an allocator, so that the headers must not inline ours.
    pub has_own_malloc: bool,
    /// It holds [`LIBRARY`].
    folder: TempDir,
}

impl Clang {
    /// `$CLANG`, or else the newest clang on `PATH`, and of equals the first.
    pub fn find() -> Result<Clang> {
        let (version, program) = match env::var_os("CLANG").filter(|clang| !clang.is_empty()) {
            Some(named) => (version_of(named.as_ref())?, named.into()),
            None => newest()
                .with_context(|| format!("C needs clang, and there is none on PATH: {ADVICE}"))?,
        };
        ensure!(version >= OLDEST, "{} is version {version}: {ADVICE}", program.display());
        let folder = tempfile::tempdir()
            .and_then(|folder| library::write_all(&folder.path().join(LIBRARY)).map(|()| folder));
        Ok(Clang {
            program,
            version,
            has_own_malloc: false,
            folder: folder.context("cannot make a folder for the headers")?,
        })
    }

    /// The object for the C file at `path`. clang's own messages go to standard error.
    pub fn compile(&self, path: &Path, options: &ClangArgs) -> Result<Vec<u8>> {
        let output = self.run(&mut self.command_for(options), &as_operand(path))?;
        let messages = String::from_utf8_lossy(&output.stderr);
        // They quote the source, which a terminal must not obey.
        note_text(messages.to_string());
        if !output.status.success() {
            let advice = advice::about(&messages, self.version).map(|advice| format!(": {advice}"));
            bail!("{} did not compile it{}", self.program.display(), advice.unwrap_or_default());
        }
        if narrow_arguments::has_stack_parameters(&output.stdout) {
            return self.compile_through_ir(path, options);
        }
        Ok(output.stdout)
    }

    /// Compiles a file again, for [`narrow_arguments`].
    fn compile_through_ir(&self, path: &Path, options: &ClangArgs) -> Result<Vec<u8>> {
        let step = |flags: &[&str], input: &Path| {
            let mut command = self.command_for(options);
            let output =
                output_of(command.args(flags).args(["-w", "-o", "-"]).arg(input), &self.program)?;
            let messages = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "{} did not compile it:\n{messages}",
                self.program.display()
            );
            Ok(output.stdout)
        };
        let ir = step(&["-S", "-emit-llvm", "-x", "c"], &as_operand(path))?;
        // Only its first comment, which names the file, can be other than ASCII.
        let ir = String::from_utf8_lossy(&ir);
        let mended = self.folder.path().join("mended.ll");
        fs::write(&mended, narrow_arguments::distrust_callers(&ir))?;
        step(&["-c", "-Xclang", "-disable-llvm-passes", "-x", "ir"], &mended)
    }

    /// The command for a file of the user's.
    fn command_for(&self, options: &ClangArgs) -> Command {
        // Keeps the folder's random name out of the object and of backtraces.
        let mut prefix_map = OsString::from("-fdebug-prefix-map=");
        prefix_map.extend([self.folder.path().as_os_str(), "=.".as_ref()]);
        let mut command = self.command(&self.program);
        // A program's own headers, which `-I` names, come before these.
        command.args(["-idirafter", SYSTEM_HEADERS, "-isystem"]);
        command.arg(library::headers_in(&self.folder.path().join(LIBRARY))).arg(prefix_map);
        command.args(&options.flags);
        command
    }

    pub fn compile_library(&self, file: &LibraryFile) -> Result<Vec<u8>> {
        let (path, oldest) = (Path::new(LIBRARY).join(file.path), file.oldest_clang);
        ensure!(
            self.version >= oldest,
            "the program calls the arithmetic of {}, which needs clang {oldest}: install that, or name it in $CLANG",
            path.display()
        );
        // It runs in the library's folder, where clang finds the lines that it quotes in the object.
        let program = if self.is_searched_for() {
            self.program.clone()
        } else {
            path::absolute(&self.program)?
        };
        let mut command = self.command(&program);
        command.current_dir(&self.folder);
        // The object is kept for other runs, so nothing of this one's may go into it.
        command.env_remove("CPATH").env_remove("C_INCLUDE_PATH").env_remove("CCC_OVERRIDE_OPTIONS");
        // clang would make of the library's `strlen` a call of `strlen`.
        command.args(["-fno-builtin", "-nostdlibinc", "-D__STILLPOINT_LIBRARY", "-I"]);
        command.arg(library::headers_in(LIBRARY.as_ref()));
        let flags: Vec<_> = command.get_args().map(OsString::from).collect();
        cache::object((self.identity(), flags, file.path, library::all_text()), || {
            let output = self.run(&mut command, &path)?;
            let messages = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "{} did not compile {}:\n{messages}",
                program.display(),
                path.display()
            );
            Ok(output.stdout)
        })
    }

    /// What changes when this clang is replaced: its version, and the size and the time of its file.
    fn identity(&self) -> impl Hash {
        let path = env::var_os("PATH").filter(|_| self.is_searched_for());
        // With no folder to search there is the empty one, which leaves the program's path as it is.
        let path = path.unwrap_or_default();
        let file = env::split_paths(&path).find_map(|it| it.join(&self.program).metadata().ok());
        (self.version, file.map(|file| (file.len(), file.modified().ok())))
    }

    fn is_searched_for(&self) -> bool {
        self.program.components().count() == 1
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let rows = FLAGS.iter().filter(|(since, _)| self.version >= *since);
        command.args(rows.flat_map(|(_, flags)| *flags));
        // clang refuses some C by crashing. That needs no report, nor a copy of the source in /tmp.
        command.args(["-fdebug-compilation-dir=.", "-fno-crash-diagnostics"]);
        // The first compile of each file has shown its warnings.
        command.args(["-DSTILLPOINT_OWN_MALLOC", "-w"].iter().filter(|_| self.has_own_malloc));
        command
    }

    fn run(&self, command: &mut Command, source: &Path) -> Result<Output> {
        output_of(command.args(["-c", "-o", "-", "-x", "c"]).arg(source), &self.program)
    }
}

fn output_of(command: &mut Command, clang: &Path) -> Result<Output> {
    command
        .output()
        .map_err(|error| anyhow!("cannot run clang as {}: {error}; {ADVICE}", clang.display()))
}

/// The same path, spelt so that clang cannot take it for an option or a file of options.
fn as_operand(path: &Path) -> PathBuf {
    match path.as_os_str().as_encoded_bytes() {
        [b'-' | b'@', ..] => Path::new(".").join(path),
        _ => path.to_owned(),
    }
}

fn newest() -> Option<(u32, PathBuf)> {
    let path = env::var_os("PATH").unwrap_or_default();
    let files = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let is_clang = |file: &PathBuf| {
        file.ends_with("clang") || version_in_name(file).is_some() && file.is_file()
    };
    let clangs = files.map(|file| file.path()).filter(is_clang);
    let clangs = clangs.filter_map(|clang| Some((version_of(&clang).ok()?, clang)));
    clangs.min_by_key(|&(version, _)| std::cmp::Reverse(version))
}

fn version_in_name(clang: &Path) -> Option<u32> {
    clang.file_name()?.to_str()?.strip_prefix("clang-")?.parse().ok()
}

/// The major version of a clang.
fn version_of(clang: &Path) -> Result<u32> {
    if let Some(version) = version_in_name(clang) {
        return Ok(version);
    }
    let output = output_of(Command::new(clang).arg("-dumpversion"), clang)?;
    let major = String::from_utf8_lossy(&output.stdout).trim().split('.').next().map(str::parse);
    major
        .and_then(Result::ok)
        .with_context(|| format!("{} gives no version: {ADVICE}", clang.display()))
}
