//! Windows: one mask in front of a loop, for all the accesses in it to the first bytes of an object.
//!
//! A program often tests the size of its memory once, and then uses it as a struct. Each access still
//! needs a mask against that size, in case the test was mispredicted. A *window* is the object's address
//! made to depend on that test, without a branch. An access through it need only stay inside a constant
//! length, which takes an `and`, or nothing if the position is a constant or is bounded by arithmetic.
//!
//! ```text
//! before                              after
//!     branch (ult n, 1040), out, go       start = add p, (select (ult n, 1040), FAR, 0)
//! go:                                     branch (ult n, 1040), out, go
//!     ...             ; i < 256       go:
//!     at = add (shl i, 2), 16             ...
//!     m = mask at, 4, n                   m = mask i, 1, 256
//!     x = load [p + m]                    x = load [start + (m << 2) + 16]
//! ```
//!
//! When all predictions are right, `size >= length` and the index is below its new limit, so the address is
//! the same. When some are not, no fact of this pass holds, and the argument uses none. The new mask gives an
//! index whose access is inside `length`, or the poison. The select gives the object, which then has
//! `length` bytes, or an address that is [`FAR`] from it. So the access is inside the object, or away from
//! it by the poison, by `FAR` or by both, plus less than 2^38. The select may not be folded on the strength
//! of a branch, and is not: it is put where this pass has already been, and no later pass trusts a test.

use stillpoint_mem::Fallible;

use super::bounds::{MAX_SHIFT, in_bytes, shifted};
use super::{REFRESH_DEPTH, Ranges};
use crate::analysis::LoopView;
use crate::ir::BinaryOp::{Add, Shl};
use crate::ir::{Condition, Function, Node, Type, Value};
use crate::opt::memory::Footprint;

/// How far the window of an object that is too short is from it: a fifth of the address space, however many
/// bits of an address count. The poison is one or two thirds, so the two never cancel.
const FAR: u64 = 0x3333_3333 << 32;
/// A window is no longer than this, so that no position in it brings an address back from afar.
const MAX_LENGTH: u64 = 1 << 31;
/// The most windows in a function. Each may take a register.
const MAX_WINDOWS: usize = 4;

pub(super) type Windows = heapless::Vec<Window, MAX_WINDOWS>;

/// `start` is `base` if `size >= length`.
#[derive(Clone, Copy)]
pub(super) struct Window {
    base: Value,
    size: Value,
    length: u64,
    start: Value,
}

/// The position `(index << shift) + offset`, where `index < count`.
#[derive(Clone, Copy)]
struct Indexed {
    index: Value,
    count: u64,
    shift: u64,
    offset: u64,
}

impl Indexed {
    /// Where the last access of `width` ends. Every term is small, so nothing wraps.
    fn end(self, width: u64) -> u64 {
        ((self.count - 1) << self.shift) + self.offset + width
    }
}

