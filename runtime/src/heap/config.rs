//! What a client chooses about its heap.

use core::num::NonZeroU64;

use stillpoint_codegen::ir::Tags;

use super::chunks::CHUNK;
use super::work;

/// How a heap behaves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most bytes that it takes from its allocator for its spaces.
    pub limit: usize,
    /// The most bytes that it asks of its allocator at once for them. An object that would need more is
    /// refused. Less than 64 KiB counts as that.
    pub largest_request: usize,
    /// Whether it takes all of its limit when it is made. From then on only verifying calls the allocator,
    /// and layouts, ranges and handles come out of the same memory. Each request is 68 KiB and a 64th
    /// larger than what it yields, so `largest_request` must be at least 132 KiB, and had better be 1 MiB.
    #[cfg(feature = "reserved")]
    pub is_reserved: bool,
    /// Bounds each pause, in bytes of objects to copy or mark. Most pauses do under half of this, and
    /// none does more than three times, apart from scanning the stack and the ranges that have no barrier. A
    /// large object or a question for much [room](super::Heap::room) may also pay in proportion to its size.
    /// A lower bound costs throughput. Less than 128 KiB counts as that.
    pub pause_work: usize,
    /// By how many percent of the live data the old objects may grow before they are collected again. More
    /// costs memory and saves marking. A heap of a few MiB that is dense with references gets more anyway.
    pub growth_percent: u16,
    /// How a word that refers to an object is told from a number, in objects and root ranges. Methods
    /// take and give plain addresses.
    pub tags: Tags,
    /// At every so many allocations and [polls](super::Heap::poll): verify the heap and the barrier's
    /// records, then move every live object and poison where it was. In between, collect the old space
    /// in the smallest slices, at random points.
    pub stress: Option<NonZeroU64>,
    /// Whether the code has write barriers. Without them, every collection scans all old objects, and
    /// pauses have no bound.
    pub barriers: bool,
    /// Whether the client reports each reference that it overwrites in an object or a root range, through
    /// [`Emitter::overwrite`](super::Emitter::overwrite) or
    /// [`Heap::note_overwrite`](super::Heap::note_overwrite). A full heap then refuses a request with no
    /// collection, for as long as it knows that one would be futile.
    pub reports_overwrites: bool,
    /// Reads a time in nanoseconds. It is called as each pause begins and as it ends, to measure it.
    pub clock: Option<fn() -> u64>,
}

impl Config {
    /// The default of [`pause_work`](Self::pause_work).
    pub const DEFAULT_PAUSE_WORK: usize = 1 << 20;

    /// A heap of at most `limit` bytes, for code with write barriers and no tags, without stress or a
    /// clock.
    pub const fn new(limit: usize) -> Self {
        Config {
            limit,
            largest_request: usize::MAX,
            #[cfg(feature = "reserved")]
            is_reserved: false,
            pause_work: Self::DEFAULT_PAUSE_WORK,
            growth_percent: 20,
            tags: Tags::NONE,
            stress: None,
            barriers: true,
            reports_overwrites: false,
            clock: None,
        }
    }

    /// The same, with each bound within what the heap can do.
    pub(super) fn clamped(self) -> Self {
        let pause_work = self.pause_work.clamp(2 * CHUNK, 1 << 30);
        Config { pause_work, largest_request: self.largest_request.max(CHUNK), ..self }
    }

    /// The budget of a slice. In a large heap a byte to mark is more likely a cache miss than a byte to
    /// promote, so slices are the shorter kind of pause.
    pub(super) fn slice_work(&self) -> usize {
        self.pause_work / 16
    }

    /// The most that a long pause does before it asks whether the call is to stop.
    pub(super) fn unbroken_work(&self) -> usize {
        self.pause_work / 4
    }

    /// The recorded stores after which a pause is due.
    pub(super) fn most_stores(&self) -> usize {
        self.pause_work / 4 / work::SLOT
    }

    /// The holes that a nursery collection may fill.
    pub(super) fn most_holes(&self) -> usize {
        self.pause_work / 2 / work::HOLE
    }

    /// The referrers that a chunk may have if its objects are to move.
    pub(super) fn most_referrers(&self) -> usize {
        self.pause_work / 2 / work::SLOT
    }
}
