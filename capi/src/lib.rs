#![doc = include_str!("../README.md")]
#![no_std]
#![allow(
    clippy::missing_safety_doc,
    reason = "the docs are the C header's, which states the one contract for pointers"
)]
#![cfg_attr(not(all(feature = "fast", feature = "linux")), allow(dead_code))]

// Only the standard library can unwind.
#[cfg(panic = "unwind")]
extern crate std;

#[cfg(feature = "fast")]
mod compile;
#[cfg(not(feature = "fast"))]
mod compile {
    use crate::status::Failure;

    pub(crate) unsafe fn compile<P, O, C>(_: P, _: O, _: C) -> Result<(), Failure> {
        Err(Failure::Invalid("the library has no compiler: it lacks the features `opt` and `fast`"))
    }
}
#[cfg(not(panic = "unwind"))]
mod freestanding;
pub mod helper;
pub mod instance;
pub mod memory;
pub mod object;
pub mod program;
pub mod status;

use core::slice;

/// An array from C, where an empty one may be null.
///
/// # Safety
/// Unless `len` is 0, that many elements are at `start`, and stay unchanged for `'a`.
unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

/// A string from C, if it is UTF-8.
///
/// # Safety
/// `start` is a string that ends with a zero, and stays unchanged for `'a`.
unsafe fn text<'a>(start: *const core::ffi::c_char) -> Result<&'a str, status::Failure> {
    // SAFETY: the caller's promise. A volatile loop is not turned into a call to `strlen`.
    let bytes = unsafe {
        array(start.cast(), (0..).take_while(|&i| start.add(i).read_volatile() != 0).count())
    };
    str::from_utf8(bytes).map_err(|_| status::Failure::Invalid("a name is not UTF-8"))
}
