//! The old space: the chunks and the large objects, and where the next small object goes.
//!
//! Objects are copied into a *region*, by bumping its start. That is a hole if one fits, and otherwise a
//! part of what is left of the *current* chunk. Holes are a bonus: the room that a collection is promised
//! counts only that chunk and the spare ones.

use core::mem::take;
use core::ops::Range;

use super::chunks::{CAPACITY, CHUNK, Chunk, ChunkList, Role, SMALL, SURE_ROOM};
use super::directory::Directory;
use super::holes::Holes;
use super::large::{Large, LargeObjects};
use super::object::{ObjectRef, objects};
use super::pool::{MANY, Pool};
use super::source::Supplier;

/// What a region takes of the current chunk while there are holes, which later objects may fit in.
const SHORT_REGION: usize = 1024;

pub(super) struct Space {
    /// What is left of the current chunk. It is `0..0` if there is none.
    fresh: Range<usize>,
    /// The bytes of all the small objects, live or not.
    pub bytes: usize,
    pub holes: Holes,
    /// Each chunk with objects, but for the current one, is in one of these three lists. A phase that
    /// visits them all takes them from `pending`.
    pub in_use: ChunkList,
    pub pending: ChunkList,
    pub candidates: ChunkList,
    pub pool: Pool,
    pub large: LargeObjects,
    pub directory: Directory,
}

impl Space {
    pub fn new(pool: Pool) -> Self {
        Space {
            fresh: 0..0,
            bytes: 0,
            holes: Holes::EMPTY,
            in_use: ChunkList::default(),
            pending: ChunkList::default(),
            candidates: ChunkList::default(),
            pool,
            large: LargeObjects::default(),
            directory: Directory::default(),
        }
    }

    /// The bytes of all the objects, small and large, live or not.
    pub fn all_bytes(&self) -> usize {
        self.bytes + self.large.bytes
    }

    /// The number of chunks with objects.
    pub fn chunk_count(&self) -> usize {
        let listed = self.in_use.len() + self.pending.len() + self.candidates.len();
        listed + usize::from(self.current().is_some())
    }

    /// Those, and the spare ones that share a block with them and so cannot be given back.
    pub fn chunks_held(&self) -> usize {
        self.chunk_count() + self.pool.stranded()
    }

