//! Tags: how a word that names an object is told from one that holds a number.

use core::fmt;

/// How a language tells a *pointer*, which names an object, from an *immediate*, such as a small
/// integer or a float. Values of both kinds have the type [`Ref`](super::Type::Ref).
///
/// A word is a pointer if `word & mask == pattern`. Its address is the word without the bits of the
/// mask and without the spare bits. When the object moves, only the address changes.
///
/// ```
/// use stillpoint_codegen::ir::Tags;
///
/// // Odd words are pointers, and the next two bits say to what.
/// let low = Tags::new(1, 1).with_spare_bits(0b110);
/// assert_eq!((low.address(0x1005), low.address(42)), (Some(0x1000), None));
/// assert_eq!(low.moved(0x1005, 0x2000), 0x2005);
///
/// // Pointers are boxed in the negative quiet NaNs that arithmetic never makes.
/// let boxed = Tags::new(0xfffc << 48, 0xfffc << 48);
/// assert_eq!(boxed.address(1.5f64.to_bits()), None);
/// assert_eq!(boxed.address(boxed.pointer(0x1000)), Some(0x1000));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tags {
    mask: u64,
    pattern: u64,
    /// The mask and the spare bits.
    kept: u64,
}

impl Tags {
    /// No tags: every word is an address.
    pub const NONE: Self = Self::new(0, 0);

    /// The bits that every scheme leaves to the address. Objects are aligned to 8 bytes, and x86-64
    /// has addresses of 47 bits and a sign.
    pub const ADDRESS_BITS: u64 = (1 << 47) - 8;

    /// A word is a pointer if its bits under `mask` are `pattern`.
    pub const fn new(mask: u64, pattern: u64) -> Self {
        Tags { mask, pattern, kept: mask }
    }

    /// The same tags, with `bits` of a pointer left to the language, for example to hold a type.
    #[must_use]
    pub const fn with_spare_bits(self, bits: u64) -> Self {
        Tags { kept: self.mask | bits, ..self }
    }

    /// The bits that tell a pointer.
    pub const fn mask(self) -> u64 {
        self.mask
    }

    /// What those bits are in a pointer.
    pub const fn pattern(self) -> u64 {
        self.pattern
    }

    /// The bits of a pointer that are in neither the mask nor the address.
    pub const fn spare_bits(self) -> u64 {
        self.kept & !self.mask
    }

    /// Whether the pattern is under the mask, and none of [`Self::ADDRESS_BITS`] is taken.
    pub const fn is_valid(self) -> bool {
        self.pattern & !self.mask == 0 && self.kept & Self::ADDRESS_BITS == 0
    }

    /// The address in `word`, unless it is an immediate or the address is null.
    ///
    /// The tag's bits are 0 in the address. So with a tag in the high bits, objects must be in the
    /// lower half of the address space.
    #[inline]
    pub const fn address(self, word: u64) -> Option<u64> {
        let address = word & !self.kept;
        if word & self.mask == self.pattern && address != 0 { Some(address) } else { None }
    }

    /// The pointer to `address` whose spare bits are 0.
    #[inline]
    pub const fn pointer(self, address: u64) -> u64 {
        address | self.pattern
    }

    /// `pointer`, once its object has moved to `address`.
    #[inline]
    pub const fn moved(self, pointer: u64, address: u64) -> u64 {
        pointer & self.kept | address
    }
}

/// As the text form has them.
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tags {:#x} = {:#x}", self.mask, self.pattern)?;
        match self.spare_bits() {
            0 => Ok(()),
            spare => write!(f, " spare {spare:#x}"),
        }
    }
}
