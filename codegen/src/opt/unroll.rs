//! Unrolls the small loops that are going to get a poll, so that several iterations share one.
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
//! A poll is two instructions, which is a quarter of the shortest loops. `stride` takes it out of those that
//! count. This is for the rest: each copy keeps all its tests and exits, so nothing need be known of the loop.
//! Copies cost compile time, so it takes only the loops that are likely to be entered many times.
//!
//! Needs the checks expanded, so that an instruction is about one of the machine's. Guarantees the same
//! effects in the same order, and a function that is at most twice as large, plus [`ALLOWANCE`].

use stillpoint_mem::{Arena, Fallible, Table};

use super::duplicate::{CopyBudget, Duplicator};
use super::invariant_tests::{blocks_of, innermost_loops};
use crate::analysis::{Flow, LoopView, Unit, work};
use crate::ir::{Block, Cfg, Function, Node, Strategy};

/// How many instructions should share a poll.
const SPACING: usize = 64;
/// The most iterations that do.
const MAX_FACTOR: usize = 8;
/// The most instructions that the copies of one loop have.
const MAX_COPIED: usize = 160;
/// The copies together are at most as large as the function, plus this.
const ALLOWANCE: usize = 128;

#[inline(never)]
pub(crate) fn unroll_polled_loops(Unit { f, module, flow, arena }: Unit) -> Fallible {
    let strategy = module.strategy_of(f.id).filter(|it| it.back_edge_polls);
    let Some(strategy) =
        strategy.filter(|_| module.gets_polls(f.id) && !f.polled && f.may_have_cycles())
    else {
        return Ok(());
    };
    let is_called = module.declaration(f.id).internal;
    if copy_loops(f, flow.get(f)?, strategy, is_called, arena)? {
        // The copies use all that the originals do, so no code has died.
        arena.reset();
        super::join_blocks(f, &Cfg::new(f, arena)?, arena)
    } else {
        Ok(())
    }
}

/// Says whether any loop was fit. Only those inside another are, unless the module itself calls the function.
fn copy_loops(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    is_called: bool,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let is_busy = |id| flow.loops.parent(id).is_some() || is_called;
    if !flow.loops.ids().try_fold(false, |any, id| arena.step().map(|()| any || is_busy(id)))? {
        return Ok(false);
    }
    let mut room = f.instruction_count() + ALLOWANCE;
    let (mut distances, mut chosen) = (arena.table(f.blocks.len(), 0)?, arena.vec());
    for id in innermost_loops(f, flow, MAX_COPIED, arena)?.iter().filter(|&id| is_busy(id)) {
        let Some(this) = LoopView::closed_at(f, flow, flow.loops.header(id)) else { continue };
        let Some((shortest, size)) = measure(this, &mut distances) else { continue };
        let copies =
            (SPACING / shortest).min(MAX_FACTOR).saturating_sub(1).min(MAX_COPIED.min(room) / size);
        let bound = strategy.unpolled_work.into();
        if copies > 0 && !work::of_innermost_loop(this, arena)?.is_short(strategy, bound) {
            room -= copies * size;
            chosen.push((id, copies))?;
        }
    }
    if chosen.is_empty() {
        return Ok(false);
    }

    let mut budget = CopyBudget::new(f, flow, |block| flow.loops.innermost(block), arena)?;
    chosen.retain(|&mut (id, _)| budget.admits(f, blocks_of(flow, id)));
    let (mut duplicator, mut redirections) = (Duplicator::new(f, arena)?, arena.vec());
    for &(id, copies) in chosen.iter() {
        let (blocks, header) = (blocks_of(flow, id), flow.loops.header(id));
        // The back edges of the latest copy, which lead to the next one if there is to be one.
        let mut back_edges = arena.collect(flow.cfg.split_in_edges(f, header).1.iter().copied())?;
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

/// The instructions on the shortest hot way round a loop, and in all of it. There are none to give for a
/// loop that polls or calls on a hot way, since one more poll matters little there.
fn measure(this: LoopView<'_>, distances: &mut Table<'_, Block, usize>) -> Option<(usize, usize)> {
    let (f, cfg, mut size) = (this.f, &this.flow.cfg, 0);
    let from = |distances: &Table<Block, usize>, edges: &[_]| {
        edges.iter().map(|&edge| distances[f.edges[edge].from]).min().unwrap_or(0)
    };
    for &block in blocks_of(this.flow, this.id) {
        let (forward, back) = cfg.split_in_edges(f, block);
        let (is_header, data, length) =
            (block == this.header(), &f.blocks[block], f.insts(block).count());
        let stops = |inst| f[inst].call_site().is_some() || matches!(f[inst], Node::Poll { .. });
        if data.no_polls
            || !(is_header || back.is_empty())
            || (!data.cold && f.insts(block).any(stops))
        {
            return None;
        }
        let before = if is_header { 0 } else { from(distances, forward) };
        distances[block] = before + if data.cold { SPACING } else { length };
        size += length;
    }
    Some((from(distances, cfg.split_in_edges(f, this.header()).1).max(1), size))
}
