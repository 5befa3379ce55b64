//! Memory operands: what each instruction touches, and when two accesses must keep their order.
//!
//! Selection gives an instruction the operands for the program's own memory. Those for spill slots
//! are the allocator's assignment itself, read through [`MFunction::memory_of`], so they cannot go stale.
//! Only the scheduler and the printer read them, so a compile that runs neither makes none.

use stillpoint_mem::{Fallible, Id};

use super::inst::Placed;
use super::{InstId, MFunction};
use crate::ir::{self, AliasClass, Value};
use crate::regalloc::{self, Assigned, IxRange, RootSlots};
use crate::tables::LISTED_ROOTS;

/// A union of more operands than this is unknown.
const LARGEST_UNION: usize = 16;

/// One access. Two are equal only if all their fields are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemoryOperand {
    pub region: MemRegion,
    /// From the start of the region, unless an index decides it.
    pub offset: Option<i32>,
    /// In bytes, or 0 for all of the region.
    pub size: u32,
    pub align: u8,
    pub class: AliasClass,
    pub effect: Effect,
    pub volatile: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemRegion {
    /// Any memory at all.
    Unknown,
    /// All that a callee can reach: everything but the frame, and the slots that have escaped.
    Escaped,
    /// What this value points at, which is a part of [`MemRegion::Escaped`].
    Value(Value),
    Slot(ir::Slot),
    Spill(regalloc::SpillSlot),
    /// The stack arguments of calls.
    Outgoing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Load,
    Store,
    /// Both.
    Update,
}

impl MemoryOperand {
    /// What an instruction has when nothing better can be said.
    pub const UNKNOWN: Self =
        Self { volatile: true, ..Self::all(MemRegion::Unknown, Effect::Update) };
    /// The effect of a call, a poll or a fence.
    pub const ESCAPED: Self = Self::all(MemRegion::Escaped, Effect::Update);

    const fn all(region: MemRegion, effect: Effect) -> Self {
        Self { offset: None, ..Self::first(0, 1, region, effect) }
    }

    /// An access to the first `size` bytes of `region`.
    pub const fn first(size: u32, align: u32, region: MemRegion, effect: Effect) -> Self {
        let (align, class) = (align as u8, AliasClass::ANY);
        MemoryOperand { region, offset: Some(0), size, align, class, effect, volatile: false }
    }

    fn spill(slot: regalloc::SpillSlot, bytes: u8, effect: Effect) -> Self {
        Self::first(bytes.into(), bytes.min(8).into(), MemRegion::Spill(slot), effect)
    }

    /// Whether the two may share a byte, given that they are in the same region.
    fn may_meet(&self, other: &Self) -> bool {
        let (Some(this_at), Some(other_at)) = (self.offset, other.offset) else { return true };
        let distance = i64::from(other_at) - i64::from(this_at);
        -i64::from(other.size) < distance && distance < i64::from(self.size)
    }
}

impl MFunction<'_> {
    /// Everything that `inst` touches in memory.
    ///
    /// A statepoint reads and writes the slots of its roots, and only reads those of its other deopt
    /// values. An instruction with too many accesses to compare one by one is unknown.
    pub(super) fn memory_of(&self, inst: InstId, mut each: impl FnMut(MemoryOperand)) {
        let root_slots = if self.is_statepoint(inst) { self.root_slots.range() } else { 0..0 };
        let map = self.allocation.as_ref().and_then(|_| self.map_of(inst));
        let has_many_roots = |map: &regalloc::LiveRoots<'_>| {
            matches!(map.slots, RootSlots::AtMoment(_)) || map.pairs.len() > LISTED_ROOTS
        };
        if !self.describes_memory
            || root_slots.len().max(self.insts[inst].operands.range().len()) > LISTED_ROOTS
            || map.is_some_and(has_many_roots)
        {
            return each(MemoryOperand::UNKNOWN);
        }
        self.memory[self.insts[inst].memory.range()].iter().copied().for_each(&mut each);
        self.memory[root_slots].iter().copied().for_each(&mut each);
        let Some(allocation) = &self.allocation else { return };
        let mut spill = |slot: regalloc::SpillSlot, effect| {
            each(MemoryOperand::spill(slot, allocation.slots[slot.index()].bytes, effect));
        };
        for &Placed { at, role, kind } in self.placed_of(inst) {
            let is_root = map.is_some() && role == regalloc::Role::LateUse && kind.is_reference();
            if let (Assigned::Slot(slot), false) = (at, is_root) {
                spill(slot, if role.is_use() { Effect::Load } else { Effect::Store });
            }
        }
        if let Some(map) = map {
            map.slots.listed().for_each(|slot| spill(slot, Effect::Update));
            for pair in map.pairs {
                if let Assigned::Slot(slot) = pair.derived {
                    spill(slot, Effect::Update);
                }
            }
        }
    }

    /// Whether two accesses in one block must keep their order.
    #[inline]
    pub(super) fn conflicts(&self, a: &MemoryOperand, b: &MemoryOperand) -> bool {
        let is_spill = |operand: &MemoryOperand| matches!(operand.region, MemRegion::Spill(_));
        if a.region == MemRegion::Unknown || b.region == MemRegion::Unknown {
            return true;
        }
        if a.volatile || b.volatile {
            return !is_spill(a) && !is_spill(b);
        }
        if a.effect == Effect::Load && b.effect == Effect::Load || !a.class.may_overlap(b.class) {
            return false;
        }
        match (a.region, b.region) {
            _ if a.region == b.region => a.may_meet(b),
            (MemRegion::Slot(_), MemRegion::Slot(_)) => false,
            _ => self.has_escaped(a.region) && self.has_escaped(b.region),
        }
    }

    fn has_escaped(&self, region: MemRegion) -> bool {
        match region {
            MemRegion::Unknown | MemRegion::Escaped | MemRegion::Value(_) => true,
            MemRegion::Slot(slot) => self.escaped.contains(slot),
            MemRegion::Spill(_) | MemRegion::Outgoing => false,
        }
    }

    /// The operands for an instruction that stands for two others, whose own are `a` and `b`.
    pub(super) fn memory_union(&mut self, a: IxRange, b: IxRange) -> Fallible<IxRange> {
        if self.memory[a.range()] == self.memory[b.range()] {
            return Ok(a);
        }
        let start = self.memory.len();
        for index in a.range().chain(b.range()) {
            let (operand, union) = (self.memory[index], &self.memory[start..]);
            if union.contains(&operand) {
                continue;
            }
            if operand == MemoryOperand::UNKNOWN || union.len() == LARGEST_UNION {
                self.memory.truncate(start);
                self.memory.push(MemoryOperand::UNKNOWN)?;
                break;
            }
            self.memory.push(operand)?;
        }
        Ok(IxRange::new(start, self.memory.len()))
    }
}
