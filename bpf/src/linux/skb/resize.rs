//! The helpers that make a tc program's packet longer or shorter.
//!
//! Linux gives a packet a new buffer when it runs out of room. Here it slides to the other end of the one that
//! it has, and if that is not enough the error is `ENOMEM`.

use super::context::{IS_ENCAPSULATED, LEN, NETWORK, Skb, TRANSPORT};
use crate::host::{DirectCall, PacketBounds, PacketMut};
use crate::linux::errno::{Errno, Outcome};
use crate::linux::fields::{ETHERNET_BYTES, IPV4, IPV6};

/// The longest that a packet can be made: four pages, less Linux's own data at their end.
pub const MAX_SKB_BYTES: usize = 4 * 4096 - 320;

/// The flags of `bpf_skb_adjust_room`, `BPF_F_ADJ_ROOM_*`. The top byte is the length of an inner link header.
const FIXED_SEGMENTS: u64 = 1;
const OUTER_IPV4: u64 = 1 << 1;
const OUTER_IPV6: u64 = 1 << 2;
const OUTER_GRE: u64 = 1 << 3;
const OUTER_UDP: u64 = 1 << 4;
const KEEP_CHECKSUM: u64 = 1 << 5;
const INNER_ETHERNET: u64 = 1 << 6;
const INNER_IPV4: u64 = 1 << 7;
const INNER_IPV6: u64 = 1 << 8;
const INNER_LINK_SHIFT: u32 = 56;

fn skb<'p>(packet: &'p PacketMut) -> Skb<'p> {
    Skb(packet.context())
}

fn set_bounds(packet: &mut PacketMut, data: usize, end: usize) -> Outcome {
    packet.resize(PacketBounds { metadata: data, data, end })?;
    skb(packet).set(LEN, (end - data) as u32);
    Ok(())
}

/// Where the packet is once it has so much room `before` it, or else `after` it.
fn make_room(packet: &PacketMut, before: usize, after: usize) -> Outcome<(usize, usize)> {
    let PacketBounds { data, end, .. } = packet.context().bounds();
    let spare = packet.buffer()?.as_bytes().len() - (end - data);
    if before <= data && after <= spare - data {
        return Ok((data, end));
    }
    Errno::ENOMEM.unless(before + after <= spare)?;
    let start = if before > data { spare } else { 0 };
    packet.copy_within(data..end, start)?;
    Ok((start, start + (end - data)))
}

/// The transport header stays with its bytes when those from `offset` on move by `distance`, but in the packet.
fn move_transport(skb: Skb, offset: usize, distance: isize) {
    let old = skb.get(TRANSPORT) as usize;
    if old != 0 && old >= offset {
        skb.set(TRANSPORT, old.saturating_add_signed(distance).max(offset) as u32);
    }
}

/// Inserts `len` zeros at `offset`.
pub fn insert(packet: &mut PacketMut, offset: usize, len: usize) -> Outcome {
    Errno::ENOMEM.unless(offset <= skb(packet).len())?;
    let (old, end) = make_room(packet, len, 0)?;
    packet.copy_within(old..old + offset, old - len)?;
    packet.clear(old - len + offset..old + offset)?;
    move_transport(skb(packet), offset, len as isize);
    set_bounds(packet, old - len, end)
}

/// Removes the `len` bytes at `offset`.
pub fn remove(packet: &mut PacketMut, offset: usize, len: usize) -> Outcome {
    Errno::ENOMEM.unless(offset + len <= skb(packet).len())?;
    let PacketBounds { data, end, .. } = packet.context().bounds();
    packet.copy_within(data..data + offset, data + len)?;
    move_transport(skb(packet), offset, -(len as isize));
    set_bounds(packet, data + len, end)
}

pub fn change_head<C>(
    _: &mut DirectCall<C>,
    mut packet: PacketMut,
    len: u32,
    flags: u64,
) -> Outcome {
    let old_len = Skb::of_tc(packet.context())?.len();
    Errno::EINVAL.unless(flags == 0 && old_len + len as usize <= MAX_SKB_BYTES)?;
    insert(&mut packet, 0, len as usize)?;
    skb(&packet).set(NETWORK, skb(&packet).get(NETWORK).saturating_add(len));
    Ok(())
}

