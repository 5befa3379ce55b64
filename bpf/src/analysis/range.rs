//! Strided intervals over wrapping 64-bit arithmetic.
//!
//! The back end's intervals stay apart from these: they are unsigned and have no stride, while an offset
//! here may be negative, and its stride decides which fields it reaches.
//!
//! Each operation returns a superset of what the machine can compute from members of its operands.

use crate::model::{AluOp, Condition, Size, UnaryOp, Width};

/// The signed numbers `lo`, `lo + stride`, ..., `hi`. The stride is 0 if there are fewer than two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub lo: i64,
    pub hi: i64,
    pub stride: u64,
}

#[inline]
pub fn gcd(mut a: u64, mut b: u64) -> u64 {
    if a == 1 || b == 1 {
        return 1;
    }
    while b != 0 {
        (a, b) = (b, if a == b { 0 } else { a % b });
    }
    a
}

/// Where a growing upper bound stops next. Each leaves room to step or scale without wrapping.
const CEILINGS: [i64; 3] = [u32::MAX as i64, 1 << 58, i64::MAX];
const FLOORS: [i64; 3] = [0, -1 << 58, i64::MIN];

impl Range {
    pub const EMPTY: Range = Range { lo: 0, hi: -1, stride: 0 };
    pub const ZERO: Range = Range::constant(0);
    pub const FULL: Range = Range::new(i64::MIN, i64::MAX);

    pub const fn constant(value: i64) -> Range {
        Range { lo: value, hi: value, stride: 0 }
    }

    /// Every number from `lo` to `hi`, which is not less.
    pub const fn new(lo: i64, hi: i64) -> Range {
        Range { lo, hi, stride: (lo != hi) as u64 }
    }

    /// What a load of `size` bytes can give.
    pub fn of_size(size: Size, signed: bool) -> Range {
        let bits = 8 * size.bytes();
        match (size, signed) {
            (Size::B8, _) => Range::FULL,
            (_, true) => Range::new(-1 << (bits - 1), (1 << (bits - 1)) - 1),
            (_, false) => Range::new(0, (1 << bits) - 1),
        }
    }

    /// The numbers from `lo` to at most `hi`, in steps of `stride`.
    pub fn stepping(lo: i64, hi: i64, stride: u64) -> Range {
        let span = hi.abs_diff(lo);
        let span = if stride == 1 { span } else { span - span.checked_rem(stride).unwrap_or(span) };
        Range { lo, hi: lo.wrapping_add_unsigned(span), stride: if span == 0 { 0 } else { stride } }
    }

