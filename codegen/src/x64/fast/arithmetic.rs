//! Operations on numbers and references, comparisons and selects.
//!
//! Every instruction here whose result is an `i32` clears the upper half of its register.

use stillpoint_mem::Id;

use super::Walk;
use super::lives::Home;
use super::registers::{Held, Operand};
use crate::ir::{BinaryOp, Condition, Node, Type, UnaryOp, Value};
use crate::x64::{
    Address, Alu, Cond, Precision, Reg, RegClass, RegSet, Rm, Scale, Shift, Size, Sse, Unary,
    Vector,
};

impl Walk<'_, '_> {
    #[inline]
    pub(super) fn unary(&mut self, inst: Value, op: UnaryOp, arg: Value) {
        if self.lives.values[inst].home == Home::Alias {
            // The argument may be an alias too, and this keeps chains one step long.
            self.lives.values[inst].link = self.lives.original(arg).index() as i32;
            return;
        }
        let size = self.size(inst);
        if self.class(inst) == RegClass::Float || self.class(arg) == RegClass::Float {
            return self.unary_sse(inst, op, arg);
        }
        let arg = self.hold(arg);
        match op {
            UnaryOp::Zext | UnaryOp::Sext | UnaryOp::Sext8 | UnaryOp::Sext16 | UnaryOp::Popcnt => {
                let (from, to) = (self.in_register_or_slot(arg), self.define(inst));
                match op {
                    UnaryOp::Zext => self.e.asm.mov(Size::S32, to, from),
                    UnaryOp::Sext => self.e.asm.movsx(size, to, Size::S32, from),
                    UnaryOp::Sext8 => self.e.asm.movsx(size, to, Size::S8, from),
                    UnaryOp::Sext16 => self.e.asm.movsx(size, to, Size::S16, from),
                    _ => self.e.asm.popcnt(size, to, from),
                }
            }
            _ => {
                let reg = self.define_from(inst, arg);
                match op {
                    UnaryOp::Neg => self.e.asm.unary(Unary::Neg, size, reg),
                    UnaryOp::Not => self.e.asm.unary(Unary::Not, size, reg),
                    UnaryOp::Bswap => self.e.asm.bswap(size, reg),
                    UnaryOp::IntToRef | UnaryOp::RefToInt => self.e.holds(reg, self.f.ty(inst)),
                    _ => debug_assert!(self.f.ty(inst) == Type::Ref),
                }
            }
        }
    }

    #[inline(never)]
    fn unary_sse(&mut self, inst: Value, op: UnaryOp, arg: Value) {
        let (size, from_size) = (self.size(inst), self.size(arg));
        let from = self.in_register(arg);
        if op == UnaryOp::Lane1 {
            let high = self.take_for(arg);
            self.e.asm.vector(Vector::HighToLow, high, from);
            let to = self.define(inst);
            return self.e.asm.mov_from_sse(size, to, high);
        }
        let to = self.define(inst);
        let asm = &mut self.e.asm;
        match (op, from.class()) {
            (UnaryOp::Sqrt, _) => asm.sse(Sse::Sqrt, Precision::of(size), to, from),
            (UnaryOp::ToI32 | UnaryOp::ToI64, _) => {
                asm.float_to_int(size, to, Precision::of(from_size), from);
            }
            (UnaryOp::ToF32 | UnaryOp::ToF64, RegClass::Float) => {
                asm.sse(Sse::Convert, Precision::of(from_size), to, from);
            }
            (UnaryOp::ToF32 | UnaryOp::ToF64, RegClass::General) => {
                asm.int_to_float(Precision::of(size), to, from_size, from);
            }
            (_, RegClass::Float) => asm.mov_from_sse(size, to, from),
            (_, RegClass::General) => asm.mov_to_sse(size, to, from),
        }
    }

