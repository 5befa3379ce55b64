//! The state in which a block starts.
//!
//! A block takes over the registers of its most frequent predecessor, so the moves fall on the
//! other edges. What a cold block has spilled is therefore reloaded on its own way back.

use stillpoint_mem::Fallible;

use super::super::VReg;
use super::super::flow::Pred;
use super::Walk;
use crate::register::{Reg, RegSet};

/// A predecessor has no say if another is this many times as frequent.
const NEGLIGIBLE: u64 = 4;

impl Walk<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn enter(&mut self) -> Fallible {
        let (function, block) = (self.function, self.block);
        let preds = self.flow.preds(block);
        let (earlier, lead) = match preds {
            &[only] => (preds, only),
            _ => {
                let earlier = &preds[..preds.partition_point(|pred| (pred.block as usize) < block)];
                let weight = |pred: &&Pred| self.edge_weight(pred.block as usize, block);
                (
                    earlier,
                    *earlier
                        .iter()
                        .max_by_key(weight)
                        .expect("the blocks are in reverse postorder"),
                )
            }
        };
        if lead.block as usize + 1 != block {
            self.state.restore(self.exits[lead.block as usize]);
        }
        let params = function.list(function.blocks[block].params);
        let args = function.list(function.edges[lead.edge as usize].args);
        for (&param, &arg) in params.iter().zip(args) {
            // Until the parameter is placed, this is where it would cost no move.
            self.state[param].def_reg = self.state[arg].reg;
        }
        let (state, is_live_in) = (&self.state, self.liveness.live_into(block));
        // No constant is live, and no other value is busy from here on.
        let is_needed = |value| is_live_in(value) | (state[value].busy_until > self.position);
        let dead = state.select(state.occupied, |value| !is_needed(value));
        self.state.release(dead);
        if preds.len() == 1 && params.is_empty() {
            return Ok(());
        }

        if earlier.len() > 1 {
            self.reconcile(earlier, lead);
        }
        match self.flow.loop_at(block) {
            Some(id) => self.enter_loop(id, params)?,
            None => self.place_params(params),
        }
        self.reserved = self.flow.loop_of(block).map_or(RegSet::EMPTY, |id| self.carried[id]);
        self.entries[block] = Some(self.state.save(self.state.occupied)?);
        Ok(())
    }

    /// An upper bound on how often an edge is taken.
    pub(super) fn edge_weight(&self, from: usize, to: usize) -> u32 {
        self.function.blocks[from].weight().min(self.function.blocks[to].weight())
    }

    /// Adapts the state of `lead` to the other predecessors, so that they need not store what they
    /// have kept in registers, nor load what is not wanted yet.
    fn reconcile(&mut self, preds: &[Pred], lead: Pred) {
        let lead_weight = u64::from(self.edge_weight(lead.block as usize, self.block));
        let (mut dirty, mut missing) = (RegSet::EMPTY, RegSet::EMPTY);
        let state = &self.state;
        for pred in preds.iter().filter(|pred| pred.edge != lead.edge) {
            let exit = self.exits[pred.block as usize];
            let mut present = state.shared_with(exit);
            dirty |= exit.dirty & present;
            for theirs in exit.regs - present {
                let Some(ours) = state[state.saved(exit, theirs)].reg else { continue };
                present.insert(ours);
                dirty.insert_if(exit.dirty.contains(theirs), ours);
            }
            if NEGLIGIBLE * u64::from(self.edge_weight(pred.block as usize, self.block))
                > lead_weight
            {
                missing |= state.occupied - present;
            }
        }
        self.state.dirty |= dirty;
        for reg in missing {
            if !self.is_wanted_soon(self.state.holder(reg)) {
                self.state.release(reg.into());
            }
        }
    }

    /// Places the parameters of a block that starts no loop.
    fn place_params(&mut self, params: &[VReg]) {
        let unplaced = |walk: &Self, param: VReg| {
            walk.state[param].reg.is_none() && !walk.liveness.ranges[param].is_unused()
        };
        for by_hint in [true, false] {
            for &param in params {
                let arrives_in = self.state[param].def_reg;
                if arrives_in.is_none() || !unplaced(self, param) {
                    continue;
                }
                let vacant = self.available - self.state.occupied;
                let lasts = |&reg: &Reg| !self.state[param].avoid.contains(reg);
                let hinted = if by_hint { self.hint(param).filter(lasts) } else { arrives_in };
                if let Some(reg) = hinted.filter(|&reg| vacant.contains(reg)) {
                    self.define(param, reg);
                }
            }
        }
        for &param in params {
            if !unplaced(self, param) {
                continue;
            }
            let class = self.class_of(param);
            let arrives_in = self.state[param].def_reg.take();
            if arrives_in.is_none() && !self.is_wanted_soon(param) {
                continue;
            }
            let free = self.choose(param, class - self.state.occupied, None);
            let older = || self.state.select(class, |value| !self.is_param(value, self.block));
            if let Some(reg) = free.or_else(|| self.victim_for(param, older())) {
                self.state.release(reg.into());
                self.define(param, reg);
            }
        }
        for &param in params {
            self.state[param].def_reg = self.state[param].reg;
        }
    }

    /// Whether `value`, which is there when `block` starts, is a parameter of it.
    pub(super) fn is_param(&self, value: VReg, block: usize) -> bool {
        self.liveness.ranges[value].block as usize == block
    }
}
