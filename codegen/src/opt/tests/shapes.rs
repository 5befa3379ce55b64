//! The expressions that are tried: every operation, by the IR's own lists and typing rules, over every
//! other, with edge values for their constants and their inputs.

use std::vec;
use std::vec::Vec;

use super::compare::{Comparer, Input};
use super::expression::{Expr, Node, Premise};
use crate::ir::BinaryOp::{self, *};
use crate::ir::Condition::{self, Ge, Lt, Ne, Uge, Ule, Ult};
use crate::ir::OverflowOp;
use crate::ir::Type::{self, I32, I64, Ref};
use crate::ir::UnaryOp::{self, IntToRef, Trunc};
use crate::ir::{Access, MAX_BOUNDED_SIZE};

pub type Family = fn(&mut Comparer);

pub const FAMILIES: [Family; 15] = [
    two_steps,
    constants,
    two_variables,
    other_types,
    idioms,
    divisions,
    low_halves,
    choices,
    known_ranges,
    known_orders,
    accesses,
    checks,
    windows,
    elements,
    overflows,
];

const LOW_HALF: u64 = u32::MAX as u64;
const SIGN: u64 = 1 << 63;

#[rustfmt::skip]
const VALUES: [u64; 16] = [
    0, 1, 2, 3, 0xff, 0xffff, LOW_HALF >> 1, 1 << 31, LOW_HALF, 1 << 32, SIGN - 1, SIGN,
    !LOW_HALF, !(LOW_HALF >> 1), !1, !0,
];
const COUNTS: [u64; 13] = [0, 1, 3, 8, 16, 24, 31, 32, 33, 48, 56, 63, 64];
/// Every byte of it differs, and so does each sign bit from the one before.
const MIXED: u64 = 0x8123_4567_09ab_cd6f;

fn of_type(values: impl IntoIterator<Item = u64>, ty: Type) -> Vec<u64> {
    let mut values: Vec<_> = values.into_iter().map(|value| value & ty.mask()).collect();
    values.sort_unstable();
    values.dedup();
    values
}

