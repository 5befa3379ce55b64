//! The questions that lowering asks. With no facts, each gets the answer that is always safe.

use stillpoint_codegen::mem::Id;

use super::fact::{Fact, Target};
use super::graph::{Boundary, NodeId};
use super::objects::{MAX_LOAN, Object, ObjectId};
use super::range::Range;
use super::solve::helper_numbers;
use super::transfer::NEVER_NULL;
use super::{Analysis, may_be_raw};
use crate::code::{Condition, Width};
use crate::engine::Origin;

/// The facts of a node, in brief.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub may_have_owner: bool,
    pub may_lack_owner: bool,
    pub may_be_frame: bool,
    has_fixed_owner: bool,
    has_constant_word: bool,
}

impl Traits {
    pub const UNKNOWN: Traits = Traits {
        may_have_owner: true,
        may_lack_owner: true,
        may_be_frame: true,
        has_fixed_owner: false,
        has_constant_word: false,
    };
}

/// What holds of all the owners that a value may have.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The bits when it has no owner.
    pub number: Range,
    pub offset: Range,
    pub size: Range,
    /// What each virtual address is a multiple of.
    pub align: u32,
    /// The element size, if all are allocations that agree in it.
    pub element: Option<u32>,
    pub may_be_lent: bool,
    /// Whether one may be an object that is not lent.
    pub may_be_own: bool,
    pub may_be_read_only: bool,
    pub may_be_written: bool,
    pub may_be_in_heap: bool,
    pub may_be_remembered: bool,
    pub may_be_context: bool,
    pub only_functions: bool,
}

impl Shape {
    const UNKNOWN: Shape = Shape {
        number: Range::FULL,
        offset: Range::FULL,
        size: Range::new(0, MAX_LOAN),
        align: 1,
        element: None,
        may_be_lent: true,
        may_be_own: true,
        may_be_read_only: true,
        may_be_written: true,
        may_be_in_heap: true,
        may_be_remembered: true,
        may_be_context: true,
        only_functions: false,
    };

    /// Whether the bits are outside the null page whenever there is an owner.
    pub fn is_null_only_without_owner(&self) -> bool {
        self.offset.within(NEVER_NULL.0, NEVER_NULL.1)
    }
}

