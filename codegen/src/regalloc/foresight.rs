//! What the forward walk needs to know about the code ahead of it, from one backward scan.
//!
//! Only the last uses bear on correctness. Next uses, hints and pressure steer the choices.

use super::flow::Flow;
use super::liveness::{Liveness, count_by_class};
use super::{Constraint, Function, Operand, Role, VReg};
use crate::mem::{Arena, ArenaVec, Fallible, Packed, Table};
use crate::x64::{Class, Reg, RegSet};

/// The position of a use or a call that never comes.
pub const NEVER: u32 = (1 << 30) - 1;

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

    #[inline]
    pub fn base_dies(self) -> bool {
        self.0 & Self::BASE_DIES != 0
    }
}

/// What would suit a value. The walk keeps it up to date.
#[derive(Clone, Copy)]
pub struct Hint {
    /// The next instruction, in the order of the blocks, that wants the value and is not cold.
    pub next_use: u32,
    /// The registers that something destroys or needs during the value's life.
    pub avoid: RegSet,
    /// The block parameter that the value ends up in, perhaps through two-address instructions.
    pub flows_to: Packed<VReg>,
    pub wish: Option<Reg>,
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
    pub hints: Table<'s, VReg, Hint>,
    /// One for each loop.
    pub demands: &'s mut [Demand],
    /// The calls in warm blocks, last first.
    pub calls: ArenaVec<'s, u32>,
}

impl<'s> Foresight<'s> {
    #[inline(never)]
    pub fn new(
        function: &Function<'_>,
        flow: &Flow<'_>,
        liveness: &Liveness<'_>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let blank =
            Hint { next_use: NEVER, avoid: RegSet::EMPTY, flows_to: Packed::NONE, wish: None };
        let scratch = Arena::new(arena.memory());
        let mut scan = Scan {
            function,
            liveness,
            out: Foresight {
                sequels: arena.slice(function.operands.len(), Sequel(NEVER))?,
                after_arg: arena.slice(function.lists.len(), NEVER)?,
                constrained: arena.slice(function.insts.len(), false)?,
                hints: arena.table(function.values.len(), blank)?,
                demands: arena.slice(flow.loops.len(), Demand::default())?,
                calls: arena.vec(),
            },
            used_in: scratch.table(function.values.len(), u32::MAX)?,
            live_out: scratch.slice(liveness.width, 0)?,
            hazards: ArenaVec::with_capacity(Reg::COUNT + 1, &scratch)?,
            block: 0,
            warm: true,
            live: [0, 0],
            demand: Demand::default(),
        };
        for block in (0..function.blocks.len()).rev() {
            scan.block(block, flow)?;
        }
        Ok(scan.out)
    }
}

struct Scan<'a, 's, 't> {
    function: &'a Function<'a>,
    liveness: &'a Liveness<'a>,
    out: Foresight<'s>,
    /// The block in which each value was last seen to be used.
    used_in: Table<'t, VReg, u32>,
    live_out: &'t mut [u32],
    /// Where each register is next destroyed or needed: disjoint sets, nearest last.
    hazards: ArenaVec<'t, (u32, RegSet)>,
    block: u32,
    warm: bool,
    /// The number of live values of each class. It is only right inside loops.
    live: [u32; 2],
    /// Of the current block.
    demand: Demand,
}