fn with_neighbours(values: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u64> {
    values.into_iter().flat_map(|value| [value.wrapping_sub(1), value, value.wrapping_add(1)])
}

fn as_inputs(values: impl IntoIterator<Item = u64>, ty: Type) -> Vec<Input> {
    of_type(values, ty).into_iter().map(|x| [x, 0, 0]).collect()
}

/// Inputs for expressions in `x` alone.
fn singles(ty: Type) -> Vec<Input> {
    as_inputs(with_neighbours(VALUES).chain([0x7f, 0x80, 0x7fff, 0x8000, MIXED, !MIXED]), ty)
}

/// Inputs for expressions in `x` and `y`, with a `z` that differs from both.
fn pairs(ty: Type) -> Vec<Input> {
    let values =
        of_type([0, 1, 2, 33, LOW_HALF >> 1, 1 << 31, 1 << 32, SIGN - 1, SIGN, !0, MIXED], ty);
    let with = |x: u64| values.iter().map(move |&y| [x, y, (x ^ y.rotate_left(7) ^ 5) & ty.mask()]);
    values.iter().copied().flat_map(with).collect()
}

fn params(ty: Type) -> [Expr; 3] {
    [0, 1, 2].map(|index| Expr::new(ty, Node::Param(index)))
}

fn unaries(x: &Expr) -> impl Iterator<Item = Expr> {
    UnaryOp::ALL.iter().filter_map(|&op| x.try_unary(op))
}

fn comparisons(a: &Expr, b: &Expr) -> Vec<Expr> {
    Condition::ALL.iter().filter_map(|&cond| a.try_compare(cond, b)).collect()
}

/// Every operation on `a` and `b`.
fn binaries(a: &Expr, b: &Expr) -> Vec<Expr> {
    BinaryOp::ALL.iter().filter_map(|&op| a.try_binary(op, b)).chain(comparisons(a, b)).collect()
}

/// Every operation but a comparison that makes an integer of the integer `x` and perhaps a constant.
fn arithmetic(x: &Expr) -> Vec<Expr> {
    let with_constants = BinaryOp::ALL.iter().flat_map(|&op| {
        let constants = if let Shl | Shr | Sar | Rotl = op { &COUNTS[..] } else { &VALUES };
        let constants = of_type(constants.iter().copied(), x.ty).into_iter();
        constants.filter_map(move |bits| x.try_binary(op, &x.constant(bits)))
    });
    with_constants.chain(unaries(x).filter(|it| it.ty.is_int())).collect()
}

fn tests(x: &Expr) -> Vec<Expr> {
    of_type(VALUES, x.ty).into_iter().flat_map(|bits| comparisons(x, &x.constant(bits))).collect()
}

fn steps(x: &Expr) -> Vec<Expr> {
    [arithmetic(x), tests(x)].concat()
}

/// `x op a op b`.
fn two_steps(c: &mut Comparer) {
    let ([x, ..], inputs) = (params(c.ty), singles(c.ty));
    c.all(&inputs, steps(&x));
    // What is done to a flag does not depend on what was compared.
    for first in arithmetic(&x).into_iter().chain(comparisons(&x, &x.constant(2))) {
        c.all(&inputs, steps(&first));
    }
}

/// `a op b` and `a op x`.
fn constants(c: &mut Comparer) {
    let [x, ..] = params(c.ty);
    for bits in of_type(with_neighbours(VALUES).chain([MIXED]), c.ty) {
        c.all(&[[0; 3]], steps(&x.constant(bits)));
        c.all(&singles(c.ty), binaries(&x.constant(bits), &x));
    }
}

/// Two or three operations on `x`, `y` and `z`.
fn two_variables(c: &mut Comparer) {
    let ([x, y, z], inputs) = (params(c.ty), pairs(c.ty));
    for first in binaries(&x, &y).into_iter().chain(unaries(&x)).chain([x.clone()]) {
        let orders = [(&first, &x), (&x, &first), (&first, &y), (&y, &first)];
        c.all(&inputs, orders.into_iter().flat_map(|(a, b)| binaries(a, b)));
        if first.ty.is_int() {
            let with_small =
                [0, 1, !0].into_iter().flat_map(|it| binaries(&first, &first.constant(it)));
            c.all(&inputs, with_small.chain(unaries(&first)));
        }
    }
    for [a, b, p, q] in [[&x, &y, &x, &z], [&x, &y, &z, &x], [&y, &x, &x, &z], [&y, &x, &z, &x]] {
        for (left, right) in binaries(a, b).iter().zip(binaries(p, q)) {
            c.all(&inputs, binaries(left, &right));
        }
    }
    for left in unaries(&x) {
        c.all(&inputs, unaries(&y).flat_map(|right| binaries(&left, &right)));
    }
    for mask in [15, 31, 32, 63, 0xff] {
        c.all(&inputs, binaries(&x, &y.imm(And, mask)));
    }
}

/// Chains of conversions, through floats, references and slots.
fn other_types(c: &mut Comparer) {
    let ([x, y, _], inputs) = (params(c.ty), pairs(c.ty));
    let fixed = [I64, Ref].map(|ty| [Expr::new(ty, Node::Slot), Expr::new(ty, Node::Const(0))]);
    let mut level = [&fixed.concat()[..], &[x, Expr::new(Type::Ref2, Node::Const(0))]].concat();
    if c.ty == I64 {
        let [p, q] = [&params(I64)[0], &y].map(|it| it.unary(IntToRef));
        let offsets = || [0, 1, SIGN, !0].map(|bits| y.constant(bits));
        let near = offsets().map(|by| p.binary(Offset, &by));
        c.all(&inputs, near.iter().flat_map(|at| offsets().map(|by| at.binary(Offset, &by))));
        level.extend([p.binary(Pack, &q), p]);
    }
    c.all(&inputs, level.iter().flat_map(|a| level.iter().flat_map(|b| comparisons(a, b))));
    for _ in 0..3 {
        level = level.iter().flat_map(unaries).collect();
        c.all(&singles(c.ty), level.clone());
    }
}

/// What is spelt out in three operations or more.
fn idioms(c: &mut Comparer) {
    let [x, y, _] = params(c.ty);
    for (up, down) in COUNTS.into_iter().flat_map(|up| COUNTS.map(|down| (up, down))) {
        let (left, mut rights) = (x.imm(Shl, up), vec![x.imm(Shr, down), x.imm(Sar, down)]);
        rights.push(x.imm(Xor, 1).imm(Shr, down));
        let joins = |right| [Add, Or, Xor, And, Sub].map(|op| left.binary(op, right));
        c.all(&singles(c.ty), rights.iter().flat_map(joins));
    }
    for quotient in [UDiv, SDiv, URem].map(|op| [x.binary(op, &y), y.binary(op, &x)]).concat() {
        let products = [&x, &y].map(|it| [quotient.binary(Mul, it), it.binary(Mul, &quotient)]);
        c.all(&pairs(c.ty), products.concat().iter().map(|product| x.binary(Sub, product)));
    }
}

/// A reciprocal that is too coarse goes wrong first just below the dividend's last multiple.
fn divisions(c: &mut Comparer) {
    let [x, y, _] = params(c.ty);
    let masks =
        of_type([0xff, 0xffff, LOW_HALF >> 1, LOW_HALF, LOW_HALF << 1 | 1, SIGN - 1, !0], c.ty);
    let ops = || BinaryOp::ALL.iter().copied().filter(|op| op.is_division());
    let magnitudes =
        with_neighbours((0..64).map(|bit| 1 << bit)).chain(3..40).chain([641, 1000, MIXED]);
    for divisor in of_type(magnitudes.flat_map(|it| [it, it.wrapping_neg()]), c.ty) {
        let magnitudes = [divisor, c.ty.signed(divisor).unsigned_abs()].map(|it| it.max(1));
        let multiples = masks.iter().flat_map(|top| magnitudes.map(|it| top / it * it));
        let dividends = with_neighbours(multiples.chain(magnitudes).chain(masks.clone()));
        let inputs = as_inputs(dividends.flat_map(|it| [it, it.wrapping_neg()]), c.ty);
        let (by, dividends) = (x.constant(divisor), masks.iter().map(|&mask| x.imm(And, mask)));
        let quotients = |x: Expr| ops().filter_map(|op| x.try_binary(op, &by)).collect::<Vec<_>>();
        c.all(&inputs, dividends.flat_map(quotients));
    }
    for (&left, &right) in
        masks.iter().flat_map(|left| masks.iter().map(move |right| (left, right)))
    {
        let (a, b) = (x.imm(And, left), y.imm(And, right));
        c.all(
            &pairs(c.ty),
            ops().flat_map(|op| [a.binary(op, &b), a.binary(op, &b.imm(Or, 0x100))]),
        );
    }
}

/// Wide work of which only the low half is used, or that and the whole.
fn low_halves(c: &mut Comparer) {
    let [x, y, z] = params(c.ty);
    if c.ty == I32 {
        let wide = [UnaryOp::Zext, UnaryOp::Sext].map(|op| x.unary(op));
        let results = wide.iter().flat_map(arithmetic).filter_map(|it| it.try_unary(Trunc));
        return c.all(&singles(I32), results);
    }
    let sum = x.binary(Add, &y);
    let results = [arithmetic(&sum), binaries(&sum, &z), binaries(&z, &sum)].concat();
    for result in results.into_iter().filter(|it| it.ty == I64) {
        let (low, chosen) = (result.unary(Trunc), sum.diamond(&result, &x));
        let both = low.unary(UnaryOp::Zext).binary(Xor, &result);
        let stored = [1, 2, 4].map(|size| {
            let access = Access::sized(size).unwrap();
            z.store(access, 0, &result, &z.load(I64, Access::BITS_64, 0))
        });
        let cut =
            [result.imm(And, LOW_HALF), chosen.unary(Trunc), sum.select(&result, &x).unary(Trunc)];
        c.all(&pairs(I64), [[low, both, result.imm(Shl, 32)], stored, cut].concat());
    }
}

/// Selects, and the branches that become them.
fn choices(c: &mut Comparer) {
    let ([x, y, _], inputs) = (params(c.ty), pairs(c.ty));
    let arms = [x.clone(), y.clone(), x.constant(0), x.constant(1), x.constant(!0)];
    let integers = unaries(&x).filter(|it| it.ty.is_int()).chain([
        x.clone(),
        x.constant(0),
        x.constant(SIGN | 2),
    ]);
    for test in integers.chain(comparisons(&x, &y)).chain(comparisons(&x, &arms[3])) {
        c.all(&inputs, [test.guard(&x)]);
        for (a, b) in arms.iter().flat_map(|a| arms.iter().map(move |b| (a, b))) {
            let chosen = test.select(a, b);
            let nested = [test.select(&chosen, &y), test.select(&y, &chosen), test.diamond(a, b)];
            // The first asks for a known outcome, and the second for a known range.
            let asked = [Ne, Lt, Ule].map(|cond| chosen.compare(cond, &arms[3]));
            let asked = asked.into_iter().flat_map(|flag| [flag.select(&x, &y), flag]);
            c.all(&inputs, nested.into_iter().chain(asked).chain([chosen]));
        }
    }
    // A side may be undefined where it is not taken.
    let sides = binaries(&x, &y).into_iter().filter(|it| it.ty == x.ty);
    c.all(&inputs, sides.map(|side| y.diamond(&side, &x)));
}

/// Every step from an `x` that has been compared with a constant.
fn known_ranges(c: &mut Comparer) {
    let ([x, ..], inputs) = (params(c.ty), singles(c.ty));
    let decided = tests(&x).into_iter().map(|test| test.select(&x.constant(5), &x.constant(9)));
    let widened = x.try_unary(Trunc).map(|low| low.unary(UnaryOp::Zext));
    let results: Vec<_> = arithmetic(&x).into_iter().chain(decided).chain(widened).collect();
    let premises =
        tests(&x).into_iter().chain([0x7f, 0x80, 0x8000].map(|it| x.compare(Ule, &x.constant(it))));
    let shifted =
        [1, !0].into_iter().flat_map(|by| comparisons(&x.imm(Add, by), &x.constant(0xff)));
    for (index, test) in premises.chain(shifted).enumerate() {
        let premise = if index % 3 == 0 { Premise::Unless(test) } else { Premise::Guard(test) };
        c.given(&premise, &inputs, results.clone());
    }
}

/// Whether a step from `x` is below a `y` that `x` has been compared with.
fn known_orders(c: &mut Comparer) {
    let [x, y, _] = params(c.ty);
    let values = of_type([0, 1, 2, 3, 8, 0xffff, !0], c.ty);
    let inputs: Vec<_> =
        values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y, 0])).collect();
    for (x, y) in [(x.imm(And, 0xffff), y.imm(And, 0xffff)), (x, y)] {
        let asked = |step: Expr| {
            let limits = [y.clone(), y.imm(Add, !0)].into_iter();
            let flags =
                limits.flat_map(|limit| [Ult, Ule].map(|cond| step.try_compare(cond, &limit)));
            flags
                .flatten()
                .map(|flag| flag.select(&x.constant(5), &x.constant(9)))
                .collect::<Vec<_>>()
        };
        let results: Vec<_> =
            [arithmetic(&x), binaries(&x, &y)].concat().into_iter().flat_map(asked).collect();
        for premise in [
            Premise::Guard(x.compare(Ult, &y)),
            Premise::Guard(y.compare(Ge, &x)),
            Premise::Unless(x.imm(Add, 1).compare(Uge, &y)),
        ] {
            c.given(&premise, &inputs, results.clone());
        }
    }
}

