//! Linux's contexts, helpers and maps, with `--save`, `--events` and `--type`.

use etherparse::{Icmpv4Type, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

use crate::support::{Folder, MACHINES, TIERS, assert_has, pcap, timed_pcap};

const PRELUDE: &str = r#"
    #define STILLPOINT_XDP
    #include <stillpoint.h>
    struct __sk_buff { u32 len, rest[18], data, data_end; };
    static long (*const vlan_push)(void *, u16, u16) = (void *)18;
    static long (*const perf_output)(void *, void *, u64, void *, u64) = (void *)25;
    static long (*const load_bytes)(void *, u32, void *, u32) = (void *)26;
    static long (*const adjust_head)(void *, int) = (void *)44;
    static long (*const push)(void *, void *, u64) = (void *)87;
    static u64 (*const boot_ns)(void) = (void *)125;
    static long (*const ring_output)(void *, void *, u64, u64) = (void *)130;
    struct { __uint(type, 27); __uint(max_entries, 4096); } ring SEC(".maps");
    struct { __uint(type, 4); __type(key, u32); __type(value, u32); } perf SEC(".maps");
"#;

fn folder(program: &str, capture: impl AsRef<[u8]>) -> Folder {
    Folder::new().with("p.c", [PRELUDE, program].concat()).with("in", capture)
}

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

/// An Ethernet frame whose payload starts with `first`.
fn frame(first: u8, length: usize) -> Vec<u8> {
    [2; 12].into_iter().chain([0x88, 0xb5, first]).chain([7].repeat(length - 15)).collect()
}

#[test]
fn a_tc_program_gives_actions_and_its_packets_are_saved() {
    let program = r#"SEC("tc") int tag(struct __sk_buff *skb) {
        int action = *((s8 *)(u64)skb->data + 14);
        vlan_push(skb, 0x0081, 5);
        vlan_push(skb, 0x0081, 6);
        return action == 99 ? *(volatile int *)0 : action;
    }"#;
    let frames = [255, 0, 2, 99, 8, 9].map(|action| frame(action, 60));
    // The outer tag stays in the context.
    let tagged = frames.clone().map(|it| [&it[..12], &[0x81, 0, 0, 5], &it[12..]].concat());
    let folder = folder(program, pcap(&frames));
    for machine in MACHINES {
        let outcome = folder.run(&format!("{machine} p.c --pcap in --save out"));
        outcome.exits(3, &["null pointer", "1 of the packets"]);
        assert_eq!(outcome.stdout, "unspec\nok\nshot\naborted\ntrap\n9\n");
        assert_eq!(folder.read("out"), pcap(&tagged));
    }
    folder.run("run p.c").exits(1, &["`tag` is a tc program", "--pcap"]);
    folder.run("run p.c --pcap in --transmitted out").exits(1, &["a tc program", "--save"]);
    folder.shell("load p.c\nattach p xdp").exits(1, &["`tag` is a tc program", "its hook is `tc`"]);
}

#[test]
fn the_section_or_the_option_gives_the_type() {
    let program = r#"SEC(SECTION) int measure(struct __sk_buff *skb) {
        u8 first = 0;
        load_bytes(skb, 0, &first, 1);
        return first * 1000 + skb->len;
    }"#;
    let folder = folder(program, pcap(&[frame(9, 60)]));
    for (section, options, line) in [
        ("socket1", "", "9046"),
        ("classifier", "--type socket", "2060"),
        ("mine", "", "2060"),
        ("mine", "--type Socket", "9046"),
    ] {
        let section = format!("'--cflag=-DSECTION=\"{section}\"'");
        folder.run(&format!("run p.c --pcap in --save out {section} {options}")).gives(line);
        assert_eq!(folder.read("out"), folder.read("in"));
    }
}

#[test]
fn packets_grow_and_shrink_across_the_card_too() {
    let program = r#"SEC("xdp") int move(struct xdp_md *xdp) {
        s8 distance = *((s8 *)(u64)xdp->data + 14);
        if (adjust_head(xdp, distance)) return XDP_DROP;
        ++*(u8 *)(u64)xdp->data;
        return XDP_TX;
    }"#;
    let frames = [frame(-20_i8 as u8, 60), frame(50, 60), frame(12, 60), frame(128, 65_535)];
    let grown = |frame: &[u8], by: usize| [&[1], &vec![0; by - 1][..], frame].concat();
    let shrunk = [&[0x89], &frames[2][13..]].concat();
    let left = [grown(&frames[0], 20), frames[1].clone(), shrunk, grown(&frames[3], 128)];
    let sent = [0, 2, 3].map(|at| left[at].clone());
    let folder = folder(program, pcap(&[frames.clone(), frames].concat()));
    for machine in MACHINES {
        for save in ["", "--save all"] {
            let outcome = folder.run(&format!("{machine} p.c --pcap in --transmitted sent {save}"));
            assert_eq!(outcome.success(), "tx\ndrop\ntx\ntx\n".repeat(2));
            assert!(folder.read("sent") == pcap(&[sent.clone(), sent.clone()].concat()));
        }
        assert!(folder.read("all") == pcap(&[left.clone(), left.clone()].concat()));
    }
}

#[test]
fn a_discarded_record_frees_its_room_and_has_no_place_among_the_events() {
    let program = r#"
        static void *(*const reserve)(void *, u64, u64) = (void *)131;
        static void (*const discard)(void *, u64) = (void *)133;
        SEC("xdp") int sample(struct xdp_md *xdp) {
            u8 *record = reserve(&ring, 1000, 0), length = xdp->data_end - xdp->data;
            if (!record) return XDP_DROP;
            discard(record, 0);
            if (length == 21 && !perf_output(xdp, &perf, 0xffffffff, &length, 1))
                ring_output(&ring, &length, 1, 0);
            return XDP_PASS;
        }"#;
    let folder = folder(program, pcap(&[vec![vec![0; 20]; 8], vec![vec![0; 21]]].concat()));
    for options in ["", "--events log"] {
        assert_eq!(
            folder.run(&format!("run p.c --pcap in {options}")).success(),
            "pass\n".repeat(9)
        );
    }
    assert_eq!(text(&folder, "log"), "perf:15\nring:15\n");
}

