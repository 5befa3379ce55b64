//! What a checker of the final bytes cannot tell from them: types, and nothing about liveness.

use stillpoint_mem::Fallible;

use super::FunctionEmitter;
use crate::ir::Type;
use crate::x64::{Note, Nullary, Reg};

impl FunctionEmitter<'_, '_> {
    #[inline]
    pub fn keeps_notes(&self) -> bool {
        self.out.object.notes.is_some()
    }

    /// Notes the type of a register that was just written, where the instruction does not show it.
    #[inline(never)]
    pub fn holds(&mut self, reg: Reg, ty: Type) {
        if self.keeps_notes() && self.asm.is_at_label() {
            self.asm.nullary(Nullary::Nop);
        }
        self.add_note(Note::Holds(reg, ty));
    }

    #[inline]
    pub(super) fn add_note(&mut self, note: Note) {
        if self.keeps_notes() {
            self.asm.note(self.notes.push((self.asm.position(), note)));
        }
    }

    pub(super) fn record_notes(&mut self, start: u32) -> Fallible {
        let Some(out) = &mut self.out.object.notes else { return Ok(()) };
        for (&offset, &data) in self.slots.iter().zip(self.function.slots.values()) {
            out.extend(offset.map(|offset| (start, Note::Slot { offset, data })))?;
        }
        out.extend(self.notes.iter().map(|&(position, note)| (self.asm.offset(position), note)))
    }
}
