//! How the operations of the IR are spelt in x86-64, for both tiers.
//!
//! The tiers differ in where they put operands and in what they fold. Which instruction does an
//! operation, and every sequence of several, is stated here and nowhere else.

use core::mem::offset_of;

use super::{
    Address, Alu, Cond, Encoder, Nullary, Rm, RmImm, Rounding, Shift, Size, Sse, Unary, Vector,
};
use crate::context::Context;
use crate::ir::{AtomicOp, BinaryOp, Condition, OverflowOp, Type, UnaryOp};
use crate::x64::{Reg, RegClass};

/// The instruction for a [`BinaryOp`].
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum BinaryForm {
    Alu(Alu),
    Multiply,
    Shift(Shift),
    /// A [double-width](Encoder::double_width) operation, whose result is in this register.
    Wide(Unary, Reg),
    Float(Sse),
    /// A [minimum or a maximum](Encoder::extreme).
    Extreme(Sse),
    Pack,
}

impl BinaryForm {
    /// It reads a table, so that a `match` on the result takes one branch and not two.
    #[inline]
    pub const fn of(op: BinaryOp) -> Self {
        const FORMS: [BinaryForm; BinaryOp::ALL.len()] = {
            let (mut forms, mut i) = ([BinaryForm::Pack; _], 0);
            while i < forms.len() {
                (forms[i], i) = (BinaryForm::row(BinaryOp::ALL[i]), i + 1);
            }
            forms
        };
        FORMS[op as usize]
    }

    const fn row(op: BinaryOp) -> Self {
        match op {
            BinaryOp::Add | BinaryOp::Offset => Self::Alu(Alu::Add),
            BinaryOp::Sub => Self::Alu(Alu::Sub),
            BinaryOp::And => Self::Alu(Alu::And),
            BinaryOp::Or => Self::Alu(Alu::Or),
            BinaryOp::Xor => Self::Alu(Alu::Xor),
            BinaryOp::Mul => Self::Multiply,
            BinaryOp::Shl => Self::Shift(Shift::Shl),
            BinaryOp::Shr => Self::Shift(Shift::Shr),
            BinaryOp::Sar => Self::Shift(Shift::Sar),
            BinaryOp::Rotl => Self::Shift(Shift::Rol),
            BinaryOp::UMulHi => Self::Wide(Unary::Mul, Reg::RDX),
            BinaryOp::SMulHi => Self::Wide(Unary::Imul, Reg::RDX),
            BinaryOp::UDiv => Self::Wide(Unary::Div, Reg::RAX),
            BinaryOp::SDiv => Self::Wide(Unary::Idiv, Reg::RAX),
            BinaryOp::URem => Self::Wide(Unary::Div, Reg::RDX),
            BinaryOp::SRem => Self::Wide(Unary::Idiv, Reg::RDX),
            BinaryOp::FAdd => Self::Float(Sse::Add),
            BinaryOp::FSub => Self::Float(Sse::Sub),
            BinaryOp::FMul => Self::Float(Sse::Mul),
            BinaryOp::FDiv => Self::Float(Sse::Div),
            BinaryOp::FMin => Self::Extreme(Sse::Min),
            BinaryOp::FMax => Self::Extreme(Sse::Max),
            BinaryOp::Pack => Self::Pack,
        }
    }
}

/// An instruction that makes a register from one operand, which may be in memory and of another width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvertOp {
    ZeroExtend,
    SignExtend,
    Popcnt,
    Clz,
    Ctz,
    Sqrt,
    Round(Rounding),
    FloatToFloat,
    IntToFloat,
    FloatToInt,
}

impl ConvertOp {
    /// The one that does `op` to a value of type `from`, if any does, and how much of that it reads.
    #[inline]
    pub fn of(op: UnaryOp, from: Type) -> Option<(Self, Size)> {
        let whole = Size::of_bytes(from.size());
        Some(match op {
            UnaryOp::Zext => (Self::ZeroExtend, whole),
            UnaryOp::Sext => (Self::SignExtend, whole),
            UnaryOp::Sext8 => (Self::SignExtend, Size::S8),
            UnaryOp::Sext16 => (Self::SignExtend, Size::S16),
            UnaryOp::Popcnt => (Self::Popcnt, whole),
            UnaryOp::Clz => (Self::Clz, whole),
            UnaryOp::Ctz => (Self::Ctz, whole),
            UnaryOp::Floor => (Self::Round(Rounding::Down), whole),
            UnaryOp::Ceil => (Self::Round(Rounding::Up), whole),
            UnaryOp::FTrunc => (Self::Round(Rounding::TowardZero), whole),
            UnaryOp::Nearest => (Self::Round(Rounding::Nearest), whole),
            UnaryOp::Sqrt => (Self::Sqrt, whole),
            UnaryOp::ToF32 | UnaryOp::ToF64 if from.is_int() => (Self::IntToFloat, whole),
            UnaryOp::ToF32 | UnaryOp::ToF64 => (Self::FloatToFloat, whole),
            UnaryOp::ToI32 | UnaryOp::ToI64 => (Self::FloatToInt, whole),
            _ => return None,
        })
    }
}

