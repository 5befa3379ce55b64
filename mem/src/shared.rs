//! `Arc` and `Box` in the caller's memory, with trait objects, which stable Rust does not offer.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit, offset_of};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use crate::arena::Allocated;
use crate::{Allocator, Fallible, Memory, OutOfMemory};

struct RefCount<'a> {
    /// Too wide to overflow, even if every clone is leaked.
    owners: AtomicU64,
    memory: Memory<'a>,
    /// It takes the block's address. Naming `RefCount` here would keep `'a` from shortening.
    destroy: unsafe fn(NonNull<u8>),
}

#[repr(C)]
struct Counted<'a, T> {
    head: RefCount<'a>,
    value: T,
}

/// A counted reference to a value that is `Send` and `Sync`.
pub struct Shared<'a, T: ?Sized> {
    head: NonNull<RefCount<'a>>,
    value: NonNull<T>,
    owns: PhantomData<T>,
}

// SAFETY: `new` takes only values that any thread may drop, and owners only read.
unsafe impl<T: ?Sized + Sync> Send for Shared<'_, T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<'_, T> {}

/// # Safety
/// `block` is a live `Counted<T>` that nothing else refers to.
unsafe fn destroy<T>(block: NonNull<u8>) {
    // SAFETY: the caller's promise. Dropping the value leaves the head as it is.
    unsafe {
        block.byte_add(offset_of!(Counted<T>, value)).cast::<T>().drop_in_place();
        release::<T>(block);
    }
}

/// # Safety
/// The same, but its value need not be there, and is not dropped.
unsafe fn release<T>(block: NonNull<u8>) {
    // SAFETY: the block came from this memory with this layout.
    unsafe {
        let memory = block.cast::<RefCount>().as_ref().memory;
        memory.deallocate(block, Layout::new::<Counted<T>>());
    }
}

/// A block of this `layout`, which is that of a [`Counted`], with its head written for one owner.
#[inline(never)]
fn new_block<'a>(
    memory: Memory<'a>,
    layout: &Layout,
    destroy: unsafe fn(NonNull<u8>),
) -> Fallible<NonNull<RefCount<'a>>> {
    let head = memory.allocate(*layout).map_err(|_| OutOfMemory)?.cast();
    // SAFETY: the block is fresh, and starts with room for a head.
    unsafe { head.write(RefCount { owners: AtomicU64::new(1), memory, destroy }) };
    Ok(head)
}

/// The memory for a [`Unique`] whose value is yet to be made.
///
/// A value that is moved into memory which may be refused must first exist on the stack. One that
/// [fills](Self::fill) a vacancy is put together in its place, which matters if it is large.
///
/// ```
/// # use stillpoint_mem::{Memory, Vacant};
/// # use allocator_api2::alloc::Global;
/// let table = Vacant::new(Memory::new(&Global))?.fill([0u64; 512]);
/// assert_eq!(table.len(), 512);
/// # Ok::<(), stillpoint_mem::OutOfMemory>(())
/// ```
pub struct Vacant<'a, T>(Unique<'a, MaybeUninit<T>>);

impl<'a, T: Send> Vacant<'a, T> {
    /// Room for a `T` in `memory`.
    #[inline(always)]
    pub fn new(memory: Memory<'a>) -> Fallible<Self> {
        let head = new_block(memory, &const { Layout::new::<Counted<T>>() }, release::<T>)?;
        // SAFETY: the block has the layout of a `Counted<T>`.
        let value = unsafe { head.byte_add(offset_of!(Counted<T>, value)).cast() };
        Ok(Vacant(Unique(Shared { head, value, owns: PhantomData }, PhantomData)))
    }

    /// Puts `value` there.
    #[inline(always)]
    pub fn fill(self, value: T) -> Unique<'a, T> {
        let Shared { head, value: place, .. } = ManuallyDrop::new(self).0.0;
        let place = place.cast();
        // SAFETY: nothing else refers to the block, which from here on has a value to drop.
        unsafe {
            place.write(value);
            (*head.as_ptr()).destroy = destroy::<T>;
        }
        Unique(Shared { head, value: place, owns: PhantomData }, PhantomData)
    }
}

impl<'a, T: Send + Sync> Shared<'a, T> {
    /// Moves `value` into `memory`.
    #[inline]
    pub fn new(value: T, memory: Memory<'a>) -> Fallible<Self> {
        Ok(Vacant::new(memory)?.fill(value).0)
    }

    /// The same value seen as something else, such as a trait object.
    pub fn map<U: ?Sized>(self, view: impl FnOnce(&T) -> &U) -> Shared<'a, U>
    where
        T: 'a,
    {
        let this = ManuallyDrop::new(self);
        Shared { head: this.head, value: NonNull::from(view(&this)), owns: PhantomData }
    }
}

impl<'a, T: ?Sized> Shared<'a, T> {
    fn head(&self) -> &RefCount<'a> {
        // SAFETY: the block lives while it has an owner.
        unsafe { self.head.as_ref() }
    }

    /// The allocator that holds the value.
    pub fn memory(&self) -> Memory<'a> {
        self.head().memory
    }
}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the value lives while it has an owner.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        self.head().owners.fetch_add(1, Ordering::Relaxed);
        Shared { head: self.head, value: self.value, owns: PhantomData }
    }
}

impl<T: ?Sized> Drop for Shared<'_, T> {
    fn drop(&mut self) {
        if self.head().owners.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            let destroy = self.head().destroy;
            // SAFETY: this was the last owner, and `new` chose `destroy` for the block's type.
            unsafe { destroy(self.head.cast()) };
        }
    }
}

// SAFETY: every call goes to one allocator, which does not move, and lives as long as any clone.
unsafe impl<A: Allocator> Allocator for Shared<'_, A> {
    fn allocate(&self, layout: Layout) -> Allocated {
        A::allocate(self, layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Allocated {
        A::allocate_zeroed(self, layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block came from this allocator with this layout.
        unsafe { A::deallocate(self, block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
        // SAFETY: the block came from this allocator with the layout `old`, which is the smaller.
        unsafe { A::grow(self, block, old, new) }
    }
}

/// The only reference to a value that is `Send`, seen as a trait object.
pub struct Unique<'a, T: ?Sized>(Shared<'a, T>, PhantomData<*mut T>);

// SAFETY: `new` takes only values that may change threads, and nothing else refers to them.
unsafe impl<T: ?Sized + Send> Send for Unique<'_, T> {}

impl<'a, T: ?Sized> Unique<'a, T> {
    /// Moves `value` into `memory`. `view` is the coercion to a trait object, such as `|it| it as _`.
    pub fn new<V: Send + 'a>(
        value: V,
        view: impl FnOnce(&mut V) -> &mut T,
        memory: Memory<'a>,
    ) -> Fallible<Self> {
        let mut sized = ManuallyDrop::new(Vacant::new(memory)?.fill(value).0);
        // SAFETY: nothing else refers to the value.
        let value = NonNull::from(view(unsafe { sized.value.as_mut() }));
        Ok(Unique(Shared { head: sized.head, value, owns: PhantomData }, PhantomData))
    }
}

impl<'a, T: Send + Sync> From<Unique<'a, T>> for Shared<'a, T> {
    fn from(unique: Unique<'a, T>) -> Self {
        unique.0
    }
}

impl<T: ?Sized> Deref for Unique<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for Unique<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the `Shared` is never cloned, and this borrows it mutably.
        unsafe { self.0.value.as_mut() }
    }
}
