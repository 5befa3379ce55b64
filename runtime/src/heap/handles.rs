//! Handles: the host's holds on objects, strong or weak, and the finalisers that weak ones carry.
//!
//! A pause does not scan the table. Making a handle is reported as a store is, and a cycle goes through
//! the table in slices.

use core::ptr::NonNull;

use stillpoint_mem::{Fallible, Memory, Packed};

use super::Heap;
use super::cycle::Phase;
use super::object::{address_in, at};
use super::remembered::Slot;
use super::table::{Key, Table};

/// The host's hold on an object, which stays valid when the object moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(Key);

/// An entry of the table. Its word has the tag of a pointer.
pub(super) enum HandleEntry {
    Lasting(usize),
    Transient(usize),
    /// The word is 0 once the object has died.
    Weak(usize),
    Finalizer {
        word: usize,
        token: u64,
    },
    /// A finaliser whose object has died, and the one that came before it.
    Due {
        token: u64,
        next: Packed<u32>,
    },
}

pub(super) struct Handles<'a> {
    table: Table<'a, HandleEntry>,
    last_due: Option<u32>,
    /// The number of weak handles and finalisers whose objects have not died.
    weak: usize,
}

impl<'a> Handles<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Handles { table: Table::new(memory), last_due: None, weak: 0 }
    }

    pub fn table(&mut self) -> &mut Table<'a, HandleEntry> {
        &mut self.table
    }

    /// All indices are below this.
    pub fn end(&self) -> usize {
        self.table.end()
    }

    pub fn has_weak(&self) -> bool {
        self.weak != 0
    }

    /// The word of the handle at `index`, if that keeps its object alive.
    pub fn strong(&mut self, index: usize) -> Option<&mut usize> {
        match self.table.at(index)? {
            HandleEntry::Lasting(word) | HandleEntry::Transient(word) => Some(word),
            _ => None,
        }
    }

    /// The word of the handle at `index`, if that is strong and not transient.
    pub fn lasting(&self, index: usize) -> Option<usize> {
        if let HandleEntry::Lasting(word) = self.table.get_at(index)? { Some(*word) } else { None }
    }

    /// The word of the handle at `index`, if that is weak and has an object.
    pub fn weak(&mut self, index: usize) -> Option<&mut usize> {
        match self.table.at(index)? {
            HandleEntry::Weak(word) | HandleEntry::Finalizer { word, .. } if *word != 0 => {
                Some(word)
            }
            _ => None,
        }
    }

    /// If the handle at `index` is such, asks whether its object `survives`, and ends it if not.
    pub fn update_weak(&mut self, index: usize, survives: impl FnOnce(&mut usize) -> bool) {
        if self.weak(index).is_some_and(|word| !survives(word)) {
            self.end_weak(index);
        }
    }

    fn end_weak(&mut self, index: usize) {
        let Some(hold) = self.table.at(index) else { return };
        self.weak -= 1;
        *hold = match *hold {
            HandleEntry::Finalizer { token, .. } => {
                HandleEntry::Due { token, next: self.last_due.replace(index as u32).into() }
            }
            _ => HandleEntry::Weak(0),
        };
    }
}

