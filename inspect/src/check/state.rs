//! What each register and each spill slot may hold at one point.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use stillpoint_codegen::tables::Location;
use stillpoint_codegen::x64::Reg;

use super::Flaw;

/// The kinds of value that a word holds on the paths that lead to a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kinds(u8);

impl Kinds {
    /// Never written, or overwritten by a callee.
    pub const JUNK: Kinds = Kinds(1);
    pub const NUMBER: Kinds = Kinds(2);
    /// Made from constants, the frame and the context alone. As a reference it never moves.
    pub const FIXED: Kinds = Kinds(4);
    pub const BASE: Kinds = Kinds(8);
    pub const DERIVED: Kinds = Kinds(16);
    /// A reference that a safepoint has not updated.
    pub const STALE: Kinds = Kinds(32);
    /// A sum with no movable part: a number, or derived from a fixed reference.
    pub const OFFSET: Kinds = Kinds(64);
    pub const MOVABLE: Kinds = Self::BASE.or(Self::DERIVED);

    pub const fn or(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }

    pub fn may_be(self, kinds: Kinds) -> bool {
        self.0 & kinds.0 != 0
    }

    pub fn is_among(self, kinds: Kinds) -> bool {
        self.0 & !kinds.0 == 0
    }
}

/// Each register has two words, of which a general one uses the first.
const REGISTER_WORDS: usize = 2 * Reg::COUNT;

#[derive(Clone)]
pub(super) struct AbstractState {
    registers: [Kinds; REGISTER_WORDS],
    /// By the offset of four bytes from `rbp`, since narrow spills share a word. The rest is junk.
    frame: BTreeMap<i32, Kinds>,
}

/// A word: a location, and for 16 bytes, which half.
pub(super) type WordAt = (Location, usize);

impl AbstractState {
    pub fn at_entry() -> Self {
        let mut state =
            AbstractState { registers: [Kinds::JUNK; REGISTER_WORDS], frame: BTreeMap::new() };
        for reg in [Reg::RSP, Reg::RBP, Reg::CONTEXT] {
            state.set((Location::Register(reg), 0), Kinds::FIXED);
        }
        state
    }

    pub fn get(&self, (location, half): WordAt) -> Kinds {
        match location {
            Location::Register(reg) => self.registers[2 * reg.index() + half],
            Location::Stack(offset) => self.get_bytes(offset + 8 * half as i32, 8),
            _ => Kinds::FIXED,
        }
    }

    pub fn set(&mut self, (location, half): WordAt, kinds: Kinds) {
        match location {
            Location::Register(reg) => self.registers[2 * reg.index() + half] = kinds,
            Location::Stack(offset) => self.set_bytes(offset + 8 * half as i32, 8, kinds),
            _ => {}
        }
    }

    fn cells(offset: i32, size: u32) -> impl Iterator<Item = i32> {
        (offset & !3..offset.saturating_add_unsigned(size)).step_by(4)
    }

    pub fn get_bytes(&self, offset: i32, size: u32) -> Kinds {
        let kinds =
            Self::cells(offset, size).map(|at| *self.frame.get(&at).unwrap_or(&Kinds::JUNK));
        kinds.fold(Kinds(0), Kinds::or)
    }

    pub fn set_bytes(&mut self, offset: i32, size: u32, kinds: Kinds) {
        self.frame.extend(Self::cells(offset, size).map(|at| (at, kinds)));
    }

    /// Makes every reference stale, but for those in `listed`.
    pub fn collect(&mut self, listed: &[Location]) {
        let kept: Vec<Kinds> = listed.iter().map(|&location| self.get((location, 0))).collect();
        for kinds in self.registers.iter_mut().chain(self.frame.values_mut()) {
            if kinds.may_be(Kinds::MOVABLE) {
                *kinds = Kinds::STALE;
            }
        }
        listed.iter().zip(kept).for_each(|(&location, kinds)| self.set((location, 0), kinds));
    }

    /// Adds the paths of `other`, and says whether that changed anything.
    pub fn join(&mut self, other: &AbstractState) -> bool {
        let mut changed = false;
        let mut widen = |kinds: &mut Kinds, more: Kinds| {
            changed |= !more.is_among(*kinds);
            *kinds = kinds.or(more);
        };
        self.registers.iter_mut().zip(other.registers).for_each(|(kinds, more)| widen(kinds, more));
        for (at, kinds) in &mut self.frame {
            widen(kinds, *other.frame.get(at).unwrap_or(&Kinds::JUNK));
        }
        for (&at, &more) in &other.frame {
            widen(self.frame.entry(at).or_insert(Kinds::JUNK), more);
        }
        changed
    }

    /// Requires that `word` can be used as whatever it is.
    pub fn read(&self, word: WordAt) -> Result<Kinds, Flaw> {
        let kinds = self.get(word);
        if kinds.may_be(Kinds::STALE) { Err(Flaw::Stale(word.0)) } else { Ok(kinds) }
    }

    /// Requires that `word` holds a current reference of one of `allowed`, or a fixed one.
    pub fn read_reference(&self, word: WordAt, allowed: Kinds) -> Result<(), Flaw> {
        self.read(word)?.is_among(allowed.or(Kinds::FIXED)).then_some(()).ok_or(Flaw::Junk(word.0))
    }
}
