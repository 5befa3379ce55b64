//! gdb's JIT interface: it stops in the function, and reads the descriptor. `build.rs` exports both, so
//! that it finds them in a stripped command too.

use std::ptr;

#[repr(C)]
struct CodeEntry {
    next: *const CodeEntry,
    previous: *const CodeEntry,
    file: *const u8,
    size: u64,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *const CodeEntry,
    first: *const CodeEntry,
}

const REGISTER: u32 = 1;

#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: Descriptor =
    Descriptor { version: 1, action: 0, relevant: ptr::null(), first: ptr::null() };

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    // The call, and the stores before it, would otherwise be optimised away.
    std::hint::black_box(&raw const __jit_debug_descriptor);
}

/// Hands gdb an ELF file that describes some code, for as long as the process lasts.
pub fn register(file: Vec<u8>) {
    let file = file.leak();
    let (next, previous, size) = (ptr::null(), ptr::null(), file.len() as u64);
    let entry = Box::into_raw(Box::new(CodeEntry { next, previous, file: file.as_ptr(), size }));
    // SAFETY: only this function touches the descriptor, and `run` loads one program, on one thread.
    unsafe {
        __jit_debug_descriptor =
            Descriptor { version: 1, action: REGISTER, relevant: entry, first: entry };
    }
    __jit_debug_register_code();
}
