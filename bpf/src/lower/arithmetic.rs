//! Arithmetic and comparisons: on the bits, and what they do to owners.

use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{self, BinaryOp, Value};
use stillpoint_mem::Fallible;

use super::Lowerer;
use super::value::{Owner, Val};
use crate::analysis::{Demand, Node, NodeId, Range, keeps_owner, stays_below};
use crate::model::{AluOp, Condition, Size, UnaryOp, Width};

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

impl Lowerer<'_, '_> {
    #[inline(always)]
    pub fn alu(&mut self, id: NodeId, node: &Node, op: AluOp, width: Width) -> Fallible<Val> {
        let (left, right) = (self.val(node.inputs[0]), self.val(node.inputs[1]));
        if left.owner == Owner::None && right.owner == Owner::None {
            self.alu_on_numbers(id, node, op, [left, right])
        } else {
            self.alu_on_pointers(id, op, width)
        }
    }

    #[inline(always)]
    fn alu_on_numbers(
        &mut self,
        id: NodeId,
        node: &Node,
        op: AluOp,
        vals: [Val; 2],
    ) -> Fallible<Val> {
        let demand = self.analysis.demands[id];
        let narrow = self.analysis.is_narrow(node, demand);
        let right = self.number(vals[1], narrow)?;
        let Some(op) = binary_op(op) else { return self.widen(right, demand).map(Val::number) };
        let left = self.number(vals[0], narrow)?;
        let result = match op {
            BinaryOp::Add if !narrow => self.add(left, right)?,
            _ if op.is_division() => self.divide(op, left, right, node.inputs[1])?,
            _ => self.b.binary(op, left, right)?,
        };
        if !narrow || demand == Demand::Half {
            return Ok(Val::number(result));
        }
        Ok(Val { half: result.into(), ..Val::number(self.b.unary(ir::UnaryOp::Zext, result)?) })
    }

    #[inline(never)]
    fn alu_on_pointers(&mut self, id: NodeId, op: AluOp, width: Width) -> Fallible<Val> {
        let node = &self.analysis.graph.nodes[id];
        let (nodes, [left, right]) = (node.inputs, node.inputs.map(|it| self.val(it)));
        let wants_owner = self.analysis.demands[id] == Demand::Owner && keeps_owner(op);
        if width == Width::W64 {
            if op == AluOp::Sub && left.owner == right.owner && left.relative == right.relative {
                return self.b.binary(BinaryOp::Sub, left.word, right.word).map(Val::number);
            }
            let (pointer, number) = if right.owner == Owner::None { (0, 1) } else { (1, 0) };
            let (base, step) = ([left, right][pointer], [left, right][number]);
            let in_place = match op {
                AluOp::Add => true,
                AluOp::Sub => pointer == 0,
                _ => keeps_owner(op) && self.is_low(op, nodes[number], nodes[pointer], base),
            };
            if wants_owner && in_place && step.owner == Owner::None {
                return Ok(Val { word: self.combine(op, base.word, step.word)?, ..base });
            }
        }
        let right_bits = Val::number(self.bits(right)?);
        let left_bits = if op == AluOp::Mov { right_bits } else { Val::number(self.bits(left)?) };
        let bits = self.alu_on_numbers(id, node, op, [left_bits, right_bits])?;
        if !wants_owner {
            return Ok(bits);
        }
        Ok(Val::absolute(self.owner_of(op, left.owner, right.owner, bits.word)?, bits.word))
    }

    /// An operation that keeps an owner, on two words of one type.
    pub fn combine(&mut self, op: AluOp, left: Value, right: Value) -> Fallible<Value> {
        match binary_op(op) {
            None => Ok(right),
            Some(BinaryOp::Add) if self.b.ty(left) == I64 => self.add(left, right),
            Some(op) => self.b.binary(op, left, right),
        }
    }

