//! An instance as a helper or the host sees it: through names for its owners, which survive a collection.

use core::num::NonZeroU32;

use super::raw::{NativeInstance, Pointer, Root};
use crate::model::{Guest, LentMemory, Owner, Reg, Trap, Value};
use crate::run::names::{HeldValue, HostNames};

/// The first owners that the host is given are those of the arguments, which the state keeps.
const ARGUMENTS: usize = Reg::ARGUMENTS.len();

impl HostNames<'_, Root> {
    /// The argument of a request that has `bits`.
    pub fn argument(instance: &NativeInstance<'_>, position: usize, bits: u64) -> Value {
        let name = instance.argument_owner(position).and(NonZeroU32::new(position as u32 + 1));
        Value { bits, owner: name.map(Owner) }
    }

    pub fn import<'i>(&self, instance: &'i NativeInstance<'_>, value: Value) -> Pointer<'i> {
        let owner = value.owner.and_then(|owner| {
            let index = owner.0.get() as usize - 1;
            match index.checked_sub(ARGUMENTS) {
                Some(later) => instance.rooted((*self.scope.get(later)?)?),
                None => instance.argument_owner(index),
            }
        });
        Pointer { bits: value.bits, owner }
    }

    fn export(&mut self, Pointer { bits, owner }: Pointer<'_>) -> Result<Value, Trap> {
        let Some(owner) = owner else { return Ok(Value::number(bits)) };
        let name = ARGUMENTS + self.name(|| owner.root(true))?;
        Ok(Value { bits, owner: NonZeroU32::new(name as u32).map(Owner) })
    }

    /// Forgets the owners that the host was given.
    pub fn end_scope(&mut self, instance: &NativeInstance<'_>) {
        while let Some(Some(root)) = self.scope.pop() {
            instance.unroot(root);
        }
        self.kept.reset(&mut self.scope);
    }
}

pub struct NativeGuest<'g, 'a> {
    pub instance: &'g mut NativeInstance<'a>,
    pub names: &'g mut HostNames<'a, Root>,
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

    fn keep_up(&mut self) {
        self.instance.keep_up();
    }

    fn store(&mut self, at: Value, value: Value) -> Result<(), Trap> {
        let [at, value] = [at, value].map(|it| self.names.import(self.instance, it));
        self.instance.store(at, value)
    }

    fn allocate(&mut self, size: u64, count: u64) -> Result<Value, Trap> {
        self.names.export(self.instance.allocate(size, count)?)
    }

    fn hold(&mut self, value: Value) -> Result<u32, Trap> {
        let owner = self.names.import(self.instance, value).owner;
        Ok(self.names.hold(value.bits, || owner.map(|owner| owner.root(false)).transpose())?)
    }

    fn held(&mut self, handle: u32) -> Result<Value, Trap> {
        let HeldValue { bits, root, .. } = self.names.get(handle)?;
        self.names.export(Pointer { bits, owner: root.and_then(|it| self.instance.rooted(it)) })
    }

    fn release(&mut self, handle: u32) {
        self.names.release(handle).inspect(|&root| self.instance.unroot(root));
    }

    fn lend(&mut self, memory: LentMemory) -> Result<Value, Trap> {
        self.names.export(self.instance.lend(memory)?)
    }

    fn end_loan(&mut self, start: Value) -> Result<(usize, u64), Trap> {
        self.instance.end_loan(|instance| self.names.import(instance, start))
    }

    #[cfg(feature = "linux")]
    fn is_map_value(&mut self, at: Value) -> Option<bool> {
        self.instance.is_map_value(self.names.import(self.instance, at))
    }

    fn is_context(&mut self, value: Value) -> bool {
        self.instance.is_context(self.names.import(self.instance, value))
    }

    fn move_packet(&mut self, to: LentMemory) {
        self.instance.move_packet(to);
    }

    fn spend(&mut self, fuel: u64) {
        self.instance.spend(fuel);
    }

    fn fuel(&self) -> i64 {
        self.instance.fuel()
    }

    fn exchange_fuel(&mut self, fuel: i64) -> i64 {
        let before = self.instance.fuel();
        self.instance.set_fuel(fuel);
        before
    }
}
