//! Estimates of work, in instructions, by which polls are placed.

use stillpoint_mem::{Arena, Fallible, Table};

use super::{Flow, Interval, Loop, LoopView};
use crate::ir::{Block, CallKind, Function, Node, Strategy, Value};

/// What a call is taken to cost. A leaf or a host function that may do more has to look for a
/// request by itself. This is about as much as copying 4 KiB.
const CALL: u64 = 512;
/// How many operations behind a loop's start and limit are read for their intervals.
const INTERVAL_DEPTH: u32 = 3;

/// The work of one instruction.
pub(crate) fn of_instruction(f: &Function<'_>, inst: Value) -> u64 {
    if f[inst].call_site().is_some() { CALL } else { 1 }
}

/// Whether `inst` calls compiled code, which may have run up to its own bound when it returns.
pub(crate) fn calls_compiled_code(f: &Function<'_>, inst: Value) -> bool {
    f[inst].call_site().is_some_and(|site| f.calls[site].kind == CallKind::Compiled)
}

/// What one run of a block does.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockCost {
    pub work: u64,
    /// It has a call or a poll.
    pub may_stop: bool,
    pub calls_compiled_code: bool,
}

impl BlockCost {
    pub fn of(f: &Function<'_>, block: Block, arena: &Arena<'_>) -> Fallible<BlockCost> {
        let mut cost = BlockCost::default();
        for inst in f.insts(block) {
            arena.step()?;
            if let Node::Call { .. } | Node::Invoke { .. } | Node::Poll { .. } = f[inst] {
                cost.may_stop = true;
                cost.calls_compiled_code |= calls_compiled_code(f, inst);
                cost.work += of_instruction(f, inst);
            } else {
                cost.work += 1;
            }
        }
        Ok(cost)
    }
}

/// The most that one entry into a loop does with no poll, the loops in it included. `u64::MAX` stands for
/// unknown.
#[derive(Clone, Copy)]
pub(crate) struct LoopCost {
    /// Its trip count, times the largest such product among the loops in it.
    pub trips: u64,
    pub work: u64,
    /// The same two for one trip.
    pub per_trip: (u64, u64),
    pub calls_compiled_code: bool,
}

impl LoopCost {
    const EMPTY: LoopCost =
        LoopCost { trips: 1, work: 0, per_trip: (1, 0), calls_compiled_code: false };

    fn add(&mut self, block: BlockCost) {
        self.work += block.work;
        self.calls_compiled_code |= block.calls_compiled_code;
    }

    /// The cost of all the trips of `this`, given that of one.
    fn repeated(self, this: LoopView<'_>) -> LoopCost {
        let back_edges =
            this.max_back_edges_or_fault(&|value| Interval::of(this.f, value, INTERVAL_DEPTH));
        let trips = back_edges.map_or(u64::MAX, |count| count.saturating_add(1));
        LoopCost {
            trips: trips.saturating_mul(self.trips),
            work: trips.saturating_mul(self.work),
            per_trip: (self.trips, self.work),
            ..self
        }
    }

    /// Whether the loop can do without a poll, where there is room for so much `work`.
    pub fn is_short(self, strategy: &Strategy, work: u64) -> bool {
        self.trips < strategy.unpolled_trips.into() && self.work <= work
    }
}

/// The cost of each loop. Every block of a loop counts in every trip, whichever way it branches. An inner loop
/// that is not short polls in each of its trips, and so counts as one.
pub(crate) fn of_loops<'s>(
    f: &Function<'_>,
    flow: &Flow<'_>,
    blocks: &Table<'_, Block, BlockCost>,
    strategy: &Strategy,
    arena: &'s Arena<'s>,
) -> Fallible<Table<'s, Loop, LoopCost>> {
    let mut costs = arena.table(flow.loops.ids().len(), LoopCost::EMPTY)?;
    for &block in flow.cfg.rpo() {
        flow.loops.innermost(block).inspect(|&this| costs[this].add(blocks[block]));
    }
    // Inner loops come first, so each entry has become that of one whole trip when its turn comes.
    for this in flow.loops.ids() {
        arena.step()?;
        costs[this] = costs[this].repeated(LoopView { f, flow, id: this });
        if let (Some(parent), inner) = (flow.loops.parent(this), costs[this]) {
            let polls = !inner.is_short(strategy, strategy.unpolled_work.into())
                && !f.blocks[flow.loops.header(this)].no_polls;
            let (trips, work) = if polls { inner.per_trip } else { (inner.trips, inner.work) };
            let outer = &mut costs[parent];
            outer.trips = outer.trips.max(trips);
            outer.work = outer.work.saturating_add(work);
            outer.calls_compiled_code |= inner.calls_compiled_code;
        }
    }
    Ok(costs)
}
