//! Bounds checks and masks: which `bounds` or `mask` instruction stands for an access.
//!
//! An access of `width` bytes at `offset` from an owner of `size` bytes must have
//! `0 <= offset` and `offset + width <= size`. The instruction tests both at once, since it reads a
//! negative position as a huge one and its sum does not wrap.
//!
//! With masking, the access takes its offset from the instruction's result. Where the facts make
//! the check needless there is still a mask, because facts come from branches, and a processor may
//! mispredict those.

use stillpoint_codegen::ir::BinaryOp::{Shl, Shr, Sub};
use stillpoint_codegen::ir::Condition::Ult;
use stillpoint_codegen::ir::Value;
use stillpoint_mem::{Fallible, Id};

use super::Lowerer;
use super::locate::Spot;
use super::value::{Owner, Val};
use crate::abi::state;
use crate::abi::state::{Guard, GuardSite};
use crate::analysis::{NodeId, Range, Shape, gcd};
use crate::model::AluOp;

/// The offset of an access from its owner, as `(value << shift) + bias`.
#[derive(Clone, Copy)]
pub struct Index {
    pub value: Value,
    /// What is known of `value`.
    range: Range,
    pub shift: u8,
    pub bias: i64,
}

/// An index up to this far from zero can be scaled without wrapping.
const SCALABLE: i64 = 1 << 55;

/// The operands of the instruction. The access is at `(position << shift) + rest`.
struct Span {
    position: Value,
    width: u8,
    size: Value,
    shift: u8,
    rest: i64,
}

impl Index {
    fn unscaled(spot: &Spot) -> Index {
        Index { value: spot.pointer.word, range: spot.shape.offset, shift: 0, bias: spot.offset }
    }

    /// Itself, unless its scaling may wrap.
    fn or_unscaled(self, spot: &Spot) -> Index {
        let is_exact = self.shift == 0 || self.range.within(-SCALABLE, SCALABLE);
        if is_exact { self } else { Index::unscaled(spot) }
    }
}

