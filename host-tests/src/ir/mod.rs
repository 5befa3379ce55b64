//! Testing the compiler against the IR's interpreter. `docs/internals/testing.md` has the overview.

mod case;
mod collected;
mod differential;
mod engines;
mod generate;
mod heap;
mod imports;
mod isolate;
mod shrink;
mod world;

pub use case::Case;
pub use differential::{Failure, search};
pub use engines::{Setup, interpret, run_compiled};
pub use generate::{generate, generate_for_collector, generate_from};
pub use imports::link;
pub use isolate::isolate;
pub use world::{Observation, Outcome};
