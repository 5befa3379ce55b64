//! The fuel that a run has for collections which its allocations have not paid for.
//!
//! It is as much as the run has for itself, and apart from that. Otherwise a program that needs most of its
//! fuel would run out in every call once its heap is nearly full, and never come to let go of anything.
//!
//! The engine takes such work from its own fuel all the same, and gets it back when it asks for more. So the
//! work brings on the host's callback as instructions do.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Only the thread of the run uses it.
pub(crate) struct Allowance {
    left: AtomicU64,
    refund: AtomicU64,
}

impl Allowance {
    pub const fn unlimited() -> Self {
        Allowance { left: AtomicU64::new(u64::MAX), refund: AtomicU64::new(0) }
    }

    /// Starts a run that has so much fuel.
    #[inline]
    pub fn reset(&self, fuel: u64) {
        self.left.store(fuel, Relaxed);
        self.refund.store(0, Relaxed);
    }

    pub fn is_spent(&self) -> bool {
        self.left.load(Relaxed) == 0
    }

    /// Counts work for which the engine has taken so much `fuel`.
    pub fn spend(&self, fuel: u64) {
        self.left.store(self.left.load(Relaxed).saturating_sub(fuel), Relaxed);
        self.refund.store(self.refund().saturating_add(fuel), Relaxed);
    }

    /// The fuel that the engine has yet to get back.
    #[inline]
    pub fn refund(&self) -> u64 {
        self.refund.load(Relaxed)
    }

    #[inline]
    pub fn take_refund(&self) -> u64 {
        let refund = self.refund();
        self.refund.store(0, Relaxed);
        refund
    }
}
