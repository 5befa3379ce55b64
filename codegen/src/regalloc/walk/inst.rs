//! The uses and definitions of one instruction.

use stillpoint_mem::Fallible;

use super::super::{Assigned, Constraint, Role, VOperand, VReg};
use super::Walk;
use super::step::InstRegs;
use crate::register::{Reg, RegSet};

/// The operands of the instruction in hand.
#[derive(Clone, Copy)]
pub struct InstOperands<'a> {
    list: &'a [VOperand],
    /// The index of the first among the function's.
    first: usize,
}

impl InstOperands<'_> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (usize, VOperand)> {
        self.list.iter().enumerate().map(move |(index, &operand)| (self.first + index, operand))
    }

    #[inline]
    pub fn in_role(self, role: Role) -> impl Iterator<Item = (usize, VOperand)> {
        self.iter().filter(move |(_, operand)| operand.role == role)
    }

    /// Whether a definition overwrites the use at `index`.
    fn is_reused(self, index: usize) -> bool {
        let position = |from: u8| self.first + from as usize;
        self.list.iter().any(|operand| operand.constraint.reused().map(position) == Some(index))
    }
}

/// What is left to do for an instruction's operands.
#[derive(Default)]
struct Needs {
    loads: bool,
    tying: bool,
    describing: bool,
}

