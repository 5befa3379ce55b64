//! The kernel's shell. The host edits the line and reads files; each command then becomes requests
//! on the serial line, which the kernel serves between packets and timers.

mod commands;
mod show;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::styling::Style;

use self::commands::Shell;
use self::terminal::Terminal;
use crate::arguments::QemuArgs;
use crate::boot::{KernelClient, Stopped};
use crate::input;
use crate::output::{self, note};

const PROMPT: &str = "stillpoint> ";

/// Boots the kernel, and takes commands from `script`, or else from standard input.
pub fn start(qemu: &QemuArgs, script: Option<&Path>) -> Result<()> {
    let script = script.map(|path| input::read_text(path).map(|text| (path, text))).transpose()?;
    let kernel = KernelClient::boot(qemu, 0)?;
    kernel.log.quieten();
    let mut shell = Shell::new(kernel);
    match script {
        Some((path, text)) => {
            let lines = text.lines().map(|line| echo(line).map(|()| line.to_owned()));
            follow(&mut shell, &output::name(path), lines)
        }
        None if io::stdin().is_terminal() => converse(&mut shell),
        None => follow(&mut shell, "standard input", input::piped_lines()),
    }
}

/// Carries out `lines`, up to the first that is refused, and for as long as anyone reads the answers.
fn follow(
    shell: &mut Shell,
    origin: &str,
    lines: impl Iterator<Item = Result<String>>,
) -> Result<()> {
    for (number, line) in (1..).zip(lines) {
        let done = line.and_then(|line| shell.execute(&line));
        if done.with_context(|| format!("{origin}:{number}"))?.is_break()
            || output::is_stdout_abandoned()
        {
            break;
        }
    }
    Ok(())
}

/// Shows a line of a script as if it were typed, and a comment as narration.
fn echo(line: &str) -> Result<()> {
    match line.trim() {
        comment if comment.is_empty() || comment.starts_with('#') => {
            output::print(&format!("{comment}\n"))
        }
        command if io::stdout().is_terminal() => {
            let (bold, command) = (Style::new().bold(), output::escaped(command));
            Ok(writeln!(io::stdout(), "{PROMPT}{bold}{command}{bold:#}")?)
        }
        command => output::print(&format!("{PROMPT}{command}\n")),
    }
}

fn converse(shell: &mut Shell) -> Result<()> {
    let mut terminal = Terminal::open(&shell.kernel.log)?;
    output::print("Type `help` for the commands, and `exit` or Ctrl-D to leave.\n")?;
    while let Some(line) = terminal.read_line(PROMPT, shell.names()?)? {
        match shell.execute(&line) {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => break,
            Err(error) if error.is::<Stopped>() => return Err(error),
            Err(error) => note!("error: {error:#}"),
        }
    }
    Ok(())
}
