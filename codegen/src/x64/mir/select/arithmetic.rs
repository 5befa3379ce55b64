//! Operations on integers, floats and vectors.

use stillpoint_mem::{Fallible, Id};

use super::address::Addressing;

use super::{MInput, Selector, size_of, vreg};
use crate::ir::{BinaryOp, Node, Slot, UnaryOp, Value};
use crate::regalloc::Constraint::{self, Fixed, Prefer, Reuse, ReuseEither};
use crate::regalloc::{VOperand, VType};
use crate::x64::mir::inst::{Base, Op};

use crate::x64::{Alu, BinaryForm, ConvertOp, Displacement, Reg, Scale, Shift, Size, Unary};

impl Selector<'_, '_> {
    pub(super) fn unary(&mut self, op: UnaryOp, arg: Value) -> Fallible {
        use UnaryOp::*;
        let to = size_of(self.f.ty(self.root));
        match op {
            Neg => self.in_place(Op::Unary(Unary::Neg), to, arg),
            Not => self.in_place(Op::Unary(Unary::Not), to, arg),
            Bswap
                if let Some(mem) = self.foldable_as(arg, to).filter(|_| self.code.target.movbe) =>
            {
                self.read_memory(Op::LoadSwapped, to, mem)
            }
            Bswap => self.in_place(Op::Swap, to, arg),
            Sext if let Some(mem) = self.foldable(arg).filter(|mem| mem.access.is_signed()) => {
                self.load(mem)
            }
            Zext if let Some(Node::Unary { op: Trunc, arg }) = self.sole(arg)
                && let Some(Node::Mask { args, .. }) = self.sole(arg) =>
            {
                self.mask(args, Size::S32)
            }
            Zext if self.is_clean(arg) => self.copy(Size::S32, arg),
            Zext | Trunc => self.convert(Op::ZeroExtend, Size::S32, arg, Size::S32),
            FAbs => self.in_place(Op::AbsoluteFloat, to, arg),
            FNeg => {
                let (mask, inputs) = (self.scratch(VType::F64)?, [self.reg(arg), MInput::None]);
                self.emit(Op::NegateFloat, to, self.result(Reuse(1)), inputs, &[mask])
            }
            Lane1 => {
                let high = self.scratch(VType::F64)?;
                let inputs = [self.reg(arg), MInput::None];
                self.emit(Op::HighLane, to, self.result(Constraint::Reg), inputs, &[high])
            }
            _ => match ConvertOp::of(op, self.f.ty(arg)) {
                Some((op, read)) => self.convert(Op::Convert(op, read), to, arg, read),
                None => self.copy(to, arg),
            },
        }
    }

    fn in_place(&mut self, op: Op, size: Size, arg: Value) -> Fallible {
        self.compute(op, size, Reuse(1), [self.reg(arg), MInput::None])
    }

    /// The constraint for a result that is best in the register of `input`, which gives `arg`.
    fn beside(&self, arg: Value, input: &MInput) -> Constraint {
        let same_class = self.f.ty(arg).is_vector_class() == self.f.ty(self.root).is_vector_class();
        if same_class { input.preferred() } else { Constraint::Reg }
    }

    fn copy(&mut self, size: Size, arg: Value) -> Fallible {
        let input = self.any(arg);
        self.compute(Op::Copy, size, self.beside(arg, &input), [input, MInput::None])
    }

    /// An operation that reads the low `read` of `arg`, from anywhere.
    fn convert(&mut self, op: Op, size: Size, arg: Value, read: Size) -> Fallible {
        let input = self.reg_or_memory(arg, read)?;
        self.compute(op, size, self.beside(arg, &input), [input, MInput::None])
    }

