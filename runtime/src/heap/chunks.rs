//! A chunk: 64 KiB of the old space, aligned, with its own mark bits.
//!
//! ```text
//! [ head | marks | cards ] [ object ] [ gap ] [ object ] [ object ] [      gap      ] [ pad ]
//!                          ^ start                                                    ^ end
//! ```
//!
//! Between pauses a chunk that is in use is tiled with objects and gaps, so it can be walked. Outside
//! a collection of the old space its marks and cards are all 0.

use core::cell::Cell;
use core::mem::offset_of;
use core::ops::{Deref, Range};
use core::{iter, ptr};

use super::object::{ObjectRef, WORD, at};

pub(super) const CHUNK: usize = 64 * 1024;
/// The largest extent of an object in the nursery or in a chunk.
pub(super) const SMALL: usize = 8 * 1024;
/// The bytes from a chunk's start to its end. The pad keeps the reference of an empty object inside.
pub(super) const CAPACITY: usize = CHUNK - size_of::<ChunkHead>() - WORD;
/// The bytes of objects that a chunk is sure to take, whatever their sizes.
pub(super) const SURE_ROOM: usize = CAPACITY - SMALL;
/// A card is the 64 words whose marks make one `u64`.
pub(super) const CARDS: usize = CHUNK / WORD / 64;

/// What a chunk is for at present.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Role {
    /// It holds no objects.
    Spare = 0,
    InUse,
    /// This cycle is to move its objects out, and records what refers to them.
    Candidate,
    /// It was a candidate, but not all that refers to it could be recorded.
    Pinned,
}

/// The start of a chunk. Zeros are a valid head.
pub(super) struct ChunkHead {
    /// The next in its [`ChunkList`].
    next: Cell<Option<Chunk>>,
    pub role: Cell<Role>,
    /// The bytes that are not known to be free: objects, live or not, and regions being filled.
    used: Cell<u16>,

    // For the `pool`. The first chunk of a block speaks for all of it.
    pub position_in_block: Cell<u8>,
    pub chunks_in_block: Cell<u8>,
    /// A bit for each spare chunk of the block.
    pub spare: Cell<u32>,
    /// The last cycle that asked whether to empty the block, and the answer.
    pub verdict: Cell<(u64, bool)>,
    /// The last of its chunks that this cycle has made a candidate.
    pub last_candidate: Cell<Option<Chunk>>,
    pub previous_block: Cell<Option<Chunk>>,
    pub next_block: Cell<Option<Chunk>>,

    /// The next chunk in its bucket of the `directory`.
    pub same_bucket: Cell<Option<Chunk>>,

    /// Whether the chunk has `grey` objects that did not fit on the mark stack, and the next such.
    pub is_grey: Cell<bool>,
    pub next_grey: Cell<Option<Chunk>>,

    /// Where the next of a candidate's `referrers` goes, and how many it has.
    pub next_referrer: Cell<usize>,
    pub referrers: Cell<u32>,

    /// To `compact`, the live words go to `to[0]` up to the one numbered `split`, and from there on to
    /// the next chunk. Both addresses are where live word 0 would go.
    pub to: Cell<[usize; 2]>,
    pub split: Cell<u16>,

    /// A bit for each word of the chunk. All the words of an object are marked.
    pub marks: [Cell<u64>; CARDS],
    /// In marking, the index of the word at which the card's first grey object starts, or 0. In
    /// compacting, the number of marks before the card.
    pub cards: [Cell<u16>; CARDS],
}

/// A chunk that the heap holds.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Chunk(ptr::NonNull<ChunkHead>);

impl Deref for Chunk {
    type Target = ChunkHead;

    #[inline]
    fn deref(&self) -> &ChunkHead {
        // SAFETY: only a block of spare chunks is given back, and only the pool knows of those.
        unsafe { self.0.as_ref() }
    }
}

impl Chunk {
    /// The address that a chunk would have if `address` were in it.
    #[inline]
    pub fn base_of(address: usize) -> usize {
        address & !(CHUNK - 1)
    }

    /// # Safety
    /// `address` is in a chunk.
    #[inline]
    pub unsafe fn containing(address: usize) -> Chunk {
        // SAFETY: chunks are aligned, and none is at 0.
        Chunk(unsafe { ptr::NonNull::new_unchecked(at(Self::base_of(address))) })
    }

    #[inline]
    pub fn base(self) -> usize {
        self.0.addr().get()
    }

    /// Where the first object goes.
    #[inline]
    pub fn start(self) -> usize {
        self.base() + size_of::<ChunkHead>()
    }

    /// Where the last object must end.
    #[inline]
    pub fn end(self) -> usize {
        self.start() + CAPACITY
    }

    #[inline]
    pub fn used(self) -> usize {
        self.used.get().into()
    }

    #[inline]
    pub fn set_used(self, bytes: usize) {
        debug_assert!(bytes <= CAPACITY);
        self.used.set(bytes as u16);
    }

    /// The number within the chunk of the word at `address`.
    #[inline]
    pub fn word_index(address: usize) -> usize {
        address % CHUNK / WORD
    }

