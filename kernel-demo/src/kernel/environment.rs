//! What this kernel lends to its supervisor.

use core::time::Duration;

use stillpoint_alloc::{Allocator, CodeMemory};
use stillpoint_supervisor::{CancelFn, Environment};
use x86_64::instructions::random::RdRand;

use crate::memory::{FramePool, SharedHeap};
use crate::{clock, sleep, smp, stack};

/// RDRAND may run dry for a moment. This many failures in a row mean that it is broken.
const RDRAND_TRIES: u32 = 10;

/// The machine that the kernel runs on.
pub struct BareMetal;

// SAFETY: `supervise` switches to a stack of that size, of which each CPU has its own. Requests come
// only from the host, which owns the whole machine.
unsafe impl Environment for BareMetal {
    const PROGRAM_STACK: usize = stack::PROGRAM_SIZE;

    fn allocator(&self) -> &(impl Allocator + Sync) {
        &SharedHeap
    }

    fn code_memory(&self) -> &dyn CodeMemory {
        &FramePool
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    fn cpu_time() -> Duration {
        clock::now()
    }

    fn secret(&self) -> u64 {
        // The clock would be no stand-in: programs can read it.
        let source = RdRand::new().expect("the processor has RDRAND");
        (0..RDRAND_TRIES).find_map(|_| source.get_u64()).expect("RDRAND works")
    }

    fn supervise(&self, timeout: Option<Duration>, cancel: CancelFn<'_>, call: &mut dyn FnMut()) {
        let timeout = timeout.unwrap_or(Duration::MAX);
        clock::with_deadline(timeout, cancel, || stack::on_program_stack(call));
    }

    fn print(&self, line: &str) {
        defmt::println!("{=str}", line);
    }

    fn write(&self, bytes: &[u8]) {
        // The command knows these frames by their first word.
        defmt::println!("wrote {=[u8]:02x}", bytes);
    }

    fn event(&self, program: &str, map: &str, record: &[u8]) {
        defmt::println!("event {=str} {=str} {=[u8]:02x}", program, map, record);
    }

    fn report(&self, program: &str, fault: &str) {
        defmt::warn!("{=str}: {=str}", program, fault);
    }

    fn cpus(&self) -> usize {
        smp::count()
    }

    fn wait_until(&self, is_ready: &dyn Fn() -> bool) {
        sleep::until(is_ready);
    }

    fn wake_waiters(&self) {
        sleep::wake_waiters();
    }

    fn allows_unchecked(&self) -> bool {
        true
    }
}
