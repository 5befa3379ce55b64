//! A thread that does for `run` what the timer interrupt does in the kernel: it cancels a call
//! that is overdue.

use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use stillpoint_supervisor::CancelFn;

use crate::output::{FAULTED, note};

const TICK: Duration = Duration::from_millis(1);
/// For how many ticks a cancelled call may go on. A collection can delay its next poll.
const GRACE: u32 = 5000;

struct Watched {
    deadline: Instant,
    cancel: CancelFn<'static>,
    overdue_ticks: u32,
}

fn watched() -> MutexGuard<'static, Option<Watched>> {
    static WATCHED: Mutex<Option<Watched>> = Mutex::new(None);
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `call`, and has every tick after `timeout` invoke `cancel`.
pub fn with_deadline(timeout: Duration, cancel: CancelFn<'_>, call: impl FnOnce()) {
    struct Unwatch;

    impl Drop for Unwatch {
        fn drop(&mut self) {
            *watched() = None;
        }
    }

    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(watch)));
    // SAFETY: the reference is used only under the lock, and `Unwatch` takes it back before it ends.
    let cancel = unsafe { mem::transmute::<CancelFn<'_>, CancelFn<'static>>(cancel) };
    let _unwatch = Unwatch;
    *watched() = Some(Watched { deadline: Instant::now() + timeout, cancel, overdue_ticks: 0 });
    call();
}

fn watch() {
    loop {
        thread::sleep(TICK);
        if let Some(call) = watched().as_mut().filter(|call| Instant::now() >= call.deadline) {
            (call.cancel)();
            call.overdue_ticks += 1;
            if call.overdue_ticks > GRACE {
                note!(
                    "stillpoint: timeout: the program reaches no poll, as IR without a GC strategy never does"
                );
                process::exit(FAULTED.into());
            }
        }
    }
}
