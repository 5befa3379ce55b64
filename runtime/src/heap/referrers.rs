//! The slots that refer into each candidate, which are what has to change when its objects move.
//!
//! A candidate has a stack of segments, cut from chunks that are borrowed for the cycle:
//!
//! ```text
//! [ 0 | slot slot ... slot ]    [ link | slot slot      ]
//!                          ^-------'              ^ the chunk's `next_referrer`
//! ```
//!
//! Moving objects is never a must. So a candidate is simply *pinned* if it has more referrers than one
//! pause could update, or if there is no room to record one.

use core::ops::Range;
use core::{iter, slice};

use super::chunks::{Chunk, ChunkList, Role};
use super::directory::DirectoryView;
use super::object::{WORD, at};
use super::pool::Pool;
use super::remembered::Slot;

/// The size of a segment, and its alignment.
const SEGMENT: usize = 256;

#[derive(Default)]
pub(super) struct Referrers {
    /// The most that a candidate may have. It is 0 if nothing is to move in this cycle.
    most: u32,
    /// What has not been cut of the newest chunk in `cut`.
    rest: Range<usize>,
    cut: ChunkList,
    /// The chunks that are lent and still whole.
    pub uncut: ChunkList,
}

impl Referrers {
    /// Starts to record, up to `most` for each candidate.
    pub fn begin(&mut self, most: usize) {
        self.most = most.try_into().unwrap_or(u32::MAX);
    }

    /// Whether the candidates that are not pinned have all their referrers recorded.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.most != 0
    }

    /// Pins all candidates.
    pub fn give_up(&mut self) {
        self.most = 0;
    }

    /// Ends the recording, and gives back the next of its chunks if it has any.
    pub fn give_back_chunk(&mut self, pool: &mut Pool) -> bool {
        (self.most, self.rest) = (0, 0..0);
        self.cut.pop().or_else(|| self.uncut.pop()).map(|chunk| pool.put(chunk)).is_some()
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        self.cut.iter().chain(self.uncut.iter())
    }

    /// Records that `slot` refers into `candidate`.
    #[inline(never)]
    pub fn record(&mut self, directory: DirectoryView<'_>, candidate: Chunk, slot: Slot) {
        let slot = match directory.chunk_of(slot.address()) {
            // It moves along, and is found when its own object is copied.
            Some(home) if home == candidate => return,
            Some(home) if home.role.get() == Role::Candidate => slot.in_candidate(),
            _ => slot,
        };
        let Some(entry) = self.next_entry(candidate) else {
            return candidate.role.set(Role::Pinned);
        };
        // SAFETY: the entry is in a segment of this candidate's.
        unsafe { at::<Slot>(entry).write(slot) };
        candidate.next_referrer.set(entry + WORD);
        candidate.referrers.update(|count| count + 1);
    }

    fn next_entry(&mut self, candidate: Chunk) -> Option<usize> {
        let entry =
            (candidate.referrers.get() < self.most).then(|| candidate.next_referrer.get())?;
        if !entry.is_multiple_of(SEGMENT) {
            return Some(entry);
        }
        if self.rest.len() < SEGMENT {
            let chunk = self.uncut.pop()?;
            self.cut.push(chunk);
            self.rest = chunk.start().next_multiple_of(SEGMENT)..chunk.end();
        }
        let segment = self.rest.start;
        self.rest.start += SEGMENT;
        // SAFETY: the segment is in a chunk that has no other use.
        unsafe { at::<usize>(segment).write(entry) };
        Some(segment + WORD)
    }

    /// The referrers of a candidate, a segment at a time.
    ///
    /// # Safety
    /// No chunk is given back while the result is used.
    pub unsafe fn of<'r>(candidate: Chunk) -> impl Iterator<Item = &'r [Slot]> + Clone {
        let mut end = candidate.next_referrer.get();
        iter::from_fn(move || {
            let segment = end.checked_sub(WORD)? / SEGMENT * SEGMENT;
            // SAFETY: a segment has its link, and then entries up to where the next was begun.
            unsafe {
                let slots = slice::from_raw_parts(at(segment + WORD), (end - segment) / WORD - 1);
                end = at::<usize>(segment).read();
                Some(slots)
            }
        })
    }
}
