//! The commands that the last release's manual shows, on that release's examples.

use crate::support::{Folder, assert_has};

const EXAMPLES: &str = "host-tests/released/examples";

#[test]
fn its_programs_give_their_results() {
    let folder = Folder::new();
    let results = [
        ("tree.c", "0x5e41"),
        ("list.c", "0xf423f"),
        ("sum.c", "0x13ba"),
        ("greeting.s", "0x69"),
        ("list.s", "0x12a06b550"),
        ("list.sir", "0x7a314"),
    ];
    for (file, result) in results {
        folder.run(&format!("run {EXAMPLES}/{file} --stats")).gives(result);
    }
    folder.run(&format!("boot {EXAMPLES}/list.c")).gives("0xf423f");
    folder.run(&format!("run {EXAMPLES}/mistakes.c --entry overrun")).exits(
        3,
        &[
            "out of bounds: access of 4 bytes at offset 40 of an object of 40 bytes",
            "mistakes.c:15",
        ],
    );
}

#[test]
fn its_programs_are_shown_and_saved() {
    let folder = Folder::new();
    assert_has(&folder.run(&format!("compile {EXAMPLES}/list.c --emit asm")).success(), &["call"]);
    folder.run(&format!("compile {EXAMPLES}/list.sir --emit obj -o list.o")).success();
    assert!(folder.read("list.o").starts_with(b"\x7fELF"));
}

#[test]
fn its_firewall_filters_a_capture() {
    let folder = Folder::new();
    folder.run("traffic 1000 -o capture").success();
    let options = "--pcap capture --timer expire --map open_ports:0050=0000000000000000";
    let verdicts = folder.run(&format!("run {EXAMPLES}/firewall.c {options}")).success();
    assert_eq!(verdicts.lines().count(), 1000);
    assert_has(&verdicts, &["pass", "drop"]);
}
