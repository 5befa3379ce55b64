//! The last step of a [full collection](super::full): sliding the old space together, as in the Compressor.
//!
//! Unlike evacuating and sweeping, it leaves no dead object and no hole, and needs no spare chunk. It needs a
//! quiet heap whose marking has ended, and cannot fail.
//!
//! Marking sets a bit for each word of a live object. An object's new address then follows from
//! the number of bits before it, so one pass both updates references and moves objects. That pass
//! cannot ask a header whether its object moves, since it may be overwritten. It asks the directory, as
//! marking does.

use core::ops::Range;

use stillpoint_codegen::ir::Tags;

use super::Heap;
use super::chunks::{CAPACITY, Chunk, ChunkList, Role};
use super::directory::{DirectoryView, Found};
use super::object::{ObjectRef, POISON, RefMap, WORD, address_in, at, fill};
use crate::Stack;

/// Where the marked word at `address` goes.
///
/// # Safety
/// The address is in a chunk, and the moves are planned.
#[inline(always)]
unsafe fn destination(address: usize) -> usize {
    // SAFETY: the address is in a chunk.
    let chunk = unsafe { Chunk::containing(address) };
    let index = Chunk::word_index(address);
    let earlier = chunk.marks[index / 64].get() & ((1 << (index % 64)) - 1);
    let rank = usize::from(chunk.cards[index / 64].get()) + earlier.count_ones() as usize;
    let [before, after] = chunk.to.get();
    (if rank < chunk.split.get().into() { before } else { after }) + WORD * rank
}

/// Changes references to where their objects will be.
#[derive(Clone, Copy)]
struct Relocator<'h> {
    directory: DirectoryView<'h>,
    maps: &'h [RefMap],
    tags: Tags,
}

impl Relocator<'_> {
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn update(&self, word: &mut usize) {
        let Some(address) = address_in(self.tags, *word) else { return };
        *word ^= address
            ^ match self.directory.find(address) {
                // SAFETY: the header is in a chunk, and there is a relocator only once moves are planned.
                Found::Small(..) => WORD + unsafe { destination(address - WORD) },
                Found::Large(large) => large.destination(),
                Found::Nothing => address,
            };
    }

    #[inline(never)]
    fn update_object(&self, object: ObjectRef) {
        object.scan(
            self.maps,
            #[inline(always)]
            |word| self.update(word),
        );
    }
}

/// Fills in the chunk's counts of marked words, and returns the bytes that are live.
fn count_marks(chunk: Chunk) -> usize {
    let mut words = 0;
    for (marks, before) in chunk.marks.iter().zip(&chunk.cards) {
        before.set(words);
        words += marks.get().count_ones() as u16;
    }
    WORD * usize::from(words)
}

/// Updates and moves the live objects of a chunk, and returns how many did move.
#[inline(never)]
fn compact(chunk: Chunk, relocator: &Relocator<'_>) -> u64 {
    // Neighbours that stay neighbours are moved together.
    let (mut run, mut distance) = (0..0, 0);
    let flush = |run: Range<usize>, distance: usize| {
        if distance != 0 {
            // SAFETY: the plan sends objects to spare room, or down over those that have left.
            unsafe { at::<u8>(run.start).copy_to(at(run.start.wrapping_add(distance)), run.len()) }
        }
    };
    let (mut live, mut moved, split) = (0, 0, WORD * usize::from(chunk.split.get()));
    for object in chunk.marked_objects(chunk.start()) {
        relocator.update_object(object);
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

/// Decides where the live objects of each chunk go, and sets the bytes that each will then use. They fit
/// in what is left of one chunk and the whole of the next, so each chunk's objects are split at most once.
fn plan(chunks: &ChunkList) {
    let mut targets = chunks.iter();
    let Some(mut target) = targets.next() else { return };
    let mut top = target.start();
    for chunk in chunks.iter() {
        chunk.set_used(0);
        let live = count_marks(chunk);
        let (first_part, mut fitting) = (top, live);
        if live > target.end() - top {
            let ends = chunk.marked_objects(chunk.start()).scan(0, |end, object| {
                *end += object.header().extent();
                Some(*end)
            });
            fitting = ends.take_while(|&end| end <= target.end() - top).last().unwrap_or(0);
            target.set_used(top + fitting - target.start());
            target = targets.next().expect("objects never slide past their own chunk");
            top = target.start() - fitting;
        }
        chunk.split.set((fitting / WORD) as u16);
        chunk.to.set([first_part, top]);
        top += live;
    }
    target.set_used(top - target.start());
}

impl Heap<'_> {
    /// Frees the dead old objects. Under stress it moves every live one, as far as memory allows, and
    /// poisons where it was.
    #[inline(never)]
    pub(super) fn slide(&mut self, stack: &mut Stack<'_>) {
        let moves_all = self.stress.is_some();
        self.old.retire_current();
        self.old.holes.clear();
        if moves_all {
            self.has_room(self.old.bytes + CAPACITY / 2);
            self.old.large.plan_moves(&mut self.source);
        }
        let mut chunks = self.compaction_order(moves_all);
        plan(&chunks);

        let (directory, maps, tags) = (self.old.directory.view(), &*self.maps, self.config.tags);
        let relocator = Relocator { directory, maps, tags };
        let update: &mut dyn FnMut(&mut usize) = &mut |root| relocator.update(root);
        self.roots.visit_strong(stack, update);
        let handles = &mut self.roots.handles;
        for index in 0..handles.end() {
            if let Some(word) = handles.weak(index) {
                update(word);
            }
        }
        let large = self.old.large.iter().filter(|large| large.is_marked.get());
        large.for_each(|large| relocator.update_object(large.object()));
        self.stats.moved_objects += chunks.iter().map(|it| compact(it, &relocator)).sum::<u64>();

        self.old.directory.clear();
        self.old.large.sweep(&mut self.source);
        self.stats.moved_objects += self.old.large.make_moves(&mut self.source);
        self.old.bytes = 0;
        while let Some(chunk) = chunks.pop() {
            self.put_back(chunk, moves_all);
        }
        self.roots.handles.table().trim();
        self.pace_from(self.old.all_bytes());
        while self.release_block().is_some() {}
    }

    /// The chunks in the order in which they are to be filled. By address, the objects end up in the
    /// fewest blocks. With spare chunks first, all of them move.
    #[inline(never)]
    fn compaction_order(&mut self, spares_first: bool) -> ChunkList {
        let (pool, mut chunks) = (&mut self.old.pool, ChunkList::default());
        let spares = if spares_first { self.old.in_use.len() * 8 / 7 + 1 } else { pool.stranded() };
        (0..spares).map_while(|_| pool.take()).for_each(|chunk| chunks.push(chunk));
        chunks.append(&mut self.old.in_use);
        if !spares_first {
            chunks.sort();
        }
        chunks
    }

    fn put_back(&mut self, chunk: Chunk, poisons: bool) {
        let top = chunk.start() + chunk.used();
        chunk.clear_marks();
        if poisons && chunk.role.get() != Role::Spare {
            // SAFETY: the objects that were here have moved or died.
            unsafe { fill(top, chunk.end(), POISON) };
        }
        self.old.bytes += chunk.used();
        if chunk.used() == 0 { self.old.pool.put(chunk) } else { self.old.resume_in(chunk, top) }
    }
}
