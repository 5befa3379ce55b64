//! Does in 32 bits the 64-bit work whose upper half is never read. This is demanded-bits analysis, with
//! one bit for the whole upper half.
//!
//! ```text
//! before                  after
//!     s = add a, b            a32 = trunc a
//!     store.32 [p], s         b32 = trunc b
//!                             s32 = add a32, b32
//!                             s = zext s32
//!                             store.32 [p], s
//! ```
//!
//! A front end for a machine with only wide registers computes wide and cuts off afterwards. Demand
//! for the upper half is traced back from the operands that need it, through the operations whose low
//! half depends only on low halves. Those that it never reaches become `i32`, block parameters too.
//!
//! Needs only valid IR. Guarantees that every operand still has the bits that its user reads. The
//! conversions that this leaves at the border are for `simplify` to cancel.
//!
//! A front end may narrow by itself too, as the fast tier has no such pass. This one sees across the
//! calls that have been inlined since.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Table};

use crate::analysis::Unit;
use crate::ir::BinaryOp::{And, Rotl, Sar, Shl, Shr};
use crate::ir::property::NARROWS;
use crate::ir::{Cfg, Function, Node, Type, UnaryOp, Value};

/// How an instruction reads its operands. The sets are of their positions.
#[derive(Clone, Copy)]
struct Reads {
    /// Those of which only the low half is read.
    low: u8,
    /// Those of which as much is read as of the result.
    inherited: u8,
    /// Whether the low half of the result can be computed by itself.
    can_narrow: bool,
}

#[inline(always)]
fn reads(f: &Function<'_>, inst: Value) -> Reads {
    let is_low = |mask| f.constant_of(mask).is_some_and(|mask| mask >> 32 == 0);
    let (low, inherited, can_narrow) = match f[inst] {
        Node::Binary { op: And, args: [a, b] } => {
            (u8::from(is_low(b)) | u8::from(is_low(a)) << 1, 0b11, true)
        }
        Node::Binary { op, .. } if op.has(NARROWS) => (0, 0b11, true),
        Node::Binary { op: Shl, args: [_, count] } => match f.constant_of(count) {
            Some(..32) => (0b10, 0b11, true),
            Some(32..64) => (0b11, 0, false),
            _ => (0b10, 0, false),
        },
        Node::Binary { op: Shr | Sar | Rotl, .. } => (0b10, 0, false),

        Node::Unary { op: UnaryOp::Sext8 | UnaryOp::Sext16, .. } => (1, 1, true),
        Node::Unary { op, .. } if op.has(NARROWS) => (0, 1, true),
        Node::Unary { op: UnaryOp::Trunc, .. } => (1, 0, false),
        Node::Select { .. } => (0, 0b110, true),
        Node::Load { access, .. } => (0, 0, access.size() + u32::from(access.is_signed()) <= 4),
        Node::Store { access, .. } if access.size() <= 4 => (0b10, 0, false),
        _ => (0, 0, false),
    };
    Reads { low, inherited, can_narrow }
}

/// The values that are to become `i32`. Each operand asks, so this has a byte for each and not a bit.
struct Narrowed<'s>(Table<'s, Value, bool>);

impl Narrowed<'_> {
    #[inline]
    fn contains(&self, value: Value) -> bool {
        self.0.get(value) == Some(&true)
    }
}

fn has(set: u8, position: usize) -> bool {
    position < 8 && set >> position & 1 != 0
}

#[inline(never)]
pub(crate) fn narrow(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.contents.truncations {
        return Ok(());
    }
    let cfg = flow.cfg(f)?;
    super::clear_unreachable(f, cfg);
    let narrowed = narrow_values(f, cfg, arena)?;
    if !narrowed.0.values().contains(&true) {
        return Ok(());
    }
    for i in 0..f.debug_records.len() {
        // Half of a variable's value is not its value.
        if narrowed.contains(f.resolve(f.debug_records[i].value)) {
            f.debug_records[i].value = f.create(Node::Removed, Type::Void)?;
        }
    }
    narrowed.0.iter().filter(|entry| *entry.1).for_each(|(value, _)| f.set_type(value, Type::I32));

    for &block in cfg.rpo() {
        let mut cursor = f.first(block);
        while let Some(inst) = cursor {
            arena.step()?;
            cursor = f.next(inst);
            if let Node::Unary { op: UnaryOp::Trunc, arg } = f[inst]
                && narrowed.contains(arg)
            {
                f.replace(inst, arg);
                continue;
            }
            let low = if narrowed.contains(inst) { reads(f, inst).inherited } else { 0 };
            let is_affected = |x: Value| narrowed.contains(x) || matches!(f[x], Node::Alias(_));
            if low != 0 || f.any_operand(inst, is_affected) {
                for i in 0..f.operands(inst).len() {
                    f.operands_mut(inst)[i] =
                        convert(f, &narrowed, f.operands(inst)[i], has(low, i), inst)?;
                }
            }
        }
        for edge in f.out_edges(block) {
            let (args, to) = (f.edges[edge].args, f.edges[edge].to);
            for i in 0..args.len() {
                let (arg, low) = (f.list(args)[i], narrowed.contains(f.params(to)[i]));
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
    narrowed: &Narrowed<'_>,
    value: Value,
    low: bool,
    user: Value,
) -> Fallible<Value> {
    let op = match f[value] {
        Node::Alias(half) => return Ok(half),
        _ if low == narrowed.contains(value) => return Ok(value),
        Node::Const(bits) => return f.constant(Type::I32, bits),
        Node::Unary { op: UnaryOp::Zext | UnaryOp::Sext, arg } => return Ok(f.resolve(arg)),
        _ if low => UnaryOp::Trunc,
        _ => UnaryOp::Zext,
    };
    f.insert(Node::Unary { op, arg: value }, if low { Type::I32 } else { Type::I64 }, user)
}

/// The `i64` values that can be narrowed, and whose upper half is never read.
fn narrow_values<'s>(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<Narrowed<'s>> {
    let mut narrow: Table<Value, bool> = arena.table(f.value_count(), false)?;
    for block in cfg.joins(f) {
        f.params(block).iter().for_each(|&param| narrow[param] = f.ty(param) == Type::I64);
    }
    let mut work: ArenaVec<Value> = arena.vec();
    // In this order a value is a candidate before anything reads it.
    for &block in cfg.rpo() {
        for inst in f.insts(block) {
            arena.step()?;
            let Reads { low, inherited, can_narrow } = reads(f, inst);
            narrow[inst] = can_narrow && f.ty(inst) == Type::I64;
            // Only an operation on two values has this set, and it reads neither whole by itself.
            if low | inherited == 0b11 {
                continue;
            }
            for (i, &operand) in f.operands(inst).iter().enumerate() {
                if narrow[operand] && !has(low | inherited, i) {
                    narrow[operand] = false;
                    work.push(operand)?;
                }
            }
        }
    }
    while let Some(value) = work.pop() {
        arena.step()?;
        let mut widen =
            |source| if core::mem::take(&mut narrow[source]) { work.push(source) } else { Ok(()) };
        if let (Node::Param { index }, Some(block)) = (f[value], f.block_of(value)) {
            cfg.in_edges(block)
                .iter()
                .try_for_each(|&edge| widen(f.edge_args(edge)[index as usize]))?;
        } else {
            let Reads { low, inherited, .. } = reads(f, value);
            let mut sources =
                f.operands(value).iter().enumerate().filter(|&(i, _)| has(inherited & !low, i));
            sources.try_for_each(|(_, &source)| widen(source))?;
        }
    }
    Ok(Narrowed(narrow))
}
