//! Calls an entry with an Ethernet frame, whatever its type of program.

use super::fields::ETHERNET_BYTES;
use super::skb::{MAX_SKB_BYTES, SkBuff};
use crate::host::{Entry, Input, Instance, Packet};
use crate::model::{EntryKind, Fault, FaultKind};

/// What a page leaves of a frame, between XDP's headroom and Linux's own data at the end.
const MAX_XDP_BYTES: usize = 4096 - 256 - 320;

impl Packet<'_> {
    /// The room that Linux gives an XDP program before its packet.
    pub const HEADROOM: usize = 216;

    /// The size of a buffer in which a frame of `len` bytes, after [`HEADROOM`](Self::HEADROOM), can grow as far
    /// as Linux lets it for an entry of this `kind`. In a smaller one the helpers fail sooner.
    pub fn buffer_size(kind: EntryKind, len: usize) -> usize {
        Self::HEADROOM + len.max(if kind == EntryKind::Xdp { MAX_XDP_BYTES } else { MAX_SKB_BYTES })
    }
}

impl<'a, C: 'a> Instance<'a, C> {
    /// Calls an XDP program, a tc program or a socket filter with an Ethernet frame, as Linux's test run does.
    ///
    /// A program can grow its packet over what the rest of the buffer holds, so leave no secret there.
    #[inline]
    pub fn call_frame(&mut self, entry: Entry, frame: &mut Packet<'_>) -> Result<u64, Fault> {
        match self.program().kind(entry) {
            Some(EntryKind::Tc | EntryKind::Socket) => {
                self.call_sk_buff(entry, &mut SkBuff::new(frame.data().unwrap_or_default()), frame)
            }
            _ => self.call_with(entry, Input::packet(frame)),
        }
    }

    /// The same for a tc program or a socket filter, with a context that the host has set up for this frame, and
    /// reads afterwards. A socket filter's packet starts after the Ethernet header.
    pub fn call_sk_buff(
        &mut self,
        entry: Entry,
        skb: &mut SkBuff,
        frame: &mut Packet<'_>,
    ) -> Result<u64, Fault> {
        let len = frame.data().map_or(0, <[u8]>::len);
        let hidden = match self.program().kind(entry) {
            Some(EntryKind::Tc) => 0,
            Some(EntryKind::Socket) => len.min(ETHERNET_BYTES),
            _ => return Err(Fault::new(FaultKind::BadInput.into())),
        };
        skb.start(len, hidden);
        frame.move_start(hidden as isize);
        let result = self.call_with(entry, Input::writable(skb.bytes_mut()).with_packet(frame));
        frame.move_start(-(hidden as isize));
        result
    }
}
