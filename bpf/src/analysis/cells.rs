//! What memory may hold: the effect of each kind of access on the cells that it can reach.
//!
//! It needs the solver to replay a load whenever `changed` names one of its objects. It then guarantees
//! that a load covers every store that can reach its cells, the host's and the initial contents included.
//!
//! The contents are the same at every place and in every call of an instance. They only grow.

use stillpoint_mem::{Fallible, Id, Memory, Vec, ones};

use super::IS_THOROUGH;
use super::fact::{Fact, Pointee, PointsTo, PointsToSets};
use super::fields::Fields;
use super::objects::{MAX_ALLOCATION, MAX_LOAN, Objects};
use super::range::Range;
use super::segment::{CELLS, Segment};
use crate::abi::ObjectId;
use crate::model::{Bytecode, ContextLayout, DESCRIBED_BYTES, PacketPointer, Size, Static};

/// Where an access goes: `width` bytes at a pointer plus any of `offset`.
#[derive(Clone, Copy)]
pub struct CellSpan {
    pub owners: PointsTo,
    pub offset: Range,
    pub width: u32,
    /// Whether it handles bits even where it covers a whole word.
    pub needs_bits: bool,
    /// Whether it is known to be in the frame of the running activation.
    pub local: bool,
}

impl CellSpan {
    pub fn new(pointer: Fact, offset: Range, width: u32) -> CellSpan {
        CellSpan { owners: pointer.owners, offset, width, needs_bits: false, local: false }
    }

    /// Every byte at or above a pointer, which may itself be far below its owner.
    pub fn onward(pointer: Fact) -> CellSpan {
        CellSpan::new(pointer, Range::new(0, MAX_LOAN), 1)
    }

    /// Every byte from a pointer up to `len` further.
    pub fn bytes(pointer: Fact, len: Range) -> CellSpan {
        let most = if len.lo < 0 { MAX_ALLOCATION } else { len.hi.min(MAX_ALLOCATION) };
        CellSpan::new(pointer, if most > 0 { Range::new(0, most - 1) } else { Range::EMPTY }, 1)
    }
}

pub struct Cells<'a> {
    pub objects: Objects<'a>,
    contexts: &'a [ContextLayout],
    pub sets: PointsToSets<'a>,
    contents: Vec<'a, PointsTo>,
    pub fields: Fields<'a>,
    /// For each object, whether what a load from it gives has grown since this was cleared.
    pub changed: Vec<'a, bool>,
    pub any_changed: bool,
}

/// A pointer that steps through memory would grow by one offset for each round of the solver.
fn widen_when_long(joined: Range, old: Range) -> Range {
    let steps = joined.hi.abs_diff(joined.lo) / joined.stride.max(1);
    if steps >= 4 { joined.widen(old, Range::EMPTY) } else { joined }
}

