//! Work that is timed or counted in a process of its own.
//!
//! A job is a command whose last argument says how many times to do the work. It prepares in the same
//! way for any number, 0 included. Then it prints the work's result in hexadecimal, and `run_ns=` with
//! the work's CPU time on standard error. The native harness and each [`Task`](crate::task::Task) do so.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::measure::Contestant;
use crate::tools::{in_parallel, run};

pub struct Job<'a> {
    program: OsString,
    arguments: Vec<OsString>,
    /// The result that it must give. If that is not known yet, the first job to run sets it.
    expected: Option<&'a OnceLock<u64>>,
}

impl<'a> Job<'a> {
    pub fn new(program: impl Into<OsString>) -> Job<'a> {
        Job { program: program.into(), arguments: Vec::new(), expected: None }
    }

    /// The [`Task`](crate::task::Task) of this name, in another process of this program.
    pub fn task(name: &str) -> Result<Job<'a>> {
        Ok(Job::new(env::current_exe()?).with(name))
    }

    pub fn with(mut self, argument: impl AsRef<OsStr>) -> Job<'a> {
        self.arguments.push(argument.as_ref().into());
        self
    }

    pub fn with_choice(self, choice: impl ValueEnum) -> Job<'a> {
        self.with(choice.to_possible_value().expect("no choice is skipped").get_name())
    }

    pub fn giving(self, expected: &'a OnceLock<u64>) -> Job<'a> {
        Job { expected: Some(expected), ..self }
    }

    /// Runs `command` with the job's arguments, checks the result, and gives the time.
    fn finish(&self, mut command: Command, times: usize) -> Result<f64> {
        command.args(&self.arguments).arg(times.to_string()).env("GC_MARKERS", "1");
        let output = run(without_huge_pages(&mut command))?;
        if let Some(expected) = self.expected.filter(|_| times > 0) {
            let result = hexadecimal(str::from_utf8(&output.stdout)?)?;
            let expected = *expected.get_or_init(|| result);
            ensure!(result == expected, "{command:?} gave {result:#x}, and not {expected:#x}");
        }
        let time =
            str::from_utf8(&output.stderr)?.lines().find_map(|it| it.strip_prefix("run_ns="));
        Ok(time.with_context(|| format!("{command:?} printed no time"))?.parse()?)
    }

    /// Does the work so many `times` in each round, and gives the mean time.
    pub fn contestant(&self, times: usize) -> Contestant<'_> {
        Box::new(move || Ok(self.finish(Command::new(&self.program), times)? / times as f64))
    }

    /// The instructions of the whole process.
    fn count(&self, times: usize) -> Result<f64> {
        let profile = tempfile::NamedTempFile::new()?;
        let mut valgrind = Command::new("valgrind");
        // No job changes code that has run, and looking for that would slow compiled code.
        valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--smc-check=none"]);
        valgrind.arg(format!("--cachegrind-out-file={}", profile.path().display()));
        valgrind.arg(&self.program);
        self.finish(valgrind, times)?;
        let profile = fs::read_to_string(profile)?;
        let total = profile.lines().find_map(|line| line.strip_prefix("summary: "));
        Ok(total.context("cachegrind wrote no total")?.trim().parse()?)
    }
}

/// The instructions of each job's work: those of a process that does it once, less those of one that
/// only prepares. Cachegrind counts as callgrind does, three times as fast, but only whole processes.
pub fn instructions(jobs: &[Job<'_>]) -> Result<Vec<f64>> {
    in_parallel(jobs, |job| Ok(job.count(1)? - job.count(0)?))
}

/// Our allocator asks for huge pages and the peers' do not, so nobody gets any.
pub fn without_huge_pages(command: &mut Command) -> &mut Command {
    // SAFETY: the closure only makes a system call, which takes no pointer.
    unsafe {
        command.pre_exec(|| match libc::prctl(libc::PR_SET_THP_DISABLE, 1u64, 0u64, 0u64, 0u64) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    }
}

pub fn hexadecimal(text: &str) -> Result<u64> {
    let digits = text.trim().trim_start_matches("0x");
    u64::from_str_radix(digits, 16).with_context(|| format!("`{text}` is no result"))
}
