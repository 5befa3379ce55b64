//! Memory that is taken from the allocator once, so that a heap never calls that again.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use stillpoint_alloc::{AllocError, Allocator, LockedHeap};
use stillpoint_mem::{Fallible, Memory, OutOfMemory, Shared, Vec};

use super::Config;
use super::chunks::CHUNK;
use super::object::at;

/// What a piece loses, beyond its allocator's 128th: a chunk to alignment, and some tables.
const LOSS: usize = CHUNK + 4096;

/// One request's worth, with an allocator of its own.
struct Piece {
    bytes: Range<usize>,
    allocator: LockedHeap,
}

pub(super) struct Reservation<'a> {
    pieces: Vec<'a, Piece>,
}

fn layout_of(size: usize) -> Fallible<Layout> {
    Layout::from_size_align(size, CHUNK).map_err(|_| OutOfMemory)
}

impl<'a> Reservation<'a> {
    /// Takes enough to give out the config's limit, in requests that are no larger than it allows.
    pub fn new(memory: Memory<'a>, config: &Config) -> Fallible<Shared<'a, Self>> {
        let mut reservation = Reservation { pieces: Vec::new(memory) };
        let mut left = config.limit.max(1);
        while left != 0 {
            let size = left.saturating_add(left / 64 + LOSS).min(config.largest_request);
            let gain = (size - size / 128)
                .checked_sub(LOSS - 1024)
                .filter(|&gain| gain >= CHUNK.min(left));
            let gain = gain.ok_or(OutOfMemory)?;
            reservation.pieces.reserve(1)?;
            let start = memory.allocate(layout_of(size)?).map_err(|_| OutOfMemory)?.cast::<u8>();
            let (allocator, first) = (LockedHeap::empty(), start.as_ptr().expose_provenance());
            // SAFETY: the bytes are fresh, and go back only when the piece is dropped.
            unsafe { allocator.init(start.as_ptr(), size) };
            reservation.pieces.push(Piece { bytes: first..first + size, allocator })?;
            left = left.saturating_sub(gain);
        }
        Shared::new(reservation, memory)
    }

    /// # Safety
    /// Neither the result nor what is allocated from it is used once `this` has been dropped.
    pub unsafe fn memory(this: &Shared<'a, Self>) -> Memory<'a> {
        // SAFETY: a shared value stays where it is, and `this` outlives every use of the result.
        Memory::new(unsafe { &*core::ptr::from_ref::<Self>(this) })
    }
}

// SAFETY: each request goes to one piece's allocator, and each block back to the one that it lies in.
unsafe impl Allocator for Reservation<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.pieces.iter().find_map(|piece| piece.allocator.allocate(layout).ok()).ok_or(AllocError)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(piece) = self.pieces.iter().find(|it| it.bytes.contains(&block.addr().get())) {
            // SAFETY: the caller promises that the block came from `allocate` with this layout.
            unsafe { piece.allocator.deallocate(block, layout) };
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        for Piece { bytes, .. } in self.pieces.iter() {
            if let (Some(start), Ok(layout)) =
                (NonNull::new(at(bytes.start)), layout_of(bytes.len()))
            {
                // SAFETY: `new` allocated these bytes with this layout.
                unsafe { self.pieces.allocator().deallocate(start, layout) };
            }
        }
    }
}
