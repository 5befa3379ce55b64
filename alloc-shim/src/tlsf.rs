//! Two-level segregated fit (TLSF): blocks are taken from one span of memory, and given back, in a
//! time that does not depend on how many there are.
//!
//! Free blocks, called gaps, are in doubly linked lists by size class, and a bit set tells which
//! lists have any. A block that is given back merges with the gaps beside it.
//!
//! Blocks have no headers, unlike those of the usual TLSF and of the crates rlsf and talc. With a
//! header, two of the collector's 64 KiB-aligned chunks could never be neighbours, nor two page
//! frames, and half of the memory would lie between them. Rust passes a block's size when it frees
//! it, so all that is missing is whether a neighbour is a gap. A bitmap has that: it marks the first
//! and the last granule of each gap.
//!
//! ```text
//! | block | len next prev ... len | block | block | len next prev len | bitmap | list heads |
//!          ^                   ^                   ^
//!          marked              marked              marked: a gap of one granule
//! ```

use core::alloc::Layout;
use core::iter;
use core::ptr::NonNull;

/// Sizes and positions are counted in granules of this many bytes, which is the least that holds a
/// gap's four words.
const GRANULE: usize = 16;
const WORDS_PER_GRANULE: usize = GRANULE / size_of::<u32>();

/// Each power of two is divided into `1 << CLASS_BITS` size classes.
const CLASS_BITS: u32 = 2;

/// The end of a list. No granule has this number.
const NONE: u32 = u32::MAX;

/// The size class of `len` granules. It never falls as `len` grows, and is below 128.
fn class_of(len: u32) -> u32 {
    let shift = (len >> CLASS_BITS).max(1).ilog2();
    (shift << CLASS_BITS) + (len >> shift)
}

/// The granules that a block takes, unless no span could hold it.
fn granules(layout: Layout) -> Option<u32> {
    u32::try_from(layout.size().div_ceil(GRANULE).max(1)).ok()
}

/// A word of the allocator's own state.
#[derive(Clone, Copy)]
enum Meta {
    /// The length of the gap that starts at this granule.
    Len(u32),
    /// That gap's successor in its list.
    Next(u32),
    /// Its predecessor.
    Previous(u32),
    /// The length of the gap whose last granule this is.
    Footer(u32),
    /// The 32 marks among which is that of this granule.
    Marks(u32),
    /// The first gap of this size class.
    Head(u32),
}

/// An allocator over one span of memory.
///
/// Its invariant: every granule is in one block or one gap, and no two gaps touch. Each gap is
/// marked, has its four words written, and is in the list of its class.
pub struct Tlsf {
    /// The first granule. The bitmap and the list heads follow the last.
    base: NonNull<u32>,
    len: u32,
    /// The granules in blocks.
    used: u32,
    /// The classes whose lists are not empty.
    classes: u128,
}

// SAFETY: the allocator owns its span, apart from the blocks, which it does not touch.
unsafe impl Send for Tlsf {}

impl Tlsf {
    /// An allocator with nothing to give.
    pub const EMPTY: Tlsf = Tlsf { base: NonNull::dangling(), len: 0, used: 0, classes: 0 };

    /// An allocator over the `size` bytes at `start`, or the first 64 GiB of them.
    ///
    /// # Safety
    /// The bytes are writable, and nothing else uses them while the allocator or a block is in use.
    pub unsafe fn new(start: *mut u8, size: usize) -> Self {
        let padding = start.addr().wrapping_neg() % GRANULE;
        let total = u32::try_from(size.saturating_sub(padding) / GRANULE).unwrap_or(u32::MAX);
        let table_words = total.div_ceil(u32::BITS) + class_of(total) + 1;
        let len = total.saturating_sub(table_words.div_ceil(WORDS_PER_GRANULE as u32));
        let Some(base) = NonNull::new(start.wrapping_add(padding).cast()).filter(|_| len > 0)
        else {
            return Self::EMPTY;
        };
        let mut tlsf = Tlsf { base, len, used: 0, classes: 0 };
        (0..len).step_by(u32::BITS as usize).for_each(|at| tlsf.set(Meta::Marks(at), 0));
        (0..=class_of(len)).for_each(|class| tlsf.set(Meta::Head(class), NONE));
        tlsf.add_gap(0, len);
        tlsf
    }

    /// The bytes in blocks.
    pub fn used(&self) -> usize {
        self.used as usize * GRANULE
    }

    /// The bytes in gaps.
    pub fn free(&self) -> usize {
        (self.len - self.used) as usize * GRANULE
    }

