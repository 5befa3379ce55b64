//! Views of code that Stillpoint has compiled: disassembly beside its stack maps, a checker for the
//! bytes, and with the feature `std`, ELF objects.
//!
//! The crate is `no_std`, and unlike the compiler it uses the global allocator.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod check;
mod decode;
#[cfg(feature = "std")]
mod elf;
mod listing;

pub use check::{CheckError, Flaw, check, check_with_maps};
#[cfg(feature = "std")]
pub use elf::{ElfError, Source, elf};
pub use listing::Listing;
