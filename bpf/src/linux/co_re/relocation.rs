//! What a relocation asks, and how a type answers. The names are libbpf's.

use core::fmt;

use stillpoint_mem::{Memory, Vec};

use super::compare::{Comparison, Relation};
use super::path::{BAD_PATH, Field, Path, Step};
use super::types::essential;
use crate::load::btf::{ARRAY, BAD_TYPE, Btf, INT, MAX_DEPTH, POINTER};
use crate::load::image::declarations::TypeRelocation;
use crate::model::ErrorKind::{self, Unsupported};
use crate::model::string_at;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RelocationKind {
    /// Those about a field. For a bit field, the offset and the size are those of the load that reads it,
    /// and the two shifts cut it out of 64 bits.
    Offset,
    Size,
    FieldExists,
    IsSigned,
    LeftShift,
    RightShift,
    /// Those about a type.
    LocalId,
    HostId,
    TypeExists,
    TypeSize,
    TypeMatches,
    /// Those about an enumerator.
    EnumeratorExists,
    Enumerator,
}

use RelocationKind::*;

/// In the order of Linux's `enum bpf_core_relo_kind`.
const KINDS: [RelocationKind; 13] = [
    Offset,
    Size,
    FieldExists,
    IsSigned,
    LeftShift,
    RightShift,
    LocalId,
    HostId,
    TypeExists,
    TypeSize,
    EnumeratorExists,
    Enumerator,
    TypeMatches,
];

impl RelocationKind {
    /// The answer if the host lacks what is asked about. With none, the instruction is poisoned.
    pub fn if_missing(self) -> Option<Resolution> {
        let is_poison =
            matches!(self, Offset | Size | IsSigned | LeftShift | RightShift | Enumerator);
        (!is_poison).then_some(Resolution::number(0))
    }
}

/// What one type answers.
#[derive(Clone, Copy)]
pub struct Resolution {
    pub value: u64,
    bit_offset: u64,
    /// What an access at this offset reads, if the value is the offset of anything but a bit field.
    pub access: Option<Access>,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub size: u32,
    /// `POINTER` or `INT`, if its value is the same at any size: it is a pointer, or has no sign.
    pub resizable_as: Option<u32>,
}

impl Resolution {
    pub fn number(value: u64) -> Resolution {
        Resolution { value, bit_offset: 0, access: None }
    }

    pub fn agrees_with(self, other: Resolution) -> bool {
        (self.value, self.bit_offset) == (other.value, other.bit_offset)
    }
}

/// A relocation, with all that the object says of it.
pub struct Spec<'f, 'a> {
    pub kind: RelocationKind,
    root: u32,
    name: &'f str,
    path: Path<'f, 'a>,
    enumerator: &'f str,
    /// The answer of the object's own type, if it asks for a field's offset.
    pub own: Option<Resolution>,
}

impl<'f, 'a> Spec<'f, 'a> {
    pub fn read(
        btf: &Btf<'f, '_>,
        &TypeRelocation { root, path, kind, .. }: &TypeRelocation,
        memory: Memory<'a>,
    ) -> Result<Self, ErrorKind> {
        let unknown = Unsupported("an unknown kind of CO-RE relocation: use an older clang");
        let kind = *KINDS.get(kind as usize).ok_or(unknown)?;
        let (name, text) =
            (btf.name(&btf.get(root).ok_or(BAD_TYPE)?), string_at(btf.strings, path));
        let path = Path { steps: Vec::new(memory) };
        let mut spec = Spec { kind, root, name, path, enumerator: "", own: None };
        match kind {
            LocalId | HostId | TypeExists | TypeSize | TypeMatches => {}
            EnumeratorExists | Enumerator => {
                let of = btf.stripped(root)?;
                let index = text.parse().ok().filter(|&index| of.is_enum() && index < of.count());
                spec.enumerator = btf.name_at(&of, index.ok_or(BAD_PATH)?);
            }
            Offset => spec.own = Some(about_field(btf, spec.path.read(btf, root, text)?, Offset)?),
            _ => drop(spec.path.read(btf, root, text)?),
        }
        Ok(spec)
    }

