//! Rules for masks, shifts and rotates.

use super::{Folded, Folding, Rewriter, UNCHANGED, evaluate};
use crate::analysis::Interval;
use crate::ir::BinaryOp::{self, *};
use crate::ir::UnaryOp::{Bswap, Not, Sext, Sext8, Sext16, Trunc, Zext};
use crate::ir::{Node, Type, Value};

const LOW_HALF: u64 = u32::MAX as u64;

impl Rewriter<'_, '_> {
    pub(super) fn fold_logic_with(&mut self, op: BinaryOp, a: Value, c: u64) -> Folding {
        let all = self.ty.mask();
        match (op, self.with_constant(a)) {
            (Or | Xor, _) if c == 0 => self.equals(a),
            (And, _) if c == 0 => self.is_constant(0),
            (Or, _) if c == all => self.is_constant(all),
            (Xor, _) if c == all => self.becomes_unary(Not, a),
            (And, _) if Interval::of(self.f, a, 0).possible_bits() & !c == 0 => self.equals(a),
            (_, Some((inner, x, d))) if inner == op => {
                let both = evaluate::binary(op, self.ty, c, d).expect("logic is always defined");
                self.becomes_imm(op, x, both)
            }
            (And, Some((Shl, _, count)))
                if (all << (count % u64::from(self.ty.bits()))) & all & !c == 0 =>
            {
                self.equals(a)
            }
            (Xor, _)
                if c == 1
                    && let Some(opposite) = self.opposite(a) =>
            {
                self.becomes(opposite)
            }
            (_, _)
                if let Some(narrow) = self.operand_of(Zext, a)
                    && (op == And || c <= LOW_HALF) =>
            {
                let narrow = self.binary_imm(op, narrow, c)?;
                self.becomes_unary(Zext, narrow)
            }
            (And, _) if c == LOW_HALF => {
                let low = self.unary(Trunc, a)?;
                self.becomes_unary(Zext, low)
            }
            _ => UNCHANGED,
        }
    }

    pub(super) fn fold_logic(&mut self, op: BinaryOp, a: Value, b: Value) -> Folding {
        if a == b {
            return if op == Xor { self.is_constant(0) } else { self.equals(a) };
        }
        if let (Some(x), Some(y)) = (self.operand_of(Zext, a), self.operand_of(Zext, b)) {
            let narrow = self.binary(op, x, y)?;
            return self.becomes_unary(Zext, narrow);
        }
        match if op == And { Folded::Unchanged } else { self.fold_rotate(a, b)? } {
            Folded::Unchanged if op == Or => self.fold_wide_load(),
            outcome => Ok(outcome),
        }
    }

    /// `a` and `b` are joined by an operation that adds disjoint bits.
    pub(super) fn fold_rotate(&mut self, a: Value, b: Value) -> Folding {
        let width = u64::from(self.ty.bits());
        for (left, right) in [(a, b), (b, a)] {
            if let Some((Shl, x, up)) = self.with_constant(left)
                && let Some((Shr, y, down)) = self.with_constant(right)
                && x == y
                && up.checked_add(down) == Some(width)
                && up % width != 0
            {
                return self.becomes_imm(Rotl, x, up);
            }
        }
        UNCHANGED
    }

    pub(super) fn fold_shift(&mut self, op: BinaryOp, a: Value, count: Value) -> Folding {
        match self.same_in_low_bits(count, self.ty.bits().ilog2()) {
            Some(count) if self.f.ty(count) == self.ty => self.becomes_binary(op, a, count),
            _ => UNCHANGED,
        }
    }

    pub(super) fn fold_shift_by(&mut self, op: BinaryOp, a: Value, count: u64) -> Folding {
        let (width, all) = (u64::from(self.ty.bits()), self.ty.mask());
        if count >= width {
            return self.becomes_imm(op, a, count % width);
        }
        match (op, self.with_constant(a)) {
            _ if count == 0 => self.equals(a),
            (_, Some((inner, x, first))) if inner == op => match (op, first % width + count) {
                (Shl | Shr, total) if total >= width => self.is_constant(0),
                (Sar, total) => self.becomes_imm(op, x, total.min(width - 1)),
                (_, total) => self.becomes_imm(op, x, total),
            },
            // Up and down again is how a machine without extensions writes them.
            (Shr, Some((Shl, x, up))) if up == count => self.becomes_imm(And, x, all >> count),
            (Sar, Some((Shl, x, up))) if up == count && width - count == 8 => {
                self.becomes_unary(Sext8, x)
            }
            (Sar, Some((Shl, x, up))) if up == count && width - count == 16 => {
                self.becomes_unary(Sext16, x)
            }
            (Shr | Sar, Some((Shl, x, 32))) if self.ty == Type::I64 => {
                let low = self.unary(Trunc, x)?;
                let extend = if op == Shr { Zext } else { Sext };
                if count >= 32 {
                    let shifted = self.binary_imm(op, low, count - 32)?;
                    return self.becomes_unary(extend, shifted);
                }
                let extended = self.unary(extend, low)?;
                self.becomes_imm(Shl, extended, 32 - count)
            }
            // The top byte of a swapped value is the low byte of the value.
            (Shr, _)
                if count == width - 8
                    && let Some(x) = self.operand_of(Bswap, a) =>
            {
                self.becomes_imm(And, x, 0xff)
            }
            (Shr, Some((And, x, mask))) if mask >> count == all >> count => {
                self.becomes_imm(Shr, x, count)
            }
            (Shr, Some((And, x, mask)))
                if self.ty == Type::I64 && mask <= LOW_HALF && count < 32 =>
            {
                let low = self.unary(Trunc, x)?;
                let masked = self.binary_imm(And, low, mask)?;
                let shifted = self.binary_imm(Shr, masked, count)?;
                self.becomes_unary(Zext, shifted)
            }
            (Shr | Sar, _) if let Node::Unary { op: Zext, arg } = self.f[a] => {
                if count >= 32 {
                    return self.is_constant(0);
                }
                let shifted = self.binary_imm(Shr, arg, count)?;
                self.becomes_unary(Zext, shifted)
            }
            (Shl, _)
                if let Some(x) = self.same_in_low_bits(a, (width - count) as u32)
                    && self.f.ty(x) == self.ty =>
            {
                self.becomes_imm(Shl, x, count)
            }
            _ => UNCHANGED,
        }
    }
}
