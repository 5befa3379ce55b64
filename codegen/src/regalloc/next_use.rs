//! What the forward walk needs to know about the code ahead of it, from one backward scan.
//!
//! Only the last uses bear on correctness. Next uses, hints and pressure steer the choices.
//!
//! ```text
//! 0: a = ...
//! 1: b = f(a)      this use of `a`: next at 3
//! 2: call          `a` and `b` avoid the registers that it destroys
//! 3: g(a, b)       the last use of both
//! ```

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Table, Vec};

use super::flow::BlockGraph;
use super::liveness::{Lanes, LiveRange, Liveness, Shape, count_by_class};
use super::state::{RegState, VRegState};
use super::{Constraint, NEVER, Role, VFunction, VInst, VOperand, VReg};
use crate::register::{Reg, RegSet};

/// What follows one use: the position of the value's next, and whether this is the last on its
/// path. Of several uses in one instruction only one is the last, and a late one if there is any.
#[derive(Clone, Copy)]
pub struct NextUse(u32);

impl NextUse {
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
    pub fn ends(self, value: &VRegState, position: u32) -> bool {
        self.dies() & (value.busy_until <= position)
    }

    #[inline]
    pub fn base_dies(self) -> bool {
        self.0 & Self::BASE_DIES != 0
    }
}

/// The start or an end of the life of a followed value, at one of its operands.
#[derive(Clone, Copy)]
pub struct LiveEvent {
    pub inst: u32,
    pub value: VReg,
    /// A use in it is the last on its path.
    pub role: Role,
}

/// What the warm blocks of a loop and of the loops in it demand.
#[derive(Clone, Copy, Default)]
pub struct LoopPressure {
    /// The most values of each class that are live together.
    pub pressure: [u32; 2],
    /// The most general values that are live across a call.
    pub across_calls: u32,
    /// The summed frequency of the calls.
    pub calls: u32,
    /// The registers that instructions other than calls destroy or need.
    pub fixed: RegSet,
}

impl LoopPressure {
    fn absorb(&mut self, other: &LoopPressure) {
        self.pressure = [0, 1].map(|class| self.pressure[class].max(other.pressure[class]));
        self.across_calls = self.across_calls.max(other.across_calls);
        self.calls = self.calls.saturating_add(other.calls);
        self.fixed |= other.fixed;
    }
}

pub struct NextUses<'s> {
    /// One for each operand.
    pub uses: &'s mut [NextUse],
    /// For each edge argument, the position of the value's next use.
    pub after_arg: &'s mut [u32],
    /// One for each loop.
    pub pressures: &'s mut [LoopPressure],
    /// The calls in warm blocks, last first.
    pub calls: &'s [u32],
}

impl<'s> NextUses<'s> {
    #[inline(never)]
    pub fn new(
        liveness: &Liveness<'_>,
        state: &mut RegState<'_>,
        events: &mut Vec<'_, LiveEvent>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Self> {
        let Liveness { function, flow, .. } = liveness;
        let mut scan = BackwardScan {
            arena,
            function: *function,
            liveness,
            out: NextUses {
                uses: arena.slice(function.operands.len(), NextUse(NEVER))?,
                after_arg: arena.slice(function.lists.len(), NEVER)?,
                pressures: arena.slice(flow.loops.len(), LoopPressure::default())?,
                calls: &[],
            },
            state: state.values(),
            ranges: liveness.ranges.values(),
            events,
            calls: arena.vec(),
            live_out: arena.slice(liveness.width, 0)?,
            clobbers: ArenaVec::with_capacity(Reg::COUNT + 1, arena)?,
            stamp: 0,
            weight: 0,
            live: [0, 0],
            needs: LoopPressure::default(),
        };
        for block in (0..function.blocks.len()).rev() {
            scan.block(block, flow)?;
        }
        Ok(NextUses { calls: scan.calls.into_slice(), ..scan.out })
    }
}

/// The registers that a value which is defined here would not survive in until `last`.
#[inline]
fn destroyed_before(mut clobbers: &[(u32, RegSet)], last: u32) -> RegSet {
    let mut destroyed = RegSet::EMPTY;
    while let [farther @ .., (inst, regs)] = clobbers
        && *inst < last
    {
        (destroyed, clobbers) = (destroyed | *regs, farther);
    }
    destroyed
}

struct BackwardScan<'a, 's, 'v, 'e> {
    arena: &'s Arena<'s>,
    function: VFunction<'a>,
    liveness: &'a Liveness<'a>,
    out: NextUses<'s>,
    /// A value's stamp is that of the block in which it was last seen to be used.
    state: Table<'v, VReg, VRegState>,
    ranges: &'a [LiveRange],
    events: &'a mut Vec<'e, LiveEvent>,
    calls: ArenaVec<'s, u32>,
    live_out: &'s mut Lanes,
    /// Where each register is next destroyed or needed: disjoint sets, nearest last.
    clobbers: ArenaVec<'s, (u32, RegSet)>,
    /// The complement of the current block, which no position equals.
    stamp: u32,
    /// What an instruction costs in the current block, which is 0 if that is cold.
    weight: u32,
    /// The number of live values of each class. It is only right inside loops.
    live: [u32; 2],
    /// Of the current block.
    needs: LoopPressure,
}