#[test]
fn events_keep_their_order_and_the_clocks_give_the_time_of_the_capture() {
    let program = r#"
        SEC("xdp") int note(struct xdp_md *xdp) {
            u8 now = bpf_ktime_get_ns() / 1000000000, first = 0xaa, last = 0xbb;
            ring_output(&ring, &first, 1, 0);
            perf_output(xdp, &perf, 2ULL << 32 | 0xffffffff, &now, 1);
            ring_output(&ring, &last, 1, 0);
            return now == 8 ? *(volatile int *)0 : XDP_PASS;
        }
        u64 tick(void) {
            u8 now = boot_ns() / 1000000000;
            return ring_output(&ring, &now, 1, 0);
        }"#;
    let folder = folder(program, timed_pcap(&[5, 5, 8, 6].map(|time| (time, frame(0, 20)))));
    let packet = |time| format!("ring:aa\nperf:0{time}0202\nring:bb\n");
    let events = [packet(5), packet(5), "ring:06\nring:07\nring:08\n".into(), packet(8), packet(6)];
    let runs = TIERS.map(|tier| format!("run --tier {tier}"));
    for run in runs.into_iter().chain(["boot".into(), "run --save out".into()]) {
        folder.run(&format!("{run} p.c --pcap in --timer tick --events log")).exits(3, &[]);
        assert_eq!(text(&folder, "log"), events.concat(), "{run}");
    }
}

#[test]
fn a_ring_is_emptied_after_each_call_and_a_loss_is_told() {
    let program = r#"
        static u8 record[1000];
        SEC("xdp") int one(void) { return ring_output(&ring, record, 1000, 0) ? XDP_DROP : XDP_PASS; }
        u64 many(void) {
            u64 count = 0;
            while (!ring_output(&ring, record, 1000, 0)) count++;
            return count;
        }
        u64 none(void) { return 0; }"#;
    let folder = folder(program, pcap(&vec![frame(0, 20); 10])).with("log", "old");
    assert_eq!(folder.run("run p.c --pcap in").success(), "pass\n".repeat(10));
    folder.run("run p.c --entry none --events log").gives("0x0");
    assert_eq!(text(&folder, "log"), "");
    folder.run("run p.c --entry many --events log").gives("0x4").exits(0, &["`ring` had no room"]);
    assert_eq!(text(&folder, "log"), format!("ring:{}\n", "00".repeat(1000)).repeat(4));
    folder.run("run p.c --pcap in --events /dev/full").exits(1, &["/dev/full", "No space"]);
}

#[test]
fn an_output_overwrites_no_input_and_no_other_output() {
    let folder = folder(r#"SEC("xdp") int pass(void) { return 2; }"#, pcap(&[]));
    for (options, refusal) in [
        ("--pcap in --save ./in", "in is an input"),
        ("--pcap in --events p.c", "p.c is an input"),
        ("--mem in --events in", "in is an input"),
        ("--pcap in --save out --events ./out", "out is named for two outputs"),
    ] {
        folder.run(&format!("run p.c {options}")).exits(1, &[refusal]);
    }
    assert_eq!(folder.read("in"), pcap(&[]));
    folder.run("run p.c --pcap in --save /dev/null --events /dev/null").success();
}

#[test]
fn a_queue_keeps_its_order_when_it_is_shown_and_replaced() {
    let program = r#"
        struct { __uint(type, TYPE); __uint(max_entries, 4); __type(value, u8); } jobs SEC(".maps");
        u64 entry(void) { u8 job = 2; return push(&jobs, &job, 0); }"#;
    let session = folder(program, "").shell(
        "load p.c --cflag=-DTYPE=22
         set p jobs '' 03
         set p jobs '' 01
         replace p p.c --cflag=-DTYPE=22
         run p
         maps p jobs
         replace p p.c --cflag=-DTYPE=23",
    );
    session.exits(1, &["the entries of `jobs` (3) would be lost"]);
    assert_has(&session.stdout, &["jobs:=03\n  jobs:=01\n  jobs:=02\n"]);
}

#[test]
fn the_example_answers_udp_with_a_valid_icmp_message() {
    for payload in [0, 11, 1400] {
        let builder =
            PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9);
        let mut datagram = Vec::new();
        builder.udp(1000, 53).write(&mut datagram, &vec![0xfe; payload]).unwrap();
        let folder = Folder::new().with("in", pcap(&[datagram.clone()]));
        folder.run("run examples/refuse.c --pcap in --save out").gives("tx");

        let saved = folder.read("out");
        let answer = SlicedPacket::from_ethernet(&saved[pcap(&[Vec::new()]).len()..]).unwrap();
        let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Icmpv4(icmp))) =
            (&answer.net, &answer.transport)
        else {
            panic!("{answer:?}")
        };
        let ip = ip.header().to_header();
        assert_eq!(
            (ip.destination, ip.header_checksum),
            ([10, 0, 0, 1], ip.calc_header_checksum())
        );
        assert!(matches!(icmp.icmp_type(), Icmpv4Type::DestinationUnreachable(_)));
        assert_eq!(icmp.checksum(), icmp.icmp_type().calc_checksum(icmp.payload()));
        assert_eq!(icmp.payload(), &datagram[14..datagram.len().min(14 + 548)]);
    }
}
