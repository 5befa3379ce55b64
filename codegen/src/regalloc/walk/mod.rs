//! The forward walk that gives registers to values.
//!
//! It visits each instruction once, in the order of the blocks. When registers run out it evicts
//! the value whose next use is farthest (Belady's rule, as Braun and Hack extend it to loops), so a
//! live range splits wherever pressure demands. Copies are coalesced by preference: a definition
//! takes the register of the parameter that it flows to.
//!
//! Slots are not known yet, so a value is either in a register or just *in memory*. Every store is provisional: once
//! all are known, one after the definition replaces them if that is cheaper.
//!
//! ```text
//! with two registers     r0  r1
//! a = ...                a
//! b = ...                a   b
//! c = ...                c   b      `a` is wanted last, so it is stored
//! use b, c
//! use a                  a          reloaded
//! ```

mod choose;
mod constraints;
mod edges;
mod header;
mod inst;
mod merge;
mod step;

use stillpoint_mem::{Arena, Fallible, Memory, Vec};

use super::flow::BlockGraph;
use super::liveness::Liveness;
use super::next_use::{LiveEvent, NextUses};
use super::state::{RegState, SavedRegs, Spill};
use super::{IxRange, NEVER, RegisterFile, VFunction, VReg};
use crate::register::{Reg, RegSet};

/// A provisional store of `value` to its own slot.
#[derive(Clone, Copy)]
pub struct SpillStore {
    pub point: u32,
    pub value: VReg,
    pub from: Reg,
    pub weight: u32,
}

/// A move from a register or the memory of `source`, to a register or the memory of `destination`. The two
/// values differ only for an argument and its parameter.
#[derive(Clone, Copy)]
pub struct PlannedMove {
    pub point: u32,
    pub source: VReg,
    pub destination: VReg,
    pub from: Option<Reg>,
    pub to: Option<Reg>,
}

impl PlannedMove {
    #[inline]
    pub fn of(point: u32, value: VReg, from: Option<Reg>, to: Option<Reg>) -> Self {
        PlannedMove { point, source: value, destination: value, from, to }
    }
}

/// What the walk leaves for the later phases. A *point* is an edge's index, or an instruction's
/// after the number of edges.
pub struct Decisions<'s> {
    /// By instruction, last first.
    pub events: Vec<'s, LiveEvent>,
    pub moves: Vec<'s, PlannedMove>,
    pub stores: Vec<'s, SpillStore>,
    /// The values that need a slot.
    pub spilled: Vec<'s, VReg>,
    /// The registers that hold references across each safepoint.
    pub safepoints: Vec<'s, (u32, SavedRegs)>,
    /// The registers that hold followed values as each instruction starts, if any is watched.
    pub trace: Vec<'s, SavedRegs>,
    pub used: RegSet,
}

impl<'s> Decisions<'s> {
    pub fn new(memory: Memory<'s>) -> Self {
        Decisions {
            events: Vec::new(memory),
            moves: Vec::new(memory),
            stores: Vec::new(memory),
            spilled: Vec::new(memory),
            safepoints: Vec::new(memory),
            trace: Vec::new(memory),
            used: RegSet::EMPTY,
        }
    }

    /// Makes room for about what a function of `insts` instructions needs.
    fn reserve(&mut self, insts: usize) -> Fallible {
        self.events.reserve_exact(insts / 4)?;
        self.moves.reserve_exact(insts * 3 / 4)?;
        self.stores.reserve_exact(insts / 4)?;
        self.spilled.reserve_exact(insts / 4)?;
        self.safepoints.reserve_exact(insts / 12)
    }
}

pub struct Walk<'a, 's, 'o> {
    arena: &'a Arena<'a>,
    function: VFunction<'a>,
    flow: &'a BlockGraph<'a>,

    liveness: &'a Liveness<'a>,
    ahead: NextUses<'a>,
    /// A value's stamp is one more than the last instruction at whose start it died.
    state: RegState<'s>,
    is_tracing: bool,
    /// For each operand, unless it is in memory.
    registers: &'a mut [Option<Reg>],
    plan: &'a mut Decisions<'o>,
    /// The warm calls that are not behind, last first.
    calls: &'a [u32],
    /// The state on entry to each block that has moves on its edges.
    entries: &'a mut [Option<SavedRegs>],
    exits: &'a mut [SavedRegs],
    /// The registers of each loop's parameters.
    carried: &'a mut [RegSet],
    header: header::Candidates<'a>,
    step: step::Shuffle<'a>,
    /// The current block, instruction, and the instructions of the loop around them.
    block: usize,
    position: u32,
    around: IxRange,
    /// The registers that parameters ahead are waiting for.
    reserved: RegSet,
    /// The registers that may be taken: a cold block does not make the prologue save one more.
    available: RegSet,
}

