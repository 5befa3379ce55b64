//! A hash map whose every growth can fail.

use core::hash::{BuildHasher, Hash};

use allocator_api2::alloc::Allocator;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use super::{Fallible, OutOfMemory};

/// A hash with no random seed, so that output is deterministic.
#[inline]
pub fn hash_of(key: &(impl Hash + ?Sized)) -> u64 {
    FxBuildHasher.hash_one(key)
}

pub struct GrowableMap<K, V, A: Allocator>(HashTable<(K, V), A>);

impl<K, V, A: Allocator> GrowableMap<K, V, A> {
    pub const fn new(allocator: A) -> Self {
        GrowableMap(HashTable::new_in(allocator))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The entries in an order that is arbitrary but repeatable.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Hash + Eq, V, A: Allocator> GrowableMap<K, V, A> {
    pub fn reserve(&mut self, extra: usize) -> Fallible {
        self.0.try_reserve(extra, |(key, _)| hash_of(key)).map_err(|_| OutOfMemory)
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.find(hash_of(key), |(k, _)| k == key).map(|(_, value)| value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.find_mut(hash_of(key), |(k, _)| k == key).map(|(_, value)| value)
    }

    #[inline]
    fn entry(&mut self, key: &K) -> Fallible<Entry<'_, (K, V), A>> {
        self.reserve(1)?;
        Ok(self.0.entry(hash_of(key), |(k, _)| k == key, |(k, _)| hash_of(k)))
    }

    /// The value of `key`, which becomes `value` if it has none.
    #[inline]
    pub fn get_or_insert(&mut self, key: K, value: V) -> Fallible<&mut V> {
        Ok(&mut self.entry(&key)?.or_insert((key, value)).into_mut().1)
    }

    /// Sets the value of `key`, and returns the one that it had.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Fallible<Option<V>> {
        Ok(match self.entry(&key)? {
            Entry::Occupied(entry) => Some(core::mem::replace(&mut entry.into_mut().1, value)),
            Entry::Vacant(entry) => {
                entry.insert((key, value));
                None
            }
        })
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let entry = self.0.find_entry(hash_of(key), |(k, _)| k == key).ok()?;
        Some(entry.remove().0.1)
    }
}
