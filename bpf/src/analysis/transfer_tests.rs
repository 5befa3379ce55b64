//! What branches and accesses show of facts, against plain arithmetic on edge values.

use std::vec::Vec;

use stillpoint_alloc::System;
use stillpoint_mem::{Id, Memory};

use super::cells::Cells;
use super::fact::{Fact, PointsTo, PointsToSets};
use super::objects::{MAX_ALLOCATION, MAX_LOAN, Objects};
use super::range::Range;
use super::range_tests::{branches, has, is_well_formed, ranges};
use super::transfer::related;
use crate::abi::ObjectId;
use crate::model::{Condition, NULL_PAGE, Width};
use crate::run::interp::alu;

/// There is one object of each size.
const SIZES: [i64; 5] = [0, 1, 24, MAX_ALLOCATION, MAX_LOAN];
/// Virtual addresses that an object may have: the least, and some whose low half is null.
const ADDRESSES: [i64; 3] = [NULL_PAGE as i64, 1 << 32, 1 << 62];

fn cells() -> Cells<'static> {
    let memory = Memory::new(&System);
    let sets = PointsToSets::new(usize::MAX, 0, memory).unwrap();
    Cells::new(Objects::of_sizes(&SIZES, memory).unwrap(), &[], sets, memory).unwrap()
}

fn pointing(cells: &mut Cells<'_>, object: usize, offsets: Range) -> PointsTo {
    cells.sets.single(ObjectId::new(object), offsets).unwrap()
}

fn has_offset(cells: &Cells<'_>, owners: PointsTo, offset: i64) -> bool {
    cells.sets.get(owners).iter().any(|target| has(target.offset, offset))
}

