//! The function emitter: all that the two tiers emit alike.
//!
//! A tier emits a function's body, through the [`Encoder`] for plain instructions and through the
//! emitter for moves, calls, polls, faults and returns. [`FunctionEmitter::finish`] then adds the
//! out-of-line paths, the prologue and the epilogues, and records the function in the tables.
//!
//! ```text
//! prologue | body | slow paths of polls | fault exits | jump tables
//! ```

mod call;
mod fault;
mod lines;
mod link;
mod module;
mod moves;
mod notes;
mod roots;
mod switch;
mod variables;

pub(crate) use fault::FaultReport;
pub(crate) use module::ModuleEmitter;

use stillpoint_mem::{Fallible, Id, Vec};

use super::{
    Address, CodePos, CompiledFunction, Cond, Displacement, Encoder, FrameBuilder, FrameCode,
    FrameLayout, Label, Note, Nullary, Reg, RegSet, Rvalue, Target, abi, frame_offset,
};
use crate::Error;

use crate::ir::{Function, Module, Node, Slot, Value};
use crate::tables::Location;

const FUNCTION_ALIGNMENT: u32 = 16;

/// Appends one function to a [`ModuleEmitter`].
pub(crate) struct FunctionEmitter<'e, 'a> {
    pub asm: Encoder<'a>,
    pub frame: FrameBuilder,
    out: &'e mut ModuleEmitter<'a>,
    module: &'e Module<'e>,
    function: &'e Function<'e>,
    start: CodePos,
    check: StackCheck,
    /// The offset of each of the IR's slots that has been given one.
    slots: Vec<'a, Option<i32>>,
    /// The offset and the count of each run of roots in those slots, once they are laid out.
    roots: Option<Vec<'a, (i32, u32)>>,
    moves: moves::Moves<'a>,
    safepoints: Vec<'a, call::EmittedSafepoint>,
    slow_polls: Vec<'a, call::SlowPoll>,
    exits: Vec<'a, fault::FaultExit>,
    /// Each entry of each jump table, after the table's own label.
    jump_tables: Vec<'a, (Label, Label)>,
    lines: lines::LineMarks<'a>,
    notes: Vec<'a, (CodePos, Note)>,
    /// For the debug records: where the code of each instruction starts, and where values are.
    origins: Vec<'a, (CodePos, Value)>,
    locations: Vec<'a, (Value, Location, [CodePos; 2])>,
}

/// The prologue's branch to a stack overflow, which is cancelled if it turns out not to be needed.
struct StackCheck {
    branch: CodePos,
    overflow: Label,
    /// The end of the prologue.
    body: CodePos,
    /// A poll runs before any call, and does the check's work.
    fused: bool,
}

impl<'a> ModuleEmitter<'a> {
    /// Starts the code of `function`, which will use no callee-saved register outside `may_save`.
    pub fn begin<'e>(
        &'e mut self,
        module: &'e Module<'e>,
        function: &'e Function<'e>,
        may_save: RegSet,
    ) -> Fallible<FunctionEmitter<'e, 'a>> {
        let memory = *self.object.code.allocator();
        let slots = Vec::filled(function.slots.len(), None, memory)?;
        let mut asm = self.encoder();
        asm.pad(FUNCTION_ALIGNMENT);
        let start = asm.position();
        if self.linker.target.endbr {
            asm.nullary(Nullary::Endbr64);
        }
        asm.splice(FrameCode::BeforeCheck);
        let (branch, overflow) = (asm.position(), asm.new_label());
        asm.branch(Cond::Below, overflow);
        asm.splice(FrameCode::AfterCheck);
        let mut frame = FrameBuilder::new(may_save);
        frame.needs_pointer = abi::stack_bytes(module.signature_of(function.id)) != 0;
        if self.maps.allows_invalidation && !function.deopt_frames.is_empty() {
            frame.reserve_displaced_return();
        }
        let calls = function.calls.len();
        self.linker.pending.reserve(calls)?;
        Ok(FunctionEmitter {
            check: StackCheck { branch, overflow, body: asm.position(), fused: false },
            lines: lines::LineMarks::new(memory, self.all_lines),
            asm,
            frame,
            out: self,
            module,
            function,
            start,
            slots,
            roots: None,
            moves: moves::Moves::new(memory),
            // The entry's poll is the one that most functions have.
            safepoints: Vec::with_capacity(calls + usize::from(calls != 0), memory)?,
            slow_polls: Vec::new(memory),
            exits: Vec::new(memory),
            jump_tables: Vec::new(memory),
            notes: Vec::new(memory),
            origins: Vec::new(memory),
            locations: Vec::new(memory),
        })
    }
}

