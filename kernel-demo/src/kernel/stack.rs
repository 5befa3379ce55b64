//! The stacks of each CPU, each above a guard page that `memory` leaves unmapped.

use core::arch::{asm, naked_asm};
use core::cell::UnsafeCell;

use stillpoint_kernel::wire::RAM_PER_CPU;
use stillpoint_supervisor::STACK_RESERVE;
use x86_64::VirtAddr;

use crate::memory::PAGE;
use crate::{network, smp};

/// The size of the stack on which the kernel runs, and on which it loads and compiles programs.
/// Unoptimised code needs a far larger one.
pub const KERNEL_SIZE: usize = if cfg!(debug_assertions) { 256 << 10 } else { 16 << 10 };
/// The stack that a program's own frames may fill.
pub const PROGRAM_SIZE: usize = 8 << 20;

/// Those of the first CPU are in the image. The others' follow it, as many as there are.
pub static FIRST: Stacks = Stacks {
    kernel: GuardedStack::new(),
    interrupt: GuardedStack::new(),
    exception: GuardedStack::new(),
    program: GuardedStack::new(),
};

unsafe extern "C" {
    static __image_end: u8;
}

// The larger stacks of an unoptimised kernel come out of its heap.
const _: () = assert!(
    cfg!(debug_assertions) || size_of::<Stacks>() + network::BUFFER_BYTES_PER_CPU <= RAM_PER_CPU
);

/// The stacks of one CPU.
#[repr(C)]
pub struct Stacks {
    /// The kernel's own. The boot stub finds it at the start.
    pub kernel: GuardedStack<KERNEL_SIZE>,
    /// For interrupts. Built for the host's target, the kernel keeps data below its stack pointer,
    /// which an interrupt on the same stack would overwrite.
    pub interrupt: GuardedStack<KERNEL_SIZE>,
    /// For exceptions, so that the overflow of any other stack can be reported.
    pub exception: GuardedStack<KERNEL_SIZE>,
    /// For calls of programs, which are free to recurse.
    program: GuardedStack<{ PROGRAM_SIZE + STACK_RESERVE }>,
}

impl Stacks {
    /// The guard page of each.
    pub fn guards(&self) -> [VirtAddr; 4] {
        [self.kernel.guard(), self.interrupt.guard(), self.exception.guard(), self.program.guard()]
    }
}

/// The stacks of `cpu`.
pub fn of(cpu: usize) -> &'static Stacks {
    assert!(cpu < smp::count());
    // SAFETY: `memory` leaves the RAM up to `end` to the stacks, and any bytes will do for those.
    if cpu == 0 { &FIRST } else { unsafe { &*(address_of(cpu) as *const Stacks) } }
}

/// The address after the image and all the stacks.
pub fn end() -> u64 {
    address_of(smp::count())
}

fn address_of(cpu: usize) -> u64 {
    &raw const __image_end as u64 + ((cpu - 1) * size_of::<Stacks>()) as u64
}

/// A guard page and `SIZE` bytes above it.
#[repr(C, align(4096))]
pub struct GuardedStack<const SIZE: usize> {
    guard: UnsafeCell<[u8; PAGE]>,
    bytes: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: Rust code never holds a reference to a stack's bytes.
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

/// Makes `call` on this CPU's stack for programs.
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
    let Stacks { kernel, program, .. } = of(smp::current());
    assert!((kernel.guard()..kernel.top()).contains(&VirtAddr::new(rsp)), "calls do not nest");
    // SAFETY: the caller is on the kernel's stack, so the other is free. Its top is aligned.
    unsafe { switch(&mut call, program.top().as_u64()) }
}
