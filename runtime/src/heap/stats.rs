//! What a heap has done so far.

/// A heap's counters. The times are 0 unless it has a [clock](super::Config::clock).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stats {
    /// The pauses of any kind.
    pub pauses: u64,
    /// Those that collected the nursery. The rest only took a slice of a cycle.
    pub collections: u64,
    /// Those that collected the whole heap or finished a cycle at once, and so had no bound.
    pub full_collections: u64,
    /// The collections of the old space that were done in slices.
    pub cycles: u64,
    /// How often an object has moved.
    pub moved_objects: u64,
    /// The bytes of all objects ever allocated, with their headers.
    pub allocated_bytes: u64,
    /// The bytes of the objects that are in the heap now. After a full collection all are live.
    pub object_bytes: u64,
    /// The bytes that the heap holds of its allocator, which its limit bounds. For a reserved heap, the
    /// part of the reservation that its spaces take.
    pub held_bytes: u64,
    /// The longest pause.
    pub max_pause_ns: u64,
    /// The most work that a pause has done, in the unit of [`pause_work`](super::Config::pause_work).
    pub max_pause_work: u64,
    /// The work of all pauses, in the same unit.
    pub total_pause_work: u64,
    /// The sum of all pauses.
    pub total_pause_ns: u64,
    /// The median pause for the nursery, rounded up by at most a quarter.
    pub nursery_pause_p50_ns: u64,
    /// The 99th percentile of the pauses for the nursery, rounded up likewise.
    pub nursery_pause_p99_ns: u64,
    /// The last pause for the whole heap.
    pub last_full_pause_ns: u64,
}

/// Counts of pauses, in buckets of which four double the time.
pub(super) struct Histogram([u32; 64]);

/// The buckets start with this unit of time, and so reach past 100 ms.
const UNIT_NS: u64 = 1024;

impl Histogram {
    pub const EMPTY: Self = Histogram([0; 64]);

    /// The time that all pauses in `bucket` are under.
    fn bound(bucket: usize) -> u64 {
        let units = bucket as u64 + 1;
        UNIT_NS * if units < 4 { units } else { (4 + units % 4) << (units / 4 - 1) }
    }

    pub fn record(&mut self, nanoseconds: u64) {
        let bucket = (0..63).find(|&bucket| nanoseconds < Self::bound(bucket)).unwrap_or(63);
        if self.0[bucket] == u32::MAX {
            self.0.iter_mut().for_each(|count| *count /= 2);
        }
        self.0[bucket] += 1;
    }

    pub fn percentile(&self, percent: u64) -> u64 {
        let all: u64 = self.0.iter().copied().map(u64::from).sum();
        let mut seen = 0;
        let reached = self.0.iter().position(|&count| {
            seen += u64::from(count);
            seen > 0 && 100 * seen >= percent * all
        });
        reached.map_or(0, Self::bound)
    }
}
