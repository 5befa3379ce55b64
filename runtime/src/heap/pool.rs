//! The spare chunks, and the blocks in which chunks come from the allocator and go back to it.
//!
//! A block goes back only when all its chunks are spare. So chunks are taken from one block until it
//! has none left, and from a block that is partly in use before one that is not.

use core::iter;

use stillpoint_mem::ones;

use super::chunks::{CHUNK, Chunk, ChunkHead, Role};
use super::object::at;
use super::source::{Block, Supplier};

/// Once there are `FEW` chunks, they are asked of the allocator `MANY` at a time. That makes 2 MiB,
/// which it can back with one huge page.
const FEW: usize = 16;
pub(super) const MANY: usize = 32;

/// The chunk at `position` in the block that `chunk` is in.
fn sibling(chunk: Chunk, position: usize) -> Chunk {
    let first = chunk.base() - CHUNK * usize::from(chunk.position_in_block.get());
    // SAFETY: a block's chunks are neighbours, and positions come from its own records.
    unsafe { Chunk::containing(first + CHUNK * position) }
}

fn len_of(block: Chunk) -> usize {
    block.chunks_in_block.get().into()
}

/// The first chunk of the block that `chunk` is in, which names it.
pub(super) fn block_of(chunk: Chunk) -> Chunk {
    sibling(chunk, 0)
}

/// The chunks of a block, and the bytes that its objects take, live or not.
pub(super) fn occupancy(block: Chunk) -> (usize, usize) {
    let chunks = (0..len_of(block)).map(|position| sibling(block, position));
    let in_use = chunks.filter(|chunk| chunk.role.get() != Role::Spare);
    (len_of(block), in_use.map(Chunk::used).sum())
}

/// A ring of blocks, each named by its first chunk.
#[derive(Default)]
struct Ring {
    first: Option<Chunk>,
    /// The spare chunks of all of them.
    spare: usize,
}

impl Ring {
    fn push(&mut self, block: Chunk) {
        let next = *self.first.get_or_insert(block);
        let previous =
            if next == block { block } else { next.previous_block.get().unwrap_or(next) };
        Self::link(previous, block);
        Self::link(block, next);
    }

    fn link(previous: Chunk, next: Chunk) {
        previous.next_block.set(Some(next));
        next.previous_block.set(Some(previous));
    }

    fn remove(&mut self, block: Chunk) {
        if let Some((previous, next)) = block.previous_block.get().zip(block.next_block.get()) {
            Self::link(previous, next);
            if self.first == Some(block) {
                self.first = Some(next).filter(|&next| next != block);
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = Chunk> {
        iter::successors(self.first, |block| {
            block.next_block.get().filter(|&it| Some(it) != self.first)
        })
    }
}

#[derive(Default)]
pub(super) struct Pool {
    /// The blocks of which some chunks are spare, and those of which all are.
    partial: Ring,
    empty: Ring,
    /// All the chunks, spare or not.
    count: usize,
    /// Whether a block is always one chunk.
    singly: bool,
}

impl Pool {
    pub fn new(singly: bool) -> Self {
        Pool { singly, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn spare(&self) -> usize {
        self.partial.spare + self.empty.spare
    }

    /// The spare chunks that cannot be given back, because others of their blocks are in use.
    pub fn stranded(&self) -> usize {
        self.partial.spare
    }

    pub fn spare_chunks(&self) -> impl Iterator<Item = Chunk> {
        let of = |block: Chunk| ones(block.spare.get().into()).map(move |at| sibling(block, at));
        self.partial.iter().chain(self.empty.iter()).flat_map(of)
    }

    /// The ring that a block belongs in.
    fn ring_of(&mut self, block: Chunk) -> Option<&mut Ring> {
        match block.spare.get().count_ones() as usize {
            0 => None,
            spare if spare == len_of(block) => Some(&mut self.empty),
            _ => Some(&mut self.partial),
        }
    }

    /// Changes which chunks of a block are spare. It keeps its place unless it changes rings.
    fn set_spare(&mut self, block: Chunk, spare: u32) {
        let [before, after] = [block.spare.get(), spare].map(|bits| bits.count_ones() as usize);
        let moves = [before, after].iter().any(|&count| count == 0 || count == len_of(block));
        if let Some(ring) = self.ring_of(block) {
            ring.spare -= before;
            if moves {
                ring.remove(block);
            }
        }
        block.spare.set(spare);
        if let Some(ring) = self.ring_of(block) {
            ring.spare += after;
            if moves {
                ring.push(block);
            }
        }
    }

    /// A spare chunk, whose marks and cards are 0.
    pub fn take(&mut self) -> Option<Chunk> {
        let block = self.partial.first.or(self.empty.first)?;
        let spare = block.spare.get();
        self.set_spare(block, spare & (spare - 1));
        Some(sibling(block, spare.trailing_zeros() as usize))
    }

    /// Takes back a chunk whose marks and cards are 0.
    pub fn put(&mut self, chunk: Chunk) {
        let block = block_of(chunk);
        chunk.role.set(Role::Spare);
        self.set_spare(block, block.spare.get() | 1 << chunk.position_in_block.get());
    }

    /// Has the spare chunks of a block that is to be emptied taken after those of the others.
    pub fn avoid(&mut self, block: Chunk) {
        if let Some(ring) = self.ring_of(block) {
            ring.remove(block);
            ring.push(block);
        }
    }

    /// Adds a block, if one can be had. It is a single chunk unless so many more bytes are `expected`.
    pub fn grow(&mut self, source: &mut Supplier<'_>, expected: usize) -> bool {
        let is_roomy = MANY * CHUNK <= expected.min(source.limit / 16).min(source.largest_request);
        !self.singly && self.count >= FEW && is_roomy && self.add(source, MANY)
            || self.add(source, 1)
    }

    fn add(&mut self, source: &mut Supplier<'_>, chunks: usize) -> bool {
        let Some(block) = source.take(chunks * CHUNK, CHUNK, false) else { return false };
        for (position, base) in (0..).zip((block.start..block.end()).step_by(CHUNK)) {
            // SAFETY: the block is fresh and aligned, and zeros are a valid head.
            let chunk = unsafe {
                at::<ChunkHead>(base).write_bytes(0, 1);
                Chunk::containing(base)
            };
            chunk.position_in_block.set(position);
            chunk.chunks_in_block.set(chunks as u8);
        }
        self.count += chunks;
        // SAFETY: the block's first chunk has just been made.
        self.set_spare(unsafe { Chunk::containing(block.start) }, u32::MAX >> (32 - chunks));
        true
    }

    /// Gives back one block, unless most of it is among the `wanted` spare chunks or any of it among the
    /// `needed` ones. Returns its size.
    pub fn shrink(
        &mut self,
        source: &mut Supplier<'_>,
        needed: usize,
        wanted: usize,
    ) -> Option<usize> {
        let kept = |block| needed.max(wanted.saturating_sub(len_of(block) * 3 / 4));
        let block = self.empty.first.filter(|&it| self.spare() - len_of(it) >= kept(it))?;
        let size = len_of(block) * CHUNK;
        self.set_spare(block, 0);
        self.count -= len_of(block);
        // SAFETY: `add` took this block, and nothing knows of its chunks any more.
        unsafe { source.give_back(Block { start: block.base(), size, align: CHUNK }) };
        Some(size)
    }
}
