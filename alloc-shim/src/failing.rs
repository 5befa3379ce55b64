//! An allocator that fails on purpose.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::{AllocError, Allocator, Block};

/// Refuses one request, to test what follows. Growing and shrinking count as requests.
#[derive(Debug)]
pub struct FailNth<A> {
    inner: A,
    nth: usize,
    requests: AtomicUsize,
}

impl<A> FailNth<A> {
    /// Refuses request number `nth`, counted from 0, and passes all others to `inner`.
    pub const fn new(inner: A, nth: usize) -> Self {
        FailNth { inner, nth, requests: AtomicUsize::new(0) }
    }

    /// The allocator behind this one.
    pub fn inner(&self) -> &A {
        &self.inner
    }

    /// The requests so far.
    pub fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    /// Whether the request has been refused yet.
    pub fn has_failed(&self) -> bool {
        self.requests() > self.nth
    }

    fn admit(&self) -> Result<&A, AllocError> {
        let refused = self.requests.fetch_add(1, Relaxed) == self.nth;
        if refused { Err(AllocError) } else { Ok(&self.inner) }
    }
}

// SAFETY: every block comes from `inner` and goes back to it.
unsafe impl<A: Allocator> Allocator for FailNth<A> {
    fn allocate(&self, layout: Layout) -> Block {
        self.admit()?.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Block {
        self.admit()?.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.deallocate(block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.admit()?.grow(block, old, new) }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.admit()?.shrink(block, old, new) }
    }
}
