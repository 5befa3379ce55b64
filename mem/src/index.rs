//! A hash table that chosen keys cannot flood.
//!
//! The hash has no secret, so that a compile is deterministic and needs no source of randomness. An
//! enemy can therefore make every key collide. So probing stops after [`WINDOW`] slots, and a key that
//! finds them all taken goes in a balanced tree. An operation takes constant time on ordinary keys,
//! and logarithmic time on any.

use core::cmp::Ordering;
use core::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::tree::Tree;
use super::{Fallible, Memory, OutOfMemory, Packed, Vec};

/// How many slots may hold a key. Of ordinary keys, at most one in a thousand finds them full.
const WINDOW: usize = 24;
/// Starting with this many slots skips the first few rounds of growth.
const FIRST_SLOTS: usize = 32;
/// Clearing keeps the slots if there are at most this many for each key.
const KEPT_SLOTS: usize = 256;

/// A fast hash, whose collisions anyone can find. A table that uses it must bound its probes.
#[inline]
pub fn hash_of(key: &(impl Hash + ?Sized)) -> u64 {
    FxBuildHasher.hash_one(key)
}

/// Compares the keys at two positions.
pub type Order<'o> = &'o dyn Fn(u32, u32) -> Ordering;

#[derive(Clone, Copy)]
struct HashSlot {
    /// The low half of the key's hash.
    tag: u32,
    position: Packed<u32>,
}

const VACANT: HashSlot = HashSlot { tag: 0, position: Packed::NONE };

/// Positions in something else, found by the key that is there. That key never changes.
///
/// Holding only positions lets every kind of key share the code that inserts and grows.
pub struct HashIndex<'a> {
    /// None, or a power of two. Open addressing, at most three quarters full.
    slots: Vec<'a, HashSlot>,
    /// The tags and positions of the keys whose windows are full.
    overflow: Tree<'a, (u32, u32)>,
    len: usize,
}

impl<'a> HashIndex<'a> {
    /// An empty index, which allocates nothing.
    pub const fn new(memory: Memory<'a>) -> Self {
        HashIndex { slots: Vec::new(memory), overflow: Tree::new(memory), len: 0 }
    }

    /// A copy, in the same memory.
    pub fn try_clone(&self) -> Fallible<Self> {
        let slots = Vec::from_slice(&self.slots, *self.slots.allocator())?;
        Ok(HashIndex { slots, overflow: self.overflow.try_clone()?, len: self.len })
    }

    /// Takes time in proportion to the keys, however many there once were.
    pub fn clear(&mut self) {
        if self.len == 0 {
            return;
        }
        if self.slots.len() > KEPT_SLOTS * self.len {
            self.slots = Vec::new(*self.slots.allocator());
        }
        self.slots.fill(VACANT);
        self.overflow.clear();
        self.len = 0;
    }

    /// The same, and keeps all its memory. It needs the hash of each key, by position.
    pub(super) fn clear_in_place(&mut self, hashes: impl Iterator<Item = u64>) {
        for (position, hash) in (0..).zip(hashes) {
            let is_it = |&at: &usize| self.slots[at].position.get() == Some(position);
            if let Some(at) = window(hash as u32, self.slots.len()).find(is_it) {
                self.slots[at] = VACANT;
            }
        }
        self.overflow.clear();
        self.len = 0;
    }

    /// Makes room for `extra` more keys that collide.
    pub(super) fn reserve_overflow(&mut self, extra: usize) -> Fallible {
        self.overflow.reserve(extra)
    }

    /// The position of the key with this hash. `order` says how it compares with the key at a position.
    #[inline]
    pub fn find(&self, hash: u64, order: impl Fn(u32) -> Ordering) -> Option<u32> {
        let tag = hash as u32;
        for at in window(tag, self.slots.len()) {
            let slot = self.slots.get(at)?;
            let position = slot.position.get()?;
            if slot.tag == tag && order(position).is_eq() {
                return Some(position);
            }
        }
        self.find_in_overflow(tag, &order)
    }

    /// The first position that [`Self::find`] would look at, for a caller that has a quick test of equality.
    #[inline]
    pub fn likeliest(&self, hash: u64) -> Option<u32> {
        self.slots.get(window(hash as u32, self.slots.len()).next()?)?.position.get()
    }

    #[cold]
    fn find_in_overflow(&self, tag: u32, order: &dyn Fn(u32) -> Ordering) -> Option<u32> {
        let found = self.overflow.find(|other| tag.cmp(&other.0).then_with(|| order(other.1)));
        found.map(|(_, position)| position)
    }

    /// Adds a position whose key is not there yet. After a failure the index is as it was.
    #[inline(never)]
    pub fn insert(&mut self, hash: u64, position: u32, order: Order<'_>) -> Fallible {
        self.reserve(1, order)?;
        self.place(hash as u32, position, order)
    }

    /// Makes room for `extra` more ordinary keys. One that collides may still need memory.
    #[inline]
    pub fn reserve(&mut self, extra: usize, order: Order<'_>) -> Fallible {
        if extra <= self.slots.len() / 4 * 3 - self.len { Ok(()) } else { self.grow(extra, order) }
    }

    #[cold]
    fn grow(&mut self, extra: usize, order: Order<'_>) -> Fallible {
        let keys = u32::try_from(extra.saturating_add(self.len)).map_err(|_| OutOfMemory)?;
        let slots = ((keys as usize).div_ceil(3) * 4).next_power_of_two().max(FIRST_SLOTS);
        let memory = *self.slots.allocator();
        let mut larger =
            HashIndex { slots: Vec::filled(slots, VACANT, memory)?, ..Self::new(memory) };
        let in_slots = self.slots.iter().filter_map(|slot| Some((slot.tag, slot.position.get()?)));
        for (tag, position) in in_slots.chain(self.overflow.items()) {
            larger.place(tag, position, order)?;
        }
        *self = larger;
        Ok(())
    }

    #[inline]
    fn place(&mut self, tag: u32, position: u32, order: Order<'_>) -> Fallible {
        match window(tag, self.slots.len()).find(|&at| self.slots[at].position.is_none()) {
            Some(at) => self.slots[at] = HashSlot { tag, position: position.into() },
            None => self.place_in_overflow(tag, position, order)?,
        }
        self.len += 1;
        Ok(())
    }

    #[cold]
    fn place_in_overflow(&mut self, tag: u32, position: u32, order: Order<'_>) -> Fallible {
        let order = |other: (u32, u32)| tag.cmp(&other.0).then_with(|| order(position, other.1));
        self.overflow.insert((tag, position), order)
    }
}

/// The slots that may hold a key with this tag, in the order of quadratic probing.
#[inline]
fn window(tag: u32, slots: usize) -> impl Iterator<Item = usize> {
    (0..WINDOW).map(move |step| (tag as usize + step * (step + 1) / 2) & slots.wrapping_sub(1))
}
