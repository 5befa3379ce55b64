//! The removal of what has become needless, for any pass of either tier that leaves some behind.

mod congruence;
mod dce;

pub(crate) use congruence::merge_equal_params;
pub(crate) use dce::remove_dead_code;

use crate::ir::{Cfg, Function};

/// Empties the blocks that no path from the entry reaches.
pub(crate) fn clear_unreachable(f: &mut Function<'_>, cfg: &Cfg<'_>) {
    if cfg.rpo().len() < f.blocks.len() {
        for block in f.blocks.ids().filter(|&block| !cfg.is_reachable(block)) {
            f.clear_block(block);
        }
    }
}
