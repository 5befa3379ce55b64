//! The reachable blocks in depth-first orders, and the edges into each.

use stillpoint_mem::{Arena, Fallible, Groups, Table};

use super::{Block, Edge, Function, Node};

const UNREACHED: u32 = u32::MAX;

pub(crate) struct Cfg<'s> {
    rpo: &'s [Block],
    rpo_index: Table<'s, Block, u32>,
    /// The blocks as the search first met them, each with the index here of the one it came from.
    pub(super) spanning_tree: &'s [(Block, u32)],
    in_edges: Groups<'s, Block, Edge>,
}

impl<'s> Cfg<'s> {
    #[inline(never)]
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let blocks = f.blocks.len();
        let mut rpo_index = arena.table(blocks, UNREACHED)?;
        let order = arena.slice(blocks, Function::ENTRY)?;
        let tree = arena.slice(blocks, (Function::ENTRY, 0))?;
        // The tree is the search's stack too, and until the order is known `rpo_index` counts the edges that
        // each block has yet to explore.
        let (mut at, mut met, mut first) = (0, 1, blocks);
        rpo_index[Function::ENTRY] = f.out_edges(Function::ENTRY).len() as u32;
        loop {
            let block = tree[at].0;
            if let Some(left) = rpo_index[block].checked_sub(1) {
                rpo_index[block] = left;
                // What is explored first comes last in the order: a branch's cold side, or else the last edge.
                let edges = f.out_edges(block);
                let starts_cold = edges.len() == 2 && f.blocks[f.edges[edges.at(0)].to].cold;
                let to = f.edges[edges.at(left as usize ^ usize::from(starts_cold))].to;
                if rpo_index[to] == UNREACHED {
                    rpo_index[to] = f.out_edges(to).len() as u32;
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
        let rpo = &order[first..];
        rpo.iter().zip(0..).for_each(|(&block, i)| rpo_index[block] = i);
        let edges = rpo.iter().flat_map(|&block| f.out_edges(block));
        let in_edges = Groups::new(blocks, edges.map(|edge| (f.edges[edge].to, edge)), arena)?;
        Ok(Cfg { rpo, rpo_index, spanning_tree: &tree[..met], in_edges })
    }

    /// The reachable blocks in reverse postorder.
    #[inline]
    pub fn rpo(&self) -> &'s [Block] {
        self.rpo
    }

    /// The position of a reachable block in [`Self::rpo`].
    #[inline]
    pub fn rpo_index(&self, block: Block) -> u32 {
        self.rpo_index[block]
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.rpo_index[block] != UNREACHED
    }

    /// The edges from reachable blocks to `block`, in the order of their sources: back edges last.
    #[inline]
    pub fn in_edges(&self, block: Block) -> &'s [Edge] {
        self.in_edges.get(block)
    }

    /// [`Self::in_edges`] in two parts: the forward edges, and the back edges.
    pub fn split_in_edges(&self, f: &Function<'_>, block: Block) -> (&'s [Edge], &'s [Edge]) {
        let edges = self.in_edges(block);
        edges.split_at(edges.partition_point(|&edge| !self.is_back_edge(f, edge)))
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
        self.rpo_index[f.edges[edge].to] <= self.rpo_index[f.edges[edge].from]
    }
}
