//! The `stillpoint` command. `docs/reference/command.md` is its manual.
//!
//! `run`, `boot` and the shell read files, send requests to a supervisor through a [`client`], and
//! format the replies. For `run` that supervisor is in this process ([`host`]), and otherwise in the
//! kernel ([`boot`]). [`compile`] needs none: it takes the steps of a load itself.

mod arguments;
mod boot;
mod capture;
mod clang;
mod client;
mod compile;
mod host;
mod input;
mod output;
mod report;
mod run;
mod shell;
mod traffic;
mod watchdog;

use std::process::ExitCode;
use std::{panic, thread};

use anyhow::Result;
use clap::Parser;
use stillpoint_supervisor::protocol::ProgramSource;
use stillpoint_supervisor::{Environment, STACK_RESERVE, Supervisor};

use crate::arguments::Command;
use crate::host::Process;
use crate::input::ProgramFile;
use crate::output::{FAULTED, REFUSED, note};

fn main() -> ExitCode {
    let command = Command::parse();
    // Programs run on this thread's stack, whose size must not depend on `ulimit`.
    let stack = 2 * (Process::PROGRAM_STACK + STACK_RESERVE);
    let worker = thread::Builder::new().stack_size(stack).spawn(|| execute(command));
    let result = worker
        .map_err(Into::into)
        .and_then(|worker| worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
    match result {
        Ok(()) if output::has_lost_a_note() => ExitCode::from(REFUSED),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note!("stillpoint: {error:#}");
            ExitCode::from(if client::is_fault(&error) { FAULTED } else { REFUSED })
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run { file, options } => {
            let input = ProgramFile::read(&file, &options.load.clang)?;
            if options.load.code.unchecked || matches!(input.source(), ProgramSource::Ir(_)) {
                host::blame_crashes_on_the_program();
            }
            run::run(&input, &options, |_| Ok(Supervisor::new(&Process)))
        }
        Command::Boot { file: Some(file), options, qemu, .. } => {
            let input = ProgramFile::read(&file, &options.load.clang)?;
            run::run(&input, &options, |needed| boot::KernelClient::boot(&qemu, needed))
        }
        Command::Boot { file: None, script, qemu, .. } => shell::start(&qemu, script.as_deref()),
        Command::Compile(options) => compile::compile(&options),
        Command::Header => output::print(stillpoint_bpf::HEADER),
        Command::Traffic { packets, seed, output } => {
            traffic::write(packets, seed, output.as_deref())
        }
    }
}
