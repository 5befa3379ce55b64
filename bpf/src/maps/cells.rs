//! The places for a table's values, and the wait before one is used again.
//!
//! A lookup leaves no trace, so any value that is replaced or removed may still be in a program's
//! hands. It goes into a ring, and is reused only when so many others have followed that it drops out.
//! Linux may reuse one at once, and so does this if it can get no more memory.

use stillpoint_mem::Fallible;

use super::pool::{Pool, PoolShape};
use super::update::Update;
use super::values::{ValueLayout, Values};
use super::word::Word;
use super::{MapError, Quota, QuotaVec};
use crate::model::MapDefinition;

/// A map keeps `max_entries` retired values, and at least this many, as far as they fit in the bytes
/// below. It always keeps one.
const MIN_RETIRED: u32 = 1024;
const MAX_RETIRED_BYTES: usize = 4 << 20;

/// How many retired values a map keeps.
pub fn retired(map: &MapDefinition, cpus: u32) -> u32 {
    let bytes = ValueLayout::of(map, cpus).bytes(1).saturating_add(32 + map.key_size as usize);
    map.max_entries.max(MIN_RETIRED).min((MAX_RETIRED_BYTES / bytes).max(1) as u32)
}

pub struct ValueCells<'a> {
    pub pool: Pool<'a>,
    /// Each is 0, or one more than a retired cell.
    ring: QuotaVec<'a, Word>,
    /// The next place in the ring, before it is wrapped around.
    cursor: Word,
}

impl<'a> ValueCells<'a> {
    pub fn new(shape: PoolShape, retired: u32, quota: &Quota<'a>) -> Fallible<Self> {
        let ring = Word::zeros(retired as usize, quota)?;
        Ok(ValueCells { pool: Pool::new(shape, quota)?, ring, cursor: Word::new(0) })
    }

    /// The block that has a cell which the caller has taken or found, and its index there.
    pub fn values(&self, cell: u32) -> (&Values<'a>, usize) {
        self.pool.values(cell).expect("the cell came from this pool")
    }

    fn exchange(&self, place: u64, with: u64) -> Option<u32> {
        (self.ring[place as usize % self.ring.len()].swap(with) as u32).checked_sub(1)
    }

    /// A cell that nobody else has, with the update's value.
    pub fn filled(&self, update: &Update) -> Result<u32, MapError> {
        let newest = || self.exchange(self.cursor.fetch_add(-1).wrapping_sub(1), 0);
        let cell = self.pool.take().or_else(|refusal| newest().ok_or(refusal))?;
        let (values, index) = self.values(cell);
        values.initialise(index, update).map(|()| cell).inspect_err(|_| self.pool.give_back(cell))
    }

    pub fn retire(&self, cell: u32) {
        if let Some(oldest) = self.exchange(self.cursor.fetch_add(1), u64::from(cell) + 1) {
            self.pool.give_back(oldest);
        }
    }
}
