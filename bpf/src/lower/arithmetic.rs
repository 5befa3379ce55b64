//! Arithmetic and comparisons: on the bits, and what they do to owners.

use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{self, BinaryOp, Value};
use stillpoint_codegen::mem::Fallible;

use super::Lowerer;
use super::value::{Owner, Val};
use crate::analysis::{Demand, NodeId, Range, keeps_owner, stays_below};
use crate::code::{AluOp, Condition, Size, UnaryOp, Width};

/// The bits of an operand, and what is known of them.
type Bits = (Value, Range);

fn binary_op(op: AluOp) -> Option<BinaryOp> {
    Some(match op {
        AluOp::Mov => return None,
        AluOp::Add => BinaryOp::Add,
        AluOp::Sub => BinaryOp::Sub,
        AluOp::Mul => BinaryOp::Mul,
        AluOp::Div => BinaryOp::UDiv,
        AluOp::SDiv => BinaryOp::SDiv,
        AluOp::Mod => BinaryOp::URem,
        AluOp::SMod => BinaryOp::SRem,
        AluOp::And => BinaryOp::And,
        AluOp::Or => BinaryOp::Or,
        AluOp::Xor => BinaryOp::Xor,
        AluOp::Lsh => BinaryOp::Shl,
        AluOp::Rsh => BinaryOp::Shr,
        AluOp::Arsh => BinaryOp::Sar,
    })
}

fn comparison(condition: Condition) -> ir::Condition {
    match condition {
        Condition::Eq => ir::Condition::Eq,
        Condition::Ne | Condition::Set => ir::Condition::Ne,
        Condition::Gt => ir::Condition::Ugt,
        Condition::Ge => ir::Condition::Uge,
        Condition::Lt => ir::Condition::Ult,
        Condition::Le => ir::Condition::Ule,
        Condition::SGt => ir::Condition::Gt,
        Condition::SGe => ir::Condition::Ge,
        Condition::SLt => ir::Condition::Lt,
        Condition::SLe => ir::Condition::Le,
    }
}

fn is_half(range: Range) -> bool {
    range.within(0, u32::MAX.into())
}

impl Lowerer<'_, '_> {
    pub fn alu(&mut self, node: NodeId, op: AluOp, width: Width) -> Fallible<Val> {
        let nodes = [0, 1].map(|position| self.analysis.graph.input(node, position));
        let ([left, right], ranges) =
            (nodes.map(|it| self.val(it)), nodes.map(|it| self.analysis.bits(it)));
        let wants_owner = self.analysis.demands[node] == Demand::Owner && keeps_owner(op);
        if width == Width::W64 && (left.owner != Owner::None || right.owner != Owner::None) {
            if op == AluOp::Sub && left.owner == right.owner && left.relative == right.relative {
                return self.b.binary(BinaryOp::Sub, left.word, right.word).map(Val::number);
            }
            let (pointer, number) = if right.owner == Owner::None { (0, 1) } else { (1, 0) };
            let (base, step) = ([left, right][pointer], [left, right][number]);
            let in_place = match op {
                AluOp::Add => true,
                AluOp::Sub => pointer == 0,
                _ => keeps_owner(op) && self.is_low(op, ranges[number], nodes[pointer], base),
            };
            if wants_owner && in_place && step.owner == Owner::None {
                let word =
                    self.compute(op, width, (base.word, Range::FULL), (step.word, Range::FULL))?;
                return Ok(Val { word, ..base });
            }
        }
        let right_bits = self.bits(right)?;
        let left_bits = if op == AluOp::Mov { right_bits } else { self.bits(left)? };
        let bits = self.compute(op, width, (left_bits, ranges[0]), (right_bits, ranges[1]))?;
        let owner = if wants_owner {
            self.owner_of(op, left.owner, right.owner, bits)?
        } else {
            Owner::None
        };
        Ok(Val::absolute(owner, bits))
    }

    /// Whether a bitwise operation can be done on the word of `val` as it is.
    fn is_low(&self, op: AluOp, number: Range, pointer: NodeId, val: Val) -> bool {
        !val.relative || stays_below(op, number, self.shape(pointer).align)
    }

