//! Gives a small counted loop a copy that runs many iterations at a time, with no poll, no exit test
//! and no bounds checks, unrolled if it is short. This is strip mining with loop predication.
//!
//! ```text
//! head:   how many iterations are sure to go round again, and to pass their checks?
//!         too few: to body
//! copy:   those, up to a limit                         then to body
//! body:   one iteration of the loop as it was          back edge to head
//! ```
//!
//! The loop is left only from its own body, so the values that it defines need no merging. Where the
//! copy would leave early it goes to the body instead, which does that iteration again; so nothing may
//! be stored before such an exit. The cycle through the head gets the poll, and the copy's limit is
//! under the strategy's bounds for a loop without one.

mod affine;
mod copy;

use affine::Affine;

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use super::expand::Span;
use super::ranges::relation;
use crate::analysis::{Flow, Interval, Loop, SharedFlow};
use crate::ir::{
    Block, Condition, DebugRecord, Edge, Function, Module, Node, Strategy, Type, Value,
};

/// The most instructions in a loop that is copied, and in all of its copy.
const MAX_SIZE: usize = 40;
const MAX_UNROLLED: usize = 56;
const MAX_FACTOR: usize = 4;
/// A loop that never goes round this often does not repay the tests in its head.
const MIN_TRIPS: u64 = 32;
/// The most checks that the head takes over.
const MAX_CHECKS: usize = 8;

/// A test that holds while `varying cond limit` does, and the same of `varying + lead`.
#[derive(Clone, Copy)]
struct Test {
    /// The branch, the guard or the bounds check.
    inst: Value,
    varying: Value,
    slope: i64,
    cond: Condition,
    limit: Value,
    lead: u8,
}

/// A loop that is fit to be copied.
struct Plan<'s> {
    this: Loop,
    blocks: &'s [Block],
    entry: Edge,
    back: Edge,
    exit: Test,
    /// The most iterations between two visits to the head.
    strip: u64,
    checks: heapless::Vec<Test, MAX_CHECKS>,
    affine: Affine<'s>,
    /// How many iterations one round of the copy does.
    factor: usize,
}

#[inline(never)]
pub(crate) fn stride_loops(
    f: &mut Function<'_>,
    module: &Module<'_>,
    flow: &SharedFlow<'_>,
    arena: &mut Arena<'_>,
) -> Fallible {
    if !f.may_have_cycles() {
        return Ok(());
    }
    let strategy = &module.strategy_of(f.id).copied().unwrap_or_default();
    if copy_loops(f, flow.get(f)?, strategy, arena)? { super::clean_up(f, arena) } else { Ok(()) }
}

/// Says whether any loop was fit.
fn copy_loops(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut copies: Table<Loop, Packed<Block>> =
        arena.table(flow.loops.ids().len(), Packed::NONE)?;
    let mut plans = arena.vec();
    for this in flow.loops.ids() {
        plans.extend(Plan::new(f, flow, this, strategy))?;
    }
    for plan in &plans {
        copies[plan.this] = copy::build(f, plan, arena)?.into();
    }

    // The copy has no debug records, so what those of the loop say ends there.
    for i in 0..if plans.is_empty() { 0 } else { f.debug_records.len() } {
        let record = f.debug_records[i];
        let block = f.follow_record(&record).and_then(|(inst, _)| f.block_of(inst));
        if let Some(copy) = block.and_then(|block| copies[flow.loops.innermost(block)?].get()) {
            let value = f.create(Node::Removed, Type::Void)?;
            f.debug_records.push(DebugRecord { value, before: f.first(copy).into(), ..record })?;
        }
    }
    Ok(!plans.is_empty())
}

