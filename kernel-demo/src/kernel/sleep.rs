//! How a CPU waits: it halts until an interrupt, or until another CPU wakes it.
//!
//! A CPU looks for work, and halts if it finds none. A wake-up that comes in between must not be lost, so
//! it is left as a token, which ends the next sleep at once. Only a CPU that has halted costs an IPI.

use core::hint;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU8, AtomicU32, fence};

use spin::mutex::SpinMutex;
use stillpoint_kernel::wire::MAX_CPUS;
use x86_64::instructions::interrupts;

use crate::{apic, smp};

const AWAKE: u8 = 0;
const HAS_TOKEN: u8 = 1;
const HALTED: u8 = 2;

/// How often [`until`] looks before it halts.
const SPINS: u32 = 16;

static STATES: [AtomicU8; MAX_CPUS] = [const { AtomicU8::new(AWAKE) }; MAX_CPUS];
/// A bit for each CPU that is in [`until`].
static WAITERS: AtomicU32 = AtomicU32::new(0);

/// Sleeps until the next interrupt or [`wake`], unless `busy` finds work. None is lost in between.
pub fn unless(busy: impl FnOnce() -> bool) {
    if busy() {
        return;
    }
    let state = &STATES[smp::current()];
    interrupts::disable();
    match state.compare_exchange(AWAKE, HALTED, SeqCst, SeqCst) {
        Ok(_) => interrupts::enable_and_hlt(),
        Err(_) => interrupts::enable(),
    }
    state.store(AWAKE, SeqCst);
}

/// Has `cpu` look for work again.
pub fn wake(cpu: usize) {
    if STATES[cpu].swap(HAS_TOKEN, SeqCst) == HALTED && cpu != smp::current() {
        apic::interrupt(cpu);
    }
}

/// The same for each CPU that has its bit in `cpus`.
pub fn wake_each(mut cpus: u32) {
    while cpus != 0 {
        wake(cpus.trailing_zeros() as usize);
        cpus &= cpus - 1;
    }
}

/// Waits until `is_ready` gives true, and does not ask again. Whoever brings that about must call
/// [`wake_waiters`]. With interrupts off, as in a panic, it spins.
pub fn until(mut is_ready: impl FnMut() -> bool) {
    for _ in (0..).take_while(|&spins: &u64| spins < SPINS.into() || !interrupts::are_enabled()) {
        if is_ready() {
            return;
        }
        hint::spin_loop();
    }
    let cpu = smp::current();
    loop {
        WAITERS.fetch_or(1 << cpu, SeqCst);
        fence(SeqCst);
        if is_ready() {
            break;
        }
        unless(|| false);
    }
    // It may have used up a token that was meant for the caller's next sleep.
    wake(cpu);
}

/// Has every CPU that is in [`until`] look again. An interrupt handler may call this.
pub fn wake_waiters() {
    fence(SeqCst);
    if WAITERS.load(SeqCst) != 0 {
        wake_each(WAITERS.swap(0, SeqCst));
    }
}

/// A lock that may be held for as long as a device takes, since its waiters halt.
pub struct Mutex<T>(SpinMutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Mutex(SpinMutex::new(value))
    }

    /// Lends the value to `body`.
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let mut guard = None;
        until(|| {
            guard = self.0.try_lock();
            guard.is_some()
        });
        let result = body(&mut guard.expect("it has been waited for"));
        wake_waiters();
        result
    }
}
