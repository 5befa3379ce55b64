//! What ties code to its source: places and debug records.

use stillpoint_mem::Packed;

use super::{Func, Place, Value};

/// A place in the source, as seen from the function that holds the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlaceData {
    /// The front end's number, such as a line or a bytecode offset.
    pub source: u32,
    /// The function that the instruction was written in.
    pub function: Func,
    /// The call by which it was inlined. That place comes earlier in the table.
    pub caller: Packed<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DebugKind {
    /// The variable lives at the address that the value gives.
    Declare,
    /// The variable has the value from here on.
    Value,
}

/// A statement about a source variable.
///
/// Records are no instructions and no uses, so passes cannot see them. Read one through
/// `Function::debug_anchor` and `Function::resolve`, which follow what the passes did.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DebugRecord {
    pub kind: DebugKind,
    /// The front end's number for the variable.
    pub variable: u32,
    pub value: Value,
    /// Added to the address of a declaration.
    pub offset: i32,
    /// The declaration belongs in the function's side table.
    pub fixed: bool,
    /// The instruction that the record stands before.
    pub before: Packed<Value>,
    /// Tells the copies of an inlined variable apart.
    pub place: Packed<Place>,
}

impl DebugRecord {
    /// A record that does not stand before any instruction yet.
    pub fn new(kind: DebugKind, variable: u32, value: Value, place: Packed<Place>) -> Self {
        DebugRecord { kind, variable, value, offset: 0, fixed: false, before: Packed::NONE, place }
    }
}
