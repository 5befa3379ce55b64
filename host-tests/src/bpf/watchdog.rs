//! Cancels a run that takes too long, at no cost to the many that do not.
//!
//! Time is the CPU time of the run's thread, so a busy machine cannot make a run look endless.

use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use stillpoint_bpf::Canceller;

const INTERVAL: Duration = Duration::from_millis(2);

/// Each run's clock, its canceller, and its deadline on that clock.
static WATCHED: Mutex<Vec<(CpuClock, Canceller<'static>, Duration)>> = Mutex::new(Vec::new());

/// The CPU time of one thread.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CpuClock(libc::clockid_t);

impl CpuClock {
    fn of_this_thread() -> CpuClock {
        let mut id = 0;
        // SAFETY: this thread is alive, and `id` is writable.
        assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut id) }, 0);
        CpuClock(id)
    }

    fn now(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        assert_eq!(unsafe { libc::clock_gettime(self.0, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// Dropping it ends the watch over its thread's run.
pub struct Watch(CpuClock);

/// Cancels again and again once this thread has used `patience`.
pub fn watch(canceller: Canceller<'static>, patience: Duration) -> Watch {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(patrol)));
    let clock = CpuClock::of_this_thread();
    WATCHED.lock().unwrap().push((clock, canceller, clock.now() + patience));
    Watch(clock)
}

fn patrol() {
    loop {
        thread::sleep(INTERVAL);
        for (clock, canceller, deadline) in WATCHED.lock().unwrap().iter() {
            if clock.now() > *deadline {
                canceller.cancel();
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHED.lock().unwrap().retain(|(clock, ..)| *clock != self.0);
    }
}
