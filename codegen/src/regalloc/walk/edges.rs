//! The moves that turn the state at the end of a block into that at the start of a successor.

use stillpoint_mem::Fallible;

use super::super::state::SavedRegs;
use super::{PlannedMove, SpillStore, Walk};

impl Walk<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn connect_blocks(&mut self) -> Fallible {
        for (block, data) in self.function.blocks.iter().enumerate() {
            let mut restored = false;
            for edge in data.edges.range() {
                self.arena.step()?;
                let Some(entry) = self.entries[self.function.edges[edge].target as usize] else {
                    continue;
                };
                if !core::mem::replace(&mut restored, true) {
                    self.state.restore(self.exits[block]);
                }
                self.pass_args(edge)?;
                self.carry_over(block, edge, entry)?;
            }
        }
        Ok(())
    }

    fn pass_args(&mut self, edge: usize) -> Fallible {
        let (function, data) = (self.function, &self.function.edges[edge]);
        let params = function.list(function.blocks[data.target as usize].params);
        for (&param, &arg) in params.iter().zip(function.list(data.args)) {
            let (from, to) = (self.state[arg].reg, self.state[param].def_reg);
            let is_there = if to.is_some() { from == to } else { param == arg };
            if is_there || self.liveness.ranges[param].is_unused() {
                continue;
            }
            if to.is_none() {
                self.use_memory(param)?;
            }
            if from.is_none() {
                self.use_memory(arg)?;
            }
            let copy =
                PlannedMove { point: edge as u32, source: arg, destination: param, from, to };
            self.plan.moves.push(copy)?;
        }
        Ok(())
    }

    /// Moves, loads and stores the values that stay live.
    fn carry_over(&mut self, block: usize, edge: usize, entry: SavedRegs) -> Fallible {
        let (point, target) = (edge as u32, self.function.edges[edge].target as usize);
        let in_place = self.state.shared_with(entry);
        let mut may_stay_dirty = entry.dirty & in_place;
        for reg in entry.regs - in_place {
            let value = self.state.saved(entry, reg);
            if self.is_param(value, target) {
                continue;
            }
            let from = self.state[value].reg;
            if let (Some(own), true) = (from, entry.dirty.contains(reg)) {
                may_stay_dirty.insert(own);
            }
            self.add_move(point, value, from, reg)?;
        }
        for from in self.state.dirty - may_stay_dirty {
            let value = self.state.holder(from);
            if self.liveness.is_live_in(value, target) {
                let weight = self.edge_weight(block, target);
                self.add_store(SpillStore { point, value, from, weight })?;
            }
        }
        Ok(())
    }
}
