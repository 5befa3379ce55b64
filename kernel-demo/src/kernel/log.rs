//! defmt frames go to QEMU's debug console. The host decodes them with the image's symbol table.

use spin::mutex::SpinMutex;
use stillpoint_kernel::protocol::ports;
use x86_64::instructions::port::Port;

static ENCODER: SpinMutex<defmt::Encoder> = SpinMutex::new(defmt::Encoder::new());

defmt::timestamp!("{=u64:us}", crate::clock::now().as_micros() as u64);

#[defmt::global_logger]
struct DebugConsole;

// SAFETY: there is one CPU and interrupt handlers do not log, so frames never interleave.
unsafe impl defmt::Logger for DebugConsole {
    fn acquire() {
        ENCODER.lock().start_frame(emit);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, emit);
    }

    unsafe fn release() {
        ENCODER.lock().end_frame(emit);
    }

    unsafe fn flush() {}
}

fn emit(bytes: &[u8]) {
    for &byte in bytes {
        // SAFETY: a write to this port does nothing but reach the host.
        unsafe { Port::new(ports::LOG).write(byte) };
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