impl Alu {
    /// The arithmetic of an atomic operation. An exchange has none.
    pub const fn of_atomic(op: AtomicOp) -> Option<Alu> {
        match op {
            AtomicOp::Add => Some(Alu::Add),
            AtomicOp::And => Some(Alu::And),
            AtomicOp::Or => Some(Alu::Or),
            AtomicOp::Xor => Some(Alu::Xor),
            AtomicOp::Exchange => None,
        }
    }
}

impl Cond {
    /// What the flags show after a `cmp` of two integers between which `cond` holds.
    #[inline]
    pub const fn of(cond: Condition) -> Cond {
        match cond {
            Condition::Eq => Cond::Equal,
            Condition::Ne => Cond::NotEqual,
            Condition::Lt => Cond::Less,
            Condition::Le => Cond::LessEqual,
            Condition::Gt => Cond::Greater,
            Condition::Ge => Cond::GreaterEqual,
            Condition::Ult => Cond::Below,
            Condition::Ule => Cond::BelowEqual,
            Condition::Ugt => Cond::Above,
            Condition::Uge => Cond::AboveEqual,
        }
    }

    /// The same after a `ucomis` of two floats, with those in the order to compare them in. A NaN reads
    /// as "below" and as "equal", so an order is tested as "above", and equality needs parity too.
    pub fn of_floats<T>(cond: Condition, [left, right]: [T; 2]) -> (Cond, [T; 2]) {
        match cond {
            Condition::Lt => (Cond::Above, [right, left]),
            Condition::Le => (Cond::AboveEqual, [right, left]),
            Condition::Gt => (Cond::Above, [left, right]),
            Condition::Ge => (Cond::AboveEqual, [left, right]),
            _ => (Cond::of(cond), [left, right]),
        }
    }
}

