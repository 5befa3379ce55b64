//! When a cycle starts, how fast it goes, and whether it moves objects.
//!
//! ```text
//! live                                  live + headroom     goal
//!  |---------- no cycle is under way ----------|-- a cycle --|
//! ```
//!
//! A cycle starts when the old objects have grown by the *headroom*. Each byte that is promoted from then
//! on incurs a *debt* of work, at a rate that ends the cycle within another eighth of the headroom.
//! Allocation pays the debt in slices.

use super::Heap;
use super::chunks::{CAPACITY, CHUNK, Chunk};
use super::cycle::Phase;
use super::pool::{MANY, is_draining};
use super::work;

/// Marking a small heap that often would save little. It may grow `SMALL_GROWTH`-fold and by `LEAST`, as
/// long as it stays under `SMALL_HEAP`.
const SMALL_GROWTH: usize = 8;
const LEAST: usize = 128 << 10;
const SMALL_HEAP: usize = 12 << 20;
/// A cycle is to end within this fraction of the headroom.
const CYCLE_SHARE: usize = 8;
/// Old objects die in a program that promotes none, too. So this many bytes of young ones count as one.
const AGEING: usize = 1024;
/// And so does each idle moment, as this many.
const IDLE_AGE: usize = 1024;

/// Which chunks a cycle is to empty.
pub(super) struct Choice {
    /// Those with this many free bytes.
    pub least_free: usize,
    /// And those of some blocks that are partly spare, which can then go back to the allocator.
    pub empties_blocks: bool,
    /// As long as their objects add up to no more than this.
    pub quota: usize,
}

impl Choice {
    pub fn takes(&mut self, chunk: Chunk) -> bool {
        let is_wanted =
            CAPACITY - chunk.used() >= self.least_free || self.empties_blocks && is_draining(chunk);
        let quota = self.quota.checked_sub(chunk.used()).filter(|_| is_wanted);
        quota.inspect(|&quota| self.quota = quota).is_some()
    }
}

pub(super) struct Pacer {
    /// What the last collection of the old space found.
    live: usize,
    headroom: usize,
    /// Since then: the bytes that were promoted, and what counts as such.
    promoted: usize,
    age: usize,
    /// The work that a promoted byte incurs, and the work that is owed.
    rate: usize,
    pub debt: usize,
    /// When the last cycle began: the old bytes, the next virtual address, and the chunks that could not
    /// be given back if it set out to empty some.
    first_bytes: usize,
    first_address: u64,
    first_chunks: Option<usize>,
    /// Whether another cycle is worth starting just to move objects.
    may_compact: bool,
}

impl Pacer {
    pub const fn new() -> Self {
        Pacer {
            live: 0,
            headroom: LEAST,
            promoted: 0,
            age: 0,
            rate: 0,
            debt: 0,
            first_bytes: 0,
            first_address: 0,
            first_chunks: None,
            may_compact: false,
        }
    }

    /// Notes that `allocated` bytes of new objects have added `promoted` to the old ones.
    pub fn note_growth(&mut self, allocated: usize, promoted: usize) {
        self.age += allocated / AGEING;
        self.promoted += promoted;
        self.debt = self.debt.saturating_add(self.rate.saturating_mul(promoted));
    }

    fn goal(&self) -> usize {
        self.live + self.headroom + self.headroom / CYCLE_SHARE
    }

    /// Forgets the debt, once there is no cycle to pay it to.
    pub fn rest(&mut self) {
        (self.rate, self.debt) = (0, 0);
    }
}

