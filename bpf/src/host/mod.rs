//! What a host sees: programs, their instances, and its helpers.

mod compile;
mod explain;
mod helpers;
mod instance;
mod lowering;
mod options;
mod program;
mod scope;

pub use explain::Location;
pub use helpers::{Call, HelperFunction, Helpers};
pub use instance::Instance;
pub use lowering::{Lowering, SiteLayout};
pub use options::CompileOptions;
pub use program::{Entry, Program};
pub use scope::{Handle, Loan, Object, Ptr, Scope};
