//! Tells, without liveness, whether a safepoint may lie between a definition and a use.
//!
//! Each point of the function is in an epoch. A new one starts after each safepoint, and where paths
//! from different epochs meet. If a use is in the epoch of its definition then the start of that epoch
//! dominates the definition, so no path from the one to the other passes a safepoint.
//!
//! Liveness would answer this too, but it is the back ends' to compute, and differs with what they select.

use stillpoint_mem::{Arena, Fallible, Table};

use crate::analysis::Flow;
use crate::ir::{Block, Function, Node, Value};

pub(super) type Epoch = u32;

pub(super) struct Epochs<'s> {
    /// The epoch in which an instruction reads its operands, or a parameter is defined.
    of: Table<'s, Value, Epoch>,
}

impl<'s> Epochs<'s> {
    pub fn new(f: &Function<'_>, flow: &Flow<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let Flow { cfg, loops, .. } = flow;
        let mut has_safepoint = arena.bits(loops.ids().len())?;
        for &block in cfg.rpo() {
            if let Some(this) = loops.innermost(block)
                && !has_safepoint.contains(this)
                && f.insts(block).any(|inst| f.is_safepoint(inst))
            {
                let mut around = Some(this);
                while let Some(this) = around.filter(|&this| has_safepoint.insert(this)) {
                    around = loops.parent(this);
                }
            }
        }

        let mut of = arena.table(f.value_count(), 0)?;
        let mut at_end: Table<Block, Epoch> = arena.table(f.blocks.len(), 0)?;
        let mut latest = 0;
        for &block in cfg.rpo() {
            let quiet_loop = loops.headed_by(block).filter(|&this| !has_safepoint.contains(this));
            let mut incoming = cfg.in_edges(block).iter().filter_map(|&edge| {
                let from = f.edges[edge].from;
                match cfg.is_back_edge(f, edge) {
                    true if quiet_loop.is_some_and(|this| loops.contains(this, from)) => None,
                    true => Some(None),
                    false => Some(Some(at_end[from])),
                }
            });
            let first = incoming.next().flatten();
            latest += 1;
            let mut epoch =
                first.filter(|_| incoming.all(|other| other == first)).unwrap_or(latest);
            f.params(block).iter().for_each(|&param| of[param] = epoch);
            for inst in f.insts(block) {
                arena.step()?;
                of[inst] = epoch;
                if f.is_safepoint(inst) {
                    latest += 1;
                    epoch = latest;
                }
            }
            at_end[block] = epoch;
        }
        Ok(Epochs { of })
    }

    /// Whether a safepoint may come between the definition of `value` and its use by `user`.
    pub fn separate(&self, f: &Function<'_>, value: Value, user: Value) -> bool {
        debug_assert!(!matches!(f[value], Node::Result { .. }), "a result is never derived");
        self.of[value] != self.of[user]
    }
}
