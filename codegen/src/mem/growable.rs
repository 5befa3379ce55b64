//! A vector whose every growth can fail.
//!
//! allocator-api2's vector aborts unless each push is preceded by `try_reserve`, and inlines its
//! growth for every element type. This one has no infallible path and one growth routine.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::{fmt, slice};

use allocator_api2::alloc::Allocator;

use super::{Arena, Fallible, OutOfMemory};

/// Up to `u32::MAX` elements of a type that is not zero-sized.
pub struct Growable<T, A: Allocator> {
    start: NonNull<T>,
    len: u32,
    capacity: u32,
    allocator: A,
}

// SAFETY: the vector owns its elements.
unsafe impl<T: Send, A: Allocator + Send> Send for Growable<T, A> {}
// SAFETY: a shared vector gives out only shared elements.
unsafe impl<T: Sync, A: Allocator + Sync> Sync for Growable<T, A> {}

fn array(element: Layout, len: u32) -> Fallible<Layout> {
    let size = element.size().checked_mul(len as usize).ok_or(OutOfMemory)?;
    Layout::from_size_align(size, element.align()).map_err(|_| OutOfMemory)
}

/// Moves an array to a block with room for `new` elements, which is not 0.
///
/// # Safety
/// Unless `old` is 0, `start` is a block of `old` elements from `allocator`.
#[inline(never)]
unsafe fn reallocate(
    allocator: &dyn Allocator,
    start: NonNull<u8>,
    element: Layout,
    old: u32,
    new: u32,
) -> Fallible<NonNull<u8>> {
    let (from, to) = (array(element, old)?, array(element, new)?);
    // SAFETY: `from` is the block's layout, and the sizes are ordered as each call requires.
    let block = unsafe {
        match old {
            0 => allocator.allocate(to),
            _ if new >= old => allocator.grow(start, from, to),
            _ => allocator.shrink(start, from, to),
        }
    };
    block.map(NonNull::cast).map_err(|_| OutOfMemory)
}

impl<T, A: Allocator> Growable<T, A> {
    pub const fn new(allocator: A) -> Self {
        const { assert!(size_of::<T>() != 0) };
        Growable { start: NonNull::dangling(), len: 0, capacity: 0, allocator }
    }

    pub fn with_capacity(capacity: usize, allocator: A) -> Fallible<Self> {
        let mut vec = Self::new(allocator);
        vec.reserve_exact(capacity)?;
        Ok(vec)
    }

    pub fn allocator(&self) -> &A {
        &self.allocator
    }

    fn set_capacity(&mut self, capacity: usize) -> Fallible {
        let new = u32::try_from(capacity).map_err(|_| OutOfMemory)?;
        let element = Layout::new::<T>();
        // SAFETY: `start` and `capacity` describe this vector's block.
        let block =
            unsafe { reallocate(&self.allocator, self.start.cast(), element, self.capacity, new) }?;
        (self.start, self.capacity) = (block.cast(), new);
        Ok(())
    }

    #[inline]
    fn spare(&self) -> usize {
        (self.capacity - self.len) as usize
    }

    /// Whether the next push has to allocate.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len == self.capacity
    }

    #[cold]
    fn grow(&mut self, extra: usize) -> Fallible {
        let needed = extra.saturating_add(self.len as usize);
        self.set_capacity(needed.max(2 * self.capacity as usize).max(8))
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
        self.set_capacity(extra.saturating_add(self.len as usize))
    }

    /// Gives back the room beyond `slack` further elements.
    pub fn shrink(&mut self, slack: usize) -> Fallible {
        let wanted = (self.len as usize).saturating_add(slack).max(1);
        if wanted < self.capacity as usize { self.set_capacity(wanted) } else { Ok(()) }
    }

    #[inline]
    pub fn push(&mut self, value: T) -> Fallible {
        if self.len == self.capacity {
            self.grow(1)?;
        }
        // SAFETY: `len` is below the capacity.
        unsafe { self.start.add(self.len as usize).write(value) };
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the element was initialised, and the vector no longer owns it.
        Some(unsafe { self.start.add(self.len as usize).read() })
    }

    pub fn insert(&mut self, index: usize, value: T) -> Fallible {
        self.push(value)?;
        self[index..].rotate_right(1);
        Ok(())
    }

    pub fn remove(&mut self, index: usize) -> T {
        self[index..].rotate_left(1);
        self.pop().expect("the rotation had an element")
    }

    #[inline]
    pub fn swap_remove(&mut self, index: usize) -> T {
        let last = self.len().wrapping_sub(1);
        self.swap(index, last);
        self.pop().expect("the swap had an element")
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        if let Some(tail) = self.get_mut(len..).map(ptr::from_mut) {
            self.len = len as u32;
            // SAFETY: the tail is initialised, and the vector no longer owns it.
            unsafe { ptr::drop_in_place(tail) };
        }
    }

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

    pub fn extend(&mut self, items: impl IntoIterator<Item = T>) -> Fallible {
        let mut items = items.into_iter();
        self.reserve(items.size_hint().0)?;
        items.try_for_each(|item| self.push(item))
    }
}

impl<T: Copy, A: Allocator> Growable<T, A> {
    pub fn filled(len: usize, value: T, allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(len, allocator)?;
        vec.resize(len, value)?;
        Ok(vec)
    }

    pub fn from_slice(items: &[T], allocator: A) -> Fallible<Self> {
        let mut vec = Self::with_capacity(items.len(), allocator)?;
        vec.extend_from_slice(items)?;
        Ok(vec)
    }

    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) -> Fallible {
        self.reserve(items.len())?;
        // SAFETY: there is room, and `items` cannot overlap a vector that is borrowed mutably.
        unsafe {
            let end = self.start.add(self.len as usize).as_ptr();
            ptr::copy_nonoverlapping(items.as_ptr(), end, items.len());
        }
        self.len += items.len() as u32;
        Ok(())
    }

    #[inline]
    pub fn resize(&mut self, len: usize, value: T) -> Fallible {
        self.reserve(len.saturating_sub(self.len()))?;
        // SAFETY: the capacity is at least `len`.
        (self.len()..len).for_each(|i| unsafe { self.start.add(i).write(value) });
        self.len = len as u32;
        Ok(())
    }
}

impl<'s, T: Copy> Growable<T, &'s Arena<'s>> {
    /// The elements, for as long as the arena lasts.
    pub fn into_slice(self) -> &'s mut [T] {
        let vec = ManuallyDrop::new(self);
        // SAFETY: the elements are initialised, and the arena keeps them for `'s`.
        unsafe { slice::from_raw_parts_mut(vec.start.as_ptr(), vec.len as usize) }
    }
}

impl<T, A: Allocator> Drop for Growable<T, A> {
    #[inline]
    fn drop(&mut self) {
        self.clear();
        if self.capacity != 0 {
            let size = size_of::<T>() * self.capacity as usize;
            // SAFETY: this is the layout that `reallocate` checked and allocated.
            unsafe {
                let layout = Layout::from_size_align_unchecked(size, align_of::<T>());
                self.allocator.deallocate(self.start.cast(), layout);
            }
        }
    }
}

impl<T, A: Allocator> Deref for Growable<T, A> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl<T, A: Allocator> DerefMut for Growable<T, A> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` elements are initialised, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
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
