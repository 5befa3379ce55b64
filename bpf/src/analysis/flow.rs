//! The control flow of one function: blocks in reverse postorder, the variables live into each, and
//! those that each loop assigns.
//!
//! Loops are found innermost first and collapsed with union-find, as in Tarjan's reducibility test.

use stillpoint_codegen::mem::{Arena, Fallible, Id};

use super::lists::Lists;
use super::slots::{LENGTH, Slots, Variables};
use crate::code::{AluOp, AtomicOp, Builtin, Callee, Code, Function, Inst, Operand, Pc, Reg};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Span {
    pub start: Pc,
    pub end: Pc,
    /// The target of its jump or branch, then the block that it falls into.
    successors: [u32; 2],
    pub live_in: Variables,
    assigned: Variables,
    /// What may change on a way round a loop that starts here.
    pub carried: Variables,
}

impl Span {
    /// Each successor, with its position.
    pub fn successors(&self) -> impl Iterator<Item = (usize, u32)> + use<> {
        self.successors.into_iter().enumerate().filter(|&(_, block)| block != NONE)
    }
}

pub struct Flow<'s> {
    /// The reachable blocks. The first is empty, so that nothing jumps to it.
    pub blocks: &'s mut [Span],
    /// The edges into each block, as twice the source plus the successor's position.
    pub incoming: Lists<'s, u32>,
}

/// How many of the argument registers a call reads.
pub fn arity(code: &Code<'_>, callee: Callee) -> usize {
    match callee {
        Callee::Builtin(Builtin::Length) => 1,
        Callee::Builtin(Builtin::Allocate) => 2,
        Callee::Builtin(_) => 3,
        Callee::Helper(helper) => {
            code.helpers[helper].parameters.iter().rposition(Option::is_some).map_or(0, |i| i + 1)
        }
        Callee::Function(_) | Callee::Register(_) => Reg::ARGUMENTS.len(),
    }
}

/// The variables that an instruction reads, and those that it writes.
fn effects(code: &Code<'_>, slots: &Slots<'_>, inst: Inst) -> (Variables, Variables) {
    let bit = |reg: Reg| Variables::from(1u16 << reg.index());
    let operand = |operand| if let Operand::Reg(reg) = operand { bit(reg) } else { 0 };
    let slot = |base, offset, size| slots.variable(base, offset, size).map_or(0, |slot| 1 << slot);
    match inst {
        Inst::Alu { op: AluOp::Mov, dst, src, .. } => (operand(src), bit(dst)),
        Inst::Alu { dst, src, .. } => (bit(dst) | operand(src), bit(dst)),
        Inst::Unary { dst, src, .. } => (bit(src), bit(dst)),
        Inst::Const { dst, .. } | Inst::Address { dst, .. } => (0, bit(dst)),
        Inst::Load { size, dst, base, offset, .. } => {
            (bit(base) | slot(base, offset, size), bit(dst))
        }
        Inst::Store { size, base, offset, src } => {
            (bit(base) | operand(src), slot(base, offset, size))
        }
        Inst::Atomic { op: AtomicOp::CompareExchange, base, src, .. } => {
            (bit(base) | bit(src) | bit(Reg::RESULT), bit(Reg::RESULT))
        }
        Inst::Atomic { op: AtomicOp::Update(_), base, src, .. } => (bit(base) | bit(src), 0),
        Inst::Atomic { base, src, .. } => (bit(base) | bit(src), bit(src)),
        Inst::Branch { left, right, .. } => (bit(left) | operand(right), 0),
        Inst::Call(callee) => {
            let target = if let Callee::Register(reg) = callee { bit(reg) } else { 0 };
            (((1 << arity(code, callee)) - 1) << 1 | target, 0b11_1111)
        }
        Inst::Exit => (bit(Reg::RESULT), 0),
        Inst::Continuation | Inst::Jump { .. } => (0, 0),
    }
}

impl<'s> Flow<'s> {
    #[inline(never)]
    pub fn new(
        arena: &'s Arena<'s>,
        code: &Code<'_>,
        function: &Function,
        slots: &Slots<'_>,
    ) -> Fallible<Self> {
        let blocks = order(arena, split(arena, code, function)?)?;
        for block in blocks.iter_mut() {
            block.live_in = 1 << LENGTH;
            for &inst in &code.insts.values()[block.start.index()..block.end.index()] {
                let (read, written) = effects(code, slots, inst);
                block.live_in |= read & !block.assigned;
                block.assigned |= written;
            }
        }
        let incoming = Lists::new(arena, blocks.len(), || {
            (0u32..).zip(blocks.iter()).flat_map(|(source, block)| {
                block.successors().map(move |(side, target)| (target, 2 * source + side as u32))
            })
        })?;
        let mut flow = Flow { blocks, incoming };
        flow.find_live(arena)?;
        flow.find_carried(arena)?;
        Ok(flow)
    }

