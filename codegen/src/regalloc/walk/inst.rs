//! The uses and definitions of one instruction.
//!
//! Most instructions find their uses in registers, and one ready for their result. They take the short way,
//! through [`Walk::note_use`] and [`Walk::ready_register`] alone. The rest go on to [`Walk::shuffle`], which
//! would make the same choices for those.

use core::hint::select_unpredictable;

use stillpoint_mem::Fallible;

use super::super::liveness::Shape;
use super::super::next_use::NextUse;
use super::super::{Constraint, IxRange, Role, VOperand, VReg};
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

/// What a look at an instruction's uses has found.
#[derive(Clone, Copy, Default)]
struct Survey {
    /// The registers of the early uses that die, and of those that are read.
    expiring: RegSet,
    locked: RegSet,
    /// Some use is in no register, or is the last to need a base.
    is_unsettled: bool,
}

impl Walk<'_, '_, '_> {
    #[inline(always)]
    pub(super) fn allocate_inst(&mut self, range: IxRange, shape: Shape) -> Fallible {
        let first = range.start as usize;
        let operands = InstOperands { list: &self.function.operands[range.range()], first };
        if shape == Shape::Constrained {
            return self.shuffle_constrained(operands);
        }
        let (result, uses) = operands.list.split_at((shape == Shape::Result).into());
        let mut survey = Survey::default();
        for (at, &operand) in (first + result.len()..).zip(uses) {
            let early = VOperand { role: Role::Use, ..operand };
            self.registers[at] = self.note_use(early, self.ahead.uses[at], &mut survey);
        }
        if !(survey.is_unsettled | self.is_tracing) {
            let &[result] = result else {
                self.state.release(survey.expiring);
                return Ok(());
            };
            if !self.ahead.uses[first].dies()
                && let Some(reg) = self.ready_register(result, first, survey.expiring)
            {
                self.state.release(survey.expiring);
                self.registers[first] = Some(reg);
                self.define(result.value, reg);
                return Ok(());
            }
        }
        self.step.sets = InstRegs::reading(survey.locked, survey.expiring);
        self.shuffle(operands, shape == Shape::Result, survey.is_unsettled)
    }

    /// Notes what follows a use, and marks its value if that dies. Gives the register that it can read, if any.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn note_use(&mut self, operand: VOperand, next: NextUse, survey: &mut Survey) -> Option<Reg> {
        let VOperand { value, role, constraint } = operand;
        let (status, position) = (&mut self.state[value], self.position);
        let (is_early, is_read) = (role == Role::Use, !matches!(constraint, Constraint::Anywhere));
        let (dies, reg) = (is_early & next.ends(status, position), status.reg);
        let own = reg.map_or(RegSet::EMPTY, RegSet::from);
        status.next_use = next.next_use().max(status.next_use);
        status.stamp = select_unpredictable(dies, position + 1, status.stamp);
        survey.expiring |= select_unpredictable(dies, own, RegSet::EMPTY);
        if is_read {
            status.busy_until = status.busy_until.max(position);
            survey.locked |= if is_early { own } else { RegSet::EMPTY };
        } else if status.is_constant {
            // A constant that is only described needs no place.
            return None;
        }
        survey.is_unsettled |= reg.is_none();
        if next.base_dies()
            && let Some(base) = self.function.base_of(value).filter(|_| is_early)
        {
            (self.state[base].stamp, survey.is_unsettled) = (position + 1, true);
        }
        reg
    }

    /// The register for `result`, if it needs no move and no eviction. The operands start at `first`.
    #[inline(always)]
    fn ready_register(&self, result: VOperand, first: usize, expiring: RegSet) -> Option<Reg> {
        let VOperand { value, constraint, .. } = result;
        let source = |from: u8| self.registers[first + from as usize];
        let freed = |from: u8| source(from).filter(|&reg| expiring.contains(reg));
        let (left, right) = match constraint {
            Constraint::Reuse(from) => (freed(from), None),
            Constraint::ReuseEither(from) => (freed(from), freed(from + 1)),
            _ => {
                let free = self.class_of(value) - (self.state.occupied - expiring);
                return self.choose(
                    value,
                    free,
                    constraint.sources().and_then(|[from, _]| source(from)),
                );
            }
        };
        let hint = self.hint(value);
        if right.is_some() && (left.is_none() || hint == right) {
            return right;
        }
        left.filter(|_| hint == left || self.relocation(value, hint).is_none())
    }

    /// Allocates an instruction that is not constrained, but needs a load, a copy or an eviction.
    #[inline(never)]
    fn shuffle(
        &mut self,
        operands: InstOperands<'_>,
        has_result: bool,
        is_unsettled: bool,
    ) -> Fallible {
        let mut is_lenient = false;
        if is_unsettled {
            is_lenient = self.load_uses(operands)?;
        }
        if has_result {
            self.tie_definition(operands, 0)?;
        }
        // Making room may have moved a value that is only described.
        if is_lenient || self.step.sets.has_moved() {
            self.locate_lenient_uses(operands)?;
        }
        self.start_inst()?;
        if has_result {
            let unused = self.place_definition(operands, 0)?;
            self.state.release(unused);
        }
        Ok(())
    }

    /// As [`Self::shuffle`], for an instruction with any operands.
    #[inline(never)]
    fn shuffle_constrained(&mut self, operands: InstOperands<'_>) -> Fallible {
        // Which registers are read and which expire is only known once the constraints are met.
        let ignored = &mut Survey::default();
        for (at, operand) in operands.iter().filter(|(_, operand)| operand.role.is_use()) {
            self.registers[at] = self.note_use(operand, self.ahead.uses[at], ignored);
        }
        let is_lenient = self.meet_constraints(operands)?;
        let definitions =
            || (0..operands.list.len()).filter(|&at| !operands.list[at].role.is_use());
        for position in definitions() {
            self.tie_definition(operands, position)?;
        }
        if is_lenient {
            self.locate_lenient_uses(operands)?;
        }
        self.start_inst()?;
        let mut unused = RegSet::EMPTY;
        for position in definitions() {
            unused |= self.place_definition(operands, position)?;
        }
        self.finish_constrained(operands)?;
        self.state.release(unused);
        Ok(())
    }

    /// Makes the moves in front of the instruction, and lets go of the values that die as it reads them.
    #[inline]
    fn start_inst(&mut self) -> Fallible {
        self.commit_moves()?;
        if self.is_tracing {
            self.trace()?;
        }
        self.state.release(self.step.sets.expiring);
        Ok(())
    }

    #[cold]
    fn trace(&mut self) -> Fallible {
        let regs = self.state.select(self.state.occupied, |value| self.state[value].is_followed);
        self.plan.trace.push(self.state.save(regs)?)
    }

    /// Brings into registers the early uses that need one. Says whether [`Self::locate_lenient_uses`] has
    /// anything to do.
    pub(super) fn load_uses(&mut self, operands: InstOperands<'_>) -> Fallible<bool> {
        let mut is_lenient = false;
        for (index, VOperand { value, role, constraint }) in operands.iter() {
            if role != Role::Use {
                is_lenient |= role == Role::LateUse;
                continue;
            }
            let status = &self.state[value];
            is_lenient |= status.is_derived;
            match (constraint, status.reg) {
                (Constraint::Fixed(_), _) => {}
                (Constraint::Anywhere, _) => is_lenient = true,
                (_, Some(reg)) => {
                    self.lock(index, reg);
                    self.expire_if_dying(value);
                }
                (Constraint::Any, None) if !status.is_constant => {
                    (self.registers[index], is_lenient) = (None, true);
                }
                (Constraint::Reg, None) if operands.is_reused(index) => {
                    self.registers[index] = None
                }
                _ => {
                    // A call can fix every register that a cold block has, and still need one for its target.
                    let class =
                        status.kind.class().registers() & self.function.registers.allocatable;
                    let unlocked = class - self.step.sets.locked;
                    self.load(index, value, unlocked.narrowed_to(self.available))?;
                }
            }
        }
        Ok(is_lenient)
    }

    /// The register of the use at `index`, if a definition may overwrite it.
    #[inline]
    fn expendable_at(&self, index: usize) -> Option<Reg> {
        let sets = &self.step.sets;
        let needed = (self.state.occupied - sets.expiring) | sets.destroyed | sets.taken;
        self.registers[index].filter(|&reg| !needed.contains(reg))
    }

    /// Gives the definition at `position`, if it has two addresses, the register of its use. That may take a
    /// copy of the value.
    #[inline]
    fn tie_definition(&mut self, operands: InstOperands<'_>, position: usize) -> Fallible {
        operands.list[position]
            .constraint
            .reused()
            .map_or(Ok(()), |from| self.tie(operands, position, from))
    }

    #[inline(never)]
    fn tie(&mut self, operands: InstOperands<'_>, position: usize, from: u8) -> Fallible {
        let VOperand { value, constraint, .. } = operands.list[position];
        let (left, input) = (operands.first + from as usize, operands.list[from as usize].value);
        let hint = self.hint(value);
        let own = self.expendable_at(left);
        let reg = if matches!(constraint, Constraint::ReuseEither(_))
            && let Some(right) = self.expendable_at(left + 1)
            && (own.is_none() || hint == Some(right))
            && !self.preserved(input).is_empty()
        {
            self.step.sets.taken.insert(right);
            if self.registers[left].is_none() {
                self.load(left, input, self.preserved(input))?;
            }
            right
        } else if let Some(own) = own.filter(|&own| hint.is_none_or(|hint| hint == own)) {
            own
        } else {
            self.tie_elsewhere(value, left, input, hint)?
        };
        self.registers[operands.first + position] = Some(reg);
        self.step.sets.taken.insert(reg);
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
        } else if let Some(own) = hint.filter(|&hint| flows && self.registers[index] == Some(hint))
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
            let is_open = match constraint {
                Constraint::Anywhere => true,
                Constraint::Any => role == Role::LateUse || self.registers[index].is_none(),
                _ => false,
            };
            if !is_open {
                continue;
            }
            let described = constraint == Constraint::Anywhere && self.state[value].is_constant;
            self.registers[index] = match self.state[value].reg {
                _ if described => None,
                Some(reg) => {
                    self.step.sets.taken.insert_if(role == Role::LateUse, reg);
                    Some(reg)
                }
                None => {
                    self.store(value)?;
                    self.use_memory(value)?;
                    None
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

    /// Gives the definition at `position` its register, and returns that if nothing uses it.
    #[inline(always)]
    fn place_definition(
        &mut self,
        operands: InstOperands<'_>,
        position: usize,
    ) -> Fallible<RegSet> {
        let (index, VOperand { value, role, constraint }) =
            (operands.first + position, operands.list[position]);
        let reg = match constraint {
            Constraint::Fixed(reg) => reg,
            _ if role == Role::EarlyDef || constraint.reused().is_some() => {
                self.registers[index].expect("it was placed with the uses")
            }
            _ => {
                let source = constraint.sources().map(|[from, _]| operands.first + from as usize);
                let near = source.and_then(|source| self.registers[source]);
                let sets = &self.step.sets;
                self.obtain(value, self.class_of(value) - sets.destroyed - sets.taken, near)?
            }
        };
        self.registers[index] = Some(reg);
        self.step.sets.taken.insert(reg);
        self.step.sets.defined.insert(reg);
        self.define(value, reg);
        Ok(if self.ahead.uses[index].dies() { reg.into() } else { RegSet::EMPTY })
    }
}
