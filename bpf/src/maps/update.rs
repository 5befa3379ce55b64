//! A request to set a value.
//!
//! An update happens whole or not at all. The engines look for a cancel before they call a helper,
//! and the work after that is bounded by the size of the map's values.

use core::marker::PhantomData;
use core::ptr::NonNull;

use stillpoint_mem::Fallible;

use super::quota::Vec;
use super::{MapError, UpdateMode};

/// `BPF_F_LOCK`, which goes with any [`UpdateMode`].
const LOCK: u64 = 4;

pub struct Update<'u> {
    /// It is no slice, because it may be a value of the very map that is about to change.
    value: NonNull<[u8]>,
    readable_for: PhantomData<&'u [u8]>,
    pub mode: UpdateMode,
    /// Whether it is made under the value's spin lock, and so in place.
    pub is_locked: bool,
    /// Whose value it sets in a per-CPU map. `None` is every CPU's.
    pub cpu: Option<u32>,
}

impl<'u> Update<'u> {
    /// The host's update, of every CPU's value.
    pub fn by_host(value: &'u [u8]) -> Self {
        let (value, mode) = (value.into(), UpdateMode::Any);
        Update { value, readable_for: PhantomData, mode, is_locked: false, cpu: None }
    }

    /// A program's update, with Linux's `flags`.
    ///
    /// # Safety
    /// The value is initialised, and can be read for as long as the result is used.
    pub unsafe fn by_program(value: NonNull<[u8]>, flags: u64, cpu: u32) -> Result<Self, MapError> {
        let (mode, is_locked) = (UpdateMode::from_flags(flags & !LOCK)?, flags & LOCK != 0);
        Ok(Update { value, readable_for: PhantomData, mode, is_locked, cpu: Some(cpu) })
    }

    /// Refuses a locked update of a value that has no lock.
    pub fn check_lock(&self, lock: Option<u32>) -> Result<(), MapError> {
        if self.is_locked && lock.is_none() { Err(MapError::Invalid) } else { Ok(()) }
    }

    /// Copies the new value, which `to` may overlap.
    ///
    /// # Safety
    /// `to` can be written.
    pub unsafe fn copy_to(&self, to: NonNull<[u8]>) {
        assert_eq!(to.len(), self.value.len());
        // SAFETY: an update's value can be read, `to` can be written, and both have this length.
        unsafe { self.value.cast::<u8>().copy_to(to.cast(), to.len()) }
    }

    /// Copies the new value into an empty vector.
    pub fn copy_into(&self, bytes: &mut Vec<'_, u8>) -> Fallible {
        bytes.reserve_exact(self.value.len())?;
        // SAFETY: an update's value can be read, and nothing writes it meanwhile.
        bytes.extend_from_slice(unsafe { self.value.as_ref() })
    }
}
