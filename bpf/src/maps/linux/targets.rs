//! The rules of the maps that say where a packet goes, and of a `HASH_OF_MAPS`. They are hash tables, which only the host writes.
//!
//! All but a `DEVMAP_HASH` and a `HASH_OF_MAPS` are arrays with gaps to Linux, so their keys are below `max_entries`.

use crate::maps::hash::HashTable;
use crate::maps::update::{Spend, Update};
use crate::maps::{MapError, UpdateMode, array};
use crate::model::{MapDefinition, MapType};

fn is_hashed(map: &MapDefinition) -> bool {
    matches!(map.kind, MapType::DEVMAP_HASH | MapType::HASH_OF_MAPS)
}

pub fn update(
    map: &MapDefinition,
    table: &HashTable,
    key: &[u8],
    update: &Update,
) -> Result<(), MapError> {
    update.check_lock(false)?;
    let value = &mut [0; 8][..map.value_size as usize];
    update.value.copy_to(value);
    // The value starts with a device's index, or with the size of a CPU's queue.
    let is_nowhere = value.starts_with(&[0; 4]);
    if !is_hashed(map) {
        array::index_of(key, map.max_entries).ok_or(MapError::Full)?;
    }
    // The rest may name a program to run there. Nothing would run it.
    let program = value.get(4..).and_then(|it| it.first_chunk()).map(|it| i32::from_le_bytes(*it));
    let mode = match (map.kind, update.mode) {
        (MapType::DEVMAP | MapType::CPUMAP, UpdateMode::Create) => return Err(MapError::Exists),
        (MapType::DEVMAP | MapType::CPUMAP | MapType::DEVMAP_HASH, _) if program > Some(0) => {
            return Err(MapError::Invalid);
        }
        (MapType::DEVMAP | MapType::CPUMAP, _) if is_nowhere => {
            return delete(map, table, key, update.spend);
        }
        (MapType::DEVMAP_HASH, _) if is_nowhere => return Err(MapError::Invalid),
        (MapType::DEVMAP | MapType::CPUMAP | MapType::DEVMAP_HASH, UpdateMode::Replace) => {
            UpdateMode::Any
        }
        (_, mode) => mode,
    };
    table.update(key, &Update { mode, ..*update }, true)
}

pub fn delete(
    map: &MapDefinition,
    table: &HashTable,
    key: &[u8],
    spend: Spend,
) -> Result<(), MapError> {
    if is_hashed(map) {
        return table.delete(key, true, spend);
    }
    array::index_of(key, map.max_entries).ok_or(MapError::Invalid)?;
    match table.delete(key, true, spend) {
        Err(MapError::NotFound) => Ok(()),
        outcome => outcome,
    }
}
