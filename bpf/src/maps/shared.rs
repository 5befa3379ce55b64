//! A built-in map as an object of its own, which instances, CPUs and the host's threads can share.

use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use stillpoint_alloc::Budget;
use stillpoint_mem::{Allocator, Fallible, Memory, Shared, Vec};

use super::array::Array;
use super::hash::{HashTable, TableShape};
#[cfg(feature = "linux")]
use super::linux::{LinuxTable, targets};
use super::update::{FREE, Spend, Update};
use super::values::{ValueLayout, ValueRef};
use super::{MapError, Quota, UpdateMode};
use crate::model::{Error, ErrorKind, Limits, MapDefinition, Storage};

#[allow(
    clippy::large_enum_variant,
    reason = "it is behind a pointer, and one more would slow lookups"
)]
#[repr(u8)]
pub(super) enum Table<'a> {
    Array(Array<'a>),
    Hash(HashTable<'a>),
    #[cfg(feature = "linux")]
    Linux(LinuxTable<'a>),
}

struct MapObject<'a> {
    definition: MapDefinition,
    copies: usize,
    /// Whether anything but the instance that made it can reach it. That instance sets it, between calls.
    is_shared: AtomicBool,
    table: Table<'a>,
}

/// A built-in map that any number of instances, CPUs, interrupt handlers and threads use at once. A
/// clone is the same map, which lives until the last clone and the last instance that has it are dropped.
///
/// No operation takes a lock or waits. Keys and values are bytes in memory order.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let counts = SharedMap::new(MapDefinition::new(MapType::HASH, 1, 8, 100), &Limits::new(), &System)?;
/// std::thread::scope(|threads| threads.spawn(|| counts.set(&[7], &42u64.to_le_bytes())).join()).unwrap()?;
/// let mut value = [0; 8];
/// counts.get(&[7], 0, &mut value)?;
/// assert_eq!(u64::from_le_bytes(value), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SharedMap<'a>(Shared<'a, MapObject<'a>>);

/// What a map takes of its limit when it is made. One that is not built in takes nothing.
pub(super) fn initial_bytes(map: &MapDefinition, limits: &Limits) -> usize {
    let of_hash_table = || TableShape::of(map, limits.cpus).initial_bytes(limits.is_reserved);
    match map.kind.storage() {
        None => 0,
        Some(Storage::Array) => ValueLayout::of(map, limits.cpus).bytes(map.max_entries as usize),
        #[cfg(feature = "linux")]
        Some(Storage::Ids | Storage::LpmTrie | Storage::Queue | Storage::Ring) => {
            LinuxTable::initial_bytes(map, limits)
        }
        Some(Storage::Hash) => of_hash_table(),
        #[cfg(feature = "linux")]
        Some(Storage::Targets) => of_hash_table(),
    }
}

impl<'a> SharedMap<'a> {
    /// An empty map. Of the `limits`, those on [`maps`](Limits::maps) and [`cpus`](Limits::cpus) apply,
    /// and the [`secret`](Limits::secret), and whether memory is [`reserved`](Limits::reserved).
    pub fn new(
        definition: MapDefinition,
        limits: &Limits,
        allocator: &'a (impl Allocator + Sync),
    ) -> Result<Self, Error> {
        if !definition.kind.is_built_in() {
            return Err(ErrorKind::UnsupportedMap(definition.kind).into());
        }
        definition.check()?;
        let (needed, memory) = (initial_bytes(&definition, limits), Memory::new(allocator));
        if needed > limits.maps {
            return Err(ErrorKind::MapsTooLarge { needed, limit: limits.maps }.into());
        }
        let quota = Shared::new(Budget::new(memory, limits.maps), memory)?;
        Ok(Self::private(definition, limits, &quota)?.share())
    }

    /// A map of a built-in type, for one instance.
    pub(super) fn private(
        definition: MapDefinition,
        limits: &Limits,
        quota: &Quota<'a>,
    ) -> Fallible<Self> {
        let table = match definition.kind.storage() {
            Some(Storage::Array) => Table::Array(Array::new(&definition, limits.cpus, quota)?),
            #[cfg(feature = "linux")]
            Some(Storage::Ids | Storage::LpmTrie | Storage::Queue | Storage::Ring) => {
                Table::Linux(LinuxTable::new(&definition, limits, quota)?)
            }
            // The kinds that are left are listed in `initial_bytes`, where a new one does not compile.
            _ => Table::Hash(HashTable::new(&definition, limits, quota)?),
        };
        let (copies, is_shared) = (definition.copies(limits.cpus), AtomicBool::new(false));
        Shared::new(MapObject { definition, copies, is_shared, table }, quota.memory())
            .map(SharedMap)
    }

    pub(super) fn share(&self) -> Self {
        self.0.is_shared.store(true, Relaxed);
        self.clone()
    }

    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        self.0.is_shared.load(Relaxed)
    }

    #[inline]
    pub(super) fn table(&self) -> &Table<'a> {
        &self.0.table
    }

    /// Its type and sizes.
    pub fn definition(&self) -> MapDefinition {
        self.0.definition
    }

    /// How many values each key has: one for each CPU, or just one.
    pub fn copies(&self) -> u32 {
        self.0.copies as u32
    }

    /// The value of `key` where it is. This is no use of an LRU entry.
    pub(super) fn peek(&self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        match self.table() {
            Table::Array(array) => array.get(key, cpu),
            Table::Hash(hash) => hash.peek(key, cpu),
            #[cfg(feature = "linux")]
            Table::Linux(table) => table.peek(key),
        }
    }

    /// Copies the value of `key` into `value`. In a per-CPU map it is that of `cpu`, and any other map
    /// ignores that. As in Linux, this is no use of an LRU entry.
    ///
    /// A value that a program changes in place meanwhile is read a word at a time, so that a counter
    /// is never torn. One that is replaced is read whole, as the old value or the new.
    pub fn get(&self, key: &[u8], cpu: u32, value: &mut [u8]) -> Result<(), MapError> {
        self.read(key, cpu, value, false)
    }

    /// The same under the value's spin lock, which it must have, as `BPF_F_LOCK` does.
    pub fn get_locked(&self, key: &[u8], value: &mut [u8]) -> Result<(), MapError> {
        self.0.definition.spin_lock().ok_or(MapError::Invalid)?;
        self.read(key, 0, value, true)
    }

    fn read(&self, key: &[u8], cpu: u32, to: &mut [u8], is_locked: bool) -> Result<(), MapError> {
        MapError::check_sizes(&self.0.definition, key, Some(to))?;
        self.check_cpu(Some(cpu))?;
        match self.table() {
            Table::Array(array) => array.read(key, cpu, to, is_locked),
            Table::Hash(hash) => hash.read(key, cpu, to, is_locked),
            #[cfg(feature = "linux")]
            Table::Linux(table) => table.read(key, to),
        }
    }

    fn check_cpu(&self, cpu: Option<u32>) -> Result<(), MapError> {
        let is_per_cpu = self.0.definition.kind.is_per_cpu();
        if is_per_cpu && cpu >= Some(self.copies()) { Err(MapError::Invalid) } else { Ok(()) }
    }

    /// Sets the value of `key`, for every CPU.
    pub fn set(&self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        self.update(key, value, UpdateMode::Any, None)
    }

    /// The same in place, under the value's spin lock, which it must have, as `BPF_F_LOCK` does.
    pub fn set_locked(&self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        MapError::check_sizes(&self.0.definition, key, Some(value))?;
        self.apply(key, &Update { is_locked: true, ..Update::by_host(value) })
    }

    /// Sets the value of `key`, if `mode` allows. In a per-CPU map a `cpu` of `None` means every CPU.
    pub fn update(
        &self,
        key: &[u8],
        value: &[u8],
        mode: UpdateMode,
        cpu: Option<u32>,
    ) -> Result<(), MapError> {
        MapError::check_sizes(&self.0.definition, key, Some(value))?;
        self.check_cpu(cpu)?;
        self.apply(key, &Update { mode, cpu, ..Update::by_host(value) })
    }

    pub(super) fn apply(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        match self.table() {
            Table::Array(array) => array.update(key, update),
            #[cfg(feature = "linux")]
            Table::Hash(hash) if self.has_targets() => {
                targets::update(&self.0.definition, hash, key, update)
            }
            Table::Hash(hash) => hash.update(key, update, self.is_shared()),
            #[cfg(feature = "linux")]
            Table::Linux(table) => table.update(key, update),
        }
    }

    /// Removes the entry of `key`.
    pub fn remove(&self, key: &[u8]) -> Result<(), MapError> {
        MapError::check_sizes(&self.0.definition, key, None)?;
        self.delete(key, FREE)
    }

    pub(super) fn delete(&self, key: &[u8], spend: Spend) -> Result<(), MapError> {
        match self.table() {
            Table::Array(_) => Err(MapError::Invalid),
            #[cfg(feature = "linux")]
            Table::Hash(hash) if self.has_targets() => {
                targets::delete(&self.0.definition, hash, key, spend)
            }
            Table::Hash(hash) => hash.delete(key, self.is_shared(), spend),
            #[cfg(feature = "linux")]
            Table::Linux(table) => table.delete(key, spend),
        }
    }

    /// Calls `visit` with each key. One that is there throughout comes exactly once, and one that is
    /// added or removed meanwhile may come or not.
    pub fn for_each_key(&self, mut visit: impl FnMut(&[u8])) {
        match self.table() {
            Table::Array(_) => {
                (0..self.0.definition.max_entries).for_each(|index| visit(&index.to_le_bytes()));
            }
            Table::Hash(hash) => hash.keys(self.is_shared()).for_each(|key| visit(&key)),
            #[cfg(feature = "linux")]
            Table::Linux(table) => table.for_each_key(&mut visit),
        }
    }

    /// Calls `visit` with each key, as [`for_each_key`](Self::for_each_key) does, and with a copy of its
    /// value for `cpu`. The room for that copy comes from the allocator. A queue or a stack gives its
    /// values from the oldest on.
    pub fn for_each(&self, cpu: u32, mut visit: impl FnMut(&[u8], &[u8])) -> Result<(), MapError> {
        let mut value = Vec::filled(self.0.definition.value_size as usize, 0, self.0.memory())?;
        #[cfg(feature = "linux")]
        if let Ok(queue) = self.queue() {
            queue.for_each(&mut value, &mut visit);
            return Ok(());
        }
        let mut outcome = Ok(());
        self.for_each_key(|key| {
            outcome = outcome.and_then(|()| match self.get(key, cpu, &mut value) {
                Err(MapError::NotFound) => Ok(()),
                read => read.map(|()| visit(key, &value)),
            });
        });
        outcome
    }
}

impl fmt::Debug for SharedMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.definition.fmt(f)
    }
}
