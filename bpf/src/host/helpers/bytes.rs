//! The program's bytes, as a direct helper gets them.
//!
//! Two arguments may overlap, and another CPU may be writing a map's value, so they cannot be slices.
//! The `unsafe` here relies on one invariant. **Bytes:** they can be read while they are borrowed, and
//! those of a [`BytesMut`] written too, and no reference to them is in use meanwhile.

#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use crate::maps::copy;
use crate::model::{FaultKind, Length, Trap};
use crate::run::bounds;

pub(super) mod sealed {
    /// Says how many bytes an argument has.
    pub trait Extent {
        const LENGTH: super::Length;
    }
}

/// As many bytes as the helper's next argument says.
#[derive(Debug)]
pub struct Counted;
/// Exactly `N` bytes.
#[derive(Debug)]
pub struct Fixed<const N: usize>;
/// A key of the map that is an earlier argument.
#[derive(Debug)]
pub struct MapKey;
/// A value of that map.
#[derive(Debug)]
pub struct MapValue;

impl sealed::Extent for Counted {
    const LENGTH: Length = Length::InNext;
}

impl<const N: usize> sealed::Extent for Fixed<N> {
    const LENGTH: Length = Length::Fixed({
        assert!(N <= u32::MAX as usize);
        N as u32
    });
}

impl sealed::Extent for MapKey {
    const LENGTH: Length = Length::Key;
}

impl sealed::Extent for MapValue {
    const LENGTH: Length = Length::Value;
}

/// Bytes that a [direct helper](crate::Helpers::add_direct) may read. `L` says how many there are:
/// [`Counted`], [`Fixed`], [`MapKey`] or [`MapValue`].
pub struct Bytes<'c, L = Counted>(NonNull<[u8]>, PhantomData<(&'c [u8], L)>);

/// The same to read and write. Pointers that lay wholly in them have become numbers.
pub struct BytesMut<'c, L = Counted>(Bytes<'c, L>);

impl<L> Clone for Bytes<'_, L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for Bytes<'_, L> {}

impl<'c> From<&'c [u8]> for Bytes<'c> {
    fn from(bytes: &'c [u8]) -> Self {
        Bytes(bytes.into(), PhantomData)
    }
}

impl<'c, L> Bytes<'c, L> {
    /// # Safety
    /// They can be read for as long as `'c`.
    pub(super) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Bytes(bytes, PhantomData)
    }

    /// Where they are, until the helper returns.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        self.0
    }

    /// How many there are.
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The `len` of them from `offset` on, or else the fault `out of bounds`.
    #[inline]
    pub fn part(self, offset: u64, len: u64) -> Result<Bytes<'c>, Trap> {
        let (offset, len) =
            bounds::inside(offset, len, self.len() as u64).ok_or(FaultKind::OutOfBounds)?;
        // SAFETY: Bytes, of which these are some.
        Ok(unsafe { Bytes::new(NonNull::slice_from_raw_parts(self.0.cast().add(offset), len)) })
    }

    /// Copies as many as fit, and says how many that was.
    #[inline]
    pub fn copy_to(self, to: &mut [u8]) -> usize {
        let len = self.len().min(to.len());
        // SAFETY: Bytes.
        unsafe { copy(self.0.as_ptr().cast(), to.as_mut_ptr(), len) };
        len
    }

    /// Each in turn.
    pub fn iter(self) -> impl ExactSizeIterator<Item = u8> + use<'c, L> {
        (0..self.len()).map(move |at| {
            let mut byte = 0;
            // SAFETY: Bytes.
            unsafe { copy(self.0.as_ptr().cast::<u8>().add(at), &mut byte, 1) };
            byte
        })
    }
}

impl<const N: usize> Bytes<'_, Fixed<N>> {
    /// A copy of them.
    pub fn to_array(self) -> [u8; N] {
        let mut array = [0; N];
        self.copy_to(&mut array);
        array
    }
}

impl<'c, L> BytesMut<'c, L> {
    /// # Safety
    /// They can be read and written for as long as `'c`.
    pub(super) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        BytesMut(Bytes(bytes, PhantomData))
    }

    /// The same bytes, to read.
    pub fn as_bytes(&self) -> Bytes<'c, L> {
        self.0
    }

    /// The `len` of them from `offset` on, or else the fault `out of bounds`.
    #[inline]
    pub fn part(&self, offset: u64, len: u64) -> Result<BytesMut<'c>, Trap> {
        self.0.part(offset, len).map(BytesMut)
    }

    /// Overwrites them from the start with as many of `from` as fit, and says how many that was.
    #[inline]
    pub fn write(&self, from: &[u8]) -> usize {
        self.copy_from(Bytes::from(from))
    }

    /// The same for the program's bytes, which may overlap these.
    #[inline]
    pub fn copy_from<M>(&self, from: Bytes<'_, M>) -> usize {
        let len = self.0.len().min(from.len());
        let [from, to] = [from.0, self.0.0].map(|it| it.as_ptr().cast::<u8>());
        // SAFETY: Bytes, on both sides. Each order reads a byte before it is overwritten.
        unsafe {
            match to.addr().wrapping_sub(from.addr()) < len {
                true => copy_backwards(from, to, len),
                false => copy(from, to, len),
            }
        }
        len
    }

    /// Copies the bytes `from` to the offset `to`, or else gives the fault `out of bounds`.
    pub fn copy_within(&self, from: Range<usize>, to: usize) -> Result<(), Trap> {
        let len = from.len() as u64;
        self.part(to as u64, len)?.copy_from(self.0.part(from.start as u64, len)?);
        Ok(())
    }

    /// Sets them all to `byte`.
    pub fn fill(&self, byte: u8) {
        let (pattern, start) = ([byte; 64], self.0.0.as_ptr().cast::<u8>());
        for at in (0..self.0.len()).step_by(pattern.len()) {
            // SAFETY: Bytes.
            unsafe {
                copy(
                    pattern.as_ptr().cast_mut(),
                    start.add(at),
                    pattern.len().min(self.0.len() - at),
                )
            };
        }
    }
}

/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
#[inline(never)]
unsafe fn copy_backwards(from: *mut u8, to: *mut u8, mut len: usize) {
    let mut piece = [0; 64];
    while len != 0 {
        let size = len.min(piece.len());
        len -= size;
        // SAFETY: both are in the caller's ranges.
        unsafe {
            copy(from.add(len), piece.as_mut_ptr(), size);
            copy(piece.as_mut_ptr(), to.add(len), size);
        }
    }
}

impl<L> fmt::Debug for Bytes<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<L> fmt::Debug for BytesMut<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
