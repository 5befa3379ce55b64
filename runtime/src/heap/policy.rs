//! When to collect, and how much: the slow paths of allocation.

use super::Heap;
use super::object::{Header, Object};
use crate::{Stack, Trap};

/// The bytes of the nursery that are handed out at a time.
const STEP: usize = 32 << 10;
/// A remembered slot is likely a cache miss, and takes as long as copying this many bytes.
const SLOT_WORK: usize = 320;
/// What the old objects may grow by between full collections, beyond doubling.
const HEADROOM: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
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
    ) -> Option<Object> {
        if let Some(object) = self.nursery.bump(header) {
            return Some(object);
        }
        let extent = header.extent();
        if self.remembered.is_filling() || !self.extend_nursery(extent) {
            let is_due = self.old_bytes() >= self.full_at;
            self.pause(stack, if is_due { Scope::Full } else { Scope::Nursery });
            if !self.extend_nursery(extent) {
                self.free_all_that_can_be(stack);
                self.extend_nursery(extent);
            }
        }
        self.nursery.bump(header)
    }

    /// Hands out at least `extent` more of the nursery, once there is room to promote it.
    fn extend_nursery(&mut self, extent: usize) -> bool {
        let source = &mut self.source;
        let has_buffer = self.remembered.block.size != 0 || self.remembered.fit(source, 0);
        if !(has_buffer && self.nursery.open(source)) {
            return false;
        }
        let inline = self.config.stress.is_none();
        let bytes = self.nursery.room().min(if inline { STEP } else { extent });
        let extended = extent <= bytes && self.chunks.reserve(source, self.nursery.bytes() + bytes);
        if extended {
            self.nursery.prepare(bytes, inline);
        }
        extended
    }

    pub(super) fn allocate_large(
        &mut self,
        stack: &mut Stack<'_>,
        header: Header,
    ) -> Option<Object> {
        if self.old_bytes() >= self.full_at {
            self.pause(stack, Scope::Full);
        }
        let address = self.nursery.next_address();
        let object = self.large.add(&mut self.source, header, address).or_else(|| {
            self.free_all_that_can_be(stack);
            self.large.add(&mut self.source, header, address)
        })?;
        self.nursery.skip_addresses(header.extent());
        Some(object)
    }

    fn free_all_that_can_be(&mut self, stack: &mut Stack<'_>) {
        self.pause(stack, Scope::Full);
        self.chunks.trim(&mut self.source, 0);
        self.nursery.close(&mut self.source);
    }

    #[inline]
    pub(super) fn count_event(&mut self, stack: &mut Stack<'_>) -> Result<(), Trap> {
        let Some(period) = self.config.stress else { return Ok(()) };
        self.events += 1;
        if self.events >= period.get() {
            self.events = 0;
            self.check(stack)?;
            self.pause(stack, Scope::Full);
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn pause(&mut self, stack: &mut Stack<'_>, scope: Scope) {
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
            if scope == Scope::Nursery && allocated != 0 {
                let work = self.chunks.bytes - old_before + SLOT_WORK * slots;
                let unrecorded = if self.config.barriers { 0 } else { self.old_bytes() };
                let root_bytes = stack.bytes() + self.roots.bytes() + unrecorded;
                self.nursery.adapt(&mut self.source, allocated, work, root_bytes);
            }
        }
        if scope == Scope::Full {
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

    fn record_pause(&mut self, scope: Scope, nanoseconds: u64) {
        let stats = &mut self.stats;
        stats.collections += 1;
        stats.total_pause_ns += nanoseconds;
        stats.max_pause_ns = stats.max_pause_ns.max(nanoseconds);
        match scope {
            Scope::Nursery => self.nursery_pauses.record(nanoseconds),
            Scope::Full => {
                stats.full_collections += 1;
                stats.last_full_pause_ns = nanoseconds;
            }
        }
    }
}
