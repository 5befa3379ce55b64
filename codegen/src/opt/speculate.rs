//! Which instructions may run where the program would not have run them.

use stillpoint_mem::Fallible;

use super::number::is_unmoving;
use crate::ir::property::{PARTIAL, SEES_MOVES};
use crate::ir::{Function, Node, Value};

/// Whether `inst` gives the same value, and does no harm, wherever its operands are available.
pub(super) fn is_pure(f: &Function<'_>, inst: Value) -> bool {
    match f[inst] {
        Node::Unary { op, arg } if op.has(SEES_MOVES) => is_unmoving(f, f.resolve(arg)),
        // Ahead of its test, an `immediate` could hand the collector a pointer to nothing.
        Node::Unary { op, .. } if op.has(PARTIAL) => false,
        Node::Binary { op, args: [_, divisor] } if op.is_division() => {
            f.signed_constant_of(divisor).is_some_and(|divisor| divisor != 0 && divisor != -1)
        }
        Node::Unary { .. } | Node::Binary { .. } | Node::Compare { .. } | Node::Select { .. } => {
            true
        }
        Node::Overflows { .. } => true,
        Node::Load { access, .. } => {
            access.is_speculatable() && access.is_immutable() && !access.is_volatile()
        }
        _ => false,
    }
}

/// Moves `inst` to just before `before`, which dominates it, and gives its new name.
///
/// The old one stays behind as an alias, so that a debug record in front of it keeps its place.
pub(super) fn move_up(f: &mut Function<'_>, inst: Value, before: Value) -> Fallible<Value> {
    let moved = f.insert(f[inst], f.ty(inst), before)?;
    f.set_place(moved, f.place_of(inst))?;
    f.rewrite_operands(moved);
    f.replace(inst, moved);
    Ok(moved)
}
