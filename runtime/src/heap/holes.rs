//! The gaps between old objects that can be used again, in lists by size (segregated fit).
//!
//! A hole starts with a gap's header, which has its size, and goes on with the link of its list. A gap
//! of one word has no room for a link, and stays unused until a neighbour dies.

use core::ops::Range;

use super::chunks::{Chunk, Role, SMALL};
use super::object::{Header, WORD, at, prefetch};

/// Each size below this many words has a list to itself. Above, four lists double the size.
const EXACT: usize = 32;
const ROOMY: usize = 512;
/// The last list has all the holes that take any small object.
const LISTS: usize = list_of(SMALL) + 1;

#[inline]
const fn list_of(bytes: usize) -> usize {
    let words = (if bytes < SMALL { bytes } else { SMALL }) / WORD;
    if words < EXACT {
        return words;
    }
    let doublings = (words / EXACT).ilog2() as usize;
    EXACT + 4 * doublings + (words >> doublings) / (EXACT / 4) % 4
}

/// How far the holes have been [sifted](Holes::sift).
#[derive(Default)]
pub(super) struct Sieve {
    /// The lists that have been taken out, from the last one down.
    lists: usize,
    /// What is left of the latest, or 0.
    next: usize,
}

pub(super) struct Holes {
    /// A bit for each list that is not empty. The heads of the others mean nothing.
    listed: u64,
    heads: [usize; LISTS],
    /// The holes in all of them.
    pub count: usize,
    /// How many more this pause may take. Each is likely a cache miss.
    pub allowance: usize,
}

impl Holes {
    pub const EMPTY: Self = Holes { listed: 0, heads: [0; LISTS], count: 0, allowance: 0 };

    /// Forgets all holes. They stay gaps, which the next sweep finds again.
    pub fn clear(&mut self) {
        (self.listed, self.count) = (0, 0);
    }

    /// Makes a gap of the `bytes`, which are not none, and lists it.
    ///
    /// # Safety
    /// They are in a chunk and hold nothing that is live. They stay free until they are taken or the holes are cleared.
    #[inline]
    pub unsafe fn add(&mut self, bytes: Range<usize>) {
        // SAFETY: Free, and a gap has room for its header.
        unsafe { at::<Header>(bytes.start).write(Header::gap(bytes.len())) };
        if bytes.len() >= 2 * WORD {
            let list = list_of(bytes.len());
            let next = if self.listed >> list & 1 != 0 { self.heads[list] } else { 0 };
            // SAFETY: the hole has a second word.
            unsafe { at::<usize>(bytes.start + WORD).write(next) };
            self.heads[list] = bytes.start;
            self.listed |= 1 << list;
            self.count += 1;
        }
    }

    /// Looks at the next hole, and forgets it if it is in a candidate. Tells whether there was one.
    ///
    /// Holes may be taken between two steps. What is left of one goes to the same list or to an earlier
    /// one, so it cannot get past a sieve that starts with the largest.
    pub fn sift(&mut self, sieve: &mut Sieve) -> bool {
        while sieve.next == 0 {
            let Some(list) = (LISTS - 1).checked_sub(sieve.lists) else { return false };
            sieve.lists += 1;
            sieve.next = if self.listed >> list & 1 != 0 { self.heads[list] } else { 0 };
            self.listed &= !(1 << list);
        }
        let start = sieve.next;
        self.count -= 1;
        // SAFETY: `add` wrote both words of the hole, which is still free since it is in no list.
        unsafe {
            sieve.next = *at(start + WORD);
            if Chunk::containing(start).role.get() != Role::Candidate {
                self.add(start..start + at::<Header>(start).read().extent());
            }
        }
        true
    }

    /// Whether there are none to be had in this pause.
    pub fn is_exhausted(&self) -> bool {
        self.listed == 0 || self.allowance == 0
    }

    /// Takes one of the smallest holes that have room for `extent` bytes. Those that keep many objects
    /// together come first.
    #[inline]
    pub fn take(&mut self, extent: usize) -> Option<Range<usize>> {
        if self.is_exhausted() {
            return None;
        }
        // Only the first of these lists can have a hole that is too small.
        let fitting = self.listed & u64::MAX << list_of(extent);
        let roomy = fitting & u64::MAX << list_of(ROOMY);
        stillpoint_mem::ones(if roomy != 0 { roomy } else { fitting }).find_map(|list| {
            let start = self.heads[list];
            // SAFETY: `add` wrote both words.
            let (header, next) = unsafe { (*at::<Header>(start), *at::<usize>(start + WORD)) };
            (extent <= header.extent()).then(|| {
                self.allowance -= 1;
                self.count -= 1;
                prefetch(next);
                self.heads[list] = next;
                self.listed &= !(u64::from(next == 0) << list);
                start..start + header.extent()
            })
        })
    }
}
