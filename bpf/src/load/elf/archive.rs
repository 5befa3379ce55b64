//! Reads an archive of objects into one image, and joins their externs to each other's symbols.
//!
//! Unlike a system's linker it reads every member, since linking takes only what the entries reach
//! anyway. What no member defines stays an extern, for the host.

use core::fmt::Write;

use object::LittleEndian as LE;
use object::read::archive::ArchiveFile;
use object::read::elf::Sym;
use stillpoint_mem::{Fallible, Map, Vec};

use super::{ElfReader, LoadedAs};
use crate::load::image::{Image, Referent};
use crate::model::ErrorKind::{Malformed, Unsupported};
use crate::model::{Error, Strings};

/// Of several definitions of a name, the first of the strongest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Weak,
    /// A variable that `-fcommon` left tentative, with its size.
    Common(u64),
    Strong,
}

pub type Definitions<'f, 'a> = Map<'a, &'f str, (Strength, Referent)>;

pub fn read(file: &[u8], image: &mut Image) -> Result<(), Error> {
    let damaged = |_| Malformed("the archive is invalid or cut off");
    let mut definitions = Definitions::new(image.memory());
    image.is_object = true;
    for member in ArchiveFile::parse(file).map_err(damaged)?.members() {
        let object = member.and_then(|member| member.data(file)).map_err(damaged)?;
        super::read(object, image, Some(&mut definitions))?;
    }

    for target in image.relocations.values_mut() {
        *target = resolve(*target, &definitions, &image.strings);
    }
    for data in &mut image.data {
        for (_, target) in &mut data.pointers {
            *target = resolve(*target, &definitions, &image.strings);
        }
    }
    #[cfg(feature = "linux")]
    for member in image.declared.members.iter_mut() {
        member.target = resolve(member.target, &definitions, &image.strings);
    }
    // A name is that of the definition that counts, which hides any other.
    #[cfg(feature = "linux")]
    image.declared.variables.retain(|it| match definitions.get(&image.strings.get(it.name)) {
        Some(&(_, Referent::Data { section, offset })) if !it.is_setting => {
            (section, offset) == (it.home, it.at.into())
        }
        _ => true,
    });
    Ok(number_namesakes(image, &definitions)?)
}

/// A host finds a map by its name, which several members may have given to static or weak ones. The definition that
/// counts keeps it, and the others become `name.1`, `name.2` and so on.
#[inline(never)]
fn number_namesakes(image: &mut Image, definitions: &Definitions) -> Fallible {
    let memory = image.memory();
    // For each name, how many maps have it and how many of those have been numbered.
    let (mut namesakes, mut numbered) = (Map::new(memory), Vec::new(memory));
    for &(name, _) in &image.maps {
        namesakes.get_or_insert(image.strings.get(name), (0u32, 0u32))?.0 += 1;
    }
    for (index, &(name, _)) in (0u32..).zip(&image.maps) {
        let name = image.strings.get(name);
        let counts = matches!(definitions.get(&name), Some(&(_, Referent::Map(it))) if it == index);
        if !counts && let Some((2.., number)) = namesakes.get_mut(&name) {
            *number += 1;
            numbered.push((index, *number))?;
        }
    }
    drop(namesakes);
    for &(index, number) in &numbered {
        let (name, mut suffix) = (&mut image.maps[index as usize].0, heapless::String::<11>::new());
        // A dot and any `u32` fit.
        let _ = write!(suffix, ".{number}");
        let mut spelling = Vec::from_slice(image.strings.get(*name).as_bytes(), memory)?;
        spelling.extend_from_slice(suffix.as_bytes())?;
        *name = image.strings.add(&spelling)?;
    }
    Ok(())
}

/// `target`, or its definition if it is an extern that has one.
fn resolve(
    target: Referent,
    definitions: &Map<&str, (Strength, Referent)>,
    strings: &Strings,
) -> Referent {
    let Referent::Extern { name, offset: addend, .. } = target else { return target };
    match definitions.get(&strings.get(name)).map(|&(_, definition)| definition) {
        None => target,
        Some(Referent::Code { slot, offset }) => {
            Referent::Code { slot, offset: offset.wrapping_add(addend) }
        }
        Some(Referent::Data { section, offset }) => {
            Referent::Data { section, offset: offset.wrapping_add(addend) }
        }
        Some(Referent::Number(number)) => Referent::Number(number.wrapping_add_signed(addend)),
        Some(Referent::Map(_)) if addend != 0 => {
            Referent::refused(name, "a map has no members to read: pass its address to a helper")
        }
        Some(definition) => definition,
    }
}

impl<'f> ElfReader<'f, '_, '_> {
    /// Adds the symbols that this member defines for the others.
    #[inline(never)]
    pub(super) fn add_definitions(&mut self, all: &mut Definitions<'f, '_>) -> Result<(), Error> {
        for (index, symbol) in self.symbols.enumerate() {
            // clang makes the symbols of jump tables global, with the same names in every object.
            let is_table =
                matches!(self.section_of(index, symbol), Some((LoadedAs::JumpTables, _)));
            if symbol.is_local() || symbol.is_undefined(LE) || is_table {
                continue;
            }
            let strength = match () {
                _ if symbol.is_weak() => Strength::Weak,
                _ if symbol.is_common(LE) => Strength::Common(symbol.st_size(LE)),
                _ => Strength::Strong,
            };
            let (name, _) = self.symbol_names.get(symbol.st_name(LE))?;
            match all.get(&name).map(|&(known, _)| known) {
                Some(Strength::Strong) if strength == Strength::Strong => {
                    let why = "two files define this name: rename one, or make them `static`";
                    return Err(Unsupported(why).about(name));
                }
                Some(known) if known >= strength => {}
                _ => {
                    let target = self.referent((index, symbol), 0, true);
                    all.insert(name, (strength, target.map_err(|kind| kind.about(name))?))?;
                }
            }
        }
        Ok(())
    }
}
