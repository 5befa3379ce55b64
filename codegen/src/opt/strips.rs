//! Strip mining: makes a counted loop two, so that only the outer one needs a poll. Nothing is copied.
//!
//! ```text
//! before                              after
//!                                     strip(j: i64):
//!                                         sure = min(n - (j + 1), 999)        or 0 if j + 1 >= n
//!                                         jump head(j, sure + 1)
//! head(i: i64):                       head(i: i64, left: i64):
//!     ...                                 ...
//!     next = add i, 1                     next = add i, 1
//!                                         branch left - 1, head(next, left - 1), last
//!                                     last:
//!     branch next < n, head(next), out    branch next < n, strip(next), out
//! ```
//!
//! The count takes the place of the exit test, and the placing of polls sees that it makes the inner loop
//! short. The test is skipped only in the first `sure` iterations of a strip, in which the counter has gone
//! less than the whole distance to its limit. So it would have passed.
//!
//! Needs the checks expanded, so that an instruction is about one of the machine's. Guarantees the same effects in
//! the same order.

use stillpoint_mem::Fallible;

use super::duplicate::forwarder;
use super::invariant_tests::blocks_of;
use crate::analysis::work::{self, BlockCost, LoopCost};
use crate::analysis::{LoopView, Relation, Unit};
use crate::ir::BinaryOp::{Add, Shr, Sub};
use crate::ir::Condition::{Ne, Uge, Ugt, Ule, Ult};
use crate::ir::{Block, Edge, Function, List, Node, Strategy, Type, UnaryOp, Value};

/// A larger loop has more use for the register that the count takes.
const MAX_SIZE: usize = 200;
/// A shorter strip does not repay working out its length.
const MIN_STRIP: u64 = 32;
/// The instructions that a strip's count adds to an iteration.
const COUNTING: u64 = 3;

#[inline(never)]
pub(crate) fn cut_into_strips(Unit { f, module, flow, arena }: Unit) -> Fallible {
    let strategy = module.strategy_of(f.id).filter(|it| it.back_edge_polls);
    let Some(strategy) =
        strategy.filter(|_| module.gets_polls(f.id) && !f.polled && f.may_have_cycles())
    else {
        return Ok(());
    };
    let flow = flow.get(f)?;
    let mut fit = arena.vec();
    for id in flow.loops.ids() {
        arena.step()?;
        if let Some(this) = LoopView::closed_at(f, flow, flow.loops.header(id))
            && let Some(counted) = CountedLoop::of(this)
            && is_small(this)
            && this.hot_exits().count() == 1
        {
            fit.push((id, counted))?;
        }
    }
    if fit.is_empty() {
        return Ok(());
    }

    let mut blocks = arena.table(f.blocks.len(), BlockCost::default())?;
    for &block in flow.cfg.rpo().iter().filter(|&&block| flow.loops.depth(block) > 0) {
        blocks[block] = BlockCost::of(f, block, arena)?;
    }
    let costs = work::of_loops(f, flow, &blocks, strategy, arena)?;
    for &(id, counted) in fit.iter() {
        let length = strip_length(costs[id], strategy);
        if length >= MIN_STRIP && !costs[id].is_short(strategy, strategy.unpolled_work.into()) {
            counted.cut(f, length)?;
        }
    }
    Ok(())
}

/// How many iterations of a loop make one that is short. Half of the bound leaves room for what comes before.
fn strip_length(cost: LoopCost, strategy: &Strategy) -> u64 {
    let (trips, work) = cost.per_trip;
    let by_work = u64::from(strategy.unpolled_work) / 2 / work.saturating_add(COUNTING);
    let by_trips = u64::from(strategy.unpolled_trips).saturating_sub(1) / trips;
    if cost.calls_compiled_code { 0 } else { by_work.min(by_trips) }
}

/// Whether a poll would weigh on a loop: it has few instructions, and no hot call or poll.
fn is_small(LoopView { f, flow, id }: LoopView<'_>) -> bool {
    let mut size = 0;
    for &block in blocks_of(flow, id) {
        let data = &f.blocks[block];
        for inst in f.insts(block) {
            size += 1;
            let stops = f[inst].call_site().is_some() || matches!(f[inst], Node::Poll { .. });
            if size > MAX_SIZE || data.no_polls || stops && !data.cold {
                return false;
            }
        }
    }
    !f.blocks[flow.loops.header(id)].cold
}

