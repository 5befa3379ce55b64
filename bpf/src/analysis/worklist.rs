//! A worklist that always gives its lowest node, so that a loop settles before what follows it.

use stillpoint_mem::{Arena, Fallible, Id};

use super::graph::NodeId;

const LEVELS: usize = 3;

pub struct Worklist<'s> {
    /// A bit for each node, under levels with a bit for each word that is not zero.
    levels: [&'s mut [u64]; LEVELS],
    is_empty: bool,
}

impl<'s> Worklist<'s> {
    pub fn new(arena: &'s Arena<'_>, nodes: usize) -> Fallible<Self> {
        let level = |level: u32| arena.slice(nodes.div_ceil(64usize.pow(level)), 0);
        Ok(Worklist { levels: [level(1)?, level(2)?, level(3)?], is_empty: true })
    }

    #[inline]
    pub fn push(&mut self, node: NodeId) {
        let mut index = node.index();
        self.is_empty = false;
        for level in &mut self.levels {
            level[index / 64] |= 1 << (index % 64);
            index /= 64;
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NodeId> {
        if self.is_empty { None } else { self.take_lowest() }
    }

    fn take_lowest(&mut self) -> Option<NodeId> {
        let mut node = self.levels[LEVELS - 1].iter().position(|&word| word != 0)?;
        for level in self.levels.iter().rev() {
            node = 64 * node + level[node].trailing_zeros() as usize;
        }
        let mut index = node;
        for level in &mut self.levels {
            level[index / 64] &= !(1 << (index % 64));
            index /= 64;
            if level[index] != 0 {
                return Some(NodeId::new(node));
            }
        }
        self.is_empty = self.levels[LEVELS - 1].iter().all(|&word| word == 0);
        Some(NodeId::new(node))
    }
}
