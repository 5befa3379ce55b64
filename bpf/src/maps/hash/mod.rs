//! Hash tables, with and without eviction, that any number of CPUs and interrupts can use at once.
//!
//! Nothing here takes a lock. Each operation takes effect in one compare-and-swap: on a bucket of the
//! [trie](trie) to add or remove a key, or on the key's entry to give it another value. In a shared table
//! that can be full, the former goes through its [census](super::census).
//!
//! ```text
//! bucket --> entry: | hash | tag, cell | key | recency |
//!                              `--> the value, which programs point into
//! ```

mod key;
mod recency;
#[cfg(test)]
mod tests;
mod trie;

use stillpoint_mem::{Fallible, OutOfMemory};

pub use self::key::KeyWords;
use self::key::{Key, Secret};
use self::recency::Recency;
use self::trie::{Edit, Found, KEY, NODE_WORDS, Search, Trie, VALUE};
use super::cells::{self, ValueCells};
use super::census::Census;
use super::pool::{self, Pool, PoolShape, READS};
use super::update::{Spend, Update};
use super::values::{ValueLayout, ValueRef};
use super::word::{Tagged, Word};
use super::{KeyBuffer, MapError, Quota};
use crate::model::{Limits, MapDefinition};

/// A larger table has deeper trees instead, and so takes memory only as it fills.
const MAX_BUCKETS: u32 = 1 << 19;
/// The nodes that are kept ready for each writer, for the copy of a path. So a removal needs no memory.
const NODES_PER_WRITER: u32 = 16;

/// How much there is of each part of a table.
#[derive(Clone, Copy)]
pub struct TableShape {
    buckets: u32,
    retired: u32,
    /// The writers that its census needs room for.
    announcers: u32,
    spare_nodes: u32,
    nodes: PoolShape,
    entries: PoolShape,
    cells: PoolShape,
}

impl TableShape {
    pub fn of(map: &MapDefinition, cpus: u32) -> Self {
        Self::with(map, cpus, cells::retired(map, cpus), pool::writers(cpus))
    }

    fn with(map: &MapDefinition, cpus: u32, retired: u32, writers: u32) -> Self {
        let (len, spare_nodes) = (map.max_entries, writers * NODES_PER_WRITER);
        let words = KEY + map.key_size.div_ceil(8) as usize + usize::from(map.kind.is_lru());
        let values = Some(ValueLayout::of(map, cpus));
        TableShape {
            buckets: len.min(MAX_BUCKETS).next_power_of_two(),
            retired,
            announcers: if map.kind.is_lru() { 0 } else { writers },
            spare_nodes,
            nodes: PoolShape { capacity: len + spare_nodes, words: NODE_WORDS, values: None },
            entries: PoolShape { capacity: len + writers, words, values: None },
            cells: PoolShape { capacity: len + writers + retired, words: 1, values },
        }
    }

    /// What a table takes when it is made.
    pub fn initial_bytes(&self, is_preallocated: bool) -> usize {
        let pools = [self.nodes, self.entries, self.cells].map(|it| it.pool_bytes(is_preallocated));
        let rest = 8 * (self.buckets + self.retired) as usize + Census::bytes(self.announcers);
        pools.into_iter().fold(rest, usize::saturating_add)
    }
}

pub struct HashTable<'a> {
    definition: MapDefinition,
    layout: ValueLayout,
    secret: Secret,
    spare_nodes: u32,
    /// Not 0 once it has had an entry. Until then a lookup need not even hash.
    is_used: Word,
    trie: Trie<'a>,
    cells: ValueCells<'a>,
    recency: Option<Recency>,
    census: Census<'a>,
}

impl<'a> HashTable<'a> {
    pub fn new(definition: &MapDefinition, limits: &Limits, quota: &Quota<'a>) -> Fallible<Self> {
        Self::of_shape(TableShape::of(definition, limits.cpus), definition, limits, quota)
    }

    fn of_shape(
        shape: TableShape,
        &definition: &MapDefinition,
        limits: &Limits,
        quota: &Quota<'a>,
    ) -> Fallible<Self> {
        let buckets = Word::zeros(shape.buckets as usize, quota)?;
        let (nodes, entries) = (Pool::new(shape.nodes, quota)?, Pool::new(shape.entries, quota)?);
        let cells = ValueCells::new(shape.cells, shape.retired, quota)?;
        if limits.is_reserved {
            [&nodes, &entries, &cells.pool].iter().try_for_each(|pool| pool.reserve(u32::MAX))?;
        }
        Ok(HashTable {
            definition,
            layout: ValueLayout::of(&definition, limits.cpus),
            secret: Secret::new(limits.secret),
            spare_nodes: shape.spare_nodes,
            is_used: Word::new(0),
            trie: Trie { buckets, nodes, entries },
            cells,
            recency: definition.kind.is_lru().then(Recency::new),
            census: Census::new(definition.max_entries, shape.announcers, quota)?,
        })
    }