impl<'a> Cells<'a> {
    pub fn new(
        objects: Objects<'a>,
        contexts: &'a [ContextLayout],
        sets: PointsToSets<'a>,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        Ok(Cells {
            changed: Vec::filled(objects.all.len(), false, memory)?,
            objects,
            contexts,
            sets,
            contents: Vec::new(memory),
            fields: Fields::new(memory),
            any_changed: false,
        })
    }

    /// Records the initial contents of the sections, as far as the budget goes.
    #[inline(never)]
    pub fn initialise(&mut self, code: &Bytecode<'_>) -> Fallible {
        for (id, data) in code.data.iter() {
            let object = self.objects.of_static(Static::Data(id));
            for index in self.objects.segment_ids(object) {
                let segment = &mut self.objects.segments[index];
                let start = segment.start;
                for (word, bytes) in data.contents.words(start..start + segment.words) {
                    if let Some(&most @ 1..) = bytes.iter().max() {
                        segment.nonzero |= 1 << segment.cell(word - start);
                        segment.max_byte = segment.max_byte.max(most);
                    }
                }
                (segment.needs_bits, segment.preset) = (segment.nonzero, segment.nonzero);
            }
            for pointer in &data.pointers {
                if self.sets.is_over_budget() {
                    break;
                }
                let to = self.objects.of_static(pointer.to);
                let value = Fact::pointer(self.sets.single(to, Range::constant(pointer.offset))?);
                let start = Fact::pointer(self.sets.single(object, Range::ZERO)?);
                self.write(
                    CellSpan::new(start, Range::constant(pointer.at.into()), 8),
                    value,
                    true,
                )?;
            }
        }
        Ok(())
    }

    pub fn contents(&self, segment: &Segment, cell: usize) -> PointsTo {
        segment.contents.map_or(PointsTo::EMPTY, |start| self.contents[start.index() + cell])
    }

    /// The offsets in a target at which an access can succeed, and whether it is of whole words.
    pub(super) fn locate(&self, footprint: CellSpan, target: Pointee) -> (Range, bool) {
        let at = self.objects.all[target.object]
            .inside(target.offset.add(footprint.offset), footprint.width);
        (at, footprint.width == 8 && at.is_aligned(8))
    }

    pub fn load(&mut self, footprint: CellSpan, size: Size, signed: bool) -> Fallible<Fact> {
        let (mut result, any) = (Fact::NEVER, Range::of_size(size, signed));
        // A context's pointer fields are whole pointers, however narrow they are.
        let mut is_piece = size != Size::B8;
        // The owners of words that are not loaded as they were stored, whose offsets are lost.
        let mut blurred = PointsTo::EMPTY;
        for position in 0..footprint.owners.len() {
            let target = self.sets.at(footprint.owners, position);
            let (at, whole) = self.locate(footprint, target);
            let object = &self.objects.all[target.object];
            if at.is_empty() {
                continue;
            } else if target.object == ObjectId::CONTEXT {
                let field = self.context_field(at, size, signed)?;
                is_piece &= field.owners.is_empty();
                result = self.sets.join_facts(result, field)?;
            } else if object.is_lent() {
                result.number = any;
            } else if self.holds_anything(target.object) {
                self.sets.work += 1;
                (result.number, result.owners) =
                    (any, self.sets.join(result.owners, self.any_exposed())?);
                continue;
            }
            for index in self.objects.segments_at(target.object, at, footprint.width) {
                let segment = &mut self.objects.segments[index];
                let cells = segment.reach(at, footprint.width);
                segment.accessed |= cells;
                segment.needs_bits |= if whole && !footprint.needs_bits { 0 } else { cells };
                let segment = &self.objects.segments[index];
                result.number = result.number.join(match size {
                    Size::B1 => segment.bytes(cells).extend(size, signed),
                    _ if whole && segment.nonzero & cells == 0 => Range::ZERO,
                    _ => any,
                });
                self.sets.work += 1;
                let (held, intact) =
                    (cells & segment.pointers, if whole { !segment.partial } else { 0 });
                if held != 0 {
                    result.owners = self.join_contents(result.owners, index, held & intact)?;
                    blurred = self.join_contents(blurred, index, held & !intact)?;
                }
            }
        }
        if !blurred.is_empty() {
            blurred = self.sets.anywhere(blurred)?;
            result.owners = self.sets.join(result.owners, blurred)?;
        }
        Ok(Fact { is_piece: is_piece && !result.owners.is_empty(), ..result })
    }

    /// The union of `owners` with what some cells of a segment hold.
    fn join_contents(
        &mut self,
        mut owners: PointsTo,
        segment: usize,
        cells: u64,
    ) -> Fallible<PointsTo> {
        let (segment, mut last) = (&self.objects.segments[segment], PointsTo::EMPTY);
        for cell in ones(cells) {
            // The cells that one store has reached share their set.
            let held = self.contents(segment, cell);
            if core::mem::replace(&mut last, held) != held {
                owners = self.sets.join(owners, held)?;
            }
        }
        Ok(owners)
    }

    /// Whether the cells of `id` have stopped counting. A read-only section keeps its contents.
    pub fn holds_anything(&self, id: ObjectId) -> bool {
        let object = &self.objects.all[id];
        let is_constant = object.may_be_read_only && id != self.objects.any_exposed();
        object.exposed && !object.is_lent() && !is_constant
    }

    /// What a load from a context gives, at any of the offsets `at`.
    fn context_field(&mut self, at: Range, size: Size, signed: bool) -> Fallible<Fact> {
        let (mut offset, mut is_number) = (Range::EMPTY, false);
        for context in
            self.contexts.iter().filter(|it| ObjectId::of_context(it) == ObjectId::CONTEXT)
        {
            let Some(start) = at.as_constant() else {
                let described = at.lo..=at.hi.min(DESCRIBED_BYTES as i64);
                let reaches_pointer =
                    described.into_iter().any(|it| context.units.is_pointer(it as u64));
                (offset, is_number) = (if reaches_pointer { Range::FULL } else { offset }, true);
                continue;
            };
            offset = offset.join(match context.pointer_at(start, size, signed) {
                Some(PacketPointer::End) => self.objects.all[ObjectId::PACKET].size,
                Some(PacketPointer::Data) if context.has_metadata() => Range::FULL,
                Some(_) => Range::ZERO,
                None if context.units.is_pointer(start as u64) => Range::FULL,
                None => Range::EMPTY,
            });
            is_number |= !context.units.is_pointer(start as u64);
        }
        let number = if is_number { Range::of_size(size, signed) } else { Range::EMPTY };
        if offset.is_empty() {
            return Ok(Fact::number(number));
        }
        Ok(Fact { number, ..Fact::pointer(self.sets.single(ObjectId::PACKET, offset)?) })
    }

    pub fn store(&mut self, footprint: CellSpan, value: Fact) -> Fallible {
        if !value.owners.is_empty() {
            self.expose_if_scattered(footprint)?;
        }
        self.write(footprint, value, false)
    }

    fn write(&mut self, footprint: CellSpan, value: Fact, initial: bool) -> Fallible {
        let nonzero = !value.number.within(0, 0);
        let stored =
            if footprint.width == 1 { value.bits().extend(Size::B1, false) } else { value.bits() };
        let max_byte =
            if stored.within(0, u8::MAX.into()) { stored.hi.max(0) as u8 } else { u8::MAX };
        let interior = self.sets.get(value.owners).iter().any(|to| to.offset != Range::ZERO);
        for position in 0..footprint.owners.len() {
            let target = self.sets.at(footprint.owners, position);
            let (at, whole) = self.locate(footprint, target);
            if self.holds_anything(target.object) && !at.is_empty() {
                self.sets.work += 1;
                self.expose(value.owners)?;
                continue;
            } else if self.objects.all[target.object].may_be_read_only && !initial {
                self.sets.work += 1;
                continue;
            } else if IS_THOROUGH && !self.fields.is_empty() {
                self.raise_fields(target.object, at, footprint.width, value.bits());
            }
            for index in self.objects.segments_at(target.object, at, footprint.width) {
                let segment = &mut self.objects.segments[index];
                let cells = segment.reach(at, footprint.width);
                let when = |condition: bool| if condition { cells } else { 0 };
                let before = (segment.nonzero, segment.partial, segment.any_byte, segment.max_byte);
                segment.accessed |= cells;
                segment.allow_bytes(cells, max_byte);
                segment.nonzero |= when(nonzero || !whole);
                segment.partial |= when(!whole);
                segment.needs_bits |= when(nonzero || !whole || interior || footprint.needs_bits);
                segment.nonlocal |= when(!value.owners.is_empty() && !footprint.local);
                let grew = before
                    != (segment.nonzero, segment.partial, segment.any_byte, segment.max_byte);
                if self.add_owners(index, cells, value.owners)? || grew {
                    self.mark_changed(target.object);
                }
            }
        }
        Ok(())
    }

    pub fn mark_changed(&mut self, object: ObjectId) {
        (self.changed[object.index()], self.any_changed) = (true, true);
    }

    /// Says whether any cell gained something.
    fn add_owners(&mut self, segment: usize, cells: u64, owners: PointsTo) -> Fallible<bool> {
        self.sets.work += 1 + owners.len() * cells.count_ones().div_ceil(8) as usize;
        if owners.is_empty() {
            return Ok(false);
        }
        let segment = &mut self.objects.segments[segment];
        let start = segment.contents.map_or(self.contents.len(), Id::index);
        if segment.contents.is_none() {
            self.contents.resize(start + segment.cells() as usize, PointsTo::EMPTY)?;
            segment.contents = Some(start as u32);
        }
        segment.pointers |= cells;
        let (mut grew, mut last) = (false, (PointsTo::EMPTY, owners));
        for cell in ones(cells) {
            let old = self.contents[start + cell];
            if old != last.0 {
                last = (old, self.sets.join_with(old, owners, widen_when_long)?);
            }
            self.contents[start + cell] = last.1;
            grew |= last.1 != old;
        }
        Ok(grew)
    }

    /// `memmove`. Owners keep their offsets and their place in the pattern only if it moves whole
    /// words. `from_raw` says that the source may be a bare address.
    pub fn copy(&mut self, to: Fact, from: Fact, len: Range, from_raw: bool) -> Fallible {
        let or_raw =
            |value: Fact| if from_raw { Fact { number: Range::FULL, ..value } } else { value };
        // A context's pointer may start in the middle of a word, where a load of the word would not find it.
        let is_context = |it: &Pointee| it.object == ObjectId::CONTEXT;
        let has_words = !self.sets.get(from.owners).iter().any(is_context);
        if !(has_words && len.is_aligned(8) && self.is_aligned(to) && self.is_aligned(from)) {
            let value = self.load(CellSpan::bytes(from, len), Size::B1, false)?;
            if !value.owners.is_empty() {
                // To choose a word's owner, the copy looks for the end of a pointer in the word after it.
                self.load(CellSpan::bytes(to, len.plus(8)), Size::B1, false)?;
            }
            return self.store(CellSpan::bytes(to, len), or_raw(value));
        }
        // Any period is sound. That of the target keeps the fields of its elements apart.
        let bytes = CellSpan::bytes(to, len).offset;
        let first = self.sets.get(to.owners).first();
        let segment = first.and_then(|first| self.objects.segments_of(first.object).first());
        let period = segment.filter(|segment| segment.period != 0).map_or(CELLS, Segment::cells);
        let period = if bytes.hi < 8 * i64::from(CELLS) { CELLS } else { period };
        for start in (0..=bytes.hi).step_by(8).take(period as usize) {
            let offset = Range::stepping(start, bytes.hi, 8 * u64::from(period));
            let value = self.load(CellSpan::new(from, offset, 8), Size::B8, false)?;
            self.store(CellSpan::new(to, offset, 8), or_raw(value))?;
        }
        Ok(())
    }

    /// `memset`.
    pub fn fill(&mut self, to: Fact, byte: Range, len: Range) -> Fallible {
        let mut footprint = CellSpan::bytes(to, len);
        if byte == Range::ZERO
            && len.is_aligned(8)
            && self.is_aligned(to)
            && footprint.offset.hi > 0
        {
            (footprint.offset, footprint.width) = (Range::stepping(0, footprint.offset.hi, 8), 8);
        }
        self.store(footprint, Fact::number(byte))
    }

    fn is_aligned(&self, pointer: Fact) -> bool {
        self.sets.get(pointer.owners).iter().all(|target| target.offset.is_aligned(8))
    }

    /// What the loans among `owners` are in a later call.
    fn expire(&mut self, owners: PointsTo) -> Fallible<PointsTo> {
        let ends = |object| object != ObjectId::EXPIRED && self.objects.all[object].is_lent();
        let loans = self.sets.get(owners).iter().filter(|to| ends(to.object));
        let offset = loans.fold(Range::EMPTY, |offset, to| offset.join(to.offset));
        if offset.is_empty() {
            Ok(PointsTo::EMPTY)
        } else {
            self.sets.single(ObjectId::EXPIRED, offset)
        }
    }

    /// Spreads persistence and exposure one step along what the cells hold, as far as the budget
    /// goes.
    pub fn propagate(&mut self) -> Fallible {
        for id in self.objects.all.ids() {
            self.sets.work += 1;
            if !self.objects.all[id].persistent {
                continue;
            }
            self.sets.work += self.objects.segment_ids(id).len() / 4;
            for index in self.objects.segment_ids(id) {
                let segment = self.objects.segments[index];
                for cell in ones(segment.pointers) {
                    if self.sets.is_over_budget() {
                        return Ok(());
                    }
                    let owners = self.contents(&segment, cell);
                    self.keep(owners);
                    let expired = self.expire(owners)?;
                    if self.add_owners(index, 1 << cell, expired)? {
                        self.mark_changed(id);
                    }
                    if self.objects.all[id].exposed {
                        self.expose(owners)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, owners: PointsTo) {
        self.sets.work += owners.len();
        for target in self.sets.get(owners) {
            let persistent = &mut self.objects.all[target.object].persistent;
            self.any_changed |= !core::mem::replace(persistent, true);
        }
    }
}
