//! An instance as a helper or the host sees it.

use core::num::NonZeroU32;
use core::ptr::NonNull;

use stillpoint_mem::{Fallible, Id, Memory, Vec};
use stillpoint_runtime::Thread;
use stillpoint_runtime::heap::Heap;

use super::fault::of_runtime;
use super::loans::{Loans, Root};
use super::object::{Object, Pointer, Span};
use crate::abi::state::InstanceState;
use crate::abi::{ObjectId, Plan};
use crate::model::{FaultKind, Guest, Limits, NULL_PAGE, Owner, Reg, Trap, Value};
use crate::run::engine::{FREE_NAMES, reset};

/// The first owners that the host is given are those of the arguments, which the state keeps.
const ARGUMENTS: usize = Reg::ARGUMENTS.len();

#[derive(Clone, Copy)]
enum Held {
    Value(u64, Root),
    /// With the next that is free.
    Free(Option<u32>),
}

/// What an instance keeps for the host, and compiled code never touches.
pub struct Tables<'a> {
    pub loans: Loans<'a>,
    /// The other owners that the host has been given since its scope began.
    scope: Vec<'a, Root>,
    held: Vec<'a, Held>,
    first_free: Option<u32>,
    /// The entries of `held` that are not free.
    handles: usize,
    max_handles: usize,
}

impl<'a> Tables<'a> {
    pub fn new(limits: &Limits, memory: Memory<'a>) -> Self {
        Tables {
            loans: Loans::new(limits.max_loans(), memory),
            scope: Vec::new(memory),
            held: Vec::new(memory),
            first_free: None,
            handles: 0,
            max_handles: limits.max_handles(),
        }
    }

    fn is_full(&self) -> bool {
        self.handles + self.scope.len() >= self.max_handles + FREE_NAMES
    }
}

/// An instance whose compiled code is not running, or is in a call of the bridge.
pub struct View<'v, 'a> {
    pub state: *mut InstanceState<'a>,
    pub plan: &'v Plan<'v>,
    pub tables: &'v mut Tables<'a>,
}

impl<'v, 'a> View<'v, 'a> {
    pub fn thread(&self) -> &'v Thread {
        // SAFETY: the state outlives the view, and a thread is only ever shared.
        unsafe { &(*self.state).thread }
    }

    pub fn heap(&mut self) -> &mut Heap<'a> {
        // SAFETY: the view is the only user of the heap while it is borrowed.
        unsafe { &mut (*self.state).heap }
    }

    /// It may collect.
    pub fn allocate_object(&mut self, size: u64, layout: ObjectId) -> Result<Object, Trap> {
        let thread = self.thread();
        // SAFETY: the bridge is a safepoint, and all that the host holds is rooted.
        unsafe {
            let start =
                self.heap().allocate(thread, size, layout.index() as u32).map_err(of_runtime)?;
            Object::at(start.as_ptr().expose_provenance()).ok_or(FaultKind::OutOfMemory.into())
        }
    }

    /// Keeps a current owner, or null, until `unroot`. That comes within the call if it `is_transient`.
    pub fn root(&mut self, reference: usize, is_transient: bool) -> Fallible<Root> {
        // SAFETY: the owner is current.
        unsafe {
            match Object::at(reference).filter(|object| self.plan.objects[object.id()].in_heap) {
                Some(it) if is_transient => {
                    self.heap().transient_handle(it.start()).map(Root::InHeap)
                }
                Some(it) => self.heap().handle(it.start()).map(Root::InHeap),
                None => Ok(Root::Outside(reference)),
            }
        }
    }

    /// `gc_room`. It may collect.
    pub fn room(&mut self, wanted: u64) -> u64 {
        let thread = self.thread();
        // SAFETY: the bridge is a safepoint, and all that the host holds is rooted.
        unsafe { self.heap().room(thread, wanted as usize) as u64 }
    }

    pub fn unroot(&mut self, root: Root) {
        if let Root::InHeap(handle) = root {
            self.heap().release(handle);
        }
    }

    pub fn object(&mut self, root: Root) -> Option<Object> {
        let reference = match root {
            Root::Outside(reference) => reference,
            Root::InHeap(handle) => self.heap().get(handle)?.as_ptr().expose_provenance(),
        };
        // SAFETY: a root is current.
        unsafe { Object::at(reference) }
    }

    /// The argument of a request that has `bits`.
    pub fn argument(&self, position: usize, bits: u64) -> Value {
        // SAFETY: compiled code is not running.
        let has_owner = unsafe { (*self.state).owners.arguments[position] } != 0;
        Value { bits, owner: NonZeroU32::new(position as u32 + 1).filter(|_| has_owner).map(Owner) }
    }

    pub fn import(&mut self, value: Value) -> Pointer {
        let owner = value.owner.and_then(|owner| {
            let index = owner.0.get() as usize - 1;
            match index.checked_sub(ARGUMENTS) {
                Some(later) => self.object(*self.tables.scope.get(later)?),
                // SAFETY: the owners of the arguments are roots.
                None => unsafe { Object::at((*self.state).owners.arguments[index]) },
            }
        });
        Pointer { bits: value.bits, owner }
    }

    fn export(&mut self, pointer: Pointer) -> Result<Value, Trap> {
        if pointer.owner.is_none() {
            return Ok(Value::number(pointer.bits));
        }
        if self.tables.is_full() {
            return Err(FaultKind::OutOfMemory.into());
        }
        self.tables.scope.reserve(1)?;
        let root = self.root(Object::reference(pointer.owner), true)?;
        self.tables.scope.push(root)?;
        let owner = NonZeroU32::new((ARGUMENTS + self.tables.scope.len()) as u32).map(Owner);
        Ok(Value { bits: pointer.bits, owner })
    }

    /// Forgets the owners that the host was given. One may be a frame that is about to end.
    pub fn end_scope(&mut self) {
        // SAFETY: compiled code is not running.
        unsafe { (*self.state).owners.arguments = [0; ARGUMENTS] };
        while let Some(root) = self.tables.scope.pop() {
            self.unroot(root);
        }
        reset(&mut self.tables.scope);
    }

    pub fn span(&mut self, at: Value, len: u64, writes: bool) -> Result<Span<'v>, Trap> {
        Span::new(self.plan, self.import(at), len, writes)
    }

    /// What is known to be readable at a bare address: the rest of the entry's memory or of a page.
    fn raw_remaining(&self, address: u64) -> u64 {
        // SAFETY: compiled code is not running.
        let memory = unsafe { (*self.state).entry[ObjectId::MEMORY.index()].descriptor.loan };
        let in_memory = memory.len.checked_sub(address.wrapping_sub(memory.data as u64));
        in_memory.unwrap_or(NULL_PAGE - address % NULL_PAGE)
    }
}

