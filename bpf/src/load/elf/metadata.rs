//! What an object's BTF adds to its image: maps, source lines, signatures and CO-RE's relocations.

use object::LittleEndian as LE;
use object::elf::SectionHeader64;
use object::read::elf::SectionHeader;
use stillpoint_mem::Map;
#[cfg(feature = "linux")]
use stillpoint_mem::Vec;

use super::{ElfReader, LoadedAs, slot_at};
use crate::load::btf::{Btf, Extension};
use crate::load::image::Referent;
#[cfg(feature = "linux")]
use crate::load::image::declarations::{TypeRelocation, TypedObject};
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::{Error, SourceLine, string_at};

impl<'f> ElfReader<'f, '_, '_> {
    fn section_named(&self, name: &str) -> Result<Option<&'f SectionHeader64<LE>>, ErrorKind> {
        let mut headers = self.headers.iter().filter(|header| self.is_named(header, name));
        match (headers.next(), headers.next()) {
            (_, Some(_)) => Err(Unsupported("there are two sections of this name")),
            (only, None) => Ok(only),
        }
    }

    fn contents_named(&mut self, name: &str) -> Result<Option<&'f [u8]>, ErrorKind> {
        self.section_named(name)?.map(|header| self.contents(header)).transpose()
    }

    #[inline(never)]
    pub(super) fn add_metadata(&mut self) -> Result<(), Error> {
        let maps = self.section_named(".maps").map_err(|kind| kind.about(".maps"))?;
        let mut btf = Btf::empty(self.image.memory());
        let has_types = self.read_types(&mut btf).map_err(|kind| kind.about(".BTF"))?;
        if maps.is_some() && !has_types {
            return Err(Unsupported("maps need their types: compile with -g").about(".maps"));
        }
        self.add_maps(&btf)?;
        for (name, id) in btf.variables(".kconfig") {
            self.settings.insert(name, btf.size(id).map_err(|kind| kind.about(name))?)?;
        }
        #[cfg(feature = "linux")]
        self.add_variables(&btf)?;
        self.add_extension(&btf).map_err(|kind| kind.about(".BTF.ext"))
    }

    /// Fills the empty `btf` from `.BTF`, and says whether there is such a section.
    #[inline(never)]
    fn read_types(&mut self, btf: &mut Btf<'f, '_>) -> Result<bool, ErrorKind> {
        let Some(section) = self.contents_named(".BTF")? else { return Ok(false) };
        btf.read(section).map(|()| true)
    }

    /// Whether BTF can describe every type of the source. It lacks C's complex numbers, which DWARF
    /// names `complex`, and the classes of C++, where names are mangled. The compiler's own name
    /// shows that DWARF's strings are all here, and not stripped, split off or compressed.
    fn is_btf_complete(&self) -> bool {
        let header = self.headers.iter().find(|header| self.is_named(header, ".debug_str"));
        let strings = header.and_then(|header| header.data(LE, self.file).ok()).unwrap_or_default();
        const COMPILER: &[u8] = b"clang version";
        let mut has_compiler = false;
        for text in strings.split(|&byte| byte == 0) {
            if matches!(text, b"complex" | [b'_', b'Z', ..]) {
                return false;
            }
            has_compiler = has_compiler || text.windows(COMPILER.len()).any(|it| it == COMPILER);
        }
        has_compiler
    }

    #[inline(never)]
    fn add_extension(&mut self, btf: &Btf) -> Result<(), ErrorKind> {
        let Some(extension) = self.contents_named(".BTF.ext")? else { return Ok(()) };
        let extension = Extension::parse(extension)?;
        // Records name their section, so those of two that share a name cannot be placed.
        let mut by_name = Map::new(self.image.memory());
        for (header, &section) in self.headers.iter().zip(&self.sections) {
            if matches!(section, LoadedAs::Code { .. }) {
                let name = self.section_name(header);
                by_name.insert(name, by_name.get(&name).is_none().then_some(section))?;
            }
        }
        let find = &|name| by_name.get(&string_at(btf.strings, name)).copied().flatten();
        let slot = |section: Option<LoadedAs>, offset: u32| slot_at(section?, offset.into());
        let is_complete = self.is_btf_complete();
        let image = &mut *self.image;
        let strings = image.strings.add(btf.strings)?;

        extension.functions.each(find, &mut |section, [offset, id, ..]| {
            if let (Some(slot), Some(signature)) =
                (slot(section, offset), btf.signature(id, is_complete))
            {
                image.signatures.insert(slot, signature)?;
            }
            Ok(())
        })?;
        image
            .lines
            .reserve(image.slots.len(), extension.lines.most_records().min(image.slots.len()))?;
        extension.lines.each(find, &mut |section, [offset, file, source, place]| {
            // Line 0 marks code that clang merged. The line before it is the best guess.
            if let (Some(slot), number @ 1..) = (slot(section, offset), place >> 10) {
                let (file, source) = (strings.at(file), strings.at(source));
                image.lines.insert(slot, SourceLine { file, number, source })?;
            }
            Ok(())
        })?;
        #[cfg(feature = "linux")]
        let mut relocations = Vec::new(image.memory());
        extension.relocations.each(find, &mut |section, [offset, root, _path, _kind]| {
            let slot = slot(section, offset);
            let slot = slot.ok_or(Unsupported("a CO-RE relocation has no certain place"))?;
            #[cfg(feature = "linux")]
            relocations.push(TypeRelocation { slot, root, path: _path, kind: _kind })?;
            let pending = Referent::ByType(strings.at(btf.name_offset(root)));
            let earlier = image.relocations.insert(slot, pending)?;
            earlier.map_or(Ok(()), |_| Err(Malformed("two relocations patch the same bytes")))
        })?;
        #[cfg(feature = "linux")]
        if !relocations.is_empty() {
            let btf = Vec::from_slice(btf.section, image.memory())?;
            image.declared.typed_objects.push(TypedObject { btf, relocations })?;
        }
        Ok(())
    }
}
