//! The programs of `cases/`: the legal ones give their results, and the faulty ones are stopped.

use std::fs;
use std::time::Duration;

use stillpoint_alloc::MappedCode;
use stillpoint_bpf::{CompileOptions, Target, Tier};
use stillpoint_tests::bpf::{Engine, call, call_within, instantiate, limits, load};
use stillpoint_tests::repository;

use crate::{Known, MEMORY, check_matrix, image_of};

#[test]
fn legal_cases_give_their_results_while_every_object_moves() {
    for known in Known::all("cases", "legal") {
        let image = image_of(&known.path);
        for engine in Engine::selected() {
            known.check(&image, engine, 0, "");
            known.check(&image, engine, 1, "");
        }

        let program = load(&image, Engine::Interp);
        for tier in [Tier::Opt, Tier::Fast] {
            let options = CompileOptions::new().tier(tier);
            // SAFETY: the case has just run to its end with the checks in.
            let unchecked = unsafe { options.unchecked() };
            let hardened = options.target(Target::native().hardened(7));
            for options in [unchecked, unchecked.without_analysis(), hardened] {
                let compiled = program.compile(&options, &MappedCode).unwrap();
                let result =
                    call(&mut instantiate(&compiled, &limits().gc_stress(3)), &mut vec![0; MEMORY]);
                assert_eq!(result, Ok(known.result), "{} with {options:?}", known.path.display());
            }
        }
    }
}

#[test]
fn legal_cases_give_their_results_from_every_clang() {
    check_matrix(&Known::all("cases", "legal"), 107, 1);
}

/// The cases whose faulting offset depends on virtual addresses.
const SPACED: [&str; 2] = ["reaches_neighbour.c", "straddled_pointers.c"];

#[test]
fn faulty_cases_stop_with_their_kind_and_the_instance_runs_again() {
    for file in fs::read_dir(repository().join("host-tests/cases/faulty")).unwrap() {
        let path = file.unwrap().path();
        let (source, image) = (fs::read_to_string(&path).unwrap(), image_of(&path));
        let kind = source.strip_prefix("/* Must stop with: ").and_then(|it| it.split(" */").next());
        let timeout = Duration::from_millis(if kind == Some("timeout") { 20 } else { 60_000 });
        let heap = if kind == Some("out of memory") { 2 << 20 } else { 64 << 20 };
        let mut explanations = Vec::new();
        for engine in Engine::selected() {
            let program = load(&image, engine);
            let mut instance = instantiate(&program, &limits().heap(heap));
            for _ in 0..2 {
                let fault = call_within(&mut instance, &mut vec![0; MEMORY], timeout).unwrap_err();
                assert_eq!(Some(fault.kind().name()), kind, "{} on {engine:?}", path.display());
                assert!(instance.verify_heap(), "{} on {engine:?}", path.display());
                explanations.push(program.explain(&fault).to_string());
            }
        }
        // Where a limit strikes, and how far apart objects are, is up to the engine.
        let is_exact = !matches!(kind, Some("timeout" | "stack overflow" | "out of memory"));
        if is_exact && !SPACED.iter().any(|name| path.ends_with(name)) {
            explanations.dedup();
            assert_eq!(explanations.len(), 1, "{explanations:#?}");
        }
    }
}
