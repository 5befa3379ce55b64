//! Builds the [`SsaGraph`]: pruned SSA, in one walk over each function in reverse postorder.
//!
//! It needs validated code. It guarantees that a node's inputs come before it, so that only merges close
//! cycles, and that the graph means what the code does if no pointer reaches a promoted frame word.
//!
//! ```text
//!       mov r0, 0             b0: n1 = const 0
//! loop: add r0, r2            b1: n2 = phi(n1, n4)
//!       sub r2, 1                 n3 = phi(r2, n6)
//!       jne r2, 0, loop           n4 = add n2, n3
//!       exit                      n5 = sub n3, 1
//!                                 n6 = n5, where n5 != 0      ; see `refine`
//! ```
//!
//! A join gets a phi for each live variable that its loop assigns or on which its edges disagree.

mod redundant;
mod refine;

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdRange, Memory, Packed, ones};

use super::cfg::BytecodeCfg;
use super::graph::{
    BranchTest, Formals, NodeId, SsaBlock, SsaBlockId, SsaEdge, SsaFunction, SsaGraph, SsaOp,
    Terminator,
};
use super::slots::{FrameWords, LENGTH, PromotedSlots, VariableSet};
use super::{Effort, IS_THOROUGH};
use crate::model::{
    AluOp, AtomicOp, Bytecode, Callee, Condition, FunctionId, Inst, Operand, Pc, Reg, Size,
    UnaryOp, Width,
};

/// How many constants a function remembers, so that equal ones share a node.
const CONSTANTS: usize = 64;

const NO_INPUTS: [NodeId; 2] = [NodeId::NONE; 2];

/// What to assume while building.
#[derive(Clone, Copy)]
pub struct Assumptions<'s> {
    /// For each function, frame words that a pointer is known to reach.
    pub aliased: &'s [u64],
    /// Whether to promote only what is safe with no analysis.
    pub conservative: bool,
    pub effort: Effort,
    /// Whether to go further for the bounds of indices: to relate values to each other, and to
    /// [follow them through memory](crate::analysis::fields).
    pub bounds_indices: bool,
}

#[inline(never)]
pub fn build<'a>(
    code: &Bytecode<'_>,
    assumptions: Assumptions<'_>,
    memory: Memory<'a>,
) -> Fallible<SsaGraph<'a>> {
    let mut graph = SsaGraph::new(code.functions.len(), code.insts.len(), memory)?;
    graph.bounds_indices = assumptions.bounds_indices;
    let (tables, mut scratch) = (Arena::new(memory), Arena::new(memory));
    let sole_entries = sole_entries(&tables, code)?;
    for (id, function) in code.functions.iter() {
        scratch.reset();
        let insts = code.insts_of(function);
        let aliased = assumptions.aliased[id.index()];
        let (frame, conservative) = (FrameWords(function.frame_size), assumptions.conservative);
        let mut slots = PromotedSlots::choose(&scratch, insts, frame, aliased, conservative)?;
        let cfg = loop {
            let cfg = BytecodeCfg::new(&scratch, code, function, &slots)?;
            match cfg.torn_words(code, &slots) & !slots.torn {
                0 => break cfg,
                torn => slots.torn |= torn,
            }
        };
        let zero = graph.push(SsaOp::Const(0), function.start, NO_INPUTS)?;
        let refine = match assumptions.effort {
            Effort::None => false,
            Effort::Coarse => slots.address_taken,
            Effort::Precise => true,
        };
        let states = cfg.blocks.len() << u8::from(refine);
        let first_input = graph.merge_inputs.len();
        let mut builder = SsaBuilder {
            code,
            function: id,
            refine,
            refine_indices: assumptions.effort == Effort::Precise,
            variables: scratch.slice(slots.variables, zero)?,
            edge_states: scratch.slice(2 * cfg.blocks.len(), 0)?,
            saved: ArenaVec::with_capacity(states * slots.variables, &scratch)?,
            constants: scratch.slice(CONSTANTS, zero)?,
            first_block: graph.blocks.len(),
            frame: graph.push(SsaOp::Frame(id), function.start, NO_INPUTS)?,
            graph: &mut graph,
            pc: function.start,
            zero,
            slots: &slots,
            cfg: &cfg,
        };
        builder.function(sole_entries[id.index()])?;
        if IS_THOROUGH && assumptions.effort == Effort::Precise && cfg.is_reducible {
            let blocks = graph.functions[id].blocks;
            redundant::bypass_redundant_phis(&mut graph, blocks, first_input, &scratch)?;
        }
    }
    Ok(graph)
}

