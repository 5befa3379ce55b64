//! Linux's maps: helpers 1 to 3 over the built-in kinds, or over maps that the host plugs in.
//!
//! To a program a map is a number and a value is a loan, so the engines know nothing of maps.

mod array;
mod entries;
mod hash;
mod index;
mod interface;
mod slot;
mod update;
mod values;

pub use interface::{Map, MapError, MapView, UpdateMode};

use stillpoint_alloc::Budget;
use stillpoint_mem::{Fallible, Growable, Memory, Shared, Unique, Vec};

use self::slot::{Slot, Store};
use self::update::Update;
use crate::model::{
    Bytecode, ErrorKind, FIRST_MAP_NUMBER, FaultKind, Guest, HelperSignature, LentMemory, Limits,
    Parameter, Returns, Trap, Value,
};

/// The allocator of an instance's maps, which holds them all to one limit.
type Quota<'a> = Shared<'a, Budget<Memory<'a>>>;
type QuotaVec<'a, T> = Growable<T, Quota<'a>>;

/// A map helper, by its number.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Lookup = 1,
    Update = 2,
    Delete = 3,
}

impl Operation {
    pub const ALL: [Operation; 3] = [Operation::Lookup, Operation::Update, Operation::Delete];

    pub fn signature(self) -> HelperSignature {
        use Parameter::{Number, Pointer};
        let (parameters, returns): (&[_], _) = match self {
            Operation::Lookup => (&[Number, Pointer], Returns::Loan),
            Operation::Update => (&[Number, Pointer, Pointer, Number], Returns::Number),
            Operation::Delete => (&[Number, Pointer], Returns::Number),
        };
        HelperSignature::new(Some(self as u32), parameters, returns)
    }
}

/// The maps of an instance.
pub(crate) struct Maps<'a> {
    slots: Vec<'a, Slot<'a>>,
    /// A copy of a program's key, which may be in a value of the very map that is about to change.
    key: Vec<'a, u8>,
    cpu: u32,
    cpus: u32,
}

impl<'a> Maps<'a> {
    /// Makes the maps that the code uses. The others take no memory until the host writes them.
    pub fn new(code: &Bytecode, limits: &Limits, memory: Memory<'a>) -> Result<Self, ErrorKind> {
        let quota = Shared::new(Budget::new(memory, limits.maps), memory)?;
        let mut slots = Vec::with_capacity(code.maps.len(), memory)?;
        for (&(_, definition), &is_used) in code.maps.iter().zip(&code.used_maps) {
            slots.push(Slot::new(definition, is_used, *limits, quota.clone()))?;
        }
        let sizes = slots.iter().filter(|slot| slot.is_used).map(Slot::initial_bytes);
        let needed = sizes.fold(0, usize::saturating_add);
        if needed > limits.maps {
            return Err(ErrorKind::MapsTooLarge { needed, limit: limits.maps });
        }
        slots.iter_mut().filter(|slot| slot.is_used).try_for_each(Slot::make)?;
        Ok(Maps { slots, key: Vec::new(memory), cpu: 0, cpus: limits.cpus })
    }

    pub fn set_cpu(&mut self, cpu: u32) {
        self.cpu = cpu % self.cpus;
    }

    pub fn view(&mut self, index: usize) -> MapView<'_> {
        let slot = &mut self.slots[index];
        MapView { definition: slot.definition, map: slot, cpu: self.cpu }
    }

    pub fn plug(&mut self, index: usize, map: impl Map + 'a) -> Fallible {
        let map = Unique::new(map, |map| map as &mut (dyn Map + 'a), *self.slots.allocator())?;
        self.slots[index].store = Store::Plugged(map);
        Ok(())
    }

    pub fn end_loans(&mut self) {
        self.slots.iter_mut().for_each(Slot::end_loans);
    }

    pub fn call(
        &mut self,
        operation: Operation,
        &[map, key, value, flags, _]: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        let slot = self.slots.get_mut(map.bits.wrapping_sub(FIRST_MAP_NUMBER) as usize);
        let slot = slot.filter(|slot| slot.is_used).ok_or(FaultKind::of_stray_pointer(map.bits))?;
        let (definition, key) = (slot.definition, read(guest, key, slot.definition.key_size)?);
        if let Operation::Lookup = operation {
            let Some(found) = slot.lend(key, self.cpu) else { return Ok(Value::default()) };
            #[allow(unsafe_code)]
            // SAFETY: a map keeps a value in place until `end_loans`, which follows the run.
            return guest
                .lend(unsafe { LentMemory::new(found.as_ptr(), definition.is_writable()) });
        }

        self.key.clear();
        self.key.extend_from_slice(key)?;
        let value = match operation {
            Operation::Update => Some(read(guest, value, definition.value_size)?),
            _ => None,
        };
        let result = match value {
            _ if !definition.is_writable() => Err(MapError::ReadOnly),
            Some(value) => Update::by_program(value, flags.bits, self.cpu)
                .and_then(|update| slot.update(&self.key, &update)),
            None => slot.delete(&self.key),
        };
        Ok(Value::number(result.map_or_else(|error| -error.errno() as u64, |()| 0)))
    }
}

fn read(guest: &mut dyn Guest, at: Value, len: u32) -> Result<&[u8], Trap> {
    if len == 0 { Ok(&[]) } else { guest.bytes(at, len.into()) }
}
