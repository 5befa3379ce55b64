//! Following the live values through a block, once the walk is done.

use stillpoint_mem::{Arena, Fallible, ones};

use super::VReg;
use super::liveness::{Liveness, UNTRACKED, WORD};
use super::next_use::LiveEvent;

/// Reads the lives of values back out of the liveness sets and the events.
pub struct Replay<'a, 's> {
    pub liveness: &'a Liveness<'s>,
    events: &'a [LiveEvent],
    /// The value that has each lane in the block last entered.
    owners: &'s mut [VReg],
    /// The tracked values that are defined in no earlier block.
    upcoming: &'s [VReg],
}

impl<'a, 's> Replay<'a, 's> {
    pub fn new(
        liveness: &'a Liveness<'s>,
        events: &'a [LiveEvent],
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let owners = arena.slice(WORD * liveness.width, VReg(0))?;
        Ok(Replay { liveness, events, owners, upcoming: liveness.tracked })
    }

    /// Visits the values with exact lives that are live when `block` starts. Blocks must be entered
    /// in ascending order.
    pub fn enter(&mut self, block: usize, mut visit: impl FnMut(VReg) -> Fallible) -> Fallible {
        self.pass_lanes(block, |_| false, &mut |_| Ok(()))?;
        for (word, &lanes) in self.liveness.live_in(block).iter().enumerate() {
            let mut owned =
                ones(lanes).map(|bit| WORD * word + bit).filter(|&lane| lane != UNTRACKED as usize);
            owned.try_for_each(|lane| visit(self.owners[lane]))?;
        }
        self.defined_at(block, visit)
    }

    /// Visits the values that `block` starts with and that are not live into it.
    pub fn defined_at(&self, block: usize, mut visit: impl FnMut(VReg) -> Fallible) -> Fallible {
        let Liveness { function, ranges, incoming, .. } = self.liveness;
        let params = function.list(function.blocks[block].params).iter();
        let used = params.filter(|&&param| !ranges[param].is_unused());
        used.chain(incoming.iter().filter(|_| block == 0)).try_for_each(|&value| visit(value))
    }

    /// As [`Self::enter`], in time for the differences. Of the values that `matters` accepts, it visits at
    /// least each that is live into only one of `block` and `left`, the block last entered.
    pub fn cross(
        &mut self,
        left: usize,
        block: usize,
        matters: impl Fn(VReg) -> bool,
        visit: &mut dyn FnMut(VReg) -> Fallible,
    ) -> Fallible {
        self.pass_lanes(block, &matters, visit)?;
        let (old, new) = (self.liveness.live_in(left), self.liveness.live_in(block));
        for (word, (old, new)) in old.iter().zip(new).enumerate() {
            for value in ones(old ^ new).map(|bit| self.owners[WORD * word + bit]) {
                if matters(value) {
                    visit(value)?;
                }
            }
        }
        Ok(())
    }

    /// Gives their lanes to the values defined before `block`, and visits each old and new owner that matters.
    fn pass_lanes(
        &mut self,
        block: usize,
        matters: impl Fn(VReg) -> bool,
        visit: &mut dyn FnMut(VReg) -> Fallible,
    ) -> Fallible {
        while let Some((&value, rest)) = self.upcoming.split_first()
            && (self.liveness.ranges[value].block as usize) < block
        {
            let old = core::mem::replace(&mut self.owners[self.liveness.lane(value)], value);
            for owner in [old, value] {
                if matters(owner) {
                    visit(owner)?;
                }
            }
            self.upcoming = rest;
        }
        Ok(())
    }

    /// The events from where the last call stopped, or from `start` if that is later, up to `end`.
    /// They come last first.
    pub fn events(&mut self, start: u32, end: u32) -> &'a [LiveEvent] {
        let mut take_before = |bound| {
            let count = self.events.iter().rev().take_while(|event| event.inst < bound).count();
            let taken;
            (self.events, taken) = self.events.split_at(self.events.len() - count);
            taken
        };
        take_before(start);
        take_before(end)
    }
}
