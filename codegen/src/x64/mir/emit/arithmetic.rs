//! The instructions that compute, load and store.

use super::{InstView, MirEmitter, RmImm};
use crate::ir::Condition;
use crate::x64::mir::inst::{Comparison, FlagTest, Op};
use crate::x64::{
    Address, Alu, Cond, Encoder, Nullary, Reg, RegClass, Rm, Scale, Shift, Size, Unary, Vector,
};

impl MirEmitter<'_, '_, '_> {
    #[inline]
    pub(super) fn compute(&mut self, inst: &InstView<'_>) {
        let InstView { form, to, left, right, .. } = *inst;
        let (asm, size) = (&mut self.e.asm, form.size);
        match form.op {
            Op::ZeroExtend => asm.movzx(size, to, left.rm()),
            Op::Convert(op, read) => {
                // A float is only a part of its register. Clearing the rest saves waiting for it.
                if to.class() == RegClass::Float && left.rm() != to.into() {
                    asm.vector(Vector::Xor, to, to);
                }
                asm.convert(op, (size, to), (read, left.rm()));
            }
            Op::LoadSse => asm.load_sse(inst.all[0].kind.bytes().into(), to, left.address()),
            Op::LoadSwapped => asm.load_movbe(size, to, left.address()),
            Op::Store => store(asm, inst),
            Op::StoreSwapped => asm.store_movbe(size, left.address(), right.reg()),
            Op::Update(op) => asm.alu_any(op, size, left.rm(), right),

            Op::Lea => asm.lea(size, to, left.address()),
            Op::Add => add(asm, size, to, left.reg(), right),
            Op::Alu(op) => asm.alu_any(op, size, to.into(), other_input(inst)),
            Op::Multiply => match right {
                RmImm::Immediate(factor) => asm.imul_imm(size, to, left.rm(), factor),
                RmImm::Rm(_) => asm.imul(size, to, other_input(inst).rm()),
            },
            Op::Unary(op) => asm.unary(op, size, to),
            Op::Wide(op @ (Unary::Div | Unary::Idiv)) => self.divide(op, size, right.rm()),
            Op::Wide(op) => asm.double_width(op, size, right.rm()),
            Op::Shift(op) => shift(asm, op, inst, self.code.target.bmi2),
            Op::Swap => asm.bswap(size, to),
            Op::SwapHalf => {
                asm.movzx(size, to, left.rm());
                asm.shift_imm(Shift::Rol, size, to, 8);
            }

            Op::Set(test) => self.set(test, inst),
            Op::Select(test, bytes) => self.select(test, bytes, inst),
            Op::Mask(test, kept) => {
                self.ensure_flags(test, inst);
                match inst.rest.get(1).and_then(|poison| poison.at.reg()) {
                    Some(poison) => self.e.asm.cmov(test.cond.negated(), kept, to, poison),
                    None => self.e.asm.mask(test.cond, kept, to),
                }
            }

            Op::CopyArgument => {
                let (from, temps) = (right.reg(), [inst.extra(0), inst.extra(1)]);
                let offset = form.mode.displacement.bytes() as u32;
                self.e.copy_to_outgoing(offset, from, form.immediate as u32, temps);
            }

            Op::Float(op) => asm.sse(op, size, to, right.rm()),
            Op::Extreme(op) => asm.extreme(op, size, to, right.reg()),
            Op::NegateFloat => asm.negate_float(size, to, inst.extra(0)),
            Op::AbsoluteFloat => asm.absolute_float(size, to),
            Op::Fence => asm.nullary(Nullary::Mfence),
            Op::Unreachable => asm.nullary(Nullary::Ud2),
            Op::FloatEqual(equal) => {
                let cond = if equal { Condition::Eq } else { Condition::Ne };
                asm.set_float(cond, size, [left.reg(), right.reg()], [to, inst.extra(0)]);
            }
            Op::Pack => asm.pack(to, [left.reg(), right.reg()], inst.extra(0)),
            Op::HighLane => asm.high_lane(to, left.reg(), inst.extra(0)),

            Op::LockedUpdate(op) => asm.locked_update(op, size, left.address(), right),
            Op::Exchange => asm.xchg(size, right.address(), to),
            Op::FetchAdd => asm.lock_xadd(size, right.address(), to),
            Op::FetchUpdate(op) => {
                asm.fetch_update(op, size, right.address(), [left.reg(), inst.extra(0)])
            }
            Op::CompareExchange => asm.lock_cmpxchg(size, right.address(), left.reg()),
            _ => unreachable!("the operation is emitted elsewhere"),
        }
    }

    fn set(&mut self, test: FlagTest, inst: &InstView<'_>) {
        if let Comparison::Overflow(_) = test.by {
            self.compare(test, inst);
            self.e.asm.setcc(test.cond, inst.to);
            return self.e.asm.movzx(Size::S8, inst.to, inst.to);
        }
        self.e.asm.alu(Alu::Xor, Size::S32, inst.to, inst.to);
        self.compare(test, inst);
        self.e.asm.setcc(test.cond, inst.to);
    }

    fn select(&mut self, test: FlagTest, bytes: u8, inst: &InstView<'_>) {
        let (cond, other) = match inst.extra(0) == inst.to {
            true => (test.cond.negated(), inst.rest[1]),
            false => (test.cond, inst.rest[0]),
        };
        self.ensure_flags(test, inst);
        self.e.move_if(cond, inst.to, self.loc(other.at), bytes.into());
    }

    /// Divides `rax`. Many processors take three times as long for 64 bits as for 32, so hot code
    /// first looks whether both operands are small.
    fn divide(&mut self, op: Unary, size: Size, divisor: Rm) {
        let asm = &mut self.e.asm;
        let done = (size == Size::S64 && !self.code.blocks[self.block].cold).then(|| {
            let (large, done) = (asm.new_label(), asm.new_label());
            asm.mov(size, Reg::RDX, Reg::RAX);
            asm.alu(Alu::Or, size, Reg::RDX, divisor);
            asm.shift_imm(Shift::Shr, size, Reg::RDX, 32);
            asm.branch(Cond::NotEqual, large);
            asm.unary(Unary::Div, Size::S32, divisor);
            asm.jump(done);
            asm.bind(large);
            done
        });
        asm.double_width(op, size, divisor);
        done.inspect(|&done| asm.bind(done));
    }
}

