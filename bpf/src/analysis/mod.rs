//! Whole-program analysis.
