//! Tail merging, also known as cross-jumping.
//!
//! Needs allocated code. Guarantees that every path runs the same instructions as before. Blocks that
//! jump to the same block, or that leave the function, come to share the instructions that they end
//! with. A merged instruction touches whatever any of its originals did.
//!
//! Blocks meet through a hash of their successor and their last instruction. A merge makes the shared
//! tail the successor of both, and they are looked up again, so the tails grow into a trie in time
//! linear in their length.
//!
//! ```text
//! m1: store [rdi+0], 1              m1: store [rdi+0], 1
//!     store [rdi+8], 9                  jump -> m4
//!     jump -> m3              =>    m2: store [rdi+0], 2
//! m2: store [rdi+0], 2              m4: store [rdi+8], 9
//!     store [rdi+8], 9                  jump -> m3
//!     jump -> m3
//! ```

use stillpoint_mem::{Arena, Fallible, Id, Map, Packed, hash_of};

use super::inst::{MInst, NO_ORIGIN, Op};
use super::{BlockId, InstId, MBlock, MFunction};
use crate::ir::{Node, PlaceData, Value};
use crate::regalloc::{Assigned, IxRange};

/// A hot path takes one more jump only to save this many instructions.
const SHORTEST_DETOUR: usize = 4;

/// For each hash of an ending, the block to merge with.
type Endings<'t> = Map<'t, u64, BlockId>;

/// Merges the equal tails of `code`.
#[inline(never)]
pub(crate) fn merge_tails(code: &mut MFunction<'_>) -> Fallible {
    if code.blocks.len() == 1 {
        return Ok(());
    }
    let scratch = Arena::new(code.arena.memory());
    let mut order = scratch.vec();
    order.extend(code.layout())?;
    let mut endings = scratch.map();
    endings.reserve(order.len() / 2)?;
    // The last copy stays, since it is the one that can fall into the successor.
    order.iter().rev().try_for_each(|&block| merge_block(code, block, &mut endings))
}

fn merge_block(code: &mut MFunction<'_>, block: BlockId, endings: &mut Endings<'_>) -> Fallible {
    while let Some(key) = ending(code, block) {
        code.arena.step()?;
        let kept = *endings.get_or_insert(key, block)?;
        let length = if kept == block { 0 } else { shared_length(code, kept, block) };
        if length == 0 || length < SHORTEST_DETOUR && is_detour(code, kept) {
            break;
        }
        let tail = split(code, kept, length)?;
        if tail != kept {
            endings.insert(key, tail)?;
            if let Some(key) = ending(code, kept) {
                endings.insert(key, kept)?;
            }
        }
        join(code, block, tail)?;
    }
    Ok(())
}

/// Whether a hot path that shares the tail of `kept` takes a jump more than it did. It does not if
/// the tail falls into its successor, and outside loops only a return is frequent enough to matter.
fn is_detour(code: &MFunction<'_>, kept: BlockId) -> bool {
    let MBlock { cold, depth, next, .. } = code.blocks[kept];
    !cold && code.jump_target(kept).is_none_or(|to| depth != 0 && next.get() != Some(to))
}

/// The successor of a block that can share its tail, or `NONE` if it leaves the function.
fn successor(code: &MFunction<'_>, block: BlockId) -> Option<Packed<BlockId>> {
    match code.successors(block).len() {
        0 => Some(Packed::NONE),
        _ => code.jump_target(block).map(Packed::from),
    }
}

/// A hash that is equal for blocks that may share a tail. They are equally cold and deep.
fn ending(code: &MFunction<'_>, block: BlockId) -> Option<u64> {
    let (successor, &last) = (successor(code, block)?, code.insts_of(block).last()?);
    let MInst { form, origin, .. } = code.insts[last];
    let locations = code.placed_of(last).iter().fold(0u64, |hash, operand| {
        let number = match operand.at {
            Assigned::Reg(reg) => reg.index(),
            Assigned::Slot(slot) => slot.index() << 5,
            Assigned::Constant(value) => !value.index(),
        };
        hash.wrapping_mul(0x9e37_79b9).wrapping_add(number as u64)
    });
    let site = match code.source[origin] {
        Node::Fault { site, .. } if form.op == Op::Fault => site,
        _ => 0,
    };
    let MBlock { cold, depth, .. } = code.blocks[block];
    Some(hash_of(&(successor, cold, depth, form, locations, site)))
}

