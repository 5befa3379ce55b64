//! Reads BTF: the types in `.BTF`, and what `.BTF.ext` says about instructions.
//!
//! After optimisation BTF still describes the source, so nothing that runs relies on it. It gives
//! the maps, the source lines and what CO-RE asks of the host's types.

mod extension;
mod maps;

pub use extension::Extension;
pub use maps::{Declared, MapTypes};

use stillpoint_mem::{Memory, Vec};

use crate::load::image::Prototype;
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::string_at;

/// The magic number and version 1, in the low three bytes of the first word.
pub const MAGIC: u32 = 0x01_eb9f;
/// The longest chain of typedefs, qualifiers and array types that is followed. It ends cycles.
pub const MAX_DEPTH: usize = 32;
const CUT_OFF: ErrorKind = Malformed("the BTF is cut off");
pub const BAD_TYPE: ErrorKind = Malformed("a BTF type is missing, circular or has no size");

pub const INT: u32 = 1;
pub const POINTER: u32 = 2;
pub const ARRAY: u32 = 3;
pub const STRUCT: u32 = 4;
pub const UNION: u32 = 5;
pub const ENUM: u32 = 6;
pub const FORWARD: u32 = 7;
pub const TYPEDEF: u32 = 8;
pub const VOLATILE: u32 = 9;
pub const CONST: u32 = 10;
pub const RESTRICT: u32 = 11;
pub const FUNCTION: u32 = 12;
pub const PROTOTYPE: u32 = 13;
pub const VARIABLE: u32 = 14;
pub const DATASEC: u32 = 15;
pub const FLOAT: u32 = 16;
pub const DECL_TAG: u32 = 17;
pub const TYPE_TAG: u32 = 18;
pub const ENUM64: u32 = 19;

/// Takes `len` bytes from the front.
fn take<'f>(bytes: &mut &'f [u8], len: usize) -> Result<&'f [u8], ErrorKind> {
    bytes.split_off(..len).ok_or(CUT_OFF)
}

/// Takes `N` words from the front.
pub fn words<const N: usize>(bytes: &mut &[u8]) -> Result<[u32; N], ErrorKind> {
    let (words, _) = take(bytes, 4 * N)?.as_chunks();
    Ok(core::array::from_fn(|i| u32::from_le_bytes(words[i])))
}

/// `.BTF` and `.BTF.ext` start alike, with a header that lists areas of the body after it.
struct Areas<'f> {
    /// The offsets and lengths that have not been taken yet.
    header: &'f [u8],
    body: &'f [u8],
    /// Where the last of those that were taken ends.
    end: usize,
}

impl<'f> Areas<'f> {
    fn new(section: &'f [u8]) -> Result<Self, ErrorKind> {
        let mut body = section;
        let [magic, header_len] = words(&mut body)?;
        if magic & 0xff_ffff != MAGIC {
            return Err(Malformed("this is not little-endian BTF of version 1"));
        }
        let header = take(&mut body, (header_len as usize).saturating_sub(8))?;
        Ok(Areas { header, body, end: 0 })
    }

    fn take(&mut self) -> Result<&'f [u8], ErrorKind> {
        let [start, len] = words(&mut self.header)?.map(|word| word as usize);
        let area = take(&mut self.body.get(start..).ok_or(CUT_OFF)?, len)?;
        self.end = self.end.max(start + len);
        Ok(area)
    }

    /// Whether only zeros are left.
    fn is_used_up(&self) -> bool {
        self.header.iter().chain(&self.body[self.end..]).all(|&byte| byte == 0)
    }
}

#[derive(Clone, Copy)]
pub struct BtfType<'f> {
    pub name: u32,
    pub kind: u32,
    /// Whether a struct's members have widths, an enum is signed, or a forward declaration is a union's.
    pub flag: bool,
    /// Its size or the type that it refers to, according to the kind.
    pub operand: u32,
    /// Its members or other details.
    pub tail: &'f [u8],
}

impl<'f> BtfType<'f> {
    /// Whether it is only another name or a qualifier for its operand.
    pub fn is_alias(&self) -> bool {
        matches!(self.kind, TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG)
    }

    /// A struct's or a union's members, or a section's variables.
    fn triples(mut self) -> impl Iterator<Item = [u32; 3]> + use<'f> {
        core::iter::from_fn(move || words(&mut self.tail).ok())
    }
}

/// The contents of `.BTF`.
pub struct Btf<'f, 'a> {
    pub section: &'f [u8],
    pub strings: &'f [u8],
    /// From id 1 on. Id 0 is `void`.
    pub types: Vec<'a, BtfType<'f>>,
}

impl<'f, 'a> Btf<'f, 'a> {
    pub fn empty(memory: Memory<'a>) -> Self {
        Btf { section: &[], strings: &[], types: Vec::new(memory) }
    }

    pub fn parse(section: &'f [u8], memory: Memory<'a>) -> Result<Self, ErrorKind> {
        let mut btf = Btf::empty(memory);
        btf.read(section).map(|()| btf)
    }

