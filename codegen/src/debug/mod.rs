//! Where the variables of the source are, for a debugger.
//!
//! A front end states that a variable lives at an address, with
//! [`debug_declare`](crate::ir::Builder::debug_declare), or has a value, with
//! [`debug_value`](crate::ir::Builder::debug_value). Neither changes the code. An
//! [`Object`](crate::Object) then lists each variable once, as [`Storage::Fixed`] if it stays in one
//! place of the frame, and otherwise as [`Storage::Ranges`].
//!
//! ```
//! use stillpoint_codegen::debug::{Home, Storage};
//! use stillpoint_codegen::ir::{Access, Builder, Declaration, Module, SlotData, Type};
//! use stillpoint_codegen::{Compiler, Options, Target};
//! # use allocator_api2::alloc::Global;
//!
//! let mut module = Module::new(&Global);
//! let signature = module.add_signature(&[Type::I64.into()], &[])?;
//! let function = module.declare("keep", Declaration::new(signature))?;
//! let mut b = Builder::new(&mut module, function)?;
//! let slot = b.slot(SlotData::plain(8, 8))?;
//! let address = b.slot_address(slot)?;
//! b.debug_declare(7, address)?;
//! b.store(Access::BITS_64.volatile(), address, 0, b.params(b.entry())[0])?;
//! b.ret(&[])?;
//! b.finish()?;
//!
//! let object = Compiler::new(&Global, Target::default(), Options::default()).compile(&mut module)?;
//! let variable = object.variables().next().unwrap();
//! assert_eq!(variable.number, 7);
//! let Storage::Fixed { home, frame_offset } = variable.storage else { panic!() };
//! assert_eq!((home, frame_offset.is_some()), (Home::Slot { slot, offset: 0 }, true));
//! # Ok::<(), stillpoint_codegen::Error>(())
//! ```

mod anchors;
mod code;
mod declarations;
mod reach;
mod table;

pub(crate) use declarations::fix_declarations;
pub(crate) use table::{EmittedFunction, VariableTable};

use crate::ir::{Func, Slot, Type};
use crate::tables::{Location, SourceFrame};

/// A variable of the source. Each inlined copy of one is a variable of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable<'o> {
    /// The function whose code and frame hold it.
    pub function: Func,
    /// The front end's number for it.
    pub number: u32,
    /// The place of its first record, and then the calls that were inlined around that.
    pub frames: &'o [SourceFrame],
    /// Where it is.
    pub storage: Storage<'o>,
}

/// Where a variable is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage<'o> {
    /// In one place, throughout its function: an entry of the function's side table.
    Fixed {
        /// The place, which is the same on both tiers.
        home: Home,
        /// Its offset from `rbp`. A slot that no code refers to has none.
        frame_offset: Option<i32>,
    },
    /// In places that change. The ranges are disjoint and in no order, and outside them the
    /// variable is nowhere.
    Ranges(&'o [LocationRange]),
}

/// A place in a frame, in the IR's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Home {
    /// In a slot.
    Slot {
        /// The slot.
        slot: Slot,
        /// The distance from its start.
        offset: u32,
    },
    /// In an argument that is passed in memory.
    Argument {
        /// The argument's index.
        index: u32,
        /// The distance from its start.
        offset: u32,
    },
}

/// Where a variable is while a part of the code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocationRange {
    /// The offset of the first instruction in the object's code.
    pub start: u32,
    /// The offset after the last.
    pub end: u32,
    /// Where a value is.
    pub location: Location,
    /// What that value is to the variable.
    pub meaning: Meaning,
}

/// What the value at a location is to a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The variable's own value, which has this type.
    Value(Type),
    /// An address. The variable is in memory this many bytes further on.
    Address(i32),
}
