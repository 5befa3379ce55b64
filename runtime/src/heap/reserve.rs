//! The reserve: room in the old space that lets a client leave a full heap.
//!
//! Only objects of *essential* layouts may take it. A client names those that it needs in order to run
//! the code that lets go of memory. They can stay live like any others, so one part of the client could
//! fill the reserve and lock out the part that would empty it. Each part is therefore a *tenant*, with
//! one of its [`Shares`].

use stillpoint_mem::{Fallible, Shares};

use super::Heap;
use super::full::Cause;
use super::pause::Task;
use crate::Thread;

/// The reserve is this fraction of the old objects, and at least so many bytes in all and in a share.
const FRACTION: usize = 32;
const MIN_BYTES: usize = 16 << 10;
const MIN_SHARE: usize = 4 << 10;

impl Heap<'_> {
    /// Keeps a reserve that only small objects of the `essential` layouts may take: a 32nd of the old
    /// objects' size, and at least 16 KiB. It is for what the client needs in order to run the code
    /// that lets go of a full heap.
    ///
    /// Each of the `tenants` has an equal share of at least 4 KiB, which no other can use up. There
    /// are at most 16 shares, so it takes 16 tenants that fill theirs to lock another out. Tenant 0
    /// is the present one. With no layouts or no tenants there is no reserve.
    ///
    /// # Panics
    /// If the heap lacks one of the layouts.
    pub fn keep_reserve(
        &mut self,
        essential: impl IntoIterator<Item = u32>,
        tenants: usize,
    ) -> Fallible {
        let mut essential = essential.into_iter().peekable();
        if tenants != 0 && essential.peek().is_some() {
            self.shares = Shares::new(tenants, self.source.memory)?;
            essential.for_each(|layout| self.maps[layout as usize].is_essential = true);
        }
        Ok(())
    }

    /// Has essential objects take the share of this tenant from now on. It collects if the last
    /// tenant may have left some of the reserve live.
    ///
    /// # Safety
    /// See [`Heap`].
    ///
    /// # Panics
    /// A full heap may, if its reserve has no such tenant.
    #[inline]
    pub unsafe fn set_tenant(&mut self, thread: &Thread, tenant: usize) {
        let Some(last) = self.shares.switch_to(tenant) else { return };
        // SAFETY: the caller meets the conditions of `Thread::stack`.
        let stack = &mut unsafe { thread.stack() };
        for task in [Task::Nursery, Task::Full(Cause::Request)] {
            if self.reserve_taken() > self.shares.all_kept() {
                self.pause(stack, task);
            }
        }
        let taken = self.reserve_taken();
        self.shares.settle(last, taken);
    }

    /// The reserve, once the old objects have grown by `growth`.
    pub(super) fn reserve_bytes(&self, growth: usize) -> usize {
        let fraction = self.old.all_bytes().saturating_add(growth) / FRACTION;
        match self.shares.count() {
            0 => 0,
            shares => fraction.max(MIN_BYTES).max(MIN_SHARE * shares),
        }
    }

    /// The bytes of the reserve that objects take, live or not.
    fn reserve_taken(&mut self) -> usize {
        let wanted = self.nursery.bytes() + self.reserve_bytes(self.nursery.bytes());
        if self.has_room(wanted) { 0 } else { wanted - self.old.sure_room() }
    }
}
