//! A vector whose every growth can fail.
//!
//! allocator-api2's vector aborts unless each push is preceded by `try_reserve`, and inlines its
//! growth for every element type. This one has no infallible path and one growth routine.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut, Index, IndexMut};
use core::ptr::{self, NonNull};
use core::slice::SliceIndex;
use core::{fmt, slice};

use allocator_api2::alloc::Allocator;

use super::{Arena, Fallible, OutOfMemory, in_range};

/// A block of up to so many bytes grows fourfold.
const SMALL_BLOCK: usize = 256;

/// Up to `u32::MAX` elements of a type that is not zero-sized.
pub struct Growable<T, A: Allocator> {
    raw: Raw<A>,
    elements: PhantomData<T>,
}

// SAFETY: the vector owns its elements.
unsafe impl<T: Send, A: Allocator + Send> Send for Growable<T, A> {}
// SAFETY: a shared vector gives out only shared elements.
unsafe impl<T: Sync, A: Allocator + Sync> Sync for Growable<T, A> {}

/// The part of a vector that is the same for every type of element. All that calls the allocator is
/// here, so that each type adds only a call with its layout.
struct Raw<A> {
    start: NonNull<u8>,
    len: u32,
    capacity: u32,
    allocator: A,
}

/// The layout of a block for `capacity` elements.
#[inline]
fn array(element: Layout, capacity: usize) -> Fallible<Layout> {
    let capacity = u32::try_from(capacity).map_err(|_| OutOfMemory)?;
    let size = element.size().checked_mul(capacity as usize).ok_or(OutOfMemory)?;
    Layout::from_size_align(size, element.align()).map_err(|_| OutOfMemory)
}

/// A block for `capacity` elements, which then fits a `u32`. For none it is only aligned.
#[inline(never)]
fn new_block(
    allocator: &impl Allocator,
    element: Layout,
    capacity: usize,
) -> Fallible<NonNull<u8>> {
    if capacity == 0 {
        return Ok(element.dangling_ptr());
    }
    allocator.allocate(array(element, capacity)?).map(NonNull::cast).map_err(|_| OutOfMemory)
}

impl<A: Allocator> Raw<A> {
    /// At least doubles the capacity, to make room for `extra` more elements.
    ///
    /// # Safety
    /// As for [`Self::set_capacity`].
    #[cold]
    #[inline(never)]
    unsafe fn grow(&mut self, element: Layout, extra: usize) -> Fallible {
        let needed = extra.saturating_add(self.len as usize);
        let least = match element.size() {
            ..=4 => 32,
            5..=32 => 8,
            _ => 2,
        };
        // A small block costs more to move than to leave half empty.
        let factor = if self.capacity as usize * element.size() <= SMALL_BLOCK { 4 } else { 2 };
        let capacity = needed.max(factor * self.capacity as usize).max(least);
        // SAFETY: the block is for such elements, and `capacity` is not 0.
        unsafe { self.set_capacity(element, capacity) }
    }

    /// Makes room for `extra` more elements and no more.
    ///
    /// # Safety
    /// As for [`Self::set_capacity`].
    #[inline(never)]
    unsafe fn reserve_exact(&mut self, element: Layout, extra: usize) -> Fallible {
        let needed = extra.saturating_add(self.len as usize);
        if needed <= self.capacity as usize {
            return Ok(());
        }
        // SAFETY: the block is for such elements, and `needed` is not 0.
        unsafe { self.set_capacity(element, needed) }
    }

    /// Moves the elements to a block with room for `capacity` of them, which is not 0.
    ///
    /// # Safety
    /// Any block that it has now is for elements of this layout.
    #[inline(never)]
    unsafe fn set_capacity(&mut self, element: Layout, capacity: usize) -> Fallible {
        let old = self.capacity as usize;
        let (from, to) = (array(element, old)?, array(element, capacity)?);
        // SAFETY: `from` is the block's layout, and the sizes are ordered as each call requires.
        let block = unsafe {
            match old {
                0 => self.allocator.allocate(to),
                _ if capacity >= old => self.allocator.grow(self.start, from, to),
                _ => self.allocator.shrink(self.start, from, to),
            }
        };
        (self.start, self.capacity) = (block.map_err(|_| OutOfMemory)?.cast(), capacity as u32);
        Ok(())
    }