    #[inline]
    pub(super) fn binary(&mut self, inst: Value, op: BinaryOp, args: [Value; 2]) {
        use BinaryOp::*;
        match op {
            Add | Offset | Sub | And | Or | Xor => {
                let alu = match op {
                    Sub => Alu::Sub,
                    And => Alu::And,
                    Or => Alu::Or,
                    Xor => Alu::Xor,
                    _ => Alu::Add,
                };
                self.alu(inst, alu, args);
            }
            Mul => self.multiply(inst, args),
            Shl => self.shift(inst, Shift::Shl, args),
            Shr => self.shift(inst, Shift::Shr, args),
            Sar => self.shift(inst, Shift::Sar, args),
            Rotl => self.shift(inst, Shift::Rol, args),
            UMulHi => self.double_width(inst, Unary::Mul, args, Reg::RDX),
            SMulHi => self.double_width(inst, Unary::Imul, args, Reg::RDX),
            UDiv => self.double_width(inst, Unary::Div, args, Reg::RAX),
            SDiv => self.double_width(inst, Unary::Idiv, args, Reg::RAX),
            URem => self.double_width(inst, Unary::Div, args, Reg::RDX),
            SRem => self.double_width(inst, Unary::Idiv, args, Reg::RDX),
            FAdd => self.float(inst, Sse::Add, args),
            FSub => self.float(inst, Sse::Sub, args),
            FMul => self.float(inst, Sse::Mul, args),
            FDiv => self.float(inst, Sse::Div, args),
            Pack => self.pack(inst, args),
        }
    }

    /// Looks up two operands. If they may change places, the one to overwrite comes first.
    #[inline(always)]
    fn hold_both(&mut self, [left, right]: [Value; 2], commutes: bool) -> [Held; 2] {
        let (left, right) = (self.hold(left), self.hold(right));
        let swaps = commutes
            && self.dying_register(left).is_none()
            && (self.dying_register(right).is_some() || self.f.constant_of(left.value).is_some());
        if swaps { [right, left] } else { [left, right] }
    }

    #[inline]
    fn alu(&mut self, inst: Value, op: Alu, args: [Value; 2]) {
        let (size, [left, right]) = (self.size(inst), self.hold_both(args, op != Alu::Sub));
        let right = self.operand(size, right);
        if let Some(base) = left.reg.filter(|&reg| !self.dying.contains(reg) && op == Alu::Add) {
            let sum = match right {
                Operand::Immediate(value) => Some(Address::new(base, value)),
                Operand::Rm(Rm::Reg(index)) => {
                    Some(Address::new(base, 0).indexed(index, Scale::X1))
                }
                Operand::Rm(Rm::Mem(_)) => None,
            };
            if let Some(sum) = sum {
                let to = self.define(inst);
                return self.e.asm.lea(size, to, sum);
            }
        }
        let to = self.define_from(inst, left);
        match right {
            Operand::Immediate(value) => self.e.asm.alu_imm(op, size, to, value),
            Operand::Rm(right) => self.e.asm.alu(op, size, to, right),
        }
    }

    fn multiply(&mut self, inst: Value, args: [Value; 2]) {
        let (size, [left, right]) = (self.size(inst), self.hold_both(args, true));
        match self.operand(size, right) {
            Operand::Immediate(factor) => {
                let (from, to) = (self.in_register_or_slot(left), self.define(inst));
                self.e.asm.imul_imm(size, to, from, factor);
            }
            Operand::Rm(right) => {
                let to = self.define_from(inst, left);
                self.e.asm.imul(size, to, right);
            }
        }
    }

    fn shift(&mut self, inst: Value, op: Shift, [value, count]: [Value; 2]) {
        let (size, count) = (self.size(inst), self.lives.original(count));
        if let Some(count) = self.f.constant_of(count) {
            let value = self.hold(value);
            let to = self.define_from(inst, value);
            return match count as u32 % size.bits() {
                0 => self.e.asm.mov(size, to, to),
                count => self.e.asm.shift_imm(op, size, to, count as u8),
            };
        }
        if self.e.target().bmi2 && op != Shift::Rol {
            let (count, value) = (self.in_register(count), self.hold(value));
            let (from, to) = (self.in_register_or_slot(value), self.define(inst));
            return self.e.asm.shift_bmi2(op, size, to, from, count);
        }
        if self.register_of(count) != Some(Reg::RCX) {
            self.claim(Reg::RCX.into());
        }
        let (count, value) = (self.read(count), self.hold(value));
        self.copy(Reg::RCX, count, inst);
        let to = self.define_from(inst, value);
        self.e.asm.shift_cl(op, size, to);
    }

