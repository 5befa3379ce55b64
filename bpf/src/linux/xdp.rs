//! What an XDP program answers, and the helpers that only it has.

use core::fmt;

use super::errno::{Errno, Outcome, require};
use super::fields::ETHERNET_BYTES;
use crate::host::{Bytes, BytesMut, ContextRef, DirectCall, Helpers, PacketBounds, PacketMut};
use crate::load::image::program_type::ADJUST_METADATA;
use crate::model::{EntryKind, Error, Trap, linux_helper};

/// What should happen to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Verdict {
    /// Drop it, because the program went wrong.
    Aborted,
    /// Drop it.
    Drop,
    /// Hand it to the network stack.
    Pass,
    /// Send it back out of the interface that it came from.
    Transmit,
    /// Send it elsewhere.
    Redirect,
}

impl Verdict {
    /// The verdict in a program's result. As in Linux only the low 32 bits count, and a number
    /// that is no verdict aborts.
    pub fn from_result(result: u64) -> Verdict {
        match result as u32 {
            1 => Verdict::Drop,
            2 => Verdict::Pass,
            3 => Verdict::Transmit,
            4 => Verdict::Redirect,
            _ => Verdict::Aborted,
        }
    }

    /// `aborted`, `drop`, `pass`, `tx` or `redirect`.
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Aborted => "aborted",
            Verdict::Drop => "drop",
            Verdict::Pass => "pass",
            Verdict::Transmit => "tx",
            Verdict::Redirect => "redirect",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

pub(super) fn add<'a, C: 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(xdp_adjust_head), adjust_head::<C>)?;
    helpers.add_direct(ADJUST_METADATA, adjust_meta::<C>)?;
    helpers.add_direct(linux_helper!(xdp_adjust_tail), adjust_tail::<C>)?;
    helpers.add_direct(linux_helper!(xdp_get_buff_len), xdp_get_buff_len::<C>)?;
    helpers.add_direct(linux_helper!(xdp_load_bytes), load_bytes::<C>)?;
    helpers.add_direct(linux_helper!(xdp_store_bytes), store_bytes::<C>)
}

#[inline]
fn xdp_get_buff_len<C>(_: &mut DirectCall<C>, xdp: ContextRef) -> Result<usize, Trap> {
    require_xdp(xdp).map(|()| xdp.packet().len())
}

#[inline]
fn require_xdp(context: ContextRef) -> Result<(), Trap> {
    require(context.kind() == EntryKind::Xdp)
}

/// `position + offset`, which is `EINVAL` unless it is in the buffer.
#[inline]
fn moved(xdp: ContextRef, position: usize, offset: i32) -> Outcome<usize> {
    require_xdp(xdp)?;
    let moved = position.checked_add_signed(offset as isize);
    Ok(moved.filter(|&it| it <= xdp.buffer().len()).ok_or(Errno::EINVAL)?)
}

/// The metadata moves along. The new bytes are whatever the buffer had.
#[inline]
fn adjust_head<C>(_: &mut DirectCall<C>, mut xdp: PacketMut, offset: i32) -> Outcome {
    let old = xdp.context().bounds();
    let (metadata, metadata_len) =
        (moved(xdp.context(), old.metadata, offset)?, old.data - old.metadata);
    let data = metadata + metadata_len;
    Errno::EINVAL.unless(data + ETHERNET_BYTES <= old.end)?;
    if metadata_len != 0 {
        xdp.copy_within(old.metadata..old.data, metadata)?;
    }
    Ok(xdp.resize(PacketBounds { metadata, data, ..old })?)
}

#[inline]
fn adjust_meta<C>(_: &mut DirectCall<C>, mut xdp: PacketMut, offset: i32) -> Outcome {
    let old = xdp.context().bounds();
    let metadata = moved(xdp.context(), old.metadata, offset)?;
    let len = old.data.checked_sub(metadata).ok_or(Errno::EINVAL)?;
    Errno::EACCES.unless(len.is_multiple_of(4) && len <= u8::MAX.into())?;
    Ok(xdp.resize(PacketBounds { metadata, ..old })?)
}

#[inline]
fn adjust_tail<C>(_: &mut DirectCall<C>, mut xdp: PacketMut, offset: i32) -> Outcome {
    let old = xdp.context().bounds();
    let end = moved(xdp.context(), old.end, offset)?;
    Errno::EINVAL.unless(old.data + ETHERNET_BYTES <= end)?;
    if end > old.end {
        xdp.clear(old.end..end)?;
    }
    Ok(xdp.resize(PacketBounds { end, ..old })?)
}

#[inline]
fn check_range(xdp: ContextRef, offset: u32, len: u64) -> Outcome {
    require_xdp(xdp)?;
    Errno::EFAULT.unless(offset <= 0xffff && len <= 0xffff)?;
    Ok(Errno::EINVAL.unless(u64::from(offset) + len <= xdp.packet().len() as u64)?)
}

#[inline]
fn load_bytes<C>(
    _: &mut DirectCall<C>,
    xdp: ContextRef,
    offset: u32,
    to: BytesMut,
    len: u64,
) -> Outcome {
    check_range(xdp, offset, len)?;
    to.copy_from(xdp.packet().part(offset.into(), len)?);
    Ok(())
}

#[inline]
fn store_bytes<C>(
    _: &mut DirectCall<C>,
    xdp: ContextRef,
    offset: u32,
    from: Bytes,
    len: u64,
) -> Outcome {
    check_range(xdp, offset, len)?;
    xdp.packet_mut().ok_or(Errno::EFAULT)?.part(offset.into(), len)?.copy_from(from);
    Ok(())
}
