//! The stacks of the threads that wait while another runs on the same heap.
//!
//! A parked stack does not change. So it is *dirty* only until the next pause has scanned it, and is
//! then left alone but for once in each cycle.

use stillpoint_codegen::ir::Tags;
use stillpoint_mem::{Fallible, Memory, Vec};

use super::Heap;
use super::table::{Key, Table};
use crate::{Stack, Thread};

/// Names a thread that has been [parked](Heap::park).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parked(Key);

struct ParkedThread {
    thread: *const Thread,
    /// The size of its frames.
    bytes: usize,
    /// Its position among the dirty ones.
    dirty_at: Option<usize>,
}

pub(super) struct Stacks<'a> {
    table: Table<'a, ParkedThread>,
    dirty: Vec<'a, usize>,
    /// The size of the dirty stacks, and of all.
    pub dirty_bytes: usize,
    pub bytes: usize,
    tags: Tags,
}

/// Visits the roots of a stack. The walker shows addresses, and the heap's visitors take tagged words.
pub(super) fn visit_stack(stack: &mut Stack<'_>, tags: Tags, visit: &mut dyn FnMut(&mut usize)) {
    let pattern = tags.pattern() as usize;
    stack.visit_roots(|root| {
        let mut word = *root ^ pattern;
        visit(&mut word);
        *root = word ^ pattern;
    });
}

impl<'a> Stacks<'a> {
    pub fn new(tags: Tags, memory: Memory<'a>) -> Self {
        Stacks {
            table: Table::new(memory),
            dirty: Vec::new(memory),
            dirty_bytes: 0,
            bytes: 0,
            tags,
        }
    }

    /// All indices are below this.
    pub fn end(&self) -> usize {
        self.table.end()
    }

    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn is_dirty(&self, index: usize) -> bool {
        self.table.get_at(index).is_some_and(|parked| parked.dirty_at.is_some())
    }

    /// Visits the roots of the stack at `index`, if there is one, and returns its size.
    pub fn visit(&self, index: usize, visit: &mut dyn FnMut(&mut usize)) -> usize {
        let Some(parked) = self.table.get_at(index) else { return 0 };
        // SAFETY: `park` was promised that the thread stays at its safepoint.
        visit_stack(&mut unsafe { (*parked.thread).stack() }, self.tags, visit);
        parked.bytes
    }

    pub fn visit_dirty(&self, visit: &mut dyn FnMut(&mut usize)) {
        for &index in self.dirty.iter() {
            self.visit(index, visit);
        }
    }

    /// Notes that the dirty stacks have been scanned.
    pub fn clean(&mut self) {
        while let Some(index) = self.dirty.pop() {
            if let Some(parked) = self.table.at(index) {
                parked.dirty_at = None;
            }
        }
        self.dirty_bytes = 0;
    }
}

impl Heap<'_> {
    /// Makes roots of the stack of a `thread` that waits while others use the heap, such as that of a
    /// coroutine. Call [`keep_up`](Self::keep_up) on the thread that runs next.
    ///
    /// # Safety
    /// The thread meets the conditions of [`Thread::stack`], stays where it is, and is neither run nor
    /// passed to the heap until it is [unparked](Self::unpark).
    pub unsafe fn park(&mut self, thread: &Thread) -> Fallible<Parked> {
        let stacks = &mut self.roots.stacks;
        stacks.dirty.reserve(1)?;
        // SAFETY: Safepoint.
        let bytes = unsafe { thread.stack() }.bytes() + super::work::VISIT;
        let dirty_at = Some(stacks.dirty.len());
        let key = stacks.table.insert(ParkedThread { thread, bytes, dirty_at })?;
        stacks.dirty.push(key.index())?;
        // One deep stack is no reason to pause: it would be scanned if it ran, too.
        if stacks.dirty_bytes > self.config.pause_work / 4 {
            self.remembered.demand_pause();
        }
        (stacks.dirty_bytes, stacks.bytes) = (stacks.dirty_bytes + bytes, stacks.bytes + bytes);
        Ok(Parked(key))
    }

    /// Forgets a parked thread, which is about to run again or to be dropped. Doing so twice does nothing.
    pub fn unpark(&mut self, parked: Parked) {
        let stacks = &mut self.roots.stacks;
        let Some(ParkedThread { bytes, dirty_at, .. }) = stacks.table.remove(parked.0) else {
            return;
        };
        stacks.bytes -= bytes;
        if let Some(position) = dirty_at {
            stacks.dirty_bytes -= bytes;
            stacks.dirty.swap_remove(position);
            let moved = stacks.dirty.get(position).and_then(|&index| stacks.table.at(index));
            if let Some(moved) = moved {
                moved.dirty_at = dirty_at;
            }
        }
    }
}
