//! A program's walk over an array or a hash table, one place at a time.

use crate::maps::shared::Table;
use crate::maps::{KeyBuffer, MapSlot};

#[allow(clippy::large_enum_variant, reason = "it is returned once, and never kept")]
pub enum Place {
    Key(KeyBuffer),
    Empty,
    /// There is no such place, nor any after it.
    End,
}

impl MapSlot<'_> {
    /// What is at `place`, unless this map cannot be walked. A key stays in its place until it is removed.
    pub fn place(&self, place: u32) -> Option<Place> {
        let (kind, len) = (self.definition.kind, self.definition.max_entries);
        Some(match self.built_in().map(|map| map.table()) {
            _ if kind.is_array() && place >= len => Place::End,
            _ if kind.is_array() => Place::Key(place.to_le_bytes().into_iter().collect()),
            Some(Table::Hash(hash)) if kind.is_hash() && place >= hash.places() => Place::End,
            Some(Table::Hash(hash)) if kind.is_hash() => {
                hash.key_at(place).map_or(Place::Empty, Place::Key)
            }
            _ => return None,
        })
    }
}
