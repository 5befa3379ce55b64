//! The request to stop a run, and long work that looks for one as it goes.

use core::cmp::Ordering;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{BYTES_PER_FUEL, FaultKind, Tank, Trap};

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
    /// The other thing that stops a run, which an instance's host and its engine share as well.
    pub tank: Tank,
}

impl Signal {
    pub const fn new() -> Self {
        Signal { raised: AtomicBool::new(false), tank: Tank::unlimited() }
    }

    /// The signal for what the host does between runs, which a standing request must not stop.
    pub fn never() -> &'static Signal {
        static NEVER: Signal = Signal::new();
        &NEVER
    }

    /// The signal for work on so many `bytes` by a run that has this much of its `slice` of fuel left. If the run
    /// cannot pay, it is one that is raised, so that the work ends after its checks and before its first step.
    #[inline]
    pub fn for_work(&self, slice: i64, bytes: u64) -> &Signal {
        static RAISED: Signal = Signal { raised: AtomicBool::new(true), tank: Tank::unlimited() };
        if self.tank.covers(slice, bytes / BYTES_PER_FUEL) { self } else { &RAISED }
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
