//! Places the polls that a function's strategy asks for, and marks its calls as statepoints.
//!
//! Afterwards the time between two polls is bounded: the entry has one, and so has every cycle but a
//! loop that is known to be short or that polls in a callee. A back edge's poll stands at its target,
//! so that all the back edges of a loop share one and the exit test stays next to its branch.

use crate::Error;
use crate::analysis::{Flow, Interval, Loop, SharedFlow};
use crate::inline::{InlineError, inline_call};
use crate::ir::{Block, CallData, CallKind, Func, Function, List, Module, Node, Strategy, Type};
use crate::mem::{Arena, Fallible, Table};

/// How many operations behind a loop's start and limit are read for their intervals.
const INTERVAL_DEPTH: u32 = 3;

/// When [`Module::place_polls`] inlines a strategy's own poll. The compiled code is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollInlining {
    /// At once.
    Now,
    /// When the module is compiled. Until then each poll is a call.
    Later,
}

impl Module<'_> {
    /// Places the polls of `function` now, and makes its calls statepoints, instead of leaving that
    /// to the compiler. Doing so again changes nothing.
    pub fn place_polls(&mut self, function: Func, inlining: PollInlining) -> Result<(), Error> {
        let arena = Arena::new(self.memory());
        crate::compile::verify(self, function, &arena)?;
        if let Some(poll) = self.strategy_of(function).and_then(|strategy| strategy.poll) {
            crate::compile::verify(self, poll, &arena)?;
        }
        let placed = self.edit(function, |f, module| {
            place_polls(f, module, &SharedFlow::new(f, &arena), &arena)?;
            if inlining == PollInlining::Now { inline_polls(f, module) } else { Ok(()) }
        });
        Ok(placed.unwrap_or(Ok(()))?)
    }
}

/// Whether `function` is one that polls are placed in, as far as its strategy wants any.
pub(crate) fn gets_polls(module: &Module<'_>, function: Func) -> bool {
    let declaration = module.declaration(function);
    declaration.strategy.is_some()
        && declaration.kind == CallKind::Compiled
        && !declaration.no_polls
        && !module.is_poll(function)
}

#[inline(never)]
pub(crate) fn place_polls(
    f: &mut Function<'_>,
    module: &Module<'_>,
    flow: &SharedFlow<'_>,
    arena: &Arena<'_>,
) -> Fallible {
    let Some(strategy) = module.strategy_of(f.id).filter(|_| !f.polled) else { return Ok(()) };
    f.polled = true;
    if strategy.call_safepoints {
        f.calls
            .values_mut()
            .iter_mut()
            .for_each(|call| call.statepoint |= call.kind != CallKind::Leaf);
    }
    if !gets_polls(module, f.id) {
        return Ok(());
    }
    if strategy.back_edge_polls && f.may_have_cycles() {
        for &header in unpolled_cycles(f, module, flow.get(f)?, strategy, arena)?.iter() {
            insert_poll(f, module, strategy, header)?;
        }
    }
    if strategy.entry_polls {
        insert_poll(f, module, strategy, Function::ENTRY)?;
    }
    Ok(())
}

fn insert_poll(
    f: &mut Function<'_>,
    module: &Module<'_>,
    strategy: &Strategy,
    block: Block,
) -> Fallible {
    let node = match strategy.poll {
        None => Node::Poll,
        Some(poll) => {
            let declaration = module.declaration(poll);
            let site = f.calls.push(CallData {
                callee: Some(poll),
                signature: declaration.signature,
                kind: declaration.kind,
                statepoint: declaration.kind != CallKind::Leaf,
                results: 0,
                arguments: 0,
                frames: (0, 0),
            })?;
            Node::Call { site, args: List::EMPTY }
        }
    };
    let first = f.first(block).expect("a reachable block has a terminator");
    f.insert(node, Type::Void, first).map(drop)
}