    /// Takes a block from one of the smallest gaps that hold it.
    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let len = granules(layout)?;
        // Any gap is sure to fit if its class is above that of the size plus the alignment, so the
        // first search fails only when memory is short. The second then looks further down the
        // lists, at a cost in proportion to that of filling the block.
        let search = |depth| self.search(len, layout.align(), depth);
        let (gap, start) = search(1).or_else(|| search(len))?;
        let end = gap + self.remove_gap(gap);
        self.add_gap(gap, start);
        self.add_gap(start + len, end);
        self.used += len;
        // SAFETY: the granule is in the span.
        Some(unsafe { self.base.byte_add(start as usize * GRANULE) }.cast())
    }

    /// Makes a gap of a block.
    ///
    /// # Safety
    /// The block came from `allocate` with this layout, and is not used again.
    pub unsafe fn deallocate(&mut self, block: NonNull<u8>, layout: Layout) {
        let Some(len) = granules(layout) else { return };
        let mut start = ((block.addr().get() - self.base.addr().get()) / GRANULE) as u32;
        let mut end = start + len;
        if start > 0 && self.is_marked(start - 1) {
            start -= self.get(Meta::Footer(start - 1));
            self.remove_gap(start);
        }
        if end < self.len && self.is_marked(end) {
            end += self.remove_gap(end);
        }
        self.add_gap(start, end);
        self.used -= len;
    }

    /// A gap that holds the block, and where the block would start. It is among the first `depth`
    /// of its class.
    fn search(&self, len: u32, align: usize, depth: u32) -> Option<(u32, u32)> {
        let mut classes = self.classes & (u128::MAX << class_of(len));
        while classes != 0 {
            let mut gaps = self.gaps(classes.trailing_zeros()).take(depth as usize);
            if let Some(found) = gaps.find_map(|gap| Some((gap, self.fit(gap, len, align)?))) {
                return Some(found);
            }
            classes &= classes - 1;
        }
        None
    }

    /// The first aligned granule of `gap`, if `len` granules of the gap start there.
    fn fit(&self, gap: u32, len: u32, align: usize) -> Option<u32> {
        let spare = self.get(Meta::Len(gap)).checked_sub(len)?;
        let address = self.base.addr().get() + gap as usize * GRANULE;
        let padding = (address.wrapping_neg() & (align - 1)) / GRANULE;
        (padding <= spare as usize).then(|| gap + padding as u32)
    }

    fn gaps(&self, class: u32) -> impl Iterator<Item = u32> {
        let link = |word| Some(self.get(word)).filter(|&gap| gap != NONE);
        iter::successors(link(Meta::Head(class)), move |&gap| link(Meta::Next(gap)))
    }

    /// Makes a gap of the granules `start..end`, if there are any.
    fn add_gap(&mut self, start: u32, end: u32) {
        if start == end {
            return;
        }
        let len = end - start;
        let class = class_of(len);
        let next = self.get(Meta::Head(class));
        self.set(Meta::Len(start), len);
        self.set(Meta::Next(start), next);
        self.set(Meta::Previous(start), NONE);
        self.set(Meta::Footer(end - 1), len);
        if next != NONE {
            self.set(Meta::Previous(next), start);
        }
        self.set(Meta::Head(class), start);
        self.classes |= 1 << class;
        self.mark(start, true);
        self.mark(end - 1, true);
    }

    /// Undoes `add_gap`, and gives the gap's length.
    fn remove_gap(&mut self, gap: u32) -> u32 {
        let len = self.get(Meta::Len(gap));
        let class = class_of(len);
        let (previous, next) = (self.get(Meta::Previous(gap)), self.get(Meta::Next(gap)));
        self.set(if previous == NONE { Meta::Head(class) } else { Meta::Next(previous) }, next);
        if next != NONE {
            self.set(Meta::Previous(next), previous);
        } else if previous == NONE {
            self.classes &= !(1 << class);
        }
        self.mark(gap, false);
        self.mark(gap + len - 1, false);
        len
    }

    fn is_marked(&self, granule: u32) -> bool {
        self.get(Meta::Marks(granule)) & (1 << (granule % u32::BITS)) != 0
    }

    fn mark(&mut self, granule: u32, is_marked: bool) {
        let bit = granule % u32::BITS;
        let others = self.get(Meta::Marks(granule)) & !(1 << bit);
        self.set(Meta::Marks(granule), others | u32::from(is_marked) << bit);
    }

    fn get(&self, word: Meta) -> u32 {
        #[cfg(test)]
        tests::READS.set(tests::READS.get() + 1);
        // SAFETY: `new` wrote the tables. Other words are read only in granules that a list or a
        // mark leads to, which by the invariant are the ends of gaps.
        unsafe { self.base.add(self.index(word)).read() }
    }

    fn set(&mut self, word: Meta, value: u32) {
        // SAFETY: `new` left room for the tables. Other words are written only in gaps, which are
        // in the span and in no block.
        unsafe { self.base.add(self.index(word)).write(value) }
    }

    fn index(&self, word: Meta) -> usize {
        let (granule, offset) = match word {
            Meta::Len(gap) => (gap, 0),
            Meta::Next(gap) => (gap, 1),
            Meta::Previous(gap) => (gap, 2),
            Meta::Footer(last) => (last, 3),
            Meta::Marks(granule) => (self.len, granule / u32::BITS),
            Meta::Head(class) => (self.len, self.len.div_ceil(u32::BITS) + class),
        };
        granule as usize * WORDS_PER_GRANULE + offset as usize
    }
}

#[cfg(test)]
mod tests;
