//! The write barrier's buffer: the slots that have been stored to since the last nursery collection.
//!
//! The barrier records a store into an old object if the value is in the *watched* range. That is the
//! nursery, or all of memory while the old space is being traced. So one test serves both, and marking
//! costs compiled code nothing while there is none.
//!
//! The barrier makes no call, so it cannot empty the buffer. Past a threshold it has the next poll do
//! so, and the rest of the buffer takes what is stored until then. If no poll comes, the cursor stops
//! at the last entry, and the next pause looks at all old objects.
//!
//! The host may store any number of references at a time when no object may move. So for its stores the
//! buffer grows, up to a 64th of the heap's limit. Past that, a look at all old objects is no more than a
//! few times the work of the stores.

use core::mem::take;
use core::ops::Range;
use core::slice;

use super::chunks::Role;
use super::directory::Directory;
use super::object::{WORD, at};
use super::source::{Block, Supplier};

/// Names a word that may hold a reference. The barrier writes these as plain addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(super) struct Slot(usize);

/// Where a [`Slot`] is.
pub(super) enum Place {
    Word(*mut usize),
    /// The table of handles moves when it grows, so these go by their indices.
    Handle(usize),
    /// It was in a chunk whose objects have left.
    Gone,
}

impl Slot {
    const HANDLE: usize = 1;
    const IN_CANDIDATE: usize = 2;

    #[inline]
    pub fn word(word: *const usize) -> Slot {
        Slot(word.expose_provenance())
    }

    pub const fn handle(index: usize) -> Slot {
        Slot(index * WORD + Self::HANDLE)
    }

    /// The same word, noted as lying in a candidate, whose memory may be put to another use or given back.
    pub fn in_candidate(self) -> Slot {
        Slot(self.0 | Self::IN_CANDIDATE)
    }

    /// The address of a word. That of any other slot is not aligned, and so is in no chunk.
    #[inline]
    pub fn address(self) -> usize {
        self.0
    }

    #[inline]
    pub fn place(self, directory: &Directory) -> Place {
        match self.0 % WORD {
            0 => Place::Word(at(self.0)),
            Self::HANDLE => Place::Handle(self.0 / WORD),
            _ => {
                let word = self.0 - Self::IN_CANDIDATE;
                match directory.view().chunk_of(word).map(|chunk| chunk.role.get()) {
                    Some(Role::Candidate | Role::Pinned) => Place::Word(at(word)),
                    _ => Place::Gone,
                }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Remembered {
    /// The watched range, whose start has the tag of a pointer.
    pub watched_start: usize,
    pub watched_size: usize,
    pub cursor: usize,
    /// A pause is due once the cursor is past this.
    pub threshold: usize,
    pub last: usize,
    block: Block,
    has_overflowed: bool,
}

impl Remembered {
    /// A loop may run 2^18 instructions with no poll, and so about 10,000 barriers. This holds them.
    const USUAL: usize = 128 << 10;
    const INITIAL: usize = 16 << 10;
    const SMALLEST: usize = 1 << 10;

    fn largest(source: &Supplier<'_>) -> usize {
        (source.limit / 64).clamp(Self::SMALLEST, source.largest_request)
    }

    pub fn is_open(&self) -> bool {
        self.block.size != 0
    }

    /// Empties the buffer, and sizes it for a heap in which an overflow would mean scanning `bytes`.
    /// A pause falls due after `slots` stores. It fails only if there is then no buffer.
    pub fn reset(&mut self, source: &mut Supplier<'_>, bytes: usize, slots: usize) -> bool {
        self.has_overflowed |= self.slots().is_none();
        // Where polls do not come in time, a buffer that grows keeps the cost of a store constant.
        let unpolled = if self.has_overflowed { bytes / 32 } else { 0 };
        let wanted = (bytes / 8).clamp(Self::INITIAL, Self::USUAL).max(unpolled);
        let wanted = 1 << wanted.min(Self::largest(source)).ilog2();
        // SAFETY: the entries are no longer needed.
        unsafe {
            if !(wanted..=4 * wanted).contains(&self.block.size)
                && !source.replace(&mut self.block, wanted)
                && !self.is_open()
            {
                source.replace(&mut self.block, Self::SMALLEST);
            }
        }
        (self.cursor, self.last) = (self.block.start, self.block.end().saturating_sub(WORD));
        self.threshold = self.cursor + (WORD * slots).min(self.block.size / 4);
        self.is_open()
    }

    /// Gives back the buffer. Nothing is watched.
    pub fn close(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: the buffer is forgotten.
        unsafe { source.give_back(take(self).block) };
    }

    /// Records a store of the host's.
    #[inline]
    pub fn record(&mut self, source: &mut Supplier<'_>, slot: Slot) {
        if self.is_filling() {
            self.make_room(source);
        }
        self.push(slot);
    }

    /// Doubles a buffer that has less than half left for compiled code, if the memory can be had.
    #[cold]
    fn make_room(&mut self, source: &mut Supplier<'_>) {
        let (old, used) = (self.block, self.cursor - self.block.start);
        if used > old.size / 2
            && self.slots().is_some()
            && 2 * old.size <= Self::largest(source)
            && let Some(new) = source.take(2 * old.size, old.align, false)
        {
            // SAFETY: the new block is the larger, and the old one is forgotten.
            unsafe {
                at::<u8>(old.start).copy_to_nonoverlapping(at(new.start), used);
                source.give_back(old);
            }
            (self.block, self.cursor, self.last) = (new, new.start + used, new.end() - WORD);
            self.demand_pause();
        }
    }

    fn push(&mut self, slot: Slot) {
        // SAFETY: something is watched only while there is a buffer, and the cursor stays in it.
        unsafe { at::<Slot>(self.cursor).write(slot) };
        self.cursor = self.last.min(self.cursor + WORD);
    }

    pub fn len(&self) -> usize {
        (self.cursor - self.block.start) / WORD
    }

    /// Whether it is time for a pause, to keep that short and the buffer from overflowing.
    #[inline]
    pub fn is_filling(&self) -> bool {
        self.cursor > self.threshold
    }

    /// Makes a pause due, as a filling buffer does.
    pub fn demand_pause(&mut self) {
        self.threshold = 0;
    }

    /// The slots, unless some were lost.
    pub fn slots(&self) -> Option<&[Slot]> {
        match self.len() {
            0 => Some(&[]),
            _ if self.cursor == self.last => None,
            // SAFETY: the entries before the cursor were written.
            len => Some(unsafe { slice::from_raw_parts(at(self.block.start), len) }),
        }
    }

    /// Follows the words at `from` to `to`, and forgets those that do not fit there.
    pub fn relocate(&mut self, from: Range<usize>, to: Range<usize>) {
        let Some(len) = self.slots().map(<[Slot]>::len) else { return };
        self.cursor = self.block.start;
        for index in 0..len {
            // SAFETY: the entry was written, and the cursor has not passed it.
            let slot = unsafe { at::<Slot>(self.block.start).add(index).read() };
            if !(slot.0.is_multiple_of(WORD) && from.contains(&slot.0)) {
                self.push(slot);
            } else if slot.0 - from.start < to.len() {
                self.push(Slot(to.start + (slot.0 - from.start)));
            }
        }
    }
}
