//! Arithmetic and comparisons: on the bits, and what they do to owners.
//!
//! An operation is done in 32 bits if no more is demanded. Adding a number to a pointer changes its word
//! and keeps its owner. Two pointers with one owner are subtracted and compared by their offsets.
//!
//! ```text
//! ; r1 is at offset 8 of the object that r2 is at offset `end` of
//! add32 r3, 1         v1: i32 = trunc r3
//!                     v2: i32 = add v1, 1
//!                     v3: i64 = zext v2
//! add r1, r3          v4: i64 = add v3, 8
//! jlt r1, r2, more    v5: i32 = ult v4, end
//! ```

use stillpoint_codegen::ir::Type::{I32, I64};
use stillpoint_codegen::ir::{self, BinaryOp, Value};
use stillpoint_mem::Fallible;

use super::contest::{add_piece, owner_of};
use super::emit::{IrEmitter, IrOwner, Val};
use super::value::NodeValues;
use crate::analysis::{
    BranchTest, Demand, IS_THOROUGH, NodeId, Range, SsaNode, keeps_owner, stays_below,
};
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

#[inline(always)]
pub fn alu(
    e: &mut IrEmitter,
    id: NodeId,
    op: AluOp,
    width: Width,
    vals: [Val; 2],
) -> Fallible<Val> {
    match vals.map(|val| val.owner) {
        [IrOwner::None, IrOwner::None] => on_numbers(e, id, op, vals),
        _ => on_pointers(e, id, op, width, vals),
    }
}

#[cfg_attr(not(stillpoint_small), inline(always))]
fn on_numbers(e: &mut IrEmitter, id: NodeId, op: AluOp, [left, right]: [Val; 2]) -> Fallible<Val> {
    let (node, demand) = (&e.analysis.graph.nodes[id], e.analysis.demands[id]);
    let narrow = e.analysis.is_narrow(node, demand);
    let right = e.operand(right, narrow)?;
    let Some(op) = binary_op(op) else { return e.extend(right, demand).map(Val::number) };
    let left = e.operand(left, narrow)?;
    let result = match op {
        BinaryOp::Add if !narrow => e.add(left, right)?,
        _ if op.is_division() => divide(e, op, left, right, node)?,
        _ => e.b.binary(op, left, right)?,
    };
    if !narrow || demand == Demand::Half {
        return Ok(Val::number(result));
    }
    Ok(Val { half: result.into(), ..Val::number(e.b.unary(ir::UnaryOp::Zext, result)?) })
}

#[inline(never)]
fn on_pointers(
    e: &mut IrEmitter,
    id: NodeId,
    op: AluOp,
    width: Width,
    mut vals: [Val; 2],
) -> Fallible<Val> {
    let analysis = e.analysis;
    for (val, input) in vals.iter_mut().zip(analysis.graph.nodes[id].inputs) {
        if analysis.is_mere_index(input, id) {
            *val = Val::number(e.bits(*val)?);
        }
    }
    let [left, right] = vals;
    let wants_owner = analysis.demands[id] == Demand::Owner && keeps_owner(op);
    if width == Width::W64 {
        if op == AluOp::Sub && left.owner == right.owner && left.relative == right.relative {
            return e.b.binary(BinaryOp::Sub, left.word, right.word).map(Val::number);
        }
        let (pointer, number) = if right.owner == IrOwner::None { (0, 1) } else { (1, 0) };
        let (base, step, nodes) = (vals[pointer], vals[number], analysis.graph.nodes[id].inputs);
        // Whether the operation does to the pointer's word what it would to its bits.
        let in_place = || match op {
            AluOp::Add => true,
            AluOp::Sub => pointer == 0,
            _ if !base.relative => true,
            _ => stays_below(op, analysis.bits(nodes[number]), e.facts(nodes[pointer], base).align),
        };
        if wants_owner && step.owner == IrOwner::None && in_place() {
            return Ok(Val { word: combine(e, op, base.word, step.word)?, ..base });
        }
        if IS_THOROUGH
            && wants_owner
            && op == AluOp::Add
            && let Some(sum) = add_piece(e, id, vals)?
        {
            return Ok(sum);
        }
    }
    let right_bits = Val::number(e.bits(right)?);
    let left_bits = if op == AluOp::Mov { right_bits } else { Val::number(e.bits(left)?) };
    let bits = on_numbers(e, id, op, [left_bits, right_bits])?;
    if !wants_owner {
        return Ok(bits);
    }
    let pieces = analysis.graph.nodes[id].inputs.map(|it| analysis.flags[it].is_piece);
    Ok(Val::absolute(owner_of(e, op, [left, right], pieces, bits.word)?, bits.word))
}

/// An operation that keeps an owner, on two words of one type.
pub fn combine(e: &mut IrEmitter, op: AluOp, left: Value, right: Value) -> Fallible<Value> {
    match binary_op(op) {
        None => Ok(right),
        Some(BinaryOp::Add) if e.b.ty(left) == I64 => e.add(left, right),
        Some(op) => e.b.binary(op, left, right),
    }
}

