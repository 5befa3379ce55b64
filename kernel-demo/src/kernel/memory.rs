//! Page tables, page frames and the heap.
//!
//! Memory is mapped one to one and only once, so a device can be given any pointer and no page has
//! a second, writable address. No page is ever both writable and executable.
//!
//! ```text
//! 0          2 MiB
//! | unmapped | text | rodata | data, stacks | page frames | heap         |
//!              r-x    r--      rw-            rw- or r-x    rw-, 2 MiB pages
//! ```

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use spin::mutex::SpinMutex;
use spin::once::Once;
use stillpoint_alloc::{AllocError, Allocator, CodeMemory, CodeRegion, LockedHeap};
use x86_64::registers::control::{Cr3, Cr3Flags};
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageSize, PageTable, PageTableFlags as Flags,
    PhysFrame, Size2MiB, Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr, align_down};

use crate::{apic, smp, stack, virtio};

/// The size of a page frame.
pub const PAGE: usize = Size4KiB::SIZE as usize;

const CODE: Flags = Flags::PRESENT;
const CONSTANTS: Flags = Flags::PRESENT.union(Flags::NO_EXECUTE);
const DATA: Flags = CONSTANTS.union(Flags::WRITABLE);
const DEVICE: Flags = DATA.union(Flags::NO_CACHE);

/// One part in this many of RAM becomes page frames.
const FRAME_SHARE: u64 = 16;

/// Serves the kernel, and through [`SharedHeap`] the compiler and the programs.
#[global_allocator]
pub static HEAP: LockedHeap = LockedHeap::empty();
/// Whole pages: for page tables, device queues and compiled code.
static FRAMES: LockedHeap = LockedHeap::empty();
static TABLES: SpinMutex<Option<OffsetPageTable<'static>>> = SpinMutex::new(None);
static ROOT_TABLE: Once<PhysFrame> = Once::new();

unsafe extern "C" {
    static __text_start: u8;
    static __rodata_start: u8;
    static __data_start: u8;
}

/// Divides up `ram` and switches to the kernel's own page tables, which leave low memory unmapped.
#[inline(never)]
pub fn init(ram: Range<u64>) {
    let [text, rodata, data] =
        [&raw const __text_start, &raw const __rodata_start, &raw const __data_start]
            .map(|symbol| symbol as u64);
    let (frames, end) = (stack::end(), align_down(ram.end, Size2MiB::SIZE));
    let heap = (frames + end / FRAME_SHARE).next_multiple_of(Size2MiB::SIZE);
    assert!(heap < end, "there is too little RAM");

    // SAFETY: nothing uses the RAM after the stacks, and the boot tables cover this part of it.
    unsafe { FRAMES.init(frames as *mut u8, (heap - frames) as usize) };
    let root = FramePool.allocate_frame().expect("there are free frames at boot");
    let level4 = root.start_address().as_u64() as *mut PageTable;
    // SAFETY: the frame is ours and zeroed, and physical addresses are also virtual ones.
    let mut tables = unsafe { OffsetPageTable::new(&mut *level4, VirtAddr::zero()) };
    map::<Size4KiB>(&mut tables, text..rodata, CODE);
    map::<Size4KiB>(&mut tables, rodata..data, CONSTANTS);
    map::<Size4KiB>(&mut tables, data..heap, DATA);
    map::<Size2MiB>(&mut tables, heap..end, DATA);
    map::<Size4KiB>(&mut tables, virtio::REGISTERS, DEVICE);
    map::<Size4KiB>(&mut tables, apic::REGISTERS, DEVICE);
    for guard in (0..smp::count()).flat_map(|cpu| stack::of(cpu).guards()) {
        let guard = Page::<Size4KiB>::containing_address(guard);
        tables.unmap(guard).expect("the stacks are mapped").1.ignore();
    }
    *TABLES.lock() = Some(tables);
    ROOT_TABLE.call_once(|| root);
    leave_boot_tables();
    // SAFETY: nothing else uses this part of RAM, which is now mapped.
    unsafe { HEAP.init(heap as *mut u8, (end - heap) as usize) };
}

/// Switches this CPU to the page tables that [`init`] has made.
pub fn leave_boot_tables() {
    // SAFETY: they keep the image, the stacks and the frames where they are.
    unsafe { Cr3::write(*ROOT_TABLE.wait(), Cr3Flags::empty()) };
}

fn map<S: PageSize>(tables: &mut impl Mapper<S>, addresses: Range<u64>, flags: Flags) {
    for address in addresses.step_by(S::SIZE as usize) {
        let frame = PhysFrame::containing_address(PhysAddr::new(address));
        // SAFETY: the tables are not in use yet, and a one-to-one mapping aliases nothing.
        let mapped = unsafe { tables.identity_map(frame, flags, &mut FramePool) };
        mapped.ok().expect("each page is mapped once").ignore();
    }
}

