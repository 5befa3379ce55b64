//! Generating what a front end makes of bounds checks and of switches.

use std::ops::Range;

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Sub};
use stillpoint_codegen::ir::Condition::{self, *};
use stillpoint_codegen::ir::{Type, UnaryOp, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::control::Join;
use super::{I64, Kind};
use crate::choices::far;

impl Body<'_, '_> {
    /// Guards on one index at constant distances against one size, with effects between them.
    pub fn check_run(&mut self) -> Fallible {
        let (x, y) = (self.pick(I64)?, self.pick(I64)?);
        let (index, room) = (self.b.binary_imm(And, x, 15)?, self.b.binary_imm(And, y, 15)?);
        let lead = self.one_of(&[0, 0, 0, 0, 2, -1]);
        let (index, least) =
            (self.b.binary_imm(Add, index, lead)?, self.one_of(&[0, 16, 24, 24, 30, 30]));
        let size = if self.one_in(4) {
            self.b.i64(least + 4)?
        } else {
            self.b.binary_imm(Add, room, least)?
        };
        // A huge constant is hidden in the index, and comes off again or is in the size as well.
        let bias = if self.is_far() { far(self.rng) } else { 0 };
        let index = if bias == 0 {
            index
        } else {
            self.hide(bias).and_then(|hidden| self.b.binary(Add, index, hidden))?
        };
        let (taken, size) = match self.one_in(2) {
            true => (bias, size),
            false => (0, self.take(size, bias.wrapping_neg())?),
        };
        let is_indexed = !self.one_in(4);
        for _ in 0..self.rng.u8(2..6) {
            let distance = self.rng.i64(-lead.max(0)..8);
            let at = if is_indexed {
                self.b.binary_imm(Add, index, distance.wrapping_sub(taken))?
            } else {
                self.b.i64(2 * distance.abs())?
            };
            let limit = self.less_or_zero(size)?;
            let cond = if self.one_in(4) {
                self.b.compare(Ugt, limit, at)
            } else {
                self.b.compare(Ult, at, limit)
            }?;
            self.scope.push((I64, at));
            self.guard_that(cond)?;
            if self.one_in(2) {
                self.store_global(at)?;
            }
        }
        Ok(())
    }

    /// The limit for an access of several bytes: `size` less its width, or zero.
    fn less_or_zero(&mut self, size: Value) -> Fallible<Value> {
        let short = self.one_of(&[0, 0, 1, 3, 7]);
        if short == 0 {
            return Ok(size);
        }
        let (is_short, zero) = (self.b.compare_imm(Ult, size, short)?, self.b.i64(0)?);
        let rest = self.b.binary_imm(Sub, size, short)?;
        self.b.select(is_short, zero, rest)
    }

    /// The small body of a long loop: values that are affine in `counter`, and guards on them that
    /// hold until about `end`.
    pub fn affine_work(&mut self, [counter, end]: [Value; 2], step: i64) -> Fallible {
        for _ in 0..self.rng.u8(1..3) {
            let (factor, offset) =
                (self.one_of(&[1, 1, 2, 8, 3, -1]), self.one_of(&[0, 0, 7, 5000, -1]));
            let beyond = self.b.binary_imm(Add, end, step * self.rng.i64(-3..12))?;
            let resize = (self.one_in(2), self.one_in(2));
            let [at, limit] = [counter, beyond].map(|x| self.affine(x, (factor, offset), resize));
            let (mut at, limit) = (at?, limit?);
            if self.one_in(2) {
                // A position that falls is greatest at the start.
                let size = match factor * step > 0 {
                    true => limit,
                    false => self.b.binary_imm(Add, limit, self.rng.i64(0..4) << 12)?,
                };
                at = self.check_affine(at, size)?;
            } else if !self.one_in(4) {
                let orders =
                    if factor * step > 0 { [Ult, Ule, Ult, Lt] } else { [Ugt, Uge, Ugt, Gt] };
                let cond = self.one_of(&orders);
                let cond = self.b.compare(cond, at, limit)?;
                self.scope.push((Kind::Number(self.b.ty(at)), at));
                if self.one_in(2) { self.guard_that(cond) } else { self.exit_unless(cond) }?;
            }
            if self.one_in(2) {
                self.store_global(at)
            } else {
                self.absorb(Kind::Number(self.b.ty(at)), at)
            }?;
        }
        Ok(())
    }

    /// `x * factor + offset`, whose width may change before and after.
    fn affine(
        &mut self,
        x: Value,
        (factor, offset): (i64, i64),
        resize: (bool, bool),
    ) -> Fallible<Value> {
        let x = if resize.0 { self.in_other_width(x)? } else { x };
        let scaled = if factor == 8 {
            self.b.binary_imm(Shl, x, 3)
        } else {
            self.b.binary_imm(Mul, x, factor)
        }?;
        let sum = self.b.binary_imm(Add, scaled, offset)?;
        if resize.1 { self.in_other_width(sum) } else { Ok(sum) }
    }

    pub fn in_other_width(&mut self, x: Value) -> Fallible<Value> {
        self.b.unary(if self.b.ty(x) == Type::I64 { UnaryOp::Trunc } else { UnaryOp::Zext }, x)
    }

    /// A binary search among dense constants.
    pub fn compare_tree(&mut self) -> Fallible {
        let (kind, end) = (self.int_kind(), self.any_join(1)?);
        let least = self.one_of(&[0, 0, 3, 100, -5, i32::MAX as i64 - 6]);
        let x = self.pick(kind)?;
        let near = self.b.binary_imm(And, x, 15)?;
        let x = if self.one_in(6) { x } else { self.b.binary_imm(Add, near, least - 2)? };
        let arms: Vec<Join> = (0..4).map(|_| self.join(vec![I64])).collect::<Fallible<_>>()?;
        let (kept, orders) = (self.scope.len(), self.one_of(&[[Lt, Gt], [Ult, Ugt], [Lt, Ugt]]));
        let mut pending = vec![(self.b.current_block(), least..least + self.rng.i64(5..12))];
        while let Some((block, cases)) = pending.pop() {
            self.b.switch_to(block);
            let middle = self.rng.i64(cases.clone());
            let (cond, sides): (Condition, _) = match self.rng.u8(..3) {
                0 if middle > cases.start => (orders[0], [cases.start..middle, middle..cases.end]),
                1 if middle + 1 < cases.end => {
                    (orders[1], [middle + 1..cases.end, cases.start..middle + 1])
                }
                _ if self.one_in(2) => peel(Eq, cases.clone()),
                _ => peel(Ne, cases.clone()),
            };
            let cond = self.b.compare_imm(
                cond,
                x,
                if matches!(cond, Eq | Ne) { cases.start } else { middle },
            )?;
            let mut edges = Vec::new();
            for side in sides {
                if side.start == cases.end && !self.one_in(12) {
                    edges.push((arms[0].block, vec![self.b.i64(0)?]));
                } else if side.is_empty() {
                    let which = self.one_of(&[0, 0, 1, side.start]);
                    edges.push((arms[self.rng.usize(..4)].block, vec![self.b.i64(which)?]));
                } else {
                    edges.push((self.b.block()?, Vec::new()));
                    pending.push((edges[edges.len() - 1].0, side));
                }
            }
            self.b.branch(cond, (edges[0].0, &edges[0].1), (edges[1].0, &edges[1].1))?;
        }
        for (arm, number) in arms.iter().zip(0..) {
            self.enter(arm, kept);
            let which = self.b.binary_imm(Add, self.b.params(arm.block)[0], number << 8)?;
            self.absorb(I64, which)?;
            self.jump(&end)?;
        }
        self.enter(&end, kept);
        Ok(())
    }
}

/// A test for the first of `cases`, and the cases that are left on each of its sides.
fn peel(cond: Condition, cases: Range<i64>) -> (Condition, [Range<i64>; 2]) {
    let (none, rest) = (cases.start..cases.start, cases.start + 1..cases.end);
    (cond, if cond == Eq { [none, rest] } else { [rest, none] })
}
