//! Generated programs on both tiers, against the interpreter and the checkers.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::thread;

use stillpoint_codegen::ir::Func;
use stillpoint_codegen::{Observer, Snapshot, Tier};
use stillpoint_tests::ir::{
    Failure, Outcome, Setup, generate, generate_for_collector, isolate, search,
};

use crate::setting;

const MOST_FAILURES: usize = 15;

fn failures_among(seeds: Range<u64>) -> Vec<Failure> {
    let failures = search(seeds).take(MOST_FAILURES);
    failures.inspect(|failure| println!("seed {}: {}", failure.seed, failure.message)).collect()
}

#[test]
fn both_tiers_agree_with_the_interpreter() {
    let (first, count) = (setting("STILLPOINT_SEED", 0), setting("STILLPOINT_PROGRAMS", 1000));
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let failures: Vec<Failure> = thread::scope(|scope| {
        let share = |core| first + count * core / cores..first + count * (core + 1) / cores;
        let workers = (0..cores).map(share).map(|seeds| scope.spawn(|| failures_among(seeds)));
        workers.collect::<Vec<_>>().into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    for failure in failures.iter().take(setting("STILLPOINT_SHRINK", 1) as usize) {
        println!("{}", failure.file_test());
    }
    assert!(failures.is_empty());
}

/// Code that it cannot run is only compiled and checked, here and in the file tests.
#[test]
fn this_processor_runs_the_code_for_every_target() {
    for feature in ["bmi2", "movbe", "popcnt", "sse41"] {
        let mut setup = Setup::default();
        assert!(setup.apply(feature));
        if !setup.runs_here() {
            stillpoint_tests::skip(&format!("this processor lacks {feature}"));
        }
    }
}

#[test]
fn the_collector_s_stress_finds_the_barriers_missing_from_generated_programs() {
    let is_caught = |&seed: &u64| {
        let [twin, case] = generate_for_collector(seed, false);
        let (expected, stress) = (twin.expected().unwrap(), NonZeroU64::new(1));
        // SAFETY: the process is set apart, and the case is the twin of the expected one.
        let run = || unsafe { case.agrees_with_stress(Tier::Fast, &expected, stress) }.map(drop);
        let outcome = isolate(20, run);
        outcome
            .inspect_err(|why| assert!(why.contains("no write barrier"), "{seed}: {why}"))
            .is_err()
    };
    let caught = (0..40).filter(is_caught).count();
    assert!(caught >= 10, "{caught} of 40");
}

/// The features that the generator is relied on for, as they appear in a program's text.
const FEATURES: &str = "no_sse,bmi2,movbe,popcnt,endbr,hardened,no_entry_polls,no_back_edge_polls,\
    no_call_safepoints,no_register_roots,unpolled_trips,poll @poll,always_inline,polled, leaf,\
    call @stop,memory 100,roots 12, mask ,:ref,ref2 = ,lane1,f32 = ,sqrt,offset,ref_to_int,\
    int_to_ref,select,switch,invoke,call @observe,live_in,statepoint, as (,guard,cmpxchg,atomic,\
    class 2,volatile,speculatable,debug_value,debug_declare,sdiv,smulhi, cold:,\
    = bounds,= mask,[context+672],ref_bits,= immediate,spare 0x6,tags 0xfffe,\
    clz,ctz,fneg,fabs,fmin,nearest,mul_overflows,fence,unreachable, tail,data $d0,poll deopt,\
    invalidation,call @make";

#[test]
fn the_generator_has_every_feature_and_most_programs_run_to_their_end() {
    let cases: Vec<_> = (0..300).map(|seed| generate(seed, true)).collect();
    let text: String = cases.iter().map(ToString::to_string).collect();
    for feature in FEATURES.split(',') {
        assert!(text.contains(feature), "no program has `{feature}`");
    }
    let outcomes: Vec<_> = cases.iter().map(|case| case.expected().unwrap().outcome).collect();
    let count = |is: fn(&Outcome) -> bool| outcomes.iter().filter(|&outcome| is(outcome)).count();
    assert!(count(|it| matches!(it, Outcome::Returned(_))) > 220);
    assert!(count(|it| matches!(it, Outcome::Fault(..))) > 0);
    assert!(count(|it| matches!(it, Outcome::Thrown(_))) > 0);
}

/// How many functions each of the passes for side exits has changed.
#[derive(Default)]
struct Changes {
    text: String,
    counts: BTreeMap<&'static str, usize>,
}

impl Observer for Changes {
    fn after_pass(&mut self, pass: &'static str, _: Func, code: Snapshot<'_>) {
        // Each pass for side exits comes right after another that is listed.
        let passes = "simplify thread escape hoist unswitch peel stride exit-checks";
        if passes.split(' ').any(|it| it == pass) {
            let before = std::mem::replace(&mut self.text, code.to_string());
            *self.counts.entry(pass).or_default() += usize::from(before != self.text);
        }
    }
}

#[test]
fn generated_programs_give_the_passes_for_side_exits_work() {
    let mut changes = Changes::default();
    for mut case in (0..150).map(|seed| generate(seed, false)) {
        case.setup.compile(&mut case.module, Tier::Opt, Some(&mut changes)).unwrap();
    }
    println!("{:?}", changes.counts);
    assert!(changes.counts.values().all(|&count| count >= 3));
}
