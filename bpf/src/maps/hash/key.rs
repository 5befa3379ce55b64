//! A key with its hash, as a string of words.

use siphasher::sip::SipHasher13;

/// Keys of up to this many bytes have a cheap hash. They are so few that whoever knows the secret
/// can try them all, and a strong hash would not make collisions harder to find.
const SHORT: usize = 4;

#[derive(Clone, Copy)]
pub struct Key<'k> {
    pub bytes: &'k [u8],
    pub hash: u64,
}

/// The finaliser of SplitMix64, in which each bit of the input affects all of the output.
#[inline(always)]
fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

impl<'k> Key<'k> {
    #[inline(always)]
    pub fn new(bytes: &'k [u8], secret: u64) -> Self {
        let hash = match bytes.len() {
            ..=SHORT => mix(Key { bytes, hash: 0 }.word(0) ^ secret),
            _ => SipHasher13::new_with_keys(secret, !secret).hash(bytes),
        };
        Key { bytes, hash }
    }

    /// How many words its bytes take.
    #[inline(always)]
    pub fn words(self) -> usize {
        self.bytes.len().div_ceil(8)
    }

    /// A word of its bytes, which are followed by zeros.
    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        let mut rest = self.bytes.get(index.saturating_mul(8)..).unwrap_or_default();
        if let Some(&whole) = rest.first_chunk() {
            return u64::from_le_bytes(whole);
        }
        let (mut word, mut shift) = (0, 0);
        if let Some((&half, after)) = rest.split_first_chunk() {
            (word, shift, rest) = (u32::from_le_bytes(half).into(), 32, after);
        }
        rest.iter().rev().fold(0, |last, &byte| last << 8 | u64::from(byte)) << shift | word
    }

    /// Its *digits* are the bits of its hash and then those of its words, each from the top.
    #[inline(always)]
    pub fn digit(self, position: u64) -> bool {
        let index = (position / 64) as usize;
        let word = index.checked_sub(1).map_or(self.hash, |index| self.word(index));
        word << (position % 64) >> 63 != 0
    }
}
