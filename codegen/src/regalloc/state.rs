//! What is known about each value, and which value is in which register at the current point.
//!
//! Between instructions a live value is in at most one register. If it is in none, or is not
//! *dirty*, its slot holds it. So the registers alone describe a point, however much is live there.
//!
//! A saved state is a plain copy of the registers. Neighbouring points mostly agree, so whatever compares two
//! states looks only at the registers that [differ](RegState::shared_with).

use core::ops::{Index, IndexMut};

use stillpoint_mem::{Arena, Fallible, Packed, Table, Vec};

use super::liveness::Liveness;
use super::{NEVER, VOrigin, VReg, VType, ValueInfo};
use crate::register::{Reg, RegSet};

/// The values in the registers of one class. A vacant register has the last that was there.
type Bank = [VReg; Reg::COUNT / 2];

/// One value. The phases share a record, so that an operand costs one lookup.
#[derive(Clone, Copy, Default)]
pub struct VRegState {
    pub kind: VType,
    pub is_constant: bool,
    pub is_derived: bool,
    /// Stack maps or debug ranges need to know where its life starts and ends.
    pub is_followed: bool,

    /// The next instruction, in the order of the blocks, that wants it and is not cold.
    pub next_use: u32,
    /// Its latest use. For a constant that a loop keeps in a register, the end of that loop.
    pub busy_until: u32,
    /// The registers that something destroys or needs during its life.
    pub avoid: RegSet,
    /// The block parameter that it ends up in, perhaps through two-address instructions.
    pub flows_to: Packed<VReg>,
    /// The register that would save it a move.
    pub hint: Option<Reg>,
    /// Scratch for one phase at a time.
    pub stamp: u32,

    pub reg: Option<Reg>,
    /// It is dirty, and has been pushed out of its register. See [`RegState::is_dirty`].
    pub is_unstored: bool,

    /// The register that it is defined in. A parameter may have none.
    pub def_reg: Option<Reg>,
    pub spill: Spill,
}

const _: () = assert!(size_of::<VRegState>() == 32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Spill {
    /// It has no slot.
    #[default]
    Never,
    /// It is stored wherever it leaves its register while dirty.
    OnEviction,
    /// It is stored once, after its definition.
    AtDefinition,
}

impl VRegState {
    /// Whether stack maps must list the value while it is live.
    #[inline]
    pub fn is_root(&self) -> bool {
        self.kind.is_reference() & !self.is_constant
    }
}

/// A saved state of some registers.
#[derive(Clone, Copy, Default)]
pub struct SavedRegs {
    pub regs: RegSet,
    pub dirty: RegSet,
    /// Where their banks start in the pool.
    start: u32,
}

impl SavedRegs {
    /// How many banks it takes to reach the last of the registers.
    #[inline]
    fn banks(self) -> usize {
        self.regs.last().map_or(0, |last| last.class() as usize + 1)
    }
}

pub struct RegState<'s> {
    values: Table<'s, VReg, VRegState>,
    /// The registers in which some value resides.
    pub occupied: RegSet,
    /// Those of them whose value has not been stored on every path to here.
    pub dirty: RegSet,
    holders: &'s mut [Bank; 2],
    pool: Vec<'s, Bank>,
}

impl Index<VReg> for RegState<'_> {
    type Output = VRegState;

    #[inline]
    fn index(&self, value: VReg) -> &VRegState {
        &self.values[value]
    }
}

impl IndexMut<VReg> for RegState<'_> {
    #[inline]
    fn index_mut(&mut self, value: VReg) -> &mut VRegState {
        &mut self.values[value]
    }
}

impl<'s> RegState<'s> {
    #[inline(never)]
    pub fn new(
        Liveness { function, safepoints, .. }: &Liveness,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let blank = VRegState { next_use: NEVER, ..VRegState::default() };
        let values = arena.slice(function.values.len(), blank)?;
        for (status, &ValueInfo { kind, origin }) in values.iter_mut().zip(function.values) {
            let is_constant = matches!(origin, VOrigin::Constant);
            (status.kind, status.is_constant) = (kind, is_constant);
            status.is_derived = matches!(origin, VOrigin::Derived(_));
            status.is_followed = status.is_root();
        }
        // A state is saved at the end of each block and at the start of each join.
        let saves = function.blocks.len() * 3 / 2 + safepoints;
        Ok(RegState {
            values: Table::new(values),
            occupied: RegSet::EMPTY,
            dirty: RegSet::EMPTY,
            holders: &mut arena.slice(1, [[VReg(0); _]; 2])?[0],
            pool: Vec::with_capacity(saves, arena.memory())?,
        })
    }

