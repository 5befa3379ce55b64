//! Managed eBPF: memory-safe, garbage-collected eBPF with a no_std JIT.

#![no_std]
