//! The reference interpreter, which is the compiler's oracle.
//!
//! It applies the rules to every instruction as they are written, with no analysis: each register
//! and each word of memory has an owner, and each frame is an object. It shares the loader with
//! the compiler, and the host's table of names with the native engine. Its collector is its own.

mod access;
mod allocate;
pub(crate) mod alu;
mod collect;
mod heap;
mod state;

use collect::Caller;
use heap::{Shape, WORD_COST, WordHeap, index};
use state::InterpState;

use stillpoint_mem::{Fallible, Id, IdVec, Shared, Shares, Unique, Vacant};

use crate::model::*;
use crate::run::engine::{Engine, EntryLoans};

/// What a call counts for against the stack limit. It is about the least that a compiled one takes.
const STACK_PER_CALL: usize = 32;

/// Making a frame for every call would fill the heap with ones that nothing ever pointed at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FrameUse {
    /// No instruction mentions `r10`.
    None,
    /// `r10` is only the base of accesses, so no pointer to the frame outlives the call.
    Private,
    Exposed,
}

impl FrameUse {
    fn of(inst: &Inst) -> FrameUse {
        const FRAME: Operand = Operand::Reg(Reg::FRAME);
        match *inst {
            Inst::Alu { src: FRAME, .. }
            | Inst::Store { src: FRAME, .. }
            | Inst::Branch { right: FRAME, .. }
            | Inst::Branch { left: Reg::FRAME, .. }
            | Inst::Unary { src: Reg::FRAME, .. }
            | Inst::Atomic { src: Reg::FRAME, .. }
            | Inst::Call(Callee::Register(Reg::FRAME)) => FrameUse::Exposed,
            Inst::Load { base: Reg::FRAME, .. }
            | Inst::Store { base: Reg::FRAME, .. }
            | Inst::Atomic { base: Reg::FRAME, .. } => FrameUse::Private,
            _ => FrameUse::None,
        }
    }
}

pub struct InterpEngine<'a> {
    code: Shared<'a, Bytecode<'a>>,
    signal: Shared<'a, Signal>,
    state: InterpState<'a>,
    frame_uses: IdVec<'a, FunctionId, FrameUse>,
    max_depth: usize,
    /// The callers for which there is room, if memory is reserved.
    depth_bound: usize,
}

impl<'a> InterpEngine<'a> {
    /// It is boxed, to spare the stack.
    #[inline(never)]
    pub fn new(
        code: &Shared<'a, Bytecode<'a>>,
        limits: &Limits,
        signal: &Shared<'a, Signal>,
    ) -> Fallible<Unique<'a, Self>> {
        let mut engine = Self::empty(code, limits, signal)?;
        for function in code.functions.values() {
            let uses = code.insts_of(function).iter().map(FrameUse::of);
            engine.frame_uses.push(uses.fold(FrameUse::None, FrameUse::max))?;
        }
        engine.state.set_up(code, limits).map(|()| engine)
    }

    #[inline(never)]
    fn empty(
        code: &Shared<'a, Bytecode<'a>>,
        limits: &Limits,
        signal: &Shared<'a, Signal>,
    ) -> Fallible<Unique<'a, Self>> {
        let (memory, max_depth) = (code.memory(), limits.stack / STACK_PER_CALL);
        let (place, shares) =
            (Vacant::new(memory)?, Shares::new(code.entries.len().max(1), memory)?);
        Ok(place.fill(InterpEngine {
            state: InterpState::new(code, limits, signal.clone(), shares),
            code: code.clone(),
            signal: signal.clone(),
            frame_uses: IdVec::new(memory),
            max_depth,
            depth_bound: if limits.is_reserved { max_depth } else { usize::MAX },
        }))
    }

    pub fn set_stack(&mut self, bytes: usize) {
        self.max_depth = self.depth_bound.min(bytes / STACK_PER_CALL);
    }

    /// Copies a word of a section, which at the section's end may be cut short.
    pub fn read_word(&self, section: DataId, at: u32, word: &mut [u8]) -> Result<(), Trap> {
        for (offset, byte) in (i64::from(at)..).zip(word) {
            let address = self.state.address_of(Static::Data(section), offset);
            *byte = self.state.heap.load(address, Size::B1)?.bits as u8;
        }
        Ok(())
    }

    /// Calls `code.entries[entry]`, and gives the bits of `r0`.
    #[inline(never)]
    pub fn run(
        &mut self,
        entry: usize,
        loans: EntryLoans,
        host: &mut dyn HostCalls,
    ) -> Result<u64, Fault> {
        let InterpEngine { code, signal, state, frame_uses, max_depth, .. } = self;
        let function = code.entries[entry].function;
        let pc = code.functions[function].start;
        let (max_depth, fuel) = (*max_depth, 0);
        state.set_entry(entry);
        (state.cancel.is_running, state.is_starved, state.owed_fuel) = (true, false, 0);
        let mut run = Run { code, signal, state, frame_uses, max_depth, fuel, host, pc };
        let result =
            run.lend_input(code.context_of(entry), loans).and_then(|()| run.start(function));
        result.map_err(|trap| {
            let mut fault = Fault::new(trap);
            fault.push_frame(run.pc);
            run.state.roots.callers.iter().rev().for_each(|caller| fault.push_frame(caller.call));
            fault
        })
    }
}

