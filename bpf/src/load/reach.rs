//! Reachability in a graph whose nodes are numbered from 0, in linear time and without recursion.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Lists, Vec};

pub struct Reachability<'s, 'a> {
    reached: Vec<'a, bool>,
    successors: Lists<'s, u32>,
    /// The nodes that are reached, and whose successors may not be yet.
    work: ArenaVec<'s, u32>,
}

impl<'s, 'a> Reachability<'s, 'a> {
    pub fn new(nodes: usize, arena: &'s Arena<'a>) -> Fallible<Self> {
        let reached = Vec::filled(nodes, false, arena.memory())?;
        Ok(Reachability {
            reached,
            successors: Lists::new(arena, nodes, nodes)?,
            work: arena.vec(),
        })
    }

    pub fn add_edge(&mut self, from: u32, to: u32) -> Fallible {
        self.successors.push(from, to)
    }

    /// Makes `node` a source, if `condition` holds.
    pub fn add_source_if(&mut self, node: u32, condition: bool) -> Fallible {
        let is_new = condition && !core::mem::replace(&mut self.reached[node as usize], true);
        if is_new { self.work.push(node) } else { Ok(()) }
    }

    /// For each node, whether a path leads to it from a source.
    pub fn solve(mut self) -> Fallible<Vec<'a, bool>> {
        while let Some(node) = self.work.pop() {
            let mut cursor = self.successors.start(node);
            while let Some(next) = self.successors.next(&mut cursor) {
                self.add_source_if(next, true)?;
            }
        }
        Ok(self.reached)
    }
}
