//! Conditions, fused into the branches, guards and selections that read them.

use core::mem::offset_of;

use stillpoint_mem::Fallible;

use super::memory::IrAccess;
use super::{MInput, Selector, size_of, vreg};
use crate::analysis::Interval;
use crate::context::Context;
use crate::ir::Condition::{Eq, Ge, Gt, Le, Lt, Ne, Uge, Ugt, Ule, Ult};
use crate::ir::{Access, BinaryOp, Condition, Function, Node, POISON, Type, UnaryOp, Value};
use crate::regalloc::{Constraint, VOperand, VType};
use crate::x64::mir::inst::{Comparison, FlagTest, Op};
use crate::x64::mir::memory::Effect;
use crate::x64::{Cond, Size};

/// A test, its width, and what it is applied to.
type Fused = (FlagTest, Size, [MInput; 2]);

/// The condition on the flags after `cmp`, or with `unsigned` after one of numbers without a sign.
fn flags_for(cond: Condition, unsigned: bool) -> Cond {
    Cond::of(match (cond, unsigned) {
        (Lt, true) => Ult,
        (Le, true) => Ule,
        (Gt, true) => Ugt,
        (Ge, true) => Uge,
        _ => cond,
    })
}

/// Whether the answer needs the parity flag too, which one test cannot give.
fn is_float_equality(cond: Condition, operands: Type) -> bool {
    operands.is_float() && matches!(cond, Eq | Ne)
}

/// The readers of conditions.
impl Selector<'_, '_> {
    pub(super) fn branch(&mut self, cond: Value) -> Fallible {
        if let Some((test, size, inputs)) = self.near_overflow(cond) {
            let copy = self.scratch(VType::I64)?;
            return self.emit(Op::Branch(test), size, None, inputs, &[copy]);
        }
        let (test, size, inputs) = self.condition(cond)?;
        self.emit(Op::Branch(test), size, None, inputs, &[])
    }

    pub(super) fn guard(&mut self, args: &[Value]) -> Fallible {
        let mut rest =
            [1, 2, 2].map(|i| self.read(*args.get(i).unwrap_or(&args[0]), Constraint::Anywhere));
        let details = args.len() - 1;
        if let Some((test, size, inputs)) = self.near_overflow(args[0]) {
            rest[details] = self.scratch(VType::I64)?;
            return self.emit(Op::Guard(test), size, None, inputs, &rest[..=details]);
        }
        let (test, size, inputs) = self.condition(args[0])?;
        self.emit(Op::Guard(test), size, None, inputs, &rest[..details])
    }

    pub(super) fn fault(&mut self, details: &[Value]) -> Fallible {
        let start = self.code.operands.len();
        for &detail in details {
            self.operand(self.read(detail, Constraint::Anywhere))?;
        }
        self.bare(Op::Fault, start)
    }

    pub(super) fn switch(&mut self, index: Value) -> Fallible {
        let temps = [self.scratch(VType::I64)?, self.scratch(VType::I64)?];
        let inputs = [self.reg(index), MInput::None];
        self.emit(Op::Switch, size_of(self.f.ty(index)), None, inputs, &temps)
    }

    pub(super) fn choose(&mut self, [cond, then, otherwise]: [Value; 3]) -> Fallible {
        let (test, size, inputs) = self.condition(cond)?;
        if self.f.contents.bounds
            && self.f.ty(then) == Type::I64
            && self.f.constant_of(otherwise) == Some(POISON)
        {
            return self.poison_unless((test, size, inputs), then, Size::S64);
        }
        let first = 1 + inputs[0].operand_count() + inputs[1].operand_count();
        let second = self.readable(self.through(otherwise));
        let choices = [self.read(then, Constraint::Reg), self.read(otherwise, second)];
        let op = Op::Select(test, self.f.ty(self.root).size() as u8);
        self.emit(op, size, self.result(Constraint::ReuseEither(first)), inputs, &choices)
    }