impl Engine for InterpEngine<'_> {
    fn with_guest(&mut self, body: &mut dyn FnMut(&mut dyn Guest)) {
        body(&mut self.state);
        self.state.end_scope();
    }

    fn collect(&mut self) {
        self.state.collect();
    }

    fn verify(&mut self) -> bool {
        collect::verify(&mut self.state.heap, &mut self.state.roots).unwrap_or(false)
    }

    fn stats(&self) -> HeapStats {
        let heap = &self.state.heap;
        let (used_bytes, reserved_bytes) = (heap.top * WORD_COST, heap.capacity() * WORD_COST);
        HeapStats { used_bytes, reserved_bytes, ..self.state.stats }
    }
}

/// One call of an entry.
struct Run<'r, 'a> {
    code: &'r Bytecode<'a>,
    signal: &'r Signal,
    state: &'r mut InterpState<'a>,
    frame_uses: &'r IdVec<'a, FunctionId, FrameUse>,
    max_depth: usize,
    /// What may be spent before the host is asked for more.
    fuel: i64,
    host: &'r mut dyn HostCalls,
    /// The instruction in progress.
    pc: Pc,
}

/// The loans end even if a helper panics.
impl Drop for Run<'_, '_> {
    fn drop(&mut self) {
        self.state.end_scope();
        self.state.end_call();
    }
}

impl Run<'_, '_> {
    #[inline(always)]
    fn get(&self, register: Reg) -> Value {
        self.state.roots.registers[register.index() % 16]
    }

    #[inline(always)]
    fn set(&mut self, register: Reg, value: Value) {
        self.state.roots.registers[register.index() % 16] = value;
    }

    #[inline(always)]
    fn operand(&self, operand: Operand) -> Value {
        match operand {
            Operand::Reg(register) => self.get(register),
            Operand::Imm(imm) => Value::number(imm as u64),
        }
    }

    #[inline(always)]
    fn address(&self, base: Reg, offset: i16) -> Value {
        let base = self.get(base);
        Value { bits: base.bits.wrapping_add_signed(offset.into()), ..base }
    }

    #[inline(always)]
    fn spend(&mut self, fuel: u64) -> Result<(), Trap> {
        self.fuel = self.fuel.saturating_sub_unsigned(fuel);
        if self.fuel < 0 {
            self.fuel = self.host.refuel(self.fuel.unsigned_abs())?;
        }
        Ok(())
    }

    /// Pays for what helpers and collections have done.
    fn pay_owed(&mut self) -> Result<(), Trap> {
        let owed = core::mem::take(&mut self.state.owed_fuel);
        self.spend(owed)
    }

    /// The context is the first of the call's loans, and its packet the second.
    fn lend_input(&mut self, layout: &ContextLayout, loans: EntryLoans) -> Result<(), Trap> {
        let [first, second, ..] = Reg::ARGUMENTS;
        let loan =
            |memory: LentMemory, writable| Shape { writable, ..Shape::of_loan(memory.parts()) };
        let context = Shape {
            is_context: !layout.is_all_writable,
            ..loan(loans.context, layout.is_all_writable)
        };
        self.fuel = self.host.refuel(0)?;
        self.state.heap.units = layout.units;
        self.set(second, Value::number(if layout.size.is_none() { context.size } else { 0 }));
        let align = if context.is_context { 8 } else { heap::PAGE };
        let address = self.state.addresses.take_for_entry(context.size, align);
        let context = self.state.add_loan(context, address)?;
        self.set(first, context);
        if layout.has_packet() {
            let packet = loan(loans.packet, layout.is_packet_writable);
            let packet = self.state.add_loan(packet, PACKET_ADDRESS)?;
            self.state
                .heap
                .replace_owner(index(WordHeap::owner_of(self.get(first))?), packet.owner);
        }
        Ok(())
    }

    fn start(&mut self, function: FunctionId) -> Result<u64, Trap> {
        let frame = self.new_frame(function)?;
        self.set(Reg::FRAME, frame);
        self.pay_owed()?;
        self.execute()
    }

