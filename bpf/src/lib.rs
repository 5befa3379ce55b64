//! Managed eBPF: memory-safe, garbage-collected eBPF with a no_std JIT.

#![no_std]
#![deny(unsafe_code)]
#![allow(dead_code)]

#[cfg(test)]
extern crate std;

mod analysis;
mod code;
mod engine;
mod fault;
mod lower;
mod native;

pub use code::EntryKind;
pub use fault::{Fault, FaultKind, Trap};
