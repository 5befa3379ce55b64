//! Which CPU a packet belongs to, as a network card's receive-side scaling decides it.

use core::hash::BuildHasher;

use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket};
use rustc_hash::FxBuildHasher;

/// The protocols whose headers start with the two ports.
const WITH_PORTS: [IpNumber; 3] = [IpNumber::TCP, IpNumber::UDP, IpNumber::SCTP];

/// One of `cpus`, which is the same for both directions of the frame's flow, and in every run.
///
/// A flow is two IP addresses, each with its port if there is one. Only the first fragment of a
/// datagram has the ports, so no fragment goes by them. What is not IP goes by its Ethernet addresses.
pub fn cpu_of(frame: &[u8], cpus: usize) -> usize {
    if cpus == 1 { 0 } else { (hash(frame).unwrap_or(0) % cpus as u64) as usize }
}

fn hash(frame: &[u8]) -> Option<u64> {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let addresses = match &packet.net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            [ip.header().source(), ip.header().destination()].map(|it| number(&it))
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            [ip.header().source(), ip.header().destination()].map(|it| number(&it))
        }
        _ => [&frame[..6], &frame[6..12]].map(number),
    };
    // They are taken from the bytes, since a capture may have cut off the rest of their header.
    let ports = packet
        .ip_payload()
        .filter(|it| !it.fragmented && WITH_PORTS.contains(&it.ip_number))
        .and_then(|it| it.payload.get(..4))
        .map_or([0; 2], |ports| [&ports[..2], &ports[2..]].map(number));
    let (from, to) = ((addresses[0], ports[0]), (addresses[1], ports[1]));
    Some(FxBuildHasher.hash_one((from.min(to), from.max(to))))
}

fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}