impl Heap<'_> {
    /// Keeps `object` alive until the handle is released.
    ///
    /// # Safety
    /// `object` is a current reference. If it is outside the heap, it outlasts the handle.
    pub unsafe fn handle(&mut self, object: NonNull<u8>) -> Fallible<Handle> {
        self.hold(object, &HandleEntry::Lasting)
    }

    /// As [`handle`](Self::handle), for a hold that ends soon. Its release is no reason for a full
    /// heap to collect again, unless it held much.
    ///
    /// # Safety
    /// As for `handle`.
    pub unsafe fn transient_handle(&mut self, object: NonNull<u8>) -> Fallible<Handle> {
        self.hold(object, &HandleEntry::Transient)
    }

    /// A handle that does not keep `object` alive. Once a collection has found it dead,
    /// [`get`](Self::get) gives `None`. It is released as any other.
    ///
    /// # Safety
    /// As for [`handle`](Self::handle).
    pub unsafe fn weak_handle(&mut self, object: NonNull<u8>) -> Fallible<Handle> {
        self.hold(object, &HandleEntry::Weak).inspect(|_| self.roots.handles.weak += 1)
    }

    /// A weak handle that has [`next_finalized`](Self::next_finalized) give `token` once a collection
    /// has found `object` dead, and is released by that. Releasing it before then cancels it.
    ///
    /// The object does not come back to life, so the token has to say what there is to clean up.
    ///
    /// ```
    /// # use stillpoint_runtime::{Thread, heap::{Config, Heap, Layout}};
    /// # let thread = Thread::new();
    /// # let mut heap = Heap::new(&stillpoint_alloc::System, Config::new(1 << 20), &[Layout::NUMBERS])?;
    /// let descriptor = 3;
    /// // SAFETY: the thread is in no call, and the object is not used after it may have moved.
    /// unsafe {
    ///     let file = heap.allocate(&thread, 8, 0)?;
    ///     heap.finalizer(file, descriptor)?;
    ///     heap.collect(&thread);
    /// }
    /// assert_eq!([heap.next_finalized(), heap.next_finalized()], [Some(descriptor), None]);
    /// # Ok::<(), stillpoint_runtime::Trap>(())
    /// ```
    ///
    /// # Safety
    /// As for [`handle`](Self::handle).
    pub unsafe fn finalizer(&mut self, object: NonNull<u8>, token: u64) -> Fallible<Handle> {
        let handle = self.hold(object, &|word| HandleEntry::Finalizer { word, token });
        handle.inspect(|_| self.roots.handles.weak += 1)
    }

    /// The token of a [`finalizer`](Self::finalizer) whose object has died, in no set order. The heap
    /// runs none of the host's code, so the host asks when it suits it. Dropping the heap gives none.
    pub fn next_finalized(&mut self) -> Option<u64> {
        let handles = &mut self.roots.handles;
        let HandleEntry::Due { token, next } =
            handles.table.remove_at(handles.last_due? as usize)?
        else {
            return None;
        };
        handles.last_due = next.get();
        Some(token)
    }

    fn hold(
        &mut self,
        object: NonNull<u8>,
        hold: &dyn Fn(usize) -> HandleEntry,
    ) -> Fallible<Handle> {
        let address = object.as_ptr().expose_provenance();
        let word = self.config.tags.pointer(address as u64) as usize;
        let key = self.roots.handles.table.insert(hold(word))?;
        // A weak handle must not mark its object. It is looked at when marking has ended.
        let is_strong = self.roots.handles.strong(key.index()).is_some();
        if is_strong || self.cycle.phase != Phase::Mark || self.nursery.contains(address) {
            self.report(word, Slot::handle(key.index()));
        }
        Ok(Handle(key))
    }

    /// Where the object of `handle` is until the next pause, unless the handle was released or is weak
    /// and has lost its object.
    pub fn get(&self, handle: Handle) -> Option<NonNull<u8>> {
        let (word, is_weak) = match *self.roots.handles.table.get(handle.0)? {
            HandleEntry::Lasting(word) | HandleEntry::Transient(word) => (word, false),
            HandleEntry::Weak(word) | HandleEntry::Finalizer { word, .. } => (word, true),
            HandleEntry::Due { .. } => return None,
        };
        let address = address_in(self.config.tags, word)?;
        // Marking has ended, so the object is dead even if its handle's turn has not come.
        let is_doomed = is_weak
            && self.cycle.phase == Phase::ClearWeak
            && self.old.directory.view().is_white(address);
        NonNull::new(at(address)).filter(|_| !is_doomed)
    }

    /// Lets go of an object. Releasing a handle again does nothing.
    pub fn release(&mut self, handle: Handle) {
        let handles = &mut self.roots.handles;
        if matches!(handles.table.get(handle.0), Some(HandleEntry::Due { .. })) {
            return;
        }
        match handles.table.remove(handle.0) {
            Some(HandleEntry::Lasting(_)) => self.note_overwrite(),
            Some(HandleEntry::Weak(1..) | HandleEntry::Finalizer { .. }) => handles.weak -= 1,
            _ => {}
        }
    }
}