    #[inline(always)]
    fn key<'k>(&'k self, bytes: &'k [u8]) -> Key<'k> {
        Key::new(KeyWords::of(bytes), &self.secret)
    }

    #[inline(never)]
    fn search<'t: 'k, 'k>(&'t self, key: &'k [u8]) -> (Key<'k>, Search<'t>) {
        let key = self.key(key);
        let search = self.trie.search(&key);
        (key, search)
    }

    /// The census, if changes have to go through it.
    fn exact_census(&self, is_shared: bool) -> Option<&Census<'a>> {
        (is_shared && self.recency.is_none()).then_some(&self.census)
    }

    #[inline(always)]
    fn value(&self, found: Found, cpu: u32) -> Option<ValueRef<'_>> {
        let (values, index) = self.cells.pool.values(found.value.payload())?;
        values.get(index, cpu)
    }

    fn touch(&self, Found { id, words, .. }: Found, is_shared: bool) {
        if let Some(recency) = &self.recency {
            recency.touch(&self.trie.entries, id, &words[words.len() - 1], is_shared);
        }
    }

    /// A program's lookup.
    pub fn lookup(&self, key: &[u8], cpu: u32, is_shared: bool) -> Option<ValueRef<'_>> {
        if self.is_used.load() == 0 {
            return None;
        }
        let found = self.search(key).1.found?;
        self.touch(found, is_shared);
        self.value(found, cpu)
    }

    /// What that would give, unless it takes the strong hash or a second try.
    #[inline(always)]
    pub fn quick_lookup(
        &self,
        key: KeyWords,
        cpu: u32,
        is_shared: impl FnOnce() -> bool,
    ) -> Option<Option<ValueRef<'_>>> {
        if self.is_used.load() == 0 {
            return Some(None);
        }
        let Some(found) = self.trie.quick_search(&Key::new(key, &self.secret))?.found else {
            return Some(None);
        };
        let value = self.value(found, cpu)?;
        if let Some(recency) = &self.recency {
            recency.touch(&self.trie.entries, found.id, found.words.last()?, is_shared());
        }
        Some(Some(value))
    }

    /// The host's lookup, which is no use of the entry.
    pub fn peek(&self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        self.value(self.search(key).1.found?, cpu)
    }

    /// Copies the value of `key`, and never that of a key which has taken its place meanwhile.
    pub fn read(
        &self,
        key: &[u8],
        cpu: u32,
        to: &mut [u8],
        is_locked: bool,
    ) -> Result<(), MapError> {
        for _ in 0..READS {
            let found = self.search(key).1.found.ok_or(MapError::NotFound)?;
            let (values, index) = self.cells.values(found.value.payload());
            values.read(index, cpu, to, is_locked)?;
            // The copy's loads are relaxed, and must come before this one.
            core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
            if found.words[VALUE].load() == found.value.0 {
                return Ok(());
            }
        }
        Err(MapError::Busy)
    }

    /// The keys, by place. An LRU table that is not shared gives them from the least recently used, so
    /// that a copy of it evicts in the same order.
    pub fn keys(&self, is_shared: bool) -> impl Iterator<Item = KeyBuffer> {
        let (entries, recency) = (&self.trie.entries, self.recency.as_ref().filter(|_| !is_shared));
        let by_place = 0..if recency.is_none() { entries.issued() } else { 0 };
        let by_use = recency.into_iter().flat_map(|recency| recency.in_order(entries));
        by_place.chain(by_use).filter_map(|place| self.key_at(place))
    }

    /// How many places have ever had a key.
    #[cfg(feature = "linux")]
    pub fn places(&self) -> u32 {
        self.trie.entries.issued()
    }

    /// The key that is in a place, if one is. A key stays in its place until it is removed.
    pub fn key_at(&self, place: u32) -> Option<KeyBuffer> {
        let words = self.trie.entries.get(place)?[KEY..].iter();
        let bytes = words.flat_map(|word| word.load().to_le_bytes());
        let key: KeyBuffer = bytes.take(self.definition.key_size as usize).collect();
        self.search(&key).1.found.is_some_and(|found| found.id == place).then_some(key)
    }

    pub fn update(&self, key: &[u8], update: &Update, is_shared: bool) -> Result<(), MapError> {
        update.check_lock(self.layout.has_lock())?;
        let mut may_evict = true;
        loop {
            let (key, search) = self.search(key);
            update.mode.check(search.found.is_some())?;
            let is_done = match search.found {
                Some(found) => self.replace(found, update, is_shared),
                None => self.insert(search, &key, update, is_shared),
            };
            match is_done {
                Ok(false) => (update.spend)(key.words.len() as u64)?,
                // An LRU table that can get no more memory is full.
                Err(MapError::OutOfMemory)
                    if core::mem::take(&mut may_evict)
                        && self.evict(search.found.map(|it| it.id), is_shared, update.spend) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Says whether the entry was still the same. As in Linux, a value that is per-CPU or locked changes
    /// in place. Any other is swapped for a new one, so that a program which has the old value keeps it.
    fn replace(&self, found: Found, update: &Update, is_shared: bool) -> Result<bool, MapError> {
        if self.definition.kind.is_per_cpu() || update.is_locked {
            let (values, index) = self.cells.values(found.value.payload());
            values.write(index, update)?;
        } else {
            let cell = self.cells.filled(update)?;
            if !found.words[VALUE].compare_and_swap_tagged(found.value, cell) {
                self.cells.pool.give_back(cell);
                return Ok(false);
            }
            self.cells.retire(found.value.payload());
        }
        self.touch(found, is_shared);
        Ok(true)
    }

    /// Says whether the bucket was still the same.
    fn insert(
        &self,
        search: Search,
        key: &Key,
        update: &Update,
        is_shared: bool,
    ) -> Result<bool, MapError> {
        if self.recency.is_none() && self.census.is_full(&self.trie.buckets) {
            // The entry that has filled the table may be this very key's.
            return if search.is_current() { Err(MapError::Full) } else { Ok(false) };
        }
        let census = self.exact_census(is_shared);
        let Some(entry) = self.add_entry(&Edit { search, key, census }, update)? else {
            return Ok(false);
        };
        let is_overfull = census.is_none() && self.census.note(1);
        if let Some(recency) = &self.recency {
            recency.add(&self.trie.entries, entry, is_shared);
            if is_overfull {
                self.evict(Some(entry), is_shared, update.spend);
            }
        }
        Ok(true)
    }

    fn add_entry(&self, edit: &Edit, update: &Update) -> Result<Option<u32>, MapError> {
        let (Trie { nodes, entries, .. }, cells) = (&self.trie, &self.cells);
        if self.is_used.load() == 0 {
            self.is_used.store(1);
        }
        let entry = entries.take()?;
        let cell = nodes
            .reserve(entry + 1 + self.spare_nodes)
            .map_err(MapError::from)
            .and_then(|()| self.cells.filled(update));
        let is_in = cell.and_then(|cell| {
            let value = &entries.owned(entry)[VALUE];
            value.store(Tagged(value.load()).next(cell));
            self.trie.set_key(entry, edit.key);
            Ok(self.trie.insert(edit, entry)?)
        });
        if is_in != Ok(true) {
            if let Ok(cell) = cell {
                cells.pool.give_back(cell);
            }
            entries.give_back(entry);
        }
        is_in.map(|is_in| is_in.then_some(entry))
    }

    /// Says whether it removed an entry.
    fn evict(&self, spared: Option<u32>, is_shared: bool, spend: Spend) -> bool {
        let remove =
            |entry| self.key_at(entry).is_some_and(|it| self.delete(&it, is_shared, spend).is_ok());
        self.recency
            .as_ref()
            .is_some_and(|it| it.evict(&self.trie.entries, spared, is_shared, remove))
    }

    /// It pays for each try but the first.
    pub fn delete(&self, key: &[u8], is_shared: bool, spend: Spend) -> Result<(), MapError> {
        let census = self.exact_census(is_shared);
        let Found { id, words, .. } = loop {
            let (key, search) = self.search(key);
            let found = search.found.ok_or(MapError::NotFound)?;
            match self.trie.remove(&Edit { search, key: &key, census }) {
                Ok(true) => break found,
                Ok(false) => spend(key.words.len() as u64)?,
                Err(OutOfMemory) => return Err(MapError::OutOfMemory),
            }
        };
        if census.is_none() {
            self.census.note(-1);
        }
        // An update that found the entry before it left may still give it a value. A new tag stops that.
        let cell = loop {
            let value = Tagged(words[VALUE].load());
            if words[VALUE].compare_and_swap_tagged(value, value.payload()) {
                break value.payload();
            }
        };
        self.cells.retire(cell);
        if let Some(recency) = &self.recency {
            recency.remove(&self.trie.entries, id, is_shared);
        }
        self.trie.entries.give_back(id);
        Ok(())
    }
}