/// A loop whose one back edge is taken while a counter, plus a constant, has not reached a limit.
#[derive(Clone, Copy)]
struct CountedLoop {
    entry: Edge,
    back: Edge,
    stays: Relation,
    /// Which of the header's parameters the counter is.
    counter: usize,
    ahead: i64,
    step: i64,
}

impl CountedLoop {
    fn of(this: LoopView<'_>) -> Option<Self> {
        let f = this.f;
        let &[entry, back] = this.flow.cfg.in_edges(this.header()) else { return None };
        let latch = f.edges[back].from;
        let stays = this.exit_test(latch)?;
        let (param, ahead) = f.split_constant(stays.1);
        let step = this.counter(param)?.step;
        let approaches = match stays.0.unsigned() {
            Ult | Ule => step > 0,
            Ugt | Uge => step < 0,
            cond => cond == Ne && step != 0,
        };
        let counter = f.params(this.header()).iter().position(|&it| it == param)?;
        (approaches && step.unsigned_abs() <= i32::MAX as u64).then_some(CountedLoop {
            entry,
            back,
            stays,
            counter,
            ahead,
            step,
        })
    }

    /// Cuts the loop into strips of at most `length` iterations, which is from 1 to 2^31.
    fn cut(self, f: &mut Function<'_>, length: u64) -> Fallible {
        let (latch, header) = (f.edges[self.back].from, f.edges[self.back].to);
        let strip = forwarder(f, header)?;
        let count = self.count(f, strip, length)?;
        let left = f.add_param(header, Type::I64)?;
        f.push_edge_arg(f.out_edges(strip).at(0), count)?;
        for edge in [self.entry, self.back] {
            f.redirect(edge, strip, f.edges[edge].args);
        }

        let (branch, last) = (f.terminator(latch), f.add_block_like(latch)?);
        let (state, place) = (f.copy_list(f.edges[self.back].args)?, f.place_of(branch));
        f.move_tail(branch, last);
        // A comparison of its own, so that the inner loop has none.
        let (test, ty) = (f[f.resolve(f.operands(branch)[0])], Type::I32);
        f.operands_mut(branch)[0] = f.insert(test, ty, branch)?;

        let [minus_one, zero] = [f.constant(Type::I64, u64::MAX)?, f.constant(Type::I64, 0)?];
        let less = Node::Binary { op: Add, args: [left, minus_one] };
        let less = f.append(latch, less, Type::I64, place)?;
        let cond = f.append(latch, Node::Compare { cond: Ne, args: [less, zero] }, ty, place)?;
        f.append(latch, Node::Branch { cond }, Type::Void, place)?;
        let again = f.add_edge(latch, header, state)?;
        f.add_edge(latch, last, List::EMPTY)?;
        f.push_edge_arg(again, less)
    }

    /// Has `strip` work out its iterations: those that are sure to go round, and one more.
    fn count(self, f: &mut Function<'_>, strip: Block, length: u64) -> Fallible<Value> {
        let ((cond, _, limit), counter) = (self.stays, f.params(strip)[self.counter]);
        let (ty, end) = (f.ty(counter), f.terminator(strip));
        // Rounding the step up saves a division, and only makes the strip shorter.
        let log = self.step.unsigned_abs().next_power_of_two().ilog2();
        let [ahead, log] = [f.constant(ty, self.ahead as u64)?, f.constant(ty, log.into())?];
        let [zero, most] = [f.constant(ty, 0)?, f.constant(ty, length - 1)?];
        let one = f.constant(Type::I64, 1)?;
        let mut add = |node, ty| f.insert(node, ty, end);

        let first = add(Node::Binary { op: Add, args: [counter, ahead] }, ty)?;
        let args = if self.step > 0 { [limit, first] } else { [first, limit] };
        let mut sure = add(Node::Binary { op: Sub, args }, ty)?;
        if self.step.unsigned_abs() > 1 {
            sure = add(Node::Binary { op: Shr, args: [sure, log] }, ty)?;
        }
        if cond != Ne {
            let passes = add(Node::Compare { cond, args: [first, limit] }, Type::I32)?;
            sure = add(Node::Select { args: [passes, sure, zero] }, ty)?;
        }
        let is_less = add(Node::Compare { cond: Ult, args: [sure, most] }, Type::I32)?;
        sure = add(Node::Select { args: [is_less, sure, most] }, ty)?;
        if ty == Type::I32 {
            sure = add(Node::Unary { op: UnaryOp::Zext, arg: sure }, Type::I64)?;
        }
        add(Node::Binary { op: Add, args: [sure, one] }, Type::I64)
    }
}
