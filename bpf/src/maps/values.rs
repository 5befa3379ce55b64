//! Storage for map values. Programs hold raw pointers into it, so it never moves.
//!
//! A program on another CPU may be writing a value at any time. So Rust copies values with relaxed
//! atomics, and takes a slice of one only where the map is not shared. The `unsafe` here relies on two
//! invariants:
//!
//! 1. **Block.** [`Values`] owns its block, which is initialised.
//! 2. **Value.** A [`ValueRef`] is initialised, and can be read while it is borrowed.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::hint;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use stillpoint_mem::{Allocator, Fallible, OutOfMemory};

use super::copy::copy;
use super::update::{FREE, Spend, Update};
use super::{Map, MapError, Quota};
use crate::model::{BYTES_PER_FUEL, MapDefinition};

/// The values of two CPUs share no line of the cache.
const CACHE_LINE: usize = 64;
/// The bytes of a `struct bpf_spin_lock`.
const LOCK_BYTES: usize = 4;
/// How often an update looks at a lock that is held. The holder may be the very code that the update
/// has interrupted, so it cannot wait for good.
const LOCK_TRIES: u32 = 1 << 18;

/// An update looks for a cancel each time that it has written this much. So one of a value that Linux
/// allows in a hash table is never stopped halfway.
const BYTES_PER_POLL: usize = 4 << 20;

/// How the values of one map are laid out: all of one CPU's, and then all of the next one's.
#[derive(Clone, Copy)]
pub struct ValueLayout {
    size: usize,
    stride: usize,
    /// How many values a key has: one, or one for each CPU.
    copies: usize,
    /// The offset of the spin lock, which no update overwrites.
    lock: Option<u32>,
}

impl ValueLayout {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        let (size, stride) = (map.value_size as usize, map.stride() as usize);
        let fits = |&at: &u32| at as usize + LOCK_BYTES <= size && at.is_multiple_of(4);
        ValueLayout { size, stride, copies: map.copies(cpus), lock: map.spin_lock().filter(fits) }
    }

    pub fn has_lock(self) -> bool {
        self.lock.is_some()
    }

    /// The CPUs whose values an update sets.
    fn written_by(self, update: &Update) -> Range<u32> {
        update.cpu.filter(|_| self.copies > 1).map_or(0..self.copies as u32, |cpu| cpu..cpu + 1)
    }

    fn bytes_of_one_cpu(self, keys: usize) -> usize {
        (self.stride * keys).next_multiple_of(if self.copies > 1 { CACHE_LINE } else { 1 })
    }

    /// What the values of so many keys take, or the largest number if that is more.
    pub fn bytes(self, keys: usize) -> usize {
        self.bytes_of_one_cpu(keys).saturating_mul(self.copies)
    }
}

/// The bytes of a value. Unlike a slice they may change meanwhile, and they can be lent.
#[derive(Clone, Copy)]
pub struct ValueRef<'v>(NonNull<[u8]>, PhantomData<&'v [u8]>);

impl<'v> From<&'v [u8]> for ValueRef<'v> {
    fn from(bytes: &'v [u8]) -> Self {
        ValueRef(bytes.into(), PhantomData)
    }
}

impl<'v> ValueRef<'v> {
    /// The first `size` bytes of a value of the host's map, whose contract keeps it valid. One that is
    /// shorter than that is no value.
    pub fn look_up(map: &'v mut dyn Map, key: &[u8], cpu: u32, size: u32) -> Option<Self> {
        let value = map.lookup(key, cpu).filter(|value| value.len() >= size as usize)?;
        Some(ValueRef(NonNull::slice_from_raw_parts(value.cast(), size as usize), PhantomData))
    }

