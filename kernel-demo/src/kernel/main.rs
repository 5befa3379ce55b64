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
mod log;
mod memory;
mod network;
mod platform;
mod serial;
mod stack;
mod virtio;

use alloc::vec::Vec;
use core::mem;

use stillpoint_kernel::engine::{Engine, UncheckedPermit};
use stillpoint_kernel::protocol::{
    self, Failure, Figures, Filtered, Replaced, Reply, Request, Response, Verdict, ports,
};
use x86_64::instructions::port::Port;
use x86_64::structures::paging::PageTableFlags;

use crate::memory::{Frames, HEAP};
use crate::network::Network;
use crate::platform::Machine;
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
            let message = serial.receive().map_err(Failure::from);
            let response = message.and_then(|message| kernel.serve(&message));
            serial.send(&response);
        }
        kernel.run_hooks(|| serial.has_input());
    }
}

struct Kernel {
    engine: Engine<Machine>,
    network: Option<Network>,
    /// Of the packets that the host has not asked about yet.
    verdicts: Vec<Verdict>,
    /// All packets from the card, by verdict.
    packets: [u64; Verdict::ALL.len()],
}

impl Kernel {
    #[inline(never)]
    fn new() -> (Kernel, Serial) {
        // SAFETY: `main` comes here once.
        let devices = unsafe { virtio::probe() };
        let console = devices.console.expect("no virtio console: start with `stillpoint boot`");
        // SAFETY: requests come only from the host, which owns the whole machine.
        let permit = unsafe { UncheckedPermit::new() };
        let kernel = Kernel {
            engine: Engine::new(&Machine, Some(permit)),
            network: devices.network.map(Network::new),
            verdicts: Vec::new(),
            packets: Default::default(),
        };
        (kernel, Serial::new(console))
    }

    /// Runs the timers that are due and filters one packet. Then sleeps, unless another packet or
    /// `other_work` is waiting.
    fn run_hooks(&mut self, mut other_work: impl FnMut() -> bool) {
        self.engine.run_timers();
        let hook = |frame: &mut [u8]| {
            let mut verdict = [Verdict::Pass];
            self.engine.filter(&mut [frame], &mut verdict);
            verdict[0]
        };
        match self.network.as_mut().and_then(|network| network.receive(hook)) {
            Some(verdict) => {
                self.packets[verdict as usize] += 1;
                self.verdicts.push(verdict);
            }
            None => cpu::sleep_unless(|| {
                other_work() || self.network.as_mut().is_some_and(Network::has_input)
            }),
        }
    }

    fn serve(&mut self, message: &[u8]) -> Response {
        match protocol::decode(message)? {
            Request::Verdicts(count) => Ok(self.take_verdicts(count)),
            Request::Status => Ok(self.status()),
            Request::Panic => panic!("the host asked for it"),
            request => self.engine.serve(request).inspect(log_reply),
        }
    }

    fn take_verdicts(&mut self, count: usize) -> Reply {
        while self.verdicts.len() < count {
            self.run_hooks(|| false);
        }
        Reply::Filtered(Filtered { verdicts: mem::take(&mut self.verdicts), ..Default::default() })
    }

    #[inline(never)]
    fn status(&self) -> Reply {
        let (heap, frames) = ((HEAP.used(), HEAP.free()), Frames::used_and_free());
        let mut figures = Figures::default();
        figures.add([
            ("uptime_ns", clock::now().as_nanos() as u64),
            ("heap_used_bytes", heap.0 as u64),
            ("heap_free_bytes", heap.1 as u64),
            ("frames_used", frames.0 as u64),
            ("frames_free", frames.1 as u64),
            ("stack_bytes", stack::KERNEL_SIZE as u64),
            ("stack_peak_bytes", stack::KERNEL.high_water_mark() as u64),
            ("executable_pages", memory::executable_pages(PageTableFlags::empty()) as u64),
            (
                "writable_executable_pages",
                memory::executable_pages(PageTableFlags::WRITABLE) as u64,
            ),
        ]);
        for (verdict, count) in Verdict::ALL.into_iter().zip(self.packets) {
            figures.add([(&alloc::format!("packets_{}", verdict.name()), count)]);
        }
        Reply::Figures(figures)
    }
}

fn log_reply(reply: &Reply) {
    if let Reply::Loaded(program) | Reply::Replaced(Replaced { summary: program, .. }) = reply {
        defmt::info!(
            "loaded {=str} on tier {=str}: {=u64} instructions became {=u64} bytes in {=u64} us",
            program.name,
            program.tier.name(),
            program.figures.get("instructions"),
            program.figures.get("code_bytes"),
            program.figures.get("compile_ns") / 1000,
        );
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    // SAFETY: whatever was being logged will never be finished.
    unsafe { log::abandon_frame() };
    defmt::error!("{}", defmt::Display2Format(info));
    // SAFETY: a write to this port turns the machine off, or does nothing.
    unsafe { Port::new(ports::EXIT).write(1u8) };
    loop {
        x86_64::instructions::hlt();
    }
}
