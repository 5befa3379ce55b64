//! A cycle: one collection of the old space, done a slice at a time while the program goes on.
//!
//! Each phase is a row of small steps, and a slice takes steps until its budget is spent. Only two
//! kinds of step need the heap to be *quiet*, with no young object and nothing in the barrier's buffer:
//! the one that ends marking, and each that moves objects. A slice stops short of those, and the next
//! pause begins with a nursery collection.
//!
//! Marking ends. New objects are black, so the white ones only get fewer, and each attempt that fails
//! has found one of them.

use core::mem::take;

use super::Heap;
use super::chunks::{Chunk, Role, SURE_ROOM};
use super::full::FullCollection;
use super::holes::Sieve;
use super::large::Large;
use super::object::address_in;
use super::pacer::Choice;
use super::pool::{block_of, occupancy};
use super::remembered::Slot;
use super::work::{self, Budget};
use crate::Stack;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Idle,
    /// Enters each chunk and large object in the directory, chooses the candidates, and forgets
    /// their holes.
    Prepare,
    /// Marks all that is live, and records the referrers of the candidates.
    Mark,
    /// Ends the weak handles to white objects.
    ClearWeak,
    /// Moves the objects out of the candidates, a chunk at a time.
    Evacuate,
    /// Frees the white large objects, and makes holes of the small ones.
    Sweep,
    /// Gives the allocator the spare chunks that the next cycle will not need.
    Release,
}

/// How far a phase has come through the watched roots.
#[derive(Clone, Copy, Default)]
pub(super) struct RootCursor {
    pub handle: usize,
    pub stack: usize,
    pub range: usize,
    /// Within that range.
    pub word: usize,
}

#[derive(Default)]
pub(super) struct Cycle {
    pub phase: Phase,
    pub cursor: RootCursor,
    /// Whether the next step needs the heap to be quiet.
    pub is_waiting: bool,
    pub full: Option<FullCollection>,
    choice: Option<Choice>,
    sieve: Sieve,
    /// The next to be entered in the directory.
    next_large: Option<Large>,
}

impl Cycle {
    /// Whether marks count. The barrier then watches all stores, and new old objects are black.
    #[inline]
    pub fn is_tracing(&self) -> bool {
        matches!(self.phase, Phase::Mark | Phase::ClearWeak | Phase::Evacuate)
    }
}

