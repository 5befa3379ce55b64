//! The `stillpoint` command. `docs/reference/command.md` is its manual.

// The shell is the only user of some of what `run` shares with it.
#![cfg_attr(not(feature = "boot"), allow(dead_code))]

mod arguments;
#[cfg(feature = "boot")]
mod boot;
mod capture;
mod clang;
mod compile;
mod host;
mod input;
mod machine;
mod output;
mod run;
#[cfg(feature = "boot")]
mod shell;
mod traffic;
mod watchdog;

use std::process::ExitCode;
use std::{panic, thread};

use anyhow::Result;
use clap::Parser;
use stillpoint_kernel::engine::CALL_STACK;
use stillpoint_kernel::protocol::{Failure, Source};

use crate::arguments::Command;
use crate::input::Input;
use crate::output::note;

const REFUSED: u8 = 1;
const FAULTED: u8 = 3;

fn main() -> ExitCode {
    let command = Command::parse();
    // Programs run on this thread's stack, whose size must not depend on `ulimit`.
    let worker = thread::Builder::new().stack_size(2 * CALL_STACK).spawn(|| execute(command));
    let result = worker
        .map_err(Into::into)
        .and_then(|worker| worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
    match result {
        Ok(()) if output::has_lost_a_note() => ExitCode::from(REFUSED),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note!("stillpoint: {error:#}");
            let faulted = matches!(error.downcast_ref(), Some(Failure::Fault(_)));
            ExitCode::from(if faulted { FAULTED } else { REFUSED })
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run { file, options } => {
            let input = Input::read(&file, &options.load.clang)?;
            if options.load.code.unchecked || matches!(input.source(), Source::Ir(_)) {
                host::blame_crashes_on_the_program();
            }
            run::run(&input, &options, |_| Ok(host::Host::new()))
        }
        #[cfg(feature = "boot")]
        Command::Boot { file: Some(file), options, qemu, .. } => {
            let input = Input::read(&file, &options.load.clang)?;
            run::run(&input, &options, |needed| boot::Kernel::boot(&qemu, needed))
        }
        #[cfg(feature = "boot")]
        Command::Boot { file: None, script, qemu, .. } => shell::start(&qemu, script.as_deref()),
        Command::Compile(options) => compile::compile(&options),
        Command::Header => output::print(stillpoint_bpf::HEADER),
        Command::Traffic { packets, seed, output } => {
            traffic::write(packets, seed, output.as_deref())
        }
    }
}