impl Ranges<'_> {
    /// Gives `access` an address in a window, if it is a load or a store that can have one. Says whether it did.
    pub(super) fn use_window(&mut self, f: &mut Function<'_>, access: Value) -> Fallible<bool> {
        let Some(Footprint { access: bytes, addr: address, offset }) = Footprint::of(&f[access])
        else {
            return Ok(false);
        };
        let (Some(id), Node::Binary { op: Add, args: [a, b] }) =
            (self.flow.loops.innermost(self.block), f[address])
        else {
            return Ok(false);
        };
        let masked = [(a, b), (b, a)].into_iter().find_map(|(base, offset)| {
            let (mask, scale) = shifted(f, Shl, offset, MAX_SHIFT);
            let Node::Mask { width, args: [position, limit] } = f[mask] else { return None };
            Some((base, position, width, limit, scale))
        });
        let Some((base, position, width, limit, scale)) = masked else { return Ok(false) };

        // The limit may count elements. Then `size >= length` gives `limit >= length >> unit`.
        let (size, unit) = in_bytes(f, limit);
        let this = LoopView { f, flow: self.flow, id };
        let is_placed_before = |value| !f[value].floats() && this.is_invariant(value);
        let is_hoisted = this.is_invariant(address) && f.constant_of(position).is_none();
        if is_hoisted || !is_placed_before(base) || !is_placed_before(size) {
            return Ok(false);
        }
        // An access may reach past the mask's width, if the front end knows an alignment. A window has room for
        // that too, so as not to rely on it.
        let reach = u64::try_from(offset).unwrap_or(0) + u64::from(bytes.size());
        let width = u64::from(width).max(reach.div_ceil(1 << scale));
        let known = self.of(f, size).lo.min(MAX_LENGTH);
        let fits = |at: &Indexed, length: u64| at.end(width) <= length >> unit;
        let Some(at) = self.as_indexed(f, position, MAX_SHIFT - scale).filter(|at| fits(at, known))
        else {
            return Ok(false);
        };
        let serves = |it: &&Window| {
            (it.base, it.size) == (base, size) && it.length <= known && fits(&at, it.length)
        };
        let window = match self.windows.iter().find(serves) {
            Some(&window) => window,
            None if self.windows.is_full() => return Ok(false),
            None => {
                let Some(window) = self.open_window(f, base, size, known)? else {
                    return Ok(false);
                };
                let _ = self.windows.push(window);
                window
            }
        };

        // A power of two makes the mask an `and`.
        let rounded = Indexed { count: at.count.next_power_of_two(), ..at };
        let count = if fits(&rounded, window.length) { rounded.count } else { at.count };
        let mask = Node::Mask { width: 1, args: [at.index, f.constant(Type::I64, count)?] };
        let mask = f.insert(mask, Type::I64, access)?;
        let [shift, offset] =
            [f.constant(Type::I64, at.shift + scale)?, f.constant(Type::I64, at.offset << scale)?];
        let mut binary = |op, a, b| f.insert(Node::Binary { op, args: [a, b] }, Type::I64, access);
        let scaled = binary(Shl, mask, shift)?;
        let element = binary(Add, window.start, scaled)?;
        f.operands_mut(access)[0] = binary(Add, element, offset)?;
        Ok(true)
    }

    /// Takes a constant and a scale out of `position`, so that the fields of an element share a mask. All the
    /// parts are below [`MAX_LENGTH`], so the sum is exact.
    fn as_indexed(&self, f: &Function<'_>, position: Value, max_shift: u64) -> Option<Indexed> {
        let (sum, offset) = match f.split_constant(position) {
            (sum, offset @ 0..) => (sum, offset as u64),
            _ => (position, 0),
        };
        let (index, shift) = shifted(f, Shl, sum, max_shift);
        let last = self.refreshed(f, index, REFRESH_DEPTH).hi;
        (last.max(offset) < MAX_LENGTH).then(|| Indexed { index, count: last + 1, shift, offset })
    }

    /// Makes a window as soon as its base and its size are both there. They dominate the access, so one
    /// dominates the other, but the tree may not show which once an edge has been cut. The select is right whichever way the size has been tested.
    fn open_window(
        &self,
        f: &mut Function<'_>,
        base: Value,
        size: Value,
        length: u64,
    ) -> Fallible<Option<Window>> {
        let [for_base, for_size] =
            [base, size].map(|value| f.after_definition(value).expect("it does not float"));
        let [base_block, size_block] =
            [for_base, for_size].map(|inst| f.block_of(inst).expect("it is an instruction"));
        let is_base_last = match base_block == size_block {
            true => {
                core::iter::successors(Some(for_size), |&it| f.next(it)).any(|it| it == for_base)
            }
            false if self.flow.dominators.dominates(size_block, base_block) => true,
            false if self.flow.dominators.dominates(base_block, size_block) => false,
            false => return Ok(None),
        };
        let before = if is_base_last { for_base } else { for_size };

        let args = [size, f.constant(Type::I64, length)?];
        let is_short = f.insert(Node::Compare { cond: Condition::Ult, args }, Type::I32, before)?;
        let args = [is_short, f.constant(Type::I64, FAR)?, f.constant(Type::I64, 0)?];
        let distance = f.insert(Node::Select { args }, Type::I64, before)?;
        let start =
            f.insert(Node::Binary { op: Add, args: [base, distance] }, Type::I64, before)?;
        Ok(Some(Window { base, size, length, start }))
    }
}

#[cfg(test)]
mod tests {
    use super::{FAR, MAX_LENGTH, MAX_SHIFT};
    use crate::context::Poison;

    #[test]
    fn a_far_window_and_the_poison_never_cancel_however_many_address_bits_count() {
        let poisons = (0..=MAX_SHIFT).map(|shift| Poison::BITS << shift).chain([0]);
        for (poison, bits) in poisons.flat_map(|it| [48, 57, 64].map(|bits| (it, bits))) {
            for within in [0, MAX_LENGTH << MAX_SHIFT] {
                let sum = FAR.wrapping_add(poison).wrapping_add(within);
                let distance = ((sum << (64 - bits)) as i64).unsigned_abs();
                assert!(distance > 1 << 60, "{bits} bits, with {poison:#x}");
            }
        }
    }
}
