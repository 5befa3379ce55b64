//! The state in which a loop starts.
//!
//! Registers go to the loop's parameters, and to the invariants that it uses most, as far as
//! its own pressure leaves room. Whatever else is live goes to memory on the way in, which is how
//! spills and reloads come to lie outside the loop.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table, sort};

use super::super::VReg;
use super::super::liveness::{ExposedUse, LiveRange, Liveness, count_by_class};
use super::super::state::VRegState;
use super::Walk;
use crate::register::{Reg, RegClass, RegSet};

pub struct Candidates<'s> {
    /// The summed frequency of each candidate's uses, and 0 for every other value.
    weights: Table<'s, VReg, u32>,
    candidates: ArenaVec<'s, VReg>,
    /// A candidate in the low half, under its weight.
    ranked: ArenaVec<'s, u64>,
    chosen: ArenaVec<'s, Chosen>,
}

/// A value that starts the loop in a register.
#[derive(Clone, Copy)]
struct Chosen {
    value: VReg,
    /// Where it is on the way in.
    arrives_in: Option<Reg>,
    dirty: bool,
}

impl<'s> Candidates<'s> {
    #[inline(never)]
    pub fn new(Liveness { function, flow, .. }: &Liveness, arena: &'s Arena<'s>) -> Fallible<Self> {
        let values = if flow.loops.is_empty() { 0 } else { function.values.len() };
        Ok(Candidates {
            weights: arena.table(values, 0)?,
            candidates: arena.vec(),
            ranked: arena.vec(),
            chosen: arena.vec(),
        })
    }

    fn add(&mut self, value: VReg, weight: u32) -> Fallible {
        let sum = &mut self.weights[value];
        let is_new = *sum == 0;
        *sum = sum.saturating_add(weight.max(1));
        if is_new { self.candidates.push(value) } else { Ok(()) }
    }
}

/// How many more registers of one class may be handed out.
#[derive(Clone, Copy)]
struct RegBudget {
    total: u32,
    params: u32,
    invariants: u32,
    /// For values that must outlast a call which the loop makes most times round.
    saved: u32,
}

/// Takes one from `count`, if it has one.
fn spend(count: &mut u32) -> bool {
    let had = *count > 0;
    *count -= u32::from(had);
    had
}

