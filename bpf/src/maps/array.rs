//! Arrays, in which every index has a value from the start.

use stillpoint_mem::Fallible;

use super::update::Update;
use super::values::{ValueLayout, ValueRef, Values};
use super::{MapError, Quota};
use crate::model::{MapDefinition, speculation_barrier};

pub struct Array<'a> {
    pub values: Values<'a>,
    len: u32,
}

/// The index that `key` is, in an array of `len` values. Behind a mispredicted check it is 0.
pub fn index_of(key: &[u8], len: u32) -> Option<usize> {
    let index = u32::from_le_bytes(key.try_into().ok()?);
    let mask = speculation_barrier(u64::from(index < len).wrapping_neg()) as u32;
    (index < len).then_some((index & mask) as usize)
}

impl<'a> Array<'a> {
    pub fn new(definition: &MapDefinition, cpus: u32, quota: &Quota<'a>) -> Fallible<Self> {
        let (layout, len) = (ValueLayout::of(definition, cpus), definition.max_entries);
        Ok(Array { values: Values::new(layout, len as usize, quota)?, len })
    }

    pub fn get(&self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        self.values.get(index_of(key, self.len)?, cpu)
    }

    /// Copies the value of `key`, under its spin lock if `is_locked`.
    pub fn read(
        &self,
        key: &[u8],
        cpu: u32,
        to: &mut [u8],
        is_locked: bool,
    ) -> Result<(), MapError> {
        self.values.read(index_of(key, self.len).ok_or(MapError::NotFound)?, cpu, to, is_locked)
    }

    /// Of several errors it gives the one that Linux does.
    pub fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        let index = index_of(key, self.len).ok_or(MapError::Full)?;
        update.mode.check(true)?;
        update.check_lock(self.values.has_lock())?;
        self.values.write(index, update)
    }
}
