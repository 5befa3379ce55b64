//! gdb and `perf`, on a program that runs on the host.

use std::fs;
use std::process::Command;

use crate::support::*;

const COMMAND: &str = env!("CARGO_BIN_EXE_stillpoint");

/// It has the program of the guide.
fn folder() -> Folder {
    let guide = fs::read_to_string(repository().join("docs/guides/debug-a-program.md")).unwrap();
    let (program, _) = guide.split_once("```c\n").unwrap().1.split_once("```").unwrap();
    Folder::new().with("fib.c", program)
}

#[test]
fn gdb_stops_on_a_line_of_c_and_shows_the_callers() {
    let folder = folder();
    folder.run("build fib.c -o fib.a").success();
    for options in ["--tier opt", "--tier fast", "--tier fast --harden"] {
        let settings =
            ["debuginfod enabled off", "disable-randomization off", "breakpoint pending on"];
        let steps = ["break fib.c:7", "run", "continue", "backtrace", "delete", "continue"];
        let mut gdb = Command::new("gdb");
        gdb.args(["-nx", "-batch"]).args(settings.map(|it| format!("-iex=set {it}")));
        gdb.args(steps.map(|it| format!("-ex={it}"))).current_dir(folder.path(""));
        gdb.args(["--args", COMMAND, "run", "fib.a", "--debug"]).args(options.split(' '));
        let stop =
            ["Breakpoint 1", "fib () at", "fib.c:7\n", "7\t    return fib(n - 1) + fib(n - 2);"];
        let callers =
            ["#0 ", "fib () at", "fib.c:7\n", "#1 ", "fib () at", "main () at", "fib.c:15\n"];
        let end = ["0x0\n", "exited normally"];
        assert_has(
            &Outcome::of(&mut gdb, "").success(),
            &[&stop[..], &stop, &callers, &end].concat(),
        );
    }
}

#[test]
fn perf_names_the_function_that_takes_the_time() {
    if !is_installed("/usr/bin/perf") {
        return;
    }
    let folder = folder();
    folder.run("build fib.c -o fib.a").success();
    let shell = "echo $$; exec \"$0\" run fib.a --perf-map --tier fast";
    let record = ["record", "-N", "-e", "cpu-clock:u", "-o", "samples", "sh", "-c", shell, COMMAND];
    let recorded = Outcome::of(Command::new("perf").args(record).current_dir(folder.path("")), "");
    if recorded.stderr.contains("perf_event_paranoid") || recorded.stderr.contains("No permission")
    {
        return stillpoint_tests::skip("this user may not run perf");
    }
    let map = format!("/tmp/perf-{}.map", recorded.success().lines().next().unwrap());
    let report = folder.tool("perf", &["report", "-i", "samples", "--stdio", "--sort", "symbol"]);
    fs::remove_file(map).unwrap();
    assert_has(&report, &["[.] fib"]);
}

#[test]
fn the_map_for_perf_has_main_although_it_is_inlined() {
    // Of the second, not one instruction is left.
    for body in ["return n++;", "return 0;"] {
        let folder =
            Folder::new().with("p.c", format!("volatile int n; int main(void) {{ {body} }}"));
        let mut child = folder
            .command("run p.c --perf-map")
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        assert!(child.wait().unwrap().success());
        let path = format!("/tmp/perf-{}.map", child.id());
        let map = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();
        assert_eq!(map.lines().next().unwrap().split(' ').nth(2), Some("main"), "{map}");
    }
}

#[test]
fn what_has_no_code_to_show_is_refused() {
    let folder = Folder::new();
    folder
        .run("run examples/list.s --debug --tier interp")
        .exits(1, &["interpreter makes no code"]);
    let folder = folder.with("p.lox", "print 1;");
    for arguments in ["examples/list.sir --perf-map", "p.lox --perf-map", "p.lox --debug"] {
        folder.run(&format!("run {arguments}")).exits(1, &["are for eBPF"]);
    }
}
