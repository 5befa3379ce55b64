//! Spreads levels along the edges of a graph, without recursion.
//!
//! Each node ends at the highest level of any node that has a path to it. A node is visited once
//! for each level that it rises to, so with few levels the time is linear.

use stillpoint_mem::{Fallible, Memory, Packed, Vec};

#[derive(Clone, Copy)]
struct Arc {
    to: u32,
    /// Another edge from the same node.
    next: Packed<u32>,
}

/// Nodes are numbered from 0, and start at the default level, which is the lowest.
pub struct Propagation<'a, L> {
    levels: Vec<'a, L>,
    first_edges: Vec<'a, Packed<u32>>,
    edges: Vec<'a, Arc>,
    risen: Vec<'a, u32>,
}

impl<'a, L: Copy + Default + Ord> Propagation<'a, L> {
    pub fn new(nodes: usize, memory: Memory<'a>) -> Fallible<Self> {
        Ok(Propagation {
            levels: Vec::filled(nodes, L::default(), memory)?,
            first_edges: Vec::filled(nodes, Packed::NONE, memory)?,
            edges: Vec::new(memory),
            risen: Vec::new(memory),
        })
    }

    /// Makes `to` end at least as high as `from`.
    pub fn add_edge(&mut self, from: u32, to: u32) -> Fallible {
        let first = &mut self.first_edges[from as usize];
        let next = core::mem::replace(first, (self.edges.len() as u32).into());
        self.edges.push(Arc { to, next })
    }

    /// Makes `node` end at least at `level`.
    pub fn raise(&mut self, node: u32, level: L) -> Fallible {
        if level <= self.levels[node as usize] {
            return Ok(());
        }
        self.levels[node as usize] = level;
        self.risen.push(node)
    }

    /// The level of each node.
    pub fn solve(mut self) -> Fallible<Vec<'a, L>> {
        while let Some(node) = self.risen.pop() {
            let mut edge = self.first_edges[node as usize];
            while let Some(Arc { to, next }) = edge.get().map(|at| self.edges[at as usize]) {
                self.raise(to, self.levels[node as usize])?;
                edge = next;
            }
        }
        Ok(self.levels)
    }
}
