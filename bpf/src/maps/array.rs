//! Arrays, in which every index has a value from the start.

use core::ptr::NonNull;

use stillpoint_codegen::mem::{Fallible, Memory};

use super::values::Values;
use super::{Map, MapDefinition, MapError, UpdateMode};

pub struct Array<'a> {
    values: Values<'a>,
    len: u32,
}

impl<'a> Array<'a> {
    pub fn new(definition: MapDefinition, cpus: u32, memory: Memory<'a>) -> Fallible<Self> {
        let len = definition.max_entries;
        Ok(Array { values: Values::zeroed(&definition, len as usize, cpus, memory)?, len })
    }

    fn index(&self, key: &[u8]) -> Option<usize> {
        let index = u32::from_le_bytes(key.try_into().ok()?);
        (index < self.len).then_some(index as usize)
    }
}

// SAFETY: the values live as long as the array.
unsafe impl Map for Array<'_> {
    fn lookup(&mut self, key: &[u8], cpu: u32) -> Option<NonNull<[u8]>> {
        Some(self.values.get(self.index(key)?, cpu))
    }

    fn update(
        &mut self,
        key: &[u8],
        value: &[u8],
        mode: UpdateMode,
        cpu: Option<u32>,
    ) -> Result<(), MapError> {
        let index = self.index(key).ok_or(MapError::Full)?;
        mode.check(true).map(|()| self.values.write(index, cpu, value))
    }

    fn delete(&mut self, _: &[u8]) -> Result<(), MapError> {
        Err(MapError::Invalid)
    }

    fn for_each(&mut self, cpu: u32, visit: &mut dyn FnMut(&[u8], &[u8])) {
        for index in 0..self.len {
            visit(&index.to_le_bytes(), self.values.read(index as usize, cpu));
        }
    }
}