impl Lowerer<'_, '_> {
    /// Takes the constants and the scale out of a spot's offset. A guard on what is left needs no
    /// register for the offset itself, which the access then folds into its addressing mode.
    pub fn index_of(&self, mut node: NodeId, spot: &Spot) -> Index {
        let (analysis, graph) = (self.analysis, &self.analysis.graph);
        let mut index = Index::unscaled(spot);
        if self.is_fast || self.b.constant_of(index.value).is_some() {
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
            if bias.unsigned_abs() > GuardSite::MAX_OFFSET as u64 {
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
            Some((other, value, shift @ 1..=GuardSite::MAX_SHIFT))
                if !analysis.may_have_owner(other) =>
            {
                Index { value, range: analysis.bits(other), shift: shift as u8, ..index }
            }
            _ => index,
        }
    }

    /// Faults at `site` unless the access is inside its owner.
    pub fn check_bounds(
        &mut self,
        spot: Spot,
        index: Index,
        site: GuardSite,
        details: &[Value],
    ) -> Fallible<Spot> {
        let span @ Span { position, width, size, .. } =
            self.span(&spot, index.or_unscaled(&spot), site.width)?;
        let constants = self.b.constant_of(position).zip(self.b.constant_of(size));
        if constants.is_some_and(|(position, size)| position.saturating_add(width.into()) <= size) {
            return Ok(spot);
        }
        self.checks += 1;
        let masked =
            self.b.bounds((position, width, size), Guard::Bounds as u16, site.encode(), details)?;
        if self.analysis.settings.masked { self.moved(spot, masked, &span) } else { Ok(spot) }
    }

    /// Masks an access of `width` bytes through `node` that the facts show to be inside its owner.
    pub fn mask_inside(&mut self, node: NodeId, spot: Spot, width: u32) -> Fallible<Spot> {
        if !self.analysis.settings.masked {
            return Ok(spot);
        }
        let known = self.b.constant_of(spot.pointer.word).map(|word| Range::constant(word as i64));
        let starts = known.unwrap_or(spot.shape.offset).plus(spot.offset);
        let is_sure = starts.within(0, spot.shape.sure_size - i64::from(width));
        if is_sure && known.is_some() {
            return Ok(spot);
        }
        let index = self.index_of(node, &spot).or_unscaled(&spot);
        let span = match is_sure {
            true => self.window(index, starts)?,
            false => self.span(&spot, index, width as u8)?,
        };
        let masked = self.b.mask((span.position, span.width, span.size))?;
        self.moved(spot, masked, &span)
    }

    /// Masks the start of `len` bytes, where `len` is not 0 and `position + len <= size` was tested.
    pub fn mask_range(&mut self, position: Value, len: Value, size: Value) -> Fallible<Value> {
        let (is_short, room) = (self.b.compare(Ult, size, len)?, self.b.binary(Sub, size, len)?);
        let (starts, none) = (self.add_imm(room, 1)?, self.b.i64(0)?);
        let starts = self.b.select(is_short, none, starts)?;
        self.b.mask((position, 1, starts))
    }

    /// The spot with its offset made from the masked position of `span`.
    fn moved(&mut self, mut spot: Spot, masked: Value, span: &Span) -> Fallible<Spot> {
        spot.pointer.word = match span.shift {
            0 => masked,
            shift => self.b.binary_imm(Shl, masked, shift.into())?,
        };
        spot.shape.offset = spot.shape.offset.plus(spot.offset - span.rest);
        spot.offset = span.rest;
        Ok(spot)
    }

    /// Holds just if the access starts from `starts.lo` to `starts.hi`, which are inside the owner.
    fn window(&mut self, index: Index, starts: Range) -> Fallible<Span> {
        let scale = 1 << index.shift;
        let first = (starts.lo - index.bias + scale - 1) >> index.shift;
        let last = (starts.hi - index.bias) >> index.shift;
        let (position, size) =
            (self.add_imm(index.value, -first)?, self.b.i64((last - first + 1).max(0))?);
        Ok(Span { position, width: 1, size, shift: index.shift, rest: first * scale + index.bias })
    }

    /// The cheapest span that is inside its size just if the access is inside its owner. No sum here
    /// wraps: a size is at most 2^56, and a bias 2^19.
    fn span(&mut self, spot: &Spot, index: Index, width: u8) -> Fallible<Span> {
        let (word, last) = (spot.pointer.word, i64::from(width) - 1);
        let Shape { offset: offsets, size: sizes, .. } = spot.shape;
        // The offset is `(value + steps) * scale + rest`, and its last byte `reach` into an element.
        let (shift, scale, steps) = (index.shift, 1 << index.shift, index.bias >> index.shift);
        let rest = index.bias - steps * scale;
        let reach = rest + last;

        // value + steps < ceil((size - reach) / scale). If both terms are at least 0, the constant
        // one can move to the right.
        if let Some(size) = sizes.as_constant() {
            let moved = if steps >= 0 && index.range.lo >= 0 { steps } else { 0 };
            let limit = ((size - reach + scale - 1) >> shift) - moved;
            let (position, size) =
                (self.add_imm(index.value, steps - moved)?, self.b.i64(limit.max(0))?);
            return Ok(Span { position, width: 1, size, shift, rest: rest + moved * scale });
        }
        // value + steps < size / scale, which covers all the fields of an element of an array.
        let size = self.size(spot)?;
        if shift != 0 && reach < scale && sizes.is_aligned(scale as u32) {
            let position = self.add_imm(index.value, steps)?;
            let size = self.b.binary_imm(Shr, size, shift.into())?;
            return Ok(Span { position, width: 1, size, shift, rest });
        }

        // Where a position and the size are multiples of one unit, `position < size` leaves a whole
        // unit. Only powers of two stay units when a mispredicted branch lets a product wrap.
        let masked = self.analysis.settings.masked;
        let unit = |range: Range| {
            let unit = [range, sizes]
                .iter()
                .fold(0, |unit, it| gcd(gcd(it.lo.unsigned_abs(), it.stride), unit));
            if masked { unit & unit.wrapping_neg() } else { unit }
        };
        let bytes = |position, width, size, rest| Span { position, width, size, shift: 0, rest };
        if spot.offset >= 0 && ((spot.offset + last) as u64) < unit(offsets) {
            return Ok(bytes(word, 1, size, spot.offset));
        }
        let starts = offsets.plus(spot.offset);
        let (ahead, width, size) = match spot.pointer.owner {
            _ if (last as u64) < unit(starts) => (0, 1, size),
            // offset < size - last, from a table that spares the fast tier the subtraction.
            Owner::Fixed(object) if self.is_fast && matches!(width, 2 | 4 | 8) => (
                0,
                1,
                self.of_entry_loan(object, state::LOAN_LIMITS + 8 * (width.ilog2() as i32 - 1))?,
            ),
            // offset + last < size, if the facts show that the offset is not negative.
            Owner::Dynamic(_) if !masked && starts.lo >= 0 => (last, 1, size),
            _ => (0, width, size),
        };
        Ok(bytes(self.add_imm(word, spot.offset + ahead)?, width, size, -ahead))
    }
}