/// Constants in addresses, loads of what was stored, and words put together from bytes.
fn accesses(c: &mut Comparer) {
    const OFFSETS: [i32; 6] = [0, 1, -1, i32::MAX - 3, i32::MAX, i32::MIN];
    let ([x, y, _], word) = (params(c.ty), Access::BITS_64);
    let address = y.try_unary(UnaryOp::Zext).unwrap_or(y.clone());
    let sizes = |ty: Type| [1, 2, 4, 8].into_iter().filter(move |&size| size <= ty.size());
    let accesses = |ty| sizes(ty).map(|size| Access::sized(size).unwrap());
    let loads: Vec<_> = [I32, I64]
        .into_iter()
        .flat_map(|ty| accesses(ty).flat_map(move |it| [(ty, it), (ty, it.signed())]))
        .collect();
    let masked = [0x7f, 0xff, 0xffff].map(|mask| x.imm(And, mask));
    for value in unaries(&x).filter(|it| it.ty.is_int()).chain(masked).chain([x.clone()]) {
        for (stored, at) in accesses(value.ty).flat_map(|it| [(it, 0), (it, 1)]) {
            let read = loads.iter().map(|&(ty, access)| address.load(ty, access, at));
            c.all(&singles(c.ty), read.map(|read| address.store(stored, 0, &value, &read)));
        }
    }
    let inputs = &pairs(c.ty)[..22];
    for loaded in loads.iter().map(|&(ty, access)| address.load(ty, access, 0)) {
        let twice = unaries(&loaded).flat_map(|it| unaries(&it).collect::<Vec<_>>());
        // A load that is also used whole is not narrowed.
        let twice = twice.flat_map(|it| [it.try_binary(Add, &loaded), Some(it)]).flatten();
        c.all(inputs, steps(&loaded).into_iter().chain(twice));
    }
    for (count, first) in (2..=c.ty.size()).flat_map(|count| OFFSETS.map(|first| (count, first))) {
        let byte = |i: u32| address.load(x.ty, Access::BITS_8, first.wrapping_add_unsigned(i));
        let gather = |place: &dyn Fn(u32) -> u32| {
            let placed = (0..count).map(|i| byte(i).imm(Shl, (8 * place(i)).into()));
            placed.reduce(|whole, byte| whole.binary(Or, &byte)).unwrap()
        };
        c.all(
            inputs,
            [gather(&|i| i), gather(&|i| count - 1 - i), gather(&|i| i + 1), gather(&|i| i ^ 1)],
        );
    }
    if c.ty == I32 {
        return;
    }
    let edges = with_neighbours([1 << 28, 1 << 30, 1 << 31, 1 << 32, 1 << 61, SIGN]).chain([1]);
    for bits in edges.flat_map(|bits| [bits, bits.wrapping_neg()]) {
        let index = y.imm(Add, bits);
        let terms = [1, 3, 4].map(|count| index.imm(Shl, count));
        for term in terms.into_iter().chain([y.constant(bits), index]) {
            let sums = [x.binary(Add, &term), x.unary(IntToRef).binary(Offset, &term)];
            let reach = |sum: &Expr| {
                OFFSETS.map(|at| sum.store(word, at, &y, &sum.load(I64, word, at ^ 16)))
            };
            c.all(&inputs[..11], sums.iter().flat_map(reach));
        }
    }
}

