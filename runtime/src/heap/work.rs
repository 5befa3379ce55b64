//! The unit in which pauses are bounded: about what it takes to copy or to mark a byte of objects.
//!
//! Work is counted, and not timed. So the collector needs no clock, and does the same in every run.

/// A recorded slot, which is likely a cache miss.
pub(super) const SLOT: usize = 128;
/// A hole that objects are copied to, likewise.
pub(super) const HOLE: usize = 128;
/// Up to 64 words of a large object or a root range.
pub(super) const STRIDE: usize = 512;
/// A look at the head of a chunk or of a large object.
pub(super) const VISIT: usize = 256;
/// A look at a handle.
pub(super) const HANDLE: usize = 32;
/// Sweeping a chunk, and each gap that this finds.
pub(super) const SWEEP: usize = 1024;
pub(super) const GAP: usize = 32;

/// Giving `bytes` back to the allocator, which may have to unmap them.
pub(super) fn of_freeing(bytes: usize) -> usize {
    VISIT + bytes / 16
}

/// What a slice may still do. Work is charged when it is done, so a slice overdraws by its last step.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    spent: usize,
    allowed: usize,
}

impl Budget {
    pub const UNLIMITED: Budget = Budget::new(usize::MAX);

    pub const fn new(allowed: usize) -> Budget {
        Budget { spent: 0, allowed }
    }

    #[inline]
    pub fn spend(&mut self, work: usize) {
        self.spent += work;
    }

    #[inline]
    pub fn is_spent(self) -> bool {
        self.spent >= self.allowed
    }

    pub fn spent(self) -> usize {
        self.spent
    }
}
