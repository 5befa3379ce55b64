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
//! half depends only on low halves. Those that it never reaches become `i32`, block parameters too. Most values
//! are made after their operands, so the tracing goes down the numbers, as dead-code elimination does.
//!
//! Needs only valid IR. Guarantees that every operand still has the bits that its user reads. The
//! conversions that this leaves at the border are for `simplify` to cancel, as are the additions of 0 that stand for
//! cuts which are no longer needed.
//!
//! A front end may narrow by itself too, as the fast tier has no such pass. This one sees across the
//! calls that have been inlined since.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Table};

use crate::analysis::Unit;
use crate::ir::BinaryOp::{Add, And, Rotl, Sar, Shl, Shr};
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

#[inline]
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

/// Whether each value keeps its type. Each operand asks, so this has a byte for each and not a bit.
struct Kept<'s>(Table<'s, Value, bool>);

impl Kept<'_> {
    /// Whether `value` is to become an `i32`. One that is newer than the analysis is not.
    #[inline]
    fn narrows(&self, value: Value) -> bool {
        self.0.get(value) == Some(&false)
    }
}

#[inline(never)]
pub(crate) fn narrow(Unit { f, flow, arena, .. }: Unit) -> Fallible {
    if !f.contents.truncations {
        return Ok(());
    }
    let cfg = flow.cfg(f)?;
    super::clear_unreachable(f, cfg);
    let mut users = arena.vec();
    let kept = trace_demand(f, cfg, &mut users, arena)?;
    if !kept.0.values().contains(&false) {
        return Ok(());
    }
    for i in 0..f.debug_records.len() {
        // Half of a variable's value is not its value.
        if kept.narrows(f.resolve(f.debug_records[i].value)) {
            f.debug_records[i].value = f.create(Node::Removed, Type::Void)?;
        }
    }
    kept.0.iter().filter(|entry| !entry.1).for_each(|(value, _)| f.set_type(value, Type::I32));

    for &inst in users.iter().rev() {
        arena.step()?;
        if let Node::Unary { op: UnaryOp::Trunc, arg } = f[inst]
            && kept.narrows(arg)
        {
            let args = [arg, f.constant(Type::I32, 0)?];
            f.set(inst, Node::Binary { op: Add, args });
            continue;
        }
        let low = if kept.narrows(inst) { reads(f, inst).inherited } else { 0 };
        for i in 0..f.operands(inst).len() {
            let operand = f.operands(inst)[i];
            f.operands_mut(inst)[i] = convert(f, &kept, operand, low >> i & 1 != 0, inst)?;
        }
    }
    // A parameter that is kept has only such arguments.
    for &block in cfg.rpo() {
        for i in 0..f.params(block).len() {
            let edges = if kept.narrows(f.params(block)[i]) { cfg.in_edges(block) } else { &[] };
            for &edge in edges {
                let (args, end) = (f.edges[edge].args, f.terminator(f.edges[edge].from));
                f.list_mut(args)[i] = convert(f, &kept, f.list(args)[i], true, end)?;
            }
        }
    }
    Ok(())
}

/// What `user` reads in place of `value`: as an `i32` if `low`, and otherwise in its old type.
#[inline]
fn convert(
    f: &mut Function<'_>,
    kept: &Kept<'_>,
    value: Value,
    low: bool,
    user: Value,
) -> Fallible<Value> {
    let op = match f[value] {
        _ if low == kept.narrows(value) => return Ok(value),
        Node::Const(bits) => return f.constant(Type::I32, bits),
        Node::Unary { op: UnaryOp::Zext | UnaryOp::Sext, arg } => return Ok(arg),
        _ if low => UnaryOp::Trunc,
        _ => UnaryOp::Zext,
    };
    f.insert(Node::Unary { op, arg: value }, if low { Type::I32 } else { Type::I64 }, user)
}

/// Finds the `i64` values that can be narrowed and whose upper half is never read. `users` gets, last first, each
/// instruction that may read one: those that read a low half, and those that may be narrowed themselves.
fn trace_demand<'s>(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    users: &mut ArenaVec<'_, Value>,
    arena: &'s Arena<'s>,
) -> Fallible<Kept<'s>> {
    let mut kept: Table<Value, bool> = arena.table(f.value_count(), false)?;
    // The values that turn out to be kept after the sweep has passed them.
    let (mut late, mut status) = (arena.vec(), Ok(()));
    for reached in f.values().rev() {
        arena.step()?;
        let (mut next, mut is_first) = (Some(reached), true);
        while let Some(value) = next {
            let Reads { low, inherited, can_narrow } = reads(f, value);
            let join = match f[value] {
                Node::Param { .. } => f.block_of(value).filter(|&it| !cfg.has_fixed_params(f, it)),
                _ => None,
            };
            let is_kept = kept[value] | !(can_narrow | join.is_some()) | (f.ty(value) != Type::I64);
            kept[value] = is_kept;
            let mut halves = low | if is_kept { 0 } else { inherited };
            if core::mem::take(&mut is_first) && halves != 0 {
                users.push(value)?;
            }
            let mut read = |operand: Value| {
                if halves & 1 == 0 {
                    if operand >= reached && !kept[operand] {
                        status = status.and(late.push(operand));
                    }
                    kept[operand] = true;
                }
                halves >>= 1;
            };
            match (f[value], join) {
                (Node::Param { index }, Some(block)) if is_kept => {
                    let args = |&edge| f.edge_args(edge)[index as usize];
                    cfg.in_edges(block).iter().map(args).for_each(read);
                }
                _ => f.for_each_operand(value, &mut read),
            }
            next = late.pop();
        }
    }
    status.map(|()| Kept(kept))
}