/// A bounds check of a position with a known range, after a test of it, or next to another check.
fn checks(c: &mut Comparer) {
    let wide = |it: &Expr| it.try_unary(UnaryOp::Zext).unwrap_or(it.clone());
    let [x, y, _] = params(c.ty).each_ref().map(wide);
    for bits in of_type([0, 1, 8, 255, 256, 1 << 31, 1 << 32, 1 << 40, MAX_BOUNDED_SIZE], c.ty) {
        let near = [0, 1, 2, 7, 8, 9, 10, 254, 255, 256].map(|it| bits.wrapping_sub(it));
        let positions = of_type(near.into_iter().chain([0, 1, SIGN, !7, !1, !0]), c.ty);
        let inputs: Vec<_> = positions.iter().map(|&x| [x, bits, 0]).collect();
        for (size, width) in
            [x.constant(bits), y.clone()].iter().flat_map(|it| [1, 8, 255].map(|width| (it, width)))
        {
            let last = bits.wrapping_sub(width.into());
            for at in with_neighbours([last]).map(|it| x.constant(it)) {
                for position in
                    [at.clone(), x.binary(And, &at), x.compare(Ult, &at).select(&x, &at)]
                {
                    c.all(&inputs, [position.bounds(width, size), position.mask(width, size)]);
                }
                c.given(&Premise::Guard(x.compare(Ule, &at)), &inputs, [x.bounds(width, size)]);
                let decided =
                    [&x, &y].map(|it| it.compare(Ult, &at).select(&x.constant(5), &x.constant(9)));
                c.all(&inputs, decided.map(|it| x.bounds(width, size).binary(Add, &it)));
            }
            for (by, second) in [!1, !0, 0, 1, 7, 254].into_iter().flat_map(|by| [(by, 1), (by, 8)])
            {
                let moved = x.imm(Add, by);
                let both = [Expr::bounds, Expr::mask]
                    .map(|check| check(&x, width, size).binary(Xor, &check(&moved, second, size)));
                c.all(&inputs, both);
                c.given(
                    &Premise::Guard(moved.compare(Ult, size)),
                    &inputs,
                    [x.bounds(width, size)],
                );
            }
        }
    }
}

