//! Types and operations, each with its name in the text form and its typing rule.

use core::fmt;

macro_rules! named {
    ($(#[$meta:meta])* enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in the text form.
            pub const fn name(self) -> &'static str {
                [$($text,)*][self as usize]
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

named! {
    /// The type of a value. Narrower integers exist only in memory.
    enum Type {
        /// A 32-bit integer.
        I32 = "i32",
        /// A 64-bit integer, or an address that the collector does not know about.
        I64 = "i64",
        /// A reference, base or derived.
        Ref = "ref",
        /// An IEEE single. Needs SSE.
        F32 = "f32",
        /// An IEEE double. Needs SSE.
        F64 = "f64",
        /// Two base references in 16 bytes. Needs SSE.
        Ref2 = "ref2",
        /// The type of an instruction that has no value.
        Void = "void",
    }
}

use Type::{F32, F64, I32, I64, Ref, Ref2, Void};

impl Type {
    /// The size in bytes.
    pub const fn size(self) -> u32 {
        match self {
            Void => 0,
            I32 | F32 => 4,
            I64 | Ref | F64 => 8,
            Ref2 => 16,
        }
    }

    /// The size in bits.
    pub const fn bits(self) -> u32 {
        self.size() * 8
    }

    /// Whether this is `i32` or `i64`.
    pub const fn is_int(self) -> bool {
        matches!(self, I32 | I64)
    }

    /// Whether this is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, F32 | F64)
    }

    /// Whether the collector must know about a value of this type.
    pub const fn has_refs(self) -> bool {
        matches!(self, Ref | Ref2)
    }

    /// Whether values of this type live in SSE registers.
    pub const fn is_vector_class(self) -> bool {
        matches!(self, F32 | F64 | Ref2)
    }

    /// The bits that a constant of this type has.
    pub(crate) const fn mask(self) -> u64 {
        if self.size() == 4 { u32::MAX as u64 } else { u64::MAX }
    }

    /// A constant of this type, read as signed.
    pub(crate) const fn signed(self, bits: u64) -> i64 {
        if self.size() == 4 { bits as i32 as i64 } else { bits as i64 }
    }
}

named! {
    /// An operation on one value.
    enum UnaryOp {
        /// Two's complement negation.
        Neg = "neg",
        /// Bitwise complement.
        Not = "not",
        /// Reverses the bytes.
        Bswap = "bswap",
        /// Counts the set bits. Needs a target with POPCNT.
        Popcnt = "popcnt",
        /// Sign-extends the low 8 bits within the type.
        Sext8 = "sext8",
        /// Sign-extends the low 16 bits within the type.
        Sext16 = "sext16",
        /// Sign-extends an `i32` to `i64`.
        Sext = "sext",
        /// Zero-extends an `i32` to `i64`.
        Zext = "zext",
        /// The low half of an `i64`.
        Trunc = "trunc",
        /// A reference's present address. It is never merged or moved across a safepoint.
        RefToInt = "ref_to_int",
        /// The base at an address. It is never merged or moved across a safepoint.
        IntToRef = "int_to_ref",
        /// The same bits as `f32` from `i32`, `f64` from `i64`, and back. On a reference it is a
        /// cast that changes nothing.
        Bitcast = "bitcast",
        /// The square root.
        Sqrt = "sqrt",
        /// A signed integer as the nearest `f32`, or an `f64` rounded.
        ToF32 = "to_f32",
        /// A signed integer as the nearest `f64`, or an `f32` widened.
        ToF64 = "to_f64",
        /// A float rounded toward zero. NaN and what does not fit give `i32::MIN`.
        ToI32 = "to_i32",
        /// A float rounded toward zero. NaN and what does not fit give `i64::MIN`.
        ToI64 = "to_i64",
        /// The reference at the lower address of a `ref2`.
        Lane0 = "lane0",
        /// The reference at the higher address of a `ref2`.
        Lane1 = "lane1",
    }
}

impl UnaryOp {
    /// The type of the result, if the operation takes an `operand`.
    pub const fn result(self, operand: Type) -> Option<Type> {
        use UnaryOp::*;
        Some(match (self, operand) {
            (Neg | Not | Bswap | Popcnt | Sext8 | Sext16, I32 | I64) => operand,
            (Sqrt, F32 | F64) => operand,
            (Trunc, I64) | (Bitcast, F32) | (ToI32, F32 | F64) => I32,
            (Sext | Zext, I32) | (RefToInt, Ref) | (Bitcast, F64) | (ToI64, F32 | F64) => I64,
            (IntToRef, I64) | (Bitcast, Ref) | (Lane0 | Lane1, Ref2) => Ref,
            (Bitcast, I32) | (ToF32, I32 | I64 | F64) => F32,
            (Bitcast, I64) | (ToF64, I32 | I64 | F32) => F64,
            _ => return None,
        })
    }
}

named! {
    /// An operation on two values, of one type but for `Offset`.
    ///
    /// Integers wrap, and shift counts are taken modulo the width. A division by zero, or a signed
    /// one that overflows, is undefined: the front end keeps it from running.
    enum BinaryOp {
        /// Addition.
        Add = "add",
        /// Subtraction.
        Sub = "sub",
        /// The low half of the product.
        Mul = "mul",
        /// The high half of the unsigned product.
        UMulHi = "umulhi",
        /// The high half of the signed product.
        SMulHi = "smulhi",
        /// Unsigned division.
        UDiv = "udiv",
        /// Signed division, toward zero.
        SDiv = "sdiv",
        /// The unsigned remainder.
        URem = "urem",
        /// The remainder with the sign of the dividend.
        SRem = "srem",
        /// Bitwise and.
        And = "and",
        /// Bitwise or.
        Or = "or",
        /// Bitwise exclusive or.
        Xor = "xor",
        /// Shift left.
        Shl = "shl",
        /// Shift right, filling with zeros.
        Shr = "shr",
        /// Shift right, filling with the sign.
        Sar = "sar",
        /// Rotate left.
        Rotl = "rotl",
        /// A reference plus an `i64`: a derived reference.
        Offset = "offset",
        /// Two references as a `ref2`.
        Pack = "pack",
        /// Float addition.
        FAdd = "fadd",
        /// Float subtraction.
        FSub = "fsub",
        /// Float multiplication.
        FMul = "fmul",
        /// Float division.
        FDiv = "fdiv",
    }
}

impl BinaryOp {
    /// The type of the result, if the operation takes these operands.
    pub const fn result(self, left: Type, right: Type) -> Option<Type> {
        use BinaryOp::*;
        match (self, left, right) {
            (Offset, Ref, I64) => Some(Ref),
            (Pack, Ref, Ref) => Some(Ref2),
            (FAdd | FSub | FMul | FDiv, F32, F32) | (FAdd | FSub | FMul | FDiv, F64, F64) => {
                Some(left)
            }
            (Offset | Pack | FAdd | FSub | FMul | FDiv, ..) => None,
            (_, I32, I32) | (_, I64, I64) => Some(left),
            _ => None,
        }
    }

    /// Whether the operands can change places. Floats cannot: a NaN's payload would show it.
    pub const fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | UMulHi | SMulHi | And | Or | Xor)
    }

    /// Whether this is a division or a remainder.
    pub const fn is_division(self) -> bool {
        use BinaryOp::*;
        matches!(self, UDiv | SDiv | URem | SRem)
    }
}

