//! What an XDP program answers.

use core::fmt;

/// What should happen to a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Verdict {
    /// Drop it, because the program went wrong.
    Aborted,
    /// Drop it.
    Drop,
    /// Hand it to the network stack.
    Pass,
    /// Send it back out of the interface that it came from.
    Transmit,
    /// Send it elsewhere.
    Redirect,
}

impl Verdict {
    /// The verdict in a program's result. As in Linux only the low 32 bits count, and a number
    /// that is no verdict aborts.
    pub fn from_result(result: u64) -> Verdict {
        match result as u32 {
            1 => Verdict::Drop,
            2 => Verdict::Pass,
            3 => Verdict::Transmit,
            4 => Verdict::Redirect,
            _ => Verdict::Aborted,
        }
    }

    /// `aborted`, `drop`, `pass`, `tx` or `redirect`.
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Aborted => "aborted",
            Verdict::Drop => "drop",
            Verdict::Pass => "pass",
            Verdict::Transmit => "tx",
            Verdict::Redirect => "redirect",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
