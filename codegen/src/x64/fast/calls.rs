//! Arguments, calls, polls and returns, and the stack maps of the safepoints among them.
//!
//! A map lists each register that holds a live reference, and the slot of each live reference whose
//! definition dominates the safepoint, unless a dirty register makes that slot stale.

use stillpoint_mem::Fallible;

use super::SinglePass;
use super::intervals::Point;
use super::slots::SpillSlot;
use super::values::Status;
use super::variables::Sample;
use crate::ir::{CallView, FrameState, Function, Param, Type, Value};
use crate::tables::Location;
use crate::x64::abi::{self, Assigner};
use crate::x64::{Label, Loc, Reg, RegClass, RegSet, Rvalue};

impl SinglePass<'_, '_> {
    pub(super) fn receive_arguments(&mut self) {
        let params = abi::parameters(self.module, self.f.id);
        for (&value, (param, loc)) in self.f.params(Function::ENTRY).iter().zip(params) {
            match (loc, param) {
                (Loc::Reg(reg), _) => self.define_in(reg, value),
                // The memory stays the caller's, so no other value gets it.
                (Loc::Frame(offset), Param::Value(_)) => {
                    self.add_slot(SpillSlot { owner: value, offset, until: Point::MAX });
                }
                (Loc::Frame(offset), _) => {
                    self.e.asm.note(self.live.set_far(value, Status::ADDRESS, offset));
                }
                (Loc::Outgoing(_), _) => unreachable!("an argument has come in"),
            }
        }
    }

    #[inline(never)]
    pub(super) fn ret(&mut self, results: &[Value]) {
        for (result, reg) in abi::results(self.f, results.iter().copied()) {
            self.add_move(reg.into(), result);
        }
        self.e.resolve_moves(RegSet::CALLER_SAVED);
        self.e.ret();
    }

    #[inline(never)]
    pub(super) fn call(&mut self, inst: Value) {
        self.make_call(inst, None);
        abi::results(self.f, self.f.results(inst)).for_each(|(it, reg)| self.define_in(reg, it));
    }

    #[inline(never)]
    pub(super) fn tail_call(&mut self, inst: Value) {
        let call = self.f.call(inst).expect("the instruction is a call");
        self.live.pass_call(self.now);
        let occupied = core::mem::take(&mut self.registers.occupied);
        self.sample_registers(Sample::AtCall);
        self.pass_arguments(&call, self.module.signature(call.data.signature).params());
        self.forget(occupied);
        self.e.tail_call(call.data);
    }

    #[inline(never)]
    pub(super) fn invoke(&mut self, inst: Value) -> Fallible {
        let f = self.f;
        let [normal, unwind] = [0, 1].map(|i| f.edges[f.out_edges(self.block).at(i)].to);
        self.make_call(inst, Some(self.label(unwind)));
        let results = abi::results(f, f.params(normal).iter().copied());
        self.continue_in(normal, &mut results.map(|(_, reg)| reg))?;
        self.continue_in(unwind, &mut core::iter::repeat(abi::THROWN))?;
        self.entries.landings.insert(unwind);
        self.e.asm.jump(self.label(normal));
        Ok(())
    }

    fn make_call(&mut self, inst: Value, landing: Option<Label>) {
        let call = self.f.call(inst).expect("the instruction is a call");
        self.e.set_place(self.f.place_of(inst));
        self.live.pass_call(self.now);
        let params = self.module.signature(call.data.signature).params();
        if params.iter().any(|param| matches!(param, Param::InMemory { .. })) {
            self.copy_aggregates(call.arguments, params);
        }
        let stored = self.save_across(call.data.statepoint);
        self.sample_registers(Sample::AtCall);
        let stack_bytes = self.pass_arguments(&call, params);
        self.forget(stored);
        if call.data.statepoint {
            self.describe_roots();
        }
        if !call.frames.is_empty() {
            self.describe_deopt(call.frames, call.deopt, abi::ARGUMENT_BYTES);
        }
        self.e.call(call.data, call.target.map(|_| abi::CALLEE.into()), stack_bytes, landing);
    }

    #[inline(never)]
    fn copy_aggregates(&mut self, arguments: &[Value], params: &[Param]) {
        let mut assigner = Assigner::ARGUMENTS;
        for (&arg, &param) in arguments.iter().zip(params) {
            if let (Loc::Outgoing(offset), Param::InMemory { size, .. }) =
                (assigner.param(param), param)
            {
                let from = self.in_register(arg);
                let temps = [self.temp(), self.temp()];
                self.e.copy_to_outgoing(offset, from, size, temps);
                // Another argument may be the same value, so its register is not released.
                if self.register_of(self.live.original(arg)).is_some() {
                    self.registers.occupied.insert(from);
                }
                self.unlock();
            }
        }
    }

    /// Makes safe each value that outlives the call, and empties the registers that do not keep one
    /// through it. Until the arguments are passed they still have their bits, so this returns those whose
    /// values have yet to [`forget`](Self::forget) them.
    fn save_across(&mut self, is_statepoint: bool) -> RegSet {
        let live = self.outliving(self.registers.occupied);
        let unrooted = match is_statepoint && !self.roots_in_registers {
            true => self.holding(live, Type::Ref),
            false => RegSet::EMPTY,
        };
        let dead = self.registers.occupied - live;
        let mut exposed = (live - RegSet::CALLEE_SAVED) | unrooted;
        if !self.f.blocks[self.block].cold {
            let mut movable = ((exposed - unrooted) & RegClass::General.allocatable()).iter();
            while !(self.free() & RegSet::CALLEE_SAVED).is_empty()
                && let Some(reg) = movable.next()
            {
                self.relocate(reg, self.free() & RegSet::CALLEE_SAVED);
                exposed.remove(reg);
            }
        }
        (exposed & self.registers.dirty).iter().for_each(|reg| self.spill(reg));
        self.registers.occupied -= dead | exposed;
        exposed
    }

