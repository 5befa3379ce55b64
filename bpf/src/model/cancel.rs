//! Stopping a run from another thread or from an interrupt handler.

#![allow(unsafe_code)]

use core::cmp::Ordering;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::{fmt, hint, ptr};

use stillpoint_mem::Shared;
use stillpoint_runtime::Thread;

use super::{FaultKind, Trap};

/// The most bytes that an operation of the program's choosing works on between two looks for a
/// cancel. It is a multiple of a word.
pub(crate) const STEP: usize = 16 << 10;

/// Work was left unfinished, because the run is to stop.
#[derive(Debug)]
pub(crate) struct Cancelled;

impl From<Cancelled> for Trap {
    fn from(_: Cancelled) -> Trap {
        FaultKind::Timeout.into()
    }
}

/// Cuts `bytes` at the multiples of [`STEP`]. If they are offsets in an object, no word is split.
#[inline]
fn steps(bytes: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let Range { start, end } = bytes;
    (start / STEP..end.div_ceil(STEP)).map(move |i| start.max(i * STEP)..end.min((i + 1) * STEP))
}

/// A request to stop. Neither raising it nor a run ever waits for the other, so either may be in an
/// interrupt handler.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    /// Null, or the thread whose next poll is to look at `raised`.
    thread: AtomicPtr<Thread>,
    /// How many raisers may be using the thread.
    raisers: AtomicUsize,
}

impl Signal {
    /// The signal for what the host does between runs, which a standing request must not stop.
    pub fn never() -> &'static Signal {
        static NEVER: Signal = Signal {
            raised: AtomicBool::new(false),
            thread: AtomicPtr::new(ptr::null_mut()),
            raisers: AtomicUsize::new(0),
        };
        &NEVER
    }

    #[inline]
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_raised() { Err(Cancelled) } else { Ok(()) }
    }

    /// Does `work` on the [`steps`] of `bytes` in order, until the signal is raised.
    #[inline]
    pub fn in_steps(
        &self,
        bytes: Range<usize>,
        work: impl FnMut(Range<usize>),
    ) -> Result<(), Cancelled> {
        self.in_directed_steps(bytes, false, work)
    }

    /// The same from the last step to the first if `backwards`, as an overlapping copy may need.
    #[inline]
    pub fn in_directed_steps(
        &self,
        bytes: Range<usize>,
        backwards: bool,
        mut work: impl FnMut(Range<usize>),
    ) -> Result<(), Cancelled> {
        let mut steps = steps(bytes);
        while let Some(step) = if backwards { steps.next_back() } else { steps.next() } {
            self.check()?;
            work(step);
        }
        Ok(())
    }

    /// `memcmp` of two slices of one length.
    pub fn compare(&self, left: &[u8], right: &[u8]) -> Result<Ordering, Cancelled> {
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

    fn raise(&self) {
        self.raised.store(true, SeqCst);
        self.raisers.fetch_add(1, SeqCst);
        // SAFETY: `detach` waits until no raiser can have seen the thread.
        if let Some(thread) = unsafe { self.thread.load(SeqCst).as_ref() } {
            thread.interrupt();
        }
        self.raisers.fetch_sub(1, SeqCst);
    }

    /// Has every later request interrupt `thread`.
    ///
    /// # Safety
    /// The thread stays where it is until [`detach`](Self::detach) has returned.
    pub unsafe fn attach(&self, thread: &Thread) {
        self.thread.store(ptr::from_ref(thread).cast_mut(), SeqCst);
    }

    pub fn detach(&self) {
        self.thread.store(ptr::null_mut(), SeqCst);
        while self.raisers.load(SeqCst) != 0 {
            hint::spin_loop();
        }
    }
}

/// Stops the runs of one [`Instance`](crate::Instance). It may outlive the instance.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let endless = Image::from_assembly("again: ja again", &System)?;
/// let program = Program::new(&endless, &Helpers::new(&System))?;
/// let mut instance = Instance::new(&program, (), &Limits::new())?;
/// let canceller = instance.canceller();
/// std::thread::spawn(move || canceller.cancel());
/// assert_eq!(instance.run(&mut []).unwrap_err().kind(), FaultKind::Timeout);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Canceller<'a>(pub(crate) Shared<'a, Signal>);

impl Canceller<'_> {
    /// Stops the current run at its next poll with [`FaultKind::Timeout`](crate::FaultKind). The
    /// request stands until it has stopped a run, or until [`clear`](Self::clear).
    ///
    /// It takes no lock and allocates nothing, so an interrupt handler may call it. Dropping the
    /// instance waits for a call of this that is in progress.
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
