//! The values from outside a loop that stay in registers all through it.
//!
//! They are found as the walk gets to the loop, by a look at its operands. One that has a register or a slot
//! by then was defined before the loop, since the walk has not been in the loop yet. Only the loop's own hot
//! blocks are read, and not those of the loops in it, so no block is read twice.
//!
//! ```text
//! top(i):  x = load [p]          `p` gets a register, and `n` another if that leaves enough free
//!          j = add i, x
//!          c = ult j, n
//!          branch c, top(j), out
//! ```

use stillpoint_mem::Fallible;

use super::SinglePass;
use crate::analysis::Loop;
use crate::ir::{Block, Node, Value};
use crate::x64::{RegClass, RegSet};

/// How many general registers the invariants leave to the loop's temporaries.
const LOOP_TEMPORARIES: usize = 3;

impl SinglePass<'_, '_> {
    /// Adds invariants of `this` to the state at `index`, which has its parameters. They are clean, so that
    /// evicting one in the loop costs no store. A loop with a call gets none: few could stay in registers.
    #[inline(never)]
    pub(super) fn place_invariants(&mut self, this: Loop, index: usize) -> Fallible {
        let (f, loops) = (self.f, &self.flow.loops);
        let header = loops.header(this);
        let end = self.live.blocks[header].cycle_end;
        if self.live.has_call_before(end) {
            return Ok(());
        }
        let mut blocks = &loops.order()[loops.span(this)];
        while let Some(&block) = blocks.first() {
            if let Some(inner) = loops.headed_by(block).filter(|&inner| inner != this) {
                blocks = &blocks[loops.span(inner).len()..];
                continue;
            }
            blocks = &blocks[1..];
            if f.blocks[block].cold {
                continue;
            }
            for inst in f.insts(block) {
                self.slots.arena().step()?;
                // The details of a fault, and deopt values, are as good in a slot.
                let operands = match &f[inst] {
                    Node::Binary { args, .. } => args,
                    &Node::Guard { args, .. } => &f.list(args)[..1],
                    &Node::Bounds { args, .. } => &f.list(args)[..2],
                    Node::Poll { .. } => &[],
                    _ => f.operands(inst),
                };
                for &operand in operands {
                    // Most operands die within the loop. So may one from outside that only dead code reads.
                    let outlasts = self.live.values[operand].end >= end;
                    if outlasts && self.place_invariant(operand, header, index) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives `operand` a register, if it is from outside the loop and has none yet. Says whether the registers
    /// are all taken.
    fn place_invariant(&mut self, operand: Value, header: Block, index: usize) -> bool {
        let value = self.live.original(operand);
        let info = &self.live.values[value];
        if info.reg.is_none() && !info.status.has_slot() {
            return false;
        }
        let (class, state) = (self.class(value), &self.entries.states[index]);
        let free = class.allocatable() - state.occupied;
        if class == RegClass::General && free.len() <= LOOP_TEMPORARIES {
            return !self.has_sse;
        }
        let is_placed = state.occupied.iter().any(|reg| state.holder(reg) == value);
        if !is_placed && self.f.block_of(value) != Some(header) {
            let held = self.register_of(value).map_or(RegSet::EMPTY, RegSet::from);
            let reg = self.pick(free.narrowed_to(held), value);
            reg.inspect(|&reg| self.entries.states[index].put(reg, value, false));
        }
        false
    }
}
