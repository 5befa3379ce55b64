//! Values and objects, and the rules for them that all engines keep.
//!
//! `docs/reference/managed-ebpf.md` gives the rules for users. These are their corners:
//!
//! - **Registers.** A function starts with `r0` and `r6` to `r9` zero, and a frame of zeros.
//! - **Owners** travel through the 32-bit forms of `mov`, `add`, `sub`, `and`, `or` and `xor` too.
//!   Of two, the result keeps the one whose range `address..=address + size` is nearer to it by
//!   wrapping signed distance, and on a tie that of `dst`. Engines leave a gap between objects.
//! - **An access** faults with the first that applies: `NullPointer` if the bits plus the offset are
//!   in the null page, `BadPointer` if there is no owner, `OutOfBounds`, `ReadOnly`.
//! - **The word** of a load or store is the one that holds its first byte. Only an aligned 8-byte
//!   store is a whole-word store.
//! - **An atomic** checks for writing, loads, applies the ALU's rule with memory as `dst`, and
//!   stores. It may be unaligned. A `cmpxchg` that fails stores nothing.
//! - **The memory functions** check nothing if the length is 0. Otherwise they check whole ranges
//!   first: a copy its source and then its target, a comparison left and then right. Each word of a
//!   copy's target is stored once, whole or in part, with the owner that one source byte had
//!   before the copy: the first that lands in that word if the target is aligned, else the last.
//!   But if no pointer to that owner then starts in the word, and one does to the owner of another of
//!   those bytes, or to the old owner of a word that is stored in part, the word gets that one.
//!   A cancel may stop one between any two words of its target.
//! - **`gc_calloc`** is `OutOfMemory` if the product overflows, and **`gc_try_calloc`** then gives 0,
//!   as for any lack of room. **`gc_len`** is `NullPointer` in the null page,
//!   and otherwise `BadPointer` unless the owner is an allocation.
//! - **`callx`** calls the owner if that is a function and the bits are its address, or else the
//!   helper whose number the bits are. Failing both it is `NullPointer` or `BadPointer`, by the bits.
//! - **Addresses** are multiples of 8, those of frames of 64 and that of the entry's memory of 4096.
//!   All but the packet's are above 2^40: see [`ADDRESS_SKEW`].
//! - **A context** is a loan, and so is its packet, whose address is [`PACKET_ADDRESS`] so that it fits
//!   in a 32-bit field. A load from a context has the packet as its owner just if its first byte is in a
//!   pointer field. A write is `ReadOnly` unless all its bytes are in writable fields.
//! - **A resized packet** is the same object at the same address, with other bytes and another size.

use core::num::NonZeroU32;
use core::ptr::NonNull;

use super::Trap;

/// The virtual address of every packet. No other object lies from here up to 2^32.
pub const PACKET_ADDRESS: u64 = 0x8000_0000;

/// An engine starts each range of virtual addresses this far above a power of two, of at least 2^40.
/// So no displacement of up to 2^40 takes a pointer into the null page on one engine and not on
/// another, and neither does a larger power of two, or cutting an early address to 16 or 32 bits.
pub const ADDRESS_SKEW: u64 = 0x5a3c_7000;

/// An engine's name for an object, good until the [`Guest`] that gave it is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub NonZeroU32);

/// A value in the host's hands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub bits: u64,
    pub owner: Option<Owner>,
}

impl Value {
    pub const fn number(bits: u64) -> Value {
        Value { bits, owner: None }
    }
}

/// Memory of the host's that a program may use until its entry returns. The promise is made once,
/// here, so that the engines can pass it on without `unsafe`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LentMemory {
    address: usize,
    len: u64,
    is_writable: bool,
    /// Code relies on the size of a map's value, so no helper may end such a loan.
    is_value: bool,
}