impl FunctionEmitter<'_, '_> {
    #[inline]
    pub fn target(&self) -> &Target {
        &self.out.linker.target
    }

    /// The offset of `slot` from `rbp`. A slot gets its room when it is first asked for.
    #[inline]
    pub fn stack_slot(&mut self, slot: Slot) -> i32 {
        let data = &self.function.slots[slot];
        let align = if data.roots == 0 { data.align } else { data.align.max(8) };
        *self.slots[slot.index()].get_or_insert_with(|| self.frame.allocate(data.size, align))
    }

    /// The address `offset` bytes into `slot`.
    #[inline]
    pub fn slot_address(&mut self, slot: Slot, offset: Displacement) -> Address {
        Address::new(Reg::RBP, Displacement::in_frame(self.stack_slot(slot)) + offset)
    }

    /// How to make `value`, which is in no block, wherever it is needed.
    #[inline]
    pub fn rematerialise(&mut self, value: Value) -> Rvalue {
        match self.function[value] {
            Node::Const(bits) => Rvalue::Const(bits as i64),
            Node::Context => Reg::CONTEXT.into(),
            Node::SlotAddr(slot) => Rvalue::FrameAddress(self.stack_slot(slot)),
            Node::FuncAddr(function) => Rvalue::Function(function),
            Node::DataAddr(data) => Rvalue::Data(data),
            _ => unreachable!("any other live value is in a register or in its slot"),
        }
    }

    /// Lays out the slots that hold roots, which every map lists.
    fn lay_out_roots(&mut self) {
        if self.roots.is_some() {
            return;
        }
        let mut roots = Vec::new(*self.slots.allocator());
        for (slot, data) in self.function.slots.iter().filter(|(_, data)| data.roots != 0) {
            let start = self.stack_slot(slot);
            let runs = data.root_runs().map(|(at, words)| (frame_offset(start, at), words));
            self.asm.note(roots.extend(runs));
        }
        self.share_root_slots(&roots);
        self.roots = Some(roots);
    }

    /// Returns. The results are in their registers.
    pub fn ret(&mut self) {
        self.asm.splice(FrameCode::Epilogue);
        self.out.linker.ret(&mut self.asm);
        self.add_note(Note::Return);
    }

    /// Ends the function, whose body has written to the registers in `used`. The emitter is spent.
    #[inline(never)]
    pub fn finish(&mut self, used: RegSet) -> Result<(), Error> {
        self.lay_out_roots();
        let layout = self.frame.finish(used).ok_or(Error::TooLarge)?;
        // A small leaf fits in the reserve under the limit, above which its caller is known to be.
        let checked = layout.is_large() || self.frame.has_calls && !self.check.fused;
        // No block holds the context, so no record reaches the code that follows.
        self.note_origin(Function::CONTEXT);
        // The lists have had room for just the calls, and would double for the few entries that follow.
        self.safepoints.reserve_exact(self.slow_polls.len())?;
        self.out.linker.pending.reserve_exact(self.slow_polls.len() + self.exits.len() + 1)?;
        self.emit_slow_polls();
        self.emit_exits();
        if checked {
            self.asm.bind(self.check.overflow);
            self.set_place(None.into());
            self.fault(FaultReport::stack_overflow(self.module.declaration(self.function.id).kind));
        } else {
            self.asm.cancel_branch(self.check.branch);
        }
        let instructions_end = self.asm.position();
        self.emit_tables();
        let end = self.asm.position();
        self.define_splices(&layout, checked);
        self.asm.lay_out()?;

        let [start, instructions_end, end] =
            [self.start, instructions_end, end].map(|position| self.asm.offset(position));
        let id = self.function.id;
        self.out.object.functions.push(CompiledFunction {
            id,
            start,
            instructions_end,
            end,
            frame: layout,
        })?;
        self.out.linker.settle(&self.asm)?;
        self.out.maps.close_intervals();
        self.record_safepoints(layout.saved)?;
        self.out.lines.function(id.index() as u32, start, end)?;
        self.lines.record(&self.asm, self.function, &mut self.out.lines)?;
        self.record_notes(start)?;
        #[cfg(feature = "debug")]
        self.record_variables()?;
        self.out.object.code = self.asm.take_code();
        Ok(())
    }

    fn define_splices(&mut self, layout: &FrameLayout, checked: bool) {
        let (end, asm) = (self.asm.position(), &mut self.asm);
        layout.before_check(asm, checked);
        asm.define_splice(FrameCode::BeforeCheck, end);
        layout.after_check(asm, self.roots.as_deref().unwrap_or_default());
        asm.define_splice(FrameCode::AfterCheck, end);
        layout.epilogue(asm);
        asm.define_splice(FrameCode::Epilogue, end);
    }
}

#[cfg(test)]
mod tests;
