//! A worklist that always gives its lowest node, so that a loop settles before what follows it.

use stillpoint_codegen::mem::{Arena, Fallible, Id};

use super::graph::NodeId;

const LEVELS: usize = 3;

/// A bit for each node, under levels with a bit for each word that is not zero.
pub struct Queue<'s>([&'s mut [u64]; LEVELS]);

impl<'s> Queue<'s> {
    pub fn new(arena: &'s Arena<'_>, nodes: usize) -> Fallible<Self> {
        let level = |level: u32| arena.slice(nodes.div_ceil(64usize.pow(level)), 0);
        Ok(Queue([level(1)?, level(2)?, level(3)?]))
    }

    #[inline]
    pub fn push(&mut self, node: NodeId) {
        let mut index = node.index();
        for level in &mut self.0 {
            level[index / 64] |= 1 << (index % 64);
            index /= 64;
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NodeId> {
        let mut node = self.0[LEVELS - 1].iter().position(|&word| word != 0)?;
        for level in self.0.iter().rev() {
            node = 64 * node + level[node].trailing_zeros() as usize;
        }
        let mut index = node;
        for level in &mut self.0 {
            level[index / 64] &= !(1 << (index % 64));
            index /= 64;
            if level[index] != 0 {
                break;
            }
        }
        Some(NodeId::new(node))
    }
}