    /// Gives the block back.
    ///
    /// # Safety
    /// As for [`Self::set_capacity`], and it is not used again.
    #[inline]
    unsafe fn release(&mut self, element: Layout) {
        if self.capacity != 0 {
            let size = element.size() * self.capacity as usize;
            // SAFETY: this is the layout that `array` checked when the block was allocated.
            unsafe {
                let layout = Layout::from_size_align_unchecked(size, element.align());
                self.allocator.deallocate(self.start, layout);
            }
        }
    }
}

impl<T, A: Allocator> Growable<T, A> {
    /// What every call of [`Raw`] is given, which is all that their safety needs.
    const ELEMENT: Layout = {
        assert!(size_of::<T>() != 0);
        Layout::new::<T>()
    };

    /// An empty vector, which allocates nothing.
    pub const fn new(allocator: A) -> Self {
        let raw = Raw { start: Self::ELEMENT.dangling_ptr(), len: 0, capacity: 0, allocator };
        Growable { raw, elements: PhantomData }
    }

    /// An empty vector with room for exactly `capacity` elements.
    // The constructors are always inlined, and what they call returns in registers. So a vector is
    // put together where it is to be, and not copied there out of a `Result`.
    #[inline(always)]
    pub fn with_capacity(capacity: usize, allocator: A) -> Fallible<Self> {
        let start = new_block(&allocator, Self::ELEMENT, capacity)?;
        let raw = Raw { start, len: 0, capacity: capacity as u32, allocator };
        Ok(Growable { raw, elements: PhantomData })
    }

    /// The allocator that holds the elements.
    pub fn allocator(&self) -> &A {
        &self.raw.allocator
    }

    #[inline(always)]
    fn start(&self) -> NonNull<T> {
        self.raw.start.cast()
    }

    #[inline]
    fn spare(&self) -> usize {
        (self.raw.capacity - self.raw.len) as usize
    }

    /// How many elements fit before it has to grow.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.raw.capacity as usize
    }

    /// Whether the next push has to allocate.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.raw.len == self.raw.capacity
    }

    #[inline(always)]
    fn grow(&mut self, extra: usize) -> Fallible {
        // SAFETY: the type of the elements never changes.
        unsafe { self.raw.grow(Self::ELEMENT, extra) }
    }

    /// Makes room for `extra` more elements, at least doubling if it has to grow.
    #[inline]
    pub fn reserve(&mut self, extra: usize) -> Fallible {
        if extra <= self.spare() { Ok(()) } else { self.grow(extra) }
    }

    /// Makes room for `extra` more elements and no more.
    #[inline]
    pub fn reserve_exact(&mut self, extra: usize) -> Fallible {
        // SAFETY: the type of the elements never changes.
        unsafe { self.raw.reserve_exact(Self::ELEMENT, extra) }
    }

    /// Gives back the room beyond `slack` further elements.
    pub fn shrink(&mut self, slack: usize) -> Fallible {
        let wanted = (self.raw.len as usize).saturating_add(slack).max(1);
        if wanted >= self.raw.capacity as usize {
            return Ok(());
        }
        // SAFETY: the type of the elements never changes, and `wanted` is not 0.
        unsafe { self.raw.set_capacity(Self::ELEMENT, wanted) }
    }

    /// Appends `value`, in amortised constant time.
    #[inline]
    pub fn push(&mut self, value: T) -> Fallible {
        if self.raw.len == self.raw.capacity {
            self.grow(1)?;
        }
        // SAFETY: `len` is below the capacity.
        unsafe { self.start().add(self.raw.len as usize).write(value) };
        self.raw.len += 1;
        Ok(())
    }

    /// Removes the last element.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.raw.len = self.raw.len.checked_sub(1)?;
        // SAFETY: the element was initialised, and the vector no longer owns it.
        Some(unsafe { self.start().add(self.raw.len as usize).read() })
    }

    /// Puts `value` at `index`, and moves those behind it up. Panics if `index` is over the length.
    pub fn insert(&mut self, index: usize, value: T) -> Fallible {
        self.push(value)?;
        self[index..].rotate_right(1);
        Ok(())
    }

    /// Removes the element at `index`, and moves those behind it down. Panics if there is none.
    pub fn remove(&mut self, index: usize) -> T {
        self[index..].rotate_left(1);
        self.pop().expect("the rotation had an element")
    }

    /// Removes the element at `index`, and puts the last in its place. Panics if there is none.
    #[inline]
    pub fn swap_remove(&mut self, index: usize) -> T {
        let last = self.len().wrapping_sub(1);
        self.swap(index, last);
        self.pop().expect("the swap had an element")
    }

    /// Drops all but the first `len` elements, and keeps the room.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        if let Some(tail) = self.get_mut(len..).map(ptr::from_mut) {
            self.raw.len = len as u32;
            // SAFETY: the tail is initialised, and the vector no longer owns it.
            unsafe { ptr::drop_in_place(tail) };
        }
    }

    /// Drops every element, and keeps the room.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Keeps the elements that `keep` accepts, in order.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for i in 0..self.len() {
            if keep(&mut self[i]) {
                self.swap(kept, i);
                kept += 1;
            }
        }
        self.truncate(kept);
    }

    /// Appends `items`. After a failure some of them may have been appended.
    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) -> Fallible {
        let mut items = items.into_iter();
        self.reserve(items.size_hint().0)?;
        items.try_for_each(|item| self.push(item))
    }
}

