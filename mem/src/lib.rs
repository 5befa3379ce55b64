#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

mod arena;
mod bits;
mod groups;
mod growable;
mod id;
mod index;
mod lists;
mod map;
mod shared;
mod shares;
mod sort;
mod tree;
mod union_find;

use core::fmt;

pub use allocator_api2::alloc::Allocator;
pub use arena::{Arena, Memory, STEPS_PER_LOOK};
pub use bits::{BitSet, ones};
pub use groups::Groups;
pub use growable::Growable;
pub use id::{Id, IdRange, IdVec, Packed, Table};
pub use index::{HashIndex, Order, hash_of};
pub use lists::{Cursor, Lists};
pub use map::Map;
pub use shared::{Shared, Unique, Vacant};
pub use shares::Shares;
pub use sort::sort;
pub use union_find::find_root;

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

/// Unwraps the result of a lookup by an index that only a bug could put out of range.
///
/// It panics like indexing a slice, in less code: a slice's own check keeps the index and the length
/// in registers for its message, and has a call of its own at each of over a thousand places.
#[inline(always)]
pub fn in_range<T>(found: Option<T>) -> T {
    #[cold]
    #[inline(never)]
    fn out_of_range() -> ! {
        panic!("an index is out of range")
    }

    // A build for size would not always inline `unwrap_or_else`.
    let Some(found) = found else { out_of_range() };
    found
}

#[cfg(test)]
mod tests;
