//! Chooses how each word is kept, once the facts are known.
//!
//! It needs solved facts. It guarantees that all the words which one load, store or atomic can reach suit
//! its [`WordKind`], and that an object with a pair has a second array.
//!
//! The solver has marked the cells that must hold their bits. Since one instruction treats all that
//! it reaches alike, that mark spreads along the accesses until nothing changes. A cell that may
//! have an owner is then a pair if it is marked, and a reference if not. Any other is a number; it
//! can share an instruction with references because it is then always zero, as null is.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Id, find_root};

use super::graph::{NodeId, SsaOp};
use super::range::Range;
use super::{Analysis, may_be_raw};
use crate::abi::ObjectId;
use crate::model::{Builtin, Callee, Parameter};

/// The longest that a memory function does inline.
pub const INLINE_BYTES: u32 = 64;

/// How the words that an instruction reaches are kept.
///
/// A memory function may reach words of all kinds. It has `Pair` only if it is short, and reaches no
/// reference and no context. Then each direct object has a second array, on a side that may have owners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordKind {
    Number,
    Reference,
    Pair,
}

/// Some cells of a segment.
#[derive(Clone, Copy)]
struct CellSet {
    object: ObjectId,
    segment: u32,
    cells: u64,
}

impl Analysis<'_> {
    /// Says whether it finished within the budget.
    #[inline(never)]
    pub(super) fn choose_layouts(&mut self, arena: &Arena<'_>) -> Fallible<bool> {
        for id in self.cells.objects.all.ids() {
            if self.cells.objects.all[id].exposed {
                self.make_general(id);
            }
        }
        let has_context = self.code.contexts.iter().any(|context| context.has_packet());
        if !has_context && self.cells.objects.segments.iter().all(|segment| segment.pointers == 0) {
            return Ok(true);
        }
        let (mut reaches, mut accesses) = (arena.vec(), arena.vec());
        for position in 0..self.graph.effects.len() {
            arena.step()?;
            let node = self.graph.effects[position];
            if self.graph.op(node).pointers() == 0 {
                continue;
            }
            let start = reaches.len();
            let needs_bits = self.collect(node, &mut reaches)?;
            if self.cells.sets.is_over_budget() {
                return Ok(false);
            }
            if reaches.len() > start || self.graph.op(node).access().is_none() {
                accesses.push((node, start..reaches.len(), needs_bits))?;
            }
        }

        let segments = &mut self.cells.objects.segments;
        let mut changed = true;
        while core::mem::take(&mut changed) {
            self.cells.sets.work += reaches.len();
            if self.cells.sets.is_over_budget() {
                return Ok(false);
            }
            // The memory functions look each word up, and so spread nothing.
            let single =
                accesses.iter_mut().filter(|(node, ..)| self.graph.op(*node).access().is_some());
            for (_, group, needs_bits) in single {
                let group = &reaches[group.clone()];
                *needs_bits |=
                    group.iter().any(|it| segments[it.segment.index()].needs_bits & it.cells != 0);
                for reach in group.iter().filter(|_| *needs_bits) {
                    let marked = &mut segments[reach.segment.index()].needs_bits;
                    changed |= reach.cells & !*marked != 0;
                    *marked |= reach.cells;
                }
            }
        }

        for (node, group, needs_bits) in &accesses {
            let group = &reaches[group.clone()];
            let holds =
                |reach: &CellSet| segments[reach.segment.index()].pointers & reach.cells != 0;
            if self.graph.op(*node).access().is_none() {
                let has_references =
                    |it: &CellSet| segments[it.segment.index()].references() & it.cells != 0;
                if group.iter().any(has_references) {
                    self.word_kinds[*node] = WordKind::Reference;
                } else if self.word_kinds[*node] == WordKind::Number && group.iter().any(holds) {
                    self.word_kinds[*node] = WordKind::Pair;
                }
            } else if self.word_kinds[*node] == WordKind::Pair || group.iter().any(holds) {
                self.word_kinds[*node] =
                    if *needs_bits { WordKind::Pair } else { WordKind::Reference };
                for reach in group.iter().filter(|_| *needs_bits) {
                    self.cells.objects.all[reach.object].has_pairs = true;
                }
            }
        }
        for object in self.cells.objects.all.values_mut() {
            let own = &segments[object.segments.start as usize..object.segments.end as usize];
            object.has_pairs |= own.iter().any(|segment| segment.pairs() != 0);
        }
        Ok(true)
    }

    /// The length of a memory function, if it is a constant that can be done inline.
    pub fn inline_length(&self, node: NodeId) -> Option<u32> {
        let len = self.bits(self.graph.input(node, 2)).as_constant()?;
        u32::try_from(len).ok().filter(|len| (1..=INLINE_BYTES).contains(len))
    }

    /// Makes true what [`WordKind`] says of the memory functions that still reach pairs.
    #[inline(never)]
    pub(super) fn prepare_memory_functions(&mut self) {
        for position in 0..self.graph.effects.len() {
            let node = self.graph.effects[position];
            if self.word_kinds[node] == WordKind::Pair && self.graph.op(node).access().is_none() {
                self.prepare_memory_function(node);
            }
        }
    }

    fn prepare_memory_function(&mut self, node: NodeId) {
        let op = self.graph.op(node);
        let sides = self.graph.nodes[node].inputs.into_iter().take(op.pointers());
        let Some(len) = self.inline_length(node) else {
            self.word_kinds[node] = WordKind::Reference;
            return;
        };
        for pointer in sides.filter(|_| op != SsaOp::Call(Callee::Builtin(Builtin::Compare))) {
            if !self.is_plain_data(pointer, Range::constant(len.into())) {
                for target in self.cells.sets.get(self.facts[pointer].owners) {
                    let object = &mut self.cells.objects.all[target.object];
                    object.has_pairs |= !object.segments.is_empty();
                }
            }
        }
    }

    /// Makes every word of an object a pair.
    pub(super) fn make_general(&mut self, object: ObjectId) {
        for index in self.cells.objects.segment_ids(object) {
            let segment = &mut self.cells.objects.segments[index];
            (segment.accessed, segment.pointers, segment.needs_bits) = [segment.all(); 3].into();
            self.cells.objects.all[object].has_pairs = true;
        }
    }

    /// Lists what a node reaches, and says whether it may also reach memory whose cells do not count. It pays
    /// for each segment, and so for the later steps that look at the same ones.
    fn collect(&mut self, node: NodeId, reaches: &mut ArenaVec<'_, CellSet>) -> Fallible<bool> {
        let op = self.graph.op(node);
        let (mut outside, mut work) = (false, 0);
        for position in 0..op.pointers() {
            let pointer = self.facts[self.graph.input(node, position)];
            let footprint = self.footprint(node, position);
            outside |= may_be_raw(self.settings, pointer.number);
            let objects = &self.cells.objects;
            for target in self.cells.sets.get(pointer.owners) {
                let object = &objects.all[target.object];
                let at = object.inside(target.offset.add(footprint.offset), footprint.width);
                // A loan that may be read-only may also be writable, and must never get a bare reference.
                outside |= object.is_lent() && !at.is_empty();
                let is_general = self.cells.holds_anything(target.object) && !at.is_empty();
                let segments = if is_general {
                    0..0
                } else {
                    objects.segments_at(target.object, at, footprint.width)
                };
                work += segments.len();
                if is_general || target.object == objects.any_exposed() {
                    outside = true;
                    if self.word_kinds[node] == WordKind::Number {
                        self.word_kinds[node] = WordKind::Pair;
                    }
                }
                if object.may_be_read_only
                    && matches!(op, SsaOp::Store { .. } | SsaOp::Atomic { .. })
                {
                    continue;
                }
                if objects.may_be_context(target.object) && !at.is_empty() {
                    self.word_kinds[node] =
                        op.access().map_or(WordKind::Reference, |_| WordKind::Pair);
                }
                for segment in segments {
                    let cells = objects.segments[segment].reach(at, footprint.width);
                    reaches.push(CellSet {
                        object: target.object,
                        segment: segment as u32,
                        cells,
                    })?;
                }
            }
        }
        self.cells.sets.work += work;
        Ok(outside && op.access().is_some())
    }

    /// Puts the objects that one access may reach in one region. So are all loans, and all that is exposed.
    pub(super) fn group_regions(&mut self) {
        let regions = &mut self.regions[..];
        (0..).zip(regions.iter_mut()).for_each(|(object, region)| *region = object);
        let loans = self.cells.objects.all.iter().filter(|(_, object)| object.is_lent());
        loans.for_each(|(id, _)| regions[id.index()] = 0);
        let (objects, any) = (&self.cells.objects.all, self.cells.objects.any_exposed());
        let mut unite = |a: ObjectId, b: ObjectId| {
            let [a, b] = [a, b].map(|it| find_root(regions, it.index() as u32));
            regions[a.max(b).index()] = a.min(b);
        };
        objects.iter().filter(|(_, object)| object.exposed).for_each(|(id, _)| unite(id, any));
        let graph = &self.graph;
        for &node in &graph.effects {
            // Compiled code does some helpers' accesses itself, such as that of an array's key.
            let parameters = match graph.op(node) {
                SsaOp::Call(Callee::Helper(helper)) => &self.code.helpers[helper].parameters[..],
                _ => &[],
            };
            let is_bytes =
                |&at: &usize| matches!(parameters[at], Some(Parameter::In(_) | Parameter::Out(_)));
            for at in (0..graph.op(node).pointers()).chain((0..parameters.len()).filter(is_bytes)) {
                for pair in self.cells.sets.get(self.facts[graph.input(node, at)].owners).windows(2)
                {
                    unite(pair[0].object, pair[1].object);
                }
            }
        }
        (0..regions.len()).for_each(|object| regions[object] = find_root(regions, object as u32));
    }
}
