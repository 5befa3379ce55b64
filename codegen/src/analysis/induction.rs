//! What the passes ask of one loop: what is invariant in it, its counters (basic induction variables),
//! its exit tests, and how often it can go round.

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

/// A condition, and the two integers between which it holds.
pub(crate) type Relation = (Condition, Value, Value);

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

    /// `test` as a comparison of integers that holds if it is not zero or, unless `holds`, if it is.
    pub(crate) fn relation(&self, test: Value, holds: bool) -> Option<Relation> {
        let Node::Compare { cond, args: [a, b] } = self[test] else { return None };
        let cond = if holds { cond } else { cond.negated() };
        self.ty(a).is_int().then(|| (cond, self.resolve(a), self.resolve(b)))
    }
}

/// A loop, with the function and the flow that it is part of.
#[derive(Clone, Copy)]
pub(crate) struct LoopView<'v> {
    pub f: &'v Function<'v>,
    pub flow: &'v Flow<'v>,
    pub id: Loop,
}

impl<'v> LoopView<'v> {
    /// The loop that `head` is the header of, if every back edge to `head` comes from inside it.
    pub fn closed_at(f: &'v Function<'v>, flow: &'v Flow<'v>, head: Block) -> Option<Self> {
        let this = LoopView { f, flow, id: flow.loops.headed_by(head)? };
        let (_, back_edges) = flow.cfg.split_in_edges(head);
        back_edges.iter().all(|&edge| this.contains(f.edges[edge].from)).then_some(this)
    }

    pub fn header(self) -> Block {
        self.flow.loops.header(self.id)
    }

    pub fn contains(self, block: Block) -> bool {
        self.flow.loops.contains(self.id, block)
    }

    /// Whether `value` is the same in all iterations.
    pub fn is_invariant(self, value: Value) -> bool {
        self.f.block_of(value).is_none_or(|block| !self.contains(block))
    }

    /// The counter that `param` is, if it is one of this loop.
    pub fn counter(self, param: Value) -> Option<Counter> {
        let (f, cfg) = (self.f, &self.flow.cfg);
        let Node::Param { index } = f[param] else { return None };
        let (header, edges) = (self.header(), cfg.in_edges(self.header()));
        if f.block_of(param) != Some(header) || !f.ty(param).is_int() || edges.len() > MAX_EDGES {
            return None;
        }
        let (mut start, mut step) = (None, None);
        for &edge in edges {
            let arg = f.resolve(f.edge_args(edge)[index as usize]);
            let agrees = if cfg.is_back_edge(f, edge) {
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

    /// The blocks that every iteration passes on its way to a back edge, last first.
    pub fn spine(self) -> impl Iterator<Item = Block> {
        let (Flow { cfg, dominators, .. }, header) = (self.flow, self.header());
        let up = move |&block: &Block| dominators.parent(block).filter(|_| block != header);
        let above = move |block| core::iter::successors(block, up).take(EXIT_SEARCH);
        let (_, back_edges) = cfg.split_in_edges(header);
        let mut latches = back_edges.iter().map(|&edge| self.f.edges[edge].from);
        let first = latches.next();
        above(latches.fold(first, |common, latch| {
            above(common).find(|&block| dominators.dominates(block, latch))
        }))
    }

    /// As [`Function::relation`], turned so that the right side is invariant.
    pub fn against_invariant(self, test: Value, holds: bool) -> Option<Relation> {
        let (cond, a, b) = self.f.relation(test, holds)?;
        [(cond, a, b), (cond.swapped(), b, a)].into_iter().find(|it| self.is_invariant(it.2))
    }

    /// The edges that leave the loop, other than from or to a cold block.
    #[cfg(feature = "opt")]
    pub fn hot_exits(self) -> impl Iterator<Item = crate::ir::Edge> {
        let (f, loops) = (self.f, &self.flow.loops);
        let blocks = loops.order()[loops.span(self.id)].iter().filter(|&&it| !f.blocks[it].cold);
        let leaves = move |to| !self.contains(to) && !f.blocks[to].cold;
        blocks.flat_map(|&block| f.out_edges(block)).filter(move |&edge| leaves(f.edges[edge].to))
    }

    /// What must hold against an invariant to stay in the loop, if `block` ends with a branch out.
    pub fn exit_test(self, block: Block) -> Option<Relation> {
        let Node::Branch { cond } = self.f[self.f.terminator(block)] else { return None };
        let stays = [0, 1].map(|i| self.contains(self.f.successor(block, i)));
        self.against_invariant(self.f.resolve(cond), stays[0]).filter(|_| stays[0] != stays[1])
    }

    /// The most back edges that one entry into the loop can take. `range` gives the intervals of
    /// values from outside it.
    #[cfg(feature = "opt")]
    pub fn max_back_edges(self, range: &dyn Fn(Value) -> Interval) -> Option<u64> {
        self.spine().filter_map(|block| self.tests_passed(self.exit_test(block)?, range)).min()
    }

    /// The most back edges that one entry can take, where a check against a constant that every iteration makes
    /// counts as a way out too. `range` gives the intervals of values from outside the loop.
    pub fn max_back_edges_or_fault(self, range: &dyn Fn(Value) -> Interval) -> Option<u64> {
        let f = self.f;
        f.params(self.header()).iter().find_map(|&param| self.counter(param))?;
        let mut most = None;
        let mut limit_by = |test: Option<Relation>| {
            if let Some(passed) = test.and_then(|test| self.tests_passed(test, range)) {
                most = Some(passed.min(most.unwrap_or(passed)));
            }
        };
        for block in self.spine() {
            limit_by(self.exit_test(block));
            if !(f.contents.guards || f.contents.bounds)
                || self.flow.loops.innermost(block) != Some(self.id)
            {
                continue;
            }
            for inst in f.insts(block) {
                let test = match f[inst] {
                    Node::Guard { args, .. } => f.relation(f.resolve(f.list(args)[0]), true),
                    Node::Bounds { args, .. } => {
                        let args = f.list(args);
                        Some((Condition::Ult, f.resolve(args[0]), f.resolve(args[1])))
                    }
                    _ => continue,
                };
                limit_by(test.filter(|test| f.constant_of(test.2).is_some()));
            }
        }
        most
    }

    /// In how many iterations in a row `test` can hold.
    fn tests_passed(self, test: Relation, range: &dyn Fn(Value) -> Interval) -> Option<u64> {
        let (f, (cond, tested, limit)) = (self.f, test);
        let limit = range(limit);
        let (tested, cond, ty) = match f[tested] {
            Node::Unary { op: UnaryOp::Trunc, arg } => (f.resolve(arg), cond, Type::I32),
            Node::Unary { op: UnaryOp::Zext, arg } if limit.hi <= Type::I32.mask() => {
                (f.resolve(arg), cond.unsigned(), Type::I32)
            }
            _ => (tested, cond, f.ty(tested)),
        };
        let (param, ahead) = f.split_constant(tested);
        let Counter { start, step } = self.counter(param)?;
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
