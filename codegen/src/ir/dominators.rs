//! The dominator tree of the blocks, and dominance frontiers.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Groups, Packed, Table};

use super::{Block, Cfg, Function, semi_nca};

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
        let spanning = cfg.spanning_tree;
        let leaf = DomNode { parent: Packed::NONE, position: u32::MAX, size: 0 };
        let mut tree: Table<Block, _> = arena.table(f.blocks.len(), leaf)?;
        for (&(block, _), position) in spanning.iter().zip(0..) {
            tree[block] = DomNode { position, size: 1, ..leaf };
        }
        let sources = |i: usize| {
            cfg.in_edges(spanning[i].0).iter().map(|&edge| tree[f.edges[edge].from].position)
        };
        let vertices = semi_nca(spanning, sources, scratch)?;
        for (&(block, _), vertex) in spanning.iter().zip(vertices).skip(1) {
            tree[block].parent = spanning[vertex.idom as usize].0.into();
        }

        // A block follows its dominator in reverse postorder, so two sweeps number the tree.
        for &block in cfg.rpo().iter().rev() {
            if let Some(parent) = tree[block].parent.get() {
                tree[parent].size += tree[block].size;
            }
        }
        let preorder = arena.slice(spanning.len(), Function::ENTRY)?;
        let mut next_child: Table<Block, u32> = scratch.table(f.blocks.len(), 0)?;
        for &block in cfg.rpo() {
            let node = &mut tree[block];
            if let Some(parent) = node.parent.get() {
                node.position = next_child[parent];
                next_child[parent] += node.size;
            }
            next_child[block] = node.position + 1;
            preorder[node.position as usize] = block;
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
