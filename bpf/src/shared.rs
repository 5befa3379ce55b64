//! Shared ownership in the caller's memory, which `Arc` does not offer on stable Rust.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use stillpoint_codegen::mem::{Fallible, Memory};
use stillpoint_codegen::{Allocator, OutOfMemory};

struct Head<'a> {
    /// Too wide to overflow, even if every clone is leaked.
    owners: AtomicU64,
    memory: Memory<'a>,
    destroy: unsafe fn(NonNull<Head<'a>>),
}

#[repr(C)]
struct Block<'a, T> {
    head: Head<'a>,
    value: T,
}

/// A counted reference to a value that is `Send` and `Sync`.
pub struct Shared<'a, T: ?Sized> {
    head: NonNull<Head<'a>>,
    value: NonNull<T>,
    owns: PhantomData<T>,
}

// SAFETY: `new` takes only values that any thread may drop, and owners only read.
unsafe impl<T: ?Sized + Sync> Send for Shared<'_, T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<'_, T> {}

/// # Safety
/// `head` starts a live `Block<T>` that nothing else refers to.
unsafe fn destroy<T>(head: NonNull<Head<'_>>) {
    // SAFETY: the block came from this memory with this layout.
    unsafe {
        let memory = head.as_ref().memory;
        head.cast::<Block<T>>().drop_in_place();
        memory.deallocate(head.cast(), Layout::new::<Block<T>>());
    }
}

impl<'a, T: Send + Sync> Shared<'a, T> {
    pub fn new(value: T, memory: Memory<'a>) -> Fallible<Self> {
        let block = memory.allocate(Layout::new::<Block<T>>()).map_err(|_| OutOfMemory)?;
        let block = block.cast::<Block<T>>();
        let head = Head { owners: AtomicU64::new(1), memory, destroy: destroy::<T> };
        // SAFETY: the block is fresh, and has this type's layout.
        let value = unsafe {
            block.write(Block { head, value });
            NonNull::from(&block.as_ref().value)
        };
        Ok(Shared { head: block.cast(), value, owns: PhantomData })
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
    fn head(&self) -> &Head<'a> {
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
            unsafe { destroy(self.head) };
        }
    }
}
