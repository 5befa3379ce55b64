//! What the translator knows at a point of the code, and how that is split, merged and saved for a deopt.

use alloc::vec::Vec;

use stillpoint_codegen::ir::BinaryOp::{Add, And, Shr, Sub};
use stillpoint_codegen::ir::Condition::{Eq, Ne, Uge};
use stillpoint_codegen::ir::UnaryOp::{Bitcast, Immediate, Not, RefBits, Zext};
use stillpoint_codegen::ir::{Access, Block, Type, Value as Ssa, limits};
use stillpoint_codegen::{Fallible, OutOfMemory};

use super::deopt::{Form, Snapshot};
use super::objects::TAG;
use super::translate::Translator;
use crate::value::{Kind, NUMBER_SHIFT, TAGS, Tag, Value};
use crate::vm::Vm;

/// The source position of code that an error's trace leaves out.
pub const NOWHERE: u32 = i32::MAX as u32;
/// A function whose deopt states and operand slots have more values in all is left to the interpreter.
const MAX_SAVED_VALUES: usize = 1 << 20;

/// A value on the interpreter's stack, as compiled code has it.
#[derive(Clone, Copy, PartialEq)]
pub struct Operand {
    pub form: Form,
    pub ssa: Ssa,
}

impl Form {
    pub fn of(self, ssa: Ssa) -> Operand {
        Operand { form: self, ssa }
    }

    pub fn ty(self) -> Type {
        match self {
            Form::Word => Type::Ref,
            Form::Number => Type::F64,
            Form::Boolean => Type::I32,
        }
    }
}

#[derive(Clone, Default)]
pub struct State {
    /// The frames of the function, and of the inlined calls that are under way.
    pub stack: Vec<Operand>,
    /// The words that are known to point at objects with these tags.
    pub tags: Vec<(Ssa, Tag)>,
    /// An object that was made since the last safepoint. It is young, so a store to it needs no barrier.
    pub fresh: Option<Ssa>,
}

impl State {
    /// Forgets what a call or an iteration of a loop may change.
    pub fn forget(&mut self) {
        self.tags.retain(|(_, tag)| tag.kind() != Kind::Instance);
        self.fresh = None;
    }
}

/// A path through the code that has been set aside: a block with no end yet, and what is known there.
pub struct Path {
    block: Block,
    state: State,
}

/// The stack.
impl Translator<'_, '_, '_> {
    pub fn push(&mut self, operand: Operand) {
        self.state.stack.push(operand);
    }

    pub fn peek(&self, depth: usize) -> Operand {
        self.state.stack[self.state.stack.len() - 1 - depth]
    }

    pub fn pop(&mut self, count: usize) {
        self.state.stack.truncate(self.state.stack.len() - count);
    }

    /// Pops `count` operands, and pushes a result.
    pub fn replace(&mut self, count: usize, result: Operand) {
        self.pop(count);
        self.push(result);
    }

    pub fn constant(&mut self, value: Value) -> Fallible<Operand> {
        let (form, bits) = match (value, value.as_number()) {
            (_, Some(number)) => (Form::Number, number.to_bits()),
            (Value::TRUE | Value::FALSE, _) => (Form::Boolean, value.is_truthy().into()),
            _ => (Form::Word, value.0),
        };
        Ok(form.of(self.b.constant(form.ty(), bits)?))
    }

    pub fn known_tag(&self, operand: Operand) -> Option<Tag> {
        match self.b.constant_of(operand.ssa) {
            Some(bits) if operand.form == Form::Word => Value(bits).tag(),
            _ => self.state.tags.iter().find(|it| it.0 == operand.ssa).map(|it| it.1),
        }
    }
}

