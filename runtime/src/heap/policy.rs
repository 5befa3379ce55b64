//! When to collect, and how much: the slow paths of allocation.

use super::exhaustion::{Need, SLACK};
use super::nursery::{Nursery, Remembered};
use super::object::{Header, ObjectRef};
use super::{Heap, large};
use crate::{Stack, Trap};

/// The bytes of the nursery that are handed out at a time.
const STEP: usize = 32 << 10;
/// A remembered slot is likely a cache miss, and takes as long as copying this many bytes.
const SLOT_WORK: usize = 320;
/// What the old objects may grow by between full collections, beyond doubling.
const HEADROOM: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Collection {
    Nursery,
    Full,
}

/// Doubling keeps the cost of full collections constant for each byte that is promoted.
pub(super) fn next_full_at(live: usize) -> usize {
    2 * live + HEADROOM
}

impl Heap<'_> {
    pub(super) fn allocate_small(
        &mut self,
        stack: &mut Stack<'_>,
        header: Header,
        need: Need,
    ) -> Option<ObjectRef> {
        if let Some(object) = self.nursery.bump(header) {
            return Some(object);
        }
        let extent = header.extent();
        if self.remembered.is_filling() || !self.extend_nursery(extent, need) {
            // An empty nursery did not help a request that was refused, so it would not help this.
            let is_hopeless =
                need == Need::Small && self.is_futile(need) && extent <= self.nursery.room();
            if self.nursery.bytes() != 0 && !is_hopeless {
                let is_due = self.old_bytes() >= self.full_at;
                self.pause(stack, if is_due { Collection::Full } else { Collection::Nursery });
            }
            if !self.extend_nursery(extent, need) && !self.is_futile(need) {
                self.free_all_that_can_be(stack);
                let is_met = self.extend_nursery(extent, need);
                self.note_outcome(need, is_met);
            }
        }
        self.nursery.bump(header)
    }

    /// Whether the old space has, or can get, room for `bytes` more of small objects.
    pub(super) fn has_room(&mut self, bytes: usize) -> bool {
        self.chunks.reserve(&mut self.source, bytes)
    }

    fn open_nursery(&mut self) -> bool {
        let has_buffer =
            self.remembered.block.size != 0 || self.remembered.fit(&mut self.source, 0);
        has_buffer && self.nursery.open(&mut self.source)
    }

    /// Hands out at least `extent` more of the nursery, once there is room to promote it. What an
    /// essential object takes of the reserve is not opened to compiled code, which is not as choosy.
    fn extend_nursery(&mut self, extent: usize, need: Need) -> bool {
        if !self.open_nursery() || self.nursery.room() < extent {
            return false;
        }
        let inline = self.config.stress.is_none();
        let used = self.nursery.bytes();
        let step = self.nursery.room().min(if inline { STEP } else { extent });
        if self.has_room(used + step + self.reserve_bytes(used + step)) {
            self.nursery.prepare(step, inline);
            self.note_outcome(Need::Small, true);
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
        should_stop: &dyn Fn() -> bool,
    ) -> Result<ObjectRef, Trap> {
        if self.old_bytes() >= self.full_at {
            self.pause(stack, Collection::Full);
        }
        let need = Need::Large(large::block_size(header));
        let mut object = self.add_large(header, should_stop);
        if object == Err(Trap::OutOfMemory) && !self.is_futile(need) {
            self.free_all_that_can_be(stack);
            object = self.add_large(header, should_stop);
            self.note_outcome(need, object != Err(Trap::OutOfMemory));
        }
        object
    }

    /// The reserve is set aside first, with the nursery through which essential objects reach it.
    #[inline(never)]
    fn add_large(
        &mut self,
        header: Header,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<ObjectRef, Trap> {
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
        let address = self.nursery.next_address();
        let object = self.large.add(&mut self.source, (header, address), should_stop)?;
        self.nursery.skip_addresses(header.extent());
        Ok(object)
    }

    fn free_all_that_can_be(&mut self, stack: &mut Stack<'_>) {
        self.pause(stack, Collection::Full);
        self.trim_to_reserve();
        self.nursery.close(&mut self.source);
    }

    /// Gives back the spare chunks that the reserve does not need. The nursery is empty.
    pub(super) fn trim_to_reserve(&mut self) {
        let kept = self.reserve_bytes(0).saturating_sub(self.chunks.room_in_current());
        self.chunks.trim(&mut self.source, kept);
    }

    /// The bytes of small objects that are sure to fit under the limit, if none dies.
    fn sure_room(&self) -> usize {
        let limit = self.source.limit;
        let others =
            Nursery::first_block(limit) + Remembered::size_for(limit, limit) + self.large.bytes;
        let room = self.chunks.room_within(limit.saturating_sub(others));
        room.saturating_sub(self.nursery.bytes() + STEP + self.reserve_bytes(room))
    }

    pub(super) fn find_room(&mut self, stack: &mut Stack<'_>, wanted: usize) -> usize {
        if self.sure_room() < wanted && self.is_settled(SLACK) && self.nursery.bytes() > SLACK {
            self.pause(stack, Collection::Nursery);
        }
        if self.sure_room() < wanted && !self.is_settled(SLACK) {
            self.pause(stack, Collection::Full);
        }
        self.sure_room()
    }

    #[inline]
    pub(super) fn count_event(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        let Some(period) = self.config.stress else { return Ok(()) };
        self.events += 1;
        if self.events >= period.get() {
            self.events = 0;
            self.check(stack)?;
            self.pause(stack, Collection::Full);
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn pause(&mut self, stack: &mut Stack<'_>, scope: Collection) {
        let now = self.config.clock.unwrap_or(|| 0);
        let (started, stressed) = (now(), self.config.stress.is_some());
        let (allocated, old_before) = (self.nursery.bytes(), self.chunks.bytes);
        let slots = self.remembered.len();
        self.roots.trim();
        self.evacuate_nursery(stack);
        if stressed {
            self.nursery.poison();
        } else {
            self.nursery.empty();
            if scope == Collection::Nursery && allocated != 0 {
                let work = self.chunks.bytes - old_before + SLOT_WORK * slots;
                let unrecorded = if self.config.barriers { 0 } else { self.old_bytes() };
                let root_bytes = stack.bytes() + self.roots.bytes() + unrecorded;
                self.nursery.adapt(&mut self.source, allocated, work, root_bytes);
            }
        }
        if scope == Collection::Full {
            self.collect_old(stack, stressed);
            self.full_at = next_full_at(self.old_bytes());
            let growth = self.full_at - self.old_bytes();
            self.chunks.trim(&mut self.source, growth);
        }
        if allocated != 0 {
            let old_bytes = self.old_bytes();
            self.remembered.fit(&mut self.source, old_bytes);
        }
        self.record_pause(scope, now().saturating_sub(started));
    }

    fn record_pause(&mut self, scope: Collection, nanoseconds: u64) {
        let stats = &mut self.stats;
        stats.collections += 1;
        stats.total_pause_ns += nanoseconds;
        stats.max_pause_ns = stats.max_pause_ns.max(nanoseconds);
        match scope {
            Collection::Nursery => self.nursery_pauses.record(nanoseconds),
            Collection::Full => {
                stats.full_collections += 1;
                stats.last_full_pause_ns = nanoseconds;
            }
        }
    }
}
