//! What the facts say of a helper's arguments, and whether compiled code can call it directly.
//!
//! A call is direct if nothing about it needs the bridge, which looks everything up as it goes: its map is
//! a constant or has one shape, its context is the entry's own, its lock is in a map's value, and it overwrites no pointer.

use super::Analysis;
use super::cells::CellSpan;
use super::graph::NodeId;
use super::range::Range;
use crate::abi::ObjectId;
use crate::model::limits::MAX_KEY_BYTES;
use crate::model::{Bytecode, HelperSignature, Length, Parameter};

pub struct HelperCall<'c> {
    pub code: &'c Bytecode<'c>,
    pub helper: &'c HelperSignature,
    /// The bits of the argument at a position.
    pub bits: &'c dyn Fn(usize) -> Range,
    /// See [`SsaGraph::map_shape`](super::SsaGraph::map_shape).
    pub shape: Option<usize>,
}

impl HelperCall<'_> {
    /// The index of its map, or of one that stands for all those which it may be.
    pub fn map(&self) -> Option<usize> {
        self.shape.or_else(|| self.constant_map())
    }

    /// The index of its map, if that is always the same.
    pub fn constant_map(&self) -> Option<usize> {
        self.code.map_numbered((self.bits)(self.helper.map_position()?).as_constant()? as u64)
    }

    /// The lengths that the bytes at `position` may have.
    pub fn length(&self, position: usize, length: Length) -> Range {
        let is_unreached =
            || self.helper.map_position().is_some_and(|at| (self.bits)(at).is_empty());
        match (length, self.map().map(|map| self.code.maps[map].1)) {
            (Length::Fixed(len), _) => Range::constant(len.into()),
            #[cfg(feature = "linux")]
            (Length::Lock, _) => Range::constant(4),
            (Length::InNext, _) => (self.bits)(position + 1),
            (Length::Key, Some(map)) => Range::constant(map.key_size.into()),
            (Length::Value, Some(map)) => Range::constant(map.value_size.into()),
            _ if is_unreached() => Range::ZERO,
            (Length::Key, None) => Range::new(0, MAX_KEY_BYTES as i64),
            (Length::Value, None) => Range::FULL,
        }
    }
}

impl Analysis<'_> {
    /// Has `look` at the call that is `node`.
    pub fn helper_call<T>(
        &self,
        node: NodeId,
        helper: &HelperSignature,
        look: impl Fn(&HelperCall) -> T,
    ) -> T {
        look(&HelperCall {
            code: self.code,
            helper,
            bits: &|at| self.bits(self.graph.input(node, at)),
            shape: self.graph.map_shape(node),
        })
    }

    pub fn can_call_directly(&self, node: NodeId, helper: &HelperSignature) -> bool {
        let suits = |call: &HelperCall, position: usize| {
            let argument = || self.graph.input(node, position);
            match helper.parameters[position] {
                Some(Parameter::Map) => call.map().is_some(),
                Some(Parameter::Context) => {
                    matches!(
                        self.fixed_owner(argument()),
                        Some(ObjectId::MEMORY | ObjectId::CONTEXT)
                    ) && self.constant_word(argument()) == Some(0)
                }
                // Only Linux's helpers are worth the code for this. A packet in the heap has two descriptors.
                Some(Parameter::Packet) => {
                    cfg!(feature = "linux")
                        && self.fixed_owner(argument()) == Some(ObjectId::CONTEXT)
                        && self.constant_word(argument()) == Some(0)
                        && !self.objects().all[ObjectId::PACKET].in_heap
                }
                #[cfg(feature = "linux")]
                Some(Parameter::Out(Length::Lock)) => {
                    let values = self.objects().map_values();
                    self.owners(argument())
                        .is_some_and(|mut owners| owners.all(|it| values.contains(it)))
                }
                Some(Parameter::Out(len)) => {
                    self.is_plain_data(argument(), call.length(position, len))
                }
                _ => true,
            }
        };
        self.helper_call(node, helper, |call| {
            (0..helper.parameters.len()).all(|at| suits(call, at))
        })
    }

    /// Whether none of `len` bytes at `pointer` can have an owner, or be a field of a context.
    pub fn is_plain_data(&self, pointer: NodeId, len: Range) -> bool {
        let Some(&fact) = self.facts.get(pointer) else { return false };
        let (bytes, objects) = (CellSpan::bytes(fact, len).offset, self.objects());
        self.cells.sets.get(fact.owners).iter().all(|target| {
            let at = objects.all[target.object].inside(target.offset.add(bytes), 1);
            let segments = &objects.segments[objects.segments_at(target.object, at, 1)];
            target.object != ObjectId::CONTEXT
                && target.object != objects.any_exposed()
                && (segments.is_empty() || !self.cells.holds_anything(target.object))
                && segments.iter().all(|it| it.reach(at, 1) & it.pointers == 0)
        })
    }
}
