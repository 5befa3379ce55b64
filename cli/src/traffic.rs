//! Made-up traffic at the edge of the network 10.0.0.0/8, the same for the same seed.
//!
//! Hosts inside open TCP and UDP conversations with hosts outside. Some of these end properly and
//! some fall silent. Meanwhile hosts outside try ports and send pings that nobody asked for.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use etherparse::PacketBuilder;
use stillpoint_supervisor::protocol::Packet;

use crate::capture::{CaptureWriter, CapturedPacket, TimeUnit};

/// The conversations that are going on at any time.
const CONVERSATIONS: usize = 2000;
/// The time between two packets of a capture.
const GAP: Duration = Duration::from_micros(100);

/// Writes a capture to `path`, or to standard output.
pub fn write(packets: usize, seed: u64, path: Option<&Path>) -> Result<()> {
    let (mut writer, mut time) =
        (CaptureWriter::create(path, TimeUnit::Microseconds)?, Duration::ZERO);
    for packet in Traffic::new(seed).take(packets) {
        writer.write(&CapturedPacket { time: Some(time), packet, missing: 0 })?;
        if writer.is_abandoned() {
            break;
        }
        time += GAP;
    }
    writer.finish()
}

/// An endless stream of packets.
pub struct Traffic {
    random: fastrand::Rng,
    conversations: Vec<Conversation>,
}

#[derive(Clone, Copy)]
struct Endpoint {
    address: [u8; 4],
    port: u16,
}

#[derive(Clone, Copy)]
struct Conversation {
    inside: Endpoint,
    outside: Endpoint,
    tcp: bool,
    /// How many packets it has had, and how many it will have.
    sent: u32,
    length: u32,
}

#[derive(Clone, Copy)]
enum PacketKind {
    Syn,
    SynAck,
    Data,
    Fin,
    Datagram,
    Ping,
}

impl Traffic {
    pub fn new(seed: u64) -> Traffic {
        let mut random = fastrand::Rng::with_seed(seed);
        let conversations = (0..CONVERSATIONS).map(|_| Conversation::new(&mut random)).collect();
        Traffic { random, conversations }
    }
}

impl Iterator for Traffic {
    type Item = Packet;

    fn next(&mut self) -> Option<Packet> {
        let random = &mut self.random;
        if random.u8(..10) == 0 {
            let Conversation { mut inside, outside, .. } = Conversation::new(random);
            inside.port = random.choice([22, 23, 80, 443, 445, 3389])?;
            let kind = random.choice([
                PacketKind::Syn,
                PacketKind::Syn,
                PacketKind::Data,
                PacketKind::Datagram,
                PacketKind::Ping,
            ]);
            return Some(packet(outside, inside, kind?));
        }
        let conversation = &mut self.conversations[random.usize(..CONVERSATIONS)];
        if conversation.sent == conversation.length {
            *conversation = Conversation::new(random);
        }
        Some(conversation.next_packet(random))
    }
}

impl Conversation {
    fn new(random: &mut fastrand::Rng) -> Conversation {
        let tcp = random.u8(..4) > 0;
        let inside = Endpoint {
            address: [10, 0, random.u8(..4), random.u8(1..255)],
            port: random.u16(32768..),
        };
        let outside = Endpoint {
            address: [198, 18, random.u8(..), random.u8(1..255)],
            port: if tcp { 443 } else { 53 },
        };
        Conversation { inside, outside, tcp, sent: 0, length: random.u32(2..20) }
    }

    /// The two ends take turns, and the one inside starts.
    fn next_packet(&mut self, random: &mut fastrand::Rng) -> Packet {
        self.sent += 1;
        let kind = match self.sent {
            _ if !self.tcp => PacketKind::Datagram,
            1 => PacketKind::Syn,
            2 => PacketKind::SynAck,
            last if last == self.length && random.bool() => PacketKind::Fin,
            _ => PacketKind::Data,
        };
        match self.sent % 2 {
            1 => packet(self.inside, self.outside, kind),
            _ => packet(self.outside, self.inside, kind),
        }
    }
}

fn packet(from: Endpoint, to: Endpoint, kind: PacketKind) -> Packet {
    const WINDOW: u16 = 8192;
    const PAYLOAD: &[u8] = b"stillpoint";
    let mac = |Endpoint { address: [a, b, c, d], .. }| [2, 0, a, b, c, d];
    let ip = || PacketBuilder::ethernet2(mac(from), mac(to)).ipv4(from.address, to.address, 64);
    let tcp = || ip().tcp(from.port, to.port, 1, WINDOW);
    let mut bytes = Vec::with_capacity(64);
    let written = match kind {
        PacketKind::Syn => tcp().syn().write(&mut bytes, &[]),
        PacketKind::SynAck => tcp().syn().ack(2).write(&mut bytes, &[]),
        PacketKind::Data => tcp().ack(2).write(&mut bytes, PAYLOAD),
        PacketKind::Fin => tcp().fin().ack(2).write(&mut bytes, &[]),
        PacketKind::Datagram => ip().udp(from.port, to.port).write(&mut bytes, PAYLOAD),
        PacketKind::Ping => ip().icmpv4_echo_request(from.port, 1).write(&mut bytes, PAYLOAD),
    };
    written.expect("the payload is short, and a vector takes any write");
    bytes
}
