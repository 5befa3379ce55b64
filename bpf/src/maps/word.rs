//! The atomic words that the tables consist of. Unit tests run them under loom, which tries every
//! way in which their threads can interleave.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
#[cfg(not(test))]
pub use core::sync::atomic::{AtomicPtr, AtomicU64};

#[cfg(test)]
pub use loom::sync::atomic::{AtomicPtr, AtomicU64};
use stillpoint_mem::Fallible;

use super::{Quota, QuotaVec};

/// Every load acquires and every store releases. So a reader that sees what was written to a record
/// after its reuse also sees the change that gave the record up.
pub struct Word(AtomicU64);

/// A payload of 32 bits, under a count of the changes that its word has had. The count tells a word
/// that is as it was from one that has changed and changed back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tagged(pub u64);

impl Tagged {
    #[inline(always)]
    pub fn payload(self) -> u32 {
        self.0 as u32
    }

    /// What follows it, if the payload becomes `payload`.
    pub fn next(self, payload: u32) -> u64 {
        (self.0 | u64::from(u32::MAX)).wrapping_add(1) | u64::from(payload)
    }
}

impl Word {
    pub fn new(value: u64) -> Self {
        Word(AtomicU64::new(value))
    }

    pub fn zeros<'a>(len: usize, quota: &Quota<'a>) -> Fallible<QuotaVec<'a, Word>> {
        let mut words = QuotaVec::with_capacity(len, quota.clone())?;
        words.extend((0..len).map(|_| Word::new(0))).map(|()| words)
    }

    #[inline(always)]
    pub fn load(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Like [`load`](Self::load), where an old value only costs another try. Loom is spared those tries, which multiply.
    #[inline(always)]
    pub fn load_for_retry(&self) -> u64 {
        match cfg!(test) {
            true => self.0.compare_exchange(!0, !0, Acquire, Acquire).unwrap_or_else(|it| it),
            false => self.load(),
        }
    }

    #[inline(always)]
    pub fn store(&self, value: u64) {
        self.0.store(value, Release);
    }

    pub fn swap(&self, value: u64) -> u64 {
        self.0.swap(value, AcqRel)
    }

    pub fn fetch_add(&self, step: i64) -> u64 {
        self.0.fetch_add(step as u64, AcqRel)
    }

    /// Stores `new` if it holds `old`, and says whether it did.
    pub fn compare_and_swap(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }

    /// Changes the payload if the word is still as it was `seen`, and says whether it was.
    pub fn compare_and_swap_tagged(&self, seen: Tagged, payload: u32) -> bool {
        self.compare_and_swap(seen.0, seen.next(payload))
    }
}
