//! Source places and variables.
