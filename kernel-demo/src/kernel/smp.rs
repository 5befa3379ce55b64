//! The machine's CPUs: how many there are, which one this is, starting them, and keeping their TLBs right.
//!
//! They are numbered from 0, which the loader starts. Only that one takes the devices' interrupts.

use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use core::time::Duration;
use core::{array, hint};

use stillpoint_kernel::wire::MAX_CPUS;
use x86_64::VirtAddr;
use x86_64::instructions::port::Port;
use x86_64::instructions::tlb;
use x86_64::registers::model_specific::GsBase;

use crate::{apic, boot, clock, sleep};

/// QEMU's firmware configuration device, and its item that has the number of CPUs.
const CONFIGURATION_SELECTOR: u16 = 0x510;
const CONFIGURATION_DATA: u16 = 0x511;
const NUMBER_OF_CPUS: u16 = 5;

/// What Intel asks for after an INIT, and after each start-up IPI.
const RESET_TIME: Duration = Duration::from_millis(10);
const START_TIME: Duration = Duration::from_micros(200);

static COUNT: AtomicUsize = AtomicUsize::new(1);
static RUNNING: AtomicUsize = AtomicUsize::new(1);
/// Each CPU's `gs` points at its own number here.
static NUMBERS: [AtomicUsize; MAX_CPUS] = [const { AtomicUsize::new(0) }; MAX_CPUS];

/// How often the rights of pages have changed, and what that count was when each CPU last flushed its TLB.
static CHANGES: AtomicU64 = AtomicU64::new(0);
static FLUSHED: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(0) }; MAX_CPUS];

/// Makes [`current`] give `cpu`. It is the first thing that a CPU does.
pub fn identify(cpu: usize) {
    NUMBERS[cpu].store(cpu, SeqCst);
    GsBase::write(VirtAddr::from_ptr(&NUMBERS[cpu]));
}

/// The number of this CPU.
pub fn current() -> usize {
    let cpu;
    // SAFETY: `identify` has pointed `gs` at a word of a static.
    unsafe { asm!("mov {}, gs:[0]", out(reg) cpu, options(nostack, readonly, preserves_flags)) };
    cpu
}

/// Asks the machine for its [`count`].
pub fn discover() {
    // SAFETY: reading an item changes nothing, and only this function uses the device.
    let count = unsafe {
        Port::new(CONFIGURATION_SELECTOR).write(NUMBER_OF_CPUS);
        u16::from_le_bytes(array::from_fn(|_| Port::new(CONFIGURATION_DATA).read())).into()
    };
    assert!((1..=MAX_CPUS).contains(&count), "it runs on up to {MAX_CPUS} CPUs, not on {count}");
    COUNT.store(count, SeqCst);
}

/// The number of CPUs.
pub fn count() -> usize {
    COUNT.load(SeqCst)
}

/// Starts the other CPUs, and waits until each has [reported](report_running).
#[inline(never)]
pub fn start_others() {
    if count() == 1 {
        return;
    }
    let pause = |time| {
        let end = clock::now() + time;
        while clock::now() < end {
            hint::spin_loop();
        }
    };
    (1..count()).for_each(apic::reset);
    pause(RESET_TIME);
    for _ in 0..2 {
        (1..count()).for_each(|cpu| apic::start(cpu, boot::TRAMPOLINE));
        pause(START_TIME);
    }
    sleep::until(|| RUNNING.load(SeqCst) == count());
}

/// Says that this CPU has the kernel's page tables, and takes IPIs.
pub fn report_running() {
    RUNNING.fetch_add(1, SeqCst);
    sleep::wake_waiters();
}

/// Waits until no other CPU has the old rights of a page in its TLB. Their return from the interrupt also
/// serialises them, as a CPU must be before it runs code that another has written.
pub fn flush_other_tlbs() {
    let change = CHANGES.fetch_add(1, SeqCst) + 1;
    let others = (0..count()).filter(|&cpu| cpu != current());
    others.clone().for_each(apic::interrupt);
    sleep::until(|| others.clone().all(|cpu| FLUSHED[cpu].load(SeqCst) >= change));
}

/// Called at every IPI.
pub fn flush_if_asked() {
    let (changes, flushed) = (CHANGES.load(SeqCst), &FLUSHED[current()]);
    if flushed.load(SeqCst) != changes {
        tlb::flush_all();
        flushed.store(changes, SeqCst);
        sleep::wake_waiters();
    }
}
