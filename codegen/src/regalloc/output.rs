//! What the allocator decides.

use stillpoint_mem::{Id, Packed, define_id, ones};

use super::{IxRange, VReg, VType};
use crate::register::{Reg, RegSet};
use crate::tables::RootInterval;

define_id! {
    /// A spill slot.
    pub struct SpillSlot = "slot"
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assigned {
    Reg(Reg),
    Slot(SpillSlot),
    /// Nowhere: this value is a constant, to be recomputed.
    Constant(VReg),
}

impl Assigned {
    #[inline]
    pub fn reg(self) -> Option<Reg> {
        if let Assigned::Reg(reg) = self { Some(reg) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SlotInfo {
    /// 4, 8 or 16.
    pub bytes: u8,
    /// The offset from the frame pointer, if this is an incoming argument and needs no room.
    pub incoming: Option<i32>,
}

/// One of a group of moves that all read before any writes.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: Assigned,
    pub to: Assigned,
    pub kind: VType,
}

/// The moves that are made at one point.
#[derive(Clone)]
pub struct Moves<'s> {
    all: &'s [(Move, u32)],
    next: u32,
}

impl Moves<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next as usize >= self.all.len()
    }
}

impl<'s> Iterator for Moves<'s> {
    type Item = &'s Move;

    #[inline]
    fn next(&mut self) -> Option<&'s Move> {
        let (copy, next) = self.all.get(self.next as usize)?;
        self.next = *next;
        Some(copy)
    }
}

/// A derived reference that is live across a safepoint. Its base is also listed as a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DerivedPair {
    pub base: Assigned,
    pub derived: Assigned,
}

/// The references that are live across one safepoint. No location is listed twice.
#[derive(Clone, Copy, Debug)]
pub struct LiveRoots<'s> {
    pub inst: u32,
    /// The registers that hold bases.
    pub registers: RegSet,
    pub slots: RootSlots,
    pub pairs: &'s [DerivedPair],
}

/// The slots that hold bases at a safepoint. One of 16 bytes holds two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootSlots {
    /// One bit for each, in a function that has no more slots for references than that.
    Listed(u64),
    /// Those whose [interval](Allocation::intervals) has this moment.
    AtMoment(u32),
}

impl RootSlots {
    /// The slots that are listed, in ascending order.
    pub fn listed(self) -> impl Iterator<Item = SpillSlot> {
        ones(if let RootSlots::Listed(bits) = self { bits } else { 0 }).map(SpillSlot::new)
    }
}

/// Where `value` is when each of `insts` starts, after the moves before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueRange {
    pub value: VReg,
    /// All in one block.
    pub insts: IxRange,
    pub location: Assigned,
}

/// The result of allocating one function.
#[derive(Clone, Copy)]
pub struct Allocation<'s> {
    /// The register of each entry of [`VFunction::operands`](super::VFunction::operands). One that has none
    /// is in its value's slot, or is a constant. See [`Self::location`].
    pub registers: &'s [Option<Reg>],
    /// The slot of each value that has one. It is empty if none has.
    pub(super) value_slots: &'s [Packed<SpillSlot>],
    /// Indexed by [`SpillSlot`].
    pub slots: &'s [SlotInfo],
    /// One for each safepoint, in the order of the instructions.
    pub maps: &'s [LiveRoots<'s>],
    /// When each slot holds bases, in a function whose maps do not list them. They are by their starts.
    pub intervals: &'s [RootInterval<SpillSlot>],
    pub moments: u32,
    /// Where the watched values are, by block.
    pub ranges: &'s [ValueRange],
    /// Every register that is given to a value.
    pub used: RegSet,
    /// Every move, each with the index of the next that is made at the same point.
    pub moves: &'s [(Move, u32)],
    /// The index of the first move of each edge, and then of each instruction. One past the end stands for
    /// none.
    pub(super) first_moves: &'s [u32],
    /// How many of those points have a move.
    pub move_groups: usize,
    pub(super) edge_count: usize,
}

impl<'s> Allocation<'s> {
    pub(super) const EMPTY: Self = Allocation {
        registers: &[],
        value_slots: &[],
        slots: &[],
        maps: &[],
        intervals: &[],
        moments: 0,
        ranges: &[],
        used: RegSet::EMPTY,
        moves: &[],
        first_moves: &[],
        move_groups: 0,
        edge_count: 0,
    };

    /// Where `value` is, for an operand whose entry of [`Self::registers`] is `reg`.
    #[inline]
    pub fn location(&self, value: VReg, reg: Option<Reg>) -> Assigned {
        let slot = || self.value_slots.get(value.index())?.get();
        reg.map_or_else(|| slot().map_or(Assigned::Constant(value), Assigned::Slot), Assigned::Reg)
    }

    /// The parallel moves to make before `inst`.
    #[inline]
    pub fn moves_before(&self, inst: usize) -> Moves<'s> {
        Moves { all: self.moves, next: self.first_moves[self.edge_count + inst] }
    }

    /// The parallel moves to make on `edge`, after the terminator.
    ///
    /// There are none if the target has no parameters and no other way in. If that target starts
    /// with an instruction that only defines fixed registers which the terminator clobbers, no move
    /// before it writes a register. That is how results arrive after a call with an unwind edge.
    #[inline]
    pub fn moves_on(&self, edge: usize) -> Moves<'s> {
        Moves { all: self.moves, next: self.first_moves[edge] }
    }

    /// All the slots of `map`. This may search every interval, so it is for checks.
    pub fn root_slots(&self, map: &LiveRoots<'_>) -> impl Iterator<Item = SpillSlot> {
        let has = move |it: &&RootInterval<SpillSlot>| matches!(map.slots, RootSlots::AtMoment(at) if (it.start..it.end).contains(&at));
        map.slots.listed().chain(self.intervals.iter().filter(has).map(|it| it.root))
    }

    /// The map of `inst`, if it is a safepoint.
    pub fn map_at(&self, inst: usize) -> Option<&'s LiveRoots<'s>> {
        let index = self.maps.binary_search_by_key(&inst, |map| map.inst as usize).ok()?;
        Some(&self.maps[index])
    }
}
