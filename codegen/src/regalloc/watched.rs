//! Where the watched values are, for debug information.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Packed, Table};

use super::next_use::LiveEvent;
use super::replay::Replay;
use super::slots::SlotMap;
use super::state::{RegState, SavedRegs, Spill};
use super::{Assigned, IxRange, Role, VReg, ValueRange};

struct RangeTracker<'a, 's, 'o> {
    state: &'a mut RegState<'s>,
    slots: &'a SlotMap<'s>,
    /// The latest range of each value. It is open while it ends at the end of the current block.
    latest: Table<'s, VReg, Packed<u32>>,
    block_end: u32,
    ranges: ArenaVec<'o, ValueRange>,
}

#[inline(never)]
pub fn value_ranges<'s, 'o>(
    mut replay: Replay<'_, 's>,
    watched: &[VReg],
    trace: &[SavedRegs],
    state: &mut RegState<'s>,
    slots: &SlotMap<'s>,
    arena: &'s Arena<'s>,
    out: &'o Arena<'o>,
) -> Fallible<&'o [ValueRange]> {
    let (liveness, function) = (replay.liveness, &replay.liveness.function);
    let mut is_watched = arena.bits(function.values.len())?;
    let can_follow = |&&value: &&VReg| !function.is_constant(value) && liveness.is_exact(value);
    watched.iter().filter(can_follow).for_each(|&value| _ = is_watched.insert(value));
    let latest = arena.table(function.values.len(), Packed::NONE)?;
    let mut tracker = RangeTracker { state, slots, latest, block_end: 0, ranges: out.vec() };
    // The values that are new, or were in registers, are all that can have moved.
    let mut changed = arena.vec();
    for (block, data) in function.blocks.iter().enumerate() {
        tracker.block_end = data.insts.end;
        changed.clear();
        replay.enter(block, |value| changed.push(value))?;
        for inst in data.insts.start..data.insts.end {
            arena.step()?;
            let snapshot = trace[inst as usize];
            tracker.state.restore(snapshot);
            changed.extend(tracker.state.contents(snapshot))?;
            while let Some(value) = changed.pop() {
                if is_watched.contains(value) {
                    tracker.locate(value, inst)?;
                }
            }
            for &LiveEvent { value, role, .. } in replay.events(inst, inst + 1) {
                // A value that lost its register just before its last use may not have been stored.
                let is_gone = role == Role::Use && tracker.state[value].reg.is_none();
                if role.is_use() {
                    tracker.close(value, inst + u32::from(!is_gone));
                } else {
                    changed.push(value)?;
                }
            }
            let in_registers = tracker.state.contents(snapshot);
            changed.extend(in_registers.filter(|&value| tracker.open(value).is_some()))?;
        }
    }
    tracker.ranges.retain(|range| range.insts.start < range.insts.end);
    Ok(tracker.ranges.into_slice())
}

impl RangeTracker<'_, '_, '_> {
    fn open(&self, value: VReg) -> Option<usize> {
        let index = self.latest[value].get()? as usize;
        (self.ranges[index].insts.end == self.block_end).then_some(index)
    }

    fn close(&mut self, value: VReg, end: u32) {
        if let Some(index) = self.open(value) {
            self.ranges[index].insts.end = end;
        }
    }

    /// Notes where `value` is as `inst` starts.
    fn locate(&mut self, value: VReg, inst: u32) -> Fallible {
        let status = &self.state[value];
        let slot = || (status.spill != Spill::Never).then(|| Assigned::Slot(self.slots.of(value)));
        let location = status.reg.map(Assigned::Reg).or_else(slot);
        if self.open(value).map(|index| self.ranges[index].location) == location {
            return Ok(());
        }
        self.close(value, inst);
        let Some(location) = location else { return Ok(()) };
        self.latest[value] = (self.ranges.len() as u32).into();
        let insts = IxRange { start: inst, end: self.block_end };
        self.ranges.push(ValueRange { value, insts, location })
    }
}
