//! Which value is in which register at one point of the function.
//!
//! Between instructions a live value is in at most one register. If it is in none, or is not
//! *dirty*, its slot holds it. So the registers alone describe a point, however much is live there.

use super::VReg;
use crate::mem::{Arena, ArenaVec, Fallible, Table};
use crate::x64::{Reg, RegSet};

#[derive(Clone, Copy, Default)]
pub struct Residence {
    pub reg: Option<Reg>,
    /// The value has not been stored on every path to here.
    pub dirty: bool,
}

/// A saved state of some registers.
#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    pub regs: RegSet,
    pub dirty: RegSet,
    /// Where their values start in the pool.
    start: u32,
}

pub struct Registers<'s> {
    pub of: Table<'s, VReg, Residence>,
    /// The registers that are some value's residence.
    pub occupied: RegSet,
    holders: [VReg; Reg::COUNT],
    pool: ArenaVec<'s, VReg>,
}

impl<'s> Registers<'s> {
    pub fn new(values: usize, arena: &'s Arena<'s>) -> Fallible<Self> {
        Ok(Registers {
            of: arena.table(values, Residence::default())?,
            occupied: RegSet::EMPTY,
            holders: [VReg(0); Reg::COUNT],
            pool: arena.vec(),
        })
    }

    /// The value in `reg`, or the last that was.
    #[inline]
    pub fn holder(&self, reg: Reg) -> VReg {
        self.holders[reg.index()]
    }

    #[inline]
    pub fn assign(&mut self, value: VReg, reg: Reg) {
        debug_assert!(!self.occupied.contains(reg) && self.of[value].reg.is_none());
        self.holders[reg.index()] = value;
        self.occupied.insert(reg);
        self.of[value].reg = Some(reg);
    }

    /// As `assign`, for a value that is not in its slot yet.
    #[inline]
    pub fn define(&mut self, value: VReg, reg: Reg) {
        self.assign(value, reg);
        self.of[value].dirty = true;
    }

    /// Takes the value out of `reg`. If it is dirty, it needs another register or a store.
    #[inline]
    pub fn unassign(&mut self, reg: Reg) -> VReg {
        let value = self.holder(reg);
        self.occupied.remove(reg);
        self.of[value].reg = None;
        value
    }

    /// Empties those of `regs` that are occupied.
    #[inline]
    pub fn release(&mut self, regs: RegSet) {
        for reg in regs & self.occupied {
            self.of[self.holders[reg.index()]] = Residence::default();
        }
        self.occupied -= regs;
    }

    /// The members of `regs` whose values `test` accepts.
    #[inline]
    pub fn select(&self, regs: RegSet, test: impl Fn(VReg) -> bool) -> RegSet {
        (regs & self.occupied).iter().filter(|&reg| test(self.holder(reg))).collect()
    }

    /// Saves the state of `regs`, which are occupied.
    pub fn save(&mut self, regs: RegSet) -> Fallible<Snapshot> {
        let mut snapshot = Snapshot { regs, dirty: RegSet::EMPTY, start: self.pool.len() as u32 };
        for reg in regs {
            let value = self.holder(reg);
            self.pool.push(value)?;
            snapshot.dirty |= RegSet::from_bits(u32::from(self.of[value].dirty) << reg.index());
        }
        Ok(snapshot)
    }

    /// Makes `snapshot` the whole state.
    pub fn restore(&mut self, snapshot: Snapshot) {
        self.release(self.occupied);
        for (reg, &value) in snapshot.regs.iter().zip(&self.pool[snapshot.start as usize..]) {
            self.holders[reg.index()] = value;
            self.of[value] = Residence { reg: Some(reg), dirty: snapshot.dirty.contains(reg) };
        }
        self.occupied = snapshot.regs;
    }

    /// The value in the register at `position` among those of `snapshot`.
    #[inline]
    pub fn saved(&self, snapshot: Snapshot, position: usize) -> VReg {
        self.pool[snapshot.start as usize + position]
    }

    pub fn contents(&self, snapshot: Snapshot) -> impl Iterator<Item = (Reg, VReg)> {
        snapshot.regs.iter().zip(self.pool[snapshot.start as usize..].iter().copied())
    }
}
