//! Turns an object's relocations into [`Referent`]s. An addend is in the place that is patched.

use object::LittleEndian as LE;
use object::elf::{self, Rel64, SectionHeader64, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{SectionIndex, SymbolIndex};
use stillpoint_mem::{Vec, sort};

use super::{ElfReader, LoadedAs, SLOT, slot_at};
use crate::load::image::Referent;
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::isa::Semantics;
use crate::model::{Text, isa};

/// A pointer in data. `object` has no name for it.
pub(super) const R_BPF_64_ABS64: u32 = 2;
pub(super) const MISPLACED: ErrorKind = Malformed("a relocation lies outside its section");
const OVERLAP: ErrorKind = Malformed("two relocations patch the same bytes");
pub(super) const STRAY: ErrorKind = Malformed("a relocation points at nothing");

impl<'f> ElfReader<'f, '_, '_> {
    /// The loaded section that `header` patches, if it does.
    pub(super) fn patched_by(&self, header: &SectionHeader64<LE>) -> Option<LoadedAs> {
        // These two kinds keep a symbol's number where the others keep a section's.
        if matches!(header.sh_type(LE), elf::SHT_SYMTAB | elf::SHT_GROUP) {
            return None;
        }
        let section = self.sections.get(header.sh_info(LE) as usize).copied();
        section.filter(|section| !matches!(section, LoadedAs::Unloaded(_)))
    }

    /// The relocations in a section that patches another, without those that do nothing.
    pub(super) fn relocations(
        &mut self,
        header: &SectionHeader64<LE>,
    ) -> Result<impl Iterator<Item = &'f Rel64<LE>> + use<'f>, ErrorKind> {
        if header.sh_type(LE) != elf::SHT_REL {
            return Err(Unsupported("only relocations of the type SHT_REL are supported"));
        }
        if SectionIndex(header.sh_link(LE) as usize) != self.symbols.section() {
            return Err(Malformed("these relocations do not use the symbol table"));
        }
        let all = object::pod::slice_from_all_bytes::<Rel64<LE>>(self.contents(header)?);
        let all = all.map_err(|()| Malformed("the last relocation is cut off"))?;
        Ok(all.iter().filter(|relocation| relocation.r_type(LE) != elf::R_BPF_NONE))
    }

    pub(super) fn add_relocations(
        &mut self,
        header: &SectionHeader64<LE>,
    ) -> Result<(), ErrorKind> {
        match self.patched_by(header) {
            Some(LoadedAs::Data(section)) => self.relocate_data(section, header),
            Some(LoadedAs::JumpTables) => Err(Unsupported("a jump table has relocations")),
            Some(code @ LoadedAs::Code { .. }) => {
                self.relocations(header)?.try_for_each(|it| self.relocate_code(code, it))
            }
            _ if header.sh_type(LE) == elf::SHT_REL
                && !(1..self.sections.len()).contains(&(header.sh_info(LE) as usize)) =>
            {
                Err(Malformed("these relocations are for no section"))
            }
            _ => Ok(()),
        }
    }

    fn relocate_code(
        &mut self,
        section: LoadedAs,
        relocation: &Rel64<LE>,
    ) -> Result<(), ErrorKind> {
        let offset = relocation.r_offset.get(LE);
        let at = slot_at(section, offset - offset % SLOT).ok_or(MISPLACED)?;
        let (slot, next) = (self.image.slots[at as usize], self.image.slots.get(at as usize + 1));
        let meaning = isa::decode(slot).ok().filter(|_| offset.is_multiple_of(SLOT));
        let target = match (relocation.r_type(LE), meaning.map(|decoded| decoded.form.meaning)) {
            // The addend has 32 bits, so the upper half of the constant has no meaning.
            (elf::R_BPF_64_64, Some(Semantics::LoadWide)) if next.is_some_and(|it| it.imm == 0) => {
                match self.jump_table(section, relocation)? {
                    Some(table) => Referent::Data { section: table, offset: slot.imm.into() },
                    None => self.target(relocation, slot.imm.into())?,
                }
            }
            (elf::R_BPF_64_32, Some(Semantics::CallLocal)) => {
                self.target(relocation, (i64::from(slot.imm) + 1) * SLOT as i64)?
            }
            _ => self.refusal(relocation, "only `lddw` and `call` can refer to a symbol")?,
        };
        // The second slot of an `lddw` is not read by itself, so its refusal goes on the first.
        let is_second = slot.is_continuation() && slot_at(section, 0) != Some(at);
        let at = at - u32::from(is_second);
        match (self.image.relocations.get(at), target) {
            (Some(Referent::Refused { .. }), _) => Ok(()),
            (None, _) | (_, Referent::Refused { .. }) => {
                Ok(self.image.relocations.insert(at, target).map(drop)?)
            }
            _ => Err(OVERLAP),
        }
    }

    fn relocate_data(
        &mut self,
        section: u32,
        header: &SectionHeader64<LE>,
    ) -> Result<(), ErrorKind> {
        if !self.image.data[section as usize].pointers.is_empty() {
            return Err(Unsupported("a section of data has two tables of relocations"));
        }
        let mut places = Vec::new(self.image.memory());
        for relocation in self.relocations(header)? {
            let at = u32::try_from(relocation.r_offset.get(LE)).map_err(|_| MISPLACED)?;
            let target = if relocation.r_type(LE) == R_BPF_64_ABS64 {
                let word = self.image.data[section as usize].contents.word_mut(at);
                let addend = i64::from_le_bytes(*word.ok_or(MISPLACED)?);
                places.push(at)?;
                self.target(relocation, addend)?
            } else {
                self.refusal(relocation, "data can hold its address only as a 64-bit pointer")?
            };
            self.image.data[section as usize].pointers.push((at, target))?;
        }
        sort(&mut places);
        if places.windows(2).any(|pair| pair[1] - pair[0] < 8) { Err(OVERLAP) } else { Ok(()) }
    }

    pub(super) fn symbol(
        &self,
        relocation: &Rel64<LE>,
    ) -> Result<(SymbolIndex, &'f Sym64<LE>), ErrorKind> {
        let index = SymbolIndex(relocation.r_sym(LE) as usize);
        Ok((index, self.symbols.symbol(index).map_err(|_| STRAY)?))
    }

    fn refusal(&self, relocation: &Rel64<LE>, why: &'static str) -> Result<Referent, ErrorKind> {
        let (index, symbol) = self.symbol(relocation)?;
        Ok(Referent::refused(self.name_of(index, symbol)?, why))
    }

    /// A symbol's name, which for that of a section is the section's.
    fn name_of(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Result<Text, ErrorKind> {
        match self.section_of(index, symbol) {
            Some((_, section)) if symbol.st_type() == elf::STT_SECTION => Ok(section),
            _ => Ok(self.symbol_names.get(symbol.st_name(LE))?.1),
        }
    }

    pub(super) fn target(
        &mut self,
        relocation: &Rel64<LE>,
        addend: i64,
    ) -> Result<Referent, ErrorKind> {
        let (index, symbol) = self.symbol(relocation)?;
        let is_tentative = symbol.is_weak() || symbol.is_common(LE);
        if self.is_member && is_tentative && !symbol.is_undefined(LE) {
            let name = self.name_of(index, symbol)?;
            return Ok(Referent::Extern { name, offset: addend, is_weak: false });
        }
        self.referent((index, symbol), addend, relocation.r_type(LE) != elf::R_BPF_64_32)
    }

    /// What lies `addend` bytes from a symbol, for a pointer or else for a call.
    pub(super) fn referent(
        &mut self,
        (index, symbol): (SymbolIndex, &Sym64<LE>),
        addend: i64,
        is_pointer: bool,
    ) -> Result<Referent, ErrorKind> {
        let (name, value) = (self.name_of(index, symbol)?, symbol.st_value(LE));
        let refused = |why| Ok(Referent::refused(name, why));
        let section = match symbol.st_shndx(LE) {
            _ if symbol.st_type() == elf::STT_GNU_IFUNC => {
                return refused("`ifunc` is not supported: call through a pointer");
            }
            elf::SHN_UNDEF => {
                if self.settings.get(&self.symbol_names.get(symbol.st_name(LE))?.0).is_some() {
                    return match self.made_sections.get(&(index.0 as u32)) {
                        Some(&section) => Ok(Referent::Data { section, offset: addend }),
                        None => refused("`__kconfig` externs need the feature `linux`"),
                    };
                }
                return Ok(Referent::Extern { name, offset: addend, is_weak: symbol.is_weak() });
            }
            // This is a number, whose sum wraps as the program's own would.
            elf::SHN_ABS => return Ok(Referent::Number(value.wrapping_add_signed(addend))),
            elf::SHN_COMMON => {
                let section = self.common(index, symbol, name)?;
                return Ok(Referent::Data { section, offset: addend });
            }
            _ => self.section_of(index, symbol).ok_or(STRAY)?.0,
        };
        let offset = i64::try_from(value).ok().and_then(|value| value.checked_add(addend));
        let offset = offset.ok_or(STRAY)?;
        match section {
            LoadedAs::Data(section) => Ok(Referent::Data { section, offset }),
            LoadedAs::Code { .. } if symbol.st_type() == elf::STT_OBJECT => {
                refused("data in a section of code cannot be read: give it a section of its own")
            }
            LoadedAs::Code { .. } => {
                // A pointer keeps to its function however far off it is, as one to data does.
                let is_from_function = is_pointer && symbol.st_type() == elf::STT_FUNC;
                let rest = if is_from_function { addend } else { offset.rem_euclid(SLOT as i64) };
                match u64::try_from(offset - rest).ok().and_then(|base| slot_at(section, base)) {
                    Some(slot) => Ok(Referent::Code { slot, offset: rest }),
                    None => refused("there is no instruction at this place"),
                }
            }
            LoadedAs::Maps(section) => {
                let place = (section, offset as u64);
                match self.map_before(place).map(|index| self.maps[index]) {
                    Some(map) if map.place == place => Ok(map.target),
                    _ => refused("a map has no members to read: pass its address to a helper"),
                }
            }
            LoadedAs::JumpTables => refused("only `lddw` can refer to a jump table"),
            LoadedAs::Unloaded(why) => refused(why),
        }
    }

    /// The data section of a variable that `-fcommon` left without one.
    pub(super) fn common(
        &mut self,
        index: SymbolIndex,
        symbol: &Sym64<LE>,
        name: Text,
    ) -> Result<u32, ErrorKind> {
        if let Some(&section) = self.made_sections.get(&(index.0 as u32)) {
            return Ok(section);
        }
        let section = self.image.add_data(name, true)?;
        self.image.align_data(section, symbol.st_value(LE))?;
        self.image.grow_data(section, symbol.st_size(LE))?;
        self.made_sections.insert(index.0 as u32, section)?;
        Ok(section)
    }
}
