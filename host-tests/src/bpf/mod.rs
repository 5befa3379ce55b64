//! Support for tests of managed eBPF.
