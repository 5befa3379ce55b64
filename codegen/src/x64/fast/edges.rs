//! Blocks and the edges between them.
//!
//! The first edge into a block fixes what the registers hold on entry. At a join that is whatever
//! they hold already. At the head of a loop it is the parameters and then the values that the loop
//! reads, while all else waits in its slot.

use stillpoint_mem::{Arena, BitSet, Fallible, Packed, Table, Vec};

use super::SinglePass;
use super::intervals::NO_REGISTER;
use super::registers::Registers;
use crate::analysis::Loop;
use crate::ir::{Block, Edge, Function, Value};
use crate::x64::{Loc, Reg, RegClass, RegSet, Rvalue, abi};

/// How many general registers the values from outside a loop leave to its temporaries.
const LOOP_TEMPORARIES: usize = 3;

/// The registers on entry to each block that has been reached and may be reached again.
pub(super) struct EntryStates<'s> {
    index: Table<'s, Block, Packed<u32>>,
    states: Vec<'s, Registers>,
    free: Vec<'s, u32>,
    /// The blocks that a throw leads to.
    pub landings: BitSet<'s, Block>,
}

impl<'s> EntryStates<'s> {
    pub fn new(f: &Function<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let index = arena.table(f.blocks.len(), Packed::NONE)?;
        let (states, free) = (Vec::new(arena.memory()), Vec::new(arena.memory()));
        Ok(EntryStates { index, states, free, landings: arena.bits(f.blocks.len())? })
    }

    /// Makes a copy of `registers` the state of `block`, and returns its index.
    fn add(&mut self, block: Block, registers: &Registers) -> Fallible<usize> {
        let index = self.free.pop().unwrap_or(self.states.len() as u32);
        match self.states.get_mut(index as usize) {
            Some(state) => *state = *registers,
            None => self.states.push(*registers)?,
        }
        self.index[block] = index.into();
        Ok(index as usize)
    }

    fn retire(&mut self, block: Block) -> Fallible {
        self.free.extend(core::mem::replace(&mut self.index[block], Packed::NONE).get())
    }
}

/// Terminators.
impl SinglePass<'_, '_> {
    /// Starts the code of `block`.
    pub(super) fn enter(&mut self, block: Block) {
        self.block = block;
        let Some(index) = self.entries.index[block].get() else { return };
        let cycle_end = self.live.blocks[block].cycle_end;
        if cycle_end == 0 {
            let retired = self.entries.retire(block);
            self.e.asm.note(retired);
        } else if !self.live.has_call_before(cycle_end) {
            self.e.asm.align_loop();
        }
        if self.entries.landings.contains(block) {
            self.e.bind_landing(self.label(block));
            self.f.params(block).iter().for_each(|&thrown| self.note_loaded(abi::THROWN, thrown));
        } else {
            self.e.asm.bind(self.label(block));
        }
        self.registers = self.entries.states[index as usize];
        for reg in self.registers.occupied {
            self.live.values[self.registers.holder(reg)].reg = reg;
        }
        self.used |= self.registers.occupied;
    }

    pub(super) fn jump(&mut self, edge: Edge) -> Fallible {
        self.collect_moves(edge).map(|free| self.go(edge, free))
    }

    fn go(&mut self, edge: Edge, free: RegSet) {
        self.e.resolve_moves(free);
        self.e.asm.jump(self.label(self.f.edges[edge].to));
    }

    pub(super) fn branch(&mut self, inst: Value, cond: Value) -> Fallible {
        let mut taken = self.test(inst, cond);
        let edges = self.f.out_edges(self.block);
        let (mut first, mut second) = (edges.at(0), edges.at(1));
        // The edge to the next block goes last, so that it can fall through.
        let blocks = &self.live.blocks;
        if blocks[self.f.edges[first].to].start == blocks[self.block].end + 2 {
            (first, second, taken) = (second, first, taken.negated());
        }
        let free = self.collect_moves(first)?;
        if self.e.has_moves() {
            let past = self.e.asm.new_label();
            self.e.asm.branch(taken.negated(), past);
            self.go(first, free);
            self.e.asm.bind(past);
        } else {
            self.e.asm.branch(taken, self.label(self.f.edges[first].to));
        }
        self.jump(second)
    }

