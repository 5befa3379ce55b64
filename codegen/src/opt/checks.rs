//! Merges bounds checks: guards on one index at constant distances, against one size.
//!
//! A single test of the whole span stands where the first guard did, and the guards go. If it fails,
//! one of them would have. To fault at the right one, after the right stores, a cold copy of the code
//! runs with its guards as they were. That copy never comes back, so no value has to be merged.

use super::ranges::as_saturating_sub;
use crate::analysis::Interval;
use crate::ir::{BinaryOp, Block, Condition, Function, List, Node, Type, Value};
use crate::mem::{Arena, ArenaVec, Fallible, Map};

/// The most instructions between one guard of a group and the next, and in a whole group.
const GAP: usize = 24;
const LENGTH: usize = 256;
/// Distances and widths are below this, and sizes leave room for them, so that nothing wraps.
const REACH: u64 = 1 << 30;
/// The copies together are at most as large as the function, plus this.
const ALLOWANCE: usize = 256;

/// Holds if `0 <= index + start` and `index + end < size`, where a missing value is zero.
#[derive(Clone, Copy)]
struct Check {
    index: Option<Value>,
    size: Option<Value>,
    start: i64,
    end: i64,
}

impl Check {
    fn of(f: &Function<'_>, inst: Value) -> Option<Check> {
        let Node::Guard { args, .. } = f[inst] else { return None };
        let (at, limit) = match f[f.list(args)[0]] {
            Node::Compare { cond: Condition::Ult, args: [at, limit] }
            | Node::Compare { cond: Condition::Ugt, args: [limit, at] } => (at, limit),
            _ => return None,
        };
        let (index, start) = match (f.signed_constant_of(at), f.split_constant(at)) {
            (Some(start), _) => (None, start),
            (None, (index, start)) => (Some(index), start),
        };
        let (size, short) = match (f.constant_of(limit), as_saturating_sub(f, limit)) {
            (Some(limit), _) => (None, i64::try_from(limit).ok()?.checked_neg()?),
            (None, Some((size, short))) => (Some(size), short),
            (None, None) => (Some(limit), 0),
        };
        let is_small =
            |size| !f[size].floats() && Interval::of(f, size, 2).hi < u64::MAX - 4 * REACH;
        let fits =
            f.ty(at) == Type::I64 && start.unsigned_abs() < REACH && short.unsigned_abs() < REACH;
        (fits && (index.is_some() || start >= 0) && size.is_none_or(is_small)).then_some(Check {
            index,
            size,
            start,
            end: start + short,
        })
    }
}

struct Merger<'s> {
    group: ArenaVec<'s, Value>,
    copies: Map<'s, Value, Value>,
    /// Each size less a constant, or zero, that has been made.
    limits: Map<'s, (Value, i64), Value>,
    budget: usize,
}

#[inline(never)]
pub(crate) fn merge_checks(f: &mut Function<'_>, arena: &mut Arena<'_>) -> Fallible {
    let blocks = f.blocks.len();
    if f.contents.guards {
        merge_in_blocks(f, arena)?;
    }
    if f.blocks.len() > blocks { super::clean_up(f, arena) } else { Ok(()) }
}

