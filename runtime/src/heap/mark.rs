//! The marker, which can stop after any small object and after any 64 words of a large one.
//!
//! An object is *white* until it is marked, *grey* until it is scanned, and then *black*. To *shade* a
//! reference is to make its object grey if it is white. The marker keeps Dijkstra's invariant: a black
//! object refers to a white one only through a slot that is in the write barrier's buffer.
//!
//! Young objects have no colour, since they are in no directory. They become black when promoted.

use core::mem::replace;

use stillpoint_codegen::ir::Tags;

use super::chunks::{Chunk, Role};
use super::directory::{DirectoryView, Found};
use super::grey::Grey;
use super::large::Large;
use super::object::{RefMap, Scanner, Stride, WORD, address_in, at, prefetch};
use super::referrers::Referrers;
use super::remembered::Slot;
use super::work::{self, Budget};

/// How many references wait for their objects to reach the cache.
const WAITING: usize = 16;

#[derive(Default)]
pub(super) struct Marker {
    pub grey: Grey,
    pub referrers: Referrers,
    /// The large object that is being scanned, and the number of its words that have been.
    pub scanning: Option<(Large, usize)>,
    /// The bytes that have been shaded. Objects that are born black are not counted.
    pub bytes: usize,
    /// How often it has looked at a reference, which is what marking takes its time for.
    pub references: usize,
    tags: Tags,
}

impl Marker {
    pub fn new(tags: Tags) -> Self {
        Marker { tags, ..Self::default() }
    }

    /// Forgets a marking that has not ended.
    pub fn clear(&mut self) {
        self.grey.clear();
        self.scanning = None;
    }

    /// Shades what `word` refers to, and gives its chunk if that is a candidate.
    #[inline(always)]
    fn shade(&mut self, directory: DirectoryView<'_>, word: usize) -> Option<Chunk> {
        let address = address_in(self.tags, word)?;
        self.references += 1;
        match directory.find(address) {
            Found::Small(object, chunk) => {
                if !chunk.is_marked(object) {
                    let extent = object.header().extent();
                    chunk.mark(object.start(), extent);
                    self.bytes += extent;
                    self.grey.push(object, chunk);
                }
                let is_candidate =
                    self.referrers.is_recording() && chunk.role.get() == Role::Candidate;
                return is_candidate.then_some(chunk);
            }
            Found::Large(large) if !large.is_marked.replace(true) => {
                self.bytes += large.size();
                self.grey.push_large(large);
            }
            _ => {}
        }
        None
    }

    #[inline(always)]
    fn shade_and_record(&mut self, directory: DirectoryView<'_>, word: usize, slot: Slot) {
        if let Some(candidate) = self.shade(directory, word) {
            self.referrers.record(directory, candidate, slot);
        }
    }

    /// Shades the `word` that is in `slot`.
    #[inline(never)]
    pub fn shade_slot(&mut self, directory: DirectoryView<'_>, word: usize, slot: Slot) {
        self.shade_and_record(directory, word, slot);
    }

    /// Shades a root that is not recorded, and gives its chunk if that is a candidate.
    #[inline(never)]
    pub fn shade_root(&mut self, directory: DirectoryView<'_>, word: usize) -> Option<Chunk> {
        self.shade(directory, word)
    }

    /// Shades a root of a parked stack. Derived references keep that from being updated word by word,
    /// so the object must stay where it is.
    pub fn shade_and_pin(&mut self, directory: DirectoryView<'_>, word: usize) {
        if let Some(candidate) = self.shade_root(directory, word) {
            candidate.role.set(Role::Pinned);
        }
    }

    /// Shades the references of a stride. All are fetched first, so that cache misses overlap.
    pub fn shade_stride(&mut self, directory: DirectoryView<'_>, stride: Stride) {
        let tags = self.tags;
        stride.scan(|word| {
            if let Some(address) = address_in(tags, *word) {
                fetch_object(address);
            }
        });
        stride.scan(|word| {
            if *word != 0 {
                self.shade_slot(directory, *word, Slot::word(word));
            }
        });
    }

    /// Scans grey objects until the budget is spent. Tells whether none is left.
    pub fn drain(
        &mut self,
        directory: DirectoryView<'_>,
        maps: &[RefMap],
        budget: &mut Budget,
    ) -> bool {
        loop {
            if !self.drain_stack(directory, maps, budget) {
                return false;
            }
            if let Some((large, scanned)) = self.scanning.take() {
                if let Some((stride, next)) = large.object().stride(maps, scanned) {
                    self.shade_stride(directory, stride);
                    self.scanning = Some((large, next));
                }
                budget.spend(work::STRIDE);
            } else if let Some(seen) = self.grey.refill() {
                budget.spend(work::VISIT + WORD * seen);
            } else {
                self.scanning = self.grey.pop_large().map(|large| (large, 0));
                if self.scanning.is_none() {
                    return true;
                }
            }
        }
    }

    /// Scans until the stack is empty. Tells whether any of the budget is left.
    #[inline(never)]
    fn drain_stack(
        &mut self,
        directory: DirectoryView<'_>,
        maps: &[RefMap],
        budget: &mut Budget,
    ) -> bool {
        // A slot waits in a ring until it is pushed out, so that cache misses overlap.
        let (mut ring, mut oldest, mut newest) = ([0; WAITING], 0, 0);
        let (tags, mut left, mut scanner) = (self.tags, *budget, Scanner::new(maps));
        loop {
            if !left.is_spent()
                && let Some(object) = self.grey.pop()
            {
                scanner.scan(
                    object,
                    #[inline(always)]
                    |word| {
                        let Some(address) = address_in(tags, *word) else { return };
                        fetch_object(address);
                        let slot = Slot::word(word).address();
                        let pushed_out = replace(&mut ring[newest % WAITING], slot);
                        newest += 1;
                        if newest - oldest > WAITING {
                            oldest += 1;
                            self.shade_word_at(directory, pushed_out);
                        }
                    },
                );
                left.spend(scanner.extent);
            } else if oldest != newest {
                self.shade_word_at(directory, ring[oldest % WAITING]);
                oldest += 1;
            } else {
                *budget = left;
                return !left.is_spent();
            }
        }
    }

    #[inline(always)]
    fn shade_word_at(&mut self, directory: DirectoryView<'_>, address: usize) {
        let word = at::<usize>(address);
        // SAFETY: the ring holds words of objects that were scanned in this pause.
        self.shade_and_record(directory, unsafe { word.read() }, Slot::word(word));
    }
}

/// Starts fetching the header of an object, its first words and its mark.
#[inline(always)]
pub(super) fn fetch_object(reference: usize) {
    prefetch(reference.wrapping_sub(WORD));
    prefetch(reference.wrapping_add(7 * WORD));
    prefetch(Chunk::address_of_mark(reference));
}
