//! A pause: all that the collector does between two moments at which the program runs.
//!
//! It has only [`STACK_RESERVE`](crate::STACK_RESERVE) to run in. So its stages are kept out of line, where
//! their frames do not add up.

use super::Heap;
use super::cycle::Phase;
use super::full::Cause;
use super::nursery::Collected;
use super::work::{self, Budget};
use crate::Stack;

/// Any pause may scan so many bytes of roots, which is more than a kernel's stack.
const FREE_ROOTS: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// A slice of the cycle with this budget. The nursery is collected first if the cycle needs that.
    Slice(usize),
    /// The same, but the client has asked for it. So no allocation has paid, and the host is told of the work.
    RequestedSlice(usize),
    /// A nursery collection, and a slice in the time that is left.
    Nursery,
    /// A nursery collection, and all that is left of the cycle.
    Finish(Cause),
    /// A whole collection, which leaves only live objects and no holes.
    Full(Cause),
}

impl Heap<'_> {
    #[inline(never)]
    pub(super) fn pause(&mut self, stack: &mut Stack<'_>, mut task: Task) {
        // A cycle cannot go on once the barrier has lost slots.
        if self.cycle.phase != Phase::Idle && self.remembered.slots().is_none() {
            task = Task::Full(Cause::Forced);
        }
        if stack.may_thrash() {
            self.starvation.note_allowance();
        }
        let now = self.config.clock.unwrap_or(|| 0);
        let (started, collects) = (now(), self.collects_nursery(task));
        let was_about_to_slide = self.is_about_to_slide();
        let work = self.perform(stack, task);
        let nanoseconds = now().saturating_sub(started);

        let stats = &mut self.stats;
        stats.pauses += 1;
        stats.collections += u64::from(collects);
        stats.total_pause_ns += nanoseconds;
        stats.max_pause_ns = stats.max_pause_ns.max(nanoseconds);
        stats.max_pause_work = stats.max_pause_work.max(work as u64);
        stats.total_pause_work += work as u64;
        if matches!(task, Task::Finish(_) | Task::Full(_))
            || was_about_to_slide && self.exhaustion.is_unclaimed
        {
            stats.full_collections += 1;
            stats.last_full_pause_ns = nanoseconds;
        } else if collects {
            self.nursery_pauses.record(nanoseconds);
        }
    }

    fn collects_nursery(&self, task: Task) -> bool {
        let is_needed = self.cycle.is_waiting && !self.is_quiet() || self.remembered.is_filling();
        is_needed || !matches!(task, Task::Slice(_) | Task::RequestedSlice(_))
    }

    /// Does the work of a pause, and returns how much that was.
    pub(super) fn perform(&mut self, stack: &mut Stack<'_>, task: Task) -> usize {
        // Undoing a cycle is quicker than finishing it, but cannot stop half way.
        if let Task::Full(cause) = task
            && (cause == Cause::Forced || !stack.is_in_call() || self.remembered.slots().is_none())
        {
            self.abandon_cycle(stack);
        }
        let bytes = self.old.all_bytes() + self.nursery.bytes();
        let mut work = 0;
        if self.collects_nursery(task) {
            let roots = self.unpaid_roots(stack);
            work = self.collect_nursery(stack);
            match task {
                Task::RequestedSlice(_) | Task::Full(Cause::Request) => {
                    stack.charge_allowance(work)
                }
                Task::Finish(_) | Task::Full(_) => stack.charge_allowance(roots),
                Task::Slice(_) | Task::Nursery => stack.note_thrashing(roots),
            }
        }
        if !matches!(task, Task::Finish(_) | Task::Full(_)) && self.is_about_to_slide() {
            self.forgo_slide();
        }
        work += match task {
            Task::Finish(cause) | Task::Full(cause) => {
                self.collect_at_once(stack, cause, task == Task::Full(cause), bytes)
            }
            _ if self.is_about_to_slide() && self.is_quiet() => self.end_full(stack),
            Task::Slice(allowed) | Task::RequestedSlice(allowed) => {
                self.take_slice(stack, task, allowed, work)
            }
            Task::Nursery => self.take_slice(stack, task, self.config.slice_work(), work),
        };
        self.pacer.has_seen_frames |= stack.is_in_call();
        if self.cycle.phase == Phase::Idle {
            self.pacer.rest();
        }
        self.watch();
        work
    }

    /// Goes on with the cycle, or starts one that is due, in a pause that is `allowed` so much work and has
    /// `done` some. Returns the work that it adds.
    #[inline(always)]
    fn take_slice(
        &mut self,
        stack: &mut Stack<'_>,
        task: Task,
        allowed: usize,
        done: usize,
    ) -> usize {
        if self.is_cycle_due(false) {
            self.begin_cycle(self.choice());
        }
        let (allowed, mut spent) = (allowed.saturating_sub(done).max(allowed.div_ceil(4)), 0);
        // Only a large request has more than one turn. It may stop between them.
        loop {
            let mut budget = Budget::new(self.config.unbroken_work().min(allowed - spent));
            self.advance(stack, &mut budget);
            let is_unpaid = matches!(task, Task::RequestedSlice(_)) && {
                stack.charge_allowance(budget.spent());
                !stack.may_thrash()
            };
            spent += budget.spent();
            if spent >= allowed || !budget.is_spent() || is_unpaid || stack.should_stop() {
                break;
            }
        }
        self.pacer.debt = self.pacer.debt.saturating_sub(spent);
        spent
    }

    /// The bytes of roots that a nursery collection would scan now, beyond those that its objects or its stores have
    /// paid for. The nursery grows with the roots, but not near the limit.
    pub(super) fn unpaid_roots(&self, stack: &Stack<'_>) -> usize {
        let paid = self.nursery.bytes() + work::SLOT * self.remembered.len();
        self.roots.unwatched_bytes(stack).saturating_sub(4 * paid + FREE_ROOTS)
    }

    /// Makes the heap quiet, and returns the work that this took.
    fn collect_nursery(&mut self, stack: &mut Stack<'_>) -> usize {
        let (allocated, old_before) = (self.nursery.bytes(), self.old.bytes);
        let everything = self.old.all_bytes() + self.roots.watched_bytes();
        let unrecorded = if self.config.barriers { 0 } else { everything };
        let roots = self.roots.unwatched_bytes(stack) + unrecorded;
        let recorded = self.remembered.slots().map_or(everything, |slots| work::SLOT * slots.len())
            + self.roots.stacks.dirty_bytes;
        let on_holes = self.promote(stack);
        let survived = self.old.bytes - old_before;
        self.pacer.note_growth(allocated, survived);
        self.roots.handles.table().trim_if_empty();
        if self.remembered.is_open() {
            self.reset_remembered();
        }
        if self.stress.is_some() {
            self.nursery.poison();
        } else {
            self.nursery.empty();
            if allocated != 0 {
                let bound =
                    self.config.pause_work.min(self.pacer.largest_nursery(self.source.limit));
                let usual = (3 * bound / 8).min(self.pacer.most_survivors);
                let last = Collected { allocated, copying: survived + on_holes, roots };
                self.nursery.adapt(&mut self.source, last, usual, bound);
            }
        }
        survived + on_holes + roots + recorded
    }

    fn reset_remembered(&mut self) -> bool {
        let everything = self.old.all_bytes() + self.roots.watched_bytes();
        self.remembered.reset(&mut self.source, everything, self.config.most_stores())
    }

    /// Gets the barrier's buffer and the mark stack, unless it has them.
    pub(super) fn open_buffers(&mut self) -> bool {
        (self.remembered.is_open() || self.reset_remembered())
            && self.marker.grey.open(&mut self.source)
    }

    /// Tells the barrier which values to record.
    pub(super) fn watch(&mut self) {
        const ALL_BUT_NULL: (usize, usize) = (8, usize::MAX - 7);
        let (start, size) =
            if self.cycle.is_tracing() { ALL_BUT_NULL } else { self.nursery.span() };
        self.remembered.watched_start = self.config.tags.pointer(start as u64) as usize;
        self.remembered.watched_size = size;
    }
}