    /// A product or a quotient, which takes `rdx:rax` and leaves its value in `result`.
    #[inline(never)]
    fn double_width(&mut self, inst: Value, op: Unary, [left, right]: [Value; 2], result: Reg) {
        let size = self.size(inst);
        self.claim(RegSet::of(&[Reg::RAX, Reg::RDX]));
        let right = self.hold(right);
        let (right, left) = (self.in_register_or_slot(right), self.read(left));
        self.copy(Reg::RAX, left, inst);
        self.e.asm.double_width(op, size, right);
        self.define_in(result, inst);
    }

    #[inline(never)]
    fn float(&mut self, inst: Value, op: Sse, args: [Value; 2]) {
        let [left, right] = self.hold_both(args, false);
        let (right, to) = (self.in_register_or_slot(right), self.define_from(inst, left));
        self.e.asm.sse(op, Precision::of(self.size(inst)), to, right);
    }

    #[inline(never)]
    fn pack(&mut self, inst: Value, [low, high]: [Value; 2]) {
        let (low, high) = (self.in_register(low), self.in_register(high));
        let (to, upper) = (self.take_for(inst), self.take_for(inst));
        self.e.asm.mov_to_sse(Size::S64, to, low);
        self.e.asm.mov_to_sse(Size::S64, upper, high);
        self.e.asm.vector(Vector::LowToHigh, to, upper);
        self.define_in(to, inst);
    }
}

/// Conditions.
impl Walk<'_, '_> {
    /// Sets the flags by the condition of `inst`, and returns what they show if it holds.
    #[inline]
    pub(super) fn test(&mut self, inst: Value, cond: Value) -> Cond {
        match self.f[cond] {
            Node::Compare { cond, args } if self.lives.values[inst].folds => self.order(cond, args),
            _ => {
                let reg = self.in_register(cond);
                self.e.asm.test(self.size(cond), reg, reg);
                Cond::NotEqual
            }
        }
    }

    /// Compares two integers or references.
    pub(super) fn order(&mut self, cond: Condition, [left, right]: [Value; 2]) -> Cond {
        let (size, swaps) = (self.size(left), self.f.constant_of(left).is_some());
        let (cond, left, right) =
            if swaps { (cond.swapped(), right, left) } else { (cond, left, right) };
        let right = self.hold(right);
        match (self.operand(size, right), self.in_register(left)) {
            (Operand::Immediate(0), left) => self.e.asm.test(size, left, left),
            (Operand::Immediate(value), left) => self.e.asm.alu_imm(Alu::Cmp, size, left, value),
            (Operand::Rm(right), left) => self.e.asm.alu(Alu::Cmp, size, left, right),
        }
        Cond::of(cond)
    }

    pub(super) fn compare(&mut self, inst: Value, cond: Condition, args: [Value; 2]) {
        if self.class(args[0]) == RegClass::Float {
            let (operands, temp) = (args.map(|arg| self.in_register(arg)), self.temp());
            let (to, precision) = (self.take_for(inst), Precision::of(self.size(args[0])));
            self.e.asm.set_float_condition(cond, precision, operands, [to, temp]);
            return self.define_in(to, inst);
        }
        // Taking a register may store another, which keeps the flags.
        let (holds, to) = (self.order(cond, args), self.define(inst));
        self.e.asm.setcc(holds, to);
        self.e.asm.movzx(Size::S8, to, to);
    }

    pub(super) fn choose(&mut self, inst: Value, [cond, then, otherwise]: [Value; 3]) {
        // Making a constant may change the flags, so both choices are in place before the test.
        let (then, otherwise) = (self.in_register(then), self.in_register(otherwise));
        let holds = self.test(inst, cond);
        let to = self.define(inst);
        let (holds, then, otherwise) =
            if to == then { (holds.negated(), otherwise, then) } else { (holds, then, otherwise) };
        self.copy(to, otherwise.into(), inst);
        if to.class() == RegClass::General {
            return self.e.asm.cmov(holds, self.size(inst), to, then);
        }
        let done = self.e.asm.new_label();
        self.e.asm.branch(holds.negated(), done);
        self.e.asm.vector(Vector::Move, to, then);
        self.e.asm.bind(done);
    }
}
