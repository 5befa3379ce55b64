//! A light memory SSA: what has been written on the way to each point of a walk of the dominator tree.
//!
//! The history is a list of writes, newest first, whose tails are shared between blocks. Where paths
//! join, one entry stands for all that they may have written. Two loads of one address agree if the
//! same entry is the newest that may overlap it, and if that is a store there, it has their value.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table};

use crate::analysis::{Flow, Loop};
use crate::ir::{Access, AliasClass, BinaryOp, Block, Function, Node, Type, Value};

/// How many writes a load looks past.
const LOOK_BACK: usize = 24;
/// How many blocks are read between a join's predecessor and its dominator.
const JOIN_DEPTH: usize = 24;

/// A set of alias classes. Classes share its bits, which is only ever too cautious.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct AliasSet(u64);

impl AliasSet {
    pub const ALL: Self = AliasSet(u64::MAX);
    /// What a poll may write, wherever it ends up.
    pub const POLL: Self = Self::of(AliasClass::COLLECTOR);

    pub const fn of(class: AliasClass) -> Self {
        if class.0 == AliasClass::ANY.0 { Self::ALL } else { AliasSet(1 << (class.0 % 64)) }
    }

    /// What a load of `ty` may read. A number may be a reference in disguise, which a poll updates.
    #[inline]
    pub fn read_by(f: &Function<'_>, access: Access, ty: Type) -> Self {
        let is_updated = f.polls_change_numbers && !ty.has_refs();
        AliasSet(Self::of(access.class()).0 | if is_updated { Self::POLL.0 } else { 0 })
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// What `node` may write. A load is not merged across what another thread may be waiting on.
    #[inline]
    pub fn written_by(node: &Node) -> Self {
        match *node {
            Node::Store { access, .. } => Self::of(access.class()),
            Node::Poll { .. } => Self::POLL,
            Node::Atomic { .. } | Node::CompareExchange { .. } | Node::Fence => Self::ALL,
            Node::Call { .. } | Node::Invoke { .. } => Self::ALL,
            _ => AliasSet(0),
        }
    }

    /// What each loop may write, its poll included.
    pub fn of_loops<'s>(
        f: &Function<'_>,
        flow: &Flow<'_>,
        arena: &'s Arena<'s>,
    ) -> Fallible<Table<'s, Loop, Self>> {
        let mut written = arena.table(flow.loops.ids().len(), Self::POLL)?;
        for &block in flow.cfg.rpo() {
            if let Some(this) =
                flow.loops.innermost(block).filter(|&this| written[this] != Self::ALL)
            {
                let set = &mut written[this];
                f.insts(block).for_each(|inst| set.add(Self::written_by(&f[inst])));
            }
        }
        for this in flow.loops.ids() {
            if let (Some(parent), inner) = (flow.loops.parent(this), written[this]) {
                written[parent].add(inner);
            }
        }
        Ok(written)
    }
}

/// An entry of the history. Entry 0 is the function's start.
pub(super) type Version = u32;

#[derive(Clone, Copy)]
struct Write {
    classes: AliasSet,
    /// The store, if the entry is just that.
    store: Packed<Value>,
    before: Version,
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    at_end: Version,
    /// What may be written from the end of the block's dominator to its own.
    written: AliasSet,
}

pub(super) struct MemorySsa<'s> {
    writes: ArenaVec<'s, Write>,
    blocks: Table<'s, Block, BlockState>,
    loops: Table<'s, Loop, AliasSet>,
    block: Block,
}

impl<'s> MemorySsa<'s> {
    pub fn new(f: &Function<'_>, flow: &Flow<'_>, arena: &'s Arena<'s>) -> Fallible<Self> {
        let mut writes = arena.vec();
        writes.push(Write { classes: AliasSet::ALL, store: Packed::NONE, before: 0 })?;
        let blocks = arena.table(f.blocks.len(), BlockState::default())?;
        Ok(MemorySsa {
            writes,
            blocks,
            loops: AliasSet::of_loops(f, flow, arena)?,
            block: Function::ENTRY,
        })
    }

    /// Starts `block`. Every block with a forward edge to it has been walked.
    pub fn enter(&mut self, f: &Function<'_>, flow: &Flow<'_>, block: Block) -> Fallible {
        self.block = block;
        let Some(dominator) = flow.dominators.parent(block) else { return Ok(()) };
        let mut written = AliasSet::default();
        for &edge in flow.cfg.in_edges(block) {
            let from = f.edges[edge].from;
            if from == dominator || written == AliasSet::ALL {
                continue;
            }
            if flow.cfg.is_back_edge(f, edge) {
                let closed =
                    flow.loops.headed_by(block).filter(|&this| flow.loops.contains(this, from));
                written.add(closed.map_or(AliasSet::ALL, |this| self.loops[this]));
                continue;
            }
            let path = flow.dominators.ancestors(from);
            for (depth, on) in path.take_while(|&on| on != dominator).enumerate() {
                written.add(if depth < JOIN_DEPTH {
                    self.blocks[on].written
                } else {
                    AliasSet::ALL
                });
                if written == AliasSet::ALL {
                    break;
                }
            }
        }
        self.blocks[block].at_end = self.blocks[dominator].at_end;
        self.push(written, Packed::NONE)
    }

    /// Notes what `inst`, the next instruction of the block, may write.
    #[inline]
    pub fn pass(&mut self, node: &Node, inst: Value) -> Fallible {
        let store = matches!(node, Node::Store { .. }).then_some(inst);
        self.push(AliasSet::written_by(node), store.into())
    }

    #[inline]
    fn push(&mut self, classes: AliasSet, store: Packed<Value>) -> Fallible {
        if classes != AliasSet::default() {
            let state = &mut self.blocks[self.block];
            self.writes.push(Write { classes, store, before: state.at_end })?;
            state.at_end = self.writes.len() as Version - 1;
            state.written.add(classes);
        }
        Ok(())
    }

    /// The newest entry that may write `classes`, other than the stores that `misses` rules out, and
    /// its store if it is one.
    #[inline]
    pub fn newest(
        &self,
        classes: AliasSet,
        misses: impl Fn(Value) -> bool,
    ) -> (Version, Option<Value>) {
        let mut version = self.blocks[self.block].at_end;
        for _ in 0..LOOK_BACK {
            let write = self.writes[version as usize];
            if write.classes.overlaps(classes) && !write.store.get().is_some_and(&misses) {
                return (version, write.store.get());
            }
            version = write.before;
        }
        (version, None)
    }
}

/// The bytes that a load or a store touches.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub access: Access,
    pub addr: Value,
    pub offset: i32,
}

impl Footprint {
    pub fn of(node: &Node) -> Option<Footprint> {
        match *node {
            Node::Load { access, addr, offset }
            | Node::Store { access, args: [addr, _], offset } => {
                Some(Footprint { access, addr, offset })
            }
            _ => None,
        }
    }

    /// Whether no byte can be in both.
    pub fn is_disjoint(self, other: Footprint, f: &Function<'_>) -> bool {
        let ends_before = |a: Footprint, b: Footprint| {
            i64::from(a.offset) + i64::from(a.access.size()) <= b.offset.into()
        };
        let slot = |span: Footprint| match f[span.addr] {
            Node::Binary { op: BinaryOp::Offset, args: [base, _] } => f[base],
            node => node,
        };
        !self.access.class().may_overlap(other.access.class())
            || (self.addr == other.addr && (ends_before(self, other) || ends_before(other, self)))
            || matches!((slot(self), slot(other)), (Node::SlotAddr(a), Node::SlotAddr(b)) if a != b)
    }
}
