//! What this kernel lends to the engine.

use core::time::Duration;

use stillpoint_alloc::{Allocator, CodeMemory};
use stillpoint_kernel::engine::{Cancel, Platform};
use x86_64::instructions::random::RdRand;

use crate::memory::{Frames, SharedHeap};
use crate::{clock, stack};

/// The machine that the kernel runs on.
pub struct Machine;

impl Platform for Machine {
    fn allocator(&self) -> &(impl Allocator + Sync) {
        &SharedHeap
    }

    fn code_memory(&self) -> &dyn CodeMemory {
        &Frames
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    fn cpu_time() -> Duration {
        clock::now()
    }

    fn secret(&self) -> u64 {
        let random = RdRand::new().and_then(RdRand::get_u64);
        random.unwrap_or_else(|| clock::now().as_nanos() as u64)
    }

    fn supervise(&self, budget: Option<Duration>, cancel: Cancel<'_>, call: &mut dyn FnMut()) {
        let budget = budget.unwrap_or(Duration::MAX);
        clock::with_deadline(budget, cancel, || stack::on_program_stack(call));
    }

    fn print(&self, line: &str) {
        defmt::println!("{=str}", line);
    }

    fn report(&self, program: &str, fault: &str) {
        defmt::warn!("{=str}: {=str}", program, fault);
    }
}
