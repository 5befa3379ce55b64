//! The stacks, each above a guard page that `memory` leaves unmapped.

use core::arch::{asm, naked_asm};
use core::cell::UnsafeCell;

use stillpoint_supervisor::STACK_RESERVE;
use x86_64::VirtAddr;

use crate::memory::PAGE;

/// The size of the stack on which the kernel runs, and on which it loads and compiles programs.
/// Unoptimised code needs a far larger one.
pub const KERNEL_SIZE: usize = if cfg!(debug_assertions) { 256 << 10 } else { 16 << 10 };
/// The stack that a program's own frames may fill.
pub const PROGRAM_SIZE: usize = 8 << 20;

/// The kernel's own stack.
pub static KERNEL: GuardedStack<KERNEL_SIZE> = GuardedStack::new();
/// For interrupts. Built for the host's target, the kernel keeps data below its stack pointer,
/// which an interrupt on the same stack would overwrite.
pub static INTERRUPT: GuardedStack<KERNEL_SIZE> = GuardedStack::new();
/// For exceptions, so that the overflow of any other stack can be reported.
pub static EXCEPTION: GuardedStack<KERNEL_SIZE> = GuardedStack::new();
/// For calls of programs, which are free to recurse.
static PROGRAM: GuardedStack<{ PROGRAM_SIZE + STACK_RESERVE }> = GuardedStack::new();

/// A guard page and `SIZE` bytes above it.
#[repr(C, align(4096))]
pub struct GuardedStack<const SIZE: usize> {
    guard: UnsafeCell<[u8; PAGE]>,
    bytes: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: there is one CPU, and Rust code never holds a reference to a stack's bytes.
unsafe impl<const SIZE: usize> Sync for GuardedStack<SIZE> {}

impl<const SIZE: usize> GuardedStack<SIZE> {
    const fn new() -> Self {
        GuardedStack { guard: UnsafeCell::new([0; PAGE]), bytes: UnsafeCell::new([0; SIZE]) }
    }

    fn guard(&self) -> VirtAddr {
        VirtAddr::from_ptr(self.guard.get())
    }

    /// The address above the first byte that is pushed.
    pub fn top(&self) -> VirtAddr {
        VirtAddr::from_ptr(self.bytes.get()) + SIZE as u64
    }

    /// The most bytes that were ever in use, judged by the lowest that is no longer zero.
    pub fn high_water_mark(&self) -> usize {
        let bottom = self.bytes.get().cast::<u8>();
        // SAFETY: the offset is inside the stack, and reading does not disturb its frames.
        let untouched = (0..SIZE).take_while(|&at| unsafe { bottom.add(at).read_volatile() } == 0);
        SIZE - untouched.count()
    }
}

/// The guard page of every stack.
pub fn guards() -> [VirtAddr; 4] {
    [KERNEL.guard(), INTERRUPT.guard(), EXCEPTION.guard(), PROGRAM.guard()]
}

/// Makes `call` on the stack for programs.
pub fn on_program_stack(mut call: &mut dyn FnMut()) {
    extern "C" fn enter(call: &mut &mut dyn FnMut()) {
        call();
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch(call: &mut &mut dyn FnMut(), top: u64) {
        naked_asm!("push rbp", "mov rbp, rsp", "mov rsp, rsi", "call {}", "leave", "ret", sym enter)
    }

    let rsp: u64;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) rsp, options(nomem, nostack, preserves_flags)) };
    assert!((KERNEL.guard()..KERNEL.top()).contains(&VirtAddr::new(rsp)), "calls do not nest");
    // SAFETY: the caller is on the kernel's stack, so the other is free. Its top is aligned.
    unsafe { switch(&mut call, PROGRAM.top().as_u64()) }
}