/// Keeps the divisors that would trap away from the machine's division: 0, and -1 if it is signed.
#[inline(never)]
fn divide(e: &mut IrEmitter, op: BinaryOp, a: Value, b: Value, node: &SsaNode) -> Fallible<Value> {
    let (ty, divisor) = (e.b.ty(a), e.analysis.bits(node.inputs[1]));
    let divisor = if ty == I32 { divisor.extend(Size::B4, true) } else { divisor };
    let signed = matches!(op, BinaryOp::SDiv | BinaryOp::SRem);
    if !(divisor.is_empty() || divisor.contains(0) || (signed && divisor.contains(-1))) {
        return e.b.binary(op, a, b);
    }
    // Unsigned, `b <= 0` finds 0. `b + 1 <= 1` finds -1 too, whose sum is meant to wrap.
    let shifted = if signed { e.b.binary_imm(BinaryOp::Add, b, 1)? } else { b };
    let is_special = e.b.compare_imm(ir::Condition::Ule, shifted, signed.into())?;
    // For those two, the quotient is `a * b` and the remainder `a & !b`.
    e.choose(is_special, ty, &mut |e, special| match op {
        _ if !special => e.b.binary(op, a, b),
        BinaryOp::UDiv | BinaryOp::SDiv => e.b.binary(BinaryOp::Mul, a, b),
        _ => e.b.unary(ir::UnaryOp::Not, b).and_then(|kept| e.b.binary(BinaryOp::And, a, kept)),
    })
}

pub fn unary(e: &mut IrEmitter, id: NodeId, op: UnaryOp, width: Width, val: Val) -> Fallible<Val> {
    let (node, demand) = (&e.analysis.graph.nodes[id], e.analysis.demands[id]);
    let range = e.analysis.bits(node.inputs[0]);
    let value = e.operand(val, e.analysis.is_narrow(node, demand))?;
    let result = match op {
        UnaryOp::Neg => e.b.unary(ir::UnaryOp::Neg, value)?,
        UnaryOp::Swap(size) => swap(e, value, size)?,
        UnaryOp::ZeroExtend(size) if range.fits(size, false) || size == Size::B4 => value,
        UnaryOp::ZeroExtend(size) => {
            e.b.binary_imm(BinaryOp::And, value, Range::of_size(size, false).hi)?
        }
        UnaryOp::SignExtend(size) if range.fits(size, true) => value,
        UnaryOp::SignExtend(Size::B1) => e.b.unary(ir::UnaryOp::Sext8, value)?,
        UnaryOp::SignExtend(Size::B2) => e.b.unary(ir::UnaryOp::Sext16, value)?,
        UnaryOp::SignExtend(_) if width == Width::W32 || demand == Demand::Half => value,
        UnaryOp::SignExtend(_) => e.b.unary(ir::UnaryOp::Sext, value)?,
    };
    e.extend(result, demand).map(Val::number)
}

/// An [`SsaOp::LowHalf`](crate::analysis::SsaOp::LowHalf).
#[inline(never)]
pub fn low_half(e: &mut IrEmitter, values: &NodeValues, id: NodeId) -> Fallible<Val> {
    let (node, new) = (&e.analysis.graph.nodes[id], values.input(id, 0));
    let half = unary(e, id, UnaryOp::ZeroExtend(Size::B4), Width::W64, new)?;
    if e.analysis.demands[id] != Demand::Owner {
        return Ok(half);
    }
    let old = e.analysis.may_keep_old_owner(node).then(|| values.input(id, 1).owner);
    if old.is_some() {
        // Whatever takes bits beside an owner reads its virtual address, and nothing has asked for this one's.
        e.use_address(Some(id));
    }
    let owner = match (new.owner, old.unwrap_or(IrOwner::None)) {
        (IrOwner::None, old) => old,
        (IrOwner::Dynamic(new), old) if old != IrOwner::None => {
            let (has_owner, old) = (e.is_some(new)?, e.reference(old)?);
            IrOwner::Dynamic(e.b.select(has_owner, new, old)?)
        }
        (new, _) => new,
    };
    Ok(Val::absolute(owner, half.word))
}

/// Reverses the low bytes. The result is an `i32` unless there are 8.
pub fn swap(e: &mut IrEmitter, value: Value, size: Size) -> Fallible<Value> {
    let value = if size == Size::B8 { value } else { e.low_half(value)? };
    let swapped = e.b.unary(ir::UnaryOp::Bswap, value)?;
    match size {
        Size::B4 | Size::B8 => Ok(swapped),
        _ => e.b.binary_imm(BinaryOp::Shr, swapped, (32 - 8 * size.bytes()).into()),
    }
}

/// The condition of a branch.
pub fn compare(e: &mut IrEmitter, values: &NodeValues, test: BranchTest) -> Fallible<Value> {
    let BranchTest { condition, width, operands } = test;
    let ([left, right], cond) = (operands.map(|node| values[node]), comparison(condition));
    if !(left.word_is_bits() && right.word_is_bits()) {
        if e.analysis.compares_owners(test) {
            let (left, right) = (e.reference(left.owner)?, e.reference(right.owner)?);
            return e.b.compare(cond, left, right);
        }
        // `address + a < address + b` just if `a < b`, unless a sum wraps. None does if the offsets
        // are from 0 to 2^60, since an address is below 2^48.
        let cannot_wrap = |&node: &NodeId| e.facts(node, values[node]).is_null_only_without_owner();
        let orders_by_offset = || match condition {
            Condition::Eq | Condition::Ne => true,
            Condition::Set => false,
            _ => cond.is_unsigned() && operands.iter().all(cannot_wrap),
        };
        let together = left.owner == right.owner && left.relative && right.relative;
        if together && width == Width::W64 && orders_by_offset() {
            return e.b.compare(cond, left.word, right.word);
        }
    }
    let narrow = e.analysis.compares_halves(test);
    let (left, right) = (e.operand(left, narrow)?, e.operand(right, narrow)?);
    if condition == Condition::Set {
        let common = e.b.binary(BinaryOp::And, left, right)?;
        return e.b.compare_imm(cond, common, 0);
    }
    e.b.compare(cond, left, right)
}
