//! What an engine offers to the public interface.

use stillpoint_mem::Vec;

use crate::model::{Fault, Guest, HeapStats, HelperId, Trap, Value};

/// Between calls, an engine's table of loans, handles or callers keeps room for about this many. So
/// a call that needed more leaves no memory behind, and makes no later one slower.
pub const KEPT_RECORDS: usize = 256;

/// Empties a table, and gives back its memory if that is more than is kept.
#[inline]
pub fn reset<T>(table: &mut Vec<'_, T>) {
    table.clear();
    if table.capacity() > KEPT_RECORDS {
        *table = Vec::new(*table.allocator());
    }
}

/// The helpers of an instance, with their context and the maps.
pub trait HostCalls {
    /// Arguments that the helper takes as numbers, or ignores, need no owner.
    fn call(
        &mut self,
        helper: HelperId,
        arguments: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap>;
}

/// What an entry is called with. It matches the entry's kind.
pub enum Input<'m> {
    Memory(&'m mut [u8]),
    /// The packet is shorter than 2^31 bytes.
    Xdp {
        packet: &'m mut [u8],
        interface: u32,
        queue: u32,
    },
}

/// The state of an instance: its globals and its heap.
pub trait Engine: Send {
    /// Calls `code.entries[entry]`, and gives the bits of `r0`.
    fn run(
        &mut self,
        entry: usize,
        input: Input<'_>,
        host: &mut dyn HostCalls,
    ) -> Result<u64, Fault>;
    /// Calls `body` once, between runs.
    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest));
    /// Collects the whole heap.
    fn collect(&mut self);
    /// Whether the heap and the collector's records are consistent.
    fn verify(&mut self) -> bool;
    fn stats(&self) -> HeapStats;
}

/// Reaches an engine that does not look at its signal unasked.
pub trait Interrupt: Send + Sync {
    /// Has the run's next poll look at the signal. It neither waits nor allocates.
    fn interrupt(&self);
}