impl BackwardScan<'_, '_, '_, '_> {
    #[inline(never)]
    fn block(&mut self, block: usize, flow: &BlockGraph<'_>) -> Fallible {
        let (function, data) = (self.function, &self.function.blocks[block]);
        (self.stamp, self.weight) = (!(block as u32), data.weight());
        for (word, out) in self.live_out.iter_mut().enumerate() {
            let targets =
                function.edges[data.edges.range()].iter().map(|edge| edge.target as usize);
            *out = targets.fold(0, |out, target| out | self.liveness.live_in_word(target, word));
        }
        let around = flow.loop_of(block);
        self.live = if around.is_some() { count_by_class(self.live_out) } else { [0, 0] };
        self.edge_args(block);
        self.needs = LoopPressure { pressure: self.live, ..LoopPressure::default() };
        let (insts, shapes) =
            (&function.insts[data.insts.range()], &self.liveness.shapes[data.insts.range()]);
        let mut index = data.insts.end;
        for (inst, &shape) in insts.iter().zip(shapes).rev() {
            self.arena.step()?;
            index -= 1;
            let operands = &function.operands[inst.operands.range()];
            if shape == Shape::Constrained {
                self.constrained_inst(index, inst, operands)?;
            } else {
                self.plain_inst(index, inst, operands, shape == Shape::Result)?;
            }
        }
        for &param in function.list(data.params) {
            self.state[param].avoid |=
                destroyed_before(&self.clobbers, self.liveness.ranges[param].last);
        }
        let Some(id) = around else { return Ok(()) };
        if self.weight != 0 {
            self.out.pressures[id].absorb(&self.needs);
        }
        if let Some(parent) = flow.loop_at(block).and_then(|id| flow.loops[id].parent.get()) {
            let whole = self.out.pressures[id];
            self.out.pressures[parent as usize].absorb(&whole);
        }
        Ok(())
    }

    fn edge_args(&mut self, block: usize) {
        let (function, is_warm) = (self.function, self.weight != 0);
        let terminator = function.blocks[block].insts.end - 1;
        for edge in function.edges_of(block).iter().rev() {
            if edge.args.start == edge.args.end {
                continue;
            }
            let target = &function.blocks[edge.target as usize];
            let stays_live = self.liveness.live_into(edge.target as usize);
            for (index, &param) in edge.args.range().zip(function.list(target.params)).rev() {
                let arg = function.lists[index];
                if self.state[arg].is_constant {
                    continue;
                }
                let (_, status) = self.mark_live(arg);
                let VRegState { is_derived, next_use, flows_to, .. } = *status;
                if is_warm {
                    status.next_use = terminator;
                }
                self.out.after_arg[index] = next_use;
                if is_derived && let Some(base) = function.base_of(arg) {
                    self.mark_live(base);
                }
                let weight_of = |value| self.liveness.weight_at_definition(value);
                let rival = flows_to.get();
                if is_warm
                    && !stays_live(arg)
                    && rival.is_none_or(|rival| weight_of(rival) <= target.weight())
                {
                    let avoid = self.state[param].avoid;
                    let status = &mut self.state[arg];
                    (status.avoid, status.flows_to) = (status.avoid | avoid, param.into());
                }
            }
        }
    }

    /// Makes `value` live from here upwards, and says whether it was dead. Gives its record too.
    #[inline]
    fn mark_live(&mut self, value: VReg) -> (bool, &mut VRegState) {
        let status = &mut self.state[value];
        let is_new = core::mem::replace(&mut status.stamp, self.stamp) != self.stamp;
        let was_dead = is_new & !self.ranges[value.index()].is_among(self.live_out);
        self.live[status.kind.class() as usize] += u32::from(was_dead & !status.is_constant);
        (was_dead, status)
    }

    #[inline]
    fn note_pressure(&mut self, live: [u32; 2]) {
        self.needs.pressure = [0, 1].map(|class| self.needs.pressure[class].max(live[class]));
    }

    #[inline(always)]
    fn plain_inst(
        &mut self,
        index: u32,
        inst: &VInst,
        operands: &[VOperand],
        has_result: bool,
    ) -> Fallible {
        let first = inst.operands.start as usize;
        let (result, uses) = operands.split_at(has_result.into());
        if let [result] = result {
            self.out.uses[first] = self.definition(index, *result)?;
        }
        for (at, &operand) in (first + result.len()..).zip(uses) {
            self.out.uses[at] = self.usage(index, VOperand { role: Role::Use, ..operand })?;
        }
        self.note_pressure(self.live);
        if let [result] = result {
            self.propagate_hints(result, first, operands);
        }
        Ok(())
    }

