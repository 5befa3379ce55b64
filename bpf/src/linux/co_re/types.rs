//! BTF as CO-RE looks at it: members, enumerators, and the host's types by name.

use core::cell::Cell;

use stillpoint_mem::{Fallible, Vec, sort};

use crate::load::btf::*;
use crate::model::ErrorKind::{self, Unsupported};
use crate::model::string_at;

/// The kind of the type with id 0.
pub const VOID: u32 = 0;

/// Bounds the members and types that are looked at. Cycles, and structs that contain one struct many times
/// over, would otherwise take for ever.
pub struct StepLimit(Cell<usize>);

impl StepLimit {
    /// A search in one of Linux's structs takes a few dozen steps, and a few hundred in the largest.
    const STEPS_EACH: u32 = 256;

    pub fn for_relocations(count: usize) -> StepLimit {
        StepLimit(Cell::new((1 << 20) + Self::STEPS_EACH as usize * count))
    }

    pub fn step(&self) -> Result<(), ErrorKind> {
        let what = "steps of search for each CO-RE relocation";
        let spent = ErrorKind::TooLarge { what, limit: Self::STEPS_EACH };
        self.0.set(self.0.get().checked_sub(1).ok_or(spent)?);
        Ok(())
    }
}

/// A name without its *flavour*: `task_struct___old` stands for `task_struct`.
pub fn essential(name: &str) -> &str {
    let is_separator =
        |bytes: &[u8]| matches!(*bytes, [a, b'_', b'_', b'_', b] if a != b'_' && b != b'_');
    name.as_bytes().windows(5).rposition(is_separator).map_or(name, |last| &name[..=last])
}

/// A member of a struct or a union.
#[derive(Clone, Copy)]
pub struct Member<'f> {
    pub name: &'f str,
    pub type_id: u32,
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bit_width: u32,
}

impl BtfType<'_> {
    pub(super) fn is_composite(&self) -> bool {
        matches!(self.kind, STRUCT | UNION)
    }

    pub(super) fn is_enum(&self) -> bool {
        matches!(self.kind, ENUM | ENUM64)
    }

    pub(super) fn is_same_kind(&self, other: &BtfType) -> bool {
        self.kind == other.kind || self.is_enum() && other.is_enum()
    }

    pub(super) fn is_signed(&self) -> bool {
        if self.kind == INT { self.word(0) >> 24 & 1 != 0 } else { self.is_enum() && self.flag }
    }

    /// Whether it is an integer that does not start at bit 0, as bit fields once were described.
    pub(super) fn is_shifted(&self) -> bool {
        self.kind == INT && self.word(0) >> 16 & 0xff != 0
    }

    /// The type and the number of an array's elements.
    pub(super) fn elements(&self) -> (u32, u32) {
        (self.word(0), self.word(2))
    }

    /// How many members, enumerators or parameters it has.
    pub(super) fn count(&self) -> usize {
        self.tail.len() / (4 * self.words_each())
    }

    /// The type of a prototype's parameter, and after the last that of its result.
    pub(super) fn operand_at(&self, index: usize) -> u32 {
        if index < self.count() { self.word(2 * index + 1) } else { self.operand }
    }

    fn words_each(&self) -> usize {
        if matches!(self.kind, ENUM | PROTOTYPE) { 2 } else { 3 }
    }

    fn word(&self, index: usize) -> u32 {
        self.tail.as_chunks().0.get(index).map_or(0, |&word| u32::from_le_bytes(word))
    }
}

impl<'f> Btf<'f, '_> {
    /// The type `id` without its typedefs and qualifiers. It may be [`VOID`].
    pub(super) fn stripped(&self, mut id: u32) -> Result<BtfType<'f>, ErrorKind> {
        for _ in 0..MAX_DEPTH {
            match self.get(id) {
                Some(alias) if alias.is_alias() => id = alias.operand,
                Some(found) => return Ok(found),
                None if id != 0 => break,
                None => {
                    return Ok(BtfType { name: 0, kind: VOID, flag: false, operand: 0, tail: &[] });
                }
            }
        }
        Err(BAD_TYPE)
    }

    /// The name of a member or an enumerator.
    pub(super) fn name_at(&self, of: &BtfType, index: usize) -> &'f str {
        string_at(self.strings, of.word(index * of.words_each()))
    }

    pub(super) fn member(&self, of: &BtfType, index: usize) -> Member<'f> {
        let (type_id, place) = (of.word(3 * index + 1), of.word(3 * index + 2));
        let (bit_offset, bit_width) =
            if of.flag { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
        Member { name: self.name_at(of, index), type_id, bit_offset, bit_width }
    }

    /// The value of an enumerator. As in libbpf, one of 32 bits is extended by its sign.
    pub(super) fn enumerator(of: &BtfType, index: usize) -> u64 {
        match of.kind {
            ENUM => of.word(2 * index + 1) as i32 as u64,
            _ => u64::from(of.word(3 * index + 1)) | u64::from(of.word(3 * index + 2)) << 32,
        }
    }
}

pub struct HostTypes<'f, 'a> {
    pub btf: Btf<'f, 'a>,
    /// The essential name and the id of each type that has a name, in order.
    by_name: Vec<'a, (&'f str, u32)>,
}

impl<'f, 'a> HostTypes<'f, 'a> {
    pub fn new(btf: Btf<'f, 'a>) -> Fallible<Self> {
        let mut by_name = Vec::new(*btf.types.allocator());
        for (id, found) in (1..).zip(&btf.types) {
            if found.name != 0 && !matches!(found.kind, FUNCTION | VARIABLE | DATASEC | DECL_TAG) {
                by_name.push((essential(btf.name(found)), id))?;
            }
        }
        sort(&mut by_name);
        Ok(HostTypes { btf, by_name })
    }

    /// Appends the ids of the types that have the name and the kind of an object's type `root`.
    pub fn add_candidates(
        &self,
        local: &Btf,
        root: u32,
        step_limit: &StepLimit,
        to: &mut Vec<u32>,
    ) -> Result<(), ErrorKind> {
        let root = local.get(root).ok_or(BAD_TYPE)?;
        let name = essential(local.name(&root));
        if name.is_empty() {
            return Err(Unsupported("CO-RE cannot find a type that has no name: give it one"));
        }
        let from_first = &self.by_name[self.by_name.partition_point(|&(known, _)| known < name)..];
        for &(_, id) in from_first.iter().take_while(|&&(known, _)| known == name) {
            step_limit.step()?;
            to.extend(self.btf.get(id).filter(|it| it.is_same_kind(&root)).map(|_| id))?;
        }
        Ok(())
    }
}
