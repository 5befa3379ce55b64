//! Parallel moves, for edges and calls.
//!
//! Every register that one of them reads is locked first. A move to any other register can then be made at
//! once, and most are. The rest wait for the emitter's resolver.
//!
//! ```text
//! rdi <- rbx, rsi <- rdx, rdx <- [rbp-40]     =>    mov rdi, rbx; mov rsi, rdx      at once
//!                                                   mov rdx, [rbp-40]               by the resolver
//! ```

use super::SinglePass;
use crate::ir::Value;
use crate::x64::{Loc, Reg, RegClass};

impl SinglePass<'_, '_> {
    /// Passes `value` in `to`.
    #[inline]
    pub(super) fn pass_in(&mut self, to: Reg, value: Value) {
        if self.register_of(value) != Some(to) {
            self.move_into(to, value);
        }
    }

    /// As [`Self::pass_in`], for a value that is elsewhere.
    #[inline(never)]
    pub(super) fn move_into(&mut self, to: Reg, value: Value) {
        // Making a float may take a temporary, and only the whole group knows which is free.
        match (RegClass::General.allocatable() - self.locked).contains(to) {
            true => self.fetch(to, value),
            false => self.add_move(to.into(), value),
        }
    }

    /// Leaves the move of `value` to the emitter's resolver.
    #[inline(never)]
    pub(super) fn add_move(&mut self, to: Loc, value: Value) {
        let from = self.source(value);
        self.e.add_move(to, from, self.bytes(value));
    }
}
