//! Reads the two things that BTF still gets right after optimisation: maps and source lines.

use stillpoint_codegen::mem::{Fallible, Map, Memory, Vec};

use crate::code::Line;
use crate::error::ErrorKind::{self, Malformed, Unsupported};
use crate::maps::{MapDefinition, MapType};
use crate::strings::{Text, string_at};

/// The magic number and version 1, in the low three bytes of the first word.
const MAGIC: u32 = 0x01_eb9f;
/// The longest chain of typedefs, qualifiers and array types that is followed. It ends cycles.
const MAX_DEPTH: usize = 32;
const CUT_OFF: ErrorKind = Malformed("the BTF is cut off");
const BAD_TYPE: ErrorKind = Malformed("a BTF type is missing, circular or has no size");

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Takes `len` bytes from the front.
fn take<'f>(bytes: &mut &'f [u8], len: usize) -> Result<&'f [u8], ErrorKind> {
    bytes.split_off(..len).ok_or(CUT_OFF)
}

/// Takes `N` words from the front.
fn words<const N: usize>(bytes: &mut &[u8]) -> Result<[u32; N], ErrorKind> {
    let (words, _) = take(bytes, 4 * N)?.as_chunks();
    Ok(core::array::from_fn(|i| u32::from_le_bytes(words[i])))
}

/// The first two areas that a header describes. `.BTF` and `.BTF.ext` start alike.
fn areas(section: &[u8]) -> Result<[&[u8]; 2], ErrorKind> {
    let [magic, header, first, first_len, second, second_len] = words(&mut { section })?;
    if magic & 0xff_ffff != MAGIC {
        return Err(Malformed("this is not little-endian BTF of version 1"));
    }
    let area = |start: u32, len: u32| {
        let rest = section.get(header as usize + start as usize..);
        take(&mut rest.ok_or(CUT_OFF)?, len as usize)
    };
    Ok([area(first, first_len)?, area(second, second_len)?])
}

#[derive(Clone, Copy)]
pub struct Btf<'f> {
    types: &'f [u8],
    pub strings: &'f [u8],
}

#[derive(Clone, Copy)]
struct Type<'f> {
    name: u32,
    kind: u32,
    /// Its size or the type that it refers to, according to the kind.
    operand: u32,
    /// Its members or other details.
    tail: &'f [u8],
}

pub struct Types<'f, 'a> {
    strings: &'f [u8],
    /// From id 1 on.
    types: Vec<'a, Type<'f>>,
    /// The type of each variable of `.maps`.
    maps: Map<'a, &'f str, u32>,
}

impl<'f> Btf<'f> {
    pub fn parse(section: &'f [u8]) -> Result<Self, ErrorKind> {
        areas(section).map(|[types, strings]| Btf { types, strings })
    }

    /// Calls `visit` with the section, byte offset and line of each record of `.BTF.ext`. `copy`
    /// is where the image keeps this BTF's strings.
    pub fn lines(
        self,
        extension: &[u8],
        copy: Text,
        visit: &mut dyn FnMut(&'f str, u32, Line) -> Fallible,
    ) -> Result<(), ErrorKind> {
        let [_, mut area] = areas(extension)?;
        if area.is_empty() {
            return Ok(());
        }
        let [record_size] = words(&mut area)?;
        while !area.is_empty() {
            let [section, count] = words(&mut area)?;
            let section = string_at(self.strings, section);
            for _ in 0..count {
                let mut record = take(&mut area, record_size as usize)?;
                let [offset, file, source, place] = words(&mut record)?;
                let (file, source) = (copy.at(file), copy.at(source));
                // Line 0 marks code that clang merged. The line before it is the best guess.
                if place >> 10 != 0 {
                    visit(section, offset, Line { file, number: place >> 10, source })?;
                }
            }
        }
        Ok(())
    }

    pub fn types<'a>(mut self, memory: Memory<'a>) -> Result<Types<'f, 'a>, ErrorKind> {
        let mut types = Vec::new(memory);
        while !self.types.is_empty() {
            let [name, info, operand] = words(&mut self.types)?;
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let tail = match kind {
                POINTER | FORWARD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNCTION | FLOAT
                | TYPE_TAG => 0,
                INT | VARIABLE | DECL_TAG => 4,
                ARRAY => 12,
                ENUM | PROTOTYPE => 8 * count,
                STRUCT | UNION | DATASEC | ENUM64 => 12 * count,
                _ => return Err(Unsupported("an unknown kind of BTF type: use an older clang")),
            };
            types.push(Type { name, kind, operand, tail: take(&mut self.types, tail)? })?;
        }
        let mut types = Types { strings: self.strings, types, maps: Map::new(memory) };
        types.index_maps()?;
        Ok(types)
    }
}

