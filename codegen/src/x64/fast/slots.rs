//! Spill slots. A value gets one when it is first stored, and keeps it to the end of its interval.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use super::SinglePass;
use super::intervals::{Backing, LiveInterval, Point};
use super::many_roots::RootTracker;
use crate::ir::{Type, Value};
use crate::tables::LISTED_ROOTS;
use crate::x64::Loc;

/// A value that has a slot.
#[derive(Clone, Copy)]
pub(super) struct SlotOwner {
    pub value: Value,
    offset: i32,
    /// The last point at which the slot may be read or written.
    until: Point,
}

/// The slots of one size, for references or for numbers.
struct SlotPool<'s> {
    owners: ArenaVec<'s, SlotOwner>,
    free: ArenaVec<'s, i32>,
    /// How many slots may be given out before the next look for owners that are gone, so that
    /// looking takes constant time for each.
    credit: usize,
}

impl SlotPool<'_> {
    fn sweep(&mut self, now: Point) -> Fallible {
        // Which owners are gone is hard to predict, so each is written to both lists.
        let (mut kept, mut freed) = (0, self.free.len());
        self.free.resize(freed + self.owners.len(), 0)?;
        let (owners, free) = (&mut self.owners[..], &mut self.free[..]);
        for i in 0..owners.len() {
            let owner = owners[i];
            (owners[kept], free[freed]) = (owner, owner.offset);
            kept += usize::from(owner.until >= now);
            // Arguments lie above the frame pointer, and stay the caller's.
            freed += usize::from((owner.until < now) & (owner.offset < 0));
        }
        self.owners.truncate(kept);
        self.free.truncate(freed);
        self.credit = self.owners.len() / 8;
        Ok(())
    }
}

pub(super) struct SlotPools<'s> {
    numbers: SlotPool<'s>,
    /// For `ref` and for `ref2`.
    references: [SlotPool<'s>; 2],
    /// One, once the function has had too many references in slots. It is kept off the stack.
    pub tracker: ArenaVec<'s, RootTracker<'s>>,
}

impl<'s> SlotPools<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        let pool = || SlotPool { owners: arena.vec(), free: arena.vec(), credit: 0 };
        SlotPools { numbers: pool(), references: [pool(), pool()], tracker: arena.vec() }
    }

    pub fn arena(&self) -> &'s Arena<'s> {
        self.tracker.allocator()
    }

    /// Whether there are, or have been, more references in slots than a map lists. If not, this frees the
    /// slots of references that are of no use from `now` on.
    pub fn has_many_roots(&mut self, now: Point) -> Fallible<bool> {
        if !self.tracker.is_empty() {
            return Ok(true);
        }
        let mut in_use = self.references.iter_mut().filter(|pool| !pool.owners.is_empty());
        in_use.try_for_each(|pool| pool.sweep(now))?;
        Ok(self.references.iter().map(|pool| pool.owners.len()).sum::<usize>() > LISTED_ROOTS)
    }

    fn pool(&mut self, ty: Type) -> &mut SlotPool<'s> {
        match ty {
            Type::Ref => &mut self.references[0],
            Type::Ref2 => &mut self.references[1],
            _ => &mut self.numbers,
        }
    }

    /// The values of `ty` that have a slot. Some may be dead.
    #[inline]
    pub fn owners(&mut self, ty: Type) -> &[SlotOwner] {
        &self.pool(ty).owners
    }
}

impl SinglePass<'_, '_> {
    /// The slot of `value`, which gets one if it has none.
    #[inline]
    pub(super) fn slot(&mut self, value: Value) -> Loc {
        let LiveInterval { home, link, end, .. } = self.live.values[value];
        if home == Backing::Slot { Loc::Frame(link) } else { self.new_slot(value, end) }
    }

    /// Gives `value` a slot that is its own up to `until`.
    pub(super) fn new_slot(&mut self, value: Value, until: Point) -> Loc {
        let ty = self.f.ty(value);
        let pool = self.slots.pool(ty);
        if pool.free.is_empty() && pool.credit == 0 {
            self.e.asm.note(pool.sweep(self.now));
        }
        pool.credit = pool.credit.saturating_sub(1);
        let offset = pool.free.pop().unwrap_or_else(|| self.e.frame.allocate(ty.size().max(8), 8));
        self.set_slot(value, offset, until);
        Loc::Frame(offset)
    }

    /// Makes the memory at `offset` the slot of `value`.
    pub(super) fn set_slot(&mut self, value: Value, offset: i32, until: Point) {
        let info = &mut self.live.values[value];
        (info.home, info.link) = (Backing::Slot, offset);
        let pool = self.slots.pool(self.f.ty(value));
        self.e.asm.note(pool.owners.push(SlotOwner { value, offset, until }));
        if let Some(tracker) = self.slots.tracker.first_mut()
            && self.f.ty(value).has_refs()
        {
            self.e.asm.note(tracker.pending.push(value));
        }
    }
}
