//! The caller's allocator, under the heap's limit.

use core::alloc::Layout;
use core::ptr::NonNull;

use stillpoint_mem::{Allocator, Memory};

use super::object::at;

const PAGE: usize = 4096;

/// Where all the spaces get their memory.
pub(super) struct Supplier<'a> {
    pub memory: Memory<'a>,
    pub limit: usize,
    pub largest_request: usize,
    pub held: usize,
}

/// Memory from a [`Supplier`], which has to be given back to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub start: usize,
    pub size: usize,
    pub align: usize,
}

impl Block {
    pub fn end(&self) -> usize {
        self.start + self.size
    }
}

impl Supplier<'_> {
    pub fn take(&mut self, size: usize, align: usize, zeroed: bool) -> Option<Block> {
        let held = self.held.checked_add(size).filter(|&held| held <= self.limit)?;
        let layout = Layout::from_size_align(size, align).ok();
        let layout = layout.filter(|_| size <= self.largest_request)?;
        let memory = self.memory;
        let block = if zeroed { memory.allocate_zeroed(layout) } else { memory.allocate(layout) };
        let start = block.ok()?.as_ptr().expose_provenance();
        self.held = held;
        Some(Block { start, size, align })
    }

    /// # Safety
    /// The block is empty or came from this source, and is not used again.
    pub unsafe fn give_back(&mut self, block: Block) {
        if let Some(start) = NonNull::new(at(block.start)) {
            self.held -= block.size;
            // SAFETY: this is the layout that `take` checked and allocated.
            unsafe {
                let layout = Layout::from_size_align_unchecked(block.size, block.align);
                self.memory.deallocate(start, layout);
            }
        }
    }

    /// Replaces `block` with one of `size` bytes, a power of two, and arbitrary contents, if one can be had.
    ///
    /// # Safety
    /// As for `give_back`.
    pub unsafe fn replace(&mut self, block: &mut Block, size: usize) -> bool {
        let new = self.take(size, size.clamp(64, PAGE), false);
        // SAFETY: Free, and the old block is forgotten.
        new.map(|new| unsafe { self.give_back(core::mem::replace(block, new)) }).is_some()
    }
}
