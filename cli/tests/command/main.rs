//! The command as its users call it, with the real clang, QEMU and kernel.

#![cfg(feature = "kernel")]

mod captures;
mod compile;
mod failures;
mod firewall;
mod kernel;
mod limits;
mod output;
mod packets;
mod program_types;
mod released;
mod run;
mod shell;
mod support;
mod terminal;
mod trusted;
mod xdp_filter;
