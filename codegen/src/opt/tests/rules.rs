//! Which rules have fired, against those that the source has.
//!
//! A rule ends by calling one of the `Rewriter`'s methods that track their caller. So each line with
//! such a call is a rule, and nobody has to list them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::string::String;
use std::vec::Vec;
use std::{format, fs, thread_local, vec};

/// Files and lines.
pub type Fired = BTreeSet<(&'static str, u32)>;

thread_local! {
    pub static FIRED: RefCell<Fired> = RefCell::default();
}

/// How a rule ends. A line with one of the last three makes a result that is not tracked, so it never
/// counts as fired.
const ENDINGS: [&str; 7] = [
    ".becomes",
    ".is_constant(",
    ".equals(",
    ".concludes(",
    "Folded::Value",
    "Folded::Changed",
    "Folded::Nothing",
];

#[track_caller]
pub fn note() {
    let rule = Location::caller();
    FIRED.with_borrow_mut(|fired| fired.insert((rule.file(), rule.line())));
}

fn sources() -> Vec<PathBuf> {
    let (mut files, mut pending) =
        (Vec::new(), vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src/opt")]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(_) if path.ends_with("tests") => {}
            Ok(folder) => pending.extend(folder.map(|entry| entry.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files
}

/// The place and the text of each rule that is not among `fired`.
pub fn missing_from(fired: &Fired) -> Vec<String> {
    let mut missing = Vec::new();
    for path in sources() {
        let (source, mut is_tracker) = (fs::read_to_string(&path).unwrap(), false);
        if !source.contains("Rewriter") && !source.contains("impl Ranges") {
            continue;
        }
        for (line, number) in source.lines().zip(1..) {
            is_tracker = line.contains("track_caller") || is_tracker && !line.is_empty();
            let is_rule = !is_tracker && ENDINGS.iter().any(|ending| line.contains(ending));
            if is_rule && !fired.iter().any(|&(file, at)| at == number && path.ends_with(file)) {
                missing.push(format!("{}:{number}: {}", path.display(), line.trim()));
            }
        }
    }
    missing
}
