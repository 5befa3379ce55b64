//! The layout of a frame, and the code that makes and unmakes one.
//!
//! ```text
//!            stack arguments
//! rbp + 8    return address
//! rbp        the caller's rbp
//! rbp - 8    the callee-saved registers in use, by ascending number
//!            spill slots and the IR's slots, in the order in which they are asked for
//! rsp        outgoing arguments
//! ```
//!
//! Slots are addressed from `rbp` and arguments from `rsp`, so each has its address before the
//! frame has a size.

use core::mem::offset_of;

use super::{
    Address, Alu, Cond, Displacement, Encoder, Nullary, Reg, RegSet, Scale, Size, frame_offset,
};
use crate::context::{Context, DISPLACED_RETURN, UNCHECKED_FRAME};

/// Keeps every offset within a displacement.
const MAX_FRAME: u64 = Displacement::LIMIT as u64;
/// More roots than this in a row are cleared by a loop.
const UNROLLED_ROOTS: u32 = 8;

/// A frame that is being laid out.
#[derive(Debug, Default)]
pub(crate) struct FrameBuilder {
    /// The bytes in use under `rbp`.
    depth: u64,
    outgoing: u32,
    copied: u32,
    has_slots: bool,
    pub(super) has_calls: bool,
    /// `rbp` must be set, for the walker or to reach slots and arguments.
    pub(super) needs_pointer: bool,
}

impl FrameBuilder {
    /// An empty frame, with room to save any of `may_save`.
    pub fn new(may_save: RegSet) -> Self {
        let depth = 8 * (may_save & RegSet::CALLEE_SAVED).len() as u64;
        FrameBuilder { depth, ..Self::default() }
    }

    /// Keeps the word at [`DISPLACED_RETURN`] free. No slot has been made yet.
    pub(super) fn reserve_displaced_return(&mut self) {
        const _: () = assert!(DISPLACED_RETURN < -8 * RegSet::CALLEE_SAVED.len() as i32);
        (self.depth, self.has_slots) = (DISPLACED_RETURN.unsigned_abs().into(), true);
        self.needs_pointer = true;
    }

    /// A new slot, as its offset from `rbp`. The alignment is a power of two, up to 16.
    #[inline]
    pub fn allocate(&mut self, size: u32, align: u32) -> i32 {
        let mask = u64::from(align) - 1;
        self.depth = (self.depth + u64::from(size) + mask) & !mask;
        (self.has_slots, self.needs_pointer) = (true, true);
        -(self.depth.min(MAX_FRAME) as i32)
    }

    pub(super) fn note_call(&mut self, stack_bytes: u32, copied: u32) {
        self.copied = self.copied.max(copied);
        self.outgoing = self.outgoing.max(stack_bytes);
        (self.has_calls, self.needs_pointer) = (true, true);
    }

    /// The final layout, unless the frame is too large for any stack.
    pub(super) fn finish(&self, used: RegSet) -> Option<FrameLayout> {
        let saved = used & RegSet::CALLEE_SAVED;
        let pushed = 8 * saved.len() as u64;
        let size = if self.has_slots { self.depth } else { pushed } + u64::from(self.outgoing);
        let size = if self.needs_pointer { size.next_multiple_of(16) } else { size };
        let has_pointer = self.needs_pointer || !saved.is_empty();
        (size < MAX_FRAME).then_some(FrameLayout {
            has_pointer,
            saved,
            size: size as u32,
            copied: self.copied,
        })
    }
}

/// The frame of a compiled function.
///
/// Its prologue is `endbr64` if the target asks for it, `push rbp; mov rbp, rsp`, a `push` of each
/// saved register, and then what moves `rsp` the rest of the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameLayout {
    /// Whether there is a frame at all. A leaf without one leaves `rsp` and `rbp` alone.
    pub has_pointer: bool,
    /// The registers at `rbp - 8`, `rbp - 16` and so on.
    pub saved: RegSet,
    /// The distance from `rbp` down to `rsp`.
    pub size: u32,
    /// The most bytes of arguments that a hook copies to under `rsp`.
    pub(super) copied: u32,
}

impl FrameLayout {
    /// Whether the frame must be checked before `rsp` moves.
    pub(super) fn is_large(&self) -> bool {
        self.size > UNCHECKED_FRAME
    }

    fn under_saved(&self) -> i32 {
        (self.size - 8 * self.saved.len() as u32) as i32
    }

    fn move_rsp(&self, asm: &mut Encoder<'_>, op: Alu) {
        if self.under_saved() != 0 {
            asm.alu_imm(op, Size::S64, Reg::RSP, self.under_saved());
        }
    }

    /// The prologue up to its check, which if `checked` leaves "below" for an overflow.
    pub(super) fn before_check(&self, asm: &mut Encoder<'_>, checked: bool) {
        if self.has_pointer {
            asm.push(Reg::RBP);
            asm.mov(Size::S64, Reg::RBP, Reg::RSP);
            self.saved.iter().for_each(|reg| asm.push(reg));
        }
        let limit = Address::new(Reg::CONTEXT, offset_of!(Context, stack_limit) as i32);
        if self.is_large() {
            // The limit goes up, because `rsp` less a large frame could wrap around.
            asm.mov(Size::S64, Reg::RAX, limit);
            asm.alu_imm(Alu::Add, Size::S64, Reg::RAX, self.under_saved() + self.copied as i32);
            asm.alu(Alu::Cmp, Size::S64, Reg::RSP, Reg::RAX);
        } else {
            self.move_rsp(asm, Alu::Sub);
            if checked {
                asm.alu(Alu::Cmp, Size::S64, Reg::RSP, limit);
            }
        }
    }

    /// The rest of the prologue. It clears each run of `roots`, an offset and a count of words.
    pub(super) fn after_check(&self, asm: &mut Encoder<'_>, roots: &[(i32, u32)]) {
        if self.is_large() {
            self.move_rsp(asm, Alu::Sub);
        }
        if !roots.is_empty() {
            asm.alu(Alu::Xor, Size::S32, Reg::RAX, Reg::RAX);
        }
        for &(offset, words) in roots {
            let word = |index: i64| Address::new(Reg::RBP, frame_offset(offset, 8 * index));
            if words <= UNROLLED_ROOTS {
                (0..words.into()).for_each(|i| asm.store(Size::S64, word(i), Reg::RAX));
                continue;
            }
            asm.mov_imm(Reg::R11, words.into());
            let again = asm.position();
            asm.store(Size::S64, word(-1).indexed(Reg::R11, Scale::X8), Reg::RAX);
            asm.dec(Size::S32, Reg::R11);
            asm.loop_back(Some(Cond::NotEqual), again);
        }
    }

    /// The epilogue, but for the return itself.
    pub(super) fn epilogue(&self, asm: &mut Encoder<'_>) {
        if self.saved.is_empty() && self.size != 0 {
            asm.nullary(Nullary::Leave);
        } else if self.has_pointer {
            self.move_rsp(asm, Alu::Add);
            self.saved.iter().rev().for_each(|reg| asm.pop(reg));
            asm.pop(Reg::RBP);
        }
    }
}
