//! Takes the tests that never change out of innermost loops, by copying the loops.
//!
//! *Peeling* is for a test that leaves the loop, as a check does. The first iteration runs in a copy,
//! which dominates the rest, so `ranges` then removes the test from the loop, with the loads behind it.
//! The test itself stays where it was among the first iteration's effects, and so its exit gets the
//! values that it would have got. Hoisting could promise neither.
//!
//! ```text
//! before                                   after
//! head(i: i64):                                store [p], 0
//!     store [p], i                             branch is_array, first, exit(0)
//!     branch is_array, body, exit(i)       first: ...
//! body: ...                                head(i: i64):
//!                                              store [p], i
//!                                          body: ...
//! ```
//!
//! *Unswitching* is for a test that has both its ways in the loop. Each way gets a loop of its own, and
//! the test chooses between those.
//!
//! Needs the invariants hoisted. Guarantees the same effects in the same order, and a function that is
//! at most four times as large.

use stillpoint_mem::{Arena, BitSet, Fallible, Table};

use super::duplicate::{CopyBudget, Duplicator, forwarder};
use super::memory::AliasSet;
use super::speculate::is_pure;
use crate::analysis::{Flow, Loop, LoopView, Unit};
use crate::ir::{Block, Function, Node, Type, UnaryOp, Value};

/// The most instructions in a loop that is unswitched, and in one that is peeled.
const MAX_UNSWITCHED: usize = 120;
const MAX_PEELED: usize = 600;

#[inline(never)]
pub(crate) fn unswitch_loops(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.speculates() || !f.may_have_cycles() {
        return Ok(());
    }
    let flow = flow.get(f)?;
    let mut chosen = arena.vec();
    for id in innermost_loops(f, flow, MAX_UNSWITCHED, arena)?.iter() {
        arena.step()?;
        let this = LoopView { f, flow, id };
        let chooses = |&&block: &&Block| {
            matches!(f[f.terminator(block)], Node::Branch { cond } if this.is_invariant(cond))
                && !f.blocks[block].cold
                && f.out_edges(block).all(|edge| this.contains(f.edges[edge].to))
        };
        chosen.extend(blocks_of(flow, id).iter().find(chooses).map(|&block| (id, block)))?;
    }
    if chosen.is_empty() {
        return Ok(());
    }
    let mut budget = CopyBudget::new(f, flow, |block| flow.loops.innermost(block), arena)?;
    chosen.retain(|&mut (id, _)| budget.admits(f, blocks_of(flow, id)));
    let preheaders = add_preheaders(f, flow, chosen.iter().map(|it| it.0), arena)?;
    let mut duplicator = Duplicator::new(f, arena)?;
    for (&(id, block), &preheader) in chosen.iter().zip(preheaders) {
        let (header, cond) = (flow.loops.header(id), f.operands(f.terminator(block))[0]);
        duplicator.copy(f, blocks_of(flow, id), true)?;
        for (block, holds) in [(block, 1), (duplicator.copy_of(block), 0)] {
            let cond = f.constant(Type::I32, holds)?;
            f.set(f.terminator(block), Node::Branch { cond });
        }
        let args = f.edges[f.out_edges(preheader).at(0)].args;
        f.set(f.terminator(preheader), Node::Branch { cond });
        f.clear_edges(preheader);
        f.add_edge(preheader, header, args)?;
        let args = f.copy_list(args)?;
        f.add_edge(preheader, duplicator.copy_of(header), args)?;
    }
    if duplicator.finish(f)? { cut_decided_branches(f) } else { Ok(()) }
}

/// Leaves each loop without the way that it never takes, so that what it does every time is plain.
fn cut_decided_branches(f: &mut Function<'_>) -> Fallible {
    for block in f.blocks.ids() {
        if let Some(edge) = f.last(block).and_then(|_| super::number::taken_edge(f, block)) {
            super::blocks::keep_only(f, block, edge);
        }
    }
    super::clean_up(f, &mut Arena::new(f.memory()))
}

