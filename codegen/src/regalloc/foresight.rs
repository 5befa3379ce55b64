//! What the forward walk needs to know about the code ahead of it, from one backward scan.
//!
//! Only the last uses bear on correctness. Next uses, hints and pressure steer the choices.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Vec};

use super::flow::Flow;
use super::liveness::{Liveness, count_by_class};
use super::state::{State, Status};
use super::{Constraint, Function, Inst, NEVER, Operand, Role, VReg};
use crate::register::{Reg, RegSet};

/// What follows one use: the position of the value's next, and whether this is the last on its
/// path. Of several uses in one instruction only one is the last, and a late one if there is any.
#[derive(Clone, Copy)]
pub struct Sequel(u32);

impl Sequel {
    const DIES: u32 = 1 << 30;
    const BASE_DIES: u32 = 1 << 31;

    #[inline]
    pub fn next_use(self) -> u32 {
        self.0 & NEVER
    }

    /// For a definition: nothing uses it.
    #[inline]
    pub fn dies(self) -> bool {
        self.0 & Self::DIES != 0
    }

    /// Whether this use at `position` lets go of the value. A constant that a loop keeps stays.
    #[inline]
    pub fn ends(self, value: &Status, position: u32) -> bool {
        self.dies() && value.busy_until <= position
    }

    #[inline]
    pub fn base_dies(self) -> bool {
        self.0 & Self::BASE_DIES != 0
    }
}

/// The start or an end of the life of a followed value, at one of its operands.
#[derive(Clone, Copy)]
pub struct Event {
    pub inst: u32,
    pub value: VReg,
    /// A use in it is the last on its path.
    pub role: Role,
}

/// What the warm blocks of a loop and of the loops in it demand.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The most values of each class that are live together.
    pub pressure: [u32; 2],
    /// The most general values that are live across a call.
    pub across_calls: u32,
    /// The summed frequency of the calls.
    pub calls: u32,
    /// The registers that instructions other than calls destroy or need.
    pub fixed: RegSet,
}

impl Demand {
    fn absorb(&mut self, other: &Demand) {
        self.pressure = [0, 1].map(|class| self.pressure[class].max(other.pressure[class]));
        self.across_calls = self.across_calls.max(other.across_calls);
        self.calls = self.calls.saturating_add(other.calls);
        self.fixed |= other.fixed;
    }
}

pub struct Foresight<'s> {
    /// One for each operand.
    pub sequels: &'s mut [Sequel],
    /// For each edge argument, the position of the value's next use.
    pub after_arg: &'s mut [u32],
    /// Whether each instruction has more to it than plain uses and definitions.
    pub constrained: &'s mut [bool],
    /// One for each loop.
    pub demands: &'s mut [Demand],
    /// The calls in warm blocks, last first.
    pub calls: &'s [u32],
}

impl<'s> Foresight<'s> {
    #[inline(never)]
    pub fn new(
        function: &Function<'_>,
        flow: &Flow<'_>,
        liveness: &Liveness<'_>,
        state: &mut State<'_>,
        events: &mut Vec<'_, Event>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let mut scan = Scan {
            arena,
            function: *function,
            liveness,
            out: Foresight {
                sequels: arena.slice(function.operands.len(), Sequel(NEVER))?,
                after_arg: arena.slice(function.lists.len(), NEVER)?,
                constrained: arena.slice(function.insts.len(), false)?,
                demands: arena.slice(flow.loops.len(), Demand::default())?,
                calls: &[],
            },
            state,
            events,
            calls: arena.vec(),
            live_out: arena.slice(liveness.width, 0)?,
            hazards: ArenaVec::with_capacity(Reg::COUNT + 1, arena)?,
            stamp: 0,
            warm: true,
            live: [0, 0],
            demand: Demand::default(),
        };
        for block in (0..function.blocks.len()).rev() {
            scan.block(block, flow)?;
        }
        Ok(Foresight { calls: scan.calls.into_slice(), ..scan.out })
    }
}

/// Whether `inst` has nothing but uses and definitions in registers of the allocator's choice.
#[inline(always)]
fn is_plain(inst: &Inst, operands: &[Operand]) -> bool {
    let is_free = |operand: &Operand| {
        matches!(operand.role, Role::Use | Role::Def)
            && !matches!(operand.constraint, Constraint::Fixed(_))
    };
    inst.clobbers.is_empty() && inst.safepoint.is_none() && operands.iter().all(is_free)
}

