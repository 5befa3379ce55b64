//! Stopping a run from another thread or from an interrupt handler.

use core::fmt;

use stillpoint_mem::Shared;

use crate::model::Signal;
use crate::run::engine::Interrupt;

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
pub struct Canceller<'a> {
    pub(super) signal: Shared<'a, Signal>,
    /// Compiled code looks at the signal only when it is told to.
    pub(super) interrupt: Option<Shared<'a, dyn Interrupt + 'a>>,
}

impl Canceller<'_> {
    /// Stops the current run at its next poll with [`FaultKind::Timeout`](crate::FaultKind). The
    /// request stands until it has stopped a run, or until [`clear`](Self::clear).
    ///
    /// It takes no lock and allocates nothing, so an interrupt handler may call it. Dropping the
    /// instance waits for a call of this that is in progress.
    pub fn cancel(&self) {
        self.signal.raise();
        self.interrupt.iter().for_each(|engine| engine.interrupt());
    }

    /// Withdraws a request that came too late for the last run, so that it spares the next.
    pub fn clear(&self) {
        self.signal.clear();
    }
}

impl fmt::Debug for Canceller<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").field("requested", &self.signal.is_raised()).finish()
    }
}