fn merge_in_blocks(f: &mut Function<'_>, arena: &Arena<'_>) -> Fallible {
    let budget = f.instruction_count() + ALLOWANCE;
    let mut merger =
        Merger { group: arena.vec(), copies: arena.map(), limits: arena.map(), budget };
    let mut cuts = arena.vec();
    for block in f.blocks.ids() {
        let mut cursor = f.first(block).filter(|_| !f.blocks[block].cold);
        while let Some(inst) = cursor {
            arena.step()?;
            match Check::of(f, inst).map_or(Ok(None), |check| merger.merge(f, inst, check))? {
                Some(cut) => {
                    cuts.push(cut)?;
                    cursor = f.next(cut.0);
                }
                None => cursor = f.next(inst),
            }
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
    Ok(())
}

impl Merger<'_> {
    /// Merges the guard `first` with those like it that follow. Gives the new test, after which the
    /// block must branch, and where to go if it fails.
    fn merge(
        &mut self,
        f: &mut Function<'_>,
        first: Value,
        mut whole: Check,
    ) -> Fallible<Option<(Value, Block)>> {
        self.group.clear();
        let mut length = 0;
        let following = core::iter::successors(Some(first), |&inst| f.next(inst));
        for (at, inst) in following.take(LENGTH.min(self.budget)).enumerate() {
            if at > length + GAP
                || f[inst].is_terminator()
                || matches!(f[inst], Node::Call { .. } | Node::Poll)
            {
                break;
            }
            if let Some(check) = Check::of(f, inst)
                .filter(|check| (check.index, check.size) == (whole.index, whole.size))
            {
                (whole.start, whole.end) = (whole.start.min(check.start), whole.end.max(check.end));
                self.group.push(inst)?;
                length = at + 1;
            }
        }
        let [_, .., last] = *self.group else { return Ok(None) };
        self.budget -= length;
        let slow = self.copy(f, first, last)?;
        let test = self.test(f, whole, first)?;
        self.group.iter().for_each(|&guard| f.remove(guard));
        Ok(Some((test, slow)))
    }

    /// A cold block that does what the code from `first` to `last` does, when `last` must fail.
    fn copy(&mut self, f: &mut Function<'_>, first: Value, last: Value) -> Fallible<Block> {
        let slow = f.add_block()?;
        f.blocks[slow].cold = true;
        self.copies.clear();
        let mut inst = first;
        loop {
            if Check::of(f, inst).is_some() {
                self.copy_test(f, f.operands(inst)[0], slow)?;
            }
            let copy = self.copy_inst(f, inst, slow)?;
            match (f.next(inst), f[copy]) {
                (Some(next), _) if inst != last => inst = next,
                (_, Node::Guard { kind, site, args }) => {
                    f.list_mut(args).rotate_left(1);
                    f.set(copy, Node::Fault { kind, site, args: args.truncated(args.len() - 1) });
                    return Ok(slow);
                }
                _ => unreachable!("a group ends with a guard"),
            }
        }
    }

    /// Gives `slow` its own comparison and sums, so that the hot path does not compute them for it.
    fn copy_test(&mut self, f: &mut Function<'_>, test: Value, slow: Block) -> Fallible {
        if self.copies.get(&test).is_some() {
            return Ok(());
        }
        for side in [0, 1].map(|i| f.operands(test)[i]) {
            if f.split_constant(side).0 != side && self.copies.get(&side).is_none() {
                self.copy_inst(f, side, slow)?;
            }
        }
        self.copy_inst(f, test, slow).map(drop)
    }

    fn copy_inst(&mut self, f: &mut Function<'_>, inst: Value, slow: Block) -> Fallible<Value> {
        let mut node = f[inst];
        if let Some(list) = node.list_mut() {
            *list = f.copy_list(*list)?;
        }
        let copy = f.append(slow, node, f.ty(inst), f.place_of(inst))?;
        for operand in f.operands_mut(copy) {
            *operand = self.copies.get(operand).copied().unwrap_or(*operand);
        }
        self.copies.insert(inst, copy).map(|_| copy)
    }

    /// Inserts the test of `check`, in the form that the guards had.
    fn test(&mut self, f: &mut Function<'_>, check: Check, before: Value) -> Fallible<Value> {
        let (at, limit) = match (check.index, check.size) {
            (None, Some(size)) => (f.constant(Type::I64, check.end as u64)?, size),
            (index, size) => {
                let index = index.map_or(f.constant(Type::I64, 0), Ok)?;
                let short = check.end - check.start;
                let limit = match size {
                    Some(size) => self.limit(f, size, short)?,
                    None => f.constant(Type::I64, (-short).max(0) as u64)?,
                };
                (plus(f, index, check.start, before)?, limit)
            }
        };
        below(f, at, limit, before)
    }

    /// `size - short`, or zero. It is made right where the size is, which is often outside a loop.
    fn limit(&mut self, f: &mut Function<'_>, size: Value, short: i64) -> Fallible<Value> {
        if let Some(&limit) = self.limits.get(&(size, short)).or((short == 0).then_some(&size)) {
            return Ok(limit);
        }
        let before = f.next(size).expect("only an instruction is known to be small");
        let (zero, least) = (f.constant(Type::I64, 0)?, f.constant(Type::I64, short as u64)?);
        let args = [below(f, size, least, before)?, zero, plus(f, size, -short, before)?];
        let limit = f.insert(Node::Select { args }, Type::I64, before)?;
        self.limits.insert((size, short), limit).map(|_| limit)
    }
}

fn plus(f: &mut Function<'_>, value: Value, amount: i64, before: Value) -> Fallible<Value> {
    if amount == 0 {
        return Ok(value);
    }
    let args = [value, f.constant(Type::I64, amount as u64)?];
    f.insert(Node::Binary { op: BinaryOp::Add, args }, Type::I64, before)
}

fn below(f: &mut Function<'_>, a: Value, b: Value, before: Value) -> Fallible<Value> {
    f.insert(Node::Compare { cond: Condition::Ult, args: [a, b] }, Type::I32, before)
}
