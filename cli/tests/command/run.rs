//! `run` and `boot FILE`: every kind of file, every option, and the exit statuses.

use crate::support::{Folder, MACHINES, Outcome, TIERS, assert_has};

const LENGTH: &str = "mov %r0, %r2\nexit\n";

#[test]
fn every_kind_of_file_runs_on_every_tier_and_machine() {
    let bytecode = [[0xb7, 0, 0, 0, 0xcd, 0xab, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]].concat();
    let folder = Folder::new().with("p.s", LENGTH).with("p.bin", bytecode);
    let folder = folder.with("p.c", "long entry(void) { return -2; }");
    let clang = stillpoint_tests::bpf::Clang::default().source("long only(void) { return 0; }");
    let folder = folder.with("p.o", clang);
    let programs = [
        ("p.s", "0x100000"),
        ("p.bin", "0xabcd"),
        ("p.c", "0xfffffffffffffffe"),
        ("p.o", "0x0"),
        ("examples/list.sir", "0x7a314"),
    ];
    let (mut script, mut results) = (String::new(), Vec::new());
    for (file, result) in programs {
        folder.run(&format!("boot {file}")).gives(result);
        for tier in TIERS {
            folder.run(&format!("run {file} --tier {tier}")).gives(result);
            script += &format!("load {file} --tier {tier} --name p\nrun p\nunload p\n");
            results.push(result);
        }
    }
    let output = folder.shell(&script).success();
    assert_eq!(output.lines().filter(|line| line.starts_with("0x")).collect::<Vec<_>>(), results);
}

#[test]
fn memory_comes_from_a_file_that_may_be_empty_or_large() {
    let sum =
        "long entry(unsigned char *m, long n) { long s = n; while (n--) s += m[n] * n; return s; }";
    let large: Vec<u8> = (0..300_000u32).map(|at| (at % 251) as u8).collect();
    let expected = (0..).zip(&large).map(|(at, &byte)| at * u64::from(byte)).sum::<u64>() + 300_000;
    let folder = Folder::new().with("sum.c", sum).with("empty", "").with("large", &large);
    for machine in MACHINES {
        folder.run(&format!("{machine} sum.c --mem empty")).gives("0x0");
        folder.run(&format!("{machine} sum.c --mem large")).gives(&format!("{expected:#x}"));
    }
}

#[test]
fn stats_have_every_key_and_show_the_collector_at_work() {
    let keys = "instructions compile_ns run_ns code_bytes stackmap_bytes safepoints collections \
                moved_objects max_pause_ns";
    for machine in MACHINES {
        for program in ["examples/tree.c --heap 8M", "examples/list.sir"] {
            let outcome = Folder::new().run(&format!("{machine} {program} --stats"));
            for key in keys.split(' ') {
                assert!(outcome.stats().get(key) > Some(&0), "{key} in {outcome:?}");
            }
        }
    }
}

#[test]
fn stress_collects_more_and_changes_no_result() {
    let folder = Folder::new();
    for tier in ["opt", "fast"] {
        let stressed =
            folder.run(&format!("run examples/list.sir --tier {tier} --gc-stress 7 --stats"));
        assert!(stressed.gives("0x7a314").stats()["collections"] >= 1000 / 7);
    }
    let stressed = folder.run("run examples/tree.c --gc-stress 20000 --stats");
    assert!(stressed.gives("0x5e41").stats()["collections"] >= 25);
}

#[test]
fn unchecked_and_hardened_code_differs_and_gives_the_same_result() {
    let folder = Folder::new();
    let size = |options| {
        folder.run(&format!("run examples/tree.c --stats {options}")).gives("0x5e41").stats()["code_bytes"]
    };
    assert!(size("--harden") > size(""));
    let folder = folder.with("p.s", "ldxb %r0, [%r1+7]\nexit");
    let checks = |options| folder.run(&format!("run p.s --stats {options}")).gives("0x0").stats()["code_bytes"];
    assert!(checks("--unchecked") < checks(""));
    folder.run("boot examples/tree.c --harden").gives("0x5e41");
}

