//! The IR interpreter.
