//! Large objects, each in a block of its own. They are born old, and move only under stress.

use core::cell::Cell;
use core::iter;
use core::num::NonZeroUsize;
use core::ops::Deref;
use core::ptr::NonNull;

use super::object::{Header, ObjectRef, POISON, WORD, at, fill};
use super::source::{Block, Supplier};
use crate::Trap;

/// The start of a large object's block.
pub(super) struct LargeHead {
    next: Cell<Option<Large>>,
    /// That of the block.
    size: usize,
    pub is_marked: Cell<bool>,
    /// The next object that is marked and not yet scanned.
    pub next_grey: Cell<Option<Large>>,
    /// The start of the block that the object is about to move to.
    target: Cell<Option<NonZeroUsize>>,
    /// Its subtrees in a [`LargeIndex`].
    children: [Cell<Option<Large>>; 2],
}

const ALIGN: usize = 16;
/// The distance from a block to its object's reference.
const PREFIX: usize = (size_of::<LargeHead>() + 2 * WORD).next_multiple_of(ALIGN);

/// The allocator zeroes a block of up to this size. A larger one is zeroed here, in steps as large.
pub(super) const ZEROING_STEP: usize = 128 << 10;

/// The size of the block for an object with this header.
pub(super) fn block_size(header: Header) -> usize {
    PREFIX + header.bytes_after()
}

/// A zeroed block, unless `should_stop` says so first.
fn take_zeroed(
    source: &mut Supplier<'_>,
    size: usize,
    should_stop: &dyn Fn() -> bool,
) -> Result<Block, Trap> {
    let block = source.take(size, ALIGN, size <= ZEROING_STEP).ok_or(Trap::OutOfMemory)?;
    if size <= ZEROING_STEP {
        return Ok(block);
    }
    for start in (block.start..block.end()).step_by(ZEROING_STEP) {
        // SAFETY: the block is fresh, and nothing else knows of it.
        unsafe {
            if should_stop() {
                source.give_back(block);
                return Err(Trap::Cancelled);
            }
            fill(start, block.end().min(start + ZEROING_STEP), 0);
        }
    }
    Ok(block)
}

/// A large object that is in the list.
#[derive(Clone, Copy)]
pub(super) struct Large(NonNull<LargeHead>);

impl Deref for Large {
    type Target = LargeHead;

    fn deref(&self) -> &LargeHead {
        // SAFETY: no `Large` is kept across a sweep or a move.
        unsafe { self.0.as_ref() }
    }
}

impl Large {
    /// # Safety
    /// The block is fresh, and holds a large object after room for a head.
    unsafe fn create(block: Block, next: Option<Large>) -> Large {
        let (is_marked, next_grey, target, children) = Default::default();
        let size = block.size;
        let head = LargeHead { next: next.into(), size, is_marked, next_grey, target, children };
        // SAFETY: a block is not at 0, and this one starts with room for a head that nothing uses.
        unsafe {
            at::<LargeHead>(block.start).write(head);
            Large(NonNull::new_unchecked(at(block.start)))
        }
    }

    fn block(self) -> Block {
        Block { start: self.0.addr().get(), size: self.size, align: ALIGN }
    }

    /// The block that it is about to move to.
    fn target(self) -> Option<Block> {
        self.target.get().map(|start| Block { start: start.get(), ..self.block() })
    }

    pub fn object(self) -> ObjectRef {
        // SAFETY: the block holds an object.
        unsafe { ObjectRef::new(self.block().start + PREFIX) }
    }

    /// The next in its list.
    pub fn next(self) -> Option<Large> {
        self.next.get()
    }

    /// The size of its block.
    pub fn size(self) -> usize {
        self.size
    }

    pub fn end(self) -> usize {
        self.block().end()
    }

    /// The object's reference once the collection is over.
    pub fn destination(self) -> usize {
        self.target().unwrap_or(self.block()).start + PREFIX
    }
}

/// Finds large objects by their references, until the next sweep or move.
///
/// It is a digital search tree, which needs no balancing and no memory outside the heads: each level
/// branches on the next bit of a hash.
#[derive(Clone, Copy, Default)]
pub(super) struct LargeIndex(Option<Large>);

