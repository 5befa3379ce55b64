//! Linux's helpers and verdicts, written on the interface that any host has.

mod printk;
mod standard;
mod xdp;

pub use standard::Platform;
pub use xdp::Verdict;
