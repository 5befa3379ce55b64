//! Which entry an LRU table evicts. Each entry has one word for that, its last.
//!
//! While a table belongs to one instance, the words link the entries in the order of their use. Once it
//! is shared that list would need a lock. A word then says only whether its entry has been used, and a
//! hand goes round to find one that has not been since it last came by. That is the CLOCK algorithm.

use crate::maps::pool::Pool;
use crate::maps::word::Word;

/// The most entries to which one eviction gives a second chance.
const SECOND_CHANCES: u32 = 128;
/// The most entries, live or not, that it looks at.
const LONGEST_SWEEP: u32 = 1 << 14;

pub struct Recency {
    /// One more than the oldest entry of the circular list, or 0.
    oldest: Word,
    hand: Word,
}

#[inline(always)]
fn word_of<'p>(entries: &'p Pool, entry: u32) -> &'p Word {
    entries.owned(entry).last().expect("a record has words")
}

/// The entries before and after one.
#[inline(always)]
fn neighbours(entries: &Pool, entry: u32) -> (u32, u32) {
    let word = word_of(entries, entry).load();
    ((word >> 32) as u32, word as u32)
}

#[cfg_attr(not(stillpoint_small), inline(always))]
fn link(entries: &Pool, earlier: u32, later: u32) {
    let (before, after) = (word_of(entries, earlier), word_of(entries, later));
    before.store(before.load() >> 32 << 32 | u64::from(later));
    after.store(u64::from(earlier) << 32 | u64::from(after.load() as u32));
}

impl Recency {
    pub fn new() -> Self {
        Recency { oldest: Word::new(0), hand: Word::new(0) }
    }

    fn oldest(&self) -> Option<u32> {
        (self.oldest.load() as u32).checked_sub(1)
    }

    pub fn add(&self, entries: &Pool, entry: u32, is_shared: bool) {
        match self.oldest() {
            // A new entry takes the place that the hand has just left, and so has a whole round to be used.
            _ if is_shared => word_of(entries, entry).store(0),
            Some(oldest) => {
                link(entries, neighbours(entries, oldest).0, entry);
                link(entries, entry, oldest);
            }
            None => {
                link(entries, entry, entry);
                self.oldest.store(u64::from(entry) + 1);
            }
        }
    }

    pub fn remove(&self, entries: &Pool, entry: u32, is_shared: bool) {
        if !is_shared {
            let (before, after) = neighbours(entries, entry);
            link(entries, before, after);
            if self.oldest() == Some(entry) {
                self.oldest.store(if after == entry { 0 } else { u64::from(after) + 1 });
            }
        }
    }

    /// Notes a use of the entry that has this `word`. In a shared table most uses write nothing, and so do not disturb the other CPUs.
    #[inline(always)]
    pub fn touch(&self, entries: &Pool, entry: u32, word: &Word, is_shared: bool) {
        if is_shared {
            if word.load() == 0 {
                word.store(1);
            }
        } else if Some(word.load() as u32) != self.oldest() {
            // Packets come in trains, so it is often the newest already.
            self.make_newest(entries, entry);
        }
    }

    #[inline(never)]
    fn make_newest(&self, entries: &Pool, entry: u32) {
        self.remove(entries, entry, false);
        self.add(entries, entry, false);
    }

    /// The entries of a table that is not shared, from the least recently used.
    pub fn in_order(&self, entries: &Pool) -> impl Iterator<Item = u32> {
        let oldest = self.oldest();
        core::iter::successors(oldest, move |&entry| {
            Some(neighbours(entries, entry).1).filter(|&next| Some(next) != oldest)
        })
    }

    /// Offers entries to `evict`, other than `spared`, until it accepts one. They need not be live.
    pub fn evict(
        &self,
        entries: &Pool,
        spared: Option<u32>,
        is_shared: bool,
        mut evict: impl FnMut(u32) -> bool,
    ) -> bool {
        let mut evict = |entry| Some(entry) != spared && evict(entry);
        if !is_shared {
            return self.oldest().is_some_and(|it| evict(it) || evict(neighbours(entries, it).1));
        }
        let (count, mut chances) = (entries.issued(), 0..SECOND_CHANCES);
        (0..LONGEST_SWEEP.min(2 * count)).any(|_| {
            let entry = (self.hand.fetch_add(1) % u64::from(count)) as u32;
            let was_used = word_of(entries, entry).swap(0) != 0;
            !(was_used && chances.next().is_some()) && evict(entry)
        })
    }
}
