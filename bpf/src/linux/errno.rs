//! How one of Linux's helpers fails.

use core::fmt;

use crate::host::{BridgedReturn, DirectReturn, Scope};
use crate::maps::MapError;
use crate::model::{FaultKind, Returns, Trap, Value};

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
    ENOENT = 2: "No such entry.",
    E2BIG = 7: "Too large.",
    EAGAIN = 11: "Try again.",
    ENOMEM = 12: "No memory.",
    EACCES = 13: "Not allowed.",
    EFAULT = 14: "A bad address or offset.",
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

impl Errno {
    /// This error, unless the condition `holds`.
    #[inline]
    pub(super) fn unless(self, holds: bool) -> Result<(), Errno> {
        if holds { Ok(()) } else { Err(self) }
    }

    fn negated(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.0)
    }
}

impl core::error::Error for Errno {}

/// The program hears of an error number and goes on. A trap stops it.
pub enum Failure {
    Errno(Errno),
    Trap(Trap),
}

/// The result of a helper of either kind. `()` is 0.
pub type Outcome<T = ()> = Result<T, Failure>;

/// The fault for an argument that Linux's verifier would have refused, unless it `is_right`.
#[inline]
pub fn require(is_right: bool) -> Result<(), Trap> {
    if is_right { Ok(()) } else { Err(FaultKind::BadPointer.into()) }
}

impl From<Errno> for Failure {
    #[inline]
    fn from(errno: Errno) -> Failure {
        Failure::Errno(errno)
    }
}

impl From<MapError> for Failure {
    fn from(error: MapError) -> Failure {
        Errno(error.errno() as u16).into()
    }
}

impl From<Trap> for Failure {
    #[inline]
    fn from(trap: Trap) -> Failure {
        Failure::Trap(trap)
    }
}

impl<T: DirectReturn> DirectReturn for Outcome<T> {
    #[inline(always)]
    fn into_bits(self) -> Result<u64, Trap> {
        match self {
            Ok(result) => result.into_bits(),
            Err(Failure::Errno(errno)) => Ok(errno.negated()),
            Err(Failure::Trap(trap)) => Err(trap),
        }
    }
}

impl<T: DirectReturn> BridgedReturn for Outcome<T> {
    const KIND: Returns = Returns::Number;

    fn into_value(self, _: &mut Scope) -> Result<Value, Trap> {
        self.into_bits().map(Value::number)
    }
}
