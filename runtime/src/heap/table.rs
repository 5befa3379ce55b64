//! A table whose entries come and go, and whose keys are never valid again once they have gone.

use stillpoint_mem::{Fallible, Memory, OutOfMemory, Packed, Vec};

/// A table of up to this many entries is not worth shrinking.
const FEW: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    index: u32,
    generation: u64,
}

impl Key {
    pub fn index(self) -> usize {
        self.index as usize
    }
}

enum Entry<T> {
    Free { next: Packed<u32> },
    Used { generation: u64, value: T },
}

pub(super) struct Table<'a, T> {
    entries: Vec<'a, Entry<T>>,
    first_free: Option<u32>,
    used: usize,
    /// Counts the keys ever made.
    generation: u64,
}

impl<'a, T> Table<'a, T> {
    pub fn new(memory: Memory<'a>) -> Self {
        Table { entries: Vec::new(memory), first_free: None, used: 0, generation: 0 }
    }

    /// All indices are below this.
    pub fn end(&self) -> usize {
        self.entries.len()
    }

    pub fn insert(&mut self, value: T) -> Fallible<Key> {
        let end = i32::try_from(self.end()).map_err(|_| OutOfMemory)? as u32;
        self.generation += 1;
        let (index, generation) = (self.first_free.unwrap_or(end), self.generation);
        let entry = Entry::Used { generation, value };
        match self.entries.get_mut(index as usize) {
            Some(free) => {
                if let Entry::Free { next } = core::mem::replace(free, entry) {
                    self.first_free = next.get();
                }
            }
            None => self.entries.push(entry)?,
        }
        self.used += 1;
        Ok(Key { index, generation })
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        match self.entries.get(key.index())? {
            Entry::Used { generation, value } if *generation == key.generation => Some(value),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.get(key)?;
        self.at(key.index())
    }

    pub fn get_at(&self, index: usize) -> Option<&T> {
        match self.entries.get(index)? {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        }
    }

    pub fn at(&mut self, index: usize) -> Option<&mut T> {
        match self.entries.get_mut(index)? {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        self.remove_at(key.index())
    }

    pub fn remove_at(&mut self, index: usize) -> Option<T> {
        self.at(index)?;
        let free = Entry::Free { next: self.first_free.replace(index as u32).into() };
        self.used -= 1;
        match core::mem::replace(&mut self.entries[index], free) {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        (0..self.end()).filter_map(|index| self.get_at(index))
    }

    /// Gives back the room of a table that is empty, in constant time.
    pub fn trim_if_empty(&mut self) {
        if self.used == 0 && self.end() > FEW {
            (self.entries, self.first_free) = (Vec::new(*self.entries.allocator()), None);
        }
    }

    /// Drops the free entries at the end, if they are most of the table.
    pub fn trim(&mut self) {
        let is_used = |entry: &Entry<T>| matches!(entry, Entry::Used { .. });
        let len = self.entries.iter().rposition(is_used).map_or(0, |last| last + 1);
        if self.end() <= FEW.max(2 * len) {
            return;
        }
        self.entries.truncate(len);
        // If the allocator refuses, the room merely stays.
        let _ = self.entries.shrink(0);
        self.first_free = None;
        for (index, entry) in self.entries.iter_mut().enumerate().rev() {
            if let Entry::Free { next } = entry {
                *next = self.first_free.replace(index as u32).into();
            }
        }
    }
}
