#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]
// Features leave out whole modules. What only those use stays, and the linker drops it.
#![cfg_attr(
    not(all(feature = "opt", feature = "text", feature = "debug")),
    allow(dead_code, unused_imports)
)]

#[cfg(test)]
extern crate std;

#[cfg(feature = "debug")]
pub mod debug;
pub mod interp;
pub mod ir;
pub mod tables;
#[cfg(feature = "text")]
pub mod text;
pub mod verify;
pub mod x64;

mod analysis;
mod cleanup;
#[cfg(feature = "fast")]
mod compile;
mod gc;
mod inline;
#[cfg(feature = "opt")]
mod opt;
mod options;
#[cfg(feature = "opt")]
mod regalloc;
mod register;

#[cfg(feature = "fast")]
pub use compile::{Compiler, Observer, Snapshot};
pub use ir::error::Error;
pub use options::{Options, Tier, Verify};
pub use stillpoint_mem::{Allocator, Fallible, OutOfMemory};
pub use x64::{Object, Target, context};
