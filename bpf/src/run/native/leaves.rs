//! What compiled code calls directly, because it neither collects nor faults.

use core::{ptr, slice};

use super::bridge::bridge;
use super::object::Object;
use crate::abi::Services;

pub fn services() -> Services {
    Services {
        bridge: (bridge as *const ()).addr(),
        nearer: (nearer as *const ()).addr(),
        copy: (copy as *const ()).addr(),
        fill: (fill as *const ()).addr(),
        compare: (compare as *const ()).addr(),
    }
}

/// Of two owners, the one that is nearer to `bits`.
extern "sysv64" fn nearer(left: Object, right: Object, bits: u64) -> Object {
    let distance = |object: Object| {
        // SAFETY: the program has computed with the address, so the object has one.
        match bits.wrapping_sub(unsafe { (*object.head()).address }) as i64 {
            before @ ..0 => before.unsigned_abs(),
            offset => (offset as u64).saturating_sub(object.size()),
        }
    };
    if distance(right) < distance(left) { right } else { left }
}

/// # Safety
/// The caller has checked both ranges.
unsafe extern "sysv64" fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, to, len) }
}

/// # Safety
/// The caller has checked the range.
unsafe extern "sysv64" fn fill(to: *mut u8, byte: u64, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { to.write_bytes(byte as u8, len) }
}

/// # Safety
/// The caller has checked both ranges.
unsafe extern "sysv64" fn compare(left: *const u8, right: *const u8, len: usize) -> i64 {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(left, len).cmp(slice::from_raw_parts(right, len)) as i64 }
}
