//! Where a host supplies the maps of a new instance.

use core::fmt;

use crate::maps::{Map, MapSlot, SharedMap};
use crate::model::{Error, MapDefinition};

/// One map of an instance that is being made. If the host supplies none, the instance makes its own.
pub struct MapBinder<'b, 'a> {
    pub(super) name: &'b str,
    pub(super) slot: &'b mut MapSlot<'a>,
}

impl<'a> MapBinder<'_, 'a> {
    /// The program's name for it.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Its position among [`Program::maps`](crate::Program::maps).
    pub fn index(&self) -> usize {
        self.slot.index
    }

    /// What the program declares.
    pub fn definition(&self) -> MapDefinition {
        self.slot.definition
    }

    /// Whether the linked code refers to it. If not, it takes no memory until the host writes it.
    pub fn is_used(&self) -> bool {
        self.slot.is_used
    }

    /// Has the instance use `map`, which must have the declared type and sizes, and values for as many
    /// CPUs as the instance has.
    pub fn share(&mut self, map: &SharedMap<'a>) -> Result<(), Error> {
        self.slot.bind(map).map_err(|error| error.about(self.name))
    }

    /// Has it use a map of the host's own.
    pub fn plug(&mut self, map: impl Map + 'a) -> Result<(), Error> {
        Ok(self.slot.plug(map)?)
    }
}

impl fmt::Debug for MapBinder<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapBinder").field("name", &self.name).finish_non_exhaustive()
    }
}