#[inline(never)]
pub(crate) fn peel_loops(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.speculates() || !f.may_have_cycles() {
        return Ok(());
    }
    let flow = flow.get(f)?;
    let mut search = Invariance {
        written: AliasSet::of_loops(f, flow, arena)?,
        invariant: arena.bits(f.value_count())?,
    };
    let mut chosen = arena.vec();
    for id in innermost_loops(f, flow, MAX_PEELED, arena)?.iter() {
        arena.step()?;
        chosen.extend(search.has_invariant_check(LoopView { f, flow, id }).then_some(id))?;
    }
    if chosen.is_empty() {
        return Ok(());
    }
    let mut budget = CopyBudget::new(f, flow, |block| flow.loops.innermost(block), arena)?;
    chosen.retain(|&mut id| budget.admits(f, blocks_of(flow, id)));
    let preheaders = add_preheaders(f, flow, chosen.iter().copied(), arena)?;
    let mut duplicator = Duplicator::new(f, arena)?;
    for (&id, &preheader) in chosen.iter().zip(preheaders) {
        duplicator.copy(f, blocks_of(flow, id), false)?;
        let (edge, first) =
            (f.out_edges(preheader).at(0), duplicator.copy_of(flow.loops.header(id)));
        f.redirect(edge, first, f.edges[edge].args);
    }
    duplicator.finish(f).map(drop)
}

pub(super) fn blocks_of<'s>(flow: &Flow<'s>, this: Loop) -> &'s [Block] {
    &flow.loops.order()[flow.loops.span(this)]
}

/// The hot loops that have no other in them, and at most `size` instructions.
pub(super) fn innermost_loops<'s>(
    f: &Function<'_>,
    flow: &Flow<'_>,
    size: usize,
    arena: &'s Arena<'s>,
) -> Fallible<BitSet<'s, Loop>> {
    let loops = &flow.loops;
    let (mut outer, mut found) = (arena.bits(loops.ids().len())?, arena.bits(loops.ids().len())?);
    loops.ids().filter_map(|this| loops.parent(this)).for_each(|it| _ = outer.insert(it));
    for this in loops.ids().filter(|&this| !outer.contains(this)) {
        let mut insts = blocks_of(flow, this).iter().flat_map(|&block| f.insts(block));
        if !f.blocks[loops.header(this)].cold && insts.nth(size).is_none() {
            found.insert(this);
        }
    }
    Ok(found)
}

/// For each of `loops`, a new block by which every way into it goes.
///
/// One loop may leave straight into another, and its copy would then bring an edge that `flow` does not
/// know. So all get their preheaders before any is copied.
fn add_preheaders<'s>(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    loops: impl Iterator<Item = Loop>,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [Block]> {
    let mut preheaders = arena.vec();
    for this in loops {
        let header = flow.loops.header(this);
        let preheader = forwarder(f, header)?;
        for &edge in flow.cfg.in_edges(header) {
            if !flow.loops.contains(this, f.edges[edge].from) {
                f.redirect(edge, preheader, f.edges[edge].args);
            }
        }
        preheaders.push(preheader)?;
    }
    Ok(preheaders.into_slice())
}

struct Invariance<'s> {
    written: Table<'s, Loop, AliasSet>,
    /// The instructions in loops that give the same value in every iteration.
    invariant: BitSet<'s, Value>,
}

impl Invariance<'_> {
    /// Whether every iteration makes a test that either fails in the first, or never does.
    fn has_invariant_check(&mut self, this: LoopView<'_>) -> bool {
        let f = this.f;
        let is_fixed = |set: &BitSet<Value>, value| this.is_invariant(value) || set.contains(value);
        for inst in blocks_of(this.flow, this.id).iter().flat_map(|&block| f.insts(block)) {
            let is_repeatable = match f[inst] {
                Node::Load { access, .. } if access.is_volatile() => false,
                Node::Load { access, .. } => {
                    let read = AliasSet::read_by(f, access, f.ty(inst));
                    access.is_immutable() || !self.written[this.id].overlaps(read)
                }
                Node::Unary { op: UnaryOp::Immediate, .. } => true,
                _ => is_pure(f, inst),
            };
            if is_repeatable && f.operands(inst).iter().all(|&it| is_fixed(&self.invariant, it)) {
                self.invariant.insert(inst);
            }
        }
        this.spine().any(|block| {
            let leaves = f.out_edges(block).any(|edge| !this.contains(f.edges[edge].to));
            f.insts(block).any(|inst| match f[inst] {
                Node::Branch { cond } => leaves && is_fixed(&self.invariant, cond),
                Node::Guard { args, .. } => is_fixed(&self.invariant, f.list(args)[0]),
                _ => false,
            })
        })
    }
}