    pub(super) fn binary(&mut self, op: BinaryOp, args: [Value; 2]) -> Fallible {
        let size = size_of(self.f.ty(self.root));
        let [left, right] = self.memory_last(op, args, size);
        let negated = self.immediate(right).and_then(|c| self.allowed(-i64::from(c)));
        match BinaryForm::of(op) {
            // `lea` and `inc` would not leave the flags that the test can take over.
            BinaryForm::Alu(alu) if self.is_tested_for_overflow() => {
                self.alu(alu, size, left, right)
            }
            BinaryForm::Alu(Alu::Add) => self.add(size, left, right),
            BinaryForm::Alu(Alu::And) => self.and(size, left, right),
            BinaryForm::Alu(Alu::Sub) if let Some(c) = negated => self.add_immediate(size, left, c),
            BinaryForm::Alu(op) => self.alu(op, size, left, right),
            BinaryForm::Multiply => self.multiply(size, left, right),
            BinaryForm::Wide(op, result) => self.wide(op, result, left, right),
            BinaryForm::Shift(op) => match self.sole(left).filter(|_| op == Shift::Shr) {
                Some(Node::Unary { op: UnaryOp::Bswap, arg })
                    if self.f.constant_of(right) == Some((size.bits() - 16).into()) =>
                {
                    self.convert(Op::SwapHalf, Size::S16, arg, Size::S16)
                }
                _ => self.shift(op, size, left, right),
            },
            BinaryForm::Float(op) => self.two_address(Op::Float(op), size, false, left, right),
            BinaryForm::Extreme(op) => {
                self.compute(Op::Extreme(op), size, Reuse(1), [self.reg(left), self.reg(right)])
            }
            BinaryForm::Pack => {
                let high = self.scratch(VType::F64)?;
                let inputs = [self.reg(left), self.reg(right)];
                self.emit(Op::Pack, size, self.result(Constraint::Reg), inputs, &[high])
            }
        }
    }

    /// Whether the next instruction asks if the root overflows.
    #[inline]
    fn is_tested_for_overflow(&self) -> bool {
        self.f.contents.overflows
            && self.f.next(self.root).is_some_and(|next| self.f.is_overflow_of(next, self.root))
    }

    /// Exchanges the operands if they commute and only the left one could be read from memory.
    fn memory_last(&self, op: BinaryOp, [left, right]: [Value; 2], size: Size) -> [Value; 2] {
        let exchange = op.is_commutative()
            && self.foldable_as(left, size).is_some()
            && !self.f[right].floats()
            && self.foldable_as(right, size).is_none();
        if exchange { [right, left] } else { [left, right] }
    }

    fn two_address(&mut self, op: Op, size: Size, commutes: bool, a: Value, b: Value) -> Fallible {
        let right = self.reg_or_memory(b, size)?;
        let either = commutes && matches!(right, MInput::Value(..));
        self.compute(op, size, if either { ReuseEither(1) } else { Reuse(1) }, [self.reg(a), right])
    }

    fn alu(&mut self, op: Alu, size: Size, left: Value, right: Value) -> Fallible {
        match self.immediate(right) {
            Some(constant) => self.alu_immediate(op, size, left, constant),
            None => self.two_address(Op::Alu(op), size, op != Alu::Sub, left, right),
        }
    }

    fn alu_immediate(&mut self, op: Alu, size: Size, left: Value, constant: i32) -> Fallible {
        self.compute(Op::Alu(op), size, Reuse(1), [self.reg(left), MInput::Immediate(constant)])
    }

    fn and(&mut self, size: Size, left: Value, right: Value) -> Fallible {
        let Some(mask) = self.f.constant_of(right).and_then(|mask| u32::try_from(mask).ok()) else {
            return self.alu(Alu::And, size, left, right);
        };
        let mut sizes = [Size::S8, Size::S16, Size::S32].into_iter();
        if let Some(kept) = sizes.find(|size| mask == u32::MAX >> (32 - size.bits())) {
            return self.convert(Op::ZeroExtend, kept, left, kept);
        }
        // The 32-bit form clears the upper half, as the mask would.
        match self.allowed((mask as i32).into()) {
            Some(mask) => self.alu_immediate(Alu::And, Size::S32, left, mask),
            None => self.alu(Alu::And, size, left, right),
        }
    }

    fn add(&mut self, size: Size, left: Value, right: Value) -> Fallible {
        if let Some(constant) = self.immediate(right) {
            return self.add_immediate(size, left, constant);
        }
        let [base, index] = self.base_first([left, right]);
        let scaled = self.scaled(index).or(self.fixed_base(base).map(|_| (index, Scale::X1)));
        match scaled {
            Some(_) => self.lea(size, self.addressing_of(base, scaled, Displacement::ZERO)),
            None if self.foldable_as(right, size).is_some() => {
                self.alu(Alu::Add, size, left, right)
            }
            None => self.compute(Op::Add, size, Prefer(1), [self.reg(left), self.any(right)]),
        }
    }

