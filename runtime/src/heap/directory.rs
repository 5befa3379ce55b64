//! Tells, in a full collection, which old object a word refers to, if any.
//!
//! The word may be a constant, a tagged integer or an address outside the heap, so nothing is read
//! through it. Chunks are found in a hash table, whose buckets borrow a part of the remembered slots'
//! buffer and are chained through the chunks' heads. Large objects have an index of their own.

use core::cell::Cell;
use core::slice;

use super::chunks::{CHUNK, Chunk, Chunks};
use super::large::{Large, LargeIndex, LargeObjects};
use super::object::{ObjectRef, WORD, at};

pub(super) enum Found {
    Small(ObjectRef, Chunk),
    Large(Large),
    Nothing,
}

#[derive(Clone, Copy)]
pub(super) struct Directory<'b> {
    /// A power of two of them, or none if there are no chunks.
    buckets: &'b [Cell<Option<Chunk>>],
    large: LargeIndex,
}

impl Directory<'_> {
    /// Takes at most a quarter of the `bytes` at `start`, from there on.
    ///
    /// # Safety
    /// Those are aligned and have no other use while the result does. If there are chunks, they are a
    /// power of two of words, and at least four.
    pub unsafe fn new(chunks: &Chunks, large: &LargeObjects, start: usize, bytes: usize) -> Self {
        let buckets = match chunks.in_use().count() {
            0 => &[][..],
            count => {
                let (first, len) =
                    (at(start), (4 * count).next_power_of_two().min(bytes / WORD / 4));
                // SAFETY: the caller lends the bytes, and zeros are empty buckets.
                unsafe {
                    <*mut Cell<Option<Chunk>>>::write_bytes(first, 0, len);
                    slice::from_raw_parts(first, len)
                }
            }
        };
        let directory = Directory { buckets, large: large.index() };
        for chunk in chunks.in_use() {
            let bucket =
                directory.bucket(chunk.base()).expect("there is a buffer before any chunk");
            chunk.same_bucket.set(bucket.replace(Some(chunk)));
        }
        directory
    }

    /// The bytes that it has taken.
    pub fn bytes(&self) -> usize {
        size_of_val(self.buckets)
    }

    /// Must follow a sweep of the large objects.
    pub fn reindex(&mut self, large: &LargeObjects) {
        self.large = large.index();
    }

    /// Chunks tend to be neighbours, so their numbers are the best hash.
    #[inline(always)]
    fn bucket(&self, address: usize) -> Option<&Cell<Option<Chunk>>> {
        self.buckets.get((address / CHUNK) & self.buckets.len().wrapping_sub(1))
    }

    #[inline(always)]
    pub fn find(&self, word: usize) -> Found {
        // A word that is not aligned matches no chunk's base.
        let base = word & !(CHUNK - WORD);
        let mut next = self.bucket(word).and_then(Cell::get);
        while let Some(chunk) = next {
            if chunk.base() == base {
                // SAFETY: a reference into a chunk points at an object.
                return Found::Small(unsafe { ObjectRef::new(word) }, chunk);
            }
            next = chunk.same_bucket.get();
        }
        self.large.find(word).map_or(Found::Nothing, Found::Large)
    }
}
