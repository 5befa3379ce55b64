//! The options that a program is given before its load, and its globals afterwards.

use stillpoint_tests::bpf::Clang;

use crate::support::{Folder, MACHINES, TIERS, assert_has, pcap};

const CONFIGURED: &str = r#"#define STILLPOINT_XDP
    #include <stillpoint.h>
    struct { __uint(type, BPF_MAP_TYPE_ARRAY); __type(key, u32); __type(value, u8); } open SEC(".maps");
    struct task { u16 id; } __attribute__((preserve_access_index));
    const volatile u32 key;
    u8 id, large[65];
    u64 entry(struct task *task) {
        u32 copy = key;
        large[64] = id = task->id;
        return !!bpf_map_lookup_elem(&open, &copy);
    }"#;

fn folder() -> Folder {
    let host = Clang::default().source("struct task { u16 pad, id; } task;");
    Folder::new().with("p.c", CONFIGURED).with("host.o", host).with("mem", [1, 0, 2, 0])
}

#[test]
fn settings_sizes_and_types_reach_the_program() {
    let folder = folder();
    for machine in MACHINES {
        let options = "--btf host.o --max-entries *=1 --max-entries *=5 --mem mem --show-globals --set key=04000000";
        let run = folder.run(&format!("{machine} p.c {options}"));
        run.gives("0x1").exits(0, &["id=02\n", "key=04000000\n", "00... (65 bytes)\n"]);
    }
    let run = |options| folder.run(&format!("run p.c --max-entries open=4 {options}"));
    run("--btf host.o --set key=04000000").gives("0x0");
    run("").exits(3, &["trap", "the host's types have no `task.id`"]);
    run("--set key=04").exits(1, &["`key`: this global has 4 bytes"]);
    run("--set key").exits(2, &["port=1600"]);
    run("--max-entries opne=1").exits(1, &["`opne`: no such map"]);
    run("--btf mem").exits(1, &["the host's BTF"]);
    folder.run("compile p.c --check").exits(1, &["`open`", "max_entries"]);
    folder.run("compile p.c --check --max-entries *=1 --btf host.o").success();
}

#[test]
fn the_shell_shows_globals() {
    let output = folder().shell(
        "load p.c --btf host.o --max-entries open=1 --set id=07
         globals p
         run p --mem mem
         globals p large
         replace p p.c --max-entries open=1",
    );
    let whole = format!("large={}02\n", "00".repeat(64));
    assert_has(
        &output.success(),
        &["id=07\nkey=00000000\n", &whole, "--set changes from id=07 to none"],
    );
}

#[test]
fn a_packet_context_is_relocated_with_no_btf() {
    let source = r#"struct xdp_md___own { unsigned ingress_ifindex; } __attribute__((preserve_access_index));
        __attribute__((section("xdp"))) int drop(struct xdp_md___own *md) { return md->ingress_ifindex; }"#;
    let folder = Folder::new().with("p.c", source).with("in.pcap", pcap(&[vec![0; 60]]));
    folder.run("run p.c --pcap in.pcap").gives("drop");
}

#[test]
fn a_refusal_has_a_line_for_each_thing_that_is_missing() {
    let folder = Folder::new().with("p.s", "call 1000\ncall far\ncall 1000\ncall 1001\nexit");
    let refused = folder.run("run p.s");
    refused
        .exits(1, &["line 1", "helper 1000", "\n  line 2", "`far`", "\n  line 4", "helper 1001"]);
    assert_eq!(refused.stderr.lines().count(), 3);
}

#[test]
fn fuel_stops_a_call_on_every_tier() {
    let count = "mov r0, 0\nagain: add r0, 1\nmul r1, r0\njne r0, 1000, again\nexit";
    let ir = "func @entry() -> i64 {\nb0:\n  return 1\n}";
    let folder = Folder::new().with("p.s", count).with("p.sir", ir);
    for tier in TIERS {
        folder.run(&format!("run p.s --tier {tier} --fuel 4000")).gives("0x3e8");
        folder.run(&format!("run p.s --tier {tier} --fuel 2000")).exits(3, &["timeout"]);
    }
    folder.run("boot p.s --fuel 2000").exits(3, &["timeout"]);
    let code = |options| folder.run(&format!("compile p.s {options}")).success();
    assert_ne!(code("--fuel 1"), code(""));
    for command in ["run", "compile"] {
        folder.run(&format!("{command} p.sir --fuel 1")).exits(1, &["are for eBPF"]);
    }
}

#[test]
fn a_program_array_is_filled_by_name() {
    let source = ".map programs, prog_array, 4, 4, 2
                  entry: lddw r2, programs\nmov r3, 1\ncall 12\nmov r0, 1\nexit
                  other: mov r0, 2\nexit";
    let folder = Folder::new().with("p.s", source);
    let run = |options| folder.run(&format!("run p.s {options}"));
    run("").gives("0x1");
    run("--member programs:01000000=other").gives("0x2");
    run("--member programs:00000000=other --map programs:01000000=@other").gives("0x2");
    run("--member programs:01000000=none").exits(1, &["`none`: no such function"]);
    run("--map programs:01000000=@other").exits(1, &["no entry or map that it can hold"]);
}
