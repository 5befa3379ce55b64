//! What a kernel links to compile: the builder, the verifier and both tiers. It is never run.

#![no_std]
#![no_main]

use core::hint::black_box;

use stillpoint_alloc::LockedHeap;
use stillpoint_codegen::Compiler;
use stillpoint_codegen::ir::{Builder, Module};
use stillpoint_codegen::x64::Object;

#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

/// Keeps each function in the binary, with nothing known about its arguments.
macro_rules! keep {
    ($($owner:ident::{$($function:ident),*};)*) => { $($(black_box($owner::$function as *const ());)*)* };
}

#[link(name = "c")]
unsafe extern "C" {}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    keep! {
        Module::{add_signature, add_strategy, declare};
        Builder::{new, finish, block, cold_block, param, switch_to, slot, variable, get, set};
        Builder::{constant, slot_address, function_address, unary, binary, compare, select};
        Builder::{load, store, atomic, compare_exchange, call_with, invoke, poll, guard};
        Builder::{jump, branch, switch, ret, fault};
        Compiler::{compile_observed};
        Object::{write_code, write_stack_maps, write_lines};
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
