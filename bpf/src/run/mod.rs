//! The engines: the interpreter, and the native engine for compiled code.

mod bounds;
pub mod engine;
pub mod interp;
pub mod native;
