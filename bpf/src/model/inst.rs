//! Instructions after decoding and linking: every field is valid and every target is resolved.

use stillpoint_mem::define_id;

use super::Bytecode;

define_id! {
    /// An instruction of the linked program.
    pub struct Pc = "pc"
}
define_id! {
    /// A function of the linked program.
    pub struct FunctionId = "function"
}
define_id! {
    /// A data section of the linked program.
    pub struct DataId = "data"
}
define_id! {
    /// An index into [`Bytecode::helpers`](super::Bytecode::helpers), which is not the helper's number.
    pub struct HelperId = "helper"
}

/// `r0` to `r10`, and [`Reg::CALL_AREA`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(u8);

impl Reg {
    pub const COUNT: usize = 12;
    pub const RESULT: Reg = Reg(0);
    pub const ARGUMENTS: [Reg; 5] = [Reg(1), Reg(2), Reg(3), Reg(4), Reg(5)];
    /// The end of the frame. No instruction writes it.
    pub const FRAME: Reg = Reg(10);

    /// A sixth argument of the program's own functions, which only the linker's code reads or
    /// writes. It points at the words that a call passes in memory: see `load::link::expand`.
    pub const CALL_AREA: Reg = Reg(11);
    /// What a function gets from its caller. All are zero after a call.
    pub const PARAMETERS: [Reg; 6] = [Reg(1), Reg(2), Reg(3), Reg(4), Reg(5), Reg::CALL_AREA];

    pub const fn new(number: u8) -> Option<Reg> {
        if (number as usize) < Self::COUNT { Some(Reg(number)) } else { None }
    }

    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// Its member of a set of registers.
    #[inline]
    pub const fn bit(self) -> u32 {
        1 << self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Reg(Reg),
    /// Sign-extended to 64 bits.
    Imm(i32),
}

/// How much of its operands an operation reads. A 32-bit result is zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    W32,
    W64,
}

/// The size of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Size {
    B1 = 1,
    B2 = 2,
    B4 = 4,
    B8 = 8,
}

impl Size {
    #[inline]
    pub const fn bytes(self) -> u32 {
        self as u32
    }
}

impl From<Width> for Size {
    fn from(width: Width) -> Size {
        match width {
            Width::W32 => Size::B4,
            Width::W64 => Size::B8,
        }
    }
}

/// Dividing by zero gives 0, and its remainder is the dividend. Signed division wraps and
/// truncates. Shift counts are masked to the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AluOp {
    Mov,
    Add,
    Sub,
    Mul,
    Div,
    SDiv,
    Mod,
    SMod,
    And,
    Or,
    Xor,
    Lsh,
    Rsh,
    Arsh,
}

/// None of these keeps an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Neg,
    /// Sign-extends the low bytes to the width.
    SignExtend(Size),
    /// Keeps the low bytes: `le16`, `le32` and `le64`. The width is 64.
    ZeroExtend(Size),
    /// Reverses the low bytes and clears the others. The width is 64.
    Swap(Size),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Eq,
    Ne,
    /// The operands have a bit in common.
    Set,
    Gt,
    Ge,
    Lt,
    Le,
    SGt,
    SGe,
    SLt,
    SLe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    /// `memory = memory op src`, where `op` is `Add`, `And`, `Or` or `Xor`.
    Update(AluOp),
    /// The same, and `src` gets the old value.
    Fetch(AluOp),
    /// Swaps the memory with `src`.
    Exchange,
    /// Stores `src` if the memory's bits equal those of `r0`, which gets the old value anyway.
    CompareExchange,
}

/// An object that exists before the program starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Static {
    Data(DataId),
    Function(FunctionId),
}

/// An extern function that the engines implement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `gc_calloc(size, count)`. Its `Pc` is the allocation site.
    Allocate,
    /// `gc_try_calloc(size, count)`: the same, but it returns 0 if there is no room.
    TryAllocate,
    /// `gc_room(wanted)`, which may collect.
    Room,
    /// `gc_len(pointer)`.
    Length,
    /// `gc_size(pointer)`.
    Size,
    /// `abort()`, and what clang calls for `__builtin_trap()`.
    Trap,
    /// `exit(status)`, which ends the host's call with that `int` as its result.
    Exit,
    /// `memcpy` and `memmove` `(to, from, bytes)`, which both allow overlap and return `to`.
    Copy,
    /// `memset(to, byte, bytes)`, which returns `to`.
    Fill,
    /// `memcmp(left, right, bytes)`, which returns -1, 0 or 1 in 64 bits.
    Compare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Function(FunctionId),
    Helper(HelperId),
    Builtin(Builtin),
    /// `callx`: a pointer to a function, or else the number of a helper.
    Register(Reg),
}

