//! Operators, on numbers and on strings.

use alloc::vec::Vec;

use stillpoint_codegen::Fallible;
use stillpoint_codegen::ir::BinaryOp::{self, Add, FAdd, Mul};
use stillpoint_codegen::ir::Condition::{self, Eq, Ne, Ule};
use stillpoint_codegen::ir::Type::I32;
use stillpoint_codegen::ir::{Access, UnaryOp, Value as Ssa};

use super::deopt::Form;
use super::objects::{STRING, TAG, offset};
use super::state::{Operand, Path};
use super::translate::Translator;
use crate::bytecode::{Comparison, Operator};
use crate::strings::{FACTOR, HASH, LEFT, LENGTH, RIGHT, WORDS};
use crate::value::{Kind, Tag, Value};
use crate::vm::{LAYOUTS, layout_of};

const HALF: Access = Access::BITS_32.in_class(STRING);
const WHOLE: Access = Access::BITS_64.in_class(STRING);

impl From<Operator> for BinaryOp {
    fn from(operator: Operator) -> Self {
        match operator {
            Operator::Subtract => BinaryOp::FSub,
            Operator::Multiply => BinaryOp::FMul,
            Operator::Divide => BinaryOp::FDiv,
        }
    }
}

impl From<Comparison> for Condition {
    fn from(comparison: Comparison) -> Self {
        match comparison {
            Comparison::Less => Condition::Lt,
            Comparison::LessOrEqual => Condition::Le,
            Comparison::Greater => Condition::Gt,
            Comparison::GreaterOrEqual => Condition::Ge,
        }
    }
}

