//! The kernel: it sets up the machine, then serves the host, the network card and the timer hook
//! from one loop. `docs/internals/kernel.md` describes it.

#![no_std]
#![no_main]

extern crate alloc;

mod boot;
#[cfg(not(target_os = "none"))]
mod builtins;
mod clock;
mod cpu;
mod environment;
mod log;
mod memory;
mod network;
mod serial;
mod stack;
mod virtio;

use alloc::vec::Vec;
use core::{mem, slice};

use stillpoint_bpf::Verdict;
use stillpoint_kernel::wire::{EXIT_PORT, KernelReply, KernelRequest, KernelResponse, KernelStats};
use stillpoint_supervisor::Supervisor;
use stillpoint_supervisor::protocol::{
    self, Filtered, ProgramSummary, Reply, RequestError, VERDICTS,
};
use x86_64::instructions::port::Port;
use x86_64::structures::paging::PageTableFlags;

use crate::environment::BareMetal;
use crate::memory::{FramePool, HEAP};
use crate::network::{Network, ReceivedFrame};
use crate::serial::Serial;

extern "C" fn main(start: &boot::StartInfo) -> ! {
    cpu::init();
    memory::init(start);
    clock::init();
    cpu::enable_interrupts();
    defmt::info!(
        "Stillpoint {=str} is up in ring 0, with a {=usize} KiB stack and a {=usize} MiB heap",
        env!("CARGO_PKG_VERSION"),
        stack::KERNEL_SIZE >> 10,
        HEAP.free() >> 20,
    );

    let (mut kernel, mut serial) = Kernel::new();
    loop {
        if serial.has_input() {
            let message = serial.receive().map_err(RequestError::from);
            let response = message.and_then(|message| kernel.serve(&message));
            serial.send(&response);
        }
        kernel.run_hooks(|| serial.has_input());
    }
}

struct Kernel {
    supervisor: Supervisor<BareMetal>,
    network: Option<Network>,
    /// Of the packets that the host has not asked about yet.
    verdicts: Vec<Verdict>,
    /// All packets from the card, by verdict.
    packets: [u64; VERDICTS.len()],
}

impl Kernel {
    #[inline(never)]
    fn new() -> (Kernel, Serial) {
        // SAFETY: `main` comes here once.
        let devices = unsafe { virtio::probe() };
        let console = devices.console.expect("no virtio console: start with `stillpoint boot`");
        let kernel = Kernel {
            supervisor: Supervisor::new(&BareMetal),
            network: devices.network.map(Network::new),
            verdicts: Vec::new(),
            packets: Default::default(),
        };
        (kernel, Serial::new(console))
    }

    /// Runs the timers that are due and filters one packet. If there is none, the collectors get a moment.
    /// Once they need no more it sleeps, unless a packet or `other_work` is waiting.
    #[inline(never)]
    fn run_hooks(&mut self, mut other_work: impl FnMut() -> bool) {
        self.supervisor.run_timers();
        let hook = |frame: &mut ReceivedFrame<'_>| {
            let mut verdict = [Verdict::Pass];
            self.supervisor.filter(slice::from_mut(frame), &mut verdict);
            verdict[0]
        };
        match self.network.as_mut().and_then(|network| network.receive(hook)) {
            Some(verdict) => {
                self.packets[verdict as usize] += 1;
                self.verdicts.push(verdict);
            }
            None if self.supervisor.idle() => {}
            None => cpu::sleep_unless(|| {
                other_work() || self.network.as_mut().is_some_and(Network::has_input)
            }),
        }
    }

    fn serve(&mut self, message: &[u8]) -> KernelResponse {
        match protocol::decode(message)? {
            KernelRequest::Supervisor(request) => {
                self.supervisor.serve(request).inspect(log_reply).map(KernelReply::Supervisor)
            }
            KernelRequest::Verdicts(count) => {
                Ok(KernelReply::Supervisor(self.take_verdicts(count)))
            }
            KernelRequest::Stats => Ok(KernelReply::Stats(self.stats())),
            KernelRequest::Panic => panic!("the host asked for it"),
        }
    }

    fn take_verdicts(&mut self, count: usize) -> Reply {
        while self.verdicts.len() < count {
            self.run_hooks(|| false);
        }
        Reply::Filtered(Filtered { verdicts: mem::take(&mut self.verdicts), ..Default::default() })
    }

    #[inline(never)]
    fn stats(&self) -> KernelStats {
        let (frames_used, frames_free) = FramePool::used_and_free();
        KernelStats {
            uptime: clock::now(),
            heap_used: HEAP.used(),
            heap_free: HEAP.free(),
            frames_used,
            frames_free,
            stack_size: stack::KERNEL_SIZE,
            stack_peak: stack::KERNEL.high_water_mark(),
            executable_pages: memory::executable_pages(PageTableFlags::empty()),
            writable_executable_pages: memory::executable_pages(PageTableFlags::WRITABLE),
            packets: self.packets,
        }
    }
}

fn log_reply(reply: &Reply) {
    let ProgramSummary { name, tier, stats, .. } = match reply {
        Reply::Loaded(summary) => summary,
        Reply::Replaced(replacement) => &replacement.summary,
        _ => return,
    };
    defmt::info!(
        "loaded {=str} on tier {=str}: {=usize} instructions became {=usize} bytes in {=u64} us",
        name,
        tier.name(),
        stats.code.instructions,
        stats.code.code_bytes,
        stats.code.compile_time.as_micros() as u64,
    );
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    // SAFETY: whatever was being logged will never be finished.
    unsafe { log::abandon_frame() };
    defmt::error!("{}", defmt::Display2Format(info));
    // SAFETY: a write to this port turns the machine off, or does nothing.
    unsafe { Port::new(EXIT_PORT).write(1u8) };
    loop {
        x86_64::instructions::hlt();
    }
}
