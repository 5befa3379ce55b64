//! Folding and global value numbering (GVN), in one walk of the dominator tree. This is the core of
//! `simplify` and of `ranges`.
//!
//! ```text
//! before                    after
//!     a = mul x, 8              a = shl x, 3
//!     b = shl x, 3
//!     store [p], a              store [p], a
//!     c: i64 = load [p]
//!     d = sub c, b
//!     return d                  return 0
//! ```
//!
//! An instruction is folded until it stays as it is, then looked up in a hash table of those seen so
//! far. One that dominates it takes its place. The table needs no scopes: once the walk has left an
//! entry's subtree it never comes back, so the entry can be overwritten. What reads memory is looked up
//! together with its [`Version`] of it. Branches on constants become jumps, and what they cut off is
//! not walked.
//!
//! Needs the unreachable blocks cleared. Guarantees that stores, calls and faults keep their order. It
//! leaves dead code, and arguments on back edges that are aliases, for dead-code removal.

use stillpoint_mem::{Arena, BitSet, Fallible, Packed, hash_of};

use super::Knowledge;
use super::blocks::keep_only;
use super::fold::{self, Folded};
use super::memory::{AliasSet, Footprint, MemorySsa, Version};
use super::ranges::Ranges;
use crate::analysis::Flow;
use crate::ir::property::SEES_MOVES;
use crate::ir::{Block, Edge, Function, Node, Type, Value};

/// How many rewrites there may be for each node of the input. The rules need far fewer; this makes
/// termination plain.
const FUEL: usize = 16;

/// How many entries a look-up may try. An attacker can make all keys collide. One that finds no room
/// is forgotten, which only leaves an instruction in place.
const PROBES: usize = 24;

#[derive(Clone, Copy)]
struct Bucket {
    inst: Packed<Value>,
    /// The hash of the key plus the version, so that with equal keys it is equal only if that is.
    tag: u32,
}

const VACANT: Bucket = Bucket { inst: Packed::NONE, tag: 0 };

impl Bucket {
    /// The places that it may have in a table of `len` entries, by quadratic probing.
    fn places(self, len: usize) -> impl Iterator<Item = usize> {
        let home = self.tag.wrapping_mul(0x9e37_79b9).rotate_left(15) as usize;
        (0..PROBES).map(move |step| (home + step * (step + 1) / 2) & (len - 1))
    }
}

struct Numbering<'s> {
    flow: &'s Flow<'s>,
    /// Open addressing, at most three quarters full.
    table: &'s mut [Bucket],
    entries: usize,
    arena: &'s Arena<'s>,
    history: MemorySsa<'s>,
    ranges: Option<Ranges<'s>>,
    reached: BitSet<'s, Block>,
    fuel: usize,
    cut_edges: bool,
}

/// Says whether it removed any edge, which leaves `flow` out of date.
#[inline(never)]
pub(super) fn number_values(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    knowledge: Knowledge,
    arena: &Arena<'_>,
) -> Fallible<bool> {
    let mut numbering = Numbering {
        flow,
        table: arena.slice(f.value_count().max(4).next_power_of_two(), VACANT)?,
        entries: 0,
        arena,
        history: MemorySsa::new(f, flow, arena)?,
        ranges: match knowledge {
            Knowledge::Local => None,
            Knowledge::Ranges { trust_tests } => Some(Ranges::new(f, flow, trust_tests, arena)?),
        },
        reached: arena.bits(f.blocks.len())?,
        fuel: FUEL * f.value_count(),
        cut_edges: false,
    };
    for &block in flow.dominators.preorder() {
        if numbering.enter(f, block) {
            numbering.history.enter(f, flow, block)?;
            numbering.walk(f, block)?;
        }
    }
    if numbering.cut_edges {
        f.resolve_aliases();
    }
    Ok(numbering.cut_edges)
}