    /// # Safety
    /// The bytes can be read for as long as `'v`.
    pub unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        ValueRef(bytes, PhantomData)
    }

    #[inline]
    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.0
    }

    /// # Safety
    /// Nothing writes it while the result is in use.
    pub unsafe fn bytes(self) -> &'v [u8] {
        // SAFETY: Value.
        unsafe { self.0.as_ref() }
    }

    pub fn copy_to(self, to: &mut [u8]) {
        assert_eq!(to.len(), self.0.len());
        // SAFETY: Value.
        unsafe { copy(self.0.as_ptr().cast(), to.as_mut_ptr(), to.len()) }
    }
}

/// The values of a fixed number of keys. They start as zeros.
pub struct Values<'a> {
    start: NonNull<u8>,
    block: Layout,
    len: usize,
    /// The distance from one CPU's value of a key to the next one's.
    cpu_stride: usize,
    layout: ValueLayout,
    quota: Quota<'a>,
}

// SAFETY: Block.
unsafe impl Send for Values<'_> {}
// SAFETY: through a shared reference the block is only touched atomically.
unsafe impl Sync for Values<'_> {}

impl<'a> Values<'a> {
    pub fn new(layout: ValueLayout, len: usize, quota: &Quota<'a>) -> Fallible<Self> {
        let align = if layout.copies > 1 { CACHE_LINE } else { align_of::<AtomicU64>() };
        let block = Layout::from_size_align(layout.bytes(len), align).map_err(|_| OutOfMemory)?;
        let start = quota.allocate_zeroed(block).map_err(|_| OutOfMemory)?.cast();
        let cpu_stride = layout.bytes_of_one_cpu(len);
        Ok(Values { start, block, len, cpu_stride, layout, quota: quota.clone() })
    }

