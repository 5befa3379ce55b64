//! Generated programs against the checker.

mod faults;
mod generate;
mod maps;
mod program;
mod quality;

use allocator_api2::alloc::Global;
use stillpoint_mem::{Arena, Memory};

use super::VType;
use generate::generate;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
fn generated_programs_pass_the_checker() {
    let first = setting("STILLPOINT_SEED", 0);
    for seed in first..first + setting("STILLPOINT_PROGRAMS", 1000) {
        let outcome = std::panic::catch_unwind(|| generate(seed).allocated(|_, _| ()));
        assert!(outcome.is_ok(), "STILLPOINT_SEED={seed}");
    }
}

#[test]
fn only_many_roots_through_many_blocks_are_declined() {
    let is_taken = |kind, values, blocks| {
        let mut p = program::Program::new();
        let values: std::vec::Vec<_> = (0..values).map(|_| p.define(kind)).collect();
        p.call();
        for block in 1..blocks {
            p.branch(&[(block, &[])]);
            p.block(program::ENTRY, &[]);
        }
        p.read(&values);
        let arena = Arena::new(Memory::new(&Global));
        super::allocate(&p.function(), &[], &arena).unwrap().is_some()
    };
    assert!(!is_taken(VType::Ref, 1025, 1025));
    assert!(is_taken(VType::Ref, 1024, 1025) && is_taken(VType::Ref, 1025, 1024));
    assert!(is_taken(VType::I64, 1025, 1025));
}

#[test]
fn many_roots_through_the_many_edges_of_one_block_are_declined() {
    let mut p = program::Program::new();
    let values: std::vec::Vec<_> = (0..1025).map(|_| p.define(VType::Ref)).collect();
    p.call();
    p.branch(&[(1, &[][..]); 2050]);
    p.block(program::ENTRY, &[]);
    p.read(&values);
    let arena = Arena::new(Memory::new(&Global));
    assert!(super::allocate(&p.function(), &[], &arena).unwrap().is_none());
}
