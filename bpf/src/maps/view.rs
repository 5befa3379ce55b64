//! The host's view of one of an instance's maps.

use core::fmt;

use super::MapError;
use crate::model::MapDefinition;

/// What a [`MapView`] does, with keys and values of the right sizes.
pub(super) trait HostAccess: Send {
    fn get(&mut self, key: &[u8]) -> Option<&[u8]>;
    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), MapError>;
    fn remove(&mut self, key: &[u8]) -> Result<(), MapError>;
    fn for_each(&mut self, visit: &mut dyn FnMut(&[u8], &[u8]));
    /// The ring of a map that has records, once it is made.
    #[cfg(feature = "linux")]
    fn ring(&self) -> Result<Option<&super::linux::Ring<'_>>, MapError>;
    /// Says that the view is gone.
    fn close(&mut self);
}

/// One map of an instance, between its calls. Keys and values are bytes in memory order.
pub struct MapView<'m> {
    pub(super) definition: MapDefinition,
    pub(super) map: &'m mut dyn HostAccess,
}

impl MapView<'_> {
    /// What the program declared.
    pub fn definition(&self) -> MapDefinition {
        self.definition
    }

    /// The value of `key`, for the instance's current CPU. As in Linux, this is no use of an LRU entry.
    pub fn get(&mut self, key: &[u8]) -> Option<&[u8]> {
        MapError::check_sizes(&self.definition, key, None).ok()?;
        self.map.get(key)
    }

    /// Sets the value of `key`, for every CPU.
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        MapError::check_sizes(&self.definition, key, Some(value))?;
        self.map.set(key, value)
    }

    /// Removes the entry of `key`.
    pub fn remove(&mut self, key: &[u8]) -> Result<(), MapError> {
        MapError::check_sizes(&self.definition, key, None)?;
        self.map.remove(key)
    }

    /// Calls `visit` with each key and its value for the instance's current CPU. An LRU table that is
    /// not shared starts with its least recently used entry.
    pub fn for_each(&mut self, mut visit: impl FnMut(&[u8], &[u8])) {
        self.map.for_each(&mut visit);
    }
}

impl Drop for MapView<'_> {
    fn drop(&mut self) {
        self.map.close();
    }
}

impl fmt::Debug for MapView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.definition.fmt(f)
    }
}
