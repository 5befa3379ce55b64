//! How a merge takes in the facts of its sources, and widens so that the solver ends.
//!
//! It needs to be given every change of a source. It guarantees that the merge covers each of them, and
//! that after a few changes a bound only moves out to a stop.

use stillpoint_mem::{Arena, ArenaVec, Fallible, IdVec, Table};

use super::IS_THOROUGH;
use super::fact::{Fact, PointsToSets};
use super::graph::{NodeId, SsaGraph, SsaOp};
use super::lockstep::Follower;
use super::objects::Objects;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::{AluOp, Width};

/// How often a merge may grow before it widens. A pointer gets longer, because the few fields that
/// it may point at arrive one by one, and a wide range would make pairs of all that follow them.
#[derive(Clone, Copy)]
struct WideningDelay {
    number: u8,
    pointer: u8,
}

const IN_LOOPS: WideningDelay = WideningDelay { number: 1, pointer: 4 };
const IN_COARSE_LOOPS: WideningDelay = WideningDelay { number: 0, pointer: 2 };
const IN_CALLS: WideningDelay = WideningDelay { number: 4, pointer: 12 };

/// How often a merge may grow only up to what it is compared with. The head and the tail of a queue are compared with
/// each other, and would otherwise climb together one step at a time.
const LIMITED_CHANGES: u8 = 16;

/// Further stops for an index that is an `int`, which would be negative past the last. The first leaves it room to
/// be doubled and stepped.
const INT_STOPS: [i64; 2] = [1 << 24, i32::MAX as i64];

/// A loop changes a phi by multiples of `2^zeros`, in arithmetic of this width.
#[derive(Clone, Copy)]
struct LoopStep {
    zeros: u8,
    width: Width,
}

#[derive(Clone, Copy)]
struct MergeState {
    /// How often the merge has grown in a way that may go on.
    changes: u8,
    /// With no test to stop it, a phi that steps ends up with no bounds. Starting there saves a
    /// round of the loop.
    step: Option<LoopStep>,
    is_follower: bool,
}

pub struct Widener<'s> {
    graph: &'s SsaGraph<'s>,
    state: Table<'s, NodeId, MergeState>,
    pub followers: ArenaVec<'s, Follower>,
}

/// What a branch has last compared `value` with, if any has.
fn limit_of(graph: &SsaGraph<'_>, value: NodeId, facts: &IdVec<'_, NodeId, Fact>) -> Range {
    let (tested, by) = match graph.op(value) {
        SsaOp::Related { by, .. } if IS_THOROUGH => (graph.input(value, 1), by),
        _ => (value, 0),
    };
    let SsaOp::Compared { condition, width, .. } = graph.op(tested) else { return Range::EMPTY };
    facts[graph.input(tested, 1)].bits().as_limit(condition, width).plus(by.into())
}

impl<'s> Widener<'s> {
    pub fn new(arena: &'s Arena<'s>, graph: &'s SsaGraph<'s>, objects: &Objects) -> Fallible<Self> {
        let mut state = arena
            .table(graph.nodes.len(), MergeState { changes: 0, step: None, is_follower: false })?;
        // A stride is worth a round only where it may decide a layout.
        let has_layouts = objects.has_sections_or_sites()
            || graph.functions.values().iter().any(|body| body.address_taken);
        for &(source, phi) in graph.merge_inputs.iter().filter(|(source, merge)| source > merge) {
            let (SsaOp::Phi { refined: false, .. }, SsaOp::Alu(op, width)) =
                (graph.op(phi), graph.op(source))
            else {
                continue;
            };
            let zeros = match (op, graph.nodes[source].inputs) {
                (AluOp::Add | AluOp::Sub, [from, by]) if from == phi => graph.constant(by),
                _ => None,
            };
            let zeros = zeros.map(i64::trailing_zeros).or((!has_layouts).then_some(0));
            state[phi].step = zeros.map(|zeros| LoopStep { zeros: zeros as u8, width });
        }
        let followers = if IS_THOROUGH { Follower::find(arena, graph)? } else { arena.vec() };
        followers.iter().for_each(|follower| state[follower.phi()].is_follower = true);
        Ok(Widener { graph, state, followers })
    }

