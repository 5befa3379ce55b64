//! The rules that need the control-flow graph. They hold for reachable blocks only.

use stillpoint_mem::{Arena, BitSet};

use super::{Invalid, Problem, require};
use crate::Error;
use crate::ir::{Cfg, Dominators, Function, Node, Value};

pub(super) fn check<'s>(f: &Function<'_>, arena: &'s Arena<'s>) -> Result<(), Error> {
    let cfg = Cfg::new(f, arena)?;
    let dominators = Dominators::new(f, &cfg, arena, arena)?;
    // A dominator comes earlier in the order, so this also settles the order within a block.
    let mut defined: BitSet<Value> = arena.bits(f.value_count())?;
    for &block in cfg.rpo() {
        f.params(block).iter().for_each(|&param| _ = defined.insert(param));
        for (inst, values) in f.uses(block) {
            arena.step()?;
            let reaches = |&value: &Value| match f.block_of(value) {
                Some(home) => defined.contains(value) && dominators.dominates(home, block),
                None => true,
            };
            let at = |problem| Invalid::at(f, block, Some(inst), problem);
            require(values.iter().all(reaches), Problem::NotDominated).map_err(at)?;
            if let Node::Invoke { .. } = f[inst] {
                let is_own = |i| cfg.in_edges(f.successor(block, i)).len() == 1;
                require(is_own(0) && is_own(1), Problem::SharedInvokeTarget).map_err(at)?;
            }
            f.results(inst).chain([inst]).for_each(|value| _ = defined.insert(value));
        }
    }
    Ok(())
}
