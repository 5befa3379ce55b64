//! defmt frames go to QEMU's debug console. The host decodes them with the image's symbol table.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use spin::mutex::SpinMutex;
use stillpoint_kernel::wire::LOG_PORT;
use x86_64::instructions::port::Port;

static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());
static IN_FRAME: AtomicBool = AtomicBool::new(false);

defmt::timestamp!("{=u64:us}", crate::clock::now().as_micros() as u64);

#[defmt::global_logger]
struct DebugConsole;

// SAFETY: there is one CPU and interrupt handlers do not log, so frames never interleave.
unsafe impl defmt::Logger for DebugConsole {
    fn acquire() {
        IN_FRAME.store(true, SeqCst);
        ENCODER.lock().start_frame(emit);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, emit);
    }

    unsafe fn release() {
        ENCODER.lock().end_frame(emit);
        IN_FRAME.store(false, SeqCst);
    }

    unsafe fn flush() {}
}

/// Shows the host that the kernel is alive. Zeros part the frames, so one more means nothing to
/// the decoder. An interrupt handler may call this.
pub fn heartbeat() {
    if !IN_FRAME.load(SeqCst) {
        emit(&[0]);
    }
}

fn emit(bytes: &[u8]) {
    for &byte in bytes {
        // SAFETY: a write to this port does nothing but reach the host.
        unsafe { Port::new(LOG_PORT).write(byte) };
    }
}

/// Ends a frame that a panic cut short, so that the host can decode the next.
///
/// # Safety
/// The code that was logging does not go on.
pub unsafe fn abandon_frame() {
    // SAFETY: the holder of the lock, if there is one, never uses it again.
    unsafe { ENCODER.force_unlock() };
    *ENCODER.lock() = defmt::Encoder::new();
}
