//! The erased allocator, and a bump arena on top of it.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::{fmt, slice};

use allocator_api2::alloc::{AllocError, Allocator};

use super::{ArenaVec, BitSet, Fallible, Id, Map, OutOfMemory, Table};

/// How many instructions a pass may work on between two looks for a cancel.
pub const STEPS_PER_LOOK: usize = 1024;

pub(crate) type Allocated = Result<NonNull<[u8]>, AllocError>;

/// The caller's allocator with its type erased, so that no type parameter spreads inward.
#[derive(Clone, Copy)]
pub struct Memory<'a>(&'a (dyn Allocator + Sync));

impl<'a> Memory<'a> {
    /// Erases the type of `allocator`.
    pub fn new(allocator: &'a (impl Allocator + Sync)) -> Self {
        Memory(allocator)
    }

    /// Looks for a cancel, if `steps` is a multiple of [`STEPS_PER_LOOK`].
    ///
    /// A host cancels by having its allocator refuse every request. Each pass already stops cleanly at
    /// a refusal, so all that a long one has to do is ask for a byte now and then.
    #[inline]
    pub fn pace(&self, steps: usize) -> Fallible {
        if steps.is_multiple_of(STEPS_PER_LOOK) { self.look() } else { Ok(()) }
    }

    #[cold]
    fn look(&self) -> Fallible {
        let layout = Layout::new::<u8>();
        let block = self.allocate(layout).map_err(|_| OutOfMemory)?;
        // SAFETY: the block has just been allocated with this layout.
        unsafe { self.deallocate(block.cast(), layout) };
        Ok(())
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Memory")
    }
}

// SAFETY: every call is forwarded to one allocator, which all copies share.
unsafe impl Allocator for Memory<'_> {
    fn allocate(&self, layout: Layout) -> Allocated {
        self.0.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Allocated {
        self.0.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe { self.0.deallocate(block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
        // SAFETY: the block came from this allocator with the layout `old`, which is the smaller.
        unsafe { self.0.grow(block, old, new) }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
        // SAFETY: the block came from this allocator with the layout `old`, which is the larger.
        unsafe { self.0.shrink(block, old, new) }
    }
}

/// The size of a chunk that small requests share.
const CHUNK: u32 = 8 * 1024;
/// The same in a [tight](Arena::tight) arena.
const TIGHT_CHUNK: u32 = 2 * 1024;

/// The head of a block taken from the caller. Its alignment is the most that the arena offers.
#[repr(C, align(16))]
struct ArenaChunk {
    next: Option<NonNull<ArenaChunk>>,
    size: usize,
}

impl ArenaChunk {
    fn layout(size: usize) -> Result<Layout, AllocError> {
        Layout::from_size_align(size, align_of::<ArenaChunk>()).map_err(|_| AllocError)
    }
}

/// A bump allocator for data that dies together. It runs no destructors.
pub struct Arena<'a> {
    memory: Memory<'a>,
    chunks: Cell<Option<NonNull<ArenaChunk>>>,
    /// The free part of the current shared chunk.
    free: Cell<*mut u8>,
    end: Cell<usize>,
    /// The steps until the next look for a cancel, which is never 0.
    steps: Cell<u32>,
    /// The size of a shared chunk.
    chunk: u32,
}

// SAFETY: the arena owns its chunks, and what it hands out borrows it.
unsafe impl Send for Arena<'_> {}

impl<'a> Arena<'a> {
    /// An empty arena, which takes nothing from `memory` until it is used.
    #[inline]
    pub fn new(memory: Memory<'a>) -> Self {
        let (chunks, free) = (Cell::new(None), Cell::default());
        let steps = Cell::new(STEPS_PER_LOOK as u32);
        Arena { memory, chunks, free, end: Cell::new(0), steps, chunk: CHUNK }
    }

    /// As [`Self::new`], with smaller chunks. It asks `memory` more often and wastes less, which suits tables
    /// that are made once and are there while a job's memory peaks.
    #[inline]
    pub fn tight(memory: Memory<'a>) -> Self {
        let mut arena = Arena::new(memory);
        arena.chunk = TIGHT_CHUNK;
        arena
    }

    /// The allocator behind the arena, for a scratch arena with a shorter life.
    #[inline]
    pub fn memory(&self) -> Memory<'a> {
        self.memory
    }

    /// Counts one instruction or block of a pass's work, and now and then looks for a cancel. See
    /// [`Memory::pace`].
    #[inline]
    pub fn step(&self) -> Fallible {
        self.steps.set(self.steps.get() - 1);
        if self.steps.get() == 0 { self.look() } else { Ok(()) }
    }

    #[cold]
    fn look(&self) -> Fallible {
        self.steps.set(STEPS_PER_LOOK as u32);
        self.memory.look()
    }

    /// Frees everything. One shared chunk is kept, so a run of small jobs allocates only once.
    pub fn reset(&mut self) {
        let current = self.end.get().wrapping_sub(self.chunk as usize);
        self.release(|chunk| chunk.addr().get() == current);
        if let Some(kept) = self.chunks.get() {
            self.free.set(kept.as_ptr().wrapping_add(1).cast());
        }
    }

    /// `len` copies of `value`.
    #[allow(clippy::mut_from_ref, reason = "each call returns fresh memory")]
    pub fn slice<T: Copy>(&self, len: usize, value: T) -> Fallible<&mut [T]> {
        let layout = Layout::array::<T>(len).map_err(|_| OutOfMemory)?;
        let start = self.allocate(layout).map_err(|_| OutOfMemory)?.cast::<T>().as_ptr();
        // SAFETY: the block is fresh, fits `len` aligned elements, and is initialised before the
        // slice is made. It lives until a reset, which needs `&mut self`.
        unsafe {
            (0..len).for_each(|i| start.add(i).write(value));
            Ok(slice::from_raw_parts_mut(start, len))
        }
    }

    /// A copy of `items`.
    #[allow(clippy::mut_from_ref, reason = "each call returns fresh memory")]
    pub fn copy<T: Copy>(&self, items: &[T]) -> Fallible<&mut [T]> {
        let Some(&first) = items.first() else { return Ok(&mut []) };
        let copy = self.slice(items.len(), first)?;
        copy.copy_from_slice(items);
        Ok(copy)
    }

    /// All that `items` yields.
    #[allow(clippy::mut_from_ref, reason = "each call returns fresh memory")]
    pub fn collect<T: Copy>(&self, items: impl IntoIterator<Item = T>) -> Fallible<&mut [T]> {
        let mut vec = self.vec();
        vec.extend(items).map(|()| vec.into_slice())
    }

    /// A side table that maps the first `len` ids to `value`.
    pub fn table<K: Id, V: Copy>(&self, len: usize, value: V) -> Fallible<Table<'_, K, V>> {
        self.slice(len, value).map(Table::new)
    }

    /// An empty set with room for the first `len` ids.
    pub fn bits<K: Id>(&self, len: usize) -> Fallible<BitSet<'_, K>> {
        self.slice(len.div_ceil(64), 0).map(BitSet::new)
    }

    /// An empty vector that grows in the arena.
    pub fn vec<T>(&self) -> ArenaVec<'_, T> {
        ArenaVec::new(self)
    }

    /// A map in the memory behind the arena, which it gives back as it grows.
    pub fn map<K, V>(&self) -> Map<'a, K, V> {
        Map::new(self.memory)
    }

    #[cold]
    fn allocate_in_new_chunk(&self, size: usize) -> Result<NonNull<u8>, AllocError> {
        // A large request gets a chunk to itself, which bounds what is wasted.
        let is_large = size > self.chunk as usize / 4;
        let total = if is_large { size + size_of::<ArenaChunk>() } else { self.chunk as usize };
        let chunk = self.memory.allocate(ArenaChunk::layout(total)?)?.cast::<ArenaChunk>();
        // SAFETY: the block is fresh, and has room for a head and `size` bytes after it.
        unsafe {
            chunk.write(ArenaChunk { next: self.chunks.replace(Some(chunk)), size: total });
            let start = chunk.add(1).cast::<u8>();
            if !is_large {
                self.free.set(start.add(size).as_ptr());
                self.end.set(chunk.addr().get() + total);
            }
            Ok(start)
        }
    }

    /// Gives back every chunk but the one, if any, that `keep` accepts.
    fn release(&mut self, keep: impl Fn(NonNull<ArenaChunk>) -> bool) {
        let mut next = self.chunks.take();
        while let Some(mut chunk) = next {
            // SAFETY: the list holds live chunks with the size that they were allocated with, and
            // `&mut self` shows that nothing borrows from them.
            unsafe {
                next = chunk.as_mut().next.take();
                if keep(chunk) {
                    self.chunks.set(Some(chunk));
                } else if let Ok(layout) = ArenaChunk::layout(chunk.as_ref().size) {
                    self.memory.deallocate(chunk.cast(), layout);
                }
            }
        }
    }
}

