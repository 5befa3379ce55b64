//! All that the command writes goes through here: to the files that a user names, to standard
//! output and to standard error.
//!
//! A reader of the last two may leave early, as `head` does. What is written after that is dropped,
//! and the command goes on with whatever else it was asked for. Any other failed write is an error.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Decoder, UTF_8};

/// The exit status for input that was refused, or for a failure of the command itself.
pub const REFUSED: u8 = 1;
/// The exit status for a program that faulted.
pub const FAULTED: u8 = 3;

/// In place of a path, this names standard input or standard output.
pub const STANDARD_STREAM: &str = "-";

static IS_STDOUT_ABANDONED: AtomicBool = AtomicBool::new(false);
static HAS_LOST_A_NOTE: AtomicBool = AtomicBool::new(false);

/// A path as messages show it.
pub fn name(path: &Path) -> String {
    path.display().to_string()
}

/// Writes a line to standard error.
macro_rules! note {
    ($($format:tt)*) => { $crate::output::note_text(format!($($format)*) + "\n") };
}
pub(crate) use note;

/// Writes `text` to standard error. Only the exit status can tell of a failure.
pub fn note_text(text: String) {
    let text = if io::stderr().is_terminal() { escaped(&text) } else { Cow::from(&text) };
    write_to_stderr(text.as_bytes());
}

/// Writes a program's output to standard error: byte for byte, unless that is a terminal.
pub fn note_bytes(bytes: &[u8]) {
    if io::stderr().is_terminal() { note_text(program_text(bytes)) } else { write_to_stderr(bytes) }
}

/// The next `bytes` of the programs' output as text. A character may span two writes.
pub fn program_text(bytes: &[u8]) -> String {
    static DECODER: LazyLock<Mutex<Decoder>> =
        LazyLock::new(|| Mutex::new(UTF_8.new_decoder_without_bom_handling()));
    let mut decoder = DECODER.lock().unwrap_or_else(PoisonError::into_inner);
    let room = decoder.max_utf8_buffer_length(bytes.len()).expect("a write is short");
    let mut text = String::with_capacity(room);
    // With that much room it takes all the bytes.
    let _ = decoder.decode_to_string(bytes, &mut text, false);
    text
}

fn write_to_stderr(bytes: &[u8]) {
    if io::stderr().write_all(bytes).is_err_and(|it| it.kind() != ErrorKind::BrokenPipe) {
        HAS_LOST_A_NOTE.store(true, Relaxed);
    }
}

/// Whether a write to standard error has failed.
pub fn has_lost_a_note() -> bool {
    HAS_LOST_A_NOTE.load(Relaxed)
}

/// Writes `text` to standard output.
pub fn print(text: &str) -> Result<()> {
    save_text(None, text)
}

/// Whether the reader of standard output has left.
pub fn is_stdout_abandoned() -> bool {
    IS_STDOUT_ABANDONED.load(Relaxed)
}

/// Writes `text` to a new file, or with no path to standard output.
pub fn save_text(path: Option<&Path>, text: &str) -> Result<()> {
    let mut output = Destination::create(path)?;
    output.write_text(text)?;
    output.finish()
}

/// `text` with whatever a terminal would obey spelt out, but for line feeds and tabs. A program
/// chooses what it prints, and an object its names and its source lines.
pub fn escaped(text: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| {
        let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        reorders_text || (c.is_control() && !matches!(c, '\n' | '\t'))
    };
    let spell = |c: char| match c {
        _ if !is_obeyed(c) => c.to_string(),
        '\0'..='\x7f' => format!("\\x{:02x}", c as u8),
        _ => c.escape_unicode().to_string(),
    };
    if text.contains(is_obeyed) { text.chars().map(spell).collect() } else { text.into() }
}

/// A file or standard output, whose errors say which it is.
pub struct Destination {
    name: String,
    writer: BufWriter<Box<dyn Write + Send>>,
    is_stdout: bool,
    is_terminal: bool,
}

impl Destination {
    /// A new file, or with no path standard output, for bytes that no terminal should get. `what`
    /// says what they are.
    pub fn binary(path: Option<&Path>, what: &str) -> Result<Destination> {
        let output = Destination::create(path)?;
        ensure!(!output.is_terminal, "{what} is not text, and {} is a terminal", output.name);
        Ok(output)
    }

    /// The same for text.
    pub fn create(path: Option<&Path>) -> Result<Destination> {
        let path = path.filter(|&path| path != STANDARD_STREAM);
        let name = path.map_or("standard output".into(), name);
        let (is_terminal, writer): (_, Box<dyn Write + Send>) = match path {
            Some(path) => {
                let file = File::create(path).with_context(|| name.clone())?;
                (file.is_terminal(), Box::new(file))
            }
            None => (io::stdout().is_terminal(), Box::new(io::stdout())),
        };
        Ok(Destination {
            name,
            writer: BufWriter::new(writer),
            is_stdout: path.is_none(),
            is_terminal,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is standard output, and its reader has left.
    pub fn is_abandoned(&self) -> bool {
        self.is_stdout && is_stdout_abandoned()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let result = self.writer.write_all(bytes);
        self.check(result)
    }

    pub fn write_text(&mut self, text: &str) -> Result<()> {
        self.write(if self.is_terminal { escaped(text) } else { text.into() }.as_bytes())
    }

    pub fn finish(mut self) -> Result<()> {
        let result = self.writer.flush();
        self.check(result)
    }

    fn check(&self, result: io::Result<()>) -> Result<()> {
        if self.is_stdout && result.as_ref().is_err_and(|it| it.kind() == ErrorKind::BrokenPipe) {
            IS_STDOUT_ABANDONED.store(true, Relaxed);
            return Ok(());
        }
        result.with_context(|| self.name.clone())
    }
}
