//! Rules for comparisons, and for the selects, branches and guards that use them.

use super::{Folded, Folding, Rewriter, UNCHANGED, evaluate};
use crate::analysis::Interval;
use crate::ir::Condition::{self, Eq, Ne};
use crate::ir::UnaryOp::{Sext, Zext};
use crate::ir::{BinaryOp, Node, OverflowOp, Type, Value};
use crate::opt::expand::Bounded;

impl Rewriter<'_, '_> {
    /// The comparison that holds when `value`, if it is one, does not.
    pub(super) fn opposite(&self, value: Value) -> Option<Node> {
        match self.f[value] {
            Node::Compare { cond, args } if !self.f.ty(args[0]).is_float() => {
                Some(Node::Compare { cond: cond.negated(), args })
            }
            _ => None,
        }
    }

    pub(super) fn fold_compare(&mut self, cond: Condition, a: Value, b: Value) -> Folding {
        let ty = self.f.ty(a);
        match (self.f.constant_of(a), self.f.constant_of(b)) {
            _ if ty.is_float() => UNCHANGED,
            _ if a == b => self.is_constant(evaluate::compare(cond, ty, 0, 0).into()),
            (Some(x), Some(y)) => self.is_constant(evaluate::compare(cond, ty, x, y).into()),
            (Some(_), None) => self.becomes_compare(cond.swapped(), b, a),
            (None, Some(c)) => self.fold_compare_with(cond, a, c),
            (None, None) => match (self.f[a], self.f[b]) {
                (
                    Node::Unary { op: op @ (Zext | Sext), arg: x },
                    Node::Unary { op: other, arg: y },
                ) if op == other => {
                    self.becomes_compare(if op == Zext { cond.unsigned() } else { cond }, x, y)
                }
                _ if let (Eq | Ne, Some((x, y))) = (cond, self.without_common_term(a, b)) => {
                    self.becomes_compare(cond, x, y)
                }
                _ => UNCHANGED,
            },
        }
    }

    fn fold_compare_with(&mut self, cond: Condition, a: Value, c: u64) -> Folding {
        let ty = self.f.ty(a);
        if let Some(known) = Interval::of(self.f, a, 0).decide(cond, Interval::exactly(c), ty) {
            return self.is_constant(known.into());
        }
        let narrowed = |r: &mut Self, cond, arg| {
            let c = r.f.constant(Type::I32, c)?;
            r.becomes_compare(cond, arg, c)
        };
        let holds_for = |x: u64| evaluate::compare(cond, ty, x, c);
        match self.f[a] {
            Node::SlotAddr(_) if c == 0 && matches!(cond, Eq | Ne) => {
                self.is_constant((cond == Ne).into())
            }
            Node::Unary { op: Zext, arg } if c <= Type::I32.mask() => {
                narrowed(self, cond.unsigned(), arg)
            }
            Node::Unary { op: Sext, arg } if c == c as i32 as u64 => narrowed(self, cond, arg),
            _ if let (Condition::Ugt, 0)
            | (Condition::Uge, 1)
            | (Condition::Ule, 0)
            | (Condition::Ult, 1) = (cond, c) =>
            {
                let zero = self.f.constant(ty, 0)?;
                self.becomes_compare(if holds_for(0) { Eq } else { Ne }, a, zero)
            }
            Node::Compare { .. } => self.choose(a, holds_for(1), holds_for(0)),
            Node::Select { args: [test, x, y] }
                if let (Some(x), Some(y)) = (self.f.constant_of(x), self.f.constant_of(y)) =>
            {
                self.choose(test, holds_for(x), holds_for(y))
            }
            Node::Binary { op: BinaryOp::Sub | BinaryOp::Xor, args: [x, y] }
                if c == 0 && matches!(cond, Eq | Ne) =>
            {
                self.becomes_compare(cond, x, y)
            }
            _ => UNCHANGED,
        }
    }

