//! The stack maps of a function with more references in slots than a map lists.
//!
//! Looking at each of them at each safepoint would take quadratic time. A slot starts or stops being a
//! root only when its value gets it, has a register or dies, or when the walk crosses the border of the
//! blocks that the definition dominates. So only those values are looked at, and their slots are given
//! to the emitter as intervals.

use stillpoint_mem::{Arena, ArenaVec, Fallible, Groups, Packed, Table, sort};

use super::SinglePass;
use super::intervals::Point;
use crate::ir::{Block, Function, Type, Value};
use crate::tables::RootRange;
use crate::x64::Loc;

pub(super) struct RootTracker<'s> {
    /// The references that may be listed otherwise than in the last map.
    pub pending: ArenaVec<'s, Value>,
    /// Those that were live at the last map or are defined later, by the ends of their lives.
    by_end: &'s [(Point, Value)],
    by_definition: Groups<'s, Block, Value>,
    /// The block of the last map.
    block: Block,
    /// For each base whose slot is a root, the interval of its first word. That of a second is the
    /// next. For a derived reference, anything if it is in `derived`.
    intervals: Table<'s, Value, Packed<u32>>,
    derived: ArenaVec<'s, Value>,
}

impl<'w> SinglePass<'w, '_> {
    /// Gives the next map the references that are in slots.
    #[inline(never)]
    pub(super) fn describe_many_roots(&mut self) -> Fallible {
        // A failure loses the tracker, and making one for each later map would take quadratic time.
        self.e.asm.status()?;
        let tracker = self.slots.tracker.pop();
        let mut tracker = tracker.map_or_else(|| self.new_tracker(self.slots.arena()), Ok)?;
        self.find_pending(&mut tracker)?;
        while let Some(value) = tracker.pending.pop() {
            self.slots.arena().step()?;
            self.update(&mut tracker, value)?;
        }
        for reg in self.holding(self.registers.occupied, Type::Ref)
            | self.holding(self.registers.occupied, Type::Ref2)
        {
            let value = self.registers.holder(reg);
            self.update(&mut tracker, value)?;
            // By the next map it may have been stored.
            tracker.pending.push(value)?;
        }
        tracker.derived.retain(|&mut value| {
            let Some(offset) = self.root_slot(value) else {
                tracker.intervals[value] = Packed::NONE;
                return false;
            };
            self.describe_derived(value, Loc::Frame(offset));
            true
        });
        self.slots.tracker.push(tracker)
    }

    fn new_tracker(&mut self, arena: &'w Arena<'w>) -> Fallible<RootTracker<'w>> {
        let (f, live) = (self.f, &self.live.values);
        let is_wanted = |&value: &Value| f.ty(value).has_refs() && live[value].end > self.now;
        let defined = f.values().filter(is_wanted).filter_map(|it| Some((f.block_of(it)?, it)));
        let by_end = arena.collect(defined.clone().map(|(_, value)| (live[value].end, value)))?;
        sort(by_end);
        let mut pending = arena.vec();
        pending.extend(by_end.iter().map(|&(_, value)| value))?;
        Ok(RootTracker {
            pending,
            by_end,
            by_definition: Groups::new(f.blocks.len(), defined, arena)?,
            block: self.block,
            intervals: arena.table(f.value_count(), Packed::NONE)?,
            derived: arena.vec(),
        })
    }

    /// Adds the values that have died since the last map, and those whose definitions dominate only
    /// one of that map and this.
    fn find_pending(&self, tracker: &mut RootTracker<'_>) -> Fallible {
        while let Some((&(end, value), later)) = tracker.by_end.split_first()
            && end <= self.now
        {
            tracker.by_end = later;
            tracker.pending.push(value)?;
        }
        let (dominators, last) =
            (&self.flow.dominators, core::mem::replace(&mut tracker.block, self.block));
        for (mut block, other) in [(last, self.block), (self.block, last)] {
            while !dominators.dominates(block, other) {
                tracker.pending.extend_from_slice(&tracker.by_definition[block])?;
                block = dominators.parent(block).unwrap_or(Function::ENTRY);
            }
        }
        Ok(())
    }

    fn update(&mut self, tracker: &mut RootTracker<'_>, value: Value) -> Fallible {
        let (interval, words) = (&mut tracker.intervals[value], self.f.ty(value).size() / 8);
        let (slot, timeline) = (self.root_slot(value), &mut self.e.maps().timeline);
        match (slot, interval.get()) {
            (Some(_), None) if self.f.is_derived(value) => {
                *interval = 0.into();
                tracker.derived.push(value)?;
            }
            (Some(offset), None) => {
                *interval = timeline.open(RootRange { offset, words: 0 })?.into();
                if words == 2 {
                    timeline.open(RootRange { offset: offset + 8, words: 0 })?;
                }
            }
            (None, Some(first)) if !self.f.is_derived(value) => {
                (first..first + words).for_each(|word| timeline.close(word));
                *interval = Packed::NONE;
            }
            _ => {}
        }
        Ok(())
    }
}
