//! Captures as tools really write them. A program sends every packet back, so what is saved shows
//! what was read. tcpdump is the oracle for the files that it takes.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};

use crate::support::{Folder, MACHINES, eventually};

const ECHO: &str = "mov %r0, 3\nexit";
/// Gives each packet the number of calls of `tick` before it, as its last byte.
const TICKS: &str = r#"#define STILLPOINT_XDP
    #include <stillpoint.h>
    u8 ticks;
    u64 tick(void) { return ++ticks; }
    SEC("xdp") int stamp(struct xdp_md *md) {
        ((u8 *)(u64)md->data_end)[-1] = ticks;
        return XDP_TX;
    }"#;

const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;
const ETHERNET: u16 = 1;
const IF_TSRESOL: u16 = 9;
const IF_FCSLEN: u16 = 13;
const IF_TSOFFSET: u16 = 14;

/// Writes the parts of a capture in one byte order.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Little,
    Big,
}
use Order::{Big, Little};

impl Order {
    fn number(self, size: usize, value: u64) -> Vec<u8> {
        match self {
            Little => value.to_le_bytes()[..size].into(),
            Big => value.to_be_bytes()[8 - size..].into(),
        }
    }

    fn pair(self, first: u16, second: u16) -> Vec<u8> {
        [first, second].map(|half| self.number(2, half.into())).concat()
    }

    fn words(self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.number(4, word.into())).collect()
    }

    /// Each packet has its seconds, their fraction, its length on the wire and its bytes.
    fn pcap(self, magic: u32, link: u32, packets: &[(u32, u32, u32, &[u8])]) -> Vec<u8> {
        let mut file =
            [self.words(&[magic]), self.pair(2, 4), self.words(&[0, 0, 256 << 10, link])].concat();
        for &(seconds, fraction, length, bytes) in packets {
            file.extend(self.words(&[seconds, fraction, bytes.len() as u32, length]));
            file.extend(bytes);
        }
        file
    }

    fn block(self, kind: u32, parts: &[&[u8]]) -> Vec<u8> {
        let body: Vec<u8> = parts.iter().flat_map(|part| padded(part)).collect();
        let length = body.len() as u32 + 12;
        [self.words(&[kind, length]), body, self.words(&[length])].concat()
    }

    fn option(self, code: u16, size: usize, value: u64) -> Vec<u8> {
        padded(&[self.pair(code, size as u16), self.number(size, value)].concat())
    }

    fn section(self) -> Vec<u8> {
        self.block(0x0a0d_0d0a, &[&self.words(&[0x1a2b_3c4d]), &self.pair(1, 0), &[0xff; 8]])
    }

    fn interface(self, link: u16, snap_length: u32, options: &[Vec<u8>]) -> Vec<u8> {
        self.block(1, &[&self.pair(link, 0), &self.words(&[snap_length]), &options.concat()])
    }

    fn packet(self, kind: u32, id: Vec<u8>, time: u64, bytes: &[u8], options: &[u8]) -> Vec<u8> {
        let len = bytes.len() as u32;
        let fields = self.words(&[(time >> 32) as u32, time as u32, len, len]);
        self.block(kind, &[&id, &fields, bytes, options])
    }

    fn enhanced(self, interface: u32, time: u64, bytes: &[u8]) -> Vec<u8> {
        self.packet(6, self.words(&[interface]), time, bytes, &[])
    }
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat()
}

fn frame(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at + len) as u8).collect()
}

fn folder(capture: &[u8]) -> Folder {
    Folder::new().with("echo.s", ECHO).with("in", capture)
}

/// The file that is saved of `capture`, about which there is nothing to say.
#[track_caller]
fn echoed(capture: &[u8]) -> Vec<u8> {
    let folder = folder(capture);
    assert_eq!(folder.run("run echo.s --pcap in --transmitted out").exits(0, &[]).stderr, "");
    folder.read("out")
}

