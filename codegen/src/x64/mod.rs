//! The x86-64 machine, and all that the two tiers share.
//!
//! An embedder needs two things from here: the [`Target`] to compile for, and the [`Object`] that a
//! compile gives. `docs/reference/abi.md` describes the code.

pub(crate) mod abi;
mod asm;
pub mod context;
mod displacement;
mod emit;
#[cfg(feature = "fast")]
pub(crate) mod fast;
mod frame;
mod loc;
#[cfg(feature = "opt")]
pub(crate) mod mir;
mod object;
mod registers;
mod target;

pub(crate) use asm::*;
pub(crate) use displacement::{Displacement, frame_offset};
pub(crate) use emit::{FaultReport, FunctionEmitter, ModuleEmitter};
pub(crate) use frame::FrameBuilder;
pub use frame::FrameLayout;
pub(crate) use loc::{Loc, Rvalue};
pub use object::{CompiledFunction, Note, Object, Relocation, WriteError};
pub use target::{Target, Thunks};

pub use crate::register::{Reg, RegClass, RegSet, Regs};
