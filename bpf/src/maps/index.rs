//! Finds the entries of a hash table by their keys, which an enemy may have chosen.
//!
//! The low bits of a key's hash pick a bucket, and each bucket is a digital search tree: at depth
//! `d` a search goes left or right by digit `d` of the key. Its digits are the bits of its hash from
//! the top, and after those the bits of the key itself.
//!
//! ```text
//! bucket 5:       1011..          keys that share a bucket still differ in these bits, so
//!               0/      \1        `n` of them make a tree about log2(n) deep
//!           0110..      1100..
//!                      0/
//!                  1001..
//! ```
//!
//! The hash is SipHash-1-3. Whoever knows its secret needs about `2^d` tries to find a key that
//! lands at depth `d`, so an operation costs at most the logarithm of the enemy's own work. No tree
//! is ever balanced and the buckets never grow, so no operation pays for the ones before it.

use siphasher::sip::SipHasher13;
use stillpoint_mem::{Fallible, Packed};

use super::entries::{Entries, EntryId};
use super::{Quota, QuotaVec};

/// A larger table has deeper trees instead, and so takes memory only as it fills.
const MAX_BUCKETS: u32 = 1 << 20;

/// Where a tree holds an entry, or would.
#[derive(Clone, Copy)]
pub enum TreeLink {
    Bucket(usize),
    Child(EntryId, bool),
}

pub struct Index<'a> {
    buckets: QuotaVec<'a, Packed<EntryId>>,
    secret: u64,
}

fn buckets_for(max_entries: u32) -> usize {
    max_entries.min(MAX_BUCKETS).next_power_of_two() as usize
}

/// Two keys that agree in all their digits are equal, so no search asks for one more.
#[inline]
fn digit(hash: u64, key: &[u8], depth: usize) -> bool {
    match depth.checked_sub(64) {
        None => hash << depth >> 63 != 0,
        Some(bit) => key[bit / 8] >> (bit % 8) & 1 != 0,
    }
}

impl<'a> Index<'a> {
    /// What [`new`](Self::new) takes.
    pub fn bytes(max_entries: u32) -> usize {
        buckets_for(max_entries) * size_of::<Packed<EntryId>>()
    }

