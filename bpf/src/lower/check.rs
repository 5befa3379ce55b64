//! The checks before an access.

use core::ops;

use stillpoint_codegen::ir::Condition::Eq;
use stillpoint_codegen::ir::{AliasClass, Value};
use stillpoint_mem::{Fallible, Id};

use super::Lowerer;
use super::locate::Spot;
use super::value::{HEADERS, Owner, Val};
use crate::abi::state::{Guard, GuardSite, Naming, READ_ONLY};
use crate::analysis::{NodeId, Range, Shape};

impl Lowerer<'_, '_> {
    /// Lowering may know the owner where the facts do not. The shape of a fixed owner is always
    /// that of its object alone, which decides how its size and its bytes are found.
    pub fn shape(&self, node: NodeId) -> Shape {
        match self.vals[node.index()].map(|val| val.owner) {
            Some(Owner::Fixed(object)) if self.analysis.fixed_owner(node) != Some(object) => {
                self.analysis.shape_of(object)
            }
            Some(Owner::Stack(_)) if !self.analysis.is_solved() => {
                self.analysis.shape_of(self.frame_object())
            }
            _ => self.analysis.shape(node),
        }
    }

    /// The alias class of what `node` points at.
    pub fn class(&self, node: NodeId) -> AliasClass {
        let classes = u32::from(u16::MAX - HEADERS.0);
        AliasClass(HEADERS.0 + 1 + (self.analysis.region(node) % classes) as u16)
    }

    pub fn guard(
        &mut self,
        holds: Value,
        guard: Guard,
        site: GuardSite,
        details: &[Value],
    ) -> Fallible {
        self.checks += 1;
        self.b.guard(holds, guard as u16, site.encode(), details)
    }

    /// Faults unless `val` has an owner.
    pub fn require_owner(&mut self, val: Val, offset: i16) -> Fallible<Val> {
        if self.plan.checked && val.nullable && matches!(val.owner, Owner::None | Owner::Dynamic(_))
        {
            let owner = self.reference(val.owner)?;
            let (holds, site) = (self.is_some(owner)?, GuardSite::at(offset));
            self.guard(holds, Guard::Owner, site, &[val.word])?;
        }
        Ok(Val { nullable: false, ..val })
    }

    /// The bytes at `offset` from `val`, which is the value of `node`, with no check.
    pub fn spot(&mut self, node: NodeId, val: Val, offset: i16) -> Fallible<Spot> {
        Ok(Spot {
            pointer: Val { word: self.offset(val)?, relative: true, ..val },
            offset: offset.into(),
            shape: self.shape(node),
            may_be_raw: self.analysis.may_be_raw(node),
            class: self.class(node),
        })
    }

    /// Checks an access of `width` bytes at `offset` from the value of `node`.
    pub fn check(&mut self, node: NodeId, offset: i16, width: u32, writes: bool) -> Fallible<Spot> {
        let (val, bytes) = (self.val(node), i32::from(offset)..i32::from(offset) + width as i32);
        let passed = self.note_check(node, bytes.clone());
        let is_inside =
            passed.as_ref().is_some_and(|it| it.start <= bytes.start && bytes.end <= it.end)
                || self.analysis.is_inside(node, offset.into(), width, self.length);
        let null_is_empty = passed.is_none() && !is_inside && self.treats_null_as_empty(node, val);
        let val =
            if passed.is_some() || null_is_empty { val } else { self.require_owner(val, offset)? };
        let nullable = null_is_empty || self.analysis.may_be_raw(node);
        let mut spot = self.spot(node, Val { nullable, ..val }, offset)?;
        if val.owner == Owner::None && self.analysis.settings.masked {
            // Only a processor that speculates gets here, and it must not use the number as an address.
            (spot.pointer.word, spot.offset) = (self.b.i64(0)?, 0);
        }
        if !self.plan.checked || val.owner == Owner::None {
            return Ok(spot);
        }
        if null_is_empty {
            (spot.shape.size, spot.shape.sure_size) = (spot.shape.size.join(Range::ZERO), 0);
        }

        let needs_writable = writes && spot.shape.may_be_read_only;
        if is_inside && !needs_writable {
            return self.mask_inside(node, spot, width);
        }
        let (naming, name) = match val.owner {
            Owner::Fixed(object) => (Naming::Id, self.b.i64(object.index() as i64)?),
            Owner::Stack(slot) => (Naming::Prefix, self.b.slot_address(slot)?),
            owner => (Naming::Reference, self.reference(owner)?),
        };
        let index = self.index_of(node, &spot);
        let site =
            GuardSite { offset: index.bias as i32, shift: index.shift, width: width as u8, naming };
        let details = [index.value, name];
        spot = match is_inside {
            true => self.mask_inside(node, spot, width)?,
            false => self.check_bounds(spot, index, site, &details)?,
        };
        spot.pointer.nullable = false;
        if needs_writable {
            let flag = self.flag(spot.pointer, READ_ONLY)?;
            let holds = self.b.compare_imm(Eq, flag, 0)?;
            self.guard(holds, Guard::Writable, site, &details)?;
        }
        Ok(spot)
    }

    /// Whether a null owner is left to fail the bounds check, as an object of size 0. Nothing then
    /// guards the load of the size, which can leave a loop that runs over one array.
    fn treats_null_as_empty(&self, node: NodeId, val: Val) -> bool {
        let applies = self.plan.checked && !self.is_fast;
        let Some(header) = self.header.filter(|_| applies && val.nullable) else { return false };
        let shape = self.shape(node);
        matches!(val.owner, Owner::Dynamic(_))
            && !(shape.may_be_lent || self.analysis.traits[node].may_be_frame)
            && shape.size.stride != 0
            && shape.offset.stride != 0
            && self.analysis.stays_in_one_object(node, header)
    }

    /// The offsets from `node` that earlier checks have passed, which from now on include `bytes`.
    fn note_check(&mut self, node: NodeId, bytes: ops::Range<i32>) -> Option<ops::Range<i32>> {
        self.plan.checked.then(|| self.recent.check(self.analysis.graph.root(node), bytes))?
    }
}
