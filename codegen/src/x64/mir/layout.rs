//! Block layout.
//!
//! Needs allocated code, whose blocks are in an order that keeps each loop together. Guarantees that
//! every path runs the same instructions as before. Edges skip empty blocks, and cold blocks go to the
//! end. A loop that ends in a jump to its top is rotated until it ends in one of its exits, so that an
//! iteration takes one branch, and its other ways round get their own copy of a small latch. The tops
//! of the innermost hot loops are aligned, unless they call. An interpreter's handlers get [their own dispatch](super::dispatch).
//!
//! ```text
//! test: branch -> body, done                jump -> test
//! body: ...                     =>    body: ...
//!       jump -> test                  test: branch -> body, done
//! done:                               done:
//! ```

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use super::dispatch::copy_dispatches;
use super::inst::Op;
use super::{BlockId, ENTRY, MBlock, MFunction};

/// A loop of more blocks than this is left as it is, which keeps the time linear in deep nests.
const LARGEST_ROTATION: usize = 128;

/// A block of more instructions than this is never copied to save a jump.
const LARGEST_COPY: usize = 3;

/// The index of each block among the hot ones.
type Positions<'t> = Table<'t, BlockId, u32>;

/// The position of a block that is not among the hot ones.
const COLD: u32 = u32::MAX;

/// Puts the blocks of `code` in their final order.
#[inline(never)]
pub(crate) fn lay_out(code: &mut MFunction<'_>) -> Fallible {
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
    let mut hot = HotBlocks { order: &mut order, positions: &mut positions };
    hot.rotate_loops(code, &scratch)?;
    hot.align_loops(code);

    order.extend(
        code.layout().filter(|&block| reached.contains(block) && code.blocks[block].cold),
    )?;
    let mut next = Packed::NONE;
    for &block in order.iter().rev() {
        code.arena.step()?;
        code.blocks[block].next = core::mem::replace(&mut next, block.into());
    }
    copy_dispatches(code, &order)?;
    order.iter().try_for_each(|&block| copy_small_target(code, block, &positions))
}

/// Replaces the jump that ends a hot `block` by a copy of its target, if that is small, and would at
/// once return or take the way back to the top of a loop.
fn copy_small_target(
    code: &mut MFunction<'_>,
    block: BlockId,
    positions: &Positions<'_>,
) -> Fallible {
    let MBlock { cold, next, depth, .. } = code.blocks[block];
    let Some(target) = code.jump_target(block).filter(|&to| !cold && next.get() != Some(to)) else {
        return Ok(());
    };
    let ops = || code.insts_of(target).iter().map(|&inst| code.insts[inst].form.op);
    if ops().len() > LARGEST_COPY || ops().any(|op| op.is_observable() || op == Op::Switch) {
        return Ok(());
    }
    let goes_back = code
        .successors(target)
        .any(|to| positions.get(to).is_some_and(|&at| at <= positions[target]));
    let pays = depth != 0 && goes_back || ops().next_back() == Some(Op::Return);
    if pays && !code.blocks[target].cold {
        let copy = MBlock { synthetic: true, aligned: false, ..code.blocks[target] };
        let copy = code.insert_block(block, copy)?;
        code.blocks[block].edges = code.new_jump(copy)?;
    }
    Ok(())
}

/// Makes each edge go past the empty blocks at its end.
fn skip_empty_blocks(code: &mut MFunction<'_>, order: &[BlockId], arena: &Arena<'_>) -> Fallible {
    let mut ends: Table<BlockId, BlockId> = arena.table(code.blocks.len(), ENTRY)?;
    code.blocks.ids().for_each(|block| ends[block] = block);
    for &block in order.iter().rev().filter(|&&block| code.insts_of(block).is_empty()) {
        code.arena.step()?;
        ends[block] = code.jump_target(block).map_or(block, |to| ends[to]);
    }
    // The second step is for a back edge, whose target had not been visited.
    code.edges.iter_mut().for_each(|edge| edge.target = ends[ends[BlockId(edge.target)]].0);
    Ok(())
}

struct HotBlocks<'h, 't> {
    order: &'h mut [BlockId],
    positions: &'h mut Positions<'t>,
}

impl HotBlocks<'_, '_> {
    fn position(&self, block: BlockId) -> usize {
        self.positions[block] as usize
    }

    /// Takes the loops by where they end, so an inner one comes before the one around it.
    fn rotate_loops(&mut self, code: &MFunction<'_>, arena: &Arena<'_>) -> Fallible {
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
    fn best_exit(&self, code: &MFunction<'_>, top: usize, bottom: usize) -> Option<usize> {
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

    /// Beside a call, the few cycles that alignment may save are not worth its bytes.
    fn align_loops(&self, code: &mut MFunction<'_>) {
        let mut last_top = 0;
        for (at, &block) in self.order.iter().enumerate() {
            let top =
                code.successors(block).map(|to| self.position(to)).filter(|&to| to <= at).max();
            if let Some(top) = top.filter(|&top| top > last_top) {
                let usual = code.blocks[self.order[top]].frequency / 2;
                let calls = |&block: &BlockId| {
                    code.blocks[block].frequency >= usual
                        && code.insts_of(block).iter().any(|&it| code.insts[it].form.op.is_call())
                };
                let is_worth_it = !self.order[top..=at].iter().take(LARGEST_ROTATION).any(calls);
                code.blocks[self.order[top]].aligned = is_worth_it;
                last_top = top;
            }
        }
    }
}
