//! What holds for a loop's parameters in every iteration, read off the loop before it is walked.

use stillpoint_mem::Fallible;

use super::{Ranges, test_on};
use crate::analysis::{Counter, Interval, LoopView, Relation};
use crate::ir::{Block, Condition, Edge, Function, Value};

/// How many blocks above a back edge are searched for tests of its arguments.
const TEST_SEARCH: usize = 6;
/// How many operations behind an argument are read for its interval.
const INTERVAL_DEPTH: u32 = 2;
/// With more back edges than this, nothing is assumed.
const MAX_BACK_EDGES: usize = 8;

impl Ranges<'_> {
    /// So far the parameters of `block` have the intervals that its forward edges bring.
    pub(super) fn enter_cycle(&mut self, f: &Function<'_>, block: Block) -> Fallible {
        let (entries, back_edges) = self.flow.cfg.split_in_edges(block);
        let this =
            LoopView::closed_at(f, self.flow, block).filter(|_| back_edges.len() <= MAX_BACK_EDGES);
        let Some(this) = this.filter(|_| self.trust_tests) else {
            for &param in f.params(block) {
                self.entry(param)?.interval = Interval::full(f.ty(param));
            }
            return Ok(());
        };

        // What the one way in tests holds throughout, if it is about values from outside.
        if let [entry] = *entries
            && let Some((test, holds)) = test_on(f, entry)
        {
            self.assume(f, test, holds)?;
        }
        let trips = this.max_back_edges(&|value| self.refreshed(f, value, INTERVAL_DEPTH));
        let mut leader = None;
        for (index, &param) in f.params(block).iter().enumerate() {
            let ty = f.ty(param);
            let first = self.of(f, param);
            let later = back_edges.iter().map(|&edge| self.on_back_edge(this, edge, index));
            let mut interval = later.fold(first, Interval::union);
            let mut below = None;
            if let Some(counter) = this.counter(param) {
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
                    && let Some(limit) = self.counter_limit(this, *edge, index)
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
        leader.map_or(Ok(()), |(param, counter)| self.tie_counters(this, param, counter))
    }

    /// The interval of the argument at `index` of a back edge.
    fn on_back_edge(&self, this: LoopView<'_>, edge: Edge, index: usize) -> Interval {
        let f = this.f;
        let arg = f.resolve(f.edge_args(edge)[index]);
        if this.is_invariant(arg) || arg == f.params(this.header())[index] {
            return self.of(f, arg);
        }
        let tests = tests_before(this, edge).filter(|test| test.1 == arg);
        tests.fold(Interval::of(f, arg, INTERVAL_DEPTH), |interval, (cond, _, limit)| {
            interval.assuming(cond, self.of(f, limit), f.ty(arg))
        })
    }

    /// A value that a rising counter is below in every iteration.
    fn counter_limit(&self, this: LoopView<'_>, edge: Edge, index: usize) -> Option<Value> {
        let Counter { start, step } = this.counter(this.f.params(this.header())[index])?;
        let next = this.f.resolve(this.f.edge_args(edge)[index]);
        tests_before(this, edge).find_map(|(cond, tested, limit)| {
            // By induction a counter below the limit cannot step over it by one.
            let stays_below = cond == Condition::Ult || (cond == Condition::Ne && step == 1);
            (tested == next && stays_below && self.proves(this.f, start, limit, 1)).then_some(limit)
        })
    }

    /// Bounds the other rising counters by `leader`, which never wraps: they move in step with it.
    fn tie_counters(&mut self, this: LoopView<'_>, leader: Value, lead: Counter) -> Fallible {
        let f = this.f;
        for &param in f.params(self.block).iter().filter(|&&param| param != leader) {
            if let Some(Counter { start, step }) = this.counter(param)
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

/// The comparisons that hold on `edge`, each with a limit from outside the loop on its right.
fn tests_before(this: LoopView<'_>, edge: Edge) -> impl Iterator<Item = Relation> {
    let above = this.flow.dominators.ancestors(this.f.edges[edge].from).take(TEST_SEARCH);
    let inside = above.take_while(move |&block| block != this.header());
    let only_edges = inside.map(|block| this.flow.cfg.in_edges(block)).filter(|it| it.len() == 1);
    let tests = [edge].into_iter().chain(only_edges.map(|edges| edges[0]));
    tests.filter_map(move |edge| {
        test_on(this.f, edge).and_then(|(test, holds)| this.against_invariant(test, holds))
    })
}
