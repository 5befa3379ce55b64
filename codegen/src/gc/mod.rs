//! The passes that make a function fit for a moving collector: they place its safepoints, and give
//! each derived reference that lives across one a base.
//!
//! Which references are live at a safepoint is never stored. Each back end finds that for itself,
//! from the same liveness that it allocates registers by.

mod bases;
mod distances;
mod encoded;
mod epochs;
mod polls;
mod resolve;
mod schedule;

pub(crate) use encoded::note_encoded_references;
pub(crate) use polls::place_polls;
pub(crate) use resolve::{mark_offsets, resolve_statepoints};