    /// The owner of a result that has `bits`.
    pub fn owner_of(
        &mut self,
        op: AluOp,
        left: Owner,
        right: Owner,
        bits: Value,
    ) -> Fallible<Owner> {
        match (op, left, right) {
            (_, _, Owner::None) | (AluOp::Sub, Owner::None, _) => return Ok(left),
            (AluOp::Sub, ..) if left == right => return Ok(Owner::None),
            (_, Owner::None, _) => return Ok(right),
            _ if left == right => return Ok(left),
            _ => {}
        }
        let (left, right) = (self.reference(left)?, self.reference(right)?);
        if op == AluOp::Sub {
            let (same, null) = (self.b.compare(ir::Condition::Eq, left, right)?, self.b.null()?);
            return self.b.select(same, null, left).map(Owner::Dynamic);
        }
        let (has_left, has_right) = (self.is_some(left)?, self.is_some(right)?);
        let (both, either) = (
            self.b.binary(BinaryOp::And, has_left, has_right)?,
            self.b.select(has_left, left, right)?,
        );
        let nearer = self.choose(both, ir::Type::Ref, &mut |this, both| {
            if !both {
                return Ok(either);
            }
            let nearer = this.imports.nearer(this.b.module())?;
            let call = this.b.call(nearer, &[left, right, bits])?;
            Ok(this.b.result(call, 0))
        });
        nearer.map(Owner::Dynamic)
    }

    pub fn low_half(&mut self, value: Value) -> Fallible<Value> {
        match self.b.constant_of(value) {
            Some(bits) => self.b.i32(bits as i32),
            None => self.b.unary(ir::UnaryOp::Trunc, value),
        }
    }

    pub fn compute(&mut self, op: AluOp, width: Width, left: Bits, right: Bits) -> Fallible<Value> {
        let Some(binary) = binary_op(op) else { return self.extend(right, Size::B4, false) };
        let halves = is_half(left.1) && is_half(right.1);
        // A narrow division is faster. Other operations on halves are left wide if they can be,
        // which saves extending the result.
        let narrow = match op {
            AluOp::Div | AluOp::Mod => width == Width::W32 || (halves && right.1.stride != 0),
            AluOp::And | AluOp::Or | AluOp::Xor => width == Width::W32 && !halves,
            _ => width == Width::W32,
        };
        let (mut a, mut b, mut divisor) = (left.0, right.0, right.1);
        if narrow {
            (a, b, divisor) =
                (self.low_half(a)?, self.low_half(b)?, divisor.extend(Size::B4, true));
        }
        let result = match binary {
            BinaryOp::Add if !narrow => self.add(a, b)?,
            _ if binary.is_division() => self.divide(binary, a, b, divisor)?,
            _ => self.b.binary(binary, a, b)?,
        };
        if narrow { self.b.unary(ir::UnaryOp::Zext, result) } else { Ok(result) }
    }

    /// Keeps the divisors that would trap away from the machine's division.
    fn divide(&mut self, op: BinaryOp, a: Value, b: Value, divisor: Range) -> Fallible<Value> {
        let signed = matches!(op, BinaryOp::SDiv | BinaryOp::SRem);
        if !(divisor.is_empty() || divisor.contains(0) || (signed && divisor.contains(-1))) {
            return self.b.binary(op, a, b);
        }
        let shifted = if signed { self.b.binary_imm(BinaryOp::Add, b, 1)? } else { b };
        let is_special = self.b.compare_imm(ir::Condition::Ule, shifted, signed.into())?;
        let ty = self.b.ty(a);
        self.choose(is_special, ty, &mut |this, special| match op {
            _ if !special => this.b.binary(op, a, b),
            BinaryOp::UDiv | BinaryOp::SDiv => this.b.binary(BinaryOp::Mul, a, b),
            _ => {
                let kept = this.b.unary(ir::UnaryOp::Not, b)?;
                this.b.binary(BinaryOp::And, a, kept)
            }
        })
    }

