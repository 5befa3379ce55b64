//! Allocators that pass requests on to another, and refuse some: to cancel a job, or to test a failure.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::{AllocError, Allocator, Granted};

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

    fn admit(&self) -> Result<&A, AllocError> {
        if !self.flag.load(Relaxed) {
            return Ok(&self.inner);
        }
        self.has_refused.store(true, Relaxed);
        Err(AllocError)
    }
}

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

/// Implements `Allocator` for a type with an allocator `inner`, and a method `admit` that gives that
/// or refuses the request. Freeing is no request.
macro_rules! gated_allocator {
    ($gate:ty) => {
        // SAFETY: every block comes from `inner` and goes back to it.
        unsafe impl<A: Allocator> Allocator for $gate {
            fn allocate(&self, layout: Layout) -> Granted {
                self.admit()?.allocate(layout)
            }

            fn allocate_zeroed(&self, layout: Layout) -> Granted {
                self.admit()?.allocate_zeroed(layout)
            }

            unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
                // SAFETY: the block came from `inner` with this layout.
                unsafe { self.inner.deallocate(block, layout) }
            }

            unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Granted {
                // SAFETY: the block came from `inner` with the layout `old`, which is the smaller.
                unsafe { self.admit()?.grow(block, old, new) }
            }

            unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Granted {
                // SAFETY: the block came from `inner` with the layout `old`, which is the larger.
                unsafe { self.admit()?.shrink(block, old, new) }
            }
        }
    };
}

gated_allocator!(Cancellable<'_, A>);
gated_allocator!(FailNth<A>);
