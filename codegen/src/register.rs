//! Physical registers as plain numbers, and sets of them.
//!
//! The register allocator, the tables and the debug records know no more of a machine than this: two
//! classes of 16 registers. Which of them may hold values, and what they are called, is for `x64` to say.

use core::fmt;
use core::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

/// A physical register.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(Index);

/// Defines [`Index`] from its variants and their numbers.
macro_rules! indices {
    ($($name:ident $number:literal)*) => {
        /// A number below [`Reg::COUNT`]. As an enum it needs no check to index an array, and leaves room
        /// for `None` in its byte.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        enum Index {
            $($name = $number,)*
        }

        impl Index {
            #[inline]
            const fn wrapping(number: usize) -> Index {
                match number % Reg::COUNT {
                    $($number => Index::$name,)*
                    _ => unreachable!(),
                }
            }
        }
    };
}

indices! {
    G0 0 G1 1 G2 2 G3 3 G4 4 G5 5 G6 6 G7 7 G8 8 G9 9 G10 10 G11 11 G12 12 G13 13 G14 14 G15 15
    F0 16 F1 17 F2 18 F3 19 F4 20 F5 21 F6 22 F7 23 F8 24 F9 25 F10 26 F11 27 F12 28 F13 29 F14 30 F15 31
}

/// The register file that a value lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RegClass {
    /// Integers and references.
    General,
    /// Floats and vectors.
    Float,
}

impl Reg {
    /// The number of registers, which bounds [`index`](Self::index).
    pub const COUNT: usize = 32;

    /// The register with this [`index`](Self::index), taken modulo [`COUNT`](Self::COUNT).
    #[inline]
    pub const fn from_index(index: usize) -> Reg {
        Reg(Index::wrapping(index))
    }

    /// 0 to 15 for the general registers in the hardware's order, then 16 to 31 for the floats.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The hardware's number within the class, 0 to 15.
    #[inline]
    pub const fn number(self) -> u8 {
        self.0 as u8 % 16
    }

    /// The register file that this is in.
    #[inline]
    pub const fn class(self) -> RegClass {
        if self.index() < 16 { RegClass::General } else { RegClass::Float }
    }
}

impl RegClass {
    /// All the registers of this class.
    #[inline]
    pub(crate) const fn registers(self) -> RegSet {
        match self {
            RegClass::General => RegSet(0xffff),
            RegClass::Float => RegSet(0xffff_0000),
        }
    }
}

/// A set of registers. It iterates by ascending index, which is the order of a prologue's pushes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegSet(u32);

impl RegSet {
    /// No register.
    pub const EMPTY: RegSet = RegSet(0);

    /// The set of `regs`.
    pub const fn of(regs: &[Reg]) -> RegSet {
        let (mut set, mut i) = (RegSet::EMPTY, 0);
        while i < regs.len() {
            set = set.with(regs[i]);
            i += 1;
        }
        set
    }

    /// The set in which bit `i` stands for the register of index `i`.
    #[inline]
    pub const fn from_bits(bits: u32) -> RegSet {
        RegSet(bits)
    }

    /// The inverse of [`from_bits`](Self::from_bits).
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// This set and `reg`.
    #[inline]
    #[must_use]
    pub const fn with(self, reg: Reg) -> RegSet {
        RegSet(self.0 | 1 << reg.index())
    }

    /// This set but for `reg`.
    #[inline]
    #[must_use]
    pub const fn without(self, reg: Reg) -> RegSet {
        RegSet(self.0 & !(1 << reg.index()))
    }

    /// The difference of two sets, for constants. Elsewhere, `-` does the same.
    #[inline]
    #[must_use]
    pub const fn minus(self, other: RegSet) -> RegSet {
        RegSet(self.0 & !other.0)
    }

    /// Adds `reg`.
    #[inline]
    pub fn insert(&mut self, reg: Reg) {
        *self = self.with(reg);
    }

