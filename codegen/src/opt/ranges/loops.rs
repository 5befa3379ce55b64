//! What holds for a loop's parameters in every iteration, read off the loop before it is walked.

use stillpoint_mem::Fallible;

use super::{Ranges, relation, test_on};
use crate::analysis::{Counter, Interval, Loop};
use crate::ir::{Block, Condition, Edge, Function, Node, Value};

/// How many blocks above a back edge are searched for tests of its arguments.
const TEST_SEARCH: usize = 6;
/// How many operations behind an argument are read for its interval.
const INTERVAL_DEPTH: u32 = 2;
/// With more back edges than this, nothing is assumed.
const MAX_BACK_EDGES: usize = 8;

impl Ranges<'_> {
    /// So far the parameters of `block` have the intervals that its forward edges bring.
    pub(super) fn enter_cycle(&mut self, f: &Function<'_>, block: Block) -> Fallible {
        let (flow, edges) = (self.flow, self.flow.cfg.in_edges(block));
        let back_edges = &edges[edges.partition_point(|&edge| !flow.cfg.is_back_edge(f, edge))..];
        let is_natural =
            |&this: &Loop| back_edges.iter().all(|&e| flow.loops.contains(this, f.edges[e].from));
        let this = flow
            .loops
            .headed_by(block)
            .filter(|_| back_edges.len() <= MAX_BACK_EDGES)
            .filter(is_natural);
        let Some(this) = this.filter(|_| self.trust_tests) else {
            for &param in f.params(block) {
                self.entry(param)?.interval = Interval::full(f.ty(param));
            }
            return Ok(());
        };

        // What the one way in tests holds throughout, if it is about values from outside.
        if let [entry] = edges[..edges.len() - back_edges.len()]
            && let Some((test, holds)) = test_on(f, entry)
        {
            self.assume(f, test, holds)?;
        }
        let trips = flow.max_back_edges(f, this, &|value| self.refreshed(f, value, INTERVAL_DEPTH));
        let mut leader = None;
        for (index, &param) in f.params(block).iter().enumerate() {
            let ty = f.ty(param);
            let first = self.of(f, param);
            let later = back_edges.iter().map(|&edge| self.on_back_edge(f, this, edge, index));
            let mut interval = later.fold(first, Interval::union);
            let mut below = None;
            if let Some(counter) = flow.counter(f, this, param) {
                if let Some(travel) =
                    trips.and_then(|trips| i128::from(counter.step).checked_mul(trips.into()))
                {
                    let (lo, hi) = (
                        i128::from(first.lo) + travel.min(0),
                        i128::from(first.hi).saturating_add(travel.max(0)),
                    );
                    interval = interval.intersect(Interval::wrapped(lo, hi, ty));
                }
                if let ([edge], 1..) = (back_edges, counter.step)
                    && let Some(limit) = self.counter_limit(f, this, *edge, index, counter)
                {
                    below = Some(limit);
                    let hi = self.of(f, limit).hi.saturating_sub(1);
                    interval = interval.intersect(Interval::up_to(hi));
                    if hi.checked_add(counter.step as u64).is_some_and(|after| after <= ty.mask()) {
                        interval = interval.intersect(Interval { lo: first.lo, hi });
                        leader = Some((param, counter));
                    }
                }
            }
            // For good, and before anything that is undone: once an edge is cut, the parameter may
            // be used where the loop did not use to dominate.
            self.entry(param)?.interval = interval;
            below.map_or(Ok(()), |limit| self.add_bound(param, limit, 1, -1))?;
        }
        leader.map_or(Ok(()), |(param, counter)| self.tie_counters(f, this, param, counter))
    }

    /// The comparisons that hold on `edge`, each with a limit from outside the loop on its right.
    fn tests_before(
        &self,
        f: &Function<'_>,
        this: Loop,
        edge: Edge,
    ) -> impl Iterator<Item = (Condition, Value, Value)> {
        let (flow, header) = (self.flow, self.flow.loops.header(this));
        let above = core::iter::successors(Some(f.edges[edge].from), |&block| {
            flow.dominators.parent(block)
        });
        let only_edges = above
            .take(TEST_SEARCH)
            .take_while(move |&block| block != header)
            .filter_map(|block| match *flow.cfg.in_edges(block) {
                [only] => Some(only),
                _ => None,
            });
        let tests = [edge].into_iter().chain(only_edges).filter_map(|edge| test_on(f, edge));
        tests.filter_map(|(test, holds)| relation(f, test, holds)).filter_map(
            move |(cond, a, b)| {
                let sides = [(cond, a, b), (cond.swapped(), b, a)];
                sides.into_iter().find(|&(_, _, limit)| flow.is_invariant(f, this, limit))
            },
        )
    }

    /// The interval of the argument at `index` of a back edge.
    fn on_back_edge(&self, f: &Function<'_>, this: Loop, edge: Edge, index: usize) -> Interval {
        let arg = f.resolve(f.edge_args(edge)[index]);
        match f[arg] {
            _ if self.flow.is_invariant(f, this, arg) => self.of(f, arg),
            Node::Param { .. } if arg == f.params(f.edges[edge].to)[index] => self.of(f, arg),
            _ => self
                .tests_before(f, this, edge)
                .filter(|test| test.1 == arg)
                .fold(Interval::of(f, arg, INTERVAL_DEPTH), |interval, (cond, _, limit)| {
                    interval.assuming(cond, self.of(f, limit), f.ty(arg))
                }),
        }
    }

    /// A value that a rising counter is below in every iteration.
    fn counter_limit(
        &self,
        f: &Function<'_>,
        this: Loop,
        edge: Edge,
        index: usize,
        counter: Counter,
    ) -> Option<Value> {
        let next = f.resolve(f.edge_args(edge)[index]);
        self.tests_before(f, this, edge).find_map(|(cond, tested, limit)| {
            // By induction a counter below the limit cannot step over it by one.
            let stays_below =
                cond == Condition::Ult || (cond == Condition::Ne && counter.step == 1);
            (tested == next && stays_below && self.proves(f, counter.start, limit, 1))
                .then_some(limit)
        })
    }

    /// Bounds the other rising counters by `leader`, which never wraps: they move in step with it.
    fn tie_counters(
        &mut self,
        f: &Function<'_>,
        this: Loop,
        leader: Value,
        lead: Counter,
    ) -> Fallible {
        for &param in f.params(self.block).iter().filter(|&&param| param != leader) {
            if let Some(Counter { start, step }) = self.flow.counter(f, this, param)
                && step > 0
                && step % lead.step == 0
                && let Ok(scale) = u32::try_from(step / lead.step)
            {
                let offset = i128::from(self.of(f, start).hi)
                    - i128::from(scale) * i128::from(self.of(f, lead.start).lo);
                i32::try_from(offset)
                    .map_or(Ok(()), |offset| self.add_bound(param, leader, scale, offset))?;
            }
        }
        Ok(())
    }
}
