//! What instructions take: sizes, addresses, conditions, and the operations that share an encoding.
//!
//! The discriminant of each operation is its field in the instruction.

use crate::x64::Reg;

/// The width of an integer or of a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    S8,
    S16,
    S32,
    S64,
}

impl Size {
    /// The size of 1, 2, 4 or 8 bytes. A vector's is that of its words.
    #[inline]
    pub const fn of_bytes(bytes: u32) -> Size {
        match bytes.trailing_zeros() {
            0 => Size::S8,
            1 => Size::S16,
            2 => Size::S32,
            _ => Size::S64,
        }
    }

    #[inline]
    pub const fn bytes(self) -> u32 {
        1 << self as u32
    }

    #[inline]
    pub const fn bits(self) -> u32 {
        8 * self.bytes()
    }
}

/// What an index is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scale {
    X1,
    X2,
    X4,
    X8,
}

impl Scale {
    /// The scale that shifts left by `count`, if there is one.
    #[inline]
    pub fn of_shift(count: u64) -> Option<Scale> {
        [Scale::X1, Scale::X2, Scale::X4, Scale::X8].get(usize::try_from(count).ok()?).copied()
    }
}

/// `[base + index * scale + displacement]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(super) displacement: i32,
    pub(super) base: Option<Reg>,
    /// As in the encoding, `rsp` stands for none.
    pub(super) index: Reg,
    pub(super) scale: Scale,
}

impl Address {
    #[inline]
    pub const fn new(base: Reg, displacement: i32) -> Address {
        Address { displacement, base: Some(base), index: Reg::RSP, scale: Scale::X1 }
    }

    /// An address with no base.
    #[inline]
    pub const fn scaled(index: Reg, scale: Scale, displacement: i32) -> Address {
        Address { displacement, base: None, index, scale }
    }

    /// This address with an index, which is not `rsp`.
    #[inline]
    #[must_use]
    pub const fn indexed(self, index: Reg, scale: Scale) -> Address {
        Address { index, scale, ..self }
    }
}

/// A register or memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rm {
    Reg(Reg),
    Mem(Address),
}

impl From<Reg> for Rm {
    #[inline]
    fn from(reg: Reg) -> Rm {
        Rm::Reg(reg)
    }
}

impl From<Address> for Rm {
    #[inline]
    fn from(address: Address) -> Rm {
        Rm::Mem(address)
    }
}

/// A register, memory or an immediate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RmImm {
    Rm(Rm),
    Immediate(i32),
}

/// A condition on the flags. Below and above are unsigned, less and greater signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cond {
    Overflow,
    NoOverflow,
    Below,
    AboveEqual,
    Equal,
    NotEqual,
    BelowEqual,
    Above,
    Sign,
    NoSign,
    Parity,
    NoParity,
    Less,
    GreaterEqual,
    LessEqual,
    Greater,
}

impl Cond {
    #[rustfmt::skip]
    pub const ALL: [Cond; 16] = [
        Cond::Overflow, Cond::NoOverflow, Cond::Below, Cond::AboveEqual,
        Cond::Equal, Cond::NotEqual, Cond::BelowEqual, Cond::Above,
        Cond::Sign, Cond::NoSign, Cond::Parity, Cond::NoParity,
        Cond::Less, Cond::GreaterEqual, Cond::LessEqual, Cond::Greater,
    ];

    /// The condition that holds when this one does not.
    #[inline]
    #[must_use]
    pub const fn negated(self) -> Cond {
        Cond::ALL[self as usize ^ 1]
    }
}

/// Arithmetic on two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shift {
    Rol = 0,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

/// Arithmetic that names one operand. Products and quotients also use `rdx:rax`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Not = 2,
    Neg = 3,
    Mul = 4,
    Imul = 5,
    Div = 6,
    Idiv = 7,
}

/// Arithmetic on one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sse {
    Sqrt = 0x51,
    Add = 0x58,
    Mul = 0x59,
    /// To the other precision.
    Convert = 0x5a,
    Sub = 0x5c,
    Min = 0x5d,
    Div = 0x5e,
    Max = 0x5f,
}

/// How `roundss` and `roundsd` round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

/// Operations on whole SSE registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vector {
    /// `movhlps`: the source's high half into the low half.
    HighToLow = 0x12,
    /// `movlhps`: the source's low half into the high half.
    LowToHigh = 0x16,
    Move = 0x28,
    And = 0x54,
    Or = 0x56,
    Xor = 0x57,
}
