//! The tables in which clang describes its code: jump tables, and the sizes of frames.

use object::LittleEndian as LE;
use object::elf::{self, Rel64, SectionHeader64};
use object::read::elf::{SectionHeader, Sym};
use object::read::{Bytes, SectionIndex};

use super::relocations::STRAY;
use super::{ElfReader, LoadedAs, slot_at};
use crate::load::image::Referent;
use crate::model::ErrorKind::{self, Malformed};

impl ElfReader<'_, '_, '_> {
    /// The data section for the jump table that an instruction of `code` refers to, if it does.
    ///
    /// An entry has no relocation: it is an offset into the section that uses the table. Here it
    /// becomes a pointer to a label, as those in the tables that a program writes itself are.
    pub(super) fn jump_table(
        &mut self,
        code: LoadedAs,
        relocation: &Rel64<LE>,
    ) -> Result<Option<u32>, ErrorKind> {
        const DAMAGED: ErrorKind = Malformed("a jump table is cut off, or points outside its code");
        let (index, symbol) = self.symbol(relocation)?;
        let Some((LoadedAs::JumpTables, name)) = self.section_of(index, symbol) else {
            return Ok(None);
        };
        if let Some(&table) = self.made_sections.get(&(index.0 as u32)) {
            return Ok(Some(table));
        }
        let section = self.symbols.symbol_section(LE, symbol, index).ok().flatten();
        let header = section.and_then(|section| self.headers.section(section).ok());
        let tables = header.and_then(|header| header.data(LE, self.file).ok()).ok_or(DAMAGED)?;
        let (start, len) = (symbol.st_value(LE) as usize, symbol.st_size(LE) as usize);
        let bytes = tables.get(start..).and_then(|rest| rest.get(..len)).ok_or(DAMAGED)?;
        let (entries @ [_, ..], []) = bytes.as_chunks() else { return Err(DAMAGED) };
        self.unread = self.unread.checked_sub(len).ok_or(Malformed("jump tables overlap"))?;

        let table = self.image.add_data(name, false)?;
        self.image.append_data(table, bytes)?;
        for (at, &entry) in (0..).step_by(8).zip(entries) {
            let slot = slot_at(code, u64::from_le_bytes(entry)).ok_or(DAMAGED)?;
            let label = Referent::Code { slot, offset: 0 };
            self.image.data[table as usize].pointers.push((at, label))?;
        }
        self.made_sections.insert(index.0 as u32, table)?;
        Ok(Some(table))
    }

    /// Reads `.stack_sizes`, if `header` has its relocations. `-fstack-size-section` writes there,
    /// for each function, its address and then the size of its frame in LEB128.
    pub(super) fn add_frame_sizes(
        &mut self,
        header: &SectionHeader64<LE>,
    ) -> Result<(), ErrorKind> {
        const DAMAGED: ErrorKind = Malformed("the size of a frame is cut off");
        let patched = self.headers.section(SectionIndex(header.sh_info(LE) as usize)).ok();
        let patched = patched.filter(|_| header.sh_type(LE) == elf::SHT_REL);
        let Some(sizes) = patched.filter(|it| self.is_named(it, ".stack_sizes")) else {
            return Ok(());
        };
        let records = self.contents(sizes)?;
        for relocation in self.relocations(header)? {
            let record = records.get(relocation.r_offset.get(LE) as usize..);
            let (address, rest) = record.and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
            let size = Bytes(rest).read_uleb128().map_err(|()| DAMAGED)?;
            let (index, symbol) = self.symbol(relocation)?;
            let (section, _) = self.section_of(index, symbol).ok_or(STRAY)?;
            // An empty function has no slot, or shares that of the next, whose record comes later.
            let offset = symbol.st_value(LE).wrapping_add(u64::from_le_bytes(*address));
            if let Some(slot) = slot_at(section, offset) {
                self.image.frames.insert(slot, size.try_into().unwrap_or(u32::MAX))?;
            }
        }
        Ok(())
    }
}
