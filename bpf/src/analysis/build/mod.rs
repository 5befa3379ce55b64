//! Builds the [`Graph`]: pruned SSA, in one walk over each function in reverse postorder.
//!
//! A join gets a phi for each live variable that its loop assigns or on which its edges disagree.

mod refine;

use core::iter;

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, IdRange, Memory};

use super::Effort;
use super::flow::{Flow, arity};
use super::graph::{Block, BlockId, Body, Boundary, Edge, End, Graph, NodeId, Op};
use super::slots::{self, LENGTH, Slots, Variables};
use crate::model::{
    AluOp, AtomicOp, Callee, Code, Condition, EntryKind, FunctionId, Inst, Operand, Pc, Reg, Size,
    UnaryOp, Width,
};

/// How many constants a function remembers, so that equal ones share a node.
const CONSTANTS: usize = 64;

const NO_INPUTS: [NodeId; 2] = [NodeId::NONE; 2];

/// What to assume while building.
#[derive(Clone, Copy)]
pub struct Assumptions<'s> {
    /// For each function, frame words that a pointer is known to reach.
    pub reached: &'s [u64],
    /// Whether to promote only what is safe with no analysis.
    pub cautious: bool,
    pub effort: Effort,
}

#[inline(never)]
pub fn build<'a>(
    code: &Code<'_>,
    assumptions: Assumptions<'_>,
    memory: Memory<'a>,
) -> Fallible<Graph<'a>> {
    let mut graph = Graph::new(code.functions.len(), code.insts.len(), memory)?;
    let (tables, mut scratch) = (Arena::new(memory), Arena::new(memory));
    let sole_entries = sole_entries(&tables, code)?;
    for (id, function) in code.functions.iter() {
        scratch.reset();
        let insts = &code.insts.values()[function.start.index()..function.end.index()];
        let reached = assumptions.reached[id.index()];
        let slots = Slots::choose(&scratch, insts, reached, assumptions.cautious)?;
        let flow = Flow::new(&scratch, code, function, &slots)?;
        let zero = graph.push(Op::Const(0), function.start, NO_INPUTS)?;
        let refine = match assumptions.effort {
            Effort::None => false,
            Effort::Coarse => slots.address_taken,
            Effort::Precise => true,
        };
        let states = flow.blocks.len() << u8::from(refine);
        let mut builder = Builder {
            code,
            function: id,
            refine,
            refine_indices: assumptions.effort == Effort::Precise,
            variables: scratch.slice(slots.variables, zero)?,
            edge_states: scratch.slice(2 * flow.blocks.len(), 0)?,
            saved: ArenaVec::with_capacity(states * slots.variables, &scratch)?,
            constants: scratch.slice(CONSTANTS, zero)?,
            first_block: graph.blocks.len(),
            frame: graph.push(Op::Frame(id), function.start, NO_INPUTS)?,
            graph: &mut graph,
            pc: function.start,
            zero,
            slots: &slots,
            flow: &flow,
        };
        builder.function(sole_entries[id.index()])?;
    }
    Ok(graph)
}

/// For each function that only the host calls, what it is called with.
fn sole_entries<'s>(arena: &'s Arena<'_>, code: &Code<'_>) -> Fallible<&'s [Option<EntryKind>]> {
    let kinds = arena.slice(code.functions.len(), None)?;
    for entry in code.entries.iter().filter(|it| !code.functions[it.function].address_taken) {
        kinds[entry.function.index()] = Some(entry.kind);
    }
    for entry in &code.entries {
        kinds[entry.function.index()].take_if(|kind| *kind != entry.kind);
    }
    for inst in code.insts.values() {
        if let Inst::Call(Callee::Function(callee)) = inst {
            kinds[callee.index()] = None;
        }
    }
    Ok(kinds)
}

fn members(mut set: Variables) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let variable = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(variable)
    })
}

struct Builder<'a, 's, 'g> {
    code: &'g Code<'g>,
    graph: &'g mut Graph<'a>,
    function: FunctionId,
    slots: &'g Slots<'s>,
    flow: &'g Flow<'s>,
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

