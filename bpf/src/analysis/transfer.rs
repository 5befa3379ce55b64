//! The rules by which owners travel through arithmetic, applied to facts.
//!
//! These are the transfer functions. Each needs facts that cover its operands, and guarantees one that
//! covers the result which `model::value` prescribes. A refinement covers only the runs that pass it.

use stillpoint_mem::Fallible;

use super::cells::Cells;
use super::fact::{Fact, PointsTo};
use super::range::Range;
use crate::model::{AluOp, Condition, NULL_PAGE, Width};

/// Offsets that cannot take any virtual address into the null page.
pub const NEVER_NULL: (i64, i64) = (0, 1 << 60);

/// Whether `op` with any of `number` changes only the bits of an address below `align`, so that it
/// can be done on the offset alone.
pub fn stays_below(op: AluOp, number: Range, align: u32) -> bool {
    let align = i64::from(align);
    if op == AluOp::And { number.within(-align, -1) } else { number.within(0, align - 1) }
}

pub fn keeps_owner(op: AluOp) -> bool {
    matches!(op, AluOp::Mov | AluOp::Add | AluOp::Sub | AluOp::And | AluOp::Or | AluOp::Xor)
}

impl Cells<'_> {
    #[inline]
    pub fn alu(&mut self, op: AluOp, width: Width, left: &Fact, right: &Fact) -> Fallible<Fact> {
        if (left.owners.is_empty() && right.owners.is_empty()) || !keeps_owner(op) {
            return Ok(Fact::number(left.bits().alu(op, width, right.bits())));
        }
        self.pointer_alu(op, width, *left, *right)
    }

    #[inline(never)]
    fn pointer_alu(&mut self, op: AluOp, width: Width, left: Fact, right: Fact) -> Fallible<Fact> {
        if op == AluOp::Sub {
            return self.subtract(width, left, right);
        }
        let mut owners = self.moved(op, width, left.owners, right.number)?;
        let from_right = self.moved(op, width, right.owners, left.number)?;
        owners = self.sets.join(owners, from_right)?;
        if !left.owners.is_empty() && !right.owners.is_empty() {
            let either = self.sets.join(left.owners, right.owners)?;
            owners = self.sets.anywhere(either)?;
        }
        Ok(Fact { number: left.number.alu(op, width, right.number), owners })
    }

    /// The owners after an operation with a number.
    fn moved(
        &mut self,
        op: AluOp,
        width: Width,
        owners: PointsTo,
        number: Range,
    ) -> Fallible<PointsTo> {
        if number.is_empty() || owners.is_empty() {
            return Ok(PointsTo::EMPTY);
        }
        let objects = &self.objects.all;
        self.sets.map(owners, |target| {
            let linear = matches!(op, AluOp::Add | AluOp::Sub);
            let exact = linear || stays_below(op, number, objects[target.object].align);
            if exact && width == Width::W64 {
                target.offset.alu(op, width, number)
            } else {
                Range::FULL
            }
        })
    }

    fn subtract(&mut self, width: Width, left: Fact, right: Fact) -> Fallible<Fact> {
        let mut result = Fact {
            number: left.number.alu(AluOp::Sub, width, right.bits()),
            owners: self.moved(AluOp::Sub, width, left.owners, right.number)?,
        };
        if left.owners.is_empty() || right.owners.is_empty() {
            return Ok(result);
        }
        let sole = match *self.sets.get(right.owners) {
            [only] => Some(only).filter(|only| self.objects.is_singleton(only.object)),
            _ => None,
        };
        let same = |object| sole.filter(|sole| sole.object == object);
        for target in self.sets.get(left.owners) {
            let difference = match same(target.object) {
                Some(sole) => target.offset.alu(AluOp::Sub, width, sole.offset),
                None => Range::FULL,
            };
            result.number = result.number.join(difference);
        }
        let kept = self.sets.map(left.owners, |target| match same(target.object) {
            Some(_) => Range::EMPTY,
            None => Range::FULL,
        })?;
        result.owners = self.sets.join(result.owners, kept)?;
        Ok(result)
    }

    pub fn compared(
        &mut self,
        (condition, holds, width): (Condition, bool, Width),
        value: Fact,
        other: Range,
    ) -> Fallible<Fact> {
        let equal = condition == if holds { Condition::Eq } else { Condition::Ne };
        let mut owners = value.owners;
        if equal && width == Width::W64 && other.within(0, NULL_PAGE as i64 - 1) {
            owners = self.sets.map(owners, |target| {
                let excluded = target.offset.within(NEVER_NULL.0, NEVER_NULL.1);
                if excluded { Range::EMPTY } else { target.offset }
            })?;
        }
        Ok(Fact { number: value.number.assume(condition, holds, width, other), owners })
    }

    /// The members of `index` that reach into one of `owners`, scaled and added to it with `offset`.
    pub fn indexed(&self, index: Range, scale: u16, owners: PointsTo, offset: i32) -> Range {
        let scale = i64::from(scale);
        if index.lo.checked_mul(scale).and(index.hi.checked_mul(scale)).is_none() {
            return index;
        }
        let terms = self.sets.get(owners).iter().fold(Range::EMPTY, |terms, to| {
            let bytes = Range::new(0, self.objects.all[to.object].max_size - 1);
            terms.join(bytes.add(to.offset.plus(offset.into()).negate()))
        });
        let least = terms.lo.div_euclid(scale) + i64::from(terms.lo.rem_euclid(scale) != 0);
        index.clamp(least, terms.hi.div_euclid(scale))
    }

    /// The targets of a pointer that has been accessed at `offset`.
    pub fn accessed(&mut self, owners: PointsTo, offset: i16) -> Fallible<PointsTo> {
        let (objects, start) = (&self.objects.all, -i64::from(offset));
        self.sets.map(owners, |to| to.offset.clamp(start, start + objects[to.object].max_size - 1))
    }
}
