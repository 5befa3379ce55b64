//! How hosts and running calls reach Linux's maps, and what a call holds of them.

mod held;
mod members;
mod places;

pub use self::held::{HeldLock, Lender, Reservations};
pub use self::members::add_initial_members;
pub use self::places::Place;
use super::linux::{IdArray, LinuxTable, Queue, Ring};
use super::shared::Table;
use super::{MapError, MapView, SharedMap};
use crate::model::Storage;

impl<'a> SharedMap<'a> {
    pub(super) fn has_targets(&self) -> bool {
        self.definition().kind.storage() == Some(Storage::Targets)
    }

    #[inline(always)]
    pub(crate) fn ids(&self) -> Option<&IdArray<'a>> {
        if let Table::Linux(LinuxTable::Ids(it)) = self.table() { Some(it) } else { None }
    }

    pub(crate) fn queue(&self) -> Result<&Queue<'a>, MapError> {
        if let Table::Linux(LinuxTable::Queue(it)) = self.table() {
            Ok(it)
        } else {
            Err(MapError::Invalid)
        }
    }

    #[inline]
    pub(crate) fn ring(&self) -> Result<&Ring<'a>, MapError> {
        if let Table::Linux(LinuxTable::Ring(it)) = self.table() {
            Ok(it)
        } else {
            Err(MapError::Invalid)
        }
    }

    /// Takes the next value out of a queue or a stack. [`set`](Self::set) with an empty key pushes one.
    pub fn pop(&self, value: &mut [u8]) -> Result<(), MapError> {
        MapError::check_sizes(&self.definition(), &[], Some(value))?;
        self.queue()?.pop(&mut |it| it.copy_to(value))
    }

    /// Takes the oldest record out of a ring buffer or a perf event array, and shows it to `visit`.
    ///
    /// It is `NotFound` if there is none, or if a program has yet to submit the oldest. It is `Busy` while
    /// another is taking one.
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// let events = SharedMap::new(MapDefinition::new(MapType::RINGBUF, 0, 0, 4096), &Limits::new(), &System)?;
    /// while events.take_record(|record| println!("{record:02x?}")).is_ok() {}
    /// # Ok::<(), Error>(())
    /// ```
    pub fn take_record(&self, mut visit: impl FnMut(&[u8])) -> Result<(), MapError> {
        self.ring()?.take(&mut visit)
    }

    /// How many records programs have found no room for.
    pub fn lost_records(&self) -> u64 {
        self.ring().map_or(0, Ring::lost)
    }
}

impl MapView<'_> {
    /// As [`SharedMap::take_record`].
    pub fn take_record(&mut self, mut visit: impl FnMut(&[u8])) -> Result<(), MapError> {
        self.map.ring()?.ok_or(MapError::NotFound)?.take(&mut visit)
    }

    /// As [`SharedMap::lost_records`].
    pub fn lost_records(&self) -> u64 {
        self.map.ring().ok().flatten().map_or(0, Ring::lost)
    }
}
