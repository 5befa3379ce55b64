//! One map of an instance, whatever keeps its entries.

use core::ptr::NonNull;

use stillpoint_mem::{Fallible, Unique, Vec};

use super::array;
use super::hash::KeyWords;
use super::shared::Table;
use super::update::{FREE, Spend, Update};
use super::values::ValueRef;
use super::view::HostAccess;
use super::{KeyBuffer, Map, MapError, Quota, QuotaVec, SharedMap};
use crate::model::{Bytecode, ErrorKind, InitialBytes, Limits, MapDefinition};

#[repr(u8)]
enum Store<'a> {
    /// A built-in map that no code uses and the host has not written, or one of another type that
    /// the host has not plugged in. It takes no memory.
    Absent,
    BuiltIn(SharedMap<'a>),
    Plugged(Unique<'a, dyn Map + 'a>),
}

/// Where compiled code finds the values of a built-in array. For any other map it is empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ArrayView {
    /// The exposed address of the first value for the instance's CPU.
    pub values: usize,
    /// The number of values, times their stride, but at most 2^32. The host finds those beyond.
    pub bytes: u64,
}

impl ArrayView {
    /// A mispredicted lookup gives the first value. Here that is a fifth of the address space from 0, which the
    /// thirds of a poison cannot cancel.
    const EMPTY: ArrayView = ArrayView { values: usize::MAX / 5, bytes: 0 };
}

#[repr(C)]
pub struct MapSlot<'a> {
    /// It comes first.
    array: ArrayView,
    /// Whether it is built in, and of a type on which programs may not use helpers 1 to 3.
    pub is_opaque: bool,
    store: Store<'a>,
    cpu: u32,
    pub index: usize,
    pub definition: MapDefinition,
    /// Whether linked code refers to it. If not, its number is no map to the program.
    pub is_used: bool,
    /// Whether the host supplies the maps of its type, even though that could be built in.
    pub is_hosts: bool,
    /// Whether a plugged map has to be told that its loans have ended.
    has_lent: bool,
    /// Room for a value that cannot be passed where it is: a program's for a plugged map, and a shared
    /// map's or a queue's for the host. It is allocated when the map becomes one, so none can fail.
    scratch: QuotaVec<'a, u8>,
    limits: Limits,
    quota: Quota<'a>,
}

impl<'a> MapSlot<'a> {
    pub fn new(code: &Bytecode, index: usize, limits: Limits, quota: Quota<'a>) -> Self {
        let (definition, is_used) = (code.maps[index].1, code.used_maps[index]);
        let (array, store, scratch) =
            (ArrayView::EMPTY, Store::Absent, QuotaVec::new(quota.clone()));
        MapSlot {
            array,
            is_opaque: false,
            store,
            cpu: 0,
            index,
            definition,
            is_used,
            is_hosts: false,
            has_lent: false,
            scratch,
            limits,
            quota,
        }
    }

