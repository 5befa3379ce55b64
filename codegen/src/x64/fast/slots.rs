//! Spill slots. A value gets one when it is first stored, and keeps it to the end of its interval.
//!
//! Nothing frees a slot. It notes how long its owner needs it, and is found again once that has passed.

use stillpoint_mem::{Arena, ArenaVec};

use super::SinglePass;
use super::intervals::Point;
use super::many_roots::RootTracker;
use crate::ir::{Type, Value};
use crate::tables::LISTED_ROOTS;

/// Among up to this many slots the first that is free is taken, which keeps the maps short and alike.
const FEW: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct SpillSlot {
    pub owner: Value,
    pub offset: i32,
    /// The last point at which the owner may read or write it.
    pub until: Point,
}

/// The slots of one size, for references or for numbers.
pub(super) struct SlotPool<'s> {
    pub slots: ArenaVec<'s, SpillSlot>,
    /// Where the search goes on, and how many free slots it has found since it started at the first.
    hand: usize,
    found: usize,
    /// How many new slots to make before the next search.
    credit: usize,
}

impl SlotPool<'_> {
    /// The index of a slot that is free at `now`, unless it is better to make a new one.
    ///
    /// A large pool is searched round and round, like a clock. A round that finds under a sixteenth of the
    /// slots free is followed by as many new ones, so each slot given out takes constant time.
    #[inline]
    fn find_free(&mut self, now: Point) -> Option<usize> {
        match self.slots.len() <= FEW {
            true => self.slots.iter().position(|slot| slot.until < now),
            false => self.turn_hand(now),
        }
    }

    #[inline(never)]
    fn turn_hand(&mut self, now: Point) -> Option<usize> {
        while self.credit == 0 {
            if let Some(ahead) = self.slots[self.hand..].iter().position(|slot| slot.until < now) {
                (self.hand, self.found) = (self.hand + ahead + 1, self.found + 1);
                return Some(self.hand - 1);
            }
            let enough = self.slots.len() / FEW;
            self.credit = if self.found < enough { enough } else { 0 };
            (self.hand, self.found) = (0, 0);
        }
        self.credit -= 1;
        None
    }
}

pub(super) struct SlotPools<'s> {
    numbers: SlotPool<'s>,
    /// For `ref` and for `ref2`.
    pub references: [SlotPool<'s>; 2],
    /// One, once the function has had too many references in slots. It is kept off the stack.
    pub tracker: ArenaVec<'s, RootTracker<'s>>,
}

impl<'s> SlotPools<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        let pool = || SlotPool { slots: arena.vec(), hand: 0, found: 0, credit: 0 };
        SlotPools { numbers: pool(), references: [pool(), pool()], tracker: arena.vec() }
    }

    pub fn arena(&self) -> &'s Arena<'s> {
        self.tracker.allocator()
    }

    /// Whether there are more slots for references than a map lists.
    #[inline]
    pub fn has_many_roots(&self) -> bool {
        self.references.iter().map(|pool| pool.slots.len()).sum::<usize>() > LISTED_ROOTS
    }

    #[inline]
    fn pool(&mut self, ty: Type) -> &mut SlotPool<'s> {
        match ty {
            Type::Ref => &mut self.references[0],
            Type::Ref2 => &mut self.references[1],
            _ => &mut self.numbers,
        }
    }
}

impl SinglePass<'_, '_> {
    /// The offset of the slot of `value`. If it has none, it gets one that is its own to the end of its
    /// interval, and at least `until` then.
    #[inline]
    pub(super) fn slot_until(&mut self, value: Value, until: Point) -> i32 {
        let end = self.live.values[value].end;
        self.live.slot_of(value).unwrap_or_else(|| self.new_slot(value, end.max(until)))
    }

    #[inline]
    fn new_slot(&mut self, owner: Value, until: Point) -> i32 {
        let ty = self.f.ty(owner);
        let pool = self.slots.pool(ty);
        let Some(index) = pool.find_free(self.now) else {
            let offset = self.e.frame.allocate(ty.size().max(8), 8);
            self.add_slot(SpillSlot { owner, offset, until });
            return offset;
        };
        let slot = &mut pool.slots[index];
        (slot.owner, slot.until) = (owner, until);
        let offset = slot.offset;
        self.move_in(owner, offset);
        offset
    }

    /// Adds a slot to its pool, with its first owner.
    #[inline(never)]
    pub(super) fn add_slot(&mut self, slot: SpillSlot) {
        self.e.asm.note(self.slots.pool(self.f.ty(slot.owner)).slots.push(slot));
        self.move_in(slot.owner, slot.offset);
    }

    #[inline(always)]
    fn move_in(&mut self, owner: Value, offset: i32) {
        self.e.asm.note(self.live.set_slot(owner, offset));
        if let Some(tracker) = self.slots.tracker.first_mut()
            && self.f.ty(owner).has_refs()
        {
            self.e.asm.note(tracker.pending.push(owner));
        }
    }
}

#[cfg(test)]
#[test]
fn a_pool_has_few_more_slots_than_are_ever_in_use() {
    let arena = Arena::new(stillpoint_mem::Memory::new(&allocator_api2::alloc::Global));
    let mut rng = fastrand::Rng::with_seed(1);
    for (lasting, longest) in [(0, 10), (0, 200), (300, 2), (300, 100)] {
        let (mut pool, mut most) = (SlotPools::new(&arena).numbers, 0);
        for now in 1..2000 {
            let until = if now <= lasting { Point::MAX } else { now + rng.u32(..longest) };
            let slot = SpillSlot { owner: crate::ir::Function::CONTEXT, offset: 0, until };
            match pool.find_free(now) {
                Some(index) => {
                    assert!(core::mem::replace(&mut pool.slots[index], slot).until < now)
                }
                None => pool.slots.push(slot).unwrap(),
            }
            most = pool.slots.iter().filter(|slot| slot.until >= now).count().max(most);
        }
        assert!(pool.slots.len() <= most + most / 5, "{} for {most}", pool.slots.len());
    }
}
