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

use crate::analysis::Origins;
use crate::ir::{Cfg, Function, Node};

#[inline(never)]
pub(super) fn remove_needless_params(
    f: &mut Function<'_>,
    cfg: &Cfg<'_>,
    arena: &Arena<'_>,
) -> Fallible {
    // A parameter that gets two values other than parameters is needed. Leaving those out of the
    // graph keeps it small: it treats them as it does any other value from outside.
    let mut flows = arena.vec();
    for block in cfg.joins(f) {
        for (i, &param) in f.params(block).iter().enumerate() {
            let args = cfg.in_edges(block).iter().map(|&edge| f.edge_args(edge)[i]);
            let mut plain = args.clone().filter(|&arg| !matches!(f[arg], Node::Param { .. }));
            let first = plain.next();
            if plain.all(|arg| Some(arg) == first) {
                flows.extend(args.map(|arg| (arg, param)))?;
            }
        }
    }
    if flows.is_empty() {
        return Ok(());
    }
    let origins = Origins::new(f, &flows, arena)?;
    for &(_, param) in &flows {
        if origins.of(param) != param {
            f.replace(param, origins.of(param));
        }
    }
    cfg.rpo().iter().for_each(|&block| f.compact_params(block, cfg.in_edges(block)));
    Ok(())
}
