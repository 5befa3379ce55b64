//! The machine function's blocks and edges, with an estimate of how often each block runs.
//!
//! A block is cold if the IR says so, if it faults, or if every way into or out of it is cold. Other
//! branches go each way equally often, and a loop runs a fixed number of times.

use stillpoint_mem::{Arena, Fallible, Id, Packed, Table};

use super::vreg;
use crate::analysis::Loops;
use crate::ir::{self, Node, Value};
use crate::regalloc::{IxRange, VEdge};
use crate::x64::mir::{BlockId, ENTRY, MBlock, MFunction};

/// The share of a block that runs in every iteration of its loop.
const ALWAYS: u32 = 16;
/// How many times a loop is taken to run.
const TRIPS: u32 = 8;
/// Loops that are deeper than this are no hotter.
const HOTTEST_DEPTH: u16 = 6;

/// Fills in all of `code`'s blocks but their instructions.
#[inline(never)]
pub(super) fn describe(code: &mut MFunction<'_>, loops: &Loops<'_>, arena: &Arena<'_>) -> Fallible {
    let (f, order) = (code.source, loops.order());
    let mut ids: Table<ir::Block, BlockId> = arena.table(f.blocks.len(), ENTRY)?;
    order.iter().enumerate().for_each(|(index, &block)| ids[block] = BlockId::new(index));
    code.blocks.raw().reserve_exact(order.len() + order.len() / 4 + 1)?;
    code.edges.reserve_exact(2 * order.len())?;
    code.lists.reserve_exact(f.value_count() * 2 / 3)?;
    for (index, &block) in order.iter().enumerate() {
        let first_edge = code.edges.len();
        for edge in f.out_edges(block) {
            let args = list(code, f.edge_args(edge))?;
            code.edges.push(VEdge { target: ids[f.edges[edge].to].0, args })?;
        }
        let params = list(code, f.params(block))?;
        let loop_end = loops.innermost(block).map_or(order.len(), |this| loops.span(this).end);
        code.blocks.push(MBlock {
            insts: IxRange::default(),
            params,
            edges: IxRange::new(first_edge, code.edges.len()),
            next: Packed::from((index + 1 < order.len()).then(|| BlockId::new(index + 1))),
            loop_end: BlockId::new(loop_end - 1),
            frequency: 0,
            depth: loops.depth(block).try_into().unwrap_or(u16::MAX),
            cold: f.blocks[block].cold
                || matches!(f[f.terminator(block)], Node::Fault { .. } | Node::Unreachable),
            landing: false,
            aligned: false,
            synthetic: false,
            merged: false,
        })?;
    }
    for id in code.blocks.ids().rev() {
        let has_edges = code.successors(id).len() != 0;
        code.blocks[id].cold |= has_edges && code.successors(id).all(|to| code.blocks[to].cold);
    }
    estimate_frequencies(code, loops, arena)
}

#[inline]
fn list(code: &mut MFunction<'_>, values: &[Value]) -> Fallible<IxRange> {
    let start = code.lists.len();
    values.iter().try_for_each(|&value| code.lists.push(vreg(value)))?;
    Ok(IxRange::new(start, code.lists.len()))
}

/// Spreads each block's share of its loop's iterations over its hot successors.
fn estimate_frequencies(
    code: &mut MFunction<'_>,
    loops: &Loops<'_>,
    arena: &Arena<'_>,
) -> Fallible {
    let mut shares: Table<BlockId, u32> = arena.table(code.blocks.len(), 0)?;
    // The share of the block that enters each loop, which its exits get back.
    let mut entered = arena.table(loops.ids().len(), 0)?;
    (shares[ENTRY], code.blocks[ENTRY].cold) = (ALWAYS, false);
    for (id, &block) in code.blocks.ids().zip(loops.order()) {
        let mut share = shares[id].min(ALWAYS);
        code.blocks[id].cold |= share == 0;
        if let Some(this) = loops.headed_by(block) {
            (entered[this], share) = (share, ALWAYS);
        }
        let MBlock { cold, depth, loop_end, .. } = code.blocks[id];
        code.blocks[id].frequency =
            if cold { 1 } else { share * TRIPS.pow(depth.min(HOTTEST_DEPTH).into()) };
        if cold {
            continue;
        }
        let this = loops.innermost(block);
        let start = this.map_or(0, |this| loops.span(this).start);
        let in_loop = |to: BlockId| (start..=loop_end.index()).contains(&to.index());
        let ways = code.successors(id).filter(|&to| in_loop(to) && !code.blocks[to].cold).count();
        for to in code.successors(id).filter(|&to| to > id) {
            let part = match this {
                Some(this) if !in_loop(to) => entered[this],
                _ => share / ways.max(1) as u32,
            };
            shares[to] = shares[to].saturating_add(part.max(1));
        }
    }
    Ok(())
}