/// For each function that only the host calls, the index of its context.
fn sole_entries<'s>(arena: &'s Arena<'_>, code: &Bytecode<'_>) -> Fallible<&'s [Option<usize>]> {
    let kinds = arena.slice(code.functions.len(), None)?;
    for entry in code.entries.iter().filter(|it| !code.functions[it.function].address_taken) {
        kinds[entry.function.index()] = Some(entry.context);
    }
    for entry in &code.entries {
        kinds[entry.function.index()].take_if(|kind| *kind != entry.context);
    }
    for inst in code.insts.values() {
        if let Inst::Call(Callee::Function(callee)) = inst {
            kinds[callee.index()] = None;
        }
    }
    Ok(kinds)
}

fn members(set: VariableSet) -> impl Iterator<Item = usize> {
    ones(set as u64).chain(ones((set >> 64) as u64).map(|variable| 64 + variable))
}

struct SsaBuilder<'a, 's, 'g> {
    code: &'g Bytecode<'g>,
    graph: &'g mut SsaGraph<'a>,
    function: FunctionId,
    slots: &'g PromotedSlots<'s>,
    cfg: &'g BytecodeCfg<'s>,
    /// Whether branches and accesses refine values.
    refine: bool,
    refine_indices: bool,
    /// The value of each variable at `pc`.
    variables: &'s mut [NodeId],
    /// For each edge, where the values of the variables along it start in `saved`.
    edge_states: &'s mut [u32],
    saved: ArenaVec<'s, NodeId>,
    constants: &'s mut [NodeId],
    first_block: usize,
    zero: NodeId,
    frame: NodeId,
    pc: Pc,
}

