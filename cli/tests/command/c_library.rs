//! The programs' libc, against the host's own.

use std::process::Command;

use stillpoint_tests::bpf::Clang;

use crate::support::*;

/// Checks that a program of `cli/tests/programs` prints what it does natively, and has that status.
/// Each run is a version of clang and the command's arguments.
fn check_against_native(program: &str, runs: &[(u32, &str)]) {
    let (folder, path) = (Folder::new(), format!("cli/tests/programs/{program}.c"));
    folder.tool("cc", &["-w", "-fno-builtin", &path, "-lm", "-o", "native"]);
    let mut native = Command::new("sh");
    let native = native.args(["-c", "stdbuf -o0 ./native 2>&1"]).current_dir(folder.path(""));
    let native = native.output().unwrap();
    assert!(native.stdout.len() > 100, "{native:?}");
    for &(version, arguments) in runs {
        let Some(clang) = Clang::version(version) else { continue };
        let mut command = folder.command(&format!("{arguments} {path} --cflag -w"));
        let output = command.env("CLANG", clang.program()).output().unwrap();
        let (ours, theirs) = (
            printed(&output.stderr).split(|&it| it == b'\n'),
            native.stdout.split(|&it| it == b'\n'),
        );
        for (ours, theirs) in ours.zip(theirs) {
            assert_eq!(
                ours.escape_ascii().to_string(),
                theirs.escape_ascii().to_string(),
                "{command:?}"
            );
        }
        assert_eq!(printed(&output.stderr).len(), native.stdout.len(), "{command:?}");
        let result = str::from_utf8(&output.stdout).unwrap().trim().trim_start_matches("0x");
        let status = u64::from_str_radix(result, 16).unwrap() as u8;
        assert_eq!(Some(status.into()), native.status.code(), "{command:?}");
    }
}

#[test]
fn printf() {
    let runs =
        [(14, "run"), (19, "run --tier interp"), (22, "run --tier fast"), (23, "boot --tier fast")];
    check_against_native("library/printf", &runs);
}

#[test]
fn strings() {
    check_against_native("library/strings", &[(14, "run --tier interp"), (23, "run")]);
}

#[test]
fn numbers() {
    check_against_native("library/numbers", &[(14, "run --tier fast"), (23, "run")]);
}

#[test]
fn allocators_and_sorting() {
    let runs = [
        (14, "run --gc-stress 5"),
        (22, "run --tier interp"),
        (23, "run --tier fast --gc-stress 5"),
    ];
    check_against_native("library/memory", &runs);
}

#[test]
fn qsort_is_stable_with_little_heap_and_with_none() {
    let folder = Folder::new().with(
        "p.c",
        "#include <stdlib.h>
         enum { COUNT = 300 };
         struct __attribute__((packed)) item { char key; int *serial; } items[COUNT];
         void *volatile filler;
         int by_key(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }
         int main(void) {
             int in_order = 0;
             for (int i = 0; i < COUNT; i++) items[i].serial = malloc(sizeof(int));
             for (unsigned size = 1000; size >= 8; size /= 11) {
                 for (void **link; (link = malloc(size)); filler = link) *link = filler;
                 for (unsigned i = 0; i < COUNT; i++) items[i].key = i * i * 7 % 31, *items[i].serial = i;
                 qsort(items, COUNT, sizeof *items, by_key);
                 for (struct item *it = items + 1; it < items + COUNT; it++)
                     in_order += it[-1].key * COUNT + *it[-1].serial < it->key * COUNT + *it->serial;
             }
             return in_order;
         }",
    );
    folder.run("build p.c -o p.a").success();
    for tier in TIERS {
        folder.run(&format!("run p.a --heap 128K --tier {tier}")).gives(&format!("{:#x}", 3 * 299));
    }
}

#[test]
fn floats() {
    check_against_native("arithmetic/floats", &[(23, "run"), (23, "boot --tier fast")]);
}

#[test]
fn wide_integers_pairs_and_stack_arguments() {
    let runs = ["run", "run --tier fast --gc-stress 1", "run --tier interp", "run --cflag -O0"];
    check_against_native("arithmetic/wide", &runs.map(|arguments| (23, arguments)));
}

#[test]
fn each_call_of_an_allocator_is_a_site_with_its_line() {
    let folder = Folder::new().with(
        "p.c",
        "#include <stdlib.h>
         #include <string.h>
         int main(int argc, char **argv) {
             char *volatile first = malloc(4);
             char *volatile second = malloc(4);
             memset(second, 1, 4);
             return strlen(argc ? first : second);
         }",
    );
    for tier in TIERS {
        let words =
            ["out of bounds", "in strlen", "p.c:7 in main", "allocated at", "p.c:5 in main"];
        folder.run(&format!("run p.c --tier {tier}")).exits(3, &words);
    }
}

#[test]
fn a_failed_assertion_is_a_trap_at_its_line() {
    let folder = Folder::new().with(
        "p.c",
        "#include <assert.h>
         int main(int argc, char **argv) {
             assert(argv[0] == 0);
             assert(argc == 7);
             assert(argc < 9);
             return 5;
         }",
    );
    for machine in MACHINES {
        let outcome = folder.run(&format!("{machine} p.c"));
        outcome.exits(3, &["p.c: trap\n", "p.c:4 in main: assert(argc == 7);\n"]);
        assert!(!outcome.stderr.contains("called from"), "{}", outcome.stderr);
    }
    folder.run("run p.c --cflag -DNDEBUG").gives("0x5");
}

#[test]
fn the_hosts_other_headers_agree_with_the_librarys() {
    let ours = ["assert", "ctype", "errno", "stdio", "stdlib", "string", "stillpoint"];
    let theirs = [
        "alloca",
        "arpa/inet",
        "endian",
        "fcntl",
        "inttypes",
        "limits",
        "linux/bpf",
        "linux/errno",
        "malloc",
        "math",
        "memory",
        "pthread",
        "setjmp",
        "signal",
        "stdint",
        "strings",
        "sys/param",
        "sys/queue",
        "sys/stat",
        "sys/types",
        "time",
        "unistd",
        "wchar",
    ];
    let main = "int main(void) { static _Thread_local int n = 8; return abs(n - (int)sizeof(uintptr_t) * 2); }";
    for names in [[&ours[..], &theirs].concat(), [&theirs[..], &ours].concat()] {
        let includes: String = names.iter().map(|name| format!("#include <{name}.h>\n")).collect();
        let folder = Folder::new().with("p.c", includes + main);
        for clang in [14, 23].into_iter().filter_map(Clang::version) {
            folder.run_with(&clang, "run p.c --cflag -Werror --cflag -Wall").gives("0x8");
        }
    }
}

#[test]
fn the_readmes_first_program() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let (program, _) = readme.split_once("```c\n").unwrap().1.split_once("```").unwrap();
    let outcome = Folder::new().with("list.c", program).run("run list.c");
    assert_eq!(outcome.gives("0x0").stderr, "999999\n");
}
