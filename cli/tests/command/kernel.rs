//! What the kernel promises: right results, and that no program can harm it.

use std::fmt::Write;
use std::{env, fs};

use crate::support::{Folder, Outcome, assert_has, expected, figures, repository};

/// Runs every `step`th program of `folder` in one boot, or in a full run all, and checks the kernel's
/// stack and page tables.
fn all_give_their_results(folder: &str, step: usize, options: &str) {
    let step = if env::var_os("STILLPOINT_FULL").is_some() { 1 } else { step };
    let programs: Vec<_> = expected(folder).into_iter().step_by(step).collect();
    let mut script = String::new();
    for (file, _) in &programs {
        writeln!(script, "load {file} --entry entry {options} --name {file}").unwrap();
        writeln!(script, "run {file} --timeout 600000").unwrap();
    }
    let output = Folder::new().shell(&format!("stats\n{script}stats")).success();
    let results: Vec<&str> = output.lines().filter(|line| line.starts_with("0x")).collect();
    assert_eq!(results, programs.iter().map(|it| &it.1).collect::<Vec<_>>(), "{output}");

    assert_eq!(figures(&output, "stack_bytes"), [16 << 10; 2]);
    assert!(figures(&output, "stack_peak_bytes")[1] < 14 << 10, "{output}");
    assert_eq!(figures(&output, "writable_executable_pages"), [0, 0]);
    let executable = figures(&output, "executable_pages");
    assert!(executable[1] >= executable[0] + programs.len() as u64);
}

#[test]
fn the_workloads_give_their_results() {
    all_give_their_results("workloads", 5, "--heap 64M");
}

#[test]
fn the_legal_cases_give_their_results_under_stress() {
    all_give_their_results("cases", 1, "--gc-stress 1");
}

#[test]
fn binary_trees_survives_stress() {
    let (file, result) =
        expected("workloads").into_iter().find(|it| it.0.contains("binary_trees")).unwrap();
    Folder::new().run(&format!("boot {file} --tier fast --gc-stress 1000000")).gives(&result);
}

#[test]
fn every_faulty_case_is_stopped_in_one_boot_and_packets_still_flow() {
    let mut script = "load examples/firewall.c\nattach firewall xdp\n".to_owned();
    let mut faults = Vec::new();
    for file in fs::read_dir(repository().join("host-tests/cases/faulty")).unwrap() {
        let path = file.unwrap().path();
        let (source, name) =
            (fs::read_to_string(&path).unwrap(), path.file_stem().unwrap().display());
        let kinds = [
            "out of bounds",
            "null pointer",
            "bad pointer",
            "read-only",
            "stack overflow",
            "out of memory",
            "timeout",
        ];
        let kind =
            kinds.into_iter().find(|kind| source.lines().next().unwrap().contains(kind)).unwrap();
        let timeout = if kind == "timeout" { 20 } else { 60_000 };
        writeln!(script, "load host-tests/cases/faulty/{name}.c --entry entry --heap 4M").unwrap();
        writeln!(script, "run {name} --timeout {timeout}").unwrap();
        faults.push(format!("\n{name}: {kind}"));
    }
    assert!(faults.len() >= 11);
    let output = Folder::new().shell(&(script + "traffic 1000")).success();
    assert_has(&output, &faults.iter().map(String::as_str).collect::<Vec<_>>());
    let alone = Folder::new().shell("load examples/firewall.c\nattach firewall xdp\ntraffic 1000");
    assert_has(&output, &[alone.success().lines().last().unwrap()]);
    assert_has(&output, &["1000 packets: ", " drop, ", " pass, ", " tx"]);
}

#[test]
fn a_thousand_rounds_of_load_run_and_unload_leak_nothing() {
    let program = "#include <stillpoint.h>\nu64 *kept;
        u64 entry(void) { kept = gc_new_array(u64, 5); return gc_len(kept); }";
    let folder = Folder::new()
        .with("p.o", stillpoint_tests::bpf::Clang::default().source(program))
        .with("empty", "");
    let round =
        |tier| format!("load p.o --tier {tier}\nattach p timer\nrun p --mem empty\nunload p\n");
    let rounds: String =
        ["opt", "fast", "opt", "interp"].into_iter().cycle().take(1000).map(round).collect();
    let output =
        folder.shell(&format!("stats\nload p.o\nstats\nunload p\n{rounds}stats")).success();
    assert_eq!(output.matches("0x5\n").count(), 1000);
    for key in ["heap_used_bytes", "frames_used", "executable_pages"] {
        let [before, loaded, after] = figures(&output, key)[..] else { panic!("{output}") };
        assert!(loaded > before && after == before, "{key}: {before}, {loaded}, {after}");
    }
}

#[test]
fn an_idle_kernel_collects_what_a_program_has_let_go_of() {
    let program = "#include <stillpoint.h>\nu8 *volatile kept;
        u64 fill(void) { kept = gc_alloc(100000); return 0; }
        u64 drop(void) { kept = 0; return 0; }";
    // A tick is an idle moment, and a few hundred of them start a cycle in so small a heap.
    let script = "load p.c\nrun p fill\nstats p\nrun p drop\nsleep 2000\nstats p";
    let output = Folder::new().with("p.c", program).shell(script).success();
    let [before, after] = figures(&output, "heap_used_bytes")[..] else { panic!("{output}") };
    assert!(before >= 100_000 && after == 0, "{output}");
}

#[test]
fn hooks_that_fault_or_hang_are_logged_and_the_others_go_on() {
    let hang = "#define STILLPOINT_XDP\n#include <stillpoint.h>
        SEC(\"xdp\") int hang(struct xdp_md *c) { for (volatile int i = 0;; i++); }";
    let count = "long calls; long tick(void) { return ++calls; }";
    let outcome = Folder::new().with("hang.c", hang).with("count.c", count).shell(
        "load examples/mistakes.c
         load count.c
         load hang.c
         attach mistakes timer overrun --every 1
         attach mistakes timer spin --every 1 --timeout 2
         attach count timer --every 1
         attach hang xdp --timeout 2
         traffic 30
         detach hang
         traffic 5
         stats count",
    );
    outcome.exits(
        0,
        &["mistakes: out of bounds", "mistakes.c:15", "mistakes: timeout", "further faults"],
    );
    outcome.exits(0, &["hang: timeout", "hang.c:3"]);
    assert_has(&outcome.stdout, &["30 packets: 30 aborted", "5 packets: 5 pass"]);
    assert!(figures(&outcome.stdout, "calls")[0] >= 20);
}

#[test]
fn a_program_that_wants_more_than_the_machine_has_is_stopped() {
    let folder = Folder::new().with("large", vec![0; 20 << 20]).with("p.s", "exit");
    let list = "host-tests/cases/faulty/endless_list.c";
    let script =
        format!("load {list} --heap 1G\nrun endless_list\nunload endless_list\nload p.s\nrun p");
    let output = Outcome::of(&mut folder.command("boot --ram 32M"), &script).success();
    assert_has(&output, &["endless_list: out of memory", "0x0"]);
    folder.run("boot p.s --ram 32M --mem large").exits(1, &["out of memory"]);
}