/// Checked loads in a loop, from an object at `z` whose size `y` is known to be about enough.
fn windows(c: &mut Comparer) {
    let wide = |it: &Expr| it.try_unary(UnaryOp::Zext).unwrap_or(it.clone());
    let [x, y, z] = params(c.ty);
    let (index, size, base) = (wide(&x), wide(&y), wide(&z));
    for least in [64, 65, 1 << 31, LOW_HALF] {
        let sizes = [least - 1, least, least + 1].map(|size| size & c.ty.mask());
        let inputs =
            [0, 1, 5, 6, 7, c.ty.mask()].map(|x| sizes.map(|size| [x, size, 1 << 20])).concat();
        let mut loads = Vec::new();
        let indices = [(index.imm(And, 7), 7), (index.imm(URem, 6), 5), (index.constant(0), 0)];
        for ((index, last), (shift, unit)) in
            indices.iter().flat_map(|it| [(0, 0), (3, 0), (0, 3)].map(|scale| (it, scale)))
        {
            let width = 8 >> unit;
            let room = (least >> unit) - u64::from(width) - (last << shift);
            for offset in [0, room, room + 1] {
                let position = index.imm(Shl, shift).imm(Add, offset);
                let checked = position.bounds(width, &size.imm(Shr, unit)).imm(Shl, unit);
                loads.push(base.binary(Add, &checked).load(I64, Access::BITS_64, 0));
            }
        }
        let premise = Premise::GuardedLoop(size.compare(Uge, &size.constant(least)));
        loads.into_iter().for_each(|load| c.given(&premise, &inputs, [load]));
    }
}

