#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod context;
pub mod debug;
pub mod interp;
pub mod ir;
pub mod tables;
pub mod text;
pub mod verify;
pub mod x64;

mod analysis;
mod compile;
mod error;
mod gc;
mod inline;
mod opt;
mod regalloc;

pub use compile::{Compiler, Observer, Options, Snapshot, Tier, Verify};
pub use error::Error;
pub use stillpoint_mem::{Allocator, Fallible, OutOfMemory};
pub use x64::{Object, Target};
