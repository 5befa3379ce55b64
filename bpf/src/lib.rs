//! Managed eBPF: memory-safe, garbage-collected eBPF with a no_std JIT.

#![no_std]
#![deny(unsafe_code)]
#![allow(dead_code)]

#[cfg(test)]
extern crate std;

mod analysis;
mod cancel;
mod code;
mod engine;
mod error;
mod fault;
pub mod limits;
mod lower;
mod maps;
mod native;
mod options;
mod shared;
mod standard;

pub use code::EntryKind;
pub use fault::{Fault, FaultKind, Trap};
pub use cancel::Canceller;
pub use error::{Error, ErrorKind};
pub use maps::{MapDefinition, MapType};
pub use options::{CompileOptions, CompileStats, HeapStats, Limits, Tier};
