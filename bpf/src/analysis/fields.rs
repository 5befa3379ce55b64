//! Bounds the numbers that fields hold, so that a count which is kept in a struct can index an array beside it.
//!
//! ```text
//! if (s->count < 8)                   ; every store to `count` is of 1 to 8, and it starts as 0
//!     s->items[s->count++] = p;
//! for (i = 0; i < s->count; i++)      ; so this stays in `items`, and the other fields keep their layouts
//!     use(s->items[i]);
//! ```
//!
//! A *field* is the bytes that some load reads: one place in an abstract object, or the same place in each
//! element of an array. It needs the solver to replay every store once a field is new, and a load whenever its
//! object changes. It then guarantees that the bound covers all that the field ever holds, since an object starts
//! as zeros and each store that overlaps the field either is covered or takes the bound away.

use stillpoint_mem::{Arena, Fallible, Id, Memory, Table, Vec};

use super::cells::{CellSpan, Cells};
use super::graph::{NodeId, SsaGraph, SsaOp, Terminator};
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{AluOp, Size, Width};

/// The most fields of one object, which bounds the work of an access.
const FIELDS: usize = 32;
/// How often stores may raise a bound before all that is left of it is that an `int` is not negative.
const RAISES: u8 = 4;

#[derive(Clone, Copy)]
struct Field {
    /// The offsets that it starts at.
    at: Range,
    size: Size,
    /// From 0 up, or else full.
    bits: Range,
    raises: u8,
    /// The position of the object's field before it, plus one.
    previous: u32,
}

pub struct Fields<'a> {
    all: Vec<'a, Field>,
    /// For each object, the position of its last field plus one. It is empty until there is any field.
    last: Vec<'a, u32>,
    /// Whether one has yet to see the stores that came before it.
    pub has_new: bool,
}

impl<'a> Fields<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Fields { all: Vec::new(memory), last: Vec::new(memory), has_new: false }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn first_of(&self, object: ObjectId) -> Option<usize> {
        self.last.get(object.index())?.index().checked_sub(1)
    }

    fn next(&self, position: usize) -> Option<usize> {
        self.all[position].previous.index().checked_sub(1)
    }
}

/// For each load, the largest constant that a branch compares its value with. A count most likely goes up to that,
/// so its bound starts there. Coming up one by one would take too long, and `count != 8` stops no larger one.
pub fn thresholds<'s>(
    arena: &'s Arena<'s>,
    graph: &SsaGraph<'_>,
) -> Fallible<Table<'s, NodeId, u16>> {
    let mut thresholds = arena.table(graph.nodes.len(), 0)?;
    for block in graph.blocks.values() {
        let Terminator::Branch(test, _) = block.terminator else { continue };
        for [value, other] in [test.operands, [test.operands[1], test.operands[0]]] {
            // `++head == 8` most likely keeps it below 8, and `count - 2 < 8` at up to 8. Too small a guess can grow.
            let sum = graph.as_sum(value);
            let limit = graph.constant(other).map(|it| it.wrapping_sub(sum.constant.max(0)));
            if let (SsaOp::Load { .. }, Some(Ok(limit))) =
                (graph.op(sum.base), limit.map(u16::try_from))
            {
                thresholds[sum.base] = limit.max(thresholds[sum.base]);
            }
        }
    }
    Ok(thresholds)
}

impl Field {
    /// What it may hold after a store of `value`, in `width` bytes at any of `at`.
    fn stored(&self, at: Range, width: u32, value: Range) -> Range {
        let (size, width) = (i64::from(self.size.bytes()), i64::from(width));
        // How far into the stored bytes it starts, if the two overlap.
        let skipped = self.at.add(at.negate()).clamp(1 - size, width - 1);
        // Zeros in any of its bytes can only make it smaller.
        if skipped.is_empty() || value.within(0, 0) {
            return Range::ZERO;
        }
        match skipped.as_constant().filter(|it| (0..=width - size).contains(it)) {
            Some(bytes) => value
                .alu(AluOp::Rsh, Width::W64, Range::constant(8 * bytes))
                .extend(self.size, false),
            None => Range::FULL,
        }
    }
}

impl Cells<'_> {
    /// Covers the bytes that a load reads, as an unsigned number.
    #[inline(never)]
    pub fn field_bits(&mut self, load: CellSpan, size: Size, threshold: u16) -> Fallible<Range> {
        let mut bits = Range::EMPTY;
        for position in 0..load.owners.len() {
            let target = self.sets.at(load.owners, position);
            let at = self.locate(load, target).0;
            if at.is_empty() {
                continue;
            }
            let Some(field) = self.field(target.object, at, size)? else { return Ok(Range::FULL) };
            let (field, threshold) = (&mut self.fields.all[field], i64::from(threshold));
            let is_raised = (field.bits.hi..self.objects.all[target.object].max_size)
                .contains(&(threshold - 1));
            if is_raised {
                field.bits = Range::new(0, threshold);
            }
            bits = bits.join(field.bits);
            if is_raised {
                self.mark_changed(target.object);
            }
        }
        Ok(bits)
    }

    /// The position of the field that a load at any of `at` reads, unless those bytes cannot have a bound.
    fn field(&mut self, id: ObjectId, mut at: Range, size: Size) -> Fallible<Option<usize>> {
        let object = &self.objects.all[id];
        if object.is_lent() || object.exposed || (1..=size.bytes().into()).contains(&at.stride) {
            return Ok(None);
        }
        if at.stride != 0 {
            at = Range::stepping(at.lo % at.stride as i64, object.max_size - 1, at.stride);
        }
        let (fields, mut count) = (&self.fields, 0);
        for position in core::iter::successors(fields.first_of(id), |&it| fields.next(it)) {
            (self.sets.work, count) = (self.sets.work + 1, count + 1);
            if (fields.all[position].at, fields.all[position].size) == (at, size) {
                return Ok(Some(position));
            }
        }
        let segments = &self.objects.segments[self.objects.segments_at(id, at, size.bytes())];
        self.sets.work += segments.len();
        let is_zero_or_number =
            segments.iter().all(|it| it.reach(at, size.bytes()) & (it.preset | it.pointers) == 0);
        if count == FIELDS || !is_zero_or_number {
            return Ok(None);
        }
        let Fields { all, last, has_new } = &mut self.fields;
        last.resize(self.objects.all.len(), 0)?;
        all.push(Field { at, size, bits: Range::ZERO, raises: 0, previous: last[id.index()] })?;
        (last[id.index()], *has_new, self.any_changed) = (all.len() as u32, true, true);
        Ok(Some(all.len() - 1))
    }

    /// Makes the fields of `object` cover a store of `value`, in `width` bytes at any of `at`.
    pub(super) fn raise_fields(&mut self, object: ObjectId, at: Range, width: u32, value: Range) {
        const INT: Range = Range::new(0, i32::MAX as i64);
        let mut next = self.fields.first_of(object);
        while let Some(position) = next {
            next = self.fields.next(position);
            self.sets.work += 1;
            let field = &mut self.fields.all[position];
            let stored = field.stored(at, width, value);
            if stored.within(field.bits.lo, field.bits.hi) {
                continue;
            }
            field.bits = match stored.within(INT.lo, INT.hi) {
                true if field.raises < RAISES => Range::new(0, stored.hi),
                true => INT,
                false => Range::FULL,
            };
            field.raises += 1;
            self.mark_changed(object);
        }
    }
}