impl SsaBuilder<'_, '_, '_> {
    fn function(&mut self, sole_entry: Option<usize>) -> Fallible {
        let formals = Formals::of(self.function);
        for (reg, parameter) in Reg::PARAMETERS.iter().zip(formals.parameters()) {
            self.variables[reg.index()] = parameter;
        }
        if sole_entry.is_some_and(|context| self.code.contexts[context].is_all_writable) {
            self.variables[LENGTH] = self.push(SsaOp::Length, NO_INPUTS)?;
            self.variables[Reg::ARGUMENTS[1].index()] = self.variables[LENGTH];
        }
        if self.code.functions[self.function].address_taken {
            let indirect = Formals::INDIRECT;
            self.graph.merge_inputs.extend(indirect.parameters().zip(formals.parameters()))?;
            self.graph.merge_inputs.push((formals.result(), indirect.result()))?;
        }
        (0..self.cfg.blocks.len()).try_for_each(|block| self.block(block))?;
        (0..self.cfg.blocks.len()).try_for_each(|block| self.connect(block))?;
        let PromotedSlots { promoted, in_memory, address_taken, .. } = *self.slots;
        let in_memory = if address_taken { !promoted } else { in_memory };
        let blocks = IdRange::new(self.first_block, self.cfg.blocks.len());
        self.graph
            .functions
            .push(SsaFunction { blocks, promoted, in_memory, address_taken, sole_entry })
            .map(drop)
    }

    fn push(&mut self, op: SsaOp, inputs: [NodeId; 2]) -> Fallible<NodeId> {
        self.graph.push(op, self.pc, inputs)
    }

    fn push_unary(&mut self, op: SsaOp, input: NodeId) -> Fallible<NodeId> {
        self.push(op, [input, NodeId::NONE])
    }

    /// A constant belongs to no block, so any earlier node for it will do.
    fn constant(&mut self, value: i64) -> Fallible<NodeId> {
        let row = (value ^ value >> 6) as usize % CONSTANTS;
        if self.graph.constant(self.constants[row]) != Some(value) {
            self.constants[row] = self.push(SsaOp::Const(value), NO_INPUTS)?;
        }
        Ok(self.constants[row])
    }

    fn read(&self, reg: Reg) -> NodeId {
        if reg == Reg::FRAME { self.frame } else { self.variables[reg.index()] }
    }

    fn operand(&mut self, operand: Operand, width: Width) -> Fallible<NodeId> {
        match (operand, width) {
            (Operand::Reg(reg), _) => Ok(self.read(reg)),
            (Operand::Imm(value), Width::W32) => self.constant((value as u32).into()),
            (Operand::Imm(value), Width::W64) => self.constant(value.into()),
        }
    }

    fn block(&mut self, index: usize) -> Fallible {
        let data = &self.cfg.blocks[index];
        self.pc = data.start;
        // The first block also holds the nodes that were made before it.
        let start = if index == 0 { self.zero.index() } else { self.graph.nodes.len() };
        let phis = IdRange::new(start, if index == 0 { 0 } else { self.merge(index)? });
        let (length, effects) = (self.variables[LENGTH], self.graph.effects.len());
        let insts = &self.code.insts.values()[data.start.index()..data.end.index()];
        for (pc, inst) in (data.start.index()..).zip(insts) {
            self.pc = Pc::new(pc);
            self.inst(inst)?;
        }
        let terminator = self.terminator(index, insts.last())?;
        let first = start + phis.len();
        let nodes = IdRange::new(first, self.graph.nodes.len() - first);
        let mut incoming = self.cfg.incoming.of(index as u32);
        let continues = incoming.next().is_some_and(|edge| edge.index() / 2 + 1 == index)
            && incoming.next().is_none();
        let header: Packed<_> =
            data.header.get().map(|it| SsaBlockId::new(self.first_block + it.index())).into();
        let start = NodeId::new(start);
        let block = SsaBlock {
            start,
            phis,
            nodes,
            terminator,
            size: insts.len() as u32,
            last: self.pc,
            length,
            continues,
            header,
            starts_writing_loop: false,
        };
        self.graph.blocks.push(block)?;
        if IS_THOROUGH && let Some(header) = header.get() {
            let writes = |&node: &NodeId| !matches!(self.graph.op(node), SsaOp::Load { .. });
            let writes = self.graph.effects[effects..].iter().any(writes);
            self.graph.blocks[header].starts_writing_loop |= writes;
        }
        Ok(())
    }

    /// Sets the variables from the edges built so far, and says how many phis that took.
    fn merge(&mut self, block: usize) -> Fallible<usize> {
        let (data, before) = (&self.cfg.blocks[block], self.graph.nodes.len());
        let mut differing = data.carried & data.live_in;
        let forward = self.cfg.incoming.of(block as u32).filter(|edge| edge.index() / 2 < block);
        for (position, edge) in forward.enumerate() {
            let start = self.edge_states[edge.index()] as usize;
            let state = &self.saved[start..][..self.variables.len()];
            if position == 0 {
                self.variables.copy_from_slice(state);
                continue;
            }
            for variable in members(data.live_in & !differing) {
                match self.graph.common(self.variables[variable], state[variable]) {
                    Some(value) => self.variables[variable] = value,
                    None => differing |= 1 << variable,
                }
            }
        }
        for variable in members(differing) {
            let phi = SsaOp::Phi { variable: variable as u8, refined: self.refine };
            self.variables[variable] = self.push(phi, NO_INPUTS)?;
        }
        Ok(self.graph.nodes.len() - before)
    }

    fn terminator(&mut self, block: usize, last: Option<&Inst>) -> Fallible<Terminator> {
        let mut edges = [SsaEdge { target: SsaBlockId::new(0), merge_inputs: 0 }; 2];
        let mut only = None;
        for (side, target) in self.cfg.blocks[block].successors() {
            edges[side].target = SsaBlockId::new(self.first_block + target.index());
            // Two edges differ only by their refinements.
            if only.replace(side).is_none() || self.refine {
                self.saved.extend_from_slice(self.variables)?;
            }
            self.edge_states[2 * block + side] = (self.saved.len() - self.variables.len()) as u32;
        }
        Ok(match *last.unwrap_or(&Inst::Continuation) {
            Inst::Branch { condition, width, left, right, .. } => {
                let operands = [self.read(left), self.operand(right, width)?];
                if self.refine && condition != Condition::Set {
                    self.refine_branch(block, BranchTest { condition, width, operands })?;
                }
                Terminator::Branch(BranchTest { condition, width, operands }, edges)
            }
            Inst::Exit => {
                let value = self.read(Reg::RESULT);
                self.graph.merge_inputs.push((value, Formals::of(self.function).result()))?;
                Terminator::Return(value)
            }
            _ => only.map_or(Terminator::Unreachable, |side| Terminator::Jump(edges[side])),
        })
    }

    /// Records what the edges out of a block give to phis.
    fn connect(&mut self, block: usize) -> Fallible {
        for (side, target) in self.cfg.blocks[block].successors() {
            let start = self.graph.merge_inputs.len() as u32;
            match &mut self.graph.blocks[SsaBlockId::new(self.first_block + block)].terminator {
                Terminator::Jump(edge) => edge.merge_inputs = start,
                Terminator::Branch(_, edges) => edges[side].merge_inputs = start,
                Terminator::Return(_) | Terminator::Unreachable => {}
            }
            let state = &self.saved[self.edge_states[2 * block + side] as usize..];
            for phi in self.graph.blocks[SsaBlockId::new(self.first_block + target.index())].phis {
                if let SsaOp::Phi { variable, .. } = self.graph.op(phi) {
                    self.graph.merge_inputs.push((state[usize::from(variable)], phi))?;
                }
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Fallible {
        let (dst, value) = match *inst {
            Inst::Alu { op, width, dst, src } => (dst, self.alu(op, width, dst, src)?),
            Inst::Unary { op, width, dst, src } => {
                (dst, self.push_unary(SsaOp::Unary(op, width), self.read(src))?)
            }
            Inst::Const { dst, value } => (dst, self.constant(value as i64)?),
            Inst::Address { dst, of, offset } => {
                (dst, self.push(SsaOp::Address(of, offset), NO_INPUTS)?)
            }
            Inst::MapValue { dst, map, offset } => {
                (dst, self.push(SsaOp::MapValue(map, offset), NO_INPUTS)?)
            }
            Inst::Load { size, signed, dst, base, offset } => {
                (dst, self.load(size, signed, base, offset)?)
            }
            Inst::Store { size, base, offset, src } => return self.store(size, base, offset, src),
            Inst::Atomic { op, width, base, offset, src } => {
                let expected = if op == AtomicOp::CompareExchange { Reg::RESULT } else { src };
                let inputs = [base, src, expected].map(|reg| self.read(reg));
                let old = self.access(SsaOp::Atomic { op, width, offset }, offset, &inputs)?;
                if matches!(op, AtomicOp::Update(_)) {
                    return Ok(());
                }
                (expected, old)
            }
            Inst::Call(callee) => (Reg::RESULT, self.call(callee)?),
            Inst::Continuation | Inst::Jump { .. } | Inst::Branch { .. } | Inst::Exit => {
                return Ok(());
            }
        };
        self.variables[dst.index()] = value;
        Ok(())
    }

    fn alu(&mut self, op: AluOp, width: Width, dst: Reg, src: Operand) -> Fallible<NodeId> {
        let left = self.read(dst);
        // Without 32-bit registers, clang extends a half by shifting it up and down again.
        if matches!((op, width, src), (AluOp::Rsh | AluOp::Arsh, Width::W64, Operand::Imm(32)))
            && matches!(self.graph.op(left), SsaOp::Alu(AluOp::Lsh, Width::W64))
            && self.graph.constant(self.graph.input(left, 1)) == Some(32)
        {
            let extend = if op == AluOp::Rsh { UnaryOp::ZeroExtend } else { UnaryOp::SignExtend };
            return self
                .push_unary(SsaOp::Unary(extend(Size::B4), width), self.graph.input(left, 0));
        }
        let right = self.operand(src, width)?;
        match op {
            AluOp::Mov if width == Width::W64 || matches!(src, Operand::Imm(_)) => Ok(right),
            // One node for both lets a branch on either refine the other.
            AluOp::Mov if self.graph.is_half(right) => Ok(right),
            AluOp::Mov => self.push(SsaOp::Alu(op, width), [right, right]),
            _ => self.push(SsaOp::Alu(op, width), [left, right]),
        }
    }

    fn load(&mut self, size: Size, signed: bool, base: Reg, offset: i16) -> Fallible<NodeId> {
        match self.slots.variable(base, offset, size).map(|slot| self.variables[slot]) {
            Some(value) if size == Size::B8 => Ok(value),
            Some(value) if self.slots.split_word(offset, size).is_some() => {
                match self.graph.op(self.graph.root(value)) {
                    SsaOp::LowHalf => Ok(value),
                    _ => self.push(SsaOp::Alu(AluOp::Mov, Width::W32), [value; 2]),
                }
            }
            Some(value) if !signed => Ok(value),
            Some(value) => {
                self.push_unary(SsaOp::Unary(UnaryOp::SignExtend(size), Width::W64), value)
            }
            None => self.access(SsaOp::Load { size, signed, offset }, offset, &[self.read(base)]),
        }
    }

    fn store(&mut self, size: Size, base: Reg, offset: i16, src: Operand) -> Fallible {
        let mut value = self.operand(src, Width::W64)?;
        let Some(slot) = self.slots.variable(base, offset, size) else {
            let inputs = [self.read(base), value];
            return self.access(SsaOp::Store { size, offset }, offset, &inputs).map(drop);
        };
        if let Some(word) = self.slots.split_word(offset, size) {
            let [half, whole] = self.slots.halves(word);
            if size != Size::B8 {
                value = self.push(SsaOp::LowHalf, [value, self.variables[half]])?;
            }
            self.variables[half] = value;
            if size != Size::B8 && self.slots.torn >> word & 1 != 0 {
                // The shifts drop the old owner, for which the low half has accounted.
                let (mut upper, count) = (self.variables[whole], self.constant(32)?);
                for op in [AluOp::Rsh, AluOp::Lsh] {
                    upper = self.push(SsaOp::Alu(op, Width::W64), [upper, count])?;
                }
                self.variables[whole] =
                    self.push(SsaOp::Alu(AluOp::Or, Width::W64), [upper, value])?;
            }
        } else if let Some(start) =
            self.slots.frame.position(offset, size).filter(|_| size != Size::B8)
        {
            value = self.push_unary(SsaOp::Truncate { size, word: (start / 8) as u8 }, value)?;
            self.graph.truncations.push(value)?;
        }
        self.variables[slot] = value;
        Ok(())
    }

    fn access(&mut self, op: SsaOp, offset: i16, inputs: &[NodeId]) -> Fallible<NodeId> {
        let (node, pointer) = (self.graph.push_effect(op, self.pc, inputs)?, inputs[0]);
        if self.refine {
            self.refine_pointer(pointer, offset)?;
        }
        Ok(node)
    }

    fn call(&mut self, callee: Callee) -> Fallible<NodeId> {
        let mut inputs = [self.zero; Formals::NODES + 1];
        let mut count = callee.arity(self.code);
        for (input, &reg) in inputs.iter_mut().zip(&Reg::PARAMETERS[..count]) {
            *input = self.read(reg);
        }
        let formals = match callee {
            Callee::Function(function) => Some(Formals::of(function)),
            Callee::Register(_) => Some(Formals::INDIRECT),
            Callee::Helper(_) | Callee::Builtin(_) => None,
        };
        if let Some(formals) = formals {
            self.graph.merge_inputs.extend(inputs.into_iter().zip(formals.parameters()))?;
            inputs[Formals::NODES - 1] = formals.result();
            count = Formals::NODES;
        }
        if let Callee::Register(reg) = callee {
            inputs[count] = self.read(reg);
            count += 1;
        }
        Reg::PARAMETERS.iter().for_each(|reg| self.variables[reg.index()] = self.zero);
        let call = self.graph.push_effect(SsaOp::Call(callee), self.pc, &inputs[..count])?;
        if IS_THOROUGH && self.refine_indices {
            self.refine_ranges(call)?;
        }
        Ok(call)
    }
}