impl Encoder<'_> {
    /// `op to, from`, in whichever form has such operands. They are not both in memory.
    #[inline]
    pub fn alu_any(&mut self, op: Alu, size: Size, to: Rm, from: RmImm) {
        match (to, from) {
            (Rm::Reg(to), RmImm::Immediate(0)) if op == Alu::Cmp => self.test(size, to, to),
            (_, RmImm::Immediate(value)) => self.alu_imm(op, size, to, value),
            (Rm::Reg(to), RmImm::Rm(from)) => self.alu(op, size, to, from),
            (Rm::Mem(to), RmImm::Rm(Rm::Reg(from))) => self.alu_to(op, size, to, from),
            _ => unreachable!("an instruction has one memory operand"),
        }
    }

    /// Stores the low `bytes` of a register of either class.
    #[inline]
    pub fn store_any(&mut self, bytes: u32, to: Address, from: Reg) {
        match from.class() {
            RegClass::General => self.store(Size::of_bytes(bytes), to, from),
            RegClass::Float => self.store_sse(bytes, to, from),
        }
    }

    /// Makes `size` of `to` from `read` of `from`.
    pub fn convert(&mut self, op: ConvertOp, (size, to): (Size, Reg), (read, from): (Size, Rm)) {
        match op {
            ConvertOp::ZeroExtend => self.movzx(read, to, from),
            ConvertOp::SignExtend => self.movsx(size, to, read, from),
            ConvertOp::Popcnt => self.popcnt(size, to, from),
            ConvertOp::Clz | ConvertOp::Ctz => {
                self.count_zeros(op == ConvertOp::Clz, size, to, from)
            }
            ConvertOp::Round(mode) => self.round(mode, read, to, from),
            ConvertOp::Sqrt => self.sse(Sse::Sqrt, read, to, from),
            ConvertOp::FloatToFloat => self.sse(Sse::Convert, read, to, from),
            ConvertOp::IntToFloat => self.int_to_float(size, to, read, from),
            ConvertOp::FloatToInt => self.float_to_int(size, to, read, from),
        }
    }

    /// A scan of zero leaves anything in `to`. The `and` keeps the count in its range even if the branch is
    /// mispredicted, since a mask may have been dropped for that range.
    fn count_zeros(&mut self, leading: bool, size: Size, to: Reg, from: Rm) {
        let (found, done, top) = (self.new_label(), self.new_label(), size.bits() as i32 - 1);
        self.bit_scan(leading, size, to, from);
        self.branch(Cond::NotEqual, found);
        self.mov_imm(to, size.bits().into());
        self.jump(done);
        self.bind(found);
        self.alu_imm(Alu::And, Size::S32, to, top);
        if leading {
            // `index ^ top` is `top - index`.
            self.alu_imm(Alu::Xor, Size::S32, to, top);
        }
        self.bind(done);
    }

    /// Applies `op` to `to` and `right`, and sets the overflow flag.
    pub fn overflowing(&mut self, op: OverflowOp, size: Size, to: Reg, right: RmImm) {
        match (op, right) {
            (OverflowOp::Add, _) => self.alu_any(Alu::Add, size, to.into(), right),
            (OverflowOp::Sub, _) => self.alu_any(Alu::Sub, size, to.into(), right),
            (OverflowOp::Mul, RmImm::Immediate(factor)) => self.imul_imm(size, to, to, factor),
            (OverflowOp::Mul, RmImm::Rm(factor)) => self.imul(size, to, factor),
        }
    }

    /// Flips the sign of the float in `reg`, by way of the SSE register `temp`.
    pub fn negate_float(&mut self, float: Size, reg: Reg, temp: Reg) {
        self.all_ones(temp);
        self.shift_lanes(Shift::Shl, float, temp, float.bits() as u8 - 1);
        self.vector(Vector::Xor, reg, temp);
    }

    /// Clears the sign of the float in `reg`.
    pub fn absolute_float(&mut self, float: Size, reg: Reg) {
        self.shift_lanes(Shift::Shl, float, reg, 1);
        self.shift_lanes(Shift::Shr, float, reg, 1);
    }

    /// IEEE 754's minimum or maximum. `minsd` and `maxsd` give their right operand for a NaN and for
    /// two zeros, so a sum passes the NaN on, and the signs of equal operands are combined.
    pub fn extreme(&mut self, op: Sse, float: Size, to: Reg, right: Reg) {
        let [differ, unordered, done] = [(); 3].map(|()| self.new_label());
        self.compare_floats(float, to, right);
        self.branch(Cond::NotEqual, differ);
        self.branch(Cond::Parity, unordered);
        self.vector(if op == Sse::Min { Vector::Or } else { Vector::And }, to, right);
        self.jump(done);
        self.bind(unordered);
        self.sse(Sse::Add, float, to, right);
        self.jump(done);
        self.bind(differ);
        self.sse(op, float, to, right);
        self.bind(done);
    }

    /// Puts two general registers in the lanes of `to`, by way of the SSE register `temp`.
    pub fn pack(&mut self, to: Reg, [low, high]: [Reg; 2], temp: Reg) {
        self.mov_to_sse(Size::S64, to, low);
        self.mov_to_sse(Size::S64, temp, high);
        self.vector(Vector::LowToHigh, to, temp);
    }

    /// Puts the high lane of `from` in the general register `to`, by way of the SSE register `temp`.
    pub fn high_lane(&mut self, to: Reg, from: Reg, temp: Reg) {
        self.vector(Vector::HighToLow, temp, from);
        self.mov_from_sse(Size::S64, to, temp);
    }

    /// Applies `op` to memory atomically.
    pub fn locked_update(&mut self, op: Alu, size: Size, to: Address, operand: RmImm) {
        self.nullary(Nullary::Lock);
        self.alu_any(op, size, to.into(), operand);
    }

    /// As [`Self::locked_update`], leaving the old value in `rax`. No instruction does that, so this is a
    /// loop of compare-and-exchange, which reloads `rax` when it fails.
    pub fn fetch_update(&mut self, op: Alu, size: Size, to: Address, [operand, temp]: [Reg; 2]) {
        self.mov(size, Reg::RAX, to);
        let again = self.position();
        self.mov(size, temp, Reg::RAX);
        self.alu(op, size, temp, operand);
        self.lock_cmpxchg(size, to, temp);
        self.loop_back(Some(Cond::NotEqual), again);
    }

    /// Poisons `position` unless the flags show `inside`. A processor does not predict a `cmov`.
    pub fn mask(&mut self, inside: Cond, size: Size, position: Reg) {
        let poison = Address::new(Reg::CONTEXT, offset_of!(Context, poison) as i32);
        self.cmov(inside.negated(), size, position, poison);
    }

    /// Multiplies or divides `rax` by `right`, into `rdx:rax`. A dividend is extended first.
    pub fn double_width(&mut self, op: Unary, size: Size, right: Rm) {
        match (op, size) {
            (Unary::Div, _) => self.alu(Alu::Xor, Size::S32, Reg::RDX, Reg::RDX),
            (Unary::Idiv, Size::S64) => self.nullary(Nullary::Cqo),
            (Unary::Idiv, _) => self.nullary(Nullary::Cdq),
            _ => {}
        }
        self.unary(op, size, right);
    }

    /// Sets `to` to whether `cond` holds between two floats. For a NaN only `Ne` does.
    pub fn set_float(&mut self, cond: Condition, size: Size, args: [Reg; 2], [to, temp]: [Reg; 2]) {
        let (holds, [left, right]) = Cond::of_floats(cond, args);
        self.compare_floats(size, left, right);
        self.setcc(holds, to);
        if let Cond::Equal | Cond::NotEqual = holds {
            let is_equal = holds == Cond::Equal;
            self.setcc(if is_equal { Cond::NoParity } else { Cond::Parity }, temp);
            self.alu(if is_equal { Alu::And } else { Alu::Or }, Size::S8, to, temp);
        }
        self.movzx(Size::S8, to, to);
    }
}
