//! The layouts that generated code and the native engine agree on.

mod objects;
mod plan;
pub mod state;

pub use objects::*;
pub use plan::*;
pub use state::{HostAddresses, HostFunction};
