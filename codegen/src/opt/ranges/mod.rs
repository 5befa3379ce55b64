//! Value range propagation: what is known about integers at each point of a walk of the dominator tree,
//! and the rewrites that this allows. Tests with a known outcome go, and so do needless `and`s,
//! extensions and wide divisions.
//!
//! ```text
//! before                   after
//!     c = ult x, 100           c = ult x, 100
//!     guard c, fault 1         guard c, fault 1
//!     y = and x, 255
//!     d = ult y, 200
//!     guard d, fault 2
//!     return y                 return x
//! ```
//!
//! Each value has an interval, found where it is defined, and perhaps bounds in terms of other values.
//! A branch or a guard adds to both for the code that it dominates. There is no iteration: what holds
//! for a loop's parameters is read off the loop's shape when it is entered.
//!
//! Needs to be driven by [value numbering](super::number), which folds each instruction first.
//! Guarantees that a bounds check which it proves stays as a mask, of the whole object or of a [window], and
//! that no load is speculatable.

mod bounds;
mod decided;
mod loops;
mod prove;
mod window;

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Id, Packed};

use decided::Decided;
pub(super) use decided::repeats_a_test;
use window::Windows;

use super::division;
use super::expand::Bounded;
use super::fold::{Folded, Folding, Rewriter, UNCHANGED};
use crate::analysis::{Flow, Interval, Relation};
use crate::ir::BinaryOp::{And, SDiv, SRem, Sar, Shr, UDiv, URem};
use crate::ir::UnaryOp::{Sext, Sext8, Sext16, Trunc, Zext};
use crate::ir::{BinaryOp, Block, Condition, Edge, Function, Node, Type, Value};

/// How many operations back an interval is worked out anew, for what has been learnt since.
const REFRESH_DEPTH: u32 = 2;
/// A block parameter's interval before any edge has been seen.
const EMPTY: Interval = Interval { lo: u64::MAX, hi: 0 };

#[derive(Clone, Copy)]
struct Known {
    interval: Interval,
    /// The newest of the value's bounds.
    bound: Packed<u32>,
}

/// States that a value is at most `scale * limit + offset`, in exact arithmetic.
#[derive(Clone, Copy)]
struct Bound {
    limit: Value,
    scale: u32,
    offset: i32,
    older: Packed<u32>,
}

/// `(less, greater, gap)` states that `less + gap <= greater`, unsigned and with no wrapping.
type Inequality = (Value, Value, i32);

pub(super) struct Ranges<'s> {
    flow: &'s Flow<'s>,
    known: ArenaVec<'s, Known>,
    bounds: ArenaVec<'s, Bound>,
    /// What was known before a block learnt more.
    undo: ArenaVec<'s, (Block, Value, Known)>,
    decided: Decided<'s>,
    block: Block,
    /// Whether a test may be taken to hold in the code behind it. A processor that speculates runs that
    /// code all the same, so the masks that a front end spells out must not be removed on such grounds.
    trust_tests: bool,
    /// What the sizes of masks are computed from, which for that reason stays as it is.
    pinned: BitSet<'s, Value>,
    /// Some size is chosen by a select. Another select may choose its object, and the two must agree whatever is
    /// mispredicted. So none is decided.
    keeps_selects: bool,
    windows: Windows,
}

/// The test that holds on `edge`, and whether it is not zero.
fn test_on(f: &Function<'_>, edge: Edge) -> Option<(Value, bool)> {
    let from = f.edges[edge].from;
    let Node::Branch { cond } = f[f.last(from)?] else { return None };
    Some((f.resolve(cond), f.out_edges(from).at(0) == edge))
}

impl<'s> Ranges<'s> {
    pub fn new(
        f: &Function<'_>,
        flow: &'s Flow<'s>,
        trust_tests: bool,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let mut known = arena.vec();
        known.reserve_exact(f.value_count() + f.value_count() / 4)?;
        known.resize(f.value_count(), Known { interval: EMPTY, bound: Packed::NONE })?;
        let (pinned, keeps_selects) = bounds::size_computations(f, &flow.cfg, arena)?;
        Ok(Ranges {
            flow,
            known,
            bounds: arena.vec(),
            undo: arena.vec(),
            decided: Decided::new(arena),
            block: Function::ENTRY,
            trust_tests,
            pinned,
            keeps_selects,
            windows: Windows::new(),
        })
    }

    #[inline]
    fn of(&self, f: &Function<'_>, value: Value) -> Interval {
        match self.known.get(value.index()) {
            Some(known) if known.interval != EMPTY => known.interval,
            _ => f.constant_of(value).map_or(Interval::full(f.ty(value)), Interval::exactly),
        }
    }

    fn refreshed(&self, f: &Function<'_>, value: Value, depth: u32) -> Interval {
        let stored = self.of(f, value);
        match depth.checked_sub(1) {
            Some(depth) => {
                stored.intersect(Interval::of_node(f, value, |x| self.refreshed(f, x, depth)))
            }
            None => stored,
        }
    }

