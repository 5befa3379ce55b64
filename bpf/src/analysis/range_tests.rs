//! Each transfer function of ranges against the interpreter's arithmetic, on the cross product of
//! ranges between edge values. The operations come from the table of instructions.

use core::fmt::Debug;
use std::format;
use std::vec::Vec;

use super::range::Range;
use crate::model::isa::{ENCODINGS, Semantics};
use crate::model::{AluOp, Condition, Size, UnaryOp, Width};
use crate::run::interp::alu;

const WIDTHS: [Width; 2] = [Width::W32, Width::W64];
const SIZES: [Size; 4] = [Size::B1, Size::B2, Size::B4, Size::B8];

#[rustfmt::skip]
pub const EDGES: [i64; 14] = [
    i64::MIN, -1 << 32, -1 << 31, -2, -1, 0, 1, 255, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32,
    1 << 62, i64::MAX,
];
/// Constants that matter as counts, masks and factors.
const SMALL: [i64; 13] = [i64::MIN + 1, -8, 2, 3, 7, 8, 24, 31, 32, 33, 63, 64, 128];

pub fn has(range: Range, number: i64) -> bool {
    let on_stride =
        |it: i64| range.stride == 1 || it.abs_diff(range.lo).is_multiple_of(range.stride);
    (range.lo..=range.hi).contains(&number) && on_stride(number)
}

pub fn is_well_formed(range: Range) -> bool {
    range.is_empty() || has(range, range.hi) && (range.stride == 0) == (range.lo == range.hi)
}

/// Ranges from each edge to each other in several strides. Each comes with its ends, and with those of
/// its members that are next to an end or are edges of a sign or of a half.
pub fn ranges() -> Vec<(Range, Vec<i64>)> {
    let mut ranges: Vec<_> = SMALL.map(Range::constant).into();
    for (lo, hi) in EDGES.into_iter().flat_map(|lo| EDGES.map(|hi| (lo, hi))) {
        for stride in [1, 24, hi.abs_diff(lo)].into_iter().filter(|_| lo <= hi) {
            let range = Range::stepping(lo, hi, stride);
            assert!(range.lo == lo && range.hi <= hi && hi.abs_diff(range.hi) < stride.max(1));
            ranges.extend((!ranges.contains(&range)).then_some(range));
        }
    }
    let with_members = |range: Range| {
        let second = range.lo.wrapping_add_unsigned(range.stride);
        let mut members = std::vec![range.lo, second, range.hi, -1, 0, 1 << 31];
        members.retain(|&number| has(range, number));
        members.sort_unstable();
        members.dedup();
        (range, members)
    };
    ranges.into_iter().map(with_members).collect()
}

/// Asserts that what `transfer` makes of two ranges has all that `concrete` makes of their members.
fn check(
    name: impl Debug,
    transfer: impl Fn(Range, Range) -> Range,
    concrete: impl Fn(i64, i64) -> Option<i64>,
) {
    let ranges = ranges();
    for ((a, xs), (b, ys)) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (a, b))) {
        let claim = transfer(*a, *b);
        assert!(is_well_formed(claim), "{name:?} of {a:x?} and {b:x?} is {claim:x?}");
        for &x in if claim == Range::FULL { &[][..] } else { xs } {
            for &y in ys {
                assert!(
                    concrete(x, y).is_none_or(|result| has(claim, result)),
                    "{name:?} of {a:x?} and {b:x?} is not {claim:x?}, for {x:#x} and {y:#x}"
                );
            }
        }
    }
}

fn check_unary(name: impl Debug, transfer: impl Fn(Range) -> Range, concrete: impl Fn(u64) -> u64) {
    for (a, xs) in ranges() {
        let claim = transfer(a);
        assert!(is_well_formed(claim), "{name:?} of {a:x?} is {claim:x?}");
        for x in xs {
            assert!(has(claim, concrete(x as u64) as i64), "{name:?} of {a:x?} is not {claim:x?}");
        }
    }
}

fn machine(op: AluOp, width: Width) -> impl Fn(i64, i64) -> Option<i64> {
    move |x, y| Some(alu::binary(op, width, x as u64, y as u64) as i64)
}

fn meanings() -> impl Iterator<Item = (Semantics, Width)> {
    ENCODINGS.iter().flat_map(|form| WIDTHS.map(|width| (form.meaning, width)))
}

/// Each side of each branch: its condition, whether that holds, and its width.
pub fn branches() -> impl Iterator<Item = (Condition, bool, Width)> {
    let sides = |(meaning, width)| match meaning {
        Semantics::Branch(condition) => Some([false, true].map(|holds| (condition, holds, width))),
        _ => None,
    };
    meanings().filter_map(sides).flatten()
}

#[test]
fn each_operation_holds_every_result() {
    let unary = |op: UnaryOp, width| {
        check_unary((op, width), |a| a.unary(op, width), |x| alu::unary(op, width, x));
    };
    for (meaning, width) in meanings() {
        match meaning {
            Semantics::Alu(op) => {
                check((op, width), |a, b| a.alu(op, width, b), machine(op, width))
            }
            Semantics::InPlace(op) => unary(op, width),
            Semantics::Extend(size, _) => unary(UnaryOp::SignExtend(size), width),
            _ => {}
        }
    }
}

