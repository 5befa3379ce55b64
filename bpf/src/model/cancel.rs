//! The request to stop a run, and long work that looks for one as it goes.

use core::cmp::Ordering;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Allowance, FaultKind, Trap};

/// The most bytes that an operation of the program's choosing works on between two looks for a
/// cancel. It is a multiple of a word.
pub(crate) const STEP: usize = 16 << 10;

/// Cuts `bytes` at the multiples of [`STEP`]. If they are offsets in an object, no word is split.
#[inline]
fn steps(bytes: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let Range { start, end } = bytes;
    (start / STEP..end.div_ceil(STEP)).map(move |i| start.max(i * STEP)..end.min((i + 1) * STEP))
}

/// A request to stop. Neither raising it nor a run ever waits for the other, so either may be in an
/// interrupt handler.
pub(crate) struct Signal {
    raised: AtomicBool,
    /// What stops the collector's work alone. An instance's host and its engine share it as they do the request.
    pub allowance: Allowance,
}

impl Signal {
    pub const fn new() -> Self {
        Signal { raised: AtomicBool::new(false), allowance: Allowance::unlimited() }
    }

    /// The signal for what the host does between runs, which a standing request must not stop.
    pub fn never() -> &'static Signal {
        static NEVER: Signal = Signal::new();
        &NEVER
    }

    #[inline]
    pub fn check(&self) -> Result<(), Trap> {
        if self.is_raised() { Err(FaultKind::Timeout.into()) } else { Ok(()) }
    }

    /// Does `work` on the [`steps`] of `bytes` in order, until the signal is raised.
    #[inline]
    pub fn in_steps(
        &self,
        bytes: Range<usize>,
        work: impl FnMut(Range<usize>),
    ) -> Result<(), Trap> {
        self.in_directed_steps(bytes, false, work)
    }

    /// The same from the last step to the first if `backwards`, as an overlapping copy may need.
    #[inline]
    pub fn in_directed_steps(
        &self,
        bytes: Range<usize>,
        backwards: bool,
        mut work: impl FnMut(Range<usize>),
    ) -> Result<(), Trap> {
        let mut steps = steps(bytes);
        while let Some(step) = if backwards { steps.next_back() } else { steps.next() } {
            self.check()?;
            work(step);
        }
        Ok(())
    }

    /// `memcmp` of two slices of one length.
    pub fn compare(&self, left: &[u8], right: &[u8]) -> Result<Ordering, Trap> {
        for (left, right) in left.chunks(STEP).zip(right.chunks(STEP)) {
            self.check()?;
            if let order @ (Ordering::Less | Ordering::Greater) = left.cmp(right) {
                return Ok(order);
            }
        }
        Ok(Ordering::Equal)
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    pub fn clear(&self) {
        self.raised.store(false, SeqCst);
    }

    pub fn raise(&self) {
        self.raised.store(true, SeqCst);
    }
}
