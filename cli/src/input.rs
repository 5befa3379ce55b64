//! Reads the files that a user names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use stillpoint_supervisor::protocol::ProgramSource;

use crate::output::{STANDARD_STREAM, name, note};
use crate::overwrite;
use crate::toolchain::{self, ClangArgs, Unit};

/// The largest program or memory that is read.
const MAX_FILE: u64 = 1 << 30;

/// A program from one or more files, in a form that a supervisor loads.
pub struct ProgramFile {
    /// The first file, which gives the program its name.
    pub path: PathBuf,
    others: Vec<PathBuf>,
    contents: FileContents,
}

enum FileContents {
    Elf(Vec<u8>),
    Assembly(String),
    Bytecode(Vec<u8>),
    Ir(String),
    Lox(String),
}

impl ProgramFile {
    /// Reads a program by its files' extensions. C is compiled, and linked with any objects.
    pub fn read(paths: &[PathBuf], clang: &ClangArgs) -> Result<ProgramFile> {
        let (path, others) = paths.split_first().context("name a program")?;
        let contents = match extension(path).as_str() {
            "s" if others.is_empty() => FileContents::Assembly(read_text(path)?),
            "bin" if others.is_empty() => FileContents::Bytecode(read(path)?),
            "sir" if others.is_empty() => FileContents::Ir(read_text(path)?),
            "lox" if others.is_empty() => FileContents::Lox(read_text(path)?),
            _ => FileContents::Elf(link(paths, clang)?),
        };
        Ok(ProgramFile { path: path.clone(), others: others.to_vec(), contents })
    }

    /// Refuses an `output` that would overwrite one of the files.
    pub fn protect_from(&self, output: Option<&Path>) -> Result<()> {
        self.others
            .iter()
            .chain([&self.path])
            .try_for_each(|input| overwrite::protect(input, output))
    }

    pub fn source(&self) -> ProgramSource<'_> {
        match &self.contents {
            FileContents::Elf(bytes) => ProgramSource::Elf(bytes),
            FileContents::Assembly(text) => ProgramSource::Assembly(text),
            FileContents::Bytecode(bytes) => ProgramSource::Bytecode(bytes),
            FileContents::Ir(text) => ProgramSource::Ir(text),
            FileContents::Lox(text) => ProgramSource::Lox(text),
        }
    }

    /// Its files, as a message about the whole program shows them.
    pub fn names(&self) -> String {
        names(iter::once(&self.path).chain(&self.others))
    }

    /// The name that the program is loaded under, unless the user gives one.
    pub fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn size(&self) -> usize {
        match &self.contents {
            FileContents::Elf(bytes) | FileContents::Bytecode(bytes) => bytes.len(),
            FileContents::Assembly(text) | FileContents::Ir(text) | FileContents::Lox(text) => {
                text.len()
            }
        }
    }
}

pub fn names<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> String {
    paths.into_iter().map(|path| name(path)).collect::<Vec<_>>().join(", ")
}

/// The file to read for `path`, which is standard input for `-`.
pub fn file(path: &Path) -> &Path {
    if path == STANDARD_STREAM { Path::new("/dev/stdin") } else { path }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// The object or the archive for these C files, objects and archives.
pub fn link(paths: &[PathBuf], clang: &ClangArgs) -> Result<Vec<u8>> {
    let units = paths.iter().map(|path| match extension(path).as_str() {
        // A file that cannot be read gets the same message in every language.
        "c" => read(path).map(|_| Unit::Source(path)),
        "o" | "a" => read(path).map(Unit::Compiled),
        "s" | "bin" | "sir" | "lox" => {
            bail!("{}: only .c, .o and .a files can be linked", name(path))
        }
        _ => bail!("{}: a program's name ends in .c, .o, .a, .s, .bin, .sir or .lox", name(path)),
    });
    toolchain::link(units.collect::<Result<_>>()?, clang)
}

/// The bytes of a file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let (file, mut bytes) = (File::open(file(path))?, Vec::new());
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
    let (text, encoding, damaged) = UTF_8.decode(&bytes);
    if damaged {
        let encoding = encoding.name();
        note!("{}: warning: bytes that are not {encoding} are read as U+FFFD", name(path));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The lines of standard input as they arrive, decoded and parted as those of [`read_text`] are.
pub fn piped_lines() -> impl Iterator<Item = Result<String>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let text = decoder.encoding(Some(UTF_8)).bom_override(true).strip_bom(true).build(io::stdin());
    BufReader::new(text).lines().flat_map(|line| match line {
        Ok(line) => {
            if line.contains(char::REPLACEMENT_CHARACTER) {
                note!("standard input: warning: bytes that are not text are read as U+FFFD");
            }
            line.split('\r').map(|line| Ok(line.into())).collect()
        }
        Err(error) => vec![Err(error.into())],
    })
}
