//! Linux's maps beyond arrays and hash tables, and what a running call holds of maps.

mod held;
mod members;
mod places;
mod prefixes;
mod queue;
mod ring;
pub mod targets;
#[cfg(test)]
mod tests;

use stillpoint_mem::Fallible;

pub use self::held::{HeldLock, Lender, Reservations};
pub use self::members::add_initial_members;
pub use self::places::Place;
use self::prefixes::{PrefixShape, Prefixes};
pub use self::queue::Queue;
use self::queue::QueueShape;
pub use self::ring::Ring;
use super::shared::Table;
use super::update::Update;
use super::values::ValueRef;
use super::{MapError, MapView, Quota, SharedMap};
use crate::model::{Limits, MapDefinition, Storage};

pub enum LinuxTable<'a> {
    Prefixes(Prefixes<'a>),
    Queue(Queue<'a>),
    Ring(Ring<'a>),
}

impl<'a> LinuxTable<'a> {
    /// What a table takes when it is made.
    pub(super) fn initial_bytes(map: &MapDefinition, limits: &Limits) -> usize {
        match map.kind.storage() {
            Some(Storage::Prefixes) => {
                PrefixShape::of(map, limits.cpus).initial_bytes(limits.is_reserved)
            }
            Some(Storage::Queue) => QueueShape::of(map, limits.cpus).bytes(),
            _ => Ring::bytes(map, limits),
        }
    }

    #[inline(never)]
    pub(super) fn new(map: &MapDefinition, limits: &Limits, quota: &Quota<'a>) -> Fallible<Self> {
        match map.kind.storage() {
            Some(Storage::Prefixes) => {
                let shape = PrefixShape::of(map, limits.cpus);
                Prefixes::new(shape, limits.is_reserved, quota).map(Self::Prefixes)
            }
            Some(Storage::Queue) => {
                Queue::new(QueueShape::of(map, limits.cpus), quota).map(Self::Queue)
            }
            _ => Ring::new(map, limits, quota).map(Self::Ring),
        }
    }

    // As in Linux's `bpf()`, a queue has the empty key. A lookup peeks, an update pushes, and a delete pops.

    pub(super) fn peek(&self, key: &[u8]) -> Option<ValueRef<'_>> {
        match self {
            Self::Prefixes(prefixes) => prefixes.lookup(key),
            Self::Queue(queue) => queue.next_value(),
            Self::Ring(_) => None,
        }
    }

    pub(super) fn read(&self, key: &[u8], to: &mut [u8]) -> Result<(), MapError> {
        match self {
            Self::Prefixes(prefixes) => prefixes.read(key, to),
            Self::Queue(queue) => queue.peek(&mut |value| value.copy_to(to)),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        update.check_lock(false)?;
        match self {
            Self::Prefixes(prefixes) => prefixes.update(key, update),
            Self::Queue(queue) => queue.push(update),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn delete(&self, key: &[u8]) -> Result<(), MapError> {
        match self {
            Self::Prefixes(prefixes) => prefixes.delete(key),
            Self::Queue(queue) => queue.pop(&mut |_| {}),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn for_each_key(&self, visit: &mut dyn FnMut(&[u8])) {
        if let Self::Prefixes(prefixes) = self {
            prefixes.keys().for_each(|key| visit(&key));
        }
    }
}

impl<'a> SharedMap<'a> {
    pub(super) fn has_targets(&self) -> bool {
        self.definition().kind.storage() == Some(Storage::Targets)
    }

    pub(crate) fn queue(&self) -> Result<&Queue<'a>, MapError> {
        if let Table::Linux(LinuxTable::Queue(it)) = self.table() {
            Ok(it)
        } else {
            Err(MapError::Invalid)
        }
    }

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
