//! Checks a heap, its marks and the write barrier's records, trusting nothing that compiled code can write.
//!
//! Every reference that is not in a dead object must lead to an object that is not dead. And what the
//! collector is to learn about a slot must have been recorded:
//!
//! | a slot | whose value is | must be |
//! | --- | --- | --- |
//! | old or watched | young | in the barrier's buffer |
//! | that the marker has passed | white | in the barrier's buffer |
//! | that the marker has passed | in a candidate | there, or among the candidate's referrers |

use stillpoint_mem::{Fallible, Map, Vec};

use super::Heap;
use super::chunks::{CARDS, CHUNK, Chunk, Role};
use super::cycle::Phase;
use super::object::{Header, ObjectRef, WORD, address_in};
use super::referrers::Referrers;
use super::remembered::{Place, Slot};
use crate::{Corruption, Stack, Trap};

/// Where the objects are that are not known to be dead.
struct Census<'a> {
    /// A bit for each word of the nursery's objects and of each chunk, set at their headers.
    headers: Vec<'a, u64>,
    young: core::ops::Range<usize>,
    /// The first of each chunk's bits, by its base. A chunk without objects has none. Nor has a dead
    /// large object, which is here by its reference plus 1.
    chunks: Map<'a, usize, Option<usize>>,
}

impl Census<'_> {
    /// Adds bits for so many `bytes`, and gives the first.
    fn extend(&mut self, bytes: usize) -> Fallible<usize> {
        let len = self.headers.len();
        self.headers.resize(len + bytes.div_ceil(64 * WORD), 0).map(|()| 64 * len)
    }

    fn has(&self, bit: usize) -> bool {
        self.headers[bit / 64] >> (bit % 64) & 1 != 0
    }

    /// Whether `reference`, which may lead into the nursery's block, is fit to be followed.
    fn is_object(&self, reference: usize, is_in_nursery: bool) -> bool {
        let header = reference.wrapping_sub(WORD);
        match self.chunks.get(&Chunk::base_of(reference)) {
            Some(first) => first.is_some_and(|first| self.has(first + Chunk::word_index(header))),
            None if is_in_nursery => {
                self.young.contains(&header) && self.has((header - self.young.start) / WORD)
            }
            None => self.chunks.get(&(reference + 1)).is_none(),
        }
    }
}

/// What the collector has been told.
struct Records<'a> {
    /// The slots in the barrier's buffer, with 0, and the referrers, with the base of their candidate.
    slots: Map<'a, (Slot, usize), ()>,
    /// The grey objects that are not spilled.
    grey: Map<'a, usize, ()>,
}