#[test]
fn a_comparison_keeps_every_number_and_pointer_that_passes_it() {
    let page = NULL_PAGE as i64;
    let around_null = [(0, 0), (-1, 0), (0, page - 1), (0, page), (page, page), (0, i64::MAX)];
    let mut cells = cells();
    for (range, members) in ranges() {
        let value = Fact { number: range, ..Fact::pointer(pointing(&mut cells, 2, range)) };
        for (test @ (condition, holds, width), (lo, hi)) in
            branches().flat_map(|test| around_null.map(|other| (test, other)))
        {
            let claim = cells.compared(test, value, Range::new(lo, hi)).unwrap();
            for y in [lo, hi] {
                let passes = |x: i64| alu::holds(condition, width, x as u64, y as u64) == holds;
                for &x in members.iter().filter(|&&x| passes(x)) {
                    assert!(has(claim.number, x), "{test:?} of {range:x?} and {y:#x} loses {x:#x}");
                }
                for address in ADDRESSES {
                    let offsets = members.iter().copied().chain([y.wrapping_sub(address)]);
                    for at in offsets.filter(|&at| has(range, at)) {
                        assert!(
                            !passes(address.wrapping_add(at))
                                || has_offset(&cells, claim.owners, at),
                            "{test:?} of offsets {range:x?} and {y:#x} loses {at:#x}"
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_pointer_into_an_object_is_not_null() {
    let mut cells = cells();
    let value =
        Fact { number: Range::ZERO, ..Fact::pointer(pointing(&mut cells, 2, Range::new(0, 23))) };
    for test in [(Condition::Eq, true, Width::W64), (Condition::Ne, false, Width::W64)] {
        assert_eq!(cells.compared(test, value, Range::ZERO), Ok(Fact::number(Range::ZERO)));
    }
}

/// The indices that, scaled, come nearest to `term`, with and without wrapping.
fn quotients(term: i64, scale: u16) -> impl Iterator<Item = i64> {
    let quotient = move |wraps: i128| (i128::from(term) + (wraps << 64)) / i128::from(scale);
    [-1, 0, 1].map(quotient).into_iter().flat_map(|it| [it - 1, it, it + 1].map(|it| it as i64))
}

#[test]
fn an_access_keeps_every_index_that_reaches_the_object() {
    let indices = [
        Range::FULL,
        Range::new(0, i64::MAX),
        Range::new(i64::MIN, 0),
        Range::new(-1 << 47, 1 << 47),
        Range::stepping(-1 << 33, 1 << 33, 3),
    ];
    let forms =
        [1, 3, 8, u16::MAX].map(|scale| [i32::MIN, -1, 0, 8, i32::MAX].map(|it| (scale, it)));
    let mut cells = cells();
    for ((offsets, members), (object, size)) in
        ranges().iter().flat_map(|range| SIZES.into_iter().enumerate().map(move |it| (range, it)))
    {
        let owners = pointing(&mut cells, object, *offsets);
        for &(scale, offset) in forms.as_flattened() {
            let mut reaching = Vec::new();
            for start in members.iter().map(|at| at.wrapping_add(offset.into())) {
                let byte = |x: i64| start.wrapping_add(x.wrapping_mul(scale.into()));
                let near_ends = [0, size - 1].map(|end| quotients(end.wrapping_sub(start), scale));
                let near_ends = near_ends.into_iter().flatten();
                reaching.extend(near_ends.filter(|&x| (0..size).contains(&byte(x))));
            }
            for index in indices {
                let claim = cells.indexed(index, scale, owners, offset);
                let lost = reaching.iter().find(|&&x| has(index, x) && !has(claim, x));
                assert!(
                    is_well_formed(claim) && lost.is_none(),
                    "{offsets:x?} + {index:x?} * {scale} + {offset} in {size} bytes: \
                     {claim:x?} loses {lost:x?}"
                );
            }
        }
    }
}

#[test]
fn an_index_is_cut_to_what_any_of_the_owners_allows() {
    let mut cells = cells();
    let [first, second] =
        [(1, -64), (2, 0)].map(|(object, at)| pointing(&mut cells, object, Range::constant(at)));
    let either = cells.sets.join(first, second).unwrap();
    let cut = |owners| cells.indexed(Range::new(-100, 100), 8, owners, 8);
    assert_eq!(cut(first), Range::constant(7));
    assert_eq!(cut(second), Range::new(-1, 1));
    assert_eq!(cut(either), Range::new(-1, 7));
}

#[test]
fn an_access_keeps_just_the_offsets_that_reach_the_object() {
    let mut cells = cells();
    for (offsets, members) in ranges() {
        for (object, size) in SIZES.into_iter().enumerate() {
            let owners = pointing(&mut cells, object, offsets);
            for offset in [i16::MIN, -1, 0, 1, i16::MAX] {
                let claim = cells.accessed(owners, offset).unwrap();
                let ends = [-1, 0, size - 1, size].map(|byte| byte - i64::from(offset));
                for &at in members.iter().chain(&ends).filter(|&&at| has(offsets, at)) {
                    assert_eq!(
                        has_offset(&cells, claim, at),
                        (0..size).contains(&at.wrapping_add(offset.into())),
                        "{at:#x} of {offsets:x?}, with {offset}, in {size} bytes"
                    );
                }
            }
        }
    }
}

#[test]
fn a_value_keeps_every_member_that_is_so_far_from_another() {
    let ranges = ranges();
    for ((a, xs), (b, ys)) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (a, b))) {
        for (by, width) in
            [-1, 0, 1].into_iter().flat_map(|by| [(by, Width::W32), (by, Width::W64)])
        {
            let claim = related(Fact::number(*a), *b, by, width).number;
            let low = |bits: i64| if width == Width::W32 { bits & 0xffff_ffff } else { bits };
            let is_related = |x| ys.iter().any(|y| low(y.wrapping_add(by.into())) == low(x));
            let lost = xs.iter().find(|&&x| is_related(x) && !has(claim, x));
            assert_eq!(lost, None, "{a:x?} as {b:x?} + {by} in {width:?} is {claim:x?}");
        }
    }
}
