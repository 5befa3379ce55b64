//! Code memory in which small pieces share pages.

use core::alloc::Layout;

use crate::{AllocError, Allocator, CodeMemory, CodeRegion, LockedHeap};

/// The instruction `int3`, which is what memory holds that has no code.
const BREAKPOINT: u8 = 0xcc;
const ALIGNMENT: usize = 64;

/// A heap of code, for a host that compiles many small functions.
///
/// A page cannot be made writable while other threads run code in it. So the heap's pages are mapped
/// twice, once to be written and once to be run, and code can also be patched while it runs. Whoever
/// can write anywhere in the address space can therefore write code, which `MappedCode` does not allow.
///
/// A piece takes a multiple of 64 bytes. The heap has the lock and the overhead of a [`LockedHeap`].
#[derive(Debug)]
pub struct CodeHeap {
    heap: LockedHeap,
    region: CodeRegion,
    /// Gives the region back, if the heap owns it.
    unmap: Option<unsafe fn(CodeRegion)>,
}

// SAFETY: the region is only reached through the heap, which has a lock.
unsafe impl Send for CodeHeap {}
// SAFETY: as above.
unsafe impl Sync for CodeHeap {}

impl CodeHeap {
    /// A heap in `region`.
    ///
    /// # Safety
    /// For as long as the heap lives, nothing else uses the region, and its bytes are writable at the one
    /// address and executable at the other. Both are multiples of 64.
    pub unsafe fn from_region(region: CodeRegion) -> Self {
        let heap = LockedHeap::empty();
        // SAFETY: the heap is new, and the caller gives up the bytes.
        unsafe { heap.init(region.writable.as_ptr(), region.size) };
        CodeHeap { heap, region, unmap: None }
    }

    /// A heap of `size` bytes from the system, whose pages take memory once they are used. They are
    /// shared with a child after `fork`, so only one of the two may go on using the heap.
    ///
    /// ```
    /// use stillpoint_alloc::{CodeHeap, ExecutableCode};
    ///
    /// let heap = CodeHeap::mapped(1 << 20)?;
    /// let [one, two] = [1, 2].map(|n| ExecutableCode::copy_of(&heap, &[0x6a, n, 0x58, 0xc3]).unwrap());
    /// assert!(one.address().abs_diff(two.address()) < 4096);
    /// // SAFETY: the bytes are `push 2; pop rax; ret`.
    /// let function: extern "C" fn() -> u64 = unsafe { core::mem::transmute(two.address()) };
    /// assert_eq!(function(), 2);
    /// # Ok::<(), stillpoint_alloc::NoCodeMemory>(())
    /// ```
    #[cfg(all(feature = "std", target_os = "linux"))]
    pub fn mapped(size: usize) -> Result<Self, crate::NoCodeMemory> {
        // SAFETY: the mappings are new, start on pages, and last until the heap is dropped.
        let mut heap = unsafe { Self::from_region(crate::system::map_twice(size)?) };
        heap.unmap = Some(crate::system::unmap_twice);
        Ok(heap)
    }

    /// The bytes that are handed out.
    pub fn used(&self) -> usize {
        self.heap.used()
    }
}

impl Drop for CodeHeap {
    fn drop(&mut self) {
        // SAFETY: this is the region that was mapped, and all code in it borrowed the heap.
        self.unmap.inspect(|unmap| unsafe { unmap(self.region) });
    }
}

fn layout(size: usize) -> Result<Layout, AllocError> {
    Layout::from_size_align(size, ALIGNMENT).map(|it| it.pad_to_align()).map_err(|_| AllocError)
}

// SAFETY: the heap hands out disjoint aligned blocks of the writable mapping, and each is at the same
// offset in the executable one.
unsafe impl CodeMemory for CodeHeap {
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError> {
        let layout = layout(size)?;
        let writable = self.heap.allocate(layout)?.cast::<u8>();
        let offset = writable.addr().get() - self.region.writable.addr().get();
        // SAFETY: the block is ours alone.
        unsafe { writable.write_bytes(BREAKPOINT, layout.size()) };
        let executable = self.region.executable.map_addr(|start| start.saturating_add(offset));
        Ok(CodeRegion::new(writable, executable, layout.size()))
    }

    unsafe fn seal(&self, _: CodeRegion) -> Result<(), AllocError> {
        Ok(())
    }

    fn stays_writable(&self) -> bool {
        true
    }

    unsafe fn release(&self, region: CodeRegion) {
        // SAFETY: the caller promises that the region came from `reserve`, and so has this layout.
        unsafe {
            region.writable.write_bytes(BREAKPOINT, region.size);
            let layout = Layout::from_size_align_unchecked(region.size, ALIGNMENT);
            self.heap.deallocate(region.writable, layout);
        }
    }
}
