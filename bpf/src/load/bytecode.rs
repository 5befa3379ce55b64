//! Raw bytecode, as a kernel gets it through `bpf()`: its `lddw` name the host's maps.

use core::fmt::Write;

use stillpoint_mem::{Allocator, Map, Memory};

use super::image::{Image, Referent};
use crate::model::ErrorKind::{self, Instruction};
use crate::model::isa::InstSlot;
use crate::model::limits::MAX_MAPS;
use crate::model::{Error, MapDefinition, Text, within};

/// The opcode of `lddw`.
const LOAD_WIDE: u8 = 0x18;

/// How an `lddw` names something of the host's. It prints as the name that the map then has, such as
/// `fd:3`, `index:0` or `variable:7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MapReference {
    /// A file descriptor: `src` 1 for the map, and 2 for an address in its value.
    Descriptor(i32),
    /// An index into the `fd_array`: `src` 5 for the map, and 6 for an address in its value.
    Index(u32),
    /// A platform variable, which is `src` 3. The host gives an array of one value for it.
    Variable(u32),
}

impl core::fmt::Display for MapReference {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            MapReference::Descriptor(descriptor) => write!(f, "fd:{descriptor}"),
            MapReference::Index(index) => write!(f, "index:{index}"),
            MapReference::Variable(id) => write!(f, "variable:{id}"),
        }
    }
}

struct Resolver<'r, 'a> {
    describe: &'r mut dyn FnMut(MapReference) -> Option<MapDefinition>,
    indices: Map<'a, MapReference, u32>,
}

impl<'a> Image<'a> {
    /// As [`from_bytecode`](Self::from_bytecode), for bytecode whose `lddw` have a `src`. `describe` is
    /// asked once for each map that they name, in the order of [`Program::maps`](crate::Program::maps), and
    /// the host supplies those in [`Instance::with_maps`](crate::Instance::with_maps). `src` 4, the address
    /// of a function, needs nothing from the host.
    pub fn from_bytecode_with_maps(
        bytecode: &[u8],
        allocator: &'a (impl Allocator + Sync),
        mut describe: impl FnMut(MapReference) -> Option<MapDefinition>,
    ) -> Result<Self, Error> {
        let memory = Memory::new(allocator);
        let mut resolver = Resolver { describe: &mut describe, indices: Map::new(memory) };
        Self::read(bytecode.len(), memory, &mut |image| {
            image.add_code(Text::default(), bytecode)?;
            (0..image.slots.len() as u32).try_for_each(|at| {
                resolver.relocate(image, at).map_err(|it| it.at_instruction("", at, None))
            })
        })
    }
}

impl Resolver<'_, '_> {
    /// Gives an `lddw` that has a `src` a relocation in its place. Linking refuses any other mistake.
    fn relocate(&mut self, image: &mut Image, at: u32) -> Result<(), Error> {
        let [first, second, ..] = &mut image.slots[at as usize..] else { return Ok(()) };
        let mut bytes = first.to_bytes();
        let (src, imm, next_imm) = (bytes[1] >> 4, first.imm, second.imm);
        if bytes[0] != LOAD_WIDE || !(1..=6).contains(&src) {
            return Ok(());
        }
        bytes[1] &= 0xf;
        *first = InstSlot::from_bytes(bytes);
        if next_imm != 0 && !matches!(src, 2 | 6) {
            return Err(Instruction("the second slot of this `lddw` must be zero").into());
        }
        let referent = match src {
            1 => Referent::Map(self.map(image, MapReference::Descriptor(imm))?),
            5 => Referent::Map(self.map(image, MapReference::Index(imm as u32))?),
            2 => self.value(image, MapReference::Descriptor(imm), next_imm)?,
            6 => self.value(image, MapReference::Index(imm as u32), next_imm)?,
            3 => self.value(image, MapReference::Variable(imm as u32), 0)?,
            _ => {
                let slot = image.in_reach(at, i64::from(at) + 1 + i64::from(imm));
                Referent::Code {
                    slot: slot.ok_or(Instruction("it points outside the program"))?,
                    offset: 0,
                }
            }
        };
        Ok(image.relocations.insert(at, referent).map(drop)?)
    }

    fn map(&mut self, image: &mut Image, reference: MapReference) -> Result<u32, Error> {
        if let Some(&index) = self.indices.get(&reference) {
            return Ok(index);
        }
        // The longest prefix and the longest number fit.
        let mut name = heapless::String::<24>::new();
        let _ = write!(name, "{reference}");
        let lacking = ErrorKind::Unsupported("the host has no such map");
        let definition = (self.describe)(reference).ok_or_else(|| lacking.about(&name))?;
        definition.check().map_err(|error| error.about(&name))?;
        within(image.maps.len() as u64 + 1, MAX_MAPS, "maps")?;
        let name = image.strings.add(name.as_bytes())?;
        image.maps.push((name, definition))?;
        Ok(*self.indices.get_or_insert(reference, image.maps.len() as u32 - 1)?)
    }

    /// As in Linux, only an array of one value has an address, and it must be inside that value.
    fn value(
        &mut self,
        image: &mut Image,
        reference: MapReference,
        offset: i32,
    ) -> Result<Referent, Error> {
        let map = self.map(image, reference)?;
        let (name, definition) = image.maps[map as usize];
        let why = match definition {
            it if it.kind != crate::model::MapType::ARRAY || it.max_entries != 1 => {
                "only an array of one value has an address"
            }
            it if offset as u32 >= it.value_size => "it points outside the map's value",
            _ => return Ok(Referent::MapValue { map, offset }),
        };
        Err(Instruction(why).about(image.strings.get(name)))
    }
}
