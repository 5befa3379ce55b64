//! The short way through an instruction that needs no move, which most do not.
//!
//! It makes the same choices as the general way, and gives up before it changes any register.

use super::super::{Assigned, Constraint, Role, VReg};
use super::Walk;
use crate::register::{Reg, RegSet};

impl Walk<'_, '_, '_> {
    /// Allocates the instruction in hand, if its uses are in registers and it has at most one
    /// definition, for which a register is ready.
    #[inline]
    pub(super) fn try_plain_inst(&mut self) -> bool {
        let position = self.position;
        if self.ahead.constrained[position as usize] || self.is_tracing {
            return false;
        }
        let range = self.function.insts[position as usize].operands.range();
        if range.is_empty() {
            return true;
        }
        let (operands, uses) =
            (&self.function.operands[range.clone()], &self.ahead.uses[range.clone()]);
        let locations = &mut self.locations[range.clone()];
        let (mut expiring, mut definition) = (RegSet::EMPTY, None);
        for (index, operand) in operands.iter().enumerate() {
            let next = uses[index];
            if operand.role == Role::Def {
                if definition.replace(index).is_some() || next.dies() {
                    return false;
                }
                continue;
            }
            let status = &mut self.state[operand.value];
            let Some(reg) = status.reg.filter(|_| !next.base_dies()) else { return false };
            if operand.constraint != Constraint::Anywhere {
                status.busy_until = status.busy_until.max(position);
            } else if status.is_constant {
                return false;
            }
            status.next_use = next.next_use().max(status.next_use);
            expiring.insert_if(next.ends(status, position), reg);
            locations[index] = Assigned::Reg(reg);
        }
        let Some(index) = definition else {
            self.state.release(expiring);
            return true;
        };
        let (value, constraint) = (operands[index].value, operands[index].constraint);
        let source = |from: u8| self.locations[range.start + from as usize].reg();
        let reg = match constraint {
            Constraint::Reuse(from) => self.reusable(value, [source(from), None], expiring),
            Constraint::ReuseEither(from) => {
                self.reusable(value, [from, from + 1].map(source), expiring)
            }
            _ => {
                let free = self.class_of(value) - (self.state.occupied - expiring);
                self.choose(value, free, constraint.sources().and_then(|[from, _]| source(from)))
            }
        };
        let Some(reg) = reg else { return false };
        self.state.release(expiring);
        self.locations[range.start + index] = Assigned::Reg(reg);
        self.define(value, reg);
        true
    }

    /// The one of `sources` that `value` takes, if it is expiring and no other is preferred.
    #[inline]
    fn reusable(&self, value: VReg, sources: [Option<Reg>; 2], expiring: RegSet) -> Option<Reg> {
        let [left, right] = sources.map(|source| source.filter(|&reg| expiring.contains(reg)));
        let hint = self.hint(value);
        if right.is_some() && (left.is_none() || hint == right) {
            return right;
        }
        left.filter(|_| hint == left || self.relocation(value, hint).is_none())
    }
}
