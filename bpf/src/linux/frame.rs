//! Calls an entry with an Ethernet frame, whatever its type of program.

use core::ops::DerefMut;

use super::fields::ETHERNET_BYTES;
use super::skb::{MAX_SKB_BYTES, SkBuff};
use crate::host::{Chain, Entry, Input, Instance, Packet};
use crate::model::{EntryKind, Fault, FaultKind};

/// What a page leaves of a frame, between XDP's headroom and Linux's own data at the end.
const MAX_XDP_BYTES: usize = 4096 - 256 - 320;

impl Packet<'_> {
    /// The room that Linux gives an XDP program before its packet.
    pub const HEADROOM: usize = 216;

    /// The size of a buffer in which a frame of `len` bytes, after [`HEADROOM`](Self::HEADROOM), can grow as far
    /// as Linux lets it for an entry of this `kind`. In a smaller one the helpers fail sooner.
    pub fn buffer_size(kind: EntryKind, len: usize) -> usize {
        let most = if kind == EntryKind::Xdp { MAX_XDP_BYTES } else { MAX_SKB_BYTES };
        Self::HEADROOM.saturating_add(len.max(most))
    }
}

impl<'a, C: 'a> Instance<'a, C> {
    /// Calls an XDP program, a tc program or a socket filter with an Ethernet frame, as Linux's test run does.
    ///
    /// A program can grow its packet over what the rest of the buffer holds, so leave no secret there.
    #[inline(always)]
    pub fn call_frame(&mut self, entry: Entry, frame: &mut Packet<'_>) -> Result<u64, Fault> {
        self.call_packet(entry, frame, |this, frame| this.call_any_frame(entry, frame))
    }

    #[inline(never)]
    fn call_any_frame(&mut self, entry: Entry, frame: &mut Packet<'_>) -> Result<u64, Fault> {
        with_frame(self.program().kind(entry), frame, |input| self.call_generally(entry, input))
    }

    /// The same for a tc program or a socket filter, with a context that the host has set up for this frame, and
    /// reads afterwards. A socket filter's packet starts after the Ethernet header.
    pub fn call_sk_buff(
        &mut self,
        entry: Entry,
        skb: &mut SkBuff,
        frame: &mut Packet<'_>,
    ) -> Result<u64, Fault> {
        with_sk_buff(self.program().kind(entry), skb, frame, |input| self.call_with(entry, input))
    }
}

impl<'a, C: 'a, I: DerefMut<Target = Instance<'a, C>>> Chain<'_, 'a, C, I> {
    /// As [`Instance::call_frame`]. All the programs get the same context.
    pub fn call_frame(&mut self, entry: Entry, frame: &mut Packet<'_>) -> Result<u64, Fault> {
        with_frame(self.first.program().kind(entry), frame, |input| self.call_with(entry, input))
    }

    /// As [`Instance::call_sk_buff`].
    pub fn call_sk_buff(
        &mut self,
        entry: Entry,
        skb: &mut SkBuff,
        frame: &mut Packet<'_>,
    ) -> Result<u64, Fault> {
        let kind = self.first.program().kind(entry);
        with_sk_buff(kind, skb, frame, |input| self.call_with(entry, input))
    }
}

/// Makes a `call` with the input that an entry of this `kind` has for the frame.
#[inline(always)]
fn with_frame(
    kind: Option<EntryKind>,
    frame: &mut Packet<'_>,
    call: impl FnOnce(Input<'_>) -> Result<u64, Fault>,
) -> Result<u64, Fault> {
    match kind {
        Some(EntryKind::Tc | EntryKind::Socket) => {
            with_sk_buff(kind, &mut SkBuff::new(frame.data().unwrap_or_default()), frame, call)
        }
        _ => call(Input::packet(frame)),
    }
}

#[inline(always)]
fn with_sk_buff(
    kind: Option<EntryKind>,
    skb: &mut SkBuff,
    frame: &mut Packet<'_>,
    call: impl FnOnce(Input<'_>) -> Result<u64, Fault>,
) -> Result<u64, Fault> {
    let len = frame.data().map_or(0, <[u8]>::len);
    let hidden = match kind {
        Some(EntryKind::Tc) => 0,
        Some(EntryKind::Socket) => len.min(ETHERNET_BYTES),
        _ => return Err(Fault::new(FaultKind::BadInput.into())),
    };
    skb.start(len, hidden);
    frame.move_start(hidden as isize);
    let result = call(Input::writable(skb.bytes_mut()).with_packet(frame));
    frame.move_start(-(hidden as isize));
    result
}