/// The targets of the back edges that need a poll.
fn unpolled_cycles<'s>(
    f: &Function<'_>,
    module: &Module<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    arena: &'s Arena<'s>,
) -> Fallible<&'s [Block]> {
    let is_short = short_loops(f, flow, strategy, arena)?;
    let polled_since = polled_since(f, module, flow, arena)?;
    let mut targets = arena.vec();
    for &block in flow.cfg.rpo() {
        let needs_poll = |&edge: &_| {
            let from = f.edges[edge].from;
            let closes =
                flow.loops.headed_by(block).filter(|&this| flow.loops.contains(this, from));
            let is_covered =
                |this| is_short[this] || polled_since[from] > flow.cfg.rpo_index(block);
            flow.cfg.is_back_edge(f, edge)
                && !(f.blocks[from].no_polls && f.blocks[block].no_polls)
                && !closes.is_some_and(is_covered)
        };
        if flow.cfg.in_edges(block).iter().any(needs_poll) {
            targets.push(block)?;
        }
    }
    Ok(targets.into_slice())
}

/// For each loop, whether the product of its trip count and those of the loops in it is under the
/// strategy's bound.
fn short_loops<'s>(
    f: &Function<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    arena: &'s Arena<'s>,
) -> Fallible<Table<'s, Loop, bool>> {
    let count = flow.loops.ids().len();
    let (mut inner_trips, mut is_short) = (arena.table(count, 1u64)?, arena.table(count, false)?);
    for this in flow.loops.ids() {
        let back_edges =
            flow.max_back_edges(f, this, &|value| Interval::of(f, value, INTERVAL_DEPTH));
        let trips = back_edges.map_or(u64::MAX, |count| count.saturating_add(1));
        let product = trips.saturating_mul(inner_trips[this]);
        is_short[this] = product < strategy.unpolled_trips.into();
        if let Some(parent) = flow.loops.parent(this) {
            inner_trips[parent] = product.max(inner_trips[parent]);
        }
    }
    Ok(is_short)
}

/// For each block, a number such that every forward path to the block's end has polled in some block
/// whose position in reverse postorder, plus one, is at least that.
fn polled_since<'s>(
    f: &Function<'_>,
    module: &Module<'_>,
    flow: &Flow<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<Table<'s, Block, u32>> {
    let has_entry_poll = |callee| {
        gets_polls(module, callee) && module.strategy_of(callee).is_some_and(|s| s.entry_polls)
    };
    let polls = |inst| match f[inst].call_site() {
        Some(site) => f.calls[site].callee.is_some_and(has_entry_poll),
        None => matches!(f[inst], Node::Poll),
    };
    let mut since = arena.table(f.blocks.len(), 0)?;
    for &block in flow.cfg.rpo().iter().filter(|&&block| flow.loops.depth(block) > 0) {
        let forward = flow.cfg.in_edges(block).iter().filter(|&&e| !flow.cfg.is_back_edge(f, e));
        since[block] = match f.insts(block).any(polls) {
            true => flow.cfg.rpo_index(block) + 1,
            false => forward.map(|&edge| since[f.edges[edge].from]).min().unwrap_or(0),
        };
    }
    Ok(since)
}

/// Inlines each call of the strategy's own poll. One that the inliner declines stays a statepoint.
#[inline(never)]
pub(crate) fn inline_polls(f: &mut Function<'_>, module: &Module<'_>) -> Fallible {
    let Some(poll) = module.strategy_of(f.id).and_then(|strategy| strategy.poll) else {
        return Ok(());
    };
    let mut arena = Arena::new(f.memory());
    for inst in f.values().rev() {
        if f[inst].call_site().is_some_and(|site| f.calls[site].callee == Some(poll)) {
            if inline_call(f, module, inst, &arena) == Err(InlineError::OUT_OF_MEMORY) {
                return Err(crate::OutOfMemory);
            }
            arena.reset();
        }
    }
    Ok(())
}