/// Conversions and tests.
impl Translator<'_, '_, '_> {
    pub fn word(&mut self, Operand { form, ssa }: Operand) -> Fallible<Ssa> {
        let bits = match form {
            Form::Word => return Ok(ssa),
            Form::Number => {
                let bits = self.b.unary(Bitcast, ssa)?;
                self.b.unary(Not, bits)?
            }
            Form::Boolean => {
                let flag = self.b.unary(Zext, ssa)?;
                self.b.binary_imm(Add, flag, Value::FALSE.0 as i64)?
            }
        };
        self.b.unary(Immediate, bits)
    }

    pub fn word_at(&mut self, depth: usize) -> Fallible<Ssa> {
        self.word(self.peek(depth))
    }

    /// The top `count` operands as words, from the lowest up.
    pub fn words(&mut self, count: usize) -> Fallible<Vec<Ssa>> {
        (0..count).rev().map(|depth| self.word_at(depth)).collect()
    }

    /// The operand as an `f64`, with no check. What is no number gives a NaN.
    pub fn unbox(&mut self, operand: Operand) -> Fallible<Ssa> {
        if operand.form == Form::Number {
            return Ok(operand.ssa);
        }
        let bits = self.bits(operand)?;
        let bits = self.b.unary(Not, bits)?;
        self.b.unary(Bitcast, bits)
    }

    pub fn bits(&mut self, operand: Operand) -> Fallible<Ssa> {
        let word = self.word(operand)?;
        self.b.unary(RefBits, word)
    }

    pub fn is_number(&mut self, operand: Operand) -> Fallible<Ssa> {
        let bits = self.bits(operand)?;
        let top = self.b.binary_imm(Shr, bits, NUMBER_SHIFT.into())?;
        self.b.compare_imm(Ne, top, 0)
    }

    pub fn is_object(&mut self, operand: Operand) -> Fallible<Ssa> {
        let bits = self.bits(operand)?;
        let tag = self.b.binary_imm(And, bits, TAGS.mask() as i64)?;
        self.b.compare_imm(Eq, tag, 0)
    }

    pub fn is_truthy(&mut self, operand: Operand) -> Fallible<Ssa> {
        match (operand.form, self.b.constant_of(operand.ssa)) {
            (Form::Boolean, _) => Ok(operand.ssa),
            (Form::Word, Some(bits)) => self.b.i32(Value(bits).is_truthy().into()),
            (Form::Word, None) if self.known_tag(operand).is_none() => {
                // `nil` and `false` are neighbours.
                let bits = self.bits(operand)?;
                let distance = self.b.binary_imm(Sub, bits, Value::NIL.0 as i64)?;
                self.b.compare_imm(Uge, distance, 2)
            }
            _ => self.b.i32(1),
        }
    }

    /// The operand as an `f64`, behind a guard. All its copies on the stack stay unboxed.
    pub fn expect_number(&mut self, operand: Operand) -> Fallible<Ssa> {
        if operand.form != Form::Number {
            let is_number = self.is_number(operand)?;
            self.guard(is_number)?;
        }
        let number = self.unbox(operand)?;
        let copies = self.state.stack.iter_mut().filter(|it| **it == operand);
        copies.for_each(|copy| *copy = Form::Number.of(number));
        Ok(number)
    }

    /// The tag of an operand, behind a guard that it has one.
    pub fn expect_object(&mut self, operand: Operand) -> Fallible<Ssa> {
        let is_object = self.is_object(operand)?;
        self.guard(is_object)?;
        let object = self.word(operand)?;
        self.b.load(Type::I32, TAG, object, 0)
    }
}

