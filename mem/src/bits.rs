//! A dense set of ids.

use core::iter;
use core::marker::PhantomData;

use super::{Id, in_range};

/// One bit for each id below a bound that is fixed when the set is made.
#[derive(Debug)]
pub struct BitSet<'s, K>(&'s mut [u64], PhantomData<K>);

impl<'s, K: Id> BitSet<'s, K> {
    /// A set whose members are the bits that are set in `words`, from the lowest.
    pub fn new(words: &'s mut [u64]) -> Self {
        BitSet(words, PhantomData)
    }

    /// An id past the bound is not in the set.
    #[inline]
    pub fn contains(&self, id: K) -> bool {
        self.0.get(id.index() / 64).is_some_and(|word| word >> (id.index() % 64) & 1 != 0)
    }

    /// Adds `id`, and says whether it was new.
    #[inline]
    pub fn insert(&mut self, id: K) -> bool {
        let new = !self.contains(id);
        *in_range(self.0.get_mut(id.index() / 64)) |= 1 << (id.index() % 64);
        new
    }

    /// Removes `id`, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, id: K) -> bool {
        let present = self.contains(id);
        *in_range(self.0.get_mut(id.index() / 64)) &= !(1 << (id.index() % 64));
        present
    }

    /// Removes every member.
    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    /// The members in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = K> {
        let members = |(i, &word)| ones(word).map(move |bit| K::new(i * 64 + bit));
        self.0.iter().enumerate().flat_map(members)
    }
}

/// The positions of the set bits of a word, lowest first.
///
/// ```
/// assert!(stillpoint_mem::ones(0b1001 | 1 << 63).eq([0, 3, 63]));
/// ```
#[inline]
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> + Clone {
    iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        position
    })
}
