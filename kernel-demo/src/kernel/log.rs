//! defmt frames go to QEMU's debug console. The host decodes them with the image's symbol table.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spin::mutex::SpinMutex;
use stillpoint_kernel::wire::LOG_PORT;
use x86_64::instructions::port::Port;

use crate::{sleep, smp};

static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());

/// CPUs take turns by ticket, so that a program which prints without end keeps no other out.
static TICKETS: AtomicUsize = AtomicUsize::new(0);
static SERVED: AtomicUsize = AtomicUsize::new(0);
/// The CPU that is in the middle of a frame.
static WRITER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;

defmt::timestamp!("{=u64:us}", crate::clock::now().as_micros() as u64);

#[defmt::global_logger]
struct DebugConsole;

// SAFETY: a frame is written in one turn, and interrupt handlers do not log, so frames never interleave.
unsafe impl defmt::Logger for DebugConsole {
    fn acquire() {
        let ticket = TICKETS.fetch_add(1, SeqCst);
        sleep::until(|| SERVED.load(SeqCst) == ticket);
        WRITER.store(smp::current(), SeqCst);
        ENCODER.lock().start_frame(emit);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, emit);
    }

    unsafe fn release() {
        ENCODER.lock().end_frame(emit);
        end_turn();
    }

    unsafe fn flush() {}
}

fn end_turn() {
    WRITER.store(NOBODY, SeqCst);
    SERVED.fetch_add(1, SeqCst);
    sleep::wake_waiters();
}

/// Shows the host that the kernel is alive, unless a frame does. Zeros part the frames, so one more means
/// nothing to the decoder. An interrupt handler may call this.
pub fn heartbeat() {
    let ticket = SERVED.load(SeqCst);
    if TICKETS.compare_exchange(ticket, ticket + 1, SeqCst, SeqCst).is_ok() {
        emit(&[0]);
        end_turn();
    }
}

fn emit(bytes: &[u8]) {
    for &byte in bytes {
        // SAFETY: a write to this port does nothing but reach the host.
        unsafe { Port::new(LOG_PORT).write(byte) };
    }
}

/// Ends a frame that a panic on this CPU cut short, so that the host can decode the next.
///
/// # Safety
/// The code that this CPU was running does not go on.
pub unsafe fn abandon_frame() {
    if WRITER.load(SeqCst) == smp::current() {
        // SAFETY: the holder of the lock, if there is one, is this CPU, which never uses it again.
        unsafe { ENCODER.force_unlock() };
        *ENCODER.lock() = defmt::Encoder::new();
        end_turn();
    }
}