    pub(super) fn switch(&mut self, index: Value) -> Fallible {
        let index = (self.size(index), self.in_register(index));
        let temps = [self.temp(), self.temp()];
        let edges = self.f.out_edges(self.block);
        self.cases.clear();
        for edge in edges {
            let to = self.f.edges[edge].to;
            let has_no_moves =
                self.flow.cfg.in_edges(to).len() == 1 && self.f.params(to).is_empty();
            let label = if has_no_moves { self.label(to) } else { self.e.asm.new_label() };
            self.cases.push(label)?;
        }
        let (&default, cases) = self.cases.split_last().expect("a switch has a default");
        self.e.switch(index, temps, cases, default);
        for (i, edge) in edges.enumerate() {
            let free = self.collect_moves(edge)?;
            if self.cases[i] != self.label(self.f.edges[edge].to) {
                self.e.asm.bind(self.cases[i]);
                self.go(edge, free);
            }
        }
        Ok(())
    }

    /// Makes the present registers those on entry to `block`, with its parameters in `regs`.
    pub(super) fn continue_in(
        &mut self,
        block: Block,
        regs: &mut dyn Iterator<Item = Reg>,
    ) -> Fallible {
        let index = self.inherit(block)?;
        for (&param, reg) in self.f.params(block).iter().zip(regs) {
            if self.live.is_used(param) {
                self.entries.states[index].put_param(reg, param);
            }
        }
        Ok(())
    }
}

/// Entry states.
impl SinglePass<'_, '_> {
    /// Those of `regs` whose value is live on entry to `block`.
    ///
    /// Such a value dominates the present block, as the immediate dominator of `block` does. So it
    /// dominates `block` exactly if it comes no later than that.
    #[inline]
    fn live_into(&self, block: Block, regs: RegSet) -> RegSet {
        let dominator = self.flow.dominators.parent(block).expect("no edge leads to the entry");
        let (latest, start) = (self.live.blocks[dominator].end, self.live.blocks[block].start);
        regs.filter(|reg| {
            let info = &self.live.values[self.registers.holder(reg)];
            (info.def <= latest) & (info.end >= start)
        })
    }

    /// Gives `block` a state in which the live values stay where they are.
    fn inherit(&mut self, block: Block) -> Fallible<usize> {
        let occupied = self.registers.occupied;
        let dead = occupied - self.live_into(block, occupied);
        let index = self.entries.add(block, &self.registers)?;
        let state = &mut self.entries.states[index];
        state.clear(dead);
        state.params = RegSet::EMPTY;
        Ok(index)
    }

    /// Gives the emitter the moves of `edge`, and returns the registers that they may overwrite.
    fn collect_moves(&mut self, edge: Edge) -> Fallible<RegSet> {
        let to = self.f.edges[edge].to;
        let index = match self.entries.index[to].get() {
            Some(index) => {
                self.pass_params(edge, index as usize);
                self.reconcile(to, index as usize)
            }
            None => self.fix_entry(edge)?,
        };
        // No later edge leads to a loop that ends with this block, so its state can be reused.
        let ends_cycle = self.live.blocks[to].cycle_end == self.live.blocks[self.block].end;
        if ends_cycle && self.flow.cfg.in_edges(to).len() == 2 {
            self.entries.retire(to)?;
        }
        Ok(RegSet::CALLER_SAVED - self.entries.states[index].occupied)
    }

    /// Adds the moves of the arguments of `edge` to parameters that have their places.
    fn pass_params(&mut self, edge: Edge, index: usize) {
        let params = self.f.params(self.f.edges[edge].to);
        for (&arg, &param) in self.f.edge_args(edge).iter().zip(params) {
            let info = &self.live.values[param];
            if self.entries.states[index].holds(info.preferred, param) {
                self.pass(arg, info.preferred.into());
            } else if info.end != 0 {
                self.pass(arg, Loc::Frame(info.link));
            }
        }
    }

    #[inline]
    fn pass(&mut self, arg: Value, to: Loc) {
        let from = self.source(arg);
        if from != to.into() {
            self.e.add_move(to, from, self.bytes(arg));
        }
    }

    /// Adds the moves that put the values which are live into `block` where its state has them.
    fn reconcile(&mut self, block: Block, index: usize) -> usize {
        let (state, now) = (&self.entries.states[index], &self.registers);
        let (wanted, stays_dirty) = (state.occupied - state.params, state.dirty);
        let in_place = (wanted & now.occupied).filter(|reg| state.holder(reg) == now.holder(reg));
        let mut unsaved = now.dirty - (in_place & stays_dirty);
        for reg in wanted - in_place {
            let value = self.entries.states[index].holder(reg);
            let held = self.register_of(value);
            if let Some(held) = held.filter(|_| stays_dirty.contains(reg)) {
                unsaved.remove(held);
            }
            let from = held.map_or_else(|| self.home(value), Rvalue::from);
            self.e.add_move(reg.into(), from, self.bytes(value));
        }
        for reg in self.live_into(block, unsaved) {
            let value = self.registers.holder(reg);
            let slot = self.slot(value);
            self.e.add_move(slot, reg.into(), self.bytes(value));
        }
        index
    }

