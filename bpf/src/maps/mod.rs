//! Maps.

mod definition;

pub use definition::{MapDefinition, MapType};
