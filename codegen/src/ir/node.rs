//! The nodes that a function is made of, as a table with one row for each kind.

use core::slice;

use stillpoint_mem::Packed;

use super::{
    Access, AtomicOp, BinaryOp, Block, CallSite, Condition, Data, Func, List, OverflowOp, Slot,
    UnaryOp, Value,
};

/// What a kind of node is to the passes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NodeClass {
    /// It is outside all blocks, exists once for each function, and is made anew at each use.
    Floating,
    /// It is in no block's list of instructions: something else defines it, or it is gone.
    Unlisted,
    /// An instruction that need not run if nothing uses its value.
    Computation,
    /// An instruction that must run.
    Effect,
    /// The last instruction of a block.
    Terminator,
}

/// Defines [`Node`] from rows of `Kind { fields }: class, operands;`. The operands are a field that is
/// one `operand`, an array of `operands`, or a `list` in the function's pool.
macro_rules! nodes {
    ($(
        $(#[$doc:meta])* $kind:ident $(($only:ty))? $({ $($field:ident: $ty:ty),* })?: $class:ident
        $(, operand $one:ident)? $(, operands $array:ident)? $(, list $list:ident)?;
    )*) => {
        /// What defines a value, or an instruction that has none.
        ///
        /// A condition is an `i32` or an `i64`, and holds if it is not zero. An address is a reference
        /// or an `i64`. The edges of a terminator belong to its block.
        ///
        /// The fields are laid out as they are listed. So most kinds have their operands in the same place, and a
        /// sweep over operands has few cases to tell apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub(crate) enum Node {
            $($(#[$doc])* $kind $(($only))? $({ $($field: $ty),* })?,)*
        }

        impl Node {
            #[inline]
            fn class(&self) -> NodeClass {
                match self {
                    $(Node::$kind { .. } => NodeClass::$class,)*
                }
            }

            #[inline]
            pub(super) fn operands(&self) -> Operands<&[Value], &List> {
                match self {
                    $($(Node::$kind { $one, .. } => Operands::Inline(slice::from_ref($one)),)?)*
                    $($(Node::$kind { $array, .. } => Operands::Inline($array),)?)*
                    $($(Node::$kind { $list, .. } => Operands::Pooled($list),)?)*
                    _ => Operands::Inline(&[]),
                }
            }

            #[inline]
            pub(super) fn operands_mut(&mut self) -> Operands<&mut [Value], &mut List> {
                match self {
                    $($(Node::$kind { $one, .. } => Operands::Inline(slice::from_mut($one)),)?)*
                    $($(Node::$kind { $array, .. } => Operands::Inline($array),)?)*
                    $($(Node::$kind { $list, .. } => Operands::Pooled($list),)?)*
                    _ => Operands::Inline(&mut []),
                }
            }
        }
    };
}

nodes! {
    /// The bits of a number, zero-extended. A constant reference is null or outside the heap, and
    /// the only constant `ref2` is two nulls.
    Const(u64): Floating;
    /// The address of the [`Context`](crate::context::Context), as an `i64`.
    Context: Floating;
    /// The address of a slot, as an `i64` or as a reference that is outside the heap and no root.
    SlotAddr(Slot): Floating;
    /// The address of a function's code, as an `i64`.
    FuncAddr(Func): Floating;
    /// The address of a data object, as an `i64`.
    DataAddr(Data): Floating;

    /// A parameter of its block. Those of the entry block are the function's.
    Param { index: u32 }: Unlisted;
    /// A result of a `Call`. A call's results are the nodes right after it.
    Result { call: Value, index: u32 }: Unlisted;
    /// Replaced by another value. Between passes only debug records still name it.
    Alias(Value): Unlisted;
    /// Deleted. Between passes only debug records still name it.
    Removed: Unlisted;

    Unary { op: UnaryOp, arg: Value }: Computation, operand arg;
    Binary { op: BinaryOp, args: [Value; 2] }: Computation, operands args;
    Compare { cond: Condition, args: [Value; 2] }: Computation, operands args;
    /// Whether the exact result, of the operands read as signed, does not fit their type.
    Overflows { op: OverflowOp, args: [Value; 2] }: Computation, operands args;
    /// The condition, the value if it holds, and the value if not.
    Select { args: [Value; 3] }: Computation, operands args;
    Load { access: Access, addr: Value, offset: i32 }: Computation, operand addr;
    /// The address and the value.
    Store { access: Access, args: [Value; 2], offset: i32 }: Effect, operands args;
    /// The address and the operand, whose whole width is accessed. Gives the old value.
    Atomic { op: AtomicOp, access: Access, args: [Value; 2] }: Effect, operands args;
    /// The address, the expected value and the new one. Gives the old value.
    CompareExchange { access: Access, args: [Value; 3] }: Effect, operands args;
    /// No access to memory moves across it, as any thread sees them.
    Fence: Effect;
    /// See [`CallData`](super::CallData) for the order of `args`.
    Call { site: CallSite, args: List }: Effect, list args;
    /// The default poll. As a function's first instruction it is also the stack check.
    /// It may have a run of the function's deopt frames, whose values are `args`.
    Poll { frames: u16, first_frame: u32, args: List }: Effect, list args;
    /// Faults unless the condition, which is first in `args`, holds. Up to two details follow it.
    Guard { kind: u16, site: u32, args: List }: Effect, list args;
    /// Faults unless `position + width <= size`, and gives the position as a `Mask` does. `args` has
    /// the position, the size and up to two details.
    Bounds { width: u8, kind: u16, site: u32, args: List }: Effect, list args;
    /// The position, where `position + width <= size` is known to hold. A processor that gets here
    /// by speculation with another position gets a harmless one.
    Mask { width: u8, args: [Value; 2] }: Computation, operands args;

    /// One edge.
    Jump: Terminator;
    /// Two edges: the first if `cond` holds.
    Branch { cond: Value }: Terminator, operand cond;
    /// The edge that the unsigned `index` counts to, or the last edge if there are too few.
    Switch { index: Value }: Terminator, operand index;
    /// A call with two edges, neither with arguments, each to a block that has no other way in. The
    /// first block's parameters are the results. The second's one parameter is the thrown value.
    Invoke { site: CallSite, args: List }: Terminator, list args;
    Return { args: List }: Terminator, list args;
    /// Up to two details.
    Fault { kind: u16, site: u32, args: List }: Terminator, list args;
    /// Reaching it is undefined.
    Unreachable: Terminator;
}

const _: () = assert!(size_of::<Node>() == 16);

/// Where a node keeps its operands.
pub(super) enum Operands<I, P> {
    Inline(I),
    Pooled(P),
}

impl Node {
    /// A poll with no deopt state.
    pub const POLL: Node = Node::Poll { frames: 0, first_frame: 0, args: List::EMPTY };

    /// Whether the node belongs to no block, and is available everywhere.
    #[inline]
    pub fn floats(&self) -> bool {
        self.class() == NodeClass::Floating
    }

    #[inline]
    pub fn is_terminator(&self) -> bool {
        self.class() == NodeClass::Terminator
    }

    /// Whether the instruction must run even if nothing uses its value.
    #[inline]
    pub fn has_effect(&self) -> bool {
        match self {
            Node::Load { access, .. } => access.is_volatile(),
            _ => matches!(self.class(), NodeClass::Effect | NodeClass::Terminator),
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
            // Above the ids of functions, since only this tells the two apart.
            Node::DataAddr(Data(index)) => 1 << 32 | u64::from(index),
            Node::Overflows { op, args: [a, b] } => mix(0x90 + op as u8, a, b.0),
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
pub(super) struct NodeLinks {
    pub prev: Packed<Value>,
    pub next: Packed<Value>,
    pub block: Packed<Block>,
}

impl NodeLinks {
    pub const NOWHERE: NodeLinks =
        NodeLinks { prev: Packed::NONE, next: Packed::NONE, block: Packed::NONE };
}
