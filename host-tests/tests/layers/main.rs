//! Imports run one way, between folders as between crates. `docs/internals/architecture.md` has the floors.

mod imports;

use std::fs;
use std::path::PathBuf;

use imports::Crate;

fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[track_caller]
fn assert_none(what: &str, found: Vec<String>) {
    assert!(found.is_empty(), "{what}:\n  {}", found.join("\n  "));
}

#[test]
fn no_crate_has_a_circle_of_imports_through_a_folder() {
    let sources = fs::read_dir(repository()).unwrap().map(|it| it.unwrap().path().join("src"));
    let sources: Vec<_> = sources.filter(|source| source.is_dir()).collect();
    assert!(sources.len() >= 10);
    let circles = sources.iter().flat_map(|source| {
        let circles = Crate::read(source).circles().into_iter();
        circles.map(move |import| format!("{}: {import}", source.display()))
    });
    assert_none("these imports lie on circles", circles.collect());
}

#[test]
fn the_folders_of_bpf_import_only_from_lower_floors() {
    let floors: &[&[&str]] = &[
        &["linux"],
        &["host"],
        &["run"],
        &["lower"],
        &["analysis"],
        &["abi"],
        &["load", "maps"],
        &["model"],
    ];
    assert_none("these go up", Crate::read(&repository().join("bpf/src")).upward_imports(floors));
}

#[test]
fn the_ir_and_its_passes_know_no_machine() {
    let floors: &[&[&str]] = &[
        &["compile"],
        &["x64"],
        &["regalloc", "tables", "debug"],
        &["text", "interp"],
        &["opt", "gc"],
        &["cleanup"],
        &["verify"],
        &["inline"],
        &["analysis"],
        &["ir"],
        &["options", "register"],
    ];
    let codegen = Crate::read(&repository().join("codegen/src"));
    assert_none("these go up", codegen.upward_imports(floors));
}

#[test]
fn nothing_is_public_and_hidden() {
    let mut hidden = Vec::new();
    let mut unread = vec![repository()];
    while let Some(path) = unread.pop() {
        if path.is_dir() && !["target", "host-tests", ".git"].iter().any(|it| path.ends_with(it)) {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && fs::read_to_string(&path).unwrap().contains("doc(hidden)")
        {
            hidden.push(path.display().to_string());
        }
    }
    assert_none("document it, make it private, or put it behind `testing`", hidden);
}

#[test]
fn a_planted_circle_is_found_through_re_exports_and_in_expressions() {
    let planted = |low: &str| {
        let mut modules = Crate::default();
        modules.add("lib.rs", "mod high; mod low; pub use high::Top as Renamed;");
        modules.add("high/mod.rs", "mod inner; pub use inner::Top;");
        modules.add("high/inner.rs", "use crate::low::{self, Bottom}; pub struct Top;");
        modules.add("low/mod.rs", low);
        (modules.circles().len(), modules.upward_imports(&[&["high"], &["low"]]).len())
    };
    assert_eq!(planted("pub struct Bottom; mod tests { use crate::Renamed; }"), (0, 0));
    assert_eq!(planted("use crate::Renamed;"), (2, 1));
    assert_eq!(planted("use super::high::*;"), (2, 1));
    assert_eq!(planted("fn f() { crate::high::Top::new(); }"), (2, 1));
}
