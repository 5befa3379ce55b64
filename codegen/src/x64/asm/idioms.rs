//! The short sequences that stand for one operation of the IR, on either tier.

use core::mem::offset_of;

use super::{Address, Alu, Assembler, Cond, Nullary, Precision, Rm, Size, Unary};
use crate::context::Context;
use crate::ir::Condition;
use crate::x64::Reg;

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
}

impl Precision {
    /// The float that is as wide as `size`.
    #[inline]
    pub const fn of(size: Size) -> Precision {
        if matches!(size, Size::S64) { Precision::Double } else { Precision::Single }
    }
}

impl Assembler<'_> {
    /// Poisons `position` unless the flags show `inside`. A processor does not predict a `cmov`.
    pub fn mask(&mut self, inside: Cond, position: Reg) {
        let poison = Address::new(Reg::CONTEXT, offset_of!(Context, poison) as i32);
        self.cmov(inside.negated(), Size::S64, position, poison);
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
    pub fn set_float_condition(
        &mut self,
        cond: Condition,
        precision: Precision,
        [left, right]: [Reg; 2],
        [to, temp]: [Reg; 2],
    ) {
        // A NaN reads as "below", so an order is always tested as "above".
        let swaps = matches!(cond, Condition::Lt | Condition::Le);
        let (left, right) = if swaps { (right, left) } else { (left, right) };
        self.compare_floats(precision, left, right);
        let (holds, parity) = match cond {
            Condition::Eq => (Cond::Equal, Some((Alu::And, Cond::NoParity))),
            Condition::Ne => (Cond::NotEqual, Some((Alu::Or, Cond::Parity))),
            Condition::Lt | Condition::Gt => (Cond::Above, None),
            _ => (Cond::AboveEqual, None),
        };
        self.setcc(holds, to);
        if let Some((join, parity)) = parity {
            self.setcc(parity, temp);
            self.alu(join, Size::S8, to, temp);
        }
        self.movzx(Size::S8, to, to);
    }
}
