//! Stillpoint's two tiers, and the settings of Cranelift that answer to them.

use anyhow::Result;
use clap::ValueEnum;
use stillpoint_alloc::{Allocator, Budget, System};
use stillpoint_codegen::ir::Module;
use stillpoint_codegen::{Compiler, Options, Target, Tier, Verify};

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    Opt,
    Fast,
}

pub const LEVELS: [Level; 2] = [Level::Opt, Level::Fast];

impl Level {
    pub fn tier_name(self) -> &'static str {
        ["opt", "fast"][self as usize]
    }

    pub fn cranelift_name(self) -> &'static str {
        ["speed", "single_pass"][self as usize]
    }

    /// Stillpoint's compiler for this processor.
    pub fn compiler(self, verify: Verify, allocator: &(impl Allocator + Sync)) -> Compiler<'_> {
        let mut options = Options::new([Tier::Opt, Tier::Fast][self as usize]);
        options.verify = verify;
        Compiler::new(allocator, Target::native(), options)
    }

    /// The most memory that is held at once while a module is built and compiled.
    pub fn peak_heap(
        self,
        build: impl FnOnce(&Budget<System>) -> Result<Module<'_>>,
    ) -> Result<f64> {
        let budget = Budget::unlimited(System);
        self.compiler(Verify::Never, &budget).compile(&mut build(&budget)?)?;
        Ok(budget.peak() as f64)
    }
}
