//! Makes of a captured packet the Ethernet frame that XDP would have seen.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use etherparse::{EtherType, Ethernet2Header};
use pcap_parser::Linktype;

use super::CapturedPacket;

/// What BSD/OS and OpenBSD write for raw IP, in place of the number that was assigned later.
const OLD_RAW: [Linktype; 2] = [Linktype(12), Linktype(14)];

/// What comes before and after the network layer in a capture's packets.
#[derive(Clone, Copy)]
pub struct LinkLayer {
    pub kind: Linktype,
    /// The length of the frame check sequence at the end, which a network card takes off.
    pub fcs_bytes: u32,
}

impl LinkLayer {
    /// The frame for `captured`, the start of a packet that had `length` bytes.
    pub fn record(
        self,
        time: Option<Duration>,
        captured: &[u8],
        length: u32,
    ) -> Result<CapturedPacket> {
        let length = length.max(captured.len() as u32).saturating_sub(self.fcs_bytes);
        let captured = &captured[..captured.len().min(length as usize)];
        let missing = length - captured.len() as u32;
        if self.kind == Linktype::ETHERNET {
            return Ok(CapturedPacket { time, packet: captured.to_vec(), missing });
        }
        let (header, payload) = self.ethernet_header(captured, missing)?;
        Ok(CapturedPacket { time, packet: [&header.to_bytes(), payload].concat(), missing })
    }

    /// A header to put in place of the link's own, and what follows that.
    fn ethernet_header(self, bytes: &[u8], missing: u32) -> Result<(Ethernet2Header, &[u8])> {
        let split = |at| bytes.split_at_checked(at).context("it ends inside its link's header");
        let plain = |ether_type| Ethernet2Header { ether_type, ..Default::default() };
        let pair = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        Ok(match self.kind {
            Linktype::IPV4 => (plain(EtherType::IPV4), bytes),
            Linktype::IPV6 => (plain(EtherType::IPV6), bytes),
            kind if kind == Linktype::RAW || OLD_RAW.contains(&kind) => {
                (plain(ip_version(bytes)), bytes)
            }
            Linktype::NULL | Linktype::LOOP => {
                let (family, payload) = split(4)?;
                (plain(address_family(family)), payload)
            }
            Linktype::LINUX_SLL => {
                let (header, payload) = split(16)?;
                let sender = (pair(4), &header[6..]);
                (cooked(pair(0), sender, pair(14), payload.len() + missing as usize), payload)
            }
            Linktype::LINUX_SLL2 => {
                let (header, payload) = split(20)?;
                let (kind, sender) = (header[10].into(), (header[11].into(), &header[12..]));
                (cooked(kind, sender, pair(0), payload.len() + missing as usize), payload)
            }
            Linktype(number) => bail!(
                "its link type is {number}{}, and only Ethernet, Linux's cooked headers, loopback \
                 and raw IP are read",
                name(number).map(|name| format!(" ({name})")).unwrap_or_default()
            ),
        })
    }
}

/// What a packet that is not IP gets. No program takes it for a protocol that it knows.
const UNKNOWN: EtherType = EtherType(0);

fn ip_version(packet: &[u8]) -> EtherType {
    match packet.first().map(|byte| byte >> 4) {
        Some(4) => EtherType::IPV4,
        Some(6) => EtherType::IPV6,
        _ => UNKNOWN,
    }
}

/// The family is in the byte order of whoever captured, and each system has its own `AF_INET6`.
fn address_family(family: &[u8]) -> EtherType {
    match *family {
        [number, 0, 0, 0] | [0, 0, 0, number] => match number {
            2 => EtherType::IPV4,
            10 | 23 | 24 | 28 | 30 => EtherType::IPV6,
            _ => UNKNOWN,
        },
        _ => UNKNOWN,
    }
}

/// From the fields of a cooked header, which `tcpdump -i any` writes. It has the sender's address
/// with its length, but of the destination only whether it was everybody.
fn cooked(kind: u16, sender: (u16, &[u8]), protocol: u16, length: usize) -> Ethernet2Header {
    const PACKET_BROADCAST: u16 = 1;
    const ETH_P_802_3: u16 = 1;
    const ETH_P_802_2: u16 = 4;
    let source = sender.1.first_chunk().filter(|_| sender.0 == 6);
    Ethernet2Header {
        source: source.copied().unwrap_or_default(),
        destination: [if kind == PACKET_BROADCAST { 0xff } else { 0 }; 6],
        ether_type: EtherType(match protocol {
            // These frames had their length there.
            ETH_P_802_3 | ETH_P_802_2 => length.min(1500) as u16,
            _ => protocol,
        }),
    }
}

/// For the commonest link types that are not read.
fn name(number: i32) -> Option<&'static str> {
    Some(match number {
        9 | 50 | 51 => "PPP",
        10 => "FDDI",
        104 => "Cisco HDLC",
        105 => "802.11",
        127 => "802.11 with radiotap",
        187 | 201 => "Bluetooth",
        189 | 220 | 249 => "USB",
        227 => "SocketCAN",
        239 => "NFLOG",
        253 => "netlink",
        _ => return None,
    })
}
