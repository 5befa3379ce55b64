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
//! leaves dead code behind, and only in what it has cut off an operand that is an alias.

use stillpoint_mem::{Arena, BitSet, Fallible, Packed};

use super::Knowledge;
use super::blocks::keep_only;
use super::fold::{self, Folded, Folding, UNCHANGED};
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
    tag: Tag,
}

/// A hash of a key, and the version of memory that goes with it. That is kept whole, since an instruction's key
/// may change after it has been entered.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Tag {
    hash: u32,
    version: Version,
}

const VACANT: Bucket = Bucket { inst: Packed::NONE, tag: Tag { hash: 0, version: 0 } };

#[inline]
fn tag_of(key: Node, version: Version) -> Tag {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = (key.summary().wrapping_mul(GOLDEN) >> 32) as u32;
    Tag { hash: hash.wrapping_add(version.wrapping_mul(GOLDEN as u32)), version }
}

/// The first bucket that is vacant or that `is_match` accepts, of those where `tag` may be. The probing is
/// quadratic.
#[inline]
fn probe(table: &mut [Bucket], tag: Tag, is_match: impl Fn(Value) -> bool) -> Option<&mut Bucket> {
    let mut at = tag.hash as usize;
    for step in 0..PROBES {
        at &= table.len() - 1;
        let bucket = table[at];
        if bucket.inst.get().is_none_or(|seen| bucket.tag == tag && is_match(seen)) {
            return Some(&mut table[at]);
        }
        at += step + 1;
    }
    None
}

struct Numbering<'s> {
    flow: &'s Flow<'s>,
    /// Open addressing, at most three quarters full.
    table: &'s mut [Bucket],
    /// How many more entries it takes.
    room: usize,
    arena: &'s Arena<'s>,
    history: MemorySsa<'s>,
    ranges: Option<Ranges<'s>>,
    reached: BitSet<'s, Block>,
    fuel: usize,
    /// How many branches have become jumps.
    cuts: usize,
}

/// Gives the number of branches that it turned into jumps. Any leaves `flow` out of date.
#[inline(never)]
pub(super) fn number_values(
    f: &mut Function<'_>,
    flow: &Flow<'_>,
    knowledge: Knowledge,
    arena: &Arena<'_>,
) -> Fallible<usize> {
    let buckets = f.value_count().max(4).next_power_of_two();
    let mut numbering = Numbering {
        flow,
        table: arena.slice(buckets, VACANT)?,
        room: buckets / 4 * 3,
        arena,
        history: MemorySsa::new(f, flow, arena)?,
        ranges: match knowledge {
            Knowledge::Local => None,
            Knowledge::Ranges { trust_tests } => Some(Ranges::new(f, flow, trust_tests, arena)?),
        },
        reached: arena.bits(f.blocks.len())?,
        fuel: FUEL * f.value_count(),
        cuts: 0,
    };
    for &block in flow.dominators.preorder() {
        if numbering.enter(f, block) {
            numbering.history.enter(f, flow, block)?;
            numbering.walk(f, block)?;
        }
    }
    Ok(numbering.cuts)
}

