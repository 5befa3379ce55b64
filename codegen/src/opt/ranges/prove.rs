//! Proves that one value is at most another, where intervals alone cannot.
//!
//! The goal is `scale * x + offset <= target`, in exact arithmetic. Each step puts in the place of `x`
//! something at least as large, from its definition or from a known bound, until the target itself
//! turns up or the intervals decide. The search has a small fixed budget.

use stillpoint_mem::Id;

use super::{Bound, Ranges};
use crate::ir::BinaryOp::{Add, And, Mul, Or, Shl, Shr, UDiv, URem};
use crate::ir::UnaryOp::{Trunc, Zext};
use crate::ir::{Function, Node, Value};

/// How many goals one proof may try.
const STEPS: usize = 20;
/// How many of them may wait at once.
const PENDING: usize = 6;
/// How many of a value's bounds are tried.
const BOUNDS: usize = 2;
/// How many additions and conversions are looked through to a value's root.
const ROOT_DEPTH: usize = 4;
/// Scales and offsets stay below this, so that no product overflows.
const SMALL: i128 = 1 << 31;

#[derive(Clone, Copy)]
struct Goal {
    x: Value,
    scale: u32,
    offset: i64,
}

impl Goal {
    /// The goal that is enough if `x <= (factor * y + amount) / divisor`.
    fn with(self, y: Value, factor: u64, amount: i128, divisor: u64) -> Option<Goal> {
        // `x` is not negative, so neither is the sum, and rounding up only asks for more.
        let share = i128::from(u64::from(self.scale).div_ceil(divisor));
        let (scale, offset) =
            (share * i128::from(factor), share * amount + i128::from(self.offset));
        (scale < SMALL).then_some(Goal {
            x: y,
            scale: scale as u32,
            offset: offset.try_into().ok()?,
        })
    }
}

impl Ranges<'_> {
    /// One step toward the root of `value`: an operand, and what to add to get `value` with no wrapping.
    fn step(&self, f: &Function<'_>, value: Value) -> Option<(Value, i128)> {
        match f[value] {
            Node::Unary { op: Zext, arg } => Some((arg, 0)),
            Node::Unary { op: Trunc, arg } if self.of(f, arg).hi >> 32 == 0 => Some((arg, 0)),
            Node::Binary { op: Add, args: [x, amount] } => {
                let (amount, range) = (i128::from(f.signed_constant_of(amount)?), self.of(f, x));
                let (lo, hi) = (i128::from(range.lo) + amount, i128::from(range.hi) + amount);
                (lo >= 0 && hi <= f.ty(x).mask().into()).then_some((x, amount))
            }
            _ => None,
        }
    }

    /// `value` as a root plus a constant, in exact arithmetic.
    pub(super) fn exactly(&self, f: &Function<'_>, value: Value) -> (Value, i128) {
        let further =
            |&(at, sum): &(Value, i128)| self.step(f, at).map(|(x, amount)| (x, sum + amount));
        core::iter::successors(Some((value, 0)), further)
            .take(ROOT_DEPTH)
            .last()
            .unwrap_or((value, 0))
    }

    /// Whether `less + gap <= greater`, unsigned and with no wrapping.
    pub(super) fn proves(&self, f: &Function<'_>, less: Value, greater: Value, gap: i32) -> bool {
        self.reaches(f, Goal { x: less, scale: 1, offset: gap.into() }, greater)
    }

    /// Whether `less + gap <= greater >> shift`, which is so if `(less + gap) << shift <= greater`.
    pub(super) fn proves_scaled(
        &self,
        f: &Function<'_>,
        (less, gap): (Value, u8),
        (greater, shift): (Value, u64),
    ) -> bool {
        self.reaches(
            f,
            Goal { x: less, scale: 1 << shift, offset: i64::from(gap) << shift },
            greater,
        )
    }

    fn reaches(&self, f: &Function<'_>, goal: Goal, greater: Value) -> bool {
        // `greater` is `target + lead`.
        let (target, lead) = self.exactly(f, greater);
        let least =
            i128::from(self.of(f, greater).lo).max(i128::from(self.of(f, target).lo) + lead);

        let mut pending = heapless::Vec::<Goal, PENDING>::new();
        let mut next = Some(goal);
        for _ in 0..STEPS {
            let Some(goal) = next.or_else(|| pending.pop()) else { break };
            let (scale, offset) = (i128::from(goal.scale), i128::from(goal.offset));
            if scale * i128::from(self.of(f, goal.x).hi) + offset <= least
                || (scale == 1
                    && ((goal.x == target && offset <= lead) || (goal.x == greater && offset <= 0)))
            {
                return true;
            }
            let newest = self.known.get(goal.x.index()).and_then(|known| known.bound.get());
            let bounds =
                core::iter::successors(newest, |&bound| self.bounds[bound as usize].older.get());
            for Bound { limit, scale, offset, .. } in
                bounds.take(BOUNDS).map(|bound| self.bounds[bound as usize])
            {
                // A goal that finds no room is only a proof not found.
                let _ =
                    goal.with(limit, scale.into(), offset.into(), 1).map(|goal| pending.push(goal));
            }
            next = self.by_definition(f, goal);
        }
        false
    }

    /// The goal that follows from how `goal.x` is computed. A result that wraps is only smaller.
    fn by_definition(&self, f: &Function<'_>, goal: Goal) -> Option<Goal> {
        if let Some((x, amount)) = self.step(f, goal.x) {
            return goal.with(x, 1, amount, 1);
        }
        let (op, [a, b]) = match f[goal.x] {
            Node::Unary { op: Trunc, arg } => return goal.with(arg, 1, 0, 1),
            Node::Binary { op, args } => (op, args),
            _ => return None,
        };
        let (x, y) = (self.of(f, a), self.of(f, b));
        let count = y.constant().map(|count| count % u64::from(f.ty(a).bits()));
        match (op, count) {
            (Add | Or, _) if x.hi < y.hi => goal.with(b, 1, x.hi.into(), 1),
            (Add | Or, _) => goal.with(a, 1, y.hi.into(), 1),
            (Mul, _) => goal.with(a, y.hi, 0, 1),
            (Shl, Some(count)) => goal.with(a, 1 << count, 0, 1),
            (Shr, Some(count)) => goal.with(a, 1, 0, 1 << count),
            (UDiv, _) => goal.with(a, 1, 0, y.lo.max(1)),
            (URem, _) => goal.with(b, 1, -1, 1),
            (And, None) => goal.with(b, 1, 0, 1),
            (And | Shr, _) => goal.with(a, 1, 0, 1),
            _ => None,
        }
    }
}
