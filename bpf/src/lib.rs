#![doc = include_str!("../README.md")]
#![no_std]
// `docs/internals/engines.md` lists the modules that allow it, and their types.
#![deny(unsafe_code)]
// Features leave out whole modules. What only those use stays, and the linker drops it.
#![cfg_attr(not(all(feature = "fast", feature = "asm", feature = "linux")), allow(dead_code))]

#[cfg(test)]
extern crate std;

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("stillpoint-bpf needs a 64-bit little-endian target");

// The floors, from the top down. Each imports only from those below it.
#[cfg(feature = "linux")]
mod linux;

mod host;

mod run;

#[cfg(feature = "fast")]
mod analysis;
#[cfg(feature = "fast")]
mod lower;

#[cfg(feature = "fast")]
mod abi;

mod load;
mod maps;

mod model;

pub use host::*;
#[cfg(feature = "linux")]
pub use linux::*;
pub use load::bytecode::MapReference;
pub use load::image::Image;
pub use maps::{Map, MapError, MapView, SharedMap, UpdateMode};
#[cfg(feature = "linux")]
pub use model::member_id;
pub use model::{
    ContextLayout, EntryKind, Error, ErrorKind, Fault, FaultKind, HeapStats, Limits, MapDefinition,
    MapType, PacketPointer, Trap, limits,
};

/// The text of `stillpoint.h`, which programs in C include.
pub const HEADER: &str = include_str!("../include/stillpoint.h");
