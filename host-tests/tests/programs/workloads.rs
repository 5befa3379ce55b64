//! The benchmarks' programs give their results.

use std::fs;

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::{CompileOptions, Target, Tier};
use stillpoint_tests::bpf::{Engine, call, instantiate, limits, load};

use crate::{Known, MEMORY, check_matrix, image_of, is_full, sample};

/// Each workload moves all its objects some tens of times.
const STRESS: u32 = 250_000;

/// The opt tier runs every workload of a kind, and the fast tier a sample.
fn check_each(kind: &str) {
    let workloads = Known::all("workloads", kind);
    for engine in Engine::selected() {
        let step = match engine {
            Engine::Opt => 1,
            Engine::Fast => 2,
            // Those take seconds for each.
            _ if kind == "managed" || is_full() => workloads.len(),
            _ => continue,
        };
        for known in sample(workloads.iter().rev(), step) {
            known.check(&image_of(&known.path), engine, 0, "");
        }
    }
}

#[test]
fn plain_workloads_give_their_results() {
    check_each("plain");
}

#[test]
fn managed_workloads_give_their_results_in_64_mib() {
    check_each("managed");
}

#[test]
fn extra_workloads_give_their_results() {
    check_each("extra");
}

/// The last workload of a kind that allocates runs on both tiers, or in a full run each on every engine.
fn check_under_stress(kind: &str) {
    let (mut workloads, engines) = (Known::all("workloads", kind), Engine::selected());
    workloads.retain(|known| fs::read_to_string(&known.path).unwrap().contains("gc_"));
    assert!(!workloads.is_empty());
    for engine in
        engines.into_iter().filter(|&it| is_full() || matches!(it, Engine::Opt | Engine::Fast))
    {
        for known in sample(workloads.iter().rev(), workloads.len()) {
            assert!(known.check(&image_of(&known.path), engine, STRESS, "") > 1);
        }
    }
}

#[test]
fn managed_workloads_give_their_results_under_stress() {
    check_under_stress("managed");
}

#[test]
fn extra_workloads_give_their_results_under_stress() {
    check_under_stress("extra");
}

#[test]
fn managed_workloads_give_their_results_from_every_clang() {
    check_matrix(&Known::all("workloads", "managed"), 163, 0);
}

#[test]
fn workloads_give_their_results_unchecked_and_hardened() {
    let workloads = ["plain", "managed"].into_iter().flat_map(|kind| Known::all("workloads", kind));
    for known in sample(workloads, 9) {
        let program = load(&image_of(&known.path), Engine::Interp);
        for tier in [Tier::Opt, Tier::Fast] {
            let options = CompileOptions::new().tier(tier);
            // SAFETY: the workloads run to their end with the checks in.
            let unchecked = unsafe { options.unchecked() };
            for options in [unchecked, options.target(Target::native().hardened(7))] {
                let mut instance =
                    instantiate(&program.compile(&options, &MappedCode).unwrap(), &limits());
                assert_eq!(
                    call(&mut instance, &mut vec![0; MEMORY]),
                    Ok(known.result),
                    "{options:?}"
                );
            }
        }
    }
}
