//! The dominator tree of the blocks, and dominance frontiers.
//!
//! In a reducible graph one sweep of Cooper, Harvey and Kennedy's algorithm finds the tree. That may take
//! quadratic time, so it has a budget. Semi-NCA takes the graphs that it gives up.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Groups, Packed, Table};

use super::{Block, Cfg, Edge, Function, semi_nca};

/// How many steps up the tree the sweep may take, for each block.
const CLIMBS: usize = 8;

#[derive(Clone, Copy)]
struct DomNode {
    parent: Packed<Block>,
    /// The position in the preorder. The block dominates the `size` blocks from there on.
    position: u32,
    size: u32,
}

pub(crate) struct Dominators<'s> {
    tree: Table<'s, Block, DomNode>,
    preorder: &'s [Block],
}

impl<'s> Dominators<'s> {
    #[inline(never)]
    pub fn new(
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        arena: &'s Arena<'s>,
        scratch: &Arena<'_>,
    ) -> Fallible<Self> {
        let rpo = cfg.rpo();
        let parents = scratch.slice(rpo.len(), 0)?;
        if sweep(f, cfg, parents).is_none() {
            find_in_any_graph(f, cfg, parents, scratch)?;
        }

        // A block follows its dominator in reverse postorder, so two sweeps number the tree. Once a block has
        // its position, its entry of `sizes` is the position of its next child.
        let sizes = scratch.slice(rpo.len(), 1u32)?;
        (1..rpo.len()).rev().for_each(|i| sizes[parents[i] as usize] += sizes[i]);
        let unreached = DomNode { parent: Packed::NONE, position: u32::MAX, size: 0 };
        let mut tree = arena.table(f.blocks.len(), unreached)?;
        let preorder = arena.slice(rpo.len(), Function::ENTRY)?;
        tree[Function::ENTRY] = DomNode { position: 0, size: sizes[0], ..unreached };
        sizes[0] = 1;
        for i in 1..rpo.len() {
            let (parent, size) = (parents[i] as usize, sizes[i]);
            let position = sizes[parent];
            (sizes[parent], sizes[i]) = (position + size, position + 1);
            tree[rpo[i]] = DomNode { parent: rpo[parent].into(), position, size };
            preorder[position as usize] = rpo[i];
        }
        Ok(Dominators { tree, preorder })
    }

    /// The immediate dominator. The entry and unreachable blocks have none.
    #[inline]
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.tree[block].parent.get()
    }

    /// `block`, and then its dominators from the nearest to the entry.
    pub fn ancestors(&self, block: Block) -> impl Iterator<Item = Block> {
        core::iter::successors(Some(block), |&block| self.parent(block))
    }

    /// Whether both blocks are reachable and every path to `b` passes `a`, which may be `b`.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.tree[b].position.wrapping_sub(self.tree[a].position) < self.tree[a].size
    }

    /// The part of [`Self::preorder`] that a reachable `block` dominates.
    #[inline]
    pub fn subtree(&self, block: Block) -> core::ops::Range<u32> {
        let DomNode { position, size, .. } = self.tree[block];
        position..position + size
    }

    /// The reachable blocks in a preorder of the tree, with siblings in reverse postorder. So in a
    /// reducible graph, only back edges go against this order.
    #[inline]
    pub fn preorder(&self) -> &'s [Block] {
        self.preorder
    }

    /// For each block, the joins where its dominance ends.
    pub fn frontiers<'t>(
        &self,
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        arena: &'t Arena<'t>,
    ) -> Fallible<Groups<'t, Block, Block>> {
        Groups::from_pairs(f.blocks.len(), &self.frontier_pairs(f, cfg, usize::MAX, arena)?, arena)
    }

    /// Each block with each join of its frontier. It stops once there are more than `limit`.
    pub fn frontier_pairs<'t>(
        &self,
        f: &Function<'_>,
        cfg: &Cfg<'_>,
        limit: usize,
        arena: &'t Arena<'t>,
    ) -> Fallible<ArenaVec<'t, (Block, Block)>> {
        let mut latest: Table<Block, Packed<Block>> = arena.table(f.blocks.len(), Packed::NONE)?;
        let mut pairs = arena.vec();
        for &join in cfg.rpo() {
            arena.step()?;
            if pairs.len() > limit {
                break;
            }
            for &edge in cfg.in_edges(join) {
                let mut runner = Some(f.edges[edge].from);
                while runner != self.parent(join)
                    && let Some(block) = runner.filter(|&block| latest[block] != join.into())
                {
                    latest[block] = join.into();
                    pairs.push((block, join))?;
                    runner = self.parent(block);
                }
            }
        }
        Ok(pairs)
    }
}

/// Fills in the immediate dominator of each block, both named by their positions in reverse postorder. It
/// gives up if the graph is irreducible, or the budget runs out.
fn sweep(f: &Function<'_>, cfg: &Cfg<'_>, parents: &mut [u32]) -> Option<()> {
    let mut budget = CLIMBS * parents.len();
    let mut common_ancestor = |parents: &[u32], mut a: u32, mut b: u32| {
        while a != b {
            budget = budget.checked_sub(1)?;
            (a, b) = (parents[a.max(b) as usize], a.min(b));
        }
        Some(a)
    };
    let source = |&edge: &Edge| cfg.rpo_index(f.edges[edge].from);
    for (i, &block) in cfg.rpo().iter().enumerate().skip(1) {
        // Last first, so that a chain of branches to one block is climbed once.
        let mut sources = cfg.split_in_edges(block).0.iter().rev().map(source);
        let last = sources.next()?;
        parents[i] = sources.try_fold(last, |a, b| common_ancestor(parents, a, b))?;
    }
    // A back edge changes nothing if its target dominates its source.
    for (&block, i) in cfg.rpo().iter().zip(0..) {
        for latch in cfg.split_in_edges(block).1.iter().map(source) {
            common_ancestor(parents, latch, i).filter(|&common| common == i)?;
        }
    }
    Some(())
}

/// As [`sweep`], in almost linear time.
#[cold]
fn find_in_any_graph(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    parents: &mut [u32],
    scratch: &Arena<'_>,
) -> Fallible {
    let spanning = cfg.spanning_tree;
    let mut met: Table<Block, u32> = scratch.table(f.blocks.len(), 0)?;
    spanning.iter().zip(0..).for_each(|(&(block, _), i)| met[block] = i);
    let sources =
        |i: usize| cfg.in_edges(spanning[i].0).iter().map(|&edge| met[f.edges[edge].from]);
    for (&(block, _), vertex) in spanning.iter().zip(semi_nca(spanning, sources, scratch)?) {
        parents[cfg.rpo_index(block) as usize] = cfg.rpo_index(spanning[vertex.idom as usize].0);
    }
    Ok(())
}
