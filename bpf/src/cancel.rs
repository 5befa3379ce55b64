//! Stopping a run from another thread or from an interrupt handler.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::{fmt, hint, ptr};

use crate::shared::Shared;

type Listener<'l> = &'l (dyn Fn() + Sync);

/// A request to stop. Raising it never waits, so an interrupt handler can.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    /// Null, or the address of a `Listener`.
    listener: AtomicPtr<()>,
    /// How many raisers may be using the listener.
    raisers: AtomicUsize,
}

impl Signal {
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    pub fn clear(&self) {
        self.raised.store(false, SeqCst);
    }

    fn raise(&self) {
        self.raised.store(true, SeqCst);
        self.raisers.fetch_add(1, SeqCst);
        // SAFETY: `forwarding` keeps its listener alive until no raiser can have seen it.
        if let Some(listener) = unsafe { self.listener.load(SeqCst).cast::<Listener>().as_ref() } {
            listener();
        }
        self.raisers.fetch_sub(1, SeqCst);
    }

    /// Runs `body`, and calls `listener` if the signal is raised before or during it.
    pub fn forwarding<T>(&self, listener: Listener, body: impl FnOnce() -> T) -> T {
        struct Detach<'s>(&'s Signal);

        impl Drop for Detach<'_> {
            fn drop(&mut self) {
                self.0.listener.store(ptr::null_mut(), SeqCst);
                while self.0.raisers.load(SeqCst) != 0 {
                    hint::spin_loop();
                }
            }
        }

        let _detach = Detach(self);
        self.listener.store(ptr::from_ref(&listener).cast_mut().cast(), SeqCst);
        if self.raised.load(SeqCst) {
            listener();
        }
        body()
    }
}

/// Stops the runs of one [`Instance`](crate::Instance). It may outlive the instance.
#[derive(Clone)]
pub struct Canceller<'a>(pub(crate) Shared<'a, Signal>);

impl Canceller<'_> {
    /// Stops the current run at its next poll with [`FaultKind::Timeout`](crate::FaultKind). The
    /// request stands until it has stopped a run, or until [`clear`](Self::clear).
    ///
    /// It takes no lock and allocates nothing, so an interrupt handler may call it.
    pub fn cancel(&self) {
        self.0.raise();
    }

    /// Withdraws a request that came too late for the last run, so that it spares the next.
    pub fn clear(&self) {
        self.0.clear();
    }
}

impl fmt::Debug for Canceller<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").field("requested", &self.0.is_raised()).finish()
    }
}
