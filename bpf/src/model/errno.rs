//! Linux's error numbers, which its maps and its helpers give.

#![cfg_attr(not(feature = "linux"), allow(dead_code, reason = "maps give only some of them"))]

use core::fmt;

/// One of Linux's error numbers. A program gets it negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Errno(pub u16);

macro_rules! numbers {
    ($($name:ident = $number:literal: $meaning:literal,)*) => {
        impl Errno {
            $(#[doc = $meaning] pub const $name: Errno = Errno($number);)*
        }
    };
}

numbers! {
    EPERM = 1: "Not permitted.",
    ENOENT = 2: "No such entry.",
    E2BIG = 7: "Too large.",
    EAGAIN = 11: "Try again.",
    ENOMEM = 12: "No memory.",
    EACCES = 13: "Not allowed.",
    EFAULT = 14: "A bad address or offset.",
    EBUSY = 16: "In use.",
    EEXIST = 17: "It exists already.",
    ENODEV = 19: "No such device.",
    EINVAL = 22: "An invalid argument.",
    ENOSPC = 28: "No room.",
    ERANGE = 34: "Out of range.",
    EPROTO = 71: "The wrong protocol.",
    EOPNOTSUPP = 95: "Not supported here.",
    EAFNOSUPPORT = 97: "An unknown family of addresses.",
    EALREADY = 114: "Done already.",
    ENOTSUPP = 524: "Not supported, by the number that is meant only for the inside of Linux.",
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.0)
    }
}

impl core::error::Error for Errno {}
