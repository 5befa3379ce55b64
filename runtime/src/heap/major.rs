//! The full collection: mark, then slide the old space together, as in the Compressor.
//!
//! Needs an empty nursery and no remembered slots. Guarantees that the old space holds only live
//! objects, packed in their old order. It needs no memory of its own, and so cannot fail.
//!
//! Marking sets a bit for each word of a live object. An object's new address then follows from
//! the number of bits before it, so one pass both updates references and moves objects. That pass
//! cannot ask a header whether its object moves, since it may be overwritten. It asks the
//! [`Directory`], as marking does.

use core::mem::replace;
use core::ops::Range;

use super::Heap;
use super::chunks::Chunk;
use super::directory::{Directory, Found};
use super::large::Large;
use super::object::{ObjectRef, POISON, RefMap, WORD, at, fill, prefetch};
use crate::Stack;

/// How many references wait for their objects to reach the cache.
const WAITING: usize = 16;

/// The objects that are marked and not yet scanned.
struct Tracer<'b> {
    directory: Directory<'b>,
    /// A stack in the remembered slots' buffer.
    stack: Range<usize>,
    top: usize,
    /// When that is full, an object's chunk is listed instead, and all of it scanned again.
    grey_chunks: Option<Chunk>,
    grey_large: Option<Large>,
}

