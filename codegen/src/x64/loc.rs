//! Where a value is, and what a value can be made from.

use super::{Address, Reg, Rm, frame_offset};
use crate::ir::{Data, Func};
use crate::tables::Location;

/// Where a function's stack arguments start, past the saved frame pointer and the return address.
const INCOMING: i32 = 16;

/// A place that can hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Loc {
    Reg(Reg),
    /// At this offset from `rbp`.
    Frame(i32),
    /// At this offset from `rsp`, among the arguments of a call.
    Outgoing(u32),
}

impl Loc {
    /// Where the callee finds the argument that its caller put here.
    #[inline]
    pub fn incoming(self) -> Loc {
        match self {
            Loc::Outgoing(offset) => Loc::Frame(frame_offset(INCOMING, offset)),
            other => other,
        }
    }

    /// The word at `index` of a value in memory. A register is a value's only word.
    #[inline]
    pub fn word(self, index: u32) -> Loc {
        let bytes = 8 * i64::from(index);
        match self {
            Loc::Reg(_) => self,
            Loc::Frame(offset) => Loc::Frame(frame_offset(offset, bytes)),
            Loc::Outgoing(offset) => {
                Loc::Outgoing(frame_offset(0, i64::from(offset) + bytes) as u32)
            }
        }
    }
}

impl From<Reg> for Loc {
    #[inline]
    fn from(reg: Reg) -> Loc {
        Loc::Reg(reg)
    }
}

impl From<Loc> for Rm {
    #[inline]
    fn from(loc: Loc) -> Rm {
        match loc {
            Loc::Reg(reg) => Rm::Reg(reg),
            Loc::Frame(offset) => Rm::Mem(Address::new(Reg::RBP, offset)),
            Loc::Outgoing(offset) => Rm::Mem(Address::new(Reg::RSP, frame_offset(0, offset))),
        }
    }
}

/// A value that can be moved to a [`Loc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rvalue {
    Loc(Loc),
    /// These bits. Of a value of 4 bytes only the low half counts, and one of 16 is zero.
    Const(i64),
    /// `rbp` plus this offset.
    FrameAddress(i32),
    /// The address of this function.
    Function(Func),
    /// The address of this data object.
    Data(Data),
}

impl Rvalue {
    /// The same in the terms of the tables, if they have any for it.
    #[inline]
    pub fn location(self) -> Option<Location> {
        match self {
            Rvalue::Loc(Loc::Reg(reg)) => Some(Location::Register(reg)),
            Rvalue::Loc(Loc::Frame(offset)) => Some(Location::Stack(offset)),
            Rvalue::Const(bits) => Some(Location::Constant(bits as u64)),
            Rvalue::FrameAddress(offset) => Some(Location::Address(offset)),
            Rvalue::Loc(Loc::Outgoing(_)) | Rvalue::Function(_) | Rvalue::Data(_) => None,
        }
    }
}

impl From<Loc> for Rvalue {
    #[inline]
    fn from(loc: Loc) -> Rvalue {
        Rvalue::Loc(loc)
    }
}

impl From<Reg> for Rvalue {
    #[inline]
    fn from(reg: Reg) -> Rvalue {
        Rvalue::Loc(Loc::Reg(reg))
    }
}
