//! Chooses the operands of the `bounds` or `mask` instruction that stands for an access.
//!
//! An access of `width` bytes at `start` in an owner of `size` bytes is inside it just if
//!
//! ```text
//! 0 <= start  and  start + width <= size
//! ```
//!
//! `bounds position, width, size` tests both at once, since it reads a negative position as a huge one
//! and its sum does not wrap. It is cheapest with a width of 1, where it is `position < size`, and on an
//! index that the program already has in a register:
//!
//! ```text
//! ; r1 is a table of 80 bytes
//! lsh r2, 3           v1 = bounds r2, 1, 10           ; r2 < 10
//! add r1, r2          v2 = shl v1, 3
//! ldxw r0, [r1+4]     v3 = add table, v2
//!                     r0 = load.32 [v3+4]
//! ```
//!
//! With masking, the access takes its offset from the instruction's result, as here. Where the facts
//! make the check needless there is still a mask, because facts come from branches, and those can be
//! mispredicted.
//!
//! # Why nothing wraps
//!
//! A size is at most 2^56, a bias below 2^19 in magnitude, a scale at most 2^7 and a width below 2^7. So
//! every constant that is computed here is far inside an `i64`. An index that is scaled is at most 2^55 in
//! magnitude, so `index * scale + bias` is exact, and dividing an inequality by the scale is sound. An
//! index that is not scaled may be anything, but then `index + bias` wraps just as the program's own sum
//! does, and that wrapped sum is the offset.

use stillpoint_codegen::ir::BinaryOp::{Shl, Shr};
use stillpoint_codegen::ir::Value;
use stillpoint_mem::Fallible;

use super::emit::{IrEmitter, IrOwner, Lvalue, Val};
use super::value::NodeValues;
use crate::abi::state::{self, GuardSite};
use crate::analysis::{IS_THOROUGH, NodeId, Range, gcd};
use crate::model::AluOp;

/// An index up to this far from zero can be scaled without wrapping.
const SCALABLE: i64 = 1 << 55;
/// How many additions of constants an index is looked for under.
const ADDITIONS: usize = 3;

/// The start of an access in its owner, as `(value << shift) + bias`.
#[derive(Clone, Copy)]
pub struct ScaledIndex {
    pub value: Value,
    /// What is known of `value`.
    range: Range,
    pub shift: u8,
    pub bias: i64,
    /// The offset from the pointer of an access through it that has passed its check.
    anchor: Option<i16>,
}

impl ScaledIndex {
    fn unscaled(at: &Lvalue) -> Self {
        let (value, range) = (at.pointer.word, at.facts.offset);
        ScaledIndex { value, range, shift: 0, bias: at.offset, anchor: None }
    }

    /// Takes the constants and the scale out of the offset of `at`, whose pointer is `node`. A check of
    /// what is left needs no register for the offset, which the access folds into its addressing mode.
    pub fn of(e: &IrEmitter, values: &NodeValues, mut node: NodeId, at: &Lvalue) -> Self {
        let mut index =
            ScaledIndex { anchor: e.analysis.graph.accessed_at(node), ..Self::unscaled(at) };
        if e.is_fast || e.b.constant_of(index.value).is_some() || !values[node].relative {
            return index;
        }
        for _ in 0..ADDITIONS {
            let Some((other, value, constant)) = with_constant(e, values, node, AluOp::Add) else {
                break;
            };
            let bias = index.bias.wrapping_add(constant);
            if bias.unsigned_abs() > GuardSite::MAX_OFFSET as u64 {
                return index;
            }
            let range = index.range.add(Range::constant(constant).negate());
            (node, index) = (other, ScaledIndex { value, range, bias, ..index });
        }
        match with_constant(e, values, node, AluOp::Lsh)
            .filter(|it| !e.analysis.may_have_owner(it.0))
        {
            Some((other, value, shift @ 1..=GuardSite::MAX_SHIFT)) => {
                ScaledIndex { value, range: e.analysis.bits(other), shift: shift as u8, ..index }
            }
            _ => index,
        }
    }

    /// Itself, unless its scaling may wrap.
    fn exact(self, at: &Lvalue) -> Self {
        let is_exact = self.shift == 0 || self.range.within(-SCALABLE, SCALABLE);
        if is_exact { self } else { ScaledIndex { anchor: self.anchor, ..Self::unscaled(at) } }
    }
}

