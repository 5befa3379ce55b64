//! What both tables are made of: a header, LEB128 numbers, and columns of packed integers.

use core::ops::Range;

use stillpoint_mem::{Fallible, Memory, Vec};

use super::TableError;

/// The widest integer that one unaligned 8-byte load always holds.
const MAX_WIDTH: u8 = 56;

/// A position in a table. Every read gives `None` past the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Unpacker<'t>(pub &'t [u8]);

impl<'t> Unpacker<'t> {
    /// The position after a header with this `magic`, and its version, which is from 1 to `newest`.
    pub fn after_header(
        bytes: &'t [u8],
        magic: &[u8; 4],
        newest: u8,
    ) -> Result<(Self, u8), TableError> {
        let mut cursor = Unpacker(bytes.strip_prefix(magic).ok_or(TableError::Magic)?);
        let version = cursor.byte().ok_or(TableError::Length)?;
        (1..=newest)
            .contains(&version)
            .then_some((cursor, version))
            .ok_or(TableError::Version(version))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        let mut shift = 0;
        loop {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.unsigned()?.try_into().ok()
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.signed()?.try_into().ok()
    }

    /// Bytes that follow their length.
    pub fn section(&mut self) -> Option<Unpacker<'t>> {
        let len = self.u32()? as usize;
        self.0.split_off(..len).map(Unpacker)
    }

    pub fn column(&mut self) -> Option<Column<'t>> {
        let len = self.u32()?;
        let width = self.byte().filter(|width| (1..=MAX_WIDTH).contains(width))?;
        let bytes = self.0;
        let size = (u64::from(len) * u64::from(width)).div_ceil(8);
        self.0.split_off(..usize::try_from(size).ok()?)?;
        Some(Column { bytes, len, width })
    }

    /// The records up to the end, or up to the first that `read` rejects.
    pub fn records<T>(
        mut self,
        read: fn(&mut Self) -> Option<T>,
    ) -> impl Iterator<Item = T> + Clone + use<'t, T> {
        core::iter::from_fn(move || read(&mut self))
    }

    /// Whether `read` accepts every record up to the end.
    pub fn holds_only<T>(mut self, read: fn(&mut Self) -> Option<T>) -> bool {
        core::iter::from_fn(|| (!self.is_empty()).then(|| read(&mut self))).all(|it| it.is_some())
    }
}

/// Integers of one width, packed from the low bit up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Column<'t> {
    /// The column and all that follows it, so that most reads are one load.
    bytes: &'t [u8],
    len: u32,
    width: u8,
}

impl Column<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// The integer in `row`. Past the last row it is arbitrary.
    #[inline]
    pub fn get(&self, row: usize) -> u64 {
        let bit = row.wrapping_mul(self.width.into());
        let rest = self.bytes.get(bit / 8..).unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => short_word(rest),
        };
        word >> (bit % 8) & ((1 << self.width) - 1)
    }

    /// The first of `rows` that holds more than `value`, in an ascending column.
    #[inline]
    pub fn first_above(&self, value: u64, rows: Range<usize>) -> usize {
        let Range { start: mut low, end: mut high } = rows;
        while low < high {
            let middle = low + (high - low) / 2;
            if self.get(middle) <= value { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The last row that holds at most `value`, in an ascending column.
    pub fn last_up_to(&self, value: u64) -> Option<usize> {
        self.first_above(value, 0..self.len()).checked_sub(1)
    }

    pub fn ascends_strictly(&self) -> bool {
        (1..self.len()).all(|row| self.get(row - 1) < self.get(row))
    }

    pub fn is_below(&self, bound: u64) -> bool {
        (0..self.len()).all(|row| self.get(row) < bound)
    }
}

#[cold]
fn short_word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Bytes being written, in the forms that an [`Unpacker`] reads.
#[derive(Debug)]
pub(super) struct Packer<'a>(pub Vec<'a, u8>);

impl<'a> Packer<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Packer(Vec::new(memory))
    }

    pub fn with_header(magic: &[u8; 4], version: u8, memory: Memory<'a>) -> Fallible<Self> {
        let mut packer = Packer(Vec::from_slice(magic, memory)?);
        packer.0.push(version)?;
        Ok(packer)
    }

    pub fn unsigned(&mut self, mut value: u64) -> Fallible {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80)?;
            value >>= 7;
        }
        self.0.push(value as u8)
    }

    pub fn signed(&mut self, value: i64) -> Fallible {
        self.unsigned((value << 1 ^ value >> 63) as u64)
    }

    pub fn section(&mut self, bytes: &[u8]) -> Fallible {
        self.unsigned(bytes.len() as u64)?;
        self.0.extend_from_slice(bytes)
    }

    /// Appends the value of each of `rows`, in the least width that holds them all.
    pub fn column(&mut self, rows: usize, value: &dyn Fn(usize) -> u64) -> Fallible {
        let values = (0..rows).map(value);
        let all = values.clone().fold(0, |all, value| all | value);
        let width = (all | 1).ilog2() as usize + 1;
        debug_assert!(width <= MAX_WIDTH.into());
        self.unsigned(rows as u64)?;
        self.0.push(width as u8)?;
        let (start, end) = (self.0.len(), self.0.len() + (rows * width).div_ceil(8));
        self.0.resize(end + 8, 0)?;
        // Where nothing was inlined, a whole column of the line table is zero.
        let values = values.take(if all == 0 { 0 } else { rows });
        let (bytes, mut word, mut bit) = (&mut self.0[start..], 0, 0);
        for value in values {
            word |= value << (bit % 8);
            bytes[bit / 8..bit / 8 + 8].copy_from_slice(&word.to_le_bytes());
            word >>= (bit % 8 + width) & !7;
            bit += width;
        }
        self.0.truncate(end);
        Ok(())
    }
}