    fn predecessors(&self, block: u32) -> impl Iterator<Item = u32> + use<'s> {
        self.incoming.of(block).iter().map(|edge| edge / 2)
    }

    fn find_live(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let queued = arena.slice(self.blocks.len(), true)?;
        let mut work = arena.vec();
        work.extend(0..self.blocks.len() as u32)?;
        while let Some(block) = work.pop() {
            queued[block.index()] = false;
            let live = self.blocks[block.index()].live_in;
            for source in self.predecessors(block) {
                let span = &mut self.blocks[source.index()];
                let added = live & !span.assigned & !span.live_in;
                span.live_in |= added;
                if added != 0 && !core::mem::replace(&mut queued[source.index()], true) {
                    work.push(source)?;
                }
            }
        }
        Ok(())
    }

    fn find_carried(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let leaders = arena.slice(self.blocks.len(), 0u32)?;
        (0..).zip(leaders.iter_mut()).for_each(|(block, leader)| *leader = block);
        let (mut work, mut reducible) = (arena.vec(), true);
        for header in (0..self.blocks.len() as u32).rev() {
            work.extend(self.predecessors(header).filter(|&source| source >= header))?;
            if work.is_empty() {
                continue;
            }
            let mut carried = self.blocks[header.index()].assigned;
            while let Some(block) = work.pop() {
                let block = super::find(leaders, block);
                reducible &= block >= header;
                if block > header {
                    leaders[block.index()] = header;
                    let span = &self.blocks[block.index()];
                    carried |= span.assigned | span.carried;
                    work.extend(self.predecessors(block))?;
                }
            }
            self.blocks[header.index()].carried = carried | 1 << LENGTH;
        }
        // `LENGTH`, which nothing assigns, has marked the headers.
        for block in self.blocks.iter_mut().filter(|block| block.carried != 0) {
            block.carried = if reducible { block.carried & !(1 << LENGTH) } else { Variables::MAX };
        }
        Ok(())
    }
}

/// Cuts a function into blocks, in the order of its instructions.
fn split<'s>(arena: &'s Arena<'s>, code: &Code<'_>, function: &Function) -> Fallible<&'s [Span]> {
    let local = |pc: Pc| pc.index() - function.start.index();
    let block_at = arena.slice(local(function.end) + 1, 0u32)?;
    block_at[0] = 1;
    for pc in function.pcs() {
        match code.insts[pc] {
            Inst::Jump { target } | Inst::Branch { target, .. } => block_at[local(target)] = 1,
            Inst::Exit => {}
            _ => continue,
        }
        block_at[local(pc) + 1] = 1;
    }
    (1..block_at.len()).for_each(|i| block_at[i] += block_at[i - 1]);

    let (start, successors) = (function.start, [NONE, 1]);
    let entry = Span { start, end: start, successors, live_in: 0, assigned: 0, carried: 0 };
    let blocks = arena.slice(block_at[local(function.end)] as usize, entry)?;
    let mut start = start;
    for pc in function.pcs() {
        let (block, next) = (block_at[local(pc)], block_at[local(pc) + 1]);
        if block != next {
            let successors = match code.insts[pc] {
                Inst::Jump { target } => [block_at[local(target)], NONE],
                Inst::Branch { target, .. } => [block_at[local(target)], next],
                Inst::Exit => [NONE, NONE],
                _ => [NONE, next],
            };
            let end = Pc::new(pc.index() + 1);
            blocks[block.index()] = Span { start, end, successors, ..entry };
            start = end;
        }
    }
    Ok(blocks)
}

/// The reachable blocks in reverse postorder. A block's fall-through follows it where it can.
fn order<'s>(arena: &'s Arena<'s>, blocks: &[Span]) -> Fallible<&'s mut [Span]> {
    let finished = arena.slice(blocks.len(), NONE)?;
    let (mut stack, mut count) = (arena.vec(), 0);
    stack.push(0u32)?;
    while let Some(&block) = stack.last() {
        finished[block.index()] = count;
        let mut successors = blocks[block.index()].successors();
        if let Some((_, next)) = successors.find(|&(_, next)| finished[next.index()] == NONE) {
            stack.push(next)?;
        } else {
            count += 1;
            stack.pop();
        }
    }
    let renumber =
        |block: u32| if block == NONE { NONE } else { count - 1 - finished[block.index()] };
    let ordered = arena.slice(count as usize, blocks[0])?;
    for (block, span) in (0u32..).zip(blocks).filter(|(block, _)| finished[block.index()] != NONE) {
        ordered[renumber(block).index()] =
            Span { successors: span.successors.map(renumber), ..*span };
    }
    Ok(ordered)
}
