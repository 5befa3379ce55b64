//! Polls in long stretches of code that have no loop.
//!
//! The back end polls on entries, loops and returns. It cannot do so anywhere else, because it does
//! not know where an address is held as an integer, or where an object is taken to be young. Between
//! two instructions of the program neither matters, so the rest of the polls are placed here.
//!
//! ```text
//! call f              call @f()       ; sixteen of these use up the bound
//!                     poll
//! call f              call @f()
//! ```

use stillpoint_mem::{Fallible, Id, Memory, Vec};

use crate::analysis::{SsaBlockId, SsaEdge, SsaOp};
use crate::model::{Builtin, Callee};

/// About how many machine instructions a path may take without a poll.
const BOUND: u32 = 1 << 18;

/// For each block, the most work that a path has done since its last poll, loops aside.
pub struct UnpolledWork<'l>(Vec<'l, u32>);

impl<'l> UnpolledWork<'l> {
    pub fn new(blocks: usize, memory: Memory<'l>) -> Fallible<Self> {
        Vec::filled(blocks, 0, memory).map(UnpolledWork)
    }

    /// Counts an operation of `block`, or its terminator, and says whether a poll must come first.
    #[inline]
    pub fn count(&mut self, block: SsaBlockId, op: Option<SsaOp>) -> bool {
        let work = match op {
            // The callee loses its entry poll if it is inlined, and may be a row of memory functions.
            Some(SsaOp::Call(Callee::Function(_) | Callee::Register(_))) => 1 << 14,
            // A leaf may find the owners of a few dozen words one by one.
            Some(SsaOp::Call(Callee::Builtin(Builtin::Copy))) => 1 << 13,
            // What is inline or a leaf handles up to 4 KiB. The bridge polls by itself.
            Some(SsaOp::Call(_)) => 1 << 9,
            _ => 8,
        };
        let unpolled = &mut self.0[block.index()];
        let is_due = *unpolled + work > BOUND;
        *unpolled = if is_due { work } else { *unpolled + work };
        is_due
    }

    /// Lets the targets of `edges` go on from the count of `block`.
    pub fn carry(&mut self, block: SsaBlockId, edges: &[SsaEdge]) {
        for edge in edges {
            self.0[edge.target.index()] = self.0[block.index()].max(self.0[edge.target.index()]);
        }
    }
}
