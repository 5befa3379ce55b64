//! What the passes conclude about the counters of loops that start, end and wrap at edge values.
//!
//! Plain arithmetic first finds every value that the counters take. The loop's body then gets
//! *probes*: comparisons that fail only at the extremes among those values. An interval or a bound
//! that is too tight by one decides a probe, and the interpreter sees another result.

use std::string::{String, ToString};
use std::vec::Vec;
use std::{format, vec};

use allocator_api2::alloc::Global;
use fastrand::Rng;

use self::Latch::{Bypassed, Direct, Indirect, Overruled};
use super::compare::{Input, optimise, run};
use crate::ir::Condition::{self, Ne, Ule, Ult};
use crate::ir::{Module, Type};
use crate::opt::evaluate;
use crate::text;

const LOOPS: u64 = 1500;
/// A loop that has not ended faults after so many trips. It counts them by shifting a bit out, so
/// the passes do not know.
const MOST_TRIPS: u32 = 10;
const FUEL: u64 = 1 << MOST_TRIPS;
/// The most that the arguments `x` and `y` are.
const SPREAD: u64 = 3;

/// Where a counter starts, or its limit: `base + (parameter & mask)`.
#[derive(Clone, Copy)]
struct Operand {
    base: u64,
    /// 0 for a constant, [`SPREAD`] for a short interval, and all ones for a value that is unknown.
    mask: u64,
}

/// How the test leads back to the header.
#[derive(Clone, Copy)]
enum Latch {
    Direct,
    /// Through another block.
    Indirect,
    /// Also by a second back edge, which every other trip takes untested.
    Bypassed,
    /// The same, with the untested edge second.
    Overruled,
}

