//! The nodes that a function is made of.

use core::slice;

use stillpoint_mem::Packed;

use super::{
    Access, AtomicOp, BinaryOp, Block, CallSite, Condition, Func, List, Place, Slot, UnaryOp, Value,
};

/// What defines a value, or an instruction that has none.
///
/// A condition is an `i32` or an `i64`, and holds if it is not zero. An address is a reference or an
/// `i64`. The edges of a terminator belong to its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    // These float outside all blocks, exist once for each function, and are made anew at each use.
    /// The bits of a number, zero-extended. A constant reference is null or outside the heap, and
    /// the only constant `ref2` is two nulls.
    Const(u64),
    /// The address of the [`Context`](crate::context::Context), as an `i64`.
    Context,
    /// The address of a slot, as an `i64` or as a reference that is outside the heap and no root.
    SlotAddr(Slot),
    /// The address of a function's code, as an `i64`.
    FuncAddr(Func),

    // These are defined by something else, and are in no block's list of instructions.
    /// A parameter of its block. Those of the entry block are the function's.
    Param {
        index: u32,
    },
    /// A result of a `Call`. A call's results are the nodes right after it.
    Result {
        call: Value,
        index: u32,
    },
    /// Replaced by another value. Between passes only debug records still name it.
    Alias(Value),
    /// Deleted. Between passes only debug records still name it.
    Removed,

    Unary {
        op: UnaryOp,
        arg: Value,
    },
    Binary {
        op: BinaryOp,
        args: [Value; 2],
    },
    Compare {
        cond: Condition,
        args: [Value; 2],
    },
    /// The condition, the value if it holds, and the value if not.
    Select {
        args: [Value; 3],
    },
    Load {
        access: Access,
        addr: Value,
        offset: i32,
    },
    /// The address and the value.
    Store {
        access: Access,
        args: [Value; 2],
        offset: i32,
    },
    /// The address and the operand, whose whole width is accessed. Gives the old value.
    Atomic {
        op: AtomicOp,
        access: Access,
        args: [Value; 2],
    },
    /// The address, the expected value and the new one. Gives the old value.
    CompareExchange {
        access: Access,
        args: [Value; 3],
    },
    /// See [`CallData`](super::CallData) for the order of `args`.
    Call {
        site: CallSite,
        args: List,
    },
    /// The default poll. As a function's first instruction it is also the stack check.
    Poll,
    /// Faults unless the condition, which is first in `args`, holds. Up to two details follow it.
    Guard {
        kind: u16,
        site: u32,
        args: List,
    },
    /// Faults unless `position + width <= size`, and gives the position as a `Mask` does. `args` has
    /// the position, the size and up to two details.
    Bounds {
        width: u8,
        kind: u16,
        site: u32,
        args: List,
    },
    /// The position, where `position + width <= size` is known to hold. A processor that gets here
    /// by speculation with another position gets a harmless one.
    Mask {
        width: u8,
        args: [Value; 2],
    },

    /// One edge.
    Jump,
    /// Two edges: the first if `cond` holds.
    Branch {
        cond: Value,
    },
    /// The edge that the unsigned `index` counts to, or the last edge if there are too few.
    Switch {
        index: Value,
    },
    /// A call with two edges, neither with arguments, each to a block that has no other way in. The
    /// first block's parameters are the results. The second's one parameter is the thrown value.
    Invoke {
        site: CallSite,
        args: List,
    },
    Return {
        args: List,
    },
    /// Up to two details.
    Fault {
        kind: u16,
        site: u32,
        args: List,
    },
}

const _: () = assert!(size_of::<Node>() == 16);

/// Where a node keeps its operands.
pub(super) enum Operands<S> {
    Inline(S),
    Pooled(List),
}

