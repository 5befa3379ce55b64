//! Hash tables, with and without eviction of the entry used least recently.
//!
//! Entries are numbered, and their values lie in chunks that are allocated as the map fills and
//! freed only with it. Every entry is on one of three circular lists: live, in the order of use;
//! retired, which is removed but lent in this call; or free. A retired entry keeps its value until
//! the call ends. So that a loop of lookups and deletes cannot take all memory, the oldest is reused
//! once there are too many, as Linux reuses them all at once.
//!
//! Keys often come from packets, so the hash is SipHash-1-3 under the host's secret.

use core::ptr::NonNull;

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;
use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::mem::{Fallible, Memory, Vec};

use super::values::Values;
use super::{Map, MapDefinition, MapError, UpdateMode};
use crate::Limits;

/// A map keeps `max_entries` retired entries, and at least this many.
const MIN_RETIRED: u32 = 1024;
/// The bytes that a chunk of values aims for.
const CHUNK_BYTES: usize = 4096;

#[derive(Clone, Copy)]
struct Node {
    previous: u32,
    next: u32,
    /// The last call in which it was lent.
    lent_in: u64,
}

/// A circular list of entries, oldest first.
#[derive(Clone, Copy, Default)]
struct List {
    first: u32,
    len: u32,
}

impl List {
    fn first(self) -> Option<u32> {
        (self.len != 0).then_some(self.first)
    }

    fn push(&mut self, nodes: &mut [Node], entry: u32) {
        self.first = self.first().unwrap_or(entry);
        let last = if self.len == 0 { entry } else { nodes[self.first as usize].previous };
        (nodes[entry as usize].previous, nodes[entry as usize].next) = (last, self.first);
        nodes[last as usize].next = entry;
        nodes[self.first as usize].previous = entry;
        self.len += 1;
    }

    fn remove(&mut self, nodes: &mut [Node], entry: u32) {
        let Node { previous, next, .. } = nodes[entry as usize];
        nodes[previous as usize].next = next;
        nodes[next as usize].previous = previous;
        if self.first == entry {
            self.first = next;
        }
        self.len -= 1;
    }

    fn pop(&mut self, nodes: &mut [Node]) -> Option<u32> {
        self.first().inspect(|&entry| self.remove(nodes, entry))
    }
}

/// The keys of all entries, end to end.
struct Keys<'a> {
    bytes: Vec<'a, u8>,
    size: usize,
    secret: u64,
}

impl Keys<'_> {
    fn get(&self, entry: u32) -> &[u8] {
        &self.bytes[entry as usize * self.size..][..self.size]
    }

    fn hash(&self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.secret, !self.secret).hash(key)
    }

    fn hash_of(&self, entry: u32) -> u64 {
        self.hash(self.get(entry))
    }
}

pub struct Hash<'a> {
    definition: MapDefinition,
    cpus: u32,
    table: HashTable<u32, Memory<'a>>,
    keys: Keys<'a>,
    nodes: Vec<'a, Node>,
    chunks: Vec<'a, Values<'a>>,
    /// A chunk holds 2 to this power of entries.
    chunk_shift: u32,
    live: List,
    retired: List,
    free: List,
    call: u64,
}

impl<'a> Hash<'a> {
    pub fn new(definition: MapDefinition, limits: &Limits, memory: Memory<'a>) -> Self {
        let (cpus, secret) = (limits.cpus, limits.secret);
        let per_chunk =
            CHUNK_BYTES / definition.value_size.max(8) as usize / definition.copies(cpus);
        Hash {
            definition,
            cpus,
            table: HashTable::new_in(memory),
            keys: Keys { bytes: Vec::new(memory), size: definition.key_size as usize, secret },
            nodes: Vec::new(memory),
            chunks: Vec::new(memory),
            chunk_shift: per_chunk.max(1).ilog2(),
            live: List::default(),
            retired: List::default(),
            free: List::default(),
            call: 1,
        }
    }

