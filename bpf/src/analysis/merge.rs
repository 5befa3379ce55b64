//! How a merge takes in the facts of its sources, and widens so that the solver ends.

use stillpoint_mem::{Arena, Fallible, IdVec, Table};

use super::fact::{Fact, Sets};
use super::graph::{Graph, NodeId, Op};
use super::objects::Objects;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{AluOp, Width};

/// How often a merge may grow before it widens. A pointer gets longer, because the few fields that
/// it may point at arrive one by one, and a wide range would make pairs of all that follow them.
#[derive(Clone, Copy)]
struct Patience {
    number: u8,
    pointer: u8,
}

const IN_LOOPS: Patience = Patience { number: 1, pointer: 4 };
const IN_COARSE_LOOPS: Patience = Patience { number: 0, pointer: 2 };
const IN_CALLS: Patience = Patience { number: 4, pointer: 12 };

/// A loop changes a phi by multiples of `2^zeros`, in arithmetic of this width.
#[derive(Clone, Copy)]
struct Step {
    zeros: u8,
    width: Width,
}

#[derive(Clone, Copy)]
struct Growth {
    /// How often the merge has grown in a way that may go on.
    changes: u8,
    /// With no test to stop it, a phi that steps ends up with no bounds. Starting there saves a
    /// round of the loop.
    step: Option<Step>,
}

pub struct Merges<'s> {
    graph: &'s Graph<'s>,
    growth: Table<'s, NodeId, Growth>,
}

impl<'s> Merges<'s> {
    pub fn new(arena: &'s Arena<'s>, graph: &'s Graph<'s>, objects: &Objects) -> Fallible<Self> {
        let mut growth = arena.table(graph.nodes.len(), Growth { changes: 0, step: None })?;
        // A stride is worth a round only where it may decide a layout.
        let has_layouts = objects.has_sections_or_sites()
            || graph.bodies.values().iter().any(|body| body.address_taken);
        for &(source, phi) in graph.flows.iter().filter(|(source, merge)| source > merge) {
            let (Op::Phi { refined: false, .. }, Op::Alu(op, width)) =
                (graph.op(phi), graph.op(source))
            else {
                continue;
            };
            let zeros = match (op, graph.nodes[source].inputs) {
                (AluOp::Add | AluOp::Sub, [from, by]) if from == phi => graph.constant(by),
                _ => None,
            };
            let zeros = zeros.map(i64::trailing_zeros).or((!has_layouts).then_some(0));
            growth[phi].step = zeros.map(|zeros| Step { zeros: zeros as u8, width });
        }
        Ok(Merges { graph, growth })
    }

    /// Says whether the merge grew.
    #[inline(never)]
    pub fn take_in(
        &mut self,
        merge: NodeId,
        source: NodeId,
        facts: &mut IdVec<'_, NodeId, Fact>,
        sets: &mut Sets<'_>,
    ) -> Fallible<bool> {
        let (old, new, growth) = (facts[merge], facts[source], &mut self.growth[merge]);
        if old == new || new == Fact::NEVER {
            return Ok(false);
        }
        if let Some(Step { zeros, width }) = growth.step.take() {
            let owners = sets.map(new.owners, |to| to.offset.stepped(zeros.into(), Width::W64))?;
            facts[merge] = Fact { number: new.number.stepped(zeros.into(), width), owners };
            return Ok(true);
        }
        let is_coarse = matches!(self.graph.op(merge), Op::Phi { refined: false, .. });
        let patience = match self.graph.op(merge) {
            Op::Phi { .. } if source < merge => None,
            Op::Phi { .. } => Some(if is_coarse { IN_COARSE_LOOPS } else { IN_LOOPS }),
            _ => Some(IN_CALLS),
        };
        let widens = patience.is_some_and(|patience| {
            let last = sets.get(old.owners).last();
            let has_cells = last.is_some_and(|last| last.object > ObjectId::EXPIRED);
            growth.changes >= if has_cells { patience.pointer } else { patience.number }
        });
        let adjust: fn(Range, Range) -> Range = match (widens, is_coarse) {
            (false, _) => |joined, _| joined,
            (true, false) => |joined, old| joined.widen(old, Range::EMPTY),
            (true, true) => Range::unbound,
        };
        let mut number = old.number.join(new.number);
        if widens && number != old.number {
            number = match self.graph.op(source) {
                _ if is_coarse => number.unbound(old.number),
                Op::Compared { .. } => {
                    number.widen(old.number, facts[self.graph.input(source, 1)].bits())
                }
                _ => number.widen(old.number, Range::EMPTY),
            };
        }
        facts[merge] = Fact { number, owners: sets.join_with(old.owners, new.owners, adjust)? };
        let grew = facts[merge] != old;
        growth.changes = growth.changes.saturating_add((grew && patience.is_some()).into());
        Ok(grew)
    }
}
