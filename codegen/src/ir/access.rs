//! What a load, a store or an atomic operation says about the memory that it touches.

use super::Type;

/// A part of memory. Accesses of two different classes never overlap, unless one is [`Self::ANY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AliasClass(pub u16);

impl AliasClass {
    /// May overlap everything.
    pub const ANY: Self = Self(0);
    /// The collector's own state, such as a bump pointer. It is all that a poll may change, beyond
    /// updating references, [encoded](super::Strategy::encoded_references) ones too.
    pub const COLLECTOR: Self = Self(1);
    /// The first class that is the front end's to give out.
    pub const FIRST_FREE: Self = Self(2);

    /// Whether accesses of the two classes may touch the same byte.
    pub const fn may_overlap(self, other: Self) -> bool {
        self.0 == other.0 || self.0 == Self::ANY.0 || other.0 == Self::ANY.0
    }
}

/// The width, alias class and promises of a memory access.
///
/// ```
/// use stillpoint_codegen::ir::{Access, AliasClass};
///
/// let field = Access::BITS_16.signed().aligned().in_class(AliasClass(7));
/// assert_eq!((field.size(), field.class()), (2, AliasClass(7)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The logarithm of the size in the low three bits, and the flags above.
    bits: u8,
    // Bytes, so that the access fits beside a node's tag.
    class: [u8; 2],
}

const SIZE: u8 = 7;

macro_rules! flags {
    ($($(#[$doc:meta])* $bit:literal: $set:ident, $get:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub const fn $set(self) -> Self {
            Access { bits: self.bits | 1 << $bit, ..self }
        }

        #[doc = concat!("Whether the access is [`", stringify!($set), "`](Self::", stringify!($set), ").")]
        pub const fn $get(self) -> bool {
            self.bits & 1 << $bit != 0
        }
    )*};
}

impl Access {
    /// One byte.
    pub const BITS_8: Self = Self::log2(0);
    /// Two bytes.
    pub const BITS_16: Self = Self::log2(1);
    /// Four bytes.
    pub const BITS_32: Self = Self::log2(2);
    /// Eight bytes.
    pub const BITS_64: Self = Self::log2(3);

    const fn log2(size: u8) -> Self {
        Access { bits: size, class: AliasClass::ANY.0.to_le_bytes() }
    }

    /// An access to a whole value of `ty`.
    pub const fn of(ty: Type) -> Self {
        Self::log2(ty.size().trailing_zeros() as u8 & SIZE)
    }

    /// An access of 1, 2, 4, 8 or 16 bytes.
    pub const fn sized(bytes: u32) -> Option<Self> {
        match bytes {
            1 | 2 | 4 | 8 | 16 => Some(Self::log2(bytes.trailing_zeros() as u8)),
            _ => None,
        }
    }

    /// The width in bytes. An integer may be loaded from or stored to fewer than its type has.
    pub const fn size(self) -> u32 {
        1 << (self.bits & SIZE)
    }

    /// The same access, confined to `class`.
    #[must_use]
    pub const fn in_class(self, class: AliasClass) -> Self {
        Access { class: class.0.to_le_bytes(), ..self }
    }

    /// The alias class, which is [`AliasClass::ANY`] unless one was given.
    pub const fn class(self) -> AliasClass {
        AliasClass(u16::from_le_bytes(self.class))
    }

    flags! {
        /// A narrow load extends the sign. Otherwise it fills with zeros.
        3: signed, is_signed;
        /// The address is a multiple of the size.
        4: aligned, is_aligned;
        /// The access is never removed, merged, or reordered with another.
        5: volatile, is_volatile;
        /// Once this load has run, it would give the same value until the function returns.
        6: immutable, is_immutable;
        /// The load may run as soon as its address is known, before any test that guards it.
        7: speculatable, is_speculatable;
    }

    /// The same access, no longer speculatable.
    pub(crate) const fn pinned(self) -> Self {
        Access { bits: self.bits & !Self::log2(0).speculatable().bits, ..self }
    }

    /// The same access, no longer immutable.
    pub(crate) const fn mutable(self) -> Self {
        Access { bits: self.bits & !Self::log2(0).immutable().bits, ..self }
    }

    /// The same promises for another width, without sign or alignment.
    pub(crate) const fn resized(self, bytes: u32) -> Self {
        let kept = self.bits & !(SIZE | Self::log2(0).signed().aligned().bits);
        Access { bits: kept | bytes.trailing_zeros() as u8, ..self }
    }
}
