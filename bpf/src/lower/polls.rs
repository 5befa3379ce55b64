//! Polls in long stretches of code that have no loop.
//!
//! The back end polls on entries, loops and returns. It cannot do so anywhere else, because it does
//! not know where an address is held as an integer, or where an object is taken to be young. Between
//! two instructions of the program neither matters, so the rest of the polls are placed here.

use stillpoint_mem::{Fallible, Id};

use super::Lowerer;
use crate::analysis::{BlockId, End, Op};
use crate::model::{Callee, Pc};

/// About how many machine instructions a path may take without a poll.
const BOUND: u32 = 1 << 18;

/// The most that `op` is taken to cost.
fn work(op: Op) -> u32 {
    match op {
        // The callee loses its entry poll if it is inlined, and may be a row of memory functions.
        Op::Call(Callee::Function(_) | Callee::Register(_)) => 1 << 14,
        // What is inline or a leaf handles up to 4 KiB. The bridge polls by itself.
        Op::Call(_) => 1 << 9,
        _ => 8,
    }
}

impl Lowerer<'_, '_> {
    /// Counts `op`, which is about to be lowered in `block`, after a poll if one is due.
    #[inline]
    pub fn count_work(&mut self, block: BlockId, op: Op, pc: Pc) -> Fallible {
        let unpolled = &mut self.unpolled[block.index()];
        *unpolled += work(op);
        if *unpolled <= BOUND {
            return Ok(());
        }
        *unpolled = work(op);
        self.fresh = None;
        self.recent.forget_values();
        self.start_at(pc)?;
        self.b.poll()
    }

    /// Lets the blocks that follow `block` go on from its count.
    pub fn pass_work_on(&mut self, block: BlockId) {
        let edges = match &self.analysis.graph.blocks[block].end {
            End::Jump(edge) => core::slice::from_ref(edge),
            End::Branch { edges, .. } => edges,
            End::Return(_) => &[],
        };
        let work = self.unpolled[block.index()];
        for edge in edges {
            let next = &mut self.unpolled[edge.target.index()];
            *next = work.max(*next);
        }
    }
}
