//! Finds the pointers that a copy has moved to another alignment.
//!
//! A word keeps the owner of the pointer that starts in it, but not the byte at which it starts. So
//! when a copy splits a word between two others, only the bits tell which of those gets the pointer:
//!
//! ```text
//! source  |. A A A A A A A|A B B B B B B B|B . . . . . . .|     owners: A, B, none
//! target  |. . . . A A A A|A A A A B B B B|B B B B . . . .|     3 bytes on
//!                          ^ has bytes of both words, and B starts in it
//! ```
//!
//! This only chooses among owners that the program has put there, so a wrong choice is a fault at worst.

/// The bytes of a pointer that are looked at. Those above them may hold a tag.
const ADDRESS_BYTES: usize = 6;

/// A word and as many bytes after it as belong to an address that starts in it.
pub type Window = [u8; 7 + ADDRESS_BYTES];

/// Whether a pointer into the `size` bytes at `address`, or just past them, starts in the word.
#[inline(never)]
pub fn starts_pointer(window: &Window, address: u64, size: u64) -> bool {
    window.windows(ADDRESS_BYTES).any(|bytes| {
        let bits = bytes.iter().rfold(0, |bits: u64, &byte| bits << 8 | u64::from(byte));
        bits.wrapping_sub(address) % (1 << (8 * ADDRESS_BYTES)) <= size
    })
}
