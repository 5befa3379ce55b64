//! Reads the relocatable ELF objects that clang writes for eBPF.
//!
//! Nothing that could change a result is skipped. Damage refuses the file, and so does what concerns
//! every entry, such as a constructor. Anything else that is not supported becomes a
//! [refusal](super::image::Referent::Refused) wherever it is used, so that only the entries that reach it
//! are refused.

mod archive;
mod code_tables;
mod maps;
#[cfg(feature = "linux")]
mod members;
mod metadata;
mod relocations;
#[cfg(feature = "linux")]
mod variables;

use archive::Definitions;
use maps::MapSymbol;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{SectionIndex, SymbolIndex};
use stillpoint_mem::{Allocator, Map, Memory, Vec};

use crate::load::image::{CodeSymbol, Image, Linkage};
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::isa::InstSlot;
use crate::model::limits::MAX_NAME_BYTES;
use crate::model::{Error, Text, string_at};

type ElfHeader = FileHeader64<LE>;

const SLOT: u64 = InstSlot::BYTES as u64;

/// What a section of the file became.
#[derive(Clone, Copy)]
enum LoadedAs {
    Code {
        start: u32,
        len: u32,
    },
    Data(u32),
    /// Definitions of maps, in the section with this index.
    Maps(u32),
    /// Each of its tables becomes data when an instruction refers to it.
    JumpTables,
    /// It is no part of a program's memory. One that refers to it is refused for this reason.
    Unloaded(&'static str),
}

/// A string table of the file, and its copy in the image.
#[derive(Clone, Copy)]
struct Names<'f> {
    bytes: &'f [u8],
    copy: Text,
}

impl<'f> Names<'f> {
    /// The name at `offset`. Only a long one is cut short, so that none can pass for another.
    fn get(self, offset: u32) -> Result<(&'f str, Text), ErrorKind> {
        let name = string_at(self.bytes, offset);
        // A cut may fall inside a character.
        let is_long = name.len() + char::MAX.len_utf8() > MAX_NAME_BYTES;
        if !is_long && self.bytes.get(offset as usize + name.len()) != Some(&0) {
            return Err(Malformed("a name is not UTF-8, or lies outside its table"));
        }
        Ok((name, self.copy.at(offset)))
    }
}

struct ElfReader<'f, 'i, 'a> {
    file: &'f [u8],
    image: &'i mut Image<'a>,
    headers: SectionTable<'f, ElfHeader>,
    symbols: SymbolTable<'f, ElfHeader>,
    section_names: Names<'f>,
    symbol_names: Names<'f>,
    sections: Vec<'a, LoadedAs>,
    /// In the order of their places.
    maps: Vec<'a, MapSymbol>,
    /// The externs that are declared `__kconfig`, with their sizes.
    settings: Map<'a, &'f str, u32>,
    /// The section made for each of those, each common symbol and each jump table.
    made_sections: Map<'a, u32, u32>,
    /// Whether it is one of an archive, so that another may override its weak symbols.
    is_member: bool,
    /// Sections may overlap, so reading is bounded by the file's length instead of their number.
    unread: usize,
}

fn header(file: &[u8]) -> Result<&ElfHeader, ErrorKind> {
    let Some(&[0x7f, b'E', b'L', b'F', _, order, .., low, high]) = file.first_chunk::<20>() else {
        return Err(ErrorKind::NotElf);
    };
    let is_big = order == elf::ELFDATA2MSB;
    match if is_big { u16::from_be_bytes([low, high]) } else { u16::from_le_bytes([low, high]) } {
        elf::EM_BPF | elf::EM_NONE if is_big => return Err(ErrorKind::BigEndian),
        // LLVM wrote no machine before version 3.9.
        elf::EM_BPF | elf::EM_NONE => {}
        machine => return Err(ErrorKind::NotBpf(machine)),
    }
    let header = ElfHeader::parse(file).map_err(|_| Malformed("the ELF header is invalid"))?;
    if header.e_type(LE) != elf::ET_REL {
        return Err(Unsupported("not a relocatable object: build it with `clang -c`"));
    }
    Ok(header)
}

