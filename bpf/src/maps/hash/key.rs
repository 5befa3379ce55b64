//! A key as a string of words, with its two hashes.
//!
//! A hash that withstands chosen keys takes some hundreds of instructions, and one that merely spreads ordinary keys
//! takes twenty. So a key has both:
//!
//! - The *quick* hash picks the bucket, and gives the first [`QUICK_DIGITS`] digits for the search in it. It is
//!   keyed, but nothing relies on that: whoever knows the secret can give any number of keys the same one.
//! - The *strong* hash, SipHash-1-3, gives the next digits. It is computed only when a search gets that far, which
//!   takes two keys of one bucket that agree on all their quick digits. By chance that befalls one key in 256 of a
//!   full table.
//!
//! So all that an attacker gains from the quick hash is that many levels of a tree, and the time of a strong hash.
//! Each level below those takes twice the attacker's work.

use core::cell::Cell;
use core::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::maps::word::Word;

pub const QUICK_DIGITS: u64 = 8;

/// What a table's hashes are keyed with.
pub struct Secret {
    pub(super) quick: [u64; 2],
    strong: u64,
    /// Lets a test have strong hashes that are equal.
    #[cfg(test)]
    pub strong_mask: u64,
}

/// The two halves of a product, in one word. Nearly every bit of it depends on every bit of both factors.
#[inline(always)]
fn folded_product(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

impl Secret {
    pub fn new(strong: u64) -> Self {
        let secret = Secret {
            quick: [0; 2],
            strong,
            #[cfg(test)]
            strong_mask: u64::MAX,
        };
        // Timing may give these away, so they must tell nothing of the other.
        Secret { quick: [0, 1].map(|index| secret.strong_hash(1, &|_| index)), ..secret }
    }

    #[inline(always)]
    fn quick_hash(&self, words: KeyWords) -> u64 {
        /// 2^64 divided by the golden ratio. The last product makes up for a secret that is a poor factor.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        let ([mut state, mask], (pairs, odd)) = (self.quick, words.others.as_chunks());
        for &[first, second] in pairs {
            state = folded_product(
                u64::from_le_bytes(first) ^ mask,
                u64::from_le_bytes(second) ^ state,
            );
        }
        state = match *odd {
            [first] => folded_product(u64::from_le_bytes(first) ^ mask, words.last ^ state),
            _ => folded_product(words.last ^ mask, state),
        };
        folded_product(state, SPREAD)
    }

    #[cold]
    #[inline(never)]
    fn strong_hash(&self, words: usize, word: &dyn Fn(usize) -> u64) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self.strong, !self.strong);
        (0..words).for_each(|index| hasher.write_u64(word(index)));
        let hash = hasher.finish();
        #[cfg(test)]
        let hash = hash & self.strong_mask;
        hash
    }
}

/// The words of a key, of which there is at least one. Where their number is a constant, it unrolls all the loops of
/// a lookup.
#[derive(Clone, Copy)]
pub struct KeyWords<'k> {
    others: &'k [[u8; 8]],
    /// It is filled up with zeros.
    last: u64,
}

impl<'k> KeyWords<'k> {
    #[inline(always)]
    pub fn of(bytes: &'k [u8]) -> Self {
        Self::of_len(bytes, bytes.len().div_ceil(8))
    }

    /// For a caller that knows how many there are.
    #[inline(always)]
    pub fn of_len(bytes: &'k [u8], len: usize) -> Self {
        debug_assert_eq!(bytes.len().div_ceil(8), len);
        let half =
            |at: usize| u64::from(u32::from_le_bytes(*bytes[at..].first_chunk().expect("it fits")));
        let last = match bytes.len() {
            size @ 8.. => {
                let end = *bytes[size - 8..].first_chunk().expect("it fits");
                u64::from_le_bytes(end) >> (8 * (8 * len - size))
            }
            size @ 4.. => half(0) | half(size - 4) << (8 * (size - 4)),
            _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        KeyWords { others: &bytes.as_chunks().0[..len - 1], last }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.others.len() + 1
    }

    /// One of the words. The last stands for any after it.
    #[inline(always)]
    pub fn get(self, index: usize) -> u64 {
        self.others.get(index).map_or(self.last, |&word| u64::from_le_bytes(word))
    }

    /// Whether `words` start with these.
    #[inline(always)]
    pub fn are_in(self, words: &[Word]) -> bool {
        let Some((others, [last, ..])) = words.split_at_checked(self.others.len()) else {
            return false;
        };
        others.iter().zip(self.others).all(|(word, &own)| word.load() == u64::from_le_bytes(own))
            && last.load() == self.last
    }
}

pub struct Key<'k> {
    pub words: KeyWords<'k>,
    pub quick: u64,
    strong: Cell<Option<u64>>,
    secret: &'k Secret,
}

impl<'k> Key<'k> {
    #[inline(always)]
    pub fn new(words: KeyWords<'k>, secret: &'k Secret) -> Self {
        let quick = secret.quick_hash(words);
        Key { words, quick, strong: Cell::new(None), secret }
    }

    fn strong(&self) -> u64 {
        let compute = || self.secret.strong_hash(self.words.len(), &|index| self.words.get(index));
        let hash = self.strong.get().unwrap_or_else(compute);
        self.strong.set(Some(hash));
        hash
    }

    /// Its *digits* are the top bits of its quick hash, the other bits of its strong one, and then the bits of its
    /// words, each from the top.
    #[inline(always)]
    pub fn digit(&self, position: u64) -> bool {
        let word = match position {
            ..QUICK_DIGITS => self.quick,
            QUICK_DIGITS..64 => self.strong(),
            _ => self.words.get((position / 64 - 1) as usize),
        };
        word << (position % 64) >> 63 != 0
    }

    /// The position of the first digit in which it differs from a key that has this `quick` hash and each `word`.
    pub fn first_difference(&self, quick: u64, word: &dyn Fn(usize) -> u64) -> Option<u64> {
        let mut hashes = self.quick ^ quick;
        if u64::from(hashes.leading_zeros()) >= QUICK_DIGITS {
            let strong = self.strong() ^ self.secret.strong_hash(self.words.len(), word);
            hashes = strong & u64::MAX >> QUICK_DIGITS;
        }
        let words = (0..self.words.len()).map(|index| self.words.get(index) ^ word(index));
        let (index, bits) = (0..).zip([hashes].into_iter().chain(words)).find(|it| it.1 != 0)?;
        Some(64 * index + u64::from(bits.leading_zeros()))
    }
}
