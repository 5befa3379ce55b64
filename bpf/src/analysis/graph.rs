//! The whole program in SSA form: what the solver annotates and lowering walks.
//!
//! Registers and promoted frame words are gone. Parameters and results are merges like any phi, so
//! that values flow between functions along ordinary edges.

use stillpoint_mem::{Fallible, Id, IdRange, IdVec, Memory, Packed, Vec, define_id};

use crate::model::{
    AluOp, AtomicOp, Builtin, Callee, Condition, FunctionId, Pc, Reg, Size, Static, UnaryOp, Width,
};

define_id! {
    /// A node of the graph, and the value that it gives.
    pub struct NodeId = "n"
}
define_id! {
    /// A block of the graph.
    pub struct SsaBlockId = "b"
}

/// The inputs of each are in parentheses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SsaOp {
    Const(i64),
    Address(Static, i32),
    /// So many bytes into the first value of the map with this index.
    MapValue(u32, i32),
    /// `r10`.
    Frame(FunctionId),
    /// The length of the entry's memory, in a function that only the host calls.
    Length,
    /// A parameter or a result.
    Formal,
    /// A merge of one variable at the start of a block, in a function that has refinements or not.
    Phi {
        variable: u8,
        refined: bool,
    },
    /// (left, right). A `Mov` is 32 bits wide and has its source twice.
    Alu(AluOp, Width),
    /// (value).
    Unary(UnaryOp, Width),
    /// (value), as a slot of less than a word keeps it.
    Truncate {
        size: Size,
        word: u8,
    },
    /// (value, old): the low half of a frame word that was `old`, after a store of the value there. The
    /// word keeps its owner unless the value has one.
    LowHalf,
    /// (value, other): the value, where comparing it with the other is known to give `holds`.
    Compared {
        condition: Condition,
        width: Width,
        holds: bool,
    },
    /// (pointer): the pointer, where an access at that offset is known to have succeeded.
    Accessed(i16),
    /// (value, other): the value, where an access at `value * scale + other + offset` has succeeded.
    Indexed {
        scale: u16,
        offset: i32,
    },
    /// (value, other): the value, which is `other + by` in its low `width` bits. That other has just been refined.
    Related {
        by: i32,
        width: Width,
    },
    /// (pointer).
    Load {
        size: Size,
        signed: bool,
        offset: i16,
    },
    /// (pointer, value).
    Store {
        size: Size,
        offset: i16,
    },
    /// (pointer, value, `r0`).
    Atomic {
        op: AtomicOp,
        width: Width,
        offset: i16,
    },
    /// (the arguments that it reads, then for a function its result, then for `callx` the target).
    Call(Callee),
}

impl SsaOp {
    /// Whether the node is its first input, with more known about it.
    pub fn is_refinement(self) -> bool {
        matches!(
            self,
            SsaOp::Compared { .. }
                | SsaOp::Accessed(_)
                | SsaOp::Indexed { .. }
                | SsaOp::Related { .. }
        )
    }

    pub fn is_merge(self) -> bool {
        matches!(self, SsaOp::Formal | SsaOp::Phi { .. })
    }

    pub fn has_effect(self) -> bool {
        matches!(
            self,
            SsaOp::Load { .. } | SsaOp::Store { .. } | SsaOp::Atomic { .. } | SsaOp::Call(_)
        )
    }

    /// How many of its first inputs it accesses memory through. Helpers are not counted.
    pub fn pointers(self) -> usize {
        match self {
            SsaOp::Call(Callee::Builtin(Builtin::Copy | Builtin::Compare)) => 2,
            SsaOp::Call(Callee::Builtin(Builtin::Fill)) => 1,
            _ => usize::from(self.access().is_some()),
        }
    }

