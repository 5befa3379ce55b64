//! The programs' libc, whose text is inside the command.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file of the folder `libc`.
#[derive(Hash)]
pub struct LibraryFile {
    pub path: &'static str,
    text: &'static str,
    /// The oldest version of clang that is needed to compile it.
    pub oldest_clang: u32,
}

macro_rules! files {
    ($($path:literal $(from $version:literal)?),* $(,)?) => {
        &[$(LibraryFile {
            path: $path,
            text: include_str!(concat!("../../libc/", $path)),
            oldest_clang: 0 $(+ $version)?,
        }),*]
    };
}

const HEADERS: &str = "include";
const FILES: &[LibraryFile] = files![
    "include/alloca.h",
    "include/assert.h",
    "include/bits/allocators.h",
    "include/bits/many_arguments.h",
    "include/bits/wordsize.h",
    "include/ctype.h",
    "include/errno.h",
    "include/gnu/stubs.h",
    "include/stdio.h",
    "include/stdlib.h",
    "include/string.h",
    "src/complex.c" from 23,
    "src/ctype.c",
    "src/errno.c",
    "src/float.c" from 23,
    "src/format.h",
    "src/int128.c" from 23,
    "src/library.h",
    "src/math.c" from 23,
    "src/printf.c",
    "src/printf_float.c",
    "src/sort.c",
    "src/stdio.c",
    "src/stdlib.c",
    "src/string.c",
];

impl LibraryFile {
    /// The symbols that it defines. The line of each starts with `__EXPORT`, and the name is the last
    /// word before its parameters or its value.
    fn symbols(&self) -> impl Iterator<Item = &'static str> {
        self.text.lines().filter_map(|line| {
            let declaration = line.strip_prefix("__EXPORT ")?.split(['(', '=']).next()?;
            declaration.trim_end().rsplit([' ', '*']).next()
        })
    }
}

/// All the text that a file of the library could include.
pub fn all_text() -> impl Hash {
    (FILES, stillpoint_bpf::HEADER)
}

pub fn file_defining(symbol: &str) -> Option<&'static LibraryFile> {
    FILES.iter().find(|file| file.symbols().any(|name| name == symbol))
}

/// Writes the headers that a program may include into `folder`, which need not exist.
pub fn write_headers(folder: &Path) -> io::Result<()> {
    write(&folder.join("stillpoint.h"), stillpoint_bpf::HEADER)?;
    FILES.iter().try_for_each(|file| match Path::new(file.path).strip_prefix(HEADERS) {
        Ok(path) => write(&folder.join(path), file.text),
        Err(_) => Ok(()),
    })
}

/// Writes the whole library into `folder`. The headers are then at [`headers_in`] it.
pub fn write_all(folder: &Path) -> io::Result<()> {
    write(&headers_in(folder).join("stillpoint.h"), stillpoint_bpf::HEADER)?;
    FILES.iter().try_for_each(|file| write(&folder.join(file.path), file.text))
}

pub fn headers_in(folder: &Path) -> PathBuf {
    folder.join(HEADERS)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