    /// The chunk of an entry's value, and its index there.
    fn place(&self, entry: u32) -> (usize, usize) {
        ((entry >> self.chunk_shift) as usize, (entry & !(!0 << self.chunk_shift)) as usize)
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<u32> {
        if self.table.is_empty() {
            return None;
        }
        self.table.find(self.keys.hash(key), |&entry| self.keys.get(entry) == key).copied()
    }

    fn touch(&mut self, entry: u32) {
        if self.definition.kind.is_lru() {
            self.live.remove(&mut self.nodes, entry);
            self.live.push(&mut self.nodes, entry);
        }
    }

    fn remove(&mut self, entry: u32) {
        if let Ok(found) = self.table.find_entry(self.keys.hash_of(entry), |&e| e == entry) {
            found.remove();
        }
        self.live.remove(&mut self.nodes, entry);
        let is_lent = self.nodes[entry as usize].lent_in == self.call;
        if is_lent { &mut self.retired } else { &mut self.free }.push(&mut self.nodes, entry);
    }

    /// An entry that is on no list.
    fn unused_entry(&mut self) -> Fallible<u32> {
        let too_many_retired = self.retired.len > self.definition.max_entries.max(MIN_RETIRED);
        let list = if too_many_retired { &mut self.retired } else { &mut self.free };
        if let Some(entry) = list.pop(&mut self.nodes) {
            return Ok(entry);
        }
        let (entry, memory) = (self.nodes.len() as u32, *self.nodes.allocator());
        if self.place(entry).0 == self.chunks.len() {
            let entries = 1 << self.chunk_shift;
            self.chunks.push(Values::zeroed(&self.definition, entries, self.cpus, memory)?)?;
        }
        self.keys.bytes.resize((entry as usize + 1) * self.keys.size, 0)?;
        self.nodes.push(Node { previous: entry, next: entry, lent_in: 0 }).map(|()| entry)
    }

    fn insert(&mut self, key: &[u8]) -> Result<u32, MapError> {
        let is_full = self.live.len == self.definition.max_entries;
        if is_full && !self.definition.kind.is_lru() {
            return Err(MapError::Full);
        }
        // Allocating comes first, so that its failure evicts nothing.
        self.table.try_reserve(1, |&entry| self.keys.hash_of(entry)).map_err(|_| OutOfMemory)?;
        let entry = self.unused_entry()?;
        if is_full {
            self.remove(self.live.first);
        }
        self.keys.bytes[entry as usize * key.len()..][..key.len()].copy_from_slice(key);
        self.table.insert_unique(self.keys.hash(key), entry, |&entry| self.keys.hash_of(entry));
        self.live.push(&mut self.nodes, entry);
        let (chunk, index) = self.place(entry);
        self.chunks[chunk].clear(index);
        Ok(entry)
    }
}

// SAFETY: chunks live as long as the map.
unsafe impl Map for Hash<'_> {
    fn lookup(&mut self, key: &[u8], cpu: u32) -> Option<NonNull<[u8]>> {
        let entry = self.find(key)?;
        self.touch(entry);
        self.nodes[entry as usize].lent_in = self.call;
        let (chunk, index) = self.place(entry);
        Some(self.chunks[chunk].get(index, cpu))
    }

    fn update(
        &mut self,
        key: &[u8],
        value: &[u8],
        mode: UpdateMode,
        cpu: Option<u32>,
    ) -> Result<(), MapError> {
        let found = self.find(key);
        mode.check(found.is_some())?;
        let entry = found.map_or_else(|| self.insert(key), Ok)?;
        self.touch(entry);
        let (chunk, index) = self.place(entry);
        self.chunks[chunk].write(index, cpu, value);
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<(), MapError> {
        self.find(key).map(|entry| self.remove(entry)).ok_or(MapError::NotFound)
    }

    fn for_each(&mut self, cpu: u32, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let mut entry = self.live.first;
        for _ in 0..self.live.len {
            let (chunk, index) = self.place(entry);
            visit(self.keys.get(entry), self.chunks[chunk].read(index, cpu));
            entry = self.nodes[entry as usize].next;
        }
    }

    fn end_loans(&mut self) {
        self.call += 1;
        while let Some(entry) = self.retired.pop(&mut self.nodes) {
            self.free.push(&mut self.nodes, entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use stillpoint_alloc::System;

    use super::*;
    use crate::MapType;

    #[test]
    fn keys_that_collide_under_one_secret_spread_under_another() {
        let definition = MapDefinition::new(MapType::HASH, 4, 8, 64);
        let bucket = |secret, key: u32| {
            let map = Hash::new(definition, &Limits::new().secret(secret), Memory::new(&System));
            map.keys.hash(&key.to_le_bytes()) % 64
        };
        let colliding = (0..).filter(|&key| bucket(1, key) == 0).take(64);
        let buckets_used = colliding.fold(0u64, |used, key| used | 1 << bucket(2, key));
        assert!(buckets_used.count_ones() >= 32);
    }
}