impl Translator<'_, '_, '_> {
    pub fn not(&mut self) -> Fallible {
        let is_truthy = self.is_truthy(self.peek(0))?;
        let result = self.b.compare_imm(Eq, is_truthy, 0)?;
        self.replace(1, Form::Boolean.of(result));
        Ok(())
    }

    pub fn negate(&mut self) -> Fallible {
        let number = self.expect_number(self.peek(0))?;
        let result = self.b.unary(UnaryOp::FNeg, number)?;
        self.replace(1, Form::Number.of(result));
        Ok(())
    }

    /// Anything but numbers is an error, which the interpreter is left to report.
    pub fn arithmetic(&mut self, op: BinaryOp) -> Fallible {
        let (left, right) = (self.expect_number(self.peek(1))?, self.expect_number(self.peek(0))?);
        let result = self.b.binary(op, left, right)?;
        self.replace(2, Form::Number.of(result));
        Ok(())
    }

    pub fn compare(&mut self, condition: Condition) -> Fallible {
        let (left, right) = (self.expect_number(self.peek(1))?, self.expect_number(self.peek(0))?);
        let result = self.b.compare(condition, left, right)?;
        self.replace(2, Form::Boolean.of(result));
        Ok(())
    }

    pub fn add(&mut self) -> Fallible {
        let operands = [self.peek(1), self.peek(0)];
        match (self.site().has_numbers.get(), self.site().has_strings()) {
            (false, false) if !self.is_wary => self.unexplored(),
            _ if operands.iter().any(|it| it.form == Form::Number) => self.arithmetic(FAdd),
            _ if operands.iter().any(|&it| self.known_tag(it).is_some()) => self.concatenate(),
            (_, false) => self.arithmetic(FAdd),
            (false, true) => self.concatenate(),
            (true, true) => {
                let is_number = self.is_number(operands[0])?;
                let strings = self.fork(is_number)?;
                self.arithmetic(FAdd)?;
                let numbers = self.suspend();
                self.resume(strings);
                self.concatenate()?;
                self.merge(numbers)
            }
        }
    }

    /// Gives the string's word and its length.
    fn expect_string(&mut self, operand: Operand) -> Fallible<(Ssa, Ssa)> {
        let string = self.word(operand)?;
        if self.known_tag(operand) != Some(Tag::STRING) {
            let tag = self.expect_object(operand)?;
            let is_string = self.b.compare_imm(Eq, tag, Tag::STRING.0.into())?;
            self.guard(is_string)?;
            self.state.tags.push((string, Tag::STRING));
        }
        Ok((string, self.string_field(string, LENGTH)?))
    }

    fn string_field(&mut self, string: Ssa, offset: i32) -> Fallible<Ssa> {
        match self.b.constant_of(string).and_then(|bits| Value(bits).as_kind(Kind::String)) {
            Some(literal) => {
                self.b.i32((literal.get(offset as usize / 8).0 >> (offset % 8 * 8)) as i32)
            }
            None => self.b.load(I32, HALF, string, offset),
        }
    }

    /// Does inline what [`Vm::concatenate`](crate::Vm::concatenate) does.
    fn concatenate(&mut self) -> Fallible {
        let (left, left_length) = self.expect_string(self.peek(1))?;
        let (right, right_length) = self.expect_string(self.peek(0))?;
        let length = self.b.binary(Add, left_length, right_length)?;
        let fits = self.b.compare_imm(Ule, length, self.vm.max_string_length().into())?;
        self.guard(fits)?;
        self.pop(2);
        let left_is_empty = self.result_unless(left_length, Form::Word.of(right))?;
        let right_is_empty = self.result_unless(right_length, Form::Word.of(left))?;

        let (size, layout) = (self.b.i64(offset(WORDS).into())?, layout_of(Tag::STRING));
        let pair = self.emitter.allocate(&mut self.b, size, layout as u32, &LAYOUTS[layout])?;
        let (left_hash, right_hash) =
            (self.string_field(left, HASH)?, self.string_field(right, HASH)?);
        let left_factor = self.string_field(left, FACTOR)?;
        let right_factor = self.string_field(right, FACTOR)?;
        let shifted = self.b.binary(Mul, left_hash, right_factor)?;
        let hash = self.b.binary(Add, shifted, right_hash)?;
        let factor = self.b.binary(Mul, left_factor, right_factor)?;
        let tag = self.b.i32(Tag::STRING.0 as i32)?;
        self.b.store(TAG, pair, 0, tag)?;
        for (offset, value) in [(LENGTH, length), (HASH, hash), (FACTOR, factor)] {
            self.b.store(HALF, pair, offset, value)?;
        }
        self.b.store(WHOLE, pair, offset(LEFT), left)?;
        self.b.store(WHOLE, pair, offset(RIGHT), right)?;
        self.state.fresh = None;
        self.push(Form::Word.of(pair));
        self.merge([left_is_empty, right_is_empty])?;
        self.state.tags.push((self.peek(0).ssa, Tag::STRING));
        Ok(())
    }

    /// Goes on where `holds`. On the other path, which it gives, `result` is pushed.
    fn result_unless(&mut self, holds: Ssa, result: Operand) -> Fallible<Path> {
        self.push(result);
        let other = self.fork(holds)?;
        self.pop(1);
        Ok(other)
    }

    pub fn equal(&mut self) -> Fallible {
        let (left, right) = (self.peek(1), self.peek(0));
        let is_flag = |it: Operand| {
            it.form == Form::Boolean || self.b.constant_of(it.ssa) == Some(Value::NIL.0)
        };
        let is_constant = |it: Operand| self.b.constant_of(it.ssa).is_some();
        let is_unique = |it| self.known_tag(it).is_some_and(|tag| tag != Tag::STRING);
        let result = if left.form == Form::Number || right.form == Form::Number {
            self.are_equal_numbers(left, right)?
        } else if is_flag(left) || is_flag(right) {
            // Only a tag is read, so an object that has not escaped need not exist for this.
            let (left, right) = (self.bits(left)?, self.bits(right)?);
            self.b.compare(Eq, left, right)?
        } else if is_unique(left) || is_unique(right) || is_constant(left) && is_constant(right) {
            self.b.compare(Eq, left.ssa, right.ssa)?
        } else {
            return self.equal_words(left, right);
        };
        self.replace(2, Form::Boolean.of(result));
        Ok(())
    }

    /// One is a number. If the other is not, it is unboxed as a NaN, which equals nothing.
    fn are_equal_numbers(&mut self, left: Operand, right: Operand) -> Fallible<Ssa> {
        let (left, right) = (self.unbox(left)?, self.unbox(right)?);
        self.b.compare(Eq, left, right)
    }

    /// Tries one case after another, each of which is a path with a result.
    fn equal_words(&mut self, left: Operand, right: Operand) -> Fallible {
        let before = self.state.stack.clone();
        self.pop(2);
        let (yes, no) = (self.constant(Value::TRUE)?, self.constant(Value::FALSE)?);
        let mut paths = Vec::new();

        let is_number = self.is_number(left)?;
        let no_number = self.fork(is_number)?;
        let result = self.are_equal_numbers(left, right)?;
        self.push(Form::Boolean.of(result));
        paths.extend(self.suspend());
        self.resume(no_number);

        let differ = self.b.compare(Ne, left.ssa, right.ssa)?;
        paths.push(self.result_unless(differ, yes)?);
        for operand in [left, right] {
            if self.known_tag(operand).is_none() {
                let is_object = self.is_object(operand)?;
                paths.push(self.result_unless(is_object, no)?);
                let tag = self.b.load(I32, TAG, operand.ssa, 0)?;
                let is_string = self.b.compare_imm(Eq, tag, Tag::STRING.0.into())?;
                paths.push(self.result_unless(is_string, no)?);
            }
        }
        if self.site().has_strings() {
            let hashes = [self.string_field(left.ssa, HASH)?, self.string_field(right.ssa, HASH)?];
            let are_alike = self.b.compare(Eq, hashes[0], hashes[1])?;
            paths.push(self.result_unless(are_alike, no)?);
            let arguments = [self.b.context(), left.ssa, right.ssa];
            let call = self.b.call(self.imports.are_equal_strings, &arguments)?;
            self.push(Form::Boolean.of(self.b.result(call, 0)));
        } else {
            self.state.stack = before;
            self.exit()?;
        }
        self.merge(paths)
    }
}
