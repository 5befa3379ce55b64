//! Calls, polls, returns, and the values that arrive in a function or come back from a call.

use stillpoint_mem::{Fallible, Id};

use super::address::Addressing;
use super::{MInput, Selector, size_of, vreg};
use crate::ir::{self, CallData, FrameState, Function, Node, Param, Value};
use crate::regalloc::{Constraint, IxRange, SafepointKind, VOperand, VOrigin, VReg, VType};
use crate::x64::abi::{self, Assigner};
use crate::x64::mir::BlockId;
use crate::x64::mir::inst::{InputKind, InstForm, Op};
use crate::x64::mir::memory::{Effect, MemRegion, MemoryOperand};
use crate::x64::{Loc, Size};

/// The operand for `size` bytes at `offset` among the stack arguments.
fn outgoing(offset: u32, size: u32, effect: Effect) -> MemoryOperand {
    let whole = MemoryOperand::first(size, 8, MemRegion::Outgoing, effect);
    MemoryOperand { offset: Some(offset as i32), ..whole }
}

fn is_symbol(f: &Function<'_>, value: Value) -> bool {
    matches!(f[value], Node::FuncAddr(_) | Node::DataAddr(_) | Node::Context)
}

/// Arriving and leaving.
impl Selector<'_, '_> {
    /// Tells the allocator about the parameters that are passed on the stack.
    pub(super) fn place_parameters(&mut self) {
        let (f, code) = (self.f, &mut *self.code);
        let params = abi::parameters(code.module, f.id).zip(f.params(Function::ENTRY));
        for (index, ((param, loc), value)) in params.enumerate() {
            if let Loc::Frame(offset) = loc {
                code.incoming[index] = offset;
                code.values[value.index()].origin = match param {
                    Param::Value(_) => VOrigin::Incoming(offset),
                    Param::InMemory { .. } => VOrigin::Constant,
                };
            }
        }
    }

    /// Starts `block` with the definitions of its parameters, if they arrive in fixed registers.
    pub(super) fn receive(
        &mut self,
        id: BlockId,
        block: ir::Block,
        from: Option<ir::Block>,
    ) -> Fallible {
        let (f, start) = (self.f, self.code.operands.len());
        let params = f.params(block);
        match from {
            None => abi::parameters(self.code.module, f.id)
                .zip(params)
                .try_for_each(|((_, loc), &value)| self.arrive(value, loc))?,
            Some(from) if !matches!(f[f.terminator(from)], Node::Invoke { .. }) => return Ok(()),
            Some(from) if f.edges[f.out_edges(from).at(0)].to == block => {
                self.arrive_as_results(params.iter().copied())?;
            }
            Some(_) => {
                self.code.blocks[id].landing = true;
                params.iter().try_for_each(|&thrown| self.arrive(thrown, abi::THROWN.into()))?;
            }
        }
        self.code.blocks[id].params = IxRange::default();
        self.bare(Op::Receive, start)
    }

    fn arrive(&mut self, value: Value, at: Loc) -> Fallible {
        let (Loc::Reg(reg), true) = (at, self.info[value].demanded) else { return Ok(()) };
        self.operand(VOperand::write(vreg(value), Constraint::Fixed(reg)))
    }

    fn arrive_as_results(&mut self, values: impl Iterator<Item = Value>) -> Fallible {
        abi::results(self.f, values).try_for_each(|(value, reg)| self.arrive(value, reg.into()))
    }

    fn pass(&mut self, value: Value, at: Loc) -> Fallible {
        let Loc::Reg(reg) = at else { return Ok(()) };
        self.operand(self.read(value, Constraint::Fixed(reg)))
    }

    pub(super) fn ret(&mut self, values: &[Value]) -> Fallible {
        let start = self.code.operands.len();
        abi::results(self.f, values.iter().copied())
            .try_for_each(|(value, reg)| self.pass(value, reg.into()))?;
        self.bare(Op::Return, start)
    }
}

/// Calls and polls.
impl Selector<'_, '_> {
    /// Makes the memory operands that all statepoints share.
    pub(super) fn describe_root_slots(&mut self) -> Fallible {
        for (slot, data) in self.f.slots.iter().filter(|(_, data)| data.roots != 0) {
            let region = MemRegion::Slot(slot);
            self.describe(MemoryOperand::first(data.size, data.align, region, Effect::Update))?;
        }
        self.pending_memory = self.code.memory.len();
        self.code.root_slots = IxRange::new(0, self.pending_memory);
        Ok(())
    }

    pub(super) fn poll(&mut self) -> Fallible {
        let deopt = self.f.deopt(self.root);
        let copies = self.copy_symbols(deopt.1)?;
        self.describe(MemoryOperand::ESCAPED)?;
        let start = self.code.operands.len();
        self.describe_frames(deopt, copies, false)?;
        self.bare(Op::Poll, start)
    }

    pub(super) fn fence(&mut self) -> Fallible {
        self.describe(MemoryOperand::ESCAPED)?;
        self.bare(Op::Fence, self.code.operands.len())
    }

    pub(super) fn tail_call(&mut self) -> Fallible {
        let call = self.f.call(self.root).expect("the root is a call");
        let (start, mut assigner) = (self.code.operands.len(), Assigner::ARGUMENTS);
        call.target.map_or(Ok(()), |target| self.pass(target, abi::CALLEE.into()))?;
        for &value in call.arguments {
            self.pass(value, assigner.param(self.f.ty(value).into()))?;
        }
        self.pass_sse_count(call.data, assigner.sse_count)?;
        self.bare(Op::TailCall, start)
    }

