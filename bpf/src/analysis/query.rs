//! The questions that lowering asks. With no facts, each gets the answer that is always safe.
//!
//! An answer that lets lowering leave something out holds in every run. `stays_in_one_object` alone is
//! a guess, and only chooses between two correct forms.

use core::iter;

use stillpoint_mem::{Fallible, Id};

use super::demand::Demand;
use super::fact::{Fact, Pointee};
use super::graph::{BranchTest, Formals, NodeId, SsaBlockId, SsaOp};
use super::layout::WordKind;
use super::objects::{AbstractObject, MAX_LOAN};
use super::range::Range;
use super::solve::helper_numbers;
use super::transfer::NEVER_NULL;
use super::{Analysis, IS_THOROUGH, may_be_raw};
use crate::abi::ObjectId;
use crate::model::{AluOp, Condition, NULL_PAGE, Origin, Size, Width};

/// The facts of a node, in brief.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub struct ValueFlags {
    pub may_have_owner: bool,
    pub may_lack_owner: bool,
    /// Whether it may be a frame on the stack, whose header compiled code writes over and over.
    pub may_be_frame: bool,
    /// Whether it is a [piece](Fact::is_piece), and so most likely a number.
    pub is_piece: bool,
    /// Whether its numbers seem to be null plus the offsets that it has from its owners.
    pub is_pointer_or_null: bool,
    /// Whether it is the sum of a pointer and a piece whose owner cannot win.
    outweighs_piece: bool,
    /// Whether it is a phi that seems to get another owner on a way round its loop.
    takes_new_owners: bool,
    /// Whether its high half is zero.
    pub(super) is_half: bool,
    /// The least and the most that is worth demanding of it.
    pub(super) demands: (Demand, Demand),
    has_constant_word: bool,
    is_known: bool,
}

impl ValueFlags {
    pub const UNKNOWN: ValueFlags = ValueFlags {
        may_have_owner: true,
        may_lack_owner: true,
        may_be_frame: true,
        is_piece: false,
        is_pointer_or_null: false,
        outweighs_piece: false,
        takes_new_owners: false,
        is_half: false,
        demands: (Demand::Bits, Demand::Owner),
        has_constant_word: false,
        is_known: false,
    };

    fn of_number(number: Range) -> ValueFlags {
        ValueFlags {
            may_have_owner: false,
            may_lack_owner: !number.is_empty(),
            may_be_frame: false,
            is_piece: false,
            is_pointer_or_null: false,
            outweighs_piece: false,
            takes_new_owners: false,
            is_half: number.fits(Size::B4, false),
            demands: (Demand::Half, Demand::Bits),
            has_constant_word: number.stride == 0,
            is_known: number.stride == 0,
        }
    }

    /// Such an owner costs nothing, and offsets are cheaper than bits, so it is always demanded.
    fn has_fixed_owner(self) -> bool {
        self.demands.0 == Demand::Owner
    }
}

/// What holds of all the owners that a value may have.
#[derive(Clone, Copy, Debug)]
pub struct PointerFacts {
    /// The bits when it has no owner.
    pub number: Range,
    pub offset: Range,
    pub size: Range,
    /// The least size, counting one that is not a constant as 0. No branch has a say in it.
    pub static_size: i64,
    /// What each virtual address is a multiple of.
    pub align: u32,
    /// The element size, if all are allocations that agree in it.
    pub element: Option<u32>,
    /// Whether one may be a descriptor.
    pub may_be_lent: bool,
    /// Whether one may be an object whose bytes start at its reference.
    pub may_be_direct: bool,
    pub may_be_read_only: bool,
    pub may_be_written: bool,
    pub may_be_remembered: bool,
    pub may_be_context: bool,
    /// Whether another CPU may write one.
    pub may_be_shared: bool,
    /// Whether they are values of maps, whose references are their addresses and have no header.
    pub is_bare: bool,
    pub only_functions: bool,
}

impl PointerFacts {
    const UNKNOWN: PointerFacts = PointerFacts {
        number: Range::FULL,
        offset: Range::FULL,
        size: Range::new(0, MAX_LOAN),
        static_size: 0,
        align: 1,
        element: None,
        may_be_lent: true,
        may_be_direct: true,
        may_be_read_only: true,
        may_be_written: true,
        may_be_remembered: true,
        may_be_context: true,
        may_be_shared: true,
        is_bare: false,
        only_functions: false,
    };