impl Walk<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn allocate_inst(&mut self) -> Fallible {
        let index = self.position as usize;
        let first = self.function.insts[index].operands.start as usize;
        let operands = InstOperands { list: self.function.operands_of(index), first };
        let constrained = self.ahead.constrained[index];
        self.step.sets = InstRegs::default();
        let Needs { loads, tying, describing } = self.note_uses(operands);
        if constrained {
            self.meet_constraints(operands)?;
        } else if loads {
            self.load_uses(operands)?;
        }
        if tying {
            self.tie_definitions(operands)?;
        }
        if describing {
            self.locate_lenient_uses(operands)?;
        }
        self.commit_moves()?;
        if self.is_tracing {
            let regs =
                self.state.select(self.state.occupied, |value| self.state[value].is_followed);
            self.plan.trace.push(self.state.save(regs)?)?;
        }
        self.state.release(self.step.sets.expiring);
        let unused = self.place_definitions(operands)?;
        if constrained {
            self.finish_constrained(operands)?;
        }
        self.state.release(unused);
        Ok(())
    }

    /// Notes next and last uses, and settles the uses whose values are in registers.
    #[inline]
    fn note_uses(&mut self, operands: InstOperands<'_>) -> Needs {
        let mut needs = Needs::default();
        for (index, VOperand { value, role, constraint }) in operands.iter() {
            if !role.is_use() {
                needs.tying |= constraint.reused().is_some();
                continue;
            }
            let (next, status) = (self.ahead.uses[index], &mut self.state[value]);
            let dying = role == Role::Use && next.ends(status, self.position);
            status.stamp = if dying { self.position + 1 } else { status.stamp };
            status.next_use = next.next_use().max(status.next_use);
            needs.describing |= matches!(constraint, Constraint::Any | Constraint::Anywhere);
            if constraint != Constraint::Anywhere {
                status.busy_until = status.busy_until.max(self.position);
            }
            match status.reg.filter(|_| constraint != Constraint::Anywhere) {
                Some(reg) => {
                    self.lock(index, reg);
                    self.step.sets.expiring.insert_if(dying, reg);
                }
                None => needs.loads = true,
            }
            if next.base_dies()
                && role == Role::Use
                && let Some(base) = self.function.base_of(value)
            {
                self.state[base].stamp = self.position + 1;
                needs.describing = true;
            }
        }
        needs
    }

    /// Brings into registers the early uses that need one. The others are left with a location that
    /// is no register.
    pub(super) fn load_uses(&mut self, operands: InstOperands<'_>) -> Fallible {
        for (index, VOperand { value, constraint, .. }) in operands.in_role(Role::Use) {
            let wanted = match constraint {
                Constraint::Fixed(_) => continue,
                Constraint::Anywhere => false,
                _ if self.state[value].reg.is_some() => true,
                Constraint::Any => self.state[value].is_constant,
                _ => !operands.is_reused(index),
            };
            if wanted {
                // A call can fix every register that a cold block has, and still need one for its target.
                let class = self.state[value].kind.class().registers()
                    & self.function.registers.allocatable;
                let unlocked = class - self.step.sets.locked;
                self.load(index, value, unlocked.narrowed_to(self.available))?;
            } else {
                self.locations[index] = Assigned::Constant(value);
            }
        }
        Ok(())
    }

    /// The register of the use at `index`, if a definition may overwrite it.
    #[inline]
    fn expendable_at(&self, index: usize) -> Option<Reg> {
        let sets = &self.step.sets;
        let needed = (self.state.occupied - sets.expiring) | sets.destroyed | sets.taken;
        self.locations[index].reg().filter(|&reg| !needed.contains(reg))
    }

    /// Gives each two-address definition the register of its use, copying the value if need be.
    #[inline]
    fn tie_definitions(&mut self, operands: InstOperands<'_>) -> Fallible {
        for (index, VOperand { value, constraint, .. }) in operands.iter() {
            let Some(from) = constraint.reused() else { continue };
            let (left, input) =
                (operands.first + from as usize, operands.list[from as usize].value);
            let hint = self.hint(value);
            let own = self.expendable_at(left);
            let reg = if matches!(constraint, Constraint::ReuseEither(_))
                && let Some(right) = self.expendable_at(left + 1)
                && (own.is_none() || hint == Some(right))
                && !self.preserved(input).is_empty()
            {
                self.step.sets.taken.insert(right);
                if self.locations[left].reg().is_none() {
                    self.load(left, input, self.preserved(input))?;
                }
                right
            } else if let Some(own) = own.filter(|&own| hint.is_none_or(|hint| hint == own)) {
                own
            } else {
                self.tie_elsewhere(value, left, input, hint)?
            };
            self.locations[index] = Assigned::Reg(reg);
            self.step.sets.taken.insert(reg);
        }
        Ok(())
    }

    /// The register for `value`, which overwrites the use of `input` at `index`, when the use's own
    /// is still needed or is not the one that `value` prefers.
    fn tie_elsewhere(
        &mut self,
        value: VReg,
        index: usize,
        input: VReg,
        hint: Option<Reg>,
    ) -> Fallible<Reg> {
        let sets = self.step.sets;
        let allowed = self.class_of(value) - sets.destroyed - sets.locked;
        let flows = self.state[value].flows_to.is_some();
        let reg = if let Some(own) = self.expendable_at(index) {
            let Some(hint) = self.relocation(value, hint).filter(|&hint| allowed.contains(hint))
            else {
                return Ok(own);
            };
            hint
        } else if let Some(own) =
            hint.filter(|&hint| flows && self.locations[index].reg() == Some(hint))
            && self.state[input].reg == Some(own)
            && !(sets.taken | sets.destroyed).contains(own)
            && let Some(other) = self.choose(input, self.free_among(self.preserved(input)), None)
        {
            // The old value steps aside, so that the new one is born where its parameter is.
            self.move_to(input, other);
            return Ok(own);
        } else {
            self.obtain(value, allowed, None)?
        };
        self.copy_to(input, reg);
        self.lock(index, reg);
        Ok(reg)
    }

    /// Describes the uses that take a value wherever it is, and marks what dies with them.
    fn locate_lenient_uses(&mut self, operands: InstOperands<'_>) -> Fallible {
        for (index, VOperand { value, role, constraint }) in operands.iter() {
            if !role.is_use() {
                continue;
            }
            self.expire_if_dying(value);
            if self.state[value].is_derived
                && let Some(base) = self.function.base_of(value)
            {
                self.expire_if_dying(base);
            }
            let lenient = matches!(constraint, Constraint::Any | Constraint::Anywhere);
            if !lenient || role == Role::Use && self.locations[index].reg().is_some() {
                continue;
            }
            let described = constraint == Constraint::Anywhere && self.state[value].is_constant;
            self.locations[index] = match self.state[value].reg {
                _ if described => Assigned::Constant(value),
                Some(reg) => {
                    self.step.sets.taken.insert_if(role == Role::LateUse, reg);
                    Assigned::Reg(reg)
                }
                None => {
                    self.store(value)?;
                    self.plan.in_slots.push(index as u32)?;
                    self.memory_of(value)?
                }
            };
        }
        Ok(())
    }

    #[inline]
    pub(super) fn expire_if_dying(&mut self, value: VReg) {
        if let Some(reg) = self.state[value].reg.filter(|_| self.is_dying(value)) {
            self.step.sets.expiring.insert(reg);
        }
    }

    /// Gives every definition its register, and returns those of the unused ones.
    #[inline]
    fn place_definitions(&mut self, operands: InstOperands<'_>) -> Fallible<RegSet> {
        let mut unused = RegSet::EMPTY;
        for (index, VOperand { value, role, constraint }) in operands.iter() {
            let reg = match (role, constraint) {
                (Role::Use | Role::LateUse, _) => continue,
                (_, Constraint::Fixed(reg)) => reg,
                _ if role == Role::EarlyDef || constraint.reused().is_some() => {
                    self.locations[index].reg().expect("it was placed with the uses")
                }
                _ => {
                    let source =
                        constraint.sources().map(|[from, _]| operands.first + from as usize);
                    let near = source.and_then(|source| self.locations[source].reg());
                    let sets = &self.step.sets;
                    self.obtain(value, self.class_of(value) - sets.destroyed - sets.taken, near)?
                }
            };
            self.locations[index] = Assigned::Reg(reg);
            self.step.sets.taken.insert(reg);
            self.step.sets.defined.insert(reg);
            self.define(value, reg);
            unused.insert_if(self.ahead.uses[index].dies(), reg);
        }
        Ok(unused)
    }
}
