//! The dominator tree, by Georgiadis's Semi-NCA algorithm, and dominance frontiers.

use super::{Cfg, Groups};
use crate::ir::{Block, Function};
use crate::mem::{Arena, ArenaVec, Fallible, Packed, Table};

#[derive(Clone, Copy)]
struct TreeNode {
    parent: Packed<Block>,
    /// The position in the preorder. The block dominates the `size` blocks from there on.
    position: u32,
    size: u32,
}

pub(crate) struct Dominators<'s> {
    tree: Table<'s, Block, TreeNode>,
    preorder: &'s [Block],
}

/// A block during the search, with all blocks named by their index in the spanning tree.
#[derive(Clone, Copy)]
struct Vertex {
    /// An ancestor, which path compression moves up.
    ancestor: u32,
    /// The least semidominator on the path from here to just below `ancestor`.
    least: u32,
    semi: u32,
    idom: u32,
}

impl<'s> Dominators<'s> {
    #[inline(never)]
    pub fn new(f: &Function<'_>, cfg: &Cfg<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let spanning = cfg.spanning_tree;
        let leaf = TreeNode { parent: Packed::NONE, position: u32::MAX, size: 0 };
        let mut tree: Table<Block, _> = arena.table(f.blocks.len(), leaf)?;
        let vertices =
            arena.slice(spanning.len(), Vertex { ancestor: 0, least: 0, semi: 0, idom: 0 })?;
        for (&(block, parent), i) in spanning.iter().zip(0..) {
            tree[block] = TreeNode { position: i, size: 1, ..leaf };
            vertices[i as usize] = Vertex { ancestor: parent, least: i, semi: i, idom: parent };
        }

        let mut path = arena.vec();
        for (i, &(block, parent)) in spanning.iter().enumerate().skip(1).rev() {
            let mut semi = parent;
            for &edge in cfg.in_edges(block) {
                let source = tree[f.edges[edge].from].position;
                semi = semi.min(least_above(vertices, source, i as u32, &mut path)?);
            }
            (vertices[i].semi, vertices[i].least) = (semi, semi);
        }
        for i in 1..spanning.len() {
            while vertices[i].idom > vertices[i].semi {
                vertices[i].idom = vertices[vertices[i].idom as usize].idom;
            }
            tree[spanning[i].0].parent = spanning[vertices[i].idom as usize].0.into();
        }

        // A block follows its dominator in reverse postorder, so two sweeps number the tree.
        for &block in cfg.rpo().iter().rev() {
            if let Some(parent) = tree[block].parent.get() {
                tree[parent].size += tree[block].size;
            }
        }
        let preorder = arena.slice(spanning.len(), Function::ENTRY)?;
        let mut next_child: Table<Block, u32> = arena.table(f.blocks.len(), 0)?;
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

    /// Whether both blocks are reachable and every path to `b` passes `a`, which may be `b`.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.tree[b].position.wrapping_sub(self.tree[a].position) < self.tree[a].size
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
        let mut latest: Table<Block, Packed<Block>> = arena.table(f.blocks.len(), Packed::NONE)?;
        let mut pairs = arena.vec();
        for &join in cfg.rpo() {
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
        Groups::new(f.blocks.len(), pairs.iter().copied(), arena)
    }
}

/// The least semidominator among `start` and its ancestors that come after `limit`.
fn least_above(
    vertices: &mut [Vertex],
    start: u32,
    limit: u32,
    path: &mut ArenaVec<'_, u32>,
) -> Fallible<u32> {
    if start <= limit {
        return Ok(start);
    }
    let mut top = start;
    while vertices[top as usize].ancestor > limit {
        path.push(top)?;
        top = vertices[top as usize].ancestor;
    }
    let Vertex { ancestor, mut least, .. } = vertices[top as usize];
    while let Some(below) = path.pop() {
        let vertex = &mut vertices[below as usize];
        least = least.min(vertex.least);
        (vertex.ancestor, vertex.least) = (ancestor, least);
    }
    Ok(least)
}
