//! Decides which declarations go into a function's side table.
//!
//! Runs once on each function as the front end made it, before the tiers part ways and before any
//! pass can delete an address that only a record names. So both tiers get the same table.
//!
//! ```text
//! p = add $s0, 8
//! declare variable 1 at p       =>    declare variable 1 at $s0 + 8, fixed
//! ```

use stillpoint_mem::{Arena, Fallible};

use super::Home;
use crate::ir::{
    BinaryOp, Cfg, DebugKind, DebugRecord, Function, Module, Node, Param, Type, UnaryOp, Value,
};

/// Bounds the time for one record. A longer chain is tracked as any other address is.
const LONGEST_CHAIN: usize = 64;

/// Rewrites the address of each declaration as a root and a constant offset, and marks as fixed those
/// whose root is a slot or an argument in memory. Drops any other record that is never reached.
#[inline(never)]
pub(crate) fn fix_declarations(f: &mut Function<'_>, module: &Module<'_>) -> Fallible {
    if f.debug_records.is_empty() {
        return Ok(());
    }
    let arena = Arena::new(f.memory());
    let (cfg, mut kept) = (Cfg::new(f, &arena)?, 0);
    for i in 0..f.debug_records.len() {
        let mut record = f.debug_records[i];
        if record.kind == DebugKind::Declare {
            for _ in 0..LONGEST_CHAIN {
                let Some((from, by)) = constant_step(f, f.resolve(record.value)) else { break };
                let sum = i32::try_from(by).ok().and_then(|by| by.checked_add(record.offset));
                let Some(offset) = sum else { break };
                (record.value, record.offset) = (from, offset);
            }
            record.fixed = matches!(classify(f, module, &record), DeclaredAddress::Fixed(_));
        }
        let block = f.debug_anchor(&record).and_then(|inst| f.block_of(inst));
        if record.fixed || block.is_some_and(|block| cfg.is_reachable(block)) {
            f.debug_records[kept] = record;
            kept += 1;
        }
    }
    f.debug_records.truncate(kept);
    Ok(())
}

/// The address that `value` is a constant distance from, and the distance.
fn constant_step(f: &Function<'_>, value: Value) -> Option<(Value, i64)> {
    let constant = |value| f.signed_constant_of(value);
    match f[value] {
        Node::Binary { op: BinaryOp::Add | BinaryOp::Offset, args: [left, right] } => {
            constant(right).map(|by| (left, by)).or_else(|| Some((right, constant(left)?)))
        }
        Node::Binary { op: BinaryOp::Sub, args: [left, right] } => {
            Some((left, constant(right)?.checked_neg()?))
        }
        Node::Unary { op: UnaryOp::Bitcast, arg } if f.ty(arg) == Type::Ref => Some((arg, 0)),
        _ => None,
    }
}

/// What the address of a declaration is.
pub(super) enum DeclaredAddress {
    Fixed(Home),
    /// One that the code computes.
    Moving,
    /// Null, code, outside its slot, or no address at all.
    Bad,
}

pub(super) fn classify(
    f: &Function<'_>,
    module: &Module<'_>,
    record: &DebugRecord,
) -> DeclaredAddress {
    let root = f.resolve(record.value);
    let within = |size| u32::try_from(record.offset).ok().filter(|&offset| offset < size);
    let home = match f[root] {
        _ if !matches!(f.ty(root), Type::I64 | Type::Ref) => None,
        Node::Const(0) | Node::FuncAddr(_) | Node::DataAddr(_) | Node::Removed => None,
        Node::SlotAddr(slot) => {
            within(f.slots[slot].size).map(|offset| Home::Slot { slot, offset })
        }
        Node::Param { index } if f.block_of(root) == Some(Function::ENTRY) => {
            let Param::InMemory { size, .. } = module.signature_of(f.id).params()[index as usize]
            else {
                return DeclaredAddress::Moving;
            };
            within(size).map(|offset| Home::Argument { index, offset })
        }
        _ => return DeclaredAddress::Moving,
    };
    home.map_or(DeclaredAddress::Bad, DeclaredAddress::Fixed)
}
