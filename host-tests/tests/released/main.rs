//! The files that the last release wrote still open, and mean the same.

mod listing;

use std::fs;

use listing::listing;
use stillpoint_alloc::System;
use stillpoint_codegen::tables::{LineTable, StackMaps};
use stillpoint_codegen::text;
use stillpoint_tests::repository;

#[test]
fn every_form_of_ir_text_1_is_read() {
    let stored = include_str!("../../released/every_form.sir");
    assert_eq!(text::print(&text::parse(stored, &System).unwrap()).to_string(), stored);
}

/// Beside each pair of tables is the listing that the release's own readers gave.
#[test]
fn tables_of_version_1_read_as_they_did() {
    let mut all = String::new();
    for entry in fs::read_dir(repository().join("host-tests/released/tables")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|it| it == "txt") {
            let [maps, lines] =
                ["maps", "lines"].map(|it| fs::read(path.with_extension(it)).unwrap());
            assert!(maps.starts_with(b"SPSM\x01") && lines.starts_with(b"SPLN\x01"));
            let found =
                listing(&StackMaps::parse(&maps).unwrap(), &LineTable::parse(&lines).unwrap());
            assert_eq!(found, fs::read_to_string(&path).unwrap(), "{}", path.display());
            all += &found;
        }
    }
    // A root in a frame, a range, a derived reference, deopt state, an unwind edge and an inlined call.
    for part in ["[rbp-", "]x", "<-", "deopt", "landing Some", "), ("] {
        assert!(all.contains(part), "no table has `{part}`");
    }
}
