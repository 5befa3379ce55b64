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
//!
//! New objects that do not fit the holes of dead ones make the heap hold more than its goal. That starts
//! a cycle too, and only such a cycle moves objects.

use super::Heap;
use super::chunks::{CAPACITY, CHUNK};
use super::cycle::Phase;
use super::exhaustion::SLACK;
use super::pool::MANY;
use super::work;

/// Marking takes its time by the reference, and in a heap of small linked objects a headroom of a fifth
/// doubles the program's time. A small heap would save little for that. So it may grow to `PER_REFERENCE`
/// bytes for each reference that the marker has followed, as long as it stays under `SMALL_HEAP`.
const PER_REFERENCE: usize = 256;
const SMALL_HEAP: usize = 12 << 20;
/// The headroom that any heap has, if its limit allows.
const LEAST: usize = 128 << 10;
/// A nursery collection is to promote at most this fraction of the headroom.
const SURVIVOR_SHARE: usize = 6;
/// A cycle is to end within this fraction of the headroom.
const CYCLE_SHARE: usize = 8;
/// Old objects die in a program that promotes none, too. So this many bytes of young ones count as one.
const AGEING: usize = 1024;
/// And so does each idle moment, as this many.
const IDLE_AGE: usize = 1024;
/// The wait between cycles that may well be futile doubles this often.
const MOST_DOUBLINGS: u8 = 5;

/// Which chunks a cycle is to empty.
pub(super) struct Choice {
    /// Whether it takes whole blocks, which can go back to the allocator, and not single chunks.
    pub is_by_block: bool,
    /// Those with this many free bytes in each chunk, on average.
    pub least_free: usize,
    /// As long as their objects add up to no more than this.
    pub quota: usize,
}

impl Choice {
    pub const ALL: Choice = Choice { is_by_block: false, least_free: 0, quota: usize::MAX };

    /// Whether to empty so many `chunks`, in which objects take `used` bytes.
    pub fn takes(&mut self, chunks: usize, used: usize) -> bool {
        let is_sparse = chunks * CAPACITY - used >= chunks * self.least_free;
        let quota = self.quota.checked_sub(used).filter(|_| is_sparse);
        quota.inspect(|&quota| self.quota = quota).is_some()
    }
}

pub(super) struct Pacer {
    /// What the last collection of the old space found.
    live: usize,
    headroom: usize,
    /// The bytes that a nursery collection is to promote at most. A cycle lasts for a few of those, which
    /// would otherwise take a heap of a few MiB far past its goal.
    pub most_survivors: usize,
    /// Since then: the bytes that were promoted, and what counts as such.
    promoted: usize,
    age: usize,
    /// The bytes that the old space has lately gained, and those of them that are in large objects.
    recent: usize,
    recent_large: usize,
    /// The work that a promoted byte incurs, and the work that is owed.
    rate: usize,
    pub debt: usize,
    /// When the last cycle began: the old bytes, the next virtual address, and the chunks that could not
    /// be given back if it set out to empty some.
    first_bytes: usize,
    first_address: u64,
    first_chunks: Option<usize>,
    /// Whether a pause since then was in a call. What only its frames held dies with no report.
    pub has_seen_frames: bool,
    /// Whether another cycle is worth starting just to move objects.
    may_compact: bool,
    pub cycles_begun: u64,
    /// The cycles in a row that a shortage has started with no sign that objects had died, and the work
    /// that has been asked for since the last.
    blind_cycles: u8,
    asked: usize,
}

impl Pacer {
    pub const fn new() -> Self {
        Pacer {
            live: 0,
            headroom: LEAST,
            most_survivors: LEAST / 2,
            promoted: 0,
            age: 0,
            recent: 0,
            recent_large: 0,
            rate: 0,
            debt: 0,
            first_bytes: 0,
            first_address: 0,
            first_chunks: None,
            has_seen_frames: false,
            may_compact: false,
            cycles_begun: 0,
            blind_cycles: 0,
            asked: 0,
        }
    }

    /// Notes that `allocated` bytes of new objects have added `promoted` to the old ones.
    pub fn note_growth(&mut self, allocated: usize, promoted: usize) {
        self.age += allocated / AGEING;
        self.promoted += promoted;
        self.recent += promoted;
        if self.recent > self.headroom / 4 {
            (self.recent, self.recent_large) = (self.recent / 2, self.recent_large / 2);
        }
        self.debt = self.debt.saturating_add(self.rate.saturating_mul(promoted));
    }

