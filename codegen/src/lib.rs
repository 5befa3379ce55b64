#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

#[doc(hidden)]
pub mod mem;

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
mod fast;
mod gc;
mod inline;
mod mir;
mod opt;
mod regalloc;

pub use allocator_api2::alloc::Allocator;
pub use compile::{Compiler, Observer, Options, Snapshot, Tier, Verify};
pub use error::Error;
#[doc(inline)]
pub use mem::{Fallible, OutOfMemory};
pub use x64::{Object, Target};
