//! How references flow within a function, and where only a base may go. The verifier's rule on
//! derived references and the search for their bases both start from these.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use crate::ir::{AtomicOp, BinaryOp, CallKind, Cfg, Function, Node, Type, UnaryOp, Value};

/// Whether `value` is an `offset`, which is where every derived reference starts.
pub(crate) fn is_offset(f: &Function<'_>, value: Value) -> bool {
    matches!(f[value], Node::Binary { op: BinaryOp::Offset, .. })
}

/// The reference that `value` is an offset or a cast of.
pub(crate) fn step_back(f: &Function<'_>, value: Value) -> Option<Value> {
    match f[value] {
        Node::Binary { op: BinaryOp::Offset, args: [from, _] } => Some(from),
        Node::Unary { op: UnaryOp::Bitcast, arg } if f.ty(arg) == Type::Ref => Some(arg),
        _ => None,
    }
}

/// A pair (input, value) for each input of each reference that is a block parameter, a select, an
/// offset or a cast. Any other reference is a base, unless it is a parameter of the function.
pub(crate) fn reference_flows<'s>(
    f: &Function<'_>,
    cfg: &Cfg<'_>,
    arena: &'s Arena<'s>,
) -> Fallible<ArenaVec<'s, (Value, Value)>> {
    let mut flows = arena.vec();
    for &block in cfg.rpo() {
        for (i, &param) in f.params(block).iter().enumerate() {
            if f.ty(param) == Type::Ref {
                // An invoke's edges have no arguments: what it gives is a base.
                let args = cfg.in_edges(block).iter().filter_map(|&edge| f.edge_args(edge).get(i));
                flows.extend(args.map(|&arg| (arg, param)))?;
            }
        }
        for inst in f.insts(block).filter(|&inst| f.ty(inst) == Type::Ref) {
            arena.step()?;
            match f[inst] {
                Node::Select { args: [_, a, b] } => flows.extend([(a, inst), (b, inst)])?,
                _ => flows.extend(step_back(f, inst).map(|from| (from, inst)))?,
            }
        }
    }
    Ok(flows)
}

/// The operands of `inst` that must be bases.
pub(crate) fn escaping<'f>(f: &'f Function<'_>, inst: Value) -> &'f [Value] {
    let operands = f.operands(inst);
    match (f[inst], f.call(inst)) {
        (Node::Return { .. } | Node::Binary { op: BinaryOp::Pack, .. }, _) => operands,
        (Node::Store { .. } | Node::Atomic { op: AtomicOp::Exchange, .. }, _) => &operands[1..],
        (Node::CompareExchange { .. }, _) => &operands[2..],
        (_, Some(call)) if call.data.kind != CallKind::Leaf => call.arguments,
        _ => &[],
    }
}