#[test]
fn faults_exit_with_3_and_show_their_kind_and_line() {
    let folder = Folder::new();
    for machine in MACHINES {
        for tier in TIERS {
            let run = |options| {
                folder.run(&format!("{machine} examples/mistakes.c --tier {tier} {options}"))
            };
            let overrun = run("--entry overrun");
            overrun.exits(3, &["out of bounds", "mistakes.c:15", "squares[i]", "mistakes.c:12"]);
            assert_eq!(overrun.stdout, "");
            run("--entry spin --timeout 20").exits(3, &["timeout", "in spin"]);
        }
        folder.run(&format!("{machine} examples/tree.c --heap 300k")).exits(3, &["out of memory"]);
    }
}

#[test]
fn the_ir_has_faults_throws_and_prints() {
    let program = "
        import @throw(i64) host
        import @print(i64) leaf
        strategy s
        func @catch(memory: i64, length: i64) -> i32 gc s {
            call @print(length)
            invoke @throw(-1) to fine unwind caught
        fine:
            return 0
        caught(thrown: i64):
            low = trunc thrown
            return low
        }
        func @fail() {
            fault 7
        }
        func @spin() gc s {
            jump again
        again:
            jump again
        }
        func @wild() -> i64 {
            word: i64 = load [8:i64]
            return word
        }
        func @divide(memory: i64, size: i64) -> i64 {
            zero = sub size, 0x100000
            quotient = udiv memory, zero
            return quotient
        }";
    let folder = Folder::new().with("p.sir", program);
    for tier in TIERS {
        let run = |options| folder.run(&format!("run p.sir --tier {tier} --entry {options}"));
        run("catch").gives("0xffffffff").exits(0, &["0x100000\n"]);
        run("fail").exits(3, &["fault of kind 7"]);
        run("spin --timeout 10").exits(3, &["timeout"]);
        run("wild").exits(3, &["pointer"]);
        run("divide").exits(3, &["division"]);
    }
    let line = 1 + program.lines().position(|line| line.contains("udiv")).unwrap();
    folder
        .run("run p.sir --tier interp --entry divide")
        .exits(3, &[&format!("in @divide at line {line}")]);
    folder.run("run p.sir").exits(1, &["no default entry", "catch, fail"]);
}

#[test]
fn every_tier_makes_the_same_objects_for_ir() {
    for (shape, is_made) in [("64, 1", true), ("65, 0", true), ("65, 1", false)] {
        let program = format!(
            "strategy s
            import @new(i64, i64) -> ref host
            func @entry() gc s {{
                object = call @new({shape})
                return
            }}"
        );
        let folder = Folder::new().with("p.sir", program);
        for tier in TIERS {
            let outcome = folder.run(&format!("run p.sir --tier {tier}"));
            match is_made {
                true => outcome.gives("0x0"),
                false => outcome.exits(3, &["at most 64 references", "in @entry at line 4"]),
            };
        }
    }
}

#[test]
fn what_a_program_prints_goes_to_standard_error() {
    let program = r#"#include <stillpoint.h>
        u64 entry(void) { bpf_printk("%d apples", COUNT); return bpf_ktime_get_ns() > 0; }"#;
    let folder = Folder::new().with("p.c", program);
    for machine in MACHINES {
        folder
            .run(&format!("{machine} p.c --cflag -DCOUNT=3"))
            .gives("0x1")
            .exits(0, &["3 apples\n"]);
    }
}

