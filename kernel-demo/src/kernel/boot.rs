//! From the PVH entry point to Rust.
//!
//! The loader enters in 32-bit protected mode, without paging, with the address of a
//! [`StartInfo`] in `ebx`. The stub maps the first GiB one to one, turns on long mode and SSE,
//! and calls `main` on the kernel's stack. `cpu` and `memory` then replace its tables.
//!
//! Each other CPU starts in real mode, at a trampoline that takes it to protected mode. It goes on through
//! the same stub, to `secondary_main`.

use core::arch::global_asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::{ptr, slice};

use stillpoint_kernel::wire::MAX_CPUS;
use x86_64::registers::control::{Cr0Flags, Cr4Flags};
use x86_64::registers::model_specific::EferFlags;
use x86_64::structures::gdt::DescriptorFlags;
use x86_64::structures::paging::PageTableFlags;

use crate::stack::{self, GuardedStack, KERNEL_SIZE};

const CR0: Cr0Flags = Cr0Flags::PROTECTED_MODE_ENABLE
    .union(Cr0Flags::MONITOR_COPROCESSOR)
    .union(Cr0Flags::WRITE_PROTECT)
    .union(Cr0Flags::PAGING);
const CR4: Cr4Flags =
    Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.union(Cr4Flags::OSFXSR).union(Cr4Flags::OSXMMEXCPT_ENABLE);
const EFER: EferFlags = EferFlags::LONG_MODE_ENABLE.union(EferFlags::NO_EXECUTE_ENABLE);
const TABLE: PageTableFlags = PageTableFlags::PRESENT.union(PageTableFlags::WRITABLE);

/// The page in which the other CPUs start.
pub const TRAMPOLINE: usize = 0x8000;

/// Where the kernel stack of each of those ends.
static STACK_TOPS: [AtomicU32; MAX_CPUS] = [const { AtomicU32::new(0) }; MAX_CPUS];

global_asm!(
    include_str!("boot.s"),
    cr0 = const CR0.bits(),
    cr4 = const CR4.bits(),
    efer = const EFER.bits(),
    table = const TABLE.bits(),
    huge_page = const TABLE.union(PageTableFlags::HUGE_PAGE).bits(),
    code_segment = const DescriptorFlags::KERNEL_CODE64.bits(),
    code_segment_32 = const DescriptorFlags::KERNEL_CODE32.bits(),
    data_segment = const DescriptorFlags::KERNEL_DATA.bits(),
    stack = sym stack::FIRST,
    stack_size = const size_of::<GuardedStack<KERNEL_SIZE>>(),
    stack_tops = sym STACK_TOPS,
    main = sym crate::main,
    secondary_main = sym crate::secondary_main,
    options(att_syntax),
);

unsafe extern "C" {
    static trampoline_start: u8;
    static trampoline_end: u8;
}

/// Gets all ready for the other CPUs to be started at [`TRAMPOLINE`].
///
/// # Safety
/// The boot tables are still in use, and nothing that the loader left in low memory is needed any more.
pub unsafe fn prepare_for(cpus: usize) {
    for (cpu, top) in STACK_TOPS.iter().enumerate().take(cpus) {
        top.store(stack::of(cpu).kernel.top().as_u64() as u32, SeqCst);
    }
    let (start, end) = (&raw const trampoline_start, &raw const trampoline_end);
    // SAFETY: the boot tables map the page, and what the loader may have left in it is not needed.
    unsafe { ptr::copy_nonoverlapping(start, TRAMPOLINE as *mut u8, end.addr() - start.addr()) };
}

/// What the loader tells the kernel, in version 1 of the PVH boot protocol.
#[repr(C)]
pub struct StartInfo {
    magic: u32,
    version: u32,
    _modules_command_line_and_acpi: [u64; 4],
    memory_map: *const MemoryMapEntry,
    regions: u32,
}

#[repr(C)]
struct MemoryMapEntry {
    start: u64,
    size: u64,
    kind: u32,
}

impl StartInfo {
    const MAGIC: u32 = 0x336e_c578;
    const RAM: u32 = 1;

    /// The stretch of RAM that holds the kernel.
    pub fn ram(&self) -> Range<u64> {
        let address = &raw const trampoline_start as u64;
        assert!(self.magic == Self::MAGIC && self.version >= 1, "the loader gave no memory map");
        // SAFETY: version 1 has this map, in low memory, which the boot tables still cover.
        let regions = unsafe { slice::from_raw_parts(self.memory_map, self.regions as usize) };
        regions
            .iter()
            .filter(|region| region.kind == Self::RAM)
            .map(|region| region.start..region.start + region.size)
            .find(|ram| ram.contains(&address))
            .expect("the kernel is loaded into RAM")
    }
}
