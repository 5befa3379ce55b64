//! Does in 32 bits the 64-bit work whose upper half nobody looks at.
//!
//! A front end for a machine with only wide registers computes wide and cuts off afterwards. Demand
//! for the upper half is traced back from the operands that need it, through the operations whose low
//! half depends only on low halves. Those that it never reaches become `i32`, block parameters too.
//! The conversions that this leaves at the border are for simplification to cancel.

use super::dce::has_fixed_params;
use crate::analysis::Cfg;
use crate::ir::BinaryOp::{Add, And, Mul, Or, Rotl, Sar, Shl, Shr, Sub, Xor};
use crate::ir::{Function, Node, Type, UnaryOp, Value};
use crate::mem::{Arena, ArenaVec, BitSet, Fallible, Packed, Table};

/// Whether the low half of `value` can be computed from the low halves of its operands, those after
/// a select's condition.
fn can_narrow(f: &Function<'_>, value: Value) -> bool {
    f.ty(value) == Type::I64
        && match f[value] {
            Node::Binary { op: Add | Sub | Mul | And | Or | Xor, .. } | Node::Select { .. } => true,
            Node::Binary { op: Shl, args: [_, count] } => {
                f.constant_of(count).is_some_and(|c| c < 32)
            }
            Node::Unary { op, .. } => {
                matches!(op, UnaryOp::Neg | UnaryOp::Not | UnaryOp::Sext8 | UnaryOp::Sext16)
            }
            Node::Load { access, .. } => access.size() + u32::from(access.is_signed()) <= 4,
            _ => false,
        }
}

#[derive(PartialEq)]
enum Demand {
    Low,
    /// As much as is demanded of the result.
    Inherited,
    Whole,
}

/// How much of its operand at `index` `inst` reads.
#[inline]
fn demand(f: &Function<'_>, inst: Value, index: usize) -> Demand {
    let is_low = match (f[inst], index) {
        (Node::Select { .. } | Node::Load { .. }, 0) => return Demand::Whole,
        (Node::Unary { op, .. }, _) => {
            matches!(op, UnaryOp::Trunc | UnaryOp::Sext8 | UnaryOp::Sext16)
        }
        (Node::Store { access, .. }, 1) => access.size() <= 4,
        (Node::Binary { op: Shl | Shr | Sar | Rotl, .. }, 1) => true,
        (Node::Binary { op: Shl, args }, 0) => f.constant_of(args[1]).is_some_and(|c| c % 64 >= 32),
        (Node::Binary { op: And, args }, _) => {
            f.constant_of(args[1 - index]).is_some_and(|c| c >> 32 == 0)
        }
        _ => false,
    };
    match is_low {
        true => Demand::Low,
        false if can_narrow(f, inst) => Demand::Inherited,
        false => Demand::Whole,
    }
}

#[inline(never)]
pub(crate) fn narrow(f: &mut Function<'_>, arena: &Arena<'_>) -> Fallible {
    if !f.contents.truncations {
        return Ok(());
    }
    let cfg = Cfg::new(f, arena)?;
    super::clear_unreachable(f, &cfg);
    let Some(wide) = wide_values(f, &cfg, arena)? else { return Ok(()) };
    let mut narrowed: Table<Value, Packed<Value>> = arena.table(f.value_count(), Packed::NONE)?;
    for &block in cfg.rpo() {
        for i in 0..if has_fixed_params(f, &cfg, block) { 0 } else { f.params(block).len() } {
            let param = f.params(block)[i];
            if f.ty(param) == Type::I64 && !wide.contains(param) {
                narrowed[param] = f.renew(param, Type::I32)?.into();
            }
        }
    }
    for &block in cfg.rpo() {
        let mut cursor = f.first(block);
        while let Some(mut inst) = cursor {
            cursor = f.next(inst);
            let narrows = !wide.contains(inst) && can_narrow(f, inst);
            let kept = usize::from(matches!(f[inst], Node::Select { .. } | Node::Load { .. }));
            if narrows {
                let old = inst;
                inst = f.renew(old, Type::I32)?;
                narrowed[old] = inst.into();
            }
            for i in 0..f.operands(inst).len() {
                let operand = f.operands(inst)[i];
                f.operands_mut(inst)[i] =
                    convert(f, &narrowed, operand, narrows && i >= kept, inst)?;
            }
        }
        for edge in f.out_edges(block) {
            let (args, to) = (f.edges[edge].args, f.edges[edge].to);
            for i in 0..args.len() {
                let (arg, low) = (f.list(args)[i], f.ty(f.params(to)[i]) == Type::I32);
                f.list_mut(args)[i] = convert(f, &narrowed, arg, low, f.terminator(block))?;
            }
        }
    }
    Ok(())
}

/// What `user` reads in place of `value`: as an `i32` if `low`, and otherwise in its old type.
#[inline]
fn convert(
    f: &mut Function<'_>,
    narrowed: &Table<'_, Value, Packed<Value>>,
    value: Value,
    low: bool,
    user: Value,
) -> Fallible<Value> {
    match (narrowed[value].get(), f[value]) {
        (Some(half), _) if low => Ok(half),
        (Some(arg), _) => f.insert(Node::Unary { op: UnaryOp::Zext, arg }, Type::I64, user),
        _ if !low || f.ty(value) == Type::I32 => Ok(value),
        (None, Node::Const(bits)) => f.constant(Type::I32, bits),
        _ => f.insert(Node::Unary { op: UnaryOp::Trunc, arg: value }, Type::I32, user),
    }
}

/// The values whose upper half may be read, unless narrowing has nowhere to start.
fn wide_values<'s>(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<Option<BitSet<'s, Value>>> {
    let (mut wide, mut work) = (arena.bits(f.value_count())?, arena.vec());
    let mut widen = |value: Value, work: &mut ArenaVec<'_, Value>| {
        if f.ty(value) == Type::I64 && wide.insert(value) { work.push(value) } else { Ok(()) }
    };
    let mut any_low = false;
    for inst in f.values() {
        for (index, &operand) in f.operands(inst).iter().enumerate() {
            match demand(f, inst, index) {
                Demand::Whole => widen(operand, &mut work)?,
                Demand::Low => {
                    any_low |= matches!(f[operand], Node::Param { .. }) || can_narrow(f, operand)
                }
                Demand::Inherited => {}
            }
        }
    }
    if !any_low {
        return Ok(None);
    }
    while let Some(value) = work.pop() {
        if let (Node::Param { index }, Some(block)) = (f[value], f.block_of(value)) {
            for &edge in cfg.in_edges(block) {
                f.edge_args(edge)
                    .get(index as usize)
                    .map_or(Ok(()), |&arg| widen(arg, &mut work))?;
            }
        }
        for (index, &operand) in f.operands(value).iter().enumerate() {
            if demand(f, value, index) == Demand::Inherited {
                widen(operand, &mut work)?;
            }
        }
    }
    Ok(Some(wide))
}
