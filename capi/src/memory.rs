//! The memory that a host lends: an allocator, and a buffer for code.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use stillpoint_alloc::{AllocError, LockedHeap};

/// Where the library gets all its memory. Every CPU that uses the library may call it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Allocator {
    /// The first argument of both functions.
    pub context: *mut c_void,
    /// Gives `size` bytes at a multiple of `align`, or NULL. The size is not 0. The alignment is a
    /// power of two: up to 65536, which the collector's chunks take.
    pub allocate: Option<
        unsafe extern "C" fn(context: *mut c_void, size: usize, align: usize) -> *mut c_void,
    >,
    /// Takes back a block, with the size and alignment that it was asked for.
    pub free: Option<
        unsafe extern "C" fn(context: *mut c_void, block: *mut c_void, size: usize, align: usize),
    >,
}

// SAFETY: the header asks this of the host.
unsafe impl Sync for Allocator {}

// SAFETY: blocks come from the host's functions, which the header holds to the same contract.
unsafe impl stillpoint_alloc::Allocator for Allocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let allocate = self.allocate.ok_or(AllocError)?;
        // SAFETY: the host gave the function for this.
        let block = unsafe { allocate(self.context, layout.size().max(1), layout.align()) };
        let start = NonNull::new(block.cast::<u8>()).ok_or(AllocError)?;
        if !start.addr().get().is_multiple_of(layout.align()) {
            // Wrapping `malloc` is an easy mistake, and would corrupt the collector's heap.
            // SAFETY: the block has just been allocated with this layout.
            unsafe { self.deallocate(start, layout) };
            return Err(AllocError);
        }
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(free) = self.free {
            // SAFETY: the caller promises that the block came from `allocate` with this layout.
            unsafe {
                free(self.context, block.as_ptr().cast(), layout.size().max(1), layout.align())
            }
        }
    }
}

unsafe extern "C" fn allocate_in_buffer(
    heap: *mut c_void,
    size: usize,
    align: usize,
) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(size, align) else { return ptr::null_mut() };
    // SAFETY: the context is the heap that `sp_buffer_allocator` made.
    unsafe { (*heap.cast::<LockedHeap>()).alloc(layout).cast() }
}

unsafe extern "C" fn free_in_buffer(
    heap: *mut c_void,
    block: *mut c_void,
    size: usize,
    align: usize,
) {
    // SAFETY: as above, and the block came from there with this layout.
    unsafe {
        (*heap.cast::<LockedHeap>())
            .dealloc(block.cast(), Layout::from_size_align_unchecked(size, align));
    }
}

/// An allocator for a host that has none. It hands out parts of the `size` bytes at `buffer`, which
/// nothing else may use meanwhile. It takes a spin lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_buffer_allocator(buffer: *mut c_void, size: usize) -> Allocator {
    let padding = buffer.addr().wrapping_neg() % align_of::<LockedHeap>();
    let Some(rest) = size.checked_sub(padding + size_of::<LockedHeap>()) else {
        return Allocator { context: ptr::null_mut(), allocate: None, free: None };
    };
    // SAFETY: the heap's own state fits, aligned, at the start of the buffer, and the rest follows.
    unsafe {
        let heap = buffer.byte_add(padding).cast::<LockedHeap>();
        heap.write(LockedHeap::empty());
        (*heap).init(heap.add(1).cast(), rest);
        Allocator {
            context: heap.cast(),
            allocate: Some(allocate_in_buffer),
            free: Some(free_in_buffer),
        }
    }
}

/// Where compiled code goes. The library writes it only during `sp_compile`. Before the first run
/// the host makes it executable, and it stays so until the program and its instances are freed.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CodeBuffer {
    /// Where the code is written. It may be NULL if the size is 0, to ask what size is needed.
    pub writable: *mut c_void,
    /// Where the same bytes will run, a multiple of 64. NULL means where they are written.
    pub executable: *const c_void,
    /// The size in bytes.
    pub size: usize,
}