/// Side exits.
impl Translator<'_, '_, '_> {
    /// The id and the values of the deopt state for this point.
    pub fn snapshot(&mut self) -> Fallible<(u64, Vec<Ssa>)> {
        self.saved_values += self.state.stack.len();
        if self.saved_values > MAX_SAVED_VALUES || self.state.stack.len() > limits::DEOPT_VALUES {
            return Err(OutOfMemory);
        }
        let (forms, values) = self.state.stack.iter().map(|it| (it.form, it.ssa)).unzip();
        self.tables.snapshots.push(Snapshot { place: self.place, forms });
        Ok((self.tables.snapshots.len() as u64 - 1, values))
    }

    /// Leaves the current instruction to the interpreter unless `holds`. So its operands must still be on
    /// the stack, and it must not have had an effect yet.
    pub fn guard(&mut self, holds: Ssa) -> Fallible {
        if self.vm.options.failing_guards.is_some() {
            let (context, offset) =
                (self.b.context(), core::mem::offset_of!(Vm<'_>, jit.guards_left) as i32);
            let left = self.b.load(Type::I32, Access::BITS_32, context, offset)?;
            let left = self.b.binary_imm(Sub, left, 1)?;
            self.b.store(Access::BITS_32, context, offset, left)?;
            self.exit_unless(left)?;
        }
        self.exit_unless(holds)
    }

    fn exit_unless(&mut self, holds: Ssa) -> Fallible {
        let ((id, values), context) = (self.snapshot()?, self.b.context());
        // The interpreter takes the frame over, and so will be the one to name it in a trace.
        self.b.set_source(NOWHERE)?;
        self.b.deopt_unless(holds, (self.imports.side_exit.into(), &[context]), id, &values)?;
        self.b.set_source(self.place as u32)
    }

    /// Leaves the current instruction to the interpreter, and ends this path.
    pub fn exit(&mut self) -> Fallible {
        let never = self.b.i32(0)?;
        self.exit_unless(never)?;
        self.is_reachable = false;
        self.b.unreachable()
    }
}

/// Paths.
impl Translator<'_, '_, '_> {
    /// Sets the current path aside, if there is one.
    pub fn suspend(&mut self) -> Option<Path> {
        let path = Path { block: self.b.current_block(), state: core::mem::take(&mut self.state) };
        core::mem::take(&mut self.is_reachable).then_some(path)
    }

    pub fn resume(&mut self, path: Path) {
        self.b.switch_to(path.block);
        (self.state, self.is_reachable) = (path.state, true);
    }

    /// Goes on where `holds`, and gives the path on which it does not.
    pub fn fork(&mut self, holds: Ssa) -> Fallible<Path> {
        let other = Path { block: self.b.block()?, state: self.state.clone() };
        self.require(holds, &other)?;
        Ok(other)
    }

    /// A cold path that starts from the present state, once [`Self::require`] leads to it.
    pub fn slow_path(&mut self) -> Fallible<Path> {
        Ok(Path { block: self.b.cold_block()?, state: self.state.clone() })
    }

    /// Goes on where `holds`, and otherwise takes the `other` path.
    pub fn require(&mut self, holds: Ssa, other: &Path) -> Fallible {
        let next = self.b.block()?;
        self.b.branch(holds, (next, &[]), (other.block, &[]))?;
        self.b.switch_to(next);
        Ok(())
    }

    /// Joins `paths` with the current one. A slot in which they differ becomes a block parameter, which
    /// stays unboxed if it has one form on all of them.
    pub fn merge(&mut self, paths: impl IntoIterator<Item = Path>) -> Fallible {
        let mut paths: Vec<Path> = paths.into_iter().chain(self.suspend()).collect();
        if paths.len() <= 1 {
            if let Some(only) = paths.pop() {
                self.resume(only);
            }
            return Ok(());
        }
        let (block, mut state) = (self.b.block()?, paths[0].state.clone());
        let states = || paths.iter().map(|path| &path.state);
        state.tags.retain(|fact| states().all(|it| it.tags.contains(fact)));
        state.fresh = state.fresh.filter(|_| states().all(|it| it.fresh == state.fresh));
        let mut params = Vec::new();
        for (slot, operand) in state.stack.iter_mut().enumerate() {
            if states().any(|it| it.stack[slot] != *operand) {
                let agree = states().all(|it| it.stack[slot].form == operand.form);
                let form = if agree { operand.form } else { Form::Word };
                *operand = form.of(self.b.param(block, form.ty())?);
                params.push((slot, form));
            }
        }
        for path in paths {
            self.resume(path);
            self.jump(block, &params)?;
        }
        self.resume(Path { block, state });
        Ok(())
    }

    /// Ends the block with a jump that passes these slots, each of which has that form or is to be a word.
    pub fn jump(&mut self, block: Block, params: &[(usize, Form)]) -> Fallible {
        let mut arguments = Vec::new();
        for &(slot, form) in params {
            let operand = self.state.stack[slot];
            arguments.push(if form == Form::Word { self.word(operand)? } else { operand.ssa });
        }
        self.b.jump(block, &arguments)
    }
}
