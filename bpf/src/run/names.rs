//! The host's names for an engine's objects: owners that last for a scope, and handles.
//!
//! Both engines keep them here, so that both refuse the same request as one too many. `R` is the
//! engine's way to find an object after a collection.

use stillpoint_mem::{Fallible, Id, Memory, OutOfMemory, Vec};

use super::engine::KeptRecords;
use crate::model::{FaultKind, Limits};

/// What a scope may name beyond the limit on handles: a helper's arguments and its result.
const FREE_NAMES: usize = 6;

/// The value that a handle stands for. The bits of a free one are the next free handle.
#[derive(Clone, Copy)]
pub struct HeldValue<R> {
    pub bits: u64,
    pub root: Option<R>,
    is_free: bool,
}

pub struct HostNames<'a, R> {
    pub scope: Vec<'a, Option<R>>,
    pub held: Vec<'a, HeldValue<R>>,
    next_free: u32,
    /// The entries of `held` that are not free.
    handles: usize,
    max_handles: usize,
    pub kept: KeptRecords,
}

impl<'a, R: Copy> HostNames<'a, R> {
    pub fn new(limits: &Limits, memory: Memory<'a>) -> Self {
        let (kept, max_handles) = (KeptRecords::of(limits), limits.max_handles());
        let (scope, held) = (Vec::new(memory), Vec::new(memory));
        HostNames { scope, held, next_free: 0, handles: 0, max_handles, kept }
    }

    /// Takes the memory for all the names that there can be, if the limits say that it is reserved.
    pub fn reserve(&mut self) -> Fallible {
        self.scope.reserve_exact(self.kept.reserved(self.max_handles + FREE_NAMES))?;
        self.held.reserve_exact(self.kept.reserved(self.max_handles))
    }

    fn is_full(&self) -> bool {
        self.handles + self.scope.len() >= self.max_handles + FREE_NAMES
    }

    /// Adds a root to the scope, and gives its position from 1 on. It is made only if there is room.
    pub fn name(&mut self, root: impl FnOnce() -> Fallible<R>) -> Fallible<usize> {
        if self.is_full() {
            return Err(OutOfMemory);
        }
        self.scope.reserve(1)?;
        self.scope.push(Some(root()?)).map(|()| self.scope.len())
    }

    /// A new handle. Its root is made only if there is room.
    pub fn hold(&mut self, bits: u64, root: impl FnOnce() -> Fallible<Option<R>>) -> Fallible<u32> {
        if self.handles == self.max_handles || self.is_full() {
            return Err(OutOfMemory);
        }
        let handle = self.next_free;
        if handle.index() == self.held.len() {
            self.held.push(HeldValue { bits: u64::from(handle) + 1, root: None, is_free: true })?;
        }
        let held = HeldValue { bits, root: root()?, is_free: false };
        self.next_free = core::mem::replace(&mut self.held[handle.index()], held).bits as u32;
        self.handles += 1;
        Ok(handle)
    }

    pub fn get(&self, handle: u32) -> Result<HeldValue<R>, FaultKind> {
        let held = self.held.get(handle.index()).filter(|held| !held.is_free);
        held.copied().ok_or(FaultKind::BadPointer)
    }

    /// Frees a handle, and gives its root.
    pub fn release(&mut self, handle: u32) -> Option<R> {
        let root = self.get(handle).ok()?.root;
        let next = core::mem::replace(&mut self.next_free, handle);
        self.held[handle.index()] = HeldValue { bits: next.into(), root: None, is_free: true };
        self.handles -= 1;
        if self.handles == 0 {
            self.kept.reset(&mut self.held);
            self.next_free = 0;
        }
        root
    }
}
