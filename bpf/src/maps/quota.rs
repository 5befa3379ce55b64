//! The allocator of an instance's maps, which holds them all to one limit.

use core::alloc::Layout;
use core::ptr::NonNull;

use stillpoint_alloc::{AllocError, Allocator, Budget};
use stillpoint_mem::{Fallible, Growable, Memory, Shared};

type Block = Result<NonNull<[u8]>, AllocError>;

/// A vector that counts against a [`Quota`].
pub type Vec<'a, T> = Growable<T, Quota<'a>>;

/// Clones draw on the same bytes.
#[derive(Clone)]
pub struct Quota<'a>(Shared<'a, Budget<Memory<'a>>>);

impl<'a> Quota<'a> {
    pub fn new(bytes: usize, memory: Memory<'a>) -> Fallible<Self> {
        Shared::new(Budget::new(memory, bytes), memory).map(Quota)
    }
}

// SAFETY: every call goes to one budget, which lives as long as any clone.
unsafe impl Allocator for Quota<'_> {
    fn allocate(&self, layout: Layout) -> Block {
        self.0.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Block {
        self.0.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from this budget with this layout.
        unsafe { self.0.deallocate(block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the block came from this budget with the layout `old`, which is the smaller.
        unsafe { self.0.grow(block, old, new) }
    }
}
