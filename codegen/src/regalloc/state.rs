//! What is known about each value, and which value is in which register at the current point.
//!
//! Between instructions a live value is in at most one register. If it is in none, or is not
//! *dirty*, its slot holds it. So the registers alone describe a point, however much is live there.

use core::ops::{Index, IndexMut};

use stillpoint_mem::{Arena, Fallible, Packed, Table, Vec};

use super::{NEVER, VFunction, VOrigin, VReg, VType};
use crate::register::{Reg, RegSet};

/// About how many registers a block has saved, where it starts, where it ends and at its safepoints.
const SAVED_PER_BLOCK: usize = 12;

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
    /// It has not been stored on every path to here.
    pub dirty: bool,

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
        self.kind.is_reference() && !self.is_constant
    }
}

/// A saved state of some registers.
#[derive(Clone, Copy, Default)]
pub struct SavedRegs {
    pub regs: RegSet,
    pub dirty: RegSet,
    /// Where their values start in the pool.
    start: u32,
}

pub struct RegState<'s> {
    values: Table<'s, VReg, VRegState>,
    /// The registers in which some value resides.
    pub occupied: RegSet,
    holders: &'s mut [VReg; Reg::COUNT],
    pool: Vec<'s, VReg>,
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
    pub fn new(function: &VFunction<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let blank = VRegState { next_use: NEVER, ..VRegState::default() };
        let values = arena.slice(function.values.len(), blank)?;
        // Most values are plain numbers, as the blank is.
        for (status, info) in values.iter_mut().zip(function.values) {
            if (info.kind, info.origin) != (blank.kind, VOrigin::Defined) {
                status.kind = info.kind;
                status.is_constant = matches!(info.origin, VOrigin::Constant);
                status.is_derived = matches!(info.origin, VOrigin::Derived(_));
                status.is_followed = status.is_root();
            }
        }
        Ok(RegState {
            values: Table::new(values),
            occupied: RegSet::EMPTY,
            holders: &mut arena.slice(1, [VReg(0); Reg::COUNT])?[0],
            pool: Vec::with_capacity(SAVED_PER_BLOCK * function.blocks.len(), arena.memory())?,
        })
    }

    /// The records alone, for a phase that has no registers yet.
    pub fn values(&mut self) -> Table<'_, VReg, VRegState> {
        Table::new(self.values.values_mut())
    }

    /// The value in `reg`, or the last that was.
    #[inline]
    pub fn holder(&self, reg: Reg) -> VReg {
        self.holders[reg.index()]
    }

    #[inline]
    pub fn assign(&mut self, value: VReg, reg: Reg) {
        debug_assert!(!self.occupied.contains(reg) && self[value].reg.is_none());
        self.holders[reg.index()] = value;
        self.occupied.insert(reg);
        self[value].reg = Some(reg);
    }

    /// As `assign`, for a value that is not in its slot yet.
    #[inline]
    pub fn define(&mut self, value: VReg, reg: Reg) -> &VRegState {
        debug_assert!(!self.occupied.contains(reg) && self[value].reg.is_none());
        self.holders[reg.index()] = value;
        self.occupied.insert(reg);
        let status = &mut self[value];
        (status.reg, status.def_reg, status.dirty) = (Some(reg), Some(reg), true);
        status
    }

    /// Takes the value out of `reg`. If it is dirty, it needs another register or a store.
    #[inline]
    pub fn unassign(&mut self, reg: Reg) -> VReg {
        let value = self.holder(reg);
        self.occupied.remove(reg);
        self[value].reg = None;
        value
    }

    /// Empties those of `regs` that are occupied.
    #[inline]
    pub fn release(&mut self, regs: RegSet) {
        for reg in regs & self.occupied {
            let status = &mut self.values[self.holders[reg.index()]];
            (status.reg, status.dirty) = (None, false);
        }
        self.occupied -= regs;
    }

    /// The members of `regs` whose values `test` accepts.
    #[inline]
    pub fn select(&self, regs: RegSet, test: impl Fn(VReg) -> bool) -> RegSet {
        (regs & self.occupied).filter(|reg| test(self.holder(reg)))
    }

    /// Saves the state of `regs`, which are occupied.
    #[inline(never)]
    pub fn save(&mut self, regs: RegSet) -> Fallible<SavedRegs> {
        let mut snapshot = SavedRegs { regs, dirty: RegSet::EMPTY, start: self.pool.len() as u32 };
        for reg in regs {
            let value = self.holder(reg);
            self.pool.push(value)?;
            snapshot.dirty.insert_if(self[value].dirty, reg);
        }
        Ok(snapshot)
    }

    /// Makes `snapshot` the whole state.
    pub fn restore(&mut self, snapshot: SavedRegs) {
        self.release(self.occupied);
        for (reg, &value) in snapshot.regs.iter().zip(&self.pool[snapshot.start as usize..]) {
            self.holders[reg.index()] = value;
            let status = &mut self.values[value];
            (status.reg, status.dirty) = (Some(reg), snapshot.dirty.contains(reg));
        }
        self.occupied = snapshot.regs;
    }

    /// The value in the register at `position` among those of `snapshot`.
    #[inline]
    pub fn saved(&self, snapshot: SavedRegs, position: usize) -> VReg {
        self.pool[snapshot.start as usize + position]
    }

    #[inline]
    pub fn contents(&self, snapshot: SavedRegs) -> impl Iterator<Item = (Reg, VReg)> {
        snapshot.regs.iter().zip(self.pool[snapshot.start as usize..].iter().copied())
    }
}