impl Callee {
    /// How many of [`Reg::PARAMETERS`] a call reads.
    pub fn arity(self, code: &Bytecode<'_>) -> usize {
        match self {
            Callee::Builtin(Builtin::Trap) => 0,
            Callee::Builtin(Builtin::Length | Builtin::Size | Builtin::Room | Builtin::Exit) => 1,
            Callee::Builtin(Builtin::Allocate | Builtin::TryAllocate) => 2,
            Callee::Builtin(_) => 3,
            Callee::Helper(helper) => code.helpers[helper]
                .parameters
                .iter()
                .rposition(Option::is_some)
                .map_or(0, |i| i + 1),
            Callee::Function(_) | Callee::Register(_) => {
                Reg::ARGUMENTS.len() + usize::from(code.has_call_areas)
            }
        }
    }
}

/// One slot of bytecode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inst {
    /// `dst = dst op src`.
    Alu {
        op: AluOp,
        width: Width,
        dst: Reg,
        src: Operand,
    },
    /// `dst = op src`.
    Unary {
        op: UnaryOp,
        width: Width,
        dst: Reg,
        src: Reg,
    },
    /// A number. A map is named by one too.
    Const {
        dst: Reg,
        value: u64,
    },
    /// A pointer into a data section or to a function.
    Address {
        dst: Reg,
        of: Static,
        offset: i32,
    },
    /// A pointer into the first value of an array, as a lookup would give it. The map is one that the
    /// code uses.
    MapValue {
        dst: Reg,
        map: u32,
        offset: i32,
    },
    /// The second slot of any of those three. It does nothing, and nothing jumps to it.
    Continuation,
    Load {
        size: Size,
        signed: bool,
        dst: Reg,
        base: Reg,
        offset: i16,
    },
    Store {
        size: Size,
        base: Reg,
        offset: i16,
        src: Operand,
    },
    Atomic {
        op: AtomicOp,
        width: Width,
        base: Reg,
        offset: i16,
        src: Reg,
    },
    Jump {
        target: Pc,
    },
    Branch {
        condition: Condition,
        width: Width,
        left: Reg,
        right: Operand,
        target: Pc,
    },
    /// Passes [`Reg::PARAMETERS`], which are zero afterwards. Sets `r0`, and keeps `r6` to `r10`.
    Call(Callee),
    Exit,
}

impl Inst {
    /// `dst = dst op src`, in 64 bits.
    pub const fn alu(op: AluOp, dst: Reg, src: Operand) -> Inst {
        Inst::Alu { op, width: Width::W64, dst, src }
    }

    /// Goes to `target` if `left` compares so with `right`, in 64 bits.
    pub const fn branch(left: Reg, condition: Condition, right: i32, target: Pc) -> Inst {
        Inst::Branch { condition, width: Width::W64, left, right: Operand::Imm(right), target }
    }

    /// The set of the registers that it reads.
    #[inline]
    pub fn read(self, code: &Bytecode<'_>) -> u32 {
        let operand = |operand| if let Operand::Reg(reg) = operand { reg.bit() } else { 0 };
        match self {
            Inst::Alu { op: AluOp::Mov, src, .. } => operand(src),
            Inst::Alu { dst: left, src: right, .. }
            | Inst::Store { base: left, src: right, .. }
            | Inst::Branch { left, right, .. } => left.bit() | operand(right),
            Inst::Unary { src, .. } | Inst::Load { base: src, .. } => src.bit(),
            Inst::Atomic { op: AtomicOp::CompareExchange, base, src, .. } => {
                base.bit() | src.bit() | Reg::RESULT.bit()
            }
            Inst::Atomic { base, src, .. } => base.bit() | src.bit(),
            Inst::Call(callee) => {
                let target = if let Callee::Register(reg) = callee { reg.bit() } else { 0 };
                Reg::PARAMETERS[..callee.arity(code)].iter().fold(target, |set, it| set | it.bit())
            }
            Inst::Exit => Reg::RESULT.bit(),
            Inst::Const { .. }
            | Inst::Address { .. }
            | Inst::MapValue { .. }
            | Inst::Continuation
            | Inst::Jump { .. } => 0,
        }
    }

    /// The register that it sets. A call also clears [`Reg::PARAMETERS`].
    #[inline]
    pub fn written(self) -> Option<Reg> {
        match self {
            Inst::Alu { dst, .. }
            | Inst::Unary { dst, .. }
            | Inst::Const { dst, .. }
            | Inst::Address { dst, .. }
            | Inst::MapValue { dst, .. }
            | Inst::Load { dst, .. }
            | Inst::Atomic { op: AtomicOp::Fetch(_) | AtomicOp::Exchange, src: dst, .. } => {
                Some(dst)
            }
            Inst::Atomic { op: AtomicOp::CompareExchange, .. } | Inst::Call(_) => Some(Reg::RESULT),
            _ => None,
        }
    }
}

const _: () = assert!(size_of::<Inst>() == 16);
