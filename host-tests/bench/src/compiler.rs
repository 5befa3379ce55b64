//! Stillpoint's compiler, set up as the peers are: for this CPU, with no verifier.

use anyhow::Result;
use stillpoint_alloc::{Allocator, Budget, System};
use stillpoint_codegen::ir::Module;
use stillpoint_codegen::{Compiler, Options, Target, Verify};

pub use stillpoint_codegen::Tier;

pub const TIERS: [(&str, Tier); 2] = [("opt", Tier::Opt), ("fast", Tier::Fast)];

pub fn new(tier: Tier, allocator: &(impl Allocator + Sync)) -> Compiler<'_> {
    let mut options = Options::new(tier);
    options.verify = Verify::Never;
    Compiler::new(allocator, Target::native(), options)
}

/// The most memory that is held at once while a module is built and compiled.
pub fn peak_heap(
    tier: Tier,
    build: impl FnOnce(&Budget<System>) -> Result<Module<'_>>,
) -> Result<f64> {
    let budget = Budget::unlimited(System);
    new(tier, &budget).compile(&mut build(&budget)?)?;
    Ok(budget.peak() as f64)
}
