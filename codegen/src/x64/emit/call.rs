//! Calls and polls, and the stack maps that go with them.
//!
//! A tier first describes the map, in any order, and then emits the call or the poll, which closes
//! it. The roots in the IR's own slots are added here.

use core::mem::offset_of;

use stillpoint_mem::{Fallible, Packed};

use super::FunctionEmitter;
use super::link::{ContextHook, Symbol, Transfer};
use crate::context::Context;
use crate::ir::{CallData, CallKind, FrameState, Place, Type};
use crate::tables::{DeoptValue, Location, MapId};
use crate::x64::abi::{CALLEE, SSE_COUNT};
use crate::x64::{
    Address, Alu, CodePos, Cond, FrameCode, Label, Loc, Note, Nullary, Reg, RegSet, Rm, Rvalue,
    Scale, Size, frame_offset,
};

/// An argument in memory that is larger than this is copied by a loop.
const UNROLLED_COPY: u32 = 64;

pub(super) struct EmittedSafepoint {
    return_address: CodePos,
    map: MapId,
    landing: Packed<Label>,
}

pub(super) struct SlowPoll {
    entry: Label,
    back: Label,
    map: MapId,
    place: Packed<Place>,
}

/// A tier keeps values out of the outgoing area, and puts a function's address somewhere first.
#[inline]
fn location(source: Rvalue) -> Location {
    source.location().expect("a map can describe the value")
}

/// Describing the next map.
impl FunctionEmitter<'_, '_> {
    /// Lists a base reference.
    #[inline]
    pub fn root(&mut self, root: impl Into<Rvalue>) {
        self.asm.note(self.out.maps.root(location(root.into())));
    }

    /// Lists the base references in the `words`, 1 or 2, at `offset` in the frame.
    #[inline(always)]
    pub fn root_slot(&mut self, offset: i32, words: u32) {
        self.asm.note(self.out.maps.root_slot(offset));
        if words == 2 {
            self.root(Loc::Frame(offset).word(1));
        }
    }

    /// Lists the references in a value of type `ty`. A `ref2` is in a slot, or constant.
    #[inline]
    pub fn roots_of(&mut self, value: Rvalue, ty: Type) {
        if ty.has_refs() {
            self.root(value);
        }
        if let (Type::Ref2, Rvalue::Loc(Loc::Frame(offset))) = (ty, value) {
            self.root(Loc::Frame(offset).word(1));
        }
    }

    /// Lists a derived reference whose base the map has too, perhaps through its moment.
    pub fn pair(&mut self, base: Rvalue, derived: Rvalue) {
        self.asm.note(self.out.maps.pair(location(base), location(derived)));
    }

    /// Starts the deopt state of a source frame. The outermost comes first.
    pub fn deopt_frame(&mut self, frame: &FrameState) {
        self.asm.note(self.out.maps.deopt_frame(frame.id));
        if frame.live_in {
            self.out.maps.mark_live_in();
        }
    }

    /// Adds a value to the last deopt frame. A reference that is no constant must be listed as a root
    /// or a pair too.
    pub fn deopt_value(&mut self, value: Rvalue, ty: Type) {
        if let Rvalue::Const(_) = value {
            self.roots_of(value, ty);
        }
        let location = match location(value) {
            Location::Constant(bits) => Location::Constant(bits & ty.mask()),
            other => other,
        };
        self.asm.note(self.out.maps.deopt_value(DeoptValue { location, size: ty.size() }));
    }

    fn close_map(&mut self, with_roots: bool) -> Option<MapId> {
        if with_roots {
            self.add_common_roots();
        }
        // After a failure the open map may be malformed.
        let map = self.asm.status().and_then(|()| self.out.maps.finish_map());
        self.asm.note(map.map(drop));
        map.ok()
    }

    fn mark_safepoint(&mut self, map: MapId, landing: Packed<Label>) {
        let safepoint = EmittedSafepoint { return_address: self.asm.position(), map, landing };
        self.asm.note(self.safepoints.push(safepoint));
    }
}

/// Calling.
impl FunctionEmitter<'_, '_> {
    /// Makes `call`, whose arguments are in place and take `stack_bytes`. An indirect call has its
    /// callee's address in `target`. `r10` and `r11` do not reach the callee.
    pub fn call(
        &mut self,
        call: &CallData,
        target: Option<Rm>,
        stack_bytes: u32,
        landing: Option<Label>,
    ) {
        // A hook passes on a copy of the arguments, for which the frame's check has to leave room.
        let has_hook = matches!(call.kind, CallKind::Host | CallKind::Transition);
        self.frame.note_call(stack_bytes, if has_hook { stack_bytes } else { 0 });
        self.mark_place();
        let (asm, linker) = (&mut self.asm, &mut self.out.linker);
        match (call.callee, target) {
            (Some(callee), _) => linker.call(asm, callee),
            (None, Some(to)) => linker.enter(asm, Transfer::Call, (to, call.kind), stack_bytes),
            (None, None) => unreachable!("a call has a callee or a target"),
        }
        let CallData { signature, kind, statepoint, .. } = *call;
        self.add_note(Note::Call { signature, kind, statepoint });
        if kind != CallKind::Leaf
            && let Some(map) = self.close_map(statepoint)
        {
            self.mark_safepoint(map, landing.into());
        }
    }

