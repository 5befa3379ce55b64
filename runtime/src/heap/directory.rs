//! Tells which old object an address refers to, if any.
//!
//! The address may be a constant or lie outside the heap, so nothing is read through it. Chunks are
//! found in a hash table that is chained through their heads. Large objects have an index of their own.
//!
//! Only tracing needs it. So it is filled as a cycle prepares and emptied as the cycle sweeps, and a
//! larger table takes over in between, with nothing to rehash.

use core::cell::Cell;
use core::mem::take;
use core::slice;

use super::chunks::{CHUNK, Chunk};
use super::large::{Large, LargeIndex};
use super::object::{ObjectRef, WORD, at, fill};
use super::source::{Block, Supplier};

pub(super) enum Found {
    Small(ObjectRef, Chunk),
    Large(Large),
    Nothing,
}

#[derive(Default)]
pub(super) struct Directory {
    /// The buckets: a power of two of them, or none if there has been no chunk.
    table: Block,
    /// An empty table that takes over when the directory is next opened.
    next_table: Block,
    large: LargeIndex,
    /// Whether new chunks and large objects are to be added.
    is_open: bool,
}

impl Directory {
    /// Gets a table of the right size for `chunks`. It fails only if it then has none at all.
    pub fn reserve(&mut self, source: &mut Supplier<'_>, chunks: usize) -> bool {
        let wanted =
            (WORD * chunks.max(64)).next_power_of_two().min(1 << source.largest_request.ilog2());
        let newest = if self.next_table.size != 0 { self.next_table } else { self.table };
        if !(wanted..=8 * wanted).contains(&newest.size)
            && let Some(table) = source.take(wanted, WORD, true)
        {
            // Without a table there has been no chunk, so an open directory has nothing to lose.
            let replaced =
                if self.table.size == 0 { &mut self.table } else { &mut self.next_table };
            // SAFETY: that table has not been used.
            unsafe { source.give_back(core::mem::replace(replaced, table)) };
        }
        self.table.size != 0
    }

    /// Starts to take entries. All chunks have been removed since it was last open.
    pub fn open(&mut self, source: &mut Supplier<'_>) {
        if self.next_table.size != 0 {
            let old = core::mem::replace(&mut self.table, take(&mut self.next_table));
            // SAFETY: nothing is looked up while the directory is closed.
            unsafe { source.give_back(old) };
        }
        self.is_open = true;
    }

    /// Takes no more entries, and answers no more questions. Its chunks are still to be removed.
    pub fn close(&mut self) {
        (self.is_open, self.large) = (false, LargeIndex::default());
    }

    /// Closes it, and removes all chunks at once.
    pub fn clear(&mut self) {
        self.close();
        if self.table.size != 0 {
            // SAFETY: the table is the directory's, and zeros are empty buckets.
            unsafe { fill(self.table.start, self.table.end(), 0) };
        }
    }

    pub fn free(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: both tables are forgotten.
        unsafe {
            source.give_back(take(&mut self.table));
            source.give_back(take(&mut self.next_table));
        }
    }

    pub fn add_chunk(&mut self, chunk: Chunk) {
        if self.is_open {
            let bucket = self.view().bucket(chunk.base()).expect("a table comes before any chunk");
            chunk.same_bucket.set(bucket.replace(Some(chunk)));
        }
    }

    pub fn remove_chunk(&mut self, chunk: Chunk) {
        let Some(bucket) = self.view().bucket(chunk.base()) else { return };
        let mut chain = core::iter::successors(bucket.get(), |other| other.same_bucket.get());
        match chain.find(|other| other.same_bucket.get() == Some(chunk)) {
            Some(before) => before.same_bucket.set(chunk.same_bucket.get()),
            None if bucket.get() == Some(chunk) => bucket.set(chunk.same_bucket.get()),
            None => {}
        }
    }

    pub fn add_large(&mut self, large: Large) {
        if self.is_open {
            self.large.insert(large);
        }
    }

    /// What a loop over many references keeps in registers.
    #[inline]
    pub fn view(&self) -> DirectoryView<'_> {
        let buckets = match self.table.size / WORD {
            0 => &[],
            // SAFETY: the table holds that many buckets, for as long as the directory is borrowed.
            len => unsafe { slice::from_raw_parts(at(self.table.start), len) },
        };
        DirectoryView { buckets, large: self.large }
    }
}

#[derive(Clone, Copy)]
pub(super) struct DirectoryView<'d> {
    buckets: &'d [Cell<Option<Chunk>>],
    large: LargeIndex,
}

impl<'d> DirectoryView<'d> {
    /// Chunks tend to be neighbours, so their numbers are the best hash.
    #[inline(always)]
    fn bucket(self, address: usize) -> Option<&'d Cell<Option<Chunk>>> {
        self.buckets.get((address / CHUNK) & self.buckets.len().wrapping_sub(1))
    }

    /// The chunk that `address` is in, if that is a multiple of 8.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn chunk_of(self, address: usize) -> Option<Chunk> {
        // An address that is not aligned matches no chunk's base.
        let base = address & !(CHUNK - WORD);
        let mut next = self.bucket(address)?.get();
        while let Some(chunk) = next.filter(|chunk| chunk.base() != base) {
            next = chunk.same_bucket.get();
        }
        next
    }

    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn find(self, reference: usize) -> Found {
        match self.chunk_of(reference) {
            // SAFETY: a reference into a chunk points at an object.
            Some(chunk) => Found::Small(unsafe { ObjectRef::new(reference) }, chunk),
            None => self.large.find(reference).map_or(Found::Nothing, Found::Large),
        }
    }

    /// Whether `reference` leads to an old object that is not marked.
    pub fn is_white(self, reference: usize) -> bool {
        match self.find(reference) {
            Found::Small(object, chunk) => !chunk.is_marked(object),
            Found::Large(large) => !large.is_marked.get(),
            Found::Nothing => false,
        }
    }
}