    /// The bytes of the chunks with objects and of the large objects.
    pub fn footprint(&self) -> usize {
        self.chunk_count() * CHUNK + self.large.bytes
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk> + use<> {
        self.in_use
            .iter()
            .chain(self.pending.iter())
            .chain(self.candidates.iter())
            .chain(self.current())
    }

    /// All objects, live or not. While there are no holes, more may be added, which it leaves out.
    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> + use<> {
        let fresh = self.fresh.clone();
        let small = self.chunks().flat_map(move |chunk| {
            // SAFETY: a chunk is tiled with objects and gaps, and new ones go after this.
            unsafe { objects(chunk.start(), Self::top_of(chunk, &fresh)) }
        });
        small.filter(|object| !object.header().is_gap()).chain(self.large.iter().map(Large::object))
    }

    fn top_of(chunk: Chunk, fresh: &Range<usize>) -> usize {
        if chunk.end() == fresh.end { fresh.start } else { chunk.end() }
    }

    /// Where the objects and gaps of a chunk end.
    pub fn top(&self, chunk: Chunk) -> usize {
        Self::top_of(chunk, &self.fresh)
    }

    pub fn current(&self) -> Option<Chunk> {
        // SAFETY: the end of a chunk is in it.
        (self.fresh.end != 0).then(|| unsafe { Chunk::containing(self.fresh.end) })
    }

    pub fn room_in_current(&self) -> usize {
        self.fresh.len().saturating_sub(SMALL)
    }

    /// The bytes of small objects that are sure to fit without allocating.
    pub fn sure_room(&self) -> usize {
        self.room_in_current() + self.pool.spare() * SURE_ROOM
    }

    /// The bytes of small objects that are sure to fit if the chunks may take `memory` in all, as
    /// they are or after compacting.
    pub fn room_within(&self, memory: usize) -> usize {
        let chunks = memory / CHUNK;
        let as_is = self.room_in_current() + chunks.saturating_sub(self.chunk_count()) * SURE_ROOM;
        as_is.max((chunks * SURE_ROOM).saturating_sub(self.bytes))
    }

    /// Makes sure that `bytes` of small objects can be added without allocating. The space is
    /// expected to grow until it holds `most` bytes.
    pub fn reserve(&mut self, source: &mut Supplier<'_>, bytes: usize, most: usize) -> bool {
        while self.sure_room() < bytes {
            let held = self.pool.count() * CHUNK + self.large.bytes;
            // Candidates are about to become spare.
            let expected = if self.candidates.is_empty() { most.saturating_sub(held) } else { 0 };
            if !(self.directory.reserve(source, self.pool.count() + MANY)
                && self.pool.grow(source, expected))
            {
                return false;
            }
        }
        true
    }

    /// Gives back one block of spare chunks, if room for the `needed` bytes stays reserved without it, and
    /// about that for the `wanted` ones. Returns its size.
    pub fn shrink(
        &mut self,
        source: &mut Supplier<'_>,
        needed: usize,
        wanted: usize,
    ) -> Option<usize> {
        let chunks =
            |bytes: usize| bytes.saturating_sub(self.room_in_current()).div_ceil(SURE_ROOM);
        self.pool.shrink(source, chunks(needed), chunks(wanted))
    }

    /// Takes back the `rest` of a region, and gives a new one of at least `extent` bytes, out of the room
    /// that was reserved.
    #[inline(never)]
    pub fn next_region(&mut self, rest: Range<usize>, extent: usize) -> Range<usize> {
        self.end_region(rest);
        let region = if let Some(hole) = self.holes.take(extent) {
            // SAFETY: a hole is in a chunk.
            let chunk = unsafe { Chunk::containing(hole.start) };
            chunk.set_used(chunk.used() + hole.len());
            hole
        } else {
            if extent > self.fresh.len() {
                self.next_chunk();
            }
            let wanted = if self.holes.is_exhausted() { CHUNK } else { extent.max(SHORT_REGION) };
            let start = self.fresh.start;
            self.fresh.start = self.fresh.end.min(start + wanted);
            start..self.fresh.start
        };
        self.bytes += region.len();
        region
    }

    /// Takes back the `rest` of a region, after which its chunk can be walked again.
    #[inline]
    pub fn end_region(&mut self, rest: Range<usize>) {
        self.bytes -= rest.len();
        if rest.end == self.fresh.start {
            self.fresh.start = rest.start;
        } else {
            self.give_up(rest);
        }
    }

    #[cold]
    fn next_chunk(&mut self) {
        let chunk = self.pool.take().expect("room is reserved before objects are moved");
        self.directory.add_chunk(chunk);
        self.resume_in(chunk, chunk.start());
    }

    /// Makes a hole of the rest of the current chunk, which gives up that much of the sure room.
    pub fn retire_current(&mut self) {
        if let Some(chunk) = self.current() {
            self.in_use.push(chunk);
        }
        let rest = take(&mut self.fresh);
        self.give_up(rest);
    }

    #[inline]
    fn give_up(&mut self, rest: Range<usize>) {
        if !rest.is_empty() {
            // SAFETY: the rest of a region is in a chunk, and is free.
            unsafe {
                let chunk = Chunk::containing(rest.start);
                chunk.set_used(chunk.used() - rest.len());
                self.holes.add(rest);
            }
        }
    }

    /// Makes `chunk`, which is in no list and is packed with objects up to `top`, the current one.
    pub fn resume_in(&mut self, chunk: Chunk, top: usize) {
        self.retire_current();
        chunk.role.set(Role::InUse);
        chunk.set_used(CAPACITY);
        self.fresh = top..chunk.end();
    }

    /// Undoes the start of a cycle.
    pub fn unmark(&mut self) {
        self.in_use.append(&mut self.pending);
        self.in_use.append(&mut self.candidates);
        for chunk in self.chunks() {
            chunk.role.set(Role::InUse);
            chunk.clear_marks();
        }
        self.large.iter().for_each(|large| large.is_marked.set(false));
        self.directory.clear();
    }

    /// Gives back all its memory. No chunk is lent out.
    pub fn free(&mut self, source: &mut Supplier<'_>) {
        self.large.free(source);
        self.directory.free(source);
        self.retire_current();
        for mut list in [&mut self.in_use, &mut self.pending, &mut self.candidates].map(take) {
            while let Some(chunk) = list.pop() {
                self.pool.put(chunk);
            }
        }
        while self.pool.shrink(source, 0, 0).is_some() {}
    }
}
