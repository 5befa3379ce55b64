//! The file that describes code to a debugger while it runs.
//!
//! gdb takes a relocatable object for that, and relocates its DWARF by the address of `.text`.

use std::vec::Vec;

use object::elf::{FileHeader64, SHF_EXECINSTR, SectionHeader64};
use object::write::{StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, LittleEndian as LE, SectionKind, SymbolKind, pod,
};

use super::outline::Outline;
use super::{CODE_ALIGNMENT, ElfError, File, Source, dwarf, encoding, section, symbol, unwind};
use crate::Listing;

impl Listing<'_> {
    /// An ELF file for gdb's JIT interface, with the names, the lines and the frames of this code, which
    /// is mapped at `address`.
    pub fn symbol_file(&self, address: u64, source: &dyn Source) -> Result<Vec<u8>, ElfError> {
        let outline = Outline::of_listing(self);
        let mut file = File::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let text = file.section_id(StandardSection::Text);
        file.set_section_data(text, outline.code.to_vec(), CODE_ALIGNMENT);
        for function in &outline.functions {
            let name = (outline.name)(function.index);
            let symbol = symbol(&name, SymbolKind::Text, SymbolSection::Section(text))?;
            let (value, size) = (function.start.into(), (function.end - function.start).into());
            file.add_symbol(Symbol { value, size, ..symbol });
        }
        let mut sections =
            dwarf::sections(&outline, &mut [].into_iter(), source).map_err(encoding)?;
        // `.eh_frame` would have to be within 2 GiB of the code.
        let frames = unwind::debug_frames(&outline).map_err(encoding)?;
        sections.push((".debug_frame", SectionKind::Debug, frames));
        section::add(&mut file, text, sections)?;
        let mut bytes = file.write().map_err(encoding)?;
        place_code(&mut bytes, address).ok_or_else(|| encoding("it has no code"))?;
        Ok(bytes)
    }
}

/// Sets the address of the code's section, which the writer leaves 0.
fn place_code(file: &mut [u8], address: u64) -> Option<()> {
    let (header, _) = pod::from_bytes::<FileHeader64<LE>>(file).ok()?;
    let (start, count) = (header.e_shoff.get(LE) as usize, header.e_shnum.get(LE).into());
    let (sections, _) =
        pod::slice_from_bytes_mut::<SectionHeader64<LE>>(&mut file[start..], count).ok()?;
    let text =
        sections.iter_mut().find(|it| it.sh_flags.get(LE) & u64::from(SHF_EXECINSTR) != 0)?;
    text.sh_addr.set(LE, address);
    Some(())
}