impl Numbering<'_> {
    /// Says whether `block` can still be reached, and replaces the parameters that get one value.
    fn enter(&mut self, f: &mut Function<'_>, block: Block) -> bool {
        let Flow { cfg, dominators, .. } = self.flow;
        let edges = cfg.in_edges(block);
        let is_open = |f: &Function<'_>, edge: Edge| {
            let from = f.edges[edge].from;
            !self.cut_edges
                || cfg.is_back_edge(f, edge)
                || (self.reached.contains(from) && f.out_edges(from).contains(edge))
        };
        let enters =
            |&edge: &Edge| !dominators.dominates(block, f.edges[edge].from) && is_open(f, edge);
        let above = dominators.parent(block);
        if above.is_some_and(|above| !self.reached.contains(above) || !edges.iter().any(enters)) {
            return false;
        }
        // In an irreducible cycle, what is open may come from a block that turns out to be cut off.
        let is_sound = !(self.cut_edges && self.flow.loops.is_irreducible());
        if is_sound && !f.params(block).is_empty() && !cfg.has_fixed_params(f, block) {
            for i in 0..f.params(block).len() {
                let param = f.params(block)[i];
                let open = edges.iter().filter(|&&edge| is_open(f, edge));
                let mut args =
                    open.map(|&edge| f.resolve(f.edge_args(edge)[i])).filter(|&arg| arg != param);
                if let Some(only) = args.next().filter(|&first| args.all(|arg| arg == first)) {
                    f.replace(param, only);
                }
            }
            f.compact_params(block, edges);
        }
        self.reached.insert(block)
    }

    fn walk(&mut self, f: &mut Function<'_>, block: Block) -> Fallible {
        self.ranges.as_mut().map_or(Ok(()), |ranges| ranges.enter(f, block))?;
        let mut done: Option<Value> = None;
        while let Some(inst) = done.map_or(f.first(block), |done| f.next(done)) {
            self.arena.step()?;
            f.resolve_operands(inst);
            let mut outcome = if self.fuel > 0 { fold::fold(f, inst)? } else { Folded::Unchanged };
            if outcome == Folded::Unchanged {
                outcome = self.look_up(f, block, inst)?;
            }
            if let (Folded::Unchanged, Some(ranges), 1..) = (outcome, &mut self.ranges, self.fuel) {
                outcome = ranges.fold(f, inst)?;
            }
            match outcome {
                Folded::Unchanged => {
                    self.ranges.as_mut().map_or(Ok(()), |ranges| ranges.pass(f, inst))?;
                    self.history.pass(&f[inst], inst)?;
                    done = Some(inst);
                }
                Folded::Changed => self.fuel = self.fuel.saturating_sub(1),
                Folded::Value(value) => f.replace(inst, value),
                Folded::Nothing => f.remove(inst),
            }
        }
        if let Some(edge) = taken_edge(f, block) {
            keep_only(f, block, edge);
            self.cut_edges = true;
        }
        f.out_edges(block).for_each(|edge| f.resolve_edge_args(edge));
        self.ranges.as_mut().map_or(Ok(()), |ranges| ranges.leave(f))
    }

    fn look_up(&mut self, f: &mut Function<'_>, block: Block, inst: Value) -> Fallible<Folded> {
        let version: Version = match f[inst] {
            Node::Unary { op, arg } if op.has(SEES_MOVES) && !is_unmoving(f, arg) => {
                self.history.newest(AliasSet::POLL, |_| true).0
            }
            Node::Unary { .. }
            | Node::Binary { .. }
            | Node::Compare { .. }
            | Node::Overflows { .. }
            | Node::Select { .. } => 0,
            Node::Guard { .. } | Node::Bounds { .. } | Node::Mask { .. } => 0,
            Node::Load { access, .. } if access.is_volatile() => return Ok(Folded::Unchanged),
            Node::Load { access, .. } if access.is_immutable() => 0,
            Node::Load { access, addr, offset } => {
                let span = Footprint { access, addr, offset };
                let misses = |store| {
                    Footprint::of(&f[store]).is_some_and(|other| span.is_disjoint(other, f))
                };
                let (version, store) =
                    self.history.newest(AliasSet::read_by(f, access, f.ty(inst)), misses);
                match store.map_or(Ok(Folded::Unchanged), |store| fold::forward(f, store, inst))? {
                    Folded::Unchanged => version,
                    forwarded => return Ok(forwarded),
                }
            }
            _ => return Ok(Folded::Unchanged),
        };

        let key = key_of(f, inst);
        let entry = Bucket {
            inst: inst.into(),
            tag: (hash_of(&key.summary()) as u32).wrapping_add(version),
        };
        for at in entry.places(self.table.len()) {
            let Some(seen) = self.table[at].inst.get() else {
                self.table[at] = entry;
                self.entries += 1;
                break;
            };
            if self.table[at].tag == entry.tag && key_of(f, seen) == key && f.ty(seen) == f.ty(inst)
            {
                let dominates = |above| self.flow.dominators.dominates(above, block);
                if seen != inst && f.block_of(seen).is_some_and(dominates) {
                    return Ok(if f.ty(inst) == Type::Void {
                        Folded::Nothing
                    } else {
                        Folded::Value(seen)
                    });
                }
                self.table[at] = entry;
                return Ok(Folded::Unchanged);
            }
        }
        if self.entries > self.table.len() / 4 * 3 {
            self.grow()?;
        }
        Ok(Folded::Unchanged)
    }

    #[cold]
    fn grow(&mut self) -> Fallible {
        let larger = self.arena.slice(2 * self.table.len(), VACANT)?;
        for &entry in self.table.iter().filter(|entry| entry.inst.is_some()) {
            if let Some(at) = entry.places(larger.len()).find(|&at| larger[at].inst.is_none()) {
                larger[at] = entry;
            }
        }
        self.table = larger;
        Ok(())
    }
}

/// What two instructions must share to be the same. For checks that is only what they test.
#[inline]
fn key_of(f: &Function<'_>, inst: Value) -> Node {
    match f[inst] {
        Node::Guard { args, .. } => Node::Branch { cond: f.list(args)[0] },
        Node::Bounds { width, args, .. } => {
            Node::Mask { width, args: [0, 1].map(|i| f.list(args)[i]) }
        }
        Node::Load { access, addr, offset } => Node::Load { access: access.pinned(), addr, offset },
        node => node,
    }
}

/// Whether `address` is of something that no collector moves: the context, or a slot.
pub(super) fn is_unmoving(f: &Function<'_>, address: Value) -> bool {
    matches!(f[f.split_constant(address).0], Node::Context | Node::SlotAddr(_))
}

/// The edge that a branch or a switch is sure to take.
pub(super) fn taken_edge(f: &Function<'_>, block: Block) -> Option<Edge> {
    let edges = f.out_edges(block);
    let index = match f[f.terminator(block)] {
        Node::Branch { cond } => u64::from(f.constant_of(cond)? == 0),
        Node::Switch { .. } if edges.len() == 1 => 0,
        Node::Switch { index } => f.constant_of(index)?,
        _ => return None,
    };
    Some(edges.at(index.min(edges.len() as u64 - 1) as usize))
}
