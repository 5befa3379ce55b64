//! Rules for sums, products and offsets.

use super::{Folding, Rewriter, UNCHANGED};
use crate::ir::BinaryOp::{self, *};
use crate::ir::{UnaryOp, Value};

impl Rewriter<'_, '_> {
    pub(super) fn fold_arithmetic_with(&mut self, op: BinaryOp, a: Value, c: u64) -> Folding {
        match (op, self.with_constant(a)) {
            (Add | Offset, _) if c == 0 => self.equals(a),
            (Mul | UDiv | SDiv, _) if c == 1 => self.equals(a),
            (Mul | UMulHi | SMulHi, _) if c == 0 => self.is_constant(0),
            (Sub, _) => self.becomes_imm(Add, a, c.wrapping_neg()),
            (Add, Some((Add, x, inner))) | (Offset, Some((Offset, x, inner))) => {
                self.becomes_imm(op, x, inner.wrapping_add(c))
            }
            (Mul, _) if c == self.ty.mask() => self.becomes_unary(UnaryOp::Neg, a),
            (Mul, Some((Mul, x, inner))) => self.becomes_imm(Mul, x, inner.wrapping_mul(c)),
            (Mul, _) if c.is_power_of_two() => self.becomes_imm(Shl, a, c.ilog2().into()),
            (UDiv, _) if c.is_power_of_two() => self.becomes_imm(Shr, a, c.ilog2().into()),
            (URem, _) if c.is_power_of_two() => self.becomes_imm(And, a, c - 1),
            _ => UNCHANGED,
        }
    }

    pub(super) fn fold_arithmetic(&mut self, op: BinaryOp, a: Value, b: Value) -> Folding {
        match op {
            Add => {
                for (x, y) in [(a, b), (b, a)] {
                    if let Some(negated) = self.operand_of(UnaryOp::Neg, y) {
                        return self.becomes_binary(Sub, x, negated);
                    }
                    if let Some([from, taken]) = self.operands_of(Sub, x)
                        && taken == y
                    {
                        return self.equals(from);
                    }
                }
                self.fold_rotate(a, b)
            }
            Sub if a == b => self.is_constant(0),
            Sub if self.f.constant_of(a) == Some(0) => self.becomes_unary(UnaryOp::Neg, b),
            Sub => {
                if let Some([x, y]) = self.operands_of(Add, a)
                    && (x == b || y == b)
                {
                    return self.equals(if x == b { y } else { x });
                }
                if let Some((x, y)) = self.without_common_term(a, b) {
                    return self.becomes_binary(Sub, x, y);
                }
                // A front end without a remainder, or one that expands it, writes `x - x / y * y`.
                if let Some([p, q]) = self.operands_of(Mul, b)
                    && self.f.constant_of(q).is_none()
                    && let Some(divisor) = [(p, q), (q, p)].into_iter().find_map(|(quotient, y)| {
                        (self.operands_of(UDiv, quotient)? == [a, y]).then_some(y)
                    })
                {
                    return self.becomes_binary(URem, a, divisor);
                }
                UNCHANGED
            }
            _ => UNCHANGED,
        }
    }

    /// What is left of two sums without a term that both have.
    pub(super) fn without_common_term(&self, a: Value, b: Value) -> Option<(Value, Value)> {
        let ([p, q], [r, s]) = (self.operands_of(Add, a)?, self.operands_of(Add, b)?);
        let pairings = [(p, r, q, s), (p, s, q, r), (q, r, p, s), (q, s, p, r)];
        pairings.into_iter().find_map(|(x, y, left, right)| (x == y).then_some((left, right)))
    }
}