impl Builder<'_, '_, '_> {
    fn function(&mut self, sole_entry: Option<EntryKind>) -> Fallible {
        let boundary = Boundary::of(self.function);
        for (reg, parameter) in Reg::ARGUMENTS.iter().zip(boundary.parameters()) {
            self.variables[reg.index()] = parameter;
        }
        if sole_entry == Some(EntryKind::Memory) {
            self.variables[LENGTH] = self.push(Op::Length, NO_INPUTS)?;
            self.variables[Reg::ARGUMENTS[1].index()] = self.variables[LENGTH];
        }
        if self.code.functions[self.function].address_taken {
            let indirect = Boundary::INDIRECT;
            self.graph.flows.extend(indirect.parameters().zip(boundary.parameters()))?;
            self.graph.flows.push((boundary.result(), indirect.result()))?;
        }
        (0..self.flow.blocks.len()).try_for_each(|block| self.block(block))?;
        (0..self.flow.blocks.len()).try_for_each(|block| self.connect(block))?;
        let Slots { promoted, in_memory, address_taken, .. } = *self.slots;
        let in_memory = if address_taken { !promoted } else { in_memory };
        let blocks = IdRange::new(self.first_block, self.flow.blocks.len());
        self.graph
            .bodies
            .push(Body { blocks, promoted, in_memory, address_taken, sole_entry })
            .map(drop)
    }

    fn push(&mut self, op: Op, inputs: [NodeId; 2]) -> Fallible<NodeId> {
        self.graph.push(op, self.pc, inputs)
    }

    fn push_unary(&mut self, op: Op, input: NodeId) -> Fallible<NodeId> {
        self.push(op, [input, NodeId::NONE])
    }

    /// A constant belongs to no block, so any earlier node for it will do.
    fn constant(&mut self, value: i64) -> Fallible<NodeId> {
        let row = (value ^ value >> 6) as usize % CONSTANTS;
        if self.graph.constant(self.constants[row]) != Some(value) {
            self.constants[row] = self.push(Op::Const(value), NO_INPUTS)?;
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
        let span = &self.flow.blocks[index];
        self.pc = span.start;
        // The first block also holds the nodes that were made before it.
        let start = if index == 0 { self.zero.index() } else { self.graph.nodes.len() };
        let phis = IdRange::new(start, if index == 0 { 0 } else { self.merge(index)? });
        let length = self.variables[LENGTH];
        let insts = &self.code.insts.values()[span.start.index()..span.end.index()];
        for (pc, inst) in (span.start.index()..).zip(insts) {
            self.pc = Pc::new(pc);
            self.inst(inst)?;
        }
        let end = self.end(index, insts.last())?;
        let first = start + phis.len();
        let nodes = IdRange::new(first, self.graph.nodes.len() - first);
        let mut incoming = self.flow.incoming.of(index as u32);
        let continues = incoming.next().is_some_and(|edge| edge.index() / 2 + 1 == index)
            && incoming.next().is_none();
        let header = span.header.get().map(|it| BlockId::new(self.first_block + it.index())).into();
        let start = NodeId::new(start);
        let block = Block { start, phis, nodes, end, last: self.pc, length, continues, header };
        self.graph.blocks.push(block).map(drop)
    }

    /// Sets the variables from the edges built so far, and says how many phis that took.
    fn merge(&mut self, block: usize) -> Fallible<usize> {
        let (span, before) = (&self.flow.blocks[block], self.graph.nodes.len());
        let mut differing = span.carried & span.live_in;
        let forward = self.flow.incoming.of(block as u32).filter(|edge| edge.index() / 2 < block);
        for (position, edge) in forward.enumerate() {
            let start = self.edge_states[edge.index()] as usize;
            let state = &self.saved[start..][..self.variables.len()];
            if position == 0 {
                self.variables.copy_from_slice(state);
                continue;
            }
            for variable in members(span.live_in & !differing) {
                match self.common(self.variables[variable], state[variable]) {
                    Some(value) => self.variables[variable] = value,
                    None => differing |= 1 << variable,
                }
            }
        }
        for variable in members(differing) {
            let phi = Op::Phi { variable: variable as u8, refined: self.refine };
            self.variables[variable] = self.push(phi, NO_INPUTS)?;
        }
        Ok(self.graph.nodes.len() - before)
    }

    fn end(&mut self, block: usize, last: Option<&Inst>) -> Fallible<End> {
        let mut edges = [Edge { target: BlockId::new(0), flows: 0 }; 2];
        let mut only = None;
        for (side, target) in self.flow.blocks[block].successors() {
            edges[side].target = BlockId::new(self.first_block + target.index());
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
                    self.refine_branch(block, condition, width, operands)?;
                }
                End::Branch { condition, width, operands, edges }
            }
            Inst::Exit => {
                let value = self.read(Reg::RESULT);
                self.graph.flows.push((value, Boundary::of(self.function).result()))?;
                End::Return(value)
            }
            _ => End::Jump(edges[only.unwrap_or(0)]),
        })
    }

    /// Records what the edges out of a block give to phis.
    fn connect(&mut self, block: usize) -> Fallible {
        for (side, target) in self.flow.blocks[block].successors() {
            let start = self.graph.flows.len() as u32;
            match &mut self.graph.blocks[BlockId::new(self.first_block + block)].end {
                End::Jump(edge) => edge.flows = start,
                End::Branch { edges, .. } => edges[side].flows = start,
                End::Return(_) => {}
            }
            let state = &self.saved[self.edge_states[2 * block + side] as usize..];
            for phi in self.graph.blocks[BlockId::new(self.first_block + target.index())].phis {
                if let Op::Phi { variable, .. } = self.graph.op(phi) {
                    self.graph.flows.push((state[usize::from(variable)], phi))?;
                }
            }
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Fallible {
        let (dst, value) = match *inst {
            Inst::Alu { op, width, dst, src } => (dst, self.alu(op, width, dst, src)?),
            Inst::Unary { op, width, dst, src } => {
                (dst, self.push_unary(Op::Unary(op, width), self.read(src))?)
            }
            Inst::Const { dst, value } => (dst, self.constant(value as i64)?),
            Inst::Address { dst, of, offset } => {
                (dst, self.push(Op::Address(of, offset), NO_INPUTS)?)
            }
            Inst::Load { size, signed, dst, base, offset } => {
                (dst, self.load(size, signed, base, offset)?)
            }
            Inst::Store { size, base, offset, src } => return self.store(size, base, offset, src),
            Inst::Atomic { op, width, base, offset, src } => {
                let expected = if op == AtomicOp::CompareExchange { Reg::RESULT } else { src };
                let inputs = [base, src, expected].map(|reg| self.read(reg));
                let old = self.access(Op::Atomic { op, width, offset }, offset, &inputs)?;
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
            && matches!(self.graph.op(left), Op::Alu(AluOp::Lsh, Width::W64))
            && self.graph.constant(self.graph.input(left, 1)) == Some(32)
        {
            let extend = if op == AluOp::Rsh { UnaryOp::ZeroExtend } else { UnaryOp::SignExtend };
            return self.push_unary(Op::Unary(extend(Size::B4), width), self.graph.input(left, 0));
        }
        let right = self.operand(src, width)?;
        match op {
            AluOp::Mov if width == Width::W64 || matches!(src, Operand::Imm(_)) => Ok(right),
            AluOp::Mov => self.push(Op::Alu(op, width), [right, right]),
            _ => self.push(Op::Alu(op, width), [left, right]),
        }
    }

    fn load(&mut self, size: Size, signed: bool, base: Reg, offset: i16) -> Fallible<NodeId> {
        match self.slots.variable(base, offset, size).map(|slot| self.variables[slot]) {
            Some(value) if !signed || size == Size::B8 => Ok(value),
            Some(value) => self.push_unary(Op::Unary(UnaryOp::SignExtend(size), Width::W64), value),
            None => self.access(Op::Load { size, signed, offset }, offset, &[self.read(base)]),
        }
    }

    fn store(&mut self, size: Size, base: Reg, offset: i16, src: Operand) -> Fallible {
        let mut value = self.operand(src, Width::W64)?;
        let Some(slot) = self.slots.variable(base, offset, size) else {
            let inputs = [self.read(base), value];
            return self.access(Op::Store { size, offset }, offset, &inputs).map(drop);
        };
        if let Some(start) = slots::position(offset, size).filter(|_| size != Size::B8) {
            value = self.push_unary(Op::Narrow { size, word: (start / 8) as u8 }, value)?;
            self.graph.narrows.push(value)?;
        }
        self.variables[slot] = value;
        Ok(())
    }

    fn access(&mut self, op: Op, offset: i16, inputs: &[NodeId]) -> Fallible<NodeId> {
        let (node, pointer) = (self.graph.push_effect(op, self.pc, inputs)?, inputs[0]);
        if self.refine {
            self.refine_pointer(pointer, offset)?;
        }
        Ok(node)
    }

    fn call(&mut self, callee: Callee) -> Fallible<NodeId> {
        let mut inputs = [self.zero; Boundary::NODES + 1];
        let mut count = arity(self.code, callee);
        inputs[..count].copy_from_slice(&self.variables[1..=count]);
        let boundary = match callee {
            Callee::Function(function) => Some(Boundary::of(function)),
            Callee::Register(_) => Some(Boundary::INDIRECT),
            Callee::Helper(_) | Callee::Builtin(_) => None,
        };
        if let Some(boundary) = boundary {
            self.graph.flows.extend(inputs.into_iter().zip(boundary.parameters()))?;
            inputs[count] = boundary.result();
            count += 1;
        }
        if let Callee::Register(reg) = callee {
            inputs[count] = self.read(reg);
            count += 1;
        }
        self.variables[1..=Reg::ARGUMENTS.len()].fill(self.zero);
        self.graph.push_effect(Op::Call(callee), self.pc, &inputs[..count])
    }
}