    #[inline]
    fn entry(&mut self, value: Value) -> Fallible<&mut Known> {
        if value.index() >= self.known.len() {
            self.known.resize(value.index() + 1, Known { interval: EMPTY, bound: Packed::NONE })?;
        }
        Ok(&mut self.known[value.index()])
    }

    /// What is known of `value`, to add to for the blocks that this one dominates.
    fn learn(&mut self, value: Value) -> Fallible<&mut Known> {
        let before = *self.entry(value)?;
        self.undo.push((self.block, value, before))?;
        self.entry(value)
    }

    /// Starts `block`. Every block with a forward edge to it has been left, or is cut off.
    pub fn enter(&mut self, f: &Function<'_>, block: Block) -> Fallible {
        while let Some(&(learner, value, before)) = self.undo.last()
            && !self.flow.dominators.dominates(learner, block)
        {
            self.known[value.index()] = before;
            self.undo.pop();
        }
        self.decided.enter(&self.flow.dominators, block);
        self.block = block;
        match *self.flow.cfg.in_edges(block) {
            [edge] => test_on(f, edge).map_or(Ok(()), |(test, holds)| self.assume(f, test, holds)),
            [.., last] if self.flow.cfg.is_back_edge(f, last) => self.enter_cycle(f, block),
            _ => Ok(()),
        }
    }

    /// Ends the block: its arguments join what is known of its successors' parameters.
    pub fn leave(&mut self, f: &Function<'_>) -> Fallible {
        for edge in f.out_edges(self.block).filter(|&edge| !self.flow.cfg.is_back_edge(f, edge)) {
            let tested = test_on(f, edge).and_then(|(test, holds)| f.relation(test, holds));
            for (&param, &arg) in f.params(f.edges[edge].to).iter().zip(f.edge_args(edge)) {
                let mut interval = self.of(f, arg);
                if let Some((cond, a, b)) =
                    tested.filter(|tested| tested.1 == arg && self.trust_tests)
                {
                    interval = interval.assuming(cond, self.of(f, b), f.ty(a));
                }
                let known = self.entry(param)?;
                known.interval = known.interval.union(interval);
            }
        }
        Ok(())
    }

    /// Takes in `inst`, which stays as it is.
    #[inline]
    pub fn pass(&mut self, f: &Function<'_>, inst: Value) -> Fallible {
        match f[inst] {
            Node::Guard { args, .. } => self.assume(f, f.list(args)[0], true),
            _ => Bounded::of(f, inst).map_or(Ok(()), |span| self.assume_inside(f, span)),
        }
    }

    /// Rewrites `inst` by what is known, or else notes its interval.
    pub fn fold(&mut self, f: &mut Function<'_>, inst: Value) -> Folding {
        let is_pinned = self.pinned.contains(inst);
        match f[inst] {
            Node::Bounds { .. } => {
                if let Some(span) = Bounded::of(f, inst).filter(|&span| self.is_inside(f, span)) {
                    f.set(inst, span.mask());
                    return Rewriter::new(f, inst).concludes(Folded::Changed);
                }
            }
            Node::Select { .. } if self.keeps_selects => {}
            Node::Guard { .. } | Node::Branch { .. } | Node::Select { .. } => {
                let test = f.operands(inst)[0];
                if let Some(holds) = self.decide(f, test).filter(|_| f.constant_of(test).is_none())
                {
                    f.operands_mut(inst)[0] = f.constant(Type::I32, holds.into())?;
                    return Rewriter::new(f, inst).concludes(Folded::Changed);
                }
            }
            // A test that made the load safe to move may be gone after this pass.
            Node::Load { access, addr, offset } if access.is_speculatable() => {
                f.set(inst, Node::Load { access: access.pinned(), addr, offset });
            }
            _ => {}
        }
        if f.contents.bounds && self.use_window(f, inst)? {
            return Rewriter::new(f, inst).concludes(Folded::Changed);
        }
        if !f.ty(inst).is_int() {
            return UNCHANGED;
        }
        let interval = Interval::of_node(f, inst, |operand| self.of(f, operand));
        // A rewrite may know less than the operation that it came from.
        let interval = self.of(f, inst).intersect(interval);
        self.entry(inst)?.interval = interval;
        let mut r = Rewriter::new(f, inst);
        match (r.f[inst], interval.constant()) {
            _ if is_pinned => UNCHANGED,
            (node, Some(bits)) if !node.has_effect() => r.is_constant(bits),
            (Node::Binary { op, args: [a, b] }, _) => self.fold_binary(&mut r, op, a, b),
            (Node::Unary { op, arg }, _) => match (op, r.f[arg], self.of(r.f, arg).hi) {
                (Sext8, _, ..0x80) | (Sext16, _, ..0x8000) => r.equals(arg),
                (Sext, _, ..0x8000_0000) => r.becomes_unary(Zext, arg),
                (Zext, Node::Unary { op: Trunc, arg }, _) if self.of(r.f, arg).hi >> 32 == 0 => {
                    r.equals(arg)
                }
                _ => UNCHANGED,
            },
            _ => UNCHANGED,
        }
    }

