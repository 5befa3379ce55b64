//! Generated programs on every engine. `STILLPOINT_PROGRAMS` and `STILLPOINT_SEED` choose which,
//! and `ebpf-campaign` shrinks one that fails.

use std::sync::LazyLock;

use stillpoint_bpf::FaultKind;
use stillpoint_tests::bpf::differential::{
    Comparison, are_enough, compare, compare_planted, shrink,
};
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
    assert!(are_enough(compared, count), "only {compared} of {count} programs could be compared");
}

#[test]
fn programs_finish_and_fault_in_every_way() {
    use FaultKind::*;
    let endings: Vec<_> =
        (0..1000).map(|seed| compare(&generate::program(seed), seed, &[])).collect();
    let faults = [OutOfBounds, NullPointer, BadPointer, ReadOnly, Trap];
    for ending in faults.map(Some).into_iter().chain([None]) {
        assert!(endings.contains(&Comparison::Same(ending)), "none ends with {ending:?}");
    }
    assert!(endings.contains(&Comparison::DependsOnAddresses));
}

fn differs(source: &str, seed: u64, (from, to): (&str, &str)) -> bool {
    let planted = || compare_planted(source, seed, &[Engine::Interp], from, to);
    source.contains(from) && matches!(planted(), Comparison::Different(..))
}

/// The shortest of the first programs that shows a change of its text, with its seed.
#[track_caller]
fn showing(change: (&str, &str)) -> (String, u64) {
    static PROGRAMS: LazyLock<Vec<(String, u64)>> = LazyLock::new(|| {
        let mut all: Vec<_> = (0..600).map(|seed| (generate::program(seed), seed)).collect();
        all.sort_by_key(|(source, _)| source.len());
        all
    });
    PROGRAMS.iter().find(|(source, seed)| differs(source, *seed, change)).expect(change.0).clone()
}

#[test]
fn planted_miscompiles_are_found_and_shrunk() {
    for change in
        [("arsh", "rsh"), ("ldxsb", "ldxb"), ("jslt", "jsle"), ("call memmove", "mov r0, r1")]
    {
        let (source, seed) = showing(change);
        let small = shrink(&source, |source| differs(source, seed, change));
        assert!(small.contains(change.0) && small.lines().count() < 60, "{small}");
    }
}

/// Each change is noticed only if some program runs that part, and its outcome depends on it.
#[test]
fn planted_faults_in_what_clang_has_added_are_found() {
    for change in [
        ("gotox r", "mov r0, r"),
        ("may_goto", "jne r10, r10,"),
        ("ldaxdw", "ldxw"),
        ("stlxdw", "stxw"),
        ("[r11+16]", "[r11+8]"),
        (", pair", ""),
        ("frame 32256", "frame 512"),
        ("call _Exit", "mov r0, 0"),
        ("call gc_size", "call gc_len"),
    ] {
        showing(change);
    }
}

#[test]
fn planted_faults_in_linuxs_helpers_are_found() {
    for change in [
        ("call 44", "mov r0, 0"),
        ("call 54", "mov r0, 0"),
        ("call 65", "mov r0, 0"),
        ("call 132", "call 133"),
        ("call 133", "call 132"),
        ("call 93", "call 94"),
        ("call 94", "call 93"),
        ("call 12\nmov r0, 5", "mov r0, 5"),
        ("and r3, 3\ncall 12", "mov r0, 0"),
        ("call 181", "mov r0, r1"),
        ("call 164", "mov r0, 0"),
        ("lddw r1, outer\ncall 1", "lddw r0, m0"),
        ("stw [r10", "stdw [r10"),
    ] {
        showing(change);
    }
}

fn is_found(source: &str, engine: Engine, from: &str, to: &str) -> bool {
    let planted = compare_planted(&source.replace("; ", "\n"), 0, &[engine], from, to);
    matches!(planted, Comparison::Different(..))
}

#[test]
fn only_the_part_that_depends_on_addresses_is_excused() {
    let returns_address = "stb [r1], 7; mov r0, r10; add r0, 1; exit";
    let stores_address = "stxdw [r1], r10; mov r0, 7; exit";
    for engine in Engine::ALL {
        assert!(!is_found(returns_address, engine, "add r0, 1", "add r0, 2"), "{engine:?}");
        assert!(is_found(returns_address, engine, ", 7", ", 8"), "{engine:?}");
        assert!(is_found(stores_address, engine, ", 7", ", 8"), "{engine:?}");
    }
}

#[test]
fn whether_the_entrys_memory_is_where_it_was_depends_on_addresses() {
    let source = "mul r1, 3; lddw r2, last; ldxdw r3, [r2]; stxdw [r2], r1; mov r0, 0; \
        jne r1, r3, +1; mov r0, 1; exit; .data; last: .quad 0";
    let comparison = compare(&source.replace("; ", "\n"), 0, &Engine::ALL);
    assert_eq!(comparison, Comparison::DependsOnAddresses);
}

#[test]
fn the_calls_before_a_limit_are_compared() {
    let endless_second_call = "lddw r2, calls; ldxdw r0, [r2]; spin: jne r0, 0, spin; \
        stdw [r2], 1; mov r0, 7; exit; .data; calls: .quad 0";
    let source = endless_second_call.replace("; ", "\n");
    assert_eq!(compare(&source, 0, &Engine::ALL), Comparison::HitLimit);
    for engine in Engine::ALL {
        assert!(is_found(endless_second_call, engine, ", 7", ", 8"), "{engine:?}");
    }
}

#[test]
fn an_allocation_that_only_some_engines_have_room_for_is_a_limit() {
    let source = |count| {
        format!("mov r1, 16; mov r2, {count}; call gc_try_calloc; jeq r0, 0, +1; mov r0, 7; exit")
    };
    // Without the analysis a word takes twice the room.
    let large = source(32792).replace("; ", "\n");
    assert_eq!(compare(&large, 0, &[Engine::OptWithoutAnalysis]), Comparison::HitLimit);
    let faulting = large.replace("gc_try_calloc", "gc_calloc");
    assert_eq!(compare(&faulting, 0, &[Engine::OptWithoutAnalysis]), Comparison::HitLimit);
    assert!(is_found(&source(10), Engine::Opt, "r0, 7", "r0, 8"));
    assert!(is_found(&source(10).replace("try_", ""), Engine::Opt, "r2, 10", "r2, 1000000"));
}

#[test]
fn a_search_that_compares_too_little_fails() {
    assert!(are_enough(95_000, 100_000) && are_enough(8, 10));
    assert!(!are_enough(85_000, 100_000) && !are_enough(0, 3));
}
