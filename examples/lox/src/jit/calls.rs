//! Calls: inlined, to other compiled code, and into Rust.
//!
//! Any call that is not inlined may reach the interpreter, and so invalidate the frame that makes it. Its
//! deopt state is the stack without the call's operands, on which the result is then pushed.

use alloc::vec;
use core::iter;
use core::mem::offset_of;

use stillpoint_codegen::Fallible;
use stillpoint_codegen::ir::BinaryOp::{Add, And, Mul, Offset, Shr};
use stillpoint_codegen::ir::Condition::Eq;
use stillpoint_codegen::ir::Type::{I32, I64, Ref};
use stillpoint_codegen::ir::{
    Access, CallKind, CallOptions, Callee, Func, SlotData, UnaryOp, Value as Ssa,
};

use super::Start;
use super::deopt::{Form, Place};
use super::objects::{ENGINE, FIXED, TAG, offset};
use super::state::{Operand, Path};
use super::translate::Translator;
use crate::bytecode::{FunctionId, INIT, Name};
use crate::classes::{CLASS, Member};
use crate::profile::{Profile, Selector};
use crate::value::{Kind, Tag};

/// The most instructions in a function that is inlined. The cases of a polymorphic call share this.
const MAX_INLINED_SIZE: usize = 160;
/// Once so many instructions have been translated, only tiny functions are, and in the end none.
const MAX_TOTAL_SIZE: usize = 1500;
const TINY_SIZE: usize = 10;
/// The most frames that one compiled frame stands for.
const MAX_DEPTH: usize = 8;

const ADDRESS: i32 = offset_of!(Profile, entry.address) as i32;
const ARITY: i32 = offset_of!(Profile, arity) as i32;

/// The instructions.
impl Translator<'_, '_, '_> {
    pub fn call(&mut self, arguments: usize) -> Fallible {
        let callee = self.peek(arguments).ssa;
        let case = |t: &mut Self, tag: Tag| match tag.kind() {
            Kind::Closure if t.takes(tag.index(), arguments) => t.call_known(tag.index()),
            Kind::BoundMethod if t.takes(tag.index(), arguments) => {
                let receiver = t.b.load(Ref, FIXED, callee, offset(1))?;
                let closure = t.b.load(Ref, FIXED, callee, offset(2))?;
                t.set_receiver(arguments, Form::Word.of(receiver));
                t.call_method(tag.index(), closure)
            }
            Kind::Class => t.construct(tag, arguments),
            _ => t.execute_in_rust(),
        };
        self.dispatch(arguments, case, |t| t.call_unknown(callee, arguments))
    }

    fn construct(&mut self, tag: Tag, arguments: usize) -> Fallible {
        let (class, classes) = (self.peek(arguments).ssa, self.vm.classes.borrow());
        let (shape, init) = (classes.class(tag).empty_shape, classes.method(tag, INIT));
        if !init.map_or(arguments == 0, |init| self.takes(init.function, arguments)) {
            return self.exit();
        }
        let words = [vec![class], vec![self.b.null()?; classes.shape(shape).capacity]].concat();
        let instance = self.allocate(shape, &words)?;
        self.set_receiver(arguments, instance);
        let Some(init) = init else { return Ok(()) };
        let closure = self.b.load(Ref, FIXED, class, offset(init.word))?;
        self.call_method(init.function, closure)
    }

    pub fn invoke(&mut self, name: Name, arguments: usize) -> Fallible {
        let receiver = self.peek(arguments).ssa;
        let case = |t: &mut Self, shape| {
            let member = t.member(shape, name);
            match (t.load_field(receiver, member, name)?, member) {
                (Some(callee), _) => t.call_unknown(callee, arguments),
                (_, Member::Method(method)) if t.takes(method.function, arguments) => {
                    let closure = t.method_closure(receiver, shape, method)?;
                    t.call_method(method.function, closure)
                }
                _ => t.exit(),
            }
        };
        self.dispatch(arguments, case, |t| {
            t.or_in_rust(|t, slow| {
                let offset_in_class = t.probe_cache(arguments, Selector::method(name), slow)?;
                let class = t.b.load(Ref, ENGINE, receiver, offset(CLASS))?;
                let method = t.b.binary(Offset, class, offset_in_class)?;
                let closure = t.b.load(Ref, FIXED, method, 0)?;
                let tag = t.b.load(I32, TAG, closure, 0)?;
                t.call_by_tag(tag, receiver, arguments, Some(closure), slow)
            })
        })
    }

    pub fn invoke_super(&mut self, name: Name, arguments: usize) -> Fallible {
        let case = |t: &mut Self, class| {
            let method = t.vm.classes.borrow().method(class, name);
            let Some(method) = method.filter(|it| t.takes(it.function, arguments)) else {
                return t.exit();
            };
            let closure = t.b.load(Ref, FIXED, t.peek(0).ssa, offset(method.word))?;
            t.pop(1);
            t.call_method(method.function, closure)
        };
        self.dispatch(0, case, Self::execute_in_rust)
    }

    fn takes(&self, function: FunctionId, arguments: usize) -> bool {
        self.vm.program.functions[function].arity == arguments
    }

    fn set_receiver(&mut self, arguments: usize, receiver: Operand) {
        let slot = self.state.stack.len() - 1 - arguments;
        self.state.stack[slot] = receiver;
    }
}

