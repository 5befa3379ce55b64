//! Unrolls a small loop that polls, and leaves the poll out of the copies. A poll is two instructions, which is a
//! quarter of the shortest loops and a tenth of an interpreter's.
//!
//! ```text
//! top:  poll; a; branch -> body, out        top:   poll; a; branch -> body2, out
//! body: b; jump -> top                      body2: b
//!                                     =>    top2:  a; branch -> body, out
//!                                           body:  b; jump -> top
//! ```
//!
//! Each copy keeps all its tests and exits, so nothing need be known of the loop. Only the cheap ways round are
//! copied. One that is cold, calls or enters another loop goes on in the original blocks, and so comes to the poll.
//!
//! Needs allocated code, in which a poll that finds no request does nothing. A copy then costs only its encoding.
//! Guarantees that every path runs the same instructions as before, but for polls. The copies have no cycle and are
//! entered only from the block that polls, so they add at most [`MAX_COPIED`] instructions to the work between two polls.

use stillpoint_mem::{ArenaVec, Fallible, Id, Table};

use super::inst::Op;
use super::{BlockId, ENTRY, MBlock, MFunction};
use crate::regalloc::{IxRange, VEdge};

/// How many instructions should share a poll. One of these is mostly one or two of the processor's.
const SPACING: usize = 48;
/// The most iterations that do.
const MAX_FACTOR: usize = 8;
/// The most instructions in the copies of one loop, where the cases of a switch count too. Those of all loops are at
/// most as many as the function has, plus this.
const MAX_COPIED: usize = 400;
/// How many blocks after a poll are looked at, which keeps the time linear in deep nests.
const MAX_BLOCKS: usize = 64;

/// What is known of a block that the `top` of a loop leads to.
#[derive(Clone, Copy)]
struct Mark {
    top: BlockId,
    /// The fewest instructions from the block's start to the top, if it is copied.
    distance: Option<usize>,
    /// Its place among the blocks that are.
    index: usize,
}

struct Unroller<'c, 's> {
    code: &'c mut MFunction<'s>,
    top: BlockId,
    marks: Table<'s, BlockId, Mark>,
    /// The blocks to copy, in their order, and last the top.
    round: ArenaVec<'s, BlockId>,
}

#[inline(never)]
pub(crate) fn unroll(code: &mut MFunction<'_>) -> Fallible {
    let (f, arena) = (code.source, code.arena);
    let strategy = code.module.strategy_of(f.id).filter(|it| it.back_edge_polls);
    let Some(strategy) = strategy.filter(|_| f.contents.polls && f.may_have_cycles()) else {
        return Ok(());
    };
    let (most, mut room) =
        (MAX_FACTOR.min(strategy.unpolled_trips as usize), code.sequence.len() + MAX_COPIED);
    let marks = arena.table(code.blocks.len(), Mark { top: ENTRY, distance: None, index: 0 })?;
    let mut this = Unroller { code, top: ENTRY, marks, round: arena.vec() };
    let mut next = Some(ENTRY);
    while let Some(top) = next {
        arena.step()?;
        (this.top, next) = (top, this.code.blocks[top].next.get());
        let Some(poll) = this.poll() else { continue };
        let Some(shortest) = this.find_round()? else { continue };
        let size: usize = this.round.iter().map(|&block| size_of(this.code, block)).sum();
        let copies =
            (SPACING / shortest).min(most).saturating_sub(1).min(MAX_COPIED.min(room) / size);
        if copies > 0 {
            room -= copies * size;
            this.copy(poll, copies)?;
        }
    }
    Ok(())
}

fn size_of(code: &MFunction<'_>, block: BlockId) -> usize {
    code.insts_of(block).len() + code.successors(block).len().saturating_sub(2)
}

/// The places in the sequence of the calls and polls of `block`.
fn stops(code: &MFunction<'_>, block: BlockId) -> impl Iterator<Item = usize> {
    let op = |index| code.insts[code.sequence[index]].form.op;
    code.blocks[block].insts.range().filter(move |&at| op(at).is_call() || op(at) == Op::Poll)
}

impl Unroller<'_, '_> {
    /// Where the top has its poll, if it is a small hot block of a loop that stops for nothing else. A poll with deopt
    /// state is not left out, since its front end may count on leaving there.
    fn poll(&self) -> Option<usize> {
        let (code, block) = (&*self.code, &self.code.blocks[self.top]);
        if block.depth == 0 || block.cold || size_of(code, self.top) > MAX_COPIED {
            return None;
        }
        let mut stops = stops(code, self.top);
        let at = stops.next().filter(|_| stops.next().is_none())?;
        let inst = &code.insts[code.sequence[at]];
        (inst.form.op == Op::Poll && code.source.deopt(inst.origin).0.is_empty()).then_some(at)
    }

