//! The forest of natural loops, found innermost first with Tarjan's union-find.
//!
//! A cycle with two ways in has no header and is no loop here. What must see every cycle uses
//! [`Cfg::is_back_edge`].
//!
//! This is the one loop analysis of the IR. A front end's works on its own code, before there is any IR.

use stillpoint_mem::{Arena, Fallible, Id, IdRange, Packed, Table, define_id, find_root};

use super::{Cfg, Dominators};
use crate::ir::{Block, Function};

/// A function with more blocks than this is ordered by its dominator tree. A reverse postorder may take
/// turns between the blocks that a definition dominates and others, and at each turn the stack maps
/// would gain or lose all the references that are defined there.
const FEW_BLOCKS: usize = 1024;

define_id! {
    /// A natural loop. A loop's id is below that of the loop around it.
    pub(crate) struct Loop = "loop"
}

#[derive(Clone, Copy)]
struct LoopData {
    header: Block,
    parent: Packed<Loop>,
    depth: u32,
    /// The loop's part of the order.
    start: u32,
    len: u32,
}

pub(crate) struct Loops<'s> {
    loops: Table<'s, Loop, LoopData>,
    innermost: Table<'s, Block, Packed<Loop>>,
    order: &'s [Block],
    irreducible: bool,
}

impl<'s> Loops<'s> {
    #[inline(never)]
    pub fn new(
        f: &Function<'_>,
        cfg: &Cfg<'s>,
        dominators: &Dominators<'s>,
        arena: &'s Arena<'s>,
        scratch: &Arena<'_>,
    ) -> Fallible<Self> {
        let mut innermost: Table<Block, Packed<Loop>> =
            arena.table(f.blocks.len(), Packed::NONE)?;
        let (mut loops, mut outermost, mut work) =
            (scratch.vec(), scratch.vec::<Loop>(), scratch.vec());
        let sources = |block| cfg.in_edges(block).iter().map(|&edge| f.edges[edge].from);
        let mut irreducible = false;
        for &header in cfg.rpo().iter().rev() {
            for latch in cfg.split_in_edges(header).1.iter().map(|&edge| f.edges[edge].from) {
                match dominators.dominates(header, latch) {
                    true => work.push(latch)?,
                    false => irreducible = true,
                }
            }
            if work.is_empty() {
                continue;
            }
            let this = Loop::new(loops.len());
            loops.push(LoopData { header, parent: Packed::NONE, depth: 1, start: 0, len: 1 })?;
            outermost.push(this)?;
            innermost[header] = this.into();
            while let Some(block) = work.pop() {
                arena.step()?;
                let around = innermost[block].get().map(|it| find_root(&mut outermost, it));
                let (entry, len) = match around {
                    Some(inner) if inner == this => continue,
                    Some(inner) => {
                        outermost[inner.index()] = this;
                        let inner = &mut loops[inner.index()];
                        inner.parent = this.into();
                        (inner.header, inner.len)
                    }
                    None => {
                        innermost[block] = this.into();
                        (block, 1)
                    }
                };
                loops[this.index()].len += len;
                sources(entry).try_for_each(|source| work.push(source))?;
            }
        }
        let loops = Table::new(arena.copy(&loops)?);
        let order = if cfg.rpo().len() > FEW_BLOCKS { dominators.preorder() } else { cfg.rpo() };
        let mut forest = Loops { loops, innermost, order, irreducible };
        if !forest.loops.is_empty() {
            forest.arrange(arena)?;
        }
        Ok(forest)
    }

    /// Sorts the order so that each loop is in one piece, and finds the depths.
    fn arrange(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let order = arena.slice(self.order.len(), Function::ENTRY)?;
        // The next free position in each loop, and last that outside all loops.
        let free = arena.slice(self.loops.len() + 1, 0u32)?;
        let outside = self.loops.len();
        for &block in self.order {
            if let Some(this) = self.headed_by(block) {
                let parent = self.parent(this);
                let depth = parent.map_or(0, |parent| self.loops[parent].depth) + 1;
                let around = parent.map_or(outside, Loop::index);
                let data = &mut self.loops[this];
                (data.depth, data.start, free[this.index()]) = (depth, free[around], free[around]);
                free[around] += data.len;
            }
            let next = &mut free[self.innermost(block).map_or(outside, Loop::index)];
            order[*next as usize] = block;
            *next += 1;
        }
        self.order = order;
        Ok(())
    }

    /// Every loop, each before the one around it.
    pub fn ids(&self) -> IdRange<Loop> {
        self.loops.ids()
    }

    /// The reachable blocks in an order that keeps each loop together, header first. Only
    /// [back edges](Cfg::is_back_edge) go against it.
    #[inline]
    pub fn order(&self) -> &'s [Block] {
        self.order
    }

    /// The part of [`Self::order`] that is `this` and the loops in it.
    #[inline]
    pub fn span(&self, this: Loop) -> core::ops::Range<usize> {
        let LoopData { start, len, .. } = self.loops[this];
        start as usize..(start + len) as usize
    }

    /// Whether some cycle is not a natural loop.
    pub fn is_irreducible(&self) -> bool {
        self.irreducible
    }

    #[inline]
    pub fn header(&self, this: Loop) -> Block {
        self.loops[this].header
    }

    #[inline]
    pub fn parent(&self, this: Loop) -> Option<Loop> {
        self.loops[this].parent.get()
    }

    /// The innermost loop around `block`. A block that is newer than the analysis has none.
    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost.get(block).and_then(|this| this.get())
    }

    #[inline]
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost(block).filter(|&this| self.header(this) == block)
    }

    /// How many loops are around `block`.
    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.innermost(block).map_or(0, |this| self.loops[this].depth)
    }

    /// Whether `block` is in `this`, or in a loop in it.
    #[inline]
    pub fn contains(&self, this: Loop, block: Block) -> bool {
        let start = |inner: Loop| self.loops[inner].start as usize;
        self.innermost(block).is_some_and(|inner| self.span(this).contains(&start(inner)))
    }
}