pub fn change_tail<C>(
    _: &mut DirectCall<C>,
    mut packet: PacketMut,
    len: u32,
    flags: u64,
) -> Outcome {
    let skb = Skb::of_tc(packet.context())?;
    let (least, len) = (skb.get(NETWORK).max(skb.get(TRANSPORT)) as usize, len as usize);
    Errno::EINVAL.unless(flags == 0 && (least..=MAX_SKB_BYTES).contains(&len))?;
    Errno::ENOTSUPP.unless(skb.get(IS_ENCAPSULATED) == 0)?;
    let growth = len.saturating_sub(skb.len());
    let (data, end) = make_room(&packet, 0, growth)?;
    packet.clear(end..end + growth)?;
    set_bounds(&mut packet, data, data + len)
}

/// The bytes of an IP header with no options.
fn header_bytes(protocol: u16) -> usize {
    if protocol == IPV6 { 40 } else { 20 }
}

/// Makes room for the other version of IP's header. The program fills it in.
pub fn change_protocol<C>(
    _: &mut DirectCall<C>,
    mut packet: PacketMut,
    protocol: u32,
    flags: u64,
) -> Outcome {
    let (old, new) = (Skb::of_tc(packet.context())?, u16::from_be(protocol as u16));
    Errno::EINVAL.unless(flags == 0)?;
    let (offset, difference) = (old.get(NETWORK) as usize, header_bytes(IPV6) - header_bytes(IPV4));
    match (old.protocol(), new) {
        (IPV4, IPV6) => insert(&mut packet, offset, difference)?,
        (IPV6, IPV4) => remove(&mut packet, offset, difference)?,
        _ => return Err(Errno::ENOTSUPP.into()),
    }
    skb(&packet).set_protocol(new);
    skb(&packet).forget_hash();
    Ok(())
}

/// Inserts or removes bytes: in mode 0 after the IP header, and in mode 1 before it.
pub fn adjust_room<C>(
    _: &mut DirectCall<C>,
    mut packet: PacketMut,
    change: i32,
    mode: u32,
    flags: u64,
) -> Outcome {
    let (skb, len) = (Skb::of_tc(packet.context())?, change.unsigned_abs() as usize);
    Errno::EINVAL.unless(flags & !(u64::MAX << INNER_LINK_SHIFT) < INNER_IPV6 << 1)?;
    Errno::EFAULT.unless(len <= 0xfff)?;
    Errno::ENOTSUPP.unless(matches!(skb.protocol(), IPV4 | IPV6) && mode <= 1)?;
    let offset =
        skb.get(NETWORK) as usize + if mode == 0 { header_bytes(skb.protocol()) } else { 0 };
    let protocol = match flags & (INNER_IPV4 | INNER_IPV6) {
        0 => skb.protocol(),
        INNER_IPV4 if change < 0 => IPV4,
        INNER_IPV6 if change < 0 => IPV6,
        _ => return Err(Errno::EINVAL.into()),
    };
    if change >= 0 {
        return grow(&mut packet, offset, len, flags);
    }
    Errno::ENOTSUPP
        .unless(skb.get(NETWORK) as usize + len + header_bytes(protocol) <= skb.len())?;
    Errno::EINVAL
        .unless(flags & !(FIXED_SEGMENTS | KEEP_CHECKSUM | INNER_IPV4 | INNER_IPV6) == 0)?;
    remove(&mut packet, offset, len)?;
    self::skb(&packet).set_protocol(protocol);
    Ok(())
}

fn grow(packet: &mut PacketMut, offset: usize, len: usize, flags: u64) -> Outcome {
    Errno::ENOTSUPP.unless(skb(packet).len() + len <= MAX_SKB_BYTES)?;
    let protocol = match flags & (OUTER_IPV4 | OUTER_IPV6) {
        0 => return insert(packet, offset, len),
        OUTER_IPV4 => IPV4,
        OUTER_IPV6 => IPV6,
        _ => return Err(Errno::EINVAL.into()),
    };
    let (transports, inner_link) =
        (flags & (OUTER_GRE | OUTER_UDP), (flags >> INNER_LINK_SHIFT) as usize);
    Errno::EINVAL.unless(transports != OUTER_GRE | OUTER_UDP)?;
    Errno::EINVAL.unless(flags & INNER_ETHERNET == 0 || inner_link >= ETHERNET_BYTES)?;
    Errno::EALREADY.unless(skb(packet).get(IS_ENCAPSULATED) == 0)?;
    Errno::EINVAL.unless(inner_link <= len)?;
    insert(packet, offset, len)?;
    let skb = skb(packet);
    skb.set(IS_ENCAPSULATED, 1);
    skb.set_protocol(protocol);
    if transports != 0 {
        skb.set(TRANSPORT, skb.get(NETWORK) + header_bytes(protocol) as u32);
    }
    Ok(())
}
