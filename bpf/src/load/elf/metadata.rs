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
    fn section_named(&self, name: &str) -> Result<Option<&'f SectionHeader64<LE>>, Error> {
        let mut headers = self.headers.iter().filter(|header| self.section_name(header) == name);
        match (headers.next(), headers.next()) {
            (_, Some(_)) => Err(Unsupported("there are two sections of this name").about(name)),
            (only, None) => Ok(only),
        }
    }

    fn contents_named(&mut self, name: &str) -> Result<Option<&'f [u8]>, Error> {
        let header = self.section_named(name)?;
        header.map(|header| self.contents(header).map_err(|kind| kind.about(name))).transpose()
    }

    #[inline(never)]
    pub(super) fn add_metadata(&mut self) -> Result<(), Error> {
        let (memory, has_maps) = (self.image.memory(), self.section_named(".maps")?.is_some());
        let btf = match self.contents_named(".BTF")? {
            Some(section) => Btf::parse(section, memory).map_err(|kind| kind.about(".BTF"))?,
            None if has_maps => {
                return Err(Unsupported("maps need their types: compile with -g").about(".maps"));
            }
            None => Btf::empty(memory),
        };
        self.add_maps(&btf)?;
        for (name, id) in btf.variables(".kconfig") {
            self.settings.insert(name, btf.size(id).map_err(|kind| kind.about(name))?)?;
        }
        #[cfg(feature = "linux")]
        self.add_variables(&btf)?;
        let Some(extension) = self.contents_named(".BTF.ext")? else { return Ok(()) };
        self.add_extension(&btf, extension).map_err(|kind| kind.about(".BTF.ext"))
    }

    /// Whether BTF can describe every type of the source. It lacks C's complex numbers, which DWARF
    /// names `complex`, and the classes of C++, where names are mangled. The compiler's own name
    /// shows that DWARF's strings are all here, and not stripped, split off or compressed.
    fn is_btf_complete(&self) -> bool {
        let header = self.headers.iter().find(|header| self.section_name(header) == ".debug_str");
        let strings = header.and_then(|header| header.data(LE, self.file).ok()).unwrap_or_default();
        let mut strings = strings.split(|&byte| byte == 0);
        let is_compiler = |text| str::from_utf8(text).is_ok_and(|it| it.contains("clang version"));
        strings.clone().any(is_compiler)
            && !strings.any(|name| name == b"complex" || name.starts_with(b"_Z"))
    }

    #[inline(never)]
    fn add_extension(&mut self, btf: &Btf, extension: &[u8]) -> Result<(), ErrorKind> {
        let extension = Extension::parse(extension)?;
        // Records name their section, so those of two that share a name cannot be placed.
        let mut by_name = Map::new(self.image.memory());
        for (header, &section) in self.headers.iter().zip(&self.sections) {
            if matches!(section, LoadedAs::Code { .. }) {
                let name = self.section_name(header);
                by_name.insert(name, by_name.get(&name).is_none().then_some(section))?;
            }
        }
        let find = |name| by_name.get(&string_at(btf.strings, name)).copied().flatten();
        let slot = |section: Option<LoadedAs>, offset: u32| slot_at(section?, offset.into());
        let is_complete = self.is_btf_complete();
        let image = &mut *self.image;
        let strings = image.strings.add(btf.strings)?;

        extension.functions.each(find, |section, [offset, id]| {
            if let (Some(slot), Some(signature)) =
                (slot(section, offset), btf.signature(id, is_complete))
            {
                image.signatures.insert(slot, signature)?;
            }
            Ok(())
        })?;
        extension.lines.each(find, |section, [offset, file, source, place]| {
            // Line 0 marks code that clang merged. The line before it is the best guess.
            if let (Some(slot), number @ 1..) = (slot(section, offset), place >> 10) {
                let (file, source) = (strings.at(file), strings.at(source));
                image.lines.insert(slot, SourceLine { file, number, source })?;
            }
            Ok(())
        })?;
        #[cfg(feature = "linux")]
        let mut relocations = Vec::new(image.memory());
        extension.relocations.each(find, |section, [offset, root, _path, _kind]| {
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