impl Heap<'_> {
    /// Whether to collect the old space. A host that `is_idle` starts half way.
    pub(super) fn is_cycle_due(&self, is_idle: bool) -> bool {
        let Pacer { live, headroom, promoted, age, may_compact, .. } = self.pacer;
        let bytes = self.old.all_bytes();
        let has_grown = bytes + age >= live + (headroom >> u32::from(is_idle));
        let may_compact = may_compact || promoted + age >= headroom / 4;
        self.cycle.phase == Phase::Idle
            && (has_grown && bytes != 0 || may_compact && self.choice().is_some())
    }

    /// Counts an idle moment toward the next cycle, if objects may have died since the last one began.
    pub(super) fn note_idle(&mut self) {
        if self.exhaustion.overwritten != 0
            || self.nursery.next_address() != self.pacer.first_address
        {
            self.pacer.age += IDLE_AGE;
        }
    }

    /// The chunks to empty, if the heap holds more than its goal because its objects are scattered.
    pub(super) fn choice(&self) -> Option<Choice> {
        let (old, goal) = (&self.old, self.pacer.goal());
        let waste = (old.chunk_count() * CAPACITY).saturating_sub(old.bytes + CHUNK);
        // The goal does not count the chunks' heads, nor the rest of the current chunk.
        let has_sparse_chunks = old.footprint() > goal + goal / 32 + 2 * CHUNK
            && waste > self.pacer.headroom / 4 + CHUNK;
        let empties_blocks = old.pool.stranded() > self.spare_wanted() / CHUNK + MANY;
        (has_sparse_chunks || empties_blocks).then(|| Choice {
            least_free: (waste / old.chunk_count().max(1)).clamp(CHUNK / 8, CHUNK / 2),
            empties_blocks,
            quota: self.chunks_held() * CHUNK / if empties_blocks { 2 } else { 4 },
        })
    }

    /// The chunks that cannot be given back.
    fn chunks_held(&self) -> usize {
        self.old.chunk_count() + self.old.pool.stranded()
    }

    /// Sets the rate for a cycle that is starting.
    pub(super) fn pace_cycle(&mut self, compacts: bool) {
        let per_chunk = work::VISIT + work::SWEEP;
        let marking = self.old.all_bytes() + self.roots.watched_bytes();
        let all = marking + marking / 4 + per_chunk * self.old.chunk_count();
        self.pacer.rate = all / (self.pacer.headroom / CYCLE_SHARE) + 1;
        self.pacer.first_bytes = self.old.all_bytes();
        self.pacer.first_address = self.nursery.next_address();
        self.pacer.first_chunks = compacts.then(|| self.chunks_held());
    }

    /// Sets the headroom after a collection that has found `live` bytes.
    pub(super) fn pace_from(&mut self, live: usize) {
        let limit = self.source.limit;
        // Half of what is left under the limit, so that the next cycle ends in time.
        let others = limit / 16 + 2 * self.nursery.size() + CHUNK;
        let affordable = limit.saturating_sub(live + others) / 2;
        let traced = live + self.roots.watched_bytes();
        let small = (SMALL_GROWTH * live + LEAST).min(SMALL_HEAP.saturating_sub(live));
        let wanted = small.max(live / 100 * usize::from(self.config.growth_percent));
        let (held, pacer) = (self.chunks_held(), &mut self.pacer);
        // But there is enough to pay for marking, which takes as long for watched roots as for objects.
        pacer.headroom = wanted.min(affordable).max(traced / 16).max(CHUNK);
        pacer.may_compact = pacer.first_chunks.take().is_none_or(|first| held < first - first / 16);
        (pacer.live, pacer.promoted, pacer.age) = (live, 0, 0);
    }

    /// The budget of the slice that is owed before `extent` more bytes are allocated, if any.
    ///
    /// One slice for each request cannot keep up with requests that are large. So those pay for a few,
    /// and once the cycle is late in proportion to their size.
    pub(super) fn owed(&self, extent: usize) -> Option<usize> {
        let (pacer, slice) = (&self.pacer, self.config.slice_work());
        let is_late = self.old.all_bytes() > pacer.first_bytes + pacer.headroom / 4;
        let most = if is_late { pacer.debt } else { 4 * slice };
        let share = pacer.rate.saturating_mul(extent).min(most);
        (pacer.debt >= slice / 2).then_some(slice.max(share))
    }

    /// How much of the nursery to hand out, so that the debt is paid before it is full.
    pub(super) fn step(&self, most: usize) -> usize {
        let slice = self.config.slice_work();
        let slices = self.pacer.debt / slice + 1;
        (self.nursery.room() / slices).max(slice / 128).min(most) & !7
    }

    /// The bytes of objects to keep spare chunks for.
    fn spare_wanted(&self) -> usize {
        let young = self.nursery.size();
        self.pacer.goal().saturating_sub(self.old.footprint()) + young + self.reserve_bytes(young)
    }

    /// Gives back a block of spare chunks that is not wanted, and returns its size. Under stress they
    /// stay, with their poison.
    pub(super) fn release_block(&mut self) -> Option<usize> {
        let wanted = self.spare_wanted();
        let may_release = self.stress.is_none() && self.old.candidates.is_empty();
        may_release.then(|| self.old.shrink(&mut self.source, wanted)).flatten()
    }
}
