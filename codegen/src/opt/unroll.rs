//! Lets several iterations of a small loop share its poll. A loop that counts is [cut into strips](super::strips),
//! and another is unrolled.
//!
//! ```text
//! before                              after
//! head(p: i64):                       head(p: i64):
//!     q = load [p]                        q = load [p]
//!     branch q, head(q), out(p)           branch q, second, out(p)
//!                                     second:
//!                                         r = load [q]
//!                                         branch r, head(r), out(q)
//! ```
//!
//! A poll is two instructions, which is a quarter of the shortest loops. `stride` takes it out of the
//! smallest that count. In an unrolled loop each copy keeps all its tests and exits, so nothing need be known of the loop.
//! Copies cost compile time, so it takes only the loops that are likely to be entered many times.
//!
//! Needs the checks expanded, so that an instruction is about one of the machine's. Guarantees the same
//! effects in the same order, and a function that is at most twice as large, plus [`ALLOWANCE`].

use stillpoint_mem::{Arena, Fallible, Table};

use super::duplicate::{CopyBudget, Duplicator};
use super::invariant_tests::blocks_of;
use super::strips::CountedLoop;
use crate::analysis::work::{self, BlockCost, LoopCost};
use crate::analysis::{Flow, Loop, LoopView, Unit};
use crate::ir::{Block, Cfg, Function, Node, Strategy};

/// How many instructions should share a poll.
const SPACING: usize = 64;
/// The most iterations that do.
const MAX_FACTOR: usize = 8;
/// The most instructions that the copies of one loop have.
const MAX_COPIED: usize = 160;
/// The copies together are at most as large as the function, plus this.
const ALLOWANCE: usize = 128;
/// The most instructions in a loop that is looked at, which keeps the time linear in deep nests.
const MAX_SIZE: usize = 400;
/// A shorter strip does not repay working out its length.
const MIN_STRIP: u64 = 32;
/// The instructions that a strip's count adds to an iteration.
const COUNTING: u64 = 3;

#[inline(never)]
pub(crate) fn unroll_polled_loops(Unit { f, module, flow, arena }: Unit) -> Fallible {
    let strategy = module.strategy_of(f.id).filter(|it| it.back_edge_polls);
    let Some(strategy) =
        strategy.filter(|_| module.gets_polls(f.id) && !f.polled && f.may_have_cycles())
    else {
        return Ok(());
    };
    let is_called = module.declaration(f.id).internal;
    if share_polls(f, flow.get(f)?, strategy, is_called, arena)? {
        // The copies use all that the originals do, so no code has died.
        arena.reset();
        super::join_blocks(f, &Cfg::new(f, arena)?, arena)
    } else {
        Ok(())
    }
}

/// Says whether it copied any loop. It takes only those inside another, unless the module itself calls the
/// function.
fn share_polls(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    is_called: bool,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let (mut distances, mut small) = (arena.table(f.blocks.len(), 0)?, arena.vec());
    for id in flow.loops.ids() {
        arena.step()?;
        let this = LoopView::closed_at(f, flow, flow.loops.header(id));
        let shape = this.and_then(|this| measure(this, &mut distances));
        small.extend(shape.filter(|it| it.shortest < SPACING).map(|shape| (id, shape)))?;
    }
    if small.is_empty() {
        return Ok(false);
    }

    let mut blocks = arena.table(f.blocks.len(), BlockCost::default())?;
    for &block in flow.cfg.rpo().iter().filter(|&&block| flow.loops.depth(block) > 0) {
        blocks[block] = BlockCost::of(f, block, arena)?;
    }
    let costs = work::of_loops(f, flow, &blocks, strategy, arena)?;
    let mut room = f.instruction_count() + ALLOWANCE;
    let (mut unrolled, mut cut) = (arena.vec(), arena.vec());
    for &(id, shape) in small.iter() {
        let (this, cost) = (LoopView { f, flow, id }, costs[id]);
        if cost.is_short(strategy, strategy.unpolled_work.into()) {
            continue;
        }
        let length = strip_length(cost, &shape, strategy);
        let is_worth_cutting = length >= MIN_STRIP && this.hot_exits().count() == 1;
        if let Some(counted) = CountedLoop::of(this).filter(|_| is_worth_cutting) {
            cut.push((counted, length))?;
        } else if shape.is_innermost && (flow.loops.parent(id).is_some() || is_called) {
            let copies = (SPACING / shape.shortest).min(MAX_FACTOR) - 1;
            let copies = copies.min(MAX_COPIED.min(room) / shape.size);
            room -= copies * shape.size;
            unrolled.extend((copies > 0).then_some((id, copies)))?;
        }
    }
    if !unrolled.is_empty() {
        let mut budget = CopyBudget::new(f, flow, |block| flow.loops.innermost(block), arena)?;
        unrolled.retain(|&mut (id, _)| budget.admits(f, blocks_of(flow, id)));
    }
    // This comes first, since copies bring new edges and new names. It changes no block of an inner loop.
    cut.iter().try_for_each(|&(counted, length)| counted.cut(f, length))?;
    if unrolled.is_empty() { Ok(false) } else { copy_loops(f, flow, &unrolled, arena) }
}