    #[inline]
    pub fn get(&self, index: usize, cpu: u32) -> Option<ValueRef<'_>> {
        let ValueLayout { size, stride, copies, .. } = self.layout;
        let offset = (cpu as usize).min(copies - 1) * self.cpu_stride + index * stride;
        // SAFETY: Block, which has each CPU's value for an index below `len`.
        let start = (index < self.len).then(|| unsafe { self.start.add(offset) })?;
        Some(ValueRef(NonNull::slice_from_raw_parts(start, size), PhantomData))
    }

    pub fn has_lock(&self) -> bool {
        self.layout.has_lock()
    }

    fn start_of(&self, index: usize, cpu: u32) -> *mut u8 {
        self.get(index, cpu).expect("the index is in the block").0.as_ptr().cast()
    }

    /// Copies a value, under its spin lock if `is_locked`.
    pub fn read(
        &self,
        index: usize,
        cpu: u32,
        to: &mut [u8],
        is_locked: bool,
    ) -> Result<(), MapError> {
        let value = self.get(index, cpu).ok_or(MapError::NotFound)?;
        let Some(at) = self.layout.lock.filter(|_| is_locked) else {
            value.copy_to(to);
            return Ok(());
        };
        self.locked(index, FREE, || value.copy_to(to))?;
        to[at as usize..][..LOCK_BYTES].fill(0);
        Ok(())
    }

    /// Sets the value of the update's CPU, or of all.
    #[inline]
    pub fn write(&self, index: usize, update: &Update) -> Result<(), MapError> {
        match update.is_locked {
            true => self.locked(index, update.spend, || self.write_unlocked(index, update))?,
            false => self.write_unlocked(index, update),
        }
    }

    /// Does `work` under the spin lock of a value that has one. Each look that finds it held takes a unit of fuel.
    #[inline(never)]
    fn locked<T>(
        &self,
        index: usize,
        spend: Spend,
        work: impl FnOnce() -> T,
    ) -> Result<T, MapError> {
        let at = self.layout.lock.ok_or(MapError::Invalid)?;
        // SAFETY: Block. The lock is inside the value, and both are aligned for it.
        let lock = unsafe { AtomicU32::from_ptr(self.start_of(index, 0).add(at as usize).cast()) };
        let mut tries = 1..LOCK_TRIES;
        while lock.load(Relaxed) != 0 || lock.swap(1, Acquire) != 0 {
            spend(1)?;
            tries.next().ok_or(MapError::Busy)?;
            hint::spin_loop();
        }
        let done = work();
        lock.store(0, Release);
        Ok(done)
    }

    #[inline]
    fn write_unlocked(&self, index: usize, update: &Update) -> Result<(), MapError> {
        assert_eq!(update.value.0.len(), self.layout.size);
        let (from, size) = (update.value.0.as_ptr().cast::<u8>(), self.layout.size);
        let cpu = if self.layout.copies == 1 { Some(0) } else { update.cpu };
        let Some(cpu) = cpu.filter(|_| size <= BYTES_PER_POLL && !self.has_lock()) else {
            return self.write_in_steps(index, update);
        };
        // SAFETY: Block and Value.
        unsafe { copy(from, self.start_of(index, cpu), size) };
        Ok(())
    }

    /// For a value of the right size that is large, has a lock, or is for many CPUs.
    #[inline(never)]
    fn write_in_steps(&self, index: usize, update: &Update) -> Result<(), MapError> {
        let (from, size) = (update.value.0.as_ptr().cast::<u8>(), self.layout.size);
        let lock = self.layout.lock.map_or(size..size, |at| at as usize..at as usize + LOCK_BYTES);
        let mut pacer = Pacer { spend: update.spend, written: 0 };
        for to in self.layout.written_by(update).map(|cpu| self.start_of(index, cpu)) {
            for bytes in [0..lock.start, lock.end..size] {
                // SAFETY: Block and Value, and the lock is inside the value.
                pacer.in_steps(bytes, BYTES_PER_POLL, &|at, len| unsafe {
                    copy(from.add(at), to.add(at), len)
                })?;
            }
        }
        Ok(())
    }

    /// As `write`, for a value that no key has yet. Its lock and the other CPUs' values become zeros.
    #[inline]
    pub fn initialise(&self, index: usize, update: &Update) -> Result<(), MapError> {
        if self.layout.copies == 1 && !self.has_lock() {
            self.write_unlocked(index, update)
        } else {
            self.write_and_clear_rest(index, update)
        }
    }

    #[inline(never)]
    fn write_and_clear_rest(&self, index: usize, update: &Update) -> Result<(), MapError> {
        static ZEROS: [u64; 32] = [0; 32];
        let (written, size) = (self.layout.written_by(update), self.layout.size);
        // The caller has paid for one value.
        update.charge(((self.layout.copies - 1) * size) as u64 / BYTES_PER_FUEL);
        self.write_unlocked(index, update)?;
        let others = (0..written.start).chain(written.end..self.layout.copies as u32);
        let lock = self.layout.lock.map(|at| (0, at as usize..at as usize + LOCK_BYTES));
        let mut pacer = Pacer { spend: update.spend, written: 0 };
        others.map(|cpu| (cpu, 0..size)).chain(lock).try_for_each(|(cpu, bytes)| {
            let (from, to) = (ZEROS.as_ptr().cast_mut().cast(), self.start_of(index, cpu));
            // SAFETY: Block. The range is inside its value, and no step is longer than the zeros.
            pacer.in_steps(bytes, size_of_val(&ZEROS), &|at, len| unsafe {
                copy(from, to.add(at), len)
            })
        })
    }
}

struct Pacer<'s> {
    spend: Spend<'s>,
    written: usize,
}

impl Pacer<'_> {
    /// Has `write` do `bytes`, at most `most` at a time. A cancel leaves the rest.
    fn in_steps(
        &mut self,
        mut bytes: Range<usize>,
        most: usize,
        write: &dyn Fn(usize, usize),
    ) -> Result<(), MapError> {
        while let len @ 1.. = bytes.len().min(most) {
            if self.written >= BYTES_PER_POLL {
                self.written = (self.spend)(0).map(|()| 0)?;
            }
            write(bytes.start, len);
            (bytes.start, self.written) = (bytes.start + len, self.written + len);
        }
        Ok(())
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        // SAFETY: Block, which came from this allocator with this layout.
        unsafe { self.quota.deallocate(self.start, self.block) }
    }
}
