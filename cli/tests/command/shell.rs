//! The shell's commands, from scripts.

use crate::support::{Folder, Outcome, assert_has, figures, pcap};

#[test]
fn the_tour_shows_all_that_it_promises() {
    let tour = Folder::new().run("boot --script examples/tour.txt");
    tour.exits(0, &["is up in ring 0", "refuse: refused:", "00340050\n"]);
    let promised = [
        "stillpoint> load examples/tree.c",
        "compiled in",
        "0x5e41\n",
        "collections moved",
        "out of bounds",
        "timeout",
        "50000 packets",
        "objects moved",
        "50000 packets",
        "20 packets",
        " tx\n",
    ];
    assert_has(&tour.stdout, &promised);
    assert!(!tour.stdout.contains("\n0 ") && !tour.stdout.contains("aborted"), "{}", tour.stdout);
}

#[test]
fn programs_keep_their_state_until_they_are_unloaded() {
    let counter = "long n; long up(void) { return ++n; } long down(void) { return --n; }";
    let output = Folder::new().with("my counter.c", counter).shell(
        "load 'my counter.c' --name a
         LOAD 'my counter.c' --name b --tier interp  # a second instance
         run a up
         run a up
         run b down
         attach b timer up --every 60000
         list
         unload a
         list
         unload b
         list
         exit
         nothing after exit is read",
    );
    let listed = [
        "a ",
        "opt",
        "2",
        "up, down",
        "b ",
        "interp",
        "every 60s: up",
        "PROGRAM",
        "b ",
        "every 60s: up",
    ];
    assert_has(&output.success(), &["0x1\n0x2\n0xffffffffffffffff\n"]);
    assert_has(&output.success(), &listed);
    assert!(output.stdout.ends_with("no program is loaded\n"));
}

#[test]
fn a_replacement_takes_over_the_hooks_and_the_maps() {
    let program = r#"#define STILLPOINT_XDP
        #include <stillpoint.h>
        struct {
            __uint(type, BPF_MAP_TYPE_HASH);
            __uint(max_entries, SIZE);
            __type(key, u8);
            __type(value, u8);
        } verdicts SEC(".maps");
        SEC("xdp") int NAME(struct xdp_md *context) {
            u8 *verdict = bpf_map_lookup_elem(&verdicts, (u8 *)(u64)context->data);
            return verdict ? *verdict : OTHERWISE;
        }"#;
    let folder = Folder::new().with("p.c", program).with("in", pcap(&[vec![1; 60], vec![2; 60]]));
    let output = folder.shell(
        "load p.c --cflag=-DNAME=old --cflag=-DOTHERWISE=XDP_PASS --cflag=-DSIZE=8
         attach p xdp
         set p verdicts 01 03
         send in
         replace p p.c --cflag=-DNAME=new --cflag=-DOTHERWISE=XDP_DROP --cflag=-DSIZE=16 --tier fast
         send in
         maps p verdicts
         list
         unset p verdicts 01
         send in
         set p verdicts 01 03
         replace p p.c --cflag=-DNAME=new --cflag=-DOTHERWISE=1 --cflag=-DSIZE=1 --discard verdicts
         send in
         stats",
    );
    let story = [
        "1 pass, 1 tx",
        "start afresh",
        "--tier changes from opt to fast",
        "1 drop, 1 tx",
        "HASH",
        "verdicts:01=03",
        "fast",
        "xdp: new",
        "2 drop",
        "2 drop",
    ];
    assert_has(&output.success(), &story);
    assert_eq!(figures(&output.stdout, "packets_drop"), [5]);
}

#[test]
fn a_replacement_says_what_does_not_carry_over_and_how_to_let_entries_go() {
    let program = r#"#define STILLPOINT_XDP
        #include <stillpoint.h>
        struct {
            __uint(type, BPF_MAP_TYPE_HASH);
            __uint(max_entries, 8);
            __type(key, u8);
            __type(value, VALUE);
        } m SEC(".maps");
        u64 entry(void) { return 0; }"#;
    let folder = Folder::new().with("p.c", program).with("q.s", "exit");
    let load = "load p.c --cflag=-DVALUE=u8\nset p m 01 02\n";
    let output = folder.shell(&format!("{load}run p\nreplace p q.s --harden --max-maps 4K"));
    let changes = [
        "the new version has no map `m`, so its entries (1) are gone",
        "the globals, the heap and the figures start afresh",
        "--harden changes from off to on",
        "--max-maps changes from the default to 4096",
    ];
    let changes = changes.map(|change| format!("  {change}\n")).concat();
    assert!(output.success().ends_with(&changes), "{}", output.stdout);

    let refused = folder.shell(&format!("{load}replace p p.c --cflag=-DVALUE=u16"));
    refused.exits(1, &["`m` (1) would be lost", "2-byte values. `--discard m` lets them go\n"]);
}

