//! Bypasses the phis that only ever merge one value with itself.
//!
//! A loop gets a phi for each variable that it assigns, and clang assigns many only to reload a spill:
//!
//! ```text
//! loop: ...                   b1: n2 = phi(n1, n1)        ; every use of n2 becomes one of n1
//!       ldxdw r8, [r10-16]
//!       jne r9, 8, loop
//! ```
//!
//! Such a phi hides that a pointer is invariant in its loop, and that it is a counter of an outer one.
//!
//! It needs a whole function whose loops are reducible. It guarantees that each node has the value that it
//! had, and that its inputs still come before it. A phi that is bypassed stays, and nothing demands it.
//!
//! This is optimistic value numbering, of phis alone. A sweep gives each phi the *class* that its forward edges
//! agree on, or else one of its own, and then looks whether its back edges agree too. If one does not, that phi
//! is a class of its own in all later sweeps. Once all agree, each phi equals the node that heads its class, by
//! induction over the run: that node's definition dominates all the phi's edges, and so lies outside its loop.

use stillpoint_mem::{Arena, Fallible, Id, IdRange};

use super::refine::REFINEMENTS;
use crate::analysis::graph::{NodeId, SsaBlockId, SsaGraph, SsaOp};

/// A function that needs more sweeps than this keeps all its phis.
const SWEEPS: usize = 8;

/// What is known of a node, if it is a phi.
#[derive(Clone, Copy)]
struct Merge {
    /// The node that it equals, which is no refinement. [`NodeId::NONE`] until an edge has come in.
    class: NodeId,
    /// Whether a back edge has brought another value.
    varies: bool,
    /// The most refined node that stands for it on all its forward edges, or else itself.
    replacement: NodeId,
}

const UNSEEN: Merge = Merge { class: NodeId::NONE, varies: false, replacement: NodeId::NONE };

struct Phis<'s> {
    blocks: IdRange<SsaBlockId>,
    /// By node, from the function's first on.
    merges: &'s mut [Merge],
    first: usize,
}

/// The function with these `blocks` is the last in the graph, and its merge inputs start at `first_input`.
#[inline(never)]
pub fn bypass_redundant_phis(
    graph: &mut SsaGraph<'_>,
    blocks: IdRange<SsaBlockId>,
    first_input: usize,
    arena: &Arena<'_>,
) -> Fallible {
    let first = graph.blocks[blocks.at(0)].start.index();
    let mut phis = Phis { blocks, merges: arena.slice(graph.nodes.len() - first, UNSEEN)?, first };
    for _ in 0..SWEEPS {
        if phis.sweep(graph, arena)? {
            return phis.rewrite(graph, first_input, arena);
        }
    }
    Ok(())
}

impl Phis<'_> {
    fn of(&mut self, phi: NodeId) -> &mut Merge {
        &mut self.merges[phi.index() - self.first]
    }

    /// Says whether every back edge agrees.
    fn sweep(&mut self, graph: &SsaGraph<'_>, arena: &Arena<'_>) -> Fallible<bool> {
        for phi in self.blocks.flat_map(|block| graph.blocks[block].phis) {
            let merge = self.of(phi);
            merge.class = if merge.varies { phi } else { NodeId::NONE };
        }
        let mut agrees = true;
        for block in self.blocks {
            arena.step()?;
            for &edge in graph.blocks[block].terminator.edges() {
                for &(source, phi) in graph.phi_inputs(edge) {
                    if self.of(phi).class == phi {
                        continue;
                    }
                    let root = graph.root(source);
                    let is_phi = matches!(graph.op(root), SsaOp::Phi { .. });
                    let class = if is_phi { self.of(root).class } else { root };
                    let merge = self.of(phi);
                    if edge.target <= block {
                        merge.varies |= merge.class != class;
                        agrees &= merge.class == class;
                    } else {
                        let is_same = merge.class == NodeId::NONE || merge.class == class;
                        merge.class = if is_same { class } else { phi };
                    }
                }
            }
        }
        Ok(agrees)
    }

    fn replaced(&self, node: NodeId) -> NodeId {
        let merge = node.index().checked_sub(self.first).map(|at| self.merges[at]);
        merge.map(|it| it.replacement).filter(|&it| it != NodeId::NONE).unwrap_or(node)
    }

    /// A phi's forward edges come before it, so its replacement is settled before any use of it is reached.
    fn rewrite(
        &mut self,
        graph: &mut SsaGraph<'_>,
        first_input: usize,
        arena: &Arena<'_>,
    ) -> Fallible {
        for block in self.blocks {
            arena.step()?;
            graph.replace_inputs(block, |node| self.replaced(node));
            for &edge in graph.blocks[block].terminator.edges() {
                for &(source, phi) in graph.phi_inputs(edge).iter().filter(|_| edge.target > block)
                {
                    let (source, merge) = (self.replaced(source), *self.of(phi));
                    let common = match merge.replacement {
                        _ if merge.class == phi || merge.replacement == phi => None,
                        NodeId::NONE => Some(source),
                        earlier => graph.common(earlier, source),
                    };
                    // The phi's own refinements make the chain longer, but no more than twice as long.
                    let common = common.filter(|&it| graph.depth(it) <= REFINEMENTS);
                    self.of(phi).replacement = common.unwrap_or(phi);
                }
            }
        }
        for (source, _) in &mut graph.merge_inputs[first_input..] {
            *source = self.replaced(*source);
        }
        Ok(())
    }
}
