//! The fuel of a run that its engine does not hold.
//!
//! The engine counts down one slice of the fuel. The rest is the *reserve*, from which the host hands it the next.
//!
//! The *allowance* is for collections that the run's allocations have not paid for. It is as much as the run has for
//! itself, and apart from that. Otherwise a program that needs most of its fuel would run out in every call once its heap
//! is nearly full, and never come to let go of anything. The engine takes such work from its slice all the same, and
//! the reserve is refunded. So the work brings on the host's callback as instructions do.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Only the thread of the run uses it. `u64::MAX` stands for no limit.
pub(crate) struct Tank {
    reserve: AtomicU64,
    allowance: AtomicU64,
}

impl Tank {
    pub const fn unlimited() -> Self {
        Tank { reserve: AtomicU64::new(u64::MAX), allowance: AtomicU64::new(u64::MAX) }
    }

    #[inline]
    pub fn reserve(&self) -> u64 {
        self.reserve.load(Relaxed)
    }

    #[inline]
    pub fn set_reserve(&self, fuel: u64) {
        self.reserve.store(fuel, Relaxed);
    }

    /// Whether a run that has so much of its `slice` left can pay `cost` more.
    #[inline]
    pub fn covers(&self, slice: i64, cost: u64) -> bool {
        slice.saturating_sub_unsigned(cost).min(0).unsigned_abs() <= self.reserve()
    }

    #[inline]
    pub fn set_allowance(&self, fuel: u64) {
        self.allowance.store(fuel, Relaxed);
    }

    pub fn has_allowance(&self) -> bool {
        self.allowance.load(Relaxed) != 0
    }

    /// Has the allowance, if any is left, pay for work of the collector's for which the engine has taken so much `fuel`.
    pub fn refund(&self, fuel: u64) {
        if self.has_allowance() {
            self.set_allowance(self.allowance.load(Relaxed).saturating_sub(fuel));
            self.set_reserve(self.reserve().saturating_add(fuel));
        }
    }
}