impl<'s> Plan<'s> {
    #[inline(never)]
    fn new(f: &Function<'_>, flow: &'s Flow<'s>, this: Loop, strategy: &Strategy) -> Option<Self> {
        let (header, blocks) =
            (flow.loops.header(this), &flow.loops.order()[flow.loops.span(this)]);
        let &[entry, back] = flow.cfg.in_edges(header) else { return None };
        let is_plain = |&block: &Block| {
            let goes_forward = |edge| {
                edge == back
                    || !flow.cfg.is_back_edge(f, edge)
                    || !flow.loops.contains(this, f.edges[edge].to)
            };
            !f.blocks[block].cold
                && !f.blocks[block].no_polls
                && f.out_edges(block).all(goes_forward)
        };
        let insts = || blocks.iter().flat_map(|&block| f.insts(block));
        let size = insts().take(MAX_SIZE + 1).count();
        let can_copy = |inst| {
            f[inst].call_site().is_none() && !matches!(f[inst], Node::Poll | Node::Switch { .. })
        };
        if size > MAX_SIZE || !insts().all(can_copy) || !blocks.iter().all(is_plain) {
            return None;
        }
        let most_trips = flow.max_back_edges(f, this, &|value| Interval::of(f, value, 3));
        // Half of the bound on work leaves room for the head, and for the copy's own count.
        let strip = (u64::from(strategy.unpolled_work) / 2 / size as u64)
            .min(strategy.unpolled_trips.saturating_sub(2).into());
        if most_trips.unwrap_or(u64::MAX).min(strip) < MIN_TRIPS {
            return None;
        }

        let mut affine = Affine::new(flow, this);
        let exit = flow.spine(f, this).find_map(|block| exit_test(f, flow, &mut affine, block))?;
        let mut written = false;
        for &block in blocks {
            written |= f.insts(block).any(|inst| {
                f[inst].has_effect()
                    && !f[inst].is_terminator()
                    && !matches!(f[inst], Node::Guard { .. } | Node::Bounds { .. })
            });
            let leaves =
                f.out_edges(block).any(|edge| !flow.loops.contains(this, f.edges[edge].to));
            if written && leaves && f.terminator(block) != exit.inst {
                return None;
            }
        }
        let every_time = flow.spine(f, this).flat_map(|block| f.insts(block));
        let checks =
            every_time.filter_map(|inst| bounds_check(f, &mut affine, inst)).take(MAX_CHECKS);
        let checks: heapless::Vec<_, MAX_CHECKS> = checks.collect();
        // Each guard goes with its comparison, and the copy has a count of its own.
        let guards = checks.iter().filter(|check| Span::of(f, check.inst).is_none()).count();
        let left = size.saturating_sub(checks.len() + guards + 2).max(1);
        let factor = if blocks.len() == 1 {
            1 << (MAX_UNROLLED / left).clamp(1, MAX_FACTOR).ilog2()
        } else {
            1
        };
        (factor > 1 || !checks.is_empty()).then_some(Plan {
            this,
            blocks,
            entry,
            back,
            exit,
            strip,
            checks,
            affine,
            factor,
        })
    }
}

/// `test` as a comparison of an affine value with an invariant one, that holds if it is not zero or,
/// unless `holds`, if it is.
fn affine_test(
    f: &Function<'_>,
    affine: &mut Affine<'_>,
    inst: Value,
    holds: bool,
    accepts: fn(&Test) -> bool,
) -> Option<Test> {
    let (cond, a, b) = relation(f, f.operands(inst)[0], holds)?;
    let (varying, cond, limit) =
        if affine.is_invariant(f, b) { (a, cond, b) } else { (b, cond.swapped(), a) };
    affine.is_invariant(f, limit).then_some(())?;
    affine.admit(f, varying, |slope| {
        Some(Test { inst, varying, slope, cond, limit, lead: 0 }).filter(accepts)
    })
}

/// The branch of `block`, if it stays in the loop until an affine value reaches a limit.
fn exit_test(
    f: &Function<'_>,
    flow: &Flow<'_>,
    affine: &mut Affine<'_>,
    block: Block,
) -> Option<Test> {
    let branch = f.last(block).filter(|&last| matches!(f[last], Node::Branch { .. }))?;
    let stays =
        [0, 1].map(|i| flow.loops.contains(affine.this, f.edges[f.out_edges(block).at(i)].to));
    (stays[0] != stays[1]).then_some(())?;
    affine_test(f, affine, branch, stays[0], |test| match test.cond.unsigned() {
        Condition::Ult | Condition::Ule => test.slope > 0,
        Condition::Ugt | Condition::Uge => test.slope < 0,
        cond => cond == Condition::Ne && test.slope != 0,
    })
}

/// `inst`, if it is a check that holds throughout once it does in the first and the last iteration.
fn bounds_check(f: &Function<'_>, affine: &mut Affine<'_>, inst: Value) -> Option<Test> {
    if let Node::Guard { .. } = f[inst] {
        return affine_test(f, affine, inst, true, |test| {
            test.slope == 0 || test.cond.is_unsigned()
        });
    }
    let applies = |span: &Span| f[inst].has_effect() && affine.is_invariant(f, span.size);
    let Span { position: varying, width, size: limit } = Span::of(f, inst).filter(applies)?;
    let (cond, lead) = (Condition::Ult, width - 1);
    affine.admit(f, varying, |slope| Some(Test { inst, varying, slope, cond, limit, lead }))
}
