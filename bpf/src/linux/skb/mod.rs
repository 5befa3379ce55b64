//! tc programs and socket filters: their context, and the helpers that read and change its packet.
//!
//! A packet here is one piece of memory, with its checksums in it. So nothing is ever pulled in from
//! fragments, no device has computed a checksum or will, and none is a train of segments.

mod action;
mod context;
mod hash;
mod resize;
mod vlan;

pub use self::action::TcAction;
use self::context::{HAS_HASH, HASH, LINK_BEFORE, NETWORK, PACKET_TYPE};
pub use self::context::{SkBuff, Skb};
pub use self::resize::MAX_SKB_BYTES;
use super::errno::{Errno, Outcome};
use super::fields::cleared_on_error;
use crate::host::{Bytes, BytesMut, ContextRef, DirectCall, Helpers};
use crate::model::{Error, Trap, linux_helper};

const RECOMPUTE_CHECKSUM: u64 = 1;
const INVALIDATE_HASH: u64 = 2;

pub(super) fn add<'a, C: 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(skb_store_bytes), store_bytes::<C>)?;
    helpers.add_direct(linux_helper!(skb_vlan_push), vlan::push::<C>)?;
    helpers.add_direct(linux_helper!(skb_vlan_pop), vlan::pop::<C>)?;
    helpers.add_direct(linux_helper!(skb_load_bytes), load_bytes::<C>)?;
    helpers.add_direct(linux_helper!(skb_change_proto), resize::change_protocol::<C>)?;
    helpers.add_direct(linux_helper!(skb_change_type), change_type::<C>)?;
    helpers.add_direct(linux_helper!(get_hash_recalc), get_hash_recalc::<C>)?;
    helpers.add_direct(linux_helper!(skb_change_tail), resize::change_tail::<C>)?;
    helpers.add_direct(linux_helper!(skb_pull_data), pull_data::<C>)?;
    helpers.add_direct(linux_helper!(set_hash_invalid), set_hash_invalid::<C>)?;
    helpers.add_direct(linux_helper!(skb_change_head), resize::change_head::<C>)?;
    helpers.add_direct(linux_helper!(set_hash), set_hash::<C>)?;
    helpers.add_direct(linux_helper!(skb_adjust_room), resize::adjust_room::<C>)?;
    helpers.add_direct(linux_helper!(skb_load_bytes_relative), load_relative::<C>)
}

#[inline]
fn get_hash_recalc<C>(_: &mut DirectCall<C>, skb: ContextRef) -> Result<u32, Trap> {
    Skb::of_tc(skb).map(hash::recalculate)
}

#[inline]
fn set_hash_invalid<C>(_: &mut DirectCall<C>, skb: ContextRef) -> Result<(), Trap> {
    Skb::of_tc(skb).map(Skb::forget_hash)
}

#[inline]
fn store_bytes<C>(
    _: &mut DirectCall<C>,
    skb: ContextRef,
    offset: u32,
    from: Bytes,
    len: u64,
    flags: u64,
) -> Outcome {
    let skb = Skb::of_tc(skb)?;
    Errno::EINVAL.unless(flags & !(RECOMPUTE_CHECKSUM | INVALIDATE_HASH) == 0)?;
    skb.packet_mut()?.part(offset.into(), len).map_err(|_| Errno::EFAULT)?.copy_from(from);
    if flags & INVALIDATE_HASH != 0 {
        skb.forget_hash();
    }
    Ok(())
}

#[inline]
fn load(from: Option<Bytes>, to: BytesMut) -> Outcome {
    cleared_on_error(&to, from.map(|from| _ = to.copy_from(from)).ok_or(Errno::EFAULT))
}

#[inline]
fn load_bytes<C>(
    _: &mut DirectCall<C>,
    skb: ContextRef,
    offset: u32,
    to: BytesMut,
    len: u64,
) -> Outcome {
    load(Skb::of(skb)?.0.packet().part(offset.into(), len).ok(), to)
}

impl<'c> Skb<'c> {
    /// The packet from its Ethernet header on, even if that is before the data.
    pub fn link_bytes(self) -> Option<Bytes<'c>> {
        let bounds = self.0.bounds();
        let start = bounds.data.checked_sub(self.get(LINK_BEFORE) as usize)?;
        self.0.buffer().part(start as u64, (bounds.end - start) as u64).ok()
    }

    /// The packet from its network header on.
    pub fn network_bytes(self) -> Option<Bytes<'c>> {
        let start = u64::from(self.get(NETWORK));
        self.0.packet().part(start, (self.len() as u64).checked_sub(start)?).ok()
    }
}

fn load_relative<C>(
    _: &mut DirectCall<C>,
    skb: ContextRef,
    offset: u32,
    to: BytesMut,
    len: u64,
    header: u32,
) -> Outcome {
    let skb = Skb::of(skb)?;
    let bytes = match header {
        0 => skb.link_bytes(),
        1 => skb.network_bytes(),
        _ => None,
    };
    load(bytes.filter(|_| offset <= 0xffff).and_then(|it| it.part(offset.into(), len).ok()), to)
}

#[inline]
fn pull_data<C>(_: &mut DirectCall<C>, skb: ContextRef, len: u32) -> Outcome {
    Ok(Errno::ENOMEM.unless(len as usize <= Skb::of_tc(skb)?.len())?)
}

/// Only the four types that say whom a packet is for can be changed into each other.
fn change_type<C>(_: &mut DirectCall<C>, skb: ContextRef, new: u32) -> Outcome {
    let skb = Skb::of_tc(skb)?;
    Errno::EINVAL.unless(skb.get(PACKET_TYPE) <= 3 && new <= 3)?;
    skb.set(PACKET_TYPE, new);
    Ok(())
}

fn set_hash<C>(_: &mut DirectCall<C>, skb: ContextRef, hash: u32) -> Result<(), Trap> {
    let skb = Skb::of_tc(skb)?;
    skb.set(HASH, hash);
    skb.set(HAS_HASH, 1);
    Ok(())
}
