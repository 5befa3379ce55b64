//! Generated programs on every engine. `STILLPOINT_PROGRAMS` and `STILLPOINT_SEED` choose which,
//! and `ebpf-campaign` shrinks one that fails.

use stillpoint_bpf::FaultKind;
use stillpoint_tests::bpf::differential::{Comparison, compare, compare_planted, shrink};
use stillpoint_tests::bpf::{Engine, generate};

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn the_engines_agree_with_the_interpreter() {
    let (first, count) = (setting("STILLPOINT_SEED", 0), setting("STILLPOINT_PROGRAMS", 200));
    let engines: Vec<_> = Engine::selected().into_iter().filter(|&e| e != Engine::Interp).collect();
    let mut compared = 0;
    for seed in first..first + count {
        match compare(&generate::program(seed), seed, &engines) {
            Comparison::Different(engine, how) => panic!("seed {seed} on {engine:?}: {how}"),
            Comparison::Same(_) => compared += 1,
            _ => {}
        }
    }
    assert!(compared >= count * 3 / 4, "only {compared} of {count} programs could be compared");
}

#[test]
fn programs_finish_and_fault_in_every_way() {
    use FaultKind::*;
    let endings: Vec<_> =
        (0..1000).map(|seed| compare(&generate::program(seed), seed, &[])).collect();
    for ending in [None, Some(OutOfBounds), Some(NullPointer), Some(BadPointer), Some(ReadOnly)] {
        assert!(endings.contains(&Comparison::Same(ending)), "none ends with {ending:?}");
    }
    assert!(endings.contains(&Comparison::DependsOnAddresses));
}

#[test]
fn planted_miscompiles_are_found_and_shrunk() {
    for (from, to) in
        [("arsh", "rsh"), ("ldxsb", "ldxb"), ("jslt", "jsle"), ("call memmove", "mov r0, r1")]
    {
        let differs = |source: &str, seed| {
            matches!(
                compare_planted(source, seed, &[Engine::Interp], from, to),
                Comparison::Different(..)
            )
        };
        let seed = (0..200).find(|&seed| differs(&generate::program(seed), seed)).expect(from);
        let small = shrink(&generate::program(seed), |source| differs(source, seed));
        assert!(small.contains(from) && small.lines().count() < 60, "{small}");
    }
}
