//! The intermediate representation: SSA with block parameters.
//!
//! A [`Module`] declares functions, and a [`Builder`] gives one its body.
//!
//! ```
//! use stillpoint_codegen::ir::{BinaryOp, Builder, Declaration, Module, Type};
//! # use allocator_api2::alloc::Global;
//!
//! let mut module = Module::new(&Global);
//! let signature = module.add_signature(&[Type::I64.into()], &[Type::I64])?;
//! let square = module.declare("square", Declaration::new(signature))?;
//!
//! let mut b = Builder::new(&mut module, square)?;
//! let x = b.params(b.entry())[0];
//! let product = b.binary(BinaryOp::Mul, x, x)?;
//! b.ret(&[product])?;
//! b.finish()?;
//! # Ok::<(), stillpoint_codegen::OutOfMemory>(())
//! ```
//!
//! # References
//!
//! A [`Type::Ref`] is a *base*, which is null or names an object, or it is *derived* from a base by
//! [`BinaryOp::Offset`] and may then point anywhere. A derived reference keeps its base alive. Only
//! bases are stored, packed, returned, or passed to anything but a leaf.
//!
//! A safepoint updates every live reference in place. The IR lists no live sets and has no
//! relocation instructions, so a pass that moves code has none to patch.

mod access;
mod builder;
mod call;
mod cfg;
mod data;
mod dominators;
mod edit;
pub(crate) mod error;
mod function;
pub(crate) mod invalid;
pub mod limits;
mod list;
mod module;
mod motion;
mod node;
mod ops;
mod places;
mod semi_nca;
mod side_exits;
mod source;
mod tags;
mod uses;
mod variables;

pub use access::{Access, AliasClass};
pub use builder::Builder;
pub use call::{CallKind, CallOptions, Callee};
pub use error::InlineError;
pub use function::SlotData;
pub use module::{Declaration, Inline, Module, Param, PollInlining, Signature, Strategy};
pub use ops::{AtomicOp, BinaryOp, Condition, OverflowOp, Type, UnaryOp};
pub use tags::Tags;
pub use variables::Variable;

pub(crate) use call::{CallData, CallView, FrameState};
pub(crate) use cfg::Cfg;
pub(crate) use dominators::Dominators;
pub(crate) use function::{EdgeData, Function};
pub(crate) use list::List;
pub(crate) use node::Node;
pub(crate) use ops::property;
pub(crate) use semi_nca::semi_nca;
pub(crate) use source::{DebugKind, DebugRecord, PlaceData};
pub(crate) use variables::Variables;

use stillpoint_mem::define_id;

/// The largest size that [`Builder::bounds`] and [`Builder::mask`] may be given.
pub const MAX_BOUNDED_SIZE: u64 = 1 << 62;

/// What a mask gives behind a misprediction.
pub(crate) const POISON: u64 = 0x5555_5555 << 32;

define_id! {
    /// A node of a function: an instruction and its result, a parameter, or a constant.
    pub struct Value = "v"
}
define_id! {
    /// A basic block.
    pub struct Block = "b"
}
define_id! {
    /// A piece of a function's frame.
    pub struct Slot = "s"
}
define_id! {
    /// A function of a module, defined or imported.
    #[cfg_attr(feature = "defmt", derive(defmt::Format))]
    pub struct Func = "f"
}

impl Func {
    /// The number by which the tables know the function: how many were declared before it.
    /// [`Module::function_at`] is the inverse.
    pub const fn number(self) -> u32 {
        self.0
    }
}

define_id! {
    /// A data object of a module: bytes that go with the code, and that it can read.
    pub struct Data = "d"
}

define_id! {
    /// A [`Signature`] of a module. Equal signatures have the same id.
    pub struct Sig = "sig"
}
define_id! {
    /// A [`Strategy`] of a module.
    pub struct Gc = "gc"
}
define_id! {
    /// One way out of a block.
    pub(crate) struct Edge = "e"
}
define_id! {
    /// An entry of a function's table of calls.
    pub(crate) struct CallSite = "call"
}
define_id! {
    /// An entry of a function's table of source places.
    pub(crate) struct Place = "place"
}