#[test]
fn each_side_of_each_branch_keeps_every_member_that_takes_it() {
    for (condition, holds, width) in branches() {
        check(
            (condition, holds, width),
            |a, b| a.assume(condition, holds, width, b),
            |x, y| (alu::holds(condition, width, x as u64, y as u64) == holds).then_some(x),
        );
    }
}

#[test]
fn a_signed_limit_of_32_bits_stops_a_counter_within_an_int() {
    let (word, small) = (Range::new(0, u32::MAX.into()), Range::new(3, 100));
    assert_eq!(word.as_limit(Condition::SLt, Width::W32), Range::new(0, i32::MAX.into()));
    assert_eq!(small.as_limit(Condition::SLt, Width::W32), small);
    assert_eq!(word.as_limit(Condition::SLt, Width::W64), word);
    assert_eq!(word.as_limit(Condition::Ne, Width::W32), word);
}

#[test]
fn joining_and_widening_lose_no_member() {
    for keep in [|x, _| Some(x), |_, y| Some(y)] {
        check("join", |a, b| a.join(b), keep);
        check("unbound", |a, b| a.join(b).unbound(a), keep);
        for hint in [Range::EMPTY, Range::FULL, Range::ZERO, Range::new(-5, 1 << 31)] {
            check(("widen", hint), |a, b| a.join(b).widen(a, hint), keep);
        }
    }
    for (zeros, width) in
        [0, 1, 3, 31, 32, 33, 63].into_iter().flat_map(|it| WIDTHS.map(|w| (it, w)))
    {
        for steps in [1, 3, u64::MAX] {
            let step = |x| alu::binary(AluOp::Add, width, x, steps << zeros);
            check_unary(("stepped", zeros, width), |a| a.stepped(zeros, width), step);
        }
    }
}

#[test]
fn the_other_functions_agree_with_the_members() {
    check("add", |a, b| a.add(b), machine(AluOp::Add, Width::W64));
    check("clamp", |a, b| a.clamp(b.lo, b.hi), |x, y| (x == y).then_some(x));
    check_unary("negate", |a| a.negate(), u64::wrapping_neg);
    for edge in EDGES {
        check_unary("plus", |a| a.plus(edge), |x| x.wrapping_add_signed(edge));
    }
    for (size, signed) in SIZES.into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let extend = |x| if signed { alu::sign_extend(x, size) } else { alu::zero_extend(x, size) };
        check_unary(("extend", size, signed), |a| a.extend(size, signed), extend);
        check_unary(("of_size", size, signed), |_| Range::of_size(size, signed), extend);
        check_unary(
            ("fits", size, signed),
            |a| if a.fits(size, signed) { a } else { Range::FULL },
            extend,
        );
    }
    for (a, xs) in ranges() {
        assert!(EDGES.iter().all(|&edge| a.contains(edge) == has(a, edge)), "{a:x?}");
        for x in xs {
            assert!(a.as_constant().is_none_or(|only| only == x), "{a:x?}");
            assert!(
                [2, 8, 4096].iter().all(|&by| !a.is_aligned(by) || x % i64::from(by) == 0),
                "{a:x?}"
            );
            assert!(
                EDGES.iter().all(|&lo| !a.within(lo, 1 << 31) || (lo..=1 << 31).contains(&x)),
                "{a:x?}"
            );
        }
    }
}

#[test]
fn no_function_is_left_out() {
    let (_, methods) = include_str!("range.rs").split_once("impl Range").unwrap();
    for rest in methods.split("pub fn ").skip(1) {
        let name = rest.split(['(', '<']).next().unwrap();
        let calls = [".", "::"].map(|path| format!("{path}{name}("));
        let is_tested = calls.iter().any(|call| include_str!("range_tests.rs").contains(call));
        assert!(is_tested, "`Range::{name}` has no test");
    }
}

#[test]
#[should_panic = "is not"]
fn a_transfer_function_that_forgets_the_width_is_noticed() {
    check("add32", |a, b| a.add(b), machine(AluOp::Add, Width::W32));
}

#[test]
fn a_counter_takes_no_more_steps_than_its_range_has_room_for() {
    use super::lockstep::most_steps;
    let (half, all) = (Range::new(0, u32::MAX.into()), Range::FULL);
    assert_eq!(most_steps(Range::stepping(0, 14, 2), 2, Width::W32), Some(7));
    assert_eq!(most_steps(Range::new(-5, 5), -3, Width::W64), Some(3));
    assert_eq!(most_steps(half, 1, Width::W64), Some(u32::MAX.into()));
    // Each of these can go round for ever.
    let wrapping = [
        (half, 1, Width::W32),
        (Range::new(0, 1 << 31), -1 << 31, Width::W32),
        (all, -1, Width::W64),
    ];
    for (range, step, width) in wrapping {
        assert_eq!(most_steps(range, step, width), None, "{range:x?} by {step}");
    }
}
