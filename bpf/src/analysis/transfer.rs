//! The rules by which owners travel through arithmetic, applied to facts.
//!
//! These are the transfer functions. Each needs facts that cover its operands, and guarantees one that
//! covers the result which `model::value` prescribes. A refinement covers only the runs that pass it.

use stillpoint_mem::{Fallible, IdRange};

use super::cells::Cells;
use super::fact::{Fact, Pointee, PointsTo};
use super::objects::MAX_ALLOCATION;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{AluOp, Condition, NULL_PAGE, Size, Width};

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

/// `value`, where its bits are known to be among `number`, at least if it has no owner.
fn with_number(value: Fact, number: Range) -> Fact {
    // A piece whose bits cannot pass is never computed, whatever owner it would have.
    if value.is_piece && number.is_empty() { Fact::NEVER } else { Fact { number, ..value } }
}

/// See [`SsaOp::Related`](super::SsaOp::Related).
pub fn related(value: Fact, other: Range, by: i32, width: Width) -> Fact {
    // The low bits decide only a number that has no others.
    if !value.number.fits(width.into(), false) {
        return value;
    }
    let implied = other.alu(AluOp::Add, width, Range::constant(by.into()));
    with_number(value, value.number.clamp(implied.lo, implied.hi))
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
        let result = match op {
            AluOp::Sub => self.subtract(width, left, right)?,
            _ => self.combine(op, width, left, right)?,
        };
        let bits = left.bits().alu(op, width, right.bits());
        // Any value is a piece if `number` is made to cover its bits. These are those that lose nothing by it.
        let is_piece = (left.knows_bits() && right.knows_bits())
            || (bits.fits(Size::B4, false) && (op == AluOp::And || !result.number.is_empty()))
            || (op == AluOp::Sub && !right.knows_bits() && result.number == Range::FULL);
        if !is_piece || result.owners.is_empty() {
            return Ok(result);
        }
        Ok(Fact { number: bits, owners: self.sets.anywhere(result.owners)?, is_piece })
    }

    /// An operation whose result has the nearer owner, if both operands have one.
    fn combine(&mut self, op: AluOp, width: Width, left: Fact, right: Fact) -> Fallible<Fact> {
        let mut owners = self.moved(op, width, left.owners, right.number)?;
        let from_right = self.moved(op, width, right.owners, left.number)?;
        owners = self.sets.join(owners, from_right)?;
        let number = left.number.alu(op, width, right.number);
        if left.owners.is_empty() || right.owners.is_empty() {
            return Ok(Fact { number, ..Fact::pointer(owners) });
        }
        let index = if left.is_piece { left } else { right };
        if (op, width) != (AluOp::Add, Width::W64) || !index.is_piece {
            let either = self.sets.join(left.owners, right.owners)?;
            owners = self.sets.anywhere(either)?;
        } else if !self.outweighs_piece(&left, &right) {
            // The pointer's own offsets are known, as the piece's bits are. But a frame may be cut, which
            // changes what is nearer to it, unless it can be reached anywhere.
            let objects = &self.objects;
            owners = self.sets.map(owners, |to| {
                if objects.function_of_frame(to.object).is_some() { Range::FULL } else { to.offset }
            })?;
            owners = self.sets.join(owners, index.owners)?;
        }
        Ok(Fact { number, ..Fact::pointer(owners) })
    }

    /// Whether these are a pointer and a piece, in either order, whose sum is sure to be inside the pointer's
    /// owner. No other can then be nearer.
    pub fn outweighs_piece(&self, left: &Fact, right: &Fact) -> bool {
        let (pointer, index) = if left.is_piece { (right, left) } else { (left, right) };
        let is_inside = |target: &Pointee| {
            let object = &self.objects.all[target.object];
            // The size of any other site still changes.
            let is_fixed = object.max_size < MAX_ALLOCATION && object.size.lo == object.max_size;
            is_fixed && target.offset.add(index.number).within(0, object.max_size - 1)
        };
        index.is_piece
            && !pointer.is_piece
            && pointer.number.is_empty()
            && self.sets.get(pointer.owners).iter().all(is_inside)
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
        let owners = self.moved(AluOp::Sub, width, left.owners, right.number)?;
        let number = left.number.alu(AluOp::Sub, width, right.bits());
        let mut result = Fact { number, ..Fact::pointer(owners) };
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
                None if self.may_own(right.owners, target.object) => Range::FULL,
                None => Range::EMPTY,
            };
            result.number = result.number.join(difference);
        }
        // The offsets after taking a piece away are there already, since its `number` covers its bits.
        if right.is_piece {
            return Ok(result);
        }
        let kept = self.sets.map(left.owners, |target| match same(target.object) {
            Some(_) => Range::EMPTY,
            None => Range::FULL,
        })?;
        result.owners = self.sets.join(result.owners, kept)?;
        Ok(result)
    }

    /// See [`SsaOp::LowHalf`](super::SsaOp::LowHalf).
    pub fn low_half(&mut self, value: Fact, old: Fact) -> Fallible<Fact> {
        let kept = if value.number.is_empty() { PointsTo::EMPTY } else { old.owners };
        let owners = self.sets.join(value.owners, kept)?;
        let (number, owners) = (value.bits().extend(Size::B4, false), self.sets.anywhere(owners)?);
        Ok(Fact { number, owners, is_piece: !owners.is_empty() })
    }

    /// Whether an object of `object` may be among `owners`. It must not matter whether that is exposed
    /// yet, since the solver does not come back to arithmetic when it becomes so.
    fn may_own(&self, owners: PointsTo, object: ObjectId) -> bool {
        let (targets, any) = (self.sets.get(owners), self.objects.any_exposed());
        let has = |it| targets.binary_search_by_key(&it, |target| target.object).is_ok();
        // The targets are sorted, so if one is among these then the first that is not below them is.
        let has_one_of = |ids: IdRange<ObjectId>| {
            let first = targets.partition_point(|target| target.object < ids.at(0));
            targets.get(first).is_some_and(|target| ids.contains(target.object))
        };
        object == any || has(any) || has_one_of(self.objects.aliases(object))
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
        Ok(with_number(
            Fact { owners, ..value },
            value.number.assume(condition, holds, width, other),
        ))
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