impl Tracer<'_> {
    /// Marks what `word` refers to, if that is in the heap.
    #[inline(always)]
    fn mark(&mut self, word: usize) {
        match self.directory.find(word) {
            Found::Small(object, chunk) => {
                let start = object.start();
                if !chunk.is_marked(start) {
                    chunk.mark(start, object.header().extent());
                    self.push(object, chunk);
                }
            }
            Found::Large(large) if !large.is_marked.replace(true) => {
                large.next_grey.set(self.grey_large.replace(large));
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn push(&mut self, object: ObjectRef, chunk: Chunk) {
        if self.top < self.stack.end {
            // SAFETY: the entry is in the buffer, which has no other use now.
            unsafe { at::<ObjectRef>(self.top).write(object) };
            self.top += WORD;
        } else if !chunk.is_grey.replace(true) {
            chunk.next_grey.set(self.grey_chunks.replace(chunk));
        }
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<ObjectRef> {
        (self.top > self.stack.start).then(|| {
            self.top -= WORD;
            // SAFETY: `push` wrote the entry.
            unsafe { at::<ObjectRef>(self.top).read() }
        })
    }

    /// Scans `first`, if any, and then until the stack is empty.
    #[inline(never)]
    fn drain(&mut self, maps: &[RefMap], mut first: Option<ObjectRef>) {
        // A reference waits in a ring until it is pushed out, so that cache misses overlap.
        let (mut ring, mut oldest, mut newest) = ([0; WAITING], 0, 0);
        loop {
            if let Some(object) = first.take().or_else(|| self.pop()) {
                object.scan(
                    maps,
                    #[inline(always)]
                    |slot| {
                        if *slot != 0 {
                            prefetch(slot.wrapping_sub(WORD));
                            prefetch(slot.wrapping_add(6 * WORD));
                            let pushed_out = replace(&mut ring[newest % WAITING], *slot);
                            newest += 1;
                            if newest - oldest > WAITING {
                                oldest += 1;
                                self.mark(pushed_out);
                            }
                        }
                    },
                );
            } else if oldest != newest {
                self.mark(ring[oldest % WAITING]);
                oldest += 1;
            } else {
                return;
            }
        }
    }

    fn finish(&mut self, maps: &[RefMap]) {
        self.drain(maps, None);
        loop {
            if let Some(large) = self.grey_large {
                self.grey_large = large.next_grey.get();
                self.drain(maps, Some(large.object()));
            } else if let Some(chunk) = self.grey_chunks {
                self.grey_chunks = chunk.next_grey.get();
                chunk.is_grey.set(false);
                chunk.marked_objects().for_each(|object| self.drain(maps, Some(object)));
            } else {
                return;
            }
        }
    }
}

/// Where the marked word at `address` goes.
///
/// # Safety
/// The address is in a chunk, and the moves are planned.
#[inline(always)]
unsafe fn destination(address: usize) -> usize {
    // SAFETY: the caller's promise.
    let chunk = unsafe { Chunk::containing(address) };
    let index = Chunk::word_index(address);
    let earlier = chunk.marks[index / 64].get() & ((1 << (index % 64)) - 1);
    let rank = usize::from(chunk.marked_before[index / 64].get()) + earlier.count_ones() as usize;
    let [before, after] = chunk.to.get();
    (if rank < chunk.split.get() { before } else { after }) + WORD * rank
}

/// The value that `word` has once all has moved.
#[inline(always)]
fn relocated(word: usize, directory: &Directory<'_>) -> usize {
    match directory.find(word) {
        // SAFETY: the header is in a chunk, and words are updated only once the moves are planned.
        Found::Small(..) => WORD + unsafe { destination(word - WORD) },
        Found::Large(large) => large.destination(),
        Found::Nothing => word,
    }
}

#[inline(always)]
fn update_references(object: ObjectRef, maps: &[RefMap], directory: &Directory<'_>) {
    object.scan(
        maps,
        #[inline(always)]
        |slot| {
            if *slot != 0 {
                *slot = relocated(*slot, directory);
            }
        },
    );
}

/// Fills in the chunk's counts of marked words, and returns the bytes that are live.
fn count_marks(chunk: Chunk) -> usize {
    let mut words = 0;
    for (marks, before) in chunk.marks.iter().zip(&chunk.marked_before) {
        before.set(words);
        words += marks.get().count_ones() as u16;
    }
    WORD * usize::from(words)
}

/// Updates and moves the live objects of a chunk, and returns how many did move.
#[inline(never)]
fn compact(chunk: Chunk, maps: &[RefMap], directory: Directory<'_>) -> u64 {
    // Neighbours that stay neighbours are moved together.
    let (mut run, mut distance) = (0..0, 0);
    let flush = |run: Range<usize>, distance: usize| {
        if distance != 0 {
            // SAFETY: the plan sends objects to spare room, or down over those that have left.
            unsafe { at::<u8>(run.start).copy_to(at(run.start.wrapping_add(distance)), run.len()) }
        }
    };
    let (mut live, mut moved, split) = (0, 0, WORD * chunk.split.get());
    for object in chunk.marked_objects() {
        update_references(object, maps, &directory);
        let (start, end) = (object.start(), object.end());
        if start != run.end || live == split {
            flush(run, distance);
            distance = (chunk.to.get()[usize::from(live >= split)] + live).wrapping_sub(start);
            run = start..start;
        }
        run.end = end;
        live += end - start;
        moved += u64::from(distance != 0);
    }
    flush(run, distance);
    moved
}

impl Heap<'_> {
    /// Frees the dead old objects. With `move_all` it moves every live one, as far as memory
    /// allows, and poisons where it was.
    pub(super) fn collect_old(&mut self, stack: &mut Stack<'_>, move_all: bool) {
        if move_all {
            let in_current = self.chunks.current().map_or(0, |chunk| chunk.end() - chunk.start());
            self.chunks.reserve(&mut self.source, self.chunks.bytes + in_current);
            self.chunks.put_spares_first();
        }
        let buffer = self.remembered.block;
        // SAFETY: no slots are remembered, and the nursery hands out nothing without a buffer.
        let mut directory =
            unsafe { Directory::new(&self.chunks, &self.large, buffer.start, buffer.size) };
        self.mark(stack, directory, buffer.start + directory.bytes()..buffer.end());
        self.large.sweep(&mut self.source);
        directory.reindex(&self.large);
        if move_all {
            self.large.plan_moves(&mut self.source);
        }
        let in_use = self.chunks.in_use();
        let finished = self.chunks.in_use();
        self.plan_compaction();

        let maps = &*self.maps;
        self.roots.visit(stack, true, &mut |root| *root = relocated(*root, &directory));
        self.large.iter().for_each(|large| update_references(large.object(), maps, &directory));
        self.stats.moved_objects +=
            in_use.map(|chunk| compact(chunk, maps, directory)).sum::<u64>();
        self.stats.moved_objects += self.large.make_moves(&mut self.source);
        for chunk in finished {
            let top = chunk.compacted_top.get();
            let old_top = chunk.top.replace(top);
            if move_all && top < old_top {
                // SAFETY: the objects that were here have moved or died.
                unsafe { fill(top, old_top, POISON) };
            }
        }
    }

    fn mark(&mut self, stack: &mut Stack<'_>, directory: Directory<'_>, room: Range<usize>) {
        self.chunks.in_use().for_each(Chunk::clear_marks);
        let mut tracer =
            Tracer { directory, top: room.start, stack: room, grey_chunks: None, grey_large: None };
        self.roots.visit_lasting(true, &mut |root| tracer.mark(*root));
        if self.config.reports_overwrites {
            tracer.finish(&self.maps);
            let in_chunks: usize = self.chunks.in_use().map(count_marks).sum();
            self.note_lasting(in_chunks + self.large.marked_bytes());
        }
        self.roots.visit_transient(stack, &mut |root| tracer.mark(*root));
        tracer.finish(&self.maps);
    }

    /// Decides where the live objects of each chunk go. They fit in what is left of one chunk and
    /// the whole of the next, so each chunk's objects are split at most once.
    fn plan_compaction(&mut self) {
        let Some(mut target) = self.chunks.first else { return };
        let (mut top, mut index, mut all) = (target.start(), 0, 0);
        for chunk in self.chunks.in_use() {
            chunk.compacted_top.set(chunk.start());
            let live = count_marks(chunk);
            let (first_part, mut fitting) = (top, live);
            if live > target.end() - top {
                let ends = chunk.marked_objects().scan(0, |end, object| {
                    *end += object.header().extent();
                    Some(*end)
                });
                fitting = ends.take_while(|&end| end <= target.end() - top).last().unwrap_or(0);
                target.compacted_top.set(top + fitting);
                target = target.next.get().expect("objects never slide past their own chunk");
                (top, index) = (target.start() - fitting, index + 1);
            }
            chunk.split.set(fitting / WORD);
            chunk.to.set([first_part, top]);
            top += live;
            all += live;
        }
        target.compacted_top.set(top);
        self.chunks.bytes = all;
        self.chunks.rewind(target, index);
    }
}
