//! Safepoint placement: inserts the polls that a function's strategy asks for, and marks its calls as
//! statepoints.
//!
//! ```text
//! before                               after
//!     jump head(n)                         poll
//! head(i: i64):                            jump head(n)
//!     next = add i, -1                 head(i: i64):
//!     branch next, head(next), out         poll
//!                                          next = add i, -1
//!                                          branch next, head(next), out
//! ```
//!
//! Needs only valid IR, and does nothing the second time. Guarantees that the work between two polls is
//! bounded, if the strategy asks for them all: the entry has one, and [`super::schedule`] says where
//! the others go.

use stillpoint_mem::Fallible;

use super::schedule::{PollSite, poll_sites};
use crate::analysis::Unit;
use crate::ir::{
    Block, CallData, CallKind, Declaration, Edge, Function, List, Module, Node, Type, Value,
};

#[inline(never)]
pub(crate) fn place_polls(Unit { f, module, flow, arena }: Unit) -> Fallible {
    let Some(strategy) = module.strategy_of(f.id).filter(|_| !f.polled) else { return Ok(()) };
    f.polled = true;
    if strategy.call_safepoints {
        mark_statepoints(f);
    }
    if !module.gets_polls(f.id) {
        return Ok(());
    }
    let may_unwind = strategy.return_polls && f.calls.values().iter().any(is_compiled);
    if may_unwind || strategy.back_edge_polls && f.may_have_cycles() {
        for &site in poll_sites(f, module, flow.get(f)?, strategy, arena)? {
            let before = match site {
                PollSite::Head(block) => start_of(f, block),
                PollSite::Edge(edge) => end_of(f, edge)?,
                PollSite::Return(block) => f.tail_call(block).unwrap_or(f.terminator(block)),
            };
            insert_poll(f, module, before)?;
        }
    }
    let start = start_of(f, Function::ENTRY);
    if strategy.entry_polls && !matches!(f[start], Node::Poll { frames: 1.., .. }) {
        insert_poll(f, module, start)?;
    }
    Ok(())
}

/// Makes every call but a leaf's a statepoint.
pub(super) fn mark_statepoints(f: &mut Function<'_>) {
    for call in f.calls.values_mut() {
        call.statepoint |= call.kind != CallKind::Leaf;
    }
}

fn is_compiled(call: &CallData) -> bool {
    call.kind == CallKind::Compiled
}

fn start_of(f: &Function<'_>, block: Block) -> Value {
    f.first(block).expect("a reachable block has a terminator")
}

/// An instruction that runs just if `edge` is taken, and is the last to.
fn end_of(f: &mut Function<'_>, edge: Edge) -> Fallible<Value> {
    let from = f.edges[edge].from;
    let block = if f.out_edges(from).len() == 1 { from } else { f.split_edge(edge)? };
    Ok(f.terminator(block))
}

fn insert_poll(f: &mut Function<'_>, module: &Module<'_>, before: Value) -> Fallible {
    let node = match module.poll_of(f.id) {
        None => Node::POLL,
        Some(poll) => {
            let Declaration { signature, kind, .. } = *module.declaration(poll);
            let call = CallData::new(Some(poll), signature, kind);
            let site = f.calls.push(CallData { statepoint: kind != CallKind::Leaf, ..call })?;
            Node::Call { site, args: List::EMPTY }
        }
    };
    f.insert(node, Type::Void, before).map(drop)
}
