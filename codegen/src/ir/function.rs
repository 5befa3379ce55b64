//! A function's body, and the ways to read it. `edit` has the ways to change it.

use core::iter;
use core::ops::{Deref, Index, Range};

use stillpoint_mem::{Fallible, HashIndex, Id, IdRange, IdVec, Memory, Packed, Vec};

use super::call::CallView;

use super::node::{NodeLinks, Operands};
use super::{
    Block, CallData, CallKind, CallSite, Condition, DebugRecord, Edge, FrameState, Func, List,
    Node, Place, PlaceData, Slot, Type, Value,
};

/// A piece of the frame whose address the function can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotData {
    /// The size in bytes.
    pub size: u32,
    /// The alignment: a power of two, up to 16.
    pub align: u32,
    /// The offset of the first root, a multiple of 8.
    pub roots_at: u32,
    /// How many words from there on hold base references. They are null on entry, and are roots at
    /// every safepoint. The rest of the slot starts undefined.
    pub roots: u32,
    /// Thins the roots out: word `i` of them is one only if bit `i % 128` is set.
    pub root_mask: u128,
}

impl SlotData {
    /// A slot that holds no references.
    pub const fn plain(size: u32, align: u32) -> Self {
        SlotData { size, align, roots_at: 0, roots: 0, root_mask: u128::MAX }
    }

    /// A slot of `count` references.
    pub const fn of_roots(count: u32) -> Self {
        Self::plain(count.saturating_mul(8), 8).with_roots(0, count)
    }

    /// The same slot with `count` references from `offset` on.
    #[must_use]
    pub const fn with_roots(self, offset: u32, count: u32) -> Self {
        SlotData { roots_at: offset, roots: count, ..self }
    }

    /// The same slot with only the roots that `mask` picks.
    #[must_use]
    pub const fn with_root_mask(self, mask: u128) -> Self {
        SlotData { root_mask: mask, ..self }
    }

