//! Fallible containers over the caller's allocator.
//!
//! A public entry takes `&impl Allocator` and erases it to a [`Memory`]. What outlives a pass is
//! kept in a [`Vec`] or an [`IdVec`] over that; what does not comes from an [`Arena`], which frees
//! it all at once. Nothing here grows without a `Result`.
//!
//! The other Stillpoint crates share this module. It is no part of the public interface.

#![allow(missing_docs)]

mod arena;
mod bits;
mod growable;
mod id;
mod index;
mod map;
mod sort;
mod tree;

use core::fmt;

pub use arena::{Arena, Memory, STEPS_PER_LOOK};
pub use bits::BitSet;
pub use growable::Growable;
pub use id::{Id, IdRange, IdVec, Packed, Table};
pub use index::{HashIndex, hash_of};
pub use map::Map;
pub use sort::sort;

/// A vector in the caller's memory.
pub type Vec<'a, T> = Growable<T, Memory<'a>>;
/// A vector in an arena.
pub type ArenaVec<'s, T> = Growable<T, &'s Arena<'s>>;

/// The caller's allocator refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl core::error::Error for OutOfMemory {}

/// The result of something that can only fail for lack of memory.
pub type Fallible<T = ()> = Result<T, OutOfMemory>;

/// What an index found, which is always something unless the compiler has a bug.
///
/// A slice's own check keeps the index and the length in registers for its message, and has a call of
/// its own at each of over a thousand places.
#[inline(always)]
pub fn in_range<T>(found: Option<T>) -> T {
    #[cold]
    #[inline(never)]
    fn out_of_range() -> ! {
        panic!("an index is out of range")
    }

    found.unwrap_or_else(|| out_of_range())
}

#[cfg(test)]
mod tests;