impl Heap<'_> {
    pub(super) fn check(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        let (memory, (start, end)) = (self.scratch, self.nursery.range());
        let (headers, chunks) = (Vec::new(memory), Map::new(memory));
        let census = &mut Census { headers, young: start..end, chunks };
        self.take_census(census)?;
        if !(self.are_roots_sound(stack, census) && self.are_objects_sound(census)) {
            return Err(Corruption::Reference.into());
        }
        let has_records = self.config.barriers && self.remembered.slots().is_some();
        if has_records && !self.is_all_recorded(census)? {
            return Err(Corruption::MissedBarrier.into());
        }
        Ok(())
    }

    #[inline(never)]
    fn is_all_recorded(&mut self, census: &Census<'_>) -> Fallible<bool> {
        let records = &mut Records { slots: Map::new(self.scratch), grey: Map::new(self.scratch) };
        self.gather_records(records)?;
        Ok(self.are_objects_recorded(census, records) && self.are_roots_recorded(records))
    }

    #[inline(never)]
    fn take_census(&self, census: &mut Census<'_>) -> Result<(), Trap> {
        let (start, end) = self.nursery.range();
        census.extend(end - start)?;
        self.check_headers(start..end, core::convert::identity, &mut |object| {
            let bit = (object.reference() - WORD - start) / WORD;
            census.headers[bit / 64] |= 1 << (bit % 64);
        })?;

        for chunk in self.old.pool.spare_chunks().chain(self.marker.referrers.chunks()) {
            census.chunks.insert(chunk.base(), None)?;
        }
        // Once marking has ended, what is white is dead until it has been swept.
        let all_count = matches!(self.cycle.phase, Phase::ClearWeak | Phase::Evacuate);
        let unswept = if self.cycle.phase == Phase::Sweep { self.old.pending.len() } else { 0 };
        let unswept = self.old.in_use.len()..self.old.in_use.len() + unswept;
        let mut bytes = 0;
        for (position, chunk) in self.old.chunks().enumerate() {
            let (first, marks_count) =
                (census.extend(CHUNK)?, all_count || unswept.contains(&position));
            census.chunks.insert(chunk.base(), Some(first))?;
            let bits = &mut census.headers[first / 64..][..CARDS];
            let in_chunk = |header: Header| header.in_chunk();
            self.check_headers(chunk.start()..self.old.top(chunk), in_chunk, &mut |object| {
                let bit = Chunk::word_index(object.reference() - WORD);
                bits[bit / 64] |= u64::from(!marks_count || chunk.is_marked(object)) << (bit % 64);
                bytes += object.header().extent();
            })?;
        }
        if bytes != self.old.bytes {
            return Err(Corruption::Header.into());
        }

        for large in self.old.large.iter() {
            self.check_header(large.object(), large.object().header(), large.end(), Header::large)?;
        }
        let counted = self.old.large.iter().take(if all_count { usize::MAX } else { 0 });
        for large in counted.chain(self.old.large.unswept()).filter(|it| !it.is_marked.get()) {
            census.chunks.insert(large.object().reference() + 1, None)?;
        }
        Ok(())
    }

    /// Checks the objects and gaps that tile `bytes`, and tells `found` of each object.
    fn check_headers(
        &self,
        mut bytes: core::ops::Range<usize>,
        space: fn(Header) -> Header,
        found: &mut dyn FnMut(ObjectRef),
    ) -> Result<(), Corruption> {
        while !bytes.is_empty() {
            // SAFETY: the first two words are in the space, whatever they hold, and nothing more is
            // read until they have been checked.
            let object = unsafe { ObjectRef::starting_at(bytes.start) };
            if object.start() != bytes.start || object.end() > bytes.end {
                return Err(Corruption::Header);
            }
            let header = object.header();
            if !(header.is_gap() && space(header) != header) {
                let may_be_spilled = self.cycle.phase == Phase::Mark;
                let header = header.with_spilled(header.is_spilled() && !may_be_spilled);
                self.check_header(object, header, bytes.end, space)?;
                found(object);
            }
            bytes.start = object.end();
        }
        Ok(())
    }

    fn check_header(
        &self,
        object: ObjectRef,
        header: Header,
        end: usize,
        space: fn(Header) -> Header,
    ) -> Result<(), Corruption> {
        match self.maps.get(header.layout() as usize) {
            Some(map) if map.explains(header, space) && object.end() <= end => Ok(()),
            _ => Err(Corruption::Header),
        }
    }

    /// The address in `word`, unless that is null or a number.
    fn target_of(&self, word: usize) -> Option<usize> {
        address_in(self.config.tags, word).filter(|address| address.is_multiple_of(WORD))
    }

    #[inline(never)]
    fn are_roots_sound(&mut self, stack: &mut Stack<'_>, census: &Census<'_>) -> bool {
        let (tags, nursery, mut sound) = (self.config.tags, &self.nursery, true);
        let check: &mut dyn FnMut(&mut usize) = &mut |word| {
            let target = address_in(tags, *word).filter(|address| address.is_multiple_of(WORD));
            sound &= target.is_none_or(|it| census.is_object(it, nursery.contains(it)));
        };
        self.roots.visit_strong(stack, check);
        // The weak handles whose turn has not come may lead to dead objects.
        let handles = &mut self.roots.handles;
        let end = if self.cycle.phase == Phase::ClearWeak {
            self.cycle.cursor.handle
        } else {
            handles.end()
        };
        for index in 0..end {
            if let Some(word) = handles.weak(index) {
                check(word);
            }
        }
        sound
    }

    #[inline(never)]
    fn are_objects_sound(&self, census: &Census<'_>) -> bool {
        let (nursery, mut sound) = (&self.nursery, true);
        let check: &mut dyn FnMut(&mut usize) = &mut |word| {
            sound &=
                self.target_of(*word).is_none_or(|it| census.is_object(it, nursery.contains(it)));
        };
        let old = self.old.objects().filter(|it| census.is_object(it.reference(), false));
        old.chain(nursery.objects()).for_each(|object| object.scan(&self.maps, &mut *check));
        sound
    }

    #[inline(never)]
    fn gather_records(&self, records: &mut Records<'_>) -> Fallible {
        for &slot in self.remembered.slots().unwrap_or(&[]) {
            records.slots.insert((slot, 0), ())?;
        }
        for candidate in self.old.candidates.iter().filter(|_| self.marker.referrers.is_recording())
        {
            // SAFETY: the heap is borrowed.
            for &slot in unsafe { Referrers::of(candidate) }.flatten() {
                let slot = if let Place::Word(word) = slot.place(&self.old.directory) {
                    Slot::word(word)
                } else {
                    slot
                };
                records.slots.insert((slot, candidate.base()), ())?;
            }
        }
        self.marker
            .grey
            .iter()
            .try_for_each(|it| records.grey.insert(it.reference(), ()).map(drop))?;
        Ok(())
    }

    /// Whether the collector will learn all that it has to about `word`. The marker may have passed
    /// over it, and `is_told` says whether it is recorded for a candidate, or with 0 in the buffer.
    fn is_accounted_for(
        &self,
        word: usize,
        is_passed: bool,
        is_told: &dyn Fn(usize) -> bool,
    ) -> bool {
        let Some(target) = self.target_of(word) else { return true };
        if self.nursery.contains(target) {
            return is_told(0);
        }
        if !(is_passed && self.cycle.is_tracing()) {
            return true;
        }
        let directory = self.old.directory.view();
        let moves = |chunk: &Chunk| {
            self.marker.referrers.is_recording() && chunk.role.get() == Role::Candidate
        };
        let candidate = directory.chunk_of(target).filter(moves);
        !directory.is_white(target) && candidate.is_none_or(|it| is_told(it.base())) || is_told(0)
    }

    fn is_slot_accounted_for(
        &self,
        records: &Records<'_>,
        word: usize,
        slot: Slot,
        is_passed: bool,
    ) -> bool {
        self.is_accounted_for(word, is_passed, &|base| {
            let is_within = base != 0 && base == Chunk::base_of(slot.address());
            is_within || records.slots.get(&(slot, base)).is_some()
        })
    }

    #[inline(never)]
    fn are_objects_recorded(&self, census: &Census<'_>, records: &Records<'_>) -> bool {
        let mut sound = true;
        for object in self.old.objects().filter(|it| census.is_object(it.reference(), false)) {
            let passed = object.reference() + self.scanned_bytes(object, records);
            let check: &mut dyn FnMut(&mut usize) = &mut |word| {
                let slot = Slot::word(word);
                sound &= self.is_slot_accounted_for(records, *word, slot, slot.address() < passed);
            };
            object.scan(&self.maps, check);
        }
        sound
    }

    /// How much of an old object the marker has passed.
    fn scanned_bytes(&self, object: ObjectRef, records: &Records<'_>) -> usize {
        let directory = self.old.directory.view();
        if !self.cycle.is_tracing() || directory.is_white(object.reference()) {
            return 0;
        }
        let is_spilled =
            directory.chunk_of(object.reference()).is_some() && object.header().is_spilled();
        match self.marker.scanning {
            Some((large, words)) if large.object() == object => WORD * words,
            _ if is_spilled || records.grey.get(&object.reference()).is_some() => 0,
            _ => object.header().bytes_after(),
        }
    }

    #[inline(never)]
    fn are_roots_recorded(&mut self, records: &Records<'_>) -> bool {
        let (phase, cursor, mut sound) = (self.cycle.phase, self.cycle.cursor, true);
        let all_passed = phase > Phase::Mark;
        for index in 0..self.roots.handles.end() {
            let (handles, is_before) = (&mut self.roots.handles, index < cursor.handle);
            let strong = handles.strong(index).map(|word| (*word, all_passed || is_before));
            let is_cleared = phase > Phase::ClearWeak || all_passed && is_before;
            if let Some((word, is_passed)) =
                strong.or(handles.weak(index).map(|it| (*it, is_cleared)))
            {
                sound &= self.is_slot_accounted_for(records, word, Slot::handle(index), is_passed);
            }
        }
        for index in 0..self.roots.remembered.end() {
            let Some(range) = self.roots.remembered.get_at(index) else { continue };
            let passed = match index {
                _ if all_passed || index < cursor.range => usize::MAX,
                _ if index == cursor.range => range.bytes().start + WORD * cursor.word,
                _ => 0,
            };
            range.scan(&mut |word| {
                let slot = Slot::word(word);
                sound &= self.is_slot_accounted_for(records, *word, slot, slot.address() < passed);
            });
        }
        let stacks = &self.roots.stacks;
        for index in (0..stacks.end()).filter(|&index| !stacks.is_dirty(index)) {
            let is_passed = all_passed || index < cursor.stack;
            stacks.visit(index, &mut |root| {
                sound &= self.is_accounted_for(*root, is_passed, &|_| false)
            });
        }
        sound
    }
}
