//! The hash of a packet's flow.
//!
//! Linux keys its own with a secret that it draws at boot, so no program can rely on the number. It can rely on
//! what the number depends on: both addresses, the protocol and both ports, the same in either direction.

use siphasher::sip::SipHasher13;

use super::context::{HAS_HASH, HASH, Skb};
use crate::host::Bytes;
use crate::linux::fields::{IPV4, IPV6, VLAN, field, read};

/// TCP, UDP, DCCP, SCTP and UDP-Lite.
const WITH_PORTS: [u8; 5] = [6, 17, 33, 132, 136];

/// An address, and then a port.
type End = [u8; 18];

/// The packet's hash, which is computed if it has none. It is then never 0.
pub fn recalculate(skb: Skb) -> u32 {
    if skb.get(HASH) == 0 && skb.get(HAS_HASH) == 0 {
        let flow = skb.network_bytes().and_then(|bytes| flow(skb.protocol(), bytes));
        let (protocol, [one, other]) = flow.unwrap_or_default();
        let hasher = SipHasher13::new_with_keys(skb.protocol().into(), protocol.into());
        skb.set(HASH, (hasher.hash([one.min(other), one.max(other)].as_flattened()) as u32).max(1));
    }
    skb.get(HASH)
}

/// The protocol above IP and the two ends, if the packet is IP behind at most two VLAN tags.
fn flow(mut kind: u16, bytes: Bytes) -> Option<(u8, [End; 2])> {
    let mut start = 0;
    while VLAN.contains(&kind) && start < 8 {
        (kind, start) = (u16::from_be_bytes(read(bytes, start + 2)?), start + 4);
    }
    let mut ends = [End::default(); 2];
    let mut put = |at: usize, both: &[u8]| {
        let halves = both.chunks(both.len() / 2);
        ends.iter_mut()
            .zip(halves)
            .for_each(|(end, half)| end[at..][..half.len()].copy_from_slice(half));
    };
    let (protocol, ports_at) = match kind {
        IPV4 => {
            let header = read::<20>(bytes, start)?;
            put(0, &header[12..]);
            // Only the first of a packet's fragments has ports, and all must hash alike.
            let is_whole = u16::from_be_bytes(field(&header, 6)) & 0x3fff == 0;
            (header[9], is_whole.then_some(start + 4 * usize::from(header[0] & 0xf)))
        }
        IPV6 => {
            let header = read::<40>(bytes, start)?;
            put(0, &header[8..]);
            (header[6], Some(start + 40))
        }
        _ => return None,
    };
    if let Some(ports) =
        ports_at.filter(|_| WITH_PORTS.contains(&protocol)).and_then(|at| read::<4>(bytes, at))
    {
        put(16, &ports);
    }
    Some((protocol, ends))
}
