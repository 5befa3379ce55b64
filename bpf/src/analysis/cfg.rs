//! The control flow of one function: blocks in reverse postorder, the variables live into each, and
//! those that each loop assigns.
//!
//! It needs validated code and the function's promoted slots. It guarantees that `live_in` and `carried`
//! are supersets, so that no phi is missing. If a loop is irreducible, every loop carries everything.
//!
//! The back end's loops and liveness cannot serve: they need SSA form, and these are how it is built.
//!
//! Loops are found innermost first and collapsed with union-find, as in Tarjan's reducibility test.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, Lists, Packed, find_root, ones};

use super::slots::{LENGTH, PromotedSlots, VariableSet};
use crate::model::{Builtin, Bytecode, Callee, Function, Inst, Pc, Reg, Size};

const NONE: u32 = u32::MAX;
/// The registers that a call sets or clears: `r0` and the parameters.
const CLOBBERED: u32 = 0b11_1111 | Reg::CALL_AREA.bit();

#[derive(Clone, Copy)]
pub struct BytecodeBlock {
    pub start: Pc,
    pub end: Pc,
    /// The target of its jump or branch, then the block that it falls into.
    successors: [u32; 2],
    pub live_in: VariableSet,
    assigned: VariableSet,
    /// What may change on a way round a loop that starts here.
    pub carried: VariableSet,
    /// The block that starts the innermost loop around it.
    pub header: Packed<u32>,
}

impl BytecodeBlock {
    fn at(start: Pc) -> BytecodeBlock {
        let (successors, header) = ([NONE; 2], Packed::NONE);
        BytecodeBlock { start, end: start, successors, live_in: 0, assigned: 0, carried: 0, header }
    }

    /// Finds the variables that it reads before it writes them, and those that it writes.
    fn summarise(&mut self, code: &Bytecode<'_>, slots: &PromotedSlots<'_>) {
        let (mut live, mut assigned) = (1 << LENGTH, 0);
        for inst in &code.insts.values()[self.start.index()..self.end.index()] {
            live |= inst.read(code) & !assigned;
            assigned |= match inst {
                Inst::Call(_) => CLOBBERED,
                _ => inst.written().map_or(0, Reg::bit),
            };
            if let Inst::Load { base: Reg::FRAME, offset, size, .. }
            | Inst::Store { base: Reg::FRAME, offset, size, .. } = *inst
                && let Some(slot) = slots.variable(Reg::FRAME, offset, size)
            {
                let (read, written) = match (inst, slots.split_word(offset, size)) {
                    (Inst::Load { .. }, _) => (1 << slot, 0),
                    (_, None) => (0, 1 << slot),
                    (_, Some(word)) if size == Size::B8 => {
                        (0, 1 << slot | 1 << slots.halves(word)[0])
                    }
                    // The half may keep its owner, and the whole keeps its upper half.
                    (_, Some(word)) => {
                        let whole =
                            VariableSet::from(slots.torn >> word & 1) << slots.halves(word)[1];
                        (1 << slot | whole, 1 << slot | whole)
                    }
                };
                self.live_in |= read & !self.assigned;
                self.assigned |= written;
            }
        }
        self.live_in |= VariableSet::from(live);
        self.assigned |= VariableSet::from(assigned);
    }

    /// Each successor, with its position.
    pub fn successors(&self) -> impl Iterator<Item = (usize, u32)> + use<> {
        self.successors.into_iter().enumerate().filter(|&(_, block)| block != NONE)
    }
}

pub struct BytecodeCfg<'s> {
    /// The reachable blocks. Nothing jumps to the first, which is empty if it has to be.
    pub blocks: &'s mut [BytecodeBlock],
    /// The edges into each block, as twice the source plus the successor's position.
    pub incoming: Lists<'s, u32>,
    /// Whether each loop is entered only at its header.
    pub is_reducible: bool,
}

impl<'s> BytecodeCfg<'s> {
    #[inline(never)]
    pub fn new(
        arena: &'s Arena<'s>,
        code: &Bytecode<'_>,
        function: &Function,
        slots: &PromotedSlots<'_>,
    ) -> Fallible<Self> {
        let blocks = order(arena, split(arena, code, function)?)?;
        let mut incoming = Lists::new(arena, blocks.len(), 2 * blocks.len())?;
        for (source, block) in (0u32..).zip(blocks.iter_mut()) {
            block.summarise(code, slots);
            for (side, target) in block.successors() {
                incoming.push(target, 2 * source + side as u32)?;
            }
        }
        let mut cfg = BytecodeCfg { blocks, incoming, is_reducible: true };
        cfg.find_live(arena)?;
        cfg.find_carried(arena)?;
        Ok(cfg)
    }

    /// The split words that may be loaded whole when their last store was of the half.
    pub fn torn_words(&self, code: &Bytecode<'_>, slots: &PromotedSlots<'_>) -> u64 {
        let mut torn = 0;
        for block in self.blocks.iter().filter(|_| slots.split != 0) {
            let mut halved = 0;
            for inst in &code.insts.values()[block.start.index()..block.end.index()] {
                if let Inst::Load { base: Reg::FRAME, offset, size, .. }
                | Inst::Store { base: Reg::FRAME, offset, size, .. } = *inst
                    && let Some(word) = slots.split_word(offset, size)
                {
                    match (inst, size) {
                        (Inst::Load { .. }, Size::B8) => torn |= halved & 1 << word,
                        (Inst::Load { .. }, _) => {}
                        (_, Size::B8) => halved &= !(1 << word),
                        _ => halved |= 1 << word,
                    }
                }
            }
            let live =
                block.successors().fold(0, |live, (_, it)| live | self.blocks[it.index()].live_in);
            let is_loaded = |&word: &usize| live >> slots.halves(word)[1] & 1 != 0;
            torn = ones(halved).filter(is_loaded).fold(torn, |torn, word| torn | 1 << word);
        }
        torn
    }

