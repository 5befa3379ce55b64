//! A hash map whose every growth can fail.

use core::cmp::Ordering;
use core::hash::Hash;

use super::{Fallible, HashIndex, Memory, Vec, hash_of};

/// A hash map that keeps its entries in the order of their insertion. Its keys have an order too,
/// which bounds what collisions can cost: see [`HashIndex`].
pub struct Map<'a, K, V> {
    entries: Vec<'a, (K, V)>,
    index: HashIndex<'a>,
}

impl<'a, K, V> Map<'a, K, V> {
    /// An empty map, which allocates nothing.
    pub const fn new(memory: Memory<'a>) -> Self {
        Map { entries: Vec::new(memory), index: HashIndex::new(memory) }
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Removes every entry.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.index.clear();
    }

    /// The entries, in the order of their insertion.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Hash + Ord, V> Map<'_, K, V> {
    /// Makes room for `extra` more entries. One whose key collides may still need memory.
    pub fn reserve(&mut self, extra: usize) -> Fallible {
        self.entries.reserve(extra)?;
        self.index.reserve(extra, &by_key(&self.entries))
    }

    /// Makes room for `extra` more entries, whatever their keys.
    pub fn reserve_for_any(&mut self, extra: usize) -> Fallible {
        if extra == 0 {
            return Ok(());
        }
        self.reserve(extra)?;
        self.index.reserve_overflow(extra)
    }

    /// Removes every entry, and unlike [`clear`](Self::clear) never gives back memory.
    pub fn clear_in_place(&mut self) {
        self.index.clear_in_place(self.entries.iter().map(|(key, _)| hash_of(key)));
        self.entries.clear();
    }

    fn position(&self, hash: u64, key: &K) -> Option<usize> {
        let order = |at: u32| key.cmp(&self.entries[at as usize].0);
        find(&self.index, hash, &order).map(|at| at as usize)
    }

    fn push(&mut self, hash: u64, entry: (K, V)) -> Fallible<usize> {
        let position = self.entries.len();
        self.entries.push(entry)?;
        let indexed = self.index.insert(hash, position as u32, &by_key(&self.entries));
        indexed.inspect_err(|_| self.entries.truncate(position)).map(|()| position)
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.position(hash_of(key), key).map(|at| &self.entries[at].1)
    }

    /// The value of `key`.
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

/// All types of map share this one copy of the probing.
#[inline(never)]
fn find(index: &HashIndex<'_>, hash: u64, order: &dyn Fn(u32) -> Ordering) -> Option<u32> {
    index.find(hash, order)
}

fn by_key<K: Ord, V>(entries: &[(K, V)]) -> impl Fn(u32, u32) -> Ordering {
    |a, b| entries[a as usize].0.cmp(&entries[b as usize].0)
}
