#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(test)]
extern crate std;

pub mod heap;

mod call;
mod invalidation;
#[cfg(feature = "registry")]
mod registry;
mod stubs;
mod thread;
mod trap;
mod walk;
mod world;

pub use call::{Arguments, Call, Code, Host, PreparedCall, Results, STACK_RESERVE};
pub use invalidation::Resumption;
#[cfg(feature = "registry")]
pub use registry::{InstallError, Installed, Registry};
pub use thread::Thread;
pub use trap::{Backtrace, Corruption, Trap};
pub use walk::{DeoptState, Frame, Frames, Stack, Value};
pub use world::StoppedWorld;
