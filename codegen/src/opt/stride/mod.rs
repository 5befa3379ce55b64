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
//!
//! Cold paths are copied with the rest, their calls of leaves included. They count for the work between two
//! polls, and against a limit on size of their own.
//!
//! Needs a loop with one way in and one back edge, whose invariants have been hoisted. Guarantees the
//! same stores and the same fault, and that an access whose check or mask the copy drops is masked by
//! [a cursor](copy) there.

mod affine;
mod copy;

use affine::{Affine, Bound, MAX_TRACKS, Tracks};

use stillpoint_mem::{Arena, Fallible, Packed, Table};

use super::expand::Bounded;

use crate::analysis::{Flow, Interval, Loop, LoopView, Unit, work};
use crate::ir::{
    Block, CallKind, Condition, DebugRecord, Edge, Function, Node, Strategy, Type, Value,
};

/// The most instructions in a loop that is copied, and how many more for each check that this removes.
const MAX_SIZE: usize = 40;
const SIZE_PER_CHECK: usize = 16;
/// The most instructions on its cold paths, for each of those checks after the first.
const COLD_SIZE_PER_CHECK: usize = 48;
/// The most in all of an unrolled copy.
const MAX_UNROLLED: usize = 56;
const MAX_FACTOR: usize = 4;
/// A loop that never goes round this often does not repay the tests in its head.
const MIN_TRIPS: u64 = 32;
/// The same for one that only its checks stop so soon, and that will mostly end well before.
const MIN_CHECKED_TRIPS: u64 = 128;
/// The most checks that allow a loop to be larger.
const MAX_CHECKS: usize = MAX_TRACKS;

/// A branch that stays in the loop while `varying cond limit` holds.
#[derive(Clone, Copy)]
struct ExitTest {
    inst: Value,
    varying: Value,
    slope: i64,
    cond: Condition,
    limit: Value,
}

/// A loop that is fit to be copied.
struct StripPlan<'s> {
    blocks: &'s [Block],
    entry: Edge,
    back: Edge,
    exit: ExitTest,
    /// The most iterations between two visits to the head.
    strip: u64,
    tracks: Tracks<'s>,
    /// How many iterations one round of the copy does.
    factor: usize,
    /// Whether it may well end before its count does.
    is_search: bool,
}

#[inline(never)]
pub(crate) fn stride_loops(Unit { f, module, flow, arena }: Unit) -> Fallible {
    if !f.may_have_cycles() {
        return Ok(());
    }
    let strategy = &module.strategy_of(f.id).copied().unwrap_or_default();
    let is_called = module.declaration(f.id).internal;
    if copy_loops(f, flow.get(f)?, strategy, is_called, arena)? {
        super::clean_up(f, arena)
    } else {
        Ok(())
    }
}

