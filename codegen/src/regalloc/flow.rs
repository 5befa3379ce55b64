//! Predecessors and loops.
//!
//! A loop here is the run of blocks from the target of a retreating edge to its source, widened
//! until all such runs nest. For contiguous natural loops that is the usual notion. For any other
//! graph, irreducible ones included, it still contains every cycle, which is all that liveness needs.
//!
//! The IR's loop analysis cannot serve here: it finds only natural loops, and only those of the IR.

use stillpoint_mem::{Arena, Fallible, Groups, Packed};

use super::{IxRange, VFunction};

/// One way into a block.
#[derive(Clone, Copy)]
pub struct Pred {
    pub block: u32,
    pub edge: u32,
}

#[derive(Clone, Copy)]
pub struct LoopRun {
    pub header: u32,
    pub last_block: u32,
    pub insts: IxRange,
    pub parent: Packed<u32>,
}

pub struct BlockGraph<'s> {
    /// Grouped by target, each group in the order of the blocks.
    preds: Groups<'s, u32, Pred>,
    pub loops: &'s [LoopRun],
    innermost: &'s [Packed<u32>],
}

impl<'s> BlockGraph<'s> {
    #[inline(never)]
    pub fn new(function: &VFunction<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let edges = (0..).zip(function.blocks).flat_map(|(block, data)| {
            let target = |edge: u32| function.edges[edge as usize].target;
            (data.edges.start..data.edges.end).map(move |edge| (target(edge), Pred { block, edge }))
        });
        let preds = Groups::new(function.blocks.len(), edges, arena)?;
        let mut flow = BlockGraph { preds, loops: &[], innermost: &[] };
        flow.find_loops(function, arena)?;
        Ok(flow)
    }

    fn find_loops(&mut self, function: &VFunction<'_>, arena: &'s Arena<'s>) -> Fallible {
        let blocks = function.blocks;
        let innermost = arena.slice(blocks.len(), Packed::NONE)?;
        let mut loops = arena.vec::<LoopRun>();
        let mut outermost = arena.vec::<u32>();
        for header in (0..blocks.len() as u32).rev() {
            let latch = self.preds(header as usize).last().filter(|pred| pred.block >= header);
            let Some(mut last_block) = latch.map(|pred| pred.block) else { continue };
            let id = loops.len() as u32;
            while let Some(inner) = outermost.last().map(|&inner| &mut loops[inner as usize])
                && inner.header <= last_block
            {
                last_block = last_block.max(inner.last_block);
                inner.parent = id.into();
                outermost.pop();
            }
            let (first, last) = (&blocks[header as usize], &blocks[last_block as usize]);
            let insts = IxRange { start: first.insts.start, end: last.insts.end };
            loops.push(LoopRun { header, last_block, insts, parent: Packed::NONE })?;
            outermost.push(id)?;
            innermost[header as usize] = id.into();
        }
        let mut current = Packed::<u32>::NONE;
        for (block, entry) in innermost.iter_mut().enumerate() {
            while let Some(open) = current.get().map(|id| &loops[id as usize])
                && (open.last_block as usize) < block
            {
                current = open.parent;
            }
            if entry.is_some() {
                current = *entry;
            }
            *entry = current;
        }
        (self.loops, self.innermost) = (loops.into_slice(), innermost);
        Ok(())
    }

    #[inline]
    pub fn preds(&self, block: usize) -> &'s [Pred] {
        self.preds.get(block as u32)
    }

    /// The innermost loop around `block`, as an index of `loops`.
    #[inline]
    pub fn loop_of(&self, block: usize) -> Option<usize> {
        self.innermost[block].get().map(|id| id as usize)
    }

    /// The loop that starts at `block`.
    #[inline]
    pub fn loop_at(&self, block: usize) -> Option<usize> {
        self.loop_of(block).filter(|&id| self.loops[id].header as usize == block)
    }
}
