//! A side table for the few slots that have a relocation, a line or a declaration.

use stillpoint_mem::{Fallible, Id, Memory, Packed, Vec};

/// The index grows by so many slots at a time.
const STEP: usize = 256;

/// A sparse map from slots. Linking asks about every instruction, so a lookup is one load and no hash.
pub struct BySlot<'a, V> {
    /// For each slot, up to the last that has a value or a little beyond, where that is in `values`.
    index: Vec<'a, Packed<u32>>,
    values: Vec<'a, V>,
}

impl<'a, V: Copy> BySlot<'a, V> {
    pub fn new(memory: Memory<'a>) -> Self {
        BySlot { index: Vec::new(memory), values: Vec::new(memory) }
    }

    #[inline]
    pub fn get(&self, slot: u32) -> Option<&V> {
        self.values.get(self.index.get(slot.index())?.get()?.index())
    }

    /// Makes room for so many more `values`, among the first `slots`.
    pub fn reserve(&mut self, slots: usize, values: usize) -> Fallible {
        self.index.resize(slots.max(self.index.len()), Packed::NONE)?;
        self.values.reserve(values)
    }

    /// Sets the value of `slot`, and gives the one that it had.
    #[inline]
    pub fn insert(&mut self, slot: u32, value: V) -> Fallible<Option<V>> {
        let position = entry(&mut self.index, slot)?;
        if let Some(known) = position.get() {
            return Ok(Some(core::mem::replace(&mut self.values[known.index()], value)));
        }
        self.values.push(value)?;
        *position = (self.values.len() as u32 - 1).into();
        Ok(None)
    }

    /// The values, in the order in which their slots first got one.
    pub fn values(&self) -> &[V] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [V] {
        &mut self.values
    }
}

#[inline]
fn entry<'i>(index: &'i mut Vec<'_, Packed<u32>>, slot: u32) -> Fallible<&'i mut Packed<u32>> {
    if slot.index() >= index.len() {
        index.resize((slot.index() + 1).next_multiple_of(STEP), Packed::NONE)?;
    }
    Ok(&mut index[slot.index()])
}
