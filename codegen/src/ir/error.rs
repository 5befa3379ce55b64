//! Why a module cannot be compiled, or a call in it inlined.

use core::fmt;

use stillpoint_mem::OutOfMemory;

use super::invalid::{Invalid, Problem};
use super::{Func, Module};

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
        /// The function that does so, or one that it has been inlined into.
        function: Func,
        /// The source place of the instruction, if it has one.
        source: Option<u32>,
    },
    /// A function needs what the target lacks.
    #[non_exhaustive]
    MissingFeature {
        /// The function.
        function: Func,
        /// `SSE` for floats and vectors, `SSE4.1` or `POPCNT`.
        feature: &'static str,
    },
    /// [`Tier::Opt`](crate::Tier::Opt) was asked of a build without the feature `opt`.
    TierNotBuilt,
    /// The module has a data object, and the target blinds constants. The object's bytes would be
    /// executable as they are.
    DataWithBlinding,
    /// A data object breaks this rule.
    InvalidData(Problem),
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
            Error::InvalidData(problem) => write!(f, "a data object: {problem}"),
            Error::TierNotBuilt => f.write_str("the opt tier is not built in: use the fast tier"),
            Error::DataWithBlinding => {
                f.write_str("a data object cannot be blinded: keep it in memory of the host's")
            }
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

/// Why a call was not inlined. The caller is as it was, unless memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum InlineError {
    /// The value is not a call in the function.
    NotACall,
    /// The call is indirect.
    Indirect,
    /// The call is a GC transition, which must stay a call for the thread to count as stopped.
    Transition,
    /// The call is a tail call.
    TailCall,
    /// The callee is the caller.
    Recursive,
    /// The callee is an import.
    NoBody,
    /// The callee has a GC strategy, and the caller has another or none.
    DifferentStrategy,
    /// One of the two functions is invalid, or memory ran out.
    Failed(Error),
}

impl From<Error> for InlineError {
    fn from(error: Error) -> Self {
        InlineError::Failed(error)
    }
}

impl From<OutOfMemory> for InlineError {
    fn from(_: OutOfMemory) -> Self {
        InlineError::Failed(Error::OutOfMemory)
    }
}

impl fmt::Display for InlineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            InlineError::NotACall => "the value is not a call in this function",
            InlineError::Indirect => "the call is indirect",
            InlineError::Transition => "the call is a GC transition",
            InlineError::TailCall => "the call is a tail call",
            InlineError::Recursive => "the function calls itself",
            InlineError::NoBody => "the callee has no body",
            InlineError::DifferentStrategy => "the callee has a different GC strategy",
            InlineError::Failed(error) => return error.fmt(f),
        })
    }
}

impl core::error::Error for InlineError {}
