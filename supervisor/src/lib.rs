#![doc = include_str!("../README.md")]
#![no_std]

extern crate alloc;

// Each module uses only those in the groups above it.
pub mod protocol;

mod environment;
mod flow;
mod frame;

mod lock;
mod output;

mod program;

pub mod ebpf;
pub mod ir;
mod packet_hook;

mod lox;

mod table;

pub use environment::{CancelFn, Environment, STACK_RESERVE};
pub use frame::Frame;
pub use output::DeferredOutput;
pub use packet_hook::{PacketHook, PacketMetadata};
pub use table::Supervisor;