/// The input of a two-address instruction that is not in the result's register.
#[inline]
fn other_input(inst: &InstView<'_>) -> RmImm {
    if inst.left.reg() == inst.to { inst.right } else { inst.left }
}

fn store(asm: &mut Encoder<'_>, inst: &InstView<'_>) {
    let (size, to) = (inst.form.size, inst.left.address());
    match (inst.right, inst.all.last()) {
        (RmImm::Immediate(constant), _) => asm.store_imm(size, to, constant),
        (from, Some(value)) if value.kind.class() == RegClass::Float => {
            asm.store_sse(value.kind.bytes().into(), to, from.reg());
        }
        (from, _) => asm.store(size, to, from.reg()),
    }
}

fn add(asm: &mut Encoder<'_>, size: Size, to: Reg, left: Reg, right: RmImm) {
    match right {
        RmImm::Immediate(1) if to == left => asm.inc(size, to),
        RmImm::Immediate(-1) if to == left => asm.dec(size, to),
        _ if to == left => asm.alu_any(Alu::Add, size, to.into(), right),
        RmImm::Immediate(constant) => asm.lea(size, to, Address::new(left, constant)),
        RmImm::Rm(Rm::Reg(right)) if to == right => asm.alu(Alu::Add, size, to, left),
        RmImm::Rm(Rm::Reg(right)) => {
            // As a base, `r13` would need a displacement.
            let (base, index) = if left == Reg::R13 { (right, left) } else { (left, right) };
            asm.lea(size, to, Address::new(base, 0).indexed(index, Scale::X1));
        }
        RmImm::Rm(slot) => {
            asm.mov(size, to, slot);
            asm.alu(Alu::Add, size, to, left);
        }
    }
}

fn shift(asm: &mut Encoder<'_>, op: Shift, inst: &InstView<'_>, bmi2: bool) {
    let (size, to, from) = (inst.form.size, inst.to, inst.left);
    match (op, inst.right) {
        (_, RmImm::Immediate(count)) if from.reg() == to => {
            asm.shift_imm(op, size, to, count as u8)
        }
        (Shift::Rol, RmImm::Immediate(count)) => {
            asm.rorx(size, to, from.rm(), (count.wrapping_neg() as u32 % size.bits()) as u8);
        }
        (_, RmImm::Immediate(1)) => add(asm, size, to, from.reg(), from),
        (_, RmImm::Immediate(count)) => {
            let scale = Scale::of_shift(count as u64).expect("a larger shift is made in place");
            asm.lea(size, to, Address::scaled(from.reg(), scale, 0));
        }
        (_, count) if bmi2 && op != Shift::Rol => {
            asm.shift_bmi2(op, size, to, from.rm(), count.reg());
        }
        _ => asm.shift_cl(op, size, to),
    }
}