    fn execute(&mut self) -> Result<u64, Trap> {
        let insts = self.code.insts.values();
        let mut next = self.pc;
        loop {
            let pc = next;
            (self.pc, next) = (pc, Pc(pc.0.wrapping_add(1)));
            self.signal.check()?;
            self.spend(1)?;
            match insts[pc.index()] {
                Inst::Alu { op, width, dst, src } => {
                    let value =
                        self.state.heap.arithmetic(op, width, self.get(dst), self.operand(src));
                    self.set(dst, value);
                }
                Inst::Unary { op, width, dst, src } => {
                    self.set(dst, Value::number(alu::unary(op, width, self.get(src).bits)));
                }
                Inst::Const { dst, value } => self.set(dst, Value::number(value)),
                Inst::Address { dst, of, offset } => {
                    self.set(dst, self.state.address_of(of, offset.into()));
                }
                Inst::MapValue { dst, map, offset } => {
                    let value = self.host.first_value(map as usize, self.state)?;
                    let bits = value.bits.wrapping_add_signed(offset.into());
                    self.set(dst, Value { bits, ..self.state.import(value) });
                    self.state.end_scope();
                    self.pay_owed()?;
                }
                Inst::Continuation => {}
                Inst::Load { size, signed, dst, base, offset } => {
                    let mut value = self.state.heap.load(self.address(base, offset), size)?;
                    if signed {
                        value.bits = alu::sign_extend(value.bits, size);
                    }
                    self.set(dst, value);
                }
                Inst::Store { size, base, offset, src } => {
                    self.state.heap.store(self.address(base, offset), size, self.operand(src))?;
                }
                Inst::Atomic { op, width, base, offset, src } => {
                    self.atomic(op, width, self.address(base, offset), src)?;
                }
                Inst::Jump { target } => next = target,
                Inst::Branch { condition, width, left, right, target } => {
                    if alu::holds(condition, width, self.get(left).bits, self.operand(right).bits) {
                        next = target;
                    }
                }
                Inst::Call(callee) => {
                    next = self.call(callee)?.unwrap_or(next);
                    self.pay_owed()?;
                }
                Inst::Exit => match self.leave() {
                    Some(call) => next = Pc(call.0 + 1),
                    None => return Ok(self.get(Reg::RESULT).bits),
                },
            }
        }
    }

    #[inline(never)]
    fn atomic(&mut self, op: AtomicOp, width: Width, at: Value, src: Reg) -> Result<(), Trap> {
        let (operand, expected) = (self.get(src), self.get(Reg::RESULT).bits);
        let old = self.state.heap.update(at, width, &|heap, old| match op {
            AtomicOp::Update(op) | AtomicOp::Fetch(op) => {
                Some(heap.arithmetic(op, width, old, operand))
            }
            AtomicOp::Exchange => Some(operand),
            AtomicOp::CompareExchange => {
                alu::holds(Condition::Eq, width, old.bits, expected).then_some(operand)
            }
        })?;
        match op {
            AtomicOp::Update(_) => {}
            AtomicOp::Fetch(_) | AtomicOp::Exchange => self.set(src, old),
            AtomicOp::CompareExchange => self.set(Reg::RESULT, old),
        }
        Ok(())
    }

    /// Gives where to go on, unless the call is over already.
    #[inline(never)]
    fn call(&mut self, callee: Callee) -> Result<Option<Pc>, Trap> {
        let result = match callee {
            Callee::Function(function) => return self.enter(function).map(Some),
            Callee::Helper(helper) => self.call_helper(helper)?,
            Callee::Builtin(builtin) => {
                let result = self.call_builtin(builtin)?;
                let [size, count, len, ..] = Reg::ARGUMENTS.map(|it| self.get(it).bits);
                let bytes = match builtin {
                    Builtin::Allocate | Builtin::TryAllocate if result.owner.is_some() => {
                        size * count
                    }
                    Builtin::Copy | Builtin::Fill | Builtin::Compare => len,
                    _ => 0,
                };
                self.spend(bytes / BYTES_PER_FUEL).map(|()| result)?
            }
            Callee::Register(register) => {
                let Value { bits, owner } = self.get(register);
                let heap = &self.state.heap;
                match owner.map(|owner| (heap.origin(owner), heap.address(owner))) {
                    Some((Origin::Function(function), address)) if address == bits => {
                        return self.enter(function).map(Some);
                    }
                    _ => {
                        let helper = self.code.helper_for_callx(bits);
                        self.call_helper(helper.ok_or(FaultKind::of_stray_pointer(bits))?)?
                    }
                }
            }
        };
        self.set(Reg::RESULT, result);
        self.clear_arguments();
        Ok(None)
    }

