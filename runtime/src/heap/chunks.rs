//! The old space: a list of aligned chunks, packed with small objects.
//!
//! The chunks up to the current one are in use and the rest are spare. Collections fill them in
//! order and compact toward the front, so memory goes back to the allocator from the end.

use core::cell::Cell;
use core::ops::Deref;
use core::{iter, ptr};

use super::object::{ObjectRef, WORD, at, objects};
use super::source::{Block, Supplier};

pub(super) const CHUNK: usize = 64 * 1024;
/// The largest extent of an object in the nursery or in a chunk.
pub(super) const SMALL: usize = 8 * 1024;
/// The bytes that copying an object may read and write past its end.
pub(super) const OVERRUN: usize = 32;
/// The bytes of objects that a chunk is sure to take, whatever their sizes.
const SURE_ROOM: usize = CHUNK - size_of::<ChunkHead>() - OVERRUN - SMALL;
/// Once there are `FEW` chunks, they are asked of the allocator `MANY` at a time. That makes 2 MiB,
/// which it can back with one huge page.
const FEW: usize = 8;
const MANY: usize = 32;

pub(super) const MARK_WORDS: usize = CHUNK / WORD / 64;

/// The start of a chunk. All but the first three fields have meaning only in a full collection.
pub(super) struct ChunkHead {
    pub next: Cell<Option<Chunk>>,
    /// The end of the objects.
    pub top: Cell<usize>,
    /// The memory of this chunk and the next few, if it is the first of them.
    block: Block,
    /// The next chunk in its bucket of the [`Directory`](super::directory::Directory).
    pub same_bucket: Cell<Option<Chunk>>,
    /// Whether the chunk has marked objects that did not fit on the mark stack, and the next such.
    pub is_grey: Cell<bool>,
    pub next_grey: Cell<Option<Chunk>>,
    /// The chunk's live words go to `to[0]` up to the word numbered `split`, and from there on to
    /// the next chunk. Both addresses are where live word 0 would go.
    pub to: Cell<[usize; 2]>,
    pub split: Cell<usize>,
    pub compacted_top: Cell<usize>,
    /// A bit for each word of the chunk, and the number that are set before each 64.
    pub marks: [Cell<u64>; MARK_WORDS],
    pub marked_before: [Cell<u16>; MARK_WORDS],
}

/// A chunk that is in the list.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Chunk(ptr::NonNull<ChunkHead>);

impl Deref for Chunk {
    type Target = ChunkHead;

    #[inline]
    fn deref(&self) -> &ChunkHead {
        // SAFETY: a chunk leaves the list only between collections, when none is borrowed.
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
        self.base() + CHUNK - OVERRUN
    }

    /// The number within the chunk of the word at `address`.
    #[inline]
    pub fn word_index(address: usize) -> usize {
        address % CHUNK / WORD
    }

    pub fn objects(self) -> impl Iterator<Item = ObjectRef> {
        // SAFETY: a chunk is packed with objects up to its top.
        unsafe { objects(self.start(), self.top.get()) }
    }

    pub fn clear_marks(self) {
        self.marks.iter().for_each(|word| word.set(0));
    }

    #[inline]
    pub fn is_marked(self, address: usize) -> bool {
        let index = Self::word_index(address);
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

    /// The first marked word from `address` on.
    #[inline]
    fn next_marked(self, address: usize) -> Option<usize> {
        let index = Self::word_index(address);
        let (mut word, mut bits) = (index / 64, u64::MAX << (index % 64));
        loop {
            bits &= self.marks.get(word)?.get();
            if bits != 0 {
                return Some(self.base() + WORD * (64 * word + bits.trailing_zeros() as usize));
            }
            (word, bits) = (word + 1, u64::MAX);
        }
    }

    /// The marked objects, in order. It never looks back, so those that it has given may move.
    #[inline]
    pub fn marked_objects(self) -> impl Iterator<Item = ObjectRef> {
        let mut address = self.start();
        iter::from_fn(move || {
            // SAFETY: objects are marked whole, so the next marked word starts one.
            let object = unsafe { ObjectRef::starting_at(self.next_marked(address)?) };
            address = object.end();
            Some(object)
        })
    }

    /// This chunk and all after it.
    pub fn onward(first: Option<Chunk>) -> impl Iterator<Item = Chunk> {
        iter::successors(first, |chunk| chunk.next.get())
    }
}

#[derive(Default)]
pub(super) struct Chunks {
    pub first: Option<Chunk>,
    current: Option<Chunk>,
    last: Option<Chunk>,
    count: usize,
    spare: usize,
    /// The bytes of all the objects.
    pub bytes: usize,
    /// Whether chunks are taken one at a time, so that they can be reordered.
    singly: bool,
}

impl Chunks {
    pub fn new(singly: bool) -> Self {
        Chunks { singly, ..Self::default() }
    }

