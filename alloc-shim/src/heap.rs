//! First-fit heaps over memory that the host sets aside.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use linked_list_allocator::Heap;
use spin::mutex::SpinMutex;

use crate::{AllocError, Allocator, Block};

/// The least memory in which the free list has room for one aligned node.
const SMALLEST: usize = 3 * size_of::<usize>();

/// A heap behind a spin lock, for a `static`. It can also serve as the global allocator.
///
/// An interrupt handler must not use it while the interrupted code does.
pub struct LockedHeap(SpinMutex<Heap>);

impl LockedHeap {
    /// A heap that refuses every request until [`init`](Self::init) is called.
    pub const fn empty() -> Self {
        LockedHeap(SpinMutex::new(Heap::empty()))
    }

    /// Hands the heap the `size` bytes at `start`.
    ///
    /// # Safety
    /// The heap is still empty, and nothing else uses those bytes for as long as it lives.
    pub unsafe fn init(&self, start: *mut u8, size: usize) {
        if size >= SMALLEST {
            // SAFETY: the caller's promises are those that `Heap::init` asks for.
            unsafe { self.0.lock().init(start, size) }
        }
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.0.lock().used()
    }

    /// The bytes that are left, not all in one piece.
    pub fn free(&self) -> usize {
        self.0.lock().free()
    }
}

/// It takes no lock, and so shows nothing.
impl fmt::Debug for LockedHeap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockedHeap").finish_non_exhaustive()
    }
}

// SAFETY: the free list hands out disjoint blocks of memory that the heap alone uses.
unsafe impl Allocator for LockedHeap {
    fn allocate(&self, layout: Layout) -> Block {
        let mut heap = self.0.lock();
        if layout.size() > heap.free() {
            return Err(AllocError);
        }
        let start = heap.allocate_first_fit(layout).map_err(|()| AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller promises that the block came from `allocate` with this layout.
        unsafe { self.0.lock().deallocate(block, layout) }
    }
}

// SAFETY: every call is forwarded to the `Allocator` above.
unsafe impl GlobalAlloc for LockedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout).map_or(ptr::null_mut(), |block| block.cast().as_ptr())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `alloc` returned the block, so it is not null.
        unsafe { self.deallocate(NonNull::new_unchecked(block), layout) }
    }
}

/// A heap in one borrowed slice, for a host that has no allocator. Freed blocks are used again.
///
/// Afterwards the slice holds leftovers, to be written before they are read.
#[derive(Debug)]
pub struct SliceHeap<'a> {
    heap: LockedHeap,
    bytes: PhantomData<&'a mut [u8]>,
}

impl<'a> SliceHeap<'a> {
    /// A heap that hands out parts of `bytes`.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        let heap = LockedHeap::empty();
        // SAFETY: the heap is new, and borrows the bytes exclusively for its whole life.
        unsafe { heap.init(bytes.as_mut_ptr(), bytes.len()) };
        SliceHeap { heap, bytes: PhantomData }
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.heap.used()
    }
}

// SAFETY: every call is forwarded to one heap, whose blocks lie in the slice and so do not move.
unsafe impl Allocator for SliceHeap<'_> {
    fn allocate(&self, layout: Layout) -> Block {
        self.heap.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.heap.deallocate(block, layout) }
    }
}