/// The times, lengths and bytes that tcpdump finds in a file.
fn tcpdump(folder: &Folder, name: &str) -> String {
    let mut command = Command::new("tcpdump");
    command.args(["-nn", "-e", "-tt", "--nano", "-xx", "-r", "-"]);
    let output = command.stdin(File::open(folder.path(name)).unwrap()).output();
    let output = output.expect("`make test-tools` installs tcpdump");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_agrees_with_tcpdump(capture: &[u8], packets: usize) {
    let folder = folder(capture);
    let verdicts = folder.run("run echo.s --pcap in --transmitted out").success();
    assert_eq!(verdicts, "tx\n".repeat(packets));
    assert_eq!(tcpdump(&folder, "out"), tcpdump(&folder, "in"));
}

#[test]
fn pcap_keeps_its_times_and_lengths_in_either_byte_order() {
    for order in [Little, Big] {
        for (magic, fraction) in [(MICROSECONDS, 999_999), (NANOSECONDS, 123_456_789)] {
            let packets = [(1_700_000_000, fraction, 61, &*frame(61)), (5, 1, 200, &frame(64))];
            assert_agrees_with_tcpdump(&order.pcap(magic, 1, &packets), 2);
        }
    }
}

#[test]
fn pcapng_times_follow_each_interfaces_resolution_and_offset() {
    let clocks = [
        (0, 0, 1_700_000_000),
        (3, 1_700_000_000, 5001),
        (9, -1000, 1_700_000_000_123_456_789),
        (12, 7, 5_000_000_001_000),
        (0x80 | 10, 0, (5 << 10) + 256),
        (0x80 | 32, 0, (1_700_000_000 << 32) + (1 << 31)),
    ];
    for order in [Little, Big] {
        let mut capture = order.section();
        for (id, (resolution, offset, time)) in (0..).zip(clocks) {
            let offset = order.option(IF_TSOFFSET, 8, i64::cast_unsigned(offset));
            let options = [order.option(IF_TSRESOL, 1, resolution), offset];
            capture.extend(order.interface(ETHERNET, 0, &options));
            capture.extend(order.enhanced(id, time, &frame(60)));
        }
        assert_agrees_with_tcpdump(&capture, clocks.len());
    }
}

#[test]
fn every_kind_of_packet_block_is_read_and_other_blocks_are_passed_over() {
    for order in [Little, Big] {
        let capture = [
            order.section(),
            order.interface(ETHERNET, 65, &[]),
            order.interface(ETHERNET, 65, &[order.option(IF_TSRESOL, 1, 3)]),
            order.packet(2, order.pair(1, 77), 5000, &frame(61), &[]),
            order.block(0xbad, &[&vec![0; 2 << 20]]),
            order.block(3, &[&order.words(&[200]), &frame(65)]),
            order.block(3, &[&order.words(&[62]), &frame(62)]),
            order.enhanced(0, 6_000_000, &frame(63)),
        ];
        assert_agrees_with_tcpdump(&capture.concat(), 4);
    }
}

#[test]
fn each_section_has_its_own_byte_order_and_interfaces() {
    let section = |order: Order, resolution, time| {
        let unused = order.interface(127, 0, &[]);
        let used = order.interface(ETHERNET, 0, &[order.option(IF_TSRESOL, 1, resolution)]);
        [order.section(), unused, used, order.enhanced(1, time, &frame(60))].concat()
    };
    let capture = [section(Little, 0, 1), section(Big, 3, 2000), section(Little, 9, 3)].concat();
    let saved = [(1, 0, 60, &*frame(60)), (2, 0, 60, &frame(60)), (0, 3, 60, &frame(60))];
    assert_eq!(echoed(&capture), Little.pcap(NANOSECONDS, 1, &saved));
}

#[test]
fn the_timer_follows_the_captures_clock_and_not_packets_that_have_no_time() {
    let options = [Big.option(IF_TSRESOL, 1, 0x80 | 10), Big.option(IF_TSOFFSET, 8, 1000)];
    let capture = [
        Big.section(),
        Big.interface(ETHERNET, 0, &options),
        Big.block(3, &[&Big.words(&[1]), &[9]]),
        Big.enhanced(0, 0, &[9]),
        Big.enhanced(0, 5 << 10, &[9]),
    ];
    let folder = folder(&capture.concat()).with("ticks.c", TICKS);
    folder.run("run ticks.c --pcap in --timer tick --transmitted out").success();
    let saved = [(0, 0, 1, &[0][..]), (1000, 0, 1, &[0]), (1005, 0, 1, &[5])];
    assert_eq!(folder.read("out"), Little.pcap(NANOSECONDS, 1, &saved));
}

#[test]
fn the_timer_is_called_for_every_second_of_a_long_gap_or_the_gap_is_refused() {
    let packets = [0, 7207, 1_700_000_000].map(|time| (time, 0, 1, &[9][..]));
    let folder = folder(&Little.pcap(MICROSECONDS, 1, &packets)).with("ticks.c", TICKS);
    let outcome = folder.run("run ticks.c --pcap in --timer tick --transmitted out");
    outcome.exits(1, &["in: packet 3", "31 days"]);
    let saved = [(0, 0, 1, &[0][..]), (7207, 0, 1, &[(7207 % 256) as u8])];
    assert_eq!(folder.read("out"), Little.pcap(MICROSECONDS, 1, &saved));
}

#[test]
fn packets_that_were_cut_are_told_of_once_and_keep_their_lengths() {
    let packets = [(0, 0, 60, &*frame(60)), (0, 0, 200, &frame(64)), (0, 0, 300, &frame(64))];
    let capture = Little.pcap(MICROSECONDS, 1, &packets);
    let folder = folder(&capture);
    for machine in MACHINES {
        let outcome = folder.run(&format!("{machine} echo.s --pcap in --transmitted out"));
        outcome.exits(0, &["in: warning", "cut", "packet 2", "64 of 200 bytes"]);
        assert_eq!(outcome.stderr.matches("warning").count(), 1);
        assert_eq!(folder.read("out"), capture);
    }
}

#[test]
fn a_frame_check_sequence_is_taken_off() {
    let whole = frame(64);
    let capture = [(0, 0, 64, &*whole), (0, 0, 64, &whole[..62])];
    let saved = [(0, 0, 60, &whole[..60]); 2];
    let pcap = Big.pcap(NANOSECONDS, 0x2400_0001, &capture);
    assert_eq!(echoed(&pcap), Little.pcap(NANOSECONDS, 1, &saved));
    for (order, length) in [(Little, 4), (Big, 32)] {
        let pcapng = [
            order.section(),
            order.interface(ETHERNET, 0, &[order.option(IF_FCSLEN, 1, length)]),
            order.interface(ETHERNET, 0, &[]),
            order.enhanced(0, 0, &whole),
            order.packet(6, order.words(&[1]), 0, &whole, &order.option(2, 4, 4 << 5)),
        ];
        assert_eq!(echoed(&pcapng.concat()), Little.pcap(NANOSECONDS, 1, &saved));
    }
}

#[test]
fn other_links_get_an_ethernet_header_under_which_tcpdump_finds_the_same_packet() {
    let udp = |builder: etherparse::PacketBuilderStep<etherparse::IpHeaders>| {
        let mut bytes = Vec::new();
        builder.udp(1234, 4321).write(&mut bytes, b"payload").unwrap();
        bytes
    };
    let v4 = udp(etherparse::PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64));
    let v6 = udp(etherparse::PacketBuilder::ipv6([1; 16], [2; 16], 64));
    let plain = "00:00:00:00:00:00 > 00:00:00:00:00:00";
    let (unicast, broadcast) =
        ("01:02:03:04:05:06 > 00:00:00:00:00:00", "01:02:03:04:05:06 > ff:ff:ff:ff:ff:ff");
    for (link, header, packet, addresses) in [
        (101, "", &v4, plain),
        (101, "", &v6, plain),
        (12, "", &v4, plain),
        (228, "", &v4, plain),
        (229, "", &v6, plain),
        (0, "02000000", &v4, plain),
        (0, "1e000000", &v6, plain),
        (108, "00000018", &v6, plain),
        (113, "0001 0001 0006 0102030405060000 0800", &v4, broadcast),
        (113, "0000 fffe 0000 0102030405060708 86dd", &v6, plain),
        (276, "86dd 0000 00000002 0001 04 06 0102030405060000", &v6, unicast),
    ] {
        let bytes = [&hex::decode(header.replace(' ', "")).unwrap(), &packet[..]].concat();
        let folder =
            folder(&Little.pcap(MICROSECONDS, link, &[(0, 0, bytes.len() as u32, &bytes)]));
        folder.run("run echo.s --pcap in --transmitted out").gives("tx");
        let (before, after) = (tcpdump(&folder, "in"), tcpdump(&folder, "out"));
        let datagram = |dump: &str| {
            let (start, end) = dump.lines().next().unwrap().split_once(".1234 > ").unwrap();
            (start.rsplit(' ').next().unwrap().to_owned(), end.to_owned())
        };
        assert_eq!(datagram(&after), datagram(&before), "{link}");
        assert!(after.contains(addresses), "{link}: {after}");
        assert_eq!(folder.read("out")[24 + 16 + 14..], packet[..], "{link}");
    }
}

