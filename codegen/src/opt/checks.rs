//! Merges bounds checks on one index at constant distances, against one size, and then masks alike.
//!
//! ```text
//! before                              after
//!     a = bounds i, 2, n, fault ...       fits = i + 6 <= n
//!     store [p + a], x                    branch fits, fast, slow
//!     j = add i, 2                    fast:
//!     b = bounds j, 4, n, fault ...       m = mask i, 6, n
//!     store [p + b], y                    store [p + m], x
//!                                         store [p + m + 2], y
//! ```
//!
//! If the test of the whole span fails, one of the checks would have. To fault at the right one, after
//! the right stores, the cold block `slow` runs a copy of the code with its checks as they were. It
//! never comes back, so no value has to be merged. Masks cannot fail, so theirs needs no test.
//!
//! This is check coalescing. It needs the constants in positions folded, as `simplify` leaves them, and
//! guarantees the same fault after the same stores.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Map};

use super::expand::{Bounded, Expander};
use crate::analysis::Unit;
use crate::ir::{BinaryOp, Block, Function, List, Node, Type, Value};

/// The most instructions between one member of a group and the next, and in a whole group.
const GAP: usize = 24;
const LENGTH: usize = 256;
/// Distances and constant sizes are below this, so that no sum of them wraps.
const REACH: u64 = 1 << 40;
/// The copies together are at most as large as the function, plus this.
const ALLOWANCE: usize = 256;

/// Holds if `0 <= index + start` and `index + end <= size`, where a missing value is zero. A constant
/// size is folded into `end`.
#[derive(Clone, Copy)]
struct Check {
    index: Option<Value>,
    size: Option<Value>,
    start: i64,
    end: i64,
    can_fault: bool,
}

impl Check {
    #[inline(always)]
    fn of(f: &Function<'_>, inst: Value) -> Option<Check> {
        Self::of_span(f, inst, Bounded::of(f, inst)?)
    }

    fn of_span(f: &Function<'_>, inst: Value, span: Bounded) -> Option<Check> {
        let Bounded { position, width, size } = span;
        let (index, start) = match (f.signed_constant_of(position), f.split_constant(position)) {
            (Some(start), _) => (None, start),
            (None, (index, start)) => (Some(index), start),
        };
        let known = f.constant_of(size);
        let is_near = start.unsigned_abs() < REACH && known.is_none_or(|size| size < REACH);
        (is_near && (index.is_some() || start >= 0)).then(|| Check {
            index,
            size: known.is_none().then_some(size),
            start,
            end: start + i64::from(width) - known.unwrap_or(0) as i64,
            can_fault: f[inst].has_effect(),
        })
    }

    /// The one check that holds just if both do, if there is one.
    fn with(self, other: Check) -> Option<Check> {
        let both =
            Check { start: self.start.min(other.start), end: self.end.max(other.end), ..self };
        let is_alike =
            (self.index, self.size, self.can_fault) == (other.index, other.size, other.can_fault);
        let fits = self.size.is_none() || both.end - both.start <= u8::MAX.into();
        (is_alike && fits).then_some(both)
    }

    /// Inserts what the check needs in front of `before`.
    fn span(self, f: &mut Function<'_>, before: Value) -> Fallible<Bounded> {
        let mut position = f.constant(Type::I64, self.start as u64)?;
        if let Some(index) = self.index {
            let sum = Node::Binary { op: BinaryOp::Add, args: [index, position] };
            position = if self.start == 0 { index } else { f.insert(sum, Type::I64, before)? };
        }
        let length = self.end - self.start;
        Ok(match self.size {
            Some(size) => Bounded { position, width: length as u8, size },
            None => Bounded {
                position,
                width: 1,
                size: f.constant(Type::I64, (1 - length).max(0) as u64)?,
            },
        })
    }
}

struct Merger<'s> {
    /// The members, each with its `start`.
    group: ArenaVec<'s, (Value, i64)>,
    copies: Map<'s, Value, Value>,
    expander: Expander<'s>,
    budget: usize,
}

#[inline(never)]
pub(crate) fn merge_checks(Unit { f, arena, .. }: Unit) -> Fallible {
    if f.contents.bounds && merge_in_blocks(f, arena)? { super::clean_up(f, arena) } else { Ok(()) }
}

