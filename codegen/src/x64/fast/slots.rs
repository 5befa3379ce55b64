//! Spill slots. A value gets one when it is first stored, and keeps it to the end of its interval.

use stillpoint_mem::{Arena, ArenaVec, Fallible};

use super::Walk;
use super::crowd::Crowd;
use super::lives::{Home, Point};
use crate::ir::{Type, Value};
use crate::tables::LISTED_ROOTS;
use crate::x64::Loc;

/// A value that has a slot.
#[derive(Clone, Copy)]
pub(super) struct Tenant {
    pub value: Value,
    offset: i32,
    /// The last point at which the slot may be read or written.
    until: Point,
}

/// The slots of one size, for references or for numbers.
struct Pool<'s> {
    tenants: ArenaVec<'s, Tenant>,
    free: ArenaVec<'s, i32>,
    /// How many slots may be given out before the next look for tenants that are gone, so that
    /// looking takes constant time for each.
    credit: usize,
}

impl Pool<'_> {
    fn sweep(&mut self, now: Point) -> Fallible {
        // Which tenants are gone is hard to predict, so each is written to both lists.
        let (mut kept, mut freed) = (0, self.free.len());
        self.free.resize(freed + self.tenants.len(), 0)?;
        let (tenants, free) = (&mut self.tenants[..], &mut self.free[..]);
        for i in 0..tenants.len() {
            let tenant = tenants[i];
            (tenants[kept], free[freed]) = (tenant, tenant.offset);
            kept += usize::from(tenant.until >= now);
            // Arguments lie above the frame pointer, and stay the caller's.
            freed += usize::from((tenant.until < now) & (tenant.offset < 0));
        }
        self.tenants.truncate(kept);
        self.free.truncate(freed);
        self.credit = self.tenants.len() / 8;
        Ok(())
    }
}

pub(super) struct Slots<'s> {
    numbers: Pool<'s>,
    /// For `ref` and for `ref2`.
    references: [Pool<'s>; 2],
    /// One, once the function has had too many references in slots. It is kept off the stack.
    pub crowd: ArenaVec<'s, Crowd<'s>>,
}

impl<'s> Slots<'s> {
    pub fn new(arena: &'s Arena<'s>) -> Self {
        let pool = || Pool { tenants: arena.vec(), free: arena.vec(), credit: 0 };
        Slots { numbers: pool(), references: [pool(), pool()], crowd: arena.vec() }
    }

    pub fn arena(&self) -> &'s Arena<'s> {
        self.crowd.allocator()
    }

    /// Whether there are, or have been, more references in slots than a map lists. If not, this frees the
    /// slots of references that are of no use from `now` on.
    pub fn is_crowded(&mut self, now: Point) -> Fallible<bool> {
        if !self.crowd.is_empty() {
            return Ok(true);
        }
        let mut in_use = self.references.iter_mut().filter(|pool| !pool.tenants.is_empty());
        in_use.try_for_each(|pool| pool.sweep(now))?;
        Ok(self.references.iter().map(|pool| pool.tenants.len()).sum::<usize>() > LISTED_ROOTS)
    }

    fn pool(&mut self, ty: Type) -> &mut Pool<'s> {
        match ty {
            Type::Ref => &mut self.references[0],
            Type::Ref2 => &mut self.references[1],
            _ => &mut self.numbers,
        }
    }

    /// The values of `ty` that have a slot. Some may be dead.
    #[inline]
    pub fn tenants(&mut self, ty: Type) -> &[Tenant] {
        &self.pool(ty).tenants
    }
}

impl Walk<'_, '_> {
    /// The slot of `value`, which gets one if it has none.
    #[inline]
    pub(super) fn slot(&mut self, value: Value) -> Loc {
        let life = &self.lives.values[value];
        if life.home == Home::Slot { Loc::Frame(life.link) } else { self.new_slot(value, life.end) }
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
        self.move_in(value, offset, until);
        Loc::Frame(offset)
    }

    /// Makes the memory at `offset` the slot of `value`.
    pub(super) fn move_in(&mut self, value: Value, offset: i32, until: Point) {
        let life = &mut self.lives.values[value];
        (life.home, life.link) = (Home::Slot, offset);
        let pool = self.slots.pool(self.f.ty(value));
        self.e.asm.note(pool.tenants.push(Tenant { value, offset, until }));
        if let Some(crowd) = self.slots.crowd.first_mut()
            && self.f.ty(value).has_refs()
        {
            self.e.asm.note(crowd.pending.push(value));
        }
    }
}