#[test]
fn gzip_and_a_packet_of_megabytes_are_read() {
    let large = frame(2 << 20);
    let capture = Little.pcap(MICROSECONDS, 1, &[(1, 2, 2 << 20, &large), (3, 4, 60, &frame(60))]);
    let folder = folder(&capture);
    folder.tool("gzip", &["--keep", "in"]);
    let zipped = folder.read("in.gz");
    assert!(echoed(&capture) == capture && echoed(&zipped) == capture);
    let folder = folder.with("cut.gz", &zipped[..zipped.len() / 2]);
    folder.run("run echo.s --pcap cut.gz").exits(1, &["cut.gz: packet 1"]);
    folder.run("run echo.s --pcap cut.gz --stats").exits(1, &["calls=0", "cut.gz: packet 1"]);
}

#[test]
fn standard_input_is_read_however_it_arrives_and_is_never_overwritten() {
    let pcapng = [Big.section(), Big.interface(ETHERNET, 0, &[]), Big.enhanced(0, 0, &[1])];
    for capture in [Little.pcap(MICROSECONDS, 1, &[(0, 0, 1, &[1])]), pcapng.concat()] {
        let folder = folder(&capture);
        let mut command = folder.command("run echo.s --pcap -");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        for piece in [&capture[..1], &capture[1..9], &capture[9..]] {
            pipe.write_all(piece).unwrap();
            eventually("the piece to be read", || {
                let mut waiting: libc::c_int = 0;
                // SAFETY: the call only writes `waiting`.
                unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut waiting) };
                waiting == 0
            });
        }
        drop(pipe);
        assert_eq!(child.wait_with_output().unwrap().stdout, b"tx\n");

        let mut command = folder.command("run echo.s --pcap - --transmitted in");
        let output = command.stdin(File::open(folder.path("in")).unwrap()).output().unwrap();
        assert_eq!((output.status.code(), folder.read("in")), (Some(1), capture));
    }
}

