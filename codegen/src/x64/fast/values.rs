//! What the tier keeps for each value, in 8 bytes.
//!
//! The backward pass sets the end of the value's interval and says what code its instruction takes. The walk
//! then adds where the value is.

use stillpoint_mem::{Fallible, Id};

use super::intervals::{LiveIntervals, Point};
use crate::ir::{Node, Value};
use crate::x64::{Reg, RegSet};

/// What has been decided for a value. It is one of the constants, or from [`Status::FAR_SLOT`] on says where
/// the value's slot is. Nothing asks for one decision once the next is made, so they share two bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Status(u16);

impl Status {
    /// It has the bits of its operand, and is wherever that is. It takes no code.
    pub const ALIAS: Status = Status(0);
    /// Nothing. An instruction that has this once the pass is over takes no code.
    pub const UNDECIDED: Status = Status(1);
    /// It is an instruction with a point of its own.
    pub const EMITTED: Status = Status(2);
    /// As `EMITTED`, and it computes its condition or its address itself.
    pub const FOLDING: Status = Status(3);
    /// It is a parameter that every edge puts in its `preferred` register.
    pub const PINNED: Status = Status(4);
    /// It is the address of the memory at the offset in [`LiveIntervals::far`].
    pub const ADDRESS: Status = Status(5);
    /// Its slot is at the offset in [`LiveIntervals::far`]. Each later status is a slot one word further
    /// under the frame pointer.
    const FAR_SLOT: Status = Status(6);

    #[inline]
    pub fn has_slot(self) -> bool {
        self >= Status::FAR_SLOT
    }
}

/// The state of one value. Its interval starts at the definition, which the walk meets
/// anyway, so only its end is stored.
#[derive(Clone, Copy)]
pub(super) struct ValueState {
    /// 0 for a value that is never used.
    pub end: Point,
    pub status: Status,
    /// The register that holds it. Past the end of the interval this is stale.
    pub reg: Option<Reg>,
    /// The register that would save a move on an edge.
    pub preferred: Reg,
}

const _: () = assert!(size_of::<ValueState>() == 8);

impl ValueState {
    /// It prefers `rsp`, which is never free.
    pub const UNUSED: Self =
        ValueState { end: 0, status: Status::UNDECIDED, reg: None, preferred: Reg::RSP };

    /// The one of `free` that suits the value best, where the next call that is not cold is at `next_call`.
    #[inline]
    pub fn pick(&self, free: RegSet, next_call: Point) -> Option<Reg> {
        let suitable =
            if next_call < self.end { RegSet::CALLEE_SAVED } else { RegSet::CALLER_SAVED };
        free.narrowed_to(self.preferred.into()).narrowed_to(suitable).first()
    }
}

/// Where values are, apart from their registers.
impl LiveIntervals<'_> {
    /// The value that has a location for `value`. A chain of aliases is at most a `trunc` of a `zext`.
    #[inline]
    pub fn original(&self, mut value: Value) -> Value {
        while self.values[value].status == Status::ALIAS
            && let Node::Unary { arg, .. } = self.f[value]
        {
            value = arg;
        }
        value
    }

    /// The offset of the slot of `value`, if it has one.
    #[inline]
    pub fn slot_of(&self, value: Value) -> Option<i32> {
        match self.values[value].status {
            Status::FAR_SLOT => Some(self.far_offset(value)),
            status => {
                status.has_slot().then(|| 8 * (i32::from(Status::FAR_SLOT.0) - i32::from(status.0)))
            }
        }
    }

    pub fn far_offset(&self, value: Value) -> i32 {
        self.far[value.index()]
    }

    /// Makes the memory at `offset`, a multiple of 8, the slot of `value`.
    #[inline]
    pub fn set_slot(&mut self, value: Value, offset: i32) -> Fallible {
        match u16::try_from(i32::from(Status::FAR_SLOT.0) - (offset >> 3)) {
            Ok(status) if offset < 0 => self.values[value].status = Status(status),
            _ => self.set_far(value, Status::FAR_SLOT, offset)?,
        }
        Ok(())
    }

    /// Gives `value` a status that needs an offset beside it.
    #[cold]
    pub fn set_far(&mut self, value: Value, status: Status, offset: i32) -> Fallible {
        // The walk goes on to the end of the block after a failure, and must find the value somewhere.
        self.values[value].status = Status(u16::MAX);
        self.far.resize(self.values.len(), 0)?;
        (self.values[value].status, self.far[value.index()]) = (status, offset);
        Ok(())
    }
}
