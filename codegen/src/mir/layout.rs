//! Block layout.
//!
//! Needs allocated code, whose blocks are in an order that keeps each loop together. Guarantees only
//! a new order, and edges that skip empty blocks. Cold blocks go to the end. A loop that ends in a
//! jump to its top is rotated until it ends in one of its exits, so that an iteration takes one
//! branch. The tops of the innermost hot loops are aligned.

use super::inst::Op;
use super::{BlockId, Code, ENTRY};
use crate::mem::{Arena, Fallible, Packed, Table};

/// A loop of more blocks than this is left as it is, which keeps the time linear in deep nests.
const LARGEST_ROTATION: usize = 128;

/// The position of a block that is not among the hot ones.
const COLD: u32 = u32::MAX;

/// Puts the blocks of `code` in their final order.
#[inline(never)]
pub(crate) fn lay_out(code: &mut Code<'_>) -> Fallible {
    if code.blocks.len() == 1 {
        return Ok(());
    }
    let scratch = Arena::new(code.arena.memory());
    let mut order = scratch.vec();
    order.reserve_exact(code.blocks.len())?;
    order.extend(code.layout())?;
    skip_empty_blocks(code, &order, &scratch)?;

    let mut reached = scratch.bits(code.blocks.len())?;
    reached.insert(ENTRY);
    order.iter().flat_map(|&block| code.successors(block)).for_each(|to| _ = reached.insert(to));
    order.retain(|&mut block| reached.contains(block) && !code.blocks[block].cold);
    let mut positions = scratch.table(code.blocks.len(), COLD)?;
    order.iter().zip(0..).for_each(|(&block, at)| positions[block] = at);
    let mut hot = HotBlocks { order: &mut order, positions };
    hot.rotate_loops(code, &scratch)?;
    hot.align_loops(code);

    order.extend(
        code.layout().filter(|&block| reached.contains(block) && code.blocks[block].cold),
    )?;
    let mut next = Packed::NONE;
    for &block in order.iter().rev() {
        code.blocks[block].next = core::mem::replace(&mut next, block.into());
    }
    Ok(())
}

/// Makes each edge go past the empty blocks at its end.
fn skip_empty_blocks(code: &mut Code<'_>, order: &[BlockId], arena: &Arena<'_>) -> Fallible {
    let mut ends: Table<BlockId, BlockId> = arena.table(code.blocks.len(), ENTRY)?;
    code.blocks.ids().for_each(|block| ends[block] = block);
    for &block in order.iter().rev().filter(|&&block| code.insts_of(block).is_empty()) {
        ends[block] = code.jump_target(block).map_or(block, |to| ends[to]);
    }
    // The second step is for a back edge, whose target had not been visited.
    code.edges.iter_mut().for_each(|edge| edge.target = ends[ends[BlockId(edge.target)]].0);
    Ok(())
}

struct HotBlocks<'h> {
    order: &'h mut [BlockId],
    positions: Table<'h, BlockId, u32>,
}

impl HotBlocks<'_> {
    fn position(&self, block: BlockId) -> usize {
        self.positions[block] as usize
    }

    /// Takes the loops by where they end, so an inner one comes before the one around it.
    fn rotate_loops(&mut self, code: &Code<'_>, arena: &Arena<'_>) -> Fallible {
        let mut last_sources: Table<BlockId, BlockId> = arena.table(code.blocks.len(), ENTRY)?;
        for &block in self.order.iter() {
            code.successors(block).for_each(|to| last_sources[to] = block);
        }
        for bottom in 0..self.order.len() {
            let latch = self.order[bottom];
            let header = code.jump_target(latch).filter(|&to| last_sources[to] == latch);
            if let Some(top) = header.map(|header| self.position(header))
                && (bottom.saturating_sub(LARGEST_ROTATION)..bottom).contains(&top)
                && let Some(exit) = self.best_exit(code, top, bottom)
            {
                self.order[top..=bottom].rotate_left(exit + 1 - top);
                (top..=bottom).for_each(|at| self.positions[self.order[at]] = at as u32);
            }
        }
        Ok(())
    }

    /// The position of the branch that should end the loop from `top` to `bottom`: one that either
    /// leaves it or falls into the next block, and runs in every iteration. Best is one that leaves
    /// for the block after the loop.
    fn best_exit(&self, code: &Code<'_>, top: usize, bottom: usize) -> Option<usize> {
        let depth = code.blocks[self.order[bottom]].depth;
        let (mut best, mut farthest) = (None, top);
        for at in top..bottom {
            let block = self.order[at];
            let mut targets = code.successors(block).map(|to| self.position(to));
            let is_inside = |to: &usize| (top..=bottom).contains(to);
            let last = code.insts_of(block).last().map(|&inst| code.insts[inst].form.op);
            if let (Some(Op::Branch(_)), Some(a), Some(b)) = (last, targets.next(), targets.next())
                && code.blocks[block].depth == depth
                && farthest <= at
                && let Some(exit) =
                    [(a, b), (b, a)].iter().find(|way| way.0 == at + 1).map(|way| way.1)
                && !is_inside(&exit)
                && exit != COLD as usize
            {
                best = best.max(Some((exit == bottom + 1, at)));
            }
            let inside = code.successors(block).map(|to| self.position(to)).filter(is_inside);
            farthest = inside.fold(farthest, usize::max);
        }
        best.map(|(_, at)| at)
    }

    fn align_loops(&self, code: &mut Code<'_>) {
        let mut last_top = 0;
        for (at, &block) in self.order.iter().enumerate() {
            let top =
                code.successors(block).map(|to| self.position(to)).filter(|&to| to <= at).max();
            if let Some(top) = top.filter(|&top| top > last_top) {
                code.blocks[self.order[top]].aligned = true;
                last_top = top;
            }
        }
    }
}
