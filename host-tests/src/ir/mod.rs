//! Support for tests of the IR.
