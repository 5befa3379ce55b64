//! Stopping a run from elsewhere.

use core::ptr;

use allocator_api2::boxed::Box;

use crate::instance::Instance;
use crate::program::ProgramHold;

/// Stops the runs of one instance, and may outlive it.
pub struct Canceller {
    /// It borrows the program's allocator.
    canceller: stillpoint_bpf::Canceller<'static>,
    program: ProgramHold,
}

/// Stops the instance's run at its next poll. Any CPU may call this, from an interrupt handler too.
/// The request stands until it has stopped a run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_cancel(instance: &Instance) {
    instance.canceller.cancel();
}

/// Withdraws a request to cancel that came too late for the last run.
#[unsafe(no_mangle)]
pub extern "C" fn sp_clear_cancel(instance: &Instance) {
    instance.canceller.clear();
}

/// A canceller for the instance, or NULL if the allocator refuses. It suits a timer that may fire while the
/// instance is being freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_canceller_new(instance: &Instance) -> *mut Canceller {
    // SAFETY: an instance's supplies outlast it, and hold the program.
    let program = unsafe { (*instance.supplies).program.clone() };
    let (allocator, canceller) = (program.allocator, instance.canceller.clone());
    Box::try_new_in(Canceller { canceller, program }, allocator)
        .map_or(ptr::null_mut(), Box::into_raw)
}

/// Does `sp_cancel`, unless the instance has been freed.
#[unsafe(no_mangle)]
pub extern "C" fn sp_canceller_cancel(canceller: &Canceller) {
    canceller.canceller.cancel();
}

/// Frees a canceller, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_canceller_free(canceller: *mut Canceller) {
    // SAFETY: the canceller came from `sp_canceller_new`, and nothing else uses it.
    unsafe {
        if let Some(allocator) = canceller.as_ref().map(|it| it.program.allocator) {
            drop(Box::from_raw_in(canceller, allocator));
        }
    }
}
