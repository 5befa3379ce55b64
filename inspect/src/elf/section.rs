//! Sections that hold addresses of the code and offsets into each other.

use std::vec::Vec;

use gimli::LittleEndian;
use gimli::write::{Address, EndianVec, RelocateWriter, Relocation, RelocationTarget};
use object::write::SectionId;
use object::{RelocationFlags, SectionKind, elf};

use super::{ElfError, File, encoding};

/// The address of the code at `offset`. The start of the code is the only symbol.
pub(super) fn code_address(offset: u32) -> Address {
    Address::Symbol { symbol: 0, addend: offset.into() }
}

#[derive(Clone)]
pub(super) struct Relocatable {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<Relocation>,
}

impl Default for Relocatable {
    fn default() -> Self {
        Relocatable { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() }
    }
}

impl RelocateWriter for Relocatable {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}

pub(super) type NamedSection = (&'static str, SectionKind, Relocatable);

/// Adds `sections`, which refer to `text` and to each other, and gives their ids.
pub(super) fn add(
    file: &mut File,
    text: SectionId,
    sections: Vec<NamedSection>,
) -> Result<Vec<SectionId>, ElfError> {
    let mut added = Vec::new();
    for (name, kind, Relocatable { bytes, relocations }) in sections {
        let id = file.add_section(Vec::new(), name.into(), kind);
        // Debug sections of several files are read as one, so nothing may come between them.
        file.set_section_data(id, bytes.into_vec(), if kind == SectionKind::Debug { 1 } else { 8 });
        added.push((name, id, relocations));
    }
    for (_, id, relocations) in &added {
        for relocation in relocations {
            let target = match relocation.target {
                RelocationTarget::Symbol(_) => text,
                RelocationTarget::Section(wanted) => {
                    let known = added.iter().find(|(name, ..)| *name == wanted.name());
                    known.ok_or_else(|| encoding(wanted.name()))?.1
                }
            };
            let r_type = match (relocation.eh_pe, relocation.size) {
                (Some(_), _) => elf::R_X86_64_PC32,
                (None, 4) => elf::R_X86_64_32,
                (None, _) => elf::R_X86_64_64,
            };
            let relocation = object::write::Relocation {
                offset: relocation.offset as u64,
                symbol: file.section_symbol(target),
                addend: relocation.addend,
                flags: RelocationFlags::Elf { r_type },
            };
            file.add_relocation(*id, relocation).map_err(encoding)?;
        }
    }
    Ok(added.into_iter().map(|(_, id, _)| id).collect())
}