    fn clear_arguments(&mut self) {
        Reg::PARAMETERS.into_iter().for_each(|register| self.set(register, Value::default()));
    }

    fn call_helper(&mut self, helper: HelperId) -> Result<Value, Trap> {
        let mut arguments = Reg::ARGUMENTS.map(|register| self.get(register));
        for argument in &mut arguments {
            *argument = self.state.export(*argument)?;
        }
        self.state.lent_fuel = self.fuel;
        let result = self.host.call(helper, &arguments, self.state)?;
        self.fuel = self.state.lent_fuel;
        let result = self.state.import(result);
        self.state.end_scope();
        Ok(result)
    }

    fn call_builtin(&mut self, builtin: Builtin) -> Result<Value, Trap> {
        let [first, second, Value { bits: len, .. }, ..] = Reg::ARGUMENTS.map(|r| self.get(r));
        let (heap, site) = (&mut self.state.heap, Origin::Allocation(self.pc));
        let signal = self.signal.for_work(self.fuel, len);
        Ok(match builtin {
            Builtin::Allocate => self.state.allocate_array(site, first.bits, second.bits)?,
            Builtin::TryAllocate => {
                match self.state.allocate_array(site, first.bits, second.bits) {
                    Err(trap) if trap.kind == FaultKind::OutOfMemory => Value::default(),
                    outcome => outcome?,
                }
            }
            Builtin::Room => Value::number(self.state.room(first.bits)),
            Builtin::Length => Value::number(heap.element_count(first)?),
            Builtin::Size => Value::number(heap.allocation_size(first)?),
            Builtin::Trap => return Err(FaultKind::Trap.into()),
            Builtin::Exit => return Err(Trap::exit(first.bits)),
            Builtin::Copy | Builtin::Fill if len == 0 => first,
            Builtin::Compare if len == 0 => Value::default(),
            Builtin::Copy => heap.copy(first, second, len, signal).map(|()| first)?,
            Builtin::Fill => heap.fill(first, second.bits as u8, len, signal).map(|()| first)?,
            Builtin::Compare => Value::number(heap.compare(first, second, len, signal)? as u64),
        })
    }

    /// The `r10` of a new call of `function`.
    fn new_frame(&mut self, function: FunctionId) -> Result<Value, FaultKind> {
        let size = self.code.functions[function].frame_size;
        let shape = Shape::new(Origin::Frame, size.into(), true);
        let state = &mut *self.state;
        state.spend(self.code.functions[function].frame_fuel());
        if self.frame_uses[function] == FrameUse::None {
            return Ok(Value::default());
        }
        let spare = if size == FRAME_SIZE { state.roots.spare_frames.pop() } else { None };
        let start = match spare.flatten() {
            Some(spare) => {
                state.heap.zero(spare);
                Value { bits: state.heap.address(spare), owner: Some(spare) }
            }
            None => state.allocate_aligned(shape, FRAME_STEP.into()).map_err(|trap| {
                let is_mostly_frames =
                    2 * state.roots.callers.len() * shape.words() > state.heap.top;
                match trap.kind {
                    FaultKind::OutOfMemory if is_mostly_frames => FaultKind::StackOverflow,
                    kind => kind,
                }
            })?,
        };
        Ok(Value { bits: start.bits + u64::from(size), ..start })
    }

    fn enter(&mut self, function: FunctionId) -> Result<Pc, Trap> {
        if self.state.roots.callers.len() >= self.max_depth {
            return Err(FaultKind::StackOverflow.into());
        }
        let frame = self.new_frame(function)?;
        let roots = &mut self.state.roots;
        let saved = core::array::from_fn(|i| core::mem::take(&mut roots.registers[6 + i]));
        let has_private_frame = self.frame_uses[function] == FrameUse::Private
            && self.code.functions[function].frame_size == FRAME_SIZE;
        roots.callers.push(Caller { call: self.pc, saved, has_private_frame })?;
        self.set(Reg::RESULT, Value::default());
        self.set(Reg::FRAME, frame);
        Ok(self.code.functions[function].start)
    }

    /// Returns to the caller, if there is one, and gives its call.
    #[inline(never)]
    fn leave(&mut self) -> Option<Pc> {
        let (caller, frame) = (self.state.roots.callers.pop()?, self.get(Reg::FRAME));
        if caller.has_private_frame {
            // With no room to note it, the frame is merely garbage.
            let _ = self.state.roots.spare_frames.push(frame.owner);
        }
        self.clear_arguments();
        self.state.roots.registers[6..11].copy_from_slice(&caller.saved);
        Some(caller.call)
    }
}