/// Calls of a function that is known.
impl Translator<'_, '_, '_> {
    fn call_method(&mut self, function: FunctionId, closure: Ssa) -> Fallible {
        let is_needed = self.vm.program.functions[function].captures != 0;
        let closure = if is_needed { closure } else { self.b.null()? };
        self.push(Form::Word.of(closure));
        self.call_known(function)
    }

    /// The function's frame is on top of the stack.
    fn call_known(&mut self, function: FunctionId) -> Fallible {
        let count = self.vm.program.functions[function].inputs();
        if self.should_inline(function) {
            let (call, base) = (self.place, self.state.stack.len() - count);
            let returns = self.body(Place { function, pc: 0, base, caller: Some(call) })?;
            self.move_to(self.tables.places[call])?;
            return self.merge(returns);
        }
        let frame = self.words(count)?;
        if self.start == (Start { function, head: None }) {
            return self.emit_call(self.main.into(), &frame, count);
        }
        let (slow, profile) = (self.slow_path()?, self.address_of(&self.vm.profiles[function])?);
        self.call_through(profile, &frame, count, &slow)?;
        let compiled = self.suspend();
        self.resume(slow);
        self.call_rust(self.imports.enter, count, &[function])?;
        self.merge(compiled)
    }

    fn should_inline(&self, function: FunctionId) -> bool {
        let places = &self.tables.places;
        let open = || iter::successors(Some(self.here()), |place| Some(places[place.caller?]));
        let size = self.vm.program.functions[function].code.len() * self.cases;
        size <= if places.len() < MAX_TOTAL_SIZE { MAX_INLINED_SIZE } else { TINY_SIZE }
            && places.len() < 4 * MAX_TOTAL_SIZE
            && open().count() < MAX_DEPTH
            && open().filter(|place| place.function == function).count() < 2
    }
}

