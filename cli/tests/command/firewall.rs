//! `examples/firewall.c`.

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

use crate::support::{Folder, MACHINES, pcap, timed_pcap};

const FIREWALL: &str = "examples/firewall.c --timer expire --map open_ports:0050=0000000000000000";

type Host = [u8; 4];
const INSIDE: Host = [10, 1, 2, 3];
const OUTSIDE: Host = [198, 51, 100, 7];

fn ip(from: Host, to: Host) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ethernet2([from[0]; 6], [to[0]; 6]).ipv4(from, to, 64)
}

fn tcp(from: (Host, u16), to: (Host, u16), flags: &str) -> Vec<u8> {
    let set = |builder: PacketBuilderStep<_>, flag| match flag {
        'S' => builder.syn(),
        'F' => builder.fin(),
        _ => builder.ack(1),
    };
    let mut bytes = Vec::new();
    flags
        .chars()
        .fold(ip(from.0, to.0).tcp(from.1, to.1, 0, 1), set)
        .write(&mut bytes, &[])
        .unwrap();
    bytes
}

fn udp(from: (Host, u16), to: (Host, u16)) -> Vec<u8> {
    let mut bytes = Vec::new();
    ip(from.0, to.0).udp(from.1, to.1).write(&mut bytes, &[]).unwrap();
    bytes
}

#[test]
fn only_answers_come_in_and_only_until_they_expire() {
    let (client, server, stranger) = ((INSIDE, 40_000), (OUTSIDE, 443), (OUTSIDE, 444));
    let story = [
        (0, tcp(server, client, "SA"), "drop"),
        (0, tcp(client, server, "A"), "drop"),
        (0, tcp(client, server, "S"), "pass"),
        (0, tcp(server, client, "SA"), "pass"),
        (0, tcp(stranger, client, "A"), "drop"),
        (0, udp(server, client), "drop"),
        (0, tcp(server, client, "A")[..50].to_vec(), "drop"),
        (0, tcp(stranger, (INSIDE, 22), "S"), "drop"),
        (0, tcp(stranger, (INSIDE, 80), "S"), "pass"),
        (0, tcp((INSIDE, 80), stranger, "SA"), "pass"),
        (30, tcp(server, client, "A"), "pass"),
        (31, tcp(stranger, (INSIDE, 80), "A"), "drop"),
        (31, tcp(client, server, "FA"), "pass"),
        (33, tcp(server, client, "A"), "pass"),
        (36, tcp(server, client, "A"), "drop"),
        (36, udp(client, server), "pass"),
        (41, udp(server, client), "pass"),
        (47, udp(server, client), "drop"),
    ];
    let verdicts = story.each_ref().map(|step| step.2).join("\n");
    let folder = Folder::new().with("in", timed_pcap(&story.map(|step| (step.0, step.1))));
    for machine in MACHINES {
        let outcome = folder.run(&format!("{machine} {FIREWALL} --pcap in --show-maps"));
        outcome.gives(&verdicts).exits(0, &["open_ports:0050=0100000000000000"]);
    }
}

#[test]
fn a_ping_gets_a_correct_answer() {
    let (mut requests, mut replies) = (Vec::new(), Vec::new());
    // The ids make the checksum carry in some answers and not in others.
    for id in (1..u16::MAX).step_by(251) {
        let (mut request, mut reply) = (Vec::new(), Vec::new());
        ip(OUTSIDE, INSIDE).icmpv4_echo_request(id, 1).write(&mut request, b"hello").unwrap();
        ip(INSIDE, OUTSIDE).icmpv4_echo_reply(id, 1).write(&mut reply, b"hello").unwrap();
        requests.push(request);
        replies.push(reply);
    }
    let folder = Folder::new().with("in", pcap(&requests));
    folder.run(&format!("boot {FIREWALL} --pcap in --transmitted out")).success();
    assert!(folder.read("out") == pcap(&replies));
}

#[test]
fn the_kernel_agrees_with_the_hosts_interpreter_on_100_000_packets() {
    let folder = Folder::new();
    folder.run("traffic 100000 -o in").success();
    let options = format!("{FIREWALL} --pcap in --heap 4M --stats");
    let oracle = folder.run(&format!("run {options} --tier interp --transmitted expected"));
    let kernel = folder.run(&format!("boot {options} --gc-stress 5000 --transmitted sent"));
    let verdicts = kernel.success();
    assert!(verdicts == oracle.success() && folder.read("sent") == folder.read("expected"));
    assert_eq!(verdicts.lines().count(), 100_000);
    for verdict in ["pass", "drop", "tx"] {
        assert!(verdicts.matches(verdict).count() > 1000, "{verdict}");
    }
    assert!(kernel.stats()["moved_objects"] > 10_000);
}

#[test]
fn expiry_keeps_the_heap_from_filling() {
    let datagram = |n: u32| (n / 1000, udp(([10, 0, 0, (n >> 16) as u8], n as u16), (OUTSIDE, 53)));
    let folder =
        Folder::new().with("in", timed_pcap(&(0..80_000).map(datagram).collect::<Vec<_>>()));
    let verdicts = folder.run(&format!("run {FIREWALL} --pcap in --heap 2M")).success();
    assert!(verdicts == "pass\n".repeat(80_000));
    let unexpired = folder.run("run examples/firewall.c --pcap in --stats");
    assert!(unexpired.stats()["heap_used_bytes"] > 2 << 20);
}
