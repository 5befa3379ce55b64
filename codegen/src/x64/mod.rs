//! The x86-64 machine, as both tiers see it.

mod reg;

pub use reg::{Class, Reg, RegSet, Regs};
