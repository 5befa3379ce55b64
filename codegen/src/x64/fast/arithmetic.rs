//! Operations on numbers and references, comparisons and selects.
//!
//! Every instruction here whose result is an `i32` clears the upper half of its register.

use super::SinglePass;
use super::registers::Locked;
use super::values::Status;
use crate::ir::{BinaryOp, Condition, Node, OverflowOp, Type, UnaryOp, Value};
use crate::x64::{
    Address, Alu, BinaryForm, Cond, ConvertOp, Reg, RegClass, RegSet, Rm, RmImm, Scale, Shift,
    Size, Sse, Unary,
};

impl SinglePass<'_, '_> {
    #[inline(never)]
    pub(super) fn unary(&mut self, inst: Value, op: UnaryOp, arg: Value) {
        let size = self.size(inst);
        if let Some((op, read)) = ConvertOp::of(op, self.f.ty(arg)) {
            let arg = self.hold(arg);
            let (from, to) = (self.in_register_or_slot(arg), self.define(inst));
            return self.e.asm.convert(op, (size, to), (read, from));
        }
        if self.class(inst) != self.class(arg) {
            return self.change_class(inst, op, arg);
        }
        let arg = self.hold(arg);
        let reg = self.define_from(inst, arg);
        match op {
            UnaryOp::Neg => self.e.asm.unary(Unary::Neg, size, reg),
            UnaryOp::Not => self.e.asm.unary(Unary::Not, size, reg),
            UnaryOp::FAbs => self.e.asm.absolute_float(size, reg),
            UnaryOp::FNeg => {
                let temp = self.take_for(inst);
                self.e.asm.negate_float(size, reg, temp);
            }
            UnaryOp::Bswap => self.e.asm.bswap(size, reg),
            UnaryOp::IntToRef | UnaryOp::RefToInt | UnaryOp::Immediate | UnaryOp::RefBits => {
                self.e.holds(reg, self.f.ty(inst))
            }
            _ => debug_assert!(self.f.ty(inst) == Type::Ref),
        }
    }

    /// A bitcast, or the reading of a lane.
    #[inline(never)]
    fn change_class(&mut self, inst: Value, op: UnaryOp, arg: Value) {
        let from = self.in_register(arg);
        let (temp, to) = ((op == UnaryOp::Lane1).then(|| self.take_for(arg)), self.define(inst));
        match temp {
            Some(temp) => self.e.asm.high_lane(to, from, temp),
            None => self.e.move_one(to.into(), from.into(), self.size(inst).bytes(), RegSet::EMPTY),
        }
    }

    #[inline(always)]
    pub(super) fn binary(&mut self, inst: Value, op: BinaryOp, args: [Value; 2]) {
        match BinaryForm::of(op) {
            BinaryForm::Alu(op) => self.alu(inst, op, args),
            BinaryForm::Multiply => self.multiply(inst, args),
            BinaryForm::Shift(op) => self.shift(inst, op, args),
            BinaryForm::Wide(op, result) => self.double_width(inst, op, args, result),
            BinaryForm::Float(op) => self.float(inst, op, args),
            BinaryForm::Extreme(op) => self.extreme(inst, op, args),
            BinaryForm::Pack => self.pack(inst, args),
        }
    }

    /// Looks up two operands. If they may change places, the one to overwrite comes first.
    #[cfg_attr(not(stillpoint_small), inline(always))]
    fn hold_both(&mut self, [left, right]: [Value; 2], commutes: bool) -> [Locked; 2] {
        let (left, right) = (self.hold(left), self.hold(right));
        let swaps = self.dying_register(left).is_none()
            && commutes
            && (self.dying_register(right).is_some() || self.f.constant_of(left.value).is_some());
        if swaps { [right, left] } else { [left, right] }
    }

    /// Most often the left operand is in a register and dies, and the right one can be read where it is. No
    /// register is taken then, so none has to be locked.
    #[inline(always)]
    fn alu(&mut self, inst: Value, op: Alu, [left, right]: [Value; 2]) {
        let (size, first, second) =
            (self.size(inst), &self.live.values[left], &self.live.values[right]);
        let Some(to) = first.reg.filter(|_| first.end <= self.now) else {
            return self.any_alu(inst, op, [left, right]);
        };
        if let Some(from) = second.reg {
            self.registers.occupied.remove_if(second.end <= self.now, from);
            self.e.asm.alu(op, size, to, from);
        } else if let Some(offset) = self.live.slot_of(right) {
            self.e.asm.alu(op, size, to, Address::new(Reg::RBP, offset));
        } else if let Some(value) = self.immediate(size, right) {
            self.e.asm.alu_imm(op, size, to, value);
        } else {
            return self.any_alu(inst, op, [left, right]);
        }
        self.assign(to, inst, true);
    }

