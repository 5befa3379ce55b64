//! `--trusted` leaves out the masks against speculation, and nothing else.

use crate::support::{Folder, MACHINES};

/// Reads the byte of the memory that its first byte names.
const INDEXED: &str = "ldxb %r2, [%r1]\nadd %r1, %r2\nldxb %r0, [%r1]\nexit";
const COMPILERS: [&str; 2] = ["opt", "fast"];

fn folder() -> Folder {
    Folder::new().with("p.s", INDEXED).with("inside", [2, 0, 7]).with("outside", [3, 0, 7])
}

fn masks(listing: &str) -> usize {
    listing.matches("cmov").count()
}

#[test]
fn compile_masks_unless_the_program_is_trusted() {
    let folder = folder();
    for tier in COMPILERS {
        let masks =
            |flags| masks(&folder.run(&format!("compile p.s --tier {tier} {flags}")).success());
        assert!(masks("--trusted") < masks(""), "{tier}");
        assert!(masks("--trusted") < masks("--trusted --harden"), "{tier}");
    }
}

#[test]
fn a_trusted_program_has_less_code_and_all_its_checks() {
    let folder = folder();
    for machine in MACHINES {
        for tier in COMPILERS {
            let run = |flags| folder.run(&format!("{machine} p.s --tier {tier} --stats {flags}"));
            let code_bytes = |flags| run(flags).gives("0x7").stats()["code_bytes"];
            assert!(code_bytes("--mem inside --trusted") < code_bytes("--mem inside"), "{tier}");
            run("--mem outside --trusted").exits(3, &["out of bounds"]);
        }
    }
}

#[test]
fn the_shell_loads_masked_unless_it_is_told() {
    let script = "load p.s --trusted\ndisasm p\nreplace p p.s\ndisasm p";
    let output = folder().shell(script).success();
    let (trusted, masked) = output.split_once("--trusted changes from on to off").unwrap();
    assert!(masks(trusted) < masks(masked), "{output}");
}

/// `run --harden` lets the passes conclude from a test, and `compile` must show that code.
#[test]
fn hardened_code_is_compiled_as_it_is_run() {
    let source = "ldxb %r0, [%r1]\njgt %r0, 9, out\njgt %r0, 20, never\nout:\nexit\n\
                  never:\nmov %r0, 77\nexit";
    let folder = Folder::new().with("p.s", source);
    let after = |pass| folder.run(&format!("compile p.s --harden --print-after {pass}")).success();
    assert!(after("verify").contains("77"));
    assert!(!after("expand").contains("77"));
}
