//! Gives program arrays and maps of maps the entries that they start with.

use crate::maps::view::HostAccess;
use crate::maps::{MapError, MapSlot};
use crate::model::{Bytecode, Error, ErrorKind};

/// A map that the host has supplied keeps its own.
#[inline(never)]
pub fn add_initial_members(code: &Bytecode, slots: &mut [MapSlot]) -> Result<(), Error> {
    for members in code.members.initial.chunk_by(|a, b| a.map == b.map) {
        let slot = &mut slots[members[0].map as usize];
        if !slot.is_unmade() {
            continue;
        }
        let kind = match members.iter().try_for_each(|it| slot.set(&it.key, &it.id)) {
            Ok(()) => continue,
            Err(MapError::OutOfMemory) => ErrorKind::OutOfMemory,
            Err(_) => ErrorKind::Unsupported("this map's members do not fit: raise `max_entries`"),
        };
        return Err(kind.about(code.text(code.maps[slot.index].0)));
    }
    Ok(())
}
