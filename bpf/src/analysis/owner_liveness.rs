//! Finds the stores whose owners nothing reads: [demand](super::demand), carried through memory.
//!
//! It needs the layouts. It guarantees that a load whose owner is demanded reaches only *live* cells, and
//! that each store which reaches a live cell keeps its owner. Any other store of a piece, or into a
//! frame, is done as that of a number, which in turn spares computing the owner.
//!
//! ```text
//! ldxb r1, [state+i]      ; may be a byte of a pointer
//! stxb [digest+j], r1     ; no byte of the digest is ever used as an address, so neither needs an owner
//! ```
//!
//! A store that keeps its owner makes all its cells live. So a dead cell never gets an owner, and no store
//! that is done as a number fails to clear one, which would keep an object from dying.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use super::Analysis;
use super::cells::CellSpan;
use super::graph::{NodeId, SsaNode, SsaOp};
use super::layout::WordKind;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{Builtin, Callee, Origin};

pub struct OwnerLiveness<'s> {
    /// The live cells of each segment.
    live: &'s mut [u64],
    /// The stores, copies and fills of pairs that have not been found to reach one.
    pub dead: ArenaVec<'s, NodeId>,
}

impl<'s> OwnerLiveness<'s> {
    pub fn new(analysis: &Analysis<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        Ok(OwnerLiveness {
            live: arena.slice(analysis.objects().segments.len(), 0)?,
            dead: arena.vec(),
        })
    }

    /// Notes that `node` reads or writes the owners of all that it reaches.
    pub fn keep(&mut self, analysis: &Analysis<'_>, node: NodeId) {
        for position in 0..analysis.graph.op(node).pointers() {
            analysis
                .cells_reached(node, position)
                .for_each(|(segment, cells)| self.live[segment] |= cells);
        }
    }

    /// Whether the owners that `node` writes may be read.
    pub fn is_read(&self, analysis: &Analysis<'_>, node: NodeId) -> bool {
        let mut targets = analysis.owners(analysis.graph.input(node, 0)).into_iter().flatten();
        targets.any(|it| analysis.objects().all[it].exposed)
            || analysis
                .cells_reached(node, 0)
                .any(|(segment, cells)| self.live[segment] & cells != 0)
    }
}

impl Analysis<'_> {
    /// Whether `node` writes pairs, and may be done on their bits alone if nothing reads the owners.
    ///
    /// A pointer that is never read still keeps its object alive. So this is only for a piece, and for
    /// a frame that ends with the call, whose words are as registers are.
    pub(super) fn may_drop_owners(&self, node: NodeId) -> bool {
        let SsaNode { op, inputs: [pointer, value], .. } = self.graph.nodes[node];
        let is_local = |id: ObjectId| {
            let object = &self.objects().all[id];
            object.origin == Origin::Frame && !object.persistent
        };
        let is_in_frames = || self.owners(pointer).is_some_and(|mut owners| owners.all(is_local));
        self.word_kinds[node] == WordKind::Pair
            && match op {
                SsaOp::Store { .. } => self.flags[value].is_piece || is_in_frames(),
                SsaOp::Call(Callee::Builtin(Builtin::Copy | Builtin::Fill)) => is_in_frames(),
                _ => false,
            }
    }

    /// Where the pointer at `position` of an access or a memory function leads.
    pub(super) fn footprint(&self, node: NodeId, position: usize) -> CellSpan {
        let pointer = self.facts[self.graph.input(node, position)];
        match self.graph.op(node).access() {
            Some((offset, size)) => {
                CellSpan::new(pointer, Range::constant(offset.into()), size.bytes())
            }
            None => CellSpan::bytes(pointer, self.facts[self.graph.input(node, 2)].bits()),
        }
    }

    /// Each segment of that, and the cells in it. Those of exposed objects are always live, and are left out.
    fn cells_reached(&self, node: NodeId, position: usize) -> impl Iterator<Item = (usize, u64)> {
        let (span, objects) = (self.footprint(node, position), self.objects());
        let targets = self.cells.sets.get(span.owners).iter();
        targets.filter(|it| !self.cells.holds_anything(it.object)).flat_map(move |target| {
            let at = objects.all[target.object].inside(target.offset.add(span.offset), span.width);
            let segments = objects.segments_at(target.object, at, span.width);
            segments.map(move |it| (it, objects.segments[it].reach(at, span.width)))
        })
    }
}
