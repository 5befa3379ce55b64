//! Generating loops, reducible and not.

use stillpoint_codegen::ir::{BinaryOp, Condition, Type, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::control::{Join, MAX_DEPTH};
use super::{FAR, I32, Kind, WORDS, WORDS_AT, numbers, one_of};

/// How often one statement may run in one call, and the most trips of a loop with no statements.
const MAX_TRIPS: u32 = 40;
const LONG: i64 = 128;

impl Body<'_, '_> {
    fn may_repeat(&self, trips: u32) -> bool {
        self.depth < MAX_DEPTH && self.trips * trips <= MAX_TRIPS
    }

    fn repeated(&mut self, trips: u32, most: u32) -> Fallible {
        self.trips *= trips;
        self.statements(most)?;
        self.trips /= trips;
        Ok(())
    }

    /// A loop over `start`, `start + step` and so on, which takes `trips` steps to reach `end`.
    fn stepping_loop(
        &mut self,
        kind: Kind,
        [start, end]: [Value; 2],
        step: i64,
        more: Condition,
        is_long: bool,
    ) -> Fallible {
        let mut carried = self.kinds(if is_long { 1 } else { 4 });
        carried.splice(..0, self.one_in(3).then_some(kind).filter(|kind| !kind.is_derived()));
        let kinds = [vec![kind], carried].concat();
        let (head, exit) = (self.join(kinds)?, self.any_join(2)?);
        let mut arguments = self.pick_all(&head.kinds[1..])?;
        if let Some(second) = arguments
            .first_mut()
            .filter(|_| head.kinds[1] == kind && !kind.is_derived() && self.one_in(2))
        {
            *second = self.b.constant(kind.ty(), self.rng.u64(..3))?;
        }
        self.b.jump(head.block, &[&[start], &arguments[..]].concat())?;
        let outside = self.scope.len();
        self.enter(&head, outside);
        let (counter, in_head) = (self.b.params(head.block)[0], self.scope.len());
        // A cursor is one only before the end, so nothing after the loop may use it.
        let is_cursor = kind.is_derived();
        let tests_first = !is_cursor && self.one_in(2);
        if tests_first {
            let (inside, cond) = (self.join(Vec::new())?, self.b.compare(more, counter, end)?);
            self.fork(cond, &[&inside, &exit])?;
            self.enter(&inside, in_head);
        }
        if !is_cursor && !is_long && self.one_in(3) {
            let slack = self.one_of(&[0, 0, 0, 1, 1, -1]) * step;
            let limit = self.b.binary_imm(BinaryOp::Add, end, slack)?;
            let cond = self.b.compare(more, counter, limit)?;
            self.guard_that(cond)?;
        }
        if head.kinds.get(1) == Some(&kind) && !is_cursor {
            self.test_second_counter(self.b.params(head.block)[1])?;
        }
        if is_long {
            self.affine_work([counter, end], step)
        } else {
            self.repeated(WORDS as u32, 5)
        }?;
        if self.one_in(4) {
            let rest = self.join(Vec::new())?;
            let cond = if is_long { self.seldom(false) } else { self.condition() }?;
            let kept = self.fork(cond, &[&exit, &rest])?;
            self.enter(&rest, kept);
        }
        self.consume_some(outside, if is_long { 1 } else { 2 })?;
        arguments = self.pick_all(&head.kinds[1..])?;
        let leaving = self.pick_all(&exit.kinds)?;
        let next = self.b.binary_imm(
            if is_cursor { BinaryOp::Offset } else { BinaryOp::Add },
            counter,
            step,
        )?;
        if !is_long && self.one_in(4) {
            self.collect()?;
        }
        // A second counter keeps pace with the first.
        if head.kinds.get(1) == Some(&kind) && !is_cursor && self.one_in(2) {
            let (second, pace) = (self.b.params(head.block)[1], self.one_of(&[1, 2, 8, -1]));
            arguments[0] = self.b.binary_imm(BinaryOp::Add, second, step * pace)?;
        }
        arguments.insert(0, next);
        if tests_first {
            self.b.jump(head.block, &arguments)?;
        } else if self.one_in(2) {
            let cond = self.b.compare(more, next, end)?;
            self.b.branch(cond, (head.block, &arguments), (exit.block, &leaving))?;
        } else {
            let cond = self.b.compare(more.negated().swapped(), end, next)?;
            self.b.branch(cond, (exit.block, &leaving), (head.block, &arguments))?;
        }
        self.enter(&exit, in_head);
        Ok(())
    }

    /// A comparison that a bound on `counter`, if it is too tight, would decide wrongly.
    fn test_second_counter(&mut self, counter: Value) -> Fallible {
        let bound = self.one_of(&[2, 4, 8, 24, 100]);
        let is_below = self.b.compare_imm(Condition::Ult, counter, bound)?;
        self.absorb(I32, is_below)
    }

    pub fn counted_loop(&mut self) -> Fallible {
        if self.may_repeat(WORDS as u32) { self.count_up_to(WORDS.into()) } else { Ok(()) }
    }

    /// A loop that is long and small enough to be unrolled, and to lose its checks.
    pub fn long_loop(&mut self) -> Fallible {
        if self.trips > WORDS as u32 {
            return Ok(());
        }
        self.cost += self.trips * LONG as u32;
        self.count_up_to(LONG)
    }

    /// A loop of up to `most` trips, a power of two, whose counter may cross the edge of its range.
    fn count_up_to(&mut self, most: i64) -> Fallible {
        use Condition::*;
        let (kind, step) = (self.int_kind(), self.one_of(&[1, 1, 1, -1, 2, 8, -3]));
        let (ty, trips, is_tame) = (kind.ty(), self.rng.i64(1..=most), self.one_in(2));
        let first = match is_tame {
            true if step > 0 => self.one_of(&[0, 0, 1, 100]),
            true => 1000,
            false => {
                (numbers::bits(self.rng, ty) as i64).wrapping_sub(step * self.rng.i64(0..=trips))
            }
        };
        let mut start = self.b.constant(ty, first as u64)?;
        if self.one_in(3) {
            let x = self.pick(kind)?;
            let shift = self.b.binary_imm(BinaryOp::And, x, 3)?;
            start = self.b.binary(BinaryOp::Add, start, shift)?;
        }
        let mut distance = self.b.constant(ty, (step * trips) as u64)?;
        if self.one_in(2) {
            let x = self.pick(kind)?;
            let extra = self.b.binary_imm(BinaryOp::And, x, most - 1)?;
            let trips = self.b.binary_imm(BinaryOp::Add, extra, 1)?;
            distance = self.b.binary_imm(BinaryOp::Mul, trips, step)?;
        }
        // The counter meets this exactly, so the first three conditions stop it there at the latest.
        let mut end = self.b.binary(BinaryOp::Add, start, distance)?;
        let orders = if step > 0 { [Ne, Lt, Ult, Le, Ule] } else { [Ne, Gt, Ugt, Ge, Uge] };
        let more = one_of(self.rng, &orders[..if is_tame { 5 } else { 3 }]);
        if is_tame && more != Ne {
            let short = self.rng.i64(0..step.abs()) + i64::from(orders[3..].contains(&more));
            end = self.b.binary_imm(BinaryOp::Sub, end, short * step.signum())?;
        }
        self.stepping_loop(kind, [start, end], step, more, most == LONG)
    }

    /// A loop over an object's words, whose cursor ends outside the object.
    pub fn walk(&mut self) -> Fallible {
        if !self.me.has_refs || !self.may_repeat(WORDS as u32) {
            return Ok(());
        }
        let (object, bias) = (self.pick(Kind::Object)?, self.one_of(&[0, -WORDS_AT, FAR]));
        let [start, end] = [0, 8 * WORDS]
            .map(|at| self.b.binary_imm(BinaryOp::Offset, object, (WORDS_AT + bias + at).into()));
        self.stepping_loop(Kind::Cursor(bias), [start?, end?], 8, Condition::Ne, false)
    }

    /// Blocks that branch to each other at random, so often irreducibly, until their fuel is spent.
    pub fn tangle(&mut self) -> Fallible {
        if !self.may_repeat(3) {
            return Ok(());
        }
        let (fuel, exit) = (self.b.variable(Type::I32)?, self.any_join(2)?);
        let knots: Vec<Join> =
            (0..self.rng.u8(2..5)).map(|_| self.any_join(3)).collect::<Fallible<_>>()?;
        let (full, cond) = (self.b.i32(self.rng.i32(1..7))?, self.condition()?);
        self.b.set(fuel, full)?;
        let outside = self.fork(cond, &[&knots[0], &knots[1]])?;
        for knot in &knots {
            self.enter(knot, outside);
            self.repeated(3, 2)?;
            self.consume_some(outside, 1)?;
            let left = self.b.get(fuel)?;
            let left = self.b.binary_imm(BinaryOp::Sub, left, 1)?;
            self.b.set(fuel, left)?;
            let onward = self.join(Vec::new())?;
            let kept = self.fork(left, &[&onward, &exit])?;
            self.enter(&onward, kept);
            let (cond, targets) =
                (self.condition()?, [0; 2].map(|_| &knots[self.rng.usize(..knots.len())]));
            self.fork(cond, &targets)?;
        }
        self.enter(&exit, outside);
        Ok(())
    }
}
