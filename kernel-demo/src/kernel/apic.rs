//! Each CPU's local APIC, through which the CPUs start and interrupt each other.

use core::ops::Range;

use x86_64::instructions::interrupts::without_interrupts;

use crate::memory::PAGE;

/// Every CPU finds its own at the same addresses.
pub const REGISTERS: Range<u64> = 0xfee0_0000..0xfee0_1000;
/// The vector of an inter-processor interrupt, or IPI. A spurious interrupt is served as one.
pub const IPI_VECTOR: u8 = 0x3f;

#[derive(Clone, Copy)]
enum Register {
    EndOfInterrupt = 0xb0,
    SpuriousVector = 0xf0,
    Command = 0x300,
    Destination = 0x310,
    LocalLine0 = 0x350,
}

/// In `SpuriousVector`.
const ENABLED: u32 = 1 << 8;
/// Delivery modes.
const INIT: u32 = 5 << 8;
const START_UP: u32 = 6 << 8;
const EXTERNAL: u32 = 7 << 8;
/// In `Command`.
const IS_PENDING: u32 = 1 << 12;
const ASSERT: u32 = 1 << 14;

impl Register {
    fn read(self) -> u32 {
        // SAFETY: `memory` maps the registers before any of this module is used.
        unsafe { ((REGISTERS.start + self as u64) as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: the same, and every vector that this module names has a gate.
        unsafe { ((REGISTERS.start + self as u64) as *mut u32).write_volatile(value) }
    }
}

/// Lets this CPU's take interrupts.
pub fn enable() {
    Register::SpuriousVector.write(ENABLED | u32::from(IPI_VECTOR));
}

/// Has it pass those of the PICs through.
pub fn connect_pics() {
    Register::LocalLine0.write(EXTERNAL);
}

/// Ends an IPI.
pub fn end_interrupt() {
    Register::EndOfInterrupt.write(0);
}

/// Sends an IPI. An interrupt handler may call this.
pub fn interrupt(cpu: usize) {
    send(cpu, IPI_VECTOR.into());
}

/// Resets `cpu`, which then waits to be started.
pub fn reset(cpu: usize) {
    send(cpu, INIT);
}

/// Has a `cpu` that waits run the page at `address`, in real mode. One that runs ignores this.
pub fn start(cpu: usize, address: usize) {
    send(cpu, START_UP | (address / PAGE) as u32);
}

fn send(cpu: usize, command: u32) {
    without_interrupts(|| {
        while Register::Command.read() & IS_PENDING != 0 {}
        Register::Destination.write((cpu as u32) << 24);
        Register::Command.write(ASSERT | command);
    });
}
