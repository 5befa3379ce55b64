//! What a tier tells the emitter about the values that debug records name.

use super::FunctionEmitter;
use crate::ir::Value;
use crate::x64::{CodePos, Rvalue};

impl FunctionEmitter<'_, '_> {
    /// Whether the function has debug records. If not, nothing needs to be reported.
    #[inline]
    pub fn has_variables(&self) -> bool {
        cfg!(feature = "debug") && !self.function.debug_records.is_empty()
    }

    /// Whether [`Self::set_origin`] matters for more than calls, polls and faults.
    pub fn wants_every_origin(&self) -> bool {
        self.has_variables() || self.out.all_lines
    }

    /// Says that the code from here on is made from the instruction `inst`.
    #[inline]
    pub fn set_origin(&mut self, inst: Value) {
        self.set_place(self.function.place_of(inst));
        self.note_origin(inst);
    }

    #[inline]
    pub(super) fn note_origin(&mut self, inst: Value) {
        if self.has_variables() {
            self.asm.note(self.origins.push((self.asm.position(), inst)));
        }
    }

    /// Says where `value` is from `start` up to `end`. That comes after all that was said of it.
    pub fn value_at(&mut self, value: Value, at: Rvalue, start: CodePos, end: CodePos) {
        self.asm.note(self.locations.extend(at.location().map(|at| (value, at, [start, end]))));
    }

    /// Adds the function's variables to the object, once its code is laid out.
    #[cfg(feature = "debug")]
    #[inline(never)]
    pub(super) fn record_variables(&mut self) -> stillpoint_mem::Fallible {
        use crate::x64::{Loc, Reg, abi};

        if !self.has_variables() {
            return Ok(());
        }
        let (f, module, offset) = (self.function, self.module, |at| self.asm.offset(at));
        let arena = &stillpoint_mem::Arena::new(*self.origins.allocator());
        let origins = self.origins.iter().map(|&(start, inst)| (offset(start), inst));
        let locations = self.locations.iter().map(|&(value, at, it)| (value, (at, it.map(offset))));
        let in_frame = |(_, loc)| if let Loc::Frame(offset) = loc { Some(offset) } else { None };
        self.out.object.variables.lower(&crate::debug::EmittedFunction {
            f,
            module,
            origins: arena.collect(origins)?,
            locations: arena.collect(locations)?,
            slots: &self.slots,
            arguments: arena.collect(abi::parameters(module, f.id).map(in_frame))?,
            context: Reg::CONTEXT,
        })
    }
}
