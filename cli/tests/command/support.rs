//! Runs the command, and looks at what it did.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use stillpoint_tests::bpf::Clang;
use tempfile::TempDir;

pub const TIERS: [&str; 3] = ["opt", "fast", "interp"];
pub const MACHINES: [&str; 2] = ["run", "boot"];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The programs of a folder in `host-tests` with their results, by its `expected.tsv`.
pub fn expected(folder: &str) -> Vec<(String, String)> {
    let table = repository().join("host-tests").join(folder).join("expected.tsv");
    let row = |line: &str| {
        let (file, result) = line.split_once('\t').unwrap();
        (format!("host-tests/{folder}/{file}"), result.to_owned())
    };
    fs::read_to_string(table).unwrap().lines().map(row).collect()
}

/// A folder to run the command in, from which `cli`, `examples` and `host-tests` can be reached.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        for name in ["cli", "examples", "host-tests"] {
            std::os::unix::fs::symlink(repository().join(name), folder.path(name)).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Folder {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Adds a shell script.
    pub fn with_program(self, name: &str, body: &str) -> Folder {
        let folder = self.with("text", format!("#!/bin/sh\n{body}\n"));
        // A file that this process had open for writing may be busy in another test's child.
        folder.tool("install", &["-m755", "text", name]);
        folder
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The standard output of another program, which must succeed.
    pub fn tool(&self, program: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(program);
        Outcome::of(command.args(arguments).current_dir(&self.0), "").success()
    }

    /// The command with these arguments, which are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stillpoint"));
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.0);
        // The tests share a cache of libc, and leave the user's alone.
        command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments), "")
    }

    /// Runs it with `clang` as its compiler.
    pub fn run_with(&self, clang: &Clang, arguments: &str) -> Outcome {
        Outcome::of(self.command(arguments).env("CLANG", clang.program()), "")
    }

    /// Boots the kernel, and gives its shell `commands`.
    pub fn shell(&self, commands: &str) -> Outcome {
        Outcome::of(&mut self.command("boot"), commands)
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &str) -> Outcome {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().unwrap()
        });
        Outcome::ended(format!("{command:?}"), output)
    }

    pub fn ended(command: String, output: Output) -> Outcome {
        Outcome {
            command,
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Standard output, after an exit with 0.
    #[track_caller]
    pub fn success(&self) -> String {
        self.exits(0, &[]).stdout.clone()
    }

    /// Checks that the one line on standard output is `result`.
    #[track_caller]
    pub fn gives(&self, result: &str) -> &Outcome {
        assert_eq!(self.success(), format!("{result}\n"), "{}", self.command);
        self
    }

    /// Checks the exit status, and that standard error has all of `words`.
    #[track_caller]
    pub fn exits(&self, status: i32, words: &[&str]) -> &Outcome {
        assert_eq!(self.status, Some(status), "{}\n{}", self.command, self.stderr);
        assert_has(&self.stderr, words);
        self
    }

    /// The figures of `--stats`.
    pub fn stats(&self) -> BTreeMap<&str, u64> {
        let pairs = self.stderr.lines().filter_map(|line| line.split_once('='));
        pairs.filter_map(|(key, value)| Some((key, value.parse().ok()?))).collect()
    }
}

/// Whether a file from one of Debian's packages is installed. Its absence is a skip.
pub fn is_installed(path: &str) -> bool {
    let exists = Path::new(path).exists();
    if !exists {
        stillpoint_tests::skip(&format!("{path} is not installed"));
    }
    exists
}

/// What a program printed: standard error, after the kernel's own lines on booting and loading.
pub fn printed(stderr: &[u8]) -> &[u8] {
    let logged = stderr
        .split_inclusive(|&byte| byte == b'\n')
        .take_while(|line| line.starts_with(b"[kernel "));
    &stderr[logged.map(<[u8]>::len).sum()..]
}

/// Checks that `text` has all of `words`, in this order.
#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    let mut rest = text;
    for word in words {
        let Some((_, after)) = rest.split_once(word) else { panic!("no {word:?} in:\n{text}") };
        rest = after;
    }
}

/// Every value that the shell's `stats` printed for `key`.
pub fn figures(output: &str, key: &str) -> Vec<u64> {
    let value = |line: &str| {
        line.strip_prefix(key)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok()
    };
    output.lines().filter_map(value).collect()
}

/// Waits for `condition`, for far longer than it should take.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A little-endian pcap file of Ethernet frames, each with its time in seconds.
pub fn timed_pcap(packets: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 256 << 10, 1].map(u32::to_le_bytes).concat();
    for (seconds, packet) in packets {
        let length = packet.len() as u32;
        file.extend([*seconds, 0, length, length].map(u32::to_le_bytes).concat());
        file.extend(packet);
    }
    file
}

pub fn pcap(packets: &[Vec<u8>]) -> Vec<u8> {
    timed_pcap(&packets.iter().map(|packet| (0, packet.clone())).collect::<Vec<_>>())
}
