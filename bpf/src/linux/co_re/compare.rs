//! Whether one of the host's types can stand for one of the object's. libbpf has three tests of that, from
//! the loosest to the strictest: for a field, for a type that is to *exist*, and for one that is to *match*.

use stillpoint_mem::Vec;

use super::types::{StepLimit, VOID, essential};
use crate::load::btf::*;
use crate::model::ErrorKind::{self, Unsupported};

pub struct Comparison<'c> {
    pub local: &'c Btf<'c, 'c>,
    pub host: &'c Btf<'c, 'c>,
    pub step_limit: &'c StepLimit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    /// The kinds agree, through pointers, arrays and prototypes.
    Compatible,
    /// Names, sizes and signs agree too, and the host has each member and enumerator.
    Matching,
    /// The same behind a pointer, where a struct's name is enough.
    MatchingPointee,
}

/// Two structs, enums or prototypes whose parts are being compared. Each of the object's parts needs a
/// counterpart among the host's.
struct OpenPair<'c> {
    relation: Relation,
    local: BtfType<'c>,
    host: BtfType<'c>,
    part: usize,
    /// How many of the host's parts have failed as its counterpart.
    tried: usize,
}

impl<'c> Comparison<'c> {
    /// Sizes and signs may differ, and any struct or union stands for any other.
    pub fn fields_are_compatible(&self, mut local: u32, mut host: u32) -> Result<bool, ErrorKind> {
        loop {
            self.step_limit.step()?;
            let (own, other) = (self.local.stripped(local)?, self.host.stripped(host)?);
            return Ok(match own.kind {
                STRUCT | UNION => other.is_composite(),
                _ if !own.is_same_kind(&other) => false,
                POINTER | FLOAT => true,
                INT => !own.is_shifted() && !other.is_shifted(),
                FORWARD | ENUM | ENUM64 => {
                    let names = [self.local.name(&own), self.host.name(&other)].map(essential);
                    names[0] == names[1] || names.contains(&"")
                }
                ARRAY => {
                    (local, host) = (own.elements().0, other.elements().0);
                    continue;
                }
                _ => false,
            });
        }
    }

    pub fn holds(&self, relation: Relation, local: u32, host: u32) -> Result<bool, ErrorKind> {
        let mut open = Vec::new(*self.local.types.allocator());
        // That of the last pair to be compared, unless it has only been opened.
        let mut verdict = self.compare(relation, local, host, &mut open)?;
        while let Some(pair) = open.last_mut() {
            self.step_limit.step()?;
            match verdict {
                Some(true) => (pair.part, pair.tried) = (pair.part + 1, 0),
                Some(false) => pair.tried += 1,
                None => {}
            }
            let OpenPair { relation, local, host, part, tried } = *pair;
            // A parameter has one counterpart, and the result counts as one more parameter.
            let is_prototype = local.kind == PROTOTYPE;
            let (parts, counterparts) =
                if is_prototype { (local.count() + 1, 1) } else { (local.count(), host.count()) };
            let name = |btf: &Btf<'c, 'c>, of, index| essential(btf.name_at(of, index));
            verdict = if part == parts || tried == counterparts {
                open.pop();
                Some(part == parts)
            } else if is_prototype {
                self.compare(relation, local.operand_at(part), host.operand_at(part), &mut open)?
            } else if name(self.local, &local, part) != name(self.host, &host, tried) {
                Some(false)
            } else if local.is_enum() {
                Some(true)
            } else {
                let (own, other) =
                    (self.local.member(&local, part), self.host.member(&host, tried));
                self.compare(relation, own.type_id, other.type_id, &mut open)?
            };
        }
        Ok(verdict == Some(true))
    }

    /// Gives the verdict on two types, or adds them to `open` if it depends on their parts.
    fn compare(
        &self,
        mut relation: Relation,
        mut local_id: u32,
        mut host_id: u32,
        open: &mut Vec<OpenPair<'c>>,
    ) -> Result<Option<bool>, ErrorKind> {
        use Relation::*;
        for _ in open.len()..MAX_DEPTH {
            self.step_limit.step()?;
            let (local, host) = (self.local.stripped(local_id)?, self.host.stripped(host_id)?);
            let (is_loose, is_same_size) = (relation == Compatible, local.operand == host.operand);
            if !is_loose && essential(self.local.name(&local)) != essential(self.host.name(&host)) {
                return Ok(Some(false));
            }
            return Ok(Some(match local.kind {
                STRUCT | UNION | FORWARD if relation == MatchingPointee => {
                    is_union(&local) == is_union(&host)
                }
                _ if !local.is_same_kind(&host) => false,
                VOID => true,
                STRUCT | UNION | FORWARD | ENUM | ENUM64 if is_loose => true,
                FORWARD => local.flag == host.flag,
                INT if is_loose => !local.is_shifted() && !host.is_shifted(),
                INT => is_same_size && local.is_signed() == host.is_signed(),
                POINTER => {
                    relation = if is_loose { Compatible } else { MatchingPointee };
                    (local_id, host_id) = (local.operand, host.operand);
                    continue;
                }
                ARRAY if is_loose || local.elements().1 == host.elements().1 => {
                    (local_id, host_id) = (local.elements().0, host.elements().0);
                    continue;
                }
                ENUM | ENUM64 if !is_same_size => false,
                PROTOTYPE if local.count() != host.count() => false,
                STRUCT | UNION | ENUM | ENUM64 | PROTOTYPE if local.count() <= host.count() => {
                    open.push(OpenPair { relation, local, host, part: 0, tried: 0 })?;
                    return Ok(None);
                }
                _ => false,
            }));
        }
        Err(Unsupported("this type nests too deeply for CO-RE"))
    }
}

/// Whether it is a union or a struct, defined or only declared. `None` if it is neither.
fn is_union(of: &BtfType) -> Option<bool> {
    match of.kind {
        STRUCT | UNION => Some(of.kind == UNION),
        FORWARD => Some(of.flag),
        _ => None,
    }
}
