//! The long pauses: the rest of a cycle done at once, and the full collection.
//!
//! A full collection is a cycle with two differences. It marks from the [lasting](super::exhaustion) roots
//! first, and where another cycle would evacuate and sweep, it [slides](super::compact) the old space together.
//!
//! Both kinds of pause are rows of slices, and end early if the running call is to stop or may not thrash. The cycle then
//! stays under way, so stopping costs nothing, and no work is lost: calls that are each too short for a
//! full collection still get it done between them. Only the slide is one step, since no reference is
//! right until all are.

use super::Heap;
use super::cycle::Phase;
use super::exhaustion::SLACK;
use super::work::{self, Budget};
use crate::Stack;

/// Why a pause is long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The limit or the allocator has refused a request.
    Refusal,
    /// The client has asked for it.
    Request,
    /// Stress, lost stores, or a [starved](super::starvation) request. The host is not told
    /// of this work, and cannot stop it: a program that loses stores in each call would never let a cycle end.
    Forced,
}

/// What a cycle has if it is a full collection.
#[derive(Clone, Copy)]
pub(super) struct FullCollection {
    cause: Cause,
    /// The bytes that the lasting roots are known to reach.
    lasting: usize,
    /// While it is marking from those, the next handle to look at.
    next_handle: Option<usize>,
    may_stop: bool,
    has_stopped: bool,
}

impl Heap<'_> {
    /// Takes the cycle to its end, and after it a whole full collection if `then_fully`, unless the call is
    /// to stop first. The heap is quiet, and held `bytes` of objects before the pause. Returns the work that it did.
    #[inline(always)]
    pub(super) fn collect_at_once(
        &mut self,
        stack: &mut Stack<'_>,
        cause: Cause,
        mut then_fully: bool,
        bytes: usize,
    ) -> usize {
        let (mut work, mut charged) = (0, 0);
        loop {
            if self.cycle.phase == Phase::Idle {
                if !core::mem::take(&mut then_fully) {
                    return work;
                }
                self.begin_full(cause);
            }
            let may_stop = self.cycle.full.is_none_or(|full| full.may_stop);
            // That takes a step, so the collection gets on however little the calls can pay.
            let is_unpaid = charged != 0 && !stack.may_thrash();
            if may_stop && (is_unpaid || stack.should_stop()) && self.open_buffers() {
                if let Some(full) = &mut self.cycle.full {
                    full.has_stopped = true;
                }
                return work;
            }
            if self.is_about_to_slide() {
                let slid = self.end_full(stack);
                work += slid;
                if cause == Cause::Request {
                    charged += slid;
                    stack.charge_allowance(slid);
                }
                // If an earlier call began that one, another would be stopped in the same way.
                then_fully &= !self.has_garbage_at_most(SLACK);
                continue;
            }
            let (marked, mut budget) =
                (self.marker.bytes, Budget::new(self.config.unbroken_work()));
            self.advance(stack, &mut budget);
            work += budget.spent().max(self.marker.bytes - marked);

            // An allocation has paid for each byte that is freed, and what is not marked yet may be.
            let due = match cause {
                Cause::Refusal => work.saturating_sub(bytes.saturating_sub(self.marker.bytes)),
                Cause::Request => work,
                Cause::Forced => 0,
            };
            if due > charged {
                stack.charge_allowance(due - core::mem::replace(&mut charged, due));
            }
        }
    }

    /// It needs no barriers and no buffers, as long as the program does not run before it has ended.
    #[inline(never)]
    pub(super) fn begin_full(&mut self, cause: Cause) {
        let may_stop = cause != Cause::Forced && self.config.barriers;
        self.forget_refusals();
        self.open_cycle(None);
        self.cycle.full = Some(FullCollection {
            cause,
            lasting: 0,
            next_handle: Some(0),
            may_stop,
            has_stopped: false,
        });
    }

    /// Takes a step of marking from the lasting roots, and tells whether there was one to take.
    pub(super) fn mark_lasting(&mut self, budget: &mut Budget) -> bool {
        let Some(full @ FullCollection { next_handle: Some(index), .. }) = self.cycle.full else {
            return false;
        };
        // What the program has had shaded since the last step need not be lasting, so the count ends there.
        let is_pure = self.marker.bytes == full.lasting;
        let mut next_handle = is_pure.then_some(index);
        if is_pure && self.marker.drain(self.old.directory.view(), &self.maps, budget) {
            if index < self.roots.handles.end() {
                let word = self.roots.handles.lasting(index).unwrap_or(0);
                self.marker.shade_root(self.old.directory.view(), word);
                next_handle = Some(index + 1);
                budget.spend(work::HANDLE);
            } else if self.shade_next_stride() {
                budget.spend(work::STRIDE);
            } else {
                let (directory, marker) = (self.old.directory.view(), &mut self.marker);
                let before = marker.bytes;
                self.roots.visit_lasting_unwatched(&mut |it| _ = marker.shade_root(directory, *it));
                next_handle = next_handle.filter(|_| marker.bytes != before);
            }
        }
        let lasting = if is_pure { self.marker.bytes } else { full.lasting };
        self.cycle.full = Some(FullCollection { lasting, next_handle, ..full });
        true
    }

    /// Whether the next step is the slide, once the heap is quiet.
    pub(super) fn is_about_to_slide(&self) -> bool {
        self.cycle.full.is_some() && self.cycle.phase == Phase::Evacuate
    }

    /// Takes the last step of a full collection, and returns the work that it did.
    #[inline(always)]
    pub(super) fn end_full(&mut self, stack: &mut Stack<'_>) -> usize {
        self.slide(stack);
        self.note_end_of_full();
        self.old.all_bytes()
    }

    #[inline(never)]
    fn note_end_of_full(&mut self) {
        let Some(full) = core::mem::take(&mut self.cycle).full else { return };
        self.note_lasting(full.lasting);
        self.exhaustion.is_unclaimed = full.has_stopped;
    }

    /// Has a full collection whose call is over end as any cycle does, unless it was for a heap that has
    /// proved nearly full. One with room to spare must not surprise a later call with the slide.
    pub(super) fn forgo_slide(&mut self) {
        let has_room = self.marker.bytes <= self.source.limit / 4 * 3;
        if let Some(full) = self.cycle.full.take_if(|it| has_room || it.cause == Cause::Request) {
            self.note_lasting(full.lasting);
        }
    }
}