impl<'a> Image<'a> {
    /// Reads a relocatable ELF object, as `clang -target bpf -c` writes it. Source lines and maps
    /// need `-g`.
    ///
    /// It also reads an archive of such objects, as `stillpoint build` or `ar` writes one, and links
    /// all of them with each other.
    pub fn from_elf(object: &[u8], allocator: &'a (impl Allocator + Sync)) -> Result<Self, Error> {
        Self::read(object.len(), Memory::new(allocator), &mut |image| {
            if object.starts_with(&object::archive::MAGIC) {
                archive::read(object, image)
            } else {
                read(object, image, None)
            }
        })
    }
}

/// Adds an object to `image`. One of an archive also adds to the archive's `definitions`.
fn read<'f>(
    file: &'f [u8],
    image: &mut Image,
    definitions: Option<&mut Definitions<'f, '_>>,
) -> Result<(), Error> {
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
    let mut reader = ElfReader {
        file,
        image,
        headers,
        symbols,
        section_names,
        symbol_names,
        sections: Vec::with_capacity(headers.len(), memory)?,
        maps: Vec::new(memory),
        settings: Map::new(memory),
        made_sections: Map::new(memory),
        is_member: definitions.is_some(),
        unread: file.len(),
    };
    reader.each_section(ElfReader::add_section)?;
    reader.add_functions()?;
    reader.add_metadata()?;
    // The maps come first, since an initialiser may change what a reference to its map comes to.
    reader.each_section(ElfReader::add_initialisers)?;
    reader.each_section(ElfReader::add_relocations)?;
    reader.each_section(ElfReader::add_frame_sizes)?;
    definitions.map_or(Ok(()), |definitions| reader.add_definitions(definitions))
}

/// Whether `name` is `stem`, alone or before a `.` or a `/`.
fn has_stem(name: &str, stem: &str) -> bool {
    matches!(name.as_bytes().get(stem.len()), None | Some(b'.' | b'/')) && name.starts_with(stem)
}

fn has_flag(header: &SectionHeader64<LE>, flag: u32) -> bool {
    header.sh_flags(LE) & u64::from(flag) != 0
}

/// Whether a section lists functions that run before or after the program.
fn has_constructors(header: &SectionHeader64<LE>, name: &str) -> bool {
    matches!(header.sh_type(LE), elf::SHT_PREINIT_ARRAY | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
        || [".ctors", ".dtors"].iter().any(|stem| has_stem(name, stem))
}

/// Why a section cannot be a program's code or data, if it cannot.
fn why_unloaded(header: &SectionHeader64<LE>, name: &str) -> Option<&'static str> {
    Some(match name.strip_prefix('?').unwrap_or(name) {
        _ if has_flag(header, elf::SHF_EXECINSTR) => return None,
        _ if has_flag(header, elf::SHF_TLS) => {
            "thread-local variables are not supported: use a global, of which each instance has its own"
        }
        name if has_stem(name, "maps") && !cfg!(feature = "linux") => {
            "the section `maps` needs the feature `linux`: declare the map in `.maps`"
        }
        name if has_stem(name, ".struct_ops") => "`struct_ops` maps are not supported",
        name if has_stem(name, ".addr_space") || has_stem(name, ".arena") => {
            "arenas are not supported: use an ordinary global, or `gc_alloc`"
        }
        name if name == ".eh_frame" || !has_flag(header, elf::SHF_ALLOC) => {
            "this section is not loaded, so a program cannot refer to it"
        }
        _ => return None,
    })
}