/// Says whether any loop was fit.
fn copy_loops(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    strategy: &Strategy,
    is_called: bool,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut copies: Table<Loop, Packed<Block>> =
        arena.table(flow.loops.ids().len(), Packed::NONE)?;
    let mut plans = arena.vec();
    for this in flow.loops.ids() {
        let plan = StripPlan::new(f, flow, this, strategy, arena).transpose()?;
        // A search that is made often is mostly over before it has repaid the head.
        let is_busy = flow.loops.parent(this).is_some() || is_called;
        plans.extend(plan.filter(|it| !(is_busy && it.is_search)).map(|plan| (this, plan)))?;
    }
    for (this, plan) in &plans {
        copies[*this] = copy::build(f, plan, arena)?.into();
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

impl<'s> StripPlan<'s> {
    #[inline(never)]
    fn new(
        f: &Function<'_>,
        flow: &'s Flow<'s>,
        id: Loop,
        strategy: &Strategy,
        arena: &'s Arena<'_>,
    ) -> Option<Fallible<Self>> {
        let (this, blocks) = (LoopView { f, flow, id }, &flow.loops.order()[flow.loops.span(id)]);
        let &[entry, back] = flow.cfg.in_edges(this.header()) else { return None };
        let size_for = |checks: usize| MAX_SIZE + SIZE_PER_CHECK * checks.saturating_sub(1);
        let cold_size_for = |checks: usize| COLD_SIZE_PER_CHECK * checks.saturating_sub(1);
        let most = size_for(MAX_CHECKS) + cold_size_for(MAX_CHECKS);
        let Measures { size, cold_size, work } = Measures::of(this, blocks, back, most)?;
        let range = &|value| Interval::of(f, value, 3);
        let most_trips = this.max_back_edges(range);
        let checked_trips = this.max_back_edges_or_fault(range);
        // Half of the bound on work leaves room for the head, and for the copy's own count.
        let strip = (u64::from(strategy.unpolled_work) / 2 / work)
            .min(strategy.unpolled_trips.saturating_sub(2).into())
            .min(affine::MAX_STRIP);
        if most_trips.unwrap_or(u64::MAX).min(strip) < MIN_TRIPS
            || checked_trips != most_trips && checked_trips.is_some_and(|it| it < MIN_CHECKED_TRIPS)
        {
            return None;
        }

        let mut affine = Affine::new(this, back);
        let exit = this.spine().find_map(|block| affine.exit_test(block))?;
        for block in this.spine() {
            f.insts(block).filter(|&inst| inst != exit.inst).for_each(|inst| affine.check(inst));
        }
        // What only some iterations check may be out of bounds in the others, and must not keep those from the copy.
        affine.may_grow = false;
        for &block in blocks {
            f.insts(block)
                .filter(|&it| Bounded::of(f, it).is_some())
                .for_each(|it| affine.check(it));
        }
        let tracks = affine.found();
        let checks =
            tracks.members.iter().filter(|it| it.inst != it.value).take(MAX_CHECKS).count();
        if size - cold_size > size_for(checks) || cold_size > cold_size_for(checks) {
            return None;
        }
        let is_taken_over = |inst| inst == exit.inst || tracks.has(inst);
        let mut written = false;
        for &block in blocks {
            written |= f.insts(block).any(|inst| {
                f[inst].has_effect()
                    && !f[inst].is_terminator()
                    && !matches!(f[inst], Node::Guard { .. } | Node::Bounds { .. })
            });
            let leaves = f.out_edges(block).any(|edge| !this.contains(f.edges[edge].to));
            if written && leaves && !is_taken_over(f.terminator(block)) {
                return None;
            }
        }
        // Each guard goes with its comparison, and the copy has a count of its own.
        let guards = tracks.members.iter().filter(|it| f.ty(it.inst) == Type::Void).count();
        let left = size.saturating_sub(tracks.members.len() + guards + 2).max(1);
        let is_search =
            this.hot_exits().any(|edge| !is_taken_over(f.terminator(f.edges[edge].from)));
        let most = if is_search { 1 } else { MAX_FACTOR };
        let factor = 1 << (MAX_UNROLLED / left).clamp(1, most).ilog2();
        // A cursor is hardly cheaper than the one mask that it would stand for.
        let drops_work = tracks.members.len() > tracks.tracks.len()
            || tracks.members.iter().any(|it| f[it.inst].has_effect());
        let plan =
            |tracks| StripPlan { blocks, entry, back, exit, strip, tracks, factor, is_search };
        (factor > 1 || drops_work).then(|| tracks.copy_to(arena).map(plan))
    }
}

/// A loop's instructions, those of them that are on cold paths, and the work of all.
#[derive(Default)]
struct Measures {
    size: usize,
    cold_size: usize,
    work: u64,
}

impl Measures {
    /// There are none if the loop has over `most` instructions, an inner cycle, or anything that cannot be copied.
    fn of(this: LoopView<'_>, blocks: &[Block], back: Edge, most: usize) -> Option<Measures> {
        let (f, mut sum) = (this.f, Measures::default());
        for &block in blocks {
            let closes_cycle = |edge| {
                edge != back
                    && this.flow.cfg.is_back_edge(f, edge)
                    && this.contains(f.edges[edge].to)
            };
            let up = |&it: &Block| this.flow.dominators.parent(it).filter(|_| it != this.header());
            let is_cold = core::iter::successors(Some(block), up).any(|it| f.blocks[it].cold);
            for inst in f.insts(block) {
                match f[inst] {
                    _ if sum.size == most => return None,
                    Node::Call { site, .. } if is_cold && f.calls[site].kind == CallKind::Leaf => {}
                    Node::Poll { .. } | Node::Switch { .. } => return None,
                    node if node.call_site().is_some() => return None,
                    _ => {}
                }
                sum.size += 1;
                sum.cold_size += usize::from(is_cold);
                sum.work += work::of_instruction(f, inst);
            }
            if f.blocks[block].no_polls || f.out_edges(block).any(closes_cycle) {
                return None;
            }
        }
        // A loop that cannot go round without a cold path is not worth a copy.
        (!this.spine().any(|block| f.blocks[block].cold)).then_some(sum)
    }
}

impl Affine<'_> {
    /// The branch of `block`, if it stays in the loop until an affine value reaches a limit.
    fn exit_test(&mut self, block: Block) -> Option<ExitTest> {
        let (cond, varying, limit) = self.this.exit_test(block)?;
        let slope = self.slope(varying, &|slope| match cond.unsigned() {
            Condition::Ult | Condition::Ule => slope > 0,
            Condition::Ugt | Condition::Uge => slope < 0,
            cond => cond == Condition::Ne && slope != 0,
        })?;
        Some(ExitTest { inst: self.this.f.terminator(block), varying, slope, cond, limit })
    }

    /// Takes `inst` over, if it is a check of an affine value against an invariant. A mask and a side exit are
    /// such checks too.
    fn check(&mut self, inst: Value) {
        let (this, f) = (self.this, self.this.f);
        let (passes, lead) = match (f[inst], Bounded::of(f, inst)) {
            (_, Some(Bounded { position, width, size })) if this.is_invariant(size) => {
                (Some((Condition::Ult, position, size)), width - 1)
            }
            (Node::Guard { args, .. }, _) => (this.against_invariant(f.list(args)[0], true), 0),
            (Node::Branch { .. }, _) if f.speculates() => {
                (f.block_of(inst).and_then(|block| this.exit_test(block)), 0)
            }
            _ => return,
        };
        if let Some((cond, value, limit)) = passes {
            self.take_over(inst, (value, lead), Bound::Test(cond, limit));
        }
    }
}