/// Calls of one that is not.
impl Translator<'_, '_, '_> {
    /// Calls `callee`, which may be any value, in place of the operand under the arguments.
    fn call_unknown(&mut self, callee: Ssa, arguments: usize) -> Fallible {
        self.or_in_rust(|t, slow| {
            let tag = t.expect_object(Form::Word.of(callee))?;
            let kind = t.b.binary_imm(And, tag, Tag::KIND_MASK.into())?;
            let is_closure = t.b.compare_imm(Eq, kind, Kind::Closure as i64)?;
            let other = t.fork(is_closure)?;
            t.call_by_tag(tag, callee, arguments, None, slow)?;
            let called = t.suspend();

            t.resume(other);
            let is_bound = t.b.compare_imm(Eq, kind, Kind::BoundMethod as i64)?;
            t.require(is_bound, slow)?;
            let receiver = t.b.load(Ref, FIXED, callee, offset(1))?;
            let closure = t.b.load(Ref, FIXED, callee, offset(2))?;
            t.call_by_tag(tag, receiver, arguments, Some(closure), slow)?;
            t.merge(called)
        })
    }

    /// Calls the function whose index is in `tag`, with `first` and `last` around the arguments.
    fn call_by_tag(
        &mut self,
        tag: Ssa,
        first: Ssa,
        arguments: usize,
        last: Option<Ssa>,
        slow: &Path,
    ) -> Fallible {
        let (profiles, b) = (self.address_of(self.vm.profiles.as_ptr())?, &mut self.b);
        let index = b.binary_imm(Shr, tag, Tag::KIND_BITS.into())?;
        let index = b.unary(UnaryOp::Zext, index)?;
        let distance = b.binary_imm(Mul, index, size_of::<Profile>() as i64)?;
        let profile = b.binary(Add, profiles, distance)?;
        let arity = b.load(I64, ENGINE, profile, ARITY)?;
        let fits = b.compare_imm(Eq, arity, arguments as i64)?;
        self.require(fits, slow)?;
        let frame = [&[first], &self.words(arguments)?[..], last.as_slice()].concat();
        self.call_through(profile, &frame, 1 + arguments, slow)
    }

    /// Calls the code that a function has by then. If it has none, the code takes `slow`.
    fn call_through(&mut self, profile: Ssa, frame: &[Ssa], count: usize, slow: &Path) -> Fallible {
        let address = self.b.load(I64, ENGINE, profile, ADDRESS)?;
        self.require(address, slow)?;
        let signature = self.b.module().add_signature(&vec![Ref.into(); frame.len()], &[Ref])?;
        self.emit_call(Callee::Indirect(address, signature, CallKind::Compiled), frame, count)
    }

    /// Replaces `count` operands by the result of a call.
    fn emit_call(&mut self, callee: Callee, arguments: &[Ssa], count: usize) -> Fallible {
        self.pop(count);
        let (id, values) = self.snapshot()?;
        let call =
            self.b.call_with(callee, arguments, CallOptions::default().deopt(id, &values))?;
        self.state.forget();
        self.push(Form::Word.of(self.b.result(call, 0)));
        Ok(())
    }
}

/// Calls into Rust.
impl Translator<'_, '_, '_> {
    /// Has the interpreter's own routine run the current instruction.
    pub fn execute_in_rust(&mut self) -> Fallible {
        let (Place { function, pc, .. }, program) = (self.here(), self.vm.program);
        let count = program.operand_count(program.functions[function].code[pc]);
        self.call_rust(self.imports.execute, count, &[function, pc])
    }

    /// Compiles the current instruction by `fast`, which may fall back on that routine.
    pub fn or_in_rust(&mut self, fast: impl FnOnce(&mut Self, &Path) -> Fallible) -> Fallible {
        let slow = self.slow_path()?;
        fast(self, &slow)?;
        let done = self.suspend();
        self.resume(slow);
        self.execute_in_rust()?;
        self.merge(done)
    }

    /// Passes the top `count` operands in memory, and `more` after them.
    fn call_rust(&mut self, import: Func, count: usize, more: &[usize]) -> Fallible {
        let slot = match self.operand_slots.get(&count) {
            Some(&slot) => slot,
            // It has no roots, since the callee copies the operands before anything can move.
            None => self.b.slot(SlotData::plain(offset(count.max(1)) as u32, 8))?,
        };
        if self.operand_slots.insert(count, slot).is_none() {
            self.saved_values += count;
        }
        let operands = self.b.slot_address(slot)?;
        for (index, word) in self.words(count)?.into_iter().enumerate() {
            self.b.store(Access::BITS_64, operands, offset(index), word)?;
        }
        let mut arguments = vec![self.b.context(), operands];
        for &number in [count].iter().chain(more) {
            arguments.push(self.b.i64(number as i64)?);
        }
        self.emit_call(import.into(), &arguments, count)
    }
}