impl<'f> Types<'f, '_> {
    fn index_maps(&mut self) -> Result<(), ErrorKind> {
        let is_maps = |t: &&Type| t.kind == DATASEC && string_at(self.strings, t.name) == ".maps";
        let mut variables = self.types.iter().find(is_maps).map_or(&[][..], |t| t.tail);
        while let Ok([id, _offset, _size]) = words(&mut variables) {
            let variable = self.resolve(id)?;
            self.maps.insert(string_at(self.strings, variable.name), variable.operand)?;
        }
        Ok(())
    }

    /// The type `id` without its typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Result<Type<'f>, ErrorKind> {
        for _ in 0..MAX_DEPTH {
            let found = *self.types.get((id as usize).wrapping_sub(1)).ok_or(BAD_TYPE)?;
            if !matches!(found.kind, TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG) {
                return Ok(found);
            }
            id = found.operand;
        }
        Err(BAD_TYPE)
    }

    fn resolve_as(&self, kind: u32, id: u32) -> Result<Type<'f>, ErrorKind> {
        let wrong = Unsupported("declare a map as a struct of `__uint` and `__type` fields");
        Some(self.resolve(id)?).filter(|found| found.kind == kind).ok_or(wrong)
    }

    /// The size of the type `id`, or the largest number if it is more.
    fn size(&self, mut id: u32) -> Result<u32, ErrorKind> {
        let mut count = 1u32;
        for _ in 0..MAX_DEPTH {
            let mut found = self.resolve(id)?;
            match found.kind {
                INT | STRUCT | UNION | ENUM | ENUM64 | FLOAT => {
                    return Ok(count.saturating_mul(found.operand));
                }
                POINTER => return Ok(count.saturating_mul(8)),
                ARRAY => {
                    let [element, _index, len] = words(&mut found.tail)?;
                    (id, count) = (element, count.saturating_mul(len));
                }
                _ => break,
            }
        }
        Err(BAD_TYPE)
    }

    /// The definition of the map `name`. libbpf's `__type` declares a pointer to the type, and its
    /// `__uint` a pointer to an array of that length.
    pub fn map(&self, name: &str) -> Result<MapDefinition, ErrorKind> {
        let id = *self.maps.get(&name).ok_or(Malformed("the BTF does not describe this map"))?;
        let mut members = self.resolve_as(STRUCT, id)?.tail;
        // libbpf knows a dozen fields, and several maps may share one struct.
        crate::error::within(members.len() as u64 / 12, 64, "fields in a map's definition")?;
        let mut map = MapDefinition::new(MapType(0), 0, 0, 0);
        while let Ok([field, id, _offset]) = words(&mut members) {
            let pointee = || self.resolve_as(POINTER, id).map(|pointer| pointer.operand);
            let number = || words(&mut self.resolve_as(ARRAY, pointee()?)?.tail).map(|[_, _, n]| n);
            match string_at(self.strings, field) {
                "type" => map.kind = MapType(number()?),
                "key" => map.key_size = self.size(pointee()?)?,
                "value" => map.value_size = self.size(pointee()?)?,
                "key_size" => map.key_size = number()?,
                "value_size" => map.value_size = number()?,
                "max_entries" => map.max_entries = number()?,
                "map_flags" => map.flags = number()?,
                // `pinning`, `numa_node` and their like mean nothing outside Linux.
                _ => {}
            }
        }
        map.check().map(|()| map)
    }
}
