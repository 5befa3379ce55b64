//! The options that bound what a program holds beside its heap.

use crate::support::{Folder, MACHINES};

/// Has 100 KB of globals and an array of 80 KB, and looks up 100 of its values.
const HOLDER: &str = r#"#define STILLPOINT_XDP
    #include <stillpoint.h>
    struct {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(max_entries, 10000);
        __type(key, u32);
        __type(value, u64);
    } array SEC(".maps");
    u64 *values[12500];
    u64 entry(void) {
        for (u32 i = 0; i < 100; i++) {
            u32 key = i;
            values[i] = bpf_map_lookup_elem(&array, &key);
        }
        return 7;
    }"#;

#[test]
fn each_limit_reaches_the_engine() {
    let folder = Folder::new().with("p.c", HOLDER);
    for machine in MACHINES {
        let run = |options| folder.run(&format!("{machine} p.c {options}"));
        run("--max-globals 128K --max-maps 128K --max-loans 32K").gives("0x7");
        run("--max-compile 4K").exits(1, &["the compile needs over 4096 bytes"]);
        run("--max-globals 64K").exits(1, &["globals", "65536"]);
        run("--max-maps 64K").exits(1, &["maps", "65536"]);
        run("--max-loans 16K").exits(3, &["out of memory"]);
    }
}

#[test]
fn compile_has_the_limit_too() {
    let folder = Folder::new().with("p.c", HOLDER);
    folder.run("compile p.c --max-compile 4K").exits(1, &["the compile needs over 4096 bytes"]);
    folder.run("compile p.c --max-compile 4M").success();
}

#[test]
fn other_languages_refuse_the_limits_that_they_would_ignore() {
    let folder = Folder::new().with("p.lox", "print 1;");
    for program in ["examples/list.sir", "p.lox"] {
        for limit in ["compile", "globals", "maps", "loans"] {
            folder.run(&format!("run {program} --max-{limit} 1G")).exits(1, &["are for eBPF"]);
        }
        folder.run(&format!("run {program} --heap 64M --unchecked --trusted")).success();
    }
    folder.run("compile examples/list.sir --max-compile 1G").exits(1, &["are for eBPF"]);
}
