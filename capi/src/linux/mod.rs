//! The functions that only a library with the feature `linux` has.

pub mod frame;
pub mod loading;
mod platform;
pub mod records;
