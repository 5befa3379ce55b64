//! Unsigned intervals, and what each operation does to them.

use crate::ir::{BinaryOp, Condition, Function, Node, OverflowOp, Type, UnaryOp, Value};

/// The values from `lo` to `hi`, both included, read as unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub lo: u64,
    pub hi: u64,
}

/// Every bit up to the highest that `value` has.
fn smear(value: u64) -> u64 {
    u64::MAX.checked_shr(value.leading_zeros()).unwrap_or(0)
}

impl Function<'_> {
    /// Whether `position + width <= size` by what the instructions compute, whichever way any branch
    /// went. That also holds while the processor speculates.
    pub(crate) fn is_always_inside(&self, position: Value, width: u8, size: Value) -> bool {
        let last = self.constant_of(size).and_then(|size| size.checked_sub(width.into()));
        last.is_some_and(|last| Interval::under_speculation(self, position, 4).hi <= last)
    }
}

impl Interval {
    pub const fn exactly(value: u64) -> Self {
        Interval { lo: value, hi: value }
    }

    pub const fn up_to(hi: u64) -> Self {
        Interval { lo: 0, hi }
    }

    pub const fn full(ty: Type) -> Self {
        Self::up_to(ty.mask())
    }

    /// The interval of the exact results `lo` to `hi` once they have wrapped to `ty`.
    pub fn wrapped(lo: i128, hi: i128, ty: Type) -> Self {
        if lo >> ty.bits() != hi >> ty.bits() {
            return Self::full(ty);
        }
        Interval { lo: lo as u64 & ty.mask(), hi: hi as u64 & ty.mask() }
    }

    pub fn constant(self) -> Option<u64> {
        (self.lo == self.hi).then_some(self.lo)
    }

    /// Whether every value is also not negative when read as a signed `ty`.
    pub fn is_non_negative(self, ty: Type) -> bool {
        self.hi <= ty.mask() >> 1
    }

    /// The bits that may be set.
    pub fn possible_bits(self) -> u64 {
        self.hi | smear(self.lo ^ self.hi)
    }

    pub fn union(self, other: Self) -> Self {
        Interval { lo: self.lo.min(other.lo), hi: self.hi.max(other.hi) }
    }

    /// The values in both. If there are none the code cannot run, and any answer will do.
    pub fn intersect(self, other: Self) -> Self {
        let both = Interval { lo: self.lo.max(other.lo), hi: self.hi.min(other.hi) };
        if both.lo <= both.hi { both } else { self }
    }

    pub fn plus(self, amount: i128, ty: Type) -> Self {
        Self::wrapped(i128::from(self.lo) + amount, i128::from(self.hi) + amount, ty)
    }

    pub fn complemented(self, ty: Type) -> Self {
        Interval { lo: !self.hi & ty.mask(), hi: !self.lo & ty.mask() }
    }

    /// With the sign bit flipped, which turns the signed order into the unsigned one.
    pub fn biased(self, ty: Type) -> Self {
        self.plus(1 << (ty.bits() - 1), ty)
    }

    /// Whether `cond` holds between all pairs of values, or between none.
    pub fn decide(self, cond: Condition, other: Self, ty: Type) -> Option<bool> {
        use Condition::*;
        match cond {
            Eq if self.hi < other.lo || other.hi < self.lo => Some(false),
            Eq => (self == other && self.lo == self.hi).then_some(true),
            Ne => self.decide(Eq, other, ty).map(|equal| !equal),
            _ => {
                let (cond, a, b) = Self::as_unsigned_less(cond, self, other, ty);
                let strict = u128::from(cond == Ult);
                let holds = |a: u64, b: u64| u128::from(a) + strict <= u128::from(b);
                if holds(a.hi, b.lo) { Some(true) } else { (!holds(a.lo, b.hi)).then_some(false) }
            }
        }
    }

    /// An order between `a` and `b` as `Ult` or `Ule` between two other intervals.
    fn as_unsigned_less(cond: Condition, a: Self, b: Self, ty: Type) -> (Condition, Self, Self) {
        let (a, b) = if cond.is_unsigned() { (a, b) } else { (a.biased(ty), b.biased(ty)) };
        match cond.unsigned() {
            less @ (Condition::Ult | Condition::Ule) => (less, a, b),
            greater => (greater.swapped(), b, a),
        }
    }

    /// The values for which `cond` can hold against some value of `other`.
    pub fn assuming(self, cond: Condition, other: Self, ty: Type) -> Self {
        use Condition::*;
        let max = ty.mask();
        self.intersect(match cond {
            Eq => other,
            Ne if other.constant() == Some(self.lo) => {
                Interval { lo: self.lo.saturating_add(1), hi: max }
            }
            Ne if other.constant() == Some(self.hi) => Self::up_to(self.hi - 1),
            Ne => self,
            Ult => Self::up_to(other.hi.saturating_sub(1)),
            Ule => Self::up_to(other.hi),
            Ugt => Interval { lo: other.lo.saturating_add(1), hi: max },
            Uge => Interval { lo: other.lo, hi: max },
            _ => self.biased(ty).assuming(cond.unsigned(), other.biased(ty), ty).biased(ty),
        })
    }

