//! From C files and objects to something that the loader reads: one object, or an archive of them.
//!
//! ```text
//! a.c --clang--> a.o --+
//! b.o -----------------+--> undefined names --> the library's files that define them --clang--+
//!                      ^                                                                      |
//!                      +----------------------------------------------------------------------+
//! ```
//!
//! libc is kept as source, and compiled by the user's clang when a program first needs it. The
//! loader then links the members of the archive, and drops each function that no entry reaches.

mod advice;
mod cache;
mod clang;
mod library;
mod narrow_arguments;

use std::collections::BTreeSet;
use std::path::Path;
use std::{io, panic, thread};

use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSymbol, SymbolScope};

use self::clang::Clang;
pub use self::clang::ClangArgs;
pub use self::library::write_headers;
use crate::output::name;

/// An input of the link.
pub enum Unit<'a> {
    Source(&'a Path),
    /// An object or an archive.
    Compiled(Vec<u8>),
}

/// Compiles `units`, and adds what they need of libc.
pub fn link(units: Vec<Unit<'_>>, options: &ClangArgs) -> Result<Vec<u8>> {
    // It is looked for only once there is something to compile.
    let mut clang = None;
    let mut objects = compile(&units, &mut clang, options)?;
    let has_own_malloc = objects.iter().any(|object| defines_an_allocator(object));
    if has_own_malloc && let Some(clang) = &mut clang {
        clang.has_own_malloc = true;
    }
    if has_own_malloc && units.len() > 1 {
        objects = compile(&units, &mut clang, options)?;
        // An archive's part of the library has our allocators inlined, so that is compiled again too.
        objects.retain(|object| !is_of_the_library(object));
    }

    let (mut symbols, mut linked) = (Symbols::default(), BTreeSet::new());
    objects.iter().for_each(|object| symbols.add(object));
    loop {
        let missing = symbols.used.difference(&symbols.defined);
        let mut wanted: Vec<_> = missing.filter_map(|name| library::file_defining(name)).collect();
        wanted.retain(|file| linked.insert(file.path));
        if wanted.is_empty() {
            break;
        }
        let clang = found(&mut clang).context("the program uses libc")?;
        clang.has_own_malloc = has_own_malloc;
        let clang = &*clang;
        for object in side_by_side(&wanted, |file| clang.compile_library(file)) {
            symbols.add(objects.push_mut(object?));
        }
    }
    Ok(if objects.len() == 1 { objects.remove(0) } else { archive(&objects)? })
}

fn compile(
    units: &[Unit<'_>],
    clang: &mut Option<Clang>,
    options: &ClangArgs,
) -> Result<Vec<Vec<u8>>> {
    let mut objects = Vec::new();
    for unit in units {
        match unit {
            Unit::Source(path) => {
                let object = found(clang).and_then(|clang| clang.compile(path, options));
                objects.push(object.with_context(|| name(path))?);
            }
            Unit::Compiled(bytes) => {
                objects.extend(members(bytes).unwrap_or_else(|| vec![bytes.clone()]))
            }
        }
    }
    Ok(objects)
}

/// Whether `object` has one of the functions that `stdlib.h` inlines.
fn defines_an_allocator(object: &[u8]) -> bool {
    const ALLOCATORS: [&str; 5] = ["malloc", "calloc", "realloc", "aligned_alloc", "free"];
    let Ok(object) = object::File::parse(object) else { return false };
    let mut defined = object.symbols().filter(|it| it.is_global() && !it.is_undefined());
    defined.any(|it| !is_librarys(&it) && it.name().is_ok_and(|name| ALLOCATORS.contains(&name)))
}

fn is_of_the_library(object: &[u8]) -> bool {
    let Ok(object) = object::File::parse(object) else { return false };
    let mut defined = object.symbols().filter(|it| it.is_global() && !it.is_undefined()).peekable();
    defined.peek().is_some()
        && defined.all(|it| {
            is_librarys(&it) && it.name().is_ok_and(|name| library::file_defining(name).is_some())
        })
}

/// The library's own definitions are weak and hidden.
fn is_librarys(symbol: &object::Symbol<'_, '_>) -> bool {
    symbol.is_weak() && symbol.scope() == SymbolScope::Linkage
}

fn found(clang: &mut Option<Clang>) -> Result<&mut Clang> {
    Ok(match clang {
        Some(clang) => clang,
        None => clang.insert(Clang::find()?),
    })
}

/// The results of `work` on each of a few items, each from a thread of its own.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
            .collect()
    })
}

/// The global names of the objects so far.
#[derive(Default)]
struct Symbols {
    defined: BTreeSet<String>,
    used: BTreeSet<String>,
}

impl Symbols {
    /// An object that cannot be read adds none. The loader will say what is wrong with it.
    fn add(&mut self, object: &[u8]) {
        let Ok(object) = object::File::parse(object) else { return };
        for symbol in object.symbols().filter(|symbol| symbol.is_global()) {
            let name = symbol.name().map(str::to_owned);
            match symbol.is_undefined() {
                // As with any linker, a weak reference brings nothing in.
                true if symbol.is_weak() => {}
                true => self.used.extend(name),
                false => self.defined.extend(name),
            }
        }
    }
}

/// The members of `file`, if it is a whole archive.
fn members(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let members = ArchiveFile::parse(file).ok()?.members();
    members.map(|member| Some(member.ok()?.data(file).ok()?.to_vec())).collect()
}

fn archive(objects: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let mut archive = ar::Builder::new(Vec::new());
    for (number, object) in objects.iter().enumerate() {
        let mut header = ar::Header::new(format!("{number}.o").into(), object.len() as u64);
        header.set_mode(0o644);
        archive.append(&header, &object[..])?;
    }
    archive.into_inner()
}
