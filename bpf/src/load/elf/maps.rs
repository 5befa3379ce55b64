//! The maps that an object declares: in `.maps` with BTF, or in the older section `maps` as numbers.

use object::LittleEndian as LE;
use object::SectionIndex;
use object::elf::{self, SectionHeader64};
use object::read::elf::{SectionHeader, Sym};
use stillpoint_mem::{Vec, sort};

use super::relocations::MISPLACED;
use super::{ElfReader, LoadedAs};
use crate::load::btf::{Btf, Declared, MapTypes};
use crate::load::image::Referent;
use crate::model::ErrorKind::{self, Malformed};
use crate::model::limits::MAX_MAPS;
use crate::model::{Error, MapDefinition, MapType, Text, within};

/// The index of a section, and an offset in it.
type Place = (u32, u64);

/// A variable that is a map.
#[derive(Clone, Copy)]
pub struct MapSymbol {
    pub name: Text,
    pub place: Place,
    size: u64,
    pub target: Referent,
    /// The offset in it of its field `values`, if that holds members.
    pub values: Option<u32>,
}

impl<'f, 'a> ElfReader<'f, '_, 'a> {
    /// BTF leaves its variables' offsets at zero, so a map's place comes from its symbol.
    #[inline(never)]
    pub(super) fn add_maps(&mut self, btf: &Btf<'f, '_>) -> Result<(), Error> {
        if !self.sections.iter().any(|section| matches!(section, LoadedAs::Maps(_))) {
            return Ok(());
        }
        let (first, symbols) = (self.image.maps.len(), self.place_maps()?);
        let mut types = MapTypes::new(btf)?;
        for (number, &(position, name)) in (first as u32..).zip(&symbols) {
            let map = self.declaration(position, name, &mut types);
            let (map, symbol) = (map.map_err(|kind| kind.about(name))?, &mut self.maps[position]);
            self.image.maps.push((symbol.name, map.definition))?;
            symbol.target = match map.refusal {
                Some(why) => Referent::refused(symbol.name, why),
                None => Referent::Map(number),
            };
            #[cfg(feature = "linux")]
            self.add_template(position, &map, &mut types).map_err(|kind| kind.about(name))?;
        }
        #[cfg(feature = "linux")]
        self.add_members_by_id()?;
        Ok(())
    }

    /// The last map of a section that starts at or before `place`.
    pub(super) fn map_before(&self, place: Place) -> Option<usize> {
        let last = self.maps.partition_point(|map| map.place <= place).checked_sub(1);
        last.filter(|&last| self.maps[last].place.0 == place.0)
    }

    /// Reads the initialisers of `values`, if `header` has their relocations.
    pub(super) fn add_initialisers(
        &mut self,
        header: &SectionHeader64<LE>,
    ) -> Result<(), ErrorKind> {
        let Some(LoadedAs::Maps(section)) = self.patched_by(header) else { return Ok(()) };
        for relocation in self.relocations(header)? {
            let index = self.map_before((section, relocation.r_offset.get(LE))).ok_or(MISPLACED)?;
            #[cfg(feature = "linux")]
            if self.add_member(index, relocation)? {
                continue;
            }
            let why = "a map's `values` cannot be initialised here: have the host fill the map";
            self.maps[index].target = Referent::refused(self.maps[index].name, why);
        }
        Ok(())
    }

    fn declaration(
        &self,
        position: usize,
        name: &'f str,
        types: &mut MapTypes<'_, 'f, '_>,
    ) -> Result<Declared, ErrorKind> {
        match self.contents_of_map(position) {
            (false, bytes) if cfg!(feature = "linux") => legacy_definition(bytes),
            _ => types.take(name),
        }
    }

    /// Whether a map is one of `.maps`, and its bytes. It has none if they are not all in the file.
    pub(super) fn contents_of_map(&self, position: usize) -> (bool, &'f [u8]) {
        let MapSymbol { place: (section, start), size, .. } = self.maps[position];
        let Ok(header) = self.headers.section(SectionIndex(section as usize)) else {
            return (false, &[]);
        };
        // Old compilers gave a symbol no size, and the definition then reaches to the next.
        let next = self.maps.get(position + 1).filter(|next| next.place.0 == section);
        let room = next.map_or(header.sh_size(LE), |next| next.place.1).saturating_sub(start);
        let len = if size == 0 { room } else { size };
        let bytes = header.data(LE, self.file).ok();
        let bytes = bytes.and_then(|all| all.get(start as usize..)?.get(..len as usize));
        (self.is_named(header, ".maps"), bytes.unwrap_or_default())
    }

    /// Fills [`maps`](Self::maps). Gives their positions there with their names, in the symbols' order.
    #[inline(never)]
    fn place_maps(&mut self) -> Result<Vec<'a, (usize, &'f str)>, Error> {
        let memory = self.image.memory();
        let (mut found, mut order, mut symbols) =
            (Vec::new(memory), Vec::new(memory), Vec::new(memory));
        for (index, symbol) in self.symbols.enumerate() {
            let Some((LoadedAs::Maps(section), _)) = self.section_of(index, symbol) else {
                continue;
            };
            // Old compilers gave a symbol no type either.
            if !matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_NOTYPE) {
                continue;
            }
            within((self.image.maps.len() + found.len() + 1) as u64, MAX_MAPS, "maps")?;
            let (spelling, name) = self.symbol_names.get(symbol.st_name(LE))?;
            let (place, size) = ((section, symbol.st_value(LE)), symbol.st_size(LE));
            order.push((place, found.len()))?;
            found.push(MapSymbol {
                name,
                place,
                size,
                target: Referent::Number(0),
                values: None,
            })?;
            symbols.push((0, spelling))?;
        }
        sort(&mut order);
        for &(place, index) in &order {
            let before = self.maps.last().filter(|before| before.place.0 == place.0);
            if before.is_some_and(|before| place.1 - before.place.1 < before.size.max(1)) {
                return Err(Malformed("two maps overlap").about(symbols[index].1));
            }
            symbols[index].0 = self.maps.len();
            self.maps.push(found[index])?;
        }
        Ok(symbols)
    }
}

/// A definition in the section `maps`, as aya, iproute2 and libbpf before 1.0 have it: the type, the
/// sizes of a key and of a value, `max_entries` and perhaps the flags, in 32 bits each. Each loader has
/// its own fields after those, for pinning and the like. `members.rs` reads iproute2's.
fn legacy_definition(bytes: &[u8]) -> Result<Declared, ErrorKind> {
    let mut fields = bytes.as_chunks().0.iter().map(|&field| u32::from_le_bytes(field));
    let mut field = || fields.next().ok_or(Malformed("a map's definition has under four fields"));
    let mut definition = MapDefinition::new(MapType(field()?), field()?, field()?, field()?);
    definition.flags = field().unwrap_or(0);
    Ok(Declared { definition, refusal: None, values: None })
}