impl LentMemory {
    /// # Safety
    /// It is lent in the running call or not at all. Until that returns, the memory stays valid for
    /// reading, and for writing if it is `writable`, and no reference to it is in use while the
    /// program or a guest accesses it.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn new(memory: NonNull<[u8]>, writable: bool) -> Self {
        let (address, len) = (memory.as_ptr().expose_provenance(), memory.len() as u64);
        LentMemory { address, len, is_writable: writable, is_value: false }
    }

    /// The same, as a map's value.
    pub fn into_value(self) -> Self {
        LentMemory { is_value: true, ..self }
    }

    /// What a helper lent, if an engine has a loan with these [parts](Self::parts). It is only good for
    /// finding that loan, and promises nothing.
    pub fn key_of((address, len, is_writable): (usize, u64, bool)) -> LoanKey {
        LoanKey(LentMemory { address, len, is_writable, is_value: false })
    }

    pub fn key(self) -> LoanKey {
        LoanKey(self)
    }

    /// Its exposed address, its length, and whether it is writable.
    #[inline]
    pub fn parts(self) -> (usize, u64, bool) {
        (self.address, self.len, self.is_writable)
    }
}

/// It does not show the address.
impl core::fmt::Debug for LentMemory {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("LentMemory").field("len", &self.len).finish_non_exhaustive()
    }
}

/// What tells two loans of one call apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoanKey(LentMemory);

#[cfg(feature = "linux")]
impl LoanKey {
    /// That of a map's value with the same parts.
    pub fn of_value(self) -> LoanKey {
        LoanKey(self.0.into_value())
    }
}

/// The instance as the host sees it, inside a helper or between calls.
///
/// The caller passes only values that this guest gave it, with any bits. It passes an argument of
/// kind `Parameter::Pointer` only to `remaining`, `bytes` and `bytes_mut`, at or above its own
/// bits; one of kind `In` or `Out` only with its length; and the result of `lend` nowhere.
pub trait Guest {
    /// The bytes from `at` to the end of its owner. It faults as an empty read at `at` would.
    fn remaining(&mut self, at: Value) -> Result<usize, Trap>;
    /// Checks a read of `len` bytes, which is not 0.
    fn bytes(&mut self, at: Value, len: u64) -> Result<&[u8], Trap>;
    /// Checks a write of `len` bytes, which is not 0, and clears the owners of its whole words.
    fn bytes_mut(&mut self, at: Value, len: u64) -> Result<&mut [u8], Trap>;
    /// An 8-byte load.
    fn load(&mut self, at: Value) -> Result<Value, Trap>;
    /// Makes a pause of the collector if so many pointers have been stored that one is due.
    fn keep_up(&mut self) {}
    /// An 8-byte store. It moves no object.
    fn store(&mut self, at: Value, value: Value) -> Result<(), Trap>;
    /// `gc_calloc`. It may collect.
    fn allocate(&mut self, size: u64, count: u64) -> Result<Value, Trap>;
    /// Keeps a value alive until `release`, under a number that the engine picks.
    fn hold(&mut self, value: Value) -> Result<u32, Trap>;
    /// The value held under `handle`, which `hold` gave and `release` has not had.
    fn held(&mut self, handle: u32) -> Result<Value, Trap>;
    fn release(&mut self, handle: u32);
    /// Lends memory until the entry returns. An equal loan in the same call is the same object.
    /// Only a helper lends.
    fn lend(&mut self, memory: LentMemory) -> Result<Value, Trap>;
    /// Ends the loan that `start` is the start of, and gives its exposed address and its length. It is a
    /// `BadPointer` unless a helper made that loan, and it has not ended.
    fn end_loan(&mut self, start: Value) -> Result<(usize, u64), Trap>;
    /// Whether `at` points into a map's value, unless its owner is no loan at all.
    #[cfg(feature = "linux")]
    fn is_map_value(&mut self, at: Value) -> Option<bool>;
    /// Whether this is what the running entry got in `r1`.
    fn is_context(&mut self, value: Value) -> bool;
    /// Gives the packet of the running call other bytes.
    fn move_packet(&mut self, to: LentMemory);
    /// Takes fuel from the running call, which looks at what is left when the helper has returned.
    fn spend(&mut self, fuel: u64);
    /// What the running call has left of its slice of fuel.
    fn fuel(&self) -> i64;
    /// Gives the running call this much fuel, in place of what it had. So a direct helper can have it meanwhile.
    fn exchange_fuel(&mut self, fuel: i64) -> i64;
}
