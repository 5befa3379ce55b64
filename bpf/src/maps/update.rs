//! A request to set a value, and how it can fail.

use core::ptr::NonNull;

use stillpoint_mem::OutOfMemory;

use super::quota::Vec;
use super::{MapError, UpdateMode};
use crate::model::{Cancelled, STEP, Signal};

/// `BPF_F_LOCK`, which goes with any [`UpdateMode`].
const LOCK: u64 = 4;

pub struct Update<'u> {
    /// It is no slice, because it may be a value of the very map that is about to change.
    value: NonNull<[u8]>,
    pub mode: UpdateMode,
    /// Whether it is made under the value's spin lock, and so in place.
    pub is_locked: bool,
    /// Whose value it sets in a per-CPU map. `None` is every CPU's.
    pub cpu: Option<u32>,
    pub signal: &'u Signal,
}

impl<'u> Update<'u> {
    /// The host's update, which nothing cancels.
    pub fn by_host(value: &'u [u8]) -> Self {
        let (value, mode) = (value.into(), UpdateMode::Any);
        Update { value, mode, is_locked: false, cpu: None, signal: Signal::never() }
    }

    /// A program's update, with Linux's `flags`.
    ///
    /// # Safety
    /// The value is initialised, and can be read for as long as the result is used.
    pub unsafe fn by_program(
        value: NonNull<[u8]>,
        flags: u64,
        cpu: u32,
        signal: &'u Signal,
    ) -> Result<Self, MapError> {
        let mode = UpdateMode::from_flags(flags & !LOCK)?;
        Ok(Update { value, mode, is_locked: flags & LOCK != 0, cpu: Some(cpu), signal })
    }

    /// Refuses a locked update of a value that has no lock.
    pub fn check_lock(&self, lock: Option<u32>) -> Result<(), MapError> {
        if self.is_locked && lock.is_none() { Err(MapError::Invalid) } else { Ok(()) }
    }

    /// Copies the new value.
    ///
    /// # Safety
    /// `to` can be written, and either is the new value itself or does not overlap it.
    pub unsafe fn copy_to(&self, to: NonNull<[u8]>) -> Result<(), Cancelled> {
        assert_eq!(to.len(), self.value.len());
        let (from, start) = (self.value.cast::<u8>(), to.cast::<u8>());
        if from == start {
            return Ok(());
        }
        self.signal.in_steps(0..to.len(), |step| {
            // SAFETY: the step is inside both, of which the one can be read and the other written.
            unsafe { from.add(step.start).copy_to(start.add(step.start), step.len()) }
        })
    }

    /// Copies the new value into an empty vector.
    pub fn copy_into(&self, bytes: &mut Vec<'_, u8>) -> Result<(), Failure> {
        // SAFETY: the value can be read, and nothing writes it meanwhile.
        let value = unsafe { self.value.as_ref() };
        bytes.reserve_exact(value.len())?;
        value.chunks(STEP).try_for_each(|step| {
            self.signal.check()?;
            Ok(bytes.extend_from_slice(step)?)
        })
    }
}

/// Why an update was not made, or not finished.
#[derive(Debug)]
pub enum Failure {
    Refused(MapError),
    Cancelled,
}

impl From<MapError> for Failure {
    fn from(error: MapError) -> Self {
        Failure::Refused(error)
    }
}

impl From<OutOfMemory> for Failure {
    fn from(_: OutOfMemory) -> Self {
        MapError::OutOfMemory.into()
    }
}

impl From<Cancelled> for Failure {
    fn from(_: Cancelled) -> Self {
        Failure::Cancelled
    }
}