    pub fn is_empty(self) -> bool {
        self.lo > self.hi
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.lo == self.hi).then_some(self.lo)
    }

    /// Whether every member lies from `lo` to `hi`.
    pub fn within(self, lo: i64, hi: i64) -> bool {
        self.is_empty() || (lo <= self.lo && self.hi <= hi)
    }

    /// Whether extending the low bytes leaves every member as it is.
    #[inline]
    pub fn fits(self, size: Size, signed: bool) -> bool {
        let bounds = Range::of_size(size, signed);
        self.within(bounds.lo, bounds.hi)
    }

    pub fn contains(self, value: i64) -> bool {
        !self.clamp(value, value).is_empty()
    }

    /// Whether every member is a multiple of `power_of_two`.
    pub fn is_aligned(self, power_of_two: u32) -> bool {
        self.low_zeros() >= power_of_two.trailing_zeros()
    }

    fn low_zeros(self) -> u32 {
        (self.lo as u64 | self.stride).trailing_zeros()
    }

    /// The members from `lo` to `hi`.
    #[inline]
    pub fn clamp(self, lo: i64, hi: i64) -> Range {
        if self.within(lo, hi) { self } else { self.cut(lo, hi) }
    }

    fn cut(self, lo: i64, hi: i64) -> Range {
        let (lo, hi) = (lo.max(self.lo), hi.min(self.hi));
        if lo > hi {
            return Range::EMPTY;
        }
        let skipped = lo.abs_diff(self.lo).next_multiple_of(self.stride.max(1));
        let first = self.lo.wrapping_add_unsigned(skipped);
        if first > hi { Range::EMPTY } else { Range::stepping(first, hi, self.stride) }
    }

    #[inline]
    pub fn join(self, other: Range) -> Range {
        if self.is_empty() || self == other {
            return other;
        }
        if other.is_empty() {
            return self;
        }
        let stride = gcd(gcd(self.stride, other.stride), self.lo.abs_diff(other.lo));
        Range { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi), stride }
    }

    /// Moves each bound that has grown since `old` out to a stop: beside `hint`, which is what the
    /// value was last compared with, or else a fixed one.
    pub fn widen(self, old: Range, hint: Range) -> Range {
        if old.is_empty() || self == old {
            return self;
        }
        let (mut lo, mut hi) = (self.lo, self.hi);
        let hints = |stops: [i64; 2]| stops.into_iter().filter(move |_| !hint.is_empty());
        if hi > old.hi {
            let stops = hints([hint.hi.saturating_sub(1), hint.hi]).chain(CEILINGS);
            hi = stops.filter(|&stop| stop >= hi).min().unwrap_or(hi);
        }
        if lo < old.lo {
            let stops = hints([hint.lo.saturating_add(1), hint.lo]).chain(FLOORS);
            let room = lo.abs_diff(stops.filter(|&stop| stop <= lo).max().unwrap_or(lo));
            lo = lo.wrapping_sub_unsigned(room - room % self.stride);
        }
        Range::stepping(lo, hi, self.stride)
    }

    /// Gives up both bounds, if either has grown since `old`.
    pub fn unbound(self, old: Range) -> Range {
        if old.is_empty() || self == old {
            return self;
        }
        Range::congruent(self.lo, self.stride.trailing_zeros(), Range::FULL)
    }

    /// Also all that steps of a multiple of `2^zeros` lead to, in arithmetic of `width`.
    pub fn stepped(self, zeros: u32, width: Width) -> Range {
        if self.is_empty() {
            return self;
        }
        let size = Size::from(width);
        let zeros = zeros.min(self.stride.trailing_zeros()).min(8 * size.bytes());
        self.join(Range::congruent(self.lo, zeros, Range::of_size(size, false)))
    }

    /// The members of `bounds` whose low `bits` bits are those of `like`.
    fn congruent(like: i64, bits: u32, bounds: Range) -> Range {
        let stride = 1u64 << bits.min(63);
        let above = (like.wrapping_sub(bounds.lo) as u64) & (stride - 1);
        let below = (bounds.hi.wrapping_sub(like) as u64) & (stride - 1);
        if above > bounds.hi.abs_diff(bounds.lo) {
            return Range::EMPTY;
        }
        let (lo, hi) =
            (bounds.lo.wrapping_add_unsigned(above), bounds.hi.wrapping_sub_unsigned(below));
        Range { lo, hi, stride: if lo == hi { 0 } else { stride } }
    }

    /// Reduces exact bounds modulo 2^64. Of a stride, only its powers of two survive wrapping.
    fn wrap(lo: i128, hi: i128, stride: u64) -> Range {
        match (i64::try_from(lo), i64::try_from(hi)) {
            _ if lo == hi => Range::constant(lo as i64),
            (Ok(lo), Ok(hi)) => Range { lo, hi, stride },
            _ => Range::congruent(lo as i64, stride.trailing_zeros(), Range::FULL),
        }
    }

    #[inline]
    pub fn add(self, other: Range) -> Range {
        if self.is_empty() || other.is_empty() {
            return Range::EMPTY;
        }
        let stride = gcd(self.stride, other.stride);
        match (self.lo.overflowing_add(other.lo), self.hi.overflowing_add(other.hi)) {
            ((lo, false), (hi, false)) => Range { lo, hi, stride },
            ((lo, _), _) if stride == 0 => Range::constant(lo),
            ((lo, _), _) => Range::congruent(lo, stride.trailing_zeros(), Range::FULL),
        }
    }

    pub fn plus(self, constant: i64) -> Range {
        self.add(Range::constant(constant))
    }

    pub fn negate(self) -> Range {
        if self.is_empty() {
            return self;
        }
        Range::wrap(-i128::from(self.hi), -i128::from(self.lo), self.stride)
    }

    fn multiply(self, other: Range) -> Range {
        let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
        let (a, b) = (product(self.lo, other.lo), product(self.lo, other.hi));
        let (c, d) = (product(self.hi, other.lo), product(self.hi, other.hi));
        let (lo, hi) = (a.min(b).min(c.min(d)), a.max(b).max(c.max(d)));
        let scaled = |stride: u64, by: i64| {
            let power = || 1 << (stride.trailing_zeros() + by.trailing_zeros()).min(63);
            stride.checked_mul(by.unsigned_abs()).unwrap_or_else(power)
        };
        let stride = match (self.as_constant(), other.as_constant()) {
            (_, Some(factor)) => scaled(self.stride, factor),
            (Some(factor), _) => scaled(other.stride, factor),
            _ => 1 << (self.low_zeros() + other.low_zeros()).min(63),
        };
        Range::wrap(lo, hi, stride)
    }

    /// The low bytes of each member, extended.
    #[inline]
    pub fn extend(self, size: Size, signed: bool) -> Range {
        if self.fits(size, signed) {
            return self;
        }
        let (bounds, bits) = (Range::of_size(size, signed), 8 * size.bytes());
        // If no wrap lies between the members they all move alike, as in a sum with the 32-bit -1.
        let lo = bounds.lo + (self.lo.wrapping_sub(bounds.lo) & (bounds.hi - bounds.lo));
        if self.hi.abs_diff(self.lo) <= bounds.hi.abs_diff(lo) {
            return Range { lo, hi: lo + (self.hi - self.lo), stride: self.stride };
        }
        Range::congruent(self.lo, self.stride.trailing_zeros().min(bits), bounds)
    }

    fn bitwise(self, op: AluOp, other: Range) -> Range {
        if let (Some(a), Some(b)) = (self.as_constant(), other.as_constant()) {
            return Range::constant(match op {
                AluOp::And => a & b,
                AluOp::Or => a | b,
                _ => a ^ b,
            });
        }
        let below = |a: Range, b: Range| a.lo >= 0 && 64 - a.hi.leading_zeros() <= b.low_zeros();
        let top = |range: Range| if range.lo >= 0 { range.hi as u64 } else { u64::MAX };
        let (zeros, hi) = if op == AluOp::And {
            (self.low_zeros().max(other.low_zeros()), top(self).min(top(other)))
        } else if below(self, other) || below(other, self) {
            return self.add(other);
        } else {
            let ones = u64::MAX >> (top(self) | top(other)).leading_zeros();
            (self.low_zeros().min(other.low_zeros()), ones)
        };
        Range::congruent(0, zeros, i64::try_from(hi).map_or(Range::FULL, |hi| Range::new(0, hi)))
    }

    fn shift_left(self, count: u32) -> Range {
        let (lo, hi) = (self.lo << count, self.hi << count);
        if self.stride == 0 || (lo >> count == self.lo && hi >> count == self.hi) {
            return Range { lo, hi, stride: self.stride << count };
        }
        Range::congruent(lo, self.stride.trailing_zeros() + count, Range::FULL)
    }

    fn shift_right(self, count: u32, signed: bool) -> Range {
        if count == 0 {
            self
        } else if signed || self.lo >= 0 {
            let exact = self.stride.trailing_zeros() >= count;
            let stride = if exact { self.stride >> count } else { 1 };
            Range::stepping(self.lo >> count, self.hi >> count, stride)
        } else {
            Range::new(0, (u64::MAX >> count) as i64)
        }
    }

    /// Unsigned division or remainder. A zero divisor gives 0 and the dividend.
    fn divide(self, op: AluOp, by: Range) -> Range {
        match op {
            AluOp::Div if self.lo >= 0 => Range::new(0, self.hi / by.lo.max(1)),
            AluOp::Div if by.lo > 1 => Range::new(0, (u64::MAX / by.lo as u64) as i64),
            AluOp::Mod if by.lo > 0 => Range::new(0, by.hi - 1),
            AluOp::Mod if self.lo >= 0 => Range::new(0, self.hi),
            _ => Range::FULL,
        }
    }

    #[inline]
    pub fn alu(self, op: AluOp, width: Width, other: Range) -> Range {
        let is_full = |range: Range| range == Range::FULL;
        match op {
            _ if self.is_empty() || other.is_empty() => Range::EMPTY,
            AluOp::Add | AluOp::Sub | AluOp::Xor if is_full(self) || is_full(other) => {
                Range::of_size(width.into(), false)
            }
            AluOp::Add => self.add(other).extend(width.into(), false),
            _ => self.compute(op, width.into(), other),
        }
    }

    fn compute(self, op: AluOp, size: Size, other: Range) -> Range {
        let count = other.as_constant().map(|count| count as u32 & (8 * size.bytes() - 1));
        let unsigned = |range: Range| range.extend(size, false);
        unsigned(match (op, count) {
            (AluOp::Mov, _) => other,
            (AluOp::Sub, _) => self.add(other.negate()),
            (AluOp::Mul, _) => self.multiply(other),
            (AluOp::Div | AluOp::Mod, _) => unsigned(self).divide(op, unsigned(other)),
            (AluOp::And | AluOp::Or | AluOp::Xor, _) => unsigned(self).bitwise(op, unsigned(other)),
            (AluOp::Lsh, Some(count)) => self.shift_left(count),
            (AluOp::Rsh, Some(count)) => unsigned(self).shift_right(count, false),
            (AluOp::Arsh, Some(count)) => self.extend(size, true).shift_right(count, true),
            (AluOp::Rsh, None) if unsigned(self).lo >= 0 => Range::new(0, unsigned(self).hi),
            _ => Range::FULL,
        })
    }

    pub fn unary(self, op: UnaryOp, width: Width) -> Range {
        let result = match op {
            _ if self.is_empty() => self,
            UnaryOp::Neg => self.negate(),
            UnaryOp::SignExtend(size) => self.extend(size, true),
            UnaryOp::ZeroExtend(size) => self.extend(size, false),
            UnaryOp::Swap(size) => Range::of_size(size, false),
        };
        result.extend(width.into(), false)
    }

    /// The members for which comparing with some member of `other` gives `holds`.
    pub fn assume(self, condition: Condition, holds: bool, width: Width, other: Range) -> Range {
        use Condition::*;
        if self.is_empty() || other.is_empty() {
            return Range::EMPTY;
        }
        let signed = matches!(condition, SGt | SGe | SLt | SLe);
        let exact = if signed { i32::MAX.into() } else { u32::MAX.into() };
        if width == Width::W32 && !(self.within(0, exact) && other.within(0, exact)) {
            return if signed { self.assume_of_int(condition, holds, other) } else { self };
        }
        let (less, strict) = match condition {
            Set => return self,
            Eq | Ne if (condition == Eq) == holds => return self.clamp(other.lo, other.hi),
            Eq | Ne => return other.as_constant().map_or(self, |value| self.without(value)),
            Lt | SLt => (holds, holds),
            Le | SLe => (holds, !holds),
            Gt | SGt => (!holds, holds),
            Ge | SGe => (!holds, !holds),
        };
        let gap = i64::from(strict);
        match (less, signed) {
            (true, true) => self.clamp(i64::MIN, other.hi.saturating_sub(gap)),
            (true, false) if other.lo >= 0 => self.clamp(0, other.hi - gap),
            (false, _) if signed || (self.lo >= 0 && other.lo >= 0) => {
                self.clamp(other.lo.saturating_add(gap), i64::MAX)
            }
            _ => self,
        }
    }

    /// [`Self::assume`] for a signed comparison of 32 bits, in which one side may be negative.
    fn assume_of_int(self, condition: Condition, holds: bool, other: Range) -> Range {
        const MOST: i64 = i32::MAX as i64;
        let is_less = matches!(condition, Condition::SLt | Condition::SLe) == holds;
        let gap = i64::from(matches!(condition, Condition::SLt | Condition::SGt) == holds);
        // A constant has its high half cleared, so -1 has to be extended again.
        let signed = other.as_constant().map_or(other, |it| Range::constant((it as i32).into()));
        let signed = signed.extend(Size::B4, true);
        match is_less {
            true if self.within(0, MOST) => self.clamp(0, signed.hi - gap),
            false if self.fits(Size::B4, false) && signed.lo + gap >= 0 => {
                self.clamp(signed.lo + gap, MOST)
            }
            _ => self,
        }
    }

    /// The numbers that stop a rising counter, which is compared with a member in this way.
    pub fn as_limit(self, condition: Condition, width: Width) -> Range {
        use Condition::*;
        let is_int = width == Width::W32 && matches!(condition, SGt | SGe | SLt | SLe);
        if is_int && !self.within(0, i32::MAX.into()) {
            Range::new(0, i32::MAX.into())
        } else {
            self
        }
    }

    fn without(self, value: i64) -> Range {
        match (self.lo == value, self.hi == value) {
            (true, true) => Range::EMPTY,
            (true, false) => self.clamp(value + 1, i64::MAX),
            (false, true) => self.clamp(i64::MIN, value - 1),
            (false, false) => self,
        }
    }
}