    /// The records alone, for a phase that has no registers yet.
    pub fn values(&mut self) -> Table<'_, VReg, VRegState> {
        Table::new(self.values.values_mut())
    }

    /// The value in `reg`, or the last that was.
    #[inline]
    pub fn holder(&self, reg: Reg) -> VReg {
        self.holders.as_flattened()[reg.index()]
    }

    /// Whether `value` has not been stored on every path to here.
    #[inline]
    pub fn is_dirty(&self, value: VReg) -> bool {
        self[value].reg.map_or(self[value].is_unstored, |reg| self.dirty.contains(reg))
    }

    /// Makes `value` reside in `reg`, and gives its record.
    #[inline]
    fn occupy(&mut self, value: VReg, reg: Reg) -> &mut VRegState {
        debug_assert!(!self.occupied.contains(reg) && self[value].reg.is_none());
        self.holders.as_flattened_mut()[reg.index()] = value;
        self.occupied.insert(reg);
        let status = &mut self[value];
        status.reg = Some(reg);
        status
    }

    #[inline]
    pub fn assign(&mut self, value: VReg, reg: Reg) {
        let is_dirty = core::mem::take(&mut self.occupy(value, reg).is_unstored);
        self.dirty.insert_if(is_dirty, reg);
    }

    /// As `assign`, for a value that is not in its slot yet.
    #[inline]
    pub fn define(&mut self, value: VReg, reg: Reg) -> &VRegState {
        self.dirty.insert(reg);
        let status = self.occupy(value, reg);
        status.def_reg = Some(reg);
        status
    }

    /// Takes the value out of `reg`. If it is dirty, it needs another register or a store.
    #[inline]
    pub fn unassign(&mut self, reg: Reg) -> VReg {
        let (value, is_dirty) = (self.holder(reg), self.dirty.contains(reg));
        self.occupied.remove(reg);
        self.dirty.remove(reg);
        let status = &mut self[value];
        (status.reg, status.is_unstored) = (None, is_dirty);
        value
    }

    /// Empties those of `regs` that are occupied.
    #[inline]
    pub fn release(&mut self, regs: RegSet) {
        for reg in regs & self.occupied {
            self.values[self.holders.as_flattened()[reg.index()]].reg = None;
        }
        self.occupied -= regs;
        self.dirty -= regs;
    }

    /// The members of `regs` whose values `test` accepts.
    #[inline]
    pub fn select(&self, regs: RegSet, test: impl Fn(VReg) -> bool) -> RegSet {
        (regs & self.occupied).filter(|reg| test(self.holder(reg)))
    }

    /// Saves the state of `regs`, which are occupied.
    #[inline(never)]
    pub fn save(&mut self, regs: RegSet) -> Fallible<SavedRegs> {
        let snapshot = SavedRegs { regs, dirty: self.dirty & regs, start: self.pool.len() as u32 };
        self.holders[..snapshot.banks()].iter().try_for_each(|&bank| self.pool.push(bank))?;
        Ok(snapshot)
    }

    /// The registers that have the same value now as in `snapshot`.
    #[inline(never)]
    pub fn shared_with(&self, snapshot: SavedRegs) -> RegSet {
        let saved = &self.pool[snapshot.start as usize..][..snapshot.banks()];
        let equal = saved.iter().zip(&*self.holders).rfold(0, |equal, (then, now)| {
            let bits = (0..now.len()).map(|i| if then[i] == now[i] { 1 << i } else { 0 });
            equal << now.len() | bits.fold(0, |all, bit| all | bit)
        });
        RegSet::from_bits(equal) & snapshot.regs & self.occupied
    }

    /// Makes `snapshot` the whole state.
    pub fn restore(&mut self, snapshot: SavedRegs) {
        let shared = self.shared_with(snapshot);
        self.release(self.occupied - shared);
        for reg in snapshot.regs - shared {
            self.occupy(self.saved(snapshot, reg), reg);
        }
        self.dirty = snapshot.dirty;
    }

    /// The value that `snapshot` has in `reg`, which is one of its registers.
    #[inline]
    pub fn saved(&self, snapshot: SavedRegs, reg: Reg) -> VReg {
        self.pool[snapshot.start as usize + reg.class() as usize][usize::from(reg.number())]
    }

    #[inline]
    pub fn contents(&self, snapshot: SavedRegs) -> impl Iterator<Item = VReg> {
        snapshot.regs.iter().map(move |reg| self.saved(snapshot, reg))
    }
}
