//! What an operating system lends.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use std::alloc::System as Malloc;

use crate::{AllocError, Allocator, CodeMemory, CodeRegion, Granted};

/// The C library's allocator, reached directly and not through the global allocator.
///
/// On Linux, a page-aligned request for a multiple of 2 MiB gets huge pages if there are any. The
/// collector asks so, and saves most of its page faults and TLB misses.
#[derive(Clone, Copy, Debug, Default)]
pub struct System;

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

fn wants_huge_pages(layout: Layout) -> bool {
    layout.align() >= PAGE && layout.size() > 0 && layout.size().is_multiple_of(HUGE_PAGE)
}

/// What `malloc` is asked for. It is empty only under an alignment that no byte can have.
fn padded(layout: Layout) -> Layout {
    let align = layout.align().max(if wants_huge_pages(layout) { HUGE_PAGE } else { 1 });
    Layout::from_size_align(layout.size().max(1), align).unwrap_or(layout)
}

/// What `malloc` is asked for, unless that would be nothing.
fn request(layout: Layout) -> Result<Layout, AllocError> {
    Some(padded(layout)).filter(|padded| padded.size() > 0).ok_or(AllocError)
}

fn block(start: *mut u8, layout: Layout) -> Granted {
    #[cfg(target_os = "linux")]
    if wants_huge_pages(layout) && !start.is_null() {
        // SAFETY: the advice changes no contents, and nothing is lost if it is refused.
        unsafe { libc::madvise(start.cast(), layout.size(), libc::MADV_HUGEPAGE) };
    }
    NonNull::new(ptr::slice_from_raw_parts_mut(start, layout.size())).ok_or(AllocError)
}

impl System {
    /// # Safety
    /// `start` came from this allocator with the layout `old`.
    unsafe fn resize(self, start: NonNull<u8>, old: Layout, new: Layout) -> Granted {
        if padded(old).align() == padded(new).align() {
            // SAFETY: the block was allocated with the padded layout, and the new size is not 0.
            let moved = unsafe { Malloc.realloc(start.as_ptr(), padded(old), padded(new).size()) };
            return block(moved, new);
        }
        let moved = self.allocate(new)?;
        // SAFETY: both blocks hold the smaller size, and the old one is not used again.
        unsafe {
            start.copy_to_nonoverlapping(moved.cast(), old.size().min(new.size()));
            self.deallocate(start, old);
        }
        Ok(moved)
    }
}

// SAFETY: every block comes from `malloc` and goes back to it with the same padded layout.
unsafe impl Allocator for System {
    fn allocate(&self, layout: Layout) -> Granted {
        // SAFETY: the request is not empty.
        block(unsafe { Malloc.alloc(request(layout)?) }, layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Granted {
        // SAFETY: the request is not empty.
        block(unsafe { Malloc.alloc_zeroed(request(layout)?) }, layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller promises that the block came from here with this layout.
        unsafe { Malloc.dealloc(start.as_ptr(), padded(layout)) }
    }

    unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Granted {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.resize(start, old, new) }
    }

    unsafe fn shrink(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Granted {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.resize(start, old, new) }
    }
}

/// Code memory from `mmap`, sealed with `mprotect`.
///
/// ```
/// use stillpoint_alloc::{ExecutableCode, MappedCode};
///
/// let code = ExecutableCode::copy_of(&MappedCode, &[0x6a, 42, 0x58, 0xc3])?;
/// // SAFETY: the bytes are `push 42; pop rax; ret`.
/// let function: extern "C" fn() -> u64 = unsafe { core::mem::transmute(code.address()) };
/// assert_eq!(function(), 42);
/// # Ok::<(), stillpoint_alloc::NoCodeMemory>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct MappedCode;

// SAFETY: each region is a private mapping of zeroed pages, whose protection changes only here.
unsafe impl CodeMemory for MappedCode {
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a mapping at an address of the system's choice replaces nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        mapped.map(|start| CodeRegion::new(start, start, size)).ok_or(AllocError)
    }

    unsafe fn seal(&self, region: CodeRegion) -> Result<(), AllocError> {
        let start = region.executable.as_ptr().cast();
        // SAFETY: the caller promises that the region is one of our mappings.
        match unsafe { libc::mprotect(start, region.size, libc::PROT_READ | libc::PROT_EXEC) } {
            0 => Ok(()),
            _ => Err(AllocError),
        }
    }

    unsafe fn release(&self, region: CodeRegion) {
        // SAFETY: the caller promises that the region is one of our mappings, and is unused.
        unsafe { libc::munmap(region.executable.as_ptr().cast(), region.size) };
    }
}

/// Maps `size` new bytes once to be written, and once to be run.
#[cfg(target_os = "linux")]
pub(crate) fn map_twice(size: usize) -> Result<CodeRegion, AllocError> {
    use std::os::fd::{AsRawFd, FromRawFd};

    // SAFETY: the name ends in a zero, and a descriptor that the call gives is ours alone.
    let file = match unsafe { libc::memfd_create(c"stillpoint".as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => return Err(AllocError),
        // SAFETY: as above.
        descriptor => unsafe { std::fs::File::from_raw_fd(descriptor) },
    };
    file.set_len(size as u64).map_err(|_| AllocError)?;
    let map = |access| {
        let (protection, descriptor) = (libc::PROT_READ | access, file.as_raw_fd());
        // SAFETY: a mapping at an address of the system's choice replaces nothing.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), size, protection, libc::MAP_SHARED, descriptor, 0)
        };
        NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED).ok_or(AllocError)
    };
    let writable = map(libc::PROT_WRITE)?;
    // SAFETY: the mapping was just made, and nothing has seen it.
    let undo = |_: &AllocError| _ = unsafe { libc::munmap(writable.as_ptr().cast(), size) };
    Ok(CodeRegion::new(writable, map(libc::PROT_EXEC).inspect_err(undo)?, size))
}

/// # Safety
/// The region came from [`map_twice`], and is not used again.
#[cfg(target_os = "linux")]
pub(crate) unsafe fn unmap_twice(region: CodeRegion) {
    for start in [region.writable, region.executable] {
        // SAFETY: the caller promises that the mapping is ours, and unused.
        unsafe { libc::munmap(start.as_ptr().cast(), region.size) };
    }
}
