//! The stack maps.
//!
//! A map lists the references that are exactly live, each in every place that the code will read it
//! from: its register if it has one, and its slot unless the register is all there is.

use super::foresight::Event;
use super::replay::Replay;
use super::slots::Slots;
use super::state::{Snapshot, Spill, State};
use super::{Function, Location, Pair, Role, Slot, StackMap, VReg};
use crate::mem::{Arena, ArenaVec, BitSet, Fallible, Id};
use crate::x64::{Reg, RegSet};

struct Builder<'a, 's, 'o> {
    state: &'a mut State<'s>,
    slots: &'a Slots<'s>,
    /// The live references, and those that have died since the last map.
    listed: ArenaVec<'s, VReg>,
    dead: BitSet<'s, VReg>,
    slot_bits: ArenaVec<'s, u32>,
    pairs: ArenaVec<'s, Pair>,
    maps: ArenaVec<'o, StackMap<'o>>,
}

#[inline(never)]
pub fn stack_maps<'s, 'o>(
    mut replay: Replay<'_, 's>,
    safepoints: &[(u32, Snapshot)],
    state: &mut State<'s>,
    slots: &Slots<'s>,
    arena: &'s Arena<'s>,
    out: &'o Arena<'o>,
) -> Fallible<&'o [StackMap<'o>]> {
    let function = replay.function;
    let mut builder = Builder {
        state,
        slots,
        listed: arena.vec(),
        dead: arena.bits(function.values.len())?,
        slot_bits: arena.vec(),
        pairs: arena.vec(),
        maps: ArenaVec::with_capacity(safepoints.len(), out)?,
    };
    let (mut block, mut is_entered) = (0, false);
    for &(inst, snapshot) in safepoints {
        while function.blocks[block].insts.end <= inst {
            (block, is_entered) = (block + 1, false);
        }
        if !core::mem::replace(&mut is_entered, true) {
            builder.listed.clear();
            replay.enter(block, |value| builder.add(value))?;
        }
        builder.follow(replay.events(function.blocks[block].insts.start, inst), |_| true)?;
        let during = replay.events(inst, inst + 1);
        builder.follow(during, |role| role == Role::Use)?;
        builder.add_map(function, inst, snapshot)?;
        builder.follow(during, |role| role != Role::Use)?;
    }
    Ok(builder.maps.into_slice())
}

impl Builder<'_, '_, '_> {
    #[inline(always)]
    fn add(&mut self, value: VReg) -> Fallible {
        if !self.state[value].is_root() {
            return Ok(());
        }
        self.dead.remove(value);
        self.listed.push(value)
    }

    fn follow(&mut self, events: &[Event], counts: fn(Role) -> bool) -> Fallible {
        for event in events.iter().rev().filter(|event| counts(event.role)) {
            if event.role.is_use() {
                self.dead.insert(event.value);
            } else {
                self.add(event.value)?;
            }
        }
        Ok(())
    }

    /// The register and the slot that hold `value`, given the registers' state.
    #[inline]
    fn homes(&self, value: VReg) -> (Option<Reg>, Option<Slot>) {
        let status = &self.state[value];
        (
            status.reg,
            (!status.dirty || status.spill == Spill::AtBirth).then(|| self.slots.of(value)),
        )
    }

    fn add_pairs(&mut self, base: VReg, derived: VReg) -> Fallible {
        let [mut bases, homes] = [base, derived].map(|value| {
            let (reg, slot) = self.homes(value);
            reg.map(Location::Reg).into_iter().chain(slot.map(Location::Slot))
        });
        let base = bases.next().expect("a live value is somewhere");
        self.pairs.extend(homes.map(|derived| Pair { base, derived }))
    }

    fn add_map(&mut self, function: &Function<'_>, inst: u32, snapshot: Snapshot) -> Fallible {
        self.state.restore(snapshot);
        self.listed.retain(|value| !self.dead.contains(*value));
        self.slot_bits.clear();
        self.pairs.clear();
        let mut registers = RegSet::EMPTY;
        for index in 0..self.listed.len() {
            let value = self.listed[index];
            if self.state[value].is_derived {
                // What is derived from a constant points at nothing that moves.
                function.base_of(value).map_or(Ok(()), |base| self.add_pairs(base, value))?;
                continue;
            }
            let (reg, slot) = self.homes(value);
            registers |= reg.map_or(RegSet::EMPTY, RegSet::from);
            if let Some(slot) = slot.map(Slot::index) {
                if slot / 32 >= self.slot_bits.len() {
                    self.slot_bits.resize(slot / 32 + 1, 0)?;
                }
                self.slot_bits[slot / 32] |= 1 << (slot % 32);
            }
        }
        let (out, previous) = (*self.maps.allocator(), self.maps.last());
        let slot_bits = shared(&self.slot_bits, previous.map(|map| map.slot_bits), out)?;
        let pairs = shared(&self.pairs, previous.map(|map| map.pairs), out)?;
        self.maps.push(StackMap { inst, registers, slot_bits, pairs })
    }
}

/// A lasting copy of `items`, which is `previous` if they are equal.
fn shared<'o, T: Copy + PartialEq>(
    items: &[T],
    previous: Option<&'o [T]>,
    out: &'o Arena<'o>,
) -> Fallible<&'o [T]> {
    match previous {
        Some(previous) if previous == items => Ok(previous),
        _ => out.copy(items).map(|copy| &*copy),
    }
}