    /// Whether a bitwise operation can be done on the word of `val` as it is.
    fn is_low(&self, op: AluOp, number: NodeId, pointer: NodeId, val: Val) -> bool {
        !val.relative || stays_below(op, self.analysis.bits(number), self.shape(pointer).align)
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

    #[inline]
    pub fn low_half(&mut self, value: Value) -> Fallible<Value> {
        if self.b.ty(value) == I32 {
            return Ok(value);
        }
        match self.b.constant_of(value) {
            Some(bits) => self.b.i32(bits as i32),
            None => self.b.unary(ir::UnaryOp::Trunc, value),
        }
    }

    /// Zero-extends an `i32`, if more than the low half is demanded.
    pub fn widen(&mut self, value: Value, demand: Demand) -> Fallible<Value> {
        if self.b.ty(value) == I32 && demand != Demand::Half {
            return self.b.unary(ir::UnaryOp::Zext, value);
        }
        Ok(value)
    }

    /// Keeps the divisors that would trap away from the machine's division.
    #[inline(never)]
    fn divide(&mut self, op: BinaryOp, a: Value, b: Value, divisor: NodeId) -> Fallible<Value> {
        let (ty, divisor) = (self.b.ty(a), self.analysis.bits(divisor));
        let divisor = if ty == I32 { divisor.extend(Size::B4, true) } else { divisor };
        let signed = matches!(op, BinaryOp::SDiv | BinaryOp::SRem);
        if !(divisor.is_empty() || divisor.contains(0) || (signed && divisor.contains(-1))) {
            return self.b.binary(op, a, b);
        }
        let shifted = if signed { self.b.binary_imm(BinaryOp::Add, b, 1)? } else { b };
        let is_special = self.b.compare_imm(ir::Condition::Ule, shifted, signed.into())?;
        self.choose(is_special, ty, &mut |this, special| match op {
            _ if !special => this.b.binary(op, a, b),
            BinaryOp::UDiv | BinaryOp::SDiv => this.b.binary(BinaryOp::Mul, a, b),
            _ => {
                let kept = this.b.unary(ir::UnaryOp::Not, b)?;
                this.b.binary(BinaryOp::And, a, kept)
            }
        })
    }

    pub fn unary(&mut self, id: NodeId, op: UnaryOp, width: Width) -> Fallible<Value> {
        let (node, demand) = (&self.analysis.graph.nodes[id], self.analysis.demands[id]);
        let range = self.analysis.bits(node.inputs[0]);
        let value =
            self.operand(self.val(node.inputs[0]), self.analysis.is_narrow(node, demand))?;
        let result = match op {
            UnaryOp::Neg => self.b.unary(ir::UnaryOp::Neg, value)?,
            UnaryOp::Swap(size) => self.swap(value, size)?,
            UnaryOp::ZeroExtend(size) if range.fits(size, false) || size == Size::B4 => value,
            UnaryOp::ZeroExtend(size) => {
                self.b.binary_imm(BinaryOp::And, value, Range::of_size(size, false).hi)?
            }
            UnaryOp::SignExtend(size) if range.fits(size, true) => value,
            UnaryOp::SignExtend(Size::B1) => self.b.unary(ir::UnaryOp::Sext8, value)?,
            UnaryOp::SignExtend(Size::B2) => self.b.unary(ir::UnaryOp::Sext16, value)?,
            UnaryOp::SignExtend(_) if width == Width::W32 || demand == Demand::Half => value,
            UnaryOp::SignExtend(_) => self.b.unary(ir::UnaryOp::Sext, value)?,
        };
        self.widen(result, demand)
    }

    /// Reverses the low bytes. The result is an `i32` unless there are 8.
    pub fn swap(&mut self, value: Value, size: Size) -> Fallible<Value> {
        let value = if size == Size::B8 { value } else { self.low_half(value)? };
        let swapped = self.b.unary(ir::UnaryOp::Bswap, value)?;
        match size {
            Size::B4 | Size::B8 => Ok(swapped),
            _ => self.b.binary_imm(BinaryOp::Shr, swapped, (32 - 8 * size.bytes()).into()),
        }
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
        let narrow = self.analysis.compares_halves(width, nodes);
        let (left, right) = (self.operand(left, narrow)?, self.operand(right, narrow)?);
        if condition == Condition::Set {
            let common = self.b.binary(BinaryOp::And, left, right)?;
            return self.b.compare_imm(cond, common, 0);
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
