//! Time from the time-stamp counter, and a tick every millisecond that enforces deadlines.

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use core::{array, mem};

use spin::mutex::SpinMutex;
use stillpoint_kernel::wire::MAX_CPUS;
use stillpoint_supervisor::CancelFn;
use x86_64::instructions::port::Port;

use crate::{log, smp};

const PIT_HZ: u64 = 1_193_182;
const PIT_COUNTER: u16 = 0x40;
const PIT_COMMAND: u16 = 0x43;
const TICK_HZ: u64 = 1000;
const INTERRUPTS_PER_HEARTBEAT: u64 = 32;

/// The time-stamp counter at boot, and the nanoseconds that it takes to advance by 2^32.
static ORIGIN: AtomicU64 = AtomicU64::new(0);
static SCALE: AtomicU64 = AtomicU64::new(0);

/// When the program that each CPU runs is to be cancelled, and how.
static DEADLINES: [SpinMutex<Option<(Duration, CancelFn<'static>)>>; MAX_CPUS] =
    [const { SpinMutex::new(None) }; MAX_CPUS];

/// Measures the time-stamp counter against the PIT, and starts the tick.
pub fn init() {
    start_pit(u16::MAX);
    // An emulated CPU can stall for long enough to spoil a sample.
    let mut samples: [u64; 5] = array::from_fn(|_| measure_scale());
    samples.sort_unstable();
    SCALE.store(samples[samples.len() / 2], Relaxed);
    ORIGIN.store(cycles(), Relaxed);
    start_pit((PIT_HZ / TICK_HZ) as u16);
}

/// The time since boot.
pub fn now() -> Duration {
    let cycles = u128::from(cycles() - ORIGIN.load(Relaxed));
    Duration::from_nanos(((cycles * u128::from(SCALE.load(Relaxed))) >> 32) as u64)
}

/// Makes `call`, and has the first tick after `timeout` invoke `cancel`.
pub fn with_deadline(timeout: Duration, cancel: CancelFn<'_>, call: impl FnOnce()) {
    // SAFETY: the reference is used only under the lock, and is taken back below, before it ends. Panics
    // do not unwind.
    let cancel = unsafe { mem::transmute::<CancelFn<'_>, CancelFn<'static>>(cancel) };
    let set = |deadline| *DEADLINES[smp::current()].lock() = deadline;
    set(Some((now().saturating_add(timeout), cancel)));
    call();
    set(None);
}

/// Called at every interrupt of the first CPU, which keeps time for all. An overdue program stops at its
/// next poll. Until it has, there is no heartbeat, so that the host notices one that never polls.
pub fn tick() {
    static INTERRUPTS: AtomicU64 = AtomicU64::new(0);
    let mut is_any_overdue = false;
    // A deadline whose lock is held is being set or cleared, perhaps by the code that was interrupted.
    for deadline in DEADLINES[..smp::count()].iter().filter_map(SpinMutex::try_lock) {
        if let Some((_, cancel)) = deadline.filter(|it| now() >= it.0) {
            cancel();
            is_any_overdue = true;
        }
    }
    if !is_any_overdue && INTERRUPTS.fetch_add(1, Relaxed).is_multiple_of(INTERRUPTS_PER_HEARTBEAT)
    {
        log::heartbeat();
    }
}

fn cycles() -> u64 {
    // SAFETY: ring 0 may always read the counter.
    unsafe { _rdtsc() }
}

fn measure_scale() -> u64 {
    const WINDOW: u16 = (PIT_HZ / 500) as u16;
    let (first, start) = (read_pit(), cycles());
    loop {
        let (counts, cycles) = (first.wrapping_sub(read_pit()), cycles() - start);
        if counts >= WINDOW {
            return ((u64::from(counts) * 1_000_000_000 / PIT_HZ) << 32) / cycles;
        }
    }
}

/// Has the PIT count down from `period` over and over, and interrupt each time.
fn start_pit(period: u16) {
    const RATE_GENERATOR: u8 = 0x34;
    // SAFETY: these ports are the PIT's, which only this module uses.
    unsafe {
        Port::new(PIT_COMMAND).write(RATE_GENERATOR);
        for byte in period.to_le_bytes() {
            Port::new(PIT_COUNTER).write(byte);
        }
    }
}

fn read_pit() -> u16 {
    const LATCH: u8 = 0;
    // SAFETY: as above.
    unsafe {
        Port::new(PIT_COMMAND).write(LATCH);
        u16::from_le_bytes(array::from_fn(|_| Port::new(PIT_COUNTER).read()))
    }
}