/// If the offset that is `node` comes from `op` with a constant: the other operand, its word, and the
/// constant. Both words must be offsets or numbers, and at most one may have an owner. The constant
/// may be a pointer's offset only in a sum: any other operation takes that pointer's bits.
fn with_constant(
    e: &IrEmitter,
    values: &NodeValues,
    node: NodeId,
    op: AluOp,
) -> Option<(NodeId, Value, i64)> {
    let [left, right] = e.analysis.graph.operands(node, op)?;
    let split = |other: NodeId, constant: NodeId| {
        let is_number = |val: Val| val.owner == IrOwner::None;
        let val =
            values.get(other).filter(|it| it.relative || !e.analysis.may_have_owner(other))?;
        let is_base = |it: Val| op == AluOp::Add && it.relative && is_number(val);
        let constant = values.get(constant).filter(|&it| is_number(it) || is_base(it))?;
        Some((other, val.word, e.b.constant_of(constant.word)? as i64))
    };
    split(left, right).or_else(|| split(right, left).filter(|_| op == AluOp::Add))
}

/// The test `position + width <= size`, for an access that starts at `(position << shift) + rest`.
pub struct BoundsTest {
    /// The position, the width and the size.
    pub operands: (Value, u8, Value),
    /// What the position must also be at least, as an unsigned number.
    pub least: u8,
    shift: u8,
    rest: i64,
}

impl BoundsTest {
    fn of(operands: (Value, u8, Value), shift: u8, rest: i64) -> Self {
        BoundsTest { operands, least: 0, shift, rest }
    }

    /// The cheapest test that holds just if `width` bytes at `at` are inside their owner.
    pub fn new(e: &mut IrEmitter, at: &Lvalue, index: ScaledIndex, width: u8) -> Fallible<Self> {
        // start = (value + steps) * scale + rest, with 0 <= rest < scale. So 0 <= start just if
        // 0 <= value + steps. The last byte is `reach` past the start of that element.
        let (index, sizes, last) = (index.exact(at), at.facts.size, i64::from(width) - 1);
        let (shift, scale, steps) = (index.shift, 1 << index.shift, index.bias >> index.shift);
        let rest = index.bias - steps * scale;
        let reach = rest + last;

        if let Some(size) = sizes.as_constant() {
            // 1. The size is a constant. `(value + steps) * scale + reach < size` is
            //        value + steps < ceil((size - reach) / scale).
            //    If neither term can be negative, `steps` moves to the right and saves an addition. A
            //    limit below 0 becomes 0, which nothing passes.
            let moved = if steps >= 0 && index.range.lo >= 0 { steps } else { 0 };
            let limit = ((size - reach + scale - 1) >> shift) - moved;
            let operands = (e.add_imm(index.value, steps - moved)?, 1, e.b.i64(limit.max(0))?);
            return Ok(Self::of(operands, shift, rest + moved * scale));
        }
        let size = e.size(at)?;
        if shift != 0
            && reach < scale
            && (i64::from(width) == scale || sizes.is_aligned(scale as u32))
        {
            // 2. The access stays in one element, and it is the whole of that or the owner is whole elements:
            //        value + steps < size / scale.
            //    All the fields of an element have this same test, so the opt tier keeps one.
            let position = e.add_imm(index.value, steps)?;
            let operands = (position, 1, e.b.binary_imm(Shr, size, shift.into())?);
            return Ok(Self::of(operands, shift, rest));
        }
        Self::in_bytes(e, at, (width, size), index.anchor)
    }

