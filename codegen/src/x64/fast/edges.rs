//! Blocks and the edges between them.
//!
//! The first edge into a block fixes what the registers hold on entry. At a join that is whatever
//! they hold already. At the head of a loop it is the parameters and the [invariants](super::invariants),
//! while all else waits in its slot. A block that is only fallen into needs no record of that, and starts
//! with the registers as they are.

use stillpoint_mem::{Arena, BitSet, Fallible, Packed, Table, Vec};

use super::SinglePass;
use super::intervals::BlockSpan;
use super::registers::Registers;
use super::values::Status;
use crate::ir::{Block, Edge, Function, Value};
use crate::x64::{Loc, Reg, RegSet, abi};

/// The registers on entry to each block that has been reached and may be reached again.
pub(super) struct EntryStates<'s> {
    index: Table<'s, Block, Packed<u32>>,
    pub states: Vec<'s, Registers>,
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
        let BlockSpan { start, cycle_end, .. } = self.live.blocks[block];
        (self.block, self.now) = (block, start);
        let Some(index) = self.entries.index[block].get() else {
            self.registers.occupied = self.outliving(self.registers.occupied);
            return self.e.asm.bind(self.label(block));
        };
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
        self.forget(self.registers.occupied);
        self.registers = self.entries.states[index as usize];
        for reg in self.registers.occupied {
            self.live.values[self.registers.holder(reg)].reg = Some(reg);
        }
        self.used |= self.registers.occupied;
    }

    /// Whether the code of `block` comes right after that of the present one.
    #[inline]
    fn is_next(&self, block: Block) -> bool {
        self.live.blocks[block].start == self.now + 4
    }

    /// Whether `block` has one way in, and nothing is passed on it.
    #[inline]
    fn needs_no_moves(&self, block: Block) -> bool {
        self.flow.cfg.in_edges(block).len() == 1 && self.f.params(block).is_empty()
    }

    /// Ends the block's code with `edge`.
    #[inline(never)]
    pub(super) fn jump(&mut self, edge: Edge) -> Fallible {
        let to = self.f.edges[edge].to;
        if !self.is_next(to) {
            self.cross(edge)?;
            self.e.asm.jump(self.label(to));
        } else if !self.needs_no_moves(to) {
            self.cross(edge)?;
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn branch(&mut self, inst: Value, cond: Value) -> Fallible {
        let mut taken = self.test(inst, cond);
        let edges = self.f.out_edges(self.block);
        let (mut first, mut second) = (edges.at(0), edges.at(1));
        // The edge to the next block goes last, so that it can fall through.
        if self.is_next(self.f.edges[first].to) {
            (first, second, taken) = (second, first, taken.negated());
        }
        let (branch, target) = (self.e.asm.position(), self.label(self.f.edges[first].to));
        self.e.asm.branch(taken, target);
        let moves = self.e.asm.position();
        self.cross(first)?;
        if self.e.asm.position() != moves {
            // The edge has turned out to need code, which the other must skip.
            let past = self.e.asm.new_label();
            self.e.asm.change_branch(branch, taken.negated(), past);
            self.e.asm.jump(target);
            self.e.asm.bind(past);
        }
        self.jump(second)
    }

    #[inline(never)]
    pub(super) fn switch(&mut self, index: Value) -> Fallible {
        let index = (self.size(index), self.in_register(index));
        let temps = [self.temp(), self.temp()];
        let edges = self.f.out_edges(self.block);
        self.cases.clear();
        for edge in edges {
            let to = self.f.edges[edge].to;
            let label =
                if self.needs_no_moves(to) { self.label(to) } else { self.e.asm.new_label() };
            self.cases.push(label)?;
        }
        let (&default, cases) = self.cases.split_last().expect("a switch has a default");
        self.e.switch(index, temps, cases, default);
        for (i, edge) in edges.enumerate() {
            let (case, target) = (self.cases[i], self.label(self.f.edges[edge].to));
            if case == target {
                self.cross(edge)?;
            } else {
                self.e.asm.bind(case);
                self.cross(edge)?;
                self.e.asm.jump(target);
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
                let state = &mut self.entries.states[index];
                state.holders[reg.index()] = param;
                state.add_params(reg.into());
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
    fn live_into(&self, block: Block, regs: RegSet) -> RegSet {
        let (blocks, holder) = (&self.live.blocks, |reg| self.registers.holder(reg));
        let start = blocks[block].start;
        let lasting = regs.filter(|reg| self.live.values[holder(reg)].end >= start);
        let dominator = self.flow.dominators.parent(block).expect("no edge leads to the entry");
        if dominator == self.block {
            return lasting;
        }
        let latest = blocks[dominator].start;
        lasting
            .filter(|reg| self.f.block_of(holder(reg)).is_some_and(|it| blocks[it].start <= latest))
    }

    /// Gives `block` a state in which the live values stay where they are.
    fn inherit(&mut self, block: Block) -> Fallible<usize> {
        let live = self.live_into(block, self.registers.occupied);
        let index = self.entries.add(block, &self.registers)?;
        let state = &mut self.entries.states[index];
        (state.occupied, state.params) = (live, RegSet::EMPTY);
        Ok(index)
    }

    /// Emits the moves of `edge`. They are on its path alone, so the present registers stay as they are.
    fn cross(&mut self, edge: Edge) -> Fallible {
        let to = self.f.edges[edge].to;
        self.locked |= self.registers.occupied;
        let index = match self.entries.index[to].get() {
            Some(index) => {
                self.pass_params(edge, to, index as usize);
                self.reconcile(to, index as usize);
                // No later edge leads to a loop that ends with this block, so its state can be reused.
                let ends_cycle = self.live.blocks[to].cycle_end == self.now + 2;
                if ends_cycle && self.flow.cfg.in_edges(to).len() == 2 {
                    self.entries.retire(to)?;
                }
                index as usize
            }
            None => self.fix_entry(edge, to)?,
        };
        self.e.resolve_moves(RegSet::CALLER_SAVED - self.entries.states[index].occupied);
        Ok(())
    }

    /// Passes the arguments of `edge` to the parameters of `block`. One that has no register has a slot.
    fn pass_params(&mut self, edge: Edge, block: Block, index: usize) {
        for (&arg, &param) in self.f.edge_args(edge).iter().zip(self.f.params(block)) {
            let info = &self.live.values[param];
            if self.entries.states[index].holds(info.preferred, param) {
                self.pass_in(info.preferred, arg);
            } else if info.end != 0 {
                // Back edges write the slot, even after the parameter's last use.
                let offset = self.slot_until(param, self.live.blocks[block].cycle_end);
                self.add_move(Loc::Frame(offset), arg);
            }
        }
    }

    /// Puts the values that are live into `block` where its state has them.
    fn reconcile(&mut self, block: Block, index: usize) {
        let (state, now) = (&self.entries.states[index], &self.registers);
        let (wanted, stays_dirty) = (state.occupied - state.params, state.dirty);
        let in_place = (wanted & now.occupied).filter(|reg| state.holder(reg) == now.holder(reg));
        let mut unsaved = (now.occupied & now.dirty) - (in_place & stays_dirty);
        for reg in wanted - in_place {
            let value = self.entries.states[index].holder(reg);
            if let Some(held) = self.register_of(value).filter(|_| stays_dirty.contains(reg)) {
                unsaved.remove(held);
            }
            self.move_into(reg, value);
        }
        // No move reads the slot of a dirty value, and none has overwritten its register yet.
        self.live_into(block, unsaved).iter().for_each(|reg| self.spill(reg));
    }

    /// Chooses the state of `block`, which `edge` is the first to reach, and returns its index.
    fn fix_entry(&mut self, edge: Edge, block: Block) -> Fallible<usize> {
        let headed = self.flow.loops.headed_by(block);
        let index = match headed {
            Some(_) => self.entries.add(block, &Registers::EMPTY)?,
            None => self.inherit(block)?,
        };
        if !self.f.params(block).is_empty() {
            self.place_params(edge, block, index);
            self.pass_params(edge, block, index);
        }
        if let Some(this) = headed {
            self.place_invariants(this, index)?;
            self.reconcile(block, index);
        }
        Ok(index)
    }

    /// Gives each parameter the register of its argument on `edge`, or another if there is one. Then asks
    /// the arguments on the other edges to go there, if they are yet to be made.
    fn place_params(&mut self, edge: Edge, block: Block, index: usize) {
        let (f, live, state) = (self.f, &mut self.live, &mut self.entries.states[index]);
        let (params, next_call) = (f.params(block), live.next_call());
        let mut unused = RegSet::ALLOCATABLE - state.occupied;
        // In a loop with a call, where an argument happens to be says little about what suits it.
        let keeps_places = live.blocks[block].cycle_end <= next_call;
        for (&arg, &param) in f.edge_args(edge).iter().zip(params) {
            let held = live.values[live.original(arg)].reg.filter(|_| keeps_places);
            let info = &mut live.values[param];
            let reg = held.filter(|&reg| unused.contains(reg)).or_else(|| {
                let free = unused & abi::class_of(f.ty(param)).allocatable();
                info.pick(free.narrowed_to(free - self.locked), next_call)
            });
            if let Some(reg) = reg.filter(|_| info.end != 0) {
                (info.status, info.preferred) = (Status::PINNED, reg);
                state.holders[reg.index()] = param;
                unused.remove(reg);
            }
        }
        state.add_params(RegSet::ALLOCATABLE - state.occupied - unused);

        for &other in self.flow.cfg.in_edges(block).iter().filter(|&&other| other != edge) {
            for (&arg, &param) in f.edge_args(other).iter().zip(params) {
                let (reg, arg) = (live.values[param].preferred, live.original(arg));
                let info = &mut live.values[arg];
                if info.status < Status::PINNED {
                    info.preferred = reg;
                }
            }
        }
    }
}
