//! Running compiled programs.
