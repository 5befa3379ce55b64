//! Linux's maps beyond arrays and hash tables.

mod ids;
mod lpm_trie;
mod queue;
mod retired;
mod ring;
pub mod targets;
#[cfg(test)]
mod tests;

use stillpoint_mem::Fallible;

pub use self::ids::IdArray;
use self::lpm_trie::{LpmTrie, PrefixShape};
pub use self::queue::Queue;
use self::queue::QueueShape;
pub(super) use self::ring::Record;
pub use self::ring::Ring;
use super::update::{Spend, Update};
use super::values::ValueRef;
use super::{MapError, Quota};
use crate::model::{Limits, MapDefinition, Storage};

#[repr(u8)]
pub enum LinuxTable<'a> {
    Ids(IdArray<'a>),
    LpmTrie(LpmTrie<'a>),
    Queue(Queue<'a>),
    Ring(Ring<'a>),
}

impl<'a> LinuxTable<'a> {
    /// What a table takes when it is made.
    pub(super) fn initial_bytes(map: &MapDefinition, limits: &Limits) -> usize {
        match map.kind.storage() {
            Some(Storage::LpmTrie) => {
                PrefixShape::of(map, limits.cpus).initial_bytes(limits.is_reserved)
            }
            Some(Storage::Queue) => QueueShape::of(map, limits.cpus).bytes(),
            Some(Storage::Ids) => IdArray::bytes(map),
            Some(Storage::Ring) => Ring::bytes(map, limits),
            None | Some(Storage::Array | Storage::Hash | Storage::Targets) => unreachable!(),
        }
    }

    #[inline(never)]
    pub(super) fn new(map: &MapDefinition, limits: &Limits, quota: &Quota<'a>) -> Fallible<Self> {
        match map.kind.storage() {
            Some(Storage::LpmTrie) => {
                let shape = PrefixShape::of(map, limits.cpus);
                LpmTrie::new(shape, limits.is_reserved, quota).map(Self::LpmTrie)
            }
            Some(Storage::Queue) => {
                Queue::new(QueueShape::of(map, limits.cpus), quota).map(Self::Queue)
            }
            Some(Storage::Ids) => IdArray::new(map, quota).map(Self::Ids),
            Some(Storage::Ring) => Ring::new(map, limits, quota).map(Self::Ring),
            None | Some(Storage::Array | Storage::Hash | Storage::Targets) => unreachable!(),
        }
    }

    // As in Linux's `bpf()`, a queue has the empty key. A lookup peeks, an update pushes, and a delete pops.

    pub(super) fn peek(&self, key: &[u8]) -> Option<ValueRef<'_>> {
        match self {
            Self::Ids(ids) => ids.peek(key),
            Self::LpmTrie(trie) => trie.lookup(key),
            Self::Queue(queue) => queue.next_value(),
            Self::Ring(_) => None,
        }
    }

    pub(super) fn read(&self, key: &[u8], to: &mut [u8]) -> Result<(), MapError> {
        match self {
            Self::Ids(ids) => ids.peek(key).map(|id| id.copy_to(to)).ok_or(MapError::NotFound),
            Self::LpmTrie(trie) => trie.read(key, to),
            Self::Queue(queue) => queue.peek(&mut |value| value.copy_to(to)),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn update(&self, key: &[u8], update: &Update) -> Result<(), MapError> {
        update.check_lock(false)?;
        match self {
            Self::Ids(ids) => ids.update(key, update),
            Self::LpmTrie(trie) => trie.update(key, update),
            Self::Queue(queue) => queue.push(update),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn delete(&self, key: &[u8], spend: Spend) -> Result<(), MapError> {
        match self {
            Self::Ids(ids) => ids.delete(key),
            Self::LpmTrie(trie) => trie.delete(key, spend),
            Self::Queue(queue) => queue.pop(&mut |_| {}),
            Self::Ring(_) => Err(MapError::Invalid),
        }
    }

    pub(super) fn for_each_key(&self, visit: &mut dyn FnMut(&[u8])) {
        match self {
            Self::Ids(ids) => ids.keys().for_each(|key| visit(&key)),
            Self::LpmTrie(trie) => trie.keys().for_each(|key| visit(&key)),
            Self::Queue(_) | Self::Ring(_) => {}
        }
    }
}