/// Says whether it merged any.
fn merge_in_blocks(f: &mut Function<'_>, arena: &Arena<'_>) -> Fallible<bool> {
    let (values, budget) = (f.value_count(), f.instruction_count() + ALLOWANCE);
    let mut merger =
        Merger { group: arena.vec(), copies: arena.map(), expander: Expander::new(arena), budget };
    let mut cuts = arena.vec();
    for block in f.blocks.ids() {
        let mut cursor = f.first(block).filter(|_| !f.blocks[block].cold);
        while let Some(inst) = cursor {
            arena.step()?;
            if let Some(check) = Check::of(f, inst) {
                cuts.extend(merger.merge(f, inst, check)?)?;
            }
            cursor = f.next(inst);
        }
        // Last first, so that each instruction moves once.
        while let Some((cond, slow)) = cuts.pop() {
            let fast = f.add_block_like(block)?;
            f.move_tail(f.next(cond).expect("a terminator follows"), fast);
            f.append(block, Node::Branch { cond }, Type::Void, f.place_of(cond))?;
            f.add_edge(block, fast, List::EMPTY)?;
            f.add_edge(block, slow, List::EMPTY)?;
        }
    }
    Ok(f.value_count() > values)
}

impl Merger<'_> {
    /// Merges `first` with those like it that follow. Gives the new test if there is one, after which
    /// the block must branch, and where to go if it fails.
    fn merge(
        &mut self,
        f: &mut Function<'_>,
        first: Value,
        check: Check,
    ) -> Fallible<Option<(Value, Block)>> {
        let (whole, length) = self.gather(f, first, check)?;
        let [_, .., (last, _)] = *self.group else { return Ok(None) };
        let slow = whole.can_fault.then(|| self.copy(f, first, last)).transpose()?;
        let span = whole.span(f, first)?;
        let (mut cut, mut mask, mut origin) = (None, span.mask(), whole.start);
        if let Some(slow) = slow {
            self.budget -= length;
            // The mask makes the same comparison, and so can take over the branch's flags. There is a lead
            // only if the size is no constant, and nothing folds it to one before `expand`: the `and` that it
            // would then make could give less than the lead.
            let limited = self.expander.limited(f, span, first)?;
            cut = Some((limited.test(f, first)?, slow));
            (mask, origin) = (limited.mask(), origin + i64::from(limited.lead));
        }
        let masked = f.insert(mask, Type::I64, first)?;
        for &(member, start) in &self.group {
            let args = [masked, f.constant(Type::I64, (start - origin) as u64)?];
            f.set(member, Node::Binary { op: BinaryOp::Add, args });
        }
        Ok(cut)
    }

    /// Finds the group that starts with `first`. Gives its check, and how many instructions it spans.
    fn gather(
        &mut self,
        f: &Function<'_>,
        first: Value,
        mut whole: Check,
    ) -> Fallible<(Check, usize)> {
        self.group.clear();
        let mut length = 0;
        let following = core::iter::successors(Some(first), |&inst| f.next(inst));
        for (at, inst) in following.take(LENGTH.min(self.budget)).enumerate() {
            let ends = match f[inst] {
                Node::Call { .. } | Node::Poll { .. } => true,
                // A mask's position is only known to be inside once the faults before it have passed.
                Node::Guard { .. } | Node::Bounds { .. } => !whole.can_fault,
                _ => at > length + GAP,
            };
            if ends {
                break;
            }
            if let Some(check) = Check::of(f, inst)
                && let Some(both) = whole.with(check)
            {
                self.group.push((inst, check.start))?;
                (whole, length) = (both, at + 1);
            }
        }
        Ok((whole, length))
    }

    /// A cold block that does what the code from `first` to `last` does, when `last` must fail.
    fn copy(&mut self, f: &mut Function<'_>, first: Value, last: Value) -> Fallible<Block> {
        let slow = f.add_block()?;
        f.blocks[slow].cold = true;
        self.copies.clear();
        let mut inst = first;
        loop {
            // With a sum and a shift of its own here, the hot path need not compute them.
            if let Some(Bounded { position, .. }) = Bounded::of(f, inst)
                && f.split_constant(position).0 != position
                && self.copies.get(&position).is_none()
            {
                let index = f.split_constant(position).0;
                if matches!(f[index], Node::Binary { op: BinaryOp::Shl, .. })
                    && self.copies.get(&index).is_none()
                {
                    self.copy_inst(f, index, slow)?;
                }
                self.copy_inst(f, position, slow)?;
            }
            let copy = self.copy_inst(f, inst, slow)?;
            match (f.next(inst), f[copy]) {
                (Some(next), _) if inst != last => inst = next,
                (_, Node::Bounds { kind, site, args, .. }) => {
                    f.list_mut(args).rotate_left(2);
                    f.set(copy, Node::Fault { kind, site, args: args.truncated(args.len() - 2) });
                    f.set_type(copy, Type::Void);
                    return Ok(slow);
                }
                _ => unreachable!("a group that can fault ends with a check"),
            }
        }
    }

    fn copy_inst(&mut self, f: &mut Function<'_>, inst: Value, slow: Block) -> Fallible<Value> {
        let node = f.map_operands(f[inst], |it| self.copies.get(&it).copied().unwrap_or(it))?;
        let copy = f.append(slow, node, f.ty(inst), f.place_of(inst))?;
        self.copies.insert(inst, copy).map(|_| copy)
    }
}