struct Scan<'a, 's, 'v, 'e> {
    arena: &'s Arena<'s>,
    function: Function<'a>,
    liveness: &'a Liveness<'a>,
    out: Foresight<'s>,
    /// A value's stamp is that of the block in which it was last seen to be used.
    state: &'a mut State<'v>,
    events: &'a mut Vec<'e, Event>,
    calls: ArenaVec<'s, u32>,
    live_out: &'s mut [u32],
    /// Where each register is next destroyed or needed: disjoint sets, nearest last.
    hazards: ArenaVec<'s, (u32, RegSet)>,
    /// The complement of the current block, which no position equals.
    stamp: u32,
    warm: bool,
    /// The number of live values of each class. It is only right inside loops.
    live: [u32; 2],
    /// Of the current block.
    demand: Demand,
}

impl Scan<'_, '_, '_, '_> {
    fn block(&mut self, block: usize, flow: &Flow<'_>) -> Fallible {
        let (function, data) = (self.function, &self.function.blocks[block]);
        (self.stamp, self.warm) = (!(block as u32), !data.cold);
        for (word, out) in self.live_out.iter_mut().enumerate() {
            let targets = function.edges_of(block).iter().map(|edge| edge.target as usize);
            *out = targets.fold(0, |out, target| out | self.liveness.live_in(target)[word]);
        }
        let around = flow.loop_of(block);
        self.live = if around.is_some() { count_by_class(self.live_out) } else { [0, 0] };
        self.edge_args(block);
        self.demand = Demand { pressure: self.live, ..Demand::default() };
        for (index, inst) in data.insts.range().zip(&function.insts[data.insts.range()]).rev() {
            self.arena.step()?;
            let operands = &function.operands[inst.operands.range()];
            if is_plain(inst, operands) {
                self.plain_inst(index as u32, inst, operands)?;
            } else {
                self.constrained_inst(index as u32, inst, operands, data.frequency)?;
            }
            let pressure = &mut self.demand.pressure;
            *pressure = [pressure[0].max(self.live[0]), pressure[1].max(self.live[1])];
        }
        for &param in function.list(data.params) {
            self.note_hazards(param, self.liveness.lives[param].last);
        }
        let Some(id) = around else { return Ok(()) };
        if self.warm {
            self.out.demands[id].absorb(&self.demand);
        }
        if let Some(parent) = flow.loop_at(block).and_then(|id| flow.loops[id].parent.get()) {
            let whole = self.out.demands[id];
            self.out.demands[parent as usize].absorb(&whole);
        }
        Ok(())
    }

    fn edge_args(&mut self, block: usize) {
        let function = self.function;
        let terminator = function.blocks[block].insts.end - 1;
        for edge in function.edges_of(block).iter().rev() {
            let target = &function.blocks[edge.target as usize];
            for (index, &param) in edge.args.range().zip(function.list(target.params)).rev() {
                let arg = function.lists[index];
                if self.state[arg].is_constant {
                    continue;
                }
                self.revive(arg);
                if self.state[arg].is_derived
                    && let Some(base) = function.base_of(arg)
                {
                    self.revive(base);
                }
                self.out.after_arg[index] = self.state[arg].next_use;
                if !self.warm {
                    continue;
                }
                self.state[arg].next_use = terminator;
                let weight_of =
                    |value| function.blocks[self.liveness.lives[value].block as usize].weight();
                let rival = self.state[arg].flows_to.get();
                if !self.liveness.is_live_in(&function, arg, edge.target as usize)
                    && rival.is_none_or(|rival| weight_of(rival) <= target.weight())
                {
                    let avoid = self.state[param].avoid;
                    self.state[arg].avoid |= avoid;
                    self.state[arg].flows_to = param.into();
                }
            }
        }
    }

    /// Makes `value` live from here upwards, and says whether it was dead.
    #[inline(always)]
    fn revive(&mut self, value: VReg) -> bool {
        let status = &mut self.state[value];
        if core::mem::replace(&mut status.stamp, self.stamp) == self.stamp
            || self.liveness.is_live_out(value, self.live_out)
        {
            return false;
        }
        self.live[status.kind.class() as usize] += u32::from(!status.is_constant);
        true
    }

    #[inline(always)]
    fn plain_inst(&mut self, index: u32, inst: &Inst, operands: &[Operand]) -> Fallible {
        let first = inst.operands.start as usize;
        let mut heir = None;
        for (position, operand) in operands.iter().enumerate() {
            self.out.sequels[first + position] = if operand.role == Role::Use {
                self.usage(index, *operand)?
            } else {
                heir = Some(operand);
                self.definition(index, *operand)?
            };
        }
        heir.into_iter().for_each(|heir| self.bequeath(heir, first, operands));
        Ok(())
    }