impl Heap<'_> {
    /// Whether nothing refers to an old object in a way that the marker has not been shown, apart from
    /// the unwatched roots.
    pub(super) fn is_quiet(&self) -> bool {
        self.nursery.bytes() == 0 && self.remembered.len() == 0 && !self.roots.stacks.has_dirty()
    }

    /// Starts a cycle, unless the code has no barriers or there is no memory for their buffer.
    pub(super) fn begin_cycle(&mut self, choice: Option<Choice>) -> bool {
        let may_begin = self.config.barriers && self.open_buffers();
        if may_begin {
            self.open_cycle(choice);
        }
        may_begin
    }

    #[inline(never)]
    pub(super) fn open_cycle(&mut self, choice: Option<Choice>) {
        debug_assert_eq!(self.cycle.phase, Phase::Idle);
        self.pace_cycle(choice.as_ref());
        self.forget_lasting();
        self.old.directory.open(&mut self.source);
        if let Some(chunk) = self.old.current() {
            self.old.directory.add_chunk(chunk);
        }
        self.old.pending = take(&mut self.old.in_use);
        (self.marker.bytes, self.marker.references) = (0, 0);
        let next_large = self.old.large.iter().next();
        self.pacer.cycles_begun += 1;
        self.cycle = Cycle { phase: Phase::Prepare, choice, next_large, ..Cycle::default() };
    }

    /// Goes on with the cycle until it ends, waits, or has spent the budget.
    #[inline(never)]
    pub(super) fn advance(&mut self, stack: &mut Stack<'_>, budget: &mut Budget) {
        self.cycle.is_waiting = false;
        while !budget.is_spent() && !self.cycle.is_waiting {
            self.lend_to_referrers();
            match self.cycle.phase {
                Phase::Idle => break,
                Phase::Prepare => budget.spend(self.prepare_step()),
                Phase::Mark => self.mark_step(stack, budget),
                Phase::ClearWeak => budget.spend(self.clear_weak_step()),
                _ if self.is_about_to_slide() => break,
                Phase::Evacuate => budget.spend(self.evacuate_step(stack)),
                Phase::Sweep => budget.spend(self.sweep_step()),
                Phase::Release => budget.spend(self.release_step()),
            }
            // No step is free, so the least budget buys one.
            budget.spend(1);
        }
        self.cycle.is_waiting |= self.cycle.phase == Phase::Evacuate;
    }

    /// Leaves the cycle at once, without relying on the barrier's buffer. If marking has not ended it
    /// is undone, and otherwise the rest is done, with no objects moved.
    #[inline(never)]
    pub(super) fn abandon_cycle(&mut self, stack: &mut Stack<'_>) {
        self.marker.referrers.give_up();
        self.cycle.full = None;
        if matches!(self.cycle.phase, Phase::Prepare | Phase::Mark) {
            self.marker.clear();
            while self.marker.referrers.give_back_chunk(&mut self.old.pool) {}
            self.old.unmark();
            self.cycle = Cycle::default();
        }
        self.advance(stack, &mut { Budget::UNLIMITED });
    }

    /// Keeps enough whole chunks at hand for the referrers that a pause is likely to find.
    #[inline]
    fn lend_to_referrers(&mut self) {
        if !self.marker.referrers.is_recording() {
            return;
        }
        // Near the limit, the chunks are better spent on letting the cycle end.
        let bytes = self.config.pause_work.min(self.source.limit - self.source.held);
        let wanted = self.old.candidates.len().min(bytes / SURE_ROOM / 8 + 1);
        while self.marker.referrers.uncut.len() < wanted
            && self.has_room(self.promised_room() + SURE_ROOM)
            && let Some(chunk) = self.old.pool.take()
        {
            self.marker.referrers.uncut.push(chunk);
        }
    }

    fn prepare_step(&mut self) -> usize {
        if let Some(large) = self.cycle.next_large {
            self.cycle.next_large = large.next();
            self.old.directory.add_large(large);
        } else if let Some(chunk) = self.old.pending.pop() {
            self.old.directory.add_chunk(chunk);
            if self.is_to_be_emptied(chunk) {
                self.nominate(chunk);
            } else {
                self.old.in_use.push(chunk);
            }
        } else if !self.old.candidates.is_empty() && self.old.holes.sift(&mut self.cycle.sieve) {
            return work::HOLE;
        } else {
            if !self.old.candidates.is_empty() {
                self.marker.referrers.begin(self.config.most_referrers());
            }
            self.cycle.phase = Phase::Mark;
        }
        work::VISIT
    }

    /// A block is judged when the first of its chunks comes up.
    fn is_to_be_emptied(&mut self, chunk: Chunk) -> bool {
        let Some(choice) = &mut self.cycle.choice else { return false };
        let block = block_of(chunk);
        if block.verdict.get().0 != self.pacer.cycles_begun {
            let (chunks, used) = occupancy(block);
            let has_current = self.old.current().map(block_of) == Some(block);
            let is_chosen = choice.is_by_block && !has_current && choice.takes(chunks, used);
            block.verdict.set((self.pacer.cycles_begun, is_chosen));
            block.last_candidate.set(None);
            if is_chosen {
                self.old.pool.avoid(block);
            }
        }
        if choice.is_by_block { block.verdict.get().1 } else { choice.takes(1, chunk.used()) }
    }

    /// A block's candidates stay together in the list. Otherwise the copies from one block would fill
    /// the chunks that have just been freed in all the others.
    fn nominate(&mut self, chunk: Chunk) {
        chunk.role.set(Role::Candidate);
        chunk.next_referrer.set(0);
        chunk.referrers.set(0);
        match block_of(chunk).last_candidate.replace(Some(chunk)) {
            Some(sibling) => self.old.candidates.insert_after(sibling, chunk),
            None => self.old.candidates.push(chunk),
        }
    }

    fn mark_step(&mut self, stack: &mut Stack<'_>, budget: &mut Budget) {
        if self.mark_lasting(budget)
            || !self.marker.drain(self.old.directory.view(), &self.maps, budget)
        {
            return;
        }
        if let Some(work) = self.shade_next_roots() {
            return budget.spend(work);
        }
        if !self.is_quiet() {
            self.cycle.is_waiting = true;
            return;
        }
        // The program may have moved references into the unwatched roots, so they come last.
        let (directory, before) = (self.old.directory.view(), self.marker.bytes);
        self.roots.visit_unwatched(stack, &mut |root| _ = self.marker.shade_root(directory, *root));
        budget.spend(self.roots.unwatched_bytes(stack));
        if self.marker.bytes == before {
            (self.cycle.phase, self.cycle.cursor) = (Phase::ClearWeak, RootCursor::default());
        }
    }

    /// Shades the next few watched roots, and returns the work that it did, unless there are no more.
    #[inline(never)]
    fn shade_next_roots(&mut self) -> Option<usize> {
        let (roots, cursor, marker) = (&mut self.roots, &mut self.cycle.cursor, &mut self.marker);
        let directory = self.old.directory.view();
        if cursor.handle < roots.handles.end() {
            if let Some(&mut word) = roots.handles.strong(cursor.handle) {
                marker.shade_slot(directory, word, Slot::handle(cursor.handle));
            }
            cursor.handle += 1;
            Some(work::HANDLE)
        } else if cursor.stack < roots.stacks.end() {
            cursor.stack += 1;
            let shade = &mut |root: &mut usize| marker.shade_and_pin(directory, *root);
            Some(work::HANDLE + roots.stacks.visit(cursor.stack - 1, shade))
        } else {
            self.shade_next_stride().then_some(work::STRIDE)
        }
    }

    /// Shades the next few words of the remembered ranges, and tells whether there were any.
    pub(super) fn shade_next_stride(&mut self) -> bool {
        let (ranges, cursor) = (&mut self.roots.remembered, &mut self.cycle.cursor);
        if cursor.range >= ranges.end() {
            return false;
        }
        match ranges.at(cursor.range).and_then(|range| range.stride(cursor.word)) {
            Some((stride, next)) => {
                self.marker.shade_stride(self.old.directory.view(), stride);
                cursor.word = next;
            }
            None => (cursor.range, cursor.word) = (cursor.range + 1, 0),
        }
        true
    }

    fn clear_weak_step(&mut self) -> usize {
        let index = self.cycle.cursor.handle;
        if self.roots.handles.has_weak() && index < self.roots.handles.end() {
            self.cycle.cursor.handle += 1;
            self.clear_if_white(index);
        } else {
            self.cycle.phase = Phase::Evacuate;
        }
        work::SLOT
    }

    /// Ends the handle at `index` if it is weak and its object is white. Marking has ended.
    fn clear_if_white(&mut self, index: usize) {
        let (directory, tags) = (self.old.directory.view(), self.config.tags);
        self.roots.handles.update_weak(index, |&mut word| {
            let survives = !address_in(tags, word).is_some_and(|it| directory.is_white(it));
            if survives {
                // That marks nothing, but the handle may be a referrer.
                self.marker.shade_slot(directory, word, Slot::handle(index));
            }
            survives
        });
    }

    fn evacuate_step(&mut self, stack: &mut Stack<'_>) -> usize {
        if !self.old.candidates.is_empty()
            && self.marker.referrers.is_recording()
            && !self.is_quiet()
        {
            self.cycle.is_waiting = true;
            0
        } else if let Some(chunk) = self.old.candidates.pop() {
            self.evacuate(stack, chunk)
        } else if self.marker.referrers.give_back_chunk(&mut self.old.pool) {
            work::VISIT
        } else {
            self.cycle.phase = Phase::Sweep;
            self.old.begin_sweep(self.stress.is_some())
        }
    }

    fn sweep_step(&mut self) -> usize {
        let freed = self.old.large.sweep_next(&mut self.source).map(work::of_freeing);
        freed.or_else(|| self.old.sweep_next(self.stress.is_some())).unwrap_or_else(|| {
            self.stats.cycles += 1;
            self.pace_from(self.marker.bytes);
            self.cycle.phase = Phase::Release;
            0
        })
    }

    fn release_step(&mut self) -> usize {
        self.release_block().map(work::of_freeing).unwrap_or_else(|| {
            self.cycle.phase = Phase::Idle;
            0
        })
    }
}
