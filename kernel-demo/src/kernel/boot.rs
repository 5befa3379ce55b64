//! From the PVH entry point to Rust.
//!
//! The loader enters in 32-bit protected mode, without paging, with the address of a
//! [`StartInfo`] in `ebx`. The stub maps the first GiB one to one, turns on long mode and SSE,
//! and calls `main` on the kernel's stack. `cpu` and `memory` then replace its tables.

use core::arch::global_asm;
use core::ops::Range;
use core::slice;

use x86_64::registers::control::{Cr0Flags, Cr4Flags};
use x86_64::registers::model_specific::EferFlags;
use x86_64::structures::gdt::DescriptorFlags;
use x86_64::structures::paging::PageTableFlags;

use crate::stack;

const CR0: Cr0Flags = Cr0Flags::PROTECTED_MODE_ENABLE
    .union(Cr0Flags::MONITOR_COPROCESSOR)
    .union(Cr0Flags::WRITE_PROTECT)
    .union(Cr0Flags::PAGING);
const CR4: Cr4Flags =
    Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.union(Cr4Flags::OSFXSR).union(Cr4Flags::OSXMMEXCPT_ENABLE);
const EFER: EferFlags = EferFlags::LONG_MODE_ENABLE.union(EferFlags::NO_EXECUTE_ENABLE);
const TABLE: PageTableFlags = PageTableFlags::PRESENT.union(PageTableFlags::WRITABLE);

global_asm!(
    include_str!("boot.s"),
    cr0 = const CR0.bits(),
    cr4 = const CR4.bits(),
    efer = const EFER.bits(),
    table = const TABLE.bits(),
    huge_page = const TABLE.union(PageTableFlags::HUGE_PAGE).bits(),
    code_segment = const DescriptorFlags::KERNEL_CODE64.bits(),
    stack = sym stack::KERNEL,
    stack_size = const size_of_val(&stack::KERNEL),
    main = sym crate::main,
    options(att_syntax),
);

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

    /// The stretch of RAM that holds `address`.
    pub fn ram_around(&self, address: u64) -> Range<u64> {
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
