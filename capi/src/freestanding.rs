//! What Rust asks of a final library that has no standard library under it.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;

/// A panic is a bug in Stillpoint. Kernels report an invalid opcode with its address.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: the instruction only traps.
    unsafe { asm!("ud2", options(noreturn, nomem, nostack)) }
}

/// Nothing allocates globally, but allocator-api2 links `alloc`, which must have an allocator.
struct NoGlobal;

// SAFETY: it hands out nothing.
unsafe impl GlobalAlloc for NoGlobal {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static GLOBAL: NoGlobal = NoGlobal;

// The prebuilt `core` of a hosted target names these. They are weak, so a host's own come first.
#[cfg(not(target_os = "none"))]
core::arch::global_asm!(
    ".weak bcmp, rust_eh_personality, _Unwind_Resume",
    "bcmp: jmp memcmp@PLT",
    "rust_eh_personality:",
    "_Unwind_Resume: ud2",
);