    /// The answer of the host's type `candidate`, if it has what is asked about.
    pub fn of(&self, types: &Comparison, candidate: u32) -> Result<Option<Resolution>, ErrorKind> {
        types.step_limit.step()?;
        let holds = |relation| types.holds(relation, self.root, candidate);
        let value = match self.kind {
            LocalId => Some(self.root.into()),
            HostId => holds(Relation::Compatible)?.then_some(candidate.into()),
            TypeExists => holds(Relation::Compatible)?.then_some(1),
            TypeMatches => holds(Relation::Matching)?.then_some(1),
            TypeSize if holds(Relation::Compatible)? => Some(types.host.size(candidate)?.into()),
            TypeSize => None,
            EnumeratorExists => self.enumerator_of(types, candidate)?.map(|_| 1),
            Enumerator => self.enumerator_of(types, candidate)?,
            kind => {
                let field = self.path.follow(types, candidate)?;
                return field.map(|field| about_field(types.host, field, kind)).transpose();
            }
        };
        Ok(value.map(Resolution::number))
    }

    fn enumerator_of(&self, types: &Comparison, candidate: u32) -> Result<Option<u64>, ErrorKind> {
        let (of, wanted) = (types.host.stripped(candidate)?, essential(self.enumerator));
        for index in 0..if of.is_enum() { of.count() } else { 0 } {
            types.step_limit.step()?;
            if essential(types.host.name_at(&of, index)) == wanted {
                return Ok(Some(Btf::enumerator(&of, index)));
            }
        }
        Ok(None)
    }
}

/// What is asked about, as C would name it.
impl fmt::Display for Spec<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.enumerator.is_empty() {
            return f.write_str(essential(self.enumerator));
        }
        f.write_str(essential(self.name))?;
        self.path.steps.iter().skip(1).try_for_each(|step| match step {
            Step::Member(member) => write!(f, ".{}", member.name),
            Step::Element(index) => write!(f, "[{index}]"),
        })
    }
}

fn about_field(btf: &Btf, field: Field, kind: RelocationKind) -> Result<Resolution, ErrorKind> {
    let Field { type_id, bit_offset, bit_width, .. } = field;
    if kind == FieldExists {
        return Ok(Resolution { value: 1, bit_offset, access: None });
    }
    let mut size = u64::from(btf.size(type_id)?);
    let width = if bit_width == 0 { 8 * size } else { bit_width.into() };
    let mut offset = bit_offset / 8;
    if bit_width != 0 {
        // The smallest aligned load that has all its bits, from the size of its type up.
        let mut sizes = [1, 2, 4, 8].into_iter().filter(|&it| it >= size);
        let fits = sizes.find(|size| bit_offset % (8 * size) + width <= 8 * size);
        size = fits.ok_or(Unsupported("no aligned load of 64 bits has all of this bit field"))?;
        offset -= offset % size;
    }
    let value = match kind {
        Offset => offset,
        Size => size,
        IsSigned => btf.stripped(type_id)?.is_signed().into(),
        LeftShift => 64u64.wrapping_sub(bit_offset - 8 * offset + width),
        _ => 64u64.wrapping_sub(width),
    };
    let access = (kind == Offset && bit_width == 0).then(|| access(btf, type_id));
    Ok(Resolution { value, bit_offset, access: access.transpose()? })
}

/// An access at the offset of an array is to its first element.
fn access(btf: &Btf, type_id: u32) -> Result<Access, ErrorKind> {
    let (field, mut element) = (btf.stripped(type_id)?, type_id);
    let is_resizable = field.kind == POINTER || field.kind == INT && !field.is_signed();
    for _ in 0..MAX_DEPTH {
        match btf.stripped(element)? {
            array if array.kind == ARRAY => element = array.elements().0,
            _ => break,
        }
    }
    Ok(Access { size: btf.size(element)?, resizable_as: is_resizable.then_some(field.kind) })
}
