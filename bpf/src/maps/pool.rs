//! Records of one size that any CPU can take and give back, with no lock.
//!
//! They lie in slabs, which are allocated as they are needed and freed only with the pool. So an id
//! always leads to a record, though perhaps to one that has been given back and taken again. The
//! free ones form a Treiber stack, linked through their first words.
//!
//! The `unsafe` relies on one invariant. **Slab:** an element of `slabs` is null, or else points for
//! good at a slab that the pool owns, with one more record than `position_mask`.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::slice;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use stillpoint_mem::{Allocator, Fallible, OutOfMemory};

use super::values::{ValueLayout, Values};
use super::word::{AtomicPtr, Tagged, Word};
use super::{Quota, QuotaVec};

/// The bytes that a slab aims for.
const SLAB_BYTES: usize = 8 << 10;
/// How often a reader copies a value that is replaced each time, before it gives up.
pub const READS: u32 = 64;

/// How many updates may be under way at once: for each CPU a task and its three kinds of interrupt,
/// and some threads of the host's.
pub fn writers(cpus: u32) -> u32 {
    cpus.min(1 << 16) * 4 + 12
}

/// How many records a pool may have, and what each consists of.
#[derive(Clone, Copy)]
pub struct PoolShape {
    pub capacity: u32,
    pub words: usize,
    pub values: Option<ValueLayout>,
}

impl PoolShape {
    fn bytes(self, records: usize) -> usize {
        self.values.map_or(0, |it| it.bytes(records)).saturating_add(8 * self.words * records)
    }

    /// A slab holds 2 to this power of records.
    fn shift(self) -> u32 {
        let fitting = SLAB_BYTES / (self.bytes(64) / 64);
        fitting.clamp(1, (self.capacity as usize).next_power_of_two()).ilog2()
    }

    fn slabs(self) -> usize {
        self.capacity.div_ceil(1 << self.shift()) as usize
    }

    /// What a pool takes when it is new, or else when it `is_full`.
    pub fn pool_bytes(self, is_full: bool) -> usize {
        let slab = self.bytes(1 << self.shift()).saturating_add(size_of::<Slab>());
        (if is_full { slab } else { 0 }).saturating_add(8).saturating_mul(self.slabs())
    }
}

struct Slab<'a> {
    words: QuotaVec<'a, Word>,
    values: Option<Values<'a>>,
}

pub struct Pool<'a> {
    slabs: QuotaVec<'a, AtomicPtr<Slab<'a>>>,
    shift: u32,
    position_mask: u32,
    shape: PoolShape,
    /// How many ids have ever been given out.
    issued: Word,
    /// One more than the id on top of the stack, or 0.
    free: Word,
}

impl<'a> Pool<'a> {
    pub fn new(shape: PoolShape, quota: &Quota<'a>) -> Fallible<Self> {
        let mut slabs = QuotaVec::with_capacity(shape.slabs(), quota.clone())?;
        slabs.extend((0..shape.slabs()).map(|_| AtomicPtr::new(ptr::null_mut())))?;
        let (shift, issued, free) = (shape.shift(), Word::new(0), Word::new(0));
        Ok(Pool { slabs, shift, position_mask: !(!0 << shift), shape, issued, free })
    }

    #[inline(always)]
    fn place(&self, id: u32) -> Option<(&Slab<'a>, usize)> {
        // SAFETY: Slab.
        let slab = unsafe { self.slabs.get((id >> self.shift) as usize)?.load(Acquire).as_ref() }?;
        Some((slab, (id & self.position_mask) as usize))
    }

    /// The words of a record. Only an id that was read from a stale record can fail to have any.
    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&[Word]> {
        let ((slab, position), len) = (self.place(id)?, self.shape.words);
        // SAFETY: Slab, which has a record at each position.
        Some(unsafe { slice::from_raw_parts(slab.words.as_ptr().add(position * len), len) })
    }

    /// The words of a record that the caller has taken, or that is in use.
    #[inline]
    pub fn owned(&self, id: u32) -> &[Word] {
        self.get(id).expect("the id came from this pool")
    }

    /// The block that has a record's values, and their index in it.
    #[inline(always)]
    pub fn values(&self, id: u32) -> Option<(&Values<'a>, usize)> {
        let (slab, position) = self.place(id)?;
        Some((slab.values.as_ref()?, position))
    }

    /// All ids that may be in use are below this.
    pub fn issued(&self) -> u32 {
        self.issued.load() as u32
    }

    /// Allocates the slabs that the first `count` ids lack.
    pub fn reserve(&self, count: u32) -> Fallible {
        let wanted =
            &self.slabs[..count.min(self.shape.capacity).div_ceil(1 << self.shift) as usize];
        let present = wanted.iter().rposition(|slab| !slab.load(Acquire).is_null());
        wanted[present.map_or(0, |last| last + 1)..].iter().try_for_each(|it| self.add_slab(it))
    }

    #[cold]
    fn add_slab(&self, place: &AtomicPtr<Slab<'a>>) -> Fallible {
        let (len, quota) = (1 << self.shift, self.slabs.allocator());
        let values = self.shape.values.map(|it| Values::new(it, len, quota)).transpose()?;
        let words = Word::zeros(len * self.shape.words, quota)?;
        let slab = quota.allocate(Layout::new::<Slab>()).map_err(|_| OutOfMemory)?.cast();
        // SAFETY: the block is fresh, and is freed only if another CPU has put its own there first.
        unsafe {
            slab.write(Slab { words, values });
            if place.compare_exchange(ptr::null_mut(), slab.as_ptr(), AcqRel, Acquire).is_err() {
                self.drop_slab(slab);
            }
        }
        Ok(())
    }

    /// # Safety
    /// `slab` is from `add_slab`, and nothing else refers to it.
    unsafe fn drop_slab(&self, slab: NonNull<Slab<'a>>) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe {
            slab.drop_in_place();
            self.slabs.allocator().deallocate(slab.cast(), Layout::new::<Slab>());
        }
    }

    /// A record that nobody else has. It holds whatever it did before.
    pub fn take(&self) -> Fallible<u32> {
        loop {
            let top = Tagged(self.free.load());
            if let Some(id) = top.payload().checked_sub(1) {
                // If the record is no longer on top this link is stale, but so is the tag.
                if self.free.compare_and_swap_tagged(top, self.owned(id)[0].load() as u32) {
                    return Ok(id);
                }
                continue;
            }
            let id = self.issued();
            if id == self.shape.capacity {
                return Err(OutOfMemory);
            }
            if self.place(id).is_none() {
                self.reserve(id + 1)?;
            }
            if self.issued.compare_and_swap(id.into(), u64::from(id) + 1) {
                return Ok(id);
            }
        }
    }

    pub fn give_back(&self, id: u32) {
        loop {
            let top = Tagged(self.free.load());
            self.owned(id)[0].store(top.payload().into());
            if self.free.compare_and_swap_tagged(top, id + 1) {
                return;
            }
        }
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        for slab in self.slabs.iter().filter_map(|slab| NonNull::new(slab.load(Relaxed))) {
            // SAFETY: Slab, which ends here.
            unsafe { self.drop_slab(slab) };
        }
    }
}
