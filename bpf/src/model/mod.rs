//! The ground floor: instructions, validated code, values, faults, and what a program and its host
//! declare. It imports from no other folder.

mod cancel;
mod code;
mod contents;
mod context;
mod errno;
mod error;
mod fault;
mod helper_names;
mod inst;
pub mod isa;
pub mod limits;
mod map;
#[cfg(feature = "linux")]
mod members;
mod resources;
mod signature;
mod speculation;
mod strings;
mod tank;
mod value;

pub(crate) use cancel::*;
pub use code::*;
pub use contents::*;
pub use context::*;
pub use errno::Errno;
pub use error::*;
pub use fault::*;
#[cfg(feature = "linux")]
pub(crate) use helper_names::{linux_helper, linux_helper_name, linux_helper_number};
pub use inst::*;
pub use map::*;
#[cfg(feature = "linux")]
pub use members::*;
pub use resources::*;
pub use signature::*;
pub(crate) use speculation::*;
pub use strings::*;
pub(crate) use tank::Tank;
pub use value::*;
