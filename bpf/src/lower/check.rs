//! The checks before an access.

use core::ops;

use stillpoint_codegen::ir::BinaryOp::{And, Sar, Shr, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ult};
use stillpoint_codegen::ir::{AliasClass, UnaryOp, Value};
use stillpoint_codegen::mem::{Fallible, Id};

use super::Lowerer;
use super::locate::Spot;
use super::recent::Settled;
use super::state::{self, Guard, Naming, READ_ONLY, Site};
use super::value::{HEADERS, Owner, Val};
use crate::analysis::{NodeId, Range, Shape, gcd};
use crate::code::AluOp;

/// The offset of an access from its owner, as `(value << shift) + bias`.
#[derive(Clone, Copy)]
struct Index {
    value: Value,
    /// What is known of `value`.
    range: Range,
    shift: u8,
    bias: i64,
}

/// An index up to this far from zero can be scaled without wrapping.
const SCALABLE: i64 = 1 << 55;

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

    pub fn guard(&mut self, holds: Value, guard: Guard, site: Site, details: &[Value]) -> Fallible {
        self.checks += 1;
        self.b.guard(holds, guard as u16, site.encode(), details)
    }

    /// Faults unless `val` has an owner.
    pub fn require_owner(&mut self, val: Val, offset: i16) -> Fallible<Val> {
        if self.plan.checked && val.nullable && matches!(val.owner, Owner::None | Owner::Dynamic(_))
        {
            let owner = self.reference(val.owner)?;
            let (holds, site) = (self.is_some(owner)?, Site::at(offset));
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
        if !self.plan.checked || val.owner == Owner::None {
            return Ok(spot);
        }
        if null_is_empty {
            spot.shape.size = spot.shape.size.join(Range::ZERO);
        }

        let needs_writable = writes && spot.shape.may_be_read_only;
        if is_inside && !needs_writable {
            return Ok(spot);
        }
        let (naming, name) = match val.owner {
            Owner::Fixed(object) => (Naming::Id, self.b.i64(object.index() as i64)?),
            Owner::Stack(slot) => (Naming::Head, self.b.slot_address(slot)?),
            owner => (Naming::Reference, self.reference(owner)?),
        };
        let index = self.index_of(node, &spot);
        let site =
            Site { offset: index.bias as i32, shift: index.shift, width: width as u8, naming };
        let details = [index.value, name];
        if !is_inside {
            let (position, limit) = self.bounds(&spot, index, width)?;
            let constants = self.b.constant_of(position).zip(self.b.constant_of(limit));
            if constants.is_none_or(|(position, limit)| position >= limit) {
                let holds = self.b.compare(Ult, position, limit)?;
                self.guard(holds, Guard::Bounds, site, &details)?;
                if self.masks_indices {
                    spot.shape.offset = spot.shape.offset.plus(spot.offset);
                    (spot.pointer.word, spot.offset) = (self.mask(position, limit)?, 0);
                }
            }
        }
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
        let applies = self.plan.checked && !self.is_fast && !self.masks_indices;
        let Some(header) = self.header.filter(|_| applies && val.nullable) else { return false };
        let shape = self.shape(node);
        matches!(val.owner, Owner::Dynamic(_))
            && !(shape.may_be_lent || self.analysis.traits[node].may_be_frame)
            && shape.size.stride != 0
            && shape.offset.stride != 0
            && self.analysis.stays_in_one_object(node, header)
    }

    /// The offsets from `node` that earlier checks have passed, which from now on include `bytes`.
    /// A processor that guesses may not have passed them.
    fn note_check(&mut self, node: NodeId, bytes: ops::Range<i32>) -> Option<ops::Range<i32>> {
        let applies = self.plan.checked && !self.masks_indices;
        applies.then(|| self.recent.check(self.analysis.graph.root(node), bytes))?
    }

    /// Takes the constants and the scale out of a spot's offset. A guard on what is left needs no
    /// register for the offset itself, which the access then folds into its addressing mode.
    fn index_of(&self, mut node: NodeId, spot: &Spot) -> Index {
        let (analysis, graph) = (self.analysis, &self.analysis.graph);
        let mut index = Index {
            value: spot.pointer.word,
            range: spot.shape.offset,
            shift: 0,
            bias: spot.offset,
        };
        if self.masks_indices || self.is_fast || self.b.constant_of(index.value).is_some() {
            return index;
        }
        // Follows an operation with a constant to its other operand, if that has been lowered.
        let operand = |node: NodeId, op: AluOp| {
            let [left, right] = graph.operands(node, op)?;
            let orders = [(left, right), (right, left)].into_iter().take(if op == AluOp::Add {
                2
            } else {
                1
            });
            let mut parts =
                orders.map(|(other, it)| (self.vals[other.index()], other, self.vals[it.index()]));
            parts.find_map(|(val, other, constant)| {
                let is_word = |val: &Val| val.relative || !analysis.may_have_owner(other);
                let constant = constant.filter(|it| it.relative || it.owner == Owner::None)?;
                let val = val
                    .filter(is_word)
                    .filter(|it| it.owner == Owner::None || constant.owner == Owner::None)?;
                Some((other, val.word, self.b.constant_of(constant.word)? as i64))
            })
        };
        if !self.val(node).relative {
            return index;
        }
        for _ in 0..3 {
            let Some((other, value, constant)) = operand(node, AluOp::Add) else { break };
            let bias = index.bias.wrapping_add(constant);
            if bias.unsigned_abs() > Site::MAX_OFFSET as u64 {
                return index;
            }
            (node, index) = (
                other,
                Index {
                    value,
                    range: index.range.add(Range::constant(constant).negate()),
                    shift: 0,
                    bias,
                },
            );
        }
        match operand(node, AluOp::Lsh) {
            Some((other, value, shift @ 1..=Site::MAX_SHIFT))
                if !analysis.may_have_owner(other) =>
            {
                Index { value, range: analysis.bits(other), shift: shift as u8, ..index }
            }
            _ => index,
        }
    }

    /// Two numbers of which the first is less, unsigned, just if the access is inside its owner.
    fn bounds(&mut self, spot: &Spot, index: Index, width: u32) -> Fallible<(Value, Value)> {
        let (word, last) = (spot.pointer.word, i64::from(width) - 1);
        let Shape { offset: offsets, size: sizes, .. } = spot.shape;
        let index = match index.shift == 0 || index.range.within(-SCALABLE, SCALABLE) {
            true => index,
            false => Index { value: word, range: offsets, shift: 0, bias: spot.offset },
        };
        let (scale, steps) = (1 << index.shift, index.bias >> index.shift);
        let reach = index.bias - steps * scale + last;
        if let Some(size) = sizes.as_constant() {
            // A mask is applied to the position, which must then be that of the first byte.
            let folds = !self.masks_indices && steps >= 0 && index.range.lo >= 0;
            let limit = ((size - reach + scale - 1) >> index.shift) - if folds { steps } else { 0 };
            return Ok((
                self.add_imm(index.value, if folds { 0 } else { steps })?,
                self.b.i64(limit.max(0))?,
            ));
        }

        // In an array, one comparison covers all the fields of an element.
        if index.shift != 0 && reach < scale && sizes.is_aligned(scale as u32) {
            let (position, size) = (self.add_imm(index.value, steps)?, self.size(spot)?);
            return Ok((position, self.b.binary_imm(Shr, size, index.shift.into())?));
        }
        let unit = |range: Range| gcd(range.lo.unsigned_abs(), range.stride);
        let may_shift = !self.masks_indices && spot.offset >= 0;
        if may_shift && ((spot.offset + last) as u64) < gcd(unit(offsets), unit(sizes)) {
            return Ok((word, self.size(spot)?));
        }
        let starts = offsets.plus(spot.offset);
        if (last as u64) < gcd(unit(starts), unit(sizes)) {
            return Ok((self.add_imm(word, spot.offset)?, self.size(spot)?));
        }
        let limit = match spot.pointer.owner {
            Owner::Fixed(object) if self.is_fast && matches!(width, 2 | 4 | 8) => {
                self.of_entry_loan(object, state::LOAN_LIMITS + 8 * (width.ilog2() as i32 - 1))?
            }
            Owner::Fixed(object) => {
                self.settled(object, Settled::Limit(width), |this| this.limit(spot, last))?
            }
            _ if !self.masks_indices && starts.lo >= 0 => {
                let size = self.size(spot)?;
                return Ok((self.add_imm(word, spot.offset + last)?, size));
            }
            _ => self.limit(spot, last)?,
        };
        Ok((self.add_imm(word, spot.offset)?, limit))
    }

    /// The size of the owner less `last`, or zero.
    fn limit(&mut self, spot: &Spot, last: i64) -> Fallible<Value> {
        let size = self.size(spot)?;
        let limit = self.add_imm(size, -last)?;
        if spot.shape.size.lo >= last {
            return Ok(limit);
        }
        let (is_short, zero) = (self.b.compare_imm(Ult, size, last)?, self.b.i64(0)?);
        self.b.select(is_short, zero, limit)
    }

    /// `position` if it is below `limit`, and else 0, with no branch for the processor to guess.
    fn mask(&mut self, position: Value, limit: Value) -> Fallible<Value> {
        let (below, positive) =
            (self.b.binary(Sub, position, limit)?, self.b.unary(UnaryOp::Not, position)?);
        let inside = self.b.binary(And, below, positive)?;
        let mask = self.b.binary_imm(Sar, inside, 63)?;
        self.b.binary(And, position, mask)
    }
}
