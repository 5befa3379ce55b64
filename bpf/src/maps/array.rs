//! Arrays, in which every index has a value from the start.

use stillpoint_mem::Fallible;

use super::update::Update;
use super::values::{ValueLayout, ValueRef, Values};
use super::{MapError, Quota};
use crate::model::MapDefinition;

pub struct Array<'a> {
    values: Values<'a>,
    len: u32,
}

/// The index that `key` is, in an array of `len` values.
pub fn index_of(key: &[u8], len: u32) -> Option<usize> {
    let index = u32::from_le_bytes(key.try_into().ok()?);
    (index < len).then_some(index as usize)
}

impl<'a> Array<'a> {
    pub fn new(definition: &MapDefinition, cpus: u32, quota: &Quota<'a>) -> Fallible<Self> {
        let (layout, len) = (ValueLayout::of(definition, cpus), definition.max_entries);
        Ok(Array { values: Values::new(layout, len as usize, true, quota)?, len })
    }

    #[inline]
    pub fn get(&self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        Some(self.values.get(index_of(key, self.len)?, cpu))
    }

    /// Of several errors it gives the one that Linux does.
    pub fn update(&mut self, key: &[u8], update: &Update) -> Result<(), MapError> {
        let index = index_of(key, self.len).ok_or(MapError::Full)?;
        update.mode.check(true)?;
        update.check_lock(self.values.layout.lock)?;
        self.values.write(index, update);
        Ok(())
    }

    pub fn for_each(&self, cpu: u32, mut visit: impl FnMut(&[u8], &[u8])) {
        for index in 0..self.len {
            visit(&index.to_le_bytes(), self.values.get(index as usize, cpu).bytes());
        }
    }
}
