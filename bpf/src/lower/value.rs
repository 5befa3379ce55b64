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
use stillpoint_codegen::ir::{Slot, Value};
use stillpoint_mem::{Fallible, Id, Memory, Packed, Vec};

use super::emit::IrEmitter;
use crate::abi::ObjectId;
use crate::analysis::{Demand, NodeId, SsaGraph};

/// How the IR has a pointer's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IrOwner {
    None,
    /// A function, a section or an entry loan.
    Fixed(ObjectId),
    /// The frame of the function being lowered, on the stack.
    Stack(Slot),
    /// A reference.
    Dynamic(Value),
}

/// A value of the program. If its owner was not demanded it may lack one that it should have.
#[derive(Clone, Copy, Debug)]
pub struct Val {
    pub owner: IrOwner,
    /// An `i64`, unless only the low half is demanded.
    pub word: Value,
    /// The `i32` that the word of a number was extended from, if that is at hand.
    pub half: Packed<Value>,
    /// Whether `word` is the offset from the owner, rather than the bits.
    pub relative: bool,
    /// Whether a dynamic owner may be null.
    pub nullable: bool,
    /// A node whose facts cover the owner.
    pub node: Packed<NodeId>,
}

impl Val {
    pub fn number(bits: Value) -> Val {
        Val::absolute(IrOwner::None, bits)
    }

    pub fn absolute(owner: IrOwner, bits: Value) -> Val {
        let (half, node) = (Packed::NONE, Packed::NONE);
        Val { owner, word: bits, half, relative: false, nullable: true, node }
    }

    pub fn relative(owner: IrOwner, offset: Value) -> Val {
        Val { relative: true, ..Val::absolute(owner, offset) }
    }

    /// The same value, where it is known to have an owner.
    pub fn non_null(self) -> Val {
        Val { nullable: false, ..self }
    }

    pub fn may_be_null(self) -> bool {
        self.nullable && matches!(self.owner, IrOwner::None | IrOwner::Dynamic(_))
    }

    #[inline]
    pub fn word_is_bits(self) -> bool {
        !self.relative || self.owner == IrOwner::None
    }
}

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
    #[inline(always)]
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
    Ok(val)
}
