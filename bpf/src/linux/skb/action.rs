//! What a tc program answers.

use core::fmt;

/// What should happen to a packet, by the number of Linux's `TC_ACT_*`. It is shown by its name, as in `shot`,
/// or else as that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TcAction(pub i32);

/// The names from -1 on.
const NAMES: &str = "unspec ok reclassify shot pipe stolen queued repeat redirect trap";

impl TcAction {
    /// Leave it to the next program.
    pub const UNSPEC: TcAction = TcAction(-1);
    /// Let it go on.
    pub const OK: TcAction = TcAction(0);
    /// Drop it.
    pub const SHOT: TcAction = TcAction(2);
    /// The program has taken it over.
    pub const STOLEN: TcAction = TcAction(4);
    /// The same, to deal with it later.
    pub const QUEUED: TcAction = TcAction(5);
    /// Send it elsewhere.
    pub const REDIRECT: TcAction = TcAction(7);
    /// Hand it from the hardware to the CPU. Where there is no such hardware, it counts as stolen.
    pub const TRAP: TcAction = TcAction(8);

    /// The action in a program's result. As in Linux only the low 32 bits count.
    pub fn from_result(result: u64) -> TcAction {
        TcAction(result as i32)
    }
}

impl fmt::Display for TcAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.split(' ').nth(self.0.wrapping_add(1) as u32 as usize) {
            Some(name) => f.pad(name),
            None => self.0.fmt(f),
        }
    }
}
