//! Linux's maps: helpers 1 to 3 over the built-in kinds, or over maps that the host plugs in.
//!
//! To a program a map is a number and a value is a loan, so the engines know nothing of maps.

#![allow(unsafe_code)]

mod array;
mod definition;
mod hash;
mod interface;
mod values;

pub use definition::{MapDefinition, MapType};
pub use interface::{Map, MapError, MapView, UpdateMode};
use stillpoint_codegen::mem::{Fallible, Memory, Vec};

use crate::Limits;
use crate::code::{Helper, Parameter, Returns, Text};
use crate::engine::{Guest, Value};
use crate::fault::{FaultKind, Trap};
use crate::shared::Unique;

const FIRST_NUMBER: u64 = 0x4d41_0000;

/// What a program passes for the map at `index`.
pub(crate) fn number_of(index: u32) -> u64 {
    FIRST_NUMBER + u64::from(index)
}

/// A map helper, by its number.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Lookup = 1,
    Update = 2,
    Delete = 3,
}

impl Operation {
    pub const ALL: [Operation; 3] = [Operation::Lookup, Operation::Update, Operation::Delete];

    pub fn signature(self) -> Helper {
        use Parameter::{Number, Pointer};
        let (parameters, returns): (&[_], _) = match self {
            Operation::Lookup => (&[Number, Pointer], Returns::Loan),
            Operation::Update => (&[Number, Pointer, Pointer, Number], Returns::Number),
            Operation::Delete => (&[Number, Pointer], Returns::Number),
        };
        Helper::new(Some(self as u32), parameters, returns)
    }
}

struct Slot<'a> {
    definition: MapDefinition,
    map: Unique<'a, dyn Map + 'a>,
    has_lent: bool,
}

fn erase<'a>(map: impl Map + 'a, memory: Memory<'a>) -> Fallible<Unique<'a, dyn Map + 'a>> {
    Unique::new(map, |map| map as &mut (dyn Map + 'a), memory)
}

/// The maps of an instance.
pub(crate) struct Maps<'a> {
    slots: Vec<'a, Slot<'a>>,
    /// A key and a value. A program's own may be loans of the very map that is about to change.
    scratch: Vec<'a, u8>,
    cpu: u32,
    cpus: u32,
}

impl<'a> Maps<'a> {
    pub fn new(
        declared: &[(Text, MapDefinition)],
        limits: &Limits,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        let mut slots = Vec::with_capacity(declared.len(), memory)?;
        for &(_, definition) in declared {
            let map = match definition.kind {
                kind if kind.is_array() => {
                    erase(array::Array::new(definition, limits.cpus, memory)?, memory)?
                }
                kind if kind.is_hash() => {
                    erase(hash::Hash::new(definition, limits, memory), memory)?
                }
                _ => erase(interface::Unplugged, memory)?,
            };
            slots.push(Slot { definition, map, has_lent: false })?;
        }
        Ok(Maps { slots, scratch: Vec::new(memory), cpu: 0, cpus: limits.cpus })
    }

    pub fn set_cpu(&mut self, cpu: u32) {
        self.cpu = cpu % self.cpus;
    }

    pub fn view(&mut self, index: usize) -> MapView<'_> {
        let slot = &mut self.slots[index];
        MapView { definition: slot.definition, map: &mut *slot.map, cpu: self.cpu }
    }

    pub fn plug(&mut self, index: usize, map: impl Map + 'a) -> Fallible {
        self.slots[index].map = erase(map, *self.slots.allocator())?;
        Ok(())
    }

    pub fn end_loans(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| slot.has_lent) {
            slot.has_lent = false;
            slot.map.end_loans();
        }
    }

    pub fn call(
        &mut self,
        operation: Operation,
        &[map, key, value, flags, _]: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        let slot = self.slots.get_mut(map.bits.wrapping_sub(FIRST_NUMBER) as usize);
        let slot = slot.ok_or(FaultKind::of_stray_pointer(map.bits))?;
        let (definition, key) = (slot.definition, read(guest, key, slot.definition.key_size)?);
        if let Operation::Lookup = operation {
            let Some(found) = slot.map.lookup(key, self.cpu) else { return Ok(Value::default()) };
            slot.has_lent = true;
            // SAFETY: a map keeps a value valid until `end_loans`, which follows the run.
            return unsafe { guest.lend(found, definition.is_writable()) };
        }

        self.scratch.clear();
        self.scratch.extend_from_slice(key)?;
        if let Operation::Update = operation {
            self.scratch.extend_from_slice(read(guest, value, definition.value_size)?)?;
        }
        let (key, value) = self.scratch.split_at(definition.key_size as usize);
        let result = match operation {
            _ if !definition.is_writable() => Err(MapError::ReadOnly),
            Operation::Update => UpdateMode::from_flags(flags.bits)
                .and_then(|mode| slot.map.update(key, value, mode, Some(self.cpu))),
            _ => slot.map.delete(key),
        };
        Ok(Value::number(result.map_or_else(|error| -error.errno(), |()| 0) as u64))
    }
}

fn read(guest: &mut dyn Guest, at: Value, len: u32) -> Result<&[u8], Trap> {
    if len == 0 { Ok(&[]) } else { guest.bytes(at, len.into()) }
}