    fn find_live(&mut self, arena: &'s Arena<'s>) -> Fallible {
        let queued = arena.slice(self.blocks.len(), true)?;
        let mut work = ArenaVec::with_capacity(self.blocks.len(), arena)?;
        work.extend(0..self.blocks.len() as u32)?;
        while let Some(block) = work.pop() {
            arena.step()?;
            queued[block.index()] = false;
            let live = self.blocks[block.index()].live_in;
            for source in predecessors(&self.incoming, block) {
                let data = &mut self.blocks[source.index()];
                let added = live & !data.assigned & !data.live_in;
                data.live_in |= added;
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
            for source in predecessors(&self.incoming, header).filter(|&it| it >= header) {
                work.push(source)?;
            }
            if work.is_empty() {
                continue;
            }
            let mut carried = self.blocks[header.index()].assigned;
            while let Some(block) = work.pop() {
                arena.step()?;
                let block = find_root(leaders, block);
                reducible &= block >= header;
                if block > header {
                    leaders[block.index()] = header;
                    let data = &mut self.blocks[block.index()];
                    data.header = data.header.get().unwrap_or(header).into();
                    carried |= data.assigned | data.carried;
                    predecessors(&self.incoming, block).try_for_each(|it| work.push(it))?;
                }
            }
            let data = &mut self.blocks[header.index()];
            (data.carried, data.header) = (carried, header.into());
        }
        for (block, data) in (0u32..).zip(self.blocks.iter_mut()).filter(|_| !reducible) {
            if data.header == block.into() {
                data.carried = VariableSet::MAX;
            }
        }
        self.is_reducible = reducible;
        Ok(())
    }
}

fn predecessors(incoming: &Lists<'_, u32>, block: u32) -> impl Iterator<Item = u32> {
    incoming.of(block).map(|edge| edge / 2)
}

/// clang puts any code after a call of `abort`. To take that for a successor would lose what a passed `assert` shows.
fn has_no_successor(inst: &Inst) -> bool {
    matches!(inst, Inst::Exit | Inst::Call(Callee::Builtin(Builtin::Trap | Builtin::Exit)))
}

/// Cuts a function into blocks, in the order of its instructions. An edge to a lone jump leads to
/// that jump's target, since clang ends many loops with a branch over one.
fn split<'s>(
    arena: &'s Arena<'s>,
    code: &Bytecode<'_>,
    function: &Function,
) -> Fallible<&'s [BytecodeBlock]> {
    let (first, insts) = (function.start.index(), code.insts_of(function));
    // `NONE` inside a block.
    let block_at = arena.slice(insts.len() + 1, NONE)?;
    let mut ends = 0;
    for (position, inst) in insts.iter().enumerate() {
        arena.memory().pace(first + position + 1)?;
        match inst {
            Inst::Jump { target } | Inst::Branch { target, .. } => {
                block_at[target.index() - first] = 0;
            }
            _ if has_no_successor(inst) => {}
            _ => continue,
        }
        (block_at[position + 1], ends) = (0, ends + 1);
    }

    // A block starts only after one of those instructions, or at its target.
    let mut blocks = ArenaVec::with_capacity((2 * ends).min(insts.len() + 1), arena)?;
    let mut data = BytecodeBlock::at(function.start);
    for (position, block) in block_at.iter_mut().enumerate().filter(|(_, it)| **it != NONE) {
        data.end = Pc::new(first + position);
        blocks.push(data)?;
        (*block, data.start) = (blocks.len() as u32, data.end);
    }
    let leading_to = |pc: Pc| match code.insts[pc] {
        Inst::Jump { target } => block_at[target.index() - first],
        _ => block_at[pc.index() - first],
    };
    for data in &mut blocks {
        data.successors = match insts[..data.end.index() - first].last() {
            Some(&Inst::Jump { target }) => [leading_to(target), NONE],
            Some(&Inst::Branch { target, .. }) => [leading_to(target), leading_to(data.end)],
            Some(last) if has_no_successor(last) => [NONE, NONE],
            _ => [NONE, leading_to(data.end)],
        };
    }
    Ok(blocks.into_slice())
}

/// The reachable blocks in reverse postorder. A block's fall-through follows it where it can.
fn order<'s>(arena: &'s Arena<'s>, blocks: &[BytecodeBlock]) -> Fallible<&'s mut [BytecodeBlock]> {
    let finished = arena.slice(blocks.len(), NONE)?;
    let (mut stack, mut count) = (ArenaVec::with_capacity(blocks.len(), arena)?, 0);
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
    for (block, data) in (0u32..).zip(blocks).filter(|(block, _)| finished[block.index()] != NONE) {
        ordered[renumber(block).index()] =
            BytecodeBlock { successors: data.successors.map(renumber), ..*data };
    }
    Ok(ordered)
}
