//! Sweeping: the runs of words that are not marked become holes.
//!
//! It reads only the marks, so a dead object costs nothing, and a chunk of them very little.

use core::mem::take;

use super::chunks::{CAPACITY, Chunk, Role};
use super::object::{POISON, fill};
use super::space::Space;
use super::work;

impl Space {
    /// Starts to sweep, and returns the work that it did. From now on new objects are not marked, so they
    /// go only where it has swept. That is why the current chunk comes first.
    pub fn begin_sweep(&mut self, poisons: bool) -> usize {
        self.directory.close();
        self.holes.clear();
        self.large.begin_sweep();
        self.pending = take(&mut self.in_use);
        self.current().map_or(0, |chunk| self.sweep_chunk(chunk, poisons))
    }

    /// Sweeps the next chunk, if there is one, and returns the work that it did.
    pub fn sweep_next(&mut self, poisons: bool) -> Option<usize> {
        let chunk = self.pending.pop()?;
        let work = self.sweep_chunk(chunk, poisons);
        if chunk.used() == 0 {
            self.pool.put(chunk);
        } else {
            chunk.role.set(Role::InUse);
            self.in_use.push(chunk);
        }
        Some(work)
    }

    /// The current chunk keeps the room at its top.
    fn sweep_chunk(&mut self, chunk: Chunk, poisons: bool) -> usize {
        let (mut free, mut gaps) = (0, 0);
        let is_current = self.current() == Some(chunk);
        for run in chunk.unmarked_runs(self.top(chunk)) {
            (free, gaps) = (free + run.len(), gaps + 1);
            // SAFETY: all that is live has been marked, and a chunk with a listed hole is not made spare.
            unsafe {
                if poisons {
                    fill(run.start, run.end, POISON);
                }
                if run.len() < CAPACITY || is_current {
                    self.holes.add(run);
                }
            }
        }
        self.bytes -= chunk.used() - (CAPACITY - free);
        chunk.set_used(CAPACITY - free);
        chunk.clear_marks();
        self.directory.remove_chunk(chunk);
        work::SWEEP + work::GAP * gaps
    }
}
