//! The whole-program analysis of managed eBPF. `docs/internals/analysis.md` describes it.
//!
//! It needs a validated [`Bytecode`]. It gives the program in SSA form, and facts that hold in every
//! run of every call of an instance: the owners and offsets that each value may have, how each word
//! of memory is kept, and what must live in the heap. It only ever removes work. Where owners grow
//! too many to follow it gives up on those objects alone. If its budget runs out even so there are no
//! facts, and lowering emits the general form.
//!
//! | step | in | on |
//! | --- | --- | --- |
//! | SSA form | `slots`, `cfg`, `build`, `map_shapes` | `graph` |
//! | facts, to a fixed point | `solve`, `worklist`, `widen`, `lockstep`, `transfer`, `cells`, `fields`, `exposed`, `fixed_point` | `range`, `fact`, `objects`, `segment` |
//! | decisions, in this order | `layout`, `frames`, `demand` with `owner_liveness`, `escape`, `bare_values`, `raw_loans` | |
//! | answers for lowering | `query` | |

mod bare_values;
mod build;
mod cells;
mod cfg;
mod demand;
mod escape;
mod exposed;
mod fact;
mod fields;
#[cfg(debug_assertions)]
mod fixed_point;
mod frames;
mod graph;
mod helpers;
mod layout;
mod lockstep;
#[cfg(feature = "linux")]
mod map_shapes;
mod objects;
mod owner_liveness;
mod query;
mod range;
mod raw_loans;
mod segment;
mod slots;
mod solve;
mod transfer;
mod widen;
mod worklist;

pub use demand::Demand;
pub use graph::{
    BranchTest, Formals, NodeId, SsaBlock, SsaBlockId, SsaEdge, SsaGraph, SsaNode, SsaOp,
    Terminator,
};
pub use layout::{INLINE_BYTES, WordKind};
pub use objects::{AbstractObject, MAX_LOAN, Objects};
pub use query::PointerFacts;
pub use range::{Range, gcd};
pub use segment::Segment;
pub use transfer::{keeps_owner, stays_below};

use core::mem::take;

use stillpoint_mem::{Arena, Fallible, Id, IdVec, Memory, Unique, Vacant, Vec};

use self::build::Assumptions;
use self::cells::Cells;
use self::fact::{Fact, PointsToSets};
use self::objects::MAX_ALLOCATION;
use self::query::ValueFlags;
use crate::abi::ObjectId;
use crate::model::{Bytecode, FunctionId, NULL_PAGE, Parameter};

/// How hard to try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// No facts.
    None,
    /// Branches and checks refine values only in the functions that point into their frames. The
    /// budget is small.
    Coarse,
    Precise,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub effort: Effort,
    /// Without checks, any number may be an address.
    pub checked: bool,
    /// Lowering masks each offset by what is known of its owners, so no branch or check may rule out
    /// some of those: a processor that speculates gets past it with the others.
    pub masked: bool,
    /// Whether lent memory is such a number, and has no owner. The analysis decides that.
    pub raw_loans: bool,
    /// For tests: the step from which every set of several owners is exposed, as if the budget were short.
    pub impatient_from: Option<u16>,
}

/// Whether to do what only pays on the opt tier. A host that leaves that out wants less code more than speed.
pub const IS_THOROUGH: bool = cfg!(feature = "opt");

/// The steps that the analysis may take for any program, and for each instruction of it.
const BASE_BUDGET: usize = 200_000;
const COARSE_BUDGET: usize = 32;
const PRECISE_BUDGET: usize = 128;
/// The most steps, and instructions, for which it is worth starting again for the bounds of indices. A larger
/// program nearly always has some index that nothing bounds, and one is enough.
const BOUNDING_WORK: usize = 20_000;
const BOUNDING_INSTS: usize = 2_000;

fn budget(code: &Bytecode<'_>, effort: Effort) -> usize {
    let pointers: usize = code.data.values().iter().map(|data| data.pointers.len()).sum();
    let rate = if effort == Effort::Coarse { COARSE_BUDGET } else { PRECISE_BUDGET };
    BASE_BUDGET + rate * (code.insts.len() + pointers)
}

pub struct Analysis<'a> {
    pub code: &'a Bytecode<'a>,
    pub settings: Settings,
    pub graph: SsaGraph<'a>,
    /// Whether a call may resize the packet, and whether one may end a loan.
    pub resizes_packet: bool,
    pub ends_loans: bool,
    /// For each node that accesses memory.
    pub word_kinds: IdVec<'a, NodeId, WordKind>,
    pub demands: IdVec<'a, NodeId, Demand>,
    pub flags: IdVec<'a, NodeId, ValueFlags>,
    /// Empty if nothing is known.
    facts: IdVec<'a, NodeId, Fact>,
    cells: Cells<'a>,
    /// For each object.
    regions: Vec<'a, u32>,
}

