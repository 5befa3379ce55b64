//! Instructions with fixed registers, clobbers, late uses, early definitions or a stack map.

use super::super::registers::Residence;
use super::super::{Constraint, Operand, Role};
use super::Walk;
use super::inst::Operands;
use super::step::Sets;
use crate::mem::Fallible;
use crate::x64::{Reg, RegSet};

impl Walk<'_, '_> {
    /// Places the uses and the early definitions, and gets what lives on out of harm's way.
    #[inline(never)]
    pub(super) fn meet_constraints(&mut self, operands: Operands<'_>) -> Fallible {
        let inst = &self.function.insts[self.position as usize];
        let mut sets = Sets::default();
        sets.destroyed = inst.clobbers;
        if let Some(safepoint) = inst.safepoint {
            sets.unrooted = RegSet::ALLOCATABLE - self.function.root_registers(safepoint);
        }
        let mut early = RegSet::EMPTY;
        for (_, Operand { value, role, constraint }) in operands.iter() {
            let Constraint::Fixed(reg) = constraint else { continue };
            match role {
                Role::Def => sets.destroyed.insert(reg),
                Role::EarlyDef => early.insert(reg),
                _ if self.plan.registers.of[value].reg == Some(reg) => sets.locked.insert(reg),
                _ => {}
            }
        }
        sets.destroyed |= early;
        self.step.sets = sets;
        self.displace(early)?;
        self.step.sets.locked |= early;

        self.place_fixed_uses(operands)?;
        self.load_uses(operands)?;
        let registers = &self.plan.registers;
        let exposed =
            sets.destroyed | registers.select(sets.unrooted, |value| self.function.is_root(value));
        self.displace(registers.select(exposed, |value| !self.is_dying(value)))?;
        self.rehouse(inst.is_call())?;

        for (index, Operand { value, role, constraint }) in operands.iter() {
            let needs_register = match constraint {
                Constraint::Any => self.function.is_constant(value),
                _ => constraint == Constraint::Reg,
            };
            let reg = match role {
                Role::LateUse if needs_register => self.load(index, value, self.shelters(value))?,
                Role::EarlyDef if needs_register => {
                    let allowed = self.class_of(value) - sets.destroyed - self.step.sets.locked;
                    self.obtain(value, allowed, None)?
                }
                _ => continue,
            };
            self.lock(index, reg);
            self.step.sets.taken.insert(reg);
        }
        Ok(())
    }

    /// Makes the values in `regs` homeless.
    fn displace(&mut self, regs: RegSet) -> Fallible {
        for reg in regs & self.plan.registers.occupied {
            let value = self.dislodge(reg);
            self.step.homeless.push(value)?;
        }
        Ok(())
    }

    fn place_fixed_uses(&mut self, operands: Operands<'_>) -> Fallible {
        for (index, Operand { value, constraint, .. }) in operands.in_role(Role::Use) {
            let Constraint::Fixed(reg) = constraint else { continue };
            if !self.step.sets.locked.contains(reg) {
                self.displace(reg.into())?;
                let relocates = match self.plan.registers.of[value].reg {
                    Some(own) => self.is_dying(value) && !self.step.sets.locked.contains(own),
                    None => self.is_dying(value) || self.shelters(value).contains(reg),
                };
                if relocates { self.move_to(value, reg) } else { self.copy_to(value, reg) }
            }
            self.lock(index, reg);
        }
        Ok(())
    }

    /// Finds the homeless that live on another register, those wanted soonest first, or stores them.
    fn rehouse(&mut self, is_call: bool) -> Fallible {
        // Emptying a register for the sake of one call costs more than it saves.
        let may_evict = !is_call && !self.function.blocks[self.block].cold;
        let mut homeless = core::mem::replace(&mut self.step.homeless, self.arena.vec());
        let mut waiting = &mut homeless[..];
        while !waiting.is_empty() {
            if !self.free_among(RegSet::CALLEE_SAVED & self.available).is_empty() || !is_call {
                let soonest = (0..waiting.len()).min_by_key(|&i| self.dispensability(waiting[i]));
                waiting.swap(0, soonest.unwrap_or(0));
            }
            let value = waiting[0];
            waiting = &mut waiting[1..];
            let is_housed = self.plan.registers.of[value].reg.is_some();
            if is_housed || self.is_dying(value) || self.function.is_constant(value) {
                continue;
            }
            let allowed = self.shelters(value) - self.step.sets.locked;
            let mut refuge: Option<Reg> = self.choose(value, self.free_among(allowed), None);
            if refuge.is_none() && may_evict {
                refuge = self.victim_for(value, allowed);
                refuge.map_or(Ok(()), |reg| self.evict(reg))?;
            }
            match refuge {
                Some(reg) => self.move_to(value, reg),
                None => self.store(value)?,
            }
        }
        self.step.homeless = homeless;
        Ok(())
    }

    /// Notes the registers that hold roots, and lets go of what was needed until the end.
    #[inline(never)]
    pub(super) fn finish_constrained(&mut self, operands: Operands<'_>) -> Fallible {
        let (function, registers) = (self.function, &mut self.plan.registers);
        if function.insts[self.position as usize].safepoint.is_some() {
            let old = registers.occupied - self.step.sets.defined;
            let roots = registers.select(old, |value| function.is_root(value));
            self.plan.safepoints.push((self.position, registers.save(roots)?))?;
        }
        for (index, Operand { value, .. }) in operands.in_role(Role::LateUse) {
            let sequel = self.sight.sequels[index];
            let is_over = sequel.dies() && self.plan.records[value].busy_until <= self.position;
            let ended =
                [is_over.then_some(value), function.base_of(value).filter(|_| sequel.base_dies())];
            for value in ended.into_iter().flatten() {
                registers.release(registers.of[value].reg.map_or(RegSet::EMPTY, RegSet::from));
            }
        }
        while let Some(value) = self.step.homeless.pop() {
            if registers.of[value].reg.is_none() {
                registers.of[value] = Residence::default();
            }
        }
        Ok(())
    }
}
