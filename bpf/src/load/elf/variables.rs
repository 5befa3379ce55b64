//! The variables that a host can name: the object's own, and its `__kconfig` externs.

use object::LittleEndian as LE;
use object::SymbolIndex;
use object::elf::{self, Sym64};
use object::read::elf::Sym;
use stillpoint_mem::Map;

use super::{ElfReader, LoadedAs};
use crate::load::btf::Btf;
use crate::load::image::Referent;
use crate::model::{Error, ErrorKind, Variable};

/// The `__kconfig` externs that have a value unless the host gives another. They describe the Linux whose
/// helpers we have.
const DEFAULT_SETTINGS: [(&str, u64); 2] =
    [("LINUX_KERNEL_VERSION", 6 << 16 | 12 << 8), ("CONFIG_HZ", 250)];

impl ElfReader<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn add_variables(&mut self, btf: &Btf) -> Result<(), Error> {
        let mut constants = Map::new(self.image.memory());
        for (name, is_volatile) in btf.constants() {
            constants.insert(name, is_volatile)?;
        }
        for (index, symbol) in self.symbols.enumerate() {
            let may_be_variable = symbol.st_type() == elf::STT_OBJECT
                || symbol.is_common(LE)
                || symbol.is_undefined(LE);
            if !may_be_variable {
                continue;
            }
            // A symbol whose name is damaged refuses the file only if something refers to it.
            let Ok((spelling, name)) = self.symbol_names.get(symbol.st_name(LE)) else { continue };
            let setting = self.settings.get(&spelling).copied().filter(|_| symbol.is_undefined(LE));
            let is_volatile = constants.get(&spelling).copied();
            let place = match setting {
                Some(size) => self.add_setting(index, symbol, size).map(|it| Some((it, 0, size))),
                None => self.place_of(index, symbol, is_volatile == Some(true)),
            };
            if let Some((home, at, size)) = place.map_err(|kind| kind.about(spelling))? {
                let is_setting = setting.is_some();
                let is_plain_constant = !is_setting && is_volatile == Some(false);
                let variable = Variable { name, home, at, size, is_setting, is_plain_constant };
                self.image.declared.variables.push(variable)?;
            }
        }
        Ok(())
    }

    /// The data section, the offset and the size of a symbol that is a variable.
    fn place_of(
        &mut self,
        index: SymbolIndex,
        symbol: &Sym64<LE>,
        is_volatile: bool,
    ) -> Result<Option<(u32, u32, u32)>, ErrorKind> {
        let (spelling, name) = self.symbol_names.get(symbol.st_name(LE))?;
        let (section, at) = match self.section_of(index, symbol) {
            _ if symbol.is_common(LE) => (self.common(index, symbol, name)?, 0),
            Some((LoadedAs::Data(section), _)) if symbol.st_type() == elf::STT_OBJECT => {
                (section, symbol.st_value(LE))
            }
            _ => return Ok(None),
        };
        let (data, size) = (&self.image.data[section as usize], symbol.st_size(LE));
        // clang has a dot in the names of literals and of what is local to a function.
        let is_literal = !data.writable && !is_volatile && spelling.contains('.');
        let is_inside = size != 0 && at.saturating_add(size) <= data.size.into();
        Ok((is_inside && !is_literal).then_some((section, at as u32, size as u32)))
    }

    /// Gives a `__kconfig` extern a constant section of its own. As in libbpf, a weak one is zero unless it
    /// is set, and any other has to be.
    fn add_setting(
        &mut self,
        index: SymbolIndex,
        symbol: &Sym64<LE>,
        size: u32,
    ) -> Result<u32, ErrorKind> {
        let (spelling, name) = self.symbol_names.get(symbol.st_name(LE))?;
        let section = self.image.add_data(name, false)?;
        self.made_sections.insert(index.0 as u32, section)?;
        let why = match DEFAULT_SETTINGS.iter().find(|(known, _)| *known == spelling) {
            // The type may be signed, so its top bit is not for the value.
            Some((_, value)) if size <= 8 && value.ilog2() + 1 < 8 * size => {
                self.image.append_data(section, &value.to_le_bytes()[..size as usize])?;
                return Ok(section);
            }
            Some(_) => {
                Some("this `__kconfig` extern's type cannot hold its value: make it an `int`")
            }
            None if symbol.is_weak() => None,
            None => Some(
                "this `__kconfig` extern has no value: have the host set it, or make it `__weak`",
            ),
        };
        self.image.grow_data(section, size.into())?;
        // Setting a variable removes its pointers, and so this refusal.
        let refusal = why.map(|why| (0, Referent::refused(name, why)));
        self.image.data[section as usize].pointers.extend(refusal)?;
        Ok(section)
    }
}
