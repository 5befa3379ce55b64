//! Writes the files that a user names, and standard error.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::input::name;

/// As `eprintln!`, which would panic once the reader has left, as in `2>&1 | head`.
macro_rules! note {
    ($($format:tt)*) => { $crate::output::note_text(format!($($format)*) + "\n") };
}
pub(crate) use note;

/// Writes `text` to standard error. A failure of that has nowhere to be reported.
pub fn note_text(text: String) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A file or standard output, whose errors say which it is.
pub struct Output {
    name: String,
    writer: BufWriter<Box<dyn Write>>,
}

impl Output {
    /// A new file, or with no path standard output.
    pub fn create(path: Option<&Path>) -> Result<Output> {
        let name = path.map_or("standard output".into(), name);
        let writer: Box<dyn Write> = match path {
            Some(path) => Box::new(File::create(path).with_context(|| name.clone())?),
            None => Box::new(io::stdout()),
        };
        Ok(Output { name, writer: BufWriter::new(writer) })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).with_context(|| self.name.clone())
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush().context(self.name)
    }
}

/// Refuses an `output` that would overwrite `input`, under whatever name.
pub fn protect(input: &Path, output: Option<&Path>) -> Result<()> {
    let identity = |path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    let is_same = output.and_then(identity).is_some_and(|output| Some(output) == identity(input));
    ensure!(!is_same, "{} is an input, and the output would overwrite it", name(input));
    Ok(())
}
