//! Storage for map values. Programs hold raw pointers into it, so it never moves.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use stillpoint_mem::{Allocator, Fallible, OutOfMemory};

use super::quota::Quota;
use super::update::Update;
use crate::model::MapDefinition;

/// The widest atomic on a value needs this alignment.
const ALIGN: usize = 8;
/// The bytes of a `struct bpf_spin_lock`.
const LOCK_BYTES: usize = 4;

/// How the values of one map are laid out.
#[derive(Clone, Copy)]
pub struct ValueLayout {
    size: usize,
    /// The distance between values, which aligns each for the widest atomic that fits in it.
    stride: usize,
    /// How many values an entry has: one, or one for each CPU.
    copies: usize,
    /// The offset of the spin lock, which an update leaves unlocked whatever its bytes say.
    pub lock: Option<u32>,
}

impl ValueLayout {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        let size = map.value_size as usize;
        let stride = size.next_multiple_of(size.next_power_of_two().min(ALIGN));
        let fits = |&offset: &u32| offset as usize + LOCK_BYTES <= size;
        ValueLayout { size, stride, copies: map.copies(cpus), lock: map.spin_lock().filter(fits) }
    }

    /// The CPUs whose values an update sets.
    fn written_by(self, update: &Update) -> Range<u32> {
        update.cpu.filter(|_| self.copies > 1).map_or(0..self.copies as u32, |cpu| cpu..cpu + 1)
    }

    /// What the values of so many entries take, or the largest number if that is more.
    pub fn bytes(self, entries: usize) -> usize {
        self.stride.saturating_mul(self.copies).saturating_mul(entries)
    }
}

/// The values of a fixed number of entries.
pub struct Values<'a> {
    start: NonNull<u8>,
    block: Layout,
    pub layout: ValueLayout,
    quota: Quota<'a>,
}

// SAFETY: it owns its block.
unsafe impl Send for Values<'_> {}

impl<'a> Values<'a> {
    pub fn zeroed(layout: ValueLayout, entries: usize, quota: &Quota<'a>) -> Fallible<Self> {
        let block = Self::block(layout, entries)?;
        let start = quota.allocate_zeroed(block).map_err(|_| OutOfMemory)?.cast();
        Ok(Values { start, block, layout, quota: quota.clone() })
    }

    /// Values of which none may be read before [`initialise`](Self::initialise) has finished it.
    pub fn uninitialised(layout: ValueLayout, entries: usize, quota: &Quota<'a>) -> Fallible<Self> {
        let block = Self::block(layout, entries)?;
        let start = quota.allocate(block).map_err(|_| OutOfMemory)?.cast();
        Ok(Values { start, block, layout, quota: quota.clone() })
    }

    fn block(layout: ValueLayout, entries: usize) -> Fallible<Layout> {
        Layout::from_size_align(layout.bytes(entries), ALIGN).map_err(|_| OutOfMemory)
    }

    #[inline]
    pub fn get(&self, entry: usize, cpu: u32) -> NonNull<[u8]> {
        let ValueLayout { size, stride, copies, .. } = self.layout;
        let offset = (entry * copies + (cpu as usize).min(copies - 1)) * stride;
        assert!(offset < self.block.size());
        // SAFETY: the offset is inside the block.
        NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, size)
    }

    /// Sets the value of the update's CPU, or of all.
    pub fn write(&mut self, entry: usize, update: &Update) {
        for cpu in self.layout.written_by(update) {
            let value = self.get(entry, cpu);
            // SAFETY: the value is in the block, and the lock in the value.
            unsafe {
                update.copy_to(value);
                if let Some(lock) = self.layout.lock {
                    value.cast::<u8>().add(lock as usize).write_bytes(0, LOCK_BYTES);
                }
            }
        }
    }

    /// As `write`, for a new key, whose values for the other CPUs are zeros.
    pub fn initialise(&mut self, entry: usize, update: &Update) {
        self.write(entry, update);
        let written = self.layout.written_by(update);
        for cpu in (0..written.start).chain(written.end..self.layout.copies as u32) {
            // SAFETY: the value is in the block.
            unsafe { self.get(entry, cpu).cast::<u8>().write_bytes(0, self.layout.size) }
        }
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe { self.quota.deallocate(self.start, self.block) }
    }
}
