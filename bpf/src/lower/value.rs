//! The value of each node in IR.
//!
//! A pointer is an owner and one word, which is either its offset from that owner or its bits. The
//! offset makes accesses cheap, and the bits make other arithmetic and storing as a pair cheap. Without
//! an owner the two are the same. What the facts give takes no instruction:
//!
//! ```text
//!                     IR                      owner       word
//! lddw r1, table                              fixed       0
//! add r1, 8                                   fixed       8
//! add r1, r2          v1 = add r2, 8          fixed       v1
//! ldxdw r1, [r1]      v2: ref = load ...      v2          0           ; the word is a reference
//! ```

use core::ops::Index;

use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_mem::{Fallible, Id, Memory, Packed, Vec};

use super::emit::{IrEmitter, IrOwner, Val};
use crate::analysis::{Demand, NodeId, SsaGraph};

/// The values of the nodes that have been lowered. Indexing by one that nothing demanded panics.
pub struct NodeValues<'l> {
    graph: &'l SsaGraph<'l>,
    values: Vec<'l, Option<Val>>,
}

impl Index<NodeId> for NodeValues<'_> {
    type Output = Val;

    fn index(&self, node: NodeId) -> &Val {
        self.values[node.index()].as_ref().expect("a node that is used was demanded")
    }
}

impl<'l> NodeValues<'l> {
    pub fn new(graph: &'l SsaGraph<'l>, memory: Memory<'l>) -> Fallible<Self> {
        Ok(NodeValues { graph, values: Vec::filled(graph.nodes.len(), None, memory)? })
    }

    pub fn get(&self, node: NodeId) -> Option<Val> {
        self.values[node.index()]
    }

    pub fn input(&self, node: NodeId, position: usize) -> Val {
        self[self.graph.input(node, position)]
    }

    /// Gives a node its value, in the simplest form that its facts allow.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    pub fn define(&mut self, e: &mut IrEmitter, node: NodeId, val: Val) -> Fallible {
        let has_facts = e.analysis.may_have_owner(node) || e.analysis.is_known(node);
        let is_final = !has_facts && val.owner == IrOwner::None;
        self.values[node.index()] = Some(if is_final { val } else { simplify(e, node, val)? });
        Ok(())
    }

    /// Defines a node that the facts give in full, or that nothing uses.
    pub fn define_known(&mut self, e: &mut IrEmitter, node: NodeId) -> Fallible {
        match e.analysis.demands[node] {
            Demand::Nothing => Ok(()),
            // Any value will do, since the facts replace all of it.
            _ => self.define(e, node, Val::number(e.b.context())),
        }
    }
}

/// Replaces the parts of `val` that the facts of `node` give.
#[inline(never)]
fn simplify(e: &mut IrEmitter, node: NodeId, mut val: Val) -> Fallible<Val> {
    let analysis = e.analysis;
    if !analysis.may_have_owner(node) {
        let ty = if analysis.demands[node] == Demand::Half { I32 } else { I64 };
        let constant = analysis.constant_word(node);
        val = Val::number(constant.map_or(Ok(val.word), |it| e.b.constant(ty, it as u64))?);
    } else if val.owner != IrOwner::None || analysis.is_known(node) {
        val.owner = analysis.fixed_owner(node).map_or(val.owner, IrOwner::Fixed);
        val.nullable &= analysis.flags[node].may_lack_owner;
        val.node = node.into();
        if let Some(offset) = analysis.constant_word(node) {
            (val.word, val.relative) = (e.b.i64(offset)?, true);
        }
    }
    // Masks go by constants that a branch has given, so after a misprediction too the bits must be these.
    if analysis.flags[node].is_piece
        && let Some(bits) = analysis.bits(node).as_constant()
    {
        if !val.word_is_bits() {
            e.use_address(Some(node));
        }
        val = Val { word: e.b.i64(bits)?, half: Packed::NONE, relative: false, ..val };
    }
    Ok(val)
}
