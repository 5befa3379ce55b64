//! The x86-64 machine, as both tiers see it.

mod asm;
mod reg;
mod target;

#[doc(hidden)]
pub use asm::*;
pub use reg::{Class, Reg, RegSet, Regs};
pub use target::{Target, Thunks};