/// Checks against a count of elements, of an index that a test has bounded by some share of the size.
fn elements(c: &mut Comparer) {
    let wide = |it: &Expr| it.try_unary(UnaryOp::Zext).unwrap_or(it.clone());
    let [index, y, _] = params(c.ty).each_ref().map(wide);
    let size = y.imm(Or, 8);
    let inputs: Vec<_> = (0..9).flat_map(|x| (8..16).map(move |y| [x, y, 0])).collect();
    for (less, shift) in [0, 1, 3, 4].into_iter().flat_map(|less| [1, 2, 3].map(|it| (less, it))) {
        for cond in [Ult, Ule] {
            let premise = Premise::Guard(index.compare(cond, &size.imm(Sub, less).imm(Shr, shift)));
            for width in [1, 2] {
                c.given(&premise, &inputs, [index.bounds(width, &size.imm(Shr, 2))]);
            }
        }
    }
}

/// Tests for overflow, of constants and of values whose range is known.
fn overflows(c: &mut Comparer) {
    let [x, ..] = params(c.ty);
    let halves = [x.imm(Shr, 1), x.imm(Shr, 2), x.imm(Shr, (c.ty.bits() / 2 + 1).into())];
    let negative = halves.each_ref().map(|it| it.unary(UnaryOp::Not));
    let constants = of_type(VALUES, c.ty).into_iter().map(|bits| x.constant(bits));
    let all: Vec<Expr> = constants.chain(halves).chain(negative).chain([x.clone()]).collect();
    for &op in OverflowOp::ALL {
        c.all(&singles(c.ty), all.iter().flat_map(|a| all.iter().map(|b| a.overflows(op, b))));
    }
}