#[test]
fn refusals_exit_with_1_and_name_the_file_the_place_and_the_cause() {
    let folder = Folder::new()
        .with("bad.s", "mov %r0, 1\nfrobnicate\n")
        .with("bad.c", "int entry(void) { return nothing; }")
        .with("bad.o", "text")
        .with("bad.bin", "odd")
        .with("bad.sir", "func @entry() {\n  leap\n}")
        .with("import.sir", "import @open() host\nfunc @entry() {\n return\n}")
        .with("p.s", LENGTH)
        .with("notes.txt", "");
    for (arguments, words) in [
        ("run bad.s", &["bad.s", "line 2", "frobnicate"][..]),
        ("boot bad.s", &["bad.s", "line 2", "frobnicate"]),
        ("compile bad.s", &["bad.s", "line 2", "frobnicate"]),
        ("run bad.c", &["bad.c:1:26", "undeclared", "did not compile"]),
        ("run bad.o", &["bad.o", "ELF"]),
        ("run bad.bin", &["bad.bin", "8"]),
        ("run bad.sir", &["bad.sir", "2:3", "leap"]),
        ("run import.sir", &["import.sir", "@open", "@new"]),
        ("compile examples/list.sir --entry other", &["list.sir", "@other"]),
        ("compile p.s -o /dev/full", &["/dev/full", "No space"]),
        ("compile p.s -o ./p.s", &["p.s", "overwrite"]),
        ("run absent.c", &["absent.c", "No such file"]),
        ("run notes.txt", &["notes.txt", ".c, .o, .a, .s, .bin, .sir or .lox"]),
        ("run p.s --mem absent", &["absent", "No such file"]),
        ("run p.s --map m:00=00", &["p.s", "no map `m`"]),
        ("run examples/mistakes.c", &["mistakes.c", "entry"]),
        ("run examples/mistakes.c --entry other", &["mistakes.c", "other"]),
        ("run examples/firewall.c --entry filter", &["XDP", "--pcap"]),
    ] {
        assert_eq!(folder.run(arguments).exits(1, words).stdout, "");
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge.bin")).unwrap().set_len(1 << 40).unwrap();
    folder.run("run huge.bin").exits(1, &["huge.bin", "limit of 1024 MiB"]);
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in [
        "",
        "run",
        "fly p.s",
        "run p.s --tier slow",
        "run p.s --heap much",
        "run p.s --gc-stress 0",
        "run p.s --timeout soon",
        "run p.s --map ports",
        "run p.s --map ports:0x16=01",
        "run p.s --timer tick",
        "boot --stats",
        "boot --show-maps",
        "boot --cflag -O1",
        "compile p.s --emit wasm",
        "compile p.s --print-after lunch",
    ] {
        Folder::new().run(arguments).exits(2, &["help"]);
    }
}

#[test]
fn files_read_alike_however_they_are_saved_and_named() {
    let windows = format!("\u{feff}{}", LENGTH.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let c = "long entry(char *m, long n) { return n; }";
    let folder = Folder::new().with("P.S", windows).with("wide.s", utf16);
    let folder = folder.with("-a, b.C", c).with("@p.c", c).with("p.c", "--version");
    let folder = folder.with("old.s", format!("# a comment\n{LENGTH}").replace('\n', "\r"));
    for file in ["P.S", "old.s", "wide.s", "'-a, b.C'", "@p.c"] {
        folder.run(&format!("run --tier FAST --heap '1 mb' -- {file}")).gives("0x100000");
    }
}

#[test]
fn clang_is_the_one_named_or_else_the_newest() {
    let folder = Folder::new().with("p.c", "");
    let run = |folder: &Folder, clang: &str| {
        Outcome::of(folder.command("run p.c").env("PATH", folder.path("")).env("CLANG", clang), "")
    };
    run(&folder, "").exits(1, &["p.c", "none on PATH", "apt install clang"]);
    run(&folder, "/absent/clang").exits(1, &["p.c", "/absent/clang", "$CLANG"]);
    let folder = folder.with_program("clang", "echo 13.0.1").with_program("clang-9", "");
    run(&folder, "").exits(1, &["version 13", "14 or later"]);
    let tell = r#"echo "$0 $*" >&2; exit 1"#;
    let folder = folder.with_program("clang-15", tell).with_program("clang-100", tell);
    run(&folder, "").exits(1, &["clang-100 -target bpf -O2 -g -fno-builtin"]);
    run(&folder, "./clang-15").exits(1, &["clang-15 -target bpf"]);
}

#[test]
fn the_systems_headers_have_the_right_widths() {
    let includes = "stdint.h stddef.h stdbool.h limits.h string.h netinet/in.h stillpoint.h";
    let includes: String = includes.split(' ').map(|it| format!("#include <{it}>\n")).collect();
    let entry = "uint64_t entry(void) { return sizeof(uintptr_t) << 4 | LONG_MAX >> 60; }";
    Folder::new().with("p.c", includes + entry).run("run p.c").gives("0x87");
}

#[test]
fn a_reader_that_leaves_changes_no_exit_status() {
    let folder = Folder::new().with("p.s", LENGTH);
    for (arguments, status) in [("run p.s --stats", 0), ("compile p.s", 0), ("run absent.s", 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = folder.command(arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}

#[test]
fn the_header_is_printed() {
    let header = Folder::new().run("header").success();
    assert_eq!(header, stillpoint_bpf::HEADER);
    assert_has(&header, &["gc_new"]);
}