    pub fn new(max_entries: u32, secret: u64, quota: &Quota<'a>) -> Fallible<Self> {
        let buckets = QuotaVec::filled(buckets_for(max_entries), Packed::NONE, quota.clone())?;
        Ok(Index { buckets, secret })
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.secret, !self.secret).hash(key)
    }

    fn set(&mut self, entries: &mut Entries, link: TreeLink, entry: Packed<EntryId>) {
        match link {
            TreeLink::Bucket(bucket) => self.buckets[bucket] = entry,
            TreeLink::Child(parent, side) => {
                entries.node_mut(parent).children[side as usize] = entry
            }
        }
    }

    /// The entry of `key`, if it has one, and the link that holds that or is free for it.
    #[inline]
    pub fn search(&self, entries: &Entries, hash: u64, key: &[u8]) -> (Option<EntryId>, TreeLink) {
        let bucket = hash as usize & (self.buckets.len() - 1);
        let (mut next, mut link, mut depth) = (self.buckets[bucket], TreeLink::Bucket(bucket), 0);
        while let Some(entry) = next.get() {
            let node = entries.node(entry);
            if node.hash == hash && entries.key(entry) == key {
                break;
            }
            let side = digit(hash, key, depth);
            (next, link, depth) =
                (node.children[side as usize], TreeLink::Child(entry, side), depth + 1);
        }
        (next.get(), link)
    }

    fn search_for(&self, entries: &Entries, entry: EntryId) -> (Option<EntryId>, TreeLink) {
        self.search(entries, entries.node(entry).hash, entries.key(entry))
    }

    /// Puts `entry` in, and gives the entry of the same key whose place it took.
    pub fn insert(&mut self, entries: &mut Entries, entry: EntryId) -> Option<EntryId> {
        let (old, link) = self.search_for(entries, entry);
        let children = old.map_or([Packed::NONE; 2], |old| entries.node(old).children);
        entries.node_mut(entry).children = children;
        self.set(entries, link, entry.into());
        old
    }

    /// Takes `entry` out. Any leaf below it has the digits that lead there, and takes its place.
    pub fn remove(&mut self, entries: &mut Entries, entry: EntryId) {
        let (_, link) = self.search_for(entries, entry);
        let (mut leaf, mut leaf_link) = (entry, link);
        loop {
            let [left, right] = entries.node(leaf).children.map(Packed::get);
            let Some(child) = left.or(right) else { break };
            (leaf, leaf_link) = (child, TreeLink::Child(leaf, left.is_none()));
        }
        self.set(entries, leaf_link, Packed::NONE);
        if leaf != entry {
            entries.node_mut(leaf).children = entries.node(entry).children;
            self.set(entries, link, leaf.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::vec::Vec;

    use stillpoint_alloc::{Budget, System};
    use stillpoint_mem::Memory;

    use super::super::update::Update;
    use super::*;
    use crate::model::{Limits, MapDefinition, MapType};

    const ENTRIES: u32 = 512;

    fn empty() -> (Index<'static>, Entries<'static>) {
        let memory = Memory::new(&System);
        let quota = Quota::new(Budget::unlimited(memory), memory).unwrap();
        let entries = Entries::new(&MapDefinition::new(MapType::HASH, 4, 1, ENTRIES), 1, &quota);
        (Index::new(ENTRIES, Limits::new().secret, &quota).unwrap(), entries)
    }

    fn new_entry(entries: &mut Entries, hash: u64, key: &[u8]) -> EntryId {
        let entry = entries.add().unwrap();
        entries.initialise(entry, (hash, key), &Update::by_host(&[0]));
        entry
    }

    /// The most entries that a search looks at.
    fn height(index: &Index, entries: &Entries) -> usize {
        let roots: Vec<_> = index.buckets.iter().filter_map(|root| root.get()).collect();
        let levels = std::iter::successors(Some(roots), |level| {
            let children = level.iter().flat_map(|&entry| entries.node(entry).children);
            Some(children.filter_map(Packed::get).collect())
        });
        levels.take_while(|level| !level.is_empty()).count()
    }

    #[test]
    fn keys_chosen_to_collide_under_the_default_secret_cost_a_logarithm() {
        let (mut index, mut entries) = empty();
        let keys = (0u32..).map(u32::to_le_bytes).map(|key| (index.hash(&key), key));
        let colliding = keys.filter(|(hash, _)| hash % u64::from(ENTRIES) == 0);
        for (hash, key) in colliding.take(ENTRIES as usize).collect::<Vec<_>>() {
            let entry = new_entry(&mut entries, hash, &key);
            index.insert(&mut entries, entry);
        }
        assert_eq!(index.buckets.iter().filter(|root| root.get().is_some()).count(), 1);
        assert!(height(&index, &entries) <= 2 * ENTRIES.ilog2() as usize);
    }

    #[test]
    fn even_equal_hashes_are_told_apart_at_a_bounded_depth() {
        let ((mut index, mut entries), mut model) = (empty(), BTreeMap::new());
        for step in 0..5000u32 {
            let number = step.wrapping_mul(step).wrapping_mul(0x9e37_79b9) >> 24;
            let (hash, key) = (u64::from(number % 3) << 62, number.to_le_bytes());
            let found = index.search(&entries, hash, &key).0;
            assert_eq!(found, model.get(&key).copied());
            if let Some(entry) = found.filter(|_| step % 3 == 0) {
                index.remove(&mut entries, entry);
                model.remove(&key);
            } else {
                let entry = new_entry(&mut entries, hash, &key);
                assert_eq!(index.insert(&mut entries, entry), model.insert(key, entry));
            }
        }
        assert!((65..=64 + 8 + 1).contains(&height(&index, &entries)));
    }
}
