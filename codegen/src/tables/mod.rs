//! The tables that go with compiled code, and their readers.
//!
//! [`StackMaps`] says where the references are at each safepoint, and [`LineTable`] which source
//! place each instruction came from. Both are read in place, without allocating, and hold only
//! offsets into the code, so they can be stored and shared. No sequence of bytes makes a reader
//! panic. `docs/reference/stack-maps.md` gives the formats.

mod intervals;
mod lines;
mod map;
mod map_writer;
mod packing;
mod safepoints;

use core::fmt;

pub(crate) use intervals::{LISTED_ROOTS, RootInterval, Timeline};
pub use lines::{FunctionBounds, Line, LineTable, SourceFrame, SourceFrames};
pub(crate) use lines::{InlinedCall, LineWriter};
pub use map::{DeoptFrame, DeoptValue, Derived, Location, RootRange, StackMap};
pub(crate) use map::{HEAD_REGISTERS, ROOT_REGISTERS};
#[cfg(feature = "testing")]
pub use map_writer::{MapId, StackMapWriter};
#[cfg(not(feature = "testing"))]
pub(crate) use map_writer::{MapId, StackMapWriter};
pub use safepoints::{Safepoint, StackMaps};

/// Why some bytes are not a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum TableError {
    /// They do not start with the table's magic number.
    Magic,
    /// They have this version of the format, which this release does not read.
    Version(u8),
    /// They end early or go on past the table's end.
    Length,
    /// The rows are out of order, or name something that is not there.
    Index,
    /// The stack map at this offset among the maps is malformed.
    Map(usize),
}

impl fmt::Display for TableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Magic => f.write_str("not a table of this kind: the magic number is wrong"),
            Self::Version(found) => {
                write!(
                    f,
                    "the table has version {found}, which this release does not read: compile again"
                )
            }
            Self::Length => f.write_str("the table is cut short or has bytes after its end"),
            Self::Index => f.write_str("the table's index is inconsistent"),
            Self::Map(offset) => write!(f, "the stack map at offset {offset} is malformed"),
        }
    }
}

impl core::error::Error for TableError {}

#[cfg(test)]
mod tests;
