//! The command as its users call it, with the real clang, QEMU and kernel.

#![cfg(feature = "boot")]

mod compile;
mod failures;
mod firewall;
mod kernel;
mod packets;
mod run;
mod shell;
mod support;
mod terminal;
mod xdp_filter;