    /// Chooses the state of the block that `edge` is the first to reach, and returns its index.
    fn fix_entry(&mut self, edge: Edge) -> Fallible<usize> {
        let block = self.f.edges[edge].to;
        let index = self.inherit(block)?;
        let Some(this) = self.flow.loops.headed_by(block) else {
            self.place_params(edge, index);
            return Ok(index);
        };
        self.entries.states[index].clear(RegSet::ALLOCATABLE);
        self.place_params(edge, index);
        self.place_invariants(this, index);
        Ok(self.reconcile(block, index))
    }

    /// Gives each parameter the register of its argument, or another, or else a slot, and adds the
    /// moves of the arguments.
    fn place_params(&mut self, edge: Edge, index: usize) {
        let block = self.f.edges[edge].to;
        let cycle_end = self.live.blocks[block].cycle_end;
        let loops_over_call = self.live.has_call_before(cycle_end);
        let mut unused = RegSet::ALLOCATABLE - self.entries.states[index].occupied;
        for (&arg, &param) in self.f.edge_args(edge).iter().zip(self.f.params(block)) {
            let end = self.live.values[param].end;
            if end == 0 {
                continue;
            }
            let held = self.register_of(self.live.original(arg));
            let reg = held.filter(|&reg| unused.contains(reg) && !loops_over_call).or_else(|| {
                let free = unused & self.class(param).allocatable();
                self.pick(free - self.registers.occupied, param).or_else(|| self.pick(free, param))
            });
            let Some(reg) = reg else {
                // Back edges write the slot, even after the parameter's last use.
                let slot = self.new_slot(param, end.max(cycle_end));
                self.pass(arg, slot);
                continue;
            };
            unused.remove(reg);
            self.entries.states[index].put_param(reg, param);
            let info = &mut self.live.values[param];
            (info.reg, info.preferred) = (reg, reg);
            if held != Some(reg) {
                self.pass(arg, reg.into());
            }
        }
        let others = self.flow.cfg.in_edges(block).iter().filter(|&&other| other != edge);
        others.for_each(|&other| self.hint_arguments(other));
    }

    /// Asks the arguments of `edge` that are yet to be made to go where their parameters are.
    fn hint_arguments(&mut self, edge: Edge) {
        let params = self.f.params(self.f.edges[edge].to);
        for (&arg, &param) in self.f.edge_args(edge).iter().zip(params) {
            let (reg, arg) = (self.live.values[param].reg, self.live.original(arg));
            let info = &mut self.live.values[arg];
            if info.reg == NO_REGISTER {
                info.preferred = reg;
            }
        }
    }

    /// Puts values that a loop only reads in the registers that its parameters leave. They are clean,
    /// so that evicting one in the loop costs no store.
    fn place_invariants(&mut self, this: Loop, index: usize) {
        let cycle_end = self.live.blocks[self.flow.loops.header(this)].cycle_end;
        let has_call = self.live.has_call_before(cycle_end);
        let allowed = if has_call { RegSet::CALLEE_SAVED } else { RegSet::ALLOCATABLE };
        let mut cursor = self.live.invariants.start(this);
        while let Some(value) = self.live.invariants.next(&mut cursor) {
            let (value, state) = (self.live.original(value), &self.entries.states[index]);
            let free = self.class(value).allocatable() - state.occupied;
            let is_full = self.class(value) == RegClass::General && free.len() <= LOOP_TEMPORARIES;
            if is_full || state.occupied.iter().any(|reg| state.holder(reg) == value) {
                continue;
            }
            let reg = match self.source(value) {
                Rvalue::Loc(Loc::Reg(reg)) if (free & allowed).contains(reg) => Some(reg),
                Rvalue::Loc(Loc::Reg(Reg::CONTEXT)) => None,
                Rvalue::Loc(_) => self.pick(free & allowed, value),
                _ => None,
            };
            reg.inspect(|&reg| self.entries.states[index].put(reg, value, false));
        }
    }
}
