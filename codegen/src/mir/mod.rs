//! Machine instructions.
