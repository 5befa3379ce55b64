#![doc = include_str!("../README.md")]
#![no_std]

extern crate alloc;

mod bytecode;
mod classes;
mod interpreter;
mod jit;
mod operations;
mod parser;
mod profile;
mod stack;
mod strings;
mod value;
mod vm;

pub use bytecode::Program;
pub use parser::SyntaxErrors;
pub use vm::{Options, Platform, RuntimeError, Stats, Vm};
