//! The kernel: it sets up the machine, and then its first CPU serves the host, the network card and the
//! timer hook from one loop. The others only filter packets. `docs/internals/kernel.md` describes it.

#![no_std]
#![no_main]

extern crate alloc;

mod apic;
mod boot;
#[cfg(not(target_os = "none"))]
mod builtins;
mod clock;
mod cpu;
mod dispatch;
mod environment;
mod log;
mod memory;
mod network;
mod serial;
mod sleep;
mod smp;
mod stack;
mod virtio;

use spin::once::Once;
use stillpoint_kernel::wire::{EXIT_PORT, KernelReply, KernelRequest, KernelResponse, KernelStats};
use stillpoint_supervisor::Supervisor;
use stillpoint_supervisor::protocol::{self, Filtered, ProgramSummary, Reply, RequestError};
use x86_64::instructions::port::Port;
use x86_64::structures::paging::PageTableFlags;

use crate::dispatch::{Counts, Dispatcher, Handoff, Poll};
use crate::environment::BareMetal;
use crate::memory::{FramePool, HEAP};
use crate::network::Network;
use crate::serial::Serial;

static DISPATCHER: Once<Dispatcher> = Once::new();

extern "C" fn main(start: &boot::StartInfo) -> ! {
    cpu::init(0);
    smp::discover();
    let ram = start.ram();
    // SAFETY: that was the last use of `start`, and it is `memory` that leaves the boot tables.
    unsafe { boot::prepare_for(smp::count()) };
    memory::init(ram);
    clock::init();
    cpu::enable_interrupts();

    let (mut kernel, mut serial) = Kernel::new();
    loop {
        if serial.has_input() {
            let handoff = Handoff::begin();
            let message = serial.receive().map_err(RequestError::from);
            let response = message.and_then(|message| kernel.serve(&message, handoff));
            let _handoff = Handoff::begin();
            serial.send(&response);
        }
        kernel.run_hooks(|| serial.has_input());
    }
}

extern "C" fn secondary_main(cpu: usize) -> ! {
    cpu::init(cpu);
    memory::leave_boot_tables();
    cpu::enable_interrupts();
    smp::report_running();
    let dispatcher = DISPATCHER.wait();
    loop {
        if dispatcher.filter_one() != Poll::Filtered {
            sleep::unless(|| dispatcher.has_input());
        }
    }
}

struct Kernel {
    supervisor: Supervisor<BareMetal>,
    dispatcher: &'static Dispatcher,
}

impl Kernel {
    /// Starts the devices and the other CPUs.
    #[inline(never)]
    fn new() -> (Kernel, Serial) {
        // SAFETY: `main` comes here once.
        let devices = unsafe { virtio::probe() };
        let (console, card) = (devices.console.zip(devices.network))
            .expect("no virtio console or network card: start with `stillpoint boot`");
        let (supervisor, card) = (Supervisor::new(&BareMetal), Network::new(card, smp::count()));
        let dispatcher = DISPATCHER.call_once(|| Dispatcher::new(supervisor.packet_hook(), card));
        smp::start_others();
        defmt::info!(
            "Stillpoint {=str} is up in ring 0, with a {=usize} KiB stack and a {=usize} MiB heap",
            env!("CARGO_PKG_VERSION"),
            stack::KERNEL_SIZE >> 10,
            HEAP.free() >> 20,
        );
        if smp::count() > 1 {
            defmt::info!("{=usize} CPUs are running", smp::count());
        }
        (Kernel { supervisor, dispatcher }, Serial::new(console))
    }

    /// Runs the timers that are due and filters one packet. If no CPU has any, the collectors get a moment.
    /// With nothing to do it sleeps, unless a packet or `other_work` is waiting.
    #[inline(never)]
    fn run_hooks(&mut self, mut other_work: impl FnMut() -> bool) {
        if self.supervisor.has_due_timer() {
            let _handoff = Handoff::begin();
            self.supervisor.run_timers();
        }
        match self.dispatcher.filter_one() {
            Poll::Filtered => {}
            Poll::Empty if self.supervisor.idle() => {}
            _ => sleep::unless(|| other_work() || self.dispatcher.has_input()),
        }
    }

    fn serve(&mut self, message: &[u8], handoff: Handoff) -> KernelResponse {
        match protocol::decode(message)? {
            KernelRequest::Supervisor(request) => {
                self.supervisor.serve(request).inspect(log_reply).map(KernelReply::Supervisor)
            }
            KernelRequest::Verdicts(count) => {
                drop(handoff);
                Ok(KernelReply::Supervisor(self.take_verdicts(count)))
            }
            KernelRequest::Stats => Ok(KernelReply::Stats(self.stats())),
            KernelRequest::Panic => panic!("the host asked for it"),
        }
    }

    fn take_verdicts(&mut self, count: usize) -> Reply {
        loop {
            match self.dispatcher.take_verdicts(count) {
                Some(verdicts) => {
                    return Reply::Filtered(Filtered { verdicts, ..Default::default() });
                }
                None => self.run_hooks(|| false),
            }
        }
    }

    #[inline(never)]
    fn stats(&self) -> KernelStats {
        let (frames_used, frames_free) = FramePool::used_and_free();
        let Counts { by_verdict, by_cpu } = self.dispatcher.counts();
        KernelStats {
            uptime: clock::now(),
            heap_used: HEAP.used(),
            heap_free: HEAP.free(),
            frames_used,
            frames_free,
            stack_size: stack::KERNEL_SIZE,
            stack_peak: stack::FIRST.kernel.high_water_mark(),
            executable_pages: memory::executable_pages(PageTableFlags::empty()),
            writable_executable_pages: memory::executable_pages(PageTableFlags::WRITABLE),
            packets: by_verdict,
            packets_by_cpu: by_cpu,
        }
    }
}

fn log_reply(reply: &Reply) {
    let ProgramSummary { name, tier, stats, is_serial, .. } = match reply {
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
    if *is_serial {
        defmt::info!("{=str} has one set of globals, so it takes one packet at a time", name);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    // SAFETY: whatever this CPU was logging will never be finished.
    unsafe { log::abandon_frame() };
    defmt::error!("{}", defmt::Display2Format(info));
    // SAFETY: a write to this port turns the machine off, or does nothing.
    unsafe { Port::new(EXIT_PORT).write(1u8) };
    loop {
        x86_64::instructions::hlt();
    }
}