    pub(super) fn call(&mut self) -> Fallible {
        let f = self.f;
        let call = f.call(self.root).expect("the root is a call");
        let params = self.code.module.signature(call.data.signature).params();
        let arguments = || params.iter().copied().zip(call.arguments.iter().copied());

        let mut assigner = Assigner::ARGUMENTS;
        for (param, value) in arguments() {
            if let Loc::Outgoing(offset) = assigner.param(param) {
                self.pass_on_stack(param, value, offset)?;
            }
        }
        let copies = self.copy_symbols(call.deopt)?;
        self.describe(MemoryOperand::ESCAPED)?;
        if assigner.stack_bytes != 0 {
            self.describe(outgoing(0, assigner.stack_bytes, Effect::Update))?;
        }

        let kind = call.data.statepoint.then_some(SafepointKind::Call);
        let op = if f[self.root].is_terminator() { Op::Invoke(kind) } else { Op::Call(kind) };
        let (start, mut form) = (self.code.operands.len(), InstForm::bare(op, Size::S64));
        form.immediate = assigner.stack_bytes as i32;
        let target = call.target.map_or(MInput::None, |target| self.any(target));
        form.inputs = [self.input(&target, &mut form)?, InputKind::None];
        let mut assigner = Assigner::ARGUMENTS;
        arguments().try_for_each(|(param, value)| self.pass(value, assigner.param(param)))?;
        self.pass_sse_count(call.data, assigner.sse_count)?;
        self.arrive_as_results(f.results(self.root))?;

        if call.frames.iter().any(|frame| frame.live_in) {
            // The call sequence overwrites these before the callee is entered.
            for reg in [abi::CALLEE, abi::ARGUMENT_BYTES] {
                let reserved = VOperand::early(self.temporary(VType::I64)?, Constraint::Fixed(reg));
                self.operand(reserved)?;
            }
        }
        self.describe_frames((call.frames, call.deopt), copies, true)?;
        self.finish(form, start)
    }

    /// No map can name a function, a data object or the context. So each such deopt value is copied to
    /// the next temporary, and this gives the index of the first.
    fn copy_symbols(&mut self, values: &[Value]) -> Fallible<usize> {
        let (f, first) = (self.f, self.code.values.len());
        for &value in values.iter().filter(|&&value| is_symbol(f, value)) {
            self.copy_to_temporary(self.reg(value))?;
        }
        Ok(first)
    }

    fn describe_frames(
        &mut self,
        (frames, values): (&[FrameState], &[Value]),
        first_copy: usize,
        is_call: bool,
    ) -> Fallible {
        let (mut values, mut copies) = (values.iter(), (first_copy..).map(VReg::new));
        for frame in frames {
            for &value in values.by_ref().take(frame.values as usize) {
                let copy = if is_symbol(self.f, value) { copies.next() } else { None };
                let value = self.through(value);
                self.describe_deopt(value, copy.unwrap_or(vreg(value)), frame.live_in && is_call)?;
            }
        }
        Ok(())
    }

    fn pass_sse_count(&mut self, call: &CallData, count: u8) -> Fallible {
        if !abi::passes_sse_count(self.code.module, self.f.id, call) {
            return Ok(());
        }
        let count = VReg::new(self.f.value_count() + usize::from(count));
        self.code.operands.push(VOperand::read(count, Constraint::Fixed(abi::SSE_COUNT)))
    }

    fn pass_on_stack(&mut self, param: Param, value: Value, offset: u32) -> Fallible {
        let to = MInput::Memory(Addressing::outgoing(offset));
        match param {
            Param::Value(ty) => {
                self.describe(outgoing(offset, ty.size(), Effect::Store))?;
                self.emit(Op::Store, size_of(ty), None, [to, self.stored(value, size_of(ty))], &[])
            }
            Param::InMemory { size, align } => {
                let from = MemoryOperand::first(size, align, MemRegion::Value(value), Effect::Load);
                self.describe(from)?;
                self.describe(outgoing(offset, size, Effect::Store))?;
                let temps = [self.scratch(VType::I64)?, self.scratch(VType::I64)?];
                self.emit(Op::CopyArgument, Size::S64, None, [to, self.reg(value)], &temps)?;
                let copy = self.code.insts.values_mut().last_mut().expect("it was just appended");
                copy.form.immediate = size as i32;
                Ok(())
            }
        }
    }

    /// Adds a deopt value. Whoever reads the state may read a slot whose address is in it.
    fn describe_deopt(&mut self, value: Value, described: VReg, live_in: bool) -> Fallible {
        if let Node::SlotAddr(slot) = self.f[value]
            && self.f.slots[slot].roots == 0
        {
            let ir::SlotData { size, align, .. } = self.f.slots[slot];
            let read = MemoryOperand::first(size, align, MemRegion::Slot(slot), Effect::Load);
            self.describe(read)?;
        }
        self.keep(value);
        let late = !live_in || self.f.ty(value).has_refs();
        let operand = if late { VOperand::late } else { VOperand::read };
        self.code.operands.push(operand(described, Constraint::Anywhere))
    }
}