named! {
    /// A comparison, which gives an `i32` that is 0 or 1.
    ///
    /// References take `Eq` and `Ne`. Floats take those and the signed orders, and of these only `Ne`
    /// holds for a NaN.
    enum Condition {
        /// Equal.
        Eq = "eq",
        /// Not equal.
        Ne = "ne",
        /// Signed less.
        Lt = "lt",
        /// Signed less or equal.
        Le = "le",
        /// Signed greater.
        Gt = "gt",
        /// Signed greater or equal.
        Ge = "ge",
        /// Unsigned less.
        Ult = "ult",
        /// Unsigned less or equal.
        Ule = "ule",
        /// Unsigned greater.
        Ugt = "ugt",
        /// Unsigned greater or equal.
        Uge = "uge",
    }
}

impl Condition {
    /// Whether two values of type `operands` can be compared this way.
    pub const fn accepts(self, operands: Type) -> bool {
        match operands {
            I32 | I64 => true,
            Ref => matches!(self, Self::Eq | Self::Ne),
            F32 | F64 => !self.is_unsigned(),
            Ref2 | Void => false,
        }
    }

    /// Whether this is one of the four unsigned orders.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::Ult | Self::Ule | Self::Ugt | Self::Uge)
    }

    /// The same order, or equality, on unsigned values.
    pub const fn unsigned(self) -> Self {
        use Condition::*;
        [Eq, Ne, Ult, Ule, Ugt, Uge, Ult, Ule, Ugt, Uge][self as usize]
    }

    /// The condition that gives the same answer with the operands exchanged.
    pub const fn swapped(self) -> Self {
        use Condition::*;
        [Eq, Ne, Gt, Ge, Lt, Le, Ugt, Uge, Ult, Ule][self as usize]
    }

    /// The condition that gives the opposite answer. It does not for an order on floats.
    pub const fn negated(self) -> Self {
        use Condition::*;
        [Ne, Eq, Ge, Gt, Le, Lt, Uge, Ugt, Ule, Ult][self as usize]
    }
}

named! {
    /// An atomic read-modify-write of an integer. It is sequentially consistent.
    enum AtomicOp {
        /// Adds the operand.
        Add = "add",
        /// Ands the operand.
        And = "and",
        /// Ors the operand.
        Or = "or",
        /// Exclusive-ors the operand.
        Xor = "xor",
        /// Stores the operand, which may also be a reference.
        Exchange = "xchg",
    }
}
