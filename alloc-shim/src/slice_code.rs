//! Code memory in one buffer of the host's.

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::{AllocError, CodeMemory, CodeRegion};

/// One borrowed buffer as code memory, for one piece of code at a time. Its pages' rights are left
/// to the host.
///
/// The code starts at the first multiple of 64, so a buffer that does not needs up to 63 bytes more.
#[derive(Debug)]
pub struct SliceCode<'a> {
    region: CodeRegion,
    is_taken: AtomicBool,
    bytes: PhantomData<&'a mut [u8]>,
}

// SAFETY: this stands for a mutable slice, which the flag hands to one user at a time.
unsafe impl Send for SliceCode<'_> {}
// SAFETY: as above.
unsafe impl Sync for SliceCode<'_> {}

impl<'a> SliceCode<'a> {
    /// Code that runs where it is written.
    ///
    /// # Safety
    /// The bytes are writable whenever code is put in them, and executable by the time that it is
    /// called.
    pub unsafe fn new(bytes: &'a mut [u8]) -> Self {
        let len = bytes.len();
        let start = NonNull::from(bytes).cast();
        // SAFETY: the bytes are borrowed for `'a`, and the caller vouches for running them.
        unsafe { Self::from_region(CodeRegion::new(start, start, len)) }
    }

    /// Code that may be written at one address and run at another.
    ///
    /// # Safety
    /// Nothing else uses the region for `'a`. It is writable whenever code is put in it, and mapped
    /// at its executable address by the time that the code is read or called.
    pub unsafe fn from_region(region: CodeRegion) -> Self {
        SliceCode { region, is_taken: AtomicBool::new(false), bytes: PhantomData }
    }
}

// SAFETY: one region is out at a time, and the constructors' callers vouch for the pages' rights.
unsafe impl CodeMemory for SliceCode<'_> {
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError> {
        let CodeRegion { writable, executable, size: room } = self.region;
        let padding = executable.addr().get().wrapping_neg() % 64;
        let fits = room.checked_sub(padding).is_some_and(|room| size <= room);
        if !fits || self.is_taken.swap(true, Acquire) {
            return Err(AllocError);
        }
        // SAFETY: the padding and the size fit in the region, which is now ours alone.
        unsafe {
            writable.add(padding).write_bytes(0, size);
            let executable = executable.map_addr(|start| start.saturating_add(padding));
            Ok(CodeRegion::new(writable.add(padding), executable, size))
        }
    }

    unsafe fn seal(&self, _: CodeRegion) -> Result<(), AllocError> {
        Ok(())
    }

    unsafe fn release(&self, _: CodeRegion) {
        self.is_taken.store(false, Release);
    }
}
