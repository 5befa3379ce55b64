//! Program arrays and arrays of maps. Each place is one word, which has a member's id or is empty.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use stillpoint_mem::Fallible;

use crate::maps::update::Update;
use crate::maps::values::ValueRef;
use crate::maps::{MapError, Quota, QuotaVec, array};
use crate::model::{MapDefinition, speculation_barrier};

/// The bit of a word above its id. The id stays when it is cleared, for a program that still points at it.
const PRESENT: u64 = 1 << 32;

pub struct IdArray<'a>(QuotaVec<'a, AtomicU64>);

impl<'a> IdArray<'a> {
    pub fn bytes(map: &MapDefinition) -> usize {
        size_of::<AtomicU64>() * map.max_entries as usize
    }

    pub fn new(map: &MapDefinition, quota: &Quota<'a>) -> Fallible<Self> {
        let mut words = QuotaVec::with_capacity(map.max_entries as usize, quota.clone())?;
        words.extend((0..map.max_entries).map(|_| AtomicU64::new(0))).map(|()| IdArray(words))
    }

    fn word(&self, key: &[u8]) -> Option<&AtomicU64> {
        self.0.get(array::index_of(key, self.0.len() as u32)?)
    }

    /// The id at `index`. Behind a mispredicted check it is that at 0.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<[u8; 4]> {
        let index = index as usize;
        let is_inside = index < self.0.len();
        let mask = speculation_barrier(u64::from(is_inside).wrapping_neg());
        let word = self.0.get(index & mask as usize).filter(|_| is_inside)?.load(Acquire);
        (word & PRESENT != 0).then_some((word as u32).to_le_bytes())
    }

    pub fn peek(&self, key: &[u8]) -> Option<ValueRef<'_>> {
        let word = self.word(key).filter(|word| word.load(Acquire) & PRESENT != 0)?;
        #[allow(unsafe_code)]
        // SAFETY: the id is the low half of the word, which lasts as long as the array.
        Some(unsafe { ValueRef::new(NonNull::slice_from_raw_parts(NonNull::from(word).cast(), 4)) })
    }

    pub fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        let (word, mut id) = (self.word(key).ok_or(MapError::Full)?, [0; 4]);
        update.value.copy_to(&mut id);
        let check = |old: u64| update.mode.check(old & PRESENT != 0);
        let new = PRESENT | u64::from(u32::from_le_bytes(id));
        word.fetch_update(AcqRel, Acquire, |old| check(old).ok().map(|()| new))
            .map_or_else(check, |_| Ok(()))
    }

    pub fn delete(&self, key: &[u8]) -> Result<(), MapError> {
        let old = self.word(key).ok_or(MapError::Invalid)?.fetch_and(!PRESENT, AcqRel);
        if old & PRESENT == 0 { Err(MapError::NotFound) } else { Ok(()) }
    }

    pub fn keys(&self) -> impl Iterator<Item = [u8; 4]> {
        (0..self.0.len() as u32).filter(|&index| self.get(index).is_some()).map(u32::to_le_bytes)
    }
}
