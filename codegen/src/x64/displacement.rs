//! The one type through which displacements, slot offsets and sizes are summed.
//!
//! An instruction has 32 signed bits for its displacement, and the processor extends them before it
//! adds. A sum that wrapped in 32 bits would therefore address memory 4 GiB away.

use core::ops::Add;

/// A distance in bytes that takes at most half of an instruction's range, so that any two of them
/// can be added: the program's offset into a slot, say, and the slot's own offset into the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Displacement(i32);

impl Displacement {
    pub const ZERO: Self = Displacement(0);
    /// Every displacement is at least `-LIMIT` and less than `LIMIT`.
    pub const LIMIT: i64 = 1 << 30;

    /// A distance that the program chose, if it is small enough.
    #[inline]
    pub fn new(bytes: i64) -> Option<Self> {
        (-Self::LIMIT..Self::LIMIT).contains(&bytes).then_some(Displacement(bytes as i32))
    }

    /// A distance within a frame or its arguments. One that is too large is cut short, which is
    /// harmless: such a frame is refused when its function is finished.
    #[inline]
    pub fn in_frame(bytes: impl Into<i64>) -> Self {
        Displacement(bytes.into().clamp(-Self::LIMIT, Self::LIMIT - 1) as i32)
    }

    /// The distance that is `bytes` further, if it is small enough.
    #[inline]
    pub fn plus(self, bytes: i64) -> Option<Self> {
        Self::new(bytes.checked_add(self.0.into())?)
    }

    #[inline]
    pub fn bytes(self) -> i32 {
        self.0
    }
}

impl Add for Displacement {
    type Output = i32;

    #[inline]
    fn add(self, other: Self) -> i32 {
        self.0 + other.0
    }
}

/// The offset of the byte that lies `bytes` into the part of a frame at `start`.
#[inline]
pub(crate) fn frame_offset(start: i32, bytes: impl Into<i64>) -> i32 {
    Displacement::in_frame(start) + Displacement::in_frame(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_add_up_exactly() {
        let [least, most] = [i64::MIN, i64::MAX].map(Displacement::in_frame);
        assert_eq!((least + least, most + most), (i32::MIN, i32::MAX - 1));
        assert_eq!((least.plus(-1), most.plus(1), most.plus(i64::MAX)), (None, None, None));
        assert_eq!(least.plus(Displacement::LIMIT), Some(Displacement::ZERO));
    }
}
