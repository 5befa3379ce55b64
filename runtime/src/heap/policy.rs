//! The slow paths of allocation: which pause to make, and what to do when memory runs short.

use core::iter::successors;

use super::cycle::Phase;
use super::exhaustion::{Need, SLACK};
use super::full::Cause;
use super::nursery::{Nursery, SHARE};
use super::object::{Header, ObjectRef};
use super::pause::Task;
use super::source::Supplier;
use super::starvation::Remedy;
use super::{Heap, large};
use crate::{Stack, Trap};

/// The most bytes of the nursery that are handed out at a time, and the fewest that a full heap falls back to.
const STEP: usize = 32 << 10;
const LEAST_STEP: usize = 1 << 10;

impl Heap<'_> {
    pub(super) fn allocate_small(
        &mut self,
        stack: &mut Stack<'_>,
        header: Header,
        is_essential: bool,
    ) -> Result<ObjectRef, Trap> {
        let extent = header.extent();
        let need = if is_essential { Need::Essential } else { Need::Small(extent.max(LEAST_STEP)) };
        if self.remembered.is_filling() {
            self.pause(stack, self.routine_task());
        } else if let Some(object) = self.nursery.bump(header) {
            return Ok(object);
        } else if let Some(budget) = self.owed(extent).filter(|_| extent <= self.nursery.room()) {
            self.pause(stack, Task::Slice(budget));
        }
        if !self.extend_nursery(extent, need) {
            // An empty nursery did not help a request that was refused, so it would not help this.
            let is_hopeless =
                !is_essential && self.is_futile(need) && extent <= self.nursery.room();
            // A nursery that can grow to the size of its roots scans them unpaid only once.
            let can_grow = |heap: &Self| {
                let Supplier { limit, held, .. } = heap.source;
                heap.roots.unwatched_bytes(stack) <= (limit - held) / SHARE
            };
            if self.nursery.bytes() != 0
                && !is_hopeless
                && (self.may_scan_roots(stack) || can_grow(self))
            {
                self.pause(stack, self.routine_task());
            }
            let is_met = self.extend_nursery(extent, need)
                || self.finish_cycle(stack)? && self.extend_nursery(extent, need);
            if !is_met && self.free_all_that_can_be(stack, need)? {
                let is_met = self.extend_nursery(extent, need);
                self.note_outcome(need, is_met);
            }
        }
        self.nursery.bump(header).ok_or(Trap::OutOfMemory)
    }

    /// The pause that empties the nursery. Without barriers there are no cycles.
    pub(super) fn routine_task(&self) -> Task {
        if !self.config.barriers && self.is_cycle_due(false) {
            Task::Full(Cause::Request)
        } else {
            Task::Nursery
        }
    }

    /// Whether the old space has, or can get, room for `bytes` more of small objects.
    pub(super) fn has_room(&mut self, bytes: usize) -> bool {
        let most = self.memory_goal();
        self.old.reserve(&mut self.source, bytes, most)
    }

    /// The room that must stay reserved: to promote all that has been handed out, and for the reserve.
    pub(super) fn promised_room(&self) -> usize {
        self.nursery.handed_out() + self.reserve_bytes(self.nursery.handed_out())
    }

    fn open_nursery(&mut self) -> bool {
        let is_open = self.open_buffers() && self.nursery.open(&mut self.source);
        self.watch();
        is_open
    }

    /// Hands out at least `extent` more of the nursery, once there is room to promote it. What an
    /// essential object takes of the reserve is not opened to compiled code, which is not as choosy.
    fn extend_nursery(&mut self, extent: usize, need: Need) -> bool {
        if !self.open_nursery() || self.nursery.room() < extent {
            return false;
        }
        let inline = self.stress.is_none();
        let used = self.nursery.bytes();
        let step = if inline { self.step(STEP).clamp(extent, self.nursery.room()) } else { extent };
        let least = extent.max(LEAST_STEP);
        let halves = successors(Some(step), |&it| (it > least).then_some(least.max((it / 2) & !7)));
        let mut fitting =
            halves.filter(|it| self.has_room(used + it + self.reserve_bytes(used + it)));
        if let Some(bytes) = fitting.next() {
            self.nursery.prepare(bytes, inline);
            // After a part of a step, a larger object may still be refused.
            if bytes == step {
                self.note_outcome(Need::Small(step), true);
            }
            self.shares.clear();
        } else if need == Need::Essential
            && self.has_room(used + extent + self.shares.of_others(self.reserve_bytes(used)))
        {
            self.nursery.prepare(extent, false);
            self.shares.is_drawn_on = true;
        } else {
            return false;
        }
        true
    }

    pub(super) fn allocate_large(
        &mut self,
        stack: &mut Stack<'_>,
        header: Header,
    ) -> Result<ObjectRef, Trap> {
        let size = large::block_size(header);
        let need = Need::Large(size);
        if self.remembered.is_filling() {
            self.pause(stack, self.routine_task());
        } else if self.is_cycle_due(false) {
            let slice = Task::Slice(self.config.slice_work());
            self.pause(
                stack,
                if self.config.barriers { slice } else { Task::Full(Cause::Request) },
            );
        } else if let Some(budget) = self.owed(size).filter(|_| !self.is_futile(need)) {
            self.pause(stack, Task::Slice(budget));
        }
        let mut object = self.add_large(stack, header);
        if object == Err(Trap::OutOfMemory) && !self.is_futile(need) && self.finish_cycle(stack)? {
            self.trim_to_reserve();
            object = self.add_large(stack, header);
        }
        if object == Err(Trap::OutOfMemory) && self.free_all_that_can_be(stack, need)? {
            object = self.add_large(stack, header);
            self.note_outcome(need, object != Err(Trap::OutOfMemory));
        }
        object
    }

    /// The reserve is set aside first, with the nursery through which essential objects reach it.
    #[inline(never)]
    fn add_large(&mut self, stack: &Stack<'_>, header: Header) -> Result<ObjectRef, Trap> {
        let size = large::block_size(header);
        if size > self.source.limit - self.source.held {
            return Err(Trap::OutOfMemory);
        }
        if self.shares.count() != 0 {
            let young = self.nursery.handed_out();
            let room = young + self.reserve_bytes(young + size);
            if !(self.open_nursery() && self.has_room(room)) {
                return Err(Trap::OutOfMemory);
            }
        }
        if size > large::ZEROING_STEP && !stack.may_zero(header.size() as usize) {
            return Err(Trap::Cancelled);
        }
        let (address, should_stop) = (self.nursery.next_address(), &|| stack.should_stop());
        let large = self.old.large.add(&mut self.source, header, address, should_stop)?;
        large.is_marked.set(self.cycle.is_tracing());
        self.old.directory.add_large(large);
        self.nursery.skip_addresses(header.extent());
        self.pacer.note_large(size);
        // It has used up headroom that spare chunks were kept for.
        let mut freed = 0;
        while freed < size
            && let Some(block) = self.release_block()
        {
            freed += block;
        }
        Ok(large.object())
    }

    /// The first resort when a request is refused, if a cycle is under way. What is left of that is far
    /// less than a full collection, which would start again.
    fn finish_cycle(&mut self, stack: &mut Stack<'_>) -> Result<bool, Trap> {
        if self.cycle.phase == Phase::Idle {
            return Ok(false);
        }
        self.make_long_pause(stack, Task::Finish(Cause::Refusal))
    }

    /// Under a deep stack, any pause is as long as those that a call may be unable to pay for.
    fn may_scan_roots(&self, stack: &Stack<'_>) -> bool {
        stack.may_thrash() || self.unpaid_roots(stack) == 0
    }

    /// Tells whether the pause ran to its end. If it did not, and the call goes on, a collection is to be forced.
    fn make_long_pause(&mut self, stack: &mut Stack<'_>, task: Task) -> Result<bool, Trap> {
        // Without the barrier's buffer a pause cannot stop, so it is stopped before it begins.
        if stack.may_thrash()
            || self.may_scan_roots(stack)
                && !self.starvation.is_refusing()
                && self.config.barriers
                && self.open_buffers()
        {
            self.pause(stack, task);
            if self.cycle.phase == Phase::Idle {
                return Ok(true);
            }
        }
        match self.starvation.remedy(stack.should_stop()) {
            Remedy::EndCall => Err(Trap::Cancelled),
            Remedy::Force => Ok(false),
            Remedy::Refuse => Err(Trap::OutOfMemory),
        }
    }

    /// The last resort. Tells whether it was worth trying.
    fn free_all_that_can_be(&mut self, stack: &mut Stack<'_>, need: Need) -> Result<bool, Trap> {
        if self.is_futile(need) {
            return Ok(false);
        }
        if self.has_unclaimed_collection(need) && self.nursery.bytes() != 0 {
            self.pause(stack, Task::Nursery);
        }
        if !self.has_unclaimed_collection(need)
            && !self.make_long_pause(stack, Task::Full(Cause::Refusal))?
        {
            self.pause(stack, Task::Full(Cause::Forced));
            self.starvation.note_forced();
        }
        debug_assert_eq!(self.cycle.phase, Phase::Idle);
        self.trim_to_reserve();
        self.nursery.close(&mut self.source);
        if self.old.pool.count() == 0 {
            self.remembered.close(&mut self.source);
            self.marker.grey.close(&mut self.source);
            self.old.directory.free(&mut self.source);
        }
        self.watch();
        Ok(true)
    }

    /// Gives back the spare chunks that the reserve does not need. The nursery is empty.
    pub(super) fn trim_to_reserve(&mut self) {
        let kept = self.reserve_bytes(0);
        while self.old.shrink(&mut self.source, kept, 0).is_some() {}
    }

    /// The bytes of small objects that are sure to fit under the limit, if none dies.
    fn sure_room(&self) -> usize {
        let limit = self.source.limit;
        // The barrier's buffer, the mark stack and the directory take no more than this together.
        let tables = 1 << (limit / 32).max(2 << 10).ilog2();
        let others = Nursery::first_block(limit) + tables + self.old.large.bytes;
        let room = self.old.room_within(limit.saturating_sub(others));
        room.saturating_sub(self.nursery.bytes() + STEP + self.reserve_bytes(room))
    }

    pub(super) fn find_room(&mut self, stack: &mut Stack<'_>, wanted: usize) -> usize {
        if !stack.may_thrash() {
            return self.sure_room();
        }
        let budget = wanted.max(self.config.slice_work()).saturating_mul(4);
        let is_affordable = self.bytes_to_collect() <= budget || !self.config.barriers;
        let is_nursery_first = !is_affordable || self.has_garbage_at_most(SLACK);
        if self.sure_room() < wanted && is_nursery_first && self.nursery.bytes() > SLACK {
            // The pause itself tells the host of the roots.
            let told = self.stats.total_pause_work + self.unpaid_roots(stack) as u64;
            self.pause(stack, Task::Nursery);
            stack.charge_allowance(self.stats.total_pause_work.saturating_sub(told) as usize);
        }
        if self.sure_room() < wanted && !self.has_garbage_at_most(SLACK) {
            if is_affordable {
                self.pause(stack, Task::Full(Cause::Request));
            } else {
                if self.cycle.phase == Phase::Idle {
                    self.note_shortage(budget);
                }
                if self.cycle.phase != Phase::Idle {
                    self.pause(stack, Task::RequestedSlice(budget));
                }
            }
        }
        self.sure_room()
    }
}