    /// A mask of width 1, `cut` to a size. It compares as the guard before it does, and so can take over its flags.
    pub(super) fn mask(&mut self, [position, limit]: [Value; 2], cut: Size) -> Fallible {
        let test = match self.f.constant_of(position) {
            Some(_) => self.comparison(Ugt, limit, position, false)?,
            None => self.comparison(Ult, position, limit, false)?,
        };
        self.poison_unless(test, position, cut)
    }

    /// In a loop the poison is a value, which the allocator may keep in a register. A load of it takes a port, and is
    /// apt to wait for the stores before it, whose addresses have masks themselves.
    fn poison_unless(
        &mut self,
        (test, size, inputs): Fused,
        position: Value,
        cut: Size,
    ) -> Fallible {
        let kept = 1 + inputs[0].operand_count() + inputs[1].operand_count();
        let (result, position) =
            (self.result(Constraint::Reuse(kept)), self.read(position, Constraint::Reg));
        if self.current_loop.is_none() {
            return self.emit(Op::Mask(test, cut), size, result, inputs, &[position]);
        }
        let poison = self.poison.map_or_else(|| self.temporary(VType::I64), Ok)?;
        self.poison = Some(poison);
        let poison = VOperand::read(poison, Constraint::Any);
        self.emit(Op::Mask(test, cut), size, result, inputs, &[position, poison])
    }

    /// Loads the poison, if any loop wants it. This is at the entry, which is selected last.
    pub(super) fn define_poison(&mut self) -> Fallible {
        let Some(poison) = self.poison else { return Ok(()) };
        let (addr, offset) = (Function::CONTEXT, offset_of!(Context, poison) as i32);
        let from = self.touch(IrAccess { access: Access::BITS_64, addr, offset }, Effect::Load)?;
        let result = Some(VOperand::write(poison, Constraint::Reg));
        self.emit(Op::ZeroExtend, Size::S64, result, [from, MInput::None], &[])
    }

    /// A test for overflow whose answer is wanted as a number.
    pub(super) fn set_overflow(&mut self) -> Fallible {
        let (test, size, inputs) = self.overflow(self.root, true);
        let result = VOperand::early(vreg(self.root), Constraint::Reg);
        self.emit(Op::Set(test), size, Some(result), inputs, &[])
    }

    /// A comparison whose answer is wanted as a number. Its register is cleared before the test.
    pub(super) fn set(&mut self, cond: Condition, [left, right]: [Value; 2]) -> Fallible {
        let (ty, result) =
            (self.f.ty(left), Some(VOperand::early(vreg(self.root), Constraint::Reg)));
        if is_float_equality(cond, ty) {
            let ordered = self.scratch(VType::I64)?;
            let (op, inputs) = (Op::FloatEqual(cond == Eq), [self.reg(left), self.reg(right)]);
            return self.emit(op, size_of(ty), result, inputs, &[ordered]);
        }
        let (test, size, inputs) = self.comparison(cond, left, right, true)?;
        self.emit(Op::Set(test), size, result, inputs, &[])
    }
}

/// Finding the test. Where a function takes `once`, it says that this is the only code for the
/// values above, so that it may take over theirs, and their loads.
impl Selector<'_, '_> {
    /// The test that holds if the `Overflows` instruction `flag` gives `wanted`.
    fn overflow(&self, flag: Value, wanted: bool) -> Fused {
        let Node::Overflows { op, args: [left, right] } = self.f[flag] else {
            unreachable!("the caller has looked");
        };
        let cond = if wanted { Cond::Overflow } else { Cond::NoOverflow };
        let inputs = [self.reg(left), self.reg_or_immediate(right)];
        (FlagTest { by: Comparison::Overflow(op), cond }, size_of(self.f.ty(left)), inputs)
    }

