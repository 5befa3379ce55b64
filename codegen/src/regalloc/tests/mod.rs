//! Generated programs against the checker.

mod faults;
mod generate;
mod maps;
mod program;
mod quality;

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