impl Walk<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn enter_loop(&mut self, id: usize, params: &[VReg]) -> Fallible {
        let frequency = self.function.blocks[self.block].frequency;
        let calls = self.ahead.pressures[id].calls >= frequency.div_ceil(2);
        self.weigh_uses(id, params, calls)?;
        self.inherit_avoided(params);
        let mut rooms = self.rooms(id, calls);
        while let Some(value) = self.header.candidates.pop() {
            let weight = core::mem::take(&mut self.header.weights[value]);
            self.header.ranked.push(u64::from(weight) << 32 | u64::from(value.0))?;
        }
        sort(&mut self.header.ranked);
        while let Some(rank) = self.header.ranked.pop() {
            let value = VReg(rank as u32);
            self.consider(value, id, &mut rooms[self.state[value].kind.class() as usize], calls)?;
        }
        self.assign_chosen(id);
        for &param in params {
            let reg = self.state[param].reg;
            self.state[param].def_reg = reg;
            self.state[param].hint = reg;
            self.state[param].flows_to = Packed::NONE;
            self.carried[id] |= reg.map_or(RegSet::EMPTY, RegSet::from);
        }
        Ok(())
    }

    /// Lists the candidates. Inner loops choose for themselves, so each block is read only once.
    fn weigh_uses(&mut self, id: usize, params: &[VReg], calls: bool) -> Fallible {
        let (function, this) = (self.function, self.flow.loops[id]);
        for &param in params.iter().filter(|&&param| !self.liveness.ranges[param].is_unused()) {
            let header = &function.blocks[self.block];
            // Of two that are used as often, the one that is wanted sooner wins.
            let lead = (header.insts.end - 1).saturating_sub(self.state[param].next_use);
            let weight = header.frequency + lead.min(header.frequency - 1);
            self.header.add(param, if lead > 0 { weight } else { 1 })?;
        }
        // With calls, only what is in a register already has a chance.
        let is_eligible = |status: &VRegState, range: &LiveRange| {
            let is_param = range.block == this.header;
            range.first <= this.insts.start && (is_param || !calls || status.reg.is_some())
        };
        let (mut exposed, mut next) = (&self.liveness.exposed[..], Some(this.header));
        while let Some(from) = next.take() {
            exposed = &exposed[exposed.partition_point(|usage| usage.block < from)..];
            for &ExposedUse { value, block, is_wanted } in exposed {
                if block > this.last_block {
                    break;
                }
                if let Some(inner) = self.flow.loop_of(block as usize).filter(|&inner| inner != id)
                {
                    next = Some(self.flow.loops[inner].last_block + 1);
                    break;
                }
                let (weight, status) =
                    (function.blocks[block as usize].weight(), &self.state[value]);
                if is_wanted && weight > 0 && is_eligible(status, &self.liveness.ranges[value]) {
                    self.header.add(value, weight >> u32::from(status.is_constant))?;
                }
            }
        }
        for reg in self.state.occupied {
            let value = self.state.holder(reg);
            if self.header.weights[value] == 0 {
                let is_used = self.state[value].next_use < this.insts.end;
                let weight = if is_used { function.blocks[self.block].frequency / 2 } else { 1 };
                self.header.add(value, weight)?;
            }
        }
        Ok(())
    }

    /// A parameter avoids what its next value will have to avoid.
    fn inherit_avoided(&mut self, params: &[VReg]) {
        for latch in
            self.flow.preds(self.block).iter().filter(|pred| pred.block as usize >= self.block)
        {
            let args = self.function.list(self.function.edges[latch.edge as usize].args);
            for (&param, &arg) in params.iter().zip(args) {
                let VRegState { flows_to, avoid, .. } = self.state[arg];
                if flows_to.get() == Some(param) {
                    self.state[param].avoid |= avoid;
                }
            }
        }
    }

    /// The room in each class.
    fn rooms(&self, id: usize, calls: bool) -> [RegBudget; 2] {
        let needs = &self.ahead.pressures[id];
        let through = count_by_class(self.liveness.live_in(self.block));
        let (mut params, mut used_invariants) = ([0u32; 2], [0; 2]);
        for &value in self.header.candidates.iter() {
            let (class, is_param) =
                (self.state[value].kind.class() as usize, self.is_param(value, self.block));
            params[class] += u32::from(is_param);
            used_invariants[class] += u32::from(!is_param && self.header.weights[value] > 1);
        }
        [RegClass::General, RegClass::Float].map(|class| {
            let (regs, class) = (class.registers() & self.available, class as usize);
            let (total, own) =
                (regs.len() as u32, needs.pressure[class].saturating_sub(through[class]));
            let spare = total.saturating_sub(own);
            // An invariant that is left in memory needs a register now and then.
            let mut invariants = spare.saturating_sub(u32::from(used_invariants[class] > spare));
            let mut saved = u32::MAX;
            if calls {
                saved = (regs - self.function.registers.caller_saved).len() as u32;
                let own_across = needs.across_calls.saturating_sub(through[class]);
                invariants = invariants.min(saved.saturating_sub(own_across));
            }
            let params = params[class].saturating_sub(own.saturating_sub(total));
            RegBudget { total, params: params.clamp(total / 2, total - 1), invariants, saved }
        })
    }

    /// Chooses `value` for a register, if there is room for its sort.
    fn consider(&mut self, value: VReg, id: usize, room: &mut RegBudget, calls: bool) -> Fallible {
        let VRegState { reg, def_reg, mut avoid, is_constant, .. } = self.state[value];
        let registers = self.function.registers;
        let mut chosen = Chosen { value, arrives_in: reg, dirty: self.state.is_dirty(value) };
        let is_chosen = if self.is_param(value, self.block) {
            (chosen.arrives_in, chosen.dirty) = (def_reg, true);
            let crosses = ((self.class_of(value) & registers.caller_saved) - avoid).is_empty();
            let is_chosen = spend(&mut room.params);
            if calls && !(is_chosen && crosses && spend(&mut room.saved)) {
                avoid = registers.callee_saved();
            }
            is_chosen
        } else {
            let needs = &self.ahead.pressures[id];
            avoid =
                needs.fixed | if needs.calls > 0 { registers.caller_saved } else { RegSet::EMPTY };
            // Beside a call a load costs little, so it is not worth a store to make room.
            (!calls || reg.is_some_and(|reg| !registers.caller_saved.contains(reg)))
                && (is_constant || self.liveness.is_live_in(value, self.block))
                && spend(&mut room.invariants)
                && spend(&mut room.saved)
        };
        if !is_chosen || !spend(&mut room.total) {
            return Ok(());
        }
        self.state[value].avoid = avoid;
        self.header.chosen.push(chosen)
    }

    /// Replaces the state by the chosen values, each where it arrives if that will last. An invariant
    /// that is also an argument keeps its register, and the parameter moves.
    fn assign_chosen(&mut self, id: usize) {
        self.state.release(self.state.occupied);
        for params in [false, true] {
            for index in 0..self.header.chosen.len() {
                let Chosen { value, arrives_in, .. } = self.header.chosen[index];
                let lasting = self.available - self.state.occupied - self.state[value].avoid;
                if self.is_param(value, self.block) == params
                    && let Some(reg) = arrives_in.filter(|&reg| lasting.contains(reg))
                {
                    self.state.assign(value, reg);
                }
            }
        }
        for index in 0..self.header.chosen.len() {
            let Chosen { value, arrives_in, dirty } = self.header.chosen[index];
            (self.state[value].hint, self.state[value].flows_to) = (None, Packed::NONE);
            if self.state[value].reg.is_none() {
                let reg =
                    self.choose(value, self.class_of(value) - self.state.occupied, arrives_in);
                self.state.assign(value, reg.expect("no more are chosen than there are registers"));
            }
            self.state[value].reg.inspect(|&reg| self.state.dirty.insert_if(dirty, reg));
            let status = &mut self.state[value];
            status.hint = status.reg;
            if status.is_constant {
                status.busy_until = self.flow.loops[id].insts.end.max(status.busy_until);
            }
        }
        self.plan.used |= self.state.occupied;
        self.header.chosen.clear();
    }
}
