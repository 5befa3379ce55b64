//! Redundant phi elimination: removes the block parameters that only ever hold one value, as
//! [`Origins`] finds them.
//!
//! ```text
//! before                               after
//!     jump head(0, n)                      jump head(0)
//! head(i: i64, m: i64):                head(i: i64):
//!     next = add i, 1                      next = add i, 1
//!     c = ult next, m                      c = ult next, n
//!     branch c, head(next, m), out         branch c, head(next), out
//! ```
//!
//! Needs the unreachable blocks cleared. Leaves the graph as it is, and each such parameter an alias.

use stillpoint_mem::{Arena, Fallible};

use crate::analysis::{Flow, Origins};
use crate::ir::{Function, Node};

#[inline(never)]
pub(super) fn remove_needless_params(
    f: &mut Function<'_>,
    Flow { cfg, dominators, .. }: &Flow<'_>,
    arena: &Arena<'_>,
) -> Fallible {
    // Most parameters are plainly needed, and leaving those out of the graph keeps it small: it treats
    // them as it does any other value from outside. If a parameter that gets such a value is needless,
    // it equals that value. So it can get no second one, and the value is defined above its block.
    // Going backward, the end of a loop is settled before its header.
    let (mut needed, mut flows) = (arena.bits(f.value_count())?, arena.vec());
    for block in cfg.joins(f).rev() {
        let is_above = |home| home != block && dominators.dominates(home, block);
        for (i, &param) in f.params(block).iter().enumerate() {
            arena.step()?;
            let args = cfg.in_edges(block).iter().map(|&edge| f.edge_args(edge)[i]);
            let mut only = None;
            let may_be_needless = args.clone().all(|arg| {
                let is_open = matches!(f[arg], Node::Param { .. }) && !needed.contains(arg);
                is_open || *only.get_or_insert(arg) == arg && f.block_of(arg).is_none_or(is_above)
            });
            if may_be_needless {
                flows.extend(args.map(|arg| (arg, param)))?;
            } else {
                needed.insert(param);
            }
        }
    }
    if flows.is_empty() {
        return Ok(());
    }
    let origins = Origins::new(f, &flows, arena)?;
    let mut changed = arena.bits(f.blocks.len())?;
    for &(_, param) in &flows {
        if let Some(block) = f.block_of(param).filter(|_| origins.of(param) != param) {
            f.replace(param, origins.of(param));
            changed.insert(block);
        }
    }
    changed.iter().for_each(|block| f.compact_params(block, cfg.in_edges(block)));
    Ok(())
}
