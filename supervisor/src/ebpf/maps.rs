//! The maps of a pool: which of them its instances share, and how requests read and write them.
//!
//! They share all that the code uses, except for ring buffers and perf event arrays. Each instance has
//! its own of those, so that the records of one call need room only for themselves, and never wait for
//! another CPU's. A lone instance shares nothing, and so its LRU tables evict in their exact order. But
//! the values of several CPUs can be reached only in a shared map, so a per-CPU map that has those is one.

use alloc::vec::Vec;

use stillpoint_bpf::{self as bpf, MapBinder, MapDefinition, MapView, SharedMap, UpdateMode};

use super::{EbpfInstance, EbpfProgram};
use crate::environment::Environment;
use crate::protocol::{MapContents, MapShape, RequestError, refusal, zeros};

pub struct PoolMaps {
    cpus: usize,
    instances: usize,
    /// By the map's index.
    sharing: Vec<Sharing>,
}

enum Sharing {
    /// No code refers to it.
    Unused,
    Private,
    /// It is to be shared, once the first instance has made it.
    Wanted,
    Shared(SharedMap<'static>),
}

impl PoolMaps {
    pub fn new(cpus: usize, instances: usize) -> Self {
        PoolMaps { cpus, instances, sharing: Vec::new() }
    }

    /// Is shown each map of each new instance, in order.
    pub fn bind(&mut self, map: &mut MapBinder<'_, 'static>) -> Result<(), bpf::Error> {
        match self.sharing.get(map.index()) {
            Some(Sharing::Shared(shared)) => map.share(shared)?,
            Some(_) => {}
            None => {
                let shape = self.shape(map.definition());
                let is_common = self.instances > 1 && !shape.kind.has_records();
                self.sharing.push(match map.is_used() {
                    false => Sharing::Unused,
                    true if is_common || shape.copies > 1 => Sharing::Wanted,
                    true => Sharing::Private,
                });
            }
        }
        Ok(())
    }

    /// Takes the maps that are still wanted from an instance that has just been made.
    #[inline(never)]
    pub fn share_from<E: Environment>(
        &mut self,
        instance: &mut EbpfInstance<E>,
    ) -> Result<(), bpf::Error> {
        let program = instance.program().clone();
        for (sharing, (name, _)) in self.sharing.iter_mut().zip(program.maps()) {
            if let Sharing::Wanted = sharing {
                *sharing = Sharing::Shared(instance.share_map(name)?);
            }
        }
        Ok(())
    }

    /// Whether the code refers to the map with this index. It knows once the first instance has been made.
    pub fn is_used(&self, index: usize) -> bool {
        !matches!(self.sharing[index], Sharing::Unused)
    }

    /// Whether instances on different CPUs can reach the same value.
    pub fn has_common_values(&self) -> bool {
        self.sharing.iter().any(|it| matches!(it, Sharing::Shared(map) if map.copies() == 1))
    }

    fn shape(&self, definition: MapDefinition) -> MapShape {
        let MapDefinition { kind, key_size, value_size, max_entries, .. } = definition;
        let copies = if kind.is_per_cpu() { self.cpus as u32 } else { 1 };
        MapShape { kind, key_size, value_size, max_entries, copies }
    }

    /// The index and the shape of the map `name`.
    pub fn find<E: Environment>(
        &self,
        program: &EbpfProgram<E>,
        name: &str,
    ) -> Result<(usize, MapShape), RequestError> {
        let found = declared(program).enumerate().find(|(_, map)| map.0 == name);
        found.map(|(index, (_, definition))| (index, self.shape(definition))).ok_or_else(|| {
            let known: Vec<&str> = declared(program).map(|(name, _)| name).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            refusal!("there is no map `{name}`; it has {known}")
        })
    }

