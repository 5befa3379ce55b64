//! The command as its users call it, with the real clang, QEMU and kernel.

#![cfg(feature = "kernel")]

mod c_library;
mod captures;
mod compile;
mod cpus;
mod failures;
mod firewall;
mod kernel;
mod limits;
mod linking;
mod linux;
mod lox;
mod observers;
mod output;
mod packets;
mod program_types;
mod released;
mod run;
mod settings;
mod shell;
mod support;
mod terminal;
mod third_party;
mod torture;
mod trusted;
mod xdp_filter;