impl<'f> ElfReader<'f, '_, '_> {
    fn section_name(&self, header: &SectionHeader64<LE>) -> &'f str {
        string_at(self.section_names.bytes, header.sh_name(LE))
    }

    /// Whether a section has this `name`, which is quicker to tell than what name it has.
    fn is_named(&self, header: &SectionHeader64<LE>, name: &str) -> bool {
        let own = self.section_names.bytes.get(header.sh_name(LE) as usize..).unwrap_or_default();
        own.get(name.len()) == Some(&0) && own.starts_with(name.as_bytes())
    }

    /// The section that holds a symbol, with its name.
    fn section_of(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Option<(LoadedAs, Text)> {
        let index = self.symbols.symbol_section(LE, symbol, index).ok()??;
        let name = self.headers.section(index).ok()?.sh_name(LE);
        Some((self.sections[index.0], self.section_names.copy.at(name)))
    }

    fn contents(&mut self, header: &SectionHeader64<LE>) -> Result<&'f [u8], ErrorKind> {
        if has_flag(header, elf::SHF_COMPRESSED) {
            return Err(Unsupported("only debugging sections may be compressed"));
        }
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
        let (name, text) = self.section_names.get(header.sh_name(LE))?;
        let size = header.sh_size(LE);
        if has_constructors(header, name) && size != 0 {
            return Err(Unsupported(
                "constructors and destructors are not supported: call them from the entry",
            ));
        }
        let section = if name == ".jumptables" {
            LoadedAs::JumpTables
        } else if let Some(reason) = why_unloaded(header, name) {
            LoadedAs::Unloaded(reason)
        } else if has_flag(header, elf::SHF_EXECINSTR) {
            let (start, bytes) = (self.image.slots.len() as u32, self.contents(header)?);
            if bytes.len() as u64 != size {
                return Err(Malformed("the file does not hold this code"));
            }
            self.image.add_code(text, bytes)?;
            LoadedAs::Code { start, len: self.image.slots.len() as u32 - start }
        } else if self.is_named(header, ".maps") || has_stem(name, "maps") {
            LoadedAs::Maps(self.sections.len() as u32)
        } else {
            // Constants that hold pointers are writable only for a dynamic linker's sake.
            let writable = has_flag(header, elf::SHF_WRITE) && !has_stem(name, ".data.rel.ro");
            let (data, bytes) = (self.image.add_data(text, writable)?, self.contents(header)?);
            self.image.align_data(data, header.sh_addralign(LE))?;
            self.image.append_data(data, bytes)?;
            self.image.grow_data(data, size - bytes.len() as u64)?;
            LoadedAs::Data(data)
        };
        Ok(self.sections.push(section)?)
    }

    #[inline(never)]
    fn add_functions(&mut self) -> Result<(), Error> {
        // Assembly that exports a label need not give it a type, and old compilers gave none to a static function.
        let is_plain = |symbol: &Sym64<LE>| symbol.st_type() == elf::STT_NOTYPE;
        let has_types =
            !cfg!(feature = "linux") || self.symbols.iter().any(|it| it.st_type() == elf::STT_FUNC);
        for (index, symbol) in self.symbols.enumerate() {
            let Some((LoadedAs::Code { start, len }, _)) = self.section_of(index, symbol) else {
                continue;
            };
            let is_label = symbol.is_local() && (has_types || symbol.st_value(LE) != 0);
            if symbol.st_type() != elf::STT_FUNC && (!is_plain(symbol) || is_label) {
                continue;
            }
            let (spelling, name) = self.symbol_names.get(symbol.st_name(LE))?;
            let (offset, size) = (symbol.st_value(LE), symbol.st_size(LE));
            let end = offset.checked_add(size).filter(|&end| end <= u64::from(len) * SLOT);
            let Some(end) = end.filter(|_| offset.is_multiple_of(SLOT)) else {
                return Err(Malformed("it is misaligned, or outside its section").about(spelling));
            };
            let [slot, end] = [offset, end].map(|offset| start + offset.div_ceil(SLOT) as u32);
            // An empty function at the end of a section is not the first of the next.
            let slots = if slot == start + len { [CodeSymbol::NOWHERE; 2] } else { [slot, end] };
            // A library marks its functions weak and hidden, and they are nobody's entry.
            let is_of_library = symbol.is_weak() && symbol.st_visibility() == elf::STV_HIDDEN;
            let role =
                if symbol.is_local() || is_of_library { Linkage::Static } else { Linkage::Global };
            self.image.symbols.push(CodeSymbol { name, slot: slots[0], end: slots[1], role })?;
        }
        Ok(())
    }
}

/// The slot at the byte `offset` of a code section.
fn slot_at(section: LoadedAs, offset: u64) -> Option<u32> {
    let LoadedAs::Code { start, len } = section else { return None };
    (offset.is_multiple_of(SLOT) && offset / SLOT < len.into())
        .then(|| start + (offset / SLOT) as u32)
}
