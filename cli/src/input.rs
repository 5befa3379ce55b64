//! Reads the files that a user names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use stillpoint_supervisor::protocol::ProgramSource;

use crate::arguments::ClangArgs;
use crate::clang;
use crate::output::{name, note};

/// The largest program or memory that is read.
const MAX_FILE: u64 = 1 << 30;

/// A program from a file, in a form that a supervisor loads.
pub struct ProgramFile {
    pub path: PathBuf,
    contents: FileContents,
}

enum FileContents {
    Elf(Vec<u8>),
    Assembly(String),
    Bytecode(Vec<u8>),
    Ir(String),
}

impl ProgramFile {
    /// Reads a program by its extension, and compiles it if it is C.
    pub fn read(path: &Path, clang: &ClangArgs) -> Result<ProgramFile> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let contents = match extension.to_str() {
            Some("c") => {
                // A file that cannot be read gets the same message in every language.
                read(path)?;
                FileContents::Elf(clang::compile(path, clang).with_context(|| name(path))?)
            }
            Some("o") => FileContents::Elf(read(path)?),
            Some("s") => FileContents::Assembly(read_text(path)?),
            Some("bin") => FileContents::Bytecode(read(path)?),
            Some("sir") => FileContents::Ir(read_text(path)?),
            _ => bail!("{}: a program's name ends in .c, .o, .s, .bin or .sir", name(path)),
        };
        Ok(ProgramFile { path: path.to_owned(), contents })
    }

    pub fn source(&self) -> ProgramSource<'_> {
        match &self.contents {
            FileContents::Elf(bytes) => ProgramSource::Elf(bytes),
            FileContents::Assembly(text) => ProgramSource::Assembly(text),
            FileContents::Bytecode(bytes) => ProgramSource::Bytecode(bytes),
            FileContents::Ir(text) => ProgramSource::Ir(text),
        }
    }

    /// The name that the program is loaded under, unless the user gives one.
    pub fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn size(&self) -> usize {
        match &self.contents {
            FileContents::Elf(bytes) | FileContents::Bytecode(bytes) => bytes.len(),
            FileContents::Assembly(text) | FileContents::Ir(text) => text.len(),
        }
    }
}

/// The bytes of a file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let stated = file.metadata()?.len();
        let fits = stated <= MAX_FILE
            && file.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE;
        ensure!(fits, "the file is larger than the limit of {} MiB", MAX_FILE >> 20);
        Ok(bytes)
    };
    read().with_context(|| name(path))
}

/// The text of a file in UTF-8, or in the encoding that its byte order mark names, with its lines
/// ended by `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let (text, encoding, damaged) = encoding_rs::UTF_8.decode(&bytes);
    if damaged {
        let encoding = encoding.name();
        note!("{}: warning: bytes that are not {encoding} are read as U+FFFD", name(path));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