impl Drop for Arena<'_> {
    fn drop(&mut self) {
        self.release(|_| false);
    }
}

// SAFETY: blocks are disjoint, and stay valid for as long as the arena is borrowed.
unsafe impl Allocator for Arena<'_> {
    #[inline]
    fn allocate(&self, layout: Layout) -> Allocated {
        if layout.align() > align_of::<ArenaChunk>() {
            return Err(AllocError);
        }
        // Chunks end on the largest alignment, so rounding up never passes the end.
        let aligned = self.free.get().map_addr(|free| free.next_multiple_of(layout.align()));
        let start = match NonNull::new(aligned) {
            Some(start) if layout.size() <= self.end.get() - aligned.addr() => {
                self.free.set(aligned.wrapping_add(layout.size()));
                start
            }
            _ => self.allocate_in_new_chunk(layout.size())?,
        };
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    #[inline]
    unsafe fn deallocate(&self, _: NonNull<u8>, _: Layout) {}

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
        let extra = new.size() - old.size();
        let is_last = block.as_ptr().wrapping_add(old.size()) == self.free.get();
        if is_last && new.align() <= old.align() && extra <= self.end.get() - self.free.get().addr()
        {
            self.free.set(self.free.get().wrapping_add(extra));
            return Ok(NonNull::slice_from_raw_parts(block, new.size()));
        }
        let moved = self.allocate(new)?;
        // SAFETY: `block` holds `old.size()` bytes, and the fresh block is at least as large.
        unsafe { ptr::copy_nonoverlapping(block.as_ptr(), moved.cast().as_ptr(), old.size()) };
        Ok(moved)
    }
}
