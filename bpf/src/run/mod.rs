//! The engines: the interpreter, and the native engine for compiled code.

pub mod bounds;
pub mod engine;
pub mod interp;
mod names;
#[cfg(feature = "fast")]
pub mod native;
mod packed;

/// With no compiler, no program is compiled.
#[cfg(not(feature = "fast"))]
pub mod native {
    pub type Compiled<'a> = &'a core::convert::Infallible;
}
