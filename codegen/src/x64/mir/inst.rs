//! Machine instructions.
//!
//! An instruction is one x86-64 instruction, or a few that must stay together. No flags are live
//! between two of them, so a comparison is a part of the branch, guard or selection that reads it.

use crate::ir::{Function, OverflowOp, Value};
use crate::regalloc::{Assigned, IxRange, Role, SafepointKind, VType};
use crate::x64::{Alu, Cond, ConvertOp, Displacement, RegSet, Scale, Shift, Size, Sse, Unary};

/// An origin that has no block and no source place.
pub(super) const NO_ORIGIN: Value = Function::CONTEXT;

#[derive(Clone, Copy, Debug)]
pub(super) struct MInst {
    pub form: InstForm,
    /// In order: the result if there is one, those of the left input, those of the right, the rest.
    pub operands: IxRange,
    /// What it touches in memory, other than spill slots. See [`MFunction::memory_of`](super::MFunction::memory_of).
    pub memory: IxRange,
    /// The IR instruction that it stands for, which has its source place, and all that is constant
    /// about a call or a fault.
    pub origin: Value,
}

const _: () = assert!(size_of::<MInst>() == 44);

/// All of an instruction's encoding but its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct InstForm {
    pub op: Op,
    /// The width of the operation, of the access, or of the comparison if it has a [`FlagTest`].
    pub size: Size,
    pub has_result: bool,
    /// The left input and the right one.
    pub inputs: [InputKind; 2],
    pub immediate: i32,
    pub mode: Mode,
}

impl InstForm {
    /// The form of an instruction with no result or inputs.
    pub const fn bare(op: Op, size: Size) -> InstForm {
        let (inputs, mode) = ([InputKind::None; 2], Mode::NONE);
        InstForm { op, size, has_result: false, inputs, immediate: 0, mode }
    }
}

/// How an input is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum InputKind {
    None,
    /// One operand.
    Operand,
    /// [`InstForm::immediate`].
    Immediate,
    /// [`InstForm::mode`], with an operand for each of its registers, base first.
    Memory,
}

/// An addressing mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Mode {
    pub base: Base,
    /// The scale of the index, if there is one.
    pub scale: Option<Scale>,
    pub displacement: Displacement,
}

impl Mode {
    pub const NONE: Mode = Mode { base: Base::None, scale: None, displacement: Displacement::ZERO };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    None,
    Operand,
    Context,
    /// A slot of the IR. One with a larger number is reached through a register.
    Slot(u16),
    /// The stack arguments of the next call.
    Outgoing,
}

/// An operand that has been given its location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placed {
    pub at: Assigned,
    pub kind: VType,
    pub role: Role,
}

/// A way to set the flags from the two inputs, and the condition to read from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FlagTest {
    pub by: Comparison,
    pub cond: Cond,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Comparison {
    /// `cmp`.
    Subtract,
    /// `test`.
    And,
    /// `bt`.
    Bit,
    /// `ucomiss` or `ucomisd`.
    Float,
    /// The operation itself, on a copy of the left input. The copy is in the result's register, or
    /// else in the last operand.
    Overflow(OverflowOp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(super) enum Op {
    /// Defines the registers in which arguments, results or a thrown value arrive. It has no code.
    Receive,
    /// A parallel move. The operands are pairs of a destination and a source.
    Move,
    /// The same bits as its input, perhaps in another class. In place it has no code.
    Copy,

    /// Reads `size`, from a register or memory.
    ZeroExtend,
    /// Reads this size, and makes a result of `size`.
    Convert(ConvertOp, Size),
    /// Loads as many bytes as the result has.
    LoadSse,
    LoadSwapped,
    /// Stores the right input, which from an SSE register is as wide as its kind.
    Store,
    StoreSwapped,
    /// Applies the operation to the memory on the left.
    Update(Alu),

    Lea,
    /// A sum whose result may be in any register.
    Add,
    Alu(Alu),
    Multiply,
    /// `not` or `neg`.
    Unary(Unary),
    /// A product or a quotient in `rdx:rax`.
    Wide(Unary),
    Shift(Shift),
    Swap,
    /// Reads 16 bits, and swaps their bytes.
    SwapHalf,

    /// 1 if the test holds, and otherwise 0.
    Set(FlagTest),
    /// The first of two more operands if the test holds, and otherwise the second. They have so many
    /// bytes.
    Select(FlagTest, u8),
    /// One more operand if the test holds, and otherwise the poison: a second operand if that is in a register, or
    /// else the context's. The result is cut to this size.
    Mask(FlagTest, Size),

    Float(Sse),
    Extreme(Sse),
    NegateFloat,
    AbsoluteFloat,
    /// Whether two floats are equal, or with `false` whether they are not.
    FloatEqual(bool),

    Pack,
    HighLane,

    /// An atomic [`Op::Update`].
    LockedUpdate(Alu),
    Exchange,
    FetchAdd,
    /// An atomic update that gives the old value, by a loop.
    FetchUpdate(Alu),
    CompareExchange,
    Fence,

    /// Copies [`InstForm::immediate`] bytes from the address on the right to the memory on the left.
    CopyArgument,
    /// The left input is an indirect call's target. The last operands are the deopt values. It is a
    /// safepoint of this kind, if any.
    Call(Option<SafepointKind>),
    /// Its operands are the deopt values.
    Poll,
    /// Faults unless the test holds. The other operands are the details.
    Guard(FlagTest),

    /// It exists only until allocation.
    Jump,
    /// Takes the first edge if the test holds.
    Branch(FlagTest),
    Switch,
    /// A [`Op::Call`] with no results, whose second edge is for a throw.
    Invoke(Option<SafepointKind>),
    /// Its operands are in the registers where the callee, or an indirect jump, needs them.
    TailCall,
    Return,
    Fault,
    Unreachable,
}

impl Op {
    #[inline]
    pub fn ends_block(self) -> bool {
        use Op::*;
        matches!(
            self,
            Jump | Branch(_) | Switch | Invoke(_) | TailCall | Return | Fault | Unreachable
        )
    }

    #[inline]
    pub fn is_call(self) -> bool {
        matches!(self, Op::Call(_) | Op::Invoke(_))
    }

    /// Whether a backtrace can show the instruction, or its origin says where it leads.
    #[inline]
    pub fn is_observable(self) -> bool {
        self.is_call() || matches!(self, Op::Poll | Op::Guard(_) | Op::Fault | Op::TailCall)
    }

    #[inline]
    pub fn safepoint(self) -> Option<SafepointKind> {
        match self {
            Op::Poll => Some(SafepointKind::Poll),
            Op::Call(kind) | Op::Invoke(kind) => kind,
            _ => None,
        }
    }

    /// The registers that it destroys, beyond those of its operands.
    #[inline]
    pub fn clobbers(self) -> RegSet {
        if self.is_call() { RegSet::CALLER_SAVED } else { RegSet::EMPTY }
    }
}
