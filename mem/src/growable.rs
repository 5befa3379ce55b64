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

/// Up to `u32::MAX` elements of a type that is not zero-sized.
pub struct Growable<T, A: Allocator> {
    raw: Raw,
    allocator: A,
    elements: PhantomData<T>,
}

// SAFETY: the vector owns its elements.
unsafe impl<T: Send, A: Allocator + Send> Send for Growable<T, A> {}
// SAFETY: a shared vector gives out only shared elements.
unsafe impl<T: Sync, A: Allocator + Sync> Sync for Growable<T, A> {}

/// The part of a vector that is the same for every type, so that the code that grows it is too.
struct Raw {
    start: NonNull<u8>,
    len: u32,
    capacity: u32,
}

impl Raw {
    /// At least doubles the capacity, to make room for `extra` more elements.
    ///
    /// # Safety
    /// As for [`Self::set_capacity`].
    #[inline(never)]
    unsafe fn grow(
        &mut self,
        allocator: &dyn Allocator,
        element: Layout,
        extra: usize,
    ) -> Fallible {
        let needed = extra.saturating_add(self.len as usize);
        let least = if element.size() <= 4 { 32 } else { 8 };
        let capacity = needed.max(2 * self.capacity as usize).max(least);
        // SAFETY: the block is from `allocator`, for such elements, and `capacity` is at least 8.
        unsafe { self.set_capacity(allocator, element, capacity) }
    }

    /// Moves the elements to a block with room for `capacity` of them, which is not 0.
    ///
    /// # Safety
    /// Any block that it has now is from `allocator`, for elements of this layout.
    #[inline(never)]
    unsafe fn set_capacity(
        &mut self,
        allocator: &dyn Allocator,
        element: Layout,
        capacity: usize,
    ) -> Fallible {
        let array = |len: u32| {
            let size = element.size().checked_mul(len as usize).ok_or(OutOfMemory)?;
            Layout::from_size_align(size, element.align()).map_err(|_| OutOfMemory)
        };
        let (old, new) = (self.capacity, u32::try_from(capacity).map_err(|_| OutOfMemory)?);
        let (from, to) = (array(old)?, array(new)?);
        // SAFETY: `from` is the block's layout, and the sizes are ordered as each call requires.
        let block = unsafe {
            match old {
                0 => allocator.allocate(to),
                _ if new >= old => allocator.grow(self.start, from, to),
                _ => allocator.shrink(self.start, from, to),
            }
        };
        (self.start, self.capacity) = (block.map_err(|_| OutOfMemory)?.cast(), new);
        Ok(())
    }
}

impl<T, A: Allocator> Growable<T, A> {
    /// An empty vector, which allocates nothing.
    pub const fn new(allocator: A) -> Self {
        const { assert!(size_of::<T>() != 0) };
        let raw = Raw { start: NonNull::<T>::dangling().cast(), len: 0, capacity: 0 };
        Growable { raw, allocator, elements: PhantomData }
    }

    /// An empty vector with room for exactly `capacity` elements.
    pub fn with_capacity(capacity: usize, allocator: A) -> Fallible<Self> {
        let mut vec = Self::new(allocator);
        vec.reserve_exact(capacity)?;
        Ok(vec)
    }

    /// The allocator that holds the elements.
    pub fn allocator(&self) -> &A {
        &self.allocator
    }

    #[inline]
    fn start(&self) -> NonNull<T> {
        self.raw.start.cast()
    }

    fn set_capacity(&mut self, capacity: usize) -> Fallible {
        // SAFETY: the allocator and the type of the elements never change.
        unsafe { self.raw.set_capacity(&self.allocator, Layout::new::<T>(), capacity) }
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

    #[cold]
    fn grow(&mut self, extra: usize) -> Fallible {
        // SAFETY: the allocator and the type of the elements never change.
        unsafe { self.raw.grow(&self.allocator, Layout::new::<T>(), extra) }
    }

    /// Makes room for `extra` more elements, at least doubling if it has to grow.
    #[inline]
    pub fn reserve(&mut self, extra: usize) -> Fallible {
        if extra <= self.spare() { Ok(()) } else { self.grow(extra) }
    }

    /// Makes room for `extra` more elements and no more.
    pub fn reserve_exact(&mut self, extra: usize) -> Fallible {
        if extra <= self.spare() {
            return Ok(());
        }
        self.set_capacity(extra.saturating_add(self.raw.len as usize))
    }

    /// Gives back the room beyond `slack` further elements.
    pub fn shrink(&mut self, slack: usize) -> Fallible {
        let wanted = (self.raw.len as usize).saturating_add(slack).max(1);
        if wanted < self.raw.capacity as usize { self.set_capacity(wanted) } else { Ok(()) }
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
    pub fn filled(len: usize, value: T, allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(len, allocator)?;
        vec.resize(len, value)?;
        Ok(vec)
    }

    /// A copy of `items`.
    pub fn from_slice(items: &[T], allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(items.len(), allocator)?;
        vec.extend_from_slice(items)?;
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
        self.clear();
        if self.raw.capacity != 0 {
            let size = size_of::<T>() * self.raw.capacity as usize;
            // SAFETY: this is the layout that `set_capacity` checked and allocated.
            unsafe {
                let layout = Layout::from_size_align_unchecked(size, align_of::<T>());
                self.allocator.deallocate(self.start().cast(), layout);
            }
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