    /// Whether it is of a built-in type, and has yet to be [made](Self::make). One that no code uses may
    /// lack a size, and then never is.
    pub fn is_unmade(&self) -> bool {
        matches!(self.store, Store::Absent)
            && self.definition.kind.is_built_in()
            && !self.is_hosts
            && self.definition.check().is_ok()
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self.store, Store::BuiltIn(_))
    }

    pub fn is_plugged(&self) -> bool {
        matches!(self.store, Store::Plugged(_))
    }

    #[cfg(feature = "linux")]
    #[inline(always)]
    pub fn built_in(&self) -> Option<&SharedMap<'a>> {
        if let Store::BuiltIn(map) = &self.store { Some(map) } else { None }
    }

    /// The instance's CPU, and how many it has.
    #[cfg(feature = "linux")]
    #[inline]
    pub fn cpu(&self) -> (u32, u32) {
        (self.cpu, self.limits.cpus)
    }

    /// Gives an absent map of a built-in type its memory.
    pub fn make(&mut self) -> Fallible {
        if self.is_unmade() {
            #[cfg(feature = "linux")]
            if self.definition.kind.storage() == Some(crate::model::Storage::Queue) {
                self.make_scratch()?;
            }
            self.put(Store::BuiltIn(SharedMap::private(
                self.definition,
                &self.limits,
                &self.quota,
            )?));
        }
        Ok(())
    }

    /// Gives the first value of an array its contents.
    pub fn initialise(&mut self, contents: &InitialBytes) -> Result<(), MapError> {
        let mut value = Vec::filled(self.definition.value_size as usize, 0, self.quota.memory())?;
        contents.runs().for_each(|(at, run)| value[at..][..run.len()].copy_from_slice(run));
        self.set(&[0; 4], &value)
    }

    fn put(&mut self, store: Store<'a>) {
        self.is_opaque = self.definition.kind.is_opaque() && matches!(store, Store::BuiltIn(_));
        self.store = store;
        self.set_cpu(self.cpu);
    }

    pub fn set_cpu(&mut self, cpu: u32) {
        (self.cpu, self.array) = (cpu, ArrayView::EMPTY);
        if let Store::BuiltIn(map) = &self.store
            && let Table::Array(array) = map.table()
            && let Some(first) = array.values.get(0, cpu)
        {
            let values = first.as_ptr().as_ptr().expose_provenance();
            let bytes = u64::from(self.definition.max_entries) * self.definition.stride();
            self.array = ArrayView { values, bytes: bytes.min(1 << 32) };
        }
    }

    /// Makes room for one value. An absent array reads as what this leaves, which is zeros.
    fn make_scratch(&mut self) -> Fallible {
        let size = self.definition.value_size as usize;
        if self.scratch.len() != size {
            self.scratch = QuotaVec::filled(size, 0, self.quota.clone())?;
        }
        Ok(())
    }

    pub fn plug(&mut self, map: impl Map + 'a) -> Fallible {
        let map = Unique::new(map, |map| map as &mut (dyn Map + 'a), self.quota.memory())?;
        self.make_scratch().map(|()| self.put(Store::Plugged(map)))
    }

    pub fn bind(&mut self, map: &SharedMap<'a>) -> Result<(), ErrorKind> {
        self.definition.accepts(&map.definition())?;
        if (map.copies() as usize) < self.definition.copies(self.limits.cpus) {
            return Err(ErrorKind::MapMismatch("it has values for fewer CPUs than the instance"));
        }
        Ok(self.make_scratch().map(|()| self.put(Store::BuiltIn(map.clone())))?)
    }

    /// The built-in map, for others to use too.
    pub fn share(&mut self) -> Result<SharedMap<'a>, ErrorKind> {
        self.make()?;
        self.make_scratch()?;
        match &self.store {
            Store::BuiltIn(map) => Ok(map.share()),
            _ => Err(ErrorKind::MapMismatch("only a built-in map can be shared in this way")),
        }
    }

    /// A program's lookup. The value stays valid until [`end_loans`](Self::end_loans).
    #[inline(never)]
    pub fn lookup(&mut self, key: &[u8]) -> Option<NonNull<[u8]>> {
        if let Store::BuiltIn(map) = &self.store
            && let Table::Hash(hash) = map.table()
        {
            return hash.lookup(key, self.cpu, map.is_shared()).map(ValueRef::as_ptr);
        }
        self.peek(key).map(ValueRef::as_ptr)
    }

    /// What that would give, unless it has more to do than it nearly always has. It is inlined so that the size of
    /// the key specialises it.
    #[inline(always)]
    pub fn quick_lookup(&self, key: KeyWords) -> Option<Option<NonNull<[u8]>>> {
        let Store::BuiltIn(map) = &self.store else { return None };
        let Table::Hash(hash) = map.table() else { return None };
        Some(hash.quick_lookup(key, self.cpu, || map.is_shared())?.map(ValueRef::as_ptr))
    }

    /// A lookup that is no use of an LRU entry.
    #[inline(never)]
    pub fn peek(&mut self, key: &[u8]) -> Option<ValueRef<'_>> {
        match &mut self.store {
            Store::Absent => None,
            Store::BuiltIn(map) => map.peek(key, self.cpu),
            Store::Plugged(map) => {
                self.has_lent = true;
                ValueRef::look_up(&mut **map, key, self.cpu, self.definition.value_size)
            }
        }
    }

    pub fn end_loans(&mut self) {
        if let Store::Plugged(map) = &mut self.store
            && core::mem::take(&mut self.has_lent)
        {
            map.end_loans();
        }
    }

    /// A program's update, or its delete if there is no value. Gives Linux's result.
    ///
    /// The key is copied first, since it may be in a value of the very map that is about to change.
    pub fn change(
        &mut self,
        key: ValueRef,
        value: Option<ValueRef>,
        flags: u64,
        spend: Spend,
    ) -> u64 {
        let mut copy = KeyBuffer::new();
        copy.resize_default(self.definition.key_size as usize).expect("no key is longer");
        key.copy_to(&mut copy);
        let result = match value {
            _ if !self.definition.is_writable() => Err(MapError::ReadOnly),
            Some(value) => Update::by_program(value, flags, self.cpu, spend)
                .and_then(|it| self.update(&copy, &it)),
            None => self.delete(&copy, spend),
        };
        result.map_or_else(|error| -error.errno() as u64, |()| 0)
    }

    fn update(&mut self, key: &[u8], update: &Update) -> Result<(), MapError> {
        match &mut self.store {
            Store::Absent => Err(MapError::Invalid),
            Store::BuiltIn(map) => map.apply(key, update),
            Store::Plugged(map) => {
                update.check_lock(self.definition.spin_lock().is_some())?;
                // The value may be a loan of this map, which is promised a slice of its own.
                update.value.copy_to(&mut self.scratch);
                map.update(key, &self.scratch, update.mode, update.cpu)
            }
        }
    }

    fn delete(&mut self, key: &[u8], spend: Spend) -> Result<(), MapError> {
        match &mut self.store {
            Store::Absent if self.definition.kind.is_hash() => Err(MapError::NotFound),
            Store::Absent => Err(MapError::Invalid),
            Store::BuiltIn(map) => map.delete(key, spend),
            Store::Plugged(map) => map.delete(key),
        }
    }

    /// What every index of an absent array reads as.
    fn zeros(&mut self) -> Option<&[u8]> {
        self.definition.kind.is_array().then_some(())?;
        self.make_scratch().ok().map(|()| &*self.scratch)
    }
}

