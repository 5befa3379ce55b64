//! The state in which a loop starts.
//!
//! Registers go to the loop's parameters, and then to the invariants that it uses most, as far as
//! its own pressure leaves room. Whatever else is live goes to memory on the way in, which is how
//! spills and reloads come to lie outside the loop.

use super::super::flow::Flow;
use super::super::liveness::{Import, count_by_class};
use super::super::{Function, VReg};
use super::Walk;
use crate::mem::{Arena, ArenaVec, Fallible, Packed, Table};
use crate::x64::{Class, Reg, RegSet};

pub struct Scratch<'s> {
    /// The summed frequency of each candidate's uses, and 0 for every other value.
    weights: Table<'s, VReg, u32>,
    candidates: ArenaVec<'s, VReg>,
    /// A candidate in the low half, under what it is sorted by.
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

impl<'s> Scratch<'s> {
    pub fn new(function: &Function<'_>, flow: &Flow<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let values = if flow.loops.is_empty() { 0 } else { function.values.len() };
        Ok(Scratch {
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
struct Room {
    total: u32,
    params: u32,
    invariants: u32,
    /// For values that must outlast a call which the loop makes most times round.
    saved: u32,
    saved_invariants: u32,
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
        let calls = self.sight.demands[id].calls >= frequency.div_ceil(2);
        self.weigh_uses(id, params, calls)?;
        self.inherit_hazards(params);
        let mut rooms = [Class::General, Class::Sse].map(|class| self.room(id, class, calls));
        self.rank_candidates()?;
        while let Some(rank) = self.header.ranked.pop() {
            let value = VReg(rank as u32);
            self.consider(value, id, &mut rooms[self.state[value].kind.class() as usize], calls)?;
        }
        self.seat_chosen(id);
        for &param in params {
            let reg = self.state[param].reg;
            self.state[param].born_in = reg;
            self.state[param].wish = reg;
            self.state[param].flows_to = Packed::NONE;
            self.carried[id] |= reg.map_or(RegSet::EMPTY, RegSet::from);
        }
        Ok(())
    }

    /// Lists the candidates. Inner loops choose for themselves, so each block is read only once.
    fn weigh_uses(&mut self, id: usize, params: &[VReg], calls: bool) -> Fallible {
        let (function, this) = (self.function, self.flow.loops[id]);
        for &param in params.iter().filter(|&&param| !self.liveness.lives[param].is_unused()) {
            let header = &function.blocks[self.block];
            let is_used = self.state[param].next_use < header.insts.end - 1;
            self.header.add(param, if is_used { header.frequency } else { 1 })?;
        }
        let mut imports = &self.liveness.imports[..];
        let mut next = this.header;
        while next <= this.last_block {
            imports = &imports[imports.partition_point(|import| import.block < next)..];
            next = u32::MAX;
            for &Import { value, block, is_wanted } in
                imports.iter().take_while(|it| it.block <= this.last_block)
            {
                if let Some(inner) = self.flow.loop_of(block as usize).filter(|&inner| inner != id)
                {
                    next = self.flow.loops[inner].last_block + 1;
                    break;
                }
                let (weight, is_constant) =
                    (function.blocks[block as usize].weight(), self.state[value].is_constant);
                let is_older = self.liveness.lives[value].first <= this.insts.start;
                if is_wanted && is_older && weight > 0 && !(is_constant && calls) {
                    self.header.add(value, weight >> u32::from(is_constant))?;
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
    fn inherit_hazards(&mut self, params: &[VReg]) {
        for latch in
            self.flow.preds(self.block).iter().filter(|pred| pred.block as usize >= self.block)
        {
            let args = self.function.list(self.function.edges[latch.edge as usize].args);
            for (&param, &arg) in params.iter().zip(args) {
                let hint = self.state[arg];
                if hint.flows_to.get() == Some(param) {
                    self.state[param].avoid |= hint.avoid;
                }
            }
        }
    }

    fn room(&self, id: usize, class: Class, calls: bool) -> Room {
        let (index, demand) = (class as usize, &self.sight.demands[id]);
        let regs = class.allocatable() & self.available;
        let total = regs.len() as u32;
        let through = count_by_class(self.liveness.live_in(self.block))[index];
        let own = demand.pressure[index].saturating_sub(through);
        let (mut params, mut used_invariants) = (0u32, 0);
        for &value in self.header.candidates.iter() {
            if self.state[value].kind.class() == class {
                let is_param = self.is_param(value, self.block);
                params += u32::from(is_param);
                used_invariants += u32::from(!is_param && self.header.weights[value] > 1);
            }
        }
        // An invariant that is left in memory needs a register now and then.
        let spare = total.saturating_sub(own);
        let saved = if calls { (regs & RegSet::CALLEE_SAVED).len() as u32 } else { u32::MAX };
        let own_across = if calls { demand.across_calls.saturating_sub(through) } else { 0 };
        Room {
            total,
            params: params.saturating_sub(own.saturating_sub(total)).clamp(total / 2, total - 1),
            invariants: spare.saturating_sub(u32::from(used_invariants > spare)),
            saved,
            saved_invariants: saved.saturating_sub(own_across),
        }
    }

    /// Sorts the candidates with the best last: parameters come first, then weight decides.
    fn rank_candidates(&mut self) -> Fallible {
        while let Some(value) = self.header.candidates.pop() {
            let weight = core::mem::take(&mut self.header.weights[value]).min(u32::MAX >> 1);
            let is_param = self.is_param(value, self.block);
            self.header
                .ranked
                .push(u64::from(is_param) << 63 | u64::from(weight) << 32 | u64::from(value.0))?;
        }
        self.header.ranked.sort_unstable();
        Ok(())
    }

    /// Chooses `value` for a register, if there is room for its sort.
    fn consider(&mut self, value: VReg, id: usize, room: &mut Room, calls: bool) -> Fallible {
        let residence = &self.state[value];
        let mut chosen = Chosen { value, arrives_in: residence.reg, dirty: residence.dirty };
        let mut avoid = self.state[value].avoid;
        let is_chosen = if self.is_param(value, self.block) {
            (chosen.arrives_in, chosen.dirty) = (self.state[value].born_in, true);
            let crosses = calls && (self.class_of(value) - RegSet::CALLEE_SAVED - avoid).is_empty();
            let is_saved = crosses && room.params > 0 && spend(&mut room.saved);
            if calls && !is_saved {
                avoid = RegSet::CALLEE_SAVED;
            }
            (!crosses || is_saved || self.is_wanted_soon(value)) && spend(&mut room.params)
        } else {
            let demand = &self.sight.demands[id];
            avoid =
                demand.fixed | if demand.calls > 0 { RegSet::CALLER_SAVED } else { RegSet::EMPTY };
            (self.state[value].is_constant || self.is_live_in(value))
                && room.invariants > 0
                && spend(&mut room.saved_invariants)
                && spend(&mut room.saved)
                && spend(&mut room.invariants)
        };
        if !is_chosen || !spend(&mut room.total) {
            return Ok(());
        }
        self.state[value].avoid = avoid;
        self.header.chosen.push(chosen)
    }

    /// Replaces the state by the chosen values, each where it arrives if that will last.
    fn seat_chosen(&mut self, id: usize) {
        self.state.release(self.state.occupied);
        for first_round in [true, false] {
            let count = self.header.chosen.len();
            // An invariant that is also an argument keeps its register, and the parameter moves.
            for index in (0..count).map(|index| if first_round { count - 1 - index } else { index })
            {
                let Chosen { value, arrives_in, dirty } = self.header.chosen[index];
                if self.state[value].reg.is_some() {
                    continue;
                }
                let free = self.class_of(value) - self.state.occupied;
                let hint = &mut self.state[value];
                (hint.wish, hint.flows_to) = (None, Packed::NONE);
                let lasting = free - hint.avoid;
                let reg = if first_round {
                    arrives_in.filter(|&reg| lasting.contains(reg))
                } else {
                    self.choose(value, free, arrives_in)
                };
                let Some(reg) = reg else { continue };
                self.state.assign(value, reg);
                self.state[value].dirty = dirty;
                self.plan.used.insert(reg);
                self.state[value].wish = Some(reg);
                if self.state[value].is_constant {
                    let busy_until = &mut self.state[value].busy_until;
                    *busy_until = self.flow.loops[id].insts.end.max(*busy_until);
                }
            }
        }
        self.header.chosen.clear();
    }
}
