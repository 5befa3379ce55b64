//! The fuel of a run, which the host hands to its engine a slice at a time.

use super::Poll;
use crate::model::{FaultKind, Tank, Trap};

pub(crate) struct Meter<'a, C> {
    /// What each run starts with.
    pub per_run: Option<u64>,
    /// Its interval is the most that the engine gets at once.
    poll: Option<Poll<'a, C>>,
}

impl<'a, C> Meter<'a, C> {
    pub fn new(poll: Option<Poll<'a, C>>, per_run: Option<u64>) -> Self {
        Meter { per_run, poll }
    }

    /// See [`HostCalls::refuel`](crate::model::HostCalls::refuel). A run ends when it has spent more than
    /// it had, so where that is does not depend on the slices.
    #[inline]
    pub fn refuel(&self, overdraft: u64, tank: &Tank, context: &mut C) -> Result<i64, Trap> {
        if overdraft == 0 {
            tank.set_allowance(self.per_run.unwrap_or(u64::MAX));
        }
        let left = self.per_run.map(|all| if overdraft == 0 { all } else { tank.reserve() });
        let left =
            left.map(|it| it.checked_sub(overdraft).ok_or(FaultKind::Timeout)).transpose()?;
        let poll = self.poll.as_ref();
        let slice = poll.map_or(u64::MAX, |poll| poll.interval).clamp(1, i64::MAX as u64);
        let given = left.map_or(slice, |left| left.min(slice));
        tank.set_reserve(left.map_or(u64::MAX, |left| left - given));
        poll.filter(|_| overdraft != 0).map_or(Ok(()), |poll| (poll.callback)(context))?;
        Ok(given as i64)
    }
}
