//! A limit on another allocator.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::{AllocError, Allocator, Granted};

/// Refuses any request that would take the bytes in use past a limit, and counts them.
#[derive(Debug)]
pub struct Budget<A> {
    inner: A,
    limit: usize,
    live: AtomicUsize,
    peak: AtomicUsize,
    has_refused: AtomicBool,
}

impl<A> Budget<A> {
    /// Lends at most `limit` bytes of `inner` at a time.
    pub const fn new(inner: A, limit: usize) -> Self {
        let (live, peak) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Budget { inner, limit, live, peak, has_refused: AtomicBool::new(false) }
    }

    /// Only counts.
    pub const fn unlimited(inner: A) -> Self {
        Self::new(inner, usize::MAX)
    }

    /// The allocator behind the budget.
    pub fn inner(&self) -> &A {
        &self.inner
    }

    /// The bytes in use.
    pub fn live(&self) -> usize {
        self.live.load(Relaxed)
    }

    /// The most bytes that were in use at once.
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Whether it has refused a request for passing the limit.
    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    /// Starts measuring the peak again from the bytes in use.
    pub fn reset_peak(&self) {
        self.peak.store(self.live(), Relaxed);
    }

    /// Makes a `request` that replaces `old` bytes with `new`, if the limit allows it.
    fn exchange(&self, old: usize, new: usize, request: impl FnOnce() -> Granted) -> Granted {
        let extra = new.saturating_sub(old);
        let charge = |live: usize| live.checked_add(extra).filter(|&sum| sum <= self.limit);
        let before = self.live.fetch_update(Relaxed, Relaxed, charge).map_err(|_| {
            self.has_refused.store(true, Relaxed);
            AllocError
        })?;
        let block = request().inspect_err(|_| {
            self.live.fetch_sub(extra, Relaxed);
        })?;
        // The tests spare most requests two locked instructions.
        if before + extra > self.peak() {
            self.peak.fetch_max(before + extra, Relaxed);
        }
        if old > new {
            self.live.fetch_sub(old - new, Relaxed);
        }
        // Any excess is hidden, so that the block comes back with the size that was charged.
        Ok(NonNull::slice_from_raw_parts(block.cast(), new))
    }
}

// SAFETY: every block comes from `inner` and goes back to it.
unsafe impl<A: Allocator> Allocator for Budget<A> {
    fn allocate(&self, layout: Layout) -> Granted {
        self.exchange(0, layout.size(), || self.inner.allocate(layout))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Granted {
        self.exchange(0, layout.size(), || self.inner.allocate_zeroed(layout))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.inner.deallocate(block, layout) };
        self.live.fetch_sub(layout.size(), Relaxed);
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Granted {
        // SAFETY: the caller's promises are passed on.
        self.exchange(old.size(), new.size(), || unsafe { self.inner.grow(block, old, new) })
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Granted {
        // SAFETY: the caller's promises are passed on.
        self.exchange(old.size(), new.size(), || unsafe { self.inner.shrink(block, old, new) })
    }
}
