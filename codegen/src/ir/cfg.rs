//! The reachable blocks in depth-first orders, and the edges into each.

use stillpoint_mem::{Arena, Fallible, Id, Table, in_range};

use super::{Block, Edge, Function, Node};

const UNREACHED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct CfgNode {
    rpo_index: u32,
    /// The block's part of [`Cfg::in_edges`]: where it starts, where its back edges start, and where it ends.
    start: u32,
    back: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Cfg<'s> {
    rpo: &'s [Block],
    nodes: &'s [CfgNode],
    /// The blocks as the search first met them, each with the index here of the one it came from.
    pub(super) spanning_tree: &'s [(Block, u32)],
    in_edges: &'s [Edge],
}

impl<'s> Cfg<'s> {
    #[inline(never)]
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let blocks = f.blocks.len();
        let unreached = CfgNode { rpo_index: UNREACHED, start: 0, back: 0, end: 0 };
        let all_nodes = arena.slice(blocks, unreached)?;
        let mut nodes = Table::new(all_nodes);
        let order = arena.slice(blocks, Function::ENTRY)?;
        let tree = arena.slice(blocks, (Function::ENTRY, 0))?;
        // The tree is the search's stack too. Until the order is known, `rpo_index` counts the edges that a
        // block has yet to explore, and `end` those that lead to it.
        let (mut at, mut met, mut first) = (0, 1, blocks);
        nodes[Function::ENTRY].rpo_index = f.out_edges(Function::ENTRY).len() as u32;
        loop {
            let block = tree[at].0;
            if let Some(left) = nodes[block].rpo_index.checked_sub(1) {
                nodes[block].rpo_index = left;
                // What is explored first comes last in the order: a branch's cold side, or else the last edge.
                let edges = f.out_edges(block);
                let starts_cold = edges.len() == 2 && f.blocks[f.edges[edges.at(0)].to].cold;
                let to = f.edges[edges.at(left as usize ^ usize::from(starts_cold))].to;
                let target = &mut nodes[to];
                target.end += 1;
                if target.rpo_index == UNREACHED {
                    target.rpo_index = f.out_edges(to).len() as u32;
                    tree[met] = (to, at as u32);
                    (at, met) = (met, met + 1);
                }
            } else {
                first -= 1;
                order[first] = block;
                if at == 0 {
                    break;
                }
                at = tree[at].1 as usize;
            }
        }

        let (rpo, mut start) = (&order[first..], 0);
        for (&block, rpo_index) in rpo.iter().zip(0..) {
            let empty = CfgNode { rpo_index, start, back: start, end: start };
            start += core::mem::replace(&mut nodes[block], empty).end;
        }
        let in_edges = arena.slice(start as usize, Edge(0))?;
        for &block in rpo {
            nodes[block].back = nodes[block].end;
            for edge in f.out_edges(block) {
                let end = &mut nodes[f.edges[edge].to].end;
                in_edges[*end as usize] = edge;
                *end += 1;
            }
        }
        Ok(Cfg { rpo, nodes: all_nodes, spanning_tree: &tree[..met], in_edges })
    }

    #[inline]
    fn node(&self, block: Block) -> &CfgNode {
        in_range(self.nodes.get(block.index()))
    }

    /// The reachable blocks in reverse postorder.
    #[inline]
    pub fn rpo(&self) -> &'s [Block] {
        self.rpo
    }

    /// The position of a reachable block in [`Self::rpo`].
    #[inline]
    pub fn rpo_index(&self, block: Block) -> u32 {
        self.node(block).rpo_index
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.rpo_index(block) != UNREACHED
    }

    /// The edges from reachable blocks to `block`, in the order of their sources: back edges last.
    #[inline]
    pub fn in_edges(&self, block: Block) -> &'s [Edge] {
        let CfgNode { start, end, .. } = *self.node(block);
        in_range(self.in_edges.get(start as usize..end as usize))
    }

    /// [`Self::in_edges`] in two parts: the forward edges, and the back edges.
    #[inline]
    pub fn split_in_edges(&self, block: Block) -> (&'s [Edge], &'s [Edge]) {
        let CfgNode { start, back, .. } = *self.node(block);
        self.in_edges(block).split_at((back - start) as usize)
    }

    /// Whether the parameters of `block` come from a call, and so are not the function's to change.
    pub fn has_fixed_params(&self, f: &Function<'_>, block: Block) -> bool {
        let is_invoke =
            |&edge: &_| matches!(f[f.terminator(f.edges[edge].from)], Node::Invoke { .. });
        self.in_edges(block).first().is_none_or(is_invoke)
    }

    /// The blocks that have parameters which merge their arguments, in reverse postorder.
    pub fn joins(&self, f: &Function<'_>) -> impl DoubleEndedIterator<Item = Block> {
        let is_join =
            |&block: &Block| !f.params(block).is_empty() && !self.has_fixed_params(f, block);
        self.rpo.iter().copied().filter(is_join)
    }

    /// Whether `edge` goes against the order. Every cycle has such an edge, an irreducible one too.
    #[inline]
    pub fn is_back_edge(&self, f: &Function<'_>, edge: Edge) -> bool {
        self.rpo_index(f.edges[edge].to) <= self.rpo_index(f.edges[edge].from)
    }
}
