//! The handshake by which one thread stops the others.
//!
//! ```text
//!          the thread, at a safepoint          the stopper
//! RUNNING  ------------------------->  STOPPED  --------->  HELD
//!          <-------------------------           <---------
//! ```
//!
//! Both ways out of `STOPPED` are a compare-and-swap, so a thread never runs while it is held. The
//! stopper asks running threads to stop through their polls, and never waits for one that is in a
//! transition or in no call.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::thread::STOP;
use crate::{Host, Stack, Thread};

const RUNNING: u8 = 0;
pub(crate) const STOPPED: u8 = 1;
const HELD: u8 = 2;

impl Thread {
    /// Runs host code that touches references, outside a call or in a transition. It first waits
    /// for any [`StoppedWorld`] to end, and holds off the next until `body` returns or polls.
    ///
    /// # Safety
    /// No other CPU is running this thread.
    pub unsafe fn running<T>(&self, host: &dyn Host, body: impl FnOnce() -> T) -> T {
        let was_running = self.state.load(Relaxed) == RUNNING;
        if !was_running {
            self.start_running(host);
        }
        let result = body();
        if !was_running {
            self.state.store(STOPPED, Release);
        }
        result
    }

    /// Runs host code that may block, such as taking the collector's lock. The thread counts as
    /// stopped meanwhile, as in a transition, so its objects may move.
    ///
    /// # Safety
    /// As for [`stack`](Self::stack), and `body` touches no reference.
    pub unsafe fn stopped<T>(&self, host: &dyn Host, body: impl FnOnce() -> T) -> T {
        let was_running = self.state.load(Relaxed) == RUNNING;
        if was_running {
            self.state.store(STOPPED, Release);
        }
        let result = body();
        if was_running {
            self.start_running(host);
        }
        result
    }

    pub(crate) fn start_running(&self, host: &dyn Host) {
        while self.is_requested(STOP) || !self.leave_stopped(RUNNING) {
            host.wait();
        }
    }

    fn leave_stopped(&self, state: u8) -> bool {
        self.state.compare_exchange(STOPPED, state, Acquire, Relaxed).is_ok()
    }
}

/// Proof that some threads are stopped. They go on when it is dropped.
///
/// ```
/// use stillpoint_runtime::{StoppedWorld, Thread};
///
/// let threads = [&Thread::new(), &Thread::new()];
/// // SAFETY: nobody else stops these threads.
/// let mut world = unsafe { StoppedWorld::stop(&threads, &()) };
/// assert!(world.stacks().all(|stack| stack.frames().count() == 0));
/// ```
#[derive(Debug)]
pub struct StoppedWorld<'w> {
    threads: &'w [&'w Thread],
}

impl<'w> StoppedWorld<'w> {
    /// Waits until each of `threads` is at a poll, in a transition, or in no call.
    ///
    /// # Safety
    /// The threads are distinct, the caller is running none of them, and no other `StoppedWorld`
    /// has one of them until this is dropped. What is stored in a root is a current reference.
    pub unsafe fn stop(threads: &'w [&'w Thread], host: &dyn Host) -> Self {
        threads.iter().for_each(|thread| thread.request(STOP));
        for thread in threads {
            while !thread.leave_stopped(HELD) {
                host.wait();
            }
        }
        StoppedWorld { threads }
    }

    /// The stack of each thread.
    pub fn stacks(&mut self) -> impl Iterator<Item = Stack<'_>> {
        // SAFETY: a held thread is at a safepoint or in no call, and stays so while `self` lives.
        self.threads.iter().map(|thread| unsafe { thread.stack() })
    }
}

impl Drop for StoppedWorld<'_> {
    fn drop(&mut self) {
        for thread in self.threads {
            thread.state.store(STOPPED, Release);
            thread.withdraw(STOP);
        }
    }
}