    /// The offset and size of a load, store or atomic.
    pub fn access(self) -> Option<(i16, Size)> {
        match self {
            SsaOp::Load { offset, size, .. } | SsaOp::Store { offset, size } => {
                Some((offset, size))
            }
            SsaOp::Atomic { offset, width, .. } => Some((offset, width.into())),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SsaNode {
    pub op: SsaOp,
    pub pc: Pc,
    /// The first two, or [`NodeId::NONE`] for each that it lacks.
    pub inputs: [NodeId; 2],
    /// The others in `SsaGraph::further`, which end where those of the next node start.
    further: u32,
}

impl NodeId {
    /// The first node is a parameter of `callx`, which only ever flows into merges.
    pub const NONE: NodeId = NodeId(0);
}

#[derive(Clone, Copy, Debug)]
pub struct SsaEdge {
    pub target: SsaBlockId,
    /// Where the values for the target's phis start in `SsaGraph::merge_inputs`.
    pub merge_inputs: u32,
}

/// What a branch tests.
#[derive(Clone, Copy, Debug)]
pub struct BranchTest {
    pub condition: Condition,
    pub width: Width,
    pub operands: [NodeId; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Terminator {
    Jump(SsaEdge),
    /// The edges are the taken one and the other.
    Branch(BranchTest, [SsaEdge; 2]),
    Return(NodeId),
    /// It is never reached, since the block's last instruction ends the host's call.
    Unreachable,
}

impl Terminator {
    pub fn edges(&self) -> &[SsaEdge] {
        match self {
            Terminator::Jump(edge) => core::slice::from_ref(edge),
            Terminator::Branch(_, edges) => edges,
            Terminator::Return(_) | Terminator::Unreachable => &[],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SsaBlock {
    /// Every node of an earlier block is below this.
    pub start: NodeId,
    pub phis: IdRange<NodeId>,
    pub nodes: IdRange<NodeId>,
    pub terminator: Terminator,
    /// How many instructions it has.
    pub size: u32,
    /// The place of the terminator.
    pub last: Pc,
    /// A number that is at most the length of the entry's memory.
    pub length: NodeId,
    /// Whether the only way in is from the block before.
    pub continues: bool,
    /// The block that starts the innermost loop around it.
    pub header: Packed<SsaBlockId>,
    /// Whether it starts a loop that may write memory, in a block that no inner loop has.
    pub starts_writing_loop: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SsaFunction {
    /// In reverse postorder. Nothing jumps to the first.
    pub blocks: IdRange<SsaBlockId>,
    /// The frame words that are variables.
    pub promoted: u64,
    /// The frame words that may be accessed in memory, as far as the function alone shows.
    pub in_memory: u64,
    /// Whether `r10` is used as a value.
    pub address_taken: bool,
    /// The index of the context that it is called with, if only the host calls it.
    pub sole_entry: Option<usize>,
}

/// A value that is `base + constant` in its low `width` bits.
#[derive(Clone, Copy, Debug)]
pub struct Sum {
    pub base: NodeId,
    pub constant: i64,
    pub width: Width,
}

pub struct SsaGraph<'a> {
    /// See [`Assumptions::bounds_indices`](super::build::Assumptions::bounds_indices).
    pub bounds_indices: bool,
    pub nodes: IdVec<'a, NodeId, SsaNode>,
    pub blocks: IdVec<'a, SsaBlockId, SsaBlock>,
    pub functions: IdVec<'a, FunctionId, SsaFunction>,
    /// Each value that enters a merge, and that merge.
    pub merge_inputs: Vec<'a, (NodeId, NodeId)>,
    /// The nodes that have an effect, and those that are `Truncate`, in order.
    pub effects: Vec<'a, NodeId>,
    pub truncations: Vec<'a, NodeId>,
    /// The calls whose map is no constant but has one shape, in order, each with that shape.
    #[cfg(feature = "linux")]
    pub map_shapes: Vec<'a, (NodeId, u32)>,
    further: Vec<'a, NodeId>,
}

/// The parameters and the result of a function, or of all that `callx` may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Formals(usize);

impl Formals {
    pub const NODES: usize = Reg::PARAMETERS.len() + 1;
    pub const INDIRECT: Formals = Formals(0);

    pub fn of(function: FunctionId) -> Formals {
        Formals((function.index() + 1) * Self::NODES)
    }

    pub fn parameters(self) -> IdRange<NodeId> {
        IdRange::new(self.0, Reg::PARAMETERS.len())
    }

    pub fn result(self) -> NodeId {
        NodeId::new(self.0 + Reg::PARAMETERS.len())
    }
}

impl<'a> SsaGraph<'a> {
    /// A graph of boundaries alone, with room for the nodes of `insts` typical instructions.
    pub fn new(functions: usize, insts: usize, memory: Memory<'a>) -> Fallible<Self> {
        let formals = (functions + 1) * Formals::NODES;
        let mut nodes = IdVec::new(memory);
        nodes.raw().reserve_exact(formals + 2 * functions + 5 * insts / 4)?;
        let (op, pc, inputs) = (SsaOp::Formal, Pc::new(0), [NodeId::NONE; 2]);
        nodes.raw().resize(formals, SsaNode { op, pc, inputs, further: 0 })?;
        let mut blocks = IdVec::new(memory);
        blocks.raw().reserve_exact(2 * functions + insts / 4)?;
        Ok(SsaGraph {
            bounds_indices: false,
            #[cfg(feature = "linux")]
            map_shapes: Vec::new(memory),
            nodes,
            blocks,
            functions: IdVec::new(memory),
            merge_inputs: Vec::with_capacity(insts, memory)?,
            effects: Vec::with_capacity(insts / 3, memory)?,
            truncations: Vec::new(memory),
            further: Vec::new(memory),
        })
    }

    /// Adds a node that has no effect.
    #[inline]
    pub fn push(&mut self, op: SsaOp, pc: Pc, inputs: [NodeId; 2]) -> Fallible<NodeId> {
        self.nodes.pace()?;
        self.nodes.push(SsaNode { op, pc, inputs, further: self.further.len() as u32 })
    }

    #[inline]
    pub fn push_effect(&mut self, op: SsaOp, pc: Pc, inputs: &[NodeId]) -> Fallible<NodeId> {
        let first = [0, 1].map(|position| inputs.get(position).copied().unwrap_or(NodeId::NONE));
        let node = self.push(op, pc, first)?;
        if let [_, _, further @ ..] = inputs {
            further.iter().try_for_each(|&input| self.further.push(input))?;
        }
        self.effects.push(node).map(|()| node)
    }

    #[inline]
    pub fn op(&self, node: NodeId) -> SsaOp {
        self.nodes[node].op
    }

    /// The inputs after the first two.
    pub fn further_inputs(&self, node: NodeId) -> &[NodeId] {
        let next = self.nodes.get(NodeId::new(node.index() + 1));
        let end = next.map_or(self.further.len(), |next| next.further as usize);
        &self.further[self.nodes[node].further as usize..end]
    }

    #[inline]
    pub fn input(&self, node: NodeId, position: usize) -> NodeId {
        let node = &self.nodes[node];
        match position.checked_sub(node.inputs.len()) {
            None => node.inputs[position],
            Some(later) => self.further[node.further as usize + later],
        }
    }

    /// Puts what `replace` gives in the place of each value that a block uses, apart from those on its edges.
    pub fn replace_inputs(&mut self, block: SsaBlockId, replace: impl Fn(NodeId) -> NodeId) {
        let replace_all = |nodes: &mut [NodeId]| nodes.iter_mut().for_each(|it| *it = replace(*it));
        for node in self.blocks[block].nodes {
            let (start, count) =
                (self.nodes[node].further as usize, self.further_inputs(node).len());
            replace_all(&mut self.nodes[node].inputs);
            replace_all(&mut self.further[start..][..count]);
        }
        let block = &mut self.blocks[block];
        block.length = replace(block.length);
        match &mut block.terminator {
            Terminator::Jump(_) | Terminator::Unreachable => {}
            Terminator::Branch(test, _) => replace_all(&mut test.operands),
            Terminator::Return(value) => *value = replace(*value),
        }
    }

    /// The node that `node` refines.
    #[inline]
    pub fn refined(&self, node: NodeId) -> Option<NodeId> {
        self.op(node).is_refinement().then(|| self.input(node, 0))
    }

    /// `node` without its refinements.
    #[inline]
    pub fn root(&self, mut node: NodeId) -> NodeId {
        while let Some(parent) = self.refined(node) {
            node = parent;
        }
        node
    }

    /// The nearest node that both are or refine.
    pub fn common(&self, mut a: NodeId, mut b: NodeId) -> Option<NodeId> {
        while a != b {
            (a, b) = (a.min(b), self.refined(a.max(b))?);
        }
        Some(a)
    }

    /// How many nodes `node` is or refines.
    pub fn depth(&self, node: NodeId) -> usize {
        self.refinements(node).count()
    }

    /// Whether `node` is refined by a branch.
    pub fn is_compared(&self, node: NodeId) -> bool {
        self.refinements(node).any(|op| matches!(op, SsaOp::Compared { .. }))
    }

    /// The operations of `node` and of all that it refines, latest first.
    fn refinements(&self, node: NodeId) -> impl Iterator<Item = SsaOp> {
        core::iter::successors(Some(node), |&node| self.refined(node)).map(|node| self.op(node))
    }

    /// The offset of the earliest access through `node` that is known to have succeeded.
    pub fn accessed_at(&self, node: NodeId) -> Option<i16> {
        let offset = |op| if let SsaOp::Accessed(offset) = op { Some(offset) } else { None };
        self.refinements(node).filter_map(offset).last()
    }

    pub fn constant(&self, node: NodeId) -> Option<i64> {
        if let SsaOp::Const(value) = self.op(node) { Some(value) } else { None }
    }

    /// The first map that is like all those which the call `node` may pass, if it passes no constant and they are alike.
    #[cfg_attr(not(feature = "linux"), allow(unused_variables))]
    pub fn map_shape(&self, node: NodeId) -> Option<usize> {
        #[cfg(feature = "linux")]
        if let Ok(at) = self.map_shapes.binary_search_by_key(&node, |it| it.0) {
            return Some(self.map_shapes[at].1 as usize);
        }
        None
    }

    /// The inputs of `node`, if it is or refines `op` on 64 bits.
    pub fn operands(&self, node: NodeId, op: AluOp) -> Option<[NodeId; 2]> {
        let node = &self.nodes[self.root(node)];
        matches!(node.op, SsaOp::Alu(it, Width::W64) if it == op).then_some(node.inputs)
    }

    /// What `node` is made from, a few additions of constants and changes of its high half back.
    pub fn as_sum(&self, node: NodeId) -> Sum {
        const STEPS: usize = 4;
        let mut sum = Sum { base: self.root(node), constant: 0, width: Width::W64 };
        for _ in 0..STEPS {
            let SsaNode { op, inputs: [from, by], .. } = self.nodes[sum.base];
            let (added, width) = match (op, self.constant(by)) {
                (SsaOp::Alu(AluOp::Add, Width::W64), Some(by)) => (by, sum.width),
                (SsaOp::Alu(AluOp::Add, Width::W32), Some(by)) => ((by as i32).into(), Width::W32),
                (
                    SsaOp::Alu(AluOp::Mov, _)
                    | SsaOp::Unary(UnaryOp::SignExtend(Size::B4) | UnaryOp::ZeroExtend(Size::B4), _)
                    | SsaOp::Truncate { size: Size::B4, .. }
                    | SsaOp::LowHalf,
                    _,
                ) => (0, Width::W32),
                _ => break,
            };
            sum = Sum { base: self.root(from), constant: sum.constant.wrapping_add(added), width };
        }
        sum
    }

    /// Whether the operation of `node` alone shows that its high half is zero.
    pub fn is_half(&self, node: NodeId) -> bool {
        matches!(
            self.op(self.root(node)),
            SsaOp::Alu(_, Width::W32)
                | SsaOp::Load { size: Size::B1 | Size::B2 | Size::B4, signed: false, .. }
                | SsaOp::LowHalf
        )
    }

    /// Whether `pointer` is the result of an allocation, or that plus a number.
    pub fn allocates(&self, pointer: NodeId) -> bool {
        let is_new = |&node: &NodeId| {
            self.op(self.root(node)) == SsaOp::Call(Callee::Builtin(Builtin::Allocate))
        };
        is_new(&pointer)
            || self.operands(pointer, AluOp::Add).is_some_and(|it| it.iter().any(is_new))
    }

    /// The value that an edge gives each phi of its target, and that phi.
    pub fn phi_inputs(&self, edge: SsaEdge) -> &[(NodeId, NodeId)] {
        &self.merge_inputs[edge.merge_inputs as usize..][..self.blocks[edge.target].phis.len()]
    }
}