#[test]
fn a_program_is_attached_as_its_section_says_and_packets_take_the_hooks_in_linuxs_order() {
    let program = r#"#define STILLPOINT_XDP
        #include <stillpoint.h>
        static long (*const load_bytes)(void *skb, u32 offset, void *to, u32 size) = (void *)26;
        SEC(SECTION) int first_byte(void *skb) {
            signed char byte;
            load_bytes(skb, 0, &byte, 1);
            return byte;
        }"#;
    // Each has a tc action, and where its network header starts the bytes for a socket to keep.
    let packet = |(action, kept): (i8, u8)| [[action as u8; 14].as_slice(), &[kept; 46]].concat();
    let packets = [(0, 9), (-1, 9), (3, 9), (0, 0), (2, 9), (4, 9), (7, 0)].map(packet);
    let folder = Folder::new().with("p.c", program).with("in", pcap(&packets));
    let output = folder.shell(
        r#"load p.c --name keep '--cflag=-DSECTION="socket"'
         load p.c --name act '--cflag=-DSECTION="tc"'
         attach keep
         send in
         attach act tc
         send in
         replace act p.c '--cflag=-DSECTION="classifier"'
         send in
         list
         attach act xdp"#,
    );
    let both = "7 packets: 3 drop, 3 pass, 1 redirect";
    let story = ["7 packets: 2 drop, 5 pass", both, both, "socket: first_byte", "tc: first_byte"];
    assert_has(&output.stdout, &story);
    output.exits(1, &["input:10", "`first_byte` is a tc program, so its hook is `tc`"]);
}

#[test]
fn a_flood_goes_on_while_commands_are_served_and_leaves_the_card_in_order() {
    let script = "load examples/firewall.c\nattach firewall\nflood\nsleep 100\nlist\nflood --stop
                  stats firewall\ndetach firewall\ntraffic 7\nflood\ntraffic 1";
    let output = Folder::new().shell(script);
    let sent = format!("\n{} packets: ", figures(&output.stdout, "calls")[0]);
    assert_has(&output.stdout, &["PROGRAM", &sent, "7 packets: 7 pass"]);
    output.exits(1, &["input:11", "a flood is going on"]);
}

#[test]
fn the_disassembly_has_the_stack_maps_beside_the_code() {
    let big = "host-tests/workloads/managed/avl_tree.c";
    let script = format!(
        "load examples/list.sir\ndisasm list entry\nload {big} --tier fast\ndisasm avl_tree"
    );
    let output = Folder::new().shell(&script).success();
    assert_has(&output, &["entry:", "call", "roots", "ret", "avl_tree: ", "entry:", "roots"]);
}

#[test]
fn piped_commands_read_alike_however_they_are_saved() {
    let script = "\u{feff}load p.s --tier interp\rrun p\r\n\trun p \n";
    let wide: Vec<u8> = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin_1 = b"# caf\xe9\nload p.s --tier interp\nrun p\nrun p";
    for bytes in [script.as_bytes(), &wide, latin_1] {
        let folder = Folder::new().with("p.s", "exit").with("script", bytes);
        let input = std::fs::File::open(folder.path("script")).unwrap();
        let output = folder.command("boot").stdin(input).output().unwrap();
        assert_has(&Outcome::ended("boot".into(), output).success(), &["0x0\n0x0\n"]);
    }
}

#[test]
fn a_script_stops_at_the_first_refusal_and_names_its_line() {
    let folder = Folder::new().with("p.s", "exit");
    for (command, cause) in [
        ("fly", "fly"),
        ("run 'p", "not closed"),
        ("run q", "no program is loaded as `q`"),
        ("load p.s", "already loaded"),
        ("attach p xdp", "SEC(\"xdp\")"),
        ("attach p tc", "SEC(\"tc\")"),
        ("flood --stop", "no flood"),
        ("detach p", "not attached"),
        ("disasm p", "interpreted"),
        ("set p m 0 0", "two hex digits"),
    ] {
        let outcome = folder.shell(&format!("load p.s --tier interp\r\n\r\n{command}\r\nlist"));
        assert!(!outcome.exits(1, &["standard input:3", cause]).stdout.contains("PROGRAM"));
    }
}
