//! Generating the loops that get a window, are cut into strips, or have their dispatch copied.

use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Shl, Shr};
use stillpoint_codegen::ir::Condition::{self, *};
use stillpoint_codegen::ir::{Access, Type, Value};
use stillpoint_mem::Fallible;

use super::body::Body;
use super::{I64, Kind, numbers};
use crate::ir::world::{GLOBAL_WORDS, offsets};

impl Body<'_, '_> {
    /// Runs `work` with a counter from `start`, for as long as `more` holds between its next value and `end`.
    fn simple_loop(
        &mut self,
        [start, end]: [Value; 2],
        (step, more): (i64, Condition),
        work: impl FnOnce(&mut Self, Value) -> Fallible,
    ) -> Fallible {
        let (head, exit, kept) = (self.b.block()?, self.b.block()?, self.scope.len());
        let counter = self.b.param(head, self.b.ty(start))?;
        self.b.jump(head, &[start])?;
        self.b.switch_to(head);
        work(self, counter)?;
        let next = self.b.binary_imm(Add, counter, step)?;
        let cond = self.b.compare(more, next, end)?;
        self.b.branch(cond, (head, &[next]), (exit, &[]))?;
        self.b.switch_to(exit);
        self.scope.truncate(kept);
        if self.one_in(2) {
            self.halving_loop()?;
        }
        self.absorb(Kind::Number(self.b.ty(next)), next)
    }

    /// A small loop with no counter. Nothing comes before it, so the loop before may leave straight into it.
    fn halving_loop(&mut self) -> Fallible {
        let (head, exit, start) = (self.b.block()?, self.b.block()?, self.b.i64(1000)?);
        let whole = self.b.param(head, Type::I64)?;
        self.b.jump(head, &[start])?;
        self.b.switch_to(head);
        let half = self.b.binary_imm(Shr, whole, 1)?;
        let cond = self.b.compare_imm(Ugt, half, 5)?;
        self.b.branch(cond, (head, &[half]), (exit, &[]))?;
        self.b.switch_to(exit);
        self.absorb(I64, half)
    }

    /// Masked accesses in a loop, behind a test of the size that just covers them, or falls just short.
    pub fn windowed_loop(&mut self) -> Fallible {
        let length = self.one_of(&[64, 72, 100, 8 * GLOBAL_WORDS as i64]);
        let slack = self.one_of(&[0, 0, 0, 1, -1]);
        let size = self.hide((length + slack).min(8 * GLOBAL_WORDS as i64))?;
        let distance = self.hide(offsets::WORDS.into())?;
        let base = self.b.binary(Add, self.b.context(), distance)?;
        let is_long = self.b.compare_imm(Uge, size, length)?;
        let result = self.only_if(is_long, size, |body| {
            let trips = body.rng.i64(1..=6);
            let ends = [body.b.i64(0)?, body.b.i64(trips)?];
            body.simple_loop(ends, (1, Ne), |body, counter| {
                (0..body.rng.u8(1..4))
                    .try_for_each(|_| body.windowed_access([base, size], length, (counter, trips)))
            })?;
            body.sum()
        })?;
        self.absorb(I64, result)
    }

    /// One of 8 bytes, whose position counts bytes or words, and mostly goes up to the end of `length`.
    fn windowed_access(
        &mut self,
        [base, size]: [Value; 2],
        length: i64,
        (counter, trips): (Value, i64),
    ) -> Fallible {
        let (index, last) = match self.rng.u8(..4) {
            0 => (self.b.i64(0)?, 0),
            1 => (self.sum().and_then(|sum| self.b.binary_imm(And, sum, 3))?, 3),
            _ => (counter, trips - 1),
        };
        let (unit, width) = self.one_of(&[(0, 8), (0, 8), (3, 1)]);
        let shift = if unit == 0 { self.rng.i64(0..=3) } else { 0 };
        let room = (length >> unit) - i64::from(width) - (last << shift);
        let offset = self.one_of(&[0, room, room, room / 2]) + i64::from(self.one_in(30));
        let scaled = self.b.binary_imm(Shl, index, shift)?;
        let span =
            (self.b.binary_imm(Add, scaled, offset)?, width, self.b.binary_imm(Shr, size, unit)?);
        let (kind, site, details) = self.fault()?;
        let position = self.b.bounds(span, kind, site, &details)?;
        let position = self.b.binary_imm(Shl, position, unit)?;
        let address = self.b.binary(Add, base, position)?;
        if self.one_in(3) {
            let value = self.sum()?;
            self.b.store(Access::BITS_64, address, 0, value)?;
        }
        let loaded = self.b.load(Type::I64, Access::BITS_64, address, 0)?;
        self.absorb(I64, loaded)
    }

    /// A loop around a switch, each of whose cases does a little and goes round.
    pub fn interpreter(&mut self) -> Fallible {
        if self.trips > 4 {
            return Ok(());
        }
        self.cost += 8 * self.trips;
        let ends = [self.b.i64(0)?, self.hide(8)?];
        self.simple_loop(ends, (1, Ne), |body, _| {
            let (sum, end) = (body.sum()?, body.any_join(1)?);
            let operation = body.b.binary_imm(And, sum, 7)?;
            let handlers: Vec<_> =
                (0..7).map(|_| body.join(Vec::new())).collect::<Fallible<_>>()?;
            let kept = body.fork(operation, &handlers.iter().collect::<Vec<_>>())?;
            for handler in &handlers {
                body.enter(handler, kept);
                let value = body.compute(I64)?;
                body.absorb(I64, value)?;
                body.jump(&end)?;
            }
            body.enter(&end, kept);
            Ok(())
        })
    }

    /// A counted loop of unknown length, with another inside that it seldom enters. The counter may start
    /// past its limit, and may cross an edge of its range.
    pub fn loop_with_a_rare_loop(&mut self) -> Fallible {
        if self.trips > 4 {
            return Ok(());
        }
        let (kind, step) = (self.int_kind(), self.one_of(&[1, 1, -1, 2, 3, -4, -7]));
        let trips = self.one_of(&[0, 1, 2, 40, 300, 700]);
        self.cost += self.trips * (1 + trips as u32 / 4);
        let orders = if step > 0 { [Ne, Lt, Ult, Le, Ule] } else { [Ne, Gt, Ugt, Ge, Uge] };
        let more = self.one_of(&orders);
        let (first, distance) = match more {
            Ne => (numbers::bits(self.rng, kind.ty()) as i64, step * trips.max(1)),
            Lt | Le | Gt | Ge => (-step * trips / 2, step * trips + self.rng.i64(-9..=9)),
            _ => ((1 << 31) - step * trips / 2, step * trips + self.rng.i64(-9..=9)),
        };
        let mut ends = [self.hide(first)?, self.hide(first.wrapping_add(distance))?];
        if kind != I64 {
            ends = [self.in_other_width(ends[0])?, self.in_other_width(ends[1])?];
        }
        let inner = [self.b.i64(0)?, self.hide(2)?];
        self.simple_loop(ends, (step, more), |body, counter| {
            let (sum, is_rare) = (body.sum()?, body.seldom(false)?);
            let mixed = body.only_if(is_rare, sum, |body| {
                body.simple_loop(inner, (1, Ult), |_, _| Ok(()))?;
                body.b.binary_imm(Mul, sum, 5)
            })?;
            body.absorb(I64, mixed)?;
            body.absorb(kind, counter)
        })
    }
}
