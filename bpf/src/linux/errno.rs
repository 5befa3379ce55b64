//! How one of Linux's helpers fails.

use crate::host::{BridgedReturn, DirectReturn, Scope};
use crate::maps::MapError;
pub use crate::model::Errno;
use crate::model::{FaultKind, Returns, Trap, Value};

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
        error.as_errno().into()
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
