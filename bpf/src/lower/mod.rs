//! Lowering to IR.
