//! Arguments, calls, polls and returns, and the stack maps of the safepoints among them.
//!
//! A map lists each register that holds a live reference, and the slot of each live reference whose
//! definition dominates the safepoint, unless a dirty register makes that slot stale.

use stillpoint_mem::Fallible;

use super::SinglePass;
use super::intervals::Backing;
use crate::ir::{CallData, FrameState, Function, Param, Type, Value};
use crate::tables::Location;
use crate::x64::abi::{self, Assigner};
use crate::x64::{Label, Loc, Reg, RegClass, RegSet, Rvalue};

impl SinglePass<'_, '_> {
    pub(super) fn receive_arguments(&mut self) {
        let params = abi::parameters(self.module, self.f.id);
        for (&value, (param, loc)) in self.f.params(Function::ENTRY).iter().zip(params) {
            match (loc, param) {
                (Loc::Reg(reg), _) => self.define_in(reg, value),
                (Loc::Frame(offset), Param::Value(_)) => {
                    self.set_slot(value, offset, self.live.values[value].end);
                }
                (Loc::Frame(offset), _) => {
                    let info = &mut self.live.values[value];
                    (info.home, info.link) = (Backing::Address, offset);
                }
                (Loc::Outgoing(_), _) => unreachable!("an argument has come in"),
            }
        }
    }

    pub(super) fn ret(&mut self, results: &[Value]) {
        for (result, reg) in abi::results(self.f, results.iter().copied()) {
            let from = self.source(result);
            self.e.add_move(reg.into(), from, self.bytes(result));
        }
        self.e.resolve_moves(RegSet::CALLER_SAVED);
        self.e.ret();
    }

    pub(super) fn call(&mut self, inst: Value) {
        self.make_call(inst, None);
        abi::results(self.f, self.f.results(inst)).for_each(|(it, reg)| self.define_in(reg, it));
    }

