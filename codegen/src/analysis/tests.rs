//! Each analysis against its definition, worked out by brute force on random inputs.

use std::vec::Vec;

use allocator_api2::alloc::Global;
use fastrand::Rng;
use stillpoint_mem::{Arena, Id, Memory};

use super::induction::count_steps;
use super::{Flow, Interval, Origins};
use crate::ir::{BinaryOp, Block, Condition, Func, Function, List, Node, Type, Value};
use crate::opt::evaluate;

fn random_graph(rng: &mut Rng) -> Function<'static> {
    let mut f = Function::new(Memory::new(&Global), Func::new(0)).unwrap();
    let count = rng.usize(2..14);
    (1..count).for_each(|_| assert!(f.add_block().is_ok()));
    for from in f.blocks.ids() {
        for _ in 0..rng.usize(..4) {
            f.add_edge(from, Block::new(rng.usize(1..count)), List::EMPTY).unwrap();
        }
    }
    f
}

/// The blocks that a walk from `start` reaches without entering `avoided`.
fn reach(f: &Function<'_>, start: Block, avoided: Option<Block>) -> Vec<Block> {
    let (mut seen, mut work) = (Vec::new(), std::vec![start]);
    while let Some(block) = work.pop() {
        if Some(block) != avoided && !seen.contains(&block) {
            seen.push(block);
            work.extend(f.out_edges(block).map(|edge| f.edges[edge].to));
        }
    }
    seen
}

#[test]
fn dominators_and_loops_match_their_definitions() {
    for seed in 0..2000 {
        let f = random_graph(&mut Rng::with_seed(seed));
        let arena = Arena::new(f.memory());
        let Flow { cfg, dominators, loops } = Flow::new(&f, &arena).unwrap();
        let reachable = reach(&f, Function::ENTRY, None);
        assert_eq!(cfg.rpo().len(), reachable.len());
        for &a in &reachable {
            let without = reach(&f, Function::ENTRY, Some(a));
            let latches = cfg.in_edges(a).iter().map(|&edge| f.edges[edge].from);
            let latches: Vec<_> = latches.filter(|latch| !without.contains(latch)).collect();
            assert_eq!(loops.headed_by(a).is_some(), !latches.is_empty(), "seed {seed}");
            for &b in &reachable {
                assert_eq!(dominators.dominates(a, b), !without.contains(&b), "seed {seed}");
                let Some(this) = loops.headed_by(a) else { continue };
                let inside = a == b || reach(&f, b, Some(a)).iter().any(|x| latches.contains(x));
                assert_eq!(loops.contains(this, b), inside, "seed {seed}");
                assert_eq!(loops.order()[loops.span(this)].contains(&b), inside, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_cycle_of_merges_has_one_origin_unless_two_values_enter_it() {
    let mut f = Function::new(Memory::new(&Global), Func::new(0)).unwrap();
    let [a, b, m, n, x, y]: [Value; 6] =
        core::array::from_fn(|_| f.create(Node::Removed, Type::I64).unwrap());
    let arena = Arena::new(f.memory());
    // `m` and `n` feed each other from `a`. `x` adds `b`, and `y` sees only `x`.
    let flows = [(a, m), (n, m), (a, n), (m, n), (n, x), (b, x), (y, x), (x, y), (y, y)];
    let origins = Origins::new(&f, &flows, &arena).unwrap();
    assert_eq!([a, m, n, x, y].map(|value| origins.of(value)), [a, a, a, x, x]);
}

/// A value near where arithmetic changes its behaviour, and an interval around it.
fn sample(rng: &mut Rng, ty: Type) -> (u64, Interval) {
    let mut near_edge = || {
        let edge = [0, 1 << 7, 1 << 31, 1 << 32, 1 << 63, rng.u64(..)][rng.usize(..6)];
        edge.wrapping_add(rng.i64(-40..40) as u64) & ty.mask()
    };
    let mut points = [near_edge(), near_edge(), near_edge()];
    points.sort_unstable();
    let [lo, value, hi] = points;
    (
        value,
        Interval {
            lo: if rng.bool() { lo } else { value },
            hi: if rng.bool() { hi } else { value },
        },
    )
}

#[test]
fn intervals_hold_every_result() {
    let holds = |range: Interval, value| (range.lo..=range.hi).contains(&value);
    let mut rng = Rng::with_seed(1);
    for _ in 0..30_000 {
        let ty = if rng.bool() { Type::I32 } else { Type::I64 };
        let ((x, a), (y, b)) = (sample(&mut rng, ty), sample(&mut rng, ty));
        for &op in BinaryOp::ALL {
            let result = evaluate::binary(op, ty, x, y);
            assert!(result.is_none_or(|r| holds(a.binary(op, b, ty), r)), "{op} {a:?} {b:?}");
        }
        for (&op, to) in crate::ir::UnaryOp::ALL.iter().filter_map(|op| Some((op, op.result(ty)?)))
        {
            assert!(
                evaluate::unary(op, to, x).is_none_or(|r| holds(a.unary(op, to), r)),
                "{op} {a:?}"
            );
        }
        for &cond in Condition::ALL {
            let truth = evaluate::compare(cond, ty, x, y);
            assert_ne!(a.decide(cond, b, ty), Some(!truth), "{cond} {a:?} {b:?}");
            assert!(!truth || holds(a.assuming(cond, b, ty), x), "{cond} {a:?} {b:?}");
        }
    }
}

#[test]
fn no_loop_outruns_its_count() {
    let mut rng = Rng::with_seed(2);
    let mut bounded = 0;
    for _ in 0..100_000 {
        let ty = if rng.bool() { Type::I32 } else { Type::I64 };
        let ((x, first), (y, limit)) = (sample(&mut rng, ty), sample(&mut rng, ty));
        let (step, cond) = (rng.i64(-5..6), Condition::ALL[rng.usize(..10)]);
        if let Some(count @ ..500) = count_steps(first, step, cond, limit, ty) {
            let at = |i: u64| x.wrapping_add((i as i64 * step) as u64) & ty.mask();
            assert!((0..=count).any(|i| !evaluate::compare(cond, ty, at(i), y)));
            bounded += 1;
        }
    }
    assert!(bounded > 1000);
}