    /// Puts the arguments, and the target of an indirect call, where the callee wants them. Returns the
    /// bytes of stack that they take.
    fn pass_arguments(&mut self, call: &CallView<'_>, params: &[Param]) -> u32 {
        call.arguments.iter().for_each(|&arg| _ = self.hold(arg));
        let (mut assigner, mut free) = (Assigner::ARGUMENTS, RegSet::CALLER_SAVED);
        if let Some(target) = call.target {
            self.hold(target);
            self.pass_in(abi::CALLEE, target);
            free.remove(abi::CALLEE);
        }
        for (&arg, &param) in call.arguments.iter().zip(params) {
            match (assigner.param(param), param) {
                (Loc::Reg(reg), _) => {
                    self.pass_in(reg, arg);
                    free.remove(reg);
                }
                (to, Param::Value(_)) => self.add_move(to, arg),
                _ => {}
            }
        }
        self.e.resolve_moves(free);
        if abi::passes_sse_count(self.module, self.f.id, call.data) {
            self.e.set_sse_count(assigner.sse_count);
        }
        assigner.stack_bytes
    }

    #[inline(never)]
    pub(super) fn poll(&mut self, inst: Value) {
        self.e.set_place(self.f.place_of(inst));
        let vectors =
            self.holding(self.registers.occupied & RegClass::Float.allocatable(), Type::Ref2);
        vectors.iter().for_each(|reg| self.evict(reg));
        let (frames, values) = self.f.deopt(inst);
        // Taking a register may move a root, so it comes first.
        let temp = (!frames.is_empty()).then(|| self.temp());
        self.describe_roots();
        temp.inspect(|&temp| self.describe_deopt(frames, values, temp));
        self.e.poll();
    }

    /// Gives the next map the live references: first the bases, and then any that are derived.
    fn describe_roots(&mut self) {
        let (f, has_many) = (self.f, self.slots.has_many_roots());
        let in_registers = self.registers.occupied.filter(|reg| {
            let value = self.registers.holder(reg);
            (f.ty(value) == Type::Ref) & (self.live.values[value].end > self.now)
        });
        let derived = match f.derived.is_empty() {
            true => RegSet::EMPTY,
            false => in_registers.filter(|reg| f.is_derived(self.registers.holder(reg))),
        };
        self.e.maps().root_registers(in_registers - derived);
        derived
            .iter()
            .for_each(|reg| self.describe_derived(self.registers.holder(reg), reg.into()));
        if has_many {
            let described = self.describe_many_roots();
            return self.e.asm.note(described);
        }
        for (pool, words) in [(0, 1), (1, 2)] {
            for index in 0..self.slots.references[pool].slots.len() {
                let SpillSlot { owner, offset, until } = self.slots.references[pool].slots[index];
                if until <= self.now || !self.is_in_slot(owner) {
                    continue;
                }
                match f.is_derived(owner) {
                    true => self.describe_derived(owner, Loc::Frame(offset)),
                    false => self.e.root_slot(offset, words),
                }
            }
        }
    }

    /// The offset of the slot of `value`, if the next map must have it.
    #[inline]
    pub(super) fn root_slot(&self, value: Value) -> Option<i32> {
        self.live.slot_of(value).filter(|_| self.is_in_slot(value))
    }

    /// Whether a value that has a slot lives past this point, and is in that slot on every path.
    #[inline]
    fn is_in_slot(&self, value: Value) -> bool {
        let dominates = |defined_in| self.flow.dominators.dominates(defined_in, self.block);
        let info = &self.live.values[value];
        match info.reg {
            _ if info.end <= self.now => false,
            Some(reg) => !self.registers.dirty.contains(reg),
            None => self.f.block_of(value).is_some_and(dominates),
        }
    }

    /// One that has no base is dead at every safepoint, whatever its interval says.
    #[inline(never)]
    pub(super) fn describe_derived(&mut self, value: Value, loc: Loc) {
        let Some(base) = self.f.base_of(value) else { return };
        let base = self.source(base);
        // The base's slot is described in its own right.
        if !matches!(base, Rvalue::Loc(Loc::Frame(_))) {
            self.e.root(base);
        }
        self.e.pair(base, loc.into());
    }

    /// Every deopt value lives through the safepoint, so a reference among them is listed already.
    fn describe_deopt(&mut self, frames: &[FrameState], values: &[Value], temp: Reg) {
        let mut values = values.iter();
        for frame in frames {
            self.e.deopt_frame(frame);
            for &value in values.by_ref().take(frame.values as usize) {
                let (mut source, ty) = (self.source(value), self.f.ty(value));
                // No map can name a function, a data object or the context.
                if source.location().is_none_or(|at| at == Location::Register(Reg::CONTEXT)) {
                    let slot = Loc::Frame(self.e.frame.allocate(8, 8));
                    self.e.move_one(slot, source, 8, temp.into());
                    source = slot.into();
                }
                self.e.deopt_value(source, ty);
            }
        }
    }
}
