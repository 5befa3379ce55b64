//! Why a compile can fail.

use core::fmt;

use crate::OutOfMemory;
use crate::ir::{Func, Module};
use crate::verify::{Invalid, Problem};

/// Why a module was not compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// The allocator refused a request.
    OutOfMemory,
    /// The host asked for the compile to stop.
    Cancelled,
    /// A derived reference is stored, packed, returned, or passed to something other than a leaf
    /// that does none of those.
    #[non_exhaustive]
    DerivedEscapes {
        /// The function that does so, perhaps in code inlined into it.
        function: Func,
        /// The source place of the instruction, if it has one.
        source: Option<u32>,
    },
    /// A function needs what the target lacks.
    #[non_exhaustive]
    MissingFeature {
        /// The function.
        function: Func,
        /// `SSE` for floats and vectors, or `POPCNT`.
        feature: &'static str,
    },
    /// [`Tier::Opt`](crate::Tier::Opt) was asked of a build without the feature `opt`.
    TierNotBuilt,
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

impl Error {
    /// The error with its function named as in `module`, and not by number.
    pub fn in_module<'m>(&'m self, module: &'m Module<'_>) -> impl fmt::Display + 'm {
        fmt::from_fn(move |f| self.describe(f, Some(module)))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>, module: Option<&Module<'_>>) -> fmt::Result {
        let name = |function: Func| {
            fmt::from_fn(move |f| match module {
                Some(module) => write!(f, "function `{}`", module.name(function)),
                None => write!(f, "function {function}"),
            })
        };
        match *self {
            Error::OutOfMemory => f.write_str("out of memory while compiling"),
            Error::Cancelled => f.write_str("the compile was cancelled"),
            Error::Invalid(invalid) => match module {
                Some(module) => write!(f, "{}", invalid.in_module(module)),
                None => write!(f, "{invalid}"),
            },
            Error::DerivedEscapes { function, source } => {
                write!(f, "{}", name(function))?;
                source.map_or(Ok(()), |source| write!(f, ", at {source}"))?;
                write!(f, ": {}", Problem::DerivedEscapes)
            }
            Error::MissingFeature { function, feature } => {
                write!(f, "{} needs {feature}, which the target does not enable", name(function))
            }
            Error::TierNotBuilt => f.write_str("the opt tier is not built in: use the fast tier"),
            Error::TooLarge => f.write_str("the code or a frame is too large: split the function"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f, None)
    }
}

impl core::error::Error for Error {}
