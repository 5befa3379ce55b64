//! A request to set a value.
//!
//! An update happens whole or not at all. The engines look for a cancel before they call a helper,
//! and the work after that is bounded by the size of the map's values.

use super::values::ValueRef;
use super::{MapError, UpdateMode};

/// `BPF_F_LOCK`, which goes with any [`UpdateMode`].
const LOCK: u64 = 4;

pub struct Update<'u> {
    /// It is no slice, because it may be a value of the very map that is about to change.
    pub value: ValueRef<'u>,
    pub mode: UpdateMode,
    /// Whether it is made under the value's spin lock, and so in place.
    pub is_locked: bool,
    /// Whose value it sets in a per-CPU map. `None` is every CPU's.
    pub cpu: Option<u32>,
}

impl<'u> Update<'u> {
    /// The host's update, of every CPU's value.
    pub fn by_host(value: &'u [u8]) -> Self {
        Update { value: value.into(), mode: UpdateMode::Any, is_locked: false, cpu: None }
    }

    /// A program's update, with Linux's `flags`.
    pub fn by_program(value: &'u [u8], flags: u64, cpu: u32) -> Result<Self, MapError> {
        let (mode, is_locked) = (UpdateMode::from_flags(flags & !LOCK)?, flags & LOCK != 0);
        Ok(Update { value: value.into(), mode, is_locked, cpu: Some(cpu) })
    }

    /// Refuses a locked update of a value that has no lock.
    pub fn check_lock(&self, lock: Option<u32>) -> Result<(), MapError> {
        if self.is_locked && lock.is_none() { Err(MapError::Invalid) } else { Ok(()) }
    }
}