    pub fn extend(&mut self, (value, range): Bits, size: Size, signed: bool) -> Fallible<Value> {
        let bounds = Range::of_size(size, signed);
        match (size, signed) {
            _ if range.within(bounds.lo, bounds.hi) => Ok(value),
            (Size::B1, true) => self.b.unary(ir::UnaryOp::Sext8, value),
            (Size::B2, true) => self.b.unary(ir::UnaryOp::Sext16, value),
            (Size::B4, _) => {
                let half = self.low_half(value)?;
                self.b.unary(if signed { ir::UnaryOp::Sext } else { ir::UnaryOp::Zext }, half)
            }
            _ => self.b.binary_imm(BinaryOp::And, value, bounds.hi),
        }
    }

    pub fn unary(&mut self, node: NodeId, op: UnaryOp, width: Width) -> Fallible<Value> {
        let source = self.analysis.graph.input(node, 0);
        let (value, range) = (self.bits(self.val(source))?, self.analysis.bits(source));
        let result = match op {
            UnaryOp::Neg => self.b.unary(ir::UnaryOp::Neg, value)?,
            UnaryOp::SignExtend(size) => self.extend((value, range), size, true)?,
            UnaryOp::ZeroExtend(size) => self.extend((value, range), size, false)?,
            UnaryOp::Swap(size) => self.swap(value, size)?,
        };
        self.extend((result, range.unary(op, Width::W64)), width.into(), false)
    }

    pub fn swap(&mut self, value: Value, size: Size) -> Fallible<Value> {
        if size == Size::B8 {
            return self.b.unary(ir::UnaryOp::Bswap, value);
        }
        let half = self.low_half(value)?;
        let mut swapped = self.b.unary(ir::UnaryOp::Bswap, half)?;
        if size != Size::B4 {
            swapped = self.b.binary_imm(BinaryOp::Shr, swapped, (32 - 8 * size.bytes()).into())?;
        }
        self.b.unary(ir::UnaryOp::Zext, swapped)
    }

    pub fn test(
        &mut self,
        condition: Condition,
        width: Width,
        nodes: [NodeId; 2],
    ) -> Fallible<Value> {
        let ([left, right], cond) = (nodes.map(|node| self.val(node)), comparison(condition));
        if left.owner != Owner::None || right.owner != Owner::None {
            let has_bits = |val: Val| !val.relative || val.owner == Owner::None;
            if !(has_bits(left) && has_bits(right))
                && self.analysis.compares_owners(condition, width, nodes)
            {
                let (left, right) = (self.reference(left.owner)?, self.reference(right.owner)?);
                return self.b.compare(cond, left, right);
            }
            let together = left.owner == right.owner && left.relative && right.relative;
            if together && width == Width::W64 && self.orders_by_offset(condition, nodes) {
                return self.b.compare(cond, left.word, right.word);
            }
        }
        let (mut left, mut right) = (self.bits(left)?, self.bits(right)?);
        let fits = |node: &NodeId| self.analysis.bits(*node).within(0, i32::MAX.into());
        let ty = if width == Width::W32 && !nodes.iter().all(fits) { I32 } else { I64 };
        if ty == I32 {
            (left, right) = (self.low_half(left)?, self.low_half(right)?);
        }
        if condition == Condition::Set {
            (left, right) = (self.b.binary(BinaryOp::And, left, right)?, self.b.constant(ty, 0)?);
        }
        self.b.compare(cond, left, right)
    }

    /// Whether two pointers with one owner compare as their offsets do.
    fn orders_by_offset(&self, condition: Condition, nodes: [NodeId; 2]) -> bool {
        let cannot_wrap = |&node: &NodeId| self.shape(node).is_null_only_without_owner();
        match condition {
            Condition::Eq | Condition::Ne => true,
            Condition::Gt | Condition::Ge | Condition::Lt | Condition::Le => {
                nodes.iter().all(cannot_wrap)
            }
            _ => false,
        }
    }
}
