//! The fuel of a run, which the host hands to its engine a slice at a time.

use crate::model::{FaultKind, Trap};

pub(super) struct Meter {
    /// What each run starts with.
    pub per_run: Option<u64>,
    /// The most that the engine gets at once.
    slice: u64,
    /// What this run has yet to be given.
    left: Option<u64>,
}

impl Meter {
    pub fn new(per_run: Option<u64>, slice: Option<u64>) -> Self {
        Meter { per_run, slice: slice.unwrap_or(u64::MAX).clamp(1, i64::MAX as u64), left: None }
    }

    pub fn credit(&self) -> u64 {
        self.left.unwrap_or(u64::MAX)
    }

    /// See [`HostCalls::refuel`](crate::model::HostCalls::refuel). A run ends when it has spent more than
    /// it had, so where that is does not depend on the slices.
    pub fn refuel(&mut self, overdraft: u64) -> Result<i64, Trap> {
        let left = if overdraft == 0 { self.per_run } else { self.left };
        let left =
            left.map(|it| it.checked_sub(overdraft).ok_or(FaultKind::Timeout)).transpose()?;
        let given = left.map_or(self.slice, |left| left.min(self.slice));
        self.left = left.map(|left| left - given);
        Ok(given as i64)
    }
}