impl Analysis<'_> {
    #[inline]
    fn fact(&self, node: NodeId) -> Option<&Fact> {
        self.facts.get(node)
    }

    fn targets(&self, fact: &Fact) -> impl Iterator<Item = (&Target, &Object)> {
        let targets = self.cells.sets.get(fact.owners).iter();
        targets.map(|target| (target, &self.cells.objects.all[target.object]))
    }

    /// Works out the answers that lowering wants of every node.
    pub(super) fn find_traits(&mut self) {
        for (node, fact) in self.facts.iter() {
            let mut traits = Traits {
                may_have_owner: !fact.owners.is_empty(),
                may_lack_owner: !fact.number.is_empty(),
                may_be_frame: false,
                has_fixed_owner: false,
                has_constant_word: fact.number.stride == 0,
            };
            let mut word = (!fact.number.is_empty()).then_some(fact.number.lo);
            for (target, object) in self.targets(fact) {
                traits.may_be_frame |= object.origin == Origin::Frame;
                traits.has_constant_word &=
                    target.offset == Range::constant(*word.get_or_insert(target.offset.lo));
                traits.has_fixed_owner = fact.owners.len() == 1
                    && !traits.may_lack_owner
                    && self.cells.objects.is_singleton(target.object);
            }
            self.traits[node] = traits;
        }
    }

    #[inline]
    pub fn may_have_owner(&self, node: NodeId) -> bool {
        self.traits[node].may_have_owner
    }

    /// The bits of the value when it has no owner.
    pub fn number(&self, node: NodeId) -> Range {
        self.fact(node).map_or(Range::FULL, |fact| fact.number)
    }

    #[inline]
    pub fn bits(&self, node: NodeId) -> Range {
        match (self.fact(node), self.graph.constant(node)) {
            (Some(fact), _) => fact.bits(),
            (None, constant) => constant.map_or(Range::FULL, Range::constant),
        }
    }

    /// The one object, the same throughout a call, that the value always has as its owner.
    #[inline]
    pub fn fixed_owner(&self, node: NodeId) -> Option<ObjectId> {
        self.traits[node]
            .has_fixed_owner
            .then(|| self.cells.sets.at(self.facts[node].owners, 0).object)
    }

    /// The offset from its owner, or the bits without one, if that is always the same. A value that
    /// is never computed may as well be zero.
    #[inline]
    pub fn constant_word(&self, node: NodeId) -> Option<i64> {
        self.traits[node].has_constant_word.then(|| {
            let fact = &self.facts[node];
            self.cells.sets.get(fact.owners).first().map_or(fact.number, |target| target.offset).lo
        })
    }

    /// Whether the facts give the whole value.
    #[inline]
    pub fn is_known(&self, node: NodeId) -> bool {
        let traits = self.traits[node];
        traits.has_constant_word && (!traits.may_have_owner || traits.has_fixed_owner)
    }

    /// The objects that may own the value, if they are known.
    pub fn owners(&self, node: NodeId) -> Option<impl Iterator<Item = ObjectId>> {
        self.fact(node).map(|fact| self.targets(fact).map(|(target, _)| target.object))
    }

    pub fn shape(&self, node: NodeId) -> Shape {
        let of_fact = |fact: &Fact| self.summarise(fact.number, self.cells.sets.get(fact.owners));
        self.fact(node).map_or(Shape::UNKNOWN, of_fact)
    }

    /// The shape of a pointer to anywhere in `object`.
    pub fn shape_of(&self, object: ObjectId) -> Shape {
        self.summarise(Range::EMPTY, &[Target { object, offset: Range::FULL }])
    }

    fn summarise(&self, number: Range, targets: &[Target]) -> Shape {
        let objects = || targets.iter().map(|target| &self.cells.objects.all[target.object]);
        let element = objects().next().and_then(|object| object.element);
        Shape {
            number,
            offset: targets.iter().fold(Range::EMPTY, |all, target| all.join(target.offset)),
            size: objects().fold(Range::EMPTY, |all, object| all.join(object.size)),
            align: objects().map(|object| object.align).min().unwrap_or(8),
            element: element.filter(|_| objects().all(|object| object.element == element)),
            may_be_lent: objects().any(Object::is_lent),
            may_be_own: !objects().all(Object::is_lent),
            may_be_read_only: objects().any(|object| object.may_be_read_only),
            may_be_written: objects().any(|object| !object.may_be_read_only || object.is_lent()),
            may_be_in_heap: objects().any(|object| object.in_heap),
            may_be_remembered: objects().any(Object::is_remembered),
            may_be_context: targets.iter().any(|target| target.object == ObjectId::CONTEXT),
            only_functions: objects().all(|object| matches!(object.origin, Origin::Function(_))),
        }
    }

    /// Whether `width` bytes at `offset` from a pointer are inside whichever owner it has. `length`
    /// is at most the length of the entry's memory.
    pub fn is_inside(&self, pointer: NodeId, offset: i64, width: u32, length: NodeId) -> bool {
        self.fact(pointer).is_some_and(|fact| {
            self.targets(fact).all(|(target, object)| {
                let is_memory = target.object == ObjectId::MEMORY;
                let size = if is_memory { self.bits(length).lo.max(0) } else { object.size.lo };
                target.offset.plus(offset).within(0, size - i64::from(width))
            })
        })
    }

    /// Whether an access through the value may be to a bare address.
    pub fn may_be_raw(&self, pointer: NodeId) -> bool {
        may_be_raw(self.settings, self.number(pointer))
    }

    /// A number that accesses which may overlap have in common.
    pub fn region(&self, pointer: NodeId) -> u32 {
        let fact = self.fact(pointer).filter(|_| self.settings.checked);
        let first = fact.and_then(|fact| self.targets(fact).next());
        first.map_or(0, |(target, _)| self.regions[target.object.index()])
    }

    /// Whether a comparison gives the same answer on the owners as on the bits.
    pub fn compares_owners(
        &self,
        condition: Condition,
        width: Width,
        operands: [NodeId; 2],
    ) -> bool {
        if !matches!((condition, width), (Condition::Eq | Condition::Ne, Width::W64))
            || !operands.iter().any(|&operand| self.may_have_owner(operand))
        {
            return false;
        }
        let with_null = operands.iter().any(|&operand| self.bits(operand) == Range::ZERO);
        operands.iter().all(|&operand| {
            let shape = self.shape(operand);
            // Every packet has the same address.
            let is_start = shape.offset.within(0, 0) && !shape.may_be_lent;
            shape.number.within(0, 0)
                && (is_start || with_null && shape.is_null_only_without_owner())
        })
    }

    /// Whether a `callx` may reach a helper.
    pub fn may_call_helper(&self, call: NodeId) -> bool {
        let target = self.fact(self.graph.input(call, Boundary::NODES));
        let numbers = target.map_or(Range::FULL, |&target| helper_numbers(&self.cells, target));
        let mut offered = self.code.helpers.values().iter().filter_map(|helper| helper.number);
        offered.any(|number| numbers.contains(number.into()))
    }
}