    fn add_immediate(&mut self, size: Size, left: Value, constant: i32) -> Fallible {
        let displacement = self.displacement(constant);
        if let Some(at) = displacement.filter(|_| self.fixed_base(left).is_some()) {
            return self.lea(size, self.addressing_of(left, None, at));
        }
        if let Some(((index, scale), at)) = self.scaled(left).zip(displacement) {
            return self.lea(size, Addressing::scaled(self.through(index), scale, at));
        }
        self.compute(Op::Add, size, Prefer(1), [self.reg(left), MInput::Immediate(constant)])
    }

    fn lea(&mut self, size: Size, addressing: Addressing) -> Fallible {
        if let Base::Slot(slot) = addressing.mode.base {
            self.code.escaped.insert(Slot::new(slot.into()));
        }
        let is_fixed = !matches!(addressing.mode.base, Base::Operand | Base::None);
        let to = if is_fixed { Constraint::Reg } else { Prefer(1) };
        self.compute(Op::Lea, size, to, [MInput::Memory(addressing), MInput::None])
    }

    fn multiply(&mut self, size: Size, left: Value, right: Value) -> Fallible {
        match self.immediate(right) {
            Some(factor @ (3 | 5 | 9)) if !self.is_tested_for_overflow() => {
                let index = Scale::of_shift(factor.ilog2().into()).map(|scale| (left, scale));
                self.lea(size, self.addressing_of(left, index, Displacement::ZERO))
            }
            Some(factor) => {
                let input = self.reg_or_memory(left, size)?;
                let inputs = [input, MInput::Immediate(factor)];
                self.compute(Op::Multiply, size, input.preferred(), inputs)
            }
            None => self.two_address(Op::Multiply, size, true, left, right),
        }
    }

    /// An operation that writes `rdx:rax`, of which the root's value is in `wanted`.
    fn wide(&mut self, op: Unary, wanted: Reg, left: Value, right: Value) -> Fallible {
        let ty = self.f.ty(self.root);
        let unwanted = self.temporary(VType::I64)?;
        // A division fills `rdx` before it reads the divisor.
        let written = |value, reg| match (op, reg) {
            (Unary::Div | Unary::Idiv, Reg::RDX) => VOperand::early(value, Fixed(reg)),
            _ => VOperand::write(value, Fixed(reg)),
        };
        let other = written(unwanted, if wanted == Reg::RAX { Reg::RDX } else { Reg::RAX });
        let left = MInput::Value(self.through(left), Fixed(Reg::RAX));
        let inputs = [left, self.any(right)];
        let result = written(vreg(self.root), wanted);
        self.emit(Op::Wide(op), size_of(ty), Some(result), inputs, &[other])
    }

    /// A shift's count without a mask that the processor applies anyway.
    fn without_mask(&self, count: Value, size: Size) -> Value {
        let kept = u64::from(size.bits() - 1);
        match self.sole(self.through(count)) {
            Some(Node::Binary { op: BinaryOp::And, args: [bits, mask] })
                if self.f.constant_of(mask).is_some_and(|mask| mask & kept == kept) =>
            {
                bits
            }
            _ => count,
        }
    }

    fn shift(&mut self, op: Shift, size: Size, left: Value, count: Value) -> Fallible {
        let (bmi2, count) = (self.code.target.bmi2, self.without_mask(count, size));
        let (to, inputs) = match self.f.constant_of(count) {
            Some(count) => {
                let count = count as u32 % size.bits();
                let has_three_address_form = match op {
                    Shift::Shl => count <= 3,
                    _ => bmi2 && op == Shift::Rol,
                };
                let to = if has_three_address_form { Prefer(1) } else { Reuse(1) };
                (to, [self.reg(left), MInput::Immediate(count as i32)])
            }
            None if bmi2 && op != Shift::Rol => {
                let input = self.reg_or_memory(left, size)?;
                (input.preferred(), [input, self.reg(count)])
            }
            None => {
                (Reuse(1), [self.reg(left), MInput::Value(self.through(count), Fixed(Reg::RCX))])
            }
        };
        self.compute(Op::Shift(op), size, to, inputs)
    }
}
