//! The number of a table's entries, kept in step with its contents, with no lock.
//!
//! A table changes by a compare-and-swap on one of its *roots*, and the count is another word. If they changed one
//! after the other, a writer could find the table full because of an entry that has already left, or that is its own
//! key on the way in. It cannot wait to see, since it may have interrupted that other writer.
//!
//! So a writer first *announces* its change, and then anybody can finish it:
//!
//! ```text
//! state:  | 7 |  --announce-->  | record |  ------settle------>  | 8 |
//!                                   `--> 8 entries, once root 3 has this new word
//! ```
//!
//! One change is announced at a time, and a root changes only while its change is announced. So whoever finds a
//! plain count knows that it is exact, and an announcement cannot fail once it is made.

use stillpoint_mem::Fallible;

use super::word::{Tagged, Word};
use super::{Quota, QuotaVec};

/// The words of a record: the new count above the root's index, and the root's new word.
const PLACE: usize = 0;
const ROOT: usize = 1;
const RECORD_WORDS: usize = 2;
/// The bit of a record's first word that says that a writer has it.
const TAKEN: u64 = 1 << 63;

/// The low bit of the state says that the rest is a record's index, and not a count.
const ANNOUNCED: u32 = 1;

/// How often a writer tries to announce one change.
const TRIES: u32 = 8;

/// Gives the root at `index` another `payload` if it is still as it was `seen`, for `step` more entries.
#[derive(Clone, Copy)]
pub struct Change {
    pub index: usize,
    pub seen: Tagged,
    pub payload: u32,
    pub step: i32,
}

pub struct Census<'a> {
    state: Word,
    max_entries: u32,
    /// One for each writer that may be at work at once.
    records: QuotaVec<'a, Word>,
}

fn count_of(state: Tagged) -> i32 {
    state.payload() as i32 >> 1
}

impl<'a> Census<'a> {
    /// What one takes that has room for so many `writers`.
    pub fn bytes(writers: u32) -> usize {
        8 * RECORD_WORDS * writers as usize
    }

    pub fn new(max_entries: u32, writers: u32, quota: &Quota<'a>) -> Fallible<Self> {
        let records = Word::zeros(RECORD_WORDS * writers as usize, quota)?;
        Ok(Census { state: Word::new(0), max_entries, records })
    }

    fn record(&self, index: u32) -> &[Word; RECORD_WORDS] {
        &self.records.as_chunks().0[index as usize]
    }

    /// The index of a record that nobody else has, unless there are more writers than the host has allowed for.
    fn take_record(&self) -> Option<u32> {
        let mut indices = 0..(self.records.len() / RECORD_WORDS) as u32;
        indices.find(|&it| self.record(it)[PLACE].compare_and_swap(0, TAKEN))
    }

    /// A state that is a count. It finishes any change that is in the way.
    #[inline]
    fn settle(&self, roots: &[Word]) -> Tagged {
        loop {
            let state = Tagged(self.state.load_for_retry());
            if state.payload() & ANNOUNCED == 0 {
                return state;
            }
            self.help(roots, state);
        }
    }

    #[cold]
    fn help(&self, roots: &[Word], state: Tagged) {
        let record = self.record(state.payload() >> 1);
        let (place, new) = (record[PLACE].load(), Tagged(record[ROOT].load()));
        // The record is reused once its change is settled.
        if self.state.load() != state.0 {
            return;
        }
        let root = &roots[place as u32 as usize];
        let old = Tagged(root.load());
        // The tags tell whether the root has yet to take this step.
        if old.next(new.payload()) == new.0 {
            root.compare_and_swap(old.0, new.0);
        }
        self.state.compare_and_swap_tagged(state, (((place & !TAKEN) >> 32) as u32) << 1);
    }

    pub fn len(&self, roots: &[Word]) -> u32 {
        count_of(self.settle(roots)).max(0) as u32
    }

    pub fn is_full(&self, roots: &[Word]) -> bool {
        self.len(roots) >= self.max_entries
    }

    /// Makes the change, and says whether it did. It does not if the root has changed, or the table has filled up.
    /// Nor does it if others keep it out for long, so that its caller pays for waiting and can be stopped.
    pub fn commit(&self, roots: &[Word], change: Change) -> bool {
        let Some(id) = self.take_record() else { return false };
        let record = self.record(id);
        record[ROOT].store(change.seen.next(change.payload));
        let mut tries = 0..TRIES;
        let is_made = loop {
            let state = self.settle(roots);
            let len = (count_of(state) + change.step) as u32;
            if roots[change.index].load() != change.seen.0
                || len > self.max_entries
                || tries.next().is_none()
            {
                break false;
            }
            record[PLACE].store(TAKEN | u64::from(len) << 32 | change.index as u64);
            if self.state.compare_and_swap_tagged(state, id << 1 | ANNOUNCED) {
                // Each of these fails only if another has done it already.
                roots[change.index].compare_and_swap_tagged(change.seen, change.payload);
                self.state
                    .compare_and_swap_tagged(Tagged(state.next(id << 1 | ANNOUNCED)), len << 1);
                break true;
            }
        };
        record[PLACE].store(0);
        is_made
    }

    /// Counts a change that has been made, and says whether there are now too many entries. This is for a table
    /// that never uses [`commit`](Self::commit) meanwhile: one that has a single writer, or that is never full.
    pub fn note(&self, step: i32) -> bool {
        count_of(Tagged(self.state.fetch_add((2 * step).into()))) + step > self.max_entries as i32
    }
}