    /// The roots, as the offset and the number of words of each unbroken run.
    pub fn root_runs(self) -> impl Iterator<Item = (u32, u32)> {
        let is_root = move |word: &u32| self.root_mask >> (word % 128) & 1 != 0;
        let mut end = 0;
        iter::from_fn(move || {
            let start = (end..self.roots).find(is_root)?;
            end = (start..self.roots).find(|word| !is_root(word)).unwrap_or(self.roots);
            Some((self.roots_at + start * 8, end - start))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockData {
    pub(super) params: List,
    pub(super) first: Packed<Value>,
    pub(super) last: Packed<Value>,
    pub(super) edges: IdRange<Edge>,
    /// Seldom runs, so it is placed out of line and values are spilled here first.
    pub cold: bool,
    /// Part of an inlined allocation, barrier or poll: its back edges get no poll.
    pub no_polls: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct EdgeData {
    pub from: Block,
    pub to: Block,
    pub args: List,
}

/// The edges of a function, which only its own methods can change. Those that a terminator no longer
/// has stay here, unused.
pub(crate) struct EdgeTable<'a>(pub(super) IdVec<'a, Edge, EdgeData>);

impl<'a> Deref for EdgeTable<'a> {
    type Target = IdVec<'a, Edge, EdgeData>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What a function has ever contained, so that a pass with nothing to do costs nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contents {
    /// A float or a `ref2`.
    pub vectors: bool,
    pub popcnt: bool,
    pub rounding: bool,
    pub overflows: bool,
    /// A test of a tag, an unwind edge or an `unreachable`. See [`Function::speculates`].
    pub side_exits: bool,
    pub offsets: bool,
    pub addresses: bool,
    pub guards: bool,
    /// A bounds check or a mask.
    pub bounds: bool,
    pub divisions: bool,
    /// A cut to 32 bits, however it is spelled.
    pub truncations: bool,
    pub polls: bool,
    /// A slot that inlined callees use in turn, each with alias classes of its own. A load may then
    /// not be put off past a store just because their classes differ.
    pub shared_slots: bool,
}

/// The body of a function. A block with no instructions has been removed, or was never filled.
pub(crate) struct Function<'a> {
    pub id: Func,
    pub(super) nodes: IdVec<'a, Value, Node>,
    pub(super) types: IdVec<'a, Value, Type>,
    pub(super) links: IdVec<'a, Value, NodeLinks>,
    /// It is only as long as it has to be, so a front end that gives no places pays nothing for them.
    pub(super) value_places: IdVec<'a, Value, Packed<Place>>,
    pub(super) floating: HashIndex<'a>,
    /// How many instructions the blocks have.
    pub(super) instructions: u32,
    /// The values of every [`List`].
    pub(super) pool: Vec<'a, Value>,
    pub blocks: IdVec<'a, Block, BlockData>,
    pub edges: EdgeTable<'a>,
    /// Counts the changes to the graph of blocks, so that an analysis knows when it is out of date.
    pub(super) revision: u64,
    pub slots: IdVec<'a, Slot, SlotData>,
    pub calls: IdVec<'a, CallSite, CallData>,
    pub deopt_frames: Vec<'a, FrameState>,
    pub places: IdVec<'a, Place, PlaceData>,
    /// Within a block, in the order in which they hold.
    pub debug_records: Vec<'a, DebugRecord>,
    /// Empty until statepoints are resolved. See [`Function::base_of`].
    pub bases: IdVec<'a, Value, Packed<Value>>,
    /// Empty until statepoints are resolved. See [`Function::is_derived`].
    pub derived: IdVec<'a, Value, bool>,
    pub contents: Contents,
    /// Whether polls have been placed and calls marked as statepoints.
    pub polled: bool,
    /// Whether a number that is loaded from memory may be a reference that a poll updates.
    pub polls_change_numbers: bool,
}

impl<'a> Function<'a> {
    pub const ENTRY: Block = Block(0);
    /// The one [`Node::Context`].
    pub const CONTEXT: Value = Value(0);

    /// A function that has only an empty entry block without parameters.
    pub fn new(memory: Memory<'a>, id: Func) -> Fallible<Self> {
        let mut function = Function {
            id,
            nodes: IdVec::new(memory),
            types: IdVec::new(memory),
            links: IdVec::new(memory),
            value_places: IdVec::new(memory),
            floating: HashIndex::new(memory),
            instructions: 0,
            pool: Vec::new(memory),
            blocks: IdVec::new(memory),
            edges: EdgeTable(IdVec::new(memory)),
            revision: 0,
            slots: IdVec::new(memory),
            calls: IdVec::new(memory),
            deopt_frames: Vec::new(memory),
            places: IdVec::new(memory),
            debug_records: Vec::new(memory),
            bases: IdVec::new(memory),
            derived: IdVec::new(memory),
            contents: Contents::default(),
            polled: false,
            polls_change_numbers: true,
        };
        function.create(Node::Context, Type::I64)?;
        function.add_block()?;
        Ok(function)
    }

    pub fn try_clone(&self) -> Fallible<Self> {
        let memory = self.memory();
        Ok(Function {
            nodes: self.nodes.try_clone()?,
            types: self.types.try_clone()?,
            links: self.links.try_clone()?,
            value_places: self.value_places.try_clone()?,
            floating: self.floating.try_clone()?,
            pool: Vec::from_slice(&self.pool, memory)?,
            blocks: self.blocks.try_clone()?,
            edges: EdgeTable(self.edges.try_clone()?),
            slots: self.slots.try_clone()?,
            calls: self.calls.try_clone()?,
            deopt_frames: Vec::from_slice(&self.deopt_frames, memory)?,
            places: self.places.try_clone()?,
            debug_records: Vec::from_slice(&self.debug_records, memory)?,
            bases: self.bases.try_clone()?,
            derived: self.derived.try_clone()?,
            ..*self
        })
    }

    pub fn memory(&self) -> Memory<'a> {
        *self.deopt_frames.allocator()
    }

    /// A number that changes whenever the graph of blocks does.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// How many nodes there are, dead ones too: the size of a side table of values.
    #[inline]
    pub fn value_count(&self) -> usize {
        self.nodes.len()
    }

    /// How many parameters, operands, edges and arguments its code has, with its slots and deopt frames.
    pub fn entry_count(&self) -> usize {
        let of_block = |block| {
            let operands = self.insts(block).map(|inst| self.operands(inst).len());
            let edges = self.out_edges(block).map(|edge| 1 + self.edge_args(edge).len());
            self.params(block).len() + operands.sum::<usize>() + edges.sum::<usize>()
        };
        self.blocks.ids().map(of_block).sum::<usize>() + self.slots.len() + self.deopt_frames.len()
    }

    pub fn instruction_count(&self) -> usize {
        let counted = || self.blocks.ids().map(|block| self.insts(block).count()).sum();
        debug_assert_eq!(self.instructions as usize, counted());
        self.instructions as usize
    }

    pub fn values(&self) -> IdRange<Value> {
        self.nodes.ids()
    }

    /// The node and the type of each value.
    pub fn typed_nodes(&self) -> impl Iterator<Item = (&Node, &Type)> {
        self.nodes.values().iter().zip(self.types.values())
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.types[value]
    }

    /// The bits of `value`, zero-extended, if it is a constant.
    #[inline]
    pub fn constant_of(&self, value: Value) -> Option<u64> {
        match self[value] {
            Node::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The bits of `value`, sign-extended, if it is a constant.
    #[inline]
    pub fn signed_constant_of(&self, value: Value) -> Option<i64> {
        self.constant_of(value).map(|bits| self.ty(value).signed(bits))
    }

    /// The value that stands for `value` now.
    #[inline]
    pub fn resolve(&self, mut value: Value) -> Value {
        while let Node::Alias(target) = self[value] {
            value = target;
        }
        value
    }

    /// The operands of `inst`. A terminator also uses the arguments of its block's edges.
    #[inline]
    pub fn operands(&self, inst: Value) -> &[Value] {
        match self[inst].operands() {
            Operands::Inline(values) => values,
            Operands::Pooled(&list) => self.list(list),
        }
    }

    /// The block of an instruction or a parameter, or of the call that gives a result.
    #[inline]
    pub fn block_of(&self, value: Value) -> Option<Block> {
        match self[value] {
            Node::Result { call, .. } => self.links[call].block.get(),
            _ => self.links[value].block.get(),
        }
    }

    /// Whether `value` is an instruction or a parameter of some block.
    #[inline]
    pub fn is_placed(&self, value: Value) -> bool {
        self.links[value].block.is_some()
    }

    /// Whether `inst` knows that it is in `block`, after `previous`.
    #[inline]
    pub fn is_linked(&self, inst: Value, block: Block, previous: Option<Value>) -> bool {
        let links = &self.links[inst];
        (links.block == block.into()) & (links.prev == previous.into())
    }

    #[inline]
    pub fn place_of(&self, inst: Value) -> Packed<Place> {
        self.value_places.get(inst).copied().unwrap_or_default()
    }

    /// The place of `inst`, and then those of the calls that it was inlined at.
    pub fn places_of(&self, inst: Value) -> impl Iterator<Item = &PlaceData> {
        let data = |place: Packed<Place>| self.places.get(place.get()?);
        iter::successors(data(self.place_of(inst)), move |place| data(place.caller))
    }

    #[inline]
    pub fn params(&self, block: Block) -> &[Value] {
        self.list(self.blocks[block].params)
    }

    #[inline]
    pub fn first(&self, block: Block) -> Option<Value> {
        self.blocks[block].first.get()
    }

    #[inline]
    pub fn last(&self, block: Block) -> Option<Value> {
        self.blocks[block].last.get()
    }

    /// The last instruction of a block that is known to be complete.
    #[inline]
    pub fn terminator(&self, block: Block) -> Value {
        self.last(block).expect("a verified block has a terminator")
    }

    #[inline]
    pub fn next(&self, inst: Value) -> Option<Value> {
        self.links[inst].next.get()
    }

    #[inline]
    pub fn prev(&self, inst: Value) -> Option<Value> {
        self.links[inst].prev.get()
    }

    /// The first instruction that runs once `value` is defined. One that floats has none.
    pub fn after_definition(&self, value: Value) -> Option<Value> {
        match self[value] {
            Node::Param { .. } => self.first(self.block_of(value)?),
            Node::Result { call, .. } => self.next(call),
            _ => self.next(value),
        }
    }

    /// The instructions of `block` in order, the terminator too.
    #[inline]
    pub fn insts(&self, block: Block) -> impl Iterator<Item = Value> + use<'_, 'a> {
        let mut cursor = self.blocks[block].first;
        iter::from_fn(move || cursor.get().inspect(|&inst| cursor = self.links[inst].next))
    }

    /// The instructions of `block` from the last to the first.
    #[inline]
    pub fn insts_rev(&self, block: Block) -> impl Iterator<Item = Value> + use<'_, 'a> {
        let mut cursor = self.blocks[block].last;
        iter::from_fn(move || cursor.get().inspect(|&inst| cursor = self.links[inst].prev))
    }

    /// The edges out of `block`, in the order that its terminator gives them. Two may share a target.
    #[inline]
    pub fn out_edges(&self, block: Block) -> IdRange<Edge> {
        self.blocks[block].edges
    }

    #[inline]
    pub fn edge_args(&self, edge: Edge) -> &[Value] {
        self.list(self.edges[edge].args)
    }

    /// The block that the edge at `index` out of `block` leads to.
    pub fn successor(&self, block: Block, index: usize) -> Block {
        self.edges[self.out_edges(block).at(index)].to
    }

    /// Whether this looks like the code of a dynamic language, whose checks are branches. Only such code
    /// pays for the passes that copy blocks.
    pub fn speculates(&self) -> bool {
        self.contents.side_exits || self.contents.overflows || !self.deopt_frames.is_empty()
    }

    /// A quick test: every cycle has an edge that does not lead to a later block.
    pub fn may_have_cycles(&self) -> bool {
        self.edges.values().iter().any(|edge| edge.to <= edge.from)
    }

    /// The parts of a `Call` or an `Invoke`.
    #[inline]
    pub fn call(&self, inst: Value) -> Option<CallView<'_>> {
        let (Node::Call { site, args } | Node::Invoke { site, args }) = self[inst] else {
            return None;
        };
        let data = &self.calls[site];
        let (target, rest) = self.list(args).split_at(data.callee.is_none().into());
        let (arguments, deopt) = rest.split_at(data.arguments as usize);
        let frames = Range { start: data.frames.0 as usize, end: data.frames.1 as usize };
        let target = target.first().copied();
        Some(CallView { data, target, arguments, frames: &self.deopt_frames[frames], deopt })
    }

    /// The deopt frames of a call or a poll, outermost first, and the values of all of them in a row.
    #[inline]
    pub fn deopt(&self, inst: Value) -> (&[FrameState], &[Value]) {
        match self[inst] {
            Node::Poll { first_frame, frames, args } => {
                (&self.deopt_frames[first_frame as usize..][..frames.into()], self.list(args))
            }
            _ => self.call(inst).map_or((&[], &[]), |call| (call.frames, call.deopt)),
        }
    }

    /// The tail call that ends `block`, but for the return of its results.
    #[inline]
    pub fn tail_call(&self, block: Block) -> Option<Value> {
        let is_tail = |&inst: &Value| matches!(self[inst], Node::Call { site, .. } if self.calls[site].is_tail);
        self.prev(self.last(block)?).filter(is_tail)
    }

    /// Whether `flag` says if `operation` overflows.
    pub fn is_overflow_of(&self, flag: Value, operation: Value) -> bool {
        matches!(self[flag], Node::Overflows { op, args } if self[operation] == Node::Binary { op: op.wrapping(), args })
    }

    /// The `Overflows` that `cond` tests, and whether `cond` holds if it does.
    #[inline]
    pub fn overflow_test(&self, cond: Value) -> Option<(Value, bool)> {
        let (flag, holds) = match self[cond] {
            Node::Compare { cond: cond @ (Condition::Eq | Condition::Ne), args: [flag, zero] }
                if self.constant_of(zero) == Some(0) =>
            {
                (flag, cond == Condition::Ne)
            }
            _ => (cond, true),
        };
        matches!(self[flag], Node::Overflows { .. }).then_some((flag, holds))
    }

    /// The results of a `Call`. No other node has any.
    #[inline]
    pub fn results(&self, inst: Value) -> IdRange<Value> {
        let count = match self[inst] {
            Node::Call { site, .. } => self.calls[site].results,
            _ => 0,
        };
        IdRange::new(inst.index() + 1, count as usize)
    }

    /// Whether `inst` has a map of the references that are live across it.
    #[inline]
    pub fn is_safepoint(&self, inst: Value) -> bool {
        let node = self[inst];
        matches!(node, Node::Poll { .. })
            || node.call_site().is_some_and(|site| self.calls[site].statepoint)
    }

    /// Whether `inst` is a safepoint, or may be made one.
    #[inline]
    pub fn may_collect(&self, inst: Value) -> bool {
        let node = self[inst];
        let is_leaf = |site: CallSite| self.calls[site].kind == CallKind::Leaf;
        matches!(node, Node::Poll { .. }) || node.call_site().is_some_and(|site| !is_leaf(site))
    }

    /// The base of a derived reference that is live across a safepoint, or is among a safepoint's
    /// deopt values. The base may be a constant, and the pair then never moves.
    ///
    /// A back end keeps the base alive at each such safepoint and lists the pair. It must not look
    /// through such a value to its operands, which may be derived and have no base recorded.
    #[inline]
    pub fn base_of(&self, value: Value) -> Option<Value> {
        self.bases.get(value).and_then(|base| base.get())
    }

    /// Whether `value` is a derived reference. One that has no base is dead at every safepoint.
    #[inline]
    pub fn is_derived(&self, value: Value) -> bool {
        self.derived.get(value).is_some_and(|&derived| derived)
    }

    /// The instruction that `record` now stands before, unless its code is gone.
    pub fn debug_anchor(&self, record: &DebugRecord) -> Option<Value> {
        self.follow_record(record).and_then(|(inst, is_exact)| is_exact.then_some(inst))
    }

    /// The instruction that now follows the place of `record`, and whether no other path leads
    /// there. One may, if the record's block has been [bypassed](Self::bypass_block).
    pub fn follow_record(&self, record: &DebugRecord) -> Option<(Value, bool)> {
        let (mut inst, mut is_exact) = (record.before.get()?, true);
        while !self.is_placed(inst) {
            (inst, is_exact) = match (self.next(inst), self[inst]) {
                (Some(next), _) => (next, is_exact),
                (None, Node::Alias(onward)) if self.ty(inst) == Type::Void => (onward, false),
                (None, _) => return None,
            };
        }
        Some((inst, is_exact))
    }
}

impl Index<Value> for Function<'_> {
    type Output = Node;

    #[inline]
    fn index(&self, value: Value) -> &Node {
        &self.nodes[value]
    }
}
