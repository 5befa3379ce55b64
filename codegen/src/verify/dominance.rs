//! The rules that need the control-flow graph. They hold for reachable blocks only.

use stillpoint_mem::{Arena, BitSet};

use super::{Invalid, Problem};
use crate::Error;
use crate::ir::{Cfg, Dominators, Function, Node, Value};

pub(super) fn check<'s>(f: &Function<'_>, arena: &'s Arena<'s>) -> Result<(), Error> {
    let cfg = Cfg::new(f, arena)?;
    let dominators = Dominators::new(f, &cfg, arena, arena)?;
    // A dominator comes earlier in the order, so this also settles the order within a block.
    let mut defined: BitSet<Value> = arena.bits(f.value_count())?;
    for &block in cfg.rpo() {
        for &param in f.params(block) {
            defined.insert(param);
        }
        for inst in f.insts(block) {
            arena.step()?;
            let reaches = |&value: &Value| match f.block_of(value) {
                Some(home) => defined.contains(value) && dominators.dominates(home, block),
                None => true,
            };
            let mut edges = f.out_edges(block);
            let edges_reached = !f[inst].is_terminator()
                || edges.clone().all(|edge| f.edge_args(edge).iter().all(reaches));
            if !edges_reached || !f.operands(inst).iter().all(reaches) {
                return Err(Invalid::at(f, block, Some(inst), Problem::NotDominated).into());
            }
            let is_invoke = matches!(f[inst], Node::Invoke { .. });
            if is_invoke && edges.any(|edge| cfg.in_edges(f.edges[edge].to).len() != 1) {
                return Err(Invalid::at(f, block, Some(inst), Problem::SharedInvokeTarget).into());
            }
            for value in f.results(inst).chain([inst]) {
                defined.insert(value);
            }
        }
    }
    Ok(())
}
