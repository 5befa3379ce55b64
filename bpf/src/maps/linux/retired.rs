//! The nodes that have left a trie, and wait before they are reused.
//!
//! A trie has one root, which every change replaces. If the old nodes were reused at once, each change would make every
//! reader start again, and a busy writer could keep them from ever finishing. So a node waits until a fixed number of
//! others have followed it, and a reader only asks whether that many have been retired since it began.

use stillpoint_mem::Fallible;

use crate::maps::word::Word;
use crate::maps::{Quota, QuotaVec};

pub struct RetiredNodes<'a> {
    /// Each is 0, or the low half of a node's turn above one more than its id.
    ring: QuotaVec<'a, Word>,
    /// The turn of the next node.
    count: Word,
}

impl<'a> RetiredNodes<'a> {
    pub fn new(len: u32, quota: &Quota<'a>) -> Fallible<Self> {
        Ok(RetiredNodes { ring: Word::zeros(len as usize, quota)?, count: Word::new(0) })
    }

    /// How many have ever been retired.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load_for_retry()
    }

    /// Whether all that were in the trie when the [`count`](Self::count) was `before` are still as they were.
    #[inline]
    pub fn are_intact(&self, before: u64) -> bool {
        self.count.load() - before <= self.ring.len() as u64
    }

    /// Takes a node, and gives one that has waited long enough, if any has.
    pub fn exchange(&self, id: u32) -> Option<u32> {
        let turn = self.count.fetch_add(1);
        let place = &self.ring[turn as usize % self.ring.len()];
        loop {
            let other = place.load_for_retry();
            // A writer that was held up for a whole round finds a later node there. Its own has waited meanwhile.
            if other != 0 && ((other >> 32) as u32).wrapping_sub(turn as u32) as i32 > 0 {
                return Some(id);
            }
            if place.compare_and_swap(other, turn << 32 | u64::from(id + 1)) {
                return (other as u32).checked_sub(1);
            }
        }
    }

    /// How many are waiting.
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.ring.iter().filter(|it| it.load() != 0).count()
    }
}
