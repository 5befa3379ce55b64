//! Merges the bounds checks that are side exits: those on one index at constant distances, against one size.
//!
//! ```text
//! before                          after
//!     a = ult i, 100                  fits = ult i, 99
//!     branch a, first, exit(0)        branch fits, first, slow
//! first:                          first:
//!     store [p], x                    store [p], x
//!     j = add i, 1                    jump rest
//!     b = ult j, 100              slow cold:
//!     branch b, rest, exit(1)         ... the code as it was
//! ```
//!
//! This is what [`checks`](super::checks) does for checks that fault. A cold copy leaves by the right exit,
//! after the right stores. The copy may also pass every check, if the positions wrap around under a huge
//! size, so it joins the rest again.
//!
//! Needs the constants in positions folded, and no load speculatable, as `ranges` leaves them. Guarantees the
//! same effects in the same order, and a function that is at most twice as large.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Table};

use super::blocks::keep_only;
use super::duplicate::{CopyBudget, Duplicator};
use crate::analysis::Unit;
use crate::ir::{BinaryOp, Block, Cfg, Condition, Edge, Function, List, Node, Type, Value};

/// The most instructions after the first check of a group, up to its last.
const LENGTH: usize = 128;
/// Distances are below this, so that a span fits in either width.
const REACH: u64 = 1 << 24;

/// A branch that goes on only if `index + distance < size`, unsigned. A missing index is zero.
#[derive(Clone, Copy)]
struct Check {
    index: Option<Value>,
    distance: i64,
    size: Value,
}

/// Checks of one index against one size, in a row of blocks that each have one way in.
#[derive(Clone, Copy)]
struct Group<'s> {
    /// The block that ends with the first.
    head: Block,
    first: Check,
    lowest: i64,
    highest: i64,
    /// The blocks after the head, up to the one that ends with the last.
    region: &'s [Block],
}

/// The edge by which `block` goes on, and the one that leaves, if it ends with a side exit.
fn side_exit(f: &Function<'_>, block: Block) -> Option<[Edge; 2]> {
    let (Node::Branch { .. }, edges) = (f[f.terminator(block)], f.out_edges(block)) else {
        return None;
    };
    let is_cold = |edge: Edge| f.blocks[f.edges[edge].to].cold;
    let orders = [[edges.at(0), edges.at(1)], [edges.at(1), edges.at(0)]];
    orders.into_iter().find(|&[stay, leave]| !is_cold(stay) && is_cold(leave))
}

impl Check {
    fn ending(f: &Function<'_>, block: Block) -> Option<Check> {
        let [stay, _] = side_exit(f, block)?;
        let Node::Compare { cond, args: [a, b] } = f[f.operands(f.terminator(block))[0]] else {
            return None;
        };
        let (position, size) =
            match if stay == f.out_edges(block).at(0) { cond } else { cond.negated() } {
                Condition::Ult => (a, b),
                Condition::Ugt => (b, a),
                _ => return None,
            };
        let (index, distance) = match (f.signed_constant_of(position), f[position]) {
            (Some(distance @ 0..), _) => (None, distance),
            (_, Node::Binary { op: BinaryOp::Add, args: [index, by] })
                if let Some(distance) = f.signed_constant_of(by) =>
            {
                (Some(index), distance)
            }
            _ => (Some(position), 0),
        };
        (distance.unsigned_abs() < REACH).then_some(Check { index, distance, size })
    }

    fn is_like(self, other: Check, f: &Function<'_>) -> bool {
        let same_constant = f.ty(self.size) == f.ty(other.size)
            && f.constant_of(self.size).is_some_and(|size| f.constant_of(other.size) == Some(size));
        self.index == other.index && (self.size == other.size || same_constant)
    }
}

impl<'s> Group<'s> {
    /// The group that `head` starts, if merging it saves anything.
    fn find(
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        head: Block,
        row: &mut ArenaVec<'s, Block>,
    ) -> Fallible<Option<Self>> {
        let Some(first) = Check::ending(f, head) else { return Ok(None) };
        let (mut lowest, mut highest) = (first.distance, first.distance);
        let (mut members, mut blocks, mut room) = (1, 0, LENGTH);
        row.clear();
        while let Some([stay, _]) = side_exit(f, row.last().copied().unwrap_or(head))
            && let next = f.edges[stay].to
            && cfg.in_edges(next).len() == 1
            && let Some(left) = room.checked_sub(f.insts(next).take(LENGTH + 1).count())
        {
            room = left;
            row.push(next)?;
            if let Some(check) = Check::ending(f, next).filter(|check| check.is_like(first, f)) {
                (lowest, highest) = (lowest.min(check.distance), highest.max(check.distance));
                (members, blocks) = (members + 1, row.len());
            }
        }
        // The limit of an index takes three instructions, unless the size is a constant.
        let is_cheap = first.index.is_none() || f.constant_of(first.size).is_some();
        if members < if is_cheap { 2 } else { 3 } {
            return Ok(None);
        }
        let region = row.allocator().collect(row[..blocks].iter().copied())?;
        Ok(Some(Group { head, first, lowest, highest, region }))
    }

