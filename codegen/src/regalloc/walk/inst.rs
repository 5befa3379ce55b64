//! The uses and definitions of one instruction.

use super::super::{Constraint, Location, Operand, Role, VReg};
use super::Walk;
use super::step::Sets;
use crate::mem::Fallible;
use crate::x64::{Reg, RegSet};

/// The operands of the instruction in hand.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    list: &'a [Operand],
    /// The index of the first among the function's.
    first: usize,
}

impl Operands<'_> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (usize, Operand)> {
        (self.first..).zip(self.list.iter().copied())
    }

    #[inline]
    pub fn in_role(self, role: Role) -> impl Iterator<Item = (usize, Operand)> {
        self.iter().filter(move |(_, operand)| operand.role == role)
    }

    /// Whether a definition overwrites the use at `index`.
    fn is_reused(self, index: usize) -> bool {
        self.list.iter().any(|operand| match operand.constraint {
            Constraint::Reuse(from) | Constraint::ReuseEither(from) => {
                self.first + from as usize == index
            }
            _ => false,
        })
    }
}

impl Walk<'_, '_> {
    #[inline]
    pub(super) fn allocate_inst(&mut self) -> Fallible {
        let index = self.position as usize;
        let first = self.function.insts[index].operands.start as usize;
        let operands = Operands { list: self.function.operands_of(index), first };
        let constrained = self.sight.constrained[index];
        self.step.sets = Sets::default();
        let (settled, two_address) = self.note_uses(operands);
        if constrained {
            self.meet_constraints(operands)?;
        } else if !settled {
            self.load_uses(operands)?;
        }
        if two_address {
            self.tie_definitions(operands)?;
        }
        if constrained || !settled {
            self.locate_lenient_uses(operands)?;
        }
        self.commit_moves()?;
        if let Some(watched) = self.watched {
            let registers = &mut self.plan.registers;
            let regs = registers.select(registers.occupied, |value| watched.contains(value));
            self.plan.trace.push(registers.save(regs)?)?;
        }
        self.plan.registers.release(self.step.sets.expiring);
        let unused = self.place_definitions(operands)?;
        if constrained {
            self.finish_constrained(operands)?;
        }
        self.plan.registers.release(unused);
        Ok(())
    }

    /// Notes next and last uses, and settles the uses whose values are in registers. Says whether
    /// that was all of them, and whether a definition reuses one.
    #[inline]
    fn note_uses(&mut self, operands: Operands<'_>) -> (bool, bool) {
        let (mut settled, mut two_address) = (true, false);
        for (index, Operand { value, role, constraint }) in operands.iter() {
            if !role.is_use() {
                two_address |=
                    matches!(constraint, Constraint::Reuse(_) | Constraint::ReuseEither(_));
                continue;
            }
            let sequel = self.sight.sequels[index];
            let next_use = &mut self.sight.hints[value].next_use;
            *next_use = sequel.next_use().max(*next_use);
            let record = &mut self.plan.records[value];
            // Only a constant that a loop keeps is busy after its last use in a block.
            let dying = sequel.dies() && role == Role::Use && record.busy_until <= self.position;
            record.died_at = if dying { self.position + 1 } else { record.died_at };
            if constraint == Constraint::Anywhere {
                settled = false;
            } else {
                record.busy_until = record.busy_until.max(self.position);
                match self.plan.registers.of[value].reg {
                    Some(reg) => {
                        self.lock(index, reg);
                        self.step.sets.expiring |=
                            RegSet::from_bits(u32::from(dying) << reg.index());
                    }
                    None => settled = false,
                }
            }
            if sequel.base_dies()
                && role == Role::Use
                && let Some(base) = self.function.base_of(value)
            {
                self.plan.records[base].died_at = self.position + 1;
                settled = false;
            }
        }
        (settled, two_address)
    }

    /// Brings into registers the early uses that need one, or would gain from one. The others are
    /// left with a location that is no register.
    pub(super) fn load_uses(&mut self, operands: Operands<'_>) -> Fallible {
        for (index, Operand { value, constraint, .. }) in operands.in_role(Role::Use) {
            let class = self.class_of(value);
            let wanted = match constraint {
                Constraint::Fixed(_) => continue,
                Constraint::Anywhere => false,
                _ if self.plan.registers.of[value].reg.is_some() => true,
                Constraint::Any => {
                    self.function.is_constant(value)
                        || !self.is_dying(value)
                            && self.sight.hints[value].next_use
                                < self.function.blocks[self.block].insts.end
                            && !self.free_among(class - self.reserved).is_empty()
                            && self.is_wanted_soon(value)
                }
                _ => !operands.is_reused(index),
            };
            if wanted {
                self.load(index, value, class)?;
            } else {
                self.locations[index] = Location::Constant(value);
            }
        }
        Ok(())
    }

    /// The register of the operand at `index`, if it has been given one.
    #[inline]
    fn register_at(&self, index: usize) -> Option<Reg> {
        match self.locations[index] {
            Location::Reg(reg) => Some(reg),
            _ => None,
        }
    }

