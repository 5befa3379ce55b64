//! Hash tables, with and without eviction of the entry used least recently.
//!
//! Every entry is on one of three lists: live, in the order of use; retired, which is removed or
//! replaced but lent in this call; or free. A retired entry keeps its value until the call ends. So
//! that a loop of lookups and deletes cannot take all memory, the oldest is reused once there are too
//! many. Linux may reuse one at once.

use stillpoint_mem::Fallible;

use super::entries::{Entries, EntryId, EntryList};
use super::index::Index;
use super::update::Update;
use super::values::ValueRef;
use super::{MapError, Quota};
use crate::model::{Limits, MapDefinition, MapType};

/// A map keeps `max_entries` retired entries, and at least this many, as far as they fit in the
/// bytes below. It always keeps one.
const MIN_RETIRED: u32 = 1024;
const MAX_RETIRED_BYTES: usize = 4 << 20;

pub struct Hash<'a> {
    kind: MapType,
    max_entries: u32,
    max_retired: u32,
    index: Index<'a>,
    entries: Entries<'a>,
    live: EntryList,
    retired: EntryList,
    free: EntryList,
    /// Counts the calls in which something was lent.
    call: u64,
}

impl<'a> Hash<'a> {
    pub fn new(definition: &MapDefinition, limits: &Limits, quota: &Quota<'a>) -> Fallible<Self> {
        let &MapDefinition { kind, max_entries, .. } = definition;
        let entries = Entries::new(definition, limits.cpus, quota);
        let fitting = (MAX_RETIRED_BYTES / entries.bytes_each()).max(1) as u32;
        Ok(Hash {
            kind,
            max_entries,
            max_retired: max_entries.max(MIN_RETIRED).min(fitting),
            index: Index::new(max_entries, limits.secret, quota)?,
            entries,
            live: EntryList::default(),
            retired: EntryList::default(),
            free: EntryList::default(),
            call: 1,
        })
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<EntryId> {
        self.live.first()?;
        self.index.search(&self.entries, self.index.hash(key), key).0
    }

    fn is_lent(&self, entry: EntryId) -> bool {
        self.entries.node(entry).lent_in == self.call
    }

    fn touch(&mut self, entry: EntryId) {
        if self.kind.is_lru() {
            self.live.remove(&mut self.entries, entry);
            self.live.push(&mut self.entries, entry);
        }
    }

    /// Takes an entry that the index has let go off the live list.
    fn retire(&mut self, entry: EntryId) {
        self.live.remove(&mut self.entries, entry);
        let list = if self.is_lent(entry) { &mut self.retired } else { &mut self.free };
        list.push(&mut self.entries, entry);
    }

    fn remove(&mut self, entry: EntryId) {
        self.index.remove(&mut self.entries, entry);
        self.retire(entry);
    }

    /// An entry that is on no list. An LRU table that can get no more memory is full, and evicts.
    fn unused_entry(&mut self) -> Fallible<EntryId> {
        let has_too_many = self.retired.len() > self.max_retired;
        let list = if has_too_many { &mut self.retired } else { &mut self.free };
        list.pop(&mut self.entries).map_or_else(|| self.entries.add(), Ok).or_else(|refusal| {
            let can_evict = |&oldest: &EntryId| self.kind.is_lru() && !self.is_lent(oldest);
            self.remove(self.live.first().filter(can_evict).ok_or(refusal)?);
            self.free.pop(&mut self.entries).ok_or(refusal)
        })
    }

    /// The value of `key` for the host, whose look is no use of the entry.
    pub fn get(&self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        Some(self.entries.value(self.find(key)?, cpu))
    }

    /// The value of `key` for a program, which may keep it until `end_loans`.
    #[inline]
    pub fn lend(&mut self, key: &[u8], cpu: u32) -> Option<ValueRef<'_>> {
        let entry = self.find(key)?;
        self.touch(entry);
        self.entries.node_mut(entry).lent_in = self.call;
        Some(self.entries.value(entry, cpu))
    }

    /// Linux changes a value in place if it is per-CPU or locked. Otherwise it puts a new entry in
    /// the old one's place, so that a program which has the old value keeps it. Here that is
    /// spared if the value is not lent, since nobody could tell.
    fn updates_in_place(&self, entry: EntryId, update: &Update) -> bool {
        self.kind.is_per_cpu() || update.is_locked || !self.is_lent(entry)
    }

    pub fn update(&mut self, key: &[u8], update: &Update) -> Result<(), MapError> {
        update.check_lock(self.entries.layout.lock)?;
        let hash = self.index.hash(key);
        let (found, _) = self.index.search(&self.entries, hash, key);
        update.mode.check(found.is_some())?;
        match found {
            Some(entry) if self.updates_in_place(entry, update) => {
                self.touch(entry);
                self.entries.write(entry, update);
                return Ok(());
            }
            None if self.live.len() == self.max_entries && !self.kind.is_lru() => {
                return Err(MapError::Full);
            }
            _ => {}
        }

        let entry = self.unused_entry()?;
        self.entries.initialise(entry, (hash, key), update);
        match self.index.insert(&mut self.entries, entry) {
            Some(old) => {
                self.live.insert_after(&mut self.entries, old, entry);
                self.retire(old);
                self.touch(entry);
            }
            None => self.live.push(&mut self.entries, entry),
        }
        if let Some(oldest) = self.live.first().filter(|_| self.live.len() > self.max_entries) {
            self.remove(oldest);
        }
        Ok(())
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<(), MapError> {
        self.find(key).map(|entry| self.remove(entry)).ok_or(MapError::NotFound)
    }

    pub fn for_each(&self, cpu: u32, mut visit: impl FnMut(&[u8], &[u8])) {
        for entry in self.live.iter(&self.entries) {
            visit(self.entries.key(entry), self.entries.value(entry, cpu).bytes());
        }
    }

    pub fn end_loans(&mut self) {
        self.call += 1;
        self.free.append(&mut self.entries, core::mem::take(&mut self.retired));
    }
}
