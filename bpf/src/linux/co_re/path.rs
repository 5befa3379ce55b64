//! The path from a type to one of its fields.
//!
//! An object spells it in positions: `0:2:1` is element 0 of what a pointer points at, member 2 of that,
//! and member or element 1 of that. Only names carry over to the host's types, so members without one are
//! left out of the path here, and searched through there.

use stillpoint_mem::Vec;

use super::compare::Comparison;
use super::types::Member;
use crate::load::btf::{ARRAY, Btf, BtfType};
use crate::model::ErrorKind::{self, Malformed, Unsupported};

/// How long a path may be, and how deep members without a name may nest.
const MAX_NESTING: usize = 64;
pub const BAD_PATH: ErrorKind = Malformed("a CO-RE relocation's path is not in its type");

#[derive(Clone, Copy)]
pub enum Step<'f> {
    Member(Member<'f>),
    Element(u32),
}

/// Where a path has led.
#[derive(Clone, Copy)]
pub struct Field {
    pub type_id: u32,
    pub bit_offset: u64,
    /// 0 unless it is a bit field.
    pub bit_width: u32,
    /// Whether it is the last member of its struct, where an array of no elements has any number.
    is_last: bool,
}

impl Field {
    /// An element of an array of `type_id`, which starts at `start`.
    fn element(btf: &Btf, type_id: u32, start: u64, index: u32) -> Result<Field, ErrorKind> {
        let bits = (u64::from(index) * u64::from(btf.size(type_id)?)).saturating_mul(8);
        Ok(Field { type_id, bit_offset: start.saturating_add(bits), bit_width: 0, is_last: false })
    }

    /// Its element `index`, if it is an array that has one.
    fn index(self, btf: &Btf, index: u32) -> Result<Option<Field>, ErrorKind> {
        let array = btf.stripped(self.type_id)?;
        let (element, len) = array.elements();
        let has_it = array.kind == ARRAY && (index < len || len == 0 && self.is_last);
        has_it.then(|| Field::element(btf, element, self.bit_offset, index)).transpose()
    }

    fn member(self, btf: &Btf, outer: &BtfType, index: usize) -> Field {
        let Member { type_id, bit_offset, bit_width, .. } = btf.member(outer, index);
        let bit_offset = self.bit_offset.saturating_add(bit_offset.into());
        Field { type_id, bit_offset, bit_width, is_last: index + 1 == outer.count() }
    }
}

pub struct Path<'f, 'a> {
    /// The first is the element of the root.
    pub steps: Vec<'a, Step<'f>>,
}

impl<'f> Path<'f, '_> {
    /// Adds the steps that `text` spells in the object's type `root`, and gives where they lead.
    pub fn read(&mut self, btf: &Btf<'f, '_>, root: u32, text: &str) -> Result<Field, ErrorKind> {
        let mut positions = text.split(':').map(|it| it.parse::<u32>().map_err(|_| BAD_PATH));
        let first = positions.next().ok_or(BAD_PATH)??;
        self.steps.push(Step::Element(first))?;
        let (mut field, mut is_named) = (Field::element(btf, root, 0, first)?, true);
        for position in positions.by_ref().take(MAX_NESTING - 1) {
            let (position, outer) = (position?, btf.stripped(field.type_id)?);
            if outer.is_composite() && (position as usize) < outer.count() {
                let member = btf.member(&outer, position as usize);
                is_named = !member.name.is_empty();
                self.steps.extend(is_named.then_some(Step::Member(member)))?;
                field = field.member(btf, &outer, position as usize);
            } else {
                field = field.index(btf, position)?.ok_or(BAD_PATH)?;
                self.steps.push(Step::Element(position))?;
            }
        }
        if positions.next().is_some() {
            return Err(Unsupported("this field is nested too deeply for CO-RE"));
        }
        is_named.then_some(field).ok_or(Unsupported("CO-RE cannot find a member that has no name"))
    }

    /// Where it leads in the host's type `root`, if that has such a field.
    pub fn follow(&self, types: &Comparison, root: u32) -> Result<Option<Field>, ErrorKind> {
        let [Step::Element(first), steps @ ..] = &*self.steps else { return Err(BAD_PATH) };
        let mut field = Field::element(types.host, root, 0, *first)?;
        for step in steps {
            types.step_limit.step()?;
            let next = match *step {
                Step::Element(index) => field.index(types.host, index)?,
                Step::Member(wanted) => match find_member(types, field, wanted.name)? {
                    Some(found)
                        if types.fields_are_compatible(wanted.type_id, found.type_id)? =>
                    {
                        Some(found)
                    }
                    _ => None,
                },
            };
            let Some(next) = next else { return Ok(None) };
            field = next;
        }
        Ok(Some(field))
    }
}

/// The member `name` of one of the host's fields, or of its members without a name, depth first.
fn find_member(types: &Comparison, of: Field, name: &str) -> Result<Option<Field>, ErrorKind> {
    let btf = types.host;
    // Each field that is being searched, with the position of its next member.
    let mut open = Vec::new(*btf.types.allocator());
    open.push((of, 0))?;
    while let Some((field, index)) = open.pop() {
        types.step_limit.step()?;
        let outer = btf.stripped(field.type_id)?;
        if !outer.is_composite() || index == outer.count() {
            continue;
        }
        open.push((field, index + 1))?;
        match btf.name_at(&outer, index) {
            "" if open.len() == MAX_NESTING => {
                return Err(Unsupported("the host's type nests too deeply for CO-RE"));
            }
            "" => open.push((field.member(btf, &outer, index), 0))?,
            found if found == name => return Ok(Some(field.member(btf, &outer, index))),
            _ => {}
        }
    }
    Ok(None)
}
