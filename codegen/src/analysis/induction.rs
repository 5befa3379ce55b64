//! Loop counters, and how often a loop can go round.

use super::{Flow, Interval, Loop};
use crate::ir::{BinaryOp, Block, Condition, Function, Node, Type, UnaryOp, Value};

/// How many blocks above a loop's latch are searched for a test that ends the loop.
const EXIT_SEARCH: usize = 32;
/// A header with more edges than this has no counters, which keeps each question about one cheap.
const MAX_EDGES: usize = 16;

/// A parameter of a loop's header that changes by the same constant on every back edge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub start: Value,
    pub step: i64,
}

impl Function<'_> {
    /// `value` as another value plus a constant.
    pub(crate) fn split_constant(&self, value: Value) -> (Value, i64) {
        if let Node::Binary { op, args: [a, b] } = self[value]
            && let Some(constant) = self.signed_constant_of(self.resolve(b))
        {
            match op {
                BinaryOp::Add => return (self.resolve(a), constant),
                BinaryOp::Sub => return (self.resolve(a), constant.wrapping_neg()),
                _ => {}
            }
        }
        (value, 0)
    }
}

impl Flow<'_> {
    /// The counter that `param` is, if it is one of `this`.
    pub fn counter(&self, f: &Function<'_>, this: Loop, param: Value) -> Option<Counter> {
        let Node::Param { index } = f[param] else { return None };
        let header = self.loops.header(this);
        let edges = self.cfg.in_edges(header);
        if f.block_of(param) != Some(header) || !f.ty(param).is_int() || edges.len() > MAX_EDGES {
            return None;
        }
        let (mut start, mut step) = (None, None);
        for &edge in edges {
            let arg = f.resolve(f.edge_args(edge)[index as usize]);
            let agrees = if self.cfg.is_back_edge(f, edge) {
                let (base, amount) = f.split_constant(arg);
                base == param && *step.get_or_insert(amount) == amount
            } else {
                *start.get_or_insert(arg) == arg
            };
            if !agrees {
                return None;
            }
        }
        Some(Counter { start: start?, step: step? })
    }

    /// Whether `value` is the same in all iterations of `this`.
    pub fn is_invariant(&self, f: &Function<'_>, this: Loop, value: Value) -> bool {
        f.block_of(value).is_none_or(|block| !self.loops.contains(this, block))
    }

    /// The blocks that every iteration of `this` passes on its way to a back edge, last first.
    pub fn spine(&self, f: &Function<'_>, this: Loop) -> impl Iterator<Item = Block> + use<'_> {
        let header = self.loops.header(this);
        let back_edges = self.cfg.in_edges(header).iter().filter(|&&e| self.cfg.is_back_edge(f, e));
        let up = move |&block: &Block| self.dominators.parent(block).filter(|_| block != header);
        let last = back_edges.map(|&edge| Some(f.edges[edge].from)).reduce(|common, latch| {
            let mut above = core::iter::successors(common, up).take(EXIT_SEARCH);
            above.find(|&block| latch.is_some_and(|latch| self.dominators.dominates(block, latch)))
        });
        core::iter::successors(last.flatten(), up).take(EXIT_SEARCH)
    }

    /// The most back edges that one entry into `this` can take. `range` gives the intervals of values
    /// from outside the loop.
    pub fn max_back_edges(
        &self,
        f: &Function<'_>,
        this: Loop,
        range: &dyn Fn(Value) -> Interval,
    ) -> Option<u64> {
        let bound_from = |block: Block| {
            let Node::Branch { cond } = f[f.terminator(block)] else { return None };
            let Node::Compare { cond, args } = f[f.resolve(cond)] else { return None };
            let [a, b] = args.map(|arg| f.resolve(arg));
            let stays = |i| self.loops.contains(this, f.edges[f.out_edges(block).at(i)].to);
            let cond = match (stays(0), stays(1)) {
                (true, false) => cond,
                (false, true) => cond.negated(),
                _ => return None,
            };
            [(a, cond, b), (b, cond.swapped(), a)].into_iter().find_map(|(tested, cond, limit)| {
                (f.ty(limit).is_int() && self.is_invariant(f, this, limit)).then_some(())?;
                self.tests_passed(f, this, tested, cond, range(limit), range)
            })
        };
        self.spine(f, this).filter_map(bound_from).min()
    }

    /// In how many iterations in a row `tested cond limit` can hold.
    fn tests_passed(
        &self,
        f: &Function<'_>,
        this: Loop,
        tested: Value,
        cond: Condition,
        limit: Interval,
        range: &dyn Fn(Value) -> Interval,
    ) -> Option<u64> {
        let (tested, cond, ty) = match f[tested] {
            Node::Unary { op: UnaryOp::Trunc, arg } => (f.resolve(arg), cond, Type::I32),
            Node::Unary { op: UnaryOp::Zext, arg } if limit.hi <= Type::I32.mask() => {
                (f.resolve(arg), cond.unsigned(), Type::I32)
            }
            _ => (tested, cond, f.ty(tested)),
        };
        let (param, ahead) = f.split_constant(tested);
        let Counter { start, step } = self.counter(f, this, param)?;
        let first = range(start).plus(ahead.into(), ty);
        count_steps(first, ty.signed(step as u64), cond, limit, ty)
    }
}

/// For how many of `first`, `first + step` and so on, in a row, `cond` can hold against `limit`.
pub(super) fn count_steps(
    mut first: Interval,
    step: i64,
    mut cond: Condition,
    mut limit: Interval,
    ty: Type,
) -> Option<u64> {
    if cond != cond.unsigned() {
        (first, limit, cond) = (first.biased(ty), limit.biased(ty), cond.unsigned());
    }
    if step < 0 {
        (first, limit, cond) = (first.complemented(ty), limit.complemented(ty), cond.swapped());
    }
    let step = Some(step.unsigned_abs()).filter(|&step| step != 0)?;
    let last = match cond {
        Condition::Ne => {
            let distance = limit.binary(BinaryOp::Sub, first, ty);
            let is_hit = step == 1 || distance.constant().is_some_and(|d| d % step == 0);
            return is_hit.then_some(distance.hi / step);
        }
        Condition::Ult => limit.hi.saturating_sub(1),
        Condition::Ule => limit.hi,
        _ => return None,
    };
    // A counter that can wrap past the limit starts again.
    last.checked_add(step).filter(|&after| after <= ty.mask())?;
    Some(last.checked_sub(first.lo).map_or(0, |distance| distance / step + 1))
}
