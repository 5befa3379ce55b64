//! Gives each handler of an interpreter its own copy of the dispatch. This is tail duplication, and the result
//! is known as threaded code.
//!
//! ```text
//! top:  poll; fetch; switch -> add, sub          top:  poll; fetch; switch -> add, sub
//! add:  ...                                      add:  ...
//!       jump -> top                        =>          poll; fetch; switch -> add, sub
//! sub:  ...                                      sub:  ...
//!       jump -> top                                    poll; fetch; switch -> add, sub
//! ```
//!
//! That saves a jump. Above all, a processor predicts each copy's indirect jump by itself, and which
//! operation follows which is far more regular than the stream as a whole.
//!
//! Needs code that is allocated and in its final order. A copy has the very instructions of its original, so
//! every path runs the same ones as before, with the same polls, checks and masks.

use stillpoint_mem::Fallible;

use super::inst::Op;
use super::{BlockId, MBlock, MFunction};
use crate::regalloc::{IxRange, VEdge};

/// The most blocks and instructions between the end of a handler and the switch.
const MAX_BLOCKS: usize = 6;
const MAX_SIZE: usize = 32;
/// A smaller switch is predicted well enough.
const MIN_CASES: usize = 6;
/// So many cases count as one instruction.
const CASES_PER_INSTRUCTION: usize = 4;
/// The copies together are at most as large as the function, plus this.
const ALLOWANCE: usize = 128;

type Dispatch = heapless::Vec<BlockId, MAX_BLOCKS>;

/// Replaces each jump in the blocks of `order` that leads to a switch of the same loop.
pub(super) fn copy_dispatches(code: &mut MFunction<'_>, order: &[BlockId]) -> Fallible {
    let is_switch = |&block: &BlockId| code.blocks[block].edges.range().len() > MIN_CASES;
    if !code.target.allows_jump_tables() || !order.iter().any(is_switch) {
        return Ok(());
    }
    let mut room = code.sequence.len() + ALLOWANCE;
    for &handler in order {
        code.arena.step()?;
        if let Some((dispatch, cost)) = dispatch_after(code, handler).filter(|it| it.1 <= room) {
            room -= cost;
            copy(code, handler, &dispatch)?;
        }
    }
    Ok(())
}

/// The blocks from the target of `handler` to a switch, if there is only one hot way in its loop, and their cost.
fn dispatch_after(code: &MFunction<'_>, handler: BlockId) -> Option<(Dispatch, usize)> {
    let MBlock { cold, depth, loop_end, next, .. } = code.blocks[handler];
    let stays = |&block: &BlockId| {
        let block = &code.blocks[block];
        !block.cold && (block.depth, block.loop_end) == (depth, loop_end)
    };
    let target =
        code.jump_target(handler).filter(|&to| !cold && depth != 0 && next.get() != Some(to));
    let (mut block, mut dispatch, mut size) = (target.filter(stays)?, Dispatch::new(), 0);
    loop {
        let mut ops = code.insts_of(block).iter().map(|&inst| code.insts[inst].form.op);
        size += ops.len();
        if size > MAX_SIZE || ops.clone().any(Op::is_call) {
            return None;
        }
        dispatch.push(block).ok()?;
        if ops.next_back() == Some(Op::Switch) {
            let cases = code.successors(block).len() - 1;
            return (cases >= MIN_CASES)
                .then_some((dispatch, size + cases / CASES_PER_INSTRUCTION));
        }
        let mut onward = code.successors(block).filter(stays);
        block = onward.next().filter(|_| onward.next().is_none())?;
    }
}

/// Puts copies of the blocks of `dispatch` after `handler`, each leading to the next.
fn copy(code: &mut MFunction<'_>, handler: BlockId, dispatch: &[BlockId]) -> Fallible {
    let mut previous = handler;
    for &original in dispatch {
        let copy = MBlock { synthetic: true, aligned: false, ..code.blocks[original] };
        let copy = code.insert_block(previous, copy)?;
        let start = code.edges.len();
        for index in code.blocks[previous].edges.range() {
            let edge = code.edges[index];
            let target = if edge.target == original.0 { copy.0 } else { edge.target };
            code.edges.push(VEdge { target, ..edge })?;
        }
        code.blocks[previous].edges = IxRange::new(start, code.edges.len());
        previous = copy;
    }
    Ok(())
}