    #[inline(never)]
    pub(super) fn tail_call(&mut self, inst: Value) {
        let call = self.f.call(inst).expect("the instruction is a call");
        self.live.pass_call(self.now);
        if let Some(target) = call.target {
            let from = self.source(target);
            self.e.add_move(abi::CALLEE.into(), from, 8);
        }
        self.add_arguments(call.data, call.arguments);
        self.registers.clear(RegSet::ALLOCATABLE);
        self.sample_registers();
        self.e.resolve_moves(RegSet::CALLER_SAVED);
        self.e.tail_call(call.data);
    }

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
        self.copy_aggregates(call.data, call.arguments);
        let clobbered = self.save_across(call.data.statepoint);
        if let Some(target) = call.target {
            let from = self.source(target);
            self.e.add_move(abi::CALLEE.into(), from, 8);
        }
        let stack_bytes = self.add_arguments(call.data, call.arguments);
        self.registers.clear(clobbered);
        self.sample_registers();
        self.e.resolve_moves(RegSet::CALLER_SAVED);
        if call.data.statepoint {
            self.describe_roots();
        }
        self.describe_deopt(call.frames, call.deopt, abi::ARGUMENT_BYTES);
        self.e.call(call.data, call.target.map(|_| abi::CALLEE.into()), stack_bytes, landing);
    }

    fn copy_aggregates(&mut self, call: &CallData, arguments: &[Value]) {
        let params = self.module.signature(call.signature).params();
        if params.iter().all(|param| matches!(param, Param::Value(_))) {
            return;
        }
        let mut assigner = Assigner::ARGUMENTS;
        for (&arg, &param) in arguments.iter().zip(params) {
            if let (Loc::Outgoing(offset), Param::InMemory { size, .. }) =
                (assigner.param(param), param)
            {
                let from = self.in_register(arg);
                let temps = [self.temp(), self.temp()];
                self.e.copy_to_outgoing(offset, from, size, temps);
                // The other arguments are still to be read, so nothing is released.
                (self.locked, self.dying) = (RegSet::EMPTY, RegSet::EMPTY);
            }
        }
    }

    /// Makes safe each value that outlives the call. Returns the registers whose value is then dead
    /// or in its slot, and which keep it only until the arguments are passed.
    fn save_across(&mut self, is_statepoint: bool) -> RegSet {
        let strategy = self.module.strategy_of(self.f.id);
        let live = self.outliving(self.registers.occupied);
        let unrooted = match strategy {
            Some(it) if is_statepoint && !it.roots_in_registers => self.holding(live, Type::Ref),
            _ => RegSet::EMPTY,
        };
        let dead = self.registers.occupied - live;
        let mut exposed = (live - RegSet::CALLEE_SAVED) | unrooted;
        if !self.f.blocks[self.block].cold {
            let movable = (exposed - unrooted) & RegClass::General.allocatable();
            for reg in movable.iter().take((self.free() & RegSet::CALLEE_SAVED).len()) {
                self.relocate(reg, self.free() & RegSet::CALLEE_SAVED);
                exposed.remove(reg);
            }
        }
        (exposed & self.registers.dirty).iter().for_each(|reg| self.save(reg));
        dead | exposed
    }

    /// Adds the moves of the arguments, and returns the bytes of stack that they take.
    fn add_arguments(&mut self, call: &CallData, arguments: &[Value]) -> u32 {
        let mut assigner = Assigner::ARGUMENTS;
        let params = self.module.signature(call.signature).params();
        for (&arg, &param) in arguments.iter().zip(params) {
            let to = assigner.param(param);
            if let Param::Value(_) = param {
                let from = self.source(arg);
                self.e.add_move(to, from, self.bytes(arg));
            }
        }
        if abi::passes_sse_count(self.module, self.f.id, call) {
            self.e.add_move(abi::SSE_COUNT.into(), Rvalue::Const(assigner.sse_count.into()), 4);
        }
        assigner.stack_bytes
    }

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

    fn describe_roots(&mut self) {
        let references = self.outliving(self.holding(self.registers.occupied, Type::Ref));
        let derived = references.filter(|reg| self.f.is_derived(self.registers.holder(reg)));
        self.e.maps().root_registers(references - derived);
        derived.iter().for_each(|reg| self.describe_root(self.registers.holder(reg), reg.into()));
        let described = self.describe_slots();
        self.e.asm.note(described);
    }

    /// Describes the references that are in slots.
    fn describe_slots(&mut self) -> Fallible {
        if self.slots.has_many_roots(self.now)? {
            return self.describe_many_roots();
        }
        for ty in [Type::Ref, Type::Ref2] {
            for i in 0..self.slots.owners(ty).len() {
                let value = self.slots.owners(ty)[i].value;
                if let Some(offset) = self.root_slot(value) {
                    self.describe_root(value, Loc::Frame(offset));
                }
            }
        }
        Ok(())
    }

    /// The offset of the slot of `value`, if the next map must have it.
    #[inline]
    pub(super) fn root_slot(&self, value: Value) -> Option<i32> {
        let info = &self.live.values[value];
        (info.home == Backing::Slot && info.end > self.now && self.is_in_slot(value))
            .then_some(info.link)
    }

    /// Whether the slot of a value whose interval covers this point holds it, on every path.
    fn is_in_slot(&self, value: Value) -> bool {
        let dominates = |defined_in| self.flow.dominators.dominates(defined_in, self.block);
        match self.register_of(value) {
            Some(reg) => !self.registers.dirty.contains(reg),
            None => self.f.block_of(value).is_some_and(dominates),
        }
    }

    pub(super) fn describe_root(&mut self, value: Value, loc: Loc) {
        if let Some(base) = self.f.base_of(value) {
            let base = self.source(base);
            // The base's slot is described in its own right.
            if !matches!(base, Rvalue::Loc(Loc::Frame(_))) {
                self.e.root(base);
            }
            self.e.pair(base, loc.into());
        } else if !self.f.is_derived(value) {
            self.e.roots_of(loc.into(), self.f.ty(value));
        }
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