    /// Notes a new large object.
    pub fn note_large(&mut self, size: usize) {
        self.recent_large += size;
        self.note_growth(size, size);
    }

    fn goal(&self) -> usize {
        self.live + self.headroom + self.headroom / CYCLE_SHARE
    }

    /// The largest nursery whose survivors, which come all at once, leave a cycle time to end under `limit`.
    pub fn largest_nursery(&self, limit: usize) -> usize {
        limit.saturating_sub(self.live + self.live / 16) / 8
    }

    /// Forgets the debt, once there is no cycle to pay it to.
    pub fn rest(&mut self) {
        (self.rate, self.debt) = (0, 0);
    }
}

impl Heap<'_> {
    /// Whether to collect the old space. It starts half way if the host `is_idle`, or if the heap holds too
    /// much, since only a sweep can show which chunks are sparse.
    pub(super) fn is_cycle_due(&self, is_idle: bool) -> bool {
        let Pacer { live, headroom, promoted, age, may_compact, .. } = self.pacer;
        let bytes = self.old.all_bytes();
        let is_early = is_idle || self.holds_too_much();
        let has_grown = bytes + age >= live + (headroom >> u32::from(is_early));
        let may_compact = may_compact || promoted + age >= headroom / 4;
        self.cycle.phase == Phase::Idle
            && (has_grown && bytes != 0 || may_compact && self.choice().is_some())
    }

    /// Starts a cycle for a client that is short of room and offers a `budget`, if objects may have died.
    ///
    /// What the stack held dies with no report. So cycles go on with no such sign too, but after longer
    /// and longer waits, until only one question in 32 pays for them.
    pub(super) fn note_shortage(&mut self, budget: usize) {
        let has_changed = self.exhaustion.overwritten != 0 || self.pacer.promoted > SLACK;
        let pacer = &mut self.pacer;
        pacer.asked = pacer.asked.saturating_add(budget);
        if has_changed || !self.config.reports_overwrites {
            pacer.blind_cycles = 0;
        } else if pacer.asked / self.old.all_bytes().max(1) >= (1 << pacer.blind_cycles) - 1 {
            pacer.blind_cycles = MOST_DOUBLINGS.min(pacer.blind_cycles + 1);
        } else {
            return;
        }
        pacer.asked = 0;
        self.start_cycle();
    }

    /// Counts an idle moment toward the next cycle, if objects may have died since the last one began.
    pub(super) fn note_idle(&mut self) {
        if self.exhaustion.overwritten != 0
            || self.pacer.has_seen_frames
            || self.nursery.next_address() != self.pacer.first_address
        {
            self.pacer.age += IDLE_AGE;
        }
    }

    /// What the old space is to hold at most: the goal, the chunks' heads, and room to promote the nursery.
    pub(super) fn memory_goal(&self) -> usize {
        let goal = self.pacer.goal();
        goal + goal / 32 + 2 * CHUNK + self.room_for_nursery()
    }

    fn room_for_nursery(&self) -> usize {
        self.nursery.size() + self.reserve_bytes(self.nursery.size())
    }

    fn holds_too_much(&self) -> bool {
        let spare = self.room_for_nursery().max(self.old.pool.stranded() * CHUNK);
        self.old.footprint() + spare > self.memory_goal()
    }

    /// The chunks to empty, if the heap holds too much because its objects are scattered.
    pub(super) fn choice(&self) -> Option<Choice> {
        let (old, chunks) = (&self.old, self.old.chunk_count());
        let in_holes = (chunks * CAPACITY).saturating_sub(old.bytes + CHUNK);
        let has_holes = in_holes > self.pacer.headroom / 4 + CHUNK;
        let has_stranded = old.pool.stranded() > self.spare_wanted() / CHUNK + MANY;
        // Spare chunks are of no use to large objects.
        let is_by_block = has_stranded || 2 * self.pacer.recent_large > self.pacer.recent;
        // The referrers of the candidates take memory too, so not all that is sparse moves at once.
        (has_stranded || has_holes && self.holds_too_much()).then(|| Choice {
            is_by_block,
            least_free: (in_holes / chunks.max(1) * 7 / 8).clamp(CHUNK / 16, CHUNK / 2),
            quota: old.chunks_held() * CHUNK / if is_by_block { 2 } else { 4 },
        })
    }

    /// Sets the rate for a cycle that is starting.
    pub(super) fn pace_cycle(&mut self, choice: Option<&Choice>) {
        let per_chunk = work::VISIT + work::SWEEP;
        let marking = self.old.all_bytes() + self.roots.watched_bytes();
        let sifting = work::HOLE * self.old.holes.count;
        let moving = choice.map_or(0, |choice| sifting + choice.quota.min(self.old.bytes));
        let handles = &self.roots.handles;
        let clearing = if handles.has_weak() { work::SLOT * handles.end() } else { 0 };
        let all = marking + marking / 4 + clearing + per_chunk * self.old.chunk_count() + moving;
        self.pacer.rate = all / (self.pacer.headroom / CYCLE_SHARE) + 1;
        self.pacer.first_bytes = self.old.all_bytes();
        self.pacer.first_address = self.nursery.next_address();
        self.pacer.has_seen_frames = false;
        self.pacer.first_chunks = choice.map(|_| self.old.chunks_held());
    }

    /// Sets the headroom after a collection that has found `live` bytes.
    pub(super) fn pace_from(&mut self, live: usize) {
        let limit = self.source.limit;
        // The next cycle has to end under the limit, and so has another that moves objects if its holes
        // turn out to be of no use. Two thirds of the room are kept for that, but a sixth of the limit is enough.
        let tables = self.source.held - self.old.pool.count() * CHUNK - self.old.large.bytes;
        let others = live / 32 + tables + self.room_for_nursery() * 8 / 7 + CHUNK;
        let room = limit.saturating_sub(live + others);
        let affordable =
            (room / 3).max(room.saturating_sub(limit / 6) / (CYCLE_SHARE + 1) * CYCLE_SHARE);
        let traced = live + self.roots.watched_bytes();
        let small = PER_REFERENCE
            .saturating_mul(self.marker.references)
            .min(SMALL_HEAP)
            .saturating_sub(live);
        let wanted = small.max(LEAST).max(live / 100 * usize::from(self.config.growth_percent));
        let (held, pacer) = (self.old.chunks_held(), &mut self.pacer);
        // There is enough to pay for marking, which takes as long for watched roots as for objects. Under
        // the last of these bounds, a full collection for each refusal is no slower.
        pacer.headroom = wanted.max(traced / 16).min(affordable).max(traced / 64).max(CHUNK);
        pacer.most_survivors = (pacer.headroom / SURVIVOR_SHARE).max(small.min(pacer.headroom) / 2);
        pacer.may_compact = pacer.first_chunks.take().is_none_or(|first| held < first - first / 16);
        (pacer.live, pacer.promoted, pacer.age) = (live, 0, 0);
    }

    /// The budget of the slice that is owed before `extent` more bytes are allocated, if any.
    ///
    /// One slice for each request cannot keep up with requests that are large. So those pay for a few.
    /// Once the cycle is late they pay in proportion to their size, at a rate that ends it within half of
    /// the headroom.
    pub(super) fn owed(&self, extent: usize) -> Option<usize> {
        let (pacer, slice) = (&self.pacer, self.config.slice_work());
        let is_late =
            self.old.all_bytes() > pacer.first_bytes + pacer.headroom / 4 || self.holds_too_much();
        let incurred = pacer.rate.saturating_mul(extent);
        let overdue = if is_late { pacer.debt.min(incurred / 4) } else { 0 };
        let share = incurred.min(4 * slice).max(overdue);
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
        self.pacer.goal().saturating_sub(self.old.footprint()) + self.room_for_nursery()
    }

    /// Gives back a block of spare chunks that is not wanted, and returns its size. Under stress they
    /// stay, with their poison.
    pub(super) fn release_block(&mut self) -> Option<usize> {
        let (needed, wanted) = (self.promised_room(), self.spare_wanted());
        self.stress.is_none().then(|| self.old.shrink(&mut self.source, needed, wanted)).flatten()
    }
}
