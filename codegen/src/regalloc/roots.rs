//! The stack maps.
//!
//! A map lists the references that are exactly live, each in every place that the code will read it
//! from: its register if it has one, and its slot unless the register is all there is.
//!
//! Thousands of references may wait in slots across thousands of safepoints. So each map starts from
//! the last, and only the values that were born, died or had a register in between are looked at.
//!
//! ```text
//! a: ref = ...
//! call             a is in rbx                roots: rbx
//! d = offset a, 8
//! call             d is in r12                roots: rbx, r12 derived from rbx
//! use d
//! call             both are dead              roots: none
//! ```

use stillpoint_mem::{Arena, ArenaVec, BitSet, Fallible, Id, Table};

use super::next_use::LiveEvent;
use super::replay::Replay;
use super::slots::SlotMap;
use super::state::{RegState, SavedRegs, Spill};
use super::{
    Allocation, Assigned, DerivedPair, LiveRoots, Role, RootSlots, SpillSlot, VFunction, VReg,
};
use crate::register::{Reg, RegSet};
use crate::tables::{LISTED_ROOTS, Timeline};

/// The most slots for references in a function whose maps list them.
const LISTED: usize = if cfg!(test) { 6 } else { LISTED_ROOTS };
const _: () = assert!(LISTED <= u64::BITS as usize);

struct MapBuilder<'a, 's, 'o> {
    state: &'a mut RegState<'s>,
    slots: &'a SlotMap<'s>,
    live: BitSet<'s, VReg>,
    /// The references that have been born or have died since the block began.
    changed_in_block: ArenaVec<'s, VReg>,
    /// Those that may need another entry than they had in the last map.
    pending: ArenaVec<'s, VReg>,
    /// The bases whose slots the last map has, and the members of `derived`.
    mapped: BitSet<'s, VReg>,
    derived: ArenaVec<'s, VReg>,
    roots: SlotSet<'s>,
    pairs: ArenaVec<'s, DerivedPair>,
    maps: ArenaVec<'o, LiveRoots<'o>>,
}

/// Fills in the maps of `allocation`, and their intervals.
#[inline(never)]
pub fn stack_maps<'s, 'o>(
    mut replay: Replay<'_, 's>,
    safepoints: &[(u32, SavedRegs)],
    state: &mut RegState<'s>,
    slots: &SlotMap<'s>,
    allocation: &mut Allocation<'o>,
    arena: &'s Arena<'s>,
    out: &'o Arena<'o>,
) -> Fallible {
    let function = &replay.liveness.function;
    let mut builder = MapBuilder {
        state,
        slots,
        live: arena.bits(function.values.len())?,
        changed_in_block: arena.vec(),
        pending: arena.vec(),
        mapped: arena.bits(function.values.len())?,
        derived: arena.vec(),
        roots: SlotSet::new(slots.references, arena)?,
        pairs: arena.vec(),
        maps: ArenaVec::with_capacity(safepoints.len(), out)?,
    };
    let (mut block, mut entered) = (0, None);
    for &(inst, snapshot) in safepoints {
        arena.step()?;
        while function.blocks[block].insts.end <= inst {
            block += 1;
        }
        if entered != Some(block) {
            // Nothing is live into the first block.
            builder.enter(&mut replay, entered.replace(block).unwrap_or(0), block)?;
        }
        builder.follow(replay.events(function.blocks[block].insts.start, inst), |_| true)?;
        let during = replay.events(inst, inst + 1);
        builder.follow(during, |role| role == Role::Use)?;
        builder.add_map(function, inst, snapshot)?;
        builder.follow(during, |role| role != Role::Use)?;
    }
    let timeline = &builder.roots.timeline;
    allocation.intervals = out.copy(timeline.intervals())?;
    (allocation.moments, allocation.maps) = (timeline.moments(), builder.maps.into_slice());
    Ok(())
}