impl<T: Copy, A: Allocator> Growable<T, A> {
    /// `len` copies of `value`.
    #[inline(always)]
    pub fn filled(len: usize, value: T, allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(len, allocator)?;
        let start = vec.raw.start.cast::<T>();
        // SAFETY: the capacity is `len`.
        (0..len).for_each(|i| unsafe { start.add(i).write(value) });
        vec.raw.len = vec.raw.capacity;
        Ok(vec)
    }

    /// A copy of `items`.
    #[inline(always)]
    pub fn from_slice(items: &[T], allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(items.len(), allocator)?;
        // SAFETY: the block is fresh, and has room for exactly the items.
        unsafe {
            ptr::copy_nonoverlapping(items.as_ptr(), vec.raw.start.cast().as_ptr(), items.len())
        };
        vec.raw.len = vec.raw.capacity;
        Ok(vec)
    }

    /// Appends all of `items`, or after a failure none.
    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) -> Fallible {
        self.reserve(items.len())?;
        // SAFETY: there is room, and `items` cannot overlap a vector that is borrowed mutably.
        unsafe {
            let end = self.start().add(self.raw.len as usize).as_ptr();
            ptr::copy_nonoverlapping(items.as_ptr(), end, items.len());
        }
        self.raw.len += items.len() as u32;
        Ok(())
    }

    /// Cuts the vector to `len` elements, or fills it up to that with `value`.
    #[inline]
    pub fn resize(&mut self, len: usize, value: T) -> Fallible {
        self.reserve(len.saturating_sub(self.len()))?;
        // SAFETY: the capacity is at least `len`.
        (self.len()..len).for_each(|i| unsafe { self.start().add(i).write(value) });
        self.raw.len = len as u32;
        Ok(())
    }
}

impl<'s, T: Copy> Growable<T, &'s Arena<'s>> {
    /// The elements, for as long as the arena lasts.
    pub fn into_slice(self) -> &'s mut [T] {
        let vec = ManuallyDrop::new(self);
        // SAFETY: the elements are initialised, and the arena keeps them for `'s`.
        unsafe { slice::from_raw_parts_mut(vec.start().as_ptr(), vec.raw.len as usize) }
    }
}

impl<T, A: Allocator> Drop for Growable<T, A> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the elements are initialised, their type has never changed, and the vector ends here.
        unsafe {
            ptr::drop_in_place::<[T]>(&mut **self);
            self.raw.release(Self::ELEMENT);
        }
    }
}

impl<T, A: Allocator> Deref for Growable<T, A> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { slice::from_raw_parts(self.start().as_ptr(), self.raw.len as usize) }
    }
}

impl<T, A: Allocator> DerefMut for Growable<T, A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` elements are initialised, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start().as_ptr(), self.raw.len as usize) }
    }
}

impl<T, A: Allocator, I: SliceIndex<[T]>> Index<I> for Growable<T, A> {
    type Output = I::Output;

    #[inline]
    fn index(&self, index: I) -> &I::Output {
        in_range(self.get(index))
    }
}

impl<T, A: Allocator, I: SliceIndex<[T]>> IndexMut<I> for Growable<T, A> {
    #[inline]
    fn index_mut(&mut self, index: I) -> &mut I::Output {
        in_range(self.get_mut(index))
    }
}

impl<'v, T, A: Allocator> IntoIterator for &'v Growable<T, A> {
    type Item = &'v T;
    type IntoIter = slice::Iter<'v, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'v, T, A: Allocator> IntoIterator for &'v mut Growable<T, A> {
    type Item = &'v mut T;
    type IntoIter = slice::IterMut<'v, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: fmt::Debug, A: Allocator> fmt::Debug for Growable<T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