impl Walk<'_, '_, '_> {
    /// Fills in `registers` and `plan`, and gives back the state.
    #[inline(never)]
    pub fn run<'s>(
        liveness: &Liveness<'_>,
        mut state: RegState<'s>,
        is_tracing: bool,
        registers: &mut [Option<Reg>],
        plan: &mut Decisions<'_>,
    ) -> Fallible<RegState<'s>> {
        let Liveness { function, flow, .. } = liveness;
        let arena = &Arena::new(*plan.moves.allocator());
        plan.reserve(function.insts.len())?;
        let ahead = NextUses::new(liveness, &mut state, &mut plan.events, arena)?;
        let mut walk = Walk {
            arena,
            function: *function,
            flow,
            liveness,
            calls: ahead.calls,
            ahead,
            state,
            is_tracing,
            registers,
            plan,
            entries: arena.slice(function.blocks.len(), None)?,
            exits: arena.slice(function.blocks.len(), SavedRegs::default())?,
            carried: arena.slice(flow.loops.len(), RegSet::EMPTY)?,
            header: header::Candidates::new(liveness, arena)?,
            step: step::Shuffle::new(arena)?,
            block: 0,
            position: 0,
            around: IxRange::default(),
            reserved: RegSet::EMPTY,
            available: RegSet::EMPTY,
        };
        for &value in liveness.incoming {
            walk.use_memory(value)?;
        }
        for block in 0..function.blocks.len() {
            walk.visit(block)?;
        }
        walk.connect_blocks()?;
        Ok(walk.state)
    }

    #[inline(never)]
    fn visit(&mut self, block: usize) -> Fallible {
        let (function, data) = (self.function, self.function.blocks[block]);
        (self.block, self.position) = (block, data.insts.start);
        let around = self.flow.loop_of(block);
        self.around =
            around.map_or(IxRange { start: 0, end: NEVER }, |id| self.flow.loops[id].insts);
        let RegisterFile { allocatable, caller_saved, .. } = function.registers;
        self.available = if data.cold { caller_saved | self.plan.used } else { allocatable };
        if block > 0 {
            self.enter()?;
        }
        let shapes = &self.liveness.shapes[data.insts.range()];
        for (inst, &shape) in function.insts[data.insts.range()].iter().zip(shapes) {
            self.arena.step()?;
            self.allocate_inst(inst.operands, shape)?;
            self.position += 1;
        }
        let edges = &function.edges[data.edges.range()];
        for edge in edges {
            for (&arg, &next) in
                function.list(edge.args).iter().zip(&self.ahead.after_arg[edge.args.range()])
            {
                let arg = &mut self.state[arg];
                if !arg.is_constant {
                    arg.next_use = next.max(arg.next_use);
                }
            }
        }
        if !edges.is_empty() {
            self.exits[block] = self.state.save(self.state.occupied)?;
        }
        Ok(())
    }

    /// Notes that `value` is somewhere in no register, so that it needs a slot unless it is a constant.
    #[inline]
    fn use_memory(&mut self, value: VReg) -> Fallible {
        let status = &mut self.state[value];
        if status.spill == Spill::Never && !status.is_constant {
            status.spill = Spill::OnEviction;
            self.plan.spilled.push(value)?;
        }
        Ok(())
    }

    /// Brings `value` from a register or its memory to `to`.
    #[inline]
    fn add_move(&mut self, point: u32, value: VReg, from: Option<Reg>, to: Reg) -> Fallible {
        match from {
            Some(from) if from == to => return Ok(()),
            Some(_) => {}
            None => self.use_memory(value)?,
        }
        self.plan.moves.push(PlannedMove::of(point, value, from, Some(to)))
    }

    fn add_store(&mut self, store: SpillStore) -> Fallible {
        self.use_memory(store.value)?;
        self.plan.stores.push(store)
    }

    /// Puts a new value in `reg`, which the parameter that it flows to will then prefer.
    #[inline]
    fn define(&mut self, value: VReg, reg: Reg) {
        self.plan.used.insert(reg);
        if let Some(param) = self.state.define(value, reg).flows_to.get()
            && self.state[param].hint.is_none()
            && self.liveness.ranges[param].block as usize > self.block
        {
            self.state[param].hint = Some(reg);
            self.reserved.insert(reg);
        }
    }
}
