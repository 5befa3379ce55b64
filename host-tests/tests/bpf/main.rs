//! Managed eBPF through its public interface, on every engine.

mod conformance;
