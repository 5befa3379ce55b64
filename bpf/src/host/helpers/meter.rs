//! The fuel of a run, which the host hands to its engine a slice at a time.

use super::Poll;
use crate::model::{Allowance, FaultKind, Trap};

pub(crate) struct Meter<'a, C> {
    /// What each run starts with.
    pub per_run: Option<u64>,
    /// Its interval is the most that the engine gets at once.
    poll: Option<Poll<'a, C>>,
    /// What this run has yet to be given.
    left: Option<u64>,
}

impl<'a, C> Meter<'a, C> {
    pub fn new(poll: Option<Poll<'a, C>>, per_run: Option<u64>) -> Self {
        Meter { per_run, poll, left: None }
    }

    pub fn credit(&self) -> u64 {
        self.left.unwrap_or(u64::MAX)
    }

    /// See [`HostCalls::refuel`](crate::model::HostCalls::refuel). A run ends when it has spent more than
    /// it had, so where that is does not depend on the slices.
    #[inline]
    pub fn refuel(
        &mut self,
        overdraft: u64,
        allowance: &Allowance,
        context: &mut C,
    ) -> Result<i64, Trap> {
        let left = if overdraft == 0 {
            allowance.reset(self.per_run.unwrap_or(u64::MAX));
            self.per_run
        } else {
            self.left.map(|left| left.saturating_add(allowance.take_refund()))
        };
        let left =
            left.map(|it| it.checked_sub(overdraft).ok_or(FaultKind::Timeout)).transpose()?;
        let poll = self.poll.as_ref();
        let slice = poll.map_or(u64::MAX, |poll| poll.interval).clamp(1, i64::MAX as u64);
        let given = left.map_or(slice, |left| left.min(slice));
        self.left = left.map(|left| left - given);
        poll.filter(|_| overdraft != 0).map_or(Ok(()), |poll| (poll.callback)(context))?;
        Ok(given as i64)
    }
}