    pub fn current(&self) -> Option<Chunk> {
        self.current
    }

    /// The chunks that may hold objects.
    pub fn in_use(&self) -> impl Iterator<Item = Chunk> + use<> {
        Chunk::onward(self.first).take(self.count - self.spare)
    }

    /// Makes the first spare chunk the current one.
    pub fn advance(&mut self) -> Chunk {
        self.current = self.current.and_then(|chunk| chunk.next.get());
        self.spare -= 1;
        self.current.expect("room for the whole nursery is reserved before it is handed out")
    }

    /// Makes the chunk that is number `index` in the list the current one.
    pub fn rewind(&mut self, chunk: Chunk, index: usize) {
        (self.current, self.spare) = (Some(chunk), self.count - 1 - index);
    }

    /// The bytes of small objects that are sure to fit, if the chunks may take `memory` in all.
    pub fn room_within(&self, memory: usize) -> usize {
        let spare = (memory / CHUNK).saturating_sub(self.count - self.spare);
        self.room_in_current() + spare * SURE_ROOM
    }

    pub fn room_in_current(&self) -> usize {
        self.current.map_or(0, |chunk| chunk.end() - chunk.top.get()).saturating_sub(SMALL)
    }

    pub fn sure_room(&self) -> usize {
        self.room_in_current() + self.spare * SURE_ROOM
    }

    /// Makes sure that `bytes` of small objects can be added without allocating.
    pub fn reserve(&mut self, source: &mut Supplier<'_>, bytes: usize) -> bool {
        while self.sure_room() < bytes {
            let is_roomy = MANY * CHUNK <= source.limit / 16;
            let many = !self.singly && self.count >= FEW && is_roomy;
            if !(many && self.add(source, MANY) || self.add(source, 1)) {
                return false;
            }
        }
        true
    }

    fn add(&mut self, source: &mut Supplier<'_>, chunks: usize) -> bool {
        let Some(block) = source.take(chunks * CHUNK, CHUNK, false) else { return false };
        for base in (block.start..block.end()).step_by(CHUNK) {
            // SAFETY: the block is fresh and aligned, and zeros are a valid head.
            let chunk = unsafe {
                at::<ChunkHead>(base).write_bytes(0, 1);
                if base == block.start {
                    (*at::<ChunkHead>(base)).block = block;
                }
                Chunk::containing(base)
            };
            chunk.top.set(chunk.start());
            match self.last.replace(chunk) {
                Some(last) => {
                    last.next.set(Some(chunk));
                    self.spare += 1;
                }
                None => (self.first, self.current) = (Some(chunk), Some(chunk)),
            }
            self.count += 1;
        }
        true
    }

    /// Puts the spare chunks first and counts them as in use, so that compacting moves everything.
    pub fn put_spares_first(&mut self) {
        let (Some(current), Some(last)) = (self.current, self.last) else { return };
        if let Some(spare) = current.next.take() {
            last.next.set(self.first.replace(spare));
            (self.last, self.spare) = (Some(current), 0);
        }
    }

    /// Gives back the spare chunks beyond those that `bytes` more of objects would fill.
    pub fn trim(&mut self, source: &mut Supplier<'_>, bytes: usize) {
        let mut kept = Chunk::onward(self.current).enumerate().skip(bytes.div_ceil(SURE_ROOM));
        let ends_block = |chunk: &Chunk| chunk.next.get().is_some_and(|next| next.block.size != 0);
        if let Some((spare, last)) = kept.find(|(_, chunk)| ends_block(chunk)) {
            self.count -= self.spare - spare;
            (self.last, self.spare) = (Some(last), spare);
            // SAFETY: these chunks are spare, and no longer in the list.
            unsafe { free(source, last.next.take()) };
        }
    }

    /// Gives back everything.
    pub fn clear(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: the list is forgotten.
        unsafe { free(source, core::mem::take(self).first) }
    }
}

/// # Safety
/// The chunks from `next` on are whole blocks, and are not used again.
unsafe fn free(source: &mut Supplier<'_>, mut next: Option<Chunk>) {
    while let Some(chunk) = next {
        let block = chunk.block;
        next = Chunk::onward(next).nth(block.size / CHUNK);
        // SAFETY: the caller's promise is passed on.
        unsafe { source.give_back(block) };
    }
}