impl Guest for View<'_, '_> {
    fn remaining(&mut self, at: Value) -> Result<usize, Trap> {
        self.span(at, 0, false)?;
        Ok(match self.import(at).resolve(self.plan) {
            Ok((owner, offset)) => owner.size() - offset,
            Err(_) => self.raw_remaining(at.bits),
        } as usize)
    }

    fn bytes(&mut self, at: Value, len: u64) -> Result<&[u8], Trap> {
        // SAFETY: the analysis knows all that the host can reach, and the result borrows the view.
        self.span(at, len, false).map(|span| unsafe { span.bytes() })
    }

    fn bytes_mut(&mut self, at: Value, len: u64) -> Result<&mut [u8], Trap> {
        // SAFETY: as for `bytes`.
        self.span(at, len, true).map(|span| unsafe { span.overwrite(self.heap()) })
    }

    fn load(&mut self, at: Value) -> Result<Value, Trap> {
        let loaded = self.span(at, 8, false)?.load(0);
        self.export(loaded)
    }

    fn store(&mut self, at: Value, value: Value) -> Result<(), Trap> {
        let (span, value) = (self.span(at, 8, true)?, self.import(value));
        span.store(self.heap(), 0, value);
        Ok(())
    }

    fn allocate(&mut self, size: u64, count: u64) -> Result<Value, Trap> {
        let bytes = size.checked_mul(count).ok_or(FaultKind::OutOfMemory)?;
        let object = self.allocate_object(bytes, ObjectId::HOST)?;
        // SAFETY: the word is the new object's.
        object.count_word().inspect(|word| unsafe { word.write(count) });
        self.export(object.pointer(self.plan))
    }

    fn hold(&mut self, value: Value) -> Result<u32, Trap> {
        if self.tables.handles == self.tables.max_handles || self.tables.is_full() {
            return Err(FaultKind::OutOfMemory.into());
        }
        if self.tables.first_free.is_none() {
            self.tables.held.push(Held::Free(None))?;
        }
        let handle = *self.tables.first_free.get_or_insert(self.tables.held.len() as u32 - 1);
        let owner = Object::reference(self.import(value).owner);
        let held = Held::Value(value.bits, self.root(owner, false)?);
        if let Held::Free(next) = core::mem::replace(&mut self.tables.held[handle.index()], held) {
            self.tables.first_free = next;
        }
        self.tables.handles += 1;
        Ok(handle)
    }

    fn held(&mut self, handle: u32) -> Result<Value, Trap> {
        let Some(&Held::Value(bits, root)) = self.tables.held.get(handle.index()) else {
            return Err(FaultKind::BadPointer.into());
        };
        let owner = self.object(root);
        self.export(Pointer { bits, owner })
    }

    fn release(&mut self, handle: u32) {
        if let Some(&Held::Value(_, root)) = self.tables.held.get(handle.index()) {
            self.tables.held[handle.index()] = Held::Free(self.tables.first_free.replace(handle));
            self.unroot(root);
            self.tables.handles -= 1;
            if self.tables.handles == 0 {
                reset(&mut self.tables.held);
                self.tables.first_free = None;
            }
        }
    }

    unsafe fn lend(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Value, Trap> {
        if self.plan.raw_loans {
            return Ok(Value::number(memory.as_ptr().expose_provenance() as u64));
        }
        let root = self.loan(memory, writable)?;
        let pointer = self.object(root).map(|owner| owner.pointer(self.plan));
        self.export(pointer.unwrap_or_default())
    }
}
