//! Checks a heap and the write barrier's records, trusting nothing that compiled code can write.

use stillpoint_mem::{Map, Vec};

use super::Heap;
use super::chunks::Chunk;
use super::object::{Header, ObjectRef, WORD};
use crate::{Corruption, Stack, Trap};

/// Where the headers are. Those in a chunk are marked in its own bitmap.
struct Census<'a> {
    chunks: Map<'a, usize, Chunk>,
    /// A bit for each word of the nursery from `young_start` on.
    young: Vec<'a, u64>,
    young_start: usize,
}

impl Census<'_> {
    fn is_young_header(&self, address: usize) -> bool {
        let index = address.wrapping_sub(self.young_start) / WORD;
        self.young.get(index / 64).is_some_and(|bits| bits >> (index % 64) & 1 != 0)
    }
}

fn is_number(word: usize) -> bool {
    !word.is_multiple_of(WORD)
}

impl<'a> Heap<'a> {
    pub(super) fn check(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        let census = self.take_census()?;
        let nursery = &self.nursery;
        // What is in neither space is a large object or is outside the heap.
        let is_object = |reference: usize| {
            let header = reference.wrapping_sub(WORD);
            match census.chunks.get(&Chunk::base_of(reference)) {
                Some(chunk) => chunk.is_marked(header),
                None => !nursery.contains(reference) || census.is_young_header(header),
            }
        };
        let mut sound = true;
        let mut check =
            |slot: &mut usize| sound &= *slot == 0 || is_number(*slot) || is_object(*slot);
        self.roots.visit(stack, true, &mut check);
        let objects = self.old_objects().chain(nursery.objects());
        objects.for_each(|object| object.scan(&self.maps, &mut check));
        if sound { self.check_barriers() } else { Err(Corruption::Reference.into()) }
    }

    fn take_census(&self) -> Result<Census<'a>, Trap> {
        let (memory, (start, end)) = (self.source.memory, self.nursery.range());
        let mut young = Vec::filled((end - start).div_ceil(64 * WORD), 0, memory)?;
        self.check_headers(start, end, core::convert::identity, |header| {
            let index = (header - start) / WORD;
            young[index / 64] |= 1 << (index % 64);
        })?;
        let mut chunks = Map::new(memory);
        for chunk in Chunk::onward(self.chunks.first) {
            chunks.insert(chunk.base(), chunk)?;
            chunk.clear_marks();
            let mark = |header| chunk.mark(header, WORD);
            self.check_headers(chunk.start(), chunk.top.get(), Header::in_chunk, mark)?;
        }
        for large in self.large.iter() {
            let object = large.object();
            self.check_header(object, large.end(), Header::large)?;
        }
        Ok(Census { chunks, young, young_start: start })
    }

    /// Checks the objects from `start` to `end`, and tells `found` where each header is.
    fn check_headers(
        &self,
        mut start: usize,
        end: usize,
        space: fn(Header) -> Header,
        mut found: impl FnMut(usize),
    ) -> Result<(), Corruption> {
        while start < end {
            // SAFETY: the first two words are in the space, whatever they hold, and nothing more is
            // read until they have been checked.
            let object = unsafe { ObjectRef::starting_at(start) };
            self.check_header(object, end, space)?;
            if object.start() != start {
                return Err(Corruption::Header);
            }
            found(object.reference() - WORD);
            start = object.end();
        }
        Ok(())
    }

    fn check_header(
        &self,
        object: ObjectRef,
        end: usize,
        space: fn(Header) -> Header,
    ) -> Result<(), Corruption> {
        let header = object.header();
        match self.maps.get(header.layout() as usize) {
            Some(map) if map.explains(header, space) && object.end() <= end => Ok(()),
            _ => Err(Corruption::Header),
        }
    }

    fn check_barriers(&self) -> Result<(), Trap> {
        let Some(slots) = self.remembered.slots().filter(|_| self.config.barriers) else {
            return Ok(());
        };
        let mut recorded = Map::new(self.source.memory);
        slots.iter().try_for_each(|&slot| recorded.insert(slot, ()).map(drop))?;
        let mut sound = true;
        let mut check = |slot: &mut usize| {
            let address = core::ptr::from_mut(slot).addr();
            let is_young = self.nursery.contains(*slot) && !is_number(*slot);
            sound &= !is_young || recorded.get(&address).is_some();
        };
        self.old_objects().for_each(|object| object.scan(&self.maps, &mut check));
        let ranges = self.roots.ranges.iter().filter(|range| range.remembered);
        ranges.for_each(|range| range.scan(&mut check));
        if sound { Ok(()) } else { Err(Corruption::MissedBarrier.into()) }
    }
}
