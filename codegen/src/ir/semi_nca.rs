//! Immediate dominators of any graph, by Georgiadis's Semi-NCA algorithm.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

/// A vertex. All are named by the order in which a depth-first search met them.
#[derive(Clone, Copy)]
pub(crate) struct NcaVertex {
    /// An ancestor in the search's tree, which path compression moves up.
    ancestor: u32,
    /// The least semidominator on the path from here to just below `ancestor`.
    least: u32,
    semi: u32,
    pub idom: u32,
}

/// `spanning` has each vertex's parent in the search, and `sources` gives its predecessors.
pub(crate) fn semi_nca<'s, T, I: Iterator<Item = u32>>(
    spanning: &[(T, u32)],
    sources: impl Fn(usize) -> I,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [NcaVertex]> {
    let root = NcaVertex { ancestor: 0, least: 0, semi: 0, idom: 0 };
    let vertices = arena.slice(spanning.len(), root)?;
    let mut path = arena.vec();
    for (i, &(_, parent)) in spanning.iter().enumerate().skip(1).rev() {
        let mut semi = parent;
        for source in sources(i) {
            semi = semi.min(least_after(vertices, source, i as u32, &mut path)?);
        }
        vertices[i] = NcaVertex { ancestor: parent, least: semi, semi, idom: parent };
    }
    for i in 1..vertices.len() {
        while vertices[i].idom > vertices[i].semi {
            vertices[i].idom = vertices[vertices[i].idom as usize].idom;
        }
    }
    Ok(vertices)
}

/// The least semidominator among `start` and its ancestors that come after `limit`.
fn least_after(
    vertices: &mut [NcaVertex],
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
    let NcaVertex { ancestor, mut least, .. } = vertices[top as usize];
    while let Some(below) = path.pop() {
        let vertex = &mut vertices[below as usize];
        least = least.min(vertex.least);
        (vertex.ancestor, vertex.least) = (ancestor, least);
    }
    Ok(least)
}