    /// Where the mark of the word at `address` would be, if that were in a chunk.
    #[inline]
    pub fn address_of_mark(address: usize) -> usize {
        Self::base_of(address) + offset_of!(ChunkHead, marks) + Self::word_index(address) / 8
    }

    /// Makes the marks and the cards 0.
    pub fn clear_marks(self) {
        // SAFETY: both are arrays of numbers in cells.
        unsafe {
            ptr::from_ref(&self.marks).cast_mut().write_bytes(0, 1);
            ptr::from_ref(&self.cards).cast_mut().write_bytes(0, 1);
        }
    }

    #[inline]
    pub fn is_marked(self, object: ObjectRef) -> bool {
        let index = Self::word_index(object.reference() - WORD);
        self.marks[index / 64].get() >> (index % 64) & 1 != 0
    }

    /// Marks the words of the `bytes` at `start`, which are not 0.
    #[inline]
    pub fn mark(self, start: usize, bytes: usize) {
        let (first, words) = (Self::word_index(start), bytes / WORD);
        if first % 64 + words < 64 {
            self.marks[first / 64].update(|word| word | ((1 << words) - 1) << (first % 64));
        } else {
            self.mark_across(first, first + words - 1);
        }
    }

    /// Marks the words numbered `first` to `last`. Out of line, its loop costs the marker no registers.
    #[cold]
    #[inline(never)]
    fn mark_across(self, first: usize, last: usize) {
        let mut bits = u64::MAX << (first % 64);
        for word in &self.marks[first / 64..last / 64] {
            word.set(word.get() | core::mem::replace(&mut bits, u64::MAX));
        }
        self.marks[last / 64].update(|word| word | bits & u64::MAX >> (63 - last % 64));
    }

    /// The first word from `address` on whose mark is `wanted`.
    #[inline]
    fn next_word(self, address: usize, wanted: bool) -> Option<usize> {
        let (index, flip) = (Self::word_index(address), if wanted { 0 } else { u64::MAX });
        let (mut card, mut bits) = (index / 64, u64::MAX << (index % 64));
        loop {
            bits &= self.marks.get(card)?.get() ^ flip;
            if bits != 0 {
                return Some(self.base() + WORD * (64 * card + bits.trailing_zeros() as usize));
            }
            (card, bits) = (card + 1, u64::MAX);
        }
    }

    /// The marked objects from `address` on, which is inside none. It never looks back, so those that
    /// it has given may move.
    #[inline]
    pub fn marked_objects(self, mut address: usize) -> impl Iterator<Item = ObjectRef> {
        iter::from_fn(move || {
            // SAFETY: objects are marked whole, so the next marked word starts one.
            let object = unsafe { ObjectRef::starting_at(self.next_word(address, true)?) };
            address = object.end();
            Some(object)
        })
    }

    /// The longest runs of words before `end` that are not marked. It reads no object.
    pub fn unmarked_runs(self, end: usize) -> impl Iterator<Item = Range<usize>> {
        let mut address = self.start();
        iter::from_fn(move || {
            let start = self.next_word(address, false).filter(|&start| start < end)?;
            address = self.next_word(start, true).unwrap_or(end);
            Some(start..address)
        })
    }
}

/// A queue of chunks. A chunk is in at most one.
#[derive(Default)]
pub(super) struct ChunkList {
    first: Option<Chunk>,
    last: Option<Chunk>,
    len: usize,
}

impl ChunkList {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The chunks that it has now. More may be pushed meanwhile.
    pub fn iter(&self) -> impl Iterator<Item = Chunk> + use<> {
        iter::successors(self.first, |chunk| chunk.next.get()).take(self.len)
    }

    pub fn push(&mut self, chunk: Chunk) {
        chunk.next.set(None);
        self.append(&mut ChunkList { first: Some(chunk), last: Some(chunk), len: 1 });
    }

    /// Adds `chunk` right after `other`, which is in the list.
    pub fn insert_after(&mut self, other: Chunk, chunk: Chunk) {
        chunk.next.set(other.next.replace(Some(chunk)));
        self.last = if self.last == Some(other) { Some(chunk) } else { self.last };
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<Chunk> {
        let chunk = self.first?;
        (self.first, self.len) = (chunk.next.get(), self.len - 1);
        self.last = self.first.and(self.last);
        Some(chunk)
    }

    /// Moves all of `other` to its end.
    pub fn append(&mut self, other: &mut ChunkList) {
        let ChunkList { first, last, len } = core::mem::take(other);
        match self.last {
            Some(before) => before.next.set(first),
            None => self.first = first,
        }
        (self.last, self.len) = (last.or(self.last), self.len + len);
    }

    /// Orders the chunks by address: a radix sort, on the bits in which they differ.
    pub fn sort(&mut self) {
        let first = self.first.map_or(0, Chunk::base);
        let differing = self.iter().fold(0, |bits, chunk| bits | chunk.base() ^ first);
        for bit in stillpoint_mem::ones(differing as u64) {
            let mut halves = [ChunkList::default(), ChunkList::default()];
            while let Some(chunk) = self.pop() {
                halves[chunk.base() >> bit & 1].push(chunk);
            }
            halves.iter_mut().for_each(|half| self.append(half));
        }
    }
}