    /// The rest of [`Self::new`], for tests of the pointer's own word: `start = word + at.offset`.
    fn in_bytes(
        e: &mut IrEmitter,
        at: &Lvalue,
        (width, size): (u8, Value),
        anchor: Option<i16>,
    ) -> Fallible<Self> {
        let (word, last, masked) = (at.pointer.word, width - 1, e.analysis.settings.masked);
        // If a position and the size are multiples of one unit, `position < size` leaves a whole unit.
        // Only powers of two stay units when a misprediction lets a product wrap.
        let unit = |positions: Range| {
            let divisor = |range: Range| gcd(range.lo.unsigned_abs(), range.stride);
            let unit = gcd(divisor(positions), divisor(at.facts.size));
            if masked { unit & unit.wrapping_neg() } else { unit }
        };
        if u64::try_from(at.offset).is_ok_and(|it| it + u64::from(last) < unit(at.facts.offset)) {
            // 3. The access stays in the unit that the pointer is at the start of:
            //        word < size.
            return Ok(Self::of((word, 1, size), 0, at.offset));
        }
        let starts = at.facts.offset.plus(at.offset);
        // Where the owner changes from one access to the next, the pointer is most likely to a struct.
        let has_fields = IS_THOROUGH
            && matches!(at.pointer.owner, IrOwner::Dynamic(_))
            && !(e.is_fast || at.pointer.is_steady || e.b.constant_of(word).is_some());
        // An access at the anchor has passed, so `0 <= word + anchor < 2^56`.
        let anchor = anchor.map(i64::from).filter(|_| !masked);
        let follows_anchor = has_fields && anchor.is_some_and(|it| it <= at.offset);
        let may_shrink =
            at.facts.may_be_lent && (e.analysis.resizes_packet || e.analysis.ends_loans);
        let (ahead, width, size) = match at.pointer.owner {
            // 4. The access itself starts a unit, and stays in it:
            //        start < size.
            _ if u64::from(last) < unit(starts) => (0, 1, size),
            // 5. A fixed owner with no constant size is an entry loan. The state has its limit for each
            //    width, which stops at 0 and spares the fast tier the subtraction:
            //        start < max(size - last, 0).
            IrOwner::Fixed(loan) if e.is_fast && matches!(width, 2 | 4 | 8) => {
                (0, 1, e.entry_field(loan, state::LOAN_LIMITS + 8 * (width.ilog2() as i32 - 1))?)
            }
            // 6. The access ends at or before the byte at the anchor, which is still inside:
            //        start < size.
            _ if has_fields
                && !may_shrink
                && anchor.is_some_and(|it| at.offset + i64::from(last) <= it) =>
            {
                (0, 1, size)
            }
            // 7. The facts or the anchor give 0 <= start < 2^63, so this unsigned sum cannot wrap:
            //        start + last < size.
            //    That spares the subtraction from a size that varies. It is not for masks, since a
            //    misprediction may bring a start from `-last` to -1, which would pass.
            IrOwner::Dynamic(_) if !masked && (starts.lo >= 0 || follows_anchor) => {
                (i64::from(last), 1, size)
            }
            // 8. The same, and a second test for those starts. Two branches are cheaper than a subtraction that
            //    stops at 0, where that cannot be hoisted:
            //        last <= start + last < size.
            _ if has_fields && !masked => {
                let operands = (e.add_imm(word, at.offset + i64::from(last))?, 1, size);
                return Ok(BoundsTest { least: last, ..Self::of(operands, 0, -i64::from(last)) });
            }
            // 9. The general test, whose sum the instruction keeps from wrapping:
            //        start + width <= size.
            _ => (0, width, size),
        };
        let operands = (e.add_imm(word, at.offset + ahead)?, width, size);
        Ok(Self::of(operands, 0, -ahead))
    }

    /// A test that needs no size: `starts.lo <= start <= starts.hi`, where all of those are inside
    /// every owner. Divided by the scale that is `first <= value <= last`, or in one unsigned
    /// comparison `value - first < last - first + 1`.
    fn window(e: &mut IrEmitter, index: ScaledIndex, starts: Range) -> Fallible<Self> {
        let (shift, scale) = (index.shift, 1 << index.shift);
        let first = (starts.lo - index.bias + scale - 1) >> shift;
        let last = (starts.hi - index.bias) >> shift;
        let operands = (e.add_imm(index.value, -first)?, 1, e.b.i64((last - first + 1).max(0))?);
        Ok(Self::of(operands, shift, first * scale + index.bias))
    }

    /// Whether `position + width <= size` between constants. The sum saturates, and no size is as large.
    pub fn always_holds(&self, e: &IrEmitter) -> bool {
        let (position, width, size) = self.operands;
        let constants = e.b.constant_of(position).zip(e.b.constant_of(size));
        constants.is_some_and(|(position, size)| position.saturating_add(width.into()) <= size)
    }

    /// Makes `at` take its offset from `masked`, which is what the instruction gave for the position.
    pub fn redirect(&self, e: &mut IrEmitter, at: &mut Lvalue, masked: Value) -> Fallible {
        at.pointer.word = match self.shift {
            0 => masked,
            shift => e.b.binary_imm(Shl, masked, shift.into())?,
        };
        at.facts.offset = at.facts.offset.plus(at.offset - self.rest);
        at.offset = self.rest;
        Ok(())
    }
}

/// Masks an access of `width` bytes that the facts show to be inside its owner.
pub fn mask(e: &mut IrEmitter, at: &mut Lvalue, index: ScaledIndex, width: u8) -> Fallible {
    let constant = e.b.constant_of(at.pointer.word).map(|word| Range::constant(word as i64));
    let starts = constant.unwrap_or(at.facts.offset).plus(at.offset);
    // 0 <= start <= static_size - width, for a size that no branch has a say in.
    let test = match starts.within(0, at.facts.static_size - i64::from(width)) {
        true if constant.is_some() => return Ok(()),
        true => BoundsTest::window(e, index.exact(at), starts)?,
        false => BoundsTest::new(e, at, index, width)?,
    };
    let masked = e.b.mask(test.operands)?;
    test.redirect(e, at, masked)
}
