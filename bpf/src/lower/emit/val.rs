//! A value of the program as IR: an owner, and a word that is its offset from that owner or its bits.

use stillpoint_codegen::ir::{Slot, Value};
use stillpoint_mem::Packed;

use crate::abi::ObjectId;
use crate::analysis::NodeId;

/// How the IR has a pointer's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IrOwner {
    None,
    /// A function, a section or an entry loan.
    Fixed(ObjectId),
    /// The frame of the function being lowered, on the stack.
    Stack(Slot),
    /// A reference.
    Dynamic(Value),
}

/// A value of the program. If its owner was not demanded it may lack one that it should have.
#[derive(Clone, Copy, Debug)]
pub struct Val {
    pub owner: IrOwner,
    /// An `i64`, unless only the low half is demanded.
    pub word: Value,
    /// The `i32` that the word of a number was extended from, if that is at hand.
    pub half: Packed<Value>,
    /// Whether `word` is the offset from the owner, rather than the bits.
    pub relative: bool,
    /// Whether a dynamic owner may be null.
    pub nullable: bool,
    /// Whether a dynamic owner seems to be the same throughout the loop of the access that is being
    /// built. All that is drawn from the owner alone then takes a form that can be hoisted.
    pub is_steady: bool,
    /// A node whose facts cover the owner.
    pub node: Packed<NodeId>,
}

impl Val {
    pub fn number(bits: Value) -> Val {
        Val::absolute(IrOwner::None, bits)
    }

    pub fn absolute(owner: IrOwner, bits: Value) -> Val {
        let (half, node) = (Packed::NONE, Packed::NONE);
        Val { owner, word: bits, half, relative: false, nullable: true, is_steady: false, node }
    }

    pub fn relative(owner: IrOwner, offset: Value) -> Val {
        Val { relative: true, ..Val::absolute(owner, offset) }
    }

    /// The same value, where it is known to have an owner.
    pub fn non_null(self) -> Val {
        Val { nullable: false, ..self }
    }

    pub fn may_be_null(self) -> bool {
        self.nullable && matches!(self.owner, IrOwner::None | IrOwner::Dynamic(_))
    }

    #[inline]
    pub fn word_is_bits(self) -> bool {
        !self.relative || self.owner == IrOwner::None
    }
}
