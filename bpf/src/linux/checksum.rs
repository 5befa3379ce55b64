//! The Internet checksum: sums in ones' complement, of bytes in whatever order they are in memory.

use super::errno::{Errno, Outcome};
use super::fields::{read, write};
use super::skb::Skb;
use crate::host::{Bytes, ContextRef, DirectCall, Helpers};
use crate::model::{Error, linux_helper};

/// The bits of the flags that have the size of the changed field. 0 stands for a difference of sums.
const FIELD_SIZE: u64 = 0xf;
/// `BPF_F_MARK_MANGLED_0`: a checksum of 0 means that there is none, as in UDP.
const ZERO_IS_NONE: u64 = 1 << 5;
/// `BPF_F_MARK_ENFORCE`: change even such a one.
const ENFORCE: u64 = 1 << 6;
/// `BPF_F_PSEUDO_HDR` and `BPF_F_IPV6`, which matter only where a device computes checksums.
const FOR_OFFLOAD: u64 = 1 << 4 | 1 << 7;

pub(super) fn add<'a, C: 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(l3_csum_replace), l3_csum_replace::<C>)?;
    helpers.add_direct(linux_helper!(l4_csum_replace), l4_csum_replace::<C>)?;
    helpers.add_direct(linux_helper!(csum_diff), csum_diff::<C>)?;
    helpers.add_direct(linux_helper!(csum_update), csum_update::<C>)?;
    helpers.add_direct(linux_helper!(csum_level), csum_level::<C>)
}

/// As Linux does for a packet that no device has summed.
#[inline]
fn csum_update<C>(_: &mut DirectCall<C>, skb: ContextRef) -> Outcome {
    Skb::of_tc(skb)?;
    Err(Errno::ENOTSUPP.into())
}

/// As Linux does for a packet that no device has checked.
#[inline]
fn csum_level<C>(_: &mut DirectCall<C>, skb: ContextRef, level: u64) -> Outcome {
    Skb::of_tc(skb)?;
    Errno::EACCES.unless(level != 0)?;
    Ok(Errno::EINVAL.unless(level <= 3)?)
}

#[inline]
fn sum(left: u32, right: u32) -> u32 {
    let (sum, carry) = left.overflowing_add(right);
    sum + u32::from(carry)
}

#[inline]
fn fold(sum: u32) -> u16 {
    let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    sum + u16::from(carry)
}

#[inline]
fn csum_diff<C>(
    _: &mut DirectCall<C>,
    from: Bytes,
    _: u64,
    to: Bytes,
    _: u64,
    seed: u32,
) -> Outcome<u32> {
    Errno::EINVAL
        .unless((from.len() | to.len()).is_multiple_of(4) && from.len() + to.len() <= 512)?;
    let total = |bytes: Bytes, mask: u32| -> u64 {
        let words = (0..bytes.len() / 4).filter_map(|index| read(bytes, 4 * index));
        words.map(|word| u64::from(u32::from_le_bytes(word) ^ mask)).sum()
    };
    let total = u64::from(seed) + total(from, !0) + total(to, 0);
    Ok(sum(total as u32, (total >> 32) as u32))
}

/// Has `change` make a new checksum of the one at `offset`.
#[inline]
fn replace(skb: Skb, offset: u32, change: impl FnOnce(u16) -> Result<u16, Errno>) -> Outcome {
    Errno::EFAULT.unless(offset <= 0xffff && offset.is_multiple_of(2))?;
    let (packet, offset) = (skb.packet_mut()?, offset as usize);
    let old = read(packet.as_bytes(), offset).ok_or(Errno::EFAULT)?;
    Ok(write(&packet, offset, &change(u16::from_le_bytes(old))?.to_le_bytes())?)
}

/// The checksum that follows from `old` when a field of `size` bytes changes.
#[inline]
fn updated(old: u16, from: u64, to: u64, size: u64) -> Result<u16, Errno> {
    let old = !u32::from(old);
    Ok(!fold(match size {
        0 if from == 0 => sum(to as u32, old),
        2 => sum(sum(old, !u32::from(from as u16)), (to as u16).into()),
        4 => sum(sum(old, !(from as u32)), to as u32),
        _ => return Err(Errno::EINVAL),
    }))
}

#[inline]
fn l3_csum_replace<C>(
    _: &mut DirectCall<C>,
    skb: ContextRef,
    offset: u32,
    from: u64,
    to: u64,
    flags: u64,
) -> Outcome {
    let skb = Skb::of_tc(skb)?;
    Errno::EINVAL.unless(flags & !FIELD_SIZE == 0)?;
    replace(skb, offset, |old| match flags {
        // Summed in 16 bits, it can be the other of the two zeros.
        2 => Ok(!fold([!old, !(from as u16), to as u16].map(u32::from).iter().sum())),
        size => updated(old, from, to, size),
    })
}

#[inline]
fn l4_csum_replace<C>(
    _: &mut DirectCall<C>,
    skb: ContextRef,
    offset: u32,
    from: u64,
    to: u64,
    flags: u64,
) -> Outcome {
    let skb = Skb::of_tc(skb)?;
    Errno::EINVAL.unless(flags & !(FIELD_SIZE | ZERO_IS_NONE | ENFORCE | FOR_OFFLOAD) == 0)?;
    replace(skb, offset, |old| {
        if old == 0 && flags & (ZERO_IS_NONE | ENFORCE) == ZERO_IS_NONE {
            return Ok(0);
        }
        let new = updated(old, from, to, flags & FIELD_SIZE)?;
        Ok(if new == 0 && flags & ZERO_IS_NONE != 0 { 0xffff } else { new })
    })
}
