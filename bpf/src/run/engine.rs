//! What an engine offers to the public interface.

use stillpoint_mem::Vec;

use crate::model::{Guest, HeapStats, LentMemory, Limits};

/// How many loans, handles or callers a table of an engine keeps room for between calls. So a call that
/// needed more leaves no memory behind, and makes no later one slower. Reserved memory is all kept.
#[derive(Clone, Copy)]
pub struct KeptRecords(pub usize);

impl KeptRecords {
    pub fn of(limits: &Limits) -> Self {
        KeptRecords(if limits.is_reserved { usize::MAX } else { 256 })
    }

    /// How many to make room for at the start, in a table that never has more than `most`.
    pub fn reserved(self, most: usize) -> usize {
        if self.0 == usize::MAX { most } else { 0 }
    }

    /// Empties a table, and gives back its memory if that is more than is kept.
    #[inline]
    pub fn reset<T>(self, table: &mut Vec<'_, T>) {
        table.clear();
        if table.capacity() > self.0 {
            *table = Vec::new(*table.allocator());
        }
    }
}

/// What an entry is called with. It suits the entry's context, which says what may be written.
#[derive(Clone, Copy)]
pub struct EntryLoans {
    /// It has the context's size, if that is fixed, and its pointer fields are filled in.
    pub context: LentMemory,
    /// It is shorter than 2^31 bytes, and empty if the context points at none.
    pub packet: LentMemory,
}

/// The state of an instance between its calls: its globals and its heap. Each engine also has a `run`.
pub trait Engine: Send {
    /// Calls `body` once.
    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest));
    /// Collects the whole heap.
    fn collect(&mut self);
    /// Gives the collector an idle moment, and tells whether it has use for another.
    fn idle(&mut self) -> bool {
        false
    }
    /// Whether the heap and the collector's records are consistent.
    fn verify(&mut self) -> bool;
    fn stats(&self) -> HeapStats;
}

/// Reaches an engine that does not look at its signal unasked.
pub trait Interrupt: Send + Sync {
    /// Has the run's next poll look at the signal. It neither waits nor allocates.
    fn interrupt(&self);
}