    #[inline(never)]
    fn any_alu(&mut self, inst: Value, op: Alu, args: [Value; 2]) {
        let (size, [left, right]) = (self.size(inst), self.hold_both(args, op != Alu::Sub));
        let right = self.operand(size, right);
        if let Some(base) = left.reg.filter(|&reg| self.registers.occupied.contains(reg))
            && op == Alu::Add
        {
            let sum = match right {
                RmImm::Immediate(value) => Some(Address::new(base, value)),
                RmImm::Rm(Rm::Reg(index)) => Some(Address::new(base, 0).indexed(index, Scale::X1)),
                RmImm::Rm(Rm::Mem(_)) => None,
            };
            if let Some(sum) = sum {
                let to = self.define(inst);
                return self.e.asm.lea(size, to, sum);
            }
        }
        let to = self.define_from(inst, left);
        self.e.asm.alu_any(op, size, to.into(), right);
    }

    #[inline(never)]
    fn multiply(&mut self, inst: Value, args: [Value; 2]) {
        let (size, [left, right]) = (self.size(inst), self.hold_both(args, true));
        match self.operand(size, right) {
            RmImm::Immediate(factor) => {
                let (from, to) = (self.in_register_or_slot(left), self.define(inst));
                self.e.asm.imul_imm(size, to, from, factor);
            }
            RmImm::Rm(right) => {
                let to = self.define_from(inst, left);
                self.e.asm.imul(size, to, right);
            }
        }
    }

    #[inline(never)]
    fn shift(&mut self, inst: Value, op: Shift, [value, count]: [Value; 2]) {
        let (size, count) = (self.size(inst), self.live.original(count));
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
        self.e.asm.sse(op, self.size(inst), to, right);
    }

    #[inline(never)]
    fn extreme(&mut self, inst: Value, op: Sse, [left, right]: [Value; 2]) {
        let (right, left) = (self.in_register(right), self.hold(left));
        let to = self.define_from(inst, left);
        self.e.asm.extreme(op, self.size(inst), to, right);
    }

    #[inline(never)]
    fn pack(&mut self, inst: Value, lanes: [Value; 2]) {
        let lanes = lanes.map(|lane| self.in_register(lane));
        let (to, temp) = (self.take_for(inst), self.take_for(inst));
        self.e.asm.pack(to, lanes, temp);
        self.define_in(to, inst);
    }
}

/// Conditions.
impl SinglePass<'_, '_> {
    /// Sets the flags by the condition of `inst`, and returns what they show if it holds.
    #[inline]
    pub(super) fn test(&mut self, inst: Value, cond: Value) -> Cond {
        match self.f[cond] {
            Node::Compare { cond, args } if self.live.values[inst].status == Status::FOLDING => {
                self.order(cond, args)
            }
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
        let (right, left) = (self.operand(size, right), self.in_register(left));
        self.e.asm.alu_any(Alu::Cmp, size, left.into(), right);
        Cond::of(cond)
    }

    #[inline(never)]
    pub(super) fn compare(&mut self, inst: Value, cond: Condition, args: [Value; 2]) {
        if self.class(args[0]) == RegClass::Float {
            let (operands, temp) = (args.map(|arg| self.in_register(arg)), self.temp());
            let to = self.take_for(inst);
            self.e.asm.set_float(cond, self.size(args[0]), operands, [to, temp]);
            return self.define_in(to, inst);
        }
        // Taking a register may store another, which keeps the flags.
        let (holds, to) = (self.order(cond, args), self.define(inst));
        self.e.asm.setcc(holds, to);
        self.e.asm.movzx(Size::S8, to, to);
    }

    #[inline(never)]
    pub(super) fn overflows(&mut self, inst: Value, op: OverflowOp, args: [Value; 2]) {
        let (size, [left, right]) =
            (self.size(args[0]), self.hold_both(args, op != OverflowOp::Sub));
        let (right, to) = (self.operand(size, right), self.define_from(inst, left));
        self.e.asm.overflowing(op, size, to, right);
        self.e.asm.setcc(Cond::Overflow, to);
        self.e.asm.movzx(Size::S8, to, to);
    }

    #[inline(never)]
    pub(super) fn choose(&mut self, inst: Value, [cond, then, otherwise]: [Value; 3]) {
        // Making a constant may change the flags, so both choices are in place before the test.
        let (then, otherwise) = (self.in_register(then), self.in_register(otherwise));
        let holds = self.test(inst, cond);
        let to = self.define(inst);
        let (holds, then, otherwise) =
            if to == then { (holds.negated(), otherwise, then) } else { (holds, then, otherwise) };
        self.copy(to, otherwise.into(), inst);
        self.e.move_if(holds, to, then.into(), self.f.ty(inst).size());
    }
}
