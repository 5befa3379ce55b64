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
        align: 8,
        element: None,
        may_be_lent: true,
        may_be_own: true,
        may_be_read_only: true,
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

    #[inline]
    pub fn may_have_owner(&self, node: NodeId) -> bool {
        self.fact(node).is_none_or(|fact| !fact.owners.is_empty())
    }

    #[inline]
    pub fn may_lack_owner(&self, node: NodeId) -> bool {
        self.fact(node).is_none_or(|fact| !fact.number.is_empty())
    }

    /// The bits of the value when it has no owner.
    pub fn number(&self, node: NodeId) -> Range {
        self.fact(node).map_or(Range::FULL, |fact| fact.number)
    }

    pub fn may_be_frame(&self, node: NodeId) -> bool {
        self.fact(node)
            .is_none_or(|fact| self.targets(fact).any(|(_, it)| it.origin == Origin::Frame))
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
        let fact =
            self.fact(node).filter(|fact| fact.number.is_empty() && fact.owners.len() == 1)?;
        let object = self.cells.sets.at(fact.owners, 0).object;
        self.cells.objects.is_singleton(object).then_some(object)
    }

    /// The offset from its owner, or the bits without one, if that is always the same.
    #[inline]
    pub fn constant_word(&self, node: NodeId) -> Option<i64> {
        let fact = self.fact(node)?;
        let targets = self.cells.sets.get(fact.owners).iter();
        let word = targets.fold(fact.number, |word, target| word.join(target.offset));
        // A value that is never computed may as well be zero.
        if word.is_empty() { Some(0) } else { word.as_constant() }
    }

    /// Whether the facts give the whole value.
    #[inline]
    pub fn is_known(&self, node: NodeId) -> bool {
        (!self.may_have_owner(node) || self.fixed_owner(node).is_some())
            && self.constant_word(node).is_some()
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
