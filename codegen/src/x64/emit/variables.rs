//! What a tier tells the emitter about the values that debug records name.

use stillpoint_mem::Fallible;

use super::FunctionEmitter;
use crate::debug::Emitted;
use crate::ir::Value;
use crate::x64::{Position, Source};

impl FunctionEmitter<'_, '_> {
    /// Whether the function has debug records. If not, nothing needs to be reported.
    #[inline]
    pub fn has_variables(&self) -> bool {
        self.has_variables
    }

    /// Whether [`Self::set_origin`] matters for more than calls, polls and faults.
    pub fn wants_every_origin(&self) -> bool {
        self.has_variables || self.out.all_lines
    }

    /// Says that the code from here on is made from the instruction `inst`.
    #[inline]
    pub fn set_origin(&mut self, inst: Value) {
        self.set_place(self.function.place_of(inst));
        if self.has_variables {
            self.asm.note(self.trail.origins.push((self.asm.position(), inst)));
        }
    }

    /// Says where `value` is from `start` up to `end`. That comes after all that was said of it.
    pub fn value_at(&mut self, value: Value, at: Source, start: Position, end: Position) {
        let stay = at.location().map(|location| (value, location, [start, end]));
        self.asm.note(self.trail.stays.extend(stay));
    }

    pub(super) fn record_variables(&mut self) -> Fallible {
        if !self.has_variables {
            return Ok(());
        }
        let (f, module) = (self.function, self.module);
        let emitted = Emitted { f, module, asm: &self.asm, trail: &self.trail, slots: &self.slots };
        self.out.variables.lower(&emitted)
    }
}
