//! Moving values about before one instruction.
//!
//! Values are shuffled freely while the instruction's needs are met one by one. Only then is the
//! new state compared with the old, which gives one parallel move.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use super::super::VReg;
use super::{SpillStore, Walk};
use crate::register::{Reg, RegSet};

/// What the instruction in hand has done to the registers so far.
pub struct Shuffle<'s> {
    pub sets: InstRegs,
    /// What each register of [`InstRegs::left`] held when the instruction was reached.
    was: &'s mut [VReg; Reg::COUNT],
    /// What each register of [`InstRegs::written`] is to be given.
    gets: &'s mut [VReg; Reg::COUNT],
    /// Values that were pushed out of their registers and may still be dirty.
    pub displaced: ArenaVec<'s, VReg>,
    /// Those of them that die here.
    pub dropped: ArenaVec<'s, VReg>,
    /// Those that live on, each in the low half of a number that ranks it.
    pub ranked: ArenaVec<'s, u64>,
}

#[derive(Clone, Copy, Default)]
pub struct InstRegs {
    left: RegSet,
    written: RegSet,
    /// Read by the instruction, or written early.
    pub locked: RegSet,
    /// The registers of dying values, which are free once the uses are read.
    pub expiring: RegSet,
    /// Clobbered, or the place of a fixed definition.
    pub destroyed: RegSet,
    /// No reference may stay in these.
    pub unrooted: RegSet,
    /// Spoken for until the end: late uses, and the definitions placed so far.
    pub taken: RegSet,
    pub defined: RegSet,
}

impl InstRegs {
    /// Those of a plain instruction, before anything has moved.
    #[inline]
    pub fn reading(locked: RegSet, expiring: RegSet) -> Self {
        InstRegs { locked, expiring, ..Self::default() }
    }

    /// Whether a value has left the register that it was in.
    #[inline]
    pub fn has_moved(&self) -> bool {
        !self.left.is_empty()
    }
}

impl<'s> Shuffle<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Fallible<Self> {
        let table = || arena.slice(1, [VReg(0); Reg::COUNT]).map(|one| &mut one[0]);
        Ok(Shuffle {
            sets: InstRegs::default(),
            was: table()?,
            gets: table()?,
            displaced: arena.vec(),
            dropped: arena.vec(),
            ranked: arena.vec(),
        })
    }
}

impl Walk<'_, '_, '_> {
    #[inline]
    pub(super) fn is_dying(&self, value: VReg) -> bool {
        self.state[value].stamp == self.position + 1
    }

    /// Those of `regs` that hold nothing and that the instruction does not read.
    #[inline]
    pub(super) fn free_among(&self, regs: RegSet) -> RegSet {
        regs - self.state.occupied - self.step.sets.locked
    }

    /// The registers in which `value` would outlast the instruction.
    #[inline]
    pub(super) fn preserved(&self, value: VReg) -> RegSet {
        let sets = &self.step.sets;
        let unrooted = if self.state[value].is_root() { sets.unrooted } else { RegSet::EMPTY };
        self.class_of(value) - sets.destroyed - unrooted
    }

    /// Has the operand at `index` read `reg`.
    #[inline]
    pub(super) fn lock(&mut self, index: usize, reg: Reg) {
        self.registers[index] = Some(reg);
        self.step.sets.locked.insert(reg);
    }

    /// Puts a copy of `value` in `reg`, for this instruction alone.
    pub(super) fn copy_to(&mut self, value: VReg, reg: Reg) {
        self.step.sets.written.insert(reg);
        self.step.gets[reg.index()] = value;
        self.plan.used.insert(reg);
    }

    /// Makes `reg` the residence of `value`.
    pub(super) fn move_to(&mut self, value: VReg, reg: Reg) {
        if let Some(old) = self.state[value].reg {
            self.vacate(old);
        }
        self.copy_to(value, reg);
        self.state.assign(value, reg);
    }

    /// Ends the residence in `reg`. If that is locked, the instruction still finds the value there.
    pub(super) fn vacate(&mut self, reg: Reg) -> VReg {
        let value = self.state.unassign(reg);
        let sets = &mut self.step.sets;
        sets.expiring.remove(reg);
        if !sets.written.contains(reg) {
            sets.left.insert(reg);
            self.step.was[reg.index()] = value;
        } else if !sets.locked.contains(reg) {
            sets.written.remove(reg);
        }
        value
    }

    /// The register that held `value` when the instruction was reached.
    fn origin(&self, value: VReg) -> Option<Reg> {
        let sets = &self.step.sets;
        let unmoved = self.state[value].reg.filter(|&reg| !sets.written.contains(reg));
        unmoved.or_else(|| sets.left.iter().find(|reg| self.step.was[reg.index()] == value))
    }

    fn point(&self) -> u32 {
        self.function.edges.len() as u32 + self.position
    }

    /// Makes sure that the slot of `value`, which is in no register, holds it.
    pub(super) fn store(&mut self, value: VReg) -> Fallible {
        if !core::mem::take(&mut self.state[value].is_unstored) {
            return Ok(());
        }
        let from = self.origin(value).expect("a dirty value comes from a register");
        let weight = self.function.blocks[self.block].weight();
        self.add_store(SpillStore { point: self.point(), value, from, weight })
    }

    /// Sends the value in `reg` to memory.
    pub(super) fn evict(&mut self, reg: Reg) -> Fallible {
        let value = self.vacate(reg);
        self.store(value)
    }

    /// One of `allowed` for `value`, emptied if none is free.
    #[inline]
    pub(super) fn obtain(
        &mut self,
        value: VReg,
        allowed: RegSet,
        near: Option<Reg>,
    ) -> Fallible<Reg> {
        self.choose(value, allowed - self.state.occupied, near)
            .map_or_else(|| self.make_room(allowed), Ok)
    }

    fn make_room(&mut self, allowed: RegSet) -> Fallible<Reg> {
        let reg = self.victim(allowed).expect("an instruction's operands fit in the registers");
        self.evict(reg).map(|()| reg)
    }

    /// Has the operand at `index` read `value` from its register, which is one of `allowed` if it
    /// has to be loaded.
    pub(super) fn load(&mut self, index: usize, value: VReg, allowed: RegSet) -> Fallible<Reg> {
        let own = self.state[value].reg;
        let reg =
            own.map_or_else(|| self.obtain(value, allowed - self.step.sets.locked, None), Ok)?;
        if own.is_none() {
            self.move_to(value, reg);
        }
        self.lock(index, reg);
        self.expire_if_dying(value);
        Ok(reg)
    }

    /// Emits the moves into the registers that were written.
    #[inline]
    pub(super) fn commit_moves(&mut self) -> Fallible {
        for reg in self.step.sets.written {
            let value = self.step.gets[reg.index()];
            self.add_move(self.point(), value, self.origin(value), reg)?;
        }
        Ok(())
    }
}
