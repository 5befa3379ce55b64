//! What an object says of the members of its program arrays and maps of maps.
//!
//! For libbpf, a field `values` has the members' type, and its initialiser the members. iproute2 has no BTF, and
//! joins things by the ids that the definitions in the section `maps` give themselves.

use object::LittleEndian as LE;
use object::SectionIndex;
use object::elf::Rel64;
use object::read::elf::SectionHeader;
use stillpoint_mem::Map;

use super::relocations::{MISPLACED, R_BPF_64_ABS64};
use super::{ElfReader, slot_at};
use crate::load::btf::{Declared, MapTypes};
use crate::load::image::Referent;
use crate::model::{ErrorKind, MapType};

/// The positions of fields in iproute2's `struct bpf_elf_map`. Earlier versions of it end after `PINNING`.
const ID: usize = 5;
const PINNING: usize = 6;
/// The id of the map that a map of maps takes as its template.
const INNER_ID: usize = 7;
/// Where a map is in the maps of maps that have its id as that, or `u32::MAX` if it is in none.
const INNER_INDEX: usize = 8;

impl<'f> ElfReader<'f, '_, '_> {
    /// Notes the field `values` of the map at `position`, which is declared as `map`.
    #[inline(never)]
    pub(super) fn add_template(
        &mut self,
        position: usize,
        map: &Declared,
        types: &mut MapTypes<'_, 'f, '_>,
    ) -> Result<(), ErrorKind> {
        let (symbol, kind) = (&mut self.maps[position], map.definition.kind);
        let (Referent::Map(index), Some((id, offset))) = (symbol.target, map.values) else {
            return Ok(());
        };
        symbol.values = Some(offset).filter(|_| kind.has_members() && map.definition.key_size == 4);
        if kind.has_maps() {
            let template = types.template(id)?;
            self.image.declared.templates.insert(index, template.definition)?;
            symbol.target =
                template.refusal.map_or(symbol.target, |why| Referent::refused(symbol.name, why));
        }
        Ok(())
    }

    /// Adds the member that `relocation` puts in the map at `position`. Says whether that map takes one there.
    pub(super) fn add_member(
        &mut self,
        position: usize,
        relocation: &Rel64<LE>,
    ) -> Result<bool, ErrorKind> {
        let symbol = self.maps[position];
        let offset = relocation.r_offset.get(LE) - symbol.place.1;
        let in_values = symbol.values.and_then(|start| offset.checked_sub(start.into()));
        let (Referent::Map(map), Some(in_values)) = (symbol.target, in_values) else {
            return Ok(matches!(symbol.target, Referent::Refused { .. }));
        };
        if in_values % 8 != 0 || relocation.r_type(LE) != R_BPF_64_ABS64 {
            return Ok(false);
        }
        // Some versions of clang leave `values` out of the symbol's size.
        let header = self.headers.section(SectionIndex(symbol.place.0 as usize));
        let bytes = header.and_then(|it| it.data(LE, self.file));
        let addend = bytes.ok().and_then(|all| all.get(relocation.r_offset.get(LE) as usize..));
        let addend = i64::from_le_bytes(*addend.and_then(<[u8]>::first_chunk).ok_or(MISPLACED)?);
        let (key, target) = ((in_values / 8) as u32, self.target(relocation, addend)?);
        self.image.declared.add_member(map, &key.to_le_bytes(), target)?;
        Ok(true)
    }

    /// A field of iproute2's, if the map at `position` is defined with it.
    fn field_of_map(&self, position: usize, field: usize) -> Option<u32> {
        let (is_typed, bytes) = self.contents_of_map(position);
        let fields = bytes.as_chunks().0;
        let is_iproute2 = !is_typed && [PINNING + 1, INNER_INDEX + 1].contains(&fields.len());
        fields.get(field).filter(|_| is_iproute2).map(|&it| u32::from_le_bytes(it))
    }

    /// Follows iproute2's conventions. By one, the section `2/7` is member 7 of the program array whose id is 2.
    #[inline(never)]
    pub(super) fn add_members_by_id(&mut self) -> Result<(), ErrorKind> {
        let mut arrays = Map::new(self.image.memory());
        for position in 0..self.maps.len() {
            let Referent::Map(map) = self.maps[position].target else { continue };
            let kind = self.image.maps[map as usize].1.kind;
            let field = |field| self.field_of_map(position, field).filter(|&id| id != 0);
            match (field(ID), field(INNER_ID)) {
                (Some(id), _) if kind == MapType::PROG_ARRAY => drop(arrays.insert(id, map)?),
                (_, Some(id)) if kind.has_maps() => self.add_inner_maps(map, id)?,
                _ => {}
            }
        }
        for (header, &section) in self.headers.iter().zip(&self.sections) {
            let (id, key) = self.section_name(header).split_once('/').unwrap_or_default();
            let map = parse_number(id).and_then(|id| arrays.get(&id));
            if let (Some(&map), Some(key), Some(slot)) =
                (map, parse_number(key), slot_at(section, 0))
            {
                let target = Referent::Code { slot, offset: 0 };
                self.image.declared.add_member(map, &key.to_le_bytes(), target)?;
            }
        }
        Ok(())
    }

    fn add_inner_maps(&mut self, outer: u32, id: u32) -> Result<(), ErrorKind> {
        for position in 0..self.maps.len() {
            let target @ Referent::Map(inner) = self.maps[position].target else { continue };
            if self.field_of_map(position, ID) != Some(id) {
                continue;
            }
            let template = self.image.maps[inner as usize].1;
            self.image.declared.templates.get_or_insert(outer, template)?;
            if let Some(key) = self.field_of_map(position, INNER_INDEX).filter(|&it| it != u32::MAX)
            {
                if self.image.maps[outer as usize].1.key_size != 4 {
                    return Err(ErrorKind::Unsupported(
                        "`inner_idx` needs an outer map with keys of 4 bytes",
                    ));
                }
                self.image.declared.add_member(outer, &key.to_le_bytes(), target)?;
            }
        }
        Ok(())
    }
}

fn parse_number(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}
