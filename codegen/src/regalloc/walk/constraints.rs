//! Instructions with fixed registers, clobbers, late uses, early definitions or a stack map.

use stillpoint_mem::{Fallible, sort};

use super::super::{Constraint, Role, VOperand, VReg};
use super::Walk;
use super::inst::InstOperands;
use super::step::InstRegs;
use crate::register::RegSet;

impl Walk<'_, '_, '_> {
    /// Places the uses and the early definitions, and gets what lives on out of harm's way. Gives what
    /// [`Self::load_uses`] does.
    #[inline(never)]
    pub(super) fn meet_constraints(&mut self, operands: InstOperands<'_>) -> Fallible<bool> {
        let inst = &self.function.insts[self.position as usize];
        let mut sets = InstRegs::default();
        sets.destroyed = inst.clobbers;
        if let Some(safepoint) = inst.safepoint {
            sets.unrooted =
                self.function.registers.allocatable - self.function.root_registers(safepoint);
        }
        let mut early = RegSet::EMPTY;
        for (_, VOperand { value, role, constraint }) in operands.iter() {
            let Constraint::Fixed(reg) = constraint else { continue };
            match role {
                Role::Def => sets.destroyed.insert(reg),
                Role::EarlyDef => early.insert(reg),
                _ if self.state[value].reg == Some(reg) => sets.locked.insert(reg),
                _ => {}
            }
        }
        sets.destroyed |= early;
        self.step.sets = sets;
        self.displace(early)?;
        self.step.sets.locked |= early;

        self.place_fixed_uses(operands)?;
        let is_lenient = self.load_uses(operands)?;
        let state = &self.state;
        let exposed = sets.destroyed | state.select(sets.unrooted, |value| state[value].is_root());
        self.displace(state.select(exposed, |value| !self.is_dying(value)))?;
        if !self.step.displaced.is_empty() {
            self.relocate_displaced(self.function.registers.is_call(inst))?;
        }

        for (index, VOperand { value, role, constraint }) in operands.iter() {
            let needs_register = match constraint {
                Constraint::Any => self.state[value].is_constant,
                _ => constraint == Constraint::Reg,
            };
            let reg = match role {
                Role::LateUse if needs_register => {
                    self.load(index, value, self.preserved(value))?
                }
                Role::EarlyDef if needs_register => {
                    let allowed = self.class_of(value) - sets.destroyed - self.step.sets.locked;
                    self.obtain(value, allowed, None)?
                }
                _ => continue,
            };
            self.lock(index, reg);
            self.step.sets.taken.insert(reg);
        }
        Ok(is_lenient)
    }

    /// Makes the values in `regs` homeless.
    #[inline]
    fn displace(&mut self, regs: RegSet) -> Fallible {
        for reg in regs & self.state.occupied {
            let value = self.vacate(reg);
            self.step.displaced.push(value)?;
        }
        Ok(())
    }

    fn place_fixed_uses(&mut self, operands: InstOperands<'_>) -> Fallible {
        for (index, VOperand { value, constraint, .. }) in operands.in_role(Role::Use) {
            let Constraint::Fixed(reg) = constraint else { continue };
            if !self.step.sets.locked.contains(reg) {
                self.displace(reg.into())?;
                let relocates = match self.state[value].reg {
                    Some(own) => self.is_dying(value) && !self.step.sets.locked.contains(own),
                    None => self.is_dying(value) || self.preserved(value).contains(reg),
                };
                if relocates { self.move_to(value, reg) } else { self.copy_to(value, reg) }
            }
            self.lock(index, reg);
            self.expire_if_dying(value);
        }
        Ok(())
    }

    /// Finds the homeless that live on another register, those wanted soonest first, or stores them.
    fn relocate_displaced(&mut self, is_call: bool) -> Fallible {
        let mut may_evict = !self.function.blocks[self.block].cold;
        while let Some(value) = self.step.displaced.pop() {
            let status = &self.state[value];
            if self.is_dying(value) {
                self.step.dropped.push(value)?;
            } else if status.reg.is_none()
                && !status.is_constant
                && (status.is_unstored || !is_call)
            {
                // After a call, loading a clean value is no dearer than moving it before.
                let rank = self.eviction_score(value).min(u32::MAX.into());
                self.step.ranked.push(!rank << 32 | u64::from(value.0))?;
            }
        }
        sort(&mut self.step.ranked);
        while let Some(value) = self.step.ranked.pop().map(|rank| VReg(rank as u32)) {
            if self.state[value].reg.is_some() {
                continue;
            }
            let allowed = self.preserved(value) - self.step.sets.locked;
            let mut other = self.choose(value, self.free_among(allowed), None);
            if other.is_none() && may_evict && !allowed.is_empty() {
                other = self.victim_for(value, allowed);
                // Those that follow are wanted even later.
                may_evict = other.is_some();
                other.map_or(Ok(()), |reg| self.evict(reg))?;
            }
            match other {
                Some(reg) => self.move_to(value, reg),
                None => self.store(value)?,
            }
        }
        Ok(())
    }

    /// Notes the registers that hold roots, and lets go of what was needed until the end.
    #[inline(never)]
    pub(super) fn finish_constrained(&mut self, operands: InstOperands<'_>) -> Fallible {
        let (function, state) = (self.function, &mut self.state);
        if function.insts[self.position as usize].safepoint.is_some() {
            let old = state.occupied - self.step.sets.defined;
            let roots = state.select(old, |value| state[value].is_root());
            self.plan.safepoints.push((self.position, state.save(roots)?))?;
        }
        for (index, VOperand { value, .. }) in operands.in_role(Role::LateUse) {
            let next = self.ahead.uses[index];
            let is_over = next.ends(&state[value], self.position);
            let ended =
                [is_over.then_some(value), function.base_of(value).filter(|_| next.base_dies())];
            for value in ended.into_iter().flatten() {
                state.release(state[value].reg.map_or(RegSet::EMPTY, RegSet::from));
            }
        }
        while let Some(value) = self.step.dropped.pop() {
            state[value].is_unstored = false;
        }
        Ok(())
    }
}
