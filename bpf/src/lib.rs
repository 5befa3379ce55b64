#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

// The floors, from the top down. Each imports only from those below it.
mod linux;

mod host;

mod run;

mod analysis;
mod lower;

mod abi;

mod load;
mod maps;

mod model;

pub use host::*;
pub use linux::*;
pub use load::image::Image;
pub use maps::{Map, MapError, MapView, UpdateMode};
pub use model::{
    Canceller, EntryKind, Error, ErrorKind, Fault, FaultKind, HeapStats, Limits, MapDefinition,
    MapType, Trap, limits,
};
pub use run::native::CompileStats;
pub use stillpoint_codegen::Tier;
pub use stillpoint_codegen::x64::{Target, Thunks};

/// The text of `stillpoint.h`, which programs in C include.
pub const HEADER: &str = include_str!("../include/stillpoint.h");
