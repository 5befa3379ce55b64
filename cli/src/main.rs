//! The `stillpoint` command. `docs/reference/command.md` is its manual.
//!
//! `run`, `boot` and the shell read files, send requests to a supervisor through a [`client`], and
//! format the replies. For `run` that supervisor is in this process ([`host`]), and otherwise in the
//! kernel ([`boot`]). [`compile`] needs none: it takes the steps of a load itself.

mod arguments;
mod boot;
mod capture;
mod client;
mod compile;
mod events;
mod gdb;
mod host;
mod input;
mod lines;
mod observers;
mod output;
mod overwrite;
mod replay;
mod report;
mod run;
mod shell;
mod toolchain;
mod traffic;
mod watchdog;

use std::process::ExitCode;
use std::{panic, thread};

use anyhow::{Context, Result};
use clap::Parser;
use stillpoint_supervisor::protocol::ProgramSource;
use stillpoint_supervisor::{Environment, STACK_RESERVE, Supervisor};

use crate::arguments::Command;
use crate::host::Process;
use crate::input::ProgramFile;
use crate::output::{Destination, FAULTED, REFUSED, note};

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
        Command::Run { files, options, observers } => {
            let input = ProgramFile::read(&files, &options.load.clang)?;
            observers::enable(observers, &input, options.load.code.tier)?;
            if options.load.code.unchecked || matches!(input.source(), ProgramSource::Ir(_)) {
                host::blame_crashes_on_the_program();
            }
            run::run(&input, &options, |_| Ok(Supervisor::new(&Process)))
        }
        Command::Boot { files, script, qemu, .. } if files.is_empty() => {
            shell::start(&qemu, script.as_deref())
        }
        Command::Boot { files, options, qemu, .. } => {
            let input = ProgramFile::read(&files, &options.load.clang)?;
            run::run(&input, &options, |needed| boot::KernelClient::boot(&qemu, needed))
        }
        Command::Compile(options) => compile::compile(&options),
        Command::Build { files, output, clang } => {
            files.iter().try_for_each(|input| overwrite::protect(input, Some(&output)))?;
            let bytes = input::link(&files, &clang)?;
            stillpoint_bpf::Image::from_elf(&bytes, Process.allocator())
                .with_context(|| input::names(&files))?;
            let mut output = Destination::binary(Some(&output), "an object")?;
            output.write(&bytes)?;
            output.finish()
        }
        Command::Header { folder: None } => output::print(stillpoint_bpf::HEADER),
        Command::Header { folder: Some(folder) } => {
            toolchain::write_headers(&folder).with_context(|| output::name(&folder))
        }
        Command::Traffic { packets, seed, output } => {
            traffic::write(packets, seed, output.as_deref())
        }
    }
}
