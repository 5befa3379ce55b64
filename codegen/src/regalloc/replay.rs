//! Following the live values through a block, once the walk is done.

use super::foresight::Sequel;
use super::liveness::Liveness;
use super::{Function, Role, VReg};
use crate::mem::{Arena, Fallible};

/// Reads the lives of values back out of the liveness sets and the last uses.
pub struct Replay<'a, 's> {
    pub function: &'a Function<'a>,
    pub liveness: &'a Liveness<'s>,
    sequels: &'a [Sequel],
    /// The value that has each lane in the block last entered.
    owners: &'s mut [VReg],
    /// The tracked values that are defined in no earlier block.
    upcoming: &'s [VReg],
}

impl<'a, 's> Replay<'a, 's> {
    pub fn new(
        function: &'a Function<'a>,
        liveness: &'a Liveness<'s>,
        sequels: &'a [Sequel],
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let owners = arena.slice(32 * liveness.width, VReg(0))?;
        Ok(Replay { function, liveness, sequels, owners, upcoming: liveness.tracked })
    }

    /// Visits the values with exact lives that are live when `block` starts. Blocks must be entered
    /// in ascending order.
    pub fn enter(&mut self, block: usize, visit: &mut dyn FnMut(VReg) -> Fallible) -> Fallible {
        let (function, lives) = (self.function, &self.liveness.lives);
        while let Some((&value, rest)) = self.upcoming.split_first()
            && (lives[value].block as usize) < block
        {
            self.owners[self.liveness.lane(value)] = value;
            self.upcoming = rest;
        }
        for lane in super::ones(self.liveness.live_in(block)) {
            visit(self.owners[lane])?;
        }
        for &param in function.list(function.blocks[block].params) {
            if !lives[param].is_unused() {
                visit(param)?;
            }
        }
        let incoming = if block == 0 { self.liveness.incoming } else { &[] };
        incoming.iter().try_for_each(|&value| visit(value))
    }

    /// Visits the values whose last use on this path is one of `inst` in `role`.
    #[inline]
    pub fn deaths(&self, inst: usize, role: Role, mut visit: impl FnMut(VReg)) {
        let sequels = &self.sequels[self.function.insts[inst].operands.range()];
        for (operand, sequel) in self.function.operands_of(inst).iter().zip(sequels) {
            if operand.role == role {
                if sequel.dies() {
                    visit(operand.value);
                }
                if sequel.base_dies() {
                    self.function.base_of(operand.value).into_iter().for_each(&mut visit);
                }
            }
        }
    }

    /// The values that `inst` defines and something uses.
    #[inline]
    pub fn births(&self, inst: usize) -> impl Iterator<Item = VReg> {
        let defined =
            self.function.operands_of(inst).iter().filter(|operand| !operand.role.is_use());
        defined
            .map(|operand| operand.value)
            .filter(|&value| !self.liveness.lives[value].is_unused())
    }
}
