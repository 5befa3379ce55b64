//! The functions that compiled code calls directly, because they neither collect nor fault.

use core::{hint, ptr, slice};

use stillpoint_mem::Id;

use super::call::{bridge, running_instance};
use super::owner::RawOwner;
use crate::abi::ObjectId;
use crate::abi::state::{HostFunction, InstanceState};
use crate::maps::{KeyWords, MapSlot};

/// Where compiled code finds a function of the host's.
pub fn host_address(function: HostFunction) -> *const () {
    // A host that has left the opt tier out wants less code more than it wants speed.
    let is_small = !cfg!(feature = "opt");
    match function {
        HostFunction::Bridge => bridge as _,
        HostFunction::Nearer => nearer as _,
        HostFunction::Copy => copy as _,
        HostFunction::Fill => fill as _,
        HostFunction::Compare => compare as _,
        HostFunction::CopyOwned if !is_small => copy_owned as _,
        HostFunction::FillOwned if !is_small => fill_owned as _,
        HostFunction::IsField => is_field as _,
        HostFunction::Element => element as _,
        HostFunction::Lookup4 if !is_small => lookup_4 as _,
        HostFunction::LookupWords(words) if !is_small => {
            let all: [_; HostFunction::LOOKUP_WORDS as usize] = [
                lookup_words::<1>,
                lookup_words::<2>,
                lookup_words::<3>,
                lookup_words::<4>,
                lookup_words::<5>,
                lookup_words::<6>,
            ];
            all[usize::from(words) - 1] as _
        }
        _ => lookup as _,
    }
}

/// Of two owners, the one that is nearer to `bits`, or else the only one.
unsafe extern "sysv64" fn nearer(
    left: Option<RawOwner>,
    right: Option<RawOwner>,
    bits: u64,
) -> Option<RawOwner> {
    let (Some(left), Some(right)) = (left, right) else { return left.or(right) };
    if left.0 == right.0 {
        return Some(left);
    }
    // SAFETY: Code: it passes current owners, and has computed with their addresses, so they have one.
    let distance =
        |owner: RawOwner| match bits.wrapping_sub(unsafe { (*owner.prefix()).address }) as i64 {
            before @ ..0 => before.unsigned_abs(),
            offset => (offset as u64).saturating_sub(owner.size()),
        };
    Some(if distance(right) < distance(left) { right } else { left })
}

unsafe extern "sysv64" fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: Code: it has checked both ranges, and neither holds an owner.
    unsafe { ptr::copy(from, to, len) }
}

unsafe extern "sysv64" fn fill(to: *mut u8, byte: u64, len: usize) {
    // SAFETY: Code: it has checked the range, which holds no owner.
    unsafe { to.write_bytes(byte as u8, len) }
}

unsafe extern "sysv64" fn compare(left: *const u8, right: *const u8, len: usize) -> i64 {
    // SAFETY: Code: it has checked both ranges.
    unsafe { slice::from_raw_parts(left, len).cmp(slice::from_raw_parts(right, len)) as i64 }
}

unsafe extern "sysv64" fn copy_owned(
    state: &InstanceState<'_>,
    to: usize,
    to_offset: u64,
    from: usize,
    from_offset: u64,
    len: u64,
) -> u64 {
    // SAFETY: Code: it is running, and passes current owners or null.
    let (instance, to, from) = unsafe {
        let instance = running_instance(state);
        (instance, instance.owner_at(to), instance.owner_at(from))
    };
    (len == 0 || instance.copy_at_once((to, to_offset), (from, from_offset), len).is_some()).into()
}

unsafe extern "sysv64" fn fill_owned(
    state: &InstanceState<'_>,
    to: usize,
    offset: u64,
    _: usize,
    byte: u64,
    len: u64,
) -> u64 {
    // SAFETY: Code: it is running, and passes a current owner or null.
    let to = unsafe { running_instance(state).owner_at(to) };
    (len == 0 || to.and_then(|to| to.fill_at_once(offset, byte as u8, len)).is_some()).into()
}

unsafe extern "sysv64" fn is_field(
    state: &InstanceState<'_>,
    owner: usize,
    offset: u64,
    len: u64,
) -> u64 {
    let is_context = owner == state.owners.entry[ObjectId::CONTEXT.index()].get();
    (is_context && state.units.get().is_writable(offset, len)).into()
}

// Each of the rest is given a slot of the running instance, which nothing else has borrowed.

fn address_of<T: ?Sized>(value: Option<ptr::NonNull<T>>) -> usize {
    value.map_or(0, |value| value.as_ptr().expose_provenance())
}

unsafe extern "sysv64" fn element(slot: &mut MapSlot<'_>, index: u32) -> usize {
    address_of(slot.lookup(&index.to_le_bytes()))
}

#[inline(never)]
unsafe extern "sysv64" fn lookup(slot: &mut MapSlot<'_>, key: *const u8) -> usize {
    // SAFETY: Code: it has checked the key for the map's size.
    address_of(
        slot.lookup(unsafe { slice::from_raw_parts(key, slot.definition.key_size as usize) }),
    )
}

/// # Safety
/// The key has the map's size, and takes so many `words`.
#[inline(always)]
unsafe fn lookup_quickly(slot: &mut MapSlot<'_>, key: &[u8], words: usize) -> usize {
    let quick = slot.quick_lookup(KeyWords::of_len(key, words));
    // SAFETY: the caller's promise.
    quick.map_or_else(|| unsafe { lookup(slot, key.as_ptr()) }, address_of)
}

unsafe extern "sysv64" fn lookup_4(slot: &mut MapSlot<'_>, key: &[u8; 4]) -> usize {
    // SAFETY: Code: it has chosen this function by the map's size of key.
    unsafe { lookup_quickly(slot, key, 1) }
}

unsafe extern "sysv64" fn lookup_words<const N: usize>(
    slot: &mut MapSlot<'_>,
    key: ptr::NonNull<u8>,
) -> usize {
    let len = slot.definition.key_size as usize;
    // SAFETY: Code: it has chosen this function by the map's size of key, and has checked the key for that.
    unsafe {
        hint::assert_unchecked(len >= 8.max(8 * N - 7) && len <= 8 * N);
        lookup_quickly(slot, slice::from_raw_parts(key.as_ptr(), len), N)
    }
}