impl Scan<'_, '_, '_> {
    fn block(&mut self, block: usize, flow: &Flow<'_>) -> Fallible {
        let (function, data) = (self.function, &self.function.blocks[block]);
        (self.block, self.warm) = (block as u32, !data.cold);
        self.live_out.fill(0);
        for edge in function.edges_of(block) {
            let live_in = self.liveness.live_in(edge.target as usize);
            self.live_out.iter_mut().zip(live_in).for_each(|(out, word)| *out |= word);
        }
        let around = flow.loop_of(block);
        self.live = if around.is_some() { count_by_class(self.live_out) } else { [0, 0] };
        self.edge_args(block);
        self.demand = Demand { pressure: self.live, ..Demand::default() };
        for inst in data.insts.range().rev() {
            self.inst(inst, data.frequency)?;
        }
        for &param in function.list(data.params) {
            self.note_hazards(param);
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
                if function.is_constant(arg) {
                    continue;
                }
                self.revive(arg);
                if let Some(base) = function.base_of(arg) {
                    self.revive(base);
                }
                self.out.after_arg[index] = self.out.hints[arg].next_use;
                if !self.warm {
                    continue;
                }
                self.out.hints[arg].next_use = terminator;
                let weight_of =
                    |value| function.blocks[self.liveness.lives[value].block as usize].weight();
                let rival = self.out.hints[arg].flows_to.get();
                if !self.liveness.is_live_in(function, arg, edge.target as usize)
                    && rival.is_none_or(|rival| weight_of(rival) <= target.weight())
                {
                    let avoid = self.out.hints[param].avoid;
                    self.out.hints[arg].avoid |= avoid;
                    self.out.hints[arg].flows_to = param.into();
                }
            }
        }
    }

    /// Makes `value` live from here upwards, and says whether it was dead.
    #[inline]
    fn revive(&mut self, value: VReg) -> bool {
        let seen = core::mem::replace(&mut self.used_in[value], self.block) == self.block;
        let was_dead = !seen && !self.liveness.is_live_out(value, self.live_out);
        *self.count_of(value) += u32::from(was_dead && !self.function.is_constant(value));
        was_dead
    }

    #[inline]
    fn count_of(&mut self, value: VReg) -> &mut u32 {
        &mut self.live[usize::from(self.function.kind(value).class() == Class::Sse)]
    }

    fn inst(&mut self, index: usize, frequency: u32) -> Fallible {
        let inst = &self.function.insts[index];
        let (first, operands) = (inst.operands.start as usize, self.function.operands_of(index));
        let mut fixed = inst.clobbers;
        let mut constrained = inst.safepoint.is_some();
        let mut heir = None;
        for (position, operand) in operands.iter().enumerate() {
            match operand.constraint {
                Constraint::Fixed(reg) => fixed.insert(reg),
                Constraint::Reuse(from) | Constraint::Prefer(from) => {
                    heir = Some((operand.value, from as usize..from as usize + 1));
                }
                Constraint::ReuseEither(from) => {
                    heir = Some((operand.value, from as usize..from as usize + 2));
                }
                _ => {}
            }
            constrained |= matches!(operand.role, Role::LateUse | Role::EarlyDef);
            if !operand.role.is_use() {
                self.definition(first + position, operand.value);
            }
        }
        constrained |= !fixed.is_empty();
        if constrained {
            self.out.constrained[index] = true;
            self.uses(index, operands, Role::LateUse);
            self.hazard(index, fixed, frequency)?;
        }
        self.uses(index, operands, Role::Use);
        if let Some((heir, sources)) = heir {
            let wanted = self.out.hints[heir];
            for source in sources.filter(|source| self.out.sequels[first + source].dies()) {
                let hint = &mut self.out.hints[operands[source].value];
                *hint =
                    Hint { next_use: hint.next_use, avoid: hint.avoid | wanted.avoid, ..wanted };
            }
        }
        let pressure = &mut self.demand.pressure;
        *pressure = [pressure[0].max(self.live[0]), pressure[1].max(self.live[1])];
        Ok(())
    }

    #[inline]
    fn definition(&mut self, operand: usize, value: VReg) {
        if self.liveness.lives[value].is_unused() {
            self.out.sequels[operand].0 |= Sequel::DIES;
        } else {
            let count = self.count_of(value);
            *count = count.saturating_sub(1);
            self.note_hazards(value);
        }
    }

    #[inline]
    fn uses(&mut self, inst: usize, operands: &[Operand], role: Role) {
        let first = self.function.insts[inst].operands.start as usize;
        for (position, operand) in operands.iter().enumerate() {
            if operand.role != role {
                continue;
            }
            let mut sequel = self.out.hints[operand.value].next_use;
            if self.revive(operand.value) {
                sequel |= Sequel::DIES;
            }
            if self.function.base_of(operand.value).is_some_and(|base| self.revive(base)) {
                sequel |= Sequel::BASE_DIES;
            }
            self.out.sequels[first + position] = Sequel(sequel);
            if self.warm && operand.constraint != Constraint::Anywhere {
                let hint = &mut self.out.hints[operand.value];
                hint.next_use = inst as u32;
                if let Constraint::Fixed(reg) = operand.constraint {
                    hint.wish = Some(reg);
                }
            }
        }
    }

    /// Records that `inst` destroys or needs `regs`.
    fn hazard(&mut self, inst: usize, regs: RegSet, frequency: u32) -> Fallible {
        if !self.warm || regs.is_empty() {
            return Ok(());
        }
        if self.function.insts[inst].is_call() {
            self.demand.calls = self.demand.calls.saturating_add(frequency);
            self.demand.across_calls = self.demand.across_calls.max(self.live[0]);
            self.out.calls.push(inst as u32)?;
        } else {
            self.demand.fixed |= regs;
        }
        self.hazards.retain(|(_, later)| {
            *later -= regs;
            !later.is_empty()
        });
        self.hazards.push((inst as u32, regs))
    }

    /// Tells a value, at its definition, which registers it would not survive in.
    #[inline]
    fn note_hazards(&mut self, value: VReg) {
        let last = self.liveness.lives[value].last;
        for &(_, regs) in self.hazards.iter().rev().take_while(|&&(inst, _)| inst < last) {
            self.out.hints[value].avoid |= regs;
        }
    }
}