    /// Fills one that is empty.
    pub fn read(&mut self, section: &'f [u8]) -> Result<(), ErrorKind> {
        let mut areas = Areas::new(section)?;
        let mut area = areas.take()?;
        (self.section, self.strings) = (section, areas.take()?);
        while !area.is_empty() {
            let [name, info, operand] = words(&mut area)?;
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let tail = match kind {
                POINTER | FORWARD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNCTION | FLOAT
                | TYPE_TAG => 0,
                INT | VARIABLE | DECL_TAG => 4,
                ARRAY => 12,
                ENUM | PROTOTYPE => 8 * count,
                STRUCT | UNION | DATASEC | ENUM64 => 12 * count,
                _ => return Err(Unsupported("an unknown kind of BTF type: use an older clang")),
            };
            let (flag, tail) = (info >> 31 != 0, take(&mut area, tail)?);
            self.types.push(BtfType { name, kind, flag, operand, tail })?;
        }
        Ok(())
    }

    pub fn get(&self, id: u32) -> Option<BtfType<'f>> {
        self.types.get((id as usize).checked_sub(1)?).copied()
    }

    pub fn name(&self, of: &BtfType) -> &'f str {
        string_at(self.strings, of.name)
    }

    /// Where the name of the type `id` is among the strings.
    pub fn name_offset(&self, id: u32) -> u32 {
        self.get(id).map_or(0, |found| found.name)
    }

    /// The id of the type `id` without its typedefs and qualifiers.
    fn unaliased(&self, mut id: u32) -> Option<u32> {
        for _ in 0..MAX_DEPTH {
            match self.get(id)? {
                alias if alias.is_alias() => id = alias.operand,
                _ => return Some(id),
            }
        }
        None
    }

    fn resolve(&self, id: u32) -> Result<BtfType<'f>, ErrorKind> {
        self.unaliased(id).and_then(|id| self.get(id)).ok_or(BAD_TYPE)
    }

    fn resolve_as(&self, kind: u32, id: u32) -> Option<BtfType<'f>> {
        self.resolve(id).ok().filter(|found| found.kind == kind)
    }

    /// The size of the type `id`, or the largest number if it is more.
    pub fn size(&self, mut id: u32) -> Result<u32, ErrorKind> {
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

    /// The name and the type of each variable that is declared to be in `section`.
    pub fn variables(&self, section: &str) -> impl Iterator<Item = (&'f str, u32)> {
        let is_it = move |found: &&BtfType| found.kind == DATASEC && self.name(found) == section;
        let ids = self.types.iter().filter(is_it).flat_map(|section| section.triples());
        let variables = ids.filter_map(|[id, _offset, _size]| self.resolve_as(VARIABLE, id));
        variables.map(|variable| (self.name(&variable), variable.operand))
    }

    /// The names of the variables that are `const`, or are arrays of such elements, each with whether it is `volatile`.
    #[cfg(feature = "linux")]
    pub fn constants(&self) -> impl Iterator<Item = (&'f str, bool)> {
        let inner = |outer: &BtfType<'f>| match outer.kind {
            ARRAY => self.get(words::<1>(&mut { outer.tail }).ok()?[0]),
            _ => self.get(outer.operand).filter(|_| outer.is_alias()),
        };
        let has = move |variable: &BtfType, qualifier| {
            let layers = core::iter::successors(self.get(variable.operand), inner);
            layers.take(MAX_DEPTH).any(|layer| layer.kind == qualifier)
        };
        let variables = self.types.iter().filter(|it| it.kind == VARIABLE);
        variables.filter(move |it| has(it, CONST)).map(move |it| (self.name(it), has(it, VOLATILE)))
    }

    /// What the declaration of the function `id` tells. BTF has `void` for a type that it cannot
    /// describe, so that is believed only if the types are known to be complete.
    pub fn signature(&self, id: u32, is_complete: bool) -> Option<Prototype> {
        let prototype = self.resolve_as(PROTOTYPE, self.resolve_as(FUNCTION, id)?.operand)?;
        let is_scalar = |it: BtfType| matches!(it.kind, INT | POINTER | ENUM | ENUM64 | FLOAT);
        let has_narrow_result = match self.size(prototype.operand) {
            // Rust splits even a small struct in two.
            Ok(..=8) => self.resolve(prototype.operand).is_ok_and(is_scalar),
            Ok(9..=16) => false,
            // It is returned in memory.
            Ok(17..) => true,
            Err(_) => is_complete,
        };
        let first = words(&mut { prototype.tail }).ok();
        let pointer = first.and_then(|[_name, id]| self.resolve_as(POINTER, id));
        let context = pointer.and_then(|pointer| self.resolve(pointer.operand).ok());
        let takes_sk_buff = context.is_some_and(|context| self.name(&context) == "__sk_buff");
        Some(Prototype { has_narrow_result, takes_sk_buff })
    }
}
