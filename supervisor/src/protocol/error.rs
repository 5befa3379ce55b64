//! Why a request gave nothing.

use alloc::collections::TryReserveError;
use alloc::string::{String, ToString};
use core::fmt;

use serde::{Deserialize, Serialize};

/// A request was refused, or the program that it called was stopped.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestError {
    /// What a client may act on.
    pub kind: RequestErrorKind,
    /// The cause, for people. That of a fault goes on with a backtrace.
    pub message: String,
}

/// The errors that a client may want to tell apart. All but a fault leave everything as it was.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestErrorKind {
    /// The program ran, and was stopped.
    Fault,
    /// The entry is an XDP program, and the call has no packet.
    NeedsPackets,
    /// The new version of this map cannot take its entries, and the map is not to be discarded.
    WouldLoseEntries(String),
    /// Any other refusal.
    Refused,
}

impl RequestError {
    /// An error of this `kind`.
    pub fn new(kind: RequestErrorKind, message: impl fmt::Display) -> Self {
        RequestError { kind, message: message.to_string() }
    }

    /// A refusal of no special kind.
    pub fn refused(cause: impl fmt::Display) -> Self {
        RequestError::new(RequestErrorKind::Refused, cause)
    }

    /// A program's fault.
    pub fn fault(cause: impl fmt::Display) -> Self {
        RequestError::new(RequestErrorKind::Fault, cause)
    }
}

/// A [`RequestError::refused`] with a formatted cause.
macro_rules! refusal {
    ($($format:tt)*) => { $crate::protocol::RequestError::refused(format_args!($($format)*)) };
}
pub(crate) use refusal;

impl From<TryReserveError> for RequestError {
    fn from(_: TryReserveError) -> Self {
        refusal!("out of memory: the machine cannot hold that much more")
    }
}

impl From<stillpoint_bpf::Error> for RequestError {
    fn from(error: stillpoint_bpf::Error) -> Self {
        RequestError::refused(error)
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for RequestError {}
