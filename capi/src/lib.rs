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

pub mod call;
pub mod cancel;
#[cfg(feature = "fast")]
mod compile;
#[cfg(not(feature = "fast"))]
mod compile {
    use crate::status::{Error, Failure, Status, report};

    pub(crate) unsafe fn compile<P, O, C>(_: P, _: O, _: C, error: *mut Error) -> Status {
        let why = "the library has no compiler: it lacks the features `opt` and `fast`";
        // SAFETY: the error is as the header says of `sp_compile`.
        unsafe { report(Err(Failure::Invalid(why)), error) }
    }
}
pub mod context;
#[cfg(not(panic = "unwind"))]
mod freestanding;
pub mod heap;
pub mod helper;
pub mod host_map;
pub mod instance;
pub mod limits;
#[cfg(feature = "linux")]
pub mod linux;
pub mod map;
pub mod memory;
pub mod network;
pub mod object;
pub mod platform;
pub mod pool;
pub mod program;
pub mod run;
pub mod shared_map;
pub mod source;
pub mod status;
pub mod supplies;

use core::ffi::{c_char, c_void};
use core::slice;

/// Text of a program's, which lasts as long as that. It is UTF-8, and does not end with 0.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Text {
    /// The first byte.
    pub start: *const c_char,
    /// How many there are.
    pub len: usize,
}

impl From<&str> for Text {
    fn from(text: &str) -> Text {
        Text { start: text.as_ptr().cast(), len: text.len() }
    }
}

/// An array from C, where an empty one may be null.
///
/// # Safety
/// Unless `len` is 0, that many elements are at `start`, and stay unchanged for `'a`.
unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

/// Bytes from C that may be written, where none may be null.
///
/// # Safety
/// Unless `len` is 0, that many are at `start`, and nothing else uses them for `'a`.
unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(start.cast(), len) } }
}

/// A string from C, if it is UTF-8.
///
/// # Safety
/// `start` is a string that ends with a zero, and stays unchanged for `'a`.
unsafe fn text<'a>(start: *const c_char) -> Result<&'a str, status::Failure> {
    // SAFETY: the caller's promise. A volatile loop is not turned into a call to `strlen`.
    let bytes = unsafe {
        array(start.cast(), (0..).take_while(|&i| start.add(i).read_volatile() != 0).count())
    };
    str::from_utf8(bytes).map_err(|_| status::Failure::Invalid("a name is not UTF-8"))
}