    fn fold_binary(&self, r: &mut Rewriter<'_, '_>, op: BinaryOp, a: Value, b: Value) -> Folding {
        if !op.is_division() && op != And && op != Sar {
            return UNCHANGED;
        }
        let (x, y) = (self.of(r.f, a), self.of(r.f, b));
        let non_negative = x.is_non_negative(r.ty) && y.is_non_negative(r.ty);
        match (op, y.constant()) {
            (And, Some(mask)) if x.possible_bits() & !mask == 0 => r.equals(a),
            (Sar, _) if x.is_non_negative(r.ty) => r.becomes_binary(Shr, a, b),
            (And | Sar, _) | (_, Some(0)) => UNCHANGED,
            (SDiv, _) if non_negative => r.becomes_binary(UDiv, a, b),
            (SRem, _) if non_negative => r.becomes_binary(URem, a, b),
            (URem, _) if x.hi < y.lo => r.equals(a),
            (_, Some(divisor)) => division::expand(r, op, a, x, divisor),
            // On many processors a 32-bit division takes a third of the time.
            (UDiv | URem, None) if r.ty == Type::I64 && (x.hi | y.hi) >> 32 == 0 => {
                let (a, b) = (r.unary(Trunc, a)?, r.unary(Trunc, b)?);
                let narrow = r.binary(op, a, b)?;
                r.becomes_unary(Zext, narrow)
            }
            _ => UNCHANGED,
        }
    }

    /// Whether `test` is known not to be zero, or to be zero.
    fn decide(&self, f: &Function<'_>, test: Value) -> Option<bool> {
        let by_itself = self.of(f, test).decide(Condition::Ne, Interval::exactly(0), f.ty(test));
        by_itself.or_else(|| self.decided.decide(f, test)).or_else(|| {
            let (cond, a, b) = f.relation(test, true)?;
            let (x, y) = (self.refreshed(f, a, REFRESH_DEPTH), self.refreshed(f, b, REFRESH_DEPTH));
            x.decide(cond, y, f.ty(a)).or_else(|| {
                let (less, greater, gap) = self.as_order(f, (cond, a, b))?;
                let disproved = || self.proves(f, greater, less, 1 - gap).then_some(false);
                self.proves(f, less, greater, gap).then_some(true).or_else(disproved)
            })
        })
    }

    /// A comparison as an inequality, if it is one.
    fn as_order(&self, f: &Function<'_>, (cond, a, b): Relation) -> Option<Inequality> {
        let is_non_negative = |value| self.of(f, value).is_non_negative(f.ty(a));
        match cond.unsigned() {
            _ if !(cond.is_unsigned() || [a, b].into_iter().all(is_non_negative)) => None,
            Condition::Ult => Some((a, b, 1)),
            Condition::Ule => Some((a, b, 0)),
            Condition::Ugt => Some((b, a, 1)),
            Condition::Uge => Some((b, a, 0)),
            _ => None,
        }
    }

    fn assume(&mut self, f: &Function<'_>, test: Value, holds: bool) -> Fallible {
        if !self.trust_tests {
            return Ok(());
        }
        self.decided.assume(f, self.block, test, holds)?;
        let cond = if holds { Condition::Ne } else { Condition::Eq };
        self.restrict(f, test, self.of(f, test).assuming(cond, Interval::exactly(0), f.ty(test)))?;
        let Some((cond, a, b)) = f.relation(test, holds) else { return Ok(()) };
        let (x, y, ty) = (self.of(f, a), self.of(f, b), f.ty(a));
        self.restrict(f, a, x.assuming(cond, y, ty))?;
        self.restrict(f, b, y.assuming(cond.swapped(), x, ty))?;
        self.as_order(f, (cond, a, b)).map_or(Ok(()), |order| self.assume_order(f, order))
    }

    /// Learns that `less + gap <= greater`, as a bound of the root of `less`.
    fn assume_order(&mut self, f: &Function<'_>, (less, greater, gap): Inequality) -> Fallible {
        if f[less].floats() || f[greater].floats() {
            return Ok(());
        }
        let (root, offset) = self.exactly(f, less);
        let offset = i32::try_from(-offset - i128::from(gap)).ok();
        offset.map_or(Ok(()), |offset| self.add_bound(root, greater, 1, offset))
    }

    /// Learns that `value` is in `interval`, and what follows for the value that it is made from.
    fn restrict(&mut self, f: &Function<'_>, value: Value, interval: Interval) -> Fallible {
        if interval == self.of(f, value) || f[value].floats() {
            return Ok(());
        }
        self.learn(value)?.interval = interval;
        let (root, offset) = self.exactly(f, value);
        if root != value && !f[root].floats() {
            let implied = self.of(f, root).intersect(interval.plus(-offset, Type::I64));
            self.learn(root)?.interval = implied;
        }
        Ok(())
    }

    fn add_bound(&mut self, value: Value, limit: Value, scale: u32, offset: i32) -> Fallible {
        let newest = self.bounds.len() as u32;
        let older = core::mem::replace(&mut self.learn(value)?.bound, newest.into());
        self.bounds.push(Bound { limit, scale, offset, older })
    }
}
