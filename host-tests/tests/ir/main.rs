//! The compiler against generated programs, and the tools that look at its output.

mod allocation;
mod checker;
mod crowded;
mod elf;
mod fuzzed;
mod generated;
mod pitfalls;

use stillpoint_codegen::Tier;

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];

/// The number in the environment variable `name`.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}