/// The value of `key` in a built-in map, for the host: where it is, or if the map is shared a copy.
fn for_host<'v>(map: &'v SharedMap, key: &[u8], cpu: u32, copy: &'v mut [u8]) -> Option<&'v [u8]> {
    if !map.is_shared() {
        #[allow(unsafe_code)]
        // SAFETY: only the slot reaches the map, and the caller has that borrowed.
        return map.peek(key, cpu).map(|value| unsafe { value.bytes() });
    }
    loop {
        match map.get(key, cpu, copy) {
            Err(MapError::Busy) => {}
            read => return read.ok().map(|()| &*copy),
        }
    }
}

impl HostAccess for MapSlot<'_> {
    fn get(&mut self, key: &[u8]) -> Option<&[u8]> {
        match self.store {
            Store::Absent => array::index_of(key, self.definition.max_entries).and(self.zeros()),
            Store::BuiltIn(ref map) => for_host(map, key, self.cpu, &mut self.scratch),
            #[allow(unsafe_code)]
            // SAFETY: the contract of `Map` has nothing write a value while the host has it.
            Store::Plugged(_) => self.peek(key).map(|value| unsafe { value.bytes() }),
        }
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        self.make()?;
        self.update(key, &Update::by_host(value))
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), MapError> {
        if cfg!(feature = "linux")
            && !self.definition.kind.is_array()
            && !self.definition.kind.is_hash()
        {
            self.make()?;
        }
        self.delete(key, FREE)
    }

    fn for_each(&mut self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        match &mut self.store {
            Store::Absent => {
                let indices = 0..self.definition.max_entries;
                let Some(zeros) = self.zeros() else { return };
                indices.for_each(|index| visit(&index.to_le_bytes(), zeros));
            }
            #[cfg(feature = "linux")]
            Store::BuiltIn(map) if let Ok(queue) = map.queue() => {
                queue.for_each(&mut self.scratch, visit)
            }
            Store::BuiltIn(map) => map.for_each_key(|key| {
                for_host(map, key, self.cpu, &mut self.scratch).inspect(|value| visit(key, value));
            }),
            Store::Plugged(map) => map.for_each(self.cpu, visit),
        }
    }

    #[cfg(feature = "linux")]
    fn ring(&self) -> Result<Option<&super::linux::Ring<'_>>, MapError> {
        match &self.store {
            Store::BuiltIn(map) => map.ring().map(Some),
            Store::Absent if self.definition.kind.has_records() => Ok(None),
            _ => Err(MapError::Invalid),
        }
    }

    fn close(&mut self) {
        if matches!(self.store, Store::Absent) {
            self.scratch = QuotaVec::new(self.quota.clone());
        }
        self.end_loans();
    }
}