macro_rules! operands {
    ($node:expr, $one:path, $none:expr) => {
        match $node {
            Node::Unary { arg, .. }
            | Node::Load { addr: arg, .. }
            | Node::Branch { cond: arg }
            | Node::Switch { index: arg } => Operands::Inline($one(arg)),
            Node::Binary { args, .. }
            | Node::Compare { args, .. }
            | Node::Store { args, .. }
            | Node::Mask { args, .. }
            | Node::Atomic { args, .. } => Operands::Inline(args),
            Node::Select { args } | Node::CompareExchange { args, .. } => Operands::Inline(args),
            Node::Call { args, .. }
            | Node::Invoke { args, .. }
            | Node::Guard { args, .. }
            | Node::Bounds { args, .. }
            | Node::Return { args }
            | Node::Fault { args, .. } => Operands::Pooled(*args),
            _ => Operands::Inline($none),
        }
    };
}

impl Node {
    #[inline]
    pub(super) fn operands(&self) -> Operands<&[Value]> {
        operands!(self, slice::from_ref, &[])
    }

    #[inline]
    pub(super) fn operands_mut(&mut self) -> Operands<&mut [Value]> {
        operands!(self, slice::from_mut, &mut [])
    }

    /// The list that holds the operands, if they are not in the node itself.
    pub fn list_mut(&mut self) -> Option<&mut List> {
        match self {
            Node::Call { args, .. }
            | Node::Invoke { args, .. }
            | Node::Guard { args, .. }
            | Node::Bounds { args, .. }
            | Node::Return { args }
            | Node::Fault { args, .. } => Some(args),
            _ => None,
        }
    }

    /// Whether the node belongs to no block, and is available everywhere.
    #[inline]
    pub fn floats(&self) -> bool {
        matches!(self, Node::Const(_) | Node::Context | Node::SlotAddr(_) | Node::FuncAddr(_))
    }

    #[inline]
    pub fn is_terminator(&self) -> bool {
        use Node::*;
        matches!(
            self,
            Jump | Branch { .. } | Switch { .. } | Invoke { .. } | Return { .. } | Fault { .. }
        )
    }

    /// Whether the instruction must run even if nothing uses its value.
    #[inline]
    pub fn has_effect(&self) -> bool {
        use Node::*;
        match self {
            Load { access, .. } => access.is_volatile(),
            Store { .. } | Atomic { .. } | CompareExchange { .. } => true,
            Call { .. } | Poll | Guard { .. } | Bounds { .. } => true,
            _ => self.is_terminator(),
        }
    }

    /// A word that equal nodes share and others seldom do, for hashing.
    #[inline]
    pub fn summary(&self) -> u64 {
        let mix = |tag: u8, a: Value, b: u32| {
            (u64::from(a.0) << 32 | u64::from(b)) ^ u64::from(tag) << 24
        };
        match *self {
            Node::Const(bits) => bits,
            Node::SlotAddr(Slot(index)) | Node::FuncAddr(Func(index)) => index.into(),
            Node::Unary { op, arg } => mix(op as u8, arg, 0),
            Node::Binary { op, args: [a, b] } => mix(op as u8, a, b.0),
            Node::Compare { cond, args: [a, b] } => mix(!(cond as u8), a, b.0),
            Node::Select { args: [cond, a, b] } => mix(0, a, b.0.rotate_left(16) ^ cond.0),
            Node::Load { addr, offset, .. } => mix(0x80, addr, offset as u32),
            Node::Branch { cond } => mix(0x81, cond, 0),
            Node::Mask { width, args: [a, b] } => mix(width, a, !b.0),
            _ => 0,
        }
    }

    /// The entry in the table of calls, for a `Call` or an `Invoke`.
    #[inline]
    pub fn call_site(&self) -> Option<CallSite> {
        match *self {
            Node::Call { site, .. } | Node::Invoke { site, .. } => Some(site),
            _ => None,
        }
    }
}

/// Where a node stands. A node that is taken out keeps `next`, which is how a debug record finds the
/// instruction that now follows its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub prev: Packed<Value>,
    pub next: Packed<Value>,
    pub block: Packed<Block>,
    pub place: Packed<Place>,
}

impl Position {
    pub const NOWHERE: Position = Position {
        prev: Packed::NONE,
        next: Packed::NONE,
        block: Packed::NONE,
        place: Packed::NONE,
    };
}
