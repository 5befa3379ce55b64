//! Each transfer function of intervals against the interpreter, for all intervals between edge values
//! and all edge values in them.

use std::format;
use std::ops::Range;
use std::vec::Vec;

use allocator_api2::alloc::Global;

use super::Interval;
use crate::ir::{BinaryOp, Condition, Type, UnaryOp};
use crate::{interp, text};

const TYPES: [Type; 2] = [Type::I32, Type::I64];

struct Edges {
    ty: Type,
    /// Ascending.
    values: Vec<u64>,
    /// Each with the positions of its members.
    intervals: Vec<(Interval, Range<usize>)>,
}

impl Edges {
    fn new(ty: Type) -> Edges {
        let around = [1 << 1, 1 << 5, 1 << 7, 1 << 15, 1 << 31, 1 << 32, 1 << 63, 0u64];
        let values = around.iter().flat_map(|edge| [edge.wrapping_sub(1), *edge]);
        let values = values.chain([3, 64, 1 << 31 | 1, 1 << 63 | 1, !1]);
        let mut values: Vec<_> = values.map(|value| value & ty.mask()).collect();
        values.sort_unstable();
        values.dedup();
        let spans = (0..values.len()).flat_map(|hi| (0..=hi).map(move |lo| (lo, hi)));
        let interval = |(lo, hi)| (Interval { lo: values[lo], hi: values[hi] }, lo..hi + 1);
        Edges { ty, intervals: spans.map(interval).collect(), values }
    }

    /// What the interpreter makes of `instruction`, for each `x` and each `y`.
    fn interpret(&self, instruction: &str, to: Type) -> Vec<Vec<Option<u64>>> {
        let ty = self.ty;
        let source =
            format!("func @f(x: {ty}, y: {ty}) -> {to} {{\nr = {instruction}\nreturn r\n}}");
        let module = text::parse(&source, &Global).unwrap();
        let run = |x: u64, y: u64| {
            let (f, mut result) = (module.find("f").unwrap(), [0]);
            let ended = interp::run(&module, f, &[x.into(), y.into()], &mut result, &mut ());
            ended.ok().map(|()| result[0] as u64)
        };
        self.values.iter().map(|&x| self.values.iter().map(|&y| run(x, y)).collect()).collect()
    }

    /// Asserts that `allows` holds of what `transfer` makes of two intervals, each member `x` of the
    /// first, and each result of `instruction` on that and a member of the second.
    fn check<T: Copy + core::fmt::Debug>(
        &self,
        (instruction, to): (&str, Type),
        transfer: impl Fn(Interval, Interval) -> T,
        allows: impl Fn(T, u64, u64) -> bool,
    ) {
        let results = self.interpret(instruction, to);
        for (a, xs) in &self.intervals {
            for (b, ys) in &self.intervals {
                let claim = transfer(*a, *b);
                for i in xs.clone() {
                    let x = self.values[i];
                    for &result in results[i][ys.clone()].iter().flatten() {
                        assert!(
                            allows(claim, x, result),
                            "{instruction} of {a:x?} and {b:x?} is not {claim:x?}: {x:#x} gives {result:#x}"
                        );
                    }
                }
            }
        }
    }

    fn check_result(
        &self,
        instruction: &str,
        to: Type,
        transfer: impl Fn(Interval, Interval) -> Interval,
    ) {
        self.check((instruction, to), transfer, |claim, _, it| {
            has(claim, it) && claim.hi <= to.mask()
        });
    }
}

fn has(interval: Interval, value: u64) -> bool {
    interval.lo <= value && value <= interval.hi
}

#[test]
fn each_operation_holds_every_result() {
    for edges @ Edges { ty, .. } in &TYPES.map(Edges::new) {
        for &op in BinaryOp::ALL.iter().filter(|op| op.result(*ty, *ty).is_some()) {
            edges.check_result(&format!("{op} x, y"), *ty, |a, b| a.binary(op, b, *ty));
        }
        for &op in UnaryOp::ALL {
            if let Some(to) = op.result(*ty).filter(|to| to.is_int()) {
                edges.check_result(&format!("{op} x"), to, |a, _| a.unary(op, to));
            }
        }
    }
}

#[test]
fn each_comparison_decides_and_refines_rightly() {
    for edges @ Edges { ty, .. } in &TYPES.map(Edges::new) {
        for &cond in Condition::ALL {
            edges.check(
                (&format!("{cond} x, y"), Type::I32),
                |a, b| {
                    (
                        a.decide(cond, b, *ty),
                        [cond.negated(), cond].map(|it| a.assuming(it, b, *ty)),
                    )
                },
                |(known, sides), x, holds| {
                    known != Some(holds == 0) && has(sides[holds as usize], x)
                },
            );
        }
    }
}

#[test]
fn the_other_functions_lose_no_member() {
    for edges @ &Edges { ty, .. } in &TYPES.map(Edges::new) {
        let (sign, wide) = (1u64 << (ty.bits() - 1), i128::from);
        edges.check_result("not x", ty, |a, _| a.complemented(ty));
        edges.check_result(&format!("xor x, {sign:#x}"), ty, |a, _| a.biased(ty));
        edges.check_result("add x, -1", ty, |a, _| a.plus(-1, ty));
        edges.check_result("add x, y", ty, |a, b| {
            Interval::wrapped(wide(a.lo) + wide(b.lo), wide(a.hi) + wide(b.hi), ty)
        });
        edges.check(
            ("copy y", ty),
            |a, b| (a, a.union(b), a.intersect(b)),
            |(a, either, both), x, y| {
                has(either, x)
                    && has(either, y)
                    && (x != y || has(both, x))
                    && x & !a.possible_bits() == 0
                    && a.constant().is_none_or(|only| only == x)
                    && (x < sign || !a.is_non_negative(ty))
            },
        );
    }
}

#[test]
fn no_function_is_left_out() {
    // These read the IR, and are tested with the passes that use them.
    let elsewhere = ["of", "of_node"];
    for rest in include_str!("interval.rs").split("pub fn ").skip(1) {
        let name = rest.split(['(', '<']).next().unwrap();
        let calls = [".", "::"].map(|path| format!("{path}{name}("));
        let is_tested = calls.iter().any(|call| include_str!("interval_tests.rs").contains(call));
        assert!(is_tested || elsewhere.contains(&name), "`Interval::{name}` has no test");
    }
}

#[test]
#[should_panic = "sar x, y of"]
fn a_wrong_transfer_function_is_noticed() {
    let ty = Type::I32;
    Edges::new(ty).check_result("sar x, y", ty, |a, b| a.binary(BinaryOp::Shr, b, ty));
}