    /// Adds `reg` if `condition` holds, without a branch.
    #[inline]
    pub(crate) fn insert_if(&mut self, condition: bool, reg: Reg) {
        self.0 |= u32::from(condition) << reg.index();
    }

    /// Removes `reg` if `condition` holds, without a branch.
    #[inline]
    pub(crate) fn remove_if(&mut self, condition: bool, reg: Reg) {
        *self -= core::hint::select_unpredictable(condition, reg.into(), RegSet::EMPTY);
    }

    /// The members that `accepts`, found without a branch on its answers.
    #[inline]
    pub(crate) fn filter(self, mut accepts: impl FnMut(Reg) -> bool) -> RegSet {
        RegSet(self.iter().fold(0, |bits, reg| bits | u32::from(accepts(reg)) << reg.index()))
    }

    /// Those members that are `better` too, unless there are none.
    #[inline]
    pub(crate) fn narrowed_to(self, better: RegSet) -> RegSet {
        core::hint::select_unpredictable((self & better).is_empty(), self, self & better)
    }

    /// Removes `reg`.
    #[inline]
    pub fn remove(&mut self, reg: Reg) {
        *self = self.without(reg);
    }

    /// Whether `reg` is in the set.
    #[inline]
    pub const fn contains(self, reg: Reg) -> bool {
        self.0 >> reg.index() & 1 != 0
    }

    /// Whether the set has no register.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The number of registers in the set.
    #[inline]
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The member with the lowest index.
    #[inline]
    pub const fn first(self) -> Option<Reg> {
        if self.is_empty() { None } else { Some(Reg::from_index(self.0.trailing_zeros() as usize)) }
    }

    /// The member with the highest index.
    #[inline]
    pub const fn last(self) -> Option<Reg> {
        if self.is_empty() { None } else { Some(Reg::from_index(self.0.ilog2() as usize)) }
    }

    /// The members by ascending index.
    #[inline]
    pub const fn iter(self) -> Regs {
        Regs(self)
    }
}

/// An iterator over a [`RegSet`].
#[derive(Clone, Debug)]
pub struct Regs(RegSet);

impl Iterator for Regs {
    type Item = Reg;

    #[inline]
    fn next(&mut self) -> Option<Reg> {
        self.0.first().inspect(|_| self.0.0 &= self.0.0 - 1)
    }
}

impl DoubleEndedIterator for Regs {
    #[inline]
    fn next_back(&mut self) -> Option<Reg> {
        self.0.last().inspect(|&reg| self.0.remove(reg))
    }
}

impl IntoIterator for RegSet {
    type Item = Reg;
    type IntoIter = Regs;

    #[inline]
    fn into_iter(self) -> Regs {
        self.iter()
    }
}

impl FromIterator<Reg> for RegSet {
    fn from_iter<I: IntoIterator<Item = Reg>>(regs: I) -> RegSet {
        regs.into_iter().fold(RegSet::EMPTY, RegSet::with)
    }
}

impl From<Reg> for RegSet {
    #[inline]
    fn from(reg: Reg) -> RegSet {
        RegSet::EMPTY.with(reg)
    }
}

macro_rules! set_operators {
    ($($op:ident::$method:ident, $assign:ident::$assign_method:ident = $bits:expr;)*) => {$(
        impl $op for RegSet {
            type Output = RegSet;

            #[inline]
            fn $method(self, other: RegSet) -> RegSet {
                let bits: fn(u32, u32) -> u32 = $bits;
                RegSet(bits(self.0, other.0))
            }
        }

        impl $assign for RegSet {
            #[inline]
            fn $assign_method(&mut self, other: RegSet) {
                *self = self.$method(other);
            }
        }
    )*};
}

set_operators! {
    BitOr::bitor, BitOrAssign::bitor_assign = |a, b| a | b;
    BitAnd::bitand, BitAndAssign::bitand_assign = |a, b| a & b;
    Sub::sub, SubAssign::sub_assign = |a, b| a & !b;
}

impl fmt::Debug for RegSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(*self).finish()
    }
}
