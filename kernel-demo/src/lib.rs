#![doc = include_str!("../README.md")]
#![no_std]

extern crate alloc;

// These serve the kernel and the command, which are released together. Others embed
// `stillpoint-bpf`, and read `engine` as an example of how.
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod protocol;
