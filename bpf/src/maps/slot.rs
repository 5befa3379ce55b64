//! One map of an instance, whatever keeps its entries.

use stillpoint_mem::{Fallible, Unique};

use super::array::{self, Array};
use super::hash::Hash;
use super::index::Index;
use super::interface::HostAccess;
use super::update::Update;
use super::values::{ValueLayout, ValueRef};
use super::{Map, MapError, Quota, QuotaVec};
use crate::model::{Limits, MapDefinition};

pub enum Store<'a> {
    /// A built-in map that no code uses and the host has not written, or one of another type that
    /// the host has not plugged in. It takes no memory.
    Absent,
    Array(Array<'a>),
    Hash(Hash<'a>),
    Plugged(Unique<'a, dyn Map + 'a>),
}

pub struct Slot<'a> {
    pub definition: MapDefinition,
    pub store: Store<'a>,
    /// Whether linked code refers to it. If not, its number is no map to the program.
    pub is_used: bool,
    has_lent: bool,
    /// A value's bytes, for as long as one operation needs them: a copy of a program's value for a
    /// plugged map, or the zeros of an absent array.
    scratch: QuotaVec<'a, u8>,
    limits: Limits,
}

/// A slot keeps a scratch value of up to this size for the next operation.
const KEPT_SCRATCH: usize = 4096;

impl<'a> Slot<'a> {
    pub fn new(definition: MapDefinition, is_used: bool, limits: Limits, quota: Quota<'a>) -> Self {
        let (store, scratch) = (Store::Absent, QuotaVec::new(quota));
        Slot { definition, store, is_used, has_lent: false, scratch, limits }
    }

    /// What [`make`](Self::make) takes.
    pub fn initial_bytes(&self) -> usize {
        let (map, len) = (&self.definition, self.definition.max_entries);
        match map.kind {
            kind if kind.is_array() => ValueLayout::of(map, self.limits.cpus).bytes(len as usize),
            kind if kind.is_hash() => Index::bytes(len),
            _ => 0,
        }
    }

    /// Gives an absent map of a built-in type its memory.
    pub fn make(&mut self) -> Fallible {
        let (definition, quota) = (&self.definition, self.scratch.allocator());
        self.store = match self.store {
            Store::Absent if definition.kind.is_array() => {
                Store::Array(Array::new(definition, self.limits.cpus, quota)?)
            }
            Store::Absent if definition.kind.is_hash() => {
                Store::Hash(Hash::new(definition, &self.limits, quota)?)
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// The value of `key`, which is initialised and stays valid until [`end_loans`](Self::end_loans).
    #[inline]
    pub fn lend(&mut self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        let value = match &mut self.store {
            Store::Absent => None,
            Store::Array(array) => return array.get(key, cpu),
            Store::Hash(hash) => hash.lend(key, cpu),
            Store::Plugged(map) => ValueRef::look_up(&mut **map, key, cpu),
        };
        self.has_lent |= value.is_some();
        value
    }

    #[inline]
    pub fn end_loans(&mut self) {
        match &mut self.store {
            _ if !core::mem::take(&mut self.has_lent) => {}
            Store::Absent | Store::Array(_) => {}
            Store::Hash(hash) => hash.end_loans(),
            Store::Plugged(map) => map.end_loans(),
        }
    }

    pub fn update(&mut self, key: &[u8], update: &Update) -> Result<(), MapError> {
        match &mut self.store {
            Store::Absent => Err(MapError::Invalid),
            Store::Array(array) => array.update(key, update),
            Store::Hash(hash) => hash.update(key, update),
            Store::Plugged(map) => {
                update.check_lock(self.definition.spin_lock())?;
                // The value may be a loan of this map, which is promised a slice of its own.
                self.scratch.reserve_exact(update.value.bytes().len())?;
                self.scratch.extend_from_slice(update.value.bytes())?;
                let result = map.update(key, &self.scratch, update.mode, update.cpu);
                self.clear_scratch();
                result
            }
        }
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<(), MapError> {
        match &mut self.store {
            Store::Absent if self.definition.kind.is_hash() => Err(MapError::NotFound),
            Store::Absent | Store::Array(_) => Err(MapError::Invalid),
            Store::Hash(hash) => hash.delete(key),
            Store::Plugged(map) => map.delete(key),
        }
    }

    fn clear_scratch(&mut self) {
        self.scratch.clear();
        if self.scratch.capacity() > KEPT_SCRATCH {
            self.scratch = QuotaVec::new(self.scratch.allocator().clone());
        }
    }

    /// What every index of an absent array reads as.
    fn zeros(&mut self) -> Option<&[u8]> {
        self.definition.kind.is_array().then_some(())?;
        self.scratch.resize(self.definition.value_size as usize, 0).ok()?;
        Some(&self.scratch)
    }
}

impl HostAccess for Slot<'_> {
    fn get(&mut self, key: &[u8], cpu: u32) -> Option<&[u8]> {
        match self.store {
            Store::Absent => array::index_of(key, self.definition.max_entries).and(self.zeros()),
            Store::Hash(ref hash) => hash.get(key, cpu).map(ValueRef::bytes),
            Store::Array(_) | Store::Plugged(_) => self.lend(key, cpu).map(ValueRef::bytes),
        }
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        self.make()?;
        let update = Update::by_host(value);
        if let Store::Plugged(map) = &mut self.store {
            return map.update(key, value, update.mode, update.cpu);
        }
        self.update(key, &update)
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), MapError> {
        self.delete(key)
    }

    fn for_each(&mut self, cpu: u32, visit: &mut dyn FnMut(&[u8], &[u8])) {
        match &mut self.store {
            Store::Absent => {
                let indices = 0..self.definition.max_entries;
                let Some(zeros) = self.zeros() else { return };
                indices.for_each(|index| visit(&index.to_le_bytes(), zeros));
            }
            Store::Array(array) => array.for_each(cpu, visit),
            Store::Hash(hash) => hash.for_each(cpu, visit),
            Store::Plugged(map) => map.for_each(cpu, visit),
        }
    }

    fn close(&mut self) {
        self.clear_scratch();
        self.end_loans();
    }
}
