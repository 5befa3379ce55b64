//! The types and the operations, as tables with one row for each.
//!
//! A row has all that the builder, the text form, the verifier and the passes need to know of an
//! operation without knowing which it is. What it computes is not here: the interpreter and the
//! constant folder each say that for themselves, so that the tests can compare them.

use core::fmt;

use Condition::*;
use Type::*;
use property::*;

/// Defines an enum from rows of `Variant = "name", columns;`.
macro_rules! table {
    (
        $(#[$meta:meta])* enum $name:ident: $columns:ty {
            $($(#[$doc:meta])* $variant:ident = $text:literal, $row:expr;)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in the text form.
            pub const fn name(self) -> &'static str {
                [$($text,)*][self as usize]
            }

            const fn row(self) -> &'static $columns {
                const ROWS: &[$columns] = &[$($row,)*];
                &ROWS[self as usize]
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

/// The properties that an operation's row can list.
pub(crate) mod property {
    /// The operands can change places.
    pub const COMMUTATIVE: u8 = 1;
    /// It is undefined for some operands, so it may not run where the program would not run it.
    pub const DIVISION: u8 = 1 << 1;
    /// The low half of the result depends only on the low halves of the operands.
    pub const NARROWS: u8 = 1 << 2;
    /// Doing it twice gives the operand back.
    pub const INVOLUTION: u8 = 1 << 3;
    /// The result depends on where an object is, which a safepoint may change.
    pub const SEES_MOVES: u8 = 1 << 4;
    /// The right operand has a type of its own, or the result has: a literal takes none from them.
    pub const MIXED: u8 = 1 << 5;
    /// As [`DIVISION`], for an operation on one value.
    pub const PARTIAL: u8 = 1 << 6;
    /// It rounds a float to a whole one, which not every target can.
    pub const ROUNDING: u8 = 1 << 7;
}

/// The columns of a unary or a binary operation.
struct OpRow {
    /// By the type of the first operand.
    results: [Option<Type>; Type::ALL.len()],
    properties: u8,
}

/// `typing` has each type that the first operand may have, with that of the result.
const fn op(mut typing: &[(Type, Type)], properties: u8) -> OpRow {
    let mut results = [None; Type::ALL.len()];
    while let [(operand, result), rest @ ..] = typing {
        (results[*operand as usize], typing) = (Some(*result), rest);
    }
    OpRow { results, properties }
}

const INTS: &[(Type, Type)] = &[(I32, I32), (I64, I64)];
const FLOATS: &[(Type, Type)] = &[(F32, F32), (F64, F64)];

table! {
    /// The type of a value. Narrower integers exist only in memory.
    enum Type: u32 {
        /// A 32-bit integer.
        I32 = "i32", 4;
        /// A 64-bit integer, or an address that the collector does not know about.
        I64 = "i64", 8;
        /// A reference, base or derived.
        Ref = "ref", 8;
        /// An IEEE single. Needs SSE.
        F32 = "f32", 4;
        /// An IEEE double. Needs SSE.
        F64 = "f64", 8;
        /// Two base references in 16 bytes. Needs SSE.
        Ref2 = "ref2", 16;
        /// The type of an instruction that has no value.
        Void = "void", 0;
    }
}

impl Type {
    /// The size in bytes.
    pub const fn size(self) -> u32 {
        *self.row()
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

table! {
    /// An operation on one value.
    enum UnaryOp: OpRow {
        /// Two's complement negation.
        Neg = "neg", op(INTS, NARROWS | INVOLUTION);
        /// Bitwise complement.
        Not = "not", op(INTS, NARROWS | INVOLUTION);
        /// Reverses the bytes.
        Bswap = "bswap", op(INTS, INVOLUTION);
        /// Counts the set bits. Needs a target with POPCNT.
        Popcnt = "popcnt", op(INTS, 0);
        /// Counts the zeros above the highest set bit. Zero gives the width.
        Clz = "clz", op(INTS, 0);
        /// Counts the zeros below the lowest set bit. Zero gives the width.
        Ctz = "ctz", op(INTS, 0);
        /// Sign-extends the low 8 bits within the type.
        Sext8 = "sext8", op(INTS, NARROWS);
        /// Sign-extends the low 16 bits within the type.
        Sext16 = "sext16", op(INTS, NARROWS);
        /// Sign-extends an `i32` to `i64`.
        Sext = "sext", op(&[(I32, I64)], 0);
        /// Zero-extends an `i32` to `i64`.
        Zext = "zext", op(&[(I32, I64)], 0);
        /// The low half of an `i64`.
        Trunc = "trunc", op(&[(I64, I32)], 0);
        /// A reference's present address. It is never merged or moved across a safepoint.
        RefToInt = "ref_to_int", op(&[(Ref, I64)], SEES_MOVES);
        /// The base at an address. It is never merged or moved across a safepoint.
        IntToRef = "int_to_ref", op(&[(I64, Ref)], SEES_MOVES);
        /// The same bits as `f32` from `i32`, `f64` from `i64`, and back. On a reference it is a
        /// cast that changes nothing.
        Bitcast = "bitcast", op(&[(I32, F32), (F32, I32), (I64, F64), (F64, I64), (Ref, Ref)], INVOLUTION);
        /// The square root.
        Sqrt = "sqrt", op(FLOATS, 0);
        /// Flips the sign of a float, and of a NaN too.
        FNeg = "fneg", op(FLOATS, INVOLUTION);
        /// Clears the sign of a float, and of a NaN too.
        FAbs = "fabs", op(FLOATS, 0);
        /// Rounds a float down to a whole one. Needs a target with SSE4.1, as the next three do.
        Floor = "floor", op(FLOATS, ROUNDING);
        /// Rounds a float up to a whole one.
        Ceil = "ceil", op(FLOATS, ROUNDING);
        /// Rounds a float toward zero.
        FTrunc = "ftrunc", op(FLOATS, ROUNDING);
        /// Rounds a float to the nearest whole one, and a tie to the even one.
        Nearest = "nearest", op(FLOATS, ROUNDING);
        /// A signed integer as the nearest `f32`, or an `f64` rounded.
        ToF32 = "to_f32", op(&[(I32, F32), (I64, F32), (F64, F32)], 0);
        /// A signed integer as the nearest `f64`, or an `f32` widened.
        ToF64 = "to_f64", op(&[(I32, F64), (I64, F64), (F32, F64)], 0);
        /// A float rounded toward zero. NaN and what does not fit give `i32::MIN`.
        ToI32 = "to_i32", op(&[(F32, I32), (F64, I32)], 0);
        /// A float rounded toward zero. NaN and what does not fit give `i64::MIN`.
        ToI64 = "to_i64", op(&[(F32, I64), (F64, I64)], 0);
        /// The reference at the lower address of a `ref2`.
        Lane0 = "lane0", op(&[(Ref2, Ref)], 0);
        /// The reference at the higher address of a `ref2`.
        Lane1 = "lane1", op(&[(Ref2, Ref)], 0);
        /// The bits of a [tagged](super::Tags) word that no collection changes: all those of an
        /// immediate, and the tag of a pointer. The bits of a pointer's address are arbitrary.
        RefBits = "ref_bits", op(&[(Ref, I64)], 0);
        /// The [immediate](super::Tags) with these bits. It is undefined if they make a pointer.
        Immediate = "immediate", op(&[(I64, Ref)], PARTIAL);
    }
}

impl UnaryOp {
    /// The type of the result, if the operation takes an `operand`.
    pub const fn result(self, operand: Type) -> Option<Type> {
        self.row().results[operand as usize]
    }

    /// Whether its row lists the [`property`].
    pub(crate) const fn has(self, property: u8) -> bool {
        self.row().properties & property != 0
    }
}

table! {
    /// An operation on two values, of one type but for `Offset`.
    ///
    /// Integers wrap, and shift counts are taken modulo the width. A division by zero, or a signed
    /// one that overflows, is undefined: the front end keeps it from running.
    enum BinaryOp: OpRow {
        /// Addition.
        Add = "add", op(INTS, COMMUTATIVE | NARROWS);
        /// Subtraction.
        Sub = "sub", op(INTS, NARROWS);
        /// The low half of the product.
        Mul = "mul", op(INTS, COMMUTATIVE | NARROWS);
        /// The high half of the unsigned product.
        UMulHi = "umulhi", op(INTS, COMMUTATIVE);
        /// The high half of the signed product.
        SMulHi = "smulhi", op(INTS, COMMUTATIVE);
        /// Unsigned division.
        UDiv = "udiv", op(INTS, DIVISION);
        /// Signed division, toward zero.
        SDiv = "sdiv", op(INTS, DIVISION);
        /// The unsigned remainder.
        URem = "urem", op(INTS, DIVISION);
        /// The remainder with the sign of the dividend.
        SRem = "srem", op(INTS, DIVISION);
        /// Bitwise and.
        And = "and", op(INTS, COMMUTATIVE | NARROWS);
        /// Bitwise or.
        Or = "or", op(INTS, COMMUTATIVE | NARROWS);
        /// Bitwise exclusive or.
        Xor = "xor", op(INTS, COMMUTATIVE | NARROWS);
        /// Shift left.
        Shl = "shl", op(INTS, 0);
        /// Shift right, filling with zeros.
        Shr = "shr", op(INTS, 0);
        /// Shift right, filling with the sign.
        Sar = "sar", op(INTS, 0);
        /// Rotate left.
        Rotl = "rotl", op(INTS, 0);
        /// A reference plus an `i64`: a derived reference.
        Offset = "offset", op(&[(Ref, Ref)], MIXED);
        /// Two references as a `ref2`.
        Pack = "pack", op(&[(Ref, Ref2)], MIXED);
        /// Float addition.
        FAdd = "fadd", op(FLOATS, 0);
        /// Float subtraction.
        FSub = "fsub", op(FLOATS, 0);
        /// Float multiplication.
        FMul = "fmul", op(FLOATS, 0);
        /// Float division.
        FDiv = "fdiv", op(FLOATS, 0);
        /// IEEE 754's `minimum`: -0 is less than 0, and a NaN gives a NaN.
        FMin = "fmin", op(FLOATS, 0);
        /// IEEE 754's `maximum`, likewise.
        FMax = "fmax", op(FLOATS, 0);
    }
}

impl BinaryOp {
    /// The type of the result, if the operation takes these operands.
    pub const fn result(self, left: Type, right: Type) -> Option<Type> {
        if right as u8 == self.right_type(left) as u8 {
            self.row().results[left as usize]
        } else {
            None
        }
    }

    /// The type of the right operand that goes with `left`.
    pub(crate) const fn right_type(self, left: Type) -> Type {
        if matches!(self, Self::Offset) { I64 } else { left }
    }

    /// Whether its row lists the [`property`].
    pub(crate) const fn has(self, property: u8) -> bool {
        self.row().properties & property != 0
    }

    /// Whether the operands can change places. Floats cannot: a NaN's payload would show it.
    pub const fn is_commutative(self) -> bool {
        self.has(COMMUTATIVE)
    }

    /// Whether this is a division or a remainder.
    pub const fn is_division(self) -> bool {
        self.has(DIVISION)
    }
}

table! {
    /// An operation on two integers whose exact result may not fit their type.
    enum OverflowOp: BinaryOp {
        /// Addition.
        Add = "add_overflows", BinaryOp::Add;
        /// Subtraction.
        Sub = "sub_overflows", BinaryOp::Sub;
        /// Multiplication.
        Mul = "mul_overflows", BinaryOp::Mul;
    }
}

impl OverflowOp {
    /// The operation that gives the result, wrapped.
    pub const fn wrapping(self) -> BinaryOp {
        *self.row()
    }
}

table! {
    /// A comparison, which gives an `i32` that is 0 or 1.
    ///
    /// References take `Eq` and `Ne`. Floats take those and the signed orders, and of these only `Ne`
    /// holds for a NaN.
    enum Condition: Relatives {
        /// Equal.
        Eq = "eq", Relatives { unsigned: Eq, swapped: Eq, negated: Ne };
        /// Not equal.
        Ne = "ne", Relatives { unsigned: Ne, swapped: Ne, negated: Eq };
        /// Signed less.
        Lt = "lt", Relatives { unsigned: Ult, swapped: Gt, negated: Ge };
        /// Signed less or equal.
        Le = "le", Relatives { unsigned: Ule, swapped: Ge, negated: Gt };
        /// Signed greater.
        Gt = "gt", Relatives { unsigned: Ugt, swapped: Lt, negated: Le };
        /// Signed greater or equal.
        Ge = "ge", Relatives { unsigned: Uge, swapped: Le, negated: Lt };
        /// Unsigned less.
        Ult = "ult", Relatives { unsigned: Ult, swapped: Ugt, negated: Uge };
        /// Unsigned less or equal.
        Ule = "ule", Relatives { unsigned: Ule, swapped: Uge, negated: Ugt };
        /// Unsigned greater.
        Ugt = "ugt", Relatives { unsigned: Ugt, swapped: Ult, negated: Ule };
        /// Unsigned greater or equal.
        Uge = "uge", Relatives { unsigned: Uge, swapped: Ule, negated: Ult };
    }
}

/// The columns of a condition.
struct Relatives {
    unsigned: Condition,
    swapped: Condition,
    negated: Condition,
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
        self.row().unsigned
    }

    /// The condition that gives the same answer with the operands exchanged.
    pub const fn swapped(self) -> Self {
        self.row().swapped
    }

    /// The condition that gives the opposite answer. It does not for an order on floats.
    pub const fn negated(self) -> Self {
        self.row().negated
    }
}

table! {
    /// An atomic read-modify-write of an integer. It is sequentially consistent.
    enum AtomicOp: &'static [Type] {
        /// Adds the operand.
        Add = "add", &[I32, I64];
        /// Ands the operand.
        And = "and", &[I32, I64];
        /// Ors the operand.
        Or = "or", &[I32, I64];
        /// Exclusive-ors the operand.
        Xor = "xor", &[I32, I64];
        /// Stores the operand, which may also be a reference.
        Exchange = "xchg", &[I32, I64, Ref];
    }
}

impl AtomicOp {
    /// Whether the operation takes an `operand`.
    pub(crate) fn accepts(self, operand: Type) -> bool {
        self.row().contains(&operand)
    }
}