/// How many instructions the two blocks can share.
fn shared_length(code: &MFunction<'_>, a: BlockId, b: BlockId) -> usize {
    if successor(code, a) != successor(code, b) {
        return 0;
    }
    let pairs = code.insts_of(a).iter().rev().zip(code.insts_of(b).iter().rev());
    pairs.take_while(|&(&a, &b)| is_same(code, a, b)).count()
}

/// Whether one instruction can stand for both. Their memory operands have no say.
fn is_same(code: &MFunction<'_>, a: InstId, b: InstId) -> bool {
    let (first, second) = (&code.insts[a], &code.insts[b]);
    let op = first.form.op;
    first.form == second.form
        && op != Op::Receive
        && code.placed_of(a) == code.placed_of(b)
        && (!op.is_observable() || is_same_event(code, first.origin, second.origin))
        && match (code.map_of(a), code.map_of(b)) {
            (Some(a), Some(b)) => {
                (a.registers, a.slots, a.pairs) == (b.registers, b.slots, b.pairs)
            }
            _ => true,
        }
}

fn place(code: &MFunction<'_>, inst: Value) -> Option<PlaceData> {
    code.source.place_of(inst).get().map(|place| code.source.places[place])
}

/// Whether a callee, a walker or a fault handler would be told the same by both instructions.
fn is_same_event(code: &MFunction<'_>, a: Value, b: Value) -> bool {
    let f = code.source;
    let same_types =
        |a: &[Value], b: &[Value]| a.iter().map(|&v| f.ty(v)).eq(b.iter().map(|&v| f.ty(v)));
    let fault = |inst| match f[inst] {
        Node::Guard { kind, site, .. } | Node::Fault { kind, site, .. } => Some((kind, site)),
        _ => None,
    };
    let call =
        |inst| f.call(inst).map(|call| (call.data.callee, call.data.signature, call.data.kind));
    place(code, a) == place(code, b)
        && fault(a) == fault(b)
        && call(a) == call(b)
        && f.deopt(a).0 == f.deopt(b).0
        && same_types(f.operands(a), f.operands(b))
}

/// The block that has just the last `length` instructions of `block`.
fn split(code: &mut MFunction<'_>, block: BlockId, length: usize) -> Fallible<BlockId> {
    let whole = code.blocks[block];
    if length == whole.insts.range().len() {
        return Ok(block);
    }
    let middle = whole.insts.end - length as u32;
    let insts = IxRange { start: middle, ..whole.insts };
    let tail = code.insert_block(block, MBlock { insts, landing: false, ..whole })?;
    code.blocks[block].edges = code.new_jump(tail)?;
    code.blocks[block].insts.end = middle;
    Ok(tail)
}

/// Makes `block` jump to `tail` in place of running its own copy of it.
fn join(code: &mut MFunction<'_>, block: BlockId, tail: BlockId) -> Fallible {
    let shared = code.blocks[tail].insts.range();
    let end = code.blocks[block].insts.end as usize - shared.len();
    for (kept, dropped) in shared.zip(end..) {
        let (kept, dropped) = (code.sequence[kept], code.sequence[dropped]);
        let (a, b) = (code.insts[kept].memory, code.insts[dropped].memory);
        code.insts[kept].memory = code.memory_union(a, b)?;
        if place(code, code.insts[kept].origin) != place(code, code.insts[dropped].origin) {
            code.insts[kept].origin = NO_ORIGIN;
        }
    }
    let frequency = code.blocks[block].frequency;
    code.blocks[tail].frequency = code.blocks[tail].frequency.saturating_add(frequency);
    (code.blocks[tail].synthetic, code.blocks[tail].merged) = (true, true);
    code.blocks[block].edges = code.new_jump(tail)?;
    code.blocks[block].insts.end = end as u32;
    Ok(())
}