impl LargeIndex {
    /// The object with this reference, or else the node and the side that it would hang from.
    #[inline]
    fn descend(mut node: Large, reference: usize) -> Result<Large, (Large, usize)> {
        let mut path = reference.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        while node.object().reference() != reference {
            path = path.rotate_left(1);
            node = node.children[path & 1].get().ok_or((node, path & 1))?;
        }
        Ok(node)
    }

    pub fn insert(&mut self, large: Large) {
        large.children.iter().for_each(|child| child.set(None));
        let root = *self.0.get_or_insert(large);
        if let Err((parent, side)) = Self::descend(root, large.object().reference()) {
            parent.children[side].set(Some(large));
        }
    }

    /// Most references lead into chunks, and the loops over them are short of registers.
    #[cold]
    #[inline(never)]
    pub fn find(self, reference: usize) -> Option<Large> {
        Self::descend(self.0?, reference).ok()
    }
}

#[derive(Default)]
pub(super) struct LargeObjects {
    first: Option<Large>,
    /// Those that a sweep has yet to look at. They are not among the first.
    unswept: Option<Large>,
    pub bytes: usize,
}

impl LargeObjects {
    pub fn iter(&self) -> impl Iterator<Item = Large> + use<> {
        iter::successors(self.first, |large| large.next()).chain(self.unswept())
    }

    pub fn unswept(&self) -> impl Iterator<Item = Large> + use<> {
        iter::successors(self.unswept, |large| large.next())
    }

    pub fn add(
        &mut self,
        source: &mut Supplier<'_>,
        header: Header,
        address: u64,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Large, Trap> {
        let block = take_zeroed(source, block_size(header), should_stop)?;
        self.bytes += block.size;
        // SAFETY: the block is fresh and zeroed, with room for a head and the object.
        unsafe {
            ObjectRef::create(
                block.start + PREFIX - header.bytes_before(),
                header.large(),
                address,
            );
            Ok(*self.first.insert(Large::create(block, self.first)))
        }
    }

    pub fn begin_sweep(&mut self) {
        self.unswept = self.first.take();
    }

    /// Frees the next unswept object if it is not marked, and else unmarks it. Returns the bytes that it
    /// has freed, unless the sweep has ended.
    pub fn sweep_next(&mut self, source: &mut Supplier<'_>) -> Option<usize> {
        let large = self.unswept?;
        self.unswept = large.next();
        if large.is_marked.take() {
            large.next.set(self.first.replace(large));
            return Some(0);
        }
        let block = large.block();
        self.bytes -= block.size;
        // SAFETY: nothing refers to the object, and it has left the list.
        unsafe { source.give_back(block) };
        Some(block.size)
    }

    /// Sweeps all of them.
    pub fn sweep(&mut self, source: &mut Supplier<'_>) {
        while self.sweep_next(source).is_some() {}
        self.begin_sweep();
        while self.sweep_next(source).is_some() {}
    }

    pub fn free(&mut self, source: &mut Supplier<'_>) {
        self.iter().for_each(|large| large.is_marked.set(false));
        self.sweep(source);
    }

    /// Finds a new place for each marked object, as far as memory allows.
    pub fn plan_moves(&self, source: &mut Supplier<'_>) {
        let marked = self.iter().filter(|large| large.is_marked.get());
        for large in marked {
            let target = source.take(large.size, ALIGN, false);
            large.target.set(target.and_then(|block| NonZeroUsize::new(block.start)));
        }
    }

    /// Makes the planned moves, poisons the old places, and returns how many there were.
    pub fn make_moves(&mut self, source: &mut Supplier<'_>) -> u64 {
        let (mut next, mut moved) = (self.first.take(), 0);
        while let Some(mut large) = next {
            next = large.next.get();
            if let (from, Some(to)) = (large.block(), large.target()) {
                // SAFETY: the blocks are of one size, and all references lead to the new one.
                unsafe {
                    at::<u8>(from.start).copy_to_nonoverlapping(at(to.start), from.size);
                    fill(from.start, from.end(), POISON);
                    source.give_back(from);
                    large = Large::create(to, None);
                }
                moved += 1;
            }
            large.next.set(self.first.replace(large));
        }
        moved
    }
}
