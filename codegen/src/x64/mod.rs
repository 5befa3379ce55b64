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
mod link;
mod loc;
#[cfg(feature = "opt")]
pub(crate) mod mir;
mod module;
mod object;
mod reg;
mod target;

#[doc(hidden)]
pub use asm::*;
pub(crate) use displacement::{Displacement, frame_offset};
pub(crate) use emit::FunctionEmitter;
#[doc(hidden)]
pub use emit::Note;
pub(crate) use frame::Frame;
pub use frame::FrameLayout;
pub(crate) use loc::{Loc, Source};
pub(crate) use module::ModuleEmitter;
pub use object::{CompiledFunction, Object, Relocation, WriteError};
pub use reg::{Class, Reg, RegSet, Regs};
pub use target::{Target, Thunks};