    /// `cond` as a test for overflow, if it is one that the root may make.
    #[inline]
    fn near_overflow(&self, cond: Value) -> Option<Fused> {
        let (flag, wanted) = self.f.contents.overflows.then(|| self.f.overflow_test(cond))??;
        self.is_near(flag).then(|| self.overflow(flag, wanted))
    }

    /// The test of whether `value` is not zero.
    fn condition(&mut self, mut value: Value) -> Fallible<Fused> {
        let mut once = true;
        if let Node::Unary { op: UnaryOp::Zext, arg } = self.f[value]
            && matches!(self.f[arg], Node::Compare { .. })
        {
            (once, value) = (self.sole(value).is_some(), arg);
        }
        match self.f[value] {
            Node::Compare { cond, args: [left, right] }
                if self.can_repeat(value, cond, [left, right]) =>
            {
                self.comparison(cond, left, right, once && self.sole(value).is_some())
            }
            _ => self.against_zero(value, Ne, once),
        }
    }

    /// Whether the root may make the comparison that defines `value`.
    fn can_repeat(&self, value: Value, cond: Condition, args: [Value; 2]) -> bool {
        let ty = self.f.ty(args[0]);
        let is_safe = |&arg: &Value| self.may_outlive_safepoint(arg);
        !is_float_equality(cond, ty)
            && (self.is_near(value) || self.immediate(args[1]).is_some())
            && (ty != Type::Ref || self.is_since_last_safepoint(value) || args.iter().all(is_safe))
    }

    /// Whether a map could describe `reference`: it is a base, or its base is known.
    fn may_outlive_safepoint(&self, reference: Value) -> bool {
        !self.f.is_derived(reference) || self.f.base_of(reference).is_some()
    }

    fn comparison(&mut self, cond: Condition, a: Value, b: Value, once: bool) -> Fallible<Fused> {
        let ty = self.f.ty(a);
        let size = size_of(ty);
        if ty.is_float() {
            let (cond, [a, b]) = Cond::of_floats(cond, [a, b]);
            let inputs = [self.reg(a), self.compared(b, size, once)?];
            return Ok((FlagTest { by: Comparison::Float, cond }, size, inputs));
        }
        match self.immediate(b) {
            Some(0) if matches!(cond, Eq | Ule) => self.against_zero(a, Eq, once),
            Some(0) if matches!(cond, Ne | Ugt) => self.against_zero(a, Ne, once),
            Some(constant) => self.against_constant(a, cond, constant, once),
            None if let Some(fused) = self.against_narrow_load(cond, [a, b], once)? => Ok(fused),
            None => {
                let exchange = once && self.foldable_as(a, size).is_some();
                let (cond, a, b) = if exchange { (cond.swapped(), b, a) } else { (cond, a, b) };
                let inputs = [self.reg(a), self.compared(b, size, once)?];
                Ok((FlagTest { by: Comparison::Subtract, cond: Cond::of(cond) }, size, inputs))
            }
        }
    }

    /// A comparison at the width of an unsigned load that one side is, if the other side fits that too.
    fn against_narrow_load(
        &mut self,
        cond: Condition,
        [a, b]: [Value; 2],
        once: bool,
    ) -> Fallible<Option<Fused>> {
        for (cond, other, load) in [(cond, a, b), (cond.swapped(), b, a)] {
            if let Some(mem) = self.foldable(load).filter(|mem| once && !mem.access.is_signed())
                && mem.access.size() < self.f.ty(load).size()
                && Interval::of(self.f, other, 1).hi >> mem.size().bits() == 0
            {
                let test = FlagTest { by: Comparison::Subtract, cond: flags_for(cond, true) };
                return Ok(Some((
                    test,
                    mem.size(),
                    [self.reg(other), self.touch(mem, Effect::Load)?],
                )));
            }
        }
        Ok(None)
    }

    fn compared(&mut self, value: Value, size: Size, once: bool) -> Fallible<MInput> {
        if once { self.reg_or_memory(value, size) } else { Ok(self.any(value)) }
    }

