//! A heap for tests, whose collector moves every object and poisons where it was.
//!
//! ```text
//! serial number | references << 32, words | references ... | words ...
//!                                         ^ a reference points here
//! ```
//!
//! Each collection is Cheney's, into the memory right after the objects, so an address is not used
//! again until the whole ring has been.

use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

const RING_WORDS: usize = 1 << 22;
pub(super) const HEADER: u64 = 16;
/// No access through this succeeds, at any offset.
const POISON: u64 = 0xdead_dead_dead_dead;
const FORWARDED: u64 = u64::MAX;
/// Marks what [`Objects::identify`] makes of a reference.
const IDENTITY: u64 = 0x0b1e << 48;

thread_local! {
    /// Fresh pages would cost more than most runs.
    static SPARE_RING: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// What a run is observed through, on any heap.
pub(super) trait Objects {
    /// The object that `address` is in, if any.
    fn object_around(&mut self, address: u64) -> Option<u64>;

    /// The serial number of such an object, its references and its other words.
    fn contents(&self, object: u64) -> (u64, &[u64], &[u64]);

    /// A value that stays the same when objects move, and between engines.
    fn identify(&mut self, value: u64) -> u64 {
        let object = self.object_around(value);
        object.map_or(value, |object| IDENTITY | self.contents(object).0 << 24 | (value - object))
    }

    /// A hash of all that the `pending` values reach.
    fn digest(&mut self, mut pending: Vec<u64>) -> u64 {
        let (mut hasher, mut seen) = (DefaultHasher::new(), HashSet::new());
        while let Some(value) = pending.pop() {
            self.identify(value).hash(&mut hasher);
            if self.object_around(value) == Some(value) && seen.insert(value) {
                let (_, references, words) = self.contents(value);
                words.hash(&mut hasher);
                pending.extend_from_slice(references);
            }
        }
        hasher.finish()
    }
}

#[repr(C)]
pub(super) struct Heap {
    /// Programs may allocate by themselves, through these two. There is always room.
    pub bump: u64,
    pub serial: u64,
    ring: Vec<u64>,
    base: u64,
    /// The objects up to `parsed`, ascending.
    objects: Vec<u64>,
    start: u64,
    parsed: u64,
}

impl Drop for Heap {
    fn drop(&mut self) {
        SPARE_RING.set(std::mem::take(&mut self.ring));
    }
}

impl Objects for Heap {
    /// Each object counts as reaching to the next one's first field.
    fn object_around(&mut self, address: u64) -> Option<u64> {
        while self.parsed < self.bump {
            self.objects.push(self.parsed + HEADER);
            self.parsed = self.extent(self.parsed + HEADER).1;
        }
        let before = self.objects.partition_point(|&object| object <= address).checked_sub(1)?;
        (address <= self.bump).then(|| self.objects[before])
    }

    fn contents(&self, object: u64) -> (u64, &[u64], &[u64]) {
        let (references, end) = self.extent(object);
        let [first, middle, end] = [object, references.end, end].map(|it| self.index(it));
        (self.word(object - HEADER), &self.ring[first..middle], &self.ring[middle..end])
    }
}

impl Heap {
    /// An empty heap that leaves out the first `skip` words, so that its addresses differ.
    pub fn new(skip: u64) -> Self {
        let mut ring = SPARE_RING.take();
        if ring.is_empty() {
            ring = vec![0; RING_WORDS];
        }
        let base = ring.as_mut_ptr().expose_provenance() as u64;
        let start = base + 8 * skip;
        Heap { bump: start, serial: 0, ring, base, objects: Vec::new(), start, parsed: start }
    }

    fn index(&self, address: u64) -> usize {
        (address - self.base) as usize / 8
    }

    fn word(&self, address: u64) -> u64 {
        self.ring[self.index(address)]
    }

    fn set(&mut self, address: u64, word: u64) {
        let index = self.index(address);
        self.ring[index] = word;
    }

    /// Where the references of `object` are, and where it ends.
    fn extent(&self, object: u64) -> (Range<u64>, u64) {
        let shape = self.word(object - 8);
        let references = object..object + 8 * (shape >> 32);
        (references.clone(), references.end + 8 * u64::from(shape as u32))
    }

    fn room(&self) -> u64 {
        self.base + 8 * RING_WORDS as u64 - self.bump
    }

    pub fn allocate(&mut self, references: u64, words: u64) -> Option<u64> {
        let size = references.checked_add(words)?.checked_mul(8)?.checked_add(HEADER)?;
        // The objects take at most a quarter of the ring, so a collection always finds room.
        if size.saturating_add(self.bump - self.start) > 2 * RING_WORDS as u64 || size > self.room()
        {
            return None;
        }
        let (first, object) = (self.index(self.bump), self.bump + HEADER);
        self.ring[first..first + size as usize / 8].fill(0);
        self.serial += 1;
        self.set(object - HEADER, self.serial);
        self.set(object - 8, references << 32 | words);
        self.bump += size;
        Some(object)
    }

    /// The words around an access by the interpreter. It may touch a header, one kind of field of one
    /// object, or the room for the next object.
    pub fn grant(
        &mut self,
        address: u64,
        size: u64,
        as_reference: bool,
    ) -> Option<(&mut [u64], u64)> {
        let end = address.checked_add(size)?;
        let is_allowed = if (self.bump..self.bump + self.room()).contains(&address) {
            end <= self.bump + self.room().min(4096)
        } else if self.object_around(address.wrapping_add(HEADER))
            == Some(address.wrapping_add(HEADER))
        {
            !as_reference && size <= 8
        } else {
            let object = self.object_around(address)?;
            let (references, object_end) = self.extent(object);
            if as_reference {
                end <= references.end
            } else {
                address >= references.end && end <= object_end
            }
        };
        is_allowed.then_some((&mut self.ring, address.wrapping_sub(self.base)))
    }

    /// Moves all that `roots` visits, and all that those reach. A root outside the ring must be
    /// `is_fixed`. Gives the first reference that is no object's.
    pub fn collect(
        &mut self,
        is_fixed: &dyn Fn(u64) -> bool,
        roots: impl FnOnce(&mut dyn FnMut(&mut u64)),
    ) -> Result<(), u64> {
        self.object_around(0);
        let old = self.start..self.bump;
        self.start = if self.room() < 4 * RING_WORDS as u64 { self.base } else { self.bump };
        if self.start == self.base && old.start < self.base + 2 * RING_WORDS as u64 {
            self.start = self.bump;
        }
        self.bump = self.start;
        let mut verdict = Ok(());
        let mut update = |heap: &mut Heap, root: &mut u64| match heap.evacuate(*root) {
            Some(moved) => *root = moved,
            None if is_fixed(*root) => {}
            None => verdict = verdict.and(Err(*root)),
        };
        roots(&mut |root| update(self, root));
        let mut scanned = self.start;
        while scanned < self.bump {
            let (references, end) = self.extent(scanned + HEADER);
            for field in references.step_by(8) {
                let mut value = self.word(field);
                update(self, &mut value);
                self.set(field, value);
            }
            scanned = end;
        }
        let old = self.index(old.start)..self.index(old.end);
        self.ring[old].fill(POISON);
        self.objects.clear();
        self.parsed = self.start;
        verdict
    }

    fn evacuate(&mut self, object: u64) -> Option<u64> {
        self.objects.binary_search(&object).ok()?;
        if self.word(object - 8) != FORWARDED {
            let (from, to) = (self.index(object - HEADER), self.index(self.bump));
            let end = self.index(self.extent(object).1);
            self.ring.copy_within(from..end, to);
            self.set(object - HEADER, self.bump + HEADER);
            self.set(object - 8, FORWARDED);
            self.bump += 8 * (end - from) as u64;
        }
        Some(self.word(object - HEADER))
    }
}