impl MapBuilder<'_, '_, '_> {
    /// Goes from wherever it is in the block `left` to the start of `block`.
    fn enter(&mut self, replay: &mut Replay<'_, '_>, left: usize, block: usize) -> Fallible {
        let (is_live_in, state) = (replay.liveness.live_into(block), &*self.state);
        let mut review = |value: VReg| {
            let is_live = is_live_in(value);
            let changed = if is_live { self.live.insert(value) } else { self.live.remove(value) };
            if changed { self.pending.push(value) } else { Ok(()) }
        };
        self.changed_in_block.iter().try_for_each(|&value| review(value))?;
        self.changed_in_block.clear();
        replay.cross(left, block, |value| state[value].is_root(), &mut review)?;
        replay.defined_at(block, |value| self.set_live(value, true))
    }

    fn follow(&mut self, events: &[LiveEvent], counts: impl Fn(Role) -> bool) -> Fallible {
        let mut events = events.iter().rev().filter(|event| counts(event.role));
        events.try_for_each(|event| self.set_live(event.value, !event.role.is_use()))
    }

    fn set_live(&mut self, value: VReg, is_live: bool) -> Fallible {
        if !self.state[value].is_root() {
            return Ok(());
        }
        let _ = if is_live { self.live.insert(value) } else { self.live.remove(value) };
        self.changed_in_block.push(value)?;
        self.pending.push(value)
    }

    /// The register and the slot that hold `value`, given the registers' state.
    #[inline]
    fn homes(&self, value: VReg) -> (Option<Reg>, Option<SpillSlot>) {
        let status = &self.state[value];
        let is_stored = !self.state.is_dirty(value) || status.spill == Spill::AtDefinition;
        (status.reg, is_stored.then(|| self.slots.of(value)))
    }

    fn add_pairs(&mut self, base: VReg, derived: VReg) -> Fallible {
        let [mut bases, homes] = [base, derived].map(|value| {
            let (reg, slot) = self.homes(value);
            reg.map(Assigned::Reg).into_iter().chain(slot.map(Assigned::Slot))
        });
        let base = bases.next().expect("a live value is somewhere");
        self.pairs.extend(homes.map(|derived| DerivedPair { base, derived }))
    }

    /// Brings what the map has of `value` up to date, but for its register.
    fn update(&mut self, value: VReg) -> Fallible {
        let is_live = self.live.contains(value);
        if self.state[value].is_derived {
            if is_live && self.mapped.insert(value) {
                self.derived.push(value)?;
            }
        } else if is_live && let (_, Some(slot)) = self.homes(value) {
            if self.mapped.insert(value) {
                self.roots.add(slot)?;
            }
        } else if self.mapped.remove(value) {
            self.roots.remove(self.slots.of(value));
        }
        Ok(())
    }

    fn add_map(&mut self, function: &VFunction<'_>, inst: u32, snapshot: SavedRegs) -> Fallible {
        self.state.restore(snapshot);
        while let Some(value) = self.pending.pop() {
            self.update(value)?;
        }
        let mut registers = RegSet::EMPTY;
        for reg in snapshot.regs {
            let value = self.state.holder(reg);
            if self.live.contains(value) && !self.state[value].is_derived {
                registers.insert(reg);
                self.update(value)?;
                // By the next map it may have left the register for its slot.
                self.pending.push(value)?;
            }
        }

        self.derived.retain(|&mut value| self.live.contains(value) || !self.mapped.remove(value));
        self.pairs.clear();
        for index in 0..self.derived.len() {
            let value = self.derived[index];
            // What is derived from a constant points at nothing that moves.
            function.base_of(value).map_or(Ok(()), |base| self.add_pairs(base, value))?;
        }
        let pairs = match self.maps.last() {
            Some(previous) if *previous.pairs == *self.pairs => previous.pairs,
            _ => self.maps.allocator().copy(&self.pairs)?,
        };
        self.maps.push(LiveRoots { inst, registers, slots: self.roots.now(), pairs })
    }
}

/// The slots that hold bases.
struct SlotSet<'s> {
    /// For each slot, how many values have it listed, and its latest interval. There are two while the
    /// slot passes from one to the next.
    sharers: Table<'s, SpillSlot, (u32, u32)>,
    /// The set is kept in this if the function has few such slots, and otherwise in `timeline`.
    bits: Option<u64>,
    timeline: Timeline<'s, SpillSlot>,
}

impl<'s> SlotSet<'s> {
    fn new(slots: usize, arena: &'s Arena<'s>) -> Fallible<Self> {
        let (bits, timeline) = ((slots <= LISTED).then_some(0), Timeline::new(arena.memory()));
        Ok(SlotSet { sharers: arena.table(slots, (0, 0))?, bits, timeline })
    }

    fn add(&mut self, slot: SpillSlot) -> Fallible {
        let (count, interval) = &mut self.sharers[slot];
        *count += 1;
        match &mut self.bits {
            Some(bits) => *bits |= 1 << slot.index(),
            None if *count == 1 => *interval = self.timeline.open(slot)?,
            None => {}
        }
        Ok(())
    }

    fn remove(&mut self, slot: SpillSlot) {
        let (count, interval) = &mut self.sharers[slot];
        *count -= 1;
        match &mut self.bits {
            _ if *count > 0 => {}
            Some(bits) => *bits &= !(1 << slot.index()),
            None => self.timeline.close(*interval),
        }
    }

    fn now(&mut self) -> RootSlots {
        self.bits.map_or_else(|| RootSlots::AtMoment(self.timeline.now()), RootSlots::Listed)
    }
}