    fn against_constant(
        &mut self,
        value: Value,
        cond: Condition,
        constant: i32,
        once: bool,
    ) -> Fallible<Fused> {
        let whole = size_of(self.f.ty(value));
        // A 16-bit immediate stalls the decoder.
        let narrow = self.foldable(value).filter(|mem| {
            let limit = match mem.size() {
                Size::S8 => u8::MAX.into(),
                Size::S16 => i8::MAX.into(),
                _ => i32::MAX,
            };
            once && mem.size() < whole && !mem.access.is_signed() && (0..=limit).contains(&constant)
        });
        let (size, left) = match (narrow, self.sole(value)) {
            (Some(mem), _) => (mem.size(), self.touch(mem, Effect::Load)?),
            (_, Some(Node::Binary { op: BinaryOp::And, args: [bits, mask] }))
                if self.f.constant_of(mask) == Some(0xff) && (0..=0xff).contains(&constant) =>
            {
                (Size::S8, self.reg(bits))
            }
            _ => (whole, self.compared(value, whole, once)?),
        };
        let (cond, inputs) = (flags_for(cond, size < whole), [left, MInput::Immediate(constant)]);
        Ok((FlagTest { by: Comparison::Subtract, cond }, size, inputs))
    }

    /// The test of whether `value` is zero, or is not.
    fn against_zero(&mut self, value: Value, cond: Condition, once: bool) -> Fallible<Fused> {
        if let Some(Node::Binary { op: BinaryOp::And, args }) = self.sole(value) {
            return self.masked(args, Cond::of(cond), once);
        }

        self.against_constant(value, cond, 0, once)
    }

    /// The test of whether two values have no bit in common, or have one.
    fn masked(&mut self, [left, right]: [Value; 2], cond: Cond, once: bool) -> Fallible<Fused> {
        let size = size_of(self.f.ty(left));
        if let Some(inputs) = self.single_bit(left, right).or_else(|| self.single_bit(right, left))
        {
            let cond = if cond == Cond::Equal { Cond::AboveEqual } else { Cond::Below };
            return Ok((FlagTest { by: Comparison::Bit, cond }, size, inputs));
        }
        let narrow = |mask| Some((Size::S32, self.allowed(i64::from(mask as i32))?));
        let immediate = match self.f.constant_of(right) {
            Some(mask @ ..=0xff) => Some((Size::S8, mask as i32)),
            Some(mask @ ..=0xffff_ffff) => narrow(mask),
            _ => self.immediate(right).map(|mask| (size, mask)),
        };
        let (size, right) = match immediate {
            Some((size, mask)) => (size, MInput::Immediate(mask)),
            None => (size, self.reg(right)),
        };
        Ok((
            FlagTest { by: Comparison::And, cond },
            size,
            [self.compared(left, size, once)?, right],
        ))
    }

    /// The inputs of a `bt` that finds `value & mask`, where that is better than a `test`.
    fn single_bit(&self, value: Value, mask: Value) -> Option<[MInput; 2]> {
        let is_one = |value| self.f.constant_of(value) == Some(1);
        match (self.sole(value), self.f[mask]) {
            (_, Node::Const(mask)) if mask.is_power_of_two() && mask > u32::MAX.into() => {
                Some([self.reg(value), MInput::Immediate(mask.ilog2() as i32)])
            }
            (Some(Node::Binary { op: BinaryOp::Shr, args: [bits, count] }), Node::Const(1)) => {
                let width = u64::from(self.f.ty(bits).bits());
                let constant = self.f.constant_of(count).map(|count| (count % width) as i32);
                Some([self.reg(bits), constant.map_or_else(|| self.reg(count), MInput::Immediate)])
            }
            (_, Node::Binary { op: BinaryOp::Shl, args: [one, count] })
                if is_one(one) && self.sole(mask).is_some() =>
            {
                Some([self.reg(value), self.reg(count)])
            }
            _ => None,
        }
    }
}
