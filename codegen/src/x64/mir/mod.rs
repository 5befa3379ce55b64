//! The opt tier's back half: the machine IR, and the stages from selection to emission.
//!
//! ```text
//! select -> allocate -> merge tails -> schedule -> unroll -> lay out -> emit
//! ```
//!
//! Until [`allocate`], the code is in SSA form over virtual registers, which are numbered as the
//! IR's values are. From then on it names registers and slots, and its moves are instructions.
//! `docs/internals/machine-layer.md` describes each stage.

mod allocate;
mod dispatch;
mod emit;
mod inst;
mod layout;
mod memory;
mod merge;
#[cfg(feature = "text")]
mod print;
mod schedule;
mod select;
mod unroll;
mod variables;

use core::iter;

pub(crate) use allocate::allocate;
pub(crate) use emit::emit;
pub(crate) use layout::lay_out;
pub(crate) use merge::merge_tails;
pub(crate) use schedule::schedule;
pub(crate) use select::select;
pub(crate) use unroll::unroll;

use stillpoint_mem::{Arena, BitSet, Fallible, Id, IdVec, Packed, Vec, define_id};

use crate::ir::{self, Function, Module};
use crate::regalloc::{Allocation, IxRange, LiveRoots, VEdge, VOperand, VReg, ValueInfo};
use crate::x64::{RegSet, Target};
use inst::{MInst, Placed};
use memory::MemoryOperand;

define_id! {
    /// A machine instruction. Those that were selected have the register allocator's numbers.
    struct InstId = "i"
}
define_id! {
    /// A block of machine instructions.
    struct BlockId = "m"
}

/// One function as machine instructions.
pub(crate) struct MFunction<'s> {
    source: &'s Function<'s>,
    module: &'s Module<'s>,
    target: &'s Target,
    arena: &'s Arena<'s>,

    blocks: IdVec<'s, BlockId, MBlock>,
    edges: Vec<'s, VEdge>,
    insts: IdVec<'s, InstId, MInst>,

    /// Otherwise `memory` is empty, and what an instruction touches is unknown.
    describes_memory: bool,
    memory: Vec<'s, MemoryOperand>,
    /// The part of `memory` that every statepoint has: the IR's slots that hold roots.
    root_slots: IxRange,
    /// The slots whose address is used for more than a load, a store or deopt state, if it describes memory.
    escaped: BitSet<'s, ir::Slot>,
    /// The offset from `rbp` of each parameter that is passed on the stack, by its position.
    incoming: &'s mut [i32],

    // Until allocation.
    values: Vec<'s, ValueInfo>,
    operands: Vec<'s, VOperand>,
    lists: Vec<'s, VReg>,

    // From allocation on.
    /// The instructions of each block, in the order in which they run.
    sequence: Vec<'s, InstId>,
    placed: Vec<'s, Placed>,
    allocation: Option<&'s Allocation<'s>>,

    /// The values that debug records name, each with the virtual register that holds it.
    watched: Vec<'s, (VReg, ir::Value)>,
    variable_ranges: Vec<'s, variables::VariableRange>,
}

/// After allocation, a block whose last instruction is no terminator jumps along its one edge.
#[derive(Clone, Copy, Debug)]
struct MBlock {
    /// In [`MFunction::sequence`] or, until allocation, in [`MFunction::insts`].
    insts: IxRange,
    /// In [`MFunction::lists`].
    params: IxRange,
    edges: IxRange,
    /// The block that is placed after this one.
    next: Packed<BlockId>,
    /// The last block that was selected for the innermost loop around this one.
    loop_end: BlockId,
    frequency: u32,
    /// How many loops are around it.
    depth: u16,
    cold: bool,
    /// A throw may arrive here.
    landing: bool,
    /// The top of a hot loop.
    aligned: bool,
    /// A merged tail, a copy or the moves of an edge: no one block of the IR describes it.
    synthetic: bool,
    /// A merged tail or a copy of one, whose origins stand for only one of the paths.
    merged: bool,
}

const ENTRY: BlockId = BlockId(0);

impl<'s> MFunction<'s> {
    pub fn is_allocated(&self) -> bool {
        self.allocation.is_some()
    }

    /// The number that the constant `value` is, if it is one of those that follow the IR's values: 0 and on, for
    /// telling a callee how many SSE registers hold arguments.
    #[inline]
    fn sse_count(&self, value: VReg) -> Option<usize> {
        value.index().checked_sub(self.source.value_count())
    }

    /// The bits of the constant `value`, unless it is an address.
    fn bits_of(&self, value: VReg) -> Option<u64> {
        let of_ir = || self.source.constant_of(ir::Value::new(value.index()));
        self.sse_count(value).map(|count| count as u64).or_else(of_ir)
    }

    /// The blocks in the order of emission.
    fn layout(&self) -> impl Iterator<Item = BlockId> {
        iter::successors(Some(ENTRY), |&block| self.blocks[block].next.get())
    }

    #[inline]
    fn insts_of(&self, block: BlockId) -> &[InstId] {
        &self.sequence[self.blocks[block].insts.range()]
    }

    #[inline]
    fn successors(&self, block: BlockId) -> impl ExactSizeIterator<Item = BlockId> {
        self.edges[self.blocks[block].edges.range()].iter().map(|edge| BlockId(edge.target))
    }

    /// Where an allocated block goes, if it ends in nothing but a jump.
    #[inline]
    fn jump_target(&self, block: BlockId) -> Option<BlockId> {
        let [edge] = &self.edges[self.blocks[block].edges.range()] else { return None };
        let last = self.insts_of(block).last();
        last.is_none_or(|&last| !self.insts[last].form.op.ends_block())
            .then_some(BlockId(edge.target))
    }

    /// Adds `block` to the layout, right after `previous`.
    fn insert_block(&mut self, previous: BlockId, block: MBlock) -> Fallible<BlockId> {
        let id = self.blocks.push(MBlock { next: self.blocks[previous].next, ..block })?;
        self.blocks[previous].next = id.into();
        Ok(id)
    }

    /// The edges of a block that only jumps to `target`.
    fn new_jump(&mut self, target: BlockId) -> Fallible<IxRange> {
        self.edges.push(VEdge { target: target.0, args: IxRange::default() })?;
        Ok(IxRange::new(self.edges.len() - 1, self.edges.len()))
    }

    /// The operands of an allocated instruction.
    #[inline]
    fn placed_of(&self, inst: InstId) -> &[Placed] {
        &self.placed[self.insts[inst].operands.range()]
    }

    #[inline]
    fn allocation(&self) -> &'s Allocation<'s> {
        self.allocation.expect("this stage comes after allocation")
    }

    /// The map of `inst`, if it is an allocated statepoint.
    #[inline]
    fn map_of(&self, inst: InstId) -> Option<&'s LiveRoots<'s>> {
        let allocation = self.allocation?;
        self.is_statepoint(inst).then(|| allocation.map_at(inst.index()))?
    }

    /// The registers that an allocated statepoint rewrites: all those in its map.
    #[inline]
    fn redefined_by(&self, inst: InstId) -> RegSet {
        let Some(map) = self.map_of(inst) else { return RegSet::EMPTY };
        map.pairs.iter().filter_map(|pair| pair.derived.reg()).fold(map.registers, RegSet::with)
    }

    #[inline]
    fn is_statepoint(&self, inst: InstId) -> bool {
        self.insts[inst].form.op.safepoint().is_some()
    }
}

#[cfg(test)]
mod tests;