    /// The follower that `merge` is, if it is one.
    #[inline]
    pub fn follower(&self, merge: NodeId) -> Option<Follower> {
        (IS_THOROUGH && self.state[merge].is_follower)
            .then(|| self.followers[self.followers.partition_point(|it| it.phi() < merge)])
    }

    /// Takes in a change of a source, or of the merge's leader. Says whether the merge grew.
    #[inline(never)]
    pub fn join(
        &mut self,
        merge: NodeId,
        source: NodeId,
        facts: &mut IdVec<'_, NodeId, Fact>,
        sets: &mut PointsToSets<'_>,
    ) -> Fallible<bool> {
        let Some(follower) = self.follower(merge) else {
            return self.take(merge, source, facts, sets);
        };
        // Its bounds depend on its start and its leader, so a change of either looks at the back edge again.
        let old = facts[merge];
        self.take(merge, follower.start, facts, sets)?;
        let (entered, changes) = (facts[merge], self.state[merge].changes);
        self.take(merge, follower.next, facts, sets)?;
        let bounded = follower.bound(facts[merge], facts, sets)?;
        facts[merge] = sets.join_facts(entered, bounded)?;
        if sets.are_equal(&facts[merge], &entered) {
            (facts[merge], self.state[merge].changes) = (entered, changes);
        }
        Ok(facts[merge] != old)
    }

    #[inline]
    fn take(
        &mut self,
        merge: NodeId,
        source: NodeId,
        facts: &mut IdVec<'_, NodeId, Fact>,
        sets: &mut PointsToSets<'_>,
    ) -> Fallible<bool> {
        let (old, new, state) = (facts[merge], facts[source], &mut self.state[merge]);
        if old == new || new == Fact::NEVER {
            return Ok(false);
        }
        if let Some(LoopStep { zeros, width }) = state.step.take() {
            let owners = sets.map(new.owners, |to| to.offset.stepped(zeros.into(), Width::W64))?;
            facts[merge] = Fact { number: new.number.stepped(zeros.into(), width), owners, ..new };
            return Ok(true);
        }
        let is_coarse = matches!(self.graph.op(merge), SsaOp::Phi { refined: false, .. });
        let delay = match self.graph.op(merge) {
            SsaOp::Phi { .. } if source < merge => None,
            SsaOp::Phi { .. } => Some(if is_coarse { IN_COARSE_LOOPS } else { IN_LOOPS }),
            _ => Some(IN_CALLS),
        };
        let widens = delay.is_some_and(|delay| {
            let last = sets.get(old.owners).last();
            let has_cells = last.is_some_and(|last| last.object > ObjectId::EXPIRED);
            state.changes >= if has_cells { delay.pointer } else { delay.number }
        });
        let adjust: fn(Range, Range) -> Range = match (widens, is_coarse) {
            (false, _) => |joined, _| joined,
            (true, false) => |joined, old| joined.widen(old, Range::EMPTY),
            (true, true) => Range::unbound,
        };
        let mut number = old.number.join(new.number);
        if widens && number != old.number {
            let stops = if IS_THOROUGH && self.graph.bounds_indices { &INT_STOPS[..] } else { &[] };
            let stop = stops.iter().copied().find(|&stop| number.within(0, stop));
            number = match is_coarse {
                true => number.unbound(old.number),
                false if state.changes >= LIMITED_CHANGES => number.widen(old.number, Range::EMPTY),
                false => number.widen(old.number, limit_of(self.graph, source, facts)),
            };
            number = stop.map_or(number, |stop| number.clamp(0, stop));
        }
        let owners = sets.join_with(old.owners, new.owners, adjust)?;
        facts[merge] = Fact { number, owners, is_piece: old.joins_as_piece(&new) };
        let grew = facts[merge] != old;
        state.changes = state.changes.saturating_add((grew && delay.is_some()).into());
        Ok(grew)
    }
}