    fn mark(&self, block: BlockId) -> Option<&Mark> {
        self.marks.get(block).filter(|mark| mark.top == self.top)
    }

    /// The fewest instructions from the start of `block` to the top, through the blocks that are known to lead there.
    fn distance_from(&self, block: BlockId) -> Option<usize> {
        let onward = self.code.successors(block).filter_map(|to| self.mark(to)?.distance).min()?;
        Some(self.code.insts_of(block).len() + onward)
    }

    /// Lists the blocks on the cheap ways round, and gives the length of the shortest.
    fn find_round(&mut self) -> Fallible<Option<usize>> {
        let (code, top) = (&*self.code, self.top);
        let MBlock { depth, loop_end, .. } = code.blocks[top];
        let (mut has_dear_way, mut has_switch) = (false, false);
        self.round.clear();
        let following = core::iter::successors(Some(top), |&block| code.blocks[block].next.get());
        for id in following.take(MAX_BLOCKS).take_while(|&id| code.blocks[id].depth >= depth) {
            let block = &code.blocks[id];
            if id != top {
                let is_own = !block.cold && (block.depth, block.loop_end) == (depth, loop_end);
                let is_cheap =
                    || size_of(code, id) <= MAX_COPIED && stops(code, id).next().is_none();
                if !(is_own && self.mark(id).is_some() && is_cheap()) {
                    let is_inside = is_own || !block.cold && block.depth > depth;
                    has_dear_way |= is_inside && self.mark(id).is_some();
                    continue;
                }
                self.round.push(id)?;
            }
            has_switch |= code.successors(id).len() > 2;
            for to in code.successors(id) {
                if let Some(mark) = self.marks.values_mut().get_mut(to.index()) {
                    *mark = Mark { top, distance: None, index: 0 };
                }
            }
        }
        // Other loops that call or enter a loop mostly do so often, and then the copies only take room.
        if has_dear_way && !has_switch {
            return Ok(None);
        }

        self.marks[top] = Mark { top, distance: Some(0), index: 0 };
        for at in (0..self.round.len()).rev() {
            self.marks[self.round[at]].distance = self.distance_from(self.round[at]);
        }
        self.round.retain(|&mut block| self.marks[block].distance.is_some());
        self.round.push(top)?;
        self.round.iter().enumerate().for_each(|(index, &block)| self.marks[block].index = index);
        Ok(self.distance_from(top))
    }

    /// Puts so many `copies` of the round after the top, without the instruction at `poll`.
    fn copy(&mut self, poll: usize, copies: usize) -> Fallible {
        let (code, top) = (&mut *self.code, self.top);
        let start = code.sequence.len();
        for at in code.blocks[top].insts.range().filter(|&at| at != poll) {
            code.sequence.push(code.sequence[at])?;
        }
        let unpolled =
            MBlock { insts: IxRange::new(start, code.sequence.len()), ..code.blocks[top] };
        let mut previous = top;
        for _ in 0..copies {
            let first = self.code.blocks.len();
            for index in 0..self.round.len() {
                self.lead_on(previous, index, first)?;
                let block = self.round[index];
                let model = if block == top { unpolled } else { self.code.blocks[block] };
                previous = self.code.insert_block(previous, MBlock { synthetic: true, ..model })?;
            }
        }
        Ok(())
    }

    /// Leads the edges of `block` to the copies of the round that are numbered from `first`, as far as they go to its
    /// blocks from `index` on. So every edge to a copy goes forward.
    fn lead_on(&mut self, block: BlockId, index: usize, first: usize) -> Fallible {
        let start = self.code.edges.len();
        for at in self.code.blocks[block].edges.range() {
            let edge = self.code.edges[at];
            let mark = self.mark(BlockId(edge.target));
            let ahead = mark.filter(|it| it.distance.is_some() && it.index >= index);
            let target = ahead.map_or(edge.target, |it| (first + it.index) as u32);
            self.code.edges.push(VEdge { target, ..edge })?;
        }
        self.code.blocks[block].edges = IxRange::new(start, self.code.edges.len());
        Ok(())
    }
}
