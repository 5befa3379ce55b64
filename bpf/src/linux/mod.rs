//! Linux's helpers and verdicts, written on the interface that any host has.

mod co_re;
mod printk;
mod refusals;
mod settings;
mod standard;
mod xdp;

pub use standard::Platform;
pub use xdp::Verdict;
