//! The grey objects: those that are marked, and whose references have not been followed yet.
//!
//! Small ones wait on a stack of fixed size. One that does not fit is flagged in its header, its card
//! notes where to look for it, and its chunk is listed. So the set never needs memory, and no object
//! is scanned twice. Large objects are listed through their heads.

use core::mem::take;

use super::chunks::Chunk;
use super::large::Large;
use super::object::{ObjectRef, WORD, at};
use super::source::{Block, Supplier};

/// The stack takes at least all the objects of one card.
const CARD_BYTES: usize = 64 * WORD;
const LARGEST: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Grey {
    stack: Block,
    top: usize,
    chunks: Option<Chunk>,
    large: Option<Large>,
}

impl Grey {
    /// Gets a stack, unless it has one. Without one there can be no small objects.
    pub fn open(&mut self, source: &mut Supplier<'_>) -> bool {
        if self.stack.size == 0 {
            let sizes = [1 << (source.limit / 256).clamp(CARD_BYTES, LARGEST).ilog2(), CARD_BYTES];
            self.stack =
                sizes.iter().find_map(|&it| source.take(it, WORD, false)).unwrap_or_default();
            self.top = self.stack.start;
        }
        self.stack.size != 0
    }

    pub fn close(&mut self, source: &mut Supplier<'_>) {
        // SAFETY: the stack is forgotten.
        unsafe { source.give_back(take(self).stack) };
    }

    #[inline(always)]
    pub fn push(&mut self, object: ObjectRef, chunk: Chunk) {
        if self.top < self.stack.end() {
            // SAFETY: the entry is in the stack.
            unsafe { at::<ObjectRef>(self.top).write(object) };
            self.top += WORD;
        } else {
            self.spill(object, chunk);
        }
    }

    #[inline(never)]
    fn spill(&mut self, object: ObjectRef, chunk: Chunk) {
        object.set_header(object.header().with_spilled(true));
        let index = Chunk::word_index(object.start()) as u16;
        let card = &chunk.cards[usize::from(index / 64)];
        card.update(|first| if first == 0 { index } else { first.min(index) });
        if !chunk.is_grey.replace(true) {
            chunk.next_grey.set(self.chunks.replace(chunk));
        }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<ObjectRef> {
        (self.top > self.stack.start).then(|| {
            self.top -= WORD;
            // SAFETY: `push` wrote the entry.
            unsafe { at::<ObjectRef>(self.top).read() }
        })
    }

    /// Moves spilled objects of one chunk to the empty stack, until that is half full. Returns the
    /// number of objects that it looked at, unless none were spilled.
    pub fn refill(&mut self) -> Option<usize> {
        let (chunk, mut seen) = (self.chunks?, 0);
        for card in chunk.cards.iter().filter(|card| card.get() != 0) {
            if self.top + CARD_BYTES > self.stack.start + CARD_BYTES.max(self.stack.size / 2) {
                return Some(seen);
            }
            let first = chunk.base() + WORD * usize::from(card.take());
            let end = (first + 1).next_multiple_of(CARD_BYTES);
            for object in chunk.marked_objects(first).take_while(|object| object.start() < end) {
                seen += 1;
                if object.header().is_spilled() {
                    object.set_header(object.header().with_spilled(false));
                    self.push(object, chunk);
                }
            }
        }
        chunk.is_grey.set(false);
        self.chunks = chunk.next_grey.get();
        Some(seen)
    }

    pub fn push_large(&mut self, large: Large) {
        large.next_grey.set(self.large.replace(large));
    }

    pub fn pop_large(&mut self) -> Option<Large> {
        self.large.inspect(|large| self.large = large.next_grey.get())
    }

    /// Forgets all of them.
    pub fn clear(&mut self) {
        (self.top, self.large) = (self.stack.start, None);
        while self.refill().is_some() {
            self.top = self.stack.start;
        }
    }

    /// Those that are not spilled.
    pub fn iter(&self) -> impl Iterator<Item = ObjectRef> {
        // SAFETY: `push` wrote the entries.
        let stacked = (self.stack.start..self.top).step_by(WORD).map(|it| unsafe { *at(it) });
        stacked
            .chain(core::iter::successors(self.large, |it| it.next_grey.get()).map(Large::object))
    }
}