/// Gives new rights to the pages of `region`, on all CPUs.
///
/// # Safety
/// The caller owns the pages, and nothing needs their old rights.
unsafe fn protect(region: CodeRegion, flags: Flags) {
    let mut guard = TABLES.lock();
    let tables = guard.as_mut().expect("paging is set up");
    let first = Page::<Size4KiB>::containing_address(VirtAddr::from_ptr(region.writable.as_ptr()));
    for page in Page::range(first, first + (region.size / PAGE) as u64) {
        // SAFETY: nothing runs or writes these pages while their rights change.
        unsafe { tables.update_flags(page, flags) }.expect("frames stay mapped").flush();
    }
    drop(guard);
    smp::flush_other_tlbs();
}

/// How many entries of the live page tables map executable memory with all of `also`.
pub fn executable_pages(also: Flags) -> usize {
    fn count(table: &PageTable, level: u8, also: Flags) -> usize {
        let present = table.iter().filter(|entry| entry.flags().contains(Flags::PRESENT));
        let pages = present.map(|entry| match entry.flags() {
            flags if level == 1 || flags.contains(Flags::HUGE_PAGE) => {
                usize::from(flags.contains(also) && !flags.contains(Flags::NO_EXECUTE))
            }
            // SAFETY: the entry names a table, in a frame that is mapped at its own address.
            _ => count(unsafe { &*(entry.addr().as_u64() as *const PageTable) }, level - 1, also),
        });
        pages.sum()
    }
    TABLES.lock().as_ref().map_or(0, |tables| count(tables.level_4_table(), 4, also))
}

/// The heap as compilers and programs see it. They cannot take the last of it, which the kernel
/// needs to report their failure and to unload them.
pub struct SharedHeap;

impl SharedHeap {
    const RESERVE: usize = 4 << 20;
}

// SAFETY: every block comes from the one heap.
unsafe impl Allocator for SharedHeap {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // Two CPUs must not both count on the same room.
        static TURN: SpinMutex<()> = SpinMutex::new(());
        let _turn = TURN.lock();
        let fits = layout.size() + Self::RESERVE <= HEAP.free();
        if fits { HEAP.allocate(layout) } else { Err(AllocError) }
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` took the block from this heap, with this layout.
        unsafe { HEAP.deallocate(block, layout) }
    }
}

/// The pool of page frames.
pub struct FramePool;

impl FramePool {
    /// `count` zeroed frames in a row.
    pub fn take(count: usize) -> Result<NonNull<u8>, AllocError> {
        Ok(FRAMES.allocate_zeroed(Self::layout(count)?)?.cast())
    }

    /// # Safety
    /// The frames came from one call of `take`, are writable, and are not used again.
    pub unsafe fn give_back(first: NonNull<u8>, count: usize) {
        let layout = Self::layout(count).expect("`take` accepted this count");
        // SAFETY: `take` allocated the frames with this layout, and nothing uses them any more.
        unsafe { FRAMES.deallocate(first, layout) }
    }

    /// How many frames are taken, and how many are left.
    pub fn used_and_free() -> (usize, usize) {
        (FRAMES.used() / PAGE, FRAMES.free() / PAGE)
    }

    fn layout(count: usize) -> Result<Layout, AllocError> {
        Layout::from_size_align(count.saturating_mul(PAGE), PAGE).map_err(|_| AllocError)
    }
}

// SAFETY: the pool hands out each frame once.
unsafe impl FrameAllocator<Size4KiB> for FramePool {
    fn allocate_frame(&mut self) -> Option<PhysFrame> {
        let frame = FramePool::take(1).ok()?;
        Some(PhysFrame::containing_address(PhysAddr::new(frame.as_ptr() as u64)))
    }
}

// SAFETY: a region is zeroed frames of its own, which are data until sealed and code from then on.
unsafe impl CodeMemory for FramePool {
    fn reserve(&self, size: usize) -> Result<CodeRegion, AllocError> {
        let count = size.div_ceil(PAGE);
        let first = FramePool::take(count)?;
        Ok(CodeRegion::new(first, first, count * PAGE))
    }

    unsafe fn seal(&self, region: CodeRegion) -> Result<(), AllocError> {
        // SAFETY: the caller owns the region and has finished writing it.
        unsafe { protect(region, CODE) };
        Ok(())
    }

    unsafe fn release(&self, region: CodeRegion) {
        // SAFETY: the caller gives up the region, which `reserve` took from the pool.
        unsafe {
            protect(region, DATA);
            FramePool::give_back(region.writable, region.size / PAGE);
        }
    }
}