#[test]
fn a_file_that_is_cut_anywhere_but_between_blocks_is_refused_after_its_whole_packets() {
    let pcap = Big.pcap(MICROSECONDS, 1, &[(0, 0, 4, &[1; 4][..]); 2]);
    let pcap = [&pcap[..24], &pcap[24..44], &pcap[44..]].map(Vec::from).to_vec();
    let packet = Big.enhanced(0, 0, &[1]);
    let pcapng = vec![Big.section(), Big.interface(ETHERNET, 0, &[]), packet.clone(), packet];
    for blocks in [pcap, pcapng] {
        let (last, before) = blocks.split_last().unwrap();
        for len in (1..last.len()).step_by(3) {
            let outcome =
                folder(&[&before.concat(), &last[..len]].concat()).run("run echo.s --pcap in");
            assert_eq!(outcome.exits(1, &["in: packet 2", "ends in the middle"]).stdout, "tx\n");
        }
        folder(&blocks[0][..10]).run("run echo.s --pcap in").exits(1, &["ends in the middle"]);
    }
}

#[test]
fn what_cannot_be_read_or_saved_right_is_refused_with_its_cause() {
    let pcapng = |options: &[Vec<u8>], block: Vec<u8>| {
        [Little.section(), Little.interface(ETHERNET, 0, options), block].concat()
    };
    let packet = || Little.enhanced(0, 0, &frame(60));
    let patched = |at: usize, word: u32| {
        let mut block = packet();
        block[at..at + 4].copy_from_slice(&word.to_le_bytes());
        pcapng(&[], block)
    };
    let offset = |seconds: i64| [Little.option(IF_TSOFFSET, 8, seconds.cast_unsigned())];
    let pcap = |link| Little.pcap(MICROSECONDS, link, &[(0, 0, 3, &[0; 3])]);
    for (capture, cause) in [
        (Vec::new(), "it is empty"),
        (pcap(127), "packet 1: its link type is 127 (802.11 with radiotap)"),
        (pcap(276), "packet 1: it ends inside its link's header"),
        (patched(4, 1 << 30), "packet 1: it claims more than the limit of 16 MiB"),
        (patched(8, 1), "packet 1: its interface is not described"),
        (patched(20, 64), "packet 1: its block is malformed"),
        (patched(88, 12), "packet 1: its block's two lengths differ"),
        (pcapng(&[], Little.block(3, &[&Little.words(&[60]), &[0; 8]])), "malformed"),
        (pcapng(&[Little.option(IF_TSOFFSET, 4, 1)], packet()), "option 14 does not have 8 bytes"),
        (pcapng(&offset(-1), packet()), "packet 1: its interface's offset"),
        (pcapng(&offset(1 << 32), packet()), "out: pcap cannot hold a time after 2106"),
    ] {
        folder(&capture).run("run echo.s --pcap in --transmitted out").exits(1, &[cause]);
    }
}