    pub fn contents<E: Environment>(
        &self,
        first: &mut EbpfInstance<E>,
    ) -> Result<Vec<MapContents>, RequestError> {
        let program = first.program().clone();
        let maps = declared(&program).zip(&self.sharing).map(|((name, definition), sharing)| {
            let shape = self.shape(definition);
            let mut contents = MapContents { name: name.into(), shape, bytes: Vec::new() };
            let mut room = Ok(());
            let mut add = |key: &[u8], values: &[u8]| {
                if room.is_ok() && !(shape.is_array() && values.iter().all(|&byte| byte == 0)) {
                    room = contents.bytes.try_reserve(key.len() + values.len());
                    contents.bytes.extend(key.iter().chain(values).filter(|_| room.is_ok()));
                }
            };
            match sharing {
                _ if shape.copies == 1 => view(first, name).for_each(add),
                Sharing::Shared(map) => for_each_with_all_cpus(map, &mut add)?,
                // No code uses it, and no request has written it.
                _ => {}
            }
            room?;
            Ok(contents)
        });
        maps.collect()
    }

    pub fn update<E: Environment>(
        &mut self,
        first: &mut EbpfInstance<E>,
        name: &str,
        key: &[u8],
        values: &[&[u8]],
    ) -> Result<(), RequestError> {
        let (index, shape) = self.find(first.program(), name)?;
        check_values(first.program(), name, shape, values)?;
        if shape.copies > 1 && !matches!(self.sharing[index], Sharing::Shared(_)) {
            self.sharing[index] = Sharing::Shared(first.share_map(name)?);
        }
        let result = match (values, &self.sharing[index]) {
            ([], _) => view(first, name).remove(key),
            ([_, _, ..], Sharing::Shared(map)) => (0..)
                .zip(values)
                .try_for_each(|(cpu, value)| map.update(key, value, UpdateMode::Any, Some(cpu))),
            ([value, ..], _) => view(first, name).set(key, value),
        };
        result.map_err(|error| refusal!("map `{name}`: {error}"))
    }
}

/// Sections of shared globals are maps only to `stillpoint-bpf`. No request may list or change them as
/// such, and no successor inherit them: its variables may lie elsewhere.
fn declared<E: Environment>(
    program: &EbpfProgram<E>,
) -> impl Iterator<Item = (&str, MapDefinition)> {
    program.maps().take(program.maps().count() - program.shared_sections())
}

fn view<'i, E: Environment>(instance: &'i mut EbpfInstance<E>, name: &str) -> MapView<'i> {
    instance.map(name).expect("the map is the program's")
}

/// Calls `visit` with each key, and with the values of all CPUs one after the other.
fn for_each_with_all_cpus(
    map: &SharedMap<'_>,
    mut visit: impl FnMut(&[u8], &[u8]),
) -> Result<(), RequestError> {
    let size = map.definition().value_size as usize;
    let mut values = zeros(size * map.copies() as usize)?;
    map.for_each_key(|key| {
        // A key that another CPU removes meanwhile is left out.
        if (0..).zip(values.chunks_mut(size)).all(|(cpu, value)| map.get(key, cpu, value).is_ok()) {
            visit(key, &values);
        }
    });
    Ok(())
}

/// Refuses what the map would take although it is wrong, or would take only in part.
fn check_values<E: Environment>(
    program: &EbpfProgram<E>,
    name: &str,
    MapShape { kind, value_size, copies, .. }: MapShape,
    values: &[&[u8]],
) -> Result<(), RequestError> {
    match values {
        [] => Ok(()),
        &[value] => match value.try_into() {
            Ok(id) if kind.has_members() && !program.can_hold(name, id) => {
                Err(refusal!("map `{name}`: this is no entry or map that it can hold"))
            }
            _ => Ok(()),
        },
        _ if copies == 1 => Err(refusal!("map `{name}` has only one value for each key")),
        _ if values.len() != copies as usize => {
            Err(refusal!("map `{name}` takes one value for all CPUs, or {copies} for one each"))
        }
        _ if values.iter().any(|value| value.len() != value_size as usize) => {
            Err(refusal!("map `{name}`: each CPU's value has {value_size} bytes"))
        }
        _ => Ok(()),
    }
}