    #[inline(never)]
    fn constrained_inst(
        &mut self,
        index: u32,
        inst: &Inst,
        operands: &[Operand],
        frequency: u32,
    ) -> Fallible {
        let first = inst.operands.start as usize;
        let mut fixed = inst.clobbers;
        self.out.constrained[index as usize] = true;
        for (position, &operand) in operands.iter().enumerate() {
            if let Constraint::Fixed(reg) = operand.constraint {
                fixed.insert(reg);
            }
            self.out.sequels[first + position] = match operand.role {
                Role::Use => continue,
                Role::LateUse => self.usage(index, operand)?,
                Role::Def | Role::EarlyDef => self.definition(index, operand)?,
            };
        }
        self.hazard(index as usize, fixed, frequency)?;
        for (position, &operand) in operands.iter().enumerate() {
            if operand.role == Role::Use {
                self.out.sequels[first + position] = self.usage(index, operand)?;
            }
        }
        operands.iter().for_each(|heir| self.bequeath(heir, first, operands));
        Ok(())
    }

    /// Has the uses whose register `heir` would take, and that die here, want what it wants.
    #[inline(always)]
    fn bequeath(&mut self, heir: &Operand, first: usize, operands: &[Operand]) {
        let Some([left, right]) = heir.constraint.sources() else { return };
        let Status { avoid, flows_to, wish, .. } = self.state[heir.value];
        let positions = left as usize..right as usize + 1;
        for (position, operand) in positions.clone().zip(&operands[positions]) {
            if self.out.sequels[first + position].dies() {
                let source = &mut self.state[operand.value];
                (source.avoid, source.flows_to, source.wish) =
                    (source.avoid | avoid, flows_to, wish);
            }
        }
    }

    #[inline(always)]
    fn definition(&mut self, inst: u32, Operand { value, role, .. }: Operand) -> Fallible<Sequel> {
        let life = &self.liveness.lives[value];
        if life.is_unused() {
            return Ok(Sequel(Sequel::DIES));
        }
        let count = &mut self.live[self.state[value].kind.class() as usize];
        *count = count.saturating_sub(1);
        self.note_hazards(value, life.last);
        self.note_event(Event { inst, value, role })?;
        Ok(Sequel(0))
    }

    #[inline(always)]
    fn usage(&mut self, inst: u32, operand: Operand) -> Fallible<Sequel> {
        let Operand { value, role, constraint } = operand;
        let dies = self.revive(value);
        let status = &mut self.state[value];
        let sequel = Sequel(status.next_use | if dies { Sequel::DIES } else { 0 });
        if self.warm && !matches!(constraint, Constraint::Anywhere) {
            status.next_use = inst;
            if let Constraint::Fixed(reg) = constraint {
                status.wish = Some(reg);
            }
        }
        let is_derived = status.is_derived;
        if dies & status.is_followed {
            self.events.push(Event { inst, value, role })?;
        }
        if is_derived {
            return Ok(Sequel(sequel.0 | self.base_usage(Event { inst, value, role })?));
        }
        Ok(sequel)
    }

    #[cold]
    fn base_usage(&mut self, usage: Event) -> Fallible<u32> {
        match self.function.base_of(usage.value).filter(|&base| self.revive(base)) {
            Some(value) => self.note_event(Event { value, ..usage }).map(|()| Sequel::BASE_DIES),
            None => Ok(0),
        }
    }

    #[inline]
    fn note_event(&mut self, event: Event) -> Fallible {
        if self.state[event.value].is_followed { self.events.push(event) } else { Ok(()) }
    }

    /// Records that `inst` destroys or needs `regs`.
    fn hazard(&mut self, inst: usize, regs: RegSet, frequency: u32) -> Fallible {
        if !self.warm || regs.is_empty() {
            return Ok(());
        }
        if self.function.registers.is_call(&self.function.insts[inst]) {
            self.demand.calls = self.demand.calls.saturating_add(frequency);
            self.demand.across_calls = self.demand.across_calls.max(self.live[0]);
            self.calls.push(inst as u32)?;
        } else {
            self.demand.fixed |= regs;
        }
        let mut kept = 0;
        for index in 0..self.hazards.len() {
            let (position, later) = self.hazards[index];
            self.hazards[kept] = (position, later - regs);
            kept += usize::from(!(later - regs).is_empty());
        }
        self.hazards.truncate(kept);
        self.hazards.push((inst as u32, regs))
    }

    /// Tells a value, at its definition, which registers it would not survive in until `last`.
    #[inline]
    fn note_hazards(&mut self, value: VReg, last: u32) {
        let mut ahead = &self.hazards[..];
        while let [farther @ .., (inst, regs)] = ahead
            && *inst < last
        {
            self.state[value].avoid |= *regs;
            ahead = farther;
        }
    }
}
