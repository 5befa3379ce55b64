//! Line editing, with history and completion.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use anyhow::Result;
use clap::CommandFactory;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor, ExternalPrinter};

use super::commands::ShellCommand;
use crate::boot::Log;
use crate::output;

/// The user's terminal, which is in raw mode only while a line is being read.
pub struct Terminal(Editor<Completions, DefaultHistory>);

impl Terminal {
    /// Takes over the terminal, and has `log` appear above the line being edited.
    pub fn open(log: &Log) -> Result<Terminal> {
        restore_on_signals();
        let config = Config::builder().auto_add_history(true).completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.build())?;
        // Without a printer, as on a dumb terminal, the log stays on standard error.
        if let Ok(mut printer) = editor.create_external_printer() {
            log.redirect(move |text| drop(printer.print(output::escaped(&text).into_owned())));
        }
        Ok(Terminal(editor))
    }

    /// The next line, or none at the end of input. Tab completes the names of `programs`.
    pub fn read_line(&mut self, prompt: &str, programs: Vec<String>) -> Result<Option<String>> {
        self.0.set_helper(Some(Completions { programs, files: FilenameCompleter::new() }));
        match self.0.readline(prompt) {
            Ok(line) => Ok(Some(line)),
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// What Tab completes: first a command, then a program or a file.
struct Completions {
    programs: Vec<String>,
    files: FilenameCompleter,
}

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        context: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let start = line[..cursor].rfind(' ').map_or(0, |space| space + 1);
        let words = match line[..start].split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["help"] => {
                let mut commands = ShellCommand::command();
                commands.build();
                commands.get_subcommands().map(|command| command.get_name().to_owned()).collect()
            }
            ["load" | "send"] | [_, _, ..] => return self.files.complete(line, cursor, context),
            [_] => self.programs.clone(),
        };
        let matches = words.into_iter().filter(|word| word.starts_with(&line[start..cursor]));
        let pair = |word| Pair { replacement: format!("{word} "), display: word };
        Ok((start, matches.map(pair).collect()))
    }
}

impl rustyline::Helper for Completions {}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}

/// The editor leaves raw mode when it returns, which it never does if a signal ends the process.
fn restore_on_signals() {
    static MODE: OnceLock<libc::termios> = OnceLock::new();

    extern "C" fn restore(signal: libc::c_int) {
        // SAFETY: all three calls are safe in a signal handler, and only read their arguments.
        unsafe {
            if let Some(mode) = MODE.get() {
                libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, mode);
            }
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }

    let mut mode = MaybeUninit::uninit();
    // SAFETY: `tcgetattr` has filled `mode` if it succeeds, and `restore` is fit to be a handler.
    unsafe {
        if libc::tcgetattr(libc::STDIN_FILENO, mode.as_mut_ptr()) == 0 {
            MODE.get_or_init(|| mode.assume_init());
            for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
                libc::signal(signal, restore as *const () as libc::sighandler_t);
            }
        }
    }
}
