//! Stopping a job by refusing it memory.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::{AllocError, Allocator, Block};

/// Refuses every request while a flag is set. Every pass of a compile asks for memory as it goes, so a
/// compile that allocates from this ends soon after another thread or an interrupt handler sets it.
#[derive(Debug)]
pub struct Cancellable<'c, A> {
    inner: A,
    flag: &'c AtomicBool,
    has_refused: AtomicBool,
}

impl<'c, A> Cancellable<'c, A> {
    /// Lends from `inner` unless `flag` is set.
    pub const fn new(inner: A, flag: &'c AtomicBool) -> Self {
        Cancellable { inner, flag, has_refused: AtomicBool::new(false) }
    }

    /// Whether it has refused a request because of the flag.
    pub fn is_cancelled(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    fn check(&self) -> Result<(), AllocError> {
        if !self.flag.load(Relaxed) {
            return Ok(());
        }
        self.has_refused.store(true, Relaxed);
        Err(AllocError)
    }
}

// SAFETY: every block comes from `inner` and goes back to it.
unsafe impl<A: Allocator> Allocator for Cancellable<'_, A> {
    fn allocate(&self, layout: Layout) -> Block {
        self.check()?;
        self.inner.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Block {
        self.check()?;
        self.inner.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.deallocate(block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        self.check()?;
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.grow(block, old, new) }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        self.check()?;
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.shrink(block, old, new) }
    }
}