    #[inline(never)]
    fn constrained_inst(&mut self, index: u32, inst: &VInst, operands: &[VOperand]) -> Fallible {
        let first = inst.operands.start as usize;
        let mut fixed = inst.clobbers;
        for (position, &operand) in operands.iter().enumerate() {
            if let Constraint::Fixed(reg) = operand.constraint {
                fixed.insert(reg);
            }
            self.out.uses[first + position] = match operand.role {
                Role::Use => continue,
                Role::LateUse => self.usage(index, operand)?,
                Role::Def | Role::EarlyDef => self.definition(index, operand)?,
            };
        }
        self.note_clobber(index as usize, fixed)?;
        for (position, &operand) in operands.iter().enumerate() {
            if operand.role == Role::Use {
                self.out.uses[first + position] = self.usage(index, operand)?;
                if let (Constraint::Fixed(reg), 1..) = (operand.constraint, self.weight) {
                    self.state[operand.value].hint = Some(reg);
                }
            }
        }
        // What is written early needs its register while all the inputs are still in theirs.
        let mut busy = self.live;
        for early in operands.iter().filter(|operand| operand.role == Role::EarlyDef) {
            busy[self.state[early.value].kind.class() as usize] += 1;
        }
        self.note_pressure(busy);
        operands.iter().for_each(|def| self.propagate_hints(def, first, operands));
        Ok(())
    }

    /// Has the uses whose register `def` would take, and that die here, want what it wants.
    #[inline]
    fn propagate_hints(&mut self, def: &VOperand, first: usize, operands: &[VOperand]) {
        let Some([left, right]) = def.constraint.sources() else { return };
        let VRegState { avoid, flows_to, hint, .. } = self.state[def.value];
        let mut pass_on = |position: u8| {
            if self.out.uses[first + position as usize].dies() {
                let source = &mut self.state[operands[position as usize].value];
                (source.avoid, source.flows_to, source.hint) =
                    (source.avoid | avoid, flows_to, hint);
            }
        };
        pass_on(left);
        if right != left {
            pass_on(right);
        }
    }

    #[inline]
    fn definition(&mut self, inst: u32, operand: VOperand) -> Fallible<NextUse> {
        let VOperand { value, role, .. } = operand;
        let range = &self.ranges[value.index()];
        if range.is_unused() {
            return Ok(NextUse(NextUse::DIES));
        }
        let status = &mut self.state[value];
        let count = &mut self.live[status.kind.class() as usize];
        *count = count.saturating_sub(1);
        status.avoid |= destroyed_before(&self.clobbers, range.last);
        if status.is_followed {
            self.events.push(LiveEvent { inst, value, role })?;
        }
        Ok(NextUse(0))
    }

    #[inline(always)]
    fn usage(&mut self, inst: u32, operand: VOperand) -> Fallible<NextUse> {
        let VOperand { value, role, constraint } = operand;
        let is_warm = self.weight != 0;
        let (dies, status) = self.mark_live(value);
        let next = NextUse(status.next_use | if dies { NextUse::DIES } else { 0 });
        if is_warm && !matches!(constraint, Constraint::Anywhere) {
            status.next_use = inst;
        }
        let is_derived = status.is_derived;
        if dies & status.is_followed {
            self.events.push(LiveEvent { inst, value, role })?;
        }
        if is_derived {
            return Ok(NextUse(next.0 | self.base_usage(LiveEvent { inst, value, role })?));
        }
        Ok(next)
    }

    #[cold]
    fn base_usage(&mut self, usage: LiveEvent) -> Fallible<u32> {
        match self.function.base_of(usage.value).filter(|&base| self.mark_live(base).0) {
            Some(value) => {
                self.note_event(LiveEvent { value, ..usage }).map(|()| NextUse::BASE_DIES)
            }
            None => Ok(0),
        }
    }

    #[inline]
    fn note_event(&mut self, event: LiveEvent) -> Fallible {
        if self.state[event.value].is_followed { self.events.push(event) } else { Ok(()) }
    }

    /// Records that `inst` destroys or needs `regs`.
    fn note_clobber(&mut self, inst: usize, regs: RegSet) -> Fallible {
        if self.weight == 0 || regs.is_empty() {
            return Ok(());
        }
        if self.function.registers.is_call(&self.function.insts[inst]) {
            self.needs.calls = self.needs.calls.saturating_add(self.weight);
            self.needs.across_calls = self.needs.across_calls.max(self.live[0]);
            self.calls.push(inst as u32)?;
        } else {
            self.needs.fixed |= regs;
        }
        let mut kept = 0;
        for index in 0..self.clobbers.len() {
            let (position, later) = self.clobbers[index];
            self.clobbers[kept] = (position, later - regs);
            kept += usize::from(!(later - regs).is_empty());
        }
        self.clobbers.truncate(kept);
        self.clobbers.push((inst as u32, regs))
    }
}