    /// Gives the test the form that its operation gets, so that the two can share an instruction.
    /// `ranges` decides those that can be.
    pub(super) fn fold_overflows(&mut self, op: OverflowOp, a: Value, b: Value) -> Folding {
        let ty = self.f.ty(a);
        match (op, self.f.constant_of(a), self.f.constant_of(b)) {
            (OverflowOp::Add | OverflowOp::Mul, Some(_), None) => {
                self.becomes(Node::Overflows { op, args: [b, a] })
            }
            // The least integer is its own negation.
            (OverflowOp::Sub, _, Some(c)) if c != 1 << (ty.bits() - 1) => {
                let args = [a, self.f.constant(ty, c.wrapping_neg())?];
                self.becomes(Node::Overflows { op: OverflowOp::Add, args })
            }
            _ => UNCHANGED,
        }
    }

    /// Makes this `i32` the flag `then` if `test` is not zero, and `otherwise` if it is.
    fn choose(&mut self, test: Value, then: bool, otherwise: bool) -> Folding {
        match self.f[test] {
            _ if then == otherwise => self.is_constant(then.into()),
            Node::Compare { .. } if then => self.equals(test),
            Node::Compare { .. } => {
                self.opposite(test).map_or(UNCHANGED, |node| self.becomes(node))
            }
            _ => {
                let zero = self.f.constant(self.f.ty(test), 0)?;
                self.becomes_compare(if then { Ne } else { Eq }, test, zero)
            }
        }
    }

    pub(super) fn fold_select(&mut self, test: Value, a: Value, b: Value) -> Folding {
        let arm = |value: Value, index: usize| match self.f[value] {
            Node::Select { args } if args[0] == test => args[index],
            _ => value,
        };
        let simpler = [self.plain_test(test), arm(a, 1), arm(b, 2)];
        match (self.f.constant_of(a), self.f.constant_of(b)) {
            _ if a == b => self.equals(a),
            _ if let Some(test) = self.f.constant_of(test) => {
                self.equals(if test != 0 { a } else { b })
            }
            _ if simpler != [test, a, b] => self.becomes(Node::Select { args: simpler }),
            (Some(x @ 0..=1), Some(0..=1)) if self.ty == Type::I32 => {
                self.choose(test, x == 1, x == 0)
            }
            (Some(x @ 0..=1), Some(0..=1)) if self.ty == Type::I64 => {
                let args =
                    [test, self.f.constant(Type::I32, x)?, self.f.constant(Type::I32, 1 - x)?];
                let flag = self.f.insert(Node::Select { args }, Type::I32, self.inst)?;
                self.becomes_unary(Zext, flag)
            }
            _ => UNCHANGED,
        }
    }

    /// A value that is zero exactly when `test` is.
    fn plain_test(&self, test: Value) -> Value {
        self.operand_of(Zext, test).or(self.operand_of(Sext, test)).unwrap_or(test)
    }

    /// Only constants decide a bounds check here. What else bounds a position may yet be removed on
    /// the strength of a branch, and the mask must then still be there.
    pub(super) fn fold_bounds(&mut self) -> Folding {
        let is_decided = |span: &Bounded| {
            self.f.constant_of(span.position).is_some()
                && self.f.is_always_inside(span.position, span.width, span.size)
        };
        let decided = Bounded::of(self.f, self.inst).filter(is_decided);
        decided.map_or(UNCHANGED, |span| self.equals(span.position))
    }

    /// `node` is a guard or a branch.
    pub(super) fn fold_test(&mut self, node: Node) -> Folding {
        let test = self.f.operands(self.inst)[0];
        let plain = self.plain_test(test);
        if plain != test {
            self.f.operands_mut(self.inst)[0] = plain;
            return self.concludes(Folded::Changed);
        }
        match (node, self.f.constant_of(test)) {
            (Node::Guard { .. }, Some(1..)) => self.concludes(Folded::Nothing),
            _ => UNCHANGED,
        }
    }
}