enum AttemptResult {
    Done,
    /// A pointer reaches a frame word that was made a variable.
    Retry,
    /// An index with no known bound has made pairs, or reaches such a word.
    Unbounded,
    Abandoned,
}

impl<'a> Analysis<'a> {
    /// The result is boxed, to spare the stack.
    pub fn new(
        code: &'a Bytecode<'a>,
        settings: Settings,
        memory: Memory<'a>,
    ) -> Fallible<Unique<'a, Self>> {
        let analysis = Self::with_settings(code, settings, memory)?;
        if settings.checked || !analysis.loans_can_be_raw() {
            return Ok(analysis);
        }
        drop(analysis);
        Self::with_settings(code, Settings { raw_loans: true, ..settings }, memory)
    }

    #[inline(never)]
    fn with_settings(
        code: &'a Bytecode<'a>,
        settings: Settings,
        memory: Memory<'a>,
    ) -> Fallible<Unique<'a, Self>> {
        let mut aliased = Vec::filled(code.functions.len(), 0, memory)?;
        // Whether each attempt is conservative. One that is promotes nothing that a pointer could
        // reach, and so needs no other.
        let mut attempts: &[bool] = match settings.effort {
            Effort::None => &[],
            Effort::Coarse => &[false, true],
            Effort::Precise => &[false, false, false, false, false, false, true],
        };
        // Few programs need more for the bounds of their indices, so only those pay for it.
        let (mut may_bound_indices, mut bounds_indices) =
            (settings.effort == Effort::Precise, false);
        while let &[conservative, ref later @ ..] = attempts {
            let assumptions = Assumptions {
                aliased: &aliased,
                conservative,
                effort: settings.effort,
                bounds_indices,
            };
            let mut analysis = Self::unsolved(code, settings, assumptions, memory)?;
            match analysis.solve(&mut aliased, take(&mut may_bound_indices), memory)? {
                AttemptResult::Done => return Ok(analysis),
                AttemptResult::Retry => attempts = later,
                AttemptResult::Unbounded => bounds_indices = true,
                AttemptResult::Abandoned if bounds_indices => bounds_indices = false,
                AttemptResult::Abandoned => break,
            }
        }
        let assumptions = Assumptions {
            aliased: &aliased,
            conservative: true,
            effort: Effort::None,
            bounds_indices: false,
        };
        let mut analysis = Self::unsolved(code, settings, assumptions, memory)?;
        analysis.assume_the_worst(memory).map(|()| analysis)
    }

    #[inline(never)]
    fn unsolved(
        code: &'a Bytecode<'a>,
        settings: Settings,
        assumptions: Assumptions<'_>,
        memory: Memory<'a>,
    ) -> Fallible<Unique<'a, Self>> {
        #[cfg_attr(not(feature = "linux"), allow(unused_mut))]
        let mut graph = build::build(code, assumptions, memory)?;
        #[cfg(feature = "linux")]
        if assumptions.effort != Effort::None {
            map_shapes::find(code, &mut graph, memory)?;
        }
        let objects = Objects::new(code, &graph, settings.checked, memory)?;
        let (mut word_kinds, demands, flags) =
            (IdVec::new(memory), IdVec::new(memory), IdVec::new(memory));
        word_kinds.raw().resize(graph.nodes.len(), WordKind::Number)?;
        let regions = Vec::filled(objects.all.len(), 0, memory)?;
        let mut sets =
            PointsToSets::new(budget(code, settings.effort), code.insts.len() / 4, memory)?;
        if let Some(step) = settings.impatient_from.filter(|_| cfg!(feature = "testing")) {
            (sets.patience, sets.affordable) = (step.into(), 1);
        }
        let (facts, cells) =
            (IdVec::new(memory), Cells::new(objects, &code.contexts, sets, memory)?);
        let place = Vacant::new(memory)?;
        let [resizes_packet, ends_loans] =
            [Parameter::Packet, Parameter::EndedLoan].map(|it| code.may_pass(it));
        let analysis = Analysis {
            code,
            settings,
            graph,
            resizes_packet,
            ends_loans,
            word_kinds,
            demands,
            flags,
            facts,
            cells,
            regions,
        };
        Ok(place.fill(analysis))
    }

    #[inline(never)]
    fn solve(
        &mut self,
        aliased: &mut [u64],
        may_bound_indices: bool,
        memory: Memory<'a>,
    ) -> Fallible<AttemptResult> {
        let (code, settings) = (self.code, self.settings);
        match solve::solve(code, &self.graph, &mut self.cells, settings, memory)? {
            Some(facts) => self.facts = facts,
            None => return Ok(AttemptResult::Abandoned),
        }
        let arena = Arena::new(memory);
        if !self.choose_layouts(&arena)? {
            return Ok(AttemptResult::Abandoned);
        }
        // The host may link its own objects, whether or not the program ever sees them.
        self.make_general(ObjectId::HOST);
        let is_small = self.cells.sets.work <= BOUNDING_WORK && code.insts.len() <= BOUNDING_INSTS;
        if IS_THOROUGH && may_bound_indices && is_small && self.has_unbounded_index() {
            return Ok(AttemptResult::Unbounded);
        }
        if self.reaches_variables(aliased) {
            return Ok(AttemptResult::Retry);
        }
        self.find_mere_indices()?;
        self.cut_frames(&arena)?;
        self.find_flags();
        // The fast tier has no use for alias classes.
        if settings.effort != Effort::Coarse {
            self.group_regions();
        }
        self.find_demands(&arena)?;
        if IS_THOROUGH {
            self.prepare_memory_functions();
        }
        self.find_escapes(&arena)?;
        self.find_bare_values(&arena)?;
        Ok(AttemptResult::Done)
    }

    /// Whether an access may leave the array that it is meant for, and that has a price.
    fn has_unbounded_index(&self) -> bool {
        let objects = self.objects();
        self.graph.effects.iter().any(|&node| {
            let Some((offset, size)) = self.graph.op(node).access() else { return false };
            self.cells.sets.get(self.facts[self.graph.input(node, 0)].owners).iter().any(|target| {
                let (object, at) = (&objects.all[target.object], target.offset.plus(offset.into()));
                let reaches_variable = objects.function_of_frame(target.object).is_some_and(|it| {
                    self.frame_words(it).accessed & self.graph.functions[it].promoted != 0
                });
                (reaches_variable || self.word_kinds[node] == WordKind::Pair)
                    && at.stride != 0
                    && !object.exposed
                    && (at.lo < 0 || object.max_size < MAX_ALLOCATION)
                    && object.inside(at, size.bytes()) != at
            })
        })
    }

    /// Adds the frame words that must be in memory, and says whether any of them is a variable.
    fn reaches_variables(&self, aliased: &mut [u64]) -> bool {
        for &id in &self.graph.truncations {
            let node = &self.graph.nodes[id];
            if let SsaOp::Truncate { word, .. } = node.op
                && !self.facts[self.graph.input(id, 0)].owners.is_empty()
            {
                aliased[self.code.function_at(node.pc).index()] |= 1 << word;
            }
        }
        self.graph.functions.iter().fold(false, |wrong, (function, body)| {
            aliased[function.index()] |= self.frame_words(function).accessed;
            wrong | (aliased[function.index()] & body.promoted != 0)
        })
    }

    #[inline(never)]
    fn assume_the_worst(&mut self, memory: Memory<'a>) -> Fallible {
        self.flags.raw().resize(self.graph.nodes.len(), ValueFlags::UNKNOWN)?;
        self.word_kinds.values_mut().fill(WordKind::Pair);
        for id in self.cells.objects.all.ids() {
            self.make_general(id);
            let objects = &mut self.cells.objects;
            let frame =
                objects.function_of_frame(id).map(|function| self.graph.functions[function]);
            let is_large = objects.is_large_frame(id);
            let object = &mut objects.all[id];
            object.in_heap |=
                object.is_lent() || is_large || frame.is_some_and(|body| body.address_taken);
            if let Some(body) = frame {
                objects.segments[object.segments.start as usize].accessed = body.in_memory;
                if !body.address_taken {
                    objects.cut_frame(id);
                }
            }
        }
        self.find_demands(&Arena::new(memory))
    }

    pub fn objects(&self) -> &Objects<'a> {
        &self.cells.objects
    }

    pub fn frame_words(&self, function: FunctionId) -> &Segment {
        &self.objects().segments_of(self.objects().frame(function))[0]
    }

    /// Whether there are facts.
    pub fn is_solved(&self) -> bool {
        !self.facts.is_empty()
    }
}

/// Whether a value with these bits and no owner can be accessed through.
fn may_be_raw(settings: Settings, number: Range) -> bool {
    !settings.checked && !number.within(-(NULL_PAGE as i64), NULL_PAGE as i64)
}

#[cfg(test)]
mod range_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod transfer_tests;
