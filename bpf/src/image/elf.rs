//! Reads the relocatable ELF objects that clang writes for eBPF.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Rel64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{SectionIndex, SymbolIndex};
use stillpoint_codegen::mem::{Map, Vec};

use super::btf::Btf;
use super::{Image, Role, Symbol, Target};
use crate::error::ErrorKind::{self, Malformed, Unsupported};
use crate::error::{Error, within};
use crate::isa::{self, Meaning, Slot};
use crate::limits::MAX_MAPS;
use crate::strings::{Text, string_at};

type Header = FileHeader64<LE>;

/// A pointer in data. `object` has no name for it.
const R_BPF_64_ABS64: u32 = 2;
const SLOT: u64 = Slot::BYTES as u64;

/// What a section of the file became.
#[derive(Clone, Copy)]
enum Section {
    Ignored,
    Code {
        start: u32,
        len: u32,
    },
    Data(u32),
    Maps,
    /// `struct bpf_map_def` in a section named `maps`, which libbpf has dropped too.
    LegacyMaps,
}

/// A string table of the file, and its copy in the image.
#[derive(Clone, Copy)]
struct Names<'f> {
    bytes: &'f [u8],
    copy: Text,
}

struct Reader<'f, 'i, 'a> {
    file: &'f [u8],
    image: &'i mut Image<'a>,
    headers: SectionTable<'f, Header>,
    symbols: SymbolTable<'f, Header>,
    section_names: Names<'f>,
    symbol_names: Names<'f>,
    sections: Vec<'a, Section>,
    /// The map at each offset of `.maps`.
    maps: Map<'a, u64, u32>,
    /// The section made for each common symbol.
    commons: Map<'a, u32, u32>,
    /// Sections may overlap, so reading is bounded by the file's length instead of their number.
    unread: usize,
}

fn header(file: &[u8]) -> Result<&Header, ErrorKind> {
    let Some(&[0x7f, b'E', b'L', b'F', _, order, .., low, high]) = file.first_chunk::<20>() else {
        return Err(ErrorKind::NotElf);
    };
    let is_big = order == elf::ELFDATA2MSB;
    match if is_big { u16::from_be_bytes([low, high]) } else { u16::from_le_bytes([low, high]) } {
        elf::EM_BPF if is_big => return Err(ErrorKind::BigEndian),
        elf::EM_BPF => {}
        machine => return Err(ErrorKind::NotBpf(machine)),
    }
    let header = Header::parse(file).map_err(|_| Malformed("the ELF header is invalid"))?;
    if header.e_type(LE) != elf::ET_REL {
        return Err(Unsupported("not a relocatable object: build it with `clang -c`"));
    }
    Ok(header)
}

pub fn read(file: &[u8], image: &mut Image) -> Result<(), Error> {
    let header = header(file)?;
    let cut = |_| Malformed("the section table is invalid or cut off");
    let headers = header.sections(LE, file).map_err(cut)?;
    let symbols = headers.symbols(LE, file, elf::SHT_SYMTAB);
    let symbols = symbols.map_err(|_| Malformed("the symbol table is invalid or cut off"))?;
    let mut names = |index| -> Result<Names, ErrorKind> {
        let bytes = headers.section(index).and_then(|section| section.data(LE, file));
        let bytes = bytes.map_err(|_| Malformed("a table of names is missing or cut off"))?;
        Ok(Names { bytes, copy: image.strings.add(bytes)? })
    };
    let index = SectionIndex(header.shstrndx(LE, file).map_err(cut)? as usize);
    let section_names = names(index)?;
    let is_shared = symbols.is_empty() || symbols.string_section() == index;
    let symbol_names = if is_shared { section_names } else { names(symbols.string_section())? };

    image.is_object = true;
    let memory = image.memory();
    let mut reader = Reader {
        file,
        image,
        headers,
        symbols,
        section_names,
        symbol_names,
        sections: Vec::with_capacity(headers.len(), memory)?,
        maps: Map::new(memory),
        commons: Map::new(memory),
        unread: file.len(),
    };
    reader.each_section(Reader::add_section)?;
    reader.add_functions()?;
    reader.add_btf()?;
    reader.each_section(Reader::add_relocations)
}

