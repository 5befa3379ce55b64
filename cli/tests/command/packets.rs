//! `--pcap` and `--map`, on the host and across the kernel's network card.

use crate::support::{Folder, MACHINES, TIERS, pcap, timed_pcap};

/// Gives the verdict in a packet's first byte, counts it, and flips the last byte.
const OBEY: &str = r#"
    #define STILLPOINT_XDP
    #include <stillpoint.h>
    struct {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(max_entries, 8);
        __type(key, u32);
        __type(value, u8);
    } seen SEC(".maps");
    SEC("xdp") int obey(struct xdp_md *context) {
        u8 *data = (u8 *)(u64)context->data, *end = (u8 *)(u64)context->data_end;
        u32 verdict = data[0];
        ++*(u8 *)bpf_map_lookup_elem(&seen, &verdict);
        end[-1] ^= 0x80;
        return verdict;
    }"#;

fn packet(verdict: u8, length: usize) -> Vec<u8> {
    [verdict].into_iter().chain((1..length).map(|at| at as u8)).collect()
}

#[test]
fn every_verdict_is_printed_and_counted() {
    let packets = [0, 1, 2, 3, 4, 7, 2].map(|verdict| packet(verdict, 60));
    let folder = Folder::new().with("obey.c", OBEY).with("in.pcap", pcap(&packets));
    for machine in MACHINES {
        for tier in TIERS {
            let options =
                "--pcap in.pcap --map seen:02000000=10 --map 'seen:01 00 00 00=F0' --show-maps";
            let outcome = folder.run(&format!("{machine} obey.c --tier {tier} {options}"));
            outcome.gives("aborted\ndrop\npass\ntx\nredirect\naborted\npass");
            outcome.exits(0, &["seen:01000000=f1\n", "seen:02000000=12\n", "seen:07000000=01\n"]);
        }
    }
}

#[test]
fn packets_of_any_size_come_back_as_the_program_left_them() {
    let lengths = [2, 13, 59, 60, 1514, 9000, 65_535, 65_536, 100_000, 14].repeat(8);
    let mut packets: Vec<_> = lengths.iter().map(|&length| packet(3, length)).collect();
    let folder = Folder::new().with("obey.c", OBEY).with("in.pcap", pcap(&packets));
    packets.iter_mut().for_each(|packet| *packet.last_mut().unwrap() ^= 0x80);
    for machine in MACHINES {
        let outcome =
            folder.run(&format!("{machine} obey.c --pcap in.pcap --transmitted out.pcap"));
        assert_eq!(outcome.success(), "tx\n".repeat(packets.len()));
        assert!(folder.read("out.pcap") == pcap(&packets), "{machine}");
    }
}

#[test]
fn transmitted_packets_keep_their_times_and_never_overwrite_the_capture() {
    let capture = timed_pcap(&[(5, vec![2, 0]), (6, vec![3, 0]), (7, vec![1, 0]), (8, vec![3, 1])]);
    let folder = Folder::new().with("obey.c", OBEY).with("in", &capture);
    folder.run("run obey.c --pcap in --transmitted ./in").exits(1, &["in is an input"]);
    folder.run("run obey.c --pcap in --transmitted out").gives("pass\ntx\ndrop\ntx");
    assert_eq!(folder.read("out"), timed_pcap(&[(6, vec![3, 0x80]), (8, vec![3, 0x81])]));
}

#[test]
fn a_fault_aborts_one_packet_and_the_rest_go_on() {
    let packets = [packet(2, 60), Vec::new(), packet(9, 60), packet(1, 60)];
    let folder = Folder::new().with("obey.c", OBEY).with("in.pcap", pcap(&packets));
    for machine in MACHINES {
        let outcome = folder.run(&format!("{machine} obey.c --pcap in.pcap"));
        outcome.exits(3, &["out of bounds", "obey.c:12", "null pointer", "obey.c:13", "2 of the"]);
        assert_eq!(outcome.stdout, "pass\naborted\naborted\ndrop\n");
    }
}

#[test]
fn a_program_without_sections_is_taken_for_xdp() {
    let first_byte = "ldxw %r2, [%r1]\nldxb %r0, [%r2]\nexit";
    let folder = Folder::new().with("p.s", first_byte).with("in.pcap", pcap(&[packet(1, 20)]));
    folder.run("run p.s --pcap in.pcap").gives("drop");
}

#[test]
fn a_bad_capture_or_map_entry_is_refused_with_its_place() {
    let whole = pcap(&[packet(2, 60), packet(2, 60)]);
    let mut wireless = whole.clone();
    wireless[20] = 105;
    let folder = Folder::new().with("obey.c", OBEY).with("cut", &whole[..whole.len() - 1]);
    let folder =
        folder.with("wireless", wireless).with("text", "no capture").with("none", pcap(&[]));
    let run = |options| folder.run(&format!("run obey.c --pcap {options}"));
    assert_eq!(run("cut").exits(1, &["cut: packet 2", "ends in the middle"]).stdout, "pass\n");
    run("wireless").exits(1, &["wireless: packet 1", "Ethernet"]);
    run("text").exits(1, &["text", "neither a pcap nor a pcapng"]);
    run("none --map seen:00=00").exits(1, &["`seen`", "4 bytes"]);
    run("none --map other:00=00").exits(1, &["`other`", "seen"]);
    run("none --timer tick").exits(1, &["tick"]);
    assert_eq!(run("none").success(), "");
}
