//! Hashing whose every growth can fail.
//!
//! hashbrown's growth takes over a kilobyte of code for each type of entry. So the one table here
//! holds only positions, and what they stand for is kept in a vector beside it.

use core::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Fallible, Memory, OutOfMemory, Vec};

/// A hash with no random seed, so that output is deterministic.
#[inline]
pub fn hash_of(key: &(impl Hash + ?Sized)) -> u64 {
    FxBuildHasher.hash_one(key)
}

/// Gives the hash of what a position stands for.
type Rehash<'r> = &'r dyn Fn(u32) -> u64;

/// Positions in something else, found by the hash of what is there.
pub struct HashIndex<'a>(HashTable<u32, Memory<'a>>);

impl<'a> HashIndex<'a> {
    pub const fn new(memory: Memory<'a>) -> Self {
        HashIndex(HashTable::new_in(memory))
    }

    pub fn try_clone(&self, rehash: Rehash<'_>) -> Fallible<Self> {
        let mut copy = HashIndex::new(*self.0.allocator());
        copy.reserve(self.0.len(), rehash)?;
        self.0.iter().try_for_each(|&position| copy.insert(rehash(position), position, rehash))?;
        Ok(copy)
    }

    /// The position with this hash that `is_wanted` accepts.
    #[inline]
    pub fn find(&self, hash: u64, mut is_wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        self.0.find(hash, |&position| is_wanted(position)).copied()
    }

    /// Adds a position that is not there yet.
    #[inline(never)]
    pub fn insert(&mut self, hash: u64, position: u32, rehash: Rehash<'_>) -> Fallible {
        /// Starting with room for this many skips the first few rounds of growth.
        const FIRST_CAPACITY: usize = 28;

        self.reserve(if self.0.is_empty() { FIRST_CAPACITY } else { 1 }, rehash)?;
        self.0.insert_unique(hash, position, by_reference(rehash));
        Ok(())
    }

    #[inline]
    pub fn reserve(&mut self, extra: usize, rehash: Rehash<'_>) -> Fallible {
        self.0.try_reserve(extra, by_reference(rehash)).map_err(|_| OutOfMemory)
    }
}

fn by_reference(rehash: Rehash<'_>) -> impl Fn(&u32) -> u64 {
    move |&position| rehash(position)
}

/// A hash map that keeps its entries in the order of their insertion.
pub struct Map<'a, K, V> {
    entries: Vec<'a, (K, V)>,
    index: HashIndex<'a>,
}

impl<'a, K, V> Map<'a, K, V> {
    pub const fn new(memory: Memory<'a>) -> Self {
        Map { entries: Vec::new(memory), index: HashIndex::new(memory) }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.index.0.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Hash + Eq, V> Map<'_, K, V> {
    pub fn reserve(&mut self, extra: usize) -> Fallible {
        self.entries.reserve(extra)?;
        self.index.reserve(extra, &rehash(&self.entries))
    }

    fn position(&self, hash: u64, key: &K) -> Option<usize> {
        self.index.find(hash, |at| self.entries[at as usize].0 == *key).map(|at| at as usize)
    }

    fn push(&mut self, hash: u64, entry: (K, V)) -> Fallible<usize> {
        let position = self.entries.len();
        self.entries.reserve(1)?;
        self.index.insert(hash, position as u32, &rehash(&self.entries))?;
        self.entries.push(entry).map(|()| position)
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.position(hash_of(key), key).map(|at| &self.entries[at].1)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.position(hash_of(key), key).map(|at| &mut self.entries[at].1)
    }

    /// The value of `key`, which becomes `value` if it has none.
    pub fn get_or_insert(&mut self, key: K, value: V) -> Fallible<&mut V> {
        let hash = hash_of(&key);
        let at = self.position(hash, &key).map_or_else(|| self.push(hash, (key, value)), Ok)?;
        Ok(&mut self.entries[at].1)
    }

    /// Sets the value of `key`, and returns the one that it had.
    pub fn insert(&mut self, key: K, value: V) -> Fallible<Option<V>> {
        let hash = hash_of(&key);
        match self.position(hash, &key) {
            Some(at) => Ok(Some(core::mem::replace(&mut self.entries[at].1, value))),
            None => self.push(hash, (key, value)).map(|_| None),
        }
    }
}

fn rehash<K: Hash, V>(entries: &[(K, V)]) -> impl Fn(u32) -> u64 {
    |position| hash_of(&entries[position as usize].0)
}