impl<'f> Reader<'f, '_, '_> {
    fn section_name(&self, header: &SectionHeader64<LE>) -> &'f str {
        string_at(self.section_names.bytes, header.sh_name(LE))
    }

    fn symbol_name(&self, symbol: &Sym64<LE>) -> &'f str {
        string_at(self.symbol_names.bytes, symbol.st_name(LE))
    }

    fn section_of(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Section {
        let section = self.symbols.symbol_section(LE, symbol, index).ok().flatten();
        section.and_then(|index| self.sections.get(index.0).copied()).unwrap_or(Section::Ignored)
    }

    fn contents(&mut self, header: &SectionHeader64<LE>) -> Result<&'f [u8], ErrorKind> {
        let bytes = header.data(LE, self.file).map_err(|_| Malformed("the section is cut off"))?;
        self.unread = self.unread.checked_sub(bytes.len()).ok_or(Malformed("sections overlap"))?;
        Ok(bytes)
    }

    fn each_section(
        &mut self,
        visit: fn(&mut Self, &SectionHeader64<LE>) -> Result<(), ErrorKind>,
    ) -> Result<(), Error> {
        self.headers.iter().try_for_each(|header| {
            visit(self, header).map_err(|kind| kind.about(self.section_name(header)))
        })
    }

    fn add_section(&mut self, header: &SectionHeader64<LE>) -> Result<(), ErrorKind> {
        let has = |flag: u32| header.sh_flags(LE) & u64::from(flag) != 0;
        let text = self.section_names.copy.at(header.sh_name(LE));
        let section = match self.section_name(header) {
            _ if !has(elf::SHF_ALLOC) => Section::Ignored,
            _ if has(elf::SHF_EXECINSTR) => {
                let (start, bytes) = (self.image.slots.len() as u32, self.contents(header)?);
                self.image.add_code(text, bytes)?;
                Section::Code { start, len: self.image.slots.len() as u32 - start }
            }
            ".eh_frame" => Section::Ignored,
            ".maps" => Section::Maps,
            "maps" => Section::LegacyMaps,
            name => {
                // Constants that hold pointers are writable only for a dynamic linker's sake.
                let writable = has(elf::SHF_WRITE) && !name.starts_with(".data.rel.ro");
                let (data, bytes) = (self.image.add_data(text, writable)?, self.contents(header)?);
                self.image.align_data(data, header.sh_addralign(LE))?;
                self.image.append_data(data, bytes)?;
                self.image.grow_data(data, header.sh_size(LE) - bytes.len() as u64)?;
                Section::Data(data)
            }
        };
        Ok(self.sections.push(section)?)
    }

    fn add_functions(&mut self) -> Result<(), Error> {
        for (index, symbol) in self.symbols.enumerate() {
            let section = self.section_of(index, symbol);
            let is_function = symbol.st_type() == elf::STT_FUNC || !symbol.is_local();
            if let Some(slot) = slot_at(section, symbol.st_value(LE)).filter(|_| is_function) {
                let name = self.symbol_names.copy.at(symbol.st_name(LE));
                let role = if symbol.is_local() { Role::Static } else { Role::Global };
                self.image.symbols.push(Symbol { name, slot, role })?;
            }
        }
        Ok(())
    }

    fn contents_named(&mut self, name: &str) -> Result<Option<&'f [u8]>, Error> {
        let header = self.headers.iter().find(|header| self.section_name(header) == name);
        header.map(|header| self.contents(header).map_err(|kind| kind.about(name))).transpose()
    }

    #[inline(never)]
    fn add_btf(&mut self) -> Result<(), Error> {
        let btf = self.contents_named(".BTF")?.map(Btf::parse).transpose();
        let btf = btf.map_err(|kind| kind.about(".BTF"))?;
        if self.sections.iter().any(|section| matches!(section, Section::Maps)) {
            let missing = || Unsupported("maps need their types: compile with -g").about(".maps");
            self.add_maps(btf.ok_or_else(missing)?)?;
        }
        if let (Some(btf), Some(extension)) = (btf, self.contents_named(".BTF.ext")?) {
            self.add_lines(btf, extension).map_err(|kind| kind.about(".BTF.ext"))?;
        }
        Ok(())
    }

    /// BTF leaves its variables' offsets at zero, so a map's place comes from its symbol.
    fn add_maps(&mut self, btf: Btf) -> Result<(), Error> {
        let types = btf.types(self.image.memory()).map_err(|kind| kind.about(".BTF"))?;
        for (index, symbol) in self.symbols.enumerate() {
            let in_maps = matches!(self.section_of(index, symbol), Section::Maps);
            if !in_maps || symbol.st_type() != elf::STT_OBJECT {
                continue;
            }
            let (name, number) = (self.symbol_name(symbol), self.image.maps.len() as u32);
            within(u64::from(number) + 1, MAX_MAPS, "maps")?;
            let definition = types.map(name).map_err(|kind| kind.about(name))?;
            self.image.maps.push((self.symbol_names.copy.at(symbol.st_name(LE)), definition))?;
            self.maps.insert(symbol.st_value(LE), number)?;
        }
        Ok(())
    }

    fn add_lines(&mut self, btf: Btf, extension: &[u8]) -> Result<(), ErrorKind> {
        let mut by_name = Map::new(self.image.memory());
        for (header, &section) in self.headers.iter().zip(&self.sections) {
            by_name.insert(self.section_name(header), section)?;
        }
        let strings = self.image.strings.add(btf.strings)?;
        btf.lines(extension, strings, &mut |section, offset, line| match by_name
            .get(&section)
            .and_then(|&section| slot_at(section, offset.into()))
        {
            Some(slot) => self.image.lines.insert(slot, line).map(drop),
            None => Ok(()),
        })
    }

    fn add_relocations(&mut self, header: &SectionHeader64<LE>) -> Result<(), ErrorKind> {
        let patched = self.sections.get(header.sh_info(LE) as usize).copied();
        let Some(patched @ (Section::Code { .. } | Section::Data(_))) = patched else {
            return Ok(());
        };
        match header.sh_type(LE) {
            elf::SHT_REL => {}
            elf::SHT_RELA => return Err(Unsupported("eBPF relocations have no addend field")),
            _ => return Ok(()),
        }
        let relocations = object::pod::slice_from_all_bytes::<Rel64<LE>>(self.contents(header)?);
        for relocation in relocations.map_err(|()| Malformed("the last relocation is cut off"))? {
            match patched {
                Section::Data(section) => self.relocate_data(section, relocation)?,
                _ => self.relocate_code(patched, relocation)?,
            }
        }
        Ok(())
    }

    fn relocate_code(&mut self, section: Section, relocation: &Rel64<LE>) -> Result<(), ErrorKind> {
        let at = slot_at(section, relocation.r_offset.get(LE)).ok_or(MISPLACED)?;
        let slot = self.image.slots[at as usize];
        let meaning = isa::decode(slot).map(|decoded| decoded.form.meaning);
        let addend = match (relocation.r_type(LE), meaning) {
            (elf::R_BPF_64_64, Ok(Meaning::LoadWide)) => i64::from(slot.imm),
            (elf::R_BPF_64_32, Ok(Meaning::CallLocal)) => (i64::from(slot.imm) + 1) * SLOT as i64,
            _ => return Err(Malformed("a relocation does not fit its instruction")),
        };
        let target = self.target(relocation, addend)?;
        self.image.relocations.insert(at, target)?;
        Ok(())
    }

    fn relocate_data(&mut self, section: u32, relocation: &Rel64<LE>) -> Result<(), ErrorKind> {
        if relocation.r_type(LE) != R_BPF_64_ABS64 {
            return Err(Unsupported("a pointer in data must be 64 bits wide"));
        }
        let at = u32::try_from(relocation.r_offset.get(LE)).map_err(|_| MISPLACED)?;
        let addend = *self.image.data[section as usize].contents.word_mut(at).ok_or(MISPLACED)?;
        let target = self.target(relocation, i64::from_le_bytes(addend))?;
        Ok(self.image.data[section as usize].pointers.push((at, target))?)
    }

    fn target(&mut self, relocation: &Rel64<LE>, addend: i64) -> Result<Target, ErrorKind> {
        let index = SymbolIndex(relocation.r_sym(LE) as usize);
        let stray = Malformed("a relocation points at nothing");
        let Ok(symbol) = self.symbols.symbol(index) else { return Err(stray) };
        let name = self.symbol_names.copy.at(symbol.st_name(LE));
        if symbol.is_undefined(LE) {
            return Ok(Target::Extern(name));
        }
        if symbol.is_common(LE) {
            return Ok(Target::Data { section: self.common(index, symbol, name)?, offset: addend });
        }
        let offset = symbol.st_value(LE).wrapping_add_signed(addend);
        match self.section_of(index, symbol) {
            code @ Section::Code { .. } => slot_at(code, offset).map(Target::Code).ok_or(stray),
            Section::Data(section) => Ok(Target::Data { section, offset: offset as i64 }),
            Section::Maps => self.maps.get(&offset).copied().map(Target::Map).ok_or(stray),
            Section::LegacyMaps => {
                Err(Unsupported("a map in the old section `maps`: declare it in `.maps`, with BTF"))
            }
            Section::Ignored => Err(stray),
        }
    }

    /// The data section of a variable that `-fcommon` left without one.
    fn common(
        &mut self,
        index: SymbolIndex,
        symbol: &Sym64<LE>,
        name: Text,
    ) -> Result<u32, ErrorKind> {
        if let Some(&section) = self.commons.get(&(index.0 as u32)) {
            return Ok(section);
        }
        let section = self.image.add_data(name, true)?;
        self.image.align_data(section, symbol.st_value(LE))?;
        self.image.grow_data(section, symbol.st_size(LE))?;
        self.commons.insert(index.0 as u32, section)?;
        Ok(section)
    }
}

const MISPLACED: ErrorKind = Malformed("a relocation lies outside its section");

/// The slot at the byte `offset` of a code section.
fn slot_at(section: Section, offset: u64) -> Option<u32> {
    let Section::Code { start, len } = section else { return None };
    (offset.is_multiple_of(SLOT) && offset / SLOT < len.into())
        .then(|| start + (offset / SLOT) as u32)
}