    /// What `value` can be, given what `operand` says about its operands.
    #[inline]
    pub fn of_node(f: &Function<'_>, value: Value, operand: impl Fn(Value) -> Self) -> Self {
        let ty = f.ty(value);
        match f[value] {
            Node::Const(bits) => Self::exactly(bits),
            _ if !ty.is_int() => Self::full(ty),
            Node::Unary { op, arg } if f.ty(arg).is_int() => operand(arg).unary(op, ty),
            Node::Binary { op, args: [a, b] } => operand(a).binary(op, operand(b), ty),
            Node::Compare { .. } => Self::up_to(1),
            Node::Overflows { op, args: [a, b] } => {
                Self::up_to(operand(a).may_overflow(op, operand(b), f.ty(a)).into())
            }
            Node::Select { args: [cond, a, b] } => {
                let (mut then, mut otherwise) = (operand(a), operand(b));
                // A minimum or a maximum: each arm is chosen by a test of itself.
                if let Node::Compare { cond, args: [x, y] } = f[cond]
                    && f.ty(x) == ty
                {
                    let tested = |arm: Value, range: Self, cond: Condition| match arm {
                        _ if arm == x => range.assuming(cond, operand(y), ty),
                        _ if arm == y => range.assuming(cond.swapped(), operand(x), ty),
                        _ => range,
                    };
                    (then, otherwise) =
                        (tested(a, then, cond), tested(b, otherwise, cond.negated()));
                }
                then.union(otherwise)
            }
            Node::Load { access, .. } if !access.is_signed() && access.size() < ty.size() => {
                Self::up_to((1 << (8 * access.size())) - 1)
            }
            _ => Self::full(ty),
        }
    }

    /// What `value` can be anywhere, from the operations up to `depth` behind it.
    pub fn of(f: &Function<'_>, value: Value, depth: u32) -> Self {
        Self::of_node(f, value, |operand| match depth.checked_sub(1) {
            Some(depth) => Self::of(f, operand, depth),
            None => f.constant_of(operand).map_or(Self::full(f.ty(operand)), Self::exactly),
        })
    }

    /// As [`Self::of`], but a division may give anything: its code has a branch of its own.
    fn under_speculation(f: &Function<'_>, value: Value, depth: u32) -> Self {
        match (f[value], depth) {
            (Node::Const(bits), _) => Self::exactly(bits),
            (Node::Binary { op, .. }, _) if op.is_division() => Self::full(f.ty(value)),
            (_, 0) => Self::full(f.ty(value)),
            _ => Self::of_node(f, value, |operand| Self::under_speculation(f, operand, depth - 1)),
        }
    }

    /// Whether `op` overflows for some pair of values, read as signed. Its extremes are at the corners.
    fn may_overflow(self, op: OverflowOp, other: Self, ty: Type) -> bool {
        let half = 1i128 << (ty.bits() - 1);
        let ends =
            |it: Self| [it.biased(ty).lo, it.biased(ty).hi].map(|end| i128::from(end) - half);
        let mut corners = ends(self).into_iter().flat_map(|a| ends(other).map(|b| (a, b)));
        corners.any(|(a, b)| {
            let exact = match op {
                OverflowOp::Add => a + b,
                OverflowOp::Sub => a - b,
                OverflowOp::Mul => a * b,
            };
            !(-half..half).contains(&exact)
        })
    }

    /// `ty` is that of the result.
    pub fn unary(self, op: UnaryOp, ty: Type) -> Self {
        match op {
            UnaryOp::Zext => self,
            UnaryOp::Trunc => self.plus(0, ty),
            UnaryOp::Not => self.complemented(ty),
            UnaryOp::Neg => Self::exactly(0).binary(BinaryOp::Sub, self, ty),
            UnaryOp::Popcnt | UnaryOp::Clz | UnaryOp::Ctz => Self::up_to(ty.bits().into()),
            UnaryOp::Sext8 if self.hi <= i8::MAX as u64 => self,
            UnaryOp::Sext16 if self.hi <= i16::MAX as u64 => self,
            UnaryOp::Sext if self.is_non_negative(Type::I32) => self,
            _ => Self::full(ty),
        }
    }

    pub fn binary(self, op: BinaryOp, other: Self, ty: Type) -> Self {
        use BinaryOp::*;
        let (a, b, wide) = (self, other, i128::from);
        let count = b.constant().map(|count| count as u32 % ty.bits());
        let both_non_negative = a.is_non_negative(ty) && b.is_non_negative(ty);
        match (op, count) {
            (Add, _) => Self::wrapped(wide(a.lo) + wide(b.lo), wide(a.hi) + wide(b.hi), ty),
            (Sub, _) => Self::wrapped(wide(a.lo) - wide(b.hi), wide(a.hi) - wide(b.lo), ty),
            (Mul, _) => match a.hi.checked_mul(b.hi) {
                Some(hi) if hi <= ty.mask() => Interval { lo: a.lo * b.lo, hi },
                _ => Self::full(ty),
            },
            (UMulHi, _) => Self::up_to(((u128::from(a.hi) * u128::from(b.hi)) >> ty.bits()) as u64),
            (Shl, Some(count)) => a.binary(Mul, Self::exactly(1 << count), ty),
            (Shr, Some(count)) => Interval { lo: a.lo >> count, hi: a.hi >> count },
            (Shr, None) => Self::up_to(a.hi),
            (Sar, _) if a.is_non_negative(ty) => a.binary(Shr, b, ty),
            (UDiv, _) => Interval { lo: a.lo / b.hi.max(1), hi: a.hi / b.lo.max(1) },
            (URem, _) => Self::up_to(a.hi.min(b.hi.saturating_sub(1))),
            (SDiv, _) if both_non_negative => a.binary(UDiv, b, ty),
            (SRem, _) if both_non_negative => a.binary(URem, b, ty),
            (And, _) => Self::up_to(a.hi.min(b.hi).min(a.possible_bits() & b.possible_bits())),
            (Or | Xor, _) => {
                let hi = (a.possible_bits() | b.possible_bits()).min(a.hi.saturating_add(b.hi));
                Interval { lo: if op == Or { a.lo.max(b.lo) } else { 0 }, hi }
            }
            _ => Self::full(ty),
        }
    }
}
