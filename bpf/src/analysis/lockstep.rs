//! Bounds a loop's other counters by the one that it tests.
//!
//! ```text
//! b1: i = phi(0, i + 2)       ; the test keeps this from 0 to 14, so the loop goes round at most 7 times
//!     p = phi(q, p + 4)       ; and this is from q to q + 28
//!     if i + 2 != 16 goto b1
//! ```
//!
//! Nothing else stops such a *follower*. Widened, it would wrap round and reach all of its owner, and in a
//! frame that includes the spills.
//!
//! It needs a loop with one way in and one back edge, on which both counters step by constants. The follower is
//! then `start + k * step`, where `k` counts the back edges since the loop was entered. The *leader* has had
//! `k + 1` values by then, all in its range and a step apart, unless that range is wide enough to wrap round in.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdVec};

use super::fact::{Fact, PointsToSets};
use super::graph::{NodeId, SsaEdge, SsaGraph, SsaOp};
use super::range::Range;
use crate::model::{AluOp, Size, Width};

#[derive(Clone, Copy)]
struct Counter {
    phi: NodeId,
    step: i64,
    width: Width,
}

#[derive(Clone, Copy)]
pub struct Follower {
    counter: Counter,
    leader: Counter,
    /// What it gets on the way in, and on the back edge.
    pub start: NodeId,
    pub next: NodeId,
}

impl Counter {
    /// The counter that `phi` is, if `next` is that plus a constant. Also whether a branch tests it.
    fn of(graph: &SsaGraph<'_>, &(next, phi): &(NodeId, NodeId)) -> Option<(Counter, bool)> {
        let sum = &graph.nodes[graph.root(next)];
        let (SsaOp::Alu(AluOp::Add, width), [from, by]) = (sum.op, sum.inputs) else { return None };
        let step = graph.constant(by).filter(|&step| step != 0 && graph.root(from) == phi)?;
        let step = if width == Width::W32 { (step as i32).into() } else { step };
        let is_tested = [next, from].into_iter().any(|it| graph.is_compared(it));
        Some((Counter { phi, step, width }, is_tested))
    }
}

/// The most steps that a number can take in a row without leaving `range`, if there is a limit.
pub fn most_steps(range: Range, step: i64, width: Width) -> Option<i64> {
    let (span, step) = (range.hi.abs_diff(range.lo), step.unsigned_abs());
    let reach = span.checked_add(step)?;
    let can_wrap =
        width == Width::W32 && !(range.fits(Size::B4, false) && reach <= u32::MAX.into());
    span.checked_div(step).filter(|_| !can_wrap)?.try_into().ok()
}

impl Follower {
    /// Those of the whole graph, in the order of their phis.
    pub fn find<'s>(arena: &'s Arena<'s>, graph: &SsaGraph<'_>) -> Fallible<ArenaVec<'s, Self>> {
        // The first two edges into each block, and how many there are.
        let incoming = arena.slice(graph.blocks.len(), ([None::<SsaEdge>; 2], 0u8))?;
        for &edge in graph.blocks.values().iter().flat_map(|block| block.terminator.edges()) {
            let (edges, count) = &mut incoming[edge.target.index()];
            edges[usize::from(*count != 0)] = Some(edge);
            *count = count.saturating_add(1);
        }
        let mut followers = arena.vec();
        for &(edges, count) in &*incoming {
            let ([Some(entry), Some(back)], 2) = (edges, count) else { continue };
            let (starts, nexts) = (graph.phi_inputs(entry), graph.phi_inputs(back));
            let counters = nexts.iter().map(|input| Counter::of(graph, input));
            let Some((leader, _)) = counters.clone().flatten().find(|it| it.1) else { continue };
            for ((counter, &(start, _)), &(next, _)) in counters.zip(starts).zip(nexts) {
                let counter = counter.map(|it| it.0).filter(|it| it.phi != leader.phi);
                followers.extend(counter.map(|counter| Follower {
                    counter,
                    leader,
                    start,
                    next,
                }))?;
            }
        }
        Ok(followers)
    }

    pub fn phi(&self) -> NodeId {
        self.counter.phi
    }

    pub fn leader(&self) -> NodeId {
        self.leader.phi
    }

    /// What is left of `fact` if the follower can have it.
    pub fn bound(
        &self,
        fact: Fact,
        facts: &IdVec<'_, NodeId, Fact>,
        sets: &mut PointsToSets<'_>,
    ) -> Fallible<Fact> {
        let (start, Counter { step, width, .. }) = (facts[self.start], self.counter);
        let steps = most_steps(facts[self.leader.phi].bits(), self.leader.step, self.leader.width);
        let Some(steps) = steps else { return Ok(fact) };
        // With no step at all it could give one of several owners a constant offset, which masks forbid.
        let travel = Range::new(0, steps.max(1)).alu(AluOp::Mul, Width::W64, Range::constant(step));
        let cut = |range: Range, start: Range| {
            let reached = start.join(start.alu(AluOp::Add, width, travel));
            if reached.is_empty() { range } else { range.clamp(reached.lo, reached.hi) }
        };
        // The `number` of a piece stands for its bits too, and its offsets stay unknown.
        let number = cut(fact.number, if fact.is_piece { start.bits() } else { start.number });
        if fact.is_piece || width == Width::W32 {
            return Ok(Fact { number, ..fact });
        }
        // Adding a constant keeps the owner, and adds to the offset.
        let offsets =
            sets.get(start.owners).iter().fold(Range::EMPTY, |all, to| all.join(to.offset));
        Ok(Fact { number, owners: sets.map(fact.owners, |to| cut(to.offset, offsets))?, ..fact })
    }
}
