//! Storage for map values. Programs hold raw pointers into it, so it never moves.

use core::alloc::Layout;
use core::ptr::NonNull;

use stillpoint_codegen::mem::{Fallible, Memory};
use stillpoint_codegen::{Allocator, OutOfMemory};

use super::MapDefinition;

/// The values of a fixed number of entries, each with a copy for every CPU if the map is per-CPU.
pub struct Values<'a> {
    start: NonNull<u8>,
    layout: Layout,
    size: usize,
    copies: usize,
    memory: Memory<'a>,
}

// SAFETY: it owns its block.
unsafe impl Send for Values<'_> {}

/// Atomics on values need this alignment.
const ALIGN: usize = 8;

impl<'a> Values<'a> {
    pub fn zeroed(
        map: &MapDefinition,
        entries: usize,
        cpus: u32,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        let (size, copies) = (map.value_size as usize, map.copies(cpus));
        let bytes = size.next_multiple_of(ALIGN).saturating_mul(copies).saturating_mul(entries);
        let layout = Layout::from_size_align(bytes, ALIGN).map_err(|_| OutOfMemory)?;
        let start = memory.allocate_zeroed(layout).map_err(|_| OutOfMemory)?.cast();
        Ok(Values { start, layout, size, copies, memory })
    }

    #[inline]
    pub fn get(&self, entry: usize, cpu: u32) -> NonNull<[u8]> {
        let copy = (cpu as usize).min(self.copies - 1);
        let offset = (entry * self.copies + copy) * self.size.next_multiple_of(ALIGN);
        assert!(offset < self.layout.size());
        // SAFETY: the offset is inside the block.
        NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, self.size)
    }

    pub fn read(&self, entry: usize, cpu: u32) -> &[u8] {
        // SAFETY: the value is initialised, and no program runs while its map is borrowed.
        unsafe { self.get(entry, cpu).as_ref() }
    }

    fn value_mut(&mut self, entry: usize, cpu: u32) -> &mut [u8] {
        // SAFETY: as for `read`.
        unsafe { self.get(entry, cpu).as_mut() }
    }

    /// Sets the copy of one CPU, or all.
    pub fn write(&mut self, entry: usize, cpu: Option<u32>, value: &[u8]) {
        for cpu in cpu.map_or(0..self.copies as u32, |cpu| cpu..cpu + 1) {
            self.value_mut(entry, cpu).copy_from_slice(value);
        }
    }

    pub fn clear(&mut self, entry: usize) {
        (0..self.copies as u32).for_each(|cpu| self.value_mut(entry, cpu).fill(0));
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe { self.memory.deallocate(self.start, self.layout) }
    }
}
