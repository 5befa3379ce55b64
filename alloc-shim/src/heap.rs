//! Heaps over memory that the host sets aside.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use spin::mutex::SpinMutex;

use crate::tlsf::Tlsf;
use crate::{AllocError, Allocator, Granted};

/// A heap behind a spin lock, for a `static`. It can also serve as the global allocator.
///
/// The time of a request does not grow with the number of blocks. Sizes are rounded up to 16 bytes,
/// and blocks have no headers. The heap keeps 1/128 of its memory and up to 512 bytes for itself,
/// and uses at most 64 GiB.
///
/// An interrupt handler must not use it while the interrupted code does.
pub struct LockedHeap(SpinMutex<Tlsf>);

impl LockedHeap {
    /// A heap that refuses every request until [`init`](Self::init) is called.
    pub const fn empty() -> Self {
        LockedHeap(SpinMutex::new(Tlsf::EMPTY))
    }

    /// Hands the heap the `size` bytes at `start`.
    ///
    /// # Safety
    /// The heap is still empty, and nothing else uses those bytes for as long as it lives.
    pub unsafe fn init(&self, start: *mut u8, size: usize) {
        // SAFETY: the caller gives up the bytes, and no block of an earlier span is out.
        *self.0.lock() = unsafe { Tlsf::new(start, size) };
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

// SAFETY: `Tlsf` hands out disjoint blocks of memory that the heap alone uses.
unsafe impl Allocator for LockedHeap {
    fn allocate(&self, layout: Layout) -> Granted {
        let start = self.0.lock().allocate(layout).ok_or(AllocError)?;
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

/// A [`LockedHeap`] in one borrowed slice, for a host that has no allocator.
#[derive(Debug)]
pub struct SliceHeap<'a> {
    heap: LockedHeap,
    bytes: PhantomData<&'a mut [MaybeUninit<u8>]>,
}

impl<'a> SliceHeap<'a> {
    /// A heap that hands out parts of `bytes`.
    ///
    /// What is stored in a heap may have padding, which leaves bytes uninitialised. So this does not
    /// take a `&mut [u8]`, whose owner could read them afterwards. [`scope`](Self::scope) does.
    ///
    /// ```compile_fail,E0308
    /// let mut bytes = [0_u8; 4096];
    /// core::mem::forget(stillpoint_alloc::SliceHeap::new(&mut bytes));
    /// ```
    pub fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        let heap = LockedHeap::empty();
        // SAFETY: the heap is new, and borrows the bytes exclusively for its whole life.
        unsafe { heap.init(bytes.as_mut_ptr().cast(), bytes.len()) };
        SliceHeap { heap, bytes: PhantomData }
    }

    /// Lends `body` a heap in `bytes`, and zeroes them all when it returns or panics.
    ///
    /// ```
    /// use core::alloc::Layout;
    /// use stillpoint_alloc::{Allocator, SliceHeap};
    ///
    /// let mut bytes = [7; 4096];
    /// assert!(SliceHeap::scope(&mut bytes, |heap| heap.allocate(Layout::new::<u64>()).is_ok()));
    /// assert_eq!(bytes, [0; 4096]);
    /// ```
    pub fn scope<R>(bytes: &mut [u8], body: impl FnOnce(&SliceHeap<'_>) -> R) -> R {
        struct ZeroOnDrop<'b>(&'b mut [MaybeUninit<u8>]);

        impl Drop for ZeroOnDrop<'_> {
            fn drop(&mut self) {
                self.0.fill(MaybeUninit::new(0));
            }
        }

        // SAFETY: the two types have one layout. The guard initialises every byte before the owner
        // sees it again, and `body` cannot reach the guard to forget it.
        let guard = ZeroOnDrop(unsafe { &mut *(ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) });
        body(&SliceHeap::new(guard.0))
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.heap.used()
    }
}

// SAFETY: every call is forwarded to one heap, whose blocks lie in the slice and so do not move.
unsafe impl Allocator for SliceHeap<'_> {
    fn allocate(&self, layout: Layout) -> Granted {
        self.heap.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.heap.deallocate(block, layout) }
    }
}