    const OF_NO_OWNER: PointerFacts = PointerFacts {
        number: Range::EMPTY,
        offset: Range::EMPTY,
        size: Range::EMPTY,
        static_size: MAX_LOAN,
        align: NULL_PAGE as u32,
        element: None,
        may_be_lent: false,
        may_be_direct: false,
        may_be_read_only: false,
        may_be_written: false,
        may_be_remembered: false,
        may_be_context: false,
        may_be_shared: false,
        is_bare: false,
        only_functions: true,
    };

    /// Whether the bits are outside the null page whenever there is an owner.
    pub fn is_null_only_without_owner(&self) -> bool {
        self.offset.within(NEVER_NULL.0, NEVER_NULL.1)
    }
}

impl Analysis<'_> {
    fn targets(&self, fact: &Fact) -> impl Iterator<Item = (&Pointee, &AbstractObject)> {
        let targets = self.cells.sets.get(fact.owners).iter();
        targets.map(|target| (target, &self.cells.objects.all[target.object]))
    }

    /// Marks the sums from which the solver has left out the owner of a piece. It asks what the solver
    /// asked, so it must come before frames are cut.
    pub(super) fn find_mere_indices(&mut self) -> Fallible {
        self.flags.raw().resize(self.facts.len(), ValueFlags::UNKNOWN)?;
        for (id, node) in self.graph.nodes.iter() {
            if matches!(node.op, SsaOp::Alu(AluOp::Add, Width::W64)) {
                let [left, right] = node.inputs.map(|it| &self.facts[it]);
                self.flags[id].outweighs_piece = self.cells.outweighs_piece(left, right);
            }
        }
        Ok(())
    }

    /// Works out the other answers that lowering wants of every node.
    pub(super) fn find_flags(&mut self) {
        for (node, fact) in self.facts.iter() {
            let outweighs_piece = self.flags[node].outweighs_piece;
            self.flags[node] = match fact.owners.is_empty() {
                true => ValueFlags::of_number(fact.number),
                false => ValueFlags { outweighs_piece, ..self.flags_of_pointer(fact) },
            };
        }
        for &(source, merge) in self.graph.merge_inputs.iter().filter(|_| IS_THOROUGH) {
            if source > merge
                && self.may_have_owner(source)
                && matches!(self.graph.op(merge), SsaOp::Phi { .. })
            {
                let base = self.base_of(source, NodeId::NONE);
                let is_old = matches!(self.graph.op(base), SsaOp::Phi { .. });
                self.flags[merge].takes_new_owners |= !is_old;
            }
        }
    }

    fn flags_of_pointer(&self, fact: &Fact) -> ValueFlags {
        let may_lack_owner = !fact.number.is_empty();
        let first = self.cells.sets.at(fact.owners, 0);
        let word = Range::constant(first.offset.lo);
        let mut has_constant_word = !may_lack_owner || fact.number == word;
        let (mut may_be_frame, mut lo, mut hi) = (false, -(NULL_PAGE as i64), NULL_PAGE as i64);
        for (target, object) in self.targets(fact) {
            may_be_frame |= object.origin == Origin::Frame && !object.persistent;
            has_constant_word &= target.offset == word;
            if target.offset != Range::FULL {
                (lo, hi) = (lo.min(target.offset.lo), hi.max(target.offset.hi));
            }
        }
        let is_fixed = fact.owners.len() == 1
            && !may_lack_owner
            && self.cells.objects.is_singleton(first.object);
        ValueFlags {
            may_lack_owner,
            may_be_frame,
            is_piece: fact.is_piece,
            is_pointer_or_null: !fact.is_piece && fact.number.within(lo, hi),
            is_half: fact.bits().fits(Size::B4, false),
            demands: (if is_fixed { Demand::Owner } else { Demand::Bits }, Demand::Owner),
            has_constant_word,
            is_known: has_constant_word && is_fixed,
            ..ValueFlags::UNKNOWN
        }
    }

    #[inline]
    pub fn may_have_owner(&self, node: NodeId) -> bool {
        self.flags[node].may_have_owner
    }

    /// Whether the owner that `operand` may have is sure not to be that of `sum`, which it is added in.
    pub fn is_mere_index(&self, operand: NodeId, sum: NodeId) -> bool {
        self.flags[operand].is_piece && self.flags[sum].outweighs_piece
    }

    /// The bits of the value when it has no owner.
    pub fn number(&self, node: NodeId) -> Range {
        self.facts.get(node).map_or(Range::FULL, |fact| fact.number)
    }

    #[inline]
    pub fn bits(&self, node: NodeId) -> Range {
        match self.facts.get(node) {
            Some(fact) => fact.bits(),
            None => self.graph.constant(node).map_or(Range::FULL, Range::constant),
        }
    }

    /// The one object, the same throughout a call, that the value always has as its owner.
    #[inline]
    pub fn fixed_owner(&self, node: NodeId) -> Option<ObjectId> {
        self.flags[node]
            .has_fixed_owner()
            .then(|| self.cells.sets.at(self.facts[node].owners, 0).object)
    }

    /// The same for a value that may also have no owner.
    pub fn sole_owner(&self, node: NodeId) -> Option<ObjectId> {
        match *self.cells.sets.get(self.facts.get(node)?.owners) {
            [only] => Some(only.object).filter(|&it| self.objects().is_singleton(it)),
            _ => None,
        }
    }

    /// The offset from its owner, or the bits without one, if that is always the same. A value that
    /// is never computed may as well be zero.
    #[inline]
    pub fn constant_word(&self, node: NodeId) -> Option<i64> {
        self.flags[node].has_constant_word.then(|| {
            let fact = &self.facts[node];
            self.cells.sets.get(fact.owners).first().map_or(fact.number, |target| target.offset).lo
        })
    }

    /// Whether the facts give the whole value.
    #[inline]
    pub fn is_known(&self, node: NodeId) -> bool {
        self.flags[node].is_known
    }

    /// The objects that may own the value, if they are known.
    pub fn owners(&self, node: NodeId) -> Option<impl Iterator<Item = ObjectId>> {
        self.facts.get(node).map(|fact| self.targets(fact).map(|(target, _)| target.object))
    }

    pub fn pointer_facts(&self, node: NodeId) -> PointerFacts {
        let of_fact = |fact: &Fact| self.summarise(fact.number, self.cells.sets.get(fact.owners));
        self.facts.get(node).map_or(PointerFacts::UNKNOWN, of_fact)
    }

    /// The shape of a pointer to anywhere in `object`.
    pub fn facts_of(&self, object: ObjectId) -> PointerFacts {
        self.summarise(Range::EMPTY, &[Pointee { object, offset: Range::FULL }])
    }

    fn summarise(&self, number: Range, targets: &[Pointee]) -> PointerFacts {
        let mut shape = PointerFacts { number, ..PointerFacts::OF_NO_OWNER };
        for (position, target) in targets.iter().enumerate() {
            let object = &self.cells.objects.all[target.object];
            let (is_lent, is_bare) = (object.is_lent(), object.bare_class.is_some());
            shape.offset = shape.offset.join(target.offset);
            shape.size = shape.size.join(object.size);
            shape.static_size = shape.static_size.min(object.size.as_constant().unwrap_or(0));
            shape.align = shape.align.min(object.align);
            shape.element = object.element.filter(|&it| position == 0 || shape.element == Some(it));
            shape.may_be_lent |= is_lent && !is_bare;
            shape.may_be_direct |= !is_lent || is_bare;
            shape.is_bare |= is_bare;
            shape.may_be_shared |=
                is_lent && !matches!(target.object, ObjectId::PACKET | ObjectId::CONTEXT);
            shape.may_be_read_only |= object.may_be_read_only;
            shape.may_be_written |= !object.may_be_read_only || is_lent;
            shape.may_be_remembered |= object.is_remembered();
            shape.may_be_context |= target.object == ObjectId::CONTEXT;
            shape.only_functions &= matches!(object.origin, Origin::Function(_));
            if target.object == self.objects().any_exposed() {
                // Every exposed loan expires, and what the host allocates is exposed too.
                let is_exposed = |it: ObjectId| self.objects().all[it].exposed;
                shape.may_be_lent |= is_exposed(ObjectId::EXPIRED);
                shape.may_be_shared |= is_exposed(ObjectId::EXPIRED);
                shape.may_be_context |= is_exposed(ObjectId::CONTEXT);
                shape.may_be_written = true;
            }
        }
        shape
    }

    /// Whether `width` bytes at `offset` from a pointer are inside whichever owner it has. `length`
    /// is at most the length of the entry's memory.
    pub fn is_inside(&self, pointer: NodeId, offset: i64, width: u32, length: NodeId) -> bool {
        self.facts.get(pointer).is_some_and(|fact| {
            self.targets(fact).all(|(target, object)| {
                let is_memory = target.object == ObjectId::MEMORY;
                let size = if is_memory { self.bits(length).lo.max(0) } else { object.size.lo };
                target.offset.plus(offset).within(0, size - i64::from(width))
            })
        })
    }

    /// Whether a pointer seems to keep its owner throughout the loop that starts with `header`. It
    /// steps there, or indexes what was made before the loop or is loaded from such a place.
    pub fn stays_in_one_object(&self, pointer: NodeId, header: SsaBlockId) -> bool {
        let (graph, block) = (&self.graph, &self.graph.blocks[header]);
        let is_earlier = |node| graph.root(node) < block.start;
        let base = self.base_of(pointer, block.start);
        match graph.op(base) {
            _ if is_earlier(base) => true,
            SsaOp::Load { .. } => {
                // A pair shares its alias class with much else, so its load stays in a loop that writes.
                (self.word_kinds[base] == WordKind::Reference || !block.starts_writing_loop)
                    && is_earlier(graph.input(base, 0))
            }
            _ => block.phis.contains(base) && !self.flags[base].takes_new_owners,
        }
    }

    /// What `pointer` has its owner from, a few additions of numbers back but not past `first`.
    fn base_of(&self, pointer: NodeId, first: NodeId) -> NodeId {
        const SUMS: usize = 4;
        let graph = &self.graph;
        let base = |&sum: &NodeId| {
            let terms = graph.operands(sum, AluOp::Add).or(graph.operands(sum, AluOp::Sub));
            let has_owner = |it| self.may_have_owner(it) && !self.is_mere_index(it, sum);
            match terms.filter(|_| sum >= first)?.map(|it| (graph.root(it), has_owner(it))) {
                [(base, true), (_, false)] | [(_, false), (base, true)] => Some(base),
                _ => None,
            }
        };
        let bases = iter::successors(Some(graph.root(pointer)), base).take(1 + SUMS);
        bases.last().unwrap_or(pointer)
    }

    /// Whether an owner of the value may be in the heap.
    pub fn may_be_in_heap(&self, node: NodeId) -> bool {
        self.facts.get(node).is_none_or(|fact| self.targets(fact).any(|(_, object)| object.in_heap))
    }

    /// Whether an access through the value may be to a bare address.
    pub fn may_be_raw(&self, pointer: NodeId) -> bool {
        may_be_raw(self.settings, self.number(pointer))
    }

    /// For each owner, a number that accesses which may overlap have in common. If anything is accessed through
    /// the `pointer`, they are all the same.
    pub fn regions_of(&self, pointer: NodeId) -> impl Iterator<Item = u32> {
        let fact = self.facts.get(pointer).filter(|_| self.settings.checked);
        let targets = fact.map_or(&[][..], |fact| self.cells.sets.get(fact.owners));
        targets.iter().map(|target: &Pointee| self.regions[target.object.index()])
    }

    /// Whether a comparison gives the same answer on the owners as on the bits.
    pub fn compares_owners(&self, BranchTest { condition, width, operands }: BranchTest) -> bool {
        if !matches!((condition, width), (Condition::Eq | Condition::Ne, Width::W64))
            || !operands.iter().any(|&operand| self.may_have_owner(operand))
        {
            return false;
        }
        let with_null = operands.iter().any(|&operand| self.bits(operand) == Range::ZERO);
        operands.iter().all(|&operand| {
            let shape = self.pointer_facts(operand);
            // Every packet has the same address. Which loans are bare is decided after demand has asked this,
            // so that must not change the answer.
            let is_start = shape.offset.within(0, 0) && !(shape.may_be_lent || shape.is_bare);
            shape.number.within(0, 0)
                && (is_start || with_null && shape.is_null_only_without_owner())
        })
    }

    /// Whether a `callx` may reach a helper.
    pub fn may_call_helper(&self, call: NodeId) -> bool {
        let target = self.facts.get(self.graph.input(call, Formals::NODES));
        let numbers = target.map_or(Range::FULL, |&target| helper_numbers(&self.cells, target));
        let mut offered = self.code.helpers.values().iter().filter_map(|helper| helper.number);
        offered.any(|number| numbers.contains(number.into()))
    }
}