    /// The register of the use at `index`, if a definition may overwrite it.
    #[inline]
    fn expendable_at(&self, index: usize) -> Option<Reg> {
        let sets = &self.step.sets;
        let needed = (self.plan.registers.occupied - sets.expiring) | sets.destroyed | sets.taken;
        self.register_at(index).filter(|&reg| !needed.contains(reg))
    }

    /// Gives each two-address definition the register of its use, copying the value if need be.
    #[inline]
    fn tie_definitions(&mut self, operands: Operands<'_>) -> Fallible {
        for (index, Operand { value, constraint, .. }) in operands.iter() {
            let (Constraint::Reuse(from) | Constraint::ReuseEither(from)) = constraint else {
                continue;
            };
            let (left, input) =
                (operands.first + from as usize, operands.list[from as usize].value);
            let wish = self.wish(value);
            let mut reg = self.expendable_at(left);
            if matches!(constraint, Constraint::ReuseEither(_))
                && let Some(right) = self.expendable_at(left + 1)
                && (reg.is_none() || wish == Some(right))
                && !self.shelters(input).is_empty()
            {
                self.step.sets.taken.insert(right);
                if self.register_at(left).is_none() {
                    self.load(left, input, self.shelters(input))?;
                }
                reg = Some(right);
            } else if reg.is_none() || wish.is_some() && wish != reg {
                reg = Some(self.tie_elsewhere(value, left, input, wish)?);
            }
            let reg = reg.expect("every case gives a register");
            self.locations[index] = Location::Reg(reg);
            self.step.sets.taken.insert(reg);
        }
        Ok(())
    }

    /// The register for `value`, which overwrites the use of `input` at `index`, when the use's own
    /// is still needed or is not the one that `value` wishes for.
    fn tie_elsewhere(
        &mut self,
        value: VReg,
        index: usize,
        input: VReg,
        wish: Option<Reg>,
    ) -> Fallible<Reg> {
        let sets = self.step.sets;
        let allowed = self.class_of(value) - sets.destroyed - sets.locked;
        let hint = self.sight.hints[value];
        let flows = hint.flows_to.is_some();
        let reg = if let Some(own) = self.expendable_at(index) {
            // A copy here is cheaper than one on an edge, which may need a jump of its own.
            let free = self.free_among(allowed) - hint.avoid;
            let Some(wish) = wish.filter(|&wish| flows && free.contains(wish)) else {
                return Ok(own);
            };
            wish
        } else if let Some(own) =
            wish.filter(|&wish| flows && self.register_at(index) == Some(wish))
            && self.plan.registers.of[input].reg == Some(own)
            && !(sets.taken | sets.destroyed).contains(own)
            && let Some(refuge) = self.choose(input, self.free_among(self.shelters(input)), None)
        {
            // The old value steps aside, so that the new one is born where its parameter is.
            self.move_to(input, refuge);
            return Ok(own);
        } else {
            self.obtain(value, allowed, None)?
        };
        self.copy_to(input, reg);
        self.lock(index, reg);
        Ok(reg)
    }

    /// Describes the uses that take a value wherever it is, and marks what dies with them.
    fn locate_lenient_uses(&mut self, operands: Operands<'_>) -> Fallible {
        for (index, Operand { value, role, constraint }) in operands.iter() {
            if !role.is_use() {
                continue;
            }
            for value in [Some(value), self.function.base_of(value)].into_iter().flatten() {
                if let Some(reg) =
                    self.plan.registers.of[value].reg.filter(|_| self.is_dying(value))
                {
                    self.step.sets.expiring.insert(reg);
                }
            }
            let lenient = matches!(constraint, Constraint::Any | Constraint::Anywhere);
            if !lenient || role == Role::Use && self.register_at(index).is_some() {
                continue;
            }
            let described = constraint == Constraint::Anywhere && self.function.is_constant(value);
            self.locations[index] = match self.plan.registers.of[value].reg {
                _ if described => Location::Constant(value),
                Some(reg) => {
                    if role == Role::LateUse {
                        self.step.sets.taken.insert(reg);
                    }
                    Location::Reg(reg)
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

    /// Gives every definition its register, and returns those of the unused ones.
    #[inline]
    fn place_definitions(&mut self, operands: Operands<'_>) -> Fallible<RegSet> {
        let mut unused = RegSet::EMPTY;
        for (index, Operand { value, role, constraint }) in operands.iter() {
            let reg = match (role, constraint) {
                (Role::Use | Role::LateUse, _) => continue,
                (_, Constraint::Fixed(reg)) => reg,
                (Role::EarlyDef, _) | (_, Constraint::Reuse(_) | Constraint::ReuseEither(_)) => {
                    self.register_at(index).expect("it was placed with the uses")
                }
                _ => {
                    let near = match constraint {
                        Constraint::Prefer(from) => {
                            self.register_at(operands.first + from as usize)
                        }
                        _ => None,
                    };
                    let sets = &self.step.sets;
                    self.obtain(value, self.class_of(value) - sets.destroyed - sets.taken, near)?
                }
            };
            self.locations[index] = Location::Reg(reg);
            self.step.sets.taken.insert(reg);
            self.step.sets.defined.insert(reg);
            self.give_birth(value, reg);
            unused |= RegSet::from_bits(u32::from(self.sight.sequels[index].dies()) << reg.index());
        }
        Ok(unused)
    }
}
