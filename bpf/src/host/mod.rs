//! What a host sees: programs, their instances, and its helpers.

mod cancel;
#[cfg(feature = "fast")]
mod compile;
mod explain;
mod helpers;
mod instance;
mod program;
mod scope;

pub use cancel::Canceller;
#[cfg(feature = "fast")]
pub use compile::*;
pub use explain::Location;
pub use helpers::{Call, HelperFunction, Helpers};
pub use instance::Instance;
pub use program::{Entry, Program};
pub use scope::{Handle, Loan, Object, Ptr, Scope};