/// `i` goes from `start` by `step` while `cond` holds against `limit`, and `j` follows it.
struct Loop {
    ty: Type,
    start: Operand,
    step: u64,
    cond: Condition,
    limit: Operand,
    /// Whether the test is of `i + step`, and not of `i`.
    tests_next: bool,
    /// What must hold of `start` and `limit` for the loop to be entered.
    entry: Option<Condition>,
    latch: Latch,
    follower_start: Operand,
    follower_step: u64,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Loop {
    fn new(seed: u64) -> Loop {
        let random = &mut Rng::with_seed(seed);
        let ty = pick(random, &[Type::I32, Type::I64]);
        let (all, sign) = (ty.mask(), 1 << (ty.bits() - 1));
        // Most is concluded about a counter that rises to an unsigned limit, so half are of that kind.
        let (cond, step) = if random.bool() {
            (pick(random, &[Ult, Ult, Ule, Ne]), pick(random, &[1, 1, 1, 2, 3, 8, sign >> 1]))
        } else {
            let steps = [1, 2, 3, all, all - 1, all - 2, sign - 1, sign, sign + 1];
            (pick(random, Condition::ALL), pick(random, &steps))
        };
        let edges = [0, 0, 24, 24, 1 << 31, 1 << 32, sign];
        let near = |random: &mut Rng, base: u64| Operand {
            base: base.wrapping_add_signed(random.i64(-4..=1)) & all,
            mask: pick(random, &[0, SPREAD, SPREAD, all]),
        };
        let edge = pick(random, &edges);
        let limit = near(random, edge);
        let distance = step.wrapping_mul(random.u64(..6));
        let (start, edge) = (near(random, limit.base.wrapping_sub(distance)), pick(random, &edges));
        Loop {
            ty,
            start,
            step,
            cond,
            limit,
            tests_next: random.u32(..4) != 0,
            entry: pick(random, &[None, Some(Ult), Some(Ult), Some(Ule), Some(cond)]),
            latch: pick(random, &[Direct, Direct, Direct, Indirect, Bypassed, Overruled]),
            follower_start: near(random, edge),
            follower_step: step.wrapping_mul(pick(random, &[1, 2, 8, all])).wrapping_add(
                // Now and then it is no multiple.
                pick(random, &[0, 0, step - 1]),
            ) & all,
        }
    }

    /// `[i, j, limit]` in each trip.
    fn trips(&self, [x, y, _]: Input) -> Vec<[u64; 3]> {
        let add = |a: u64, b: u64| a.wrapping_add(b) & self.ty.mask();
        let value = |operand: Operand, parameter| add(operand.base, parameter & operand.mask);
        let (mut i, mut j) = (value(self.start, x), value(self.follower_start, x));
        let limit = value(self.limit, y);
        let holds = |cond, tested| evaluate::compare(cond, self.ty, tested, limit);
        let mut trips = Vec::new();
        let mut goes_on = self.entry.is_none_or(|cond| holds(cond, i));
        while goes_on && trips.len() < MOST_TRIPS as usize {
            trips.push([i, j, limit]);
            goes_on = holds(self.cond, if self.tests_next { add(i, self.step) } else { i })
                || (matches!(self.latch, Bypassed | Overruled) && trips.len() % 2 == 1);
            (i, j) = (add(i, self.step), add(j, self.follower_step));
        }
        trips
    }

    /// `@f(x, y, fuel, unused)`, which stores a hash of what each probe gives in each trip.
    fn text(&self, probes: &[String]) -> String {
        let Loop { ty, step, cond, follower_step, .. } = self;
        let mut lines = vec![format!("func @f(x: {ty}, y: {ty}, fuel: i64, unused: i32) {{")];
        for (name, parameter, Operand { base, mask }) in [
            ("start", "x", self.start),
            ("limit", "y", self.limit),
            ("follower", "x", self.follower_start),
        ] {
            lines.push(format!("{name}_part = and {parameter}, {mask:#x}"));
            lines.push(format!("{name} = add {name}_part, {base:#x}"));
        }
        if let Some(cond) = self.entry {
            lines.push(format!("enters = {cond} start, limit\nguard enters, fault 1"));
        }
        lines.push(format!(
            "jump top(start, follower, fuel, 0, 0)
            top(i: {ty}, j: {ty}, left: i64, odd: i32, hash0: i64):
            less = shr left, 1
            has_fuel = ne less, 0
            guard has_fuel, fault 2"
        ));
        for (n, probe) in probes.iter().enumerate() {
            // The operands are unknown, so the selection stays until the ranges decide it.
            lines.push(format!(
                "probe{n} = {probe}
                answer{n} = select probe{n}, less, fuel
                scaled{n} = mul hash{n}, 0x9e3779b1
                hash{} = add scaled{n}, answer{n}",
                n + 1
            ));
        }
        let (hash, tested) = (probes.len(), if self.tests_next { "next" } else { "i" });
        let again = format!("top(next, follows, less, flipped, hash{hash})");
        lines.push(format!(
            "store [context], hash{hash}
            store [context+8], less
            next = add i, {step:#x}
            follows = add j, {follower_step:#x}
            flipped = xor odd, 1
            stays = {cond} {tested}, limit"
        ));
        lines.push(match self.latch {
            Direct => format!("branch stays, {again}, done"),
            Indirect => {
                format!("branch stays, latch, done\nlatch:\nstore [context+16], i\njump {again}")
            }
            Bypassed => {
                format!("branch flipped, {again}, latch\nlatch:\nbranch stays, {again}, done")
            }
            Overruled => {
                format!("branch stays, {again}, latch\nlatch:\nbranch flipped, {again}, done")
            }
        });
        lines.join("\n") + "\ndone:\nreturn\n}\n"
    }
}

/// Comparisons that only just fail in one of `trips`, and those of the counters with the limit.
fn probes(trips: &[[u64; 3]]) -> Vec<String> {
    let mut probes = ["ult i, limit", "ule i, limit", "ult j, limit"].map(String::from).to_vec();
    for (index, counter) in ["i", "j"].into_iter().enumerate() {
        let values = || trips.iter().map(|trip| trip[index]);
        probes.extend(values().min().map(|least| format!("ugt {counter}, {least:#x}")));
        probes.extend(values().max().map(|most| format!("ult {counter}, {most:#x}")));
    }
    probes
}

/// How loop number `seed` comes out wrong, if it does.
fn mistake(seed: u64, transform: impl Fn(&mut Module<'static>)) -> Option<String> {
    let this = Loop::new(seed);
    let inputs = [[0, 0], [0, SPREAD], [SPREAD, 0], [SPREAD, SPREAD], [1, 2]];
    let inputs = inputs.map(|[x, y]| [x, y, FUEL]);
    let source = this.text(&probes(&inputs.map(|input| this.trips(input)).concat()));
    let before = text::parse(&source, &Global).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let mut after = before.try_clone().unwrap();
    transform(&mut after);
    inputs.into_iter().find_map(|input| {
        let [expected, found] =
            [&before, &after].map(|module| run(module, module.find("f").unwrap(), 2, input, 1));
        // The probes are only sharp if the arithmetic above describes this loop.
        let trips = this.trips(input).len();
        let left = if trips == 0 { 0 } else { FUEL >> trips };
        assert_eq!(expected.1[8..16], left.to_le_bytes(), "{input:x?}\n{source}");
        (found != expected).then(|| {
            let (before, after) = (text::print(&before), text::print(&after));
            format!("{before}\nbecomes\n{after}\n{input:x?} should give {expected:x?}, and gives {found:x?}")
        })
    })
}

#[test]
fn counters_keep_their_extremes() {
    for seed in 0..LOOPS {
        if let Some(mistake) = mistake(seed, optimise) {
            panic!("loop {seed}:\n{mistake}");
        }
    }
}

#[test]
fn a_probe_that_is_wrong_only_at_the_extreme_is_noticed() {
    let plant = |module: &mut Module<'static>| {
        let wrong = text::print(module).to_string().replace("= ugt ", "= uge ");
        *module = text::parse(&wrong, &Global).unwrap();
    };
    assert!((0..20).filter(|&seed| mistake(seed, plant).is_some()).count() >= 10);
}