/// How many iterations of a loop make one that is short. Half of the bound leaves room for what comes before.
fn strip_length(cost: LoopCost, shape: &Shape, strategy: &Strategy) -> u64 {
    let (trips, work) = cost.per_trip;
    // An inner loop may yet be unrolled.
    let work = work.saturating_mul(if shape.is_innermost { 1 } else { MAX_FACTOR as u64 });
    let by_work = u64::from(strategy.unpolled_work) / 2 / work.saturating_add(COUNTING);
    let by_trips = u64::from(strategy.unpolled_trips).saturating_sub(1) / trips;
    if cost.calls_compiled_code { 0 } else { by_work.min(by_trips) }
}

/// Gives each of the `chosen` loops its number of copies. Says whether it made any. Of `flow`, only the blocks
/// of those loops are still right: an edge into one may come from a block that it does not know.
fn copy_loops(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    chosen: &[(Loop, usize)],
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let (mut duplicator, mut redirections) = (Duplicator::new(f, arena)?, arena.vec());
    for &(id, copies) in chosen {
        let (blocks, header) = (blocks_of(flow, id), flow.loops.header(id));
        // The back edges of the latest copy, which lead to the next one if there is to be one.
        let edges = blocks.iter().flat_map(|&block| f.out_edges(block));
        let mut back_edges = arena.collect(edges.filter(|&edge| f.edges[edge].to == header))?;
        for _ in 0..copies {
            duplicator.copy(f, blocks, false)?;
            redirections
                .extend(back_edges.iter().map(|&edge| (edge, duplicator.copy_of(header))))?;
            let edges = blocks.iter().flat_map(|&block| f.out_edges(duplicator.copy_of(block)));
            back_edges = arena.collect(edges.filter(|&edge| f.edges[edge].to == header))?;
        }
    }
    redirections.iter().for_each(|&(edge, to)| f.redirect(edge, to, f.edges[edge].args));
    duplicator.finish(f)
}

#[derive(Clone, Copy)]
struct Shape {
    /// The instructions on the shortest hot way round that enters no other loop, and in the whole loop, where
    /// the cases of a switch count too.
    shortest: usize,
    size: usize,
    is_innermost: bool,
}

/// There is none for a large loop, or one that polls or calls on a hot way: a poll matters little there.
fn measure(this: LoopView<'_>, distances: &mut Table<'_, Block, usize>) -> Option<Shape> {
    let (f, cfg, mut size, mut is_innermost) = (this.f, &this.flow.cfg, 0, true);
    let from = |distances: &Table<Block, usize>, edges: &[_]| {
        edges.iter().map(|&edge| distances[f.edges[edge].from]).min().unwrap_or(0)
    };
    for &block in blocks_of(this.flow, this.id) {
        let (forward, back) = cfg.split_in_edges(block);
        let (is_header, data) = (block == this.header(), &f.blocks[block]);
        let length = f.insts(block).take(MAX_SIZE + 1).count();
        size += length + f.out_edges(block).len().saturating_sub(2);
        let stops = |inst| f[inst].call_site().is_some() || matches!(f[inst], Node::Poll { .. });
        if size > MAX_SIZE || data.no_polls || (!data.cold && f.insts(block).any(stops)) {
            return None;
        }
        let starts_cycle = !is_header && !back.is_empty();
        is_innermost &= !starts_cycle;
        let before = if is_header { 0 } else { from(distances, forward) };
        distances[block] = before + if data.cold || starts_cycle { SPACING } else { length };
    }
    let shortest = from(distances, cfg.split_in_edges(this.header()).1).max(1);
    (!f.blocks[this.header()].cold).then_some(Shape { shortest, size, is_innermost })
}
