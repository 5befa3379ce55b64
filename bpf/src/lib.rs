#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

// From input to validated code.
mod asm;
mod code;
mod image;
mod isa;
mod link;
mod propagate;
mod strings;

// The engines.
mod analysis;
mod engine;
mod interp;
mod lower;
mod native;

// What a host sees.
mod bounds;
mod cancel;
mod error;
mod explain;
mod fault;
mod helpers;
mod instance;
pub mod limits;
mod maps;
mod options;
mod printk;
mod program;
mod scope;
mod standard;
mod xdp;

pub use cancel::Canceller;
pub use code::EntryKind;
pub use error::{Error, ErrorKind};
pub use explain::Location;
pub use fault::{Fault, FaultKind, Trap};
pub use helpers::{Call, HelperFunction, Helpers};
pub use image::Image;
pub use instance::Instance;
pub use maps::{Map, MapDefinition, MapError, MapType, MapView, UpdateMode};
#[doc(hidden)]
pub use native::{Lowering, SiteLayout};
pub use options::{CompileOptions, CompileStats, HeapStats, Limits};
pub use program::{Entry, Program};
pub use scope::{Handle, Loan, Object, Ptr, Scope};
pub use standard::Platform;
pub use stillpoint_codegen::Tier;
pub use stillpoint_codegen::x64::{Target, Thunks};
pub use xdp::Verdict;

/// The text of `stillpoint.h`, which programs in C include.
pub const HEADER: &str = include_str!("../include/stillpoint.h");