    /// Inserts a test that holds only if all the checks pass.
    ///
    /// That is `index + lowest < size - span`, where the right side stops at 0. Adding up to `span` to the
    /// left side then gives less than `size`, and so does not wrap.
    fn test(&self, f: &mut Function<'_>) -> Fallible<Value> {
        let (size, end) = (self.first.size, f.terminator(self.head));
        let (ty, span) = (f.ty(size), (self.highest - self.lowest) as u64);
        let below = |f: &mut Function<'_>, a, b| {
            f.insert(Node::Compare { cond: Condition::Ult, args: [a, b] }, Type::I32, end)
        };
        let plus = |f: &mut Function<'_>, value, distance: u64| match distance {
            0 => Ok(value),
            _ => {
                let args = [value, f.constant(ty, distance)?];
                f.insert(Node::Binary { op: BinaryOp::Add, args }, ty, end)
            }
        };
        let Some(index) = self.first.index else {
            let highest = f.constant(ty, self.highest as u64)?;
            let last = Node::Compare { cond: Condition::Ugt, args: [size, highest] };
            return f.insert(last, Type::I32, end);
        };
        let limit = match f.constant_of(size) {
            Some(size) => f.constant(ty, size.saturating_sub(span))?,
            None => {
                let (less, span) = (plus(f, size, span.wrapping_neg())?, f.constant(ty, span)?);
                let args = [below(f, size, span)?, f.constant(ty, 0)?, less];
                f.insert(Node::Select { args }, ty, end)?
            }
        };
        let position = plus(f, index, self.lowest as u64)?;
        below(f, position, limit)
    }

    fn merge(&self, f: &mut Function<'_>, duplicator: &mut Duplicator<'_>) -> Fallible {
        duplicator.copy(f, self.region, false)?;
        for &block in self.region {
            f.blocks[duplicator.copy_of(block)].cold = true;
            if let Some(([stay, _], check)) = side_exit(f, block).zip(Check::ending(f, block))
                && check.is_like(self.first, f)
            {
                keep_only(f, block, stay);
            }
        }
        // The first check moves to a block of its own, which leads into the copy.
        let (end, slow) = (f.terminator(self.head), f.add_block_like(self.head)?);
        f.blocks[slow].cold = true;
        f.append(slow, f[end], Type::Void, f.place_of(end))?;
        let [stay, leave] = side_exit(f, self.head).expect("it ends with a check");
        for edge in f.out_edges(self.head) {
            let to =
                if edge == stay { duplicator.copy_of(self.region[0]) } else { f.edges[leave].to };
            let args = f.copy_list(f.edges[edge].args)?;
            f.add_edge(slow, to, args)?;
        }
        let (cond, args) = (self.test(f)?, f.edges[stay].args);
        f.set(end, Node::Branch { cond });
        f.clear_edges(self.head);
        f.add_edge(self.head, self.region[0], args)?;
        f.add_edge(self.head, slow, List::EMPTY).map(drop)
    }
}

#[inline(never)]
pub(crate) fn merge_exit_checks(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.speculates() {
        return Ok(());
    }
    let flow = flow.get(f)?;
    // For each block, the first of its region, or else itself.
    let mut regions: Table<Block, Block> = arena.table(f.blocks.len(), Function::ENTRY)?;
    f.blocks.ids().for_each(|block| regions[block] = block);
    let (mut groups, mut row, mut taken) = (arena.vec(), arena.vec(), arena.bits(f.blocks.len())?);
    for &head in flow.cfg.rpo().iter().filter(|&&head| !f.blocks[head].cold) {
        arena.step()?;
        if !taken.contains(head)
            && let Some(group) = Group::find(f, &flow.cfg, head, &mut row)?
        {
            for &block in group.region {
                regions[block] = group.region[0];
                taken.insert(block);
            }
            groups.push(group)?;
        }
    }
    if groups.is_empty() {
        return Ok(());
    }
    let mut budget = CopyBudget::new(f, flow, |block| regions[block], arena)?;
    groups.retain(|group| budget.admits(f, group.region));
    let mut duplicator = Duplicator::new(f, arena)?;
    groups.iter().try_for_each(|group| group.merge(f, &mut duplicator))?;
    if duplicator.finish(f)? { super::clean_up(f, &mut Arena::new(f.memory())) } else { Ok(()) }
}
