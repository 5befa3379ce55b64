//! Linux's maps: the built-in kinds, and those that the host plugs in.
//!
//! To a program a map is a number, which picks one of its instance's slots, and a value is a loan.

mod array;
mod cells;
mod census;
mod copy;
mod hash;
mod interface;
#[cfg(feature = "linux")]
mod linux;
#[cfg(feature = "linux")]
mod linux_access;
mod pool;
mod shared;
mod slot;
#[cfg(test)]
mod testing;
mod update;
mod values;
mod view;
mod word;

pub(crate) use copy::copy;
#[cfg(any(feature = "fast", feature = "linux"))]
pub(crate) use hash::KeyWords;
pub use interface::{Map, MapError, UpdateMode};
pub use shared::SharedMap;
#[cfg(feature = "fast")]
pub(crate) use slot::ArrayView;
pub(crate) use slot::MapSlot;
pub(crate) use update::Spend;
pub(crate) use values::ValueRef;
pub use view::MapView;
#[cfg(feature = "linux")]
pub(crate) use {
    linux::{Queue, Ring},
    linux_access::{HeldLock, Lender, Place},
    update::Update,
};

use stillpoint_alloc::Budget;
use stillpoint_mem::{Growable, Memory, Shared, Vec};

use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{Bytecode, Error, ErrorKind, Limits};

/// The allocator of an instance's maps, which holds them all to one limit.
type Quota<'a> = Shared<'a, Budget<Memory<'a>>>;
type QuotaVec<'a, T> = Growable<T, Quota<'a>>;
type KeyBuffer = heapless::Vec<u8, MAX_KEY_BYTES>;

/// Is shown each map of a new instance, with its name, and may supply it.
pub(crate) type Bind<'b, 'a> = &'b mut dyn FnMut(&str, &mut MapSlot<'a>) -> Result<(), Error>;

/// The maps of an instance.
pub(crate) struct Maps<'a> {
    /// By the map's index. They never move.
    pub slots: Vec<'a, MapSlot<'a>>,
    cpus: u32,
    /// What the running call has reserved in ring buffers.
    #[cfg(feature = "linux")]
    reservations: linux_access::Reservations<'a>,
}

impl<'a> Maps<'a> {
    /// Has `bind` supply what it wants to, and makes the other maps that the code uses. The rest take
    /// no memory until the host writes them.
    #[inline(never)]
    pub fn new(
        code: &Bytecode,
        limits: &Limits,
        memory: Memory<'a>,
        bind: Bind<'_, 'a>,
    ) -> Result<Self, Error> {
        let quota = Shared::new(Budget::new(memory, limits.maps), memory)?;
        let mut slots = Vec::with_capacity(code.maps.len(), memory)?;
        for (index, &(name, _)) in code.maps.iter().enumerate() {
            let mut slot = MapSlot::new(code, index, *limits, quota.clone());
            bind(code.text(name), &mut slot)?;
            slots.push(slot)?;
        }
        let new = slots.iter().filter(|slot| slot.is_used && slot.is_unmade());
        let sizes = new.map(|slot| shared::initial_bytes(&slot.definition, limits));
        let needed = sizes.fold(0, usize::saturating_add);
        if needed > limits.maps {
            return Err(ErrorKind::MapsTooLarge { needed, limit: limits.maps }.into());
        }
        for (index, contents) in &code.initial_values {
            if slots[*index].is_unmade() {
                slots[*index].initialise(contents).map_err(|_| ErrorKind::OutOfMemory)?;
            }
        }
        #[cfg(feature = "linux")]
        linux_access::add_initial_members(code, &mut slots)?;
        slots.iter_mut().filter(|slot| slot.is_used).try_for_each(MapSlot::make)?;
        Ok(Maps {
            #[cfg(feature = "linux")]
            reservations: linux_access::Reservations::new(&slots, memory)?,
            slots,
            cpus: limits.cpus,
        })
    }

    pub fn set_cpu(&mut self, cpu: u32) -> Result<(), ErrorKind> {
        if cpu >= self.cpus {
            return Err(ErrorKind::NoSuchCpu { cpus: self.cpus });
        }
        self.slots.iter_mut().for_each(|slot| slot.set_cpu(cpu));
        Ok(())
    }

    pub fn view(&mut self, index: usize) -> MapView<'_> {
        let slot = &mut self.slots[index];
        MapView { definition: slot.definition, map: slot }
    }

    pub fn end_loans(&mut self) {
        self.slots.iter_mut().for_each(MapSlot::end_loans);
    }
}
