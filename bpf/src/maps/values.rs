//! Storage for map values. Programs hold raw pointers into it, so it never moves.
//!
//! The maps' `unsafe` is here, but for lending a value. It relies on two invariants:
//!
//! 1. **Block.** [`Values`] owns its block, in which the first `initialised` entries have all their
//!    bytes set. It gives out no other.
//! 2. **Value.** A [`ValueRef`] is initialised and can be read while it is borrowed. No program runs
//!    meanwhile, since a run borrows the maps too.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use stillpoint_mem::{Allocator, Fallible, OutOfMemory};

use super::update::Update;
use super::{Map, Quota};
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

/// The bytes of a value. Unlike a slice, it may overlap what an update writes, and it can be lent.
#[derive(Clone, Copy)]
pub struct ValueRef<'v>(NonNull<[u8]>, PhantomData<&'v [u8]>);

impl<'v> From<&'v [u8]> for ValueRef<'v> {
    fn from(bytes: &'v [u8]) -> Self {
        ValueRef(bytes.into(), PhantomData)
    }
}

impl<'v> ValueRef<'v> {
    /// A value of a map of the host's, whose contract keeps it valid.
    pub fn look_up(map: &'v mut dyn Map, key: &[u8], cpu: u32) -> Option<Self> {
        Some(ValueRef(map.lookup(key, cpu)?, PhantomData))
    }

    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.0
    }

    pub fn bytes(self) -> &'v [u8] {
        // SAFETY: Value.
        unsafe { self.0.as_ref() }
    }
}

/// The values of a fixed number of entries.
pub struct Values<'a> {
    start: NonNull<u8>,
    block: Layout,
    initialised: usize,
    pub layout: ValueLayout,
    quota: Quota<'a>,
}

// SAFETY: Block.
unsafe impl Send for Values<'_> {}

impl<'a> Values<'a> {
    /// Unless they are `zeroed`, they are to be [initialised](Self::initialise) in order.
    pub fn new(layout: ValueLayout, len: usize, zeroed: bool, quota: &Quota<'a>) -> Fallible<Self> {
        let block = Layout::from_size_align(layout.bytes(len), ALIGN).map_err(|_| OutOfMemory)?;
        let start = if zeroed { quota.allocate_zeroed(block) } else { quota.allocate(block) };
        let (start, initialised) =
            (start.map_err(|_| OutOfMemory)?.cast(), len * usize::from(zeroed));
        Ok(Values { start, block, initialised, layout, quota: quota.clone() })
    }

    #[inline]
    pub fn get(&self, entry: usize, cpu: u32) -> ValueRef<'_> {
        let ValueLayout { size, stride, copies, .. } = self.layout;
        let offset = (entry * copies + (cpu as usize).min(copies - 1)) * stride;
        assert!(entry < self.initialised && offset < self.block.size());
        // SAFETY: Block, which the offset is inside.
        ValueRef(
            NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, size),
            PhantomData,
        )
    }

    /// Sets the value of the update's CPU, or of all.
    pub fn write(&mut self, entry: usize, update: &Update) {
        for cpu in self.layout.written_by(update) {
            let (value, size) = (self.get(entry, cpu).0, self.layout.size);
            assert_eq!(update.value.0.len(), size);
            // SAFETY: Block and Value. The two may overlap, and the lock is inside the value.
            unsafe {
                update.value.0.cast::<u8>().copy_to(value.cast(), size);
                if let Some(lock) = self.layout.lock {
                    value.cast::<u8>().add(lock as usize).write_bytes(0, LOCK_BYTES);
                }
            }
        }
    }

    /// As `write`, for a new key, whose values for the other CPUs are zeros.
    pub fn initialise(&mut self, entry: usize, update: &Update) {
        assert!(entry <= self.initialised);
        self.initialised = self.initialised.max(entry + 1);
        self.write(entry, update);
        let written = self.layout.written_by(update);
        for cpu in (0..written.start).chain(written.end..self.layout.copies as u32) {
            // SAFETY: Block.
            unsafe { self.get(entry, cpu).0.cast::<u8>().write_bytes(0, self.layout.size) }
        }
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        // SAFETY: Block, which came from this allocator with this layout.
        unsafe { self.quota.deallocate(self.start, self.block) }
    }
}
