//! The entries of a hash table, and the lists that they are on.
//!
//! Entries lie in slabs that are allocated as the map fills and freed only with it, so none moves.

use stillpoint_mem::{Fallible, Id, Packed, define_id};

use super::update::Update;
use super::values::{ValueLayout, ValueRef, Values};
use super::{Quota, QuotaVec};
use crate::model::MapDefinition;

/// The bytes that a slab aims for.
const SLAB_BYTES: usize = 16 << 10;

define_id! {
    /// An entry of a hash table, live or not.
    pub struct EntryId = "entry"
}

/// What an entry has besides its key and its values.
#[derive(Clone, Copy)]
pub struct EntryNode {
    pub hash: u64,
    /// Its subtrees in the [`Index`](super::index::Index).
    pub children: [Packed<EntryId>; 2],
    /// The last call in which its value was lent.
    pub lent_in: u64,
    previous: EntryId,
    next: EntryId,
}

struct Slab<'a> {
    nodes: QuotaVec<'a, EntryNode>,
    /// End to end.
    keys: QuotaVec<'a, u8>,
    values: Values<'a>,
}

pub struct Entries<'a> {
    slabs: QuotaVec<'a, Slab<'a>>,
    /// A slab holds 2 to this power of entries.
    shift: u32,
    len: usize,
    key_size: usize,
    pub layout: ValueLayout,
}

impl<'a> Entries<'a> {
    pub fn new(definition: &MapDefinition, cpus: u32, quota: &Quota<'a>) -> Self {
        let (key_size, layout) = (definition.key_size as usize, ValueLayout::of(definition, cpus));
        let mut entries =
            Entries { slabs: QuotaVec::new(quota.clone()), shift: 0, len: 0, key_size, layout };
        let most = (definition.max_entries as usize + 1).next_power_of_two();
        entries.shift = (SLAB_BYTES / entries.bytes_each()).clamp(1, most).ilog2();
        entries
    }

    /// What one entry takes.
    pub fn bytes_each(&self) -> usize {
        self.layout.bytes(1).saturating_add(size_of::<EntryNode>() + self.key_size)
    }

    /// The slab of an entry, and its position there.
    #[inline]
    fn place(&self, entry: EntryId) -> (usize, usize) {
        (entry.index() >> self.shift, entry.index() & !(!0 << self.shift))
    }

    /// A new entry, which is on no list and whose values are not initialised.
    pub fn add(&mut self) -> Fallible<EntryId> {
        let entry = EntryId::new(self.len);
        if self.place(entry).0 == self.slabs.len() {
            let (len, quota) = (1 << self.shift, self.slabs.allocator());
            let children = [Packed::NONE; 2];
            let node = EntryNode { hash: 0, children, lent_in: 0, previous: entry, next: entry };
            let slab = Slab {
                nodes: QuotaVec::filled(len, node, quota.clone())?,
                keys: QuotaVec::filled(len * self.key_size, 0, quota.clone())?,
                values: Values::new(self.layout, len, false, quota)?,
            };
            self.slabs.push(slab)?;
        }
        self.len += 1;
        Ok(entry)
    }

    #[inline]
    pub fn node(&self, entry: EntryId) -> &EntryNode {
        let (slab, position) = self.place(entry);
        &self.slabs[slab].nodes[position]
    }

    #[inline]
    pub fn node_mut(&mut self, entry: EntryId) -> &mut EntryNode {
        let (slab, position) = self.place(entry);
        &mut self.slabs[slab].nodes[position]
    }

    #[inline]
    pub fn key(&self, entry: EntryId) -> &[u8] {
        let (slab, position) = self.place(entry);
        &self.slabs[slab].keys[position * self.key_size..][..self.key_size]
    }

    #[inline]
    pub fn value(&self, entry: EntryId, cpu: u32) -> ValueRef<'_> {
        let (slab, position) = self.place(entry);
        self.slabs[slab].values.get(position, cpu)
    }

    /// Changes the value of a live entry in place.
    pub fn write(&mut self, entry: EntryId, update: &Update) {
        let (slab, position) = self.place(entry);
        self.slabs[slab].values.write(position, update)
    }

    /// Gives an entry its key and all its values.
    pub fn initialise(&mut self, entry: EntryId, (hash, key): (u64, &[u8]), update: &Update) {
        let (slab, position) = self.place(entry);
        let Slab { nodes, keys, values } = &mut self.slabs[slab];
        nodes[position].hash = hash;
        keys[position * key.len()..][..key.len()].copy_from_slice(key);
        values.initialise(position, update)
    }

    fn link(&mut self, earlier: EntryId, later: EntryId) {
        self.node_mut(earlier).next = later;
        self.node_mut(later).previous = earlier;
    }
}

/// A circular list of entries, oldest first.
#[derive(Default)]
pub struct EntryList {
    first: Option<EntryId>,
    len: u32,
}

impl EntryList {
    pub fn first(&self) -> Option<EntryId> {
        self.first
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn iter(&self, entries: &Entries) -> impl Iterator<Item = EntryId> {
        let onward = core::iter::successors(self.first, |&entry| Some(entries.node(entry).next));
        onward.take(self.len as usize)
    }

    /// Moves all of `other` to the end.
    pub fn append(&mut self, entries: &mut Entries, other: EntryList) {
        if let (Some(first), Some(joined)) = (self.first, other.first) {
            let [last, new_last] = [first, joined].map(|entry| entries.node(entry).previous);
            entries.link(last, joined);
            entries.link(new_last, first);
        }
        *self = EntryList { first: self.first.or(other.first), len: self.len + other.len };
    }

    pub fn push(&mut self, entries: &mut Entries, entry: EntryId) {
        entries.link(entry, entry);
        self.append(entries, EntryList { first: Some(entry), len: 1 });
    }

    pub fn insert_after(&mut self, entries: &mut Entries, member: EntryId, entry: EntryId) {
        entries.link(entry, entries.node(member).next);
        entries.link(member, entry);
        self.len += 1;
    }

    pub fn remove(&mut self, entries: &mut Entries, entry: EntryId) {
        let EntryNode { previous, next, .. } = *entries.node(entry);
        entries.link(previous, next);
        self.len -= 1;
        if self.first == Some(entry) {
            self.first = (self.len != 0).then_some(next);
        }
    }

    pub fn pop(&mut self, entries: &mut Entries) -> Option<EntryId> {
        self.first.inspect(|&entry| self.remove(entries, entry))
    }
}
