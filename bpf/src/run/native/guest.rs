//! An instance as a helper or the host sees it: through names for its owners, which survive a collection.

use core::num::NonZeroU32;

use stillpoint_mem::{Id, Memory, Vec};

use super::raw::{NativeInstance, Pointer, Root};
use crate::model::{FaultKind, Guest, LentMemory, Limits, Owner, Reg, Trap, Value};
use crate::run::engine::{FREE_NAMES, reset};

/// The first owners that the host is given are those of the arguments, which the state keeps.
const ARGUMENTS: usize = Reg::ARGUMENTS.len();

#[derive(Clone, Copy)]
enum HeldValue {
    Live(u64, Option<Root>),
    /// With the next that is free.
    Free(Option<u32>),
}

/// The owners that the host has names for.
pub struct HostNames<'a> {
    /// Those after the arguments, since its scope began.
    scope: Vec<'a, Root>,
    held: Vec<'a, HeldValue>,
    first_free: Option<u32>,
    /// The entries of `held` that are not free.
    handles: usize,
    max_handles: usize,
}

impl<'a> HostNames<'a> {
    pub fn new(limits: &Limits, memory: Memory<'a>) -> Self {
        let (scope, held) = (Vec::new(memory), Vec::new(memory));
        HostNames { scope, held, first_free: None, handles: 0, max_handles: limits.max_handles() }
    }

    fn is_full(&self) -> bool {
        self.handles + self.scope.len() >= self.max_handles + FREE_NAMES
    }

    /// The argument of a request that has `bits`.
    pub fn argument(instance: &NativeInstance<'_>, position: usize, bits: u64) -> Value {
        let name = instance.argument_owner(position).and(NonZeroU32::new(position as u32 + 1));
        Value { bits, owner: name.map(Owner) }
    }

    pub fn import<'i>(&self, instance: &'i NativeInstance<'_>, value: Value) -> Pointer<'i> {
        let owner = value.owner.and_then(|owner| {
            let index = owner.0.get() as usize - 1;
            match index.checked_sub(ARGUMENTS) {
                Some(later) => instance.rooted(*self.scope.get(later)?),
                None => instance.argument_owner(index),
            }
        });
        Pointer { bits: value.bits, owner }
    }

    fn export(&mut self, Pointer { bits, owner }: Pointer<'_>) -> Result<Value, Trap> {
        let Some(owner) = owner else { return Ok(Value::number(bits)) };
        if self.is_full() {
            return Err(FaultKind::OutOfMemory.into());
        }
        self.scope.reserve(1)?;
        self.scope.push(owner.root(true)?)?;
        Ok(Value { bits, owner: NonZeroU32::new((ARGUMENTS + self.scope.len()) as u32).map(Owner) })
    }

    /// Forgets the owners that the host was given.
    pub fn end_scope(&mut self, instance: &NativeInstance<'_>) {
        while let Some(root) = self.scope.pop() {
            instance.unroot(root);
        }
        reset(&mut self.scope);
    }
}

pub struct NativeGuest<'g, 'a> {
    pub instance: &'g mut NativeInstance<'a>,
    pub names: &'g mut HostNames<'a>,
}

impl Guest for NativeGuest<'_, '_> {
    fn remaining(&mut self, at: Value) -> Result<usize, Trap> {
        Ok(self.instance.remaining(self.names.import(self.instance, at))? as usize)
    }

    fn bytes(&mut self, at: Value, len: u64) -> Result<&[u8], Trap> {
        self.instance.bytes(|instance| self.names.import(instance, at), len)
    }

    fn bytes_mut(&mut self, at: Value, len: u64) -> Result<&mut [u8], Trap> {
        self.instance.bytes_mut(|instance| self.names.import(instance, at), len)
    }

    fn load(&mut self, at: Value) -> Result<Value, Trap> {
        self.names.export(self.instance.load(self.names.import(self.instance, at))?)
    }

    fn store(&mut self, at: Value, value: Value) -> Result<(), Trap> {
        let [at, value] = [at, value].map(|it| self.names.import(self.instance, it));
        self.instance.store(at, value)
    }

    fn allocate(&mut self, size: u64, count: u64) -> Result<Value, Trap> {
        self.names.export(self.instance.allocate(size, count)?)
    }

    fn hold(&mut self, value: Value) -> Result<u32, Trap> {
        let names = &mut *self.names;
        if names.handles == names.max_handles || names.is_full() {
            return Err(FaultKind::OutOfMemory.into());
        }
        if names.first_free.is_none() {
            names.held.push(HeldValue::Free(None))?;
        }
        let handle = *names.first_free.get_or_insert(names.held.len() as u32 - 1);
        let root = names.import(self.instance, value).owner.map(|owner| owner.root(false));
        let held = HeldValue::Live(value.bits, root.transpose()?);
        if let HeldValue::Free(next) = core::mem::replace(&mut names.held[handle.index()], held) {
            names.first_free = next;
        }
        names.handles += 1;
        Ok(handle)
    }

    fn held(&mut self, handle: u32) -> Result<Value, Trap> {
        let Some(&HeldValue::Live(bits, root)) = self.names.held.get(handle.index()) else {
            return Err(FaultKind::BadPointer.into());
        };
        self.names.export(Pointer { bits, owner: root.and_then(|it| self.instance.rooted(it)) })
    }

    fn release(&mut self, handle: u32) {
        let names = &mut *self.names;
        let Some(&HeldValue::Live(_, root)) = names.held.get(handle.index()) else { return };
        names.held[handle.index()] = HeldValue::Free(names.first_free.replace(handle));
        root.inspect(|&root| self.instance.unroot(root));
        names.handles -= 1;
        if names.handles == 0 {
            reset(&mut names.held);
            names.first_free = None;
        }
    }

    fn lend(&mut self, memory: LentMemory) -> Result<Value, Trap> {
        self.names.export(self.instance.lend(memory)?)
    }
}
