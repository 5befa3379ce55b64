//! The stack maps.
//!
//! A map lists the references that are exactly live, each in every place that the code will read it
//! from: its register if it has one, and its slot unless the register is all there is.

use super::registers::Snapshot;
use super::replay::Replay;
use super::slots::Slots;
use super::walk::Plan;
use super::{Function, Location, Origin, Pair, Role, StackMap, VReg};
use crate::mem::{Arena, ArenaVec, BitSet, Fallible, Id};
use crate::x64::RegSet;

struct Builder<'a, 's, 'o> {
    plan: &'a mut Plan<'s>,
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
    plan: &mut Plan<'s>,
    slots: &Slots<'s>,
    arena: &'s Arena<'s>,
    out: &'o Arena<'o>,
) -> Fallible<&'o [StackMap<'o>]> {
    let function = replay.function;
    let safepoints = core::mem::replace(&mut plan.safepoints, arena.vec());
    let mut builder = Builder {
        plan,
        slots,
        listed: arena.vec(),
        dead: arena.bits(function.values.len())?,
        slot_bits: arena.vec(),
        pairs: arena.vec(),
        maps: ArenaVec::with_capacity(safepoints.len(), out)?,
    };
    let (mut block, mut next) = (0, None);
    for &(safepoint, snapshot) in safepoints.iter() {
        while function.blocks[block].insts.end <= safepoint {
            (block, next) = (block + 1, None);
        }
        if next.is_none() {
            builder.listed.clear();
            replay.enter(block, &mut |value| builder.add(function, value))?;
        }
        for inst in next.unwrap_or(function.blocks[block].insts.start)..=safepoint {
            let index = inst as usize;
            replay.deaths(index, Role::Use, |value| _ = builder.dead.insert(value));
            if inst == safepoint {
                builder.add_map(&replay, inst, snapshot)?;
            }
            replay.deaths(index, Role::LateUse, |value| _ = builder.dead.insert(value));
            replay.births(index).try_for_each(|value| builder.add(function, value))?;
        }
        next = Some(safepoint + 1);
    }
    Ok(builder.maps.into_slice())
}

impl Builder<'_, '_, '_> {
    #[inline]
    fn add(&mut self, function: &Function<'_>, value: VReg) -> Fallible {
        if !function.kind(value).is_reference() {
            return Ok(());
        }
        self.dead.remove(value);
        self.listed.push(value)
    }

    /// The places that hold `value`, given the registers' state.
    #[inline]
    fn homes(&self, value: VReg) -> impl Iterator<Item = Location> + use<> {
        let residence = self.plan.registers.of[value];
        let in_slot = !residence.dirty || self.plan.records[value].stored_at_birth;
        let slot = in_slot.then(|| Location::Slot(self.slots.of(value)));
        residence.reg.map(Location::Reg).into_iter().chain(slot)
    }

    fn add_map(&mut self, replay: &Replay<'_, '_>, inst: u32, snapshot: Snapshot) -> Fallible {
        self.plan.registers.restore(snapshot);
        self.listed.retain(|value| !self.dead.contains(*value));
        self.slot_bits.clear();
        self.pairs.clear();
        let mut registers = RegSet::EMPTY;
        for index in 0..self.listed.len() {
            let value = self.listed[index];
            if let Origin::Derived(_) = replay.function.value(value).origin {
                // What is derived from a constant points at nothing that moves.
                let base = replay.function.base_of(value).and_then(|base| self.homes(base).next());
                let Some(base) = base else { continue };
                self.pairs.extend(self.homes(value).map(|derived| Pair { base, derived }))?;
                continue;
            }
            for home in self.homes(value) {
                match home {
                    Location::Reg(reg) => registers.insert(reg),
                    Location::Slot(slot) => {
                        let word = slot.index() / 32;
                        if word >= self.slot_bits.len() {
                            self.slot_bits.resize(word + 1, 0)?;
                        }
                        self.slot_bits[word] |= 1 << (slot.index() % 32);
                    }
                    Location::Constant(_) => {}
                }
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
