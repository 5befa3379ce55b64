//! Why a compile can fail.

use core::fmt;

use crate::OutOfMemory;
use crate::verify::Invalid;

/// Why a module was not compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// The allocator refused a request.
    OutOfMemory,
    /// The host asked for the compile to stop.
    Cancelled,
    /// The code, a frame or a table would pass what its format can describe.
    TooLarge,
    /// The IR breaks a rule.
    Invalid(Invalid),
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Error::Invalid(invalid)
    }
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Error::OutOfMemory
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::OutOfMemory => f.write_str("out of memory while compiling"),
            Error::Invalid(invalid) => invalid.fmt(f),
            Error::Cancelled => f.write_str("the compile was cancelled"),
            Error::TooLarge => f.write_str("the code or a frame is too large: split the function"),
        }
    }
}

impl core::error::Error for Error {}