impl Numbering<'_> {
    /// Says whether `block` can still be reached, and replaces the parameters that get one value.
    fn enter(&mut self, f: &mut Function<'_>, block: Block) -> bool {
        let Flow { cfg, dominators, .. } = self.flow;
        let (edges, has_cuts) = (cfg.in_edges(block), self.cuts != 0);
        let is_open = |f: &Function<'_>, edge: Edge| {
            let from = f.edges[edge].from;
            !has_cuts
                || cfg.is_back_edge(f, edge)
                || (self.reached.contains(from) && f.out_edges(from).contains(edge))
        };
        let enters =
            |&edge: &Edge| !dominators.dominates(block, f.edges[edge].from) && is_open(f, edge);
        let above = dominators.parent(block).filter(|_| has_cuts);
        if above.is_some_and(|above| !self.reached.contains(above) || !edges.iter().any(enters)) {
            return false;
        }
        // In an irreducible cycle, what is open may come from a block that turns out to be cut off.
        let is_sound = !(has_cuts && self.flow.loops.is_irreducible());
        if is_sound && !f.params(block).is_empty() && !cfg.has_fixed_params(f, block) {
            let mut has_replaced = false;
            'params: for i in 0..f.params(block).len() {
                let (param, mut only) = (f.params(block)[i], None);
                for &edge in edges {
                    let arg = f.resolve(f.edge_args(edge)[i]);
                    if arg != param && is_open(f, edge) && *only.get_or_insert(arg) != arg {
                        continue 'params;
                    }
                }
                if let Some(only) = only {
                    f.replace(param, only);
                    has_replaced = true;
                }
            }
            if has_replaced {
                f.compact_params(block, edges);
            }
        }
        self.reached.insert(block)
    }

    fn walk(&mut self, f: &mut Function<'_>, block: Block) -> Fallible {
        self.ranges.as_mut().map_or(Ok(()), |ranges| ranges.enter(f, block))?;
        let (mut done, mut cursor) = (None, f.first(block));
        while let Some(inst) = cursor {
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
                    (done, cursor) = (Some(inst), f.next(inst));
                    continue;
                }
                Folded::Changed => self.fuel = self.fuel.saturating_sub(1),
                Folded::Value(value) => f.replace(inst, value),
                Folded::Nothing => f.remove(inst),
            }
            // A rule may have put new instructions in front.
            cursor = done.map_or(f.first(block), |done| f.next(done));
        }
        if let Some(edge) = taken_edge(f, block) {
            keep_only(f, block, edge);
            self.cuts += 1;
        }
        f.out_edges(block).for_each(|edge| f.resolve_edge_args(edge));
        self.ranges.as_mut().map_or(Ok(()), |ranges| ranges.leave(f))
    }

    /// Finds an instruction that `inst` repeats, or else notes it for those to come.
    #[inline(always)]
    fn look_up(&mut self, f: &mut Function<'_>, block: Block, inst: Value) -> Folding {
        let tag = match f[inst] {
            node @ Node::Binary { .. } => tag_of(node, 0),
            node @ Node::Unary { op, arg } if op.has(SEES_MOVES) && !is_unmoving(f, arg) => {
                tag_of(node, self.history.newest(AliasSet::POLL, |_| true).0)
            }
            node @ (Node::Unary { .. }
            | Node::Compare { .. }
            | Node::Overflows { .. }
            | Node::Select { .. }
            | Node::Mask { .. }) => tag_of(node, 0),
            Node::Guard { .. } | Node::Bounds { .. } => tag_of(key_of(f, inst), 0),
            Node::Load { access, .. } if access.is_volatile() => return UNCHANGED,
            node @ Node::Load { access, .. } if access.is_immutable() => tag_of(node, 0),
            node @ Node::Load { access, addr, offset } => {
                let span = Footprint { access, addr, offset };
                let misses = |store| {
                    Footprint::of(&f[store]).is_some_and(|other| span.is_disjoint(other, f))
                };
                let (version, store) =
                    self.history.newest(AliasSet::read_by(f, access, f.ty(inst)), misses);
                match store.map_or(UNCHANGED, |store| fold::forward(f, store, inst))? {
                    Folded::Unchanged => tag_of(node, version),
                    forwarded => return Ok(forwarded),
                }
            }
            _ => return UNCHANGED,
        };

        let Some(bucket) = probe(self.table, tag, |seen| is_same(f, seen, inst)) else {
            return UNCHANGED;
        };
        let dominates = |above| self.flow.dominators.dominates(above, block);
        match bucket.inst.get() {
            Some(seen) if seen != inst && f.block_of(seen).is_some_and(dominates) => {
                return Ok(if f.ty(inst) == Type::Void {
                    Folded::Nothing
                } else {
                    Folded::Value(seen)
                });
            }
            seen => self.room -= usize::from(seen.is_none()),
        }
        *bucket = Bucket { inst: inst.into(), tag };
        if self.room == 0 {
            self.grow()?;
        }
        UNCHANGED
    }

    #[cold]
    fn grow(&mut self) -> Fallible {
        let larger = self.arena.slice(2 * self.table.len(), VACANT)?;
        for &entry in self.table.iter().filter(|entry| entry.inst.is_some()) {
            if let Some(bucket) = probe(larger, entry.tag, |_| false) {
                *bucket = entry;
            }
        }
        self.room = self.table.len() / 4 * 3;
        self.table = larger;
        Ok(())
    }
}

#[inline(never)]
fn is_same(f: &Function<'_>, a: Value, b: Value) -> bool {
    key_of(f, a) == key_of(f, b) && f.ty(a) == f.ty(b)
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

#[cfg(test)]
mod tests {
    use super::{Bucket, Function, Tag, VACANT, probe};

    #[test]
    fn an_entry_of_another_version_is_not_found_though_its_hash_and_its_key_match() {
        let (mut table, tag) = ([VACANT; 4], Tag { hash: 1, version: 1 });
        table[1] = Bucket { inst: Function::CONTEXT.into(), tag };
        let mut finds = |tag| probe(&mut table, tag, |_| true).is_some_and(|it| it.inst.is_some());
        assert!(finds(tag) && !finds(Tag { version: 2, ..tag }));
    }
}
