//! Generated programs on both tiers, against the interpreter and the checkers.

use std::env;

use stillpoint_tests::ir::search;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

#[test]
fn both_tiers_agree_with_the_interpreter() {
    let first = setting("STILLPOINT_SEED", 0);
    let failures = search(first..first + setting("STILLPOINT_PROGRAMS", 1000));
    let failures = failures.take(setting("STILLPOINT_FAILURES", 1) as usize);
    assert_eq!(failures.inspect(|failure| println!("{failure}")).count(), 0);
}
