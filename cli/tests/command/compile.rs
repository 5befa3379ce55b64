//! `stillpoint compile`.

use crate::support::{Folder, assert_has, is_installed};

const PROGRAMS: [&str; 2] = ["examples/tree.c", "examples/list.sir"];

#[test]
fn each_output_shows_the_same_safepoints() {
    let folder = Folder::new();
    for program in PROGRAMS {
        for tier in ["opt", "fast"] {
            let compile =
                |options| folder.run(&format!("compile {program} --tier {tier} {options}"));
            let maps = compile("--emit stackmaps --stats");
            let listed = maps.success().lines().filter(|line| line.starts_with("  ")).count();
            assert_eq!(maps.stats()["safepoints"], listed as u64);
            assert_has(&compile("--emit asm").success(), &["entry:", "call", "roots", "ret"]);
            let checked = compile("--check");
            assert_eq!(
                checked.exits(0, &[&format!("all {listed} stack maps are exact")]).stdout,
                ""
            );
        }
    }
}

#[test]
fn the_ir_reads_back_as_it_was_written() {
    let folder = Folder::new();
    for program in PROGRAMS {
        assert_eq!(folder.run(&format!("compile {program} -o out.sir")).success(), "");
        let again = folder.run("compile out.sir --emit ir").success();
        assert_has(&again, &["func @entry"]);
        assert_eq!(again.as_bytes(), folder.read("out.sir"));
    }
}

#[test]
fn passes_are_printed_in_order() {
    let folder = Folder::new();
    let print = |options| folder.run(&format!("compile examples/list.sir --print-after {options}"));
    let passes = ["after verify", "after simplify", "after select", "after allocate", "after emit"];
    assert_has(&print("all").success(), &passes);
    assert_eq!(print("select").success().matches(" after ").count(), 1);
    print("select --tier fast").exits(1, &["no pass `select`", "emit"]);
    let beside = print("select --emit asm");
    assert!(!beside.exits(0, &["after select"]).stdout.contains("after select"));
}

#[test]
fn an_object_links_into_a_c_program() {
    let folder = Folder::new()
        .with("triple.sir", "func @triple(x: i64) -> i64 {\n y = mul x, 3\n return y\n}")
        .with("main.c", "long triple(long); int main(void) { return triple(14) != 42; }");
    folder.run("compile triple.sir --portable -o triple.o").success();
    folder.tool("cc", &["main.c", "triple.o", "-o", "main"]);
    folder.tool(folder.path("main").to_str().unwrap(), &[]);

    folder.run("compile examples/tree.c --emit obj -o tree").success();
    assert_has(&folder.tool("readelf", &["-SW", "tree"]), &[".text", ".llvm_stackmaps"]);
    assert_has(&folder.tool("readelf", &["--debug-dump=decodedline", "tree"]), &["tree.c"]);
}

#[test]
fn portable_code_is_the_same_whichever_processor_compiles_it() {
    const EMULATOR: &str = "/usr/bin/qemu-x86_64";
    if !is_installed(EMULATOR) {
        return;
    }
    let (folder, command) = (Folder::new(), env!("CARGO_BIN_EXE_stillpoint"));
    let code = |processor, option| {
        let compile = ["-cpu", processor, command, "compile", "examples/list.sir", option];
        folder.tool(EMULATOR, &compile)
    };
    // Loops are padded for Skylake.
    let portable = code("qemu64", "--portable");
    assert_ne!(code("Skylake-Client", "--tier=opt"), portable);
    assert_eq!(code("Skylake-Client", "--portable"), portable);
    assert_has(
        &folder.run("compile examples/list.sir --portable --harden").success(),
        &["endbr64"],
    );
}

#[test]
fn stats_give_the_checks_that_remain_and_each_layout() {
    let outcome = Folder::new().run("compile examples/tree.c --stats");
    outcome.exits(
        0,
        &["instructions=", "compile_ns=", "code_bytes=", "checks=", "layout=", "tree.c:14"],
    );
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let folder = Folder::new().with("bad.s", "nonsense").with("out", "kept");
    folder.run("compile bad.s -o out").exits(1, &["bad.s"]);
    folder.run("compile examples/list.sir --tier interp -o out").exits(1, &["--tier opt or fast"]);
    assert_eq!(folder.read("out"), b"kept");
}