    /// Tells a variadic callee how many SSE registers hold arguments. It changes the flags.
    #[inline]
    pub fn set_sse_count(&mut self, count: u8) {
        self.out.linker.constant(&mut self.asm, SSE_COUNT, count.into());
    }

    /// Unmakes the frame and jumps to the callee of `call`, whose arguments are in their registers. If
    /// the call is indirect, the callee's address is in [`CALLEE`].
    pub fn tail_call(&mut self, &CallData { callee, signature, kind, .. }: &CallData) {
        let (asm, linker) = (&mut self.asm, &mut self.out.linker);
        asm.splice(FrameCode::Epilogue);
        match callee {
            Some(callee) => linker.transfer(asm, Transfer::Jump, Symbol::Function(callee)),
            None => linker.enter(asm, Transfer::Jump, (CALLEE.into(), kind), 0),
        }
        self.add_note(Note::TailCall { signature, kind });
    }

    /// Binds the label that a throw goes to.
    pub fn bind_landing(&mut self, landing: Label) {
        self.asm.bind(landing);
        if self.target().endbr {
            self.asm.nullary(Nullary::Endbr64);
        }
    }

    /// Copies an argument of `size` bytes from the address in `from`, which is neither of `temps`,
    /// to `offset` in the outgoing area.
    pub fn copy_to_outgoing(&mut self, offset: u32, from: Reg, size: u32, temps: [Reg; 2]) {
        let (asm, [word, count]) = (&mut self.asm, temps);
        let source = |at: i64| Address::new(from, frame_offset(0, at));
        let target = |at: i64| Address::new(Reg::RSP, frame_offset(0, i64::from(offset) + at));
        let mut copied = 0;
        if size > UNROLLED_COPY {
            asm.mov_imm(count, (size / 8).into());
            let again = asm.position();
            asm.mov(Size::S64, word, source(-8).indexed(count, Scale::X8));
            asm.store(Size::S64, target(-8).indexed(count, Scale::X8), word);
            asm.dec(Size::S32, count);
            asm.loop_back(Some(Cond::NotEqual), again);
            copied = size & !7;
        }
        while copied < size {
            let piece = Size::of_bytes(1 << (size - copied).min(8).ilog2());
            asm.movzx(piece, word, source(copied.into()));
            asm.store(piece, target(copied.into()), word);
            copied += piece.bytes();
        }
    }

    /// The default poll. It changes only the flags, and the references that its map lists.
    pub fn poll(&mut self) {
        self.check.fused |= !self.frame.has_calls && self.asm.is_straight_since(self.check.body);
        self.frame.needs_pointer = true;
        let limit = Address::new(Reg::CONTEXT, offset_of!(Context, poll_limit) as i32);
        let (entry, back) = (self.asm.new_label(), self.asm.new_label());
        self.asm.alu(Alu::Cmp, Size::S64, Reg::RSP, limit);
        self.asm.branch(Cond::Below, entry);
        self.asm.bind(back);
        if let Some(map) = self.close_map(true) {
            let poll = SlowPoll { entry, back, map, place: self.lines.place };
            self.asm.note(self.slow_polls.push(poll));
        }
    }

    /// Adds the safepoints to the table, once the code is laid out. The prologue pushes `saved`.
    pub(super) fn record_safepoints(&mut self, saved: RegSet) -> Fallible {
        let (asm, maps) = (&self.asm, &mut self.out.maps);
        maps.safepoints.reserve(self.safepoints.len())?;
        self.safepoints.iter().try_for_each(|safepoint| {
            let landing = safepoint.landing.get().map(|label| asm.label_offset(label));
            maps.safepoint(asm.offset(safepoint.return_address), safepoint.map, saved, landing)
        })
    }

    pub(super) fn emit_slow_polls(&mut self) {
        for i in 0..self.slow_polls.len() {
            let SlowPoll { entry, back, map, place } = self.slow_polls[i];
            self.asm.bind(entry);
            self.set_place(place);
            self.mark_place();
            self.out.linker.hook(&mut self.asm, Transfer::Call, ContextHook::Poll);
            self.mark_safepoint(map, Packed::NONE);
            self.asm.jump(back);
        }
    }
}
